"""The two caches that close a period without searching the whole horizon again.

An itemset that reaches a share over the horizon reaches it in at least one period (FOSHU Property
12). So each period is searched once, and its candidates are measured in the other periods. A single
period cannot prune on `min_baskets`, and one large basket can give millions of candidates; the
whole horizon is then searched instead. That choice depends only on the periods and the thresholds,
never on the cache contents.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from streamminer.mining.cancellation import CancellationToken
from streamminer.mining.measurement import measure_itemsets, sum_by_period
from streamminer.mining.result_tables import (
    Itemsets,
    concat_tables,
    find_first_occurrences,
    take_itemsets,
    take_rows,
)
from streamminer.mining.search.buffers import MATCH_DTYPE, MAX_UTILITY
from streamminer.mining.search.queries import ShareQuery
from streamminer.mining.search.state import Matches, SearchState, build_database, check_overflow
from streamminer.mining.tulist import Period
from streamminer.model.arrays import Hashes, Ints

LINES_PER_CANDIDATE = 32
"""A period may have one candidate per this many lines, which bounds the caches' memory."""
MIN_CANDIDATE_LIMIT = 256
MIN_LARGE_PERIOD_LINES = 200_000
"""A period of this size may use all of `limits.work`. The alternative is to search the whole
horizon, in buffers of some 100 bytes for each of its lines."""


@dataclass(frozen=True, slots=True)
class HashedItemsets:
    itemsets: Itemsets
    itemset_hash: Hashes

    def __len__(self) -> int:
        return len(self.itemset_hash)


class CandidatePool(NamedTuple):
    itemsets: HashedItemsets
    examined_count: int


