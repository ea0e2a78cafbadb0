"""The search kernel: a depth-first traversal of the set-enumeration tree of itemsets.

A node is an itemset, with one row for each basket that contains it. A visit has five steps:

1. `prune_items` selects the node's children by a cheap upper bound.
2. `project_and_merge` copies the rows with only those items, and merges equal rows.
3. `accumulate_cells` sums each child's utility and bounds per segment, in one pass.
4. A predicate evaluates those sums, and `_write_match` outputs the accepted children.
5. `distribute_occurrences` writes the rows of each child that is to be extended.
"""

from typing import Any

import numpy as np

from streamminer.jit import jit_no_refcount
from streamminer.jit.intrinsics import jit_llvm_inline, optimize_for_size
from streamminer.mining.search.bounds import accumulate_cells, distribute_occurrences
from streamminer.mining.search.buffers import (
    IndexArray,
    MatchBuffers,
    Projections,
    RecordArray,
    ScratchBuffers,
    SearchConstraints,
    SearchStacks,
    TransactionDatabase,
)
from streamminer.mining.search.predicates import evaluate_onshelf, evaluate_trend
from streamminer.mining.search.projection import project_and_merge, prune_items, sort_items
from streamminer.mining.search.root import create_root_rows, project_root, rank_items

WORK_PER_MATCH = 150
"""A match costs about its size in bytes, so that `limits.work` also bounds memory."""


@jit_no_refcount
def visit_nodes(
    database: TransactionDatabase,
    constraints: SearchConstraints,
    stacks: SearchStacks,
    scratch: ScratchBuffers,
    output: MatchBuffers,
    max_work: int,
    max_matches: int,
) -> bool:
    """Visit nodes until none is left, or the counters reach `max_work` or `max_matches`.

    Return False if the next node needs larger buffers; `stacks.counters` then has the required
    sizes. Work is counted in lines read and written, so it is the same on every machine.
    """
    optimize_for_size()
    counters = stacks.counters[0]
    while counters["work"] < max_work and counters["match_count"] < max_matches:
        if not counters["node_count"]:
            if counters["window"] == counters["last_window"]:
                break
            counters["window"] += 1
            _push_root(database, constraints, stacks)
        node = stacks.nodes[counters["node_count"] - 1]
        if not _has_capacity(stacks, output, node):
            return False
        counters["node_count"] -= 1

        is_root, source = (
            node["size"] == 0,
            stacks.inherited if node["is_inherited"] else stacks.own,
        )
        if is_root:
            source = Projections(database.items, database.utilities, source.rows)
            node["end_row"] = create_root_rows(
                database, constraints, counters["window"], source.rows, scratch.item_gains
            )
        rows = source.rows[node["start_row"] : node["end_row"]]
        child_count, examined_count, node_work = prune_items(
            source.items, source.utilities, rows, constraints, database.item_hashes, scratch
        )
        children = scratch.children[:child_count]
        if is_root:  # The root's scan is not charged to the window, so some threshold always fits.
            counters["work"] += node_work
            node_work = 0
            rank_items(children, constraints.max_size, scratch, stacks.item_ranks)
            for index in range(examined_count):
                scratch.item_gains[scratch.examined_items[index]] = 0
        if child_count:
            sort_items(children, stacks.item_ranks, database.item_hashes)
            if is_root:
                row_count, free_line = project_root(database, rows, children, stacks.own, scratch)
            else:
                stacks.path[node["size"] - 1] = node["item"]
                row_count, free_line = project_and_merge(
                    source, rows, stacks.own, node["free_line"], scratch
                )
            node_work = 2 * node_work + 4 * (free_line - node["free_line"])
            node_work += _expand_node(
                database, constraints, stacks, scratch, output, node, children, row_count, free_line
            )
        counters["examined_count"] += examined_count
        counters["work"] += node_work
        stacks.work_by_window[counters["window"]] += node_work
    return True


@jit_llvm_inline
def _push_root(
    database: TransactionDatabase, constraints: SearchConstraints, stacks: SearchStacks
) -> None:
    """Push the empty itemset of the current window. Its visit writes its rows."""
    counters, root = stacks.counters[0], stacks.nodes[0]
    start_basket = database.segment_offsets[counters["window"]]
    end_basket = database.segment_offsets[counters["window"] + constraints.window_size]
    root["size"] = root["hash"] = root["is_inherited"] = 0
    root["start_row"] = root["end_row"] = root["free_line"] = root["free_row"] = 0
    root["max_lines"] = database.basket_offsets[end_basket] - database.basket_offsets[start_basket]
    counters["node_count"] = 1


