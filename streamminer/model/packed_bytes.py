"""The keys or values of many records in one buffer, with no Python object per record."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import overload

import numpy as np

from streamminer.jit import jit_no_refcount, unsigned_index
from streamminer.model.arrays import Bools, Bytes, Hashes, Ints
from streamminer.model.hashing import mix_bits


class PackedBytes(Sequence[bytes | None]):
    """Element `i` is `data[starts[i]:][:lengths[i]]`, or None if its length is -1.

    A zero byte follows each element, and is at the start of a null one, so that a parser needs no
    bounds checks. `data` may have other bytes between elements.

    >>> values = pack_bytes([b"ab", None, b""])
    >>> list(values), values.byte_count
    ([b'ab', None, b''], 2)
    """

    def __init__(self, data: Bytes, starts: Ints, lengths: Ints) -> None:
        self.data, self.starts, self.lengths = data, starts, lengths

    def __len__(self) -> int:
        return len(self.starts)

    @overload
    def __getitem__(self, index: int) -> bytes | None: ...
    @overload
    def __getitem__(self, index: slice) -> PackedBytes: ...
    def __getitem__(self, index: int | slice) -> bytes | PackedBytes | None:
        if isinstance(index, slice):
            return PackedBytes(self.data, self.starts[index].copy(), self.lengths[index].copy())
        start, length = self.starts.item(index), self.lengths.item(index)
        return None if length < 0 else self.data[start : start + length].tobytes()

    def __iter__(self) -> Iterator[bytes | None]:
        view = self.data.data
        for start, length in zip(self.starts.tolist(), self.lengths.tolist(), strict=True):
            yield None if length < 0 else view[start : start + length].tobytes()

    @property
    def byte_count(self) -> int:
        return int(self.lengths.sum() + np.count_nonzero(self.lengths < 0))

    def take(self, indices: Ints) -> PackedBytes:
        return PackedBytes(self.data, self.starts[indices], self.lengths[indices])

    def compute_hashes(self) -> tuple[Hashes, Bools]:
        """Return a hash of each element, and whether it is ASCII. None differs from b""."""
        hashes, is_ascii = np.empty(len(self), np.uint64), np.empty(len(self), np.bool_)
        _hash_elements(self.data, self.starts, self.lengths, hashes, is_ascii)
        return hashes, is_ascii


class _Concatenation(PackedBytes):
    """Copies its `parts` when `data` is first read, so that a nested concatenation copies once."""

    def __init__(self, parts: list[PackedBytes]) -> None:
        self.parts = parts
        self.lengths = np.concatenate([part.lengths for part in parts])
        self.starts = _compute_starts(self.lengths)

    @cached_property
    def data(self) -> Bytes:  # type: ignore[override]
        data, position = np.empty(self.byte_count + len(self), np.uint8), 0
        for part in self.parts:
            position += _copy_elements(part.data, part.starts, part.lengths, data[position:])
        self.parts = [PackedBytes(data, self.starts, self.lengths)]  # This frees the sources.
        return data


def pack_bytes(values: Sequence[bytes | None]) -> PackedBytes:
    """Return `values` in one buffer, which is no copy if they are already."""
    if isinstance(values, PackedBytes):
        return values
    lengths = np.array([-1 if value is None else len(value) for value in values], np.int64)
    data = bytearray(1).join([*(value or b"" for value in values), b""])
    return PackedBytes(np.frombuffer(data, np.uint8), _compute_starts(lengths), lengths)


def concat_bytes(parts: Sequence[Sequence[bytes | None]]) -> PackedBytes:
    """Return the elements of `parts`, which must not be empty, in a new buffer."""
    sources: list[PackedBytes] = []
    for part in map(pack_bytes, parts):
        sources += part.parts if isinstance(part, _Concatenation) else [part]
    return _Concatenation(sources)


def _compute_starts(lengths: Ints) -> Ints:
    sizes = np.maximum(lengths, 0) + 1
    return np.asarray(sizes.cumsum() - sizes)


@jit_no_refcount
def _copy_elements(data: Bytes, starts: Ints, lengths: Ints, output: Bytes) -> int:
    """Copy each element and the zero byte after it to `output`. Return the number of bytes."""
    position = 0
    for index in range(len(starts)):
        size = max(lengths[index], 0) + 1
        source, target = data[starts[index] :], output[position:]
        for offset in range(size):
            target[unsigned_index(offset)] = source[unsigned_index(offset)]
        position += size
    return position


@jit_no_refcount
def _hash_elements(
    data: Bytes, starts: Ints, lengths: Ints, hashes: Hashes, is_ascii: Bools
) -> None:
    for index in range(len(starts)):
        value, bits = mix_bits(np.uint64(lengths[index] + 2)), 0
        for position in range(starts[index], starts[index] + lengths[index]):
            byte = data[unsigned_index(position)]
            value = (value ^ np.uint64(byte)) * np.uint64(0x100000001B3)
            bits |= int(byte)
        hashes[index], is_ascii[index] = mix_bits(value), bits < 0x80
