"""Run one search on several threads."""

import os
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from threading import Lock
from typing import NamedTuple

import numpy as np

from streamminer.mining.cancellation import CancellationToken
from streamminer.mining.python_lock import release_python_lock
from streamminer.mining.result_tables import concat_tables
from streamminer.mining.search.buffers import MAX_UTILITY, SearchConstraints, TransactionDatabase
from streamminer.mining.search.state import Matches, SearchState

WORK_PER_SLICE = 1_000_000
"""The work between two checks for an idle thread. While one is idle, it is a quarter of this."""

type ProgressCallback = Callable[[float], None]


class SearchTask(NamedTuple):
    """A search at fixed thresholds. It is abandoned if a window exceeds `work_limit`."""

    database: TransactionDatabase
    constraints: SearchConstraints
    windows: range
    work_limit: int
    thread_count: int
    cancellation_token: CancellationToken
    on_progress: ProgressCallback
    max_match_bytes: int = MAX_UTILITY
    """`MatchLimitExceededError` is raised if the matches are larger, by `Matches.byte_count`."""
    keeps_matches: bool = True
    """If False, the result has no matches, and only shows that the search fits `work_limit`."""


class MatchLimitExceededError(Exception):
    """A search has found more than its task's `max_match_bytes`."""


class SearchTaskResult(NamedTuple):
    matches: Matches
    """In the order of a single-threaded traversal."""
    examined_count: int


type SearchExecutor = Callable[[SearchTask], SearchTaskResult | None]
"""Runs a task, and returns None if it exceeds its `work_limit`."""


class _WorkerResult(NamedTuple):
    search: SearchState
    delegated: list[Future[_WorkerResult]]
    """The parts that were split off, in reverse traversal order."""


def execute_on_threads(task: SearchTask) -> SearchTaskResult | None:
    """Run `task` in this process. Return None if it exceeds `task.work_limit`."""
    pool = _WorkSharingPool(task)
    with release_python_lock():
        searches = pool.run_to_completion()
    if pool.is_over_work_limit:
        return None
    if pool.is_over_match_limit:
        raise MatchLimitExceededError
    return SearchTaskResult(
        concat_tables([search.collect_matches() for search in searches]),
        sum(search.examined_count for search in searches),
    )


def get_core_count() -> int:
    """Return the number of cores that this process may use."""
    return os.process_cpu_count() or 1


class _WorkSharingPool:
    """Threads that share a search: a busy thread gives half of its remainder to an idle one.

    Every division visits the same nodes, so the work does not depend on the thread count.
    """

    def __init__(self, task: SearchTask) -> None:
        self.is_over_work_limit = self.is_over_match_limit = False
        self._task = task
        self._thread_count = task.thread_count or get_core_count()
        self._busy_count, self._started_window_count, self._is_shut_down = 1, 0, False
        self._work_by_window = np.zeros(len(task.database.segment_offsets), np.int64)
        self._match_bytes = 0
        self._lock = Lock()
        self._executor = ThreadPoolExecutor(self._thread_count, "search")

    @property
    def _is_stopped(self) -> bool:
        return self.is_over_work_limit or self.is_over_match_limit or self._is_shut_down

    def run_to_completion(self) -> list[SearchState]:
        """Return the finished parts of the search, in traversal order."""
        task = self._task
        try:
            root_search, pending = self._run_search(
                SearchState(task.database, task.constraints, task.windows), self._report_progress
            )
            searches = [root_search]
            while pending:
                try:
                    search, delegated = pending[-1].result(timeout=0.1)
                except TimeoutError:
                    self._report_progress()
                else:
                    searches.append(search)
                    pending[-1:] = delegated
        finally:
            with self._lock:
                self._is_shut_down = True
            self._executor.shutdown()
        return searches

    def _report_progress(self) -> None:
        self._task.on_progress(
            max(self._started_window_count - self._busy_count, 0) / len(self._task.windows)
        )

    def _run_search(
        self, search: SearchState, on_slice_done: Callable[[], None] = lambda: None
    ) -> _WorkerResult:
        task, delegated = self._task, []
        try:
            while not (search.is_done or self._is_stopped):
                task.cancellation_token.raise_if_cancelled()
                window, match_bytes = search.window, search.match_bytes
                search.run_slice(
                    WORK_PER_SLICE // 4 if self._busy_count < self._thread_count else WORK_PER_SLICE
                )
                if not task.keeps_matches:
                    search.collect_matches()
                with self._lock:
                    self._started_window_count += search.window - window
                    self._work_by_window += search.work_by_window
                    search.work_by_window[:] = 0
                    self._match_bytes += search.match_bytes - match_bytes
                    self.is_over_work_limit |= bool(self._work_by_window.max() > task.work_limit)
                    self.is_over_match_limit |= self._match_bytes > task.max_match_bytes
                    if (
                        self._busy_count < self._thread_count
                        and not self._is_stopped
                        and (later_half := search.split_remaining())
                    ):
                        self._busy_count += 1
                        delegated.append(self._executor.submit(self._run_search, later_half))
                on_slice_done()
        finally:
            with self._lock:
                self._busy_count -= 1
        search.release_buffers()
        return _WorkerResult(search, delegated)
