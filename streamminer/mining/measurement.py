"""Measure given itemsets in closed bins, with no search and no threshold.

Baskets are read in blocks of 64. Each item has a bit mask of the block's baskets that contain it,
so an itemset is tested once per block. No sum of integers depends on the order of the baskets.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamminer.jit import jit_no_refcount
from streamminer.jit.intrinsics import count_bits, find_lowest_bit, jit_llvm_inline
from streamminer.mining.bin_descriptors import (
    BASKET_COUNT,
    LINE_COUNT,
    describe_bins,
    get_items,
    get_offsets,
    get_utilities,
)
from streamminer.mining.cancellation import CancellationToken
from streamminer.mining.python_lock import release_python_lock
from streamminer.mining.result_tables import Itemsets, as_kernel_array
from streamminer.mining.tulist import Period, TUList
from streamminer.model.arrays import Codes, Floats, Hashes, Ints

_WORK_PER_SLICE = 20_000_000
"""The lines read and the baskets summed between two checks for cancellation."""
_MIN_DENSE_BASKETS = 8
"""From this many of a block's baskets on, a masked vector sum is faster than visiting each."""
_POPULARITY_SAMPLE_LINES = 5_000
_BLOCK_SIZE = 64
_BASKETS, _UTILITY = range(2)
_LINE_COUNT, _SQUARED_UTILITY, _EXTREME_UTILITY = range(3)


class ItemsetMeasurements(NamedTuple):
    """Both arrays are [itemset, bin]."""

    utility: Ints
    baskets: Ints


class BasketMeasurements(NamedTuple):
    """Sums over the baskets that contain each itemset. All arrays are [itemset, bin]."""

    baskets: Ints
    line_count: Floats
    """All the lines of those baskets."""
    squared_utility: Floats
    extreme_utility: Ints
    """The single-basket utility of largest magnitude."""


def count_itemset_baskets(
    bins: Sequence[TUList], itemsets: Itemsets, cancellation_token: CancellationToken | None = None
) -> Ints:
    """Return the number of baskets, as [itemset, bin]. It is faster than `measure_itemsets`."""
    sums, _ = _scan_bins(bins, itemsets, 1, 0, cancellation_token)
    baskets: Ints = sums[_BASKETS].T
    return baskets


def measure_itemsets(
    bins: Sequence[TUList], itemsets: Itemsets, cancellation_token: CancellationToken | None = None
) -> ItemsetMeasurements:
    """Return the utility and the basket count of each of `itemsets` in each of `bins`."""
    sums, _ = _scan_bins(bins, itemsets, 2, 0, cancellation_token)
    return ItemsetMeasurements(sums[_UTILITY].T, sums[_BASKETS].T)


def measure_baskets(
    bins: Sequence[TUList], itemsets: Itemsets, cancellation_token: CancellationToken | None = None
) -> BasketMeasurements:
    """Return the size and the spread of the baskets of each of `itemsets` in each of `bins`."""
    sums, details = _scan_bins(bins, itemsets, 2, 3, cancellation_token)
    return BasketMeasurements(
        sums[_BASKETS].T,
        details[_LINE_COUNT].T,
        details[_SQUARED_UTILITY].T,
        details[_EXTREME_UTILITY].T.astype(np.int64),
    )


def sum_by_period(values: Ints, periods: Sequence[Period], axis: int = -1) -> Ints:
    """Reduce `axis` of `values` from one entry per bin of `periods` to one per period."""
    if not periods:
        return values
    starts = np.cumsum([0, *(len(period.bins) for period in periods[:-1])])
    return np.add.reduceat(values, starts, axis=axis)


class _ItemsetIndex(NamedTuple):
    """The itemsets, with each distinct item as a row. Row 0 stands for all other items."""

    offsets: Ints
    member_rows: Codes
    row_by_code: Codes
    """All codes beyond it share its last entry."""
    list_heads: Codes
    """Per row, the first itemset whose rarest item it is, numbered from 1."""
    list_links: Codes
    """Per itemset, the next one in the same list, or 0."""


