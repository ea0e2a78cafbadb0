"""The scanner for JSON of any shape. It accepts only valid JSON, in valid UTF-8.

It also declines a message that is nested deeply, or has a long number or an escaped surrogate
without its pair. A zero byte follows each message and ends every loop, so no read leaves the
buffer.
"""

import numpy as np

from streamminer.jit import jit_no_refcount, unsigned_index
from streamminer.jit.intrinsics import jit_llvm_inline
from streamminer.model.arrays import Bytes, Hashes, Ints
from streamminer_connectors.scanning.tokens import (
    CLOSE,
    CONTROL_KEYS,
    ELEMENT_HASH,
    EMPTY_TEXT,
    FALSE,
    FNV_OFFSET,
    FNV_PRIME,
    IS_CONTROL,
    IS_SPAN,
    JSON_TEXT,
    LIST,
    MAX_DEPTH,
    NULL,
    NUMBER,
    OBJECT,
    TEXT,
    TRUE,
    ZERO,
    Tokens,
    extend_path,
    hash_key,
    pack_span,
    skip_utf8_sequence,
)

_QUOTE, _BACKSLASH, _COMMA, _COLON, _MINUS, _PLUS, _POINT, _DIGIT_ZERO = b'"\\,:-+.0'
_OPEN_OBJECT, _CLOSE_OBJECT, _OPEN_LIST, _CLOSE_LIST, _E, _U = b"{}[]eu"
_MAX_NUMBER_BYTES, _MAX_EXPONENT_DIGITS = 40, 3
_IS_PLAIN = np.array([32 <= byte < 128 and byte not in b'"\\' for byte in range(256)])
_IS_WHITESPACE = np.array([byte in b" \t\r\n" for byte in range(256)])
_MAY_START_JSON = np.array([byte in b"{[\\" for byte in range(256)])
_IS_ESCAPE = np.array([byte in b'"\\/bfnrt' for byte in range(256)])
_HEX_VALUES = np.array([b"0123456789abcdef".find(bytes([byte]).lower()) for byte in range(256)])
_LITERALS = np.array([[*b"null\0\0"], [*b"false\0"], [*b"true\0\0"]], np.uint8)
"""Indexed by kind."""
_CONTROL_HASHES = np.array([hash_key(key) for key in sorted(CONTROL_KEYS)], np.uint64)


@jit_llvm_inline
def _skip_whitespace(data: Bytes, position: int) -> int:
    while _IS_WHITESPACE[data[unsigned_index(position)]]:
        position += 1
    return position


@jit_llvm_inline
def _skip_digits(data: Bytes, position: int) -> int:
    while _DIGIT_ZERO <= data[unsigned_index(position)] <= _DIGIT_ZERO + 9:
        position += 1
    return position


@jit_llvm_inline
def _parse_code_unit(data: Bytes, position: int) -> int:
    """Return the value of the escape \\uXXXX at `position`, or -1."""
    if data[position] != _BACKSLASH or data[position + 1] != _U:
        return -1
    value = 0
    for index in range(position + 2, position + 6):
        if _HEX_VALUES[data[index]] < 0:
            return -1
        value = value * 16 + int(_HEX_VALUES[data[index]])
    return value


@jit_no_refcount
def _skip_special_character(data: Bytes, position: int) -> int:
    """Return the end of the escape or the multi-byte character at `position`, or -1."""
    if data[position] != _BACKSLASH:
        return skip_utf8_sequence(data, position)
    if _IS_ESCAPE[data[position + 1]]:
        return position + 2
    code_unit = _parse_code_unit(data, position)
    if 0xD800 <= code_unit < 0xDC00:
        return position + 12 if 0xDC00 <= _parse_code_unit(data, position + 6) < 0xE000 else -1
    return -1 if code_unit < 0 or 0xDC00 <= code_unit < 0xE000 else position + 6


@jit_llvm_inline
def _scan_string(data: Bytes, position: int) -> tuple[int, np.uint64]:
    """Return the end of the string whose quote is at `position`, or -1, and its bytes' hash."""
    value = FNV_OFFSET
    position += 1
    while True:
        while _IS_PLAIN[data[unsigned_index(position)]]:
            value = (value ^ np.uint64(data[unsigned_index(position)])) * FNV_PRIME
            position += 1
        if data[unsigned_index(position)] == _QUOTE:
            return position + 1, value
        end = _skip_special_character(data, position)
        if end < 0:
            return -1, value
        for index in range(position, end):
            value = (value ^ np.uint64(data[index])) * FNV_PRIME
        position = end


