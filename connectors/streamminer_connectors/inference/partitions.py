"""Statistics on how columns partition the rows of a sample. Each array has a label per row."""

import numpy as np

from streamminer.model.arrays import Ints

_TOLERANCE = 0.02


def label_rows(*columns: np.ndarray) -> Ints:
    """Return dense labels that are equal where the rows are equal in all `columns`."""
    labels = np.zeros(len(columns[0]), np.int64)
    for column in columns:
        codes = np.unique(column, return_inverse=True)[1]
        labels = np.unique(labels * len(column) + codes, return_inverse=True)[1]
    return labels


def count_groups(*columns: np.ndarray) -> int:
    return int(label_rows(*columns).max(initial=-1)) + 1


def is_same_partition(first: np.ndarray, second: np.ndarray) -> bool:
    """Return whether both group the rows alike, but for `_TOLERANCE` of the groups."""
    group_count = min(count_groups(first), count_groups(second))
    return count_groups(first, second) <= (1 + _TOLERANCE) * group_count


def find_successive_rows(key: np.ndarray) -> tuple[Ints, Ints]:
    """Return the indices of each row and of the next row with the same `key`."""
    order = np.argsort(key, kind="stable")
    is_same_key = key[order[1:]] == key[order[:-1]]
    return order[:-1][is_same_key], order[1:][is_same_key]


def measure_dependence(key: np.ndarray, values: np.ndarray) -> float:
    """Return the share of successive rows of one `key` with equal `values`; 1 if there are none."""
    earlier, later = find_successive_rows(key)
    return float((values[earlier] == values[later]).mean()) if len(earlier) else 1.0


def measure_contiguity(key: np.ndarray) -> float:
    """Return the share of successive rows of one `key` that are adjacent; 1 if there are none."""
    earlier, later = find_successive_rows(key)
    return float((later - earlier == 1).mean()) if len(earlier) else 1.0
