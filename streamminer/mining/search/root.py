"""The root of a window's search: its rows, the order of its items, and its sorted baskets."""

import math

import numpy as np

from streamminer.jit.intrinsics import jit_llvm_inline, to_int64
from streamminer.mining.search.buffers import (
    IndexArray,
    Projections,
    RecordArray,
    ScratchBuffers,
    SearchConstraints,
    TransactionDatabase,
)
from streamminer.model.arrays import Ints

SMALL_MAX_SIZE = 5
"""Up to this `max_size`, items are ordered by descending mean gain, otherwise mostly by support."""
LINES_PER_BLOCK = 8_192
"""Baskets are sorted in blocks of about this many kept lines, which fit in the CPU's cache."""


@jit_llvm_inline
def create_root_rows(
    database: TransactionDatabase,
    constraints: SearchConstraints,
    window: int,
    rows: RecordArray,
    item_gains: Ints,
) -> int:
    """Write a row for each basket of `window`, add up `item_gains`, and return the row count.

    An itemset's utility in a basket is at most the sum of the basket's gains (the transaction
    utility), and at most `max_size` times its largest gain.
    """
    offsets, row_count = database.basket_offsets, 0
    for segment in range(window, window + constraints.window_size):
        for basket in range(
            database.segment_offsets[segment], database.segment_offsets[segment + 1]
        ):
            start, end = offsets[np.uint64(basket)], offsets[np.uint64(basket + 1)]
            gains = max_gain = 0
            for line in range(start, end):
                gain = max(database.utilities[np.uint64(line)], 0)
                item_gains[database.items[np.uint64(line)]] += gain
                gains += gain
                max_gain = max(max_gain, gain)
            if constraints.max_size <= SMALL_MAX_SIZE and max_gain < 1 << 60:
                gains = min(gains, max_gain * constraints.max_size)
            row = rows[np.uint64(row_count)]
            row["start"], row["end"], row["segment"], row["baskets"] = start, end, segment, 1
            row["upper_bound"], row["min_gain"] = gains, 0
            row_count += 1
    return row_count


@jit_llvm_inline
def rank_items(
    children: IndexArray, max_size: int, scratch: ScratchBuffers, item_ranks: Ints
) -> None:
    """Write the sort key of each of `children` to `item_ranks`. The lowest is added first.

    Ascending support gives short rows that merge well. An item with a high gain raises the bounds
    of all the items before it, so the gain has a small weight too, and items that only lose come
    last. With a small `max_size`, the bounds matter most, and the gain alone decides.
    """
    for item in children:
        basket_count = to_int64(scratch.item_cursors[item])
        mean_gain = scratch.item_gains[item] // basket_count
        if max_size <= SMALL_MAX_SIZE:
            item_ranks[item] = -mean_gain
        else:
            # Square roots are correctly rounded, so the order is the same on every machine.
            weight = math.sqrt(math.sqrt(math.sqrt(mean_gain + 1e-8)))
            item_ranks[item] = int((basket_count << 20) / weight)


@jit_llvm_inline
def project_root(
    database: TransactionDatabase,
    baskets: RecordArray,
    children: IndexArray,
    target: Projections,
    scratch: ScratchBuffers,
) -> tuple[int, int]:
    """`project_and_merge` for the root: copy the lines of `children`, in the order of `children`.

    Two counting sorts, by item and then by basket, order a block of baskets in linear time. An
    entry holds a row's index in its high half and a line's index in its low half.
    """
    entries, item_cursors = scratch.sort_entries, scratch.item_cursors
    block_size = max(LINES_PER_BLOCK, 4 * len(children))
    basket_index = row_count = line_count = 0
    while basket_index < len(baskets):
        for item in children:
            item_cursors[item] = 0
        entry_count = 0
        while basket_index < len(baskets) and entry_count < block_size:
            basket, row = baskets[np.uint64(basket_index)], scratch.merged_rows[row_count + 1]
            row["start"] = row["end"] = line_count + entry_count
            row["segment"], row["baskets"], row["prefix_utility"] = basket["segment"], 1, 0
            first_entry = entry_count
            for line in range(to_int64(basket["start"]), to_int64(basket["end"])):
                entries[np.uint64(entry_count)] = (row_count + 1) << 32 | line
                entry_count += scratch.child_hashes[database.items[np.uint64(line)]] & 1
            row_count += entry_count > first_entry
            basket_index += 1

        for index in range(entry_count):
            item_cursors[database.items[np.uint64(entries[np.uint64(index)] & 0xFFFFFFFF)]] += 1
        offset = entry_count
        for item in children:
            offset, item_cursors[item] = offset + to_int64(item_cursors[item]), offset
        for index in range(entry_count):
            entry = entries[np.uint64(index)]
            item = database.items[np.uint64(entry & 0xFFFFFFFF)]
            position = item_cursors[item]
            entries[position], item_cursors[item] = entry, position + 1
        for index in range(entry_count, 2 * entry_count):
            entry = entries[np.uint64(index)]
            row, source = scratch.merged_rows[np.uint64(entry >> 32)], np.uint64(entry & 0xFFFFFFFF)
            position = row["end"]
            row["end"] = position + 1
            target.items[position] = database.items[source]
            target.utilities[position] = database.utilities[source]
        line_count += entry_count
    return row_count, line_count
