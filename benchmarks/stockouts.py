"""Same-day stock-outs: planted recall and delay, false alerts, and their share of ingest time."""

import json
import statistics
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import polars as pl

from benchmarks.findings import read_journey_table
from benchmarks.harness import (
    CACHE_DIRECTORY,
    COMMAND,
    Measurement,
    is_quick_run,
    run_timed_process,
)
from benchmarks.ingest import PARTITIONS, Workload, fill_topic
from benchmarks.stockout_sales import (
    FIELDS,
    find_detections,
    plant_stockouts,
    select_stockouts,
    shuffle_baskets,
    simulate_store,
)
from tests.support.brokers import open_benchmark_broker

LEARNING_DAY_COUNT = 7
"""No alert is possible in the first week, so those days do not count."""
SETTINGS = [f"fields.{key}={column}" for key, column in FIELDS.items()]
SETTINGS += ["trend.enabled=false", "onshelf.min_share=0.5"]
"""The miners take most of a replay's time, and the checks do not use them."""
WORKLOADS = [
    Workload("a trading day of 200 stores", 200, 1),
    Workload("a backlog of 28 days of 10 stores", 10, 28),
]


def run_suite() -> Iterator[Measurement]:
    day_count = 42 if is_quick_run() else 364
    run_timed_process([COMMAND, "compile"])
    yield from _measure_accuracy("Simulated, 200 baskets a day", simulate_store(200, day_count))
    yield from _measure_accuracy("Simulated, 2,000 baskets a day", simulate_store(2000, day_count))
    yield from _measure_accuracy("Complete Journey", _load_complete_journey(day_count))
    for workload in WORKLOADS:
        yield _measure_cost(workload._replace(store_count=2) if is_quick_run() else workload)


def _load_complete_journey(day_count: int) -> pl.DataFrame:
    time = pl.col("transaction_timestamp").cast(pl.Datetime("us"))
    return (
        read_journey_table("transactions")
        .filter(pl.col("quantity") > 0, time < time.min() + pl.duration(days=day_count))
        .select(
            basket="basket_id",
            time=time,
            item=pl.col("product_id").cast(pl.String),
            amount="sales_value",
        )
    )


def _measure_accuracy(label: str, sales: pl.DataFrame) -> Iterator[Measurement]:
    day_count = sales["time"].dt.date().n_unique() - LEARNING_DAY_COUNT
    for order, ordered_sales in (("shuffled", shuffle_baskets(sales, 0)), ("unshuffled", sales)):
        alert_count = len(_mine_stockouts(ordered_sales))
        yield Measurement(
            f"{label}, {order}: alerts with nothing planted",
            f"{alert_count} in {day_count} days, {30 * alert_count / day_count:.2f} in 30",
        )
        remaining_sales, planted = plant_stockouts(ordered_sales, 1)
        detections = find_detections(planted, _mine_stockouts(remaining_sales))
        result = f"{len(detections)} of {len(planted)}"
        if detections:
            lost_baskets, minutes = map(statistics.median, zip(*detections, strict=True))
            result += (
                f" ({len(detections) / len(planted):.1%}), after a median of {lost_baskets:g} "
                f"lost baskets and {minutes:.0f} minutes"
            )
        yield Measurement(f"{label}, {order}: planted stock-outs told that day", result)


def _mine_stockouts(sales: pl.DataFrame) -> list[dict]:
    with tempfile.TemporaryDirectory(dir=CACHE_DIRECTORY) as directory:
        path = Path(directory, "sales.parquet")
        sales.write_parquet(path)
        options = [f"--set={setting}" for setting in SETTINGS]
        command = [COMMAND, "mine", "alerts", path, "--flush", "--format=jsonl", *options]
        return select_stockouts(map(json.loads, run_timed_process(command).stdout.splitlines()))


def _measure_cost(workload: Workload) -> Measurement:
    """Run the service on a topic, as the `ingest` suite does, with a timer around the checks."""
    with (
        tempfile.TemporaryDirectory(dir=CACHE_DIRECTORY) as directory,
        open_benchmark_broker() as broker,
    ):
        topic = broker.create_unique_topic(PARTITIONS)
        basket_count = fill_topic(broker, topic, workload)
        command = [sys.executable, "-m", "benchmarks.stockout_timer", "run", broker.get_url(topic)]
        command += ["--until-end", "--state", f"{directory}/state", *broker.cli_arguments]
        output = run_timed_process([*command, "--to", f"{directory}/events.jsonl"]).stdout
    check_seconds, total_seconds = map(float, output.split()[-2:])
    return Measurement(
        f"The checks' CPU time, {workload.description} ({basket_count:,} baskets)",
        f"{check_seconds:.2f} s of {total_seconds:.1f} s ({check_seconds / total_seconds:.1%})",
    )
