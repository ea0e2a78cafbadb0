"""Start-up, compiling, restarts, `learn_one` and `run`, in turn with the released version."""

import shutil
import statistics
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import polars as pl

from benchmarks.harness import (
    PROJECT_DIRECTORY,
    Measurement,
    ProcessResult,
    is_quick_run,
    run_timed_process,
)
from benchmarks.released import RELEASE_COMMIT, install_release
from streamminer.demo.shop import simulate

LEARN_ONE_SOURCE = """
import json, sys, time, streamminer
baskets = [json.loads(line) for line in open(sys.argv[1])]
for _ in range(2):  # The first pass loads the kernels.
    miner, start = streamminer.StreamMiner(), time.perf_counter()
    for basket in baskets:
        miner.learn_one(basket)
        miner.pop_events()
print(len(baskets) / (time.perf_counter() - start))
"""


class Version(NamedTuple):
    name: str
    bin_directory: Path
    checkout: Path

    def run_command(self, *arguments: object) -> ProcessResult:
        return run_timed_process([self.bin_directory / "streamminer", *arguments])


def run_suite() -> Iterator[Measurement]:
    release_bin = install_release()
    versions = [
        Version("current", Path(sys.executable).parent, PROJECT_DIRECTORY),
        Version("released", release_bin, release_bin.parent.parent),
    ]
    for version in versions:
        version.run_command("compile")
    with TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        simulate(1, 10, 20).frame().write_csv(tiny_path := directory / "tiny.csv")
        mine_arguments = "mine", "trends", tiny_path, "-o", directory / "findings.jsonl"
        seconds = _measure_in_turn(versions, lambda v: v.run_command(*mine_arguments).seconds, 7)
        yield Measurement("`mine trends` on 200 baskets", _format_seconds(*seconds))
        if not is_quick_run():
            yield _measure_first_run(versions, directory, "`mine trends`", *mine_arguments)
            yield _measure_first_run(versions, directory, "`compile`", "compile")
        yield _measure_learn_one(versions, directory)
        yield from _measure_restart(versions, directory)
        yield _measure_many_stores(versions, directory)


def _measure_in_turn(
    versions: list[Version], measure: Callable[[Version], float], run_count: int = 1
) -> list[float]:
    """Return the median of `measure` for each of `versions`."""
    rounds = [[*map(measure, versions)] for _ in range(1 if is_quick_run() else run_count)]
    return [*map(statistics.median, zip(*rounds, strict=True))]


def _format_seconds(current: float, released: float) -> str:
    return (
        f"{current:.2f} s against {released:.2f} s for {RELEASE_COMMIT} ({released / current:.1f}×)"
    )


def _format_memory(current: ProcessResult, released: ProcessResult) -> str:
    return f"{current.peak_bytes / 1e6:,.0f} MB against {released.peak_bytes / 1e6:,.0f} MB"


def _measure_first_run(
    versions: list[Version], directory: Path, label: str, *arguments: object
) -> Measurement:
    """Run a copy of each version's source that has its bytecode, but no compiled kernel."""

    def run_copy(version: Version) -> float:
        with TemporaryDirectory(dir=directory) as copy_name:
            for package in "streamminer", "connectors/streamminer_connectors":
                ignore = shutil.ignore_patterns("*.kernel", "*.nbc", "*.nbi")
                source = version.checkout / package
                shutil.copytree(source, Path(copy_name, source.name), ignore=ignore)
            environment = "env", "-u", "NUMBA_CACHE_DIR", "-C", copy_name
            python = version.bin_directory / "python"
            return run_timed_process(
                [*environment, python, "-m", "streamminer", *arguments]
            ).seconds

    seconds = _measure_in_turn(versions, run_copy)
    return Measurement(f"The first {label}, with no kernel cached", _format_seconds(*seconds))


def _measure_learn_one(versions: list[Version], directory: Path) -> Measurement:
    sales = simulate(2, 4 if is_quick_run() else 35, 400)
    path = directory / "baskets.jsonl"
    path.write_bytes(b"\n".join(value for _, value in sales.iterate_messages()))

    def measure_rate(version: Version) -> float:
        command = [version.bin_directory / "python", "-c", LEARN_ONE_SOURCE, path]
        return float(subprocess.check_output(command, cwd=directory))

    current, released = _measure_in_turn(versions, measure_rate, 3)
    return Measurement(
        f"`learn_one` and `pop_events`, {len(sales):,} baskets of 2 stores",
        f"{current:,.0f} baskets/s against {released:,.0f} ({current / released:.1f}×)",
    )


def _measure_restart(versions: list[Version], directory: Path) -> Iterator[Measurement]:
    """Each basket names another customer as its store. The restart reads one of them again."""
    stream_count = 100 if is_quick_run() else 20_000
    number = pl.col("receipt").rank("dense")
    frame = simulate(1, 1, 2 * stream_count).frame().filter(number <= stream_count)
    frame = frame.with_columns(store=pl.format("C{}", number))
    paths = directory / "customers.csv", directory / "one_customer.csv"
    frame.write_csv(paths[0])
    frame.filter(pl.col("store") == "C1").write_csv(paths[1])
    first_runs, restarts = (
        [
            version.run_command(
                "run", path, "--state", directory / version.name, "--set", "fields.stream=store"
            )
            for version in versions
        ]
        for path in paths
    )
    for label, runs in ("The first run", first_runs), ("A restart", restarts):
        yield Measurement(
            f"{label} with {stream_count:,} streams of one basket, CPU time and peak memory",
            f"{_format_seconds(*(run.cpu_seconds for run in runs))}; {_format_memory(*runs)}",
        )


def _measure_many_stores(versions: list[Version], directory: Path) -> Measurement:
    store_count, day_count = (3, 9) if is_quick_run() else (50, 35)
    simulate(store_count, day_count, 400).frame().write_csv(path := directory / "stores.csv")
    runs = [version.run_command("run", path) for version in versions]
    return Measurement(
        f"`run` on a file of {store_count} stores of 400 baskets for {day_count} days",
        f"{_format_seconds(*(run.seconds for run in runs))}; {_format_memory(*runs)}",
    )
