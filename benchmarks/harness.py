"""The result type, timers and paths that the benchmark suites share."""

import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

PROJECT_DIRECTORY = Path(__file__).parent.parent
SHARED_DIRECTORY = PROJECT_DIRECTORY.parent / "shared"
CACHE_DIRECTORY = PROJECT_DIRECTORY / ".benchmarks"
"""Peers and generated inputs. Git ignores it."""
COMMAND = str(Path(sys.executable).with_name("streamminer"))


class Measurement(NamedTuple):
    """One row of a suite's table."""

    label: str
    result: str


class ProcessResult(NamedTuple):
    seconds: float
    peak_bytes: int
    stdout: str
    cpu_seconds: float


def is_quick_run() -> bool:
    """Return whether this run only checks that the suites work, on small inputs."""
    return "--quick" in sys.argv


def measure_median_seconds(function: Callable[[], object], run_count: int = 5) -> float:
    """Return the median wall time of `run_count` calls of `function`."""
    durations = []
    for _ in range(1 if is_quick_run() else run_count):
        start = time.perf_counter()
        function()
        durations.append(time.perf_counter() - start)
    return statistics.median(durations)


def run_timed_process(arguments: Sequence[object]) -> ProcessResult:
    """Run a command to completion, and return its wall time, peak memory, output and CPU time.

    GNU time measures the peak, because a direct child's `ru_maxrss` includes this process's.
    """
    with tempfile.NamedTemporaryFile("r") as peak_file:
        start = time.perf_counter()
        process = subprocess.run(
            ["time", "-f", "%M %U %S", "-o", peak_file.name, *map(str, arguments)],
            capture_output=True,
            text=True,
            check=False,
        )
        seconds = time.perf_counter() - start
        if process.returncode:
            raise RuntimeError(f"{arguments} exited with {process.returncode}:\n{process.stderr}")
        peak_kib, *cpu_seconds = map(float, peak_file.read().split())
        return ProcessResult(seconds, int(peak_kib) * 1024, process.stdout, sum(cpu_seconds))
