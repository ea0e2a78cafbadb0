"""LTHUI-Miner over a sliding window: itemsets whose utility rises or falls."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from streamminer.mining.cancellation import CancellationToken
from streamminer.mining.closed import find_closed_rows
from streamminer.mining.filters import NO_TREND_FILTER, TrendFilter, TrendWindow
from streamminer.mining.measurement import measure_itemsets
from streamminer.mining.partial_bins import ALL_COMPLETE, PartialBins
from streamminer.mining.result_tables import (
    RecentTrendTable,
    TrendTable,
    argsort_by_score,
    concat_tables,
    find_first_occurrences,
    take_itemsets,
    take_rows,
)
from streamminer.mining.search import strategies
from streamminer.mining.search.buffers import MAX_UTILITY, TransactionDatabase
from streamminer.mining.search.parallel import ProgressCallback, SearchExecutor, execute_on_threads
from streamminer.mining.search.queries import TrendQuery, ceil_scaled_amount
from streamminer.mining.search.state import Matches, build_database, check_overflow
from streamminer.mining.slope import compute_subset_slopes, get_slope_denominator
from streamminer.mining.trends.merging import (
    WindowIndex,
    assign_flat_directions,
    check_trend_thresholds,
    compute_trend_ids,
    merge_windows,
)
from streamminer.mining.tulist import TUList
from streamminer.model.arrays import Hashes
from streamminer.model.hash_arrays import find_absent
from streamminer.model.money import SCALE, to_exact_fraction
from streamminer.model.settings.miners import LimitSettings, TrendSettings

MATCHES_PER_BATCH = 400_000
"""Merging windows copies each row several times, so it is done in batches of about this size."""
_CELLS_PER_TOP_BATCH = 1_000_000


@dataclass(frozen=True, slots=True)
class TrendUpdate:
    """The trends that started and ended, with the thresholds of the last window."""

    started: TrendTable
    ended: TrendTable
    min_utility: int | None = None
    min_slope: int | None = None
    examined_count: int = 0
    """The number of itemsets that the last search examined."""
    is_threshold_raised: bool = False
    """Whether a limit raised `min_utility` in any window."""
    filtered_count: int | None = None
    """The number of matches that the filter removed in the last window, if there is a filter."""


class TrendMiner:
    """Maintains the open trends of one stream.

    Parameters
    ----------
    trend, limits
        The thresholds, and the bounds on the search.
    open_findings
        The open trends of a restored stream.
    finding_filter
        Selects the matches that are reported.
    strict
        Never raise a numeric `trend.min_utility`: ignore `limits.findings`, and raise
        `WorkLimitExceededError` if a search exceeds `limits.work`.
    cancellation_token
        Polled during searches.
    executor
        Runs the searches of a strict miner.

    References
    ----------
    Fournier-Viger, Yang, Lin and Frnda, "Mining Locally Trending High Utility Itemsets", 2020.
    """

    def __init__(
        self,
        trend: TrendSettings,
        limits: LimitSettings,
        open_findings: TrendTable | None = None,
        *,
        finding_filter: TrendFilter = NO_TREND_FILTER,
        strict: bool = False,
        cancellation_token: CancellationToken | None = None,
        executor: SearchExecutor = execute_on_threads,
    ) -> None:
        self._trend, self._limits = finding_filter.get_search_settings(trend), limits
        self.finding_filter = finding_filter
        self._is_strict = strict and trend.min_utility != "auto"
        self._cancellation_token = cancellation_token or CancellationToken()
        self._executor = executor
        self.open_findings = (
            TrendTable.create_empty(trend.window) if open_findings is None else open_findings
        )
        self.ended_trends = RecentTrendTable.create_empty()
        self.partial_bins = ALL_COMPLETE
        """With `trend.is_automatic`, these bins start no trend by themselves."""
        self._measured_bins: Sequence[TUList] = ()
        """The bins whose sums `open_findings` holds."""

    def process_bins(
        self,
        bins: Sequence[TUList],
        new_bin_count: int,
        item_hashes: Hashes,
        on_progress: ProgressCallback = lambda _: None,
        *,
        is_final: bool = False,
    ) -> TrendUpdate:
        """Mine the windows that end at the last `new_bin_count` of the consecutive `bins`.

        `item_hashes` is indexed by item code. `on_progress` receives the fraction of windows done.
        With `is_final`, no bin follows: `started` may be partial, and open trends may be `ended`.
        """
        updates = list(
            self._iterate_updates(bins, new_bin_count, item_hashes, on_progress, is_final)
        )
        if not updates:
            no_trends = TrendTable.create_empty(self._trend.window)
            return TrendUpdate(no_trends, no_trends)
        if len(updates) == 1:
            return updates[0]
        return replace(
            updates[-1],
            started=concat_tables([update.started for update in updates]),
            ended=concat_tables([update.ended for update in updates]),
            is_threshold_raised=any(update.is_threshold_raised for update in updates),
        )

    def _iterate_updates(
        self,
        bins: Sequence[TUList],
        new_bin_count: int,
        item_hashes: Hashes,
        on_progress: ProgressCallback,
        is_final: bool,
    ) -> Iterator[TrendUpdate]:
        window_size, token = self._trend.window, self._cancellation_token
        all_bins, first_index = bins, max(len(bins) - new_bin_count - window_size + 1, 0)
        bins = all_bins[first_index:]
        if len(bins) < window_size:
            return
        database, index = _build_checked_database(bins, item_hashes, window_size)
        window_count = len(bins) - window_size + 1
        if self.open_findings.bins.shape[1] != window_size:
            # Trends that were mined with another `trend.window` are not comparable, so they end.
            ended, self.open_findings = self.open_findings, TrendTable.create_empty(window_size)
            yield TrendUpdate(self.open_findings, ended)

        history_bin_count = self.finding_filter.history_bin_count
        if self._is_strict and self._trend.min_slope != "auto" and not history_bin_count:
            # No window depends on the open trends, so one search covers all windows.
            query, min_slope = self._build_window_query(bins)
            _, matches, examined_count = strategies.search_all(
                database, query, range(window_count), token, self._executor, on_progress
            )
            for windows, batch in _iterate_batches(matches, window_count):
                token.raise_if_cancelled()
                qualified = _build_window_table(batch, index, query)
                if self.finding_filter.name == "closed":
                    keys = qualified.baskets, qualified.start
                    qualified = take_rows(qualified, find_closed_rows(qualified.itemsets, *keys))
                is_last_batch = is_final and windows.stop == window_count
                started, ended = self._merge_windows(qualified, index, windows, is_last_batch)
                yield TrendUpdate(started, ended, query.min_utility, min_slope, examined_count)
            return

        for window in range(window_count):
            end = first_index + window + window_size
            history = all_bins[max(end - max(history_bin_count + 1, window_size), 0) : end]
            yield self._mine_window(database, index, window, history, item_hashes)
            on_progress((window + 1) / window_count)

    def _mine_window(
        self,
        database: TransactionDatabase,
        index: WindowIndex,
        window: int,
        history: Sequence[TUList],
        item_hashes: Hashes,
    ) -> TrendUpdate:
        """Mine the window that ends `history`. Its index in `database` is `window`."""
        bins = history[-self._trend.window :]
        windows, token = range(window, window + 1), self._cancellation_token
        requested, min_slope = self._build_window_query(bins)
        query, matches, examined_count = (
            strategies.search_all(database, requested, windows, token, self._executor)
            if self._is_strict
            else strategies.search_within_limits(database, requested, window, token)
        )
        continuing = self._measure_open_trends(bins, index, window, requested)
        matched = _build_window_table(matches, index, query)
        if self._trend.is_automatic:
            matched = _filter_new_trends(matched, bins, self.partial_bins, min_slope)
        ended_trends = take_rows(self.ended_trends, self.ended_trends.end >= bins[0].start)
        recent = concat_tables([ended_trends, _list_tested_trends(self.open_findings)])
        context = TrendWindow(
            history, self.partial_bins, item_hashes, examined_count, recent, token
        )
        query, qualified, filtered_count = self._select_trends(continuing, matched, query, context)
        started, ended = self._merge_windows(qualified, index, windows)
        self.ended_trends = concat_tables([ended_trends, _list_tested_trends(ended)])
        self._measured_bins = bins
        return TrendUpdate(
            started,
            ended,
            query.min_utility,
            min_slope,
            examined_count,
            is_threshold_raised=query != requested,
            filtered_count=None if self.finding_filter.name == "none" else filtered_count,
        )

    def _build_window_query(self, bins: Sequence[TUList]) -> tuple[TrendQuery, int]:
        """Return the query for the window `bins`, and its `min_slope` in ten-thousandths."""
        trend, min_utility, min_slope = self._trend, 0, 0
        if "auto" in (trend.min_utility, trend.min_slope):
            min_utility, min_slope = map(int, self.finding_filter.compute_thresholds(bins))
        min_numerator = min_slope * get_slope_denominator(trend.window)
        limits = self.finding_filter.get_search_limits(self._limits)
        query = _build_query(trend, limits, min_utility, min_numerator)
        if trend.min_slope != "auto":
            min_slope = ceil_scaled_amount(trend.min_slope)
        return query, min_slope

    def _merge_windows(
        self, qualified: TrendTable, index: WindowIndex, windows: range, is_final: bool = False
    ) -> tuple[TrendTable, TrendTable]:
        started, ended, self.open_findings = merge_windows(
            self.open_findings,
            qualified,
            index.get_window_indices(qualified),
            windows,
            is_final=is_final,
        )
        return started, ended

    def _measure_open_trends(
        self, bins: Sequence[TUList], index: WindowIndex, window: int, query: TrendQuery
    ) -> TrendTable:
        """Return the open trends that continue. Each keeps its initial "auto" thresholds."""
        if not len(previous := self.open_findings):
            return previous
        # Unless a bin was amended, all bins but the newest were measured in the previous window.
        reused_count = len(bins) - 1 if [*bins[:-1]] == [*self._measured_bins[1:]] else 0
        sums = measure_itemsets(bins[reused_count:], previous.itemsets, self._cancellation_token)
        table = index.build_table(
            previous.itemsets,
            previous.itemset_hash,
            np.full(len(previous), window),
            np.hstack([previous.bins[:, 1 : reused_count + 1], sums.utility]),
            np.hstack([previous.bin_baskets[:, 1 : reused_count + 1], sums.baskets]),
            query,
        )
        utility_source = previous if self._trend.min_utility == "auto" else table
        slope_source = previous if self._trend.min_slope == "auto" else table
        table = replace(
            table,
            direction=previous.direction,
            min_utility=utility_source.min_utility,
            min_slope_numerator=slope_source.min_slope_numerator,
            z=previous.z,
        )
        query = query.with_limits(self._limits)
        return take_rows(table, self.finding_filter.check_continuing(table, query, bins))

    def _select_trends(
        self, continuing: TrendTable, matched: TrendTable, query: TrendQuery, window: TrendWindow
    ) -> tuple[TrendQuery, TrendTable, int]:
        """Return the final query, the trends to report, and the number that the filter removed.

        The threshold of new trends rises until those that pass the filter fit `limits.findings`.
        """
        new = take_rows(
            matched, find_absent(compute_trend_ids(matched), compute_trend_ids(continuing))
        )
        max_findings = 0 if self._is_strict else self._limits.findings
        while True:
            selected = self.finding_filter.select_trends(continuing, new, window)
            free_count = max(max_findings - len(selected[0]), 0)
            if not max_findings or len(selected[1]) <= free_count:
                break
            query = strategies.raise_threshold_to_limit(query, selected[1].utility, free_count)
            new = take_rows(new, new.utility >= query.min_utility)
            new = replace(new, min_utility=np.full(len(new), query.min_utility))
        table = concat_tables(selected)
        order = argsort_by_score(table.utility, compute_trend_ids(table))
        return query, take_rows(table, order), len(continuing) + len(new) - len(table)


def mine_top_trends(
    bins: Sequence[TUList],
    item_hashes: Hashes,
    trend: TrendSettings,
    limits: LimitSettings,
    count: int,
    cancellation_token: CancellationToken | None = None,
) -> TrendTable:
    """Return the `count` itemsets of highest window utility, each with that window's trend.

    Numeric thresholds in `trend` apply. "auto" accepts any utility, and any slope except zero.
    """
    window_size, token = trend.window, cancellation_token or CancellationToken()
    no_trends = TrendTable.create_empty(window_size)
    if len(bins) < window_size or count < 1:
        return no_trends
    query = _build_query(trend, limits, auto_min_utility=0, auto_min_numerator=1)
    database, index = _build_checked_database(bins, item_hashes, window_size)
    windows = range(len(bins) - window_size + 1)
    top_matches = strategies.search_top_k(database, query, windows, count, token)
    tables, batch_size = [no_trends], max(_CELLS_PER_TOP_BATCH // (len(bins) * window_size), 1)
    for start in range(0, len(top_matches), batch_size):
        batch = take_rows(top_matches, np.arange(start, min(start + batch_size, len(top_matches))))
        window_indices, rows = np.divmod(np.arange(len(windows) * len(batch)), len(batch))
        utility, baskets = (
            sliding_window_view(column, window_size, axis=1)[rows, window_indices]
            for column in measure_itemsets(bins, batch.itemsets, token)
        )
        itemsets, hashes = take_itemsets(batch.itemsets, rows), batch.itemset_hash[rows]
        table = index.build_table(itemsets, hashes, window_indices, utility, baskets, query)
        table = assign_flat_directions(table, query)
        table = take_rows(table, check_trend_thresholds(table, query))
        tables += merge_windows(no_trends, table, index.get_window_indices(table), windows)[1:]
    return select_top_trends(concat_tables(tables), count)


def select_top_trends(trends: TrendTable, count: int) -> TrendTable:
    """Return the best trend of each of the `count` itemsets with the highest window utility."""
    order = argsort_by_score(trends.max_window_utility, trends.itemset_hash)
    return take_rows(trends, order[find_first_occurrences(trends.itemset_hash[order])[:count]])


def _list_tested_trends(table: TrendTable) -> RecentTrendTable:
    trends = RecentTrendTable(table.itemsets, table.direction, table.end)
    return take_rows(trends, np.isfinite(table.z))


def _build_checked_database(
    bins: Sequence[TUList], item_hashes: Hashes, window_size: int
) -> tuple[TransactionDatabase, WindowIndex]:
    database = build_database([(tulist,) for tulist in bins], item_hashes)
    check_overflow(database, window_size, max_weight=window_size)
    starts = np.array([tulist.start for tulist in bins], np.int64)
    ends = np.array([tulist.end for tulist in bins], np.int64)
    return database, WindowIndex(starts, ends, window_size)


def _build_query(
    trend: TrendSettings, limits: LimitSettings, auto_min_utility: int, auto_min_numerator: int
) -> TrendQuery:
    """Return the query for `trend`. The last two arguments replace its "auto" thresholds."""
    min_utility, min_numerator = auto_min_utility, auto_min_numerator
    if trend.min_utility != "auto":
        min_utility = ceil_scaled_amount(trend.min_utility)
    if trend.min_slope != "auto":
        min_slope = to_exact_fraction(trend.min_slope) * SCALE
        min_numerator = math.ceil(min_slope * get_slope_denominator(trend.window))
    return TrendQuery(limits, min_utility, trend, min(min_numerator, 2 * MAX_UTILITY))


def _iterate_batches(matches: Matches, window_count: int) -> Iterator[tuple[range, Matches]]:
    """Yield ranges of whole windows with their matches, about `MATCHES_PER_BATCH` at a time."""
    window_indices = matches.records["window"]
    split_windows = window_indices[MATCHES_PER_BATCH::MATCHES_PER_BATCH].tolist()
    bounds = sorted({0, *split_windows, window_count})
    row_bounds = np.searchsorted(window_indices, np.array(bounds, window_indices.dtype)).tolist()
    for windows, rows in zip(pairwise(bounds), pairwise(row_bounds), strict=True):
        yield range(*windows), matches if len(bounds) == 2 else take_rows(matches, np.arange(*rows))


def _build_window_table(matches: Matches, index: WindowIndex, query: TrendQuery) -> TrendTable:
    table = index.build_table(
        matches.itemsets,
        matches.itemset_hash.copy(),
        matches.records["window"].astype(np.int64),
        matches.bins,
        matches.bin_baskets,
        query,
    )
    return assign_flat_directions(table, query)


def _filter_new_trends(
    table: TrendTable, bins: Sequence[TUList], partial_bins: PartialBins, min_slope: int
) -> TrendTable:
    """Return the rows whose slope over the complete bins of the window also reaches `min_slope`.

    No falling row is returned if the newest bin has missing sales, or if fewer than two bins are
    complete. `min_slope` is in ten-thousandths per bin.
    """
    complete_indices = np.flatnonzero([*map(partial_bins.is_complete, bins)])
    if len(complete_indices) == len(bins):
        return table
    is_rising = table.direction > 0
    if len(complete_indices) < 2:
        return take_rows(table, is_rising)
    qualifies = compute_subset_slopes(table.bins, complete_indices) * table.direction >= min_slope
    if bins[-1].start in partial_bins.missing:
        qualifies &= is_rising
    return take_rows(table, qualifies)
