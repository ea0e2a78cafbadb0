"""The processing loop, in this process: restarts, bounded memory, probes and metrics."""

import threading
import time

import pytest

from streamminer.engine import Engine
from streamminer.runtime import poller
from tests.runtime.harness import (
    InMemoryTopic,
    RecordingSink,
    count_consumed,
    make_basket_record,
    make_settings,
    run_in_thread,
    run_to_end,
    simulate_records,
)
from tests.support.daemon import compute_expected_events


@pytest.fixture
def close_barrier(monkeypatch):
    """`Engine.close_due_bins` blocks until this event is set, as in a long search."""
    barrier, close_due_bins = threading.Event(), Engine.close_due_bins
    monkeypatch.setattr(
        Engine, "close_due_bins", lambda *arguments: barrier.wait(60) and close_due_bins(*arguments)
    )
    yield barrier
    barrier.set()


@pytest.mark.parametrize("batch_size", [1, 17, 50_000])
def test_any_batch_size_and_any_restart_give_the_same_events(state, name, batch_size, monkeypatch):
    monkeypatch.setattr(poller, "MAX_BUFFERED_MESSAGES", batch_size)
    records, topic, sink = simulate_records(6, baskets=12), InMemoryTopic(3), RecordingSink()
    settings = make_settings(state, name=name)
    for start in range(0, len(records), 100):
        with run_in_thread(
            topic.add_records(records[start : start + 100]), settings, sink
        ) as service:
            service.wait_until(lambda: count_consumed(service.state_reader) > start)  # noqa: B023
    assert run_to_end(topic, settings, sink).streams == compute_expected_events(records, settings)


def test_polling_continues_in_bounded_memory_while_processing_is_busy(
    tmp_path, close_barrier, monkeypatch
):
    monkeypatch.setattr(poller, "MAX_BUFFERED_MESSAGES", 100)
    topic, sink = InMemoryTopic().add_records(simulate_records()), RecordingSink()
    settings = make_settings(tmp_path, service__stuck_after="0.5s")
    with run_in_thread(topic, settings, sink) as service:
        service.wait_until(lambda: topic.sources and topic.sources[0].poll_count > 6)
        assert topic.sources[0].returned_count == 200
        service.wait_until(lambda: not service.is_healthy())
        close_barrier.set()
        service.wait_until(
            lambda: (
                sink.streams == compute_expected_events(simulate_records(), settings, finish=False)
            )
        )
        service.wait_until(service.is_healthy)


def test_large_messages_are_bounded_by_their_bytes(tmp_path, close_barrier, monkeypatch):
    monkeypatch.setattr(poller, "MAX_BUFFERED_BYTES", 20_000)
    topic = InMemoryTopic(poll_size=1).add_records(
        make_basket_record(f"2025-03-04T10:00:{n:02}", name="x" * 900) for n in range(60)
    )
    with run_in_thread(topic, make_settings(tmp_path)) as service:
        service.wait_until(lambda: topic.sources and topic.sources[0].poll_count > 45)
        assert topic.sources[0].returned_count <= 42
        close_barrier.set()


def test_it_is_ready_only_while_it_consumes_and_healthy_through_an_outage(tmp_path):
    topic = InMemoryTopic()
    topic.error_message = "The broker is unavailable."
    with run_in_thread(topic, make_settings(tmp_path)) as service:
        service.wait_until(
            lambda: any(member.last_error for member in service.state_reader.list_members())
        )
        assert (service.is_healthy(), service.is_ready(), service.get_metric("source_up")) == (
            True,
            False,
            0,
        )
        topic.error_message = None
        service.wait_until(service.is_ready)
    assert not service.is_ready()


def test_the_last_bin_closes_with_no_next_sale_but_not_during_an_outage(tmp_path):
    # Three old sales or fewer could be misdated, so only a later sale would close their bin.
    records = [make_basket_record("2025-03-04T23:59:58", id=str(index)) for index in range(4)]
    topic, sink = InMemoryTopic().add_records(records), RecordingSink()
    settings = make_settings(tmp_path, time__lateness="0", time__idle="0.1s")
    run_to_end(topic, settings, sink)
    topic.error_message = "The broker is unavailable."
    with run_in_thread(topic, settings, sink) as service:
        time.sleep(2.5)
        topic.error_message, recovery_time = None, time.monotonic()
        service.wait_until(lambda: sink.get_event_data("window.closed"))
    assert sink.attempt_times[0] - recovery_time > 1.5


def test_the_metrics_count_what_happened(tmp_path):
    late_record = make_basket_record("2025-03-10T10:00:00", "Harbour")
    topic, sink = InMemoryTopic().add_records(simulate_records()), RecordingSink()
    with run_in_thread(topic, make_settings(tmp_path), sink) as service:
        service.wait_until(lambda: len(sink.get_event_data("window.closed")) == 27)
        topic.add_records([late_record, (None, b"junk")])
        service.wait_until(lambda: service.get_metric("dead_letters_total") == 1)
        service.wait_until(
            lambda: service.get_metric("lag_messages", topic="sales", partition="0") == 0
        )
        raised = sum(data["thresholds"]["raised"] for data in sink.get_event_data("window.closed"))
        assert service.get_metric("messages_total") == len(simulate_records()) + 2
        assert service.get_metric("baskets_total") == len(simulate_records()) + 1
        assert (
            service.get_metric("late_baskets_total")
            == service.get_metric("dead_letters_stored")
            == 1
        )
        assert service.get_metric("events_total", type="window.closed") == 27
        assert service.get_metric("search_seconds_count") == 27
        assert service.get_metric("budget_overruns_total") == raised > 0
        assert service.get_metric("streams") == 3
        oldest = service.get_metric("clock_age_seconds", clock="oldest")
        assert abs(time.time() - oldest - 1_741_813_200) < 4 * 3600  # 12 March 2025, 21:00


def test_new_thresholds_apply_from_the_next_window(tmp_path):
    topic, sink = InMemoryTopic(), RecordingSink()
    for skip, min_utility in (0, 20), (5, 45):
        settings = make_settings(tmp_path, trend__min_utility=min_utility, limits__findings=0)
        run_to_end(topic.add_records(simulate_records(5, skip, stores=1)), settings, sink)
    thresholds = [
        data["thresholds"]["min_utility"] for data in sink.get_event_data("window.closed")
    ]
    assert thresholds[2:] == [20] * 2 + [45] * 5
