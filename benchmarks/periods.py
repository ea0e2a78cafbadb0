"""The cost of closing one period of a long horizon, and of having many periods."""

import statistics
import time
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import streamminer
from benchmarks.harness import SHARED_DIRECTORY, Measurement, is_quick_run, measure_median_seconds
from benchmarks.spmf_cases import SPMF_DIRECTORY, decompress_shared_file
from streamminer.api.inputs import make_settings, read_sales
from streamminer.batch.mining import JobResult, MiningJob, mine_files
from streamminer.engine import ProcessingTime
from streamminer.mining.onshelf.foshu import OnshelfMiner
from streamminer.mining.result_tables import OnshelfTable

HORIZON = 28


def run_suite() -> Iterator[Measurement]:
    if not (SHARED_DIRECTORY / "data").is_dir():
        yield Measurement("Periods", "not run: it needs the data in ../shared")
        return
    five_periods_path, fifty_periods_path = (
        decompress_shared_file(f"data/spmf/retail_{count}periods.txt.gz") for count in (5, 50)
    )
    for share in (0.01, 0.005):
        yield _benchmark_period_close(
            f"retail at min_share {share}", fifty_periods_path, min_share=share
        )
    if not is_quick_run():
        ta_feng = {
            "config": SHARED_DIRECTORY / "cases/ta_feng.toml",
            "period": "1d",
            "min_share": 0.01,
        }
        sales = SHARED_DIRECTORY / "data/retail/ta_feng.csv.gz"
        yield _benchmark_period_close(
            "Ta-Feng by day, at most 2 items", sales, max_size=2, **ta_feng
        )
        yield _benchmark_period_close(
            "Ta-Feng by day, at most 4 items", sales, max_size=4, **ta_feng
        )

    def mine_to_file(sales: Path) -> None:
        streamminer.mine_onshelf(sales, paper=True, min_share=0.01).write(
            SPMF_DIRECTORY / "ours.txt"
        )

    mine_to_file(five_periods_path)
    five_periods_seconds, fifty_periods_seconds = (
        measure_median_seconds(partial(mine_to_file, sales), 15)
        for sales in (five_periods_path, fifty_periods_path)
    )
    yield Measurement(
        "50 periods against 5, retail at min_share 0.01, file to file",
        f"{fifty_periods_seconds * 1e3:.0f} ms against {five_periods_seconds * 1e3:.0f} ms "
        f"({fifty_periods_seconds / five_periods_seconds:.2f}×)",
    )


def _benchmark_period_close(name: str, sales: Path, **options: Any) -> Measurement:
    """Time the service's miner on a sliding horizon, against a full search of each horizon."""
    job = _capture_job(sales, options)
    incremental_miner = OnshelfMiner(job.settings.onshelf, job.settings.limits)
    incremental_times = []
    full_times = []
    for first_period in range(len(job.periods) - HORIZON + 1):
        horizon = job.periods[first_period : first_period + HORIZON]
        strict_miner = OnshelfMiner(job.settings.onshelf, job.settings.limits, strict=True)
        for miner, times in ((incremental_miner, incremental_times), (strict_miner, full_times)):
            start = time.perf_counter()
            miner.process_horizon(horizon, job.keys)
            times.append(time.perf_counter() - start)
        if not np.array_equal(
            np.sort(incremental_miner.open_findings.itemset_hash),
            np.sort(strict_miner.open_findings.itemset_hash),
        ):
            raise AssertionError(f"{name}: incremental and full search give different findings")
    # The first horizon starts with empty caches, so it is excluded.
    incremental_seconds = statistics.mean(incremental_times[1:])
    full_seconds = statistics.mean(full_times[1:])
    return Measurement(
        f"Closing a period at horizon {HORIZON}, {name} (mean of {len(incremental_times) - 1})",
        f"{incremental_seconds * 1e3:.1f} ms against {full_seconds * 1e3:.1f} ms for a full search "
        f"({full_seconds / incremental_seconds:.1f}×)",
    )


def _capture_job(sales: Path, options: dict[str, Any]) -> MiningJob:
    """Return the job that `mine onshelf` would run for `sales`."""
    settings, jobs = make_settings({"threads": 1, **options}, "onshelf"), []

    def record_jobs(new_jobs: Sequence[MiningJob]) -> list[JobResult]:
        jobs.extend(new_jobs)
        return [JobResult(OnshelfTable.create_empty(), {}) for _ in new_jobs]

    mine_files(
        "onshelf",
        read_sales(sales, settings),
        settings,
        ProcessingTime.from_timestamp(time.time()),
        job_runner=record_jobs,
    )
    return jobs[0]
