"""Merge windows into trends: maximal runs of windows that qualify in one direction."""

from dataclasses import replace

import numpy as np

from streamminer.jit import jit_no_refcount
from streamminer.mining.result_tables import (
    Itemsets,
    TrendTable,
    as_kernel_array,
    concat_tables,
    take_rows,
)
from streamminer.mining.search.queries import TrendQuery
from streamminer.mining.slope import compute_slope_numerators, get_slope_denominator
from streamminer.model.arrays import Bools, Codes, Floats, Hashes, Ints
from streamminer.model.hashing import factorize_hashes


class WindowIndex:
    """The windows over consecutive bins. A window's index is that of its first bin."""

    def __init__(self, starts: Ints, ends: Ints, window_size: int) -> None:
        self._starts, self._ends, self._window_size = starts, ends, window_size
        first_bins = np.arange(len(starts) - window_size + 1)
        self._bin_starts = starts[first_bins[:, None] + np.arange(window_size)]

    def build_table(
        self,
        itemsets: Itemsets,
        itemset_hash: Hashes,
        window_indices: Ints,
        bins: Ints,
        bin_baskets: Ints,
        query: TrendQuery,
    ) -> TrendTable:
        """Return one single-window trend per itemset, in the direction of its slope."""
        window_size, row_count = self._window_size, len(itemset_hash)
        slope_numerator = compute_slope_numerators(bins)
        utility = bins @ np.ones(window_size, np.int64)
        return TrendTable(
            itemsets=itemsets,
            itemset_hash=itemset_hash,
            direction=np.where(slope_numerator < 0, -1, 1),
            start=self._starts[window_indices],
            end=self._ends[window_indices + window_size - 1],
            utility=utility,
            slope=slope_numerator / get_slope_denominator(window_size),
            baskets=bin_baskets @ np.ones(window_size, np.int64),
            bins=bins,
            bin_baskets=bin_baskets,
            bin_starts=self._bin_starts.take(window_indices, 0),
            window_count=np.ones(row_count, np.int64),
            slope_numerator=slope_numerator.astype(np.float64),
            max_window_utility=utility,
            min_utility=np.full(row_count, query.min_utility),
            min_slope_numerator=np.full(row_count, query.min_slope_numerator),
            z=np.full(row_count, np.nan),
        )

    def get_window_indices(self, table: TrendTable) -> Ints:
        """Return the window index of each row of a table from `build_table`."""
        return np.searchsorted(self._starts, table.start)


def assign_flat_directions(table: TrendTable, query: TrendQuery) -> TrendTable:
    """Give each zero-slope row that qualifies a row for every requested direction."""
    requested_direction = query.trend.direction
    if query.min_slope_numerator or requested_direction == "rising":
        return table
    is_flat = table.slope_numerator == 0
    if requested_direction == "falling":
        return replace(table, direction=np.where(is_flat, -1, table.direction))
    row_indices = np.repeat(np.arange(len(table)), 1 + is_flat)
    table = take_rows(table, row_indices)
    table.direction[1:][row_indices[1:] == row_indices[:-1]] = -1
    return table


def check_trend_thresholds(table: TrendTable, query: TrendQuery) -> Bools:
    """Return whether each single-window row qualifies in its direction, at its own thresholds."""
    constraints = query.build_constraints(0)
    slope_numerator = compute_slope_numerators(table.bins)
    excluded_direction = {"both": 0, "rising": -1, "falling": 1}[query.trend.direction]
    is_qualified: Bools = (
        (table.utility >= table.min_utility)
        & (slope_numerator * table.direction >= table.min_slope_numerator)
        & (table.direction != excluded_direction)
        & (np.count_nonzero(table.bin_baskets, axis=1) >= constraints.min_present_segments)
        & (table.baskets >= constraints.min_baskets)
        & (table.itemsets.sizes <= constraints.max_size)
    )
    return is_qualified


def compute_trend_ids(table: TrendTable) -> Hashes:
    """Return a hash of each row's itemset and direction."""
    return table.itemset_hash + table.direction.view(np.uint64)


def merge_windows(
    open_trends: TrendTable,
    qualified: TrendTable,
    window_indices: Ints,
    windows: range,
    *,
    is_final: bool = False,
) -> tuple[TrendTable, TrendTable, TrendTable]:
    """Return the trends that start in `windows`, those that end, and those left open.

    `qualified` has one row per itemset and qualifying window, sorted by `window_indices`. With
    `is_final`, every trend ends, and the first table is left empty, which saves two copies.
    """
    if not len(open_trends) and len(windows) == 1 and not is_final:
        return qualified, open_trends, qualified
    table = concat_tables([open_trends, qualified])
    window_indices = np.concatenate([np.full(len(open_trends), windows.start - 1), window_indices])
    predecessors = np.empty(len(table), np.int64)
    _link_predecessors(
        factorize_hashes(compute_trend_ids(table))[0],
        window_indices,
        predecessors,
        np.full(len(table), -1),
    )
    table = replace(table, **{name: getattr(table, name).copy() for name in _CUMULATIVE_COLUMNS})
    _accumulate_totals(
        predecessors,
        *(getattr(table, name) for name in _CUMULATIVE_COLUMNS),
        *(
            as_kernel_array(column, np.int64)
            for column in (table.bins, table.bin_baskets, table.bin_starts)
        ),
    )
    table = replace(
        table,
        slope=table.slope_numerator
        / (table.window_count * get_slope_denominator(table.bins.shape[1])),
    )
    is_last = np.ones(len(table), np.bool_)
    is_last[predecessors[predecessors >= 0]] = False
    if is_final:
        no_trends = TrendTable.create_empty(table.bins.shape[1])
        return no_trends, take_rows(table, is_last), no_trends
    is_open = window_indices == windows.stop - 1
    started = take_rows(qualified, predecessors[len(open_trends) :] < 0)
    return started, take_rows(table, is_last & ~is_open), take_rows(table, is_open)


_CUMULATIVE_COLUMNS = (
    "start",
    "utility",
    "baskets",
    "window_count",
    "slope_numerator",
    "max_window_utility",
)


@jit_no_refcount
def _link_predecessors(
    trend_ids: Codes, window_indices: Ints, predecessors: Ints, last_rows: Ints
) -> None:
    """Set `predecessors` to the row of the same trend in the previous window, or -1."""
    for row in range(len(trend_ids)):
        previous = last_rows[trend_ids[row]]
        predecessors[row] = (
            previous
            if previous >= 0 and window_indices[previous] == window_indices[row] - 1
            else -1
        )
        last_rows[trend_ids[row]] = row


@jit_no_refcount
def _accumulate_totals(
    predecessors: Ints,
    start: Ints,
    utility: Ints,
    baskets: Ints,
    window_count: Ints,
    slope_numerator: Floats,
    max_window_utility: Ints,
    bins: Ints,
    bin_baskets: Ints,
    bin_starts: Ints,
) -> None:
    """Add each predecessor's totals. A bin in both windows counts once, as last measured."""
    for row in range(len(predecessors)):
        previous = predecessors[row]
        if previous < 0:
            continue
        start[row] = start[previous]
        utility[row] += utility[previous]
        baskets[row] += baskets[previous]
        for bin_index in range(bins.shape[1]):
            if bin_starts[previous, bin_index] >= bin_starts[row, 0]:
                utility[row] -= bins[previous, bin_index]
                baskets[row] -= bin_baskets[previous, bin_index]
        window_count[row] += window_count[previous]
        slope_numerator[row] += slope_numerator[previous]
        max_window_utility[row] = max(max_window_utility[row], max_window_utility[previous])
