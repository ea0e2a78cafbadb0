"""Rollups against plain runs on the pooled sales, however the sales arrive."""

import random
from collections import deque
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest
from msgspec.structs import replace

from streamminer.batch.mining import mine_files
from tests.rollups.cases import (
    TABLES,
    PooledOracle,
    SaleGenerator,
    generate_settings,
    pool_sale,
    summarize_events,
)
from tests.support.sales import SECOND, EngineHarness, make_read_result

DAY_COUNT = 18


def create_case(seed):
    rng = random.Random(seed)
    stores = [f"s{number}" for number in range(rng.choice([1, 2, 3, 7]))]
    return rng, generate_settings(rng, stores), SaleGenerator(rng, stores, DAY_COUNT)


def get_rollup_events(harness):
    return [event for event in harness.get_events() if "rollup" in event.data]


def send_partitions(harness, rng, sales, get_partition, *, is_keyed):
    """Send each partition in order, at its own speed, with checkpoints and restarts between polls.

    Then the source stays caught up until every timeout has passed.
    """

    def get_utc_time(sale):
        zone = ZoneInfo(harness.settings.time.zones.get(sale.stream, "UTC"))
        return datetime.fromisoformat(sale.time).replace(tzinfo=zone)

    queues = {partition: deque() for partition in harness.caught_up_times}
    for sale in sorted(sales, key=get_utc_time):
        queues[partition := get_partition(sale)].append(sale._replace(partition=partition))
    speeds, max_poll_size = [rng.choice([1, 20]) for _ in queues], rng.choice([2, 10, 1000])
    while pending := [partition for partition, queue in queues.items() if queue]:
        queue = queues[rng.choices(pending, [speeds[partition] for partition in pending])[0]]
        poll = [queue.popleft() for _ in range(min(rng.randint(1, max_poll_size), len(queue)))]
        harness.wall_time_us += rng.choice([1, 20]) * SECOND
        harness.caught_up_times |= {p: harness.wall_time_us for p in queues if p not in pending}
        harness.send_sales(*poll, keyed=is_keyed)
        if rng.random() < 0.2:
            harness.save_checkpoint()
            if rng.random() < 0.5:
                harness.restart_engine()
    for _ in range(4):
        harness.wall_time_us += 40 * SECOND
        harness.caught_up_times = dict.fromkeys(queues, harness.wall_time_us)
        harness.results += harness.engine.close_due_bins(harness.get_processing_time())


@pytest.mark.parametrize("seed", range(6))
def test_a_topic_gives_the_pooled_events(seed):
    rng, settings, generator = create_case(seed)
    partition_count, is_keyed = rng.choice([1, 2, 5]), rng.random() < 0.7
    partitions = {store: rng.randrange(partition_count) for store in generator.stores}
    harness = EngineHarness(settings, partitions=partition_count, tables=TABLES)
    oracle, sent = PooledOracle(settings), []

    def send_sales(sales):
        rejection_count = len(harness.rejections)
        send_partitions(
            harness,
            rng,
            sales,
            lambda sale: partitions[sale.stream] if is_keyed else int(sale.id) % partition_count,
            is_keyed=is_keyed,
        )
        if len(harness.rejections) == rejection_count:
            oracle.add_sales(sales)
        else:  # A store rejects a sale that is older than its retained bins.
            assert len(sales) == 1
        oracle.close_bins(get_rollup_events(harness))

    for first_day in range(0, DAY_COUNT, 6):
        for sale in rng.sample(sent[-12:], min(len(sent), 2)):
            send_sales([sale._replace(lines=[("e", 1, rng.randint(1, 9))])])  # A correction.
        for _ in range(3 if first_day else 0):
            day = first_day - rng.randint(1, 4)
            send_sales([generator.generate_sale(rng.choice(generator.stores), day)])
        sent += (sales := generator.generate_days(range(first_day, first_day + 6)))
        send_sales(sales)
    harness.finish_input(flush=True)
    oracle.finish_input()

    assert summarize_events(get_rollup_events(harness)) == summarize_events(oracle.get_events())
    assert {event.data["rollup"] for event in get_rollup_events(harness)} == {
        rollup.name for rollup in settings.rollups
    }


@pytest.mark.parametrize("seed", range(100, 104))
def test_a_file_gives_the_pooled_events_and_leaves_the_stores_as_they_are(seed):
    rng, settings, generator = create_case(seed)
    sales, flush = generator.generate_days(range(DAY_COUNT)), rng.random() < 0.5

    def run_file(run_settings, run_sales):
        harness = EngineHarness(run_settings, stored=False, tables=TABLES)
        harness.feed_sales(run_sales, chunk_line_count=rng.choice([5, 1000]))
        harness.finish_input(flush)
        return summarize_events(harness.get_events())

    expected = run_file(replace(settings, rollups=[]), sales)
    for rollup in settings.rollups:
        expected |= run_file(settings.apply_rollup(rollup), [pool_sale(s, rollup) for s in sales])
    assert run_file(settings, sales) == expected


@pytest.mark.parametrize("kind", ["trends", "onshelf"])
@pytest.mark.parametrize("seed", range(200, 203))
def test_mine_gives_the_pooled_findings(seed, kind):
    _, settings, generator = create_case(seed)
    sales = generator.generate_days(range(DAY_COUNT))
    now = EngineHarness(settings).get_processing_time()

    def mine_sales(run_settings, run_sales):
        result = mine_files(kind, [make_read_result(run_sales)], run_settings, now, tables=TABLES)
        return {
            finding_set.stream: sorted(
                str(row | {"start": row["start"][:19], "end": row["end"][:19]})
                for row in finding_set.to_rows()
            )
            for finding_set in result.finding_sets
        }

    expected = mine_sales(replace(settings, rollups=[]), sales)
    for rollup in settings.rollups:
        expected |= mine_sales(settings.apply_rollup(rollup), [pool_sale(s, rollup) for s in sales])
    assert any(expected.values())
    assert mine_sales(settings, sales) == expected
