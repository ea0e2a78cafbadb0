"""The tape that every scanner writes, and the kernels that read it.

A tape has one row per token, in document order: a tag and a payload. The tag is the hash of the
token's path, with its kind and flags in the low byte. The payload is an integer, or with `IS_SPAN`
the start and the length of the value in the message buffer.
"""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from streamminer.jit import jit_no_refcount, unsigned_index
from streamminer.jit.intrinsics import jit_llvm_inline
from streamminer.model.arrays import Bools, Bytes, Hashes, Ints
from streamminer.model.hashing import mix_bits
from streamminer.model.limits import MAX_BASKET_LINES

type Tokens = NDArray[np.uint64]
type KeyPath = tuple[str | None, ...]
"""The keys that lead to a value, with None for each list on the way."""

NULL, FALSE, TRUE, ZERO, NUMBER, EMPTY_TEXT, TEXT, JSON_TEXT, OBJECT, LIST, CLOSE = range(11)
"""The kinds of token. A `JSON_TEXT` is a string that may have JSON in it."""
KIND_MASK, IS_SPAN, IS_CONTROL = 15, 16, 32
CONTROL_KEYS = frozenset({"op", "__op", "__deleted", "iodebeziumop"})
"""Keys whose values, and not only their kinds, determine how a message is decoded."""
LENGTH_BITS = 24
MAX_DEPTH = 32
PATH_MASK = np.uint64(2**64 - 256)
FNV_OFFSET, FNV_PRIME = np.uint64(0xCBF29CE484222325), np.uint64(0x100000001B3)
ELEMENT_HASH = np.uint64(1)
"""Stands for the key of a list's element."""
_MAX_ELEMENT_SHAPES = 32
SELECTION_SLOT_COUNT = 1024
PAYLOAD, VALUE_HASH, ENTRY, LINE = range(4)
"""The rows of the cells that `select_cells` writes."""


def hash_key(key: str | None) -> int:
    """Return the hash that `json_kernel` computes for a key that is written without escapes."""
    if key is None:
        return int(ELEMENT_HASH)
    value = int(FNV_OFFSET)
    for byte in key.encode():
        value = (value ^ byte) * int(FNV_PRIME) % 2**64
    return value


@lru_cache(maxsize=1 << 14)
def hash_path(keys: KeyPath) -> int:
    if not keys:
        return 0
    return int(extend_path(np.uint64(hash_path(keys[:-1])), np.uint64(hash_key(keys[-1]))))


@jit_no_refcount
def extend_path(path: np.uint64, key_hash: np.uint64) -> np.uint64:
    return mix_bits(path + key_hash) & PATH_MASK


@jit_llvm_inline
def pack_span(start: int, end: int) -> np.uint64:
    return np.uint64(start << LENGTH_BITS | end - start)


@jit_llvm_inline
def skip_utf8_sequence(data: Bytes, position: int) -> int:
    """Return the end of the multi-byte character at `position`, or -1 if it is invalid."""
    first = int(data[position])
    if not 0xC2 <= first <= 0xF4:
        return -1
    low = 0xA0 if first == 0xE0 else 0x90 if first == 0xF0 else 0x80
    high = 0x9F if first == 0xED else 0x8F if first == 0xF4 else 0xBF
    end = position + 2 + int(first >= 0xE0) + int(first >= 0xF0)
    for index in range(position + 1, end):
        if not low <= data[index] <= high:
            return -1
        low, high = 0x80, 0xBF
    return end


@jit_llvm_inline
def _hash_value(data: Bytes, tag: np.uint64, payload: np.uint64) -> np.uint64:
    if not np.int64(tag) & IS_SPAN:
        return mix_bits(payload)
    start, value = np.int64(payload) >> LENGTH_BITS, FNV_OFFSET
    for position in range(start, start + (np.int64(payload) & (1 << LENGTH_BITS) - 1)):
        value = (value ^ np.uint64(data[unsigned_index(position)])) * FNV_PRIME
    return mix_bits(value)


@jit_no_refcount
def match_prefix(data: Bytes, starts: Ints, lengths: Ints, prefix: Bytes, matches: Bools) -> None:
    """Set `matches` to whether each message starts with `prefix`."""
    for index in range(len(starts)):
        start, difference = starts[index], np.uint8(lengths[index] < len(prefix))
        for offset in range(0 if difference else len(prefix)):
            byte = data[unsigned_index(start + offset)] ^ prefix[unsigned_index(offset)]
            difference = np.uint8(difference | byte)
        matches[index] = not difference


