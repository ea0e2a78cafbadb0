"""Array operations on hashed keys: inverting `combine_hashes`, set hashes, membership, joins."""

import numpy as np

from streamminer.model.arrays import Bools, Hashes, Ints
from streamminer.model.hashing import combine_hashes, factorize_hashes

NO_ITEMS = np.uint64(1)
"""The result of `hash_item_sets` for an empty set."""

_INCREMENT = np.uint64(0x9E3779B97F4A7C15)
_FIRST_INVERSE = np.uint64(pow(0xBF58476D1CE4E5B9, -1, 1 << 64))
_SECOND_INVERSE = np.uint64(pow(0x94D049BB133111EB, -1, 1 << 64))


def _unmix_bits(values: Hashes) -> Hashes:
    """Invert `hashing.mix_bits`."""
    values = (values ^ (values >> 31) ^ (values >> 62)) * _SECOND_INVERSE
    values = (values ^ (values >> 27) ^ (values >> 54)) * _FIRST_INVERSE
    original: Hashes = values ^ (values >> np.uint64(30)) ^ (values >> np.uint64(60))
    return original


def recover_first(combined: Hashes, second: Hashes) -> Hashes:
    """Return `first`, given `combine_hashes(first, second)` and `second`."""
    return _unmix_bits(_unmix_bits(combined) - second) - _INCREMENT


def recover_second(combined: Hashes, first: Hashes) -> Hashes:
    """Return `second`, given `combine_hashes(first, second)` and `first`."""
    return _unmix_bits(combined) - _unmix_bits(combine_hashes(first, np.zeros_like(first)))


def hash_item_sets(owners: Ints, item_keys: Hashes, owner_count: int) -> Hashes:
    """Return a non-zero hash of each owner's distinct items, independent of their order.

    Line `i` has the item `item_keys[i]` and belongs to the owner `owners[i]`.
    """
    distinct = factorize_hashes(combine_hashes(owners.astype(np.uint64), item_keys))[1]
    sums = np.zeros(owner_count, np.uint64)
    np.add.at(sums, owners[distinct], item_keys[distinct])
    return sums | NO_ITEMS


def is_member[Keys: (Hashes, Ints)](keys: Keys, sorted_keys: Keys) -> Bools:
    """Return whether each of `keys` is in `sorted_keys`."""
    if not len(sorted_keys):
        return np.zeros(keys.shape, np.bool_)
    is_found: Bools = sorted_keys.take(sorted_keys.searchsorted(keys), mode="clip") == keys
    return is_found


def find_absent[Keys: (Hashes, Ints)](keys: Keys, other_keys: Keys) -> Bools:
    """Return whether each of `keys` is absent from the unsorted `other_keys`."""
    return ~is_member(keys, np.sort(other_keys))


def join_keys(left: Hashes, right: Hashes) -> tuple[Ints, Ints]:
    """Return the index pairs `(i, j)` with `left[i] == right[j]`, ordered by `i`."""
    order = np.argsort(right, kind="stable")
    sorted_keys = right[order]
    starts = sorted_keys.searchsorted(left)
    counts = sorted_keys.searchsorted(left, side="right") - starts
    left_indices = np.repeat(np.arange(len(left)), counts)
    shifts = starts - (np.cumsum(counts) - counts)
    return left_indices, order[np.arange(len(left_indices)) + shifts[left_indices]]
