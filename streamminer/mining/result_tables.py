"""Findings as columns. Utilities are in ten-thousandths, and times are those of the TU-lists.

A miner's tables are its only persistent state. Every field is stored, so each must
be an array with one row per itemset and have an entry in `model/stored_names.py`.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, fields
from functools import cache
from itertools import accumulate, chain
from typing import Any, ClassVar, NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from streamminer.jit import jit_no_refcount
from streamminer.jit.intrinsics import optimize_for_size
from streamminer.model.arrays import Bools, Codes, Floats, Hashes, Ints
from streamminer.model.hashing import factorize_hashes


class Itemsets(NamedTuple):
    """A ragged array: itemset `i` is `items[offsets[i]:offsets[i + 1]]`, in no defined order."""

    offsets: Ints
    items: Codes

    @property
    def sizes(self) -> Ints:
        return self.offsets[1:] - self.offsets[:-1]

    @staticmethod
    def from_sequences(itemsets: Sequence[Collection[int]]) -> Itemsets:
        offsets = np.array([0, *accumulate(map(len, itemsets))])
        return Itemsets(offsets, np.fromiter(chain.from_iterable(itemsets), np.int32))


@dataclass(frozen=True, slots=True)
class TrendTable:
    """Trends, each measured from its first qualifying window to its newest."""

    STORED_AS = "trend_table"

    itemsets: Itemsets
    itemset_hash: Hashes
    """The XOR of the items' hashes, which is independent of the item codes."""
    direction: Ints
    """1 for rising, -1 for falling."""
    start: Ints
    end: Ints
    utility: Ints
    slope: Floats
    """The mean of its windows' slopes, in ten-thousandths per bin."""
    baskets: Ints
    bins: Ints
    """For each trend, the utility in each bin of its newest qualifying window."""
    bin_baskets: Ints
    bin_starts: Ints
    window_count: Ints
    slope_numerator: Floats
    """The sum of its windows' slope numerators; see `mining.slope`."""
    max_window_utility: Ints
    min_utility: Ints
    min_slope_numerator: Ints
    """With `min_utility`, the thresholds at which the trend started."""
    z: Floats
    """The test statistic with which it started, or NaN if it was not tested."""

    def __len__(self) -> int:
        return len(self.utility)

    @classmethod
    @cache
    def create_empty(cls, window: int) -> Self:
        by_bin: dict[str, Any] = dict.fromkeys(_PER_BIN_COLUMNS, np.empty((0, window), np.int64))
        return cls(**_create_empty_columns(cls) | by_bin)


@dataclass(frozen=True, slots=True)
class OnshelfTable:
    """On-shelf itemsets, measured over the horizon."""

    STORED_AS = "onshelf_table"

    itemsets: Itemsets
    itemset_hash: Hashes
    start: Ints
    end: Ints
    """From the first period on the shelf to the last; the whole horizon if there is none."""
    utility: Ints
    share: Floats
    baskets: Ints
    periods: Ints
    """The number of periods in which it was on the shelf."""
    period_total: Ints
    """The sum of the absolute total utilities of those periods."""
    min_share: Floats
    """The "auto" threshold at which it entered, or 0."""
    z: Floats
    """The test statistic with which it entered, or NaN if it was not tested."""

    def __len__(self) -> int:
        return len(self.utility)

    @classmethod
    def create_empty(cls) -> Self:
        return cls(**_create_empty_columns(cls))


@dataclass(frozen=True, slots=True)
class RecentTrendTable:
    """Trends that are open or have just ended. The "significant" filter does not repeat them."""

    STORED_AS = "recent_trend_table"

    itemsets: Itemsets
    direction: Ints
    end: Ints

    def __len__(self) -> int:
        return len(self.end)

    @classmethod
    def create_empty(cls) -> Self:
        return cls(**_create_empty_columns(cls))


class ItemsetTable(Protocol):
    """A dataclass whose first field is `itemsets`, and whose others have a row per itemset."""

    __dataclass_fields__: ClassVar[dict[str, Any]]

    def __len__(self) -> int: ...


_PER_BIN_COLUMNS = ("bins", "bin_baskets", "bin_starts")


