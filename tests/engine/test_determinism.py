"""A stream's events do not depend on batches, partitions or restarts, and `mine` agrees."""

import random
from datetime import datetime, timedelta

import pytest

from streamminer.batch.mining import mine_files
from streamminer.demo.shop import simulate
from streamminer.engine import scheduler
from streamminer.mining.search.strategies import WorkLimitExceededError
from tests.support.sales import EngineHarness, Sale, make_read_result, make_settings

START = datetime(2026, 3, 2)


def generate_sales(rng):
    """Return two stores' sales with closed days, losses, new and renamed items. None is late."""
    sales = []
    for day in range(30):
        for stream in ("east", "west"):
            if rng.random() < 0.15:
                continue
            for index in range(rng.randint(1, 12)):
                items = rng.sample(range(day // 4, day // 4 + 7), rng.randint(1, 5))
                lines = [
                    (f"i{item}", 1, rng.randint(-4, 12), rng.choice(["", "old", f"new {day}"]))
                    for item in items
                ]
                time = START + timedelta(days=day, minutes=rng.randrange(1440))
                sales.append(Sale(time, lines, rng.choice(["", f"r{index}"]), stream))
    return sorted(sales, key=lambda sale: sale.time + timedelta(minutes=rng.randrange(14)))


def generate_settings(rng, **flags):
    return make_settings(
        trend__window=rng.choice([2, 3, 5]),
        trend__min_utility=rng.choice(["auto", 40]),
        trend__min_slope=rng.choice(["auto", 2]),
        onshelf__period=rng.choice(["1d", "2d", "1w"]),
        onshelf__min_share=rng.choice(["auto", 0.1]),
        limits__min_baskets=rng.choice([1, 3]),
        time__closed_bins=rng.choice(["skip", "keep"]),
        findings__filter=rng.choice(["none", "closed"]),
        **{"onshelf__horizon": rng.choice([1, 3]), "limits__findings": rng.choice([0, 8])} | flags,
    )


def encode_events_by_stream(harness):
    return {
        name: [event.encode() for event in harness.get_events(stream=name)]
        for name in ("east", "west")
    }


@pytest.mark.parametrize("seed", range(12))
def test_any_batches_partitions_and_restarts_give_the_same_events(seed):
    rng = random.Random(seed)
    sales, settings = generate_sales(rng), generate_settings(rng)
    baseline = EngineHarness(settings)
    baseline.send_sales(*sales)
    baseline.finish_input(flush=True)
    assert baseline.get_events("trend.ended")

    count = rng.choice([1, 2, 5])
    queues = [[] for _ in range(count)]
    for sale in sales:
        partition = rng.randrange(count)
        queues[partition].append(sale._replace(partition=partition))
    harness = EngineHarness(settings, partitions=count, keyed=False)
    while any(queues):
        queue, size = rng.choice([queue for queue in queues if queue]), rng.choice([1, 4, 60])
        harness.send_sales(*queue[:size])
        del queue[:size]
        if rng.random() < 0.4:
            harness.save_checkpoint()
            harness.restart_engine()
    harness.finish_input(flush=True)
    assert (harness.engine.late_count, harness.rejections) == (0, [])
    assert encode_events_by_stream(harness) == encode_events_by_stream(baseline)


@pytest.mark.parametrize("seed", range(6))
def test_a_file_replayed_after_a_stop_at_any_bin_gives_the_same_events(seed):
    rng = random.Random(seed)
    sales = [sale._replace(id=str(index)) for index, sale in enumerate(generate_sales(rng))]
    settings = generate_settings(rng)
    baseline, harness = EngineHarness(settings), EngineHarness(settings)
    baseline.feed_sales(sales)
    baseline.finish_input(flush=True)
    stop_at = rng.randint(1, 40)
    for step in harness.engine.feed_file(
        make_read_result(sales).batch, harness.get_processing_time(), chunk_line_count=100
    ):
        harness.results += [step] if hasattr(step, "events") else []
        if len(harness.results) >= stop_at and not harness.results[-1].has_more:
            break
    harness.save_checkpoint()
    harness.restart_engine()
    harness.feed_sales(sales, chunk_line_count=70)
    harness.finish_input(flush=True)
    assert encode_events_by_stream(harness) == encode_events_by_stream(baseline)


def drop_fields(rows, *other_fields):
    rows = [
        {key: value for key, value in row.items() if key not in ("names", *other_fields)}
        for row in rows
    ]
    return sorted(rows, key=lambda row: (row["stream"], row["items"], row.get("start")))


@pytest.mark.parametrize("flush", [False, True])
@pytest.mark.parametrize("seed", range(10))
def test_mine_and_run_agree(seed, flush):
    rng = random.Random(seed)
    sales = [sale._replace(id=str(index)) for index, sale in enumerate(generate_sales(rng))]
    settings = generate_settings(rng, onshelf__horizon=0, limits__findings=0)
    harness = EngineHarness(settings)
    harness.feed_sales(sales)
    harness.finish_input(flush)

    def mine_rows(kind):
        finding_sets = mine_files(
            kind, [make_read_result(sales)], settings, harness.get_processing_time(), flush=flush
        ).finding_sets
        return [row for stream in finding_sets for row in stream.to_rows()]

    trends, ended = mine_rows("trends"), harness.get_event_data("trend.ended")
    changing_fields = ("end", "utility", "slope", "baskets", "bins")
    assert drop_fields(trends, *changing_fields) == drop_fields(
        harness.get_event_data("trend.started"), *changing_fields
    )
    assert ended
    assert set(map(repr, drop_fields(ended))) <= set(map(repr, drop_fields(trends)))
    if flush:
        on_shelf = set()
        for event in harness.get_events("onshelf"):
            on_shelf ^= {(event.subject, *event.data["items"])}
        assert {(row["stream"], *row["items"]) for row in mine_rows("onshelf")} == on_shelf


def test_item_codes_are_reused_as_the_assortment_changes():
    harness = EngineHarness(
        make_settings(onshelf__horizon=2, alerts__enabled=False, findings__filter="none")
    )
    for day in range(200):
        harness.send_sales(*[Sale(START + timedelta(day), {f"{day}a": 1, f"{day}b": 2})] * 3)
    assert len(harness.engine._streams["shop"].closed_bins.items.keys) <= 2 * 22


@pytest.mark.parametrize("window", [3, 14])
def test_the_window_may_change_between_runs(window):
    harness = EngineHarness(make_settings())
    harness.feed_batch(simulate(days=30).to_batch())
    open_before = len(harness.get_events("trend.started")) - len(harness.get_events("trend.ended"))
    harness.save_checkpoint()
    harness.settings, harness.results = make_settings(trend__window=window), []
    harness.restart_engine()
    harness.feed_batch(simulate(days=30, skip=30).to_batch())
    assert harness.get_event_data("window.closed")[0]["counts"]["ended"] == open_before > 0
    assert {len(data["bins"]) for data in harness.get_event_data("trend.started")} == {window}


def test_over_the_budget_mine_names_a_threshold_that_finishes_every_stream():
    sales = [
        Sale(f"2026-03-0{day}", dict.fromkeys("abcdefghijkl", day * scale), str(index), stream)
        for stream, scale in (("east", 1), ("west", 50))
        for day in (2, 3, 4)
        for index in range(3)
    ]

    def mine_at(min_utility):
        flags = {"trend__min_utility": min_utility, "trend__min_slope": 1, "limits__work": 5000}
        settings = make_settings(paper=True, trend__window=2, **flags)
        return mine_files(
            "trends",
            [make_read_result(sales)],
            settings,
            EngineHarness(settings).get_processing_time(),
            flush=True,
        )

    with pytest.raises(WorkLimitExceededError) as raised:
        mine_at(1)
    assert len(mine_at(raised.value.setting[2]).finding_sets) == 2


def test_streams_closed_concurrently_give_the_same_events_in_the_same_order(monkeypatch):
    monkeypatch.setattr(scheduler, "MAX_ACTIVE_STREAMS", 3)
    batch, outputs = simulate(stores=5, days=16, baskets=60).to_batch(), []
    for threads in (1, 4):
        harness = EngineHarness(make_settings(limits__threads=threads))
        harness.feed_batch(batch)
        harness.finish_input(flush=True)
        outputs.append([event.encode() for event in harness.get_events()])
    assert outputs[0] == outputs[1]
    assert [result.has_more for result in harness.results[:6]] == [True, True, False] * 2
    assert len(harness.get_events("window.closed")) == 5 * 16
