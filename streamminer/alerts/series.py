"""Per-bin series of the items and combinations that one window examines."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from streamminer.mining.item_measurement import select_item_lines
from streamminer.mining.measurement import measure_itemsets
from streamminer.mining.result_tables import Itemsets
from streamminer.mining.tulist import TUList
from streamminer.model.arrays import Ints

Itemset = tuple[int, ...]


class ItemsetSeries(NamedTuple):
    """Each array is [itemset, bin]."""

    baskets: Ints
    utility: Ints
    extreme_utility: Ints
    """The single-basket utility of largest magnitude. It is 0 for combinations."""

    def take_rows(self, rows: Ints | slice) -> ItemsetSeries:
        return ItemsetSeries(*(column[rows] for column in self))


class ItemLineIndex:
    """The lines of a few items, selected from `bins` in one pass.

    Parameters
    ----------
    bins
        The bins to index.
    codes
        Item codes below `item_count`. The code -1 stands for an item with no lines.
    correct_series
        Called with the codes and the series of single items, which it may change in place.
    """

    def __init__(
        self,
        bins: Sequence[TUList],
        codes: Iterable[int],
        item_count: int,
        correct_series: Callable[[Sequence[int], Ints], object] | None = None,
    ) -> None:
        distinct_codes = sorted(set(codes) - {-1})
        self._bins, self._correct_series = bins, correct_series
        self._row_by_code = {code: row for row, code in enumerate([*distinct_codes, -1])}
        self._lines = select_item_lines(bins, np.array(distinct_codes, np.int64), item_count)

    def measure_series(self, itemsets: Sequence[Itemset]) -> ItemsetSeries:
        """Return the series of `itemsets`. Single items must be among the indexed codes."""
        codes = [itemset[0] if len(itemset) == 1 else -1 for itemset in itemsets]
        item_rows = [self._row_by_code[code] for code in codes]
        sums = self._lines.sums.take(item_rows, 1).T.copy()
        if self._correct_series:
            self._correct_series(codes, sums)
        combination_rows = [
            row for row, itemset in enumerate(itemsets) if len(itemset) > 1 and min(itemset) >= 0
        ]
        if combination_rows:
            combinations = Itemsets.from_sequences([itemsets[row] for row in combination_rows])
            utility, baskets = measure_itemsets(self._bins, combinations)
            sums[0, combination_rows], sums[1, combination_rows] = baskets, utility
        return ItemsetSeries(*sums)

    def get_basket_utilities(self, code: int) -> tuple[Ints, Ints]:
        """Return the bin index and the item's utility for each basket that contains `code`."""
        lines, row = self._lines, self._row_by_code[code]
        bin_indices = np.arange(len(self._bins)).repeat(lines.sums[:, row, 0])
        return bin_indices, lines.utilities[np.flatnonzero(lines.rows == row)]


def get_itemset(itemsets: Itemsets, row: int) -> Itemset:
    return tuple(
        itemsets.items[itemsets.offsets.item(row) : itemsets.offsets.item(row + 1)].tolist()
    )