def _create_empty_columns(table_type: type[ItemsetTable]) -> dict[str, Any]:
    empty_columns = {
        Itemsets: Itemsets(np.zeros(1, np.int64), np.empty(0, np.int32)),
        Hashes: np.empty(0, np.uint64),
        Ints: np.empty(0, np.int64),
        Floats: np.empty(0, np.float64),
    }
    return {field.name: empty_columns[field.type] for field in fields(table_type)}


def as_kernel_array(array: NDArray[Any], dtype: DTypeLike) -> NDArray[Any]:
    """Return `array` as writable, C-contiguous `dtype`. Any other layout recompiles a kernel."""
    if array.dtype == dtype and array.flags.carray:
        return array
    return np.array(array, dtype, order="C")


def take_rows[Table: ItemsetTable](table: Table, rows: Ints | Bools) -> Table:
    """Return the rows that `rows`, a mask or an index array, selects."""
    is_mask = rows.dtype.kind == "b"
    indices = rows.nonzero()[0] if is_mask else rows.astype(np.int64, copy=False)
    if len(indices) == len(table) and (is_mask or not len(indices)):
        return table
    itemsets, *columns = (getattr(table, name) for name in table.__dataclass_fields__)
    selected_columns = [column.take(indices, 0) for column in columns]
    return type(table)(take_itemsets(itemsets, indices), *selected_columns)  # type: ignore[call-arg]


def concat_tables[Table: ItemsetTable](tables: Sequence[Table]) -> Table:
    """Concatenate one or more tables of the same type."""
    nonempty_tables = [table for table in tables if len(table)] or [tables[0]]
    if len(nonempty_tables) == 1:
        return nonempty_tables[0]
    itemsets, *columns = (
        [getattr(table, name) for table in nonempty_tables]
        for name in nonempty_tables[0].__dataclass_fields__
    )
    joined_columns = map(_concat_columns, columns)
    return type(nonempty_tables[0])(concat_itemsets(itemsets), *joined_columns)  # type: ignore[call-arg]


def _concat_columns(arrays: Sequence[NDArray[Any]]) -> NDArray[Any]:
    """Concatenate record arrays as bytes, since numpy's field-by-field copy is far slower."""
    if not arrays[0].dtype.names:
        return np.concatenate(arrays)
    return np.concatenate([array.view(np.uint8) for array in arrays]).view(arrays[0].dtype)


def take_itemsets(itemsets: Itemsets, rows: Ints) -> Itemsets:
    starts = itemsets.offsets[rows]
    offsets = np.zeros(len(rows) + 1, np.int64)
    np.add.accumulate(itemsets.offsets[1:][rows] - starts, out=offsets[1:])
    items = np.empty(offsets[-1], np.int32)
    _gather_items(as_kernel_array(itemsets.items, np.int32), starts, offsets, items)
    return Itemsets(offsets, items)


@jit_no_refcount
def _gather_items(source: Codes, starts: Ints, offsets: Ints, target: Codes) -> None:
    optimize_for_size()
    for row in range(len(starts)):
        for index in range(offsets[row + 1] - offsets[row]):
            target[np.uint64(offsets[row] + index)] = source[np.uint64(starts[row] + index)]


def concat_itemsets(parts: Sequence[Itemsets]) -> Itemsets:
    return Itemsets(
        concat_offsets([itemsets.offsets for itemsets in parts]),
        np.concatenate([itemsets.items for itemsets in parts]),
    )


def concat_offsets(arrays: Sequence[Ints]) -> Ints:
    """Return the offsets of concatenated ragged arrays, given each one's zero-based offsets."""
    shifts = np.array([0, *accumulate(array.item(-1) for array in arrays[:-1])])
    offsets = np.concatenate([shifts[:1], *(array[1:] for array in arrays)])
    offsets[1:] += shifts.repeat([len(array) - 1 for array in arrays])
    return offsets


def find_first_occurrences(hashes: Hashes) -> Ints:
    """Return the index of the first occurrence of each distinct hash, in ascending order."""
    return factorize_hashes(as_kernel_array(hashes, np.uint64))[1]


def argsort_by_score(scores: Ints | Floats, hashes: Hashes) -> Ints:
    """Return the row order by descending score, with ties broken by `hashes`."""
    return np.lexsort((hashes, -scores))
