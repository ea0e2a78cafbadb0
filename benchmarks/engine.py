"""The engine on simulated sales: a chain's day, how time scales, and the memory of a line."""

import gc
import statistics
import time
import tracemalloc
from collections.abc import Iterator
from datetime import datetime

import msgspec
import numpy as np

from benchmarks.harness import Measurement, is_quick_run, measure_median_seconds
from streamminer.demo.shop import simulate
from streamminer.engine import Engine, ProcessingTime
from streamminer.model.settings.load import load_settings
from streamminer.runtime.gc_policy import apply_gc_policy

NOW = ProcessingTime.from_timestamp(datetime(2040, 1, 1).timestamp())
"""A processing time after every simulated day."""


def time_days(engine: Engine, stores: int, baskets: int, days: range) -> list[float]:
    """Return the seconds that each day takes to add, close the previous day and serialize."""
    seconds = []
    for day in days:
        batch = simulate(stores, 1, baskets, skip=day).to_batch()
        start = time.perf_counter()
        engine.add_batch(batch, NOW)
        for result in engine.close_due_bins(NOW):
            for event in result.events:
                event.encode()
        engine.take_changes()
        seconds.append(time.perf_counter() - start)
    return seconds


def create_engine() -> Engine:
    return Engine(load_settings(environ={}))


def measure_day_close(stores: int, days: int) -> Measurement:
    """Time the last week of `days` days. One of its days also closes a period."""
    messages = [value for _, value in simulate(stores, 1, 1000).iterate_messages()]

    def decode_messages() -> None:
        decoder = msgspec.json.Decoder()
        for message in messages:
            decoder.decode(message)

    engine, week, decodings = create_engine(), [], []
    with apply_gc_policy(limit_pauses=False):
        time_days(engine, stores, 1000, range(days - 7))
        for day in range(days - 7, days):
            week += time_days(engine, stores, 1000, range(day, day + 1))
            decodings.append(measure_median_seconds(decode_messages, 1))
    mean, decode_seconds = statistics.mean(week), statistics.median(decodings)
    return Measurement(
        f"Closing a day for {stores:,} stores of 1,000 baskets in week {days // 7}, against "
        "decoding it with msgspec",
        f"{mean:.2f} s against {decode_seconds:.3f} s ({mean / decode_seconds:.1f}×); "
        f"the week's slowest day {max(week) / decode_seconds:.1f}×",
    )


def measure_scaling() -> Iterator[Measurement]:
    def time_total(stores: int, baskets: int, days: int) -> float:
        return sum(time_days(create_engine(), stores, baskets, range(days)))

    base = statistics.median(time_total(4, 1000, 28) for _ in range(3))
    for label, seconds in [
        ("baskets", time_total(4, 10_000, 28)),
        ("streams", time_total(40, 1000, 28)),
    ]:
        yield Measurement(f"Ten times the {label}", f"{seconds / base:.1f}×")
    span = 10 if is_quick_run() else 100
    days = time_days(create_engine(), 1, 1000, range(11 * span))
    for label, first in [("from the first day", 0), ("once the horizon is full", span)]:
        ratio = sum(days[first : first + 10 * span]) / sum(days[first : first + span])
        label = f"Ten times the elapsed time, {span} days to {10 * span:,}, {label}"
        yield Measurement(label, f"{ratio:.1f}×")


def measure_line_memory() -> Measurement:
    stores, days = 4, 120
    time_days(create_engine(), 1, 1000, range(16))  # Libraries that load late must not count.
    gc.collect()
    tracemalloc.start()
    engine = create_engine()
    time_days(engine, stores, 1000, range(days))
    gc.collect()
    allocated_bytes = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    bins = [tulist for stream in engine._streams.values() for tulist in stream.closed_bins.tulists]
    bytes_per_line = allocated_bytes / np.sum([len(tulist.items) for tulist in bins])
    return Measurement(
        "Memory of a retained line, all overheads included", f"{bytes_per_line:.1f} bytes"
    )


def run_suite() -> Iterator[Measurement]:
    time_days(create_engine(), 1, 1000, range(16))
    # The second week has full windows. The fifteenth has a full horizon and full baselines.
    yield measure_day_close(10 if is_quick_run() else 1000, 15)
    yield measure_day_close(2 if is_quick_run() else 20, 106)
    yield from measure_scaling()
    yield measure_line_memory()
