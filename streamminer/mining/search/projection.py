"""Item pruning, database projection and row merging for one search node.

Rows are a few lines long, and a branch that depends on a line is mispredicted too often. The loops
over lines therefore write every line, and advance their cursor by 0 or 1.
"""

import numpy as np

from streamminer.jit.intrinsics import jit_llvm_inline, prefetch, to_int64
from streamminer.mining.search.buffers import (
    MAX_UTILITY,
    IndexArray,
    Projections,
    RecordArray,
    ScratchBuffers,
    SearchConstraints,
)
from streamminer.model.arrays import Ints

PREFETCH_DISTANCE = 8
"""The number of rows by which the prefetch of a row's lines precedes their use."""


@jit_llvm_inline
def prune_items(
    items: IndexArray,
    utilities: Ints,
    rows: RecordArray,
    constraints: SearchConstraints,
    item_hashes: Ints,
    scratch: ScratchBuffers,
) -> tuple[int, int, int]:
    """Write the items that a match can contain to `scratch.children`.

    Return the number of children, the number of items examined, and the work.

    Segment and basket counts are anti-monotone. The utility bound is the TWU (LTHUI Property 1,
    FOSHU Property 4), local to the node. In one row, an itemset with the item has at most the
    row's `upper_bound`, minus the amount by which the item is below the `min_gain` that it would
    displace. In a row that does not contain the itemset its utility is 0, so each row's bound is
    clamped at 0, which keeps it valid with negative utilities.
    """
    segment_sums, item_sums = scratch.segment_sums, scratch.item_sums
    touched_items, examined_items = scratch.touched_items, scratch.examined_items
    # If no condition reads the sums of a single segment, all rows are summed as one.
    is_segmented = not constraints.is_trend or constraints.min_present_segments > 1
    prefetch_end = len(rows) - PREFETCH_DISTANCE
    row_index = examined_count = work = 0
    while row_index < len(rows):
        segment, touched_count = rows[np.uint64(row_index)]["segment"], 0
        last_segment = to_int64(segment) if is_segmented else MAX_UTILITY
        while row_index < len(rows) and rows[np.uint64(row_index)]["segment"] <= last_segment:
            if row_index < prefetch_end:
                next_start = rows[np.uint64(row_index + PREFETCH_DISTANCE)]["start"]
                prefetch(items, next_start)
                prefetch(utilities, next_start)
            row = rows[np.uint64(row_index)]
            baskets, upper_bound = to_int64(row["baskets"]), row["upper_bound"]
            displaced_bound = upper_bound - row["min_gain"]
            start, end = to_int64(row["start"]), to_int64(row["end"])
            for line in range(start, end):
                item = items[np.uint64(line)]
                bound = max(min(upper_bound, displaced_bound + utilities[np.uint64(line)]), 0)
                segment_sum = segment_sums[item]
                basket_count = segment_sum["baskets"]
                segment_sum["baskets"] = basket_count + baskets
                segment_sum["bound"] += bound
                touched_items[np.uint64(touched_count)] = item
                touched_count += basket_count == 0
            work += end - start + 4
            row_index += 1
        quota = constraints.segment_quotas[segment]
        for index in range(touched_count):
            item = touched_items[np.uint64(index)]
            segment_sum, item_sum = segment_sums[item], item_sums[item]
            examined_items[np.uint64(examined_count)] = item
            examined_count += item_sum["segment_count"] == 0
            item_sum["segment_count"] += 1
            item_sum["quota_count"] += segment_sum["bound"] >= quota
            item_sum["baskets"] += segment_sum["baskets"]
            item_sum["bound"] += segment_sum["bound"]
            segment_sum["baskets"] = segment_sum["bound"] = 0
        work += touched_count
    return _select_children(constraints, item_hashes, scratch, examined_count), examined_count, work


