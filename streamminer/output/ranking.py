"""The order in which findings are displayed and written."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from streamminer.mining.result_tables import Itemsets, OnshelfTable, TrendTable, take_itemsets
from streamminer.model.arrays import Ints
from streamminer.model.settings import Settings

type ScoreColumn = Literal["utility", "share", "max_window_utility", "slope_numerator"]
"""The name of a column of `TrendTable` or `OnshelfTable`."""
MAX_DIVERSITY_CANDIDATES = 200_000
"""The maximum number of rows that `iterate_diverse_rows` scans."""


def select_score_column(kind: str, settings: Settings, top: int | None) -> ScoreColumn:
    """Return the column by which the findings were selected, or the slope for thresholded trends.

    Sorted by utility, the first trends would all be the weekly cycles of the best sellers.
    """
    if kind == "trends":
        return "max_window_utility" if top else "slope_numerator"
    return "share" if top or settings.onshelf.effective_min_share is not None else "utility"


def get_scores(table: TrendTable | OnshelfTable, score_column: ScoreColumn) -> NDArray[Any]:
    """Return each row's score; higher scores rank first."""
    column: NDArray[Any] = getattr(table, score_column)
    return (
        np.abs(column).clip(max=2**62).astype(np.int64)
        if score_column == "slope_numerator"
        else column
    )


def argsort_descending(scores: NDArray[Any]) -> Ints:
    """Return a stable descending order. Ties keep the search order, which is deterministic.

    >>> argsort_descending(np.array([3, 9, -1, 9])).tolist()
    [1, 3, 0, 2]
    """
    row_bits = len(scores).bit_length()
    if scores.dtype == np.int64 and row_bits:
        max_score = int(scores.max())
        if (max_score - int(scores.min())).bit_length() + row_bits <= 63:
            # Sorting packed (score, row) integers is many times faster than a stable argsort.
            packed_keys: Ints = max_score - scores
            packed_keys <<= row_bits
            packed_keys |= np.arange(len(packed_keys))
            packed_keys.sort()
            packed_keys &= (1 << row_bits) - 1
            return packed_keys
    return np.argsort(-scores, kind="stable")


def iterate_diverse_rows(itemsets: Itemsets, order: Ints) -> Iterator[int]:
    """Yield rows of `order` such that each item occurs at most once alone and once combined.

    One large basket makes every subset of its items a finding, and those would fill a page.
    """
    seen_by_kind: tuple[set[int], set[int]] = (set(), set())
    for chunk_start in range(0, min(len(order), MAX_DIVERSITY_CANDIDATES), 1_000):
        rows = order[chunk_start : chunk_start + 1_000]
        offsets, codes = (part.tolist() for part in take_itemsets(itemsets, rows))
        for row, (start, end) in zip(rows.tolist(), pairwise(offsets), strict=True):
            items, seen = codes[start:end], seen_by_kind[end - start > 1]
            if seen.isdisjoint(items):
                seen.update(items)
                yield row
