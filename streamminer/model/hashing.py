"""64-bit hashes of ids and item codes. They are stored in the state, so they must never change."""

from collections.abc import Sequence

import numpy as np

from streamminer.jit import jit_cached, jit_inline
from streamminer.model.arrays import Bytes, Codes, Hashes, Ints


@jit_inline
def mix_bits(value: np.uint64) -> np.uint64:
    """Apply SplitMix64's finaliser, a bijection in which each bit affects every other."""
    value = (value ^ (value >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    value = (value ^ (value >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return value ^ (value >> np.uint64(31))


@jit_cached
def hash_spans(data: Bytes, lengths: Ints) -> Hashes:
    """Hash consecutive UTF-8 strings in `data`, of the given byte `lengths`.

    The hash is FNV-1a followed by `mix_bits`. Only the empty string hashes to 0.
    """
    hashes = np.zeros(len(lengths), np.uint64)
    start = 0
    for i in range(len(lengths)):
        if lengths[i]:
            value = np.uint64(0xCBF29CE484222325)
            for position in range(start, start + lengths[i]):
                value = (value ^ np.uint64(data[position])) * np.uint64(0x100000001B3)
            hashes[i] = max(mix_bits(value), np.uint64(1))
            start += lengths[i]
    return hashes


def hash_texts(texts: Sequence[str]) -> Hashes:
    """Return `hash_spans` of each of `texts`."""
    data = "".join(texts).encode()
    lengths = np.fromiter(map(len, texts), np.int64, len(texts))
    if len(data) != lengths.sum():
        lengths = np.fromiter((len(text.encode()) for text in texts), np.int64, len(texts))
    return hash_spans(np.frombuffer(data, np.uint8), lengths)


@jit_cached
def combine_hashes(first: Hashes, second: Hashes) -> Hashes:
    """Return a hash of each ordered pair `(first[i], second[i])`."""
    hashes = np.empty(len(first), np.uint64)
    for i in range(len(first)):
        hashes[i] = mix_bits(mix_bits(first[i] + np.uint64(0x9E3779B97F4A7C15)) + second[i])
    return hashes


@jit_cached
def factorize_hashes(hashes: Hashes) -> tuple[Codes, Ints]:
    """Number the distinct values of `hashes` in order of first appearance.

    Returns
    -------
    codes
        The number of each element of `hashes`.
    first_indices
        For each number, the index of its first occurrence.
    """
    slot_count = 16
    while slot_count < 2 * len(hashes):
        slot_count *= 2
    slots = np.zeros(slot_count, np.int32)
    codes = np.empty(len(hashes), np.int32)
    first_indices = np.empty(len(hashes), np.int64)
    distinct_count = 0
    for i in range(len(hashes)):
        if i and hashes[i] == hashes[i - 1]:
            codes[i] = codes[i - 1]
            continue
        slot = np.int64(hashes[i] & np.uint64(slot_count - 1))
        while slots[slot] and hashes[first_indices[slots[slot] - 1]] != hashes[i]:
            slot = (slot + 1) & (slot_count - 1)
        if not slots[slot]:
            first_indices[distinct_count] = i
            distinct_count += 1
            slots[slot] = distinct_count
        codes[i] = slots[slot] - 1
    return codes, first_indices[:distinct_count]
