"""The arrays that the search kernel works in.

The kernel allocates nothing and keeps all its state here. Python can therefore pause a search,
grow its buffers, raise its threshold, or copy half of it to another thread.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamminer.model.arrays import Codes, Ints

type RecordArray = NDArray[Any]
type IndexArray = NDArray[np.uint32]
"""Unsigned, so that compiled code has no check for negative indices."""

MAX_UTILITY = 2**62 - 1
"""Larger than any sum of utilities. Twice this value still fits in int64."""


def _create_record_dtype(uint32_fields: str, int64_fields: str) -> np.dtype[Any]:
    fields = [(name, np.uint32) for name in uint32_fields.split()]
    return np.dtype([*fields, *((name, np.int64) for name in int64_fields.split())], align=True)


ROW_DTYPE = _create_record_dtype("start end segment baskets", "prefix_utility upper_bound min_gain")
"""One or more equal baskets of a segment, projected on a node.

The lines from `start` to `end` can extend the node, whose own items have `prefix_utility`. They
are in descending rank, so the lines that can extend a line are those before it. `upper_bound` adds
the largest gains that fit within `max_size`. `min_gain` is the smallest of those gains, or 0 if
all gains fit."""

MERGED_ROW_DTYPE = _create_record_dtype("start end segment baskets", "prefix_utility hash")
"""The sum of a node's rows that have the same segment and children. `hash` identifies those."""

CELL_DTYPE = _create_record_dtype("segment previous row_count baskets", "utility bound loss_bound")
"""One child's sums in one segment. `previous` links the child's cells, and 0 ends the list. The
utility of any descendant of the child is in `[-loss_bound, bound]`."""

NODE_DTYPE = _create_record_dtype(
    "", "item size hash start_row end_row max_lines free_line free_row is_inherited"
)
"""An itemset on the stack. `item` is its last item, and its rows span at most `max_lines` lines.
`free_line` and `free_row` are the first positions that its ancestors do not use. With
`is_inherited`, its rows are in the stacks of the search from which it was split."""

SEGMENT_SUMS_DTYPE = _create_record_dtype("", "baskets bound")
ITEM_SUMS_DTYPE = _create_record_dtype("segment_count quota_count", "baskets bound")
"""An item's sums over all segments of a node. `bound` holds for every descendant that contains the
item, and `quota_count` is the number of segments whose bound meets the quota."""

MATCH_DTYPE = _create_record_dtype(
    "window segment_count first_segment last_segment", "hash utility baskets period_total"
)
"""An accepted itemset. The segment fields and `period_total` cover the segments that contain it."""

COUNTERS_DTYPE = _create_record_dtype(
    "",
    "window last_window node_count match_count work examined_count "
    "required_lines required_rows max_new_matches max_new_items",
)
"""The position of the search. The last four fields are the capacity that the next node needs."""


class TransactionDatabase(NamedTuple):
    """Concatenated TU-lists. A segment is a bin for trends, and a period for on-shelf itemsets."""

    segment_offsets: Ints
    """Segment `s` has the baskets from `segment_offsets[s]` to `segment_offsets[s + 1]`."""
    basket_offsets: Ints
    items: IndexArray
    utilities: Ints
    item_hashes: Ints


class SearchConstraints(NamedTuple):
    """The conditions for accepting an itemset in a window of `window_size` segments."""

    is_trend: bool
    window_size: int
    max_size: int
    min_baskets: int
    min_present_segments: int
    min_utility: int
    min_rising_numerator: int
    min_falling_numerator: int
    segment_quotas: Ints
    """`min_share` times each of `segment_totals`, rounded down."""
    segment_totals: Ints


class Projections(NamedTuple):
    """The lines and rows of the nodes along one path."""

    items: IndexArray
    utilities: Ints
    rows: RecordArray


class SearchStacks(NamedTuple):
    """The projections along the path to the current node, and the nodes left to visit."""

    own: Projections
    inherited: Projections
    """Shared with the search from which this one was split. Neither writes what the other reads."""
    nodes: RecordArray
    path: Codes
    item_ranks: Ints
    """By item code, a key for the order in which items extend an itemset."""
    counters: RecordArray
    work_by_window: Ints


class ScratchBuffers(NamedTuple):
    """Buffers for one visit. From `cells` on, they are zero between visits."""

    merged_rows: RecordArray
    """Numbered from 1, since 0 marks an empty slot in `hash_slots`."""
    hash_slots: IndexArray
    sort_entries: Ints
    touched_items: IndexArray
    examined_items: IndexArray
    children: IndexArray
    cells: RecordArray
    child_hashes: Ints
    """By item code, as are the arrays below: an odd hash for a child, and otherwise 0."""
    segment_sums: RecordArray
    item_sums: RecordArray
    item_gains: Ints
    item_cursors: IndexArray


class MatchBuffers(NamedTuple):
    """Accepted itemsets. `bins` and `bin_baskets` have columns only in a trend search."""

    offsets: Ints
    items: Codes
    records: RecordArray
    bins: Ints
    bin_baskets: Ints