@jit_llvm_inline
def _select_children(
    constraints: SearchConstraints, item_hashes: Ints, scratch: ScratchBuffers, examined_count: int
) -> int:
    """Apply the thresholds to `scratch.item_sums`, and clear it. Return the number of children.

    `scratch.item_cursors` receives each child's basket count.
    """
    child_count = 0
    for index in range(examined_count):
        item = scratch.examined_items[np.uint64(index)]
        item_sum = scratch.item_sums[item]
        is_kept = to_int64(
            (item_sum["segment_count"] >= constraints.min_present_segments)
            & (item_sum["baskets"] >= constraints.min_baskets)
            & (item_sum["bound"] >= constraints.min_utility)
            & (item_sum["quota_count"] > 0)
        )
        scratch.child_hashes[item] = (item_hashes[item] | 1) & -is_kept
        scratch.item_cursors[item] = item_sum["baskets"] & -is_kept
        scratch.children[np.uint64(child_count)] = item
        child_count += is_kept
        item_sum["segment_count"] = item_sum["quota_count"] = 0
        item_sum["baskets"] = item_sum["bound"] = 0
    return child_count


@jit_llvm_inline
def project_and_merge(
    source: Projections,
    rows: RecordArray,
    target: Projections,
    free_line: int,
    scratch: ScratchBuffers,
) -> tuple[int, int]:
    """Copy the children's lines into `scratch.merged_rows`; return the row count and the end line.

    Transaction merging, as in EFIM: rows of one segment with the same items contain the same
    itemsets, and utility is additive, so their sum gives the same results.
    """
    items, utilities = target.items, target.utilities
    hash_slots, merged_rows = scratch.hash_slots, scratch.merged_rows
    slot_mask = 15
    while slot_mask < 4 * len(rows):
        slot_mask = 2 * slot_mask + 1
    for index in range(slot_mask + 1):
        hash_slots[np.uint64(index)] = 0
    row_count, start = 0, free_line
    for row_index in range(len(rows)):
        row = rows[np.uint64(row_index)]
        end, row_hash = start, to_int64(row["segment"]) * 0x3C6EF372
        for line in range(to_int64(row["start"]), to_int64(row["end"])):
            item, utility = source.items[np.uint64(line)], source.utilities[np.uint64(line)]
            child_hash = scratch.child_hashes[item]
            items[np.uint64(end)], utilities[np.uint64(end)] = item, utility
            row_hash ^= child_hash
            end += child_hash & 1
        if end == start:
            continue
        slot = np.uint64((row_hash >> 1) & slot_mask)
        while hash_slots[slot] and merged_rows[hash_slots[slot]]["hash"] != row_hash:
            slot = np.uint64((to_int64(slot) + 1) & slot_mask)
        if hash_slots[slot]:
            equal_row = merged_rows[hash_slots[slot]]
            equal_row["baskets"] += row["baskets"]
            equal_row["prefix_utility"] += row["prefix_utility"]
            equal_start = to_int64(equal_row["start"])
            for line in range(start, end):
                utilities[np.uint64(equal_start + line - start)] += utilities[np.uint64(line)]
        else:
            row_count += 1
            hash_slots[slot] = row_count
            new_row = merged_rows[np.uint64(row_count)]
            new_row["start"], new_row["end"], new_row["segment"] = start, end, row["segment"]
            new_row["baskets"], new_row["prefix_utility"] = row["baskets"], row["prefix_utility"]
            new_row["hash"] = row_hash
            start = end
    return row_count, start


@jit_llvm_inline
def sort_items(items: IndexArray, ranks: Ints, item_hashes: Ints) -> None:
    """Shell-sort `items` by descending rank and hash: independent of codes and basket order."""
    gap = 1
    while gap < len(items) // 9:
        gap = 3 * gap + 1
    while gap:
        for unsorted_index in range(gap, len(items)):
            item, index = items[np.uint64(unsorted_index)], unsorted_index
            rank, item_hash = ranks[item], item_hashes[item]
            while index >= gap:
                other_item = items[np.uint64(index - gap)]
                if (ranks[other_item] > rank) | (
                    (ranks[other_item] == rank) & (item_hashes[other_item] >= item_hash)
                ):
                    break
                items[np.uint64(index)] = other_item
                index -= gap
            items[np.uint64(index)] = item
        gap //= 3
