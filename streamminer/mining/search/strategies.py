"""The three search strategies: exhaustive, within the limits, and top-k."""

import math
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace

from streamminer.mining.cancellation import CancellationToken
from streamminer.mining.result_tables import (
    argsort_by_score,
    concat_tables,
    find_first_occurrences,
    take_rows,
)
from streamminer.mining.search.buffers import MAX_UTILITY, TransactionDatabase
from streamminer.mining.search.parallel import (
    MatchLimitExceededError,
    ProgressCallback,
    SearchExecutor,
    SearchTask,
    SearchTaskResult,
    execute_on_threads,
)
from streamminer.mining.search.queries import Scores, SearchQuery, ShareQuery, ThresholdSetting
from streamminer.mining.search.root import SMALL_MAX_SIZE
from streamminer.mining.search.state import Matches, SearchState
from streamminer.model.errors import OverBudgetError
from streamminer.model.option_message import OptionMessage, OptionReference

BISECTION_TOLERANCE = 1.1
"""A threshold raised for `limits.work` is within this factor of one that exceeds the limit."""
MAX_SPECULATIVE_BYTES = 64 << 20
"""More matches than this are stored only once the search is known to fit `limits.work`."""
CANDIDATE_BYTES_PER_PERIOD = 4_096
"""About 50 candidates. With many more, measuring each costs more than searching the horizon."""
MAX_SMALL_SUM_COUNT = 100_000
"""This many sums of a candidate in a period are allowed for any input, and else one per line."""


class SearchResult[Q: SearchQuery](NamedTuple):
    """All matches of `query`, which is the requested query or one with a higher threshold."""

    query: Q
    matches: Matches
    examined_count: int


class WorkLimitExceededError(OverBudgetError):
    """The requested threshold exceeds `work_limit`, and the threshold `setting` does not."""

    def __init__(self, work_limit: int, setting: ThresholdSetting) -> None:
        template = (
            t"The search is over limits.work = {work_limit:,}. It would finish with {setting}. "
            t"Or lower limits.max_size, raise limits.min_baskets, ask for the best with "
            t"{OptionReference('top')}, or lift the budget with --set limits.work=0."
        )
        super().__init__(OptionMessage.from_template(template))
        self.work_limit, self.setting = work_limit, setting

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.work_limit, self.setting)


def search_all[Q: SearchQuery](
    database: TransactionDatabase,
    query: Q,
    windows: range,
    cancellation_token: CancellationToken,
    executor: SearchExecutor,
    on_progress: ProgressCallback = lambda _: None,
) -> SearchResult[Q]:
    """Return all matches of `query` in `windows`, or raise `WorkLimitExceededError`."""
    search = partial(
        _search_fixed_threshold,
        database,
        windows=windows,
        cancellation_token=cancellation_token,
        executor=executor,
    )
    if result := search(query, on_progress=on_progress):
        return result
    feasible_query = _bisect_threshold(query, partial(search, keeps_matches=False)).query
    raise WorkLimitExceededError(query.limits.work, feasible_query.to_setting())


def search_period_candidates(
    database: TransactionDatabase,
    query: ShareQuery,
    cancellation_token: CancellationToken,
    executor: SearchExecutor,
) -> SearchTaskResult | None:
    """Return the itemsets that reach `min_share` in some period; None if that does not pay.

    They include all matches of `query` (FOSHU Property 12). A search of the whole horizon visits
    each of their nodes in every period, unless `min_baskets` or `min_utility` prunes it.
    """
    period_count, line_count = len(query.period_totals), len(database.items)
    if period_count < 2 or query.limits.min_baskets > 1 or query.min_utility > 0:
        return None
    task = SearchTask(
        database=database,
        constraints=query.build_constraints(period_count)._replace(window_size=1),
        windows=range(period_count),
        work_limit=(query.limits.work or MAX_UTILITY) // period_count,
        thread_count=query.limits.threads,
        cancellation_token=cancellation_token,
        on_progress=lambda _: None,
        max_match_bytes=CANDIDATE_BYTES_PER_PERIOD * period_count + line_count // 4,
    )
    with suppress(MatchLimitExceededError):
        if result := executor(task):
            first_rows = find_first_occurrences(result.matches.itemset_hash)
            if len(first_rows) * period_count <= max(line_count, MAX_SMALL_SUM_COUNT):
                return result._replace(matches=take_rows(result.matches, first_rows))
    return None


def search_within_limits[Q: SearchQuery](
    database: TransactionDatabase, query: Q, window: int, cancellation_token: CancellationToken
) -> SearchResult[Q]:
    """Search one window, raising the threshold to fit `limits.work` and `limits.findings`."""
    windows, max_findings = range(window, window + 1), query.limits.findings

    def try_search(query: Q) -> SearchResult[Q] | None:
        if max_findings:
            return _search_rising_threshold(
                database, query, windows, cancellation_token, max_findings, _keep_at_most
            )
        return _search_fixed_threshold(database, query, windows, cancellation_token)

    return try_search(query) or _bisect_threshold(query, try_search)


def search_top_k[Q: SearchQuery](
    database: TransactionDatabase,
    query: Q,
    windows: range,
    count: int,
    cancellation_token: CancellationToken,
) -> Matches:
    """Return the `count` highest-scoring itemsets in score order, each in its best window."""

    def try_search(query: Q) -> SearchResult[Q] | None:
        return _search_rising_threshold(
            database, query, windows, cancellation_token, count, _keep_top_k
        )

    limits = query.limits
    if not 0 < limits.max_size <= SMALL_MAX_SIZE:
        # The top small itemsets are cheap to find, and give a lower bound on the final threshold.
        small_result = try_search(query.with_limits(replace(limits, max_size=4)))
        query = small_result.query.with_limits(limits) if small_result else query
    if result := try_search(query):
        return result.matches
    # The low start may be what exceeds the limit. `count` matches at any threshold are the top k.
    if len(matches := _bisect_threshold(query, try_search).matches) == count:
        return matches
    raise OverBudgetError(
        f"The search for the best {count:,} is over limits.work = {query.limits.work:,}. "
        "Ask for fewer, lower limits.max_size, or lift the budget with --set limits.work=0."
    )


