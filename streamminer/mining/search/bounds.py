"""The passes over a node's merged rows that bound its children, and write their rows.

The bound is the remaining utility (LTHUI Property 3), limited by `max_size`. In one row, a
descendant adds at most `free_item_count` of the lines that extend the child's, so its utility is at
most the child's plus that many largest gains, and at least the child's minus all their losses. In
a row that does not contain it, its utility is 0, so both bounds are clamped at 0.
"""

import numpy as np

from streamminer.jit.intrinsics import jit_llvm_inline, to_int64
from streamminer.mining.search.buffers import (
    MAX_UTILITY,
    IndexArray,
    Projections,
    RecordArray,
)

type TopGains = tuple[int, int, int, int]
"""The largest gains so far, in descending order. Slots that are not needed hold `MAX_UTILITY`."""
type GainLimit = tuple[int, int]
"""The slots of `TopGains` in use (2 or 4, or 0 to sum all gains), and the free item count."""

MAX_BOUNDED_ITEM_COUNT = 32
"""From this many free items on, selecting the largest gains costs more than it prunes."""


@jit_llvm_inline
def accumulate_cells(
    lines: Projections,
    rows: RecordArray,
    free_item_count: int,
    cells: RecordArray,
    last_cell_indices: IndexArray,
) -> int:
    """Fill the children's cells and `last_cell_indices`, and return the number of cells.

    The calls are inlined apart, so that each keeps only the steps that its constant needs.
    """
    if 0 < free_item_count <= 2:
        return _accumulate_cells(lines, rows, (2, free_item_count), cells, last_cell_indices)
    if 0 < free_item_count < MAX_BOUNDED_ITEM_COUNT:
        return _accumulate_cells(lines, rows, (4, free_item_count), cells, last_cell_indices)
    return _accumulate_cells(lines, rows, (0, free_item_count), cells, last_cell_indices)


@jit_llvm_inline
def distribute_occurrences(
    lines: Projections, rows: RecordArray, free_item_count: int, cursors: IndexArray
) -> None:
    """For each line of a child with a nonzero cursor, write a row of the lines before it."""
    if free_item_count <= 2:
        _distribute_occurrences(lines, rows, (2, free_item_count), cursors)
    elif free_item_count < MAX_BOUNDED_ITEM_COUNT:
        _distribute_occurrences(lines, rows, (4, free_item_count), cursors)
    else:
        _distribute_occurrences(lines, rows, (0, free_item_count), cursors)


@jit_llvm_inline
def _accumulate_cells(
    lines: Projections,
    rows: RecordArray,
    gain_limit: GainLimit,
    cells: RecordArray,
    last_cell_indices: IndexArray,
) -> int:
    """A row's first line has no extension to bound."""
    cell_count, segment, first_cell = 1, -1, 1
    for row_index in range(len(rows)):
        row = rows[np.uint64(row_index)]
        first_cell = cell_count if row["segment"] != segment else first_cell
        segment, start = to_int64(row["segment"]), to_int64(row["start"])
        top_gains, gains, all_gains, losses = _create_top_gains(gain_limit), 0, 0, 0
        cell_index, cell_count = _find_cell(
            cells, last_cell_indices, lines.items[np.uint64(start)], segment, first_cell, cell_count
        )
        baskets, prefix_utility = row["baskets"], row["prefix_utility"]
        utility = lines.utilities[np.uint64(start)]
        cells[cell_index]["baskets"] += baskets
        cells[cell_index]["utility"] += prefix_utility + utility
        for line in range(start + 1, to_int64(row["end"])):
            top_gains, gains = _insert_gain(top_gains, gains, utility, gain_limit)
            all_gains += max(utility, 0)
            losses -= min(utility, 0)
            item, utility = lines.items[np.uint64(line)], lines.utilities[np.uint64(line)]
            cell_index, cell_count = _find_cell(
                cells, last_cell_indices, item, segment, first_cell, cell_count
            )
            cell, child_utility = cells[cell_index], prefix_utility + utility
            bound = _limit_gains(top_gains, gains, all_gains, gain_limit)[0]
            cell["baskets"] += baskets
            cell["row_count"] += 1
            cell["utility"] += child_utility
            cell["bound"] += max(child_utility + bound, 0)
            if losses > child_utility:
                cell["loss_bound"] += losses - child_utility
    return cell_count


