"""Test whether a combination adds something to its subsets.

Each test splits the combination into two parts, in every way that gives one part at most two items.
Up to five items, those are all the partitions.
"""

from collections.abc import Iterator, Sequence
from functools import cache
from itertools import combinations
from typing import NamedTuple

import numpy as np

from streamminer.alerts.statistics import compute_binomial_z
from streamminer.mining.cancellation import CancellationToken
from streamminer.mining.measurement import measure_baskets
from streamminer.mining.result_tables import Itemsets, concat_itemsets, take_itemsets
from streamminer.mining.tulist import TUList
from streamminer.model.arrays import Bools, Floats, Hashes, Ints
from streamminer.model.hashing import factorize_hashes

MIN_COVERAGE = 0.6
"""An itemset covers a subset if it has this fraction of the subset's baskets, or of its change."""
MIN_LIFT = 1.5
"""The minimum ratio of a combination's baskets to those expected of independent parts."""
_MAX_BATCH_CELLS = 2_000_000


class Partitions(NamedTuple):
    """The two-part partitions of some combinations, with their baskets in each bin."""

    rows: Ints
    """The index of each partition's combination."""
    baskets: Floats
    """[partition, bin]: the baskets of the whole combination."""
    part_baskets: Floats
    """[part, partition, bin]."""
    expected_baskets: Floats
    """[partition, bin]: the baskets that independent parts would share."""

    def compute_association(self, bin_mask: Bools) -> tuple[Floats, Floats]:
        """Return each partition's lift and z against independence, over the bins of `bin_mask`."""
        observed, expected = (
            (column * bin_mask).sum(axis=1) for column in (self.baskets, self.expected_baskets)
        )
        total = (self.part_baskets * bin_mask).sum(axis=2).max(axis=0)
        return observed / np.maximum(expected, 1e-9), compute_binomial_z(observed, total, expected)

    def check_coverage(self, bin_mask: Bools) -> Bools:
        """Return, as [part, partition], whether the combination covers the part in those bins."""
        baskets, part_baskets = (
            (column * bin_mask).sum(axis=-1) for column in (self.baskets, self.part_baskets)
        )
        is_covered: Bools = baskets >= MIN_COVERAGE * part_baskets
        return is_covered

    def compute_interaction_z(self, current_mask: Bools, previous_mask: Bools) -> Floats:
        """Return, as [part, partition], the z of the combination's change against the part's.

        The part's baskets that lack the combination are the exposure.
        """
        other_baskets = self.part_baskets - self.baskets
        current, current_other = (
            (column * current_mask).sum(axis=-1) for column in (self.baskets, other_baskets)
        )
        previous, previous_other = (
            (column * previous_mask).sum(axis=-1) for column in (self.baskets, other_baskets)
        )
        total, other_total = current + previous, current_other + previous_other
        fraction = (current + current_other) / np.maximum(total + other_total, 1)
        z = compute_binomial_z(current, total, total * fraction)
        other_z = compute_binomial_z(current_other, other_total, other_total * fraction)
        combined_z: Floats = np.sign(z) * np.hypot(z, other_z)  # The G-test of the 2×2 table.
        return combined_z


def iterate_partitions(
    bins: Sequence[TUList], itemsets: Itemsets, item_hashes: Hashes, token: CancellationToken
) -> Iterator[Partitions]:
    """Yield the partitions of every itemset of two or more items, in batches of bounded size."""
    sizes = itemsets.sizes
    rows = np.flatnonzero(sizes > 1)
    batch_size = max(_MAX_BATCH_CELLS // (max(len(bins), 1) * int(sizes.max(initial=1)) ** 2), 1)
    for start in range(0, len(rows), batch_size):
        batch_rows = rows[start : start + batch_size]
        batch = take_itemsets(itemsets, batch_rows)
        partitions = _measure_partitions(bins, batch, item_hashes, token)
        yield partitions._replace(rows=batch_rows[partitions.rows])


def _measure_partitions(
    bins: Sequence[TUList], itemsets: Itemsets, item_hashes: Hashes, token: CancellationToken
) -> Partitions:
    rows, parts = _list_parts(itemsets)
    subsets = concat_itemsets([parts, itemsets])
    hashes = np.bitwise_xor.reduceat(item_hashes[subsets.items], subsets.offsets[:-1])
    indices, first_indices = factorize_hashes(hashes)
    distinct = take_itemsets(subsets, first_indices)
    sums = measure_baskets(bins, distinct, token)
    basket_counts = np.array([max(tulist.basket_count, 1) for tulist in bins])
    line_counts = np.array([max(len(tulist.items), 1) for tulist in bins])
    # Large baskets contain more of everything, so a part's exposure is its baskets' other lines.
    other_lines = sums.line_count - sums.baskets * distinct.sizes[:, None]
    exposure = np.maximum(sums.baskets / basket_counts, other_lines / line_counts)
    part_indices = indices[: 2 * len(rows)].reshape(2, -1)
    part_baskets = sums.baskets[part_indices].astype(float)
    expected = (exposure[part_indices] * part_baskets[::-1]).max(axis=0)
    return Partitions(
        rows,
        sums.baskets[indices[2 * len(rows) :][rows]].astype(float),
        part_baskets,
        np.minimum(expected, part_baskets.min(axis=0)),
    )


def _list_parts(itemsets: Itemsets) -> tuple[Ints, Itemsets]:
    """Return each partition's itemset index, and all first parts followed by all second parts."""
    sizes, rows = itemsets.sizes, []
    parts: tuple[list[Itemsets], list[Itemsets]] = [], []
    for size in np.unique(sizes).tolist():
        size_rows = np.flatnonzero(sizes == size)
        members = itemsets.items[itemsets.offsets[size_rows, None] + np.arange(size)]
        for mask in _get_partition_masks(size):
            rows.append(size_rows)
            for side, columns in zip(parts, (members[:, mask], members[:, ~mask]), strict=True):
                side.append(
                    Itemsets(np.arange(len(columns) + 1) * columns.shape[1], columns.ravel())
                )
    return np.concatenate(rows), concat_itemsets([*parts[0], *parts[1]])


@cache
def _get_partition_masks(size: int) -> list[Bools]:
    """Return the smaller part of each partition of `size` items.

    >>> [len(_get_partition_masks(size)) for size in (2, 3, 4, 5)]
    [1, 3, 7, 15]
    """
    return [
        np.isin(np.arange(size), indices)
        for part_size in range(1, min(2, size // 2) + 1)
        for indices in combinations(range(size), part_size)
        if 2 * part_size < size or 0 in indices
    ]
