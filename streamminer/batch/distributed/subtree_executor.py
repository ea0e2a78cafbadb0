"""Run one search on many Dask workers.

The cost of a subtree is not known in advance. So a task stops after a fixed amount of work and
returns its remaining partitions, which are subdivided while a worker could become idle.
"""

from queue import SimpleQueue
from typing import Any, NamedTuple

import numpy as np

from streamminer.batch.distributed.connection import DaskCluster
from streamminer.mining.result_tables import as_kernel_array, concat_tables
from streamminer.mining.search.buffers import SearchConstraints, TransactionDatabase
from streamminer.mining.search.parallel import MatchLimitExceededError, SearchTask, SearchTaskResult
from streamminer.mining.search.state import Matches, SearchPartition, SearchState
from streamminer.model.arrays import Ints

WORK_PER_TASK = 150_000_000
"""The work limit of one task. It grows for large windows, since each task scans its window."""
MIN_TASK_WORK_PER_LINE = 150
TASKS_PER_SLOT = 8


class SubtreeResult(NamedTuple):
    matches: Matches
    examined_count: int
    work_by_window: Ints
    remaining_partitions: list[SearchPartition]


class SubtreeExecutor:
    """A `SearchExecutor` that sends each database to the cluster once, for all searches of it."""

    def __init__(self, cluster: DaskCluster) -> None:
        self._cluster = cluster
        self._database: TransactionDatabase | None = None
        self._database_future: Any = None

    def __call__(self, task: SearchTask) -> SearchTaskResult | None:
        cluster, database = self._cluster, task.database
        if database is not self._database:
            self._database = database
            self._database_future = cluster.submit_task(TransactionDatabase, *database)
        lines_per_window = (
            len(database.items)
            * task.constraints.window_size
            // (len(database.segment_offsets) - 1)
        )
        target_task_count = TASKS_PER_SLOT * cluster.get_slot_count()
        work_per_task = max(WORK_PER_TASK, MIN_TASK_WORK_PER_LINE * lines_per_window)
        completed_futures: SimpleQueue[Any] = SimpleQueue()
        # A task's path is its parent's path plus its own index, so paths sort in traversal order.
        paths_by_future: dict[Any, tuple[int, ...]] = {}
        results_by_path: dict[tuple[int, ...], SubtreeResult] = {}

        def submit_partitions(
            parent_path: tuple[int, ...], partitions: list[SearchPartition], max_work: int
        ) -> None:
            max_count = max(target_task_count - len(paths_by_future), 1)
            subpartitions = [
                subpartition
                for partition in partitions
                for subpartition in partition.split_partition(max_count)
            ]
            for index, subpartition in enumerate(subpartitions):
                future = cluster.submit_task(
                    search_partition,
                    task.constraints,
                    subpartition,
                    max_work,
                    task.keeps_matches,
                    dependency=self._database_future,
                )
                paths_by_future[future] = (*parent_path, index)
                future.add_done_callback(completed_futures.put)

        # A single window has no subtrees to distribute until its root has been visited.
        submit_partitions(
            (), [SearchPartition(task.windows)], work_per_task if len(task.windows) > 1 else 1
        )
        work_by_window, match_bytes = np.zeros(len(database.segment_offsets), np.int64), 0
        while paths_by_future:
            future = cluster.wait_for_next(completed_futures)
            task_path = paths_by_future.pop(future)
            result: SubtreeResult = future.result()
            results_by_path[task_path] = result
            work_by_window += result.work_by_window
            match_bytes += result.matches.byte_count
            is_over_work_limit = work_by_window.max() > task.work_limit
            if is_over_work_limit or match_bytes > task.max_match_bytes:
                for pending_future in paths_by_future:
                    pending_future.cancel()
                if is_over_work_limit:
                    return None
                raise MatchLimitExceededError
            submit_partitions(task_path, result.remaining_partitions, work_per_task)
        results = [results_by_path[task_path] for task_path in sorted(results_by_path)]
        return SearchTaskResult(
            concat_tables([result.matches for result in results]),
            sum(result.examined_count for result in results),
        )


def search_partition(
    constraints: SearchConstraints,
    partition: SearchPartition,
    max_work: int,
    keeps_matches: bool,
    database: TransactionDatabase,
) -> SubtreeResult:
    """Search `partition` on a worker, until it is done or `max_work` is reached."""
    # Deserialized arrays can be read-only.
    database = TransactionDatabase._make(as_kernel_array(array, array.dtype) for array in database)
    quotas = as_kernel_array(constraints.segment_quotas, np.int64)
    totals = as_kernel_array(constraints.segment_totals, np.int64)
    search = SearchState.from_partition(
        database, constraints._replace(segment_quotas=quotas, segment_totals=totals), partition
    )
    search.run_slice(max_work)
    if not keeps_matches:
        search.collect_matches()
    return SubtreeResult(
        search.collect_matches(),
        search.examined_count,
        search.work_by_window,
        search.get_remaining_partitions(),
    )