@jit_llvm_inline
def _has_capacity(stacks: SearchStacks, output: MatchBuffers, node: Any) -> bool:
    counters = stacks.counters[0]
    max_children = min(node["max_lines"], len(stacks.item_ranks))
    counters["required_lines"] = node["free_line"] + node["max_lines"] + 1
    counters["required_rows"] = node["free_row"] + node["max_lines"] + 1
    counters["max_new_matches"] = max_children
    counters["max_new_items"] = max_children * (node["size"] + 1)
    return bool(
        counters["required_lines"] <= len(stacks.own.items)
        and counters["required_rows"] <= len(stacks.own.rows)
        and counters["node_count"] + max_children <= len(stacks.nodes)
        and counters["match_count"] + max_children
        <= min(len(output.offsets) - 1, len(output.records), len(output.bins))
        and output.offsets[counters["match_count"]] + counters["max_new_items"] <= len(output.items)
    )


@jit_llvm_inline
def _expand_node(
    database: TransactionDatabase,
    constraints: SearchConstraints,
    stacks: SearchStacks,
    scratch: ScratchBuffers,
    output: MatchBuffers,
    node: Any,
    children: IndexArray,
    row_count: int,
    free_line: int,
) -> int:
    """Run steps 3 to 5, and return the work charged for matches. A child overwrites `node`."""
    counters = stacks.counters[0]
    cursors = scratch.item_cursors
    merged_rows = scratch.merged_rows[1 : row_count + 1]
    size, itemset_hash, line_count = node["size"] + 1, node["hash"], free_line - node["free_line"]
    free_item_count = constraints.max_size - size
    free_row = node["free_row"] + 1
    first_child_index = counters["node_count"]
    work = 0
    for item in children:
        cursors[item] = 0
    cell_count = accumulate_cells(stacks.own, merged_rows, free_item_count, scratch.cells, cursors)

    # The lowest rank is pushed last and visited next. Its subtree tends to have the highest scores,
    # so a top-k search raises its threshold early.
    for item in children:
        cell_index, cursors[item], scratch.child_hashes[item] = cursors[item], 0, 0
        if constraints.is_trend:
            accept, extend = evaluate_trend(
                constraints, scratch.cells, cell_index, counters["window"]
            )
        else:
            accept, extend = evaluate_onshelf(constraints, scratch.cells, cell_index)
        if accept:
            stacks.path[size - 1] = item
            _write_match(
                constraints,
                stacks,
                scratch.cells,
                cell_index,
                output,
                size,
                itemset_hash ^ database.item_hashes[item],
            )
            work += WORK_PER_MATCH + 8 * size + 16 * output.bins.shape[1]
        child_row_count = (
            _count_rows(scratch.cells, cell_index) if extend and free_item_count else 0
        )
        if child_row_count:
            child = stacks.nodes[counters["node_count"]]
            counters["node_count"] += 1
            child["item"] = item
            child["size"] = size
            child["hash"] = itemset_hash ^ database.item_hashes[item]
            child["start_row"] = free_row
            child["end_row"] = free_row + child_row_count
            child["max_lines"] = line_count
            child["is_inherited"] = 0
            cursors[item] = free_row
            free_row += child_row_count

    for index in range(cell_count):
        cell = scratch.cells[np.uint64(index)]
        cell["segment"] = cell["previous"] = cell["row_count"] = cell["baskets"] = 0
        cell["utility"] = cell["bound"] = cell["loss_bound"] = 0

    if counters["node_count"] > first_child_index:
        distribute_occurrences(stacks.own, merged_rows, free_item_count, cursors)
        for child in stacks.nodes[first_child_index : counters["node_count"]]:
            child["free_line"], child["free_row"] = free_line, free_row
            cursors[child["item"]] = 0
    return work


@jit_llvm_inline
def _count_rows(cells: RecordArray, cell_index: int) -> int:
    row_count = 0
    while cell_index:
        row_count += cells[cell_index]["row_count"]
        cell_index = cells[cell_index]["previous"]
    return row_count


@jit_llvm_inline
def _write_match(
    constraints: SearchConstraints,
    stacks: SearchStacks,
    cells: RecordArray,
    cell_index: int,
    output: MatchBuffers,
    size: int,
    itemset_hash: int,
) -> None:
    counters = stacks.counters[0]
    match_index, window = np.uint32(counters["match_count"]), counters["window"]
    counters["match_count"] += 1
    start = output.offsets[match_index]
    for index in range(size):
        output.items[np.uint64(start + index)] = stacks.path[index]
    output.offsets[match_index + 1] = start + size

    for index in range(output.bins.shape[1]):
        output.bins[match_index, index] = output.bin_baskets[match_index, index] = 0
    record = output.records[match_index]
    record["window"] = window
    record["hash"] = itemset_hash
    record["last_segment"] = cells[cell_index]["segment"]
    record["segment_count"] = record["utility"] = record["baskets"] = record["period_total"] = 0
    while cell_index:
        cell = cells[cell_index]
        record["first_segment"] = segment = cell["segment"]
        record["segment_count"] += 1
        record["utility"] += cell["utility"]
        record["baskets"] += cell["baskets"]
        record["period_total"] += constraints.segment_totals[segment]
        if constraints.is_trend:
            output.bins[match_index, segment - window] = cell["utility"]
            output.bin_baskets[match_index, segment - window] = cell["baskets"]
        cell_index = cell["previous"]