class CandidateCache:
    """The candidates of each period of the horizon, or None for a period that has too many."""

    def __init__(self, cancellation_token: CancellationToken) -> None:
        self._cancellation_token = cancellation_token
        self._quantized_share = 0.0
        self._pools: dict[Period, CandidatePool | None] = {}

    def get_candidates(
        self, periods: Sequence[Period], item_hashes: Hashes, query: ShareQuery
    ) -> CandidatePool | None:
        """Return a superset of the matches of `query`, or None if a full search is needed."""
        quantized_share = _quantize_share(query.min_share)
        cached = self._pools if quantized_share == self._quantized_share else {}
        self._quantized_share = quantized_share
        self._pools = cached = {period: cached[period] for period in periods if period in cached}
        if len(periods) < 2 or None in cached.values():
            return None
        for period in reversed(periods):
            if period not in cached:
                cached[period] = self._search_period(period, item_hashes, query)
                if cached[period] is None:
                    return None
        pools = [pool for period in periods if (pool := cached[period])]
        itemsets = concat_tables([pool.itemsets for pool in pools])
        itemsets = take_rows(itemsets, find_first_occurrences(itemsets.itemset_hash))
        line_count = sum(len(tulist.items) for period in periods for tulist in period.bins)
        if len(itemsets) * len(periods) > max(line_count // 4, MIN_CANDIDATE_LIMIT**2):
            return None
        return CandidatePool(itemsets, sum(pool.examined_count for pool in pools))

    def _search_period(
        self, period: Period, item_hashes: Hashes, query: ShareQuery
    ) -> CandidatePool | None:
        database = build_database([period.bins], item_hashes)
        check_overflow(database, window_size=1, max_weight=1)
        limits, period_total = replace(query.limits, min_baskets=1), abs(int(period.total_utility))
        period_query = ShareQuery(limits, 0, (period_total,), self._quantized_share)
        search = SearchState(database, period_query.build_constraints(1), range(1))
        max_candidates = max(len(database.items) // LINES_PER_CANDIDATE, MIN_CANDIDATE_LIMIT)
        is_large = len(database.items) >= MIN_LARGE_PERIOD_LINES
        work_limit = (limits.work or MAX_UTILITY) // (1 if is_large else 32)
        while not search.is_done:
            self._cancellation_token.raise_if_cancelled()
            search.run_slice(max_matches=max_candidates + 1)
            if search.match_count > max_candidates or search.work_by_window[0] > work_limit:
                return None
        matches = search.collect_matches()
        itemsets = Itemsets(matches.itemsets.offsets.copy(), matches.itemsets.items.copy())
        candidates = HashedItemsets(itemsets, matches.itemset_hash.copy())
        return CandidatePool(candidates, search.examined_count)


class PeriodSumCache:
    """Measures itemsets per period, reusing the sums of the last `measure_horizon` call."""

    def __init__(self, cancellation_token: CancellationToken) -> None:
        self._cancellation_token = cancellation_token
        self._period_indices: dict[Period, int] = {}
        self._itemset_hashes: Hashes = np.empty(0, np.uint64)
        self._sums: Ints = np.empty((2, 0, 0), np.int64)

    def measure_horizon(
        self, periods: Sequence[Period], itemsets: Itemsets, hashes: Hashes
    ) -> Matches:
        """Return the distinct `itemsets` as a search would match them, and cache their sums."""
        sums = self.measure_by_period(periods, itemsets, hashes)
        self._period_indices = {period: index for index, period in enumerate(periods)}
        self._itemset_hashes, self._sums = hashes, sums

        records, is_present = np.zeros(len(hashes), MATCH_DTYPE), sums[1] > 0
        records["hash"], records["segment_count"] = hashes.view(np.int64), is_present.sum(axis=0)
        records["utility"], records["baskets"] = sums.sum(axis=1)
        totals = np.array([abs(period.total_utility) for period in periods], np.int64)
        records["period_total"] = totals @ is_present
        indices, absent = np.arange(len(periods))[:, None], len(periods)
        records["first_segment"] = np.where(is_present, indices, absent).min(axis=0, initial=absent)
        last_indices = np.where(is_present, indices, 0).max(axis=0, initial=0)
        records["last_segment"] = np.where(records["segment_count"], last_indices, absent)
        no_bins = np.empty((len(hashes), 0), np.int64)
        return Matches(itemsets, records, no_bins, no_bins)

    def measure_by_period(
        self, periods: Sequence[Period], itemsets: Itemsets, hashes: Hashes
    ) -> Ints:
        """Return [(utility, baskets), period, itemset], without changing the cache."""
        sums = np.empty((2, len(periods), len(hashes)), np.int64)
        _, hit_columns, cache_columns = np.intersect1d(
            hashes, self._itemset_hashes, assume_unique=True, return_indices=True
        )
        miss_columns = np.setdiff1d(np.arange(len(hashes)), hit_columns, assume_unique=True)
        is_cached = np.array([period in self._period_indices for period in periods], np.bool_)
        cached_periods = [*compress(periods, is_cached)]
        hit_rows = np.flatnonzero(is_cached)[:, None]
        cache_rows = np.array([*map(self._period_indices.get, cached_periods)], np.int64)[:, None]
        sums[:, hit_rows, hit_columns] = self._sums[:, cache_rows, cache_columns]
        new_itemsets = take_itemsets(itemsets, miss_columns)
        sums[:, hit_rows, miss_columns] = self._measure_uncached(cached_periods, new_itemsets)
        sums[:, ~is_cached] = self._measure_uncached([*compress(periods, ~is_cached)], itemsets)
        return sums

    def _measure_uncached(self, periods: Sequence[Period], itemsets: Itemsets) -> Ints:
        if not periods or len(itemsets.offsets) == 1:
            return np.empty((2, len(periods), len(itemsets.offsets) - 1), np.int64)
        bins = [tulist for period in periods for tulist in period.bins]
        sums = measure_itemsets(bins, itemsets, self._cancellation_token)
        return np.array([sum_by_period(column.T, periods, axis=0) for column in sums])


def _quantize_share(share: float) -> float:
    """Round `share` down to one of two steps per octave, so that small changes keep the cache.

    >>> _quantize_share(0.2), _quantize_share(0.24), _quantize_share(0.25) < 0.25
    (0.1874, 0.1874, True)
    """
    mantissa, exponent = math.frexp(share)
    return float(f"{math.ldexp(math.floor(mantissa * 4) / 4, exponent) * 0.9995:.4g}")
