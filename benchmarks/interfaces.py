"""Every interface, on a small and a large simulated store. Commands include their start-up."""

import statistics
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas

import streamminer
from benchmarks.harness import (
    COMMAND,
    Measurement,
    is_quick_run,
    measure_median_seconds,
    run_timed_process,
)
from streamminer.demo.broker import start_embedded_broker
from streamminer.demo.shop import SimulatedSales, simulate

THRESHOLD_ARGUMENTS = ["--min-utility", "150", "--min-slope", "5"]


def run_suite() -> Iterator[Measurement]:
    yield _measure_help()
    run_timed_process([COMMAND, "compile"])
    simulations = [simulate(1, 28, 100)] + ([] if is_quick_run() else [simulate(5, 91, 500)])
    with TemporaryDirectory() as directory_name:
        for sales, runs in zip(simulations, (3, 1), strict=False):
            size = f"{len(sales.item):,} lines"
            rows = (
                *_measure_commands(sales, Path(directory_name), runs),
                *_measure_python_calls(sales, runs),
            )
            yield from (Measurement(f"{label}, {size}", result) for label, result in rows)
        yield from _measure_output_formats(Path(directory_name))


def _time_command(arguments: list[object], runs: int) -> float:
    return statistics.median(
        run_timed_process(arguments).seconds for _ in range(1 if is_quick_run() else runs)
    )


def _measure_help() -> Measurement:
    interpreter_seconds, help_seconds = (
        _time_command([sys.executable, "-c", ""], 15),
        _time_command([COMMAND, "--help"], 15),
    )
    measured = f"{help_seconds / interpreter_seconds:.1f}× ({help_seconds * 1e3:.0f} ms)"
    return Measurement("`streamminer --help`", measured)


def _measure_commands(sales: SimulatedSales, directory: Path, runs: int) -> Iterator[Measurement]:
    path, output_arguments = directory / "sales.csv", ["-o", directory / "findings.jsonl"]
    sales.frame().write_csv(path)
    with start_embedded_broker("in") as broker:
        commands: dict[str, list[object]] = {
            "`check`": ["check", path],
            "`mine trends`": ["mine", "trends", path, *output_arguments],
            "`mine trends` at given thresholds": [
                "mine",
                "trends",
                path,
                *THRESHOLD_ARGUMENTS,
                *output_arguments,
            ],
            "`mine trends --top 100`": ["mine", "trends", path, "--top", 100, *output_arguments],
            "`mine trends -o report.html`": [
                "mine",
                "trends",
                path,
                "-o",
                directory / "report.html",
            ],
            "`mine onshelf`": ["mine", "onshelf", path, *output_arguments],
            "`mine alerts`": ["mine", "alerts", path, *output_arguments],
            "`run` on a file": ["run", path],
            "`produce`": ["produce", path, broker.get_topic_url("in")],
        }
        for label, arguments in commands.items():
            yield Measurement(label, f"{_time_command([COMMAND, *arguments], runs):.2f} s")


def _measure_python_calls(sales: SimulatedSales, runs: int) -> Iterator[Measurement]:
    frame = sales.frame()
    frames = {"polars": frame, "pandas": pandas.DataFrame(frame.to_dict())}
    streamminer.mine_trends(frame.head(5_000))
    for library, input_frame in frames.items():
        seconds = measure_median_seconds(partial(streamminer.mine_trends, input_frame), runs)
        yield Measurement(f"`mine_trends` on a {library} frame", f"{seconds:.2f} s")
    seconds = measure_median_seconds(partial(streamminer.mine_onshelf, frame), runs)
    yield Measurement("`mine_onshelf` on a polars frame", f"{seconds:.2f} s")
    baskets = list(sales.baskets())

    def learn_baskets() -> None:
        miner = streamminer.StreamMiner()
        for basket in baskets:
            miner.learn_one(basket)
            miner.pop_events()

    rate = len(baskets) / measure_median_seconds(learn_baskets, runs)
    yield Measurement("`learn_one` and `pop_events`, mining included", f"{rate:,.0f} baskets/s")


def _measure_output_formats(directory: Path) -> Iterator[Measurement]:
    """Every subset of one basket is a finding."""
    items = range(12 if is_quick_run() else 20)
    path = directory / "basket.txt"
    path.write_text(f"{' '.join(map(str, items))}:0:{' '.join(str(i * i + 1) for i in items)}\n")
    results = streamminer.mine_onshelf(path, paper=True, min_utility=1)
    operations = {
        f"Writing {format}": partial(results.write, directory / "findings", format)
        for format in ("spmf", "csv", "jsonl", "parquet", "table")
    }
    operations |= {"`to_polars`": results.to_polars, "Iterating": lambda: sum(1 for _ in results)}
    for label, operation in operations.items():
        runs = 3 if label in ("Writing spmf", "Writing csv", "Writing jsonl") else 1
        yield Measurement(
            f"{label}, {len(results):,} itemsets",
            f"{measure_median_seconds(operation, runs):.2f} s",
        )
