"""The quality of the alerts on real receipts, through the engine at its default settings."""

import time
from collections import defaultdict
from collections.abc import Iterator
from itertools import chain
from statistics import median
from typing import NamedTuple

import numpy as np
import polars as pl

from benchmarks.harness import SHARED_DIRECTORY, Measurement, is_quick_run
from benchmarks.injected_changes import (
    ChangeShape,
    inject_changes,
    is_detected,
    select_alerts,
    shuffle_days,
)
from streamminer.engine import BinCloseResult, Engine, ProcessingTime
from streamminer.model.money import SCALE
from streamminer.model.settings import Settings
from streamminer.model.settings.load import load_settings
from streamminer.model.settings.time import DAY
from streamminer_connectors.sources.files import read_files, read_frame

DATASETS = {"Ta-Feng": "ta_feng", "Online Retail": "online_retail", "FoodMart": "foodmart"}
SIZE_NAMES = {1: "single", 2: "pair", 3: "triple"}
STRONG_CHANGES = [
    *(ChangeShape(f"{name} rises", size, 5, 40) for size, name in SIZE_NAMES.items()),
    *(ChangeShape(f"{name} falls", size, 40, 5) for size, name in SIZE_NAMES.items()),
    ChangeShape("sell-out", 1, 40, 0, is_sudden=True),
    ChangeShape("margin halves", 1, 40, 40, margin_factor=0.5),
]
WEAK_CHANGES = [
    ChangeShape("5→20", 1, 5, 20),
    ChangeShape("20→40", 1, 20, 40),
    ChangeShape("20→5", 1, 20, 5),
    ChangeShape("sell-out at 10", 1, 10, 0, is_sudden=True),
    ChangeShape("margin at 15", 1, 15, 15, margin_factor=0.5),
]
SEEDS = (401, 402, 403)
CHANGES_PER_SHAPE = 4
"""The number of injected changes of each shape in one replay."""


class ReplayResult(NamedTuple):
    alerts: list[dict]
    """The data of the `alert.raised` events."""
    counts: list[int]
    """The number of alerts that each full window raised."""


