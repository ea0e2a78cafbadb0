"""What a chain rollup adds to 200 stores, and the largest rollup that one process can mine.

Memory is measured in a process for each run. The engine gets a simulated day at a time, and
serializes its state.
Nothing is decoded or stored, so the rollup's share is larger than in the service.
"""

import json
import sys
import time
from collections.abc import Iterator

from benchmarks.engine import NOW
from benchmarks.harness import Measurement, is_quick_run, run_timed_process
from streamminer.demo.shop import simulate
from streamminer.engine import Engine
from streamminer.model.settings import Settings
from streamminer.model.settings.load import load_settings

HORIZON_DAYS = 91
TIMED_DAYS = 15
LARGEST_STORE_BASKETS = 2_000
LARGEST_OVERRIDES = {
    "limits.rollup_lines": 0,
    "trend.min_utility": 1e12,  # Only the chain is searched.
    "onshelf.min_share": 1,
    "rollups": [{"name": "chain", "min_utility": "auto", "min_share": "auto"}],
}


def create_engine(settings: Settings) -> Engine:
    """Return an engine, after another one has loaded the kernels."""
    warm_up_engine = Engine(settings)
    warm_up_engine.add_batch(simulate(3, 30, 100).to_batch(), NOW)
    list(warm_up_engine.finish_input(NOW))
    return Engine(settings)


def process_day(engine: Engine, stores: int, baskets: int, day: int) -> tuple[float, int]:
    """Add `day`. Return the CPU seconds, without the simulation's, and the closed bin count."""
    batch, closed_count = simulate(stores, 1, baskets, skip=day).to_batch(), 0
    start = time.process_time()
    if engine.add_batch(batch, NOW):
        raise AssertionError(f"Sales of day {day} were rejected")
    for result in engine.close_due_bins(NOW):
        for event in result.events:
            event.encode()
            closed_count += event.kind == "window.closed"
    engine.take_changes()
    return time.process_time() - start, closed_count


def mine_days(stores: int, baskets: int, days: int, chain: bool) -> list[float]:
    """Only the process's peak memory is of interest, so there are no results."""
    engine = create_engine(load_settings(chain=chain, environ={}))
    results = [process_day(engine, stores, baskets, day) for day in range(days)]
    if (closed_count := sum(count for _, count in results)) != (stores + chain) * (days - 1):
        raise AssertionError(f"{closed_count} bins closed in {days} days of {stores} stores")
    return []


def compare_cpu_times(stores: int, baskets: int, days: int) -> list[float]:
    """Return the seconds without and with a chain. Days alternate, so that noise affects both."""
    engines = [create_engine(load_settings(chain=chain, environ={})) for chain in (False, True)]
    seconds = [0.0, 0.0]
    for day in range(days):
        for index, engine in enumerate(engines):
            seconds[index] += process_day(engine, stores, baskets, day)[0]
    return seconds


def mine_full_horizon(stores: int, baskets: int) -> list[float]:
    """Load a horizon as late data, which mines nothing, and close its last day.

    That builds every bin of the chain and searches every period, as the first week's end after a
    restart does. Returns the CPU seconds of that day, and the lines that the chain retains.
    """
    engine = create_engine(load_settings(overrides=LARGEST_OVERRIDES, environ={}))
    last_day = HORIZON_DAYS - 1
    for day in (last_day - 1, last_day, *range(last_day - 1)):
        process_day(engine, stores, baskets, day)
    seconds, _ = process_day(engine, stores, baskets, last_day + 1)
    tulists = engine._rollups.processors["chain"].closed_bins.tulists
    if len(tulists) != HORIZON_DAYS:
        raise AssertionError(f"The chain has {len(tulists)} bins, and not {HORIZON_DAYS}")
    return [seconds, sum(len(tulist.items) for tulist in tulists)]


def run_in_process(function_name: str, *arguments: int) -> list[float]:
    """Return the function's results, and then the process's peak memory in bytes."""
    command = [sys.executable, "-m", "benchmarks.rollups", function_name, json.dumps(arguments)]
    result = run_timed_process(command)
    return [*json.loads(result.stdout), result.peak_bytes]


def measure_overhead(stores: int, baskets: int, days: int) -> Iterator[Measurement]:
    plain_seconds, seconds = compare_cpu_times(stores, baskets, TIMED_DAYS)
    (plain_bytes,), (peak_bytes,) = (
        run_in_process("mine_days", stores, baskets, days, chain) for chain in (False, True)
    )
    yield Measurement(
        f"CPU time that a chain adds to {TIMED_DAYS} days of {stores} stores of {baskets} baskets",
        f"{seconds / plain_seconds - 1:+.0%} ({seconds:.1f} s against {plain_seconds:.1f} s)",
    )
    yield Measurement(
        f"Peak memory that it adds in {days} days",
        f"{peak_bytes / plain_bytes - 1:+.0%} "
        f"({peak_bytes / 1e6:,.0f} MB against {plain_bytes / 1e6:,.0f} MB)",
    )


def measure_largest_rollup(line_count: int) -> Measurement:
    week_line_count = len(simulate(1, 7, LARGEST_STORE_BASKETS).item)
    stores = -(-line_count // (week_line_count * HORIZON_DAYS // 7))
    seconds, line_count, peak_bytes = run_in_process(
        "mine_full_horizon", stores, LARGEST_STORE_BASKETS
    )
    return Measurement(
        f"A chain of {stores} stores of {LARGEST_STORE_BASKETS:,} baskets, with a full horizon",
        f"{line_count / 1e6:.0f} million lines, {peak_bytes / 1e9:.1f} GB at the peak with the "
        f"stores' bins, {seconds:.0f} s of CPU to build and search all of it",
    )


def run_suite() -> Iterator[Measurement]:
    # The alerts' baselines are full after five weeks.
    yield from measure_overhead(*((10, 100, 15) if is_quick_run() else (200, 100, 36)))
    yield measure_largest_rollup(1_000_000 if is_quick_run() else Settings().limits.rollup_lines)


if __name__ == "__main__":
    functions = {"mine_days": mine_days, "mine_full_horizon": mine_full_horizon}
    print(json.dumps(functions[sys.argv[1]](*json.loads(sys.argv[2]))))