@jit_llvm_inline
def _find_cell(
    cells: RecordArray,
    last_cell_indices: IndexArray,
    item: int,
    segment: int,
    first_cell: int,
    cell_count: int,
) -> tuple[np.uint64, int]:
    """Return the index of the cell of `item` in `segment`, and the new `cell_count`.

    The segment's cells start at `first_cell`. The next free cell is prepared, used or not.
    """
    cell_index, free_cell = to_int64(last_cell_indices[item]), cells[np.uint64(cell_count)]
    free_cell["segment"], free_cell["previous"] = segment, cell_index
    is_new = to_int64(cell_index < first_cell)
    cell_index += (cell_count - cell_index) & -is_new
    last_cell_indices[item] = cell_index
    return np.uint64(cell_index), cell_count + is_new


@jit_llvm_inline
def _distribute_occurrences(
    lines: Projections, rows: RecordArray, gain_limit: GainLimit, cursors: IndexArray
) -> None:
    """The rows of the children with a zero cursor all go to row 0, which no node uses."""
    for row_index in range(len(rows)):
        row = rows[np.uint64(row_index)]
        start, prefix_utility = to_int64(row["start"]), row["prefix_utility"]
        segment, baskets = row["segment"], row["baskets"]
        utility = lines.utilities[np.uint64(start)]
        top_gains, gains, all_gains = _create_top_gains(gain_limit), 0, 0
        for line in range(start + 1, to_int64(row["end"])):
            top_gains, gains = _insert_gain(top_gains, gains, utility, gain_limit)
            all_gains += max(utility, 0)
            bound, min_gain = _limit_gains(top_gains, gains, all_gains, gain_limit)
            item, utility = lines.items[np.uint64(line)], lines.utilities[np.uint64(line)]
            cursor = cursors[item]
            cursors[item] = cursor + (cursor != 0)
            child_row = lines.rows[cursor]
            child_row["start"], child_row["end"] = start, line
            child_row["segment"], child_row["baskets"] = segment, baskets
            child_row["prefix_utility"] = prefix_utility + utility
            child_row["upper_bound"] = prefix_utility + utility + bound
            child_row["min_gain"] = min_gain


@jit_llvm_inline
def _create_top_gains(gain_limit: GainLimit) -> TopGains:
    free_item_count = gain_limit[1]
    return (
        MAX_UTILITY * (free_item_count < 4),
        MAX_UTILITY * (free_item_count < 3),
        MAX_UTILITY * (free_item_count < 2),
        0,
    )


@jit_llvm_inline
def _insert_gain(
    top_gains: TopGains, gains: int, utility: int, gain_limit: GainLimit
) -> tuple[TopGains, int]:
    """Return `top_gains` with `utility` inserted, and their new sum. `gains` is the old sum."""
    first, second, third, fourth = top_gains
    new_fourth = max(fourth, min(third, utility))
    new_gains = gains + max(utility - fourth, 0)
    if gain_limit[0] == 2:
        return (first, second, max(third, utility), new_fourth), new_gains
    new_second, new_third = max(second, min(first, utility)), max(third, min(second, utility))
    return (max(first, utility), new_second, new_third, new_fourth), new_gains


@jit_llvm_inline
def _limit_gains(
    top_gains: TopGains, gains: int, all_gains: int, gain_limit: GainLimit
) -> tuple[int, int]:
    """Return a bound on the gains that a descendant adds, and the smallest gain in that bound.

    `gains` is the sum of `top_gains`. No further gain is larger than the smallest of those.
    """
    (slot_count, free_item_count), min_gain = gain_limit, top_gains[3]
    if not slot_count:
        return all_gains, 0
    if slot_count == 2 or free_item_count <= slot_count:
        return gains, min_gain
    if min_gain >= MAX_UTILITY // MAX_BOUNDED_ITEM_COUNT:
        return all_gains, 0
    bound = gains + (free_item_count - slot_count) * min_gain
    return (all_gains, 0) if bound > all_gains else (bound, min_gain)