def create_shape_stack() -> Hashes:
    """Return the scratch space of `hash_shapes`."""
    return np.empty((MAX_DEPTH + 2, 4 + _MAX_ELEMENT_SHAPES), np.uint64)


@jit_no_refcount
def hash_shapes(data: Bytes, tokens: Tokens, bounds: Ints, stack: Hashes, shapes: Hashes) -> None:
    """Hash the shape of each message, whose tokens are `bounds[i]:bounds[i + 1]`.

    A shape has the paths and the kinds of the tokens, and the values of `CONTROL_KEYS`. For a list
    it has the set of its elements' shapes, and which is first; in a list within a list, also which
    are among the first three. That is all that `record_discovery` reads of a list. The hash is 0
    for a message with no tokens, or with a list that is too long or too varied.

    A row of `stack` has the state of an enclosing container: its hash, whether it is a list, its
    element count, the number of distinct shapes among its elements, and those shapes.
    """
    for index in range(len(shapes)):
        shape, depth, list_depth, is_list = np.uint64(0), 0, 0, False
        for position in range(bounds[index], bounds[index + 1]):
            value = tokens[unsigned_index(position), 0]
            kind = np.int64(value) & KIND_MASK
            if kind == CLOSE:
                value = mix_bits(shape)
                list_depth -= int(is_list)
                shape, is_list = stack[depth, 0], stack[depth, 1] != 0
                depth -= 1
            elif kind >= OBJECT:
                depth += 1
                stack[depth, 0], stack[depth, 1] = shape, is_list
                stack[depth, 2] = stack[depth, 3] = 0
                shape, is_list = value, kind == LIST
                list_depth += int(is_list)
                continue
            elif np.int64(value) & IS_CONTROL:
                value += _hash_value(data, value, tokens[position, 1])
            if not is_list:
                shape = (shape ^ (shape >> np.uint64(29)) ^ value) * FNV_PRIME
                continue
            element_count, shape_count = np.int64(stack[depth, 2]), np.int64(stack[depth, 3])
            slot = 0
            while slot < shape_count and stack[depth, 4 + slot] != value:
                slot += 1
            if element_count == MAX_BASKET_LINES or slot == _MAX_ELEMENT_SHAPES:
                shape = np.uint64(0)
                break
            stack[depth, 2] = element_count + 1
            if slot == shape_count:
                stack[depth, 3], stack[depth, 4 + slot] = shape_count + 1, value
                rank = int(element_count == 0) + int(element_count < 3 and list_depth > 1)
                shape += mix_bits(value + np.uint64(rank << 6))
        shapes[index] = shape


@jit_no_refcount
def select_cells(
    data: Bytes,
    tokens: Tokens,
    starts: Ints,
    ends: Ints,
    slots: Ints,
    positions: Ints,
    cells: Ints,
    line_offsets: Ints,
) -> None:
    """Collect the scalars at some paths, other than nulls, from the tokens `starts[i]:ends[i]`.

    Parameters
    ----------
    slots
        A hash table with linear probing. A row is a path and its column, or -1 if it is empty.
        Column 0 is the path of a line.
    positions
        For each column, where its next cell is written. It is advanced.
    cells
        The output. If it is empty, `positions` only counts the cells.
    line_offsets
        Receives the number of lines up to the end of each message, from index 1.
    """
    line_count = 0
    for entry in range(len(starts)):
        for position in range(starts[entry], ends[entry]):
            tag = tokens[unsigned_index(position), 0]
            kind, path = np.int64(tag) & KIND_MASK, np.int64(tag & PATH_MASK)
            slot = path >> 8 & SELECTION_SLOT_COUNT - 1
            while slots[unsigned_index(slot), 1] >= 0 and slots[unsigned_index(slot), 0] != path:
                slot = slot + 1 & SELECTION_SLOT_COUNT - 1
            column = slots[unsigned_index(slot), 1]
            if column <= 0 or kind == NULL or kind >= OBJECT:
                line_count += int(column == 0 and kind != CLOSE)
                continue
            cell = unsigned_index(positions[unsigned_index(column)])
            positions[unsigned_index(column)] += 1
            if cells.shape[1]:
                payload = tokens[unsigned_index(position), 1]
                cells[PAYLOAD, cell] = np.int64(payload)
                cells[VALUE_HASH, cell] = np.int64(_hash_value(data, tag, payload))
                cells[ENTRY, cell], cells[LINE, cell] = entry, line_count - 1
        line_offsets[entry + 1] = line_count
