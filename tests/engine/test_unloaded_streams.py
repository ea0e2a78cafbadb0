"""Streams that are unloaded, or not loaded after a restart, behave as those in memory do."""

import random
from datetime import datetime, timedelta

import pytest

from streamminer.engine import stream_registry
from streamminer.engine.stream_metadata import StreamMetadata
from tests.support.sales import EngineHarness, Sale, make_settings, to_microseconds

START = datetime(2026, 3, 2, 8)
LINES = [("tea", 1, 3)]


@pytest.fixture
def set_capacity(monkeypatch):
    return lambda count: monkeypatch.setattr(stream_registry, "MAX_LOADED_STREAMS", count)


class TimedHarness(EngineHarness):
    """It records the wall time at which each result was produced."""

    def __init__(self, *arguments, **options):
        self.result_times = []
        super().__init__(*arguments, **options)

    def get_processing_time(self, elapsed=0):
        if self.results:
            self.result_times += [self.last_time] * (len(self.results) - len(self.result_times))
        self.last_time = self.wall_time_us
        return super().get_processing_time(elapsed)

    def get_timed_events(self, stream):
        self.get_processing_time()
        results = zip(self.result_times, self.results, strict=True)
        return [(time, result.events) for time, result in results if result.stream == stream]


def run_timeline(seed):
    """Send a store's and some customers' sales, with backlogs, idle times, files and restarts."""
    generator, time, number = random.Random(seed), START, 0
    settings = make_settings(trend__window=3, trend__min_utility=1, trend__min_slope=0)
    harness = TimedHarness(settings, START.isoformat(), partitions=generator.choice([1, 2]))
    currency = generator.choice([None, "GBP"])
    for _ in range(40):
        time += timedelta(seconds=generator.choice([10, 600, 4_000, 20_000, 40_000]))
        if generator.random() < 0.3:
            harness.wall_time_us = to_microseconds(time.isoformat())  # The source is behind.
        harness.advance_to(time.isoformat(), step=generator.choice([1_800, 5_000]))
        streams = [generator.choice("abcde")] + ["store"] * generator.choice([0, 9, 9])
        sales = []
        for stream in streams:
            delay = timedelta(hours=generator.choice([0] * 8 + [1, 30]))
            number += 1
            partition = generator.choice(list(harness.caught_up_times))
            sale = Sale((time - delay).isoformat(), LINES, str(number), stream, partition)
            sales.append(sale._replace(currency=currency, is_cancellation=number % 53 == 0))
        harness.send_sales(*sales)
        if (choice := generator.random()) < 0.1:
            harness.finish_input()
        if choice < 0.4:
            harness.save_checkpoint()
        if choice < 0.15:
            harness.restart_engine()
    harness.advance_to((time + timedelta(days=3)).isoformat(), step=7_200)
    harness.finish_input()
    harness.save_checkpoint()
    return harness


@pytest.mark.parametrize("seed", range(3))
def test_unloading_changes_no_event_its_time_or_the_stored_state(seed, set_capacity):
    expected = run_timeline(seed)
    set_capacity(0)
    actual = run_timeline(seed)
    assert actual.engine.has_unloaded_streams and not expected.engine.has_unloaded_streams
    assert expected.get_events("window.closed")
    for stream in expected.blobs:
        assert actual.get_timed_events(stream) == expected.get_timed_events(stream)
        heads = [StreamMetadata.from_blob(run.blobs[stream]["head"]) for run in (actual, expected)]
        assert heads[0].progress == heads[1].progress
        assert heads[0].watermarks.watermark == heads[1].watermarks.watermark


def make_customer_sales(count):
    return [Sale("2026-03-02T09:00", LINES, str(i), f"customer {i}") for i in range(count)]


@pytest.mark.parametrize("is_file", [False, True])
def test_the_loaded_streams_are_bounded_and_none_is_lost(is_file, set_capacity):
    set_capacity(5)
    harness = EngineHarness(make_settings(), "2026-03-02T09:00")
    sales = make_customer_sales(80)
    harness.feed_sales(sales) if is_file else harness.send_sales(*sales)
    assert len(harness.engine._streams.loaded) < 40
    harness.advance_to("2026-03-03T01:00", step=7_200)
    harness.save_checkpoint()
    assert len(harness.engine._streams.loaded) == 5
    assert harness.get_windows(fields=["baskets"]) == [(1,)] * 80


def test_a_restart_loads_a_stream_only_for_a_sale_or_a_due_bin(set_capacity):
    set_capacity(5)
    harness = EngineHarness(make_settings(), "2026-03-02T09:00")
    harness.send_sales(*make_customer_sales(8))
    harness.finish_input()
    harness.save_checkpoint()
    harness.restart_engine()
    harness.send_sales(Sale("2026-03-02T09:00", LINES, "new", "customer 3"))
    harness.advance_to("2026-03-02T09:10")
    harness.finish_input()
    assert list(harness.engine._streams.loaded) == ["customer 3"]
    assert len(harness.engine.stream_names) == 8


def test_a_stream_past_the_limit_is_rejected_with_the_likely_cause(set_capacity, monkeypatch):
    set_capacity(1)
    monkeypatch.setattr("streamminer.model.limits.MAX_STREAMS", 3)
    harness = EngineHarness(make_settings(), "2026-03-02T09:00")
    harness.send_sales(*make_customer_sales(4))
    [rejection] = harness.rejections
    assert "more than 3 streams" in rejection.cause
    assert "not a customer" in rejection.cause
