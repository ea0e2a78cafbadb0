"""Select the closed itemsets of a result: those with no superset in the same baskets.

A superset's baskets are among its subset's, so equal basket counts mean equal baskets, and the
sales need not be read again.
"""

import numpy as np

from streamminer.jit import jit_cached, jit_no_refcount
from streamminer.mining.result_tables import Itemsets, as_kernel_array
from streamminer.model.arrays import Bools, Codes, Ints


def find_closed_rows(itemsets: Itemsets, *group_keys: Ints) -> Bools:
    """Return whether each itemset has no proper superset with equal values in all `group_keys`.

    >>> itemsets = Itemsets(np.array([0, 1, 2, 4]), np.array([0, 1, 0, 1], np.int32))
    >>> find_closed_rows(itemsets, np.array([5, 9, 5])).tolist()
    [False, True, True]
    """
    offsets = as_kernel_array(itemsets.offsets, np.int64)
    items, sizes = as_kernel_array(itemsets.items, np.int32), np.diff(offsets)
    is_closed = np.ones(len(sizes), np.bool_)
    if len(sizes) > 1:
        order = np.lexsort((-sizes, *group_keys))
        is_boundary = np.any([np.diff(key[order]) != 0 for key in group_keys], axis=0)
        group_offsets = np.concatenate([[0], np.flatnonzero(is_boundary) + 1, [len(order)]])
        _mark_subsets(offsets, items, order, group_offsets, int(items.max()) + 1, is_closed)
    return is_closed


@jit_cached
def _mark_subsets(
    offsets: Ints, items: Codes, order: Ints, group_offsets: Ints, item_count: int, is_closed: Bools
) -> None:
    """Clear `is_closed` for each subset. `order` has each group's largest itemsets first.

    An inverted index has a linked list for each item, of the group's larger closed itemsets. A node
    is an index into `items` plus 1.
    """
    heads, lengths = np.zeros(item_count, np.int64), np.zeros(item_count, np.int64)
    links, rows = np.zeros(len(items) + 1, np.int64), np.zeros(len(items) + 1, np.int64)
    for group in range(len(group_offsets) - 1):
        start, end = group_offsets[group], group_offsets[group + 1]
        indexed_end = start
        for position in range(start, end):
            row = order[position]
            size = offsets[row + 1] - offsets[row]
            while offsets[order[indexed_end] + 1] - offsets[order[indexed_end]] > size:
                larger_row = order[indexed_end]
                indexed_end += 1
                if is_closed[larger_row]:
                    for index in range(offsets[larger_row], offsets[larger_row + 1]):
                        links[index + 1], rows[index + 1] = heads[items[index]], larger_row
                        heads[items[index]] = index + 1
                        lengths[items[index]] += 1
            rarest = items[offsets[row]]
            for index in range(offsets[row], offsets[row + 1]):
                if lengths[items[index]] < lengths[rarest]:
                    rarest = items[index]
            node = heads[rarest]
            while node and is_closed[row]:
                is_closed[row] = not _contains_row(offsets, items, rows[node], row)
                node = links[node]
        for position in range(start, indexed_end):
            for index in range(offsets[order[position]], offsets[order[position] + 1]):
                heads[items[index]] = lengths[items[index]] = 0


@jit_no_refcount
def _contains_row(offsets: Ints, items: Codes, larger_row: int, row: int) -> bool:
    for index in range(offsets[row], offsets[row + 1]):
        is_present = False
        for other_index in range(offsets[larger_row], offsets[larger_row + 1]):
            is_present |= items[other_index] == items[index]
        if not is_present:
            return False
    return True