class _BlockBuffers(NamedTuple):
    is_basket_start: Codes
    """Per line of the block. It is all zeros between blocks, and so is `masks`."""
    selected_lines: Hashes
    masks: Hashes
    present_rows: Codes
    utilities: Ints
    """[row, basket of the block]. Only the cells in `masks` are valid."""


def _scan_bins(
    bins: Sequence[TUList],
    itemsets: Itemsets,
    sum_count: int,
    detail_count: int,
    cancellation_token: CancellationToken | None,
) -> tuple[Ints, Floats]:
    """Return the first `sum_count` sums and `detail_count` details, as [field, bin, itemset]."""
    itemset_count = len(itemsets.offsets) - 1
    sums = np.zeros((sum_count, len(bins), itemset_count), np.int64)
    details = np.zeros((detail_count, len(bins), itemset_count))
    if not sums.size:
        return sums, details
    descriptors, members = describe_bins(bins), as_kernel_array(itemsets.items, np.int32)
    line_counts, code_count = descriptors[:, LINE_COUNT].tolist(), int(members.max()) + 2
    max_line_count = max(line_counts)
    index = _ItemsetIndex(
        as_kernel_array(itemsets.offsets, np.int64),
        np.empty(len(members), np.uint32),
        np.zeros(code_count, np.uint32),
        np.zeros(code_count, np.uint32),
        np.empty(itemset_count, np.uint32),
    )
    sample = descriptors[line_counts.index(max_line_count)]
    row_count = _fill_index(members, sample, np.zeros(code_count, np.uint32), index)
    buffers = _BlockBuffers(
        np.zeros(max_line_count + 1, np.uint8),
        np.empty(max_line_count + 1, np.uint64),
        np.zeros(row_count, np.uint64),
        np.empty(row_count, np.uint32),
        np.empty((row_count, _BLOCK_SIZE), np.int64),
    )
    bin_index = basket = 0
    with release_python_lock(2 * sum(line_counts)):
        while bin_index < len(bins):
            if cancellation_token:
                cancellation_token.raise_if_cancelled()
            bin_index, basket = _scan_slice(
                descriptors, bin_index, basket, index, buffers, sums, details
            )
    return sums, details


@jit_no_refcount
def _fill_index(members: Codes, sample: Ints, popularity: Codes, index: _ItemsetIndex) -> int:
    """Fill `index`, with the items' popularity in the bin `sample`. Return the number of rows."""
    items, row_count = get_items(sample), 1
    for line in range(min(len(items), _POPULARITY_SAMPLE_LINES)):
        popularity[min(items[line], np.uint32(len(popularity) - 1))] += 1
    for itemset in range(len(index.list_links)):
        rarest = members[index.offsets[itemset]]
        for position in range(index.offsets[itemset], index.offsets[itemset + 1]):
            code = members[position]
            if not index.row_by_code[code]:
                index.row_by_code[code] = row_count
                row_count += 1
            index.member_rows[position] = index.row_by_code[code]
            if popularity[code] < popularity[rarest]:
                rarest = code
        index.list_links[itemset] = index.list_heads[index.row_by_code[rarest]]
        index.list_heads[index.row_by_code[rarest]] = itemset + 1
    return row_count


@jit_no_refcount
def _scan_slice(
    descriptors: Ints,
    bin_index: int,
    basket: int,
    index: _ItemsetIndex,
    buffers: _BlockBuffers,
    sums: Ints,
    details: Floats,
) -> tuple[int, int]:
    """Add one slice of blocks, from `basket` of `bin_index` on. Return where the next starts.

    A basket that contains an itemset contains its rarest item, so only the lists of the block's
    own items are tested.
    """
    work = 0
    while bin_index < len(descriptors) and work < _WORK_PER_SLICE:
        descriptor = descriptors[bin_index]
        offsets = get_offsets(descriptor)[basket : basket + _BLOCK_SIZE + 1]
        present_count = _read_block(descriptor, offsets, index.row_by_code, buffers)
        work += offsets[-1] - offsets[0]
        for position in range(present_count):
            link = index.list_heads[buffers.present_rows[position]]
            while link:
                itemset = np.uint32(link - 1)
                link = index.list_links[itemset]
                work += 1 + _add_itemset(
                    index, itemset, offsets, buffers, sums[:, bin_index], details[:, bin_index]
                )
        for position in range(present_count):
            buffers.masks[buffers.present_rows[position]] = 0
        basket += _BLOCK_SIZE
        if basket >= descriptor[BASKET_COUNT]:
            bin_index, basket = bin_index + 1, 0
    return bin_index, basket