def raise_threshold_to_limit[Q: SearchQuery](query: Q, scores: Scores, max_count: int) -> Q:
    """Return `query` with a threshold that at most `max_count` of `scores` pass."""
    if len(scores) <= max_count:
        return query
    return query.raise_above(np.partition(scores, -max_count - 1)[-max_count - 1])


def _search_fixed_threshold[Q: SearchQuery](
    database: TransactionDatabase,
    query: Q,
    windows: range,
    cancellation_token: CancellationToken,
    executor: SearchExecutor = execute_on_threads,
    on_progress: ProgressCallback = lambda _: None,
    *,
    keeps_matches: bool = True,
) -> SearchResult[Q] | None:
    """Return all matches in traversal order, or None if a window exceeds `limits.work`."""
    task = SearchTask(
        database=database,
        constraints=query.build_constraints(len(database.segment_offsets)),
        windows=windows,
        work_limit=query.limits.work or MAX_UTILITY,
        thread_count=query.limits.threads,
        cancellation_token=cancellation_token,
        on_progress=on_progress,
        keeps_matches=keeps_matches,
    )
    if (result := _execute_in_bounded_memory(task, executor)) is None:
        return None
    return SearchResult(query, _filter_matches(query, result.matches), result.examined_count)


def _execute_in_bounded_memory(
    task: SearchTask, executor: SearchExecutor
) -> SearchTaskResult | None:
    """Run `task`. If it exceeds its work limit, it has used `MAX_SPECULATIVE_BYTES` at most."""
    if task.work_limit == MAX_UTILITY:
        return executor(task)
    with suppress(MatchLimitExceededError):
        return executor(task._replace(max_match_bytes=MAX_SPECULATIVE_BYTES))
    return executor(task._replace(keeps_matches=False)) and executor(task)


def _search_rising_threshold[Q: SearchQuery](
    database: TransactionDatabase,
    query: Q,
    windows: range,
    cancellation_token: CancellationToken,
    count: int,
    trim_matches: Callable[[Q, Matches, int], tuple[Q, Matches]],
) -> SearchResult[Q] | None:
    """Search while `trim_matches` raises the threshold to keep `count` matches.

    Return None if a window exceeds `limits.work`. A subtree pruned at a lower threshold is also
    pruned at a higher one, so no node is revisited. The threshold changes at fixed match counts
    and on one thread, so the work is deterministic.
    """
    segment_count = len(database.segment_offsets)
    search = SearchState(database, query.build_constraints(segment_count), windows)
    retained_matches = take_rows(search.collect_matches(), np.empty(0, np.int64))
    batch_size = max(count // 2, 64)
    while not search.is_done:
        cancellation_token.raise_if_cancelled()
        search.run_slice(max_matches=batch_size)
        if search.work_by_window.max() > (query.limits.work or MAX_UTILITY):
            return None
        if search.match_count >= batch_size or search.is_done:
            matches = _filter_matches(
                query, concat_tables([retained_matches, search.collect_matches()])
            )
            query, retained_matches = trim_matches(query, matches, count)
            search.constraints = query.build_constraints(segment_count)
    return SearchResult(query, retained_matches, search.examined_count)


def _bisect_threshold[Q: SearchQuery](
    query: Q, try_search: Callable[[Q], SearchResult[Q] | None]
) -> SearchResult[Q]:
    """Return the result at about the lowest threshold within `limits.work`; `query` exceeds it.

    A failed attempt costs the whole work limit, so the factor is squared after each failure. The
    last interval is then bisected geometrically down to `BISECTION_TOLERANCE`.
    """
    low_threshold, factor = query.threshold, 2.0
    while not (result := try_search(high := query.raise_to_round_value(low_threshold * factor))):
        low_threshold, factor = high.threshold, factor**2
    while high.threshold > BISECTION_TOLERANCE * low_threshold:
        middle = query.raise_to_round_value(math.sqrt(low_threshold * high.threshold))
        if middle.threshold >= high.threshold:
            break
        if middle_result := try_search(middle):
            high, result = middle, middle_result
        else:
            low_threshold = middle.threshold
    return result


def _filter_matches(query: SearchQuery, matches: Matches) -> Matches:
    return take_rows(matches, query.check_matches(matches))


def _keep_at_most[Q: SearchQuery](query: Q, matches: Matches, count: int) -> tuple[Q, Matches]:
    """Keep or drop equal scores together, so that the result is complete at its threshold."""
    query = raise_threshold_to_limit(query, query.get_scores(matches), count)
    return query, take_rows(matches, np.flatnonzero(query.check_matches(matches)))


def _keep_top_k[Q: SearchQuery](query: Q, matches: Matches, count: int) -> tuple[Q, Matches]:
    """Keep `count` distinct itemsets, with ties broken by itemset hash."""
    scores = query.get_scores(matches)
    order = argsort_by_score(scores, matches.itemset_hash)
    order = order[find_first_occurrences(matches.itemset_hash[order])[:count]]
    if len(order) == count:
        query = query.raise_to(scores[order[-1]])
    return query, take_rows(matches, order)
