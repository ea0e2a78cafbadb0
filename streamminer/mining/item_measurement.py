"""Measure single items in closed bins. They need no basket boundaries, so each is one flat pass."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamminer.jit import jit_no_refcount
from streamminer.mining.bin_descriptors import (
    count_lines,
    describe_bins,
    get_items,
    get_offsets,
    get_utilities,
)
from streamminer.mining.python_lock import release_python_lock
from streamminer.mining.tulist import TUList
from streamminer.model.arrays import Codes, Ints


class ItemLines(NamedTuple):
    """The lines of selected items, in bin order. A row is an index into the selected codes."""

    sums: Ints
    """[bin, row, (baskets, utility, utility of largest magnitude)], plus a last row of zeros."""
    rows: Codes
    utilities: Ints


class CooccurrenceCounts(NamedTuple):
    """By item code, the sums over the baskets that contain a given itemset."""

    baskets: Codes
    utility: Ints
    """Empty unless `with_utility` was set."""
    line_count: int


def measure_items(bins: Sequence[TUList], codes: Codes | Ints, item_count: int) -> Ints:
    """Return [(baskets, utility), item, bin] for the distinct `codes`, all below `item_count`."""
    sums, descriptors = np.zeros((len(bins), len(codes) + 1, 2), np.int64), describe_bins(bins)
    row_by_code = build_row_lookup(codes, item_count)
    with release_python_lock(count_lines(descriptors)):
        _sum_item_lines(descriptors, row_by_code, sums)
    return sums[:, :-1].T


def select_item_lines(bins: Sequence[TUList], codes: Ints, item_count: int) -> ItemLines:
    """Return the lines and the per-bin sums of the distinct `codes`, all below `item_count`."""
    sums = np.zeros((len(bins), len(codes) + 1, 3), np.int64)
    descriptors = describe_bins(bins if len(codes) else ())
    row_by_code, capacity = build_row_lookup(codes, item_count), count_lines(descriptors)
    rows, utilities = np.empty(capacity, np.int32), np.empty(capacity, np.int64)
    with release_python_lock(capacity):
        end = _select_lines(descriptors, row_by_code, sums, rows, utilities)
    return ItemLines(sums, rows[:end], utilities[:end])


def count_item_baskets(bins: Sequence[TUList], item_count: int) -> Codes:
    """Return, by item code, the number of baskets in `bins` that contain the item."""
    baskets = np.zeros(item_count, np.int32)
    _count_items(describe_bins(bins), baskets)
    return baskets


def count_cooccurrences(
    bins: Sequence[TUList],
    itemset: Sequence[int] | Codes,
    item_count: int,
    *,
    with_utility: bool = False,
) -> CooccurrenceCounts:
    """Return every item's sums over the baskets that contain all the codes of `itemset`."""
    codes = np.array(itemset, np.int32)
    baskets, utility = np.zeros(item_count, np.int32), np.zeros(item_count * with_utility, np.int64)
    line_count = _sum_cooccurring_lines(describe_bins(bins), codes, baskets, utility)
    return CooccurrenceCounts(baskets, utility, line_count)


def build_row_lookup(codes: Codes | Ints, item_count: int) -> Codes:
    """Return each item code's index in `codes`, or `len(codes)` if it is absent."""
    row_by_code = np.empty(item_count, np.int32)
    row_by_code.fill(len(codes))
    row_by_code[codes] = np.arange(len(codes))
    return row_by_code


# The kernels cast indices to unsigned types, so that numba emits no wraparound checks.
@jit_no_refcount
def _count_items(descriptors: Ints, baskets: Codes) -> None:
    for bin_index in range(len(descriptors)):
        for item in get_items(descriptors[bin_index]):
            baskets[item] += 1


@jit_no_refcount
def _sum_item_lines(descriptors: Ints, row_by_code: Codes, sums: Ints) -> None:
    for bin_index in range(len(descriptors)):
        items, utilities = get_items(descriptors[bin_index]), get_utilities(descriptors[bin_index])
        for line in range(len(items)):
            row = np.uint32(row_by_code[items[line]])
            sums[bin_index, row, 0] += 1
            sums[bin_index, row, 1] += utilities[line]


@jit_no_refcount
def _select_lines(
    descriptors: Ints,
    row_by_code: Codes,
    all_sums: Ints,
    selected_rows: Codes,
    selected_utilities: Ints,
) -> int:
    """Write the selected lines' rows and utilities, and return their number."""
    end, unselected_row = 0, all_sums.shape[1] - 1
    for bin_index in range(len(descriptors)):
        items, utilities = get_items(descriptors[bin_index]), get_utilities(descriptors[bin_index])
        start, sums = end, all_sums[bin_index]
        for line in range(len(items)):  # Branch-free: the next line overwrites an unselected one.
            selected_rows[np.uint64(end)] = line
            end += row_by_code[items[line]] != unselected_row
        for index in range(np.uint64(start), np.uint64(end)):
            position = np.uint32(selected_rows[index])
            row, utility = np.uint32(row_by_code[items[position]]), utilities[position]
            selected_rows[index], selected_utilities[index] = row, utility
            sums[row, 0] += 1
            sums[row, 1] += utility
            extreme = sums[row, 2]
            is_larger = (abs(utility) > abs(extreme)) | (utility == abs(extreme))
            sums[row, 2] = utility if is_larger else extreme
    return end


@jit_no_refcount
def _sum_cooccurring_lines(descriptors: Ints, codes: Codes, baskets: Codes, utility: Ints) -> int:
    """Add the lines of the baskets that contain all `codes`, and return their number."""
    line_count, first_code = 0, codes[0]
    for bin_index in range(len(descriptors)):
        descriptor, basket = descriptors[bin_index], 0
        offsets, items = get_offsets(descriptor), get_items(descriptor)
        for line in range(len(items)):
            if items[line] != first_code:
                continue
            while offsets[basket + 1] <= line:
                basket += 1
            start, end = offsets[basket], offsets[basket + 1]
            contained_count = 1
            for index in range(1, len(codes)):
                for other_line in range(start, end):
                    contained_count += items[other_line] == codes[index]
            if contained_count == len(codes):
                for other_line in range(start, end):
                    baskets[items[other_line]] += 1
                    if len(utility):
                        utility[items[other_line]] += get_utilities(descriptor)[other_line]
                line_count += int(end - start)
    return line_count
