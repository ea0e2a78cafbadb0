"""`mine --workers`: distribute streams, or the subtrees of one search, over a Dask cluster."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from msgspec.structs import replace

from streamminer.batch.distributed.connection import DaskCluster, connect_cluster
from streamminer.batch.distributed.subtree_executor import SubtreeExecutor
from streamminer.batch.mining import JobResult, JobRunner, MiningJob, run_job
from streamminer.mining.cancellation import CancellationToken

__all__ = ["connect_workers"]


@contextmanager
def connect_workers(
    address: str, cancellation_token: CancellationToken | None = None
) -> Iterator[JobRunner]:
    """Connect to the Dask scheduler at `address`, and yield a `job_runner` for `mine_files`."""
    with connect_cluster(address, cancellation_token or CancellationToken()) as cluster:
        yield partial(_distribute_jobs, cluster)


def _distribute_jobs(cluster: DaskCluster, jobs: Sequence[MiningJob]) -> list[JobResult]:
    """Run each job on one worker, or split its search if it exceeds one slot's share of lines."""
    line_counts = [sum(len(tulist.items) for tulist in job.all_bins) for job in jobs]
    slot_count = cluster.get_slot_count()
    lines_per_slot, is_single_threaded = sum(line_counts) / slot_count, len(jobs) >= slot_count
    futures = {
        index: cluster.submit_task(_run_job_on_worker, job, is_single_threaded, priority=line_count)
        for index, (job, line_count) in enumerate(zip(jobs, line_counts, strict=True))
        if line_count < lines_per_slot or not _is_divisible(job)
    }
    executor = SubtreeExecutor(cluster)
    results = {
        index: run_job(job, cluster.cancellation_token, executor=executor)
        for index, job in enumerate(jobs)
        if index not in futures
    }
    results |= {index: cluster.wait_for_result(future) for index, future in futures.items()}
    return [results[index] for index in range(len(jobs))]


def _run_job_on_worker(job: MiningJob, is_single_threaded: bool) -> JobResult:
    limits = replace(job.settings.limits, threads=1) if is_single_threaded else job.settings.limits
    return run_job(job._replace(settings=replace(job.settings, limits=limits)), CancellationToken())


def _is_divisible(job: MiningJob) -> bool:
    """Return whether the thresholds are fixed. A rising one is deterministic only on one thread."""
    trend, onshelf = job.settings.trend, job.settings.onshelf
    if job.kind == "trends":
        return not job.top and "auto" not in (trend.min_utility, trend.min_slope)
    return not job.top and onshelf.effective_min_share != "auto"