def load_sales(name: str) -> tuple[pl.DataFrame, bool]:
    """Return a data set's lines, with its stores pooled, and whether it has costs."""
    settings = load_settings(SHARED_DIRECTORY / "cases" / f"{name}.toml", environ={})
    batch = read_files([SHARED_DIRECTORY / "data" / "retail" / f"{name}.csv.gz"], settings)[0].batch
    entry = np.repeat(np.arange(len(batch)), np.diff(batch.offsets))
    lines = pl.DataFrame(
        {
            "day": pl.Series(batch.time[entry] // DAY).cast(pl.Date),
            "store": batch.stream[entry],
            "id": batch.id[entry],
            "item": pl.Series(batch.items).gather(batch.item),
            "name": pl.Series(batch.names).gather(batch.item),
            "utility": batch.utility / SCALE,
        }
    )
    basket = pl.struct("day", "store", "id").rank("dense").cast(pl.Int64).alias("basket")
    return lines.select("day", basket, "item", "name", "utility"), batch.measure == "profit"


def iterate_bin_closes(
    sales: pl.DataFrame, has_costs: bool, alerts_enabled: bool = True
) -> Iterator[BinCloseResult]:
    """Close each bin as the service does, encoding its events and its state."""
    fields = {"basket": "basket", "time": "day", "item": "item", "name": "name"}
    fields["profit" if has_costs else "amount"] = "utility"
    settings = load_settings(
        overrides={"fields": fields, "alerts.enabled": alerts_enabled}, environ={}
    )
    engine, now = Engine(settings), ProcessingTime.from_timestamp(time.time())
    engine.add_batch(read_frame(sales, settings).batch, now)
    engine.take_changes()

    def close_bins() -> Iterator[BinCloseResult]:
        for close_result in engine.finish_input(now, flush=True):
            engine.take_changes()
            for event in close_result.events:
                event.encode()
            yield close_result

    return close_bins()


def replay_sales(sales: pl.DataFrame, has_costs: bool) -> ReplayResult:
    raised = [
        [event.data for event in close_result.events if event.kind == "alert.raised"]
        for close_result in iterate_bin_closes(sales, has_costs)
    ]
    return ReplayResult([*chain(*raised)], [*map(len, raised[Settings().trend.window - 1 :])])


def measure_alert_overhead(sales: pl.DataFrame, has_costs: bool) -> float:
    """Return the relative CPU time of alerts. Both engines alternate, so noise affects both."""
    engines = [
        iterate_bin_closes(sales, has_costs, alerts_enabled) for alerts_enabled in (True, False)
    ]
    seconds, has_more = [0.0, 0.0], True
    while has_more:
        for index, engine in enumerate(engines):
            start = time.process_time()
            has_more = next(engine, None) is not None
            seconds[index] += time.process_time() - start
    return seconds[0] / seconds[1] - 1


def benchmark_real_sales(
    dataset_name: str, sales: pl.DataFrame, has_costs: bool
) -> Iterator[Measurement]:
    counts = replay_sales(sales, has_costs).counts  # This also loads the kernels and river.
    result_text = f"{median(counts):g} (mean {np.mean(counts):.2f}, most {max(counts)})"
    yield Measurement(f"{dataset_name}: median alerts a window", result_text)
    overhead = median(
        measure_alert_overhead(sales, has_costs) for _ in range(1 if is_quick_run() else 3)
    )
    yield Measurement(f"{dataset_name}: time that alerts add to a closing", f"{overhead:.0%}")


def benchmark_shuffled_sales(
    dataset_name: str, sales: pl.DataFrame, has_costs: bool, seeds: tuple[int, ...]
) -> Measurement:
    replay_results = [replay_sales(shuffle_days(sales, seed), has_costs) for seed in seeds]
    false_alert_count = sum(
        alert["kind"] != "onshelf"
        for replay_result in replay_results
        for alert in replay_result.alerts
    )
    windows = sum(len(replay_result.counts) for replay_result in replay_results)
    result_text = f"{50 * false_alert_count / windows:.2f} ({false_alert_count} in {windows:,})"
    return Measurement(f"{dataset_name}, shuffled: false alerts in 50 windows", result_text)


def measure_recall(
    sales: pl.DataFrame, has_costs: bool, shapes: list[ChangeShape], seeds: tuple[int, ...]
) -> tuple[dict[str, list[bool]], int]:
    """Return, per shape, whether each change was detected, and the most alerts from one change."""
    shapes = [shape for shape in shapes if has_costs or shape.margin_factor == 1]
    detections, max_alert_count = defaultdict(list), 0
    for seed in seeds:
        modified_sales, changes = inject_changes(sales, shapes * CHANGES_PER_SHAPE, seed)
        alerts = replay_sales(modified_sales, has_costs).alerts
        for change in changes:
            detections[change.shape.label].append(is_detected(change, alerts))
            max_alert_count = max(max_alert_count, len(select_alerts(change, alerts)))
    return detections, max_alert_count


def benchmark_injected_changes(
    dataset_name: str, sales: pl.DataFrame, has_costs: bool, seeds: tuple[int, ...]
) -> Iterator[Measurement]:
    strong, max_alert_count = measure_recall(sales, has_costs, STRONG_CHANGES, seeds)
    is_detected_flags = [detection for detections in strong.values() for detection in detections]
    result_text = f"{np.mean(is_detected_flags):.0%} of {len(is_detected_flags)}"
    yield Measurement(f"{dataset_name}: injected changes detected in time", result_text)
    yield Measurement(f"{dataset_name}: the same, by shape", format_fractions(strong))
    weak, max_weak_alert_count = measure_recall(sales, has_costs, WEAK_CHANGES, seeds[:2])
    yield Measurement(
        f"{dataset_name}: weaker changes detected, by baskets a day", format_fractions(weak)
    )
    max_alert_count = max(max_alert_count, max_weak_alert_count)
    yield Measurement(f"{dataset_name}: most alerts from one change", str(max_alert_count))


def run_suite() -> Iterator[Measurement]:
    if not (SHARED_DIRECTORY / "data").is_dir():
        yield Measurement("Alerts", "not run: the real receipts are not in ../shared/data")
        return
    seeds = SEEDS[:1] if is_quick_run() else SEEDS
    for dataset_name, name in list(DATASETS.items())[-1 if is_quick_run() else 0 :]:
        sales, has_costs = load_sales(name)
        yield from benchmark_real_sales(dataset_name, sales, has_costs)
        yield benchmark_shuffled_sales(dataset_name, sales, has_costs, seeds)
        yield from benchmark_injected_changes(dataset_name, sales, has_costs, seeds)


def format_fractions(detections: dict[str, list[bool]]) -> str:
    return ", ".join(f"{label} {sum(flags)}/{len(flags)}" for label, flags in detections.items())