@jit_llvm_inline
def _scan_number(data: Bytes, start: int) -> tuple[int, int]:
    """Return the end of the number at `start`, or -1, and its kind."""
    first = start + int(data[unsigned_index(start)] == _MINUS)
    position = _skip_digits(data, first)
    if position == first or (data[unsigned_index(first)] == _DIGIT_ZERO and position > first + 1):
        return -1, NUMBER
    if data[unsigned_index(position)] == _POINT:
        position = _skip_digits(data, position + 1)
        if data[unsigned_index(position - 1)] == _POINT:
            return -1, NUMBER
    while data[unsigned_index(first)] == _DIGIT_ZERO or (
        first < position and data[unsigned_index(first)] == _POINT
    ):
        first += 1
    kind = ZERO if first == position else NUMBER
    if data[unsigned_index(position)] | 0x20 == _E:
        first = position + 1 + int(data[position + 1] == _PLUS or data[position + 1] == _MINUS)
        position = _skip_digits(data, first)
        if not 0 < position - first <= _MAX_EXPONENT_DIGITS:
            return -1, NUMBER
    return -1 if position - start > _MAX_NUMBER_BYTES else position, kind


@jit_llvm_inline
def _scan_scalar(data: Bytes, start: int) -> tuple[int, int]:
    """Return the end of the scalar at `start`, or -1, and its kind."""
    byte = data[unsigned_index(start)]
    if byte == _QUOTE:
        first = data[unsigned_index(start + 1)]
        kind = EMPTY_TEXT if first == _QUOTE else JSON_TEXT if _MAY_START_JSON[first] else TEXT
        return _scan_string(data, start)[0], kind
    if byte <= _DIGIT_ZERO + 9:
        return _scan_number(data, start)
    kind = NULL if byte == _LITERALS[NULL, 0] else TRUE if byte == _LITERALS[TRUE, 0] else FALSE
    length = 0
    while _LITERALS[kind, length]:
        if data[start + length] != _LITERALS[kind, length]:
            return -1, kind
        length += 1
    return start + length, kind


@jit_llvm_inline
def _scan_message(
    data: Bytes, position: int, end: int, stack: Hashes, tokens: Tokens, count: int
) -> int:
    """Append the tokens of `data[position:end]` to `tokens[:count]`. Return the new count, or -1.

    `stack` has the tag of each open container.
    """
    depth, path, flags = 0, np.uint64(0), 0
    while count + MAX_DEPTH + 2 < len(tokens):
        position = _skip_whitespace(data, position)
        byte = data[unsigned_index(position)]
        is_container = byte | 0x20 == _OPEN_OBJECT
        if is_container:
            if depth == MAX_DEPTH:
                return -1
            depth += 1
            stack[unsigned_index(depth)] = path | np.uint64(LIST if byte == _OPEN_LIST else OBJECT)
            tokens[unsigned_index(count), 0] = stack[unsigned_index(depth)]
            position += 1
        else:
            start = position
            position, kind = _scan_scalar(data, start)
            if position < 0:
                return -1
            tokens[unsigned_index(count), 0] = path | np.uint64(kind | flags | IS_SPAN)
            tokens[unsigned_index(count), 1] = pack_span(start, position)
        count += 1

        is_list = False
        while depth:
            position = _skip_whitespace(data, position)
            is_list = np.int64(stack[unsigned_index(depth)]) & 0xFF == LIST
            if data[unsigned_index(position)] != (_CLOSE_LIST if is_list else _CLOSE_OBJECT):
                break
            tokens[unsigned_index(count), 0] = CLOSE
            count, position, depth, is_container = count + 1, position + 1, depth - 1, False
        if not depth:
            return count if _skip_whitespace(data, position) == end else -1
        if not is_container:
            if data[unsigned_index(position)] != _COMMA:
                return -1
            position = _skip_whitespace(data, position + 1)

        key_hash, flags = ELEMENT_HASH, 0
        if not is_list:
            if data[unsigned_index(position)] != _QUOTE:
                return -1
            position, key_hash = _scan_string(data, position)
            if position < 0:
                return -1
            position = _skip_whitespace(data, position) + 1
            if data[unsigned_index(position - 1)] != _COLON:
                return -1
            for control_index in range(len(_CONTROL_HASHES)):
                flags |= IS_CONTROL if key_hash == _CONTROL_HASHES[control_index] else 0
        path = extend_path(stack[unsigned_index(depth)] >> np.uint64(8) << np.uint64(8), key_hash)
    return -1


@jit_no_refcount
def scan_json(
    data: Bytes, starts: Ints, ends: Ints, stack: Hashes, tokens: Tokens, bounds: Ints
) -> None:
    """Write the tokens of message `i` to `tokens[bounds[i]:bounds[i + 1]]`: none if declined."""
    for index in range(len(starts)):
        count = _scan_message(data, starts[index], ends[index], stack, tokens, bounds[index])
        bounds[index + 1] = max(count, bounds[index])
