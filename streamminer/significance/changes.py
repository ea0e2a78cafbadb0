"""Find the candidate trends whose change is significant, with the alerts' baseline and test."""

from collections.abc import Iterator, Sequence
from math import erfc, sqrt
from typing import NamedTuple

import numpy as np

from streamminer.alerts.baseline import Baseline
from streamminer.alerts.change.evaluation import compute_margin_z, evaluate_candidates
from streamminer.alerts.change.prefilter import (
    MIN_CHANGE_BASKETS,
    ChangeCandidate,
    ChangeCause,
    EffectSizeScale,
    prefilter_changes,
)
from streamminer.alerts.series import ItemLineIndex, Itemset, get_itemset
from streamminer.alerts.statistics import compute_binomial_z
from streamminer.mining.filters import TrendWindow
from streamminer.mining.item_measurement import count_item_baskets, measure_items
from streamminer.mining.measurement import count_itemset_baskets, measure_itemsets
from streamminer.mining.result_tables import TrendTable, take_itemsets
from streamminer.model.arrays import Floats, Ints

_SCALE = EffectSizeScale(min_ratio=1.5, lines_per_bin=1.0, utility_per_line=1.0)
"""Trends have no minimum effect size, so only `min_ratio` has an effect."""
_MIN_SCREENING_Z = 2.0
"""A candidate below this in a cheap test is not measured further."""

type _RowCandidate = tuple[int, ChangeCause, int, int]


class SignificantChange(NamedTuple):
    """A change in the candidate at `row`, over its newest `recent_bin_count` bins."""

    row: int
    itemset: Itemset
    direction: int
    recent_bin_count: int
    z: float
    is_margin: bool


def find_significant_changes(
    table: TrendTable, baseline: Baseline, window: TrendWindow, false_discovery_rate: float
) -> list[SignificantChange]:
    """Return the changes of the rows of `table` that pass the Benjamini-Hochberg procedure.

    Items and combinations are separate families, each of all the itemsets that were examined.
    """
    item_count, recent_bins = len(window.item_hashes), baseline.bins[-2 * baseline.window_size :]
    codes = np.flatnonzero(count_item_baskets(recent_bins, item_count) >= MIN_CHANGE_BASKETS)
    baskets, utility = measure_items(recent_bins, codes, item_count)
    item_candidates, dispersion = prefilter_changes(baskets, utility, baseline, _SCALE, 0.0)
    row_by_code = np.full(item_count, -1)
    item_rows = np.flatnonzero(table.itemsets.sizes == 1)
    row_by_code[table.itemsets.items[table.itemsets.offsets[item_rows]]] = item_rows
    row_candidates = [(row_by_code.item(codes[row[0]]), *row[1:]) for row in item_candidates]
    row_candidates += _prefilter_combinations(table, baseline)
    candidates = [
        (row, ChangeCandidate(get_itemset(table.itemsets, row), cause, split, direction))
        for row, cause, split, direction in row_candidates
        if row >= 0 and direction == table.direction.item(row)
    ]
    changes = [*_test_candidates(candidates, baseline, item_count, max(dispersion or 1.0, 1.0))]
    items = [change for change in changes if len(change.itemset) == 1]
    combinations = [change for change in changes if len(change.itemset) > 1]
    return [
        *select_discoveries(items, len(codes), false_discovery_rate),
        *select_discoveries(combinations, window.examined_count, false_discovery_rate),
    ]


def select_discoveries(
    changes: Sequence[SignificantChange], test_count: int, false_discovery_rate: float
) -> list[SignificantChange]:
    """Apply Benjamini-Hochberg to `test_count` two-sided tests, whose best are `changes`."""
    ranked = sorted(changes, key=lambda change: -change.z)
    step = false_discovery_rate / max(test_count, len(ranked), 1)
    passing_ranks = (
        rank for rank, change in enumerate(ranked, 1) if erfc(change.z / sqrt(2)) <= rank * step
    )
    return ranked[: max(passing_ranks, default=0)]


def _prefilter_combinations(table: TrendTable, baseline: Baseline) -> list[_RowCandidate]:
    """Return the combinations whose baskets change within the window, and since the last cycle.

    A change of margin belongs to an item. Most of the others follow the day of the week, and one
    earlier window shows that at a fraction of the cost of the whole baseline.
    """
    rows, window_size = np.flatnonzero(table.itemsets.sizes > 1), baseline.window_size
    if not len(rows):
        return []
    utility, baskets = table.bins[rows], table.bin_baskets[rows]
    if table.bin_starts[0].tolist() != baseline.starts[-window_size:].tolist():
        # The miner's window has incomplete bins, which the baseline leaves out.
        bins = baseline.bins[-window_size:]
        utility, baskets = measure_itemsets(bins, take_itemsets(table.itemsets, rows))
    candidates, _ = prefilter_changes(baskets, utility, baseline, _SCALE, 0.0)
    fields = [(index, *change) for index, cause, *change in candidates if cause != "margin"]
    indices, splits, directions = np.array(fields, np.int64).reshape(-1, 3).T
    earlier_bins = baseline.bins[-2 * window_size : -window_size]
    earlier = count_itemset_baskets(earlier_bins, take_itemsets(table.itemsets, rows[indices]))
    z = _compute_seasonal_z(np.hstack([earlier, baskets[indices]]), splits, baseline)
    is_selected = ~(directions * z < _MIN_SCREENING_Z)
    columns = (column[is_selected].tolist() for column in (rows[indices], splits, directions))
    return [
        (row, "together", split, direction) for row, split, direction in zip(*columns, strict=True)
    ]


def _compute_seasonal_z(baskets: Ints, splits: Ints, baseline: Baseline) -> Floats:
    """Return the z of each row's last `splits` bins against its earlier bins of the same phases.

    It is NaN where `baskets` [row, bin], which ends with the baseline, has no such bin.
    """
    bin_count = baskets.shape[1]
    phases, line_counts = baseline.phases[-bin_count:], baseline.line_counts[-bin_count:]
    is_current = np.arange(bin_count) >= bin_count - splits[:, None]
    is_compared = is_current @ (phases[:, None] == phases)
    observed, total = (
        (baskets * mask).sum(axis=1, dtype=float) for mask in (is_current, is_compared)
    )
    fraction = (is_current @ line_counts) / np.maximum(is_compared @ line_counts, 1)
    return np.where(fraction < 1, compute_binomial_z(observed, total, total * fraction), np.nan)


def _test_candidates(
    candidates: Sequence[tuple[int, ChangeCandidate]],
    baseline: Baseline,
    item_count: int,
    dispersion: float,
) -> Iterator[SignificantChange]:
    """Yield the candidates that traffic, seasonality, a spike and an outlier do not explain."""
    if not candidates:
        return
    itemsets = [candidate.itemset for _, candidate in candidates]
    codes = [itemset[0] for itemset in itemsets if len(itemset) == 1]
    line_index = ItemLineIndex(baseline.bins, codes, item_count)
    measurements = evaluate_candidates(
        baseline,
        [candidate for _, candidate in candidates],
        line_index.measure_series(itemsets),
        np.ones((len(candidates), len(baseline)), np.bool_),
        dispersion,
        _SCALE,
    )
    for (row, candidate), change in zip(candidates, measurements, strict=True):
        if change.rejection_reason or change.direction != candidate.direction:
            continue
        z, is_margin = change.z, change.cause == "margin"
        if is_margin:
            z = compute_margin_z(baseline, line_index, change, _MIN_SCREENING_Z)
        yield SignificantChange(
            row, change.itemset, change.direction, change.recent_bin_count, z, is_margin
        )
