"""Attribute each significant change to one itemset, so that it starts one trend.

When an item rises, so does every combination that contains it. When a combination rises, so do all
its subsets.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

import numpy as np

from streamminer.alerts.baseline import Baseline
from streamminer.alerts.series import Itemset, get_itemset
from streamminer.mining.filters import TrendWindow
from streamminer.mining.measurement import count_itemset_baskets
from streamminer.mining.result_tables import Itemsets, TrendTable
from streamminer.model.arrays import Bools, Floats, Ints
from streamminer.significance.changes import SignificantChange
from streamminer.significance.combinations import MIN_COVERAGE, MIN_LIFT, iterate_partitions

_MIN_PARTITION_Z = 3.0
_MIN_SUPERSET_FRACTION = 0.2
"""A combination in a smaller fraction of an item's baskets is not tried as its explanation."""

type _ItemSet = frozenset[int]


class ChangeAttributor:
    """Selects the itemsets that name the changes of one window, among the rows of `table`."""

    def __init__(self, table: TrendTable, baseline: Baseline, window: TrendWindow) -> None:
        self._table, self._window, self._window_size = table, window, baseline.window_size
        self._bins = baseline.bins[-2 * baseline.window_size :]
        self._line_counts = baseline.line_counts[-len(self._bins) :]
        self._baskets: dict[_ItemSet, Floats] = {}

    def attribute_changes(self, changes: Sequence[SignificantChange]) -> list[SignificantChange]:
        """Return one change for each cause that none of `window.recent_trends` names."""
        by_row: dict[int, SignificantChange] = {}
        for change in sorted(
            [*changes, *self._extend_to_supersets(changes)], key=self._rank_change
        ):
            by_row.setdefault(change.row, change)
        candidates = self._select_productive([*by_row.values()])
        itemsets_by_item = defaultdict[tuple[int, int], list[_ItemSet]](list)

        def add_itemset(itemset: Itemset, direction: int) -> None:
            for code in itemset:
                itemsets_by_item[code, direction].append(frozenset(itemset))

        recent_trends = self._window.recent_trends
        for row, direction in enumerate(recent_trends.direction.tolist()):
            add_itemset(get_itemset(recent_trends.itemsets, row), direction)
        self._measure_missing(frozenset(change.itemset) for change in candidates)
        selected = []
        for change in candidates:
            overlapping = {
                other
                for code in change.itemset
                for other in itemsets_by_item[code, change.direction]
            }
            if not self._is_already_named(change, overlapping):
                selected.append(change)
                add_itemset(change.itemset, change.direction)
        return selected

    def _rank_change(self, change: SignificantChange) -> tuple[int, float, int, bool, int]:
        """Order the largest itemsets first, independently of the item codes."""
        itemset_hash = self._table.itemset_hash.item(change.row)
        size, z = len(change.itemset), change.z
        return -size, -z, itemset_hash, change.is_margin, change.recent_bin_count

    def _extend_to_supersets(
        self, changes: Sequence[SignificantChange]
    ) -> Iterator[SignificantChange]:
        """Yield an item's change for each combination that covers it.

        Combinations have a higher critical value, so their items would otherwise start first.
        """
        table, pairs = self._table, []
        offsets, items = table.itemsets
        for change in changes:
            if len(change.itemset) == 1 and not change.is_margin:
                rows = offsets.searchsorted(np.flatnonzero(items == change.itemset[0]), "right") - 1
                is_candidate = (
                    (table.baskets[rows] >= _MIN_SUPERSET_FRACTION * table.baskets[change.row])
                    & (table.direction[rows] == change.direction)
                    & (rows != change.row)
                )
                pairs += [
                    (change, change._replace(row=row, itemset=get_itemset(table.itemsets, row)))
                    for row in rows[is_candidate].tolist()
                ]
        self._measure_missing(frozenset(change.itemset) for change in chain(*pairs))
        for change, extended in pairs:
            if self._covers_change(frozenset(extended.itemset), frozenset(change.itemset), change):
                yield extended

    def _select_productive(self, changes: Sequence[SignificantChange]) -> list[SignificantChange]:
        """Return the items, and the combinations that add something to each of their partitions.

        The parts must be associated, and each must be covered or have changed less than the whole.
        """
        directions = np.array([change.direction for change in changes], np.int64)
        splits = np.array([change.recent_bin_count for change in changes], np.int64)
        is_productive, window = np.ones(len(changes), np.bool_), self._window
        itemsets = Itemsets.from_sequences([change.itemset for change in changes])
        for partitions in iterate_partitions(
            self._bins, itemsets, window.item_hashes, window.cancellation_token
        ):
            direction = directions[partitions.rows]
            current, previous = self._get_bin_masks(splits[partitions.rows, None])
            higher = np.where(direction[:, None] > 0, current, previous)
            is_covered, (lift, z) = (
                partitions.check_coverage(higher),
                partitions.compute_association(higher),
            )
            is_associated = is_covered.all(axis=0) | ((lift >= MIN_LIFT) & (z >= _MIN_PARTITION_Z))
            interaction_z = direction * partitions.compute_interaction_z(current, previous)
            exceeds_parts = (is_covered | (interaction_z >= _MIN_PARTITION_Z)).all(axis=0)
            is_productive[partitions.rows[~(is_associated & exceeds_parts)]] = False
        return [changes[index] for index in np.flatnonzero(is_productive).tolist()]

    def _is_already_named(self, change: SignificantChange, overlapping: set[_ItemSet]) -> bool:
        """Return whether `change` and one of `overlapping` both cover their intersection."""
        itemset = frozenset(change.itemset)
        if change.is_margin or itemset in overlapping:
            return itemset in overlapping
        self._measure_missing([*overlapping, *(itemset & other for other in overlapping)])
        return any(
            self._covers_change(itemset, itemset & other, change)
            and self._covers_change(other, itemset & other, change)
            # A combination that is a small part of a reported subset is new information.
            and not (
                other < itemset
                and self._baskets[itemset].sum() < MIN_COVERAGE * self._baskets[other].sum()
            )
            for other in overlapping
        )

    def _covers_change(
        self, itemset: _ItemSet, subset: _ItemSet, change: SignificantChange
    ) -> bool:
        """Return whether `itemset` has most of the baskets that `subset` gained or lost."""
        current, previous = self._get_bin_masks(change.recent_bin_count)
        exposure_ratio = self._line_counts[current].sum() / max(
            self._line_counts[previous].sum(), 1
        )
        excess, subset_excess = (
            change.direction * (baskets[current].sum() - exposure_ratio * baskets[previous].sum())
            for baskets in (self._baskets[itemset], self._baskets[subset])
        )
        return bool(0 < MIN_COVERAGE * subset_excess <= excess)

    def _get_bin_masks(self, recent_bin_counts: Ints | int) -> tuple[Bools, Bools]:
        """Return the masks of the bins since each change point, and of the window before it."""
        ages = np.arange(len(self._bins))[::-1] - recent_bin_counts
        return ages < 0, (ages >= 0) & (ages < self._window_size)

    def _measure_missing(self, itemsets: Iterable[_ItemSet]) -> None:
        if missing := [*{itemset for itemset in itemsets if itemset not in self._baskets}]:
            baskets = count_itemset_baskets(
                self._bins, Itemsets.from_sequences(missing), self._window.cancellation_token
            )
            self._baskets |= zip(missing, baskets.astype(float), strict=True)
