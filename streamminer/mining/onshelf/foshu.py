"""FOSHU over a sliding horizon: itemsets with a high share of the periods in which they sell."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np

from streamminer.mining import thresholds
from streamminer.mining.cancellation import CancellationToken
from streamminer.mining.filters import NO_ONSHELF_FILTER, OnshelfFilter, OnshelfHorizon
from streamminer.mining.onshelf.caches import (
    CandidateCache,
    CandidatePool,
    HashedItemsets,
    PeriodSumCache,
)
from streamminer.mining.result_tables import (
    OnshelfTable,
    argsort_by_score,
    concat_tables,
    find_first_occurrences,
    take_rows,
)
from streamminer.mining.search import strategies
from streamminer.mining.search.buffers import TransactionDatabase
from streamminer.mining.search.parallel import SearchExecutor, execute_on_threads
from streamminer.mining.search.queries import (
    SearchQuery,
    ShareQuery,
    UtilityQuery,
    ceil_scaled_amount,
    reaches_share,
)
from streamminer.mining.search.state import Matches, build_database, check_overflow
from streamminer.mining.tulist import Period
from streamminer.model.arrays import Bools, Hashes, Ints
from streamminer.model.hash_arrays import find_absent
from streamminer.model.settings.miners import LimitSettings, OnshelfSettings


@dataclass(frozen=True, slots=True)
class OnshelfUpdate:
    """The findings that entered and left, with the thresholds for new findings."""

    entered: OnshelfTable
    left: OnshelfTable
    min_share: float | None
    min_utility: int | None
    is_threshold_raised: bool
    examined_count: int
    filtered_count: int | None
    """The number of matches that the filter removed, if there is a filter."""


class OnshelfMiner:
    """Maintains the open on-shelf findings of one stream.

    Parameters
    ----------
    onshelf, limits
        The thresholds, and the bounds on the search.
    open_findings
        The open findings of a restored stream.
    finding_filter
        Selects the matches that are reported.
    strict
        Never raise a threshold: ignore `limits.findings`, and raise `WorkLimitExceededError` if a
        search exceeds `limits.work`.
    cancellation_token
        Polled during searches.
    executor
        Runs the searches of a strict miner.

    References
    ----------
    Fournier-Viger and Zida, "FOSHU: Faster On-Shelf High Utility Itemset Mining", 2015.
    """

    def __init__(
        self,
        onshelf: OnshelfSettings,
        limits: LimitSettings,
        open_findings: OnshelfTable | None = None,
        *,
        finding_filter: OnshelfFilter = NO_ONSHELF_FILTER,
        strict: bool = False,
        cancellation_token: CancellationToken | None = None,
        executor: SearchExecutor = execute_on_threads,
    ) -> None:
        self._onshelf, self._limits = onshelf, limits
        self._filter, self._is_strict = finding_filter, strict
        self._cancellation_token = cancellation_token or CancellationToken()
        self._executor = executor
        self._period_cache = PeriodSumCache(self._cancellation_token)
        self._candidate_cache = CandidateCache(self._cancellation_token)
        self.open_findings = OnshelfTable.create_empty() if open_findings is None else open_findings

    def process_horizon(self, horizon: Sequence[Period], item_hashes: Hashes) -> OnshelfUpdate:
        """Update `open_findings` for `horizon`, whose periods are oldest first."""
        periods = [period for period in horizon if period.total_utility]
        min_share = self._onshelf.effective_min_share
        is_automatic = min_share == "auto"
        if min_share == "auto":
            min_share = float(thresholds.compute_share_threshold(horizon))
        limits = self._filter.get_search_limits(self._limits)
        requested = build_onshelf_query(self._onshelf, limits, periods, min_share)
        query, matched, previous, examined_count = self._measure_horizon(
            horizon, periods, item_hashes, requested
        )
        previous = replace(previous, z=self.open_findings.z)
        if is_automatic:
            entry_shares = self.open_findings.min_share
            min_shares = np.where(entry_shares > 0, entry_shares, previous.min_share)
            previous = replace(previous, min_share=min_shares)

        continuing = take_rows(previous, check_onshelf_thresholds(previous, requested))
        new = _exclude_itemsets(matched, continuing) if len(continuing) else matched
        context = OnshelfHorizon(periods, item_hashes, query, self._cancellation_token)
        query, current, filtered_count = self._select_itemsets(continuing, new, context)
        if not self._is_strict:
            current = take_rows(current, argsort_by_score(current.share, current.itemset_hash))
        if not is_automatic:
            current = replace(current, min_share=np.zeros(len(current)))
        self.open_findings = current
        return OnshelfUpdate(
            entered=_exclude_itemsets(current, previous) if len(previous) else current,
            left=_exclude_itemsets(previous, current) if len(previous) else previous,
            min_share=query.min_share if isinstance(query, ShareQuery) else None,
            min_utility=None if self._onshelf.min_utility is None else query.min_utility,
            is_threshold_raised=query != requested,
            examined_count=examined_count,
            filtered_count=None if self._filter.name == "none" else filtered_count,
        )

    def measure_period_utilities(self, periods: Sequence[Period]) -> Ints:
        """Return the utility of the open findings as [finding, period]."""
        table = self.open_findings
        sums = self._period_cache.measure_by_period(periods, table.itemsets, table.itemset_hash)
        utility: Ints = sums[0]
        return utility.T

    def _measure_horizon(
        self,
        horizon: Sequence[Period],
        periods: Sequence[Period],
        item_hashes: Hashes,
        requested: SearchQuery,
    ) -> tuple[SearchQuery, OnshelfTable, OnshelfTable, int]:
        """Return the query used, its matches, the remeasured open findings, and `examined_count`.

        `periods` are those of `horizon` with a nonzero total.
        """

        def measure_findings(source: HashedItemsets | OnshelfTable) -> OnshelfTable:
            sums = self._period_cache.measure_horizon(periods, source.itemsets, source.itemset_hash)
            return build_onshelf_table(sums, horizon, requested)

        previous, token, pool = self.open_findings, self._cancellation_token, None
        get_database = cache(partial(_build_checked_database, periods, item_hashes))
        if isinstance(requested, ShareQuery) and not self._is_strict:
            pool = self._candidate_cache.get_candidates(periods, item_hashes, requested)
        elif isinstance(requested, ShareQuery) and periods:
            pool = self._search_candidates(get_database(), requested)
        if pool is not None:
            open_itemsets = HashedItemsets(previous.itemsets, previous.itemset_hash)
            candidates = concat_tables([open_itemsets, pool.itemsets])
            candidates = take_rows(candidates, find_first_occurrences(candidates.itemset_hash))
            table = measure_findings(candidates)
            matched = take_rows(table, check_onshelf_thresholds(table, requested))
            previous = take_rows(table, np.arange(len(previous)))
            return requested, matched, previous, pool.examined_count

        query, matched, examined_count = requested, OnshelfTable.create_empty(), 0
        if periods:
            database = get_database()
            query, matches, examined_count = (
                strategies.search_all(database, requested, range(1), token, self._executor)
                if self._is_strict
                else strategies.search_within_limits(database, requested, 0, token)
            )
            matched = build_onshelf_table(matches, horizon, query)
        if len(previous):
            previous = measure_findings(previous)
        return query, matched, previous, examined_count

    def _search_candidates(
        self, database: TransactionDatabase, query: ShareQuery
    ) -> CandidatePool | None:
        token = self._cancellation_token
        if result := strategies.search_period_candidates(database, query, token, self._executor):
            candidates = HashedItemsets(result.matches.itemsets, result.matches.itemset_hash)
            return CandidatePool(candidates, result.examined_count)
        return None

    def _select_itemsets(
        self, continuing: OnshelfTable, new: OnshelfTable, horizon: OnshelfHorizon
    ) -> tuple[SearchQuery, OnshelfTable, int]:
        """Return the final query, the findings to report, and the number that the filter removed.

        The threshold of new findings rises until those that pass the filter fit `limits.findings`.
        """
        query, max_findings = horizon.query, 0 if self._is_strict else self._limits.findings
        while True:
            selected = self._filter.select_itemsets(continuing, new, horizon)
            free_count = max(max_findings - len(selected[0]), 0)
            if not max_findings or len(selected[1]) <= free_count:
                break
            scores = selected[1].share if isinstance(query, ShareQuery) else selected[1].utility
            query = strategies.raise_threshold_to_limit(query, scores, free_count)
            new = replace(new, min_share=np.full(len(new), _get_min_share(query)))
            new = take_rows(new, check_onshelf_thresholds(new, query))
        table = concat_tables(selected)
        return query, table, len(continuing) + len(new) - len(table)


def mine_top_onshelf(
    horizon: Sequence[Period],
    item_hashes: Hashes,
    onshelf: OnshelfSettings,
    limits: LimitSettings,
    count: int,
    cancellation_token: CancellationToken | None = None,
) -> OnshelfTable:
    """Return the `count` itemsets with the highest shares. Numeric thresholds still apply."""
    periods = [period for period in horizon if period.total_utility]
    if not periods or count < 1:
        return OnshelfTable.create_empty()
    min_share = onshelf.effective_min_share
    if min_share is None or min_share == "auto":
        min_share = 0.0
    query = build_onshelf_query(onshelf, limits, periods, min_share)
    database = _build_checked_database(periods, item_hashes)
    token = cancellation_token or CancellationToken()
    matches = strategies.search_top_k(database, query, range(1), count, token)
    return build_onshelf_table(matches, horizon, query)


def build_onshelf_query(
    onshelf: OnshelfSettings,
    limits: LimitSettings,
    periods: Sequence[Period],
    min_share: float | None,
) -> SearchQuery:
    """Return the query for `periods`, which all have a nonzero total."""
    min_utility = ceil_scaled_amount(onshelf.min_utility or 0)
    period_totals = tuple(abs(int(period.total_utility)) for period in periods)
    if min_share is None:
        return UtilityQuery(limits, min_utility, period_totals)
    return ShareQuery(limits, min_utility, period_totals, float(min_share))


def build_onshelf_table(
    matches: Matches, horizon: Sequence[Period], query: SearchQuery
) -> OnshelfTable:
    """Convert `matches`, whose segments are the nonzero periods of `horizon`, to findings."""
    records, periods = matches.records, [period for period in horizon if period.total_utility]
    # An itemset that is in no period has the segment `len(periods)`, which spans the horizon.
    starts = np.array([period.start for period in [*periods, *horizon[:1]]] or [0], np.int64)
    ends = np.array([period.end for period in [*periods, *horizon[-1:]]] or [0], np.int64)
    utility, period_total = records["utility"].copy(), records["period_total"].copy()
    return OnshelfTable(
        itemsets=matches.itemsets,
        itemset_hash=matches.itemset_hash.copy(),
        start=starts[records["first_segment"]],
        end=ends[records["last_segment"]],
        utility=utility,
        share=utility / np.maximum(period_total, 1),
        baskets=records["baskets"].copy(),
        periods=records["segment_count"].astype(np.int64),
        period_total=period_total,
        min_share=np.full(len(matches), _get_min_share(query)),
        z=np.full(len(matches), np.nan),
    )


def check_onshelf_thresholds(table: OnshelfTable, query: SearchQuery) -> Bools:
    """Return whether each row satisfies `query`, using the row's own `min_share`."""
    limits, sizes = query.limits, table.itemsets.sizes
    is_qualified: Bools = (
        reaches_share(table.utility, table.period_total, table.min_share)
        & (table.utility >= query.min_utility)
        & (table.baskets >= max(limits.min_baskets, 1))
        & ((sizes <= limits.max_size) | (limits.max_size == 0))
    )
    return is_qualified


def _build_checked_database(periods: Sequence[Period], item_hashes: Hashes) -> TransactionDatabase:
    database = build_database([period.bins for period in periods], item_hashes)
    check_overflow(database, len(periods), max_weight=1)
    return database


def _exclude_itemsets(table: OnshelfTable, excluded: OnshelfTable) -> OnshelfTable:
    return take_rows(table, find_absent(table.itemset_hash, excluded.itemset_hash))


def _get_min_share(query: SearchQuery) -> float:
    return query.min_share if isinstance(query, ShareQuery) else 0.0