@jit_llvm_inline
def _read_block(descriptor: Ints, offsets: Ints, row_by_code: Codes, buffers: _BlockBuffers) -> int:
    """Fill `buffers` with the baskets at `offsets`, and return the number of `present_rows`.

    The loops have no branches: the next entry overwrites one that is not selected.
    """
    items = get_items(descriptor)[offsets[0] : offsets[-1]]
    utilities = get_utilities(descriptor)[offsets[0] : offsets[-1]]
    is_basket_start, selected_lines, masks, present_rows, _ = buffers
    one, block_size = np.uint64(1), np.uint64(_BLOCK_SIZE)
    for offset in offsets[1:]:
        is_basket_start[np.uint64(offset - offsets[0])] = 1
    other_code, basket, selected_count = np.uint32(len(row_by_code) - 1), np.uint64(0), np.uint64(0)
    for line in range(np.uint64(len(items))):
        basket += np.uint64(is_basket_start[line])
        selected_lines[selected_count] = np.uint64(line) * block_size + basket
        selected_count += np.uint64(row_by_code[min(items[line], other_code)] != 0)
    for offset in offsets[1:]:
        is_basket_start[np.uint64(offset - offsets[0])] = 0
    present_count = 0
    for selected in selected_lines[:selected_count]:
        line, basket = selected // block_size, selected % block_size
        row = row_by_code[items[line]]
        present_rows[np.uint64(present_count)] = row
        present_count += not masks[row]
        masks[row] |= one << basket
        buffers.utilities[row, basket] = utilities[line]
    return present_count


@jit_llvm_inline
def _add_itemset(
    index: _ItemsetIndex,
    itemset: np.uint32,
    offsets: Ints,
    buffers: _BlockBuffers,
    sums: Ints,
    details: Floats,
) -> int:
    """Add the block's baskets that contain `itemset` to [field, itemset]. Return their number."""
    start, end = np.uint64(index.offsets[itemset]), np.uint64(index.offsets[itemset + 1])
    mask = ~np.uint64(0)
    for member in range(start, end):
        mask &= buffers.masks[index.member_rows[member]]
    basket_count = count_bits(mask)
    sums[_BASKETS, itemset] += basket_count
    if basket_count >= _MIN_DENSE_BASKETS and len(sums) > _UTILITY and not len(details):
        utility = 0
        for member in range(start, end):
            row = index.member_rows[member]
            for lane in range(_BLOCK_SIZE):
                is_set = (mask >> np.uint64(lane)) & np.uint64(1)
                utility += buffers.utilities[row, lane] if is_set else 0
        sums[_UTILITY, itemset] += utility
        return basket_count
    while mask and len(sums) > _UTILITY:
        basket, utility = find_lowest_bit(mask), 0
        mask &= mask - np.uint64(1)
        for member in range(start, end):
            utility += buffers.utilities[index.member_rows[member], basket]
        sums[_UTILITY, itemset] += utility
        if len(details):
            details[_LINE_COUNT, itemset] += offsets[basket + np.uint64(1)] - offsets[basket]
            details[_SQUARED_UTILITY, itemset] += float(utility) * utility
            extreme = abs(details[_EXTREME_UTILITY, itemset])
            if abs(utility) > extreme or utility == extreme:
                details[_EXTREME_UTILITY, itemset] = utility
    return basket_count
