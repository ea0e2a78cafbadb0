"""The scanner for Avro and Protobuf: an interpreter of a program that is compiled from the schema.

An instruction is a row of integers: its operation, the tag of the token that it writes, Protobuf's
tag for its field or 0 in Avro, an argument, and a jump target. A Protobuf field that is absent has
its default value. Fields must be in the order of their numbers, as serializers write them.
"""

from typing import NamedTuple

import numpy as np

from streamminer.jit import jit_no_refcount, unsigned_index
from streamminer.jit.intrinsics import jit_llvm_inline
from streamminer.model.arrays import Bytes, Ints
from streamminer_connectors.scanning.tokens import (
    CLOSE,
    EMPTY_TEXT,
    FALSE,
    IS_SPAN,
    JSON_TEXT,
    NULL,
    NUMBER,
    TEXT,
    ZERO,
    Tokens,
    pack_span,
    skip_utf8_sequence,
)

WRITE_TOKEN, JUMP, DECLINE = range(3)
TEST_FIELD = 3
"""Unless the Protobuf field is next, write a token of the kind `argument`, and jump."""
READ_UNION = 4
"""Read an Avro union's index. For `argument`, the null, write a token and jump."""
READ_BLOCK = 5
"""Start an element of an Avro array. After the last, write `CLOSE` and jump."""
ENTER_MESSAGE, LEAVE_MESSAGE = 6, 7
READ_VARINT, READ_BOOLEAN, READ_TIMESTAMP = 8, 9, 10
READ_FLOAT = 11
"""Read `argument` bytes, little-endian. Protobuf's fixed-size integers are read so too."""
READ_TEXT = 12
READ_BYTES = 13
"""Read a length and that many bytes, or `argument` bytes if that is not 0."""
_OPEN_OBJECT = ord("{")
"""It differs from "[" only in the bit 0x20."""
_SECONDS_TAG, _NANOS_TAG = 1 << 3, 2 << 3
_MAX_SECONDS = 1 << 37


class Instruction(NamedTuple):
    operation: int
    tag: int = 0
    field_tag: int = 0
    argument: int = 0
    target: int = 0


@jit_llvm_inline
def _read_varint(data: Bytes, position: int, end: int) -> tuple[int, int]:
    """Return the bits of a varint and the position after it, which exceeds `end` if malformed."""
    value = shift = 0
    while position < end and (shift < 63 or data[position] <= 1):
        byte = int(data[unsigned_index(position)])
        value |= (byte & 0x7F) << shift
        position, shift = position + 1, shift + 7
        if byte < 0x80:
            return value, position
    return 0, end + 1


@jit_llvm_inline
def _read_timestamp(data: Bytes, position: int, end: int) -> int:
    """Return the microseconds of the `google.protobuf.Timestamp` in `data[position:end]`, or -1."""
    seconds = nanos = 0
    if position < end and data[position] == _SECONDS_TAG:
        seconds, position = _read_varint(data, position + 1, end)
    if position < end and data[position] == _NANOS_TAG:
        nanos, position = _read_varint(data, position + 1, end)
    is_valid = position == end and 0 <= seconds < _MAX_SECONDS and 0 <= nanos < 1_000_000_000
    return seconds * 1_000_000 + nanos // 1000 if is_valid else -1


@jit_llvm_inline
def _classify_text(data: Bytes, position: int, end: int) -> int:
    """Return the kind of the string `data[position:end]`, or -1 if it is not UTF-8."""
    if position == end:
        return EMPTY_TEXT
    kind = JSON_TEXT if data[position] | 0x20 == _OPEN_OBJECT else TEXT
    while 0 <= position < end:
        is_ascii = data[unsigned_index(position)] < 0x80
        position = position + 1 if is_ascii else skip_utf8_sequence(data, position)
    return kind if position == end else -1


@jit_llvm_inline
def _read_value(
    data: Bytes, position: int, end: int, operation: int, argument: int, is_avro: bool
) -> tuple[int, int, int]:
    """Return a scalar's kind or -1, its payload, and the position after it."""
    if operation == READ_FLOAT:
        if argument > end - position:
            return -1, 0, position
        value = 0
        for offset in range(argument):
            value |= int(data[unsigned_index(position + offset)]) << 8 * offset
        return NUMBER if value else ZERO, value, position + argument
    value, start = argument, position
    if not argument:
        value, start = _read_varint(data, position, end)
    if start > end:
        return -1, 0, start
    if operation == READ_VARINT:
        return NUMBER if value else ZERO, value, start
    if operation == READ_BOOLEAN:
        return FALSE + value if value <= 1 and start == position + 1 else -1, value, start
    if is_avro and not argument:
        value = -1 if value & 1 else value >> 1
    if not 0 <= value <= end - start:
        return -1, 0, start
    position = start + value
    if operation == READ_TIMESTAMP:
        value = _read_timestamp(data, start, position)
        return -1 if value < 0 else NUMBER, value, position
    kind = _classify_text(data, start, position) if operation == READ_TEXT else TEXT
    return kind | IS_SPAN, int(np.int64(pack_span(start, position))), position


@jit_llvm_inline
def _scan_message(
    data: Bytes, position: int, end: int, program: Ints, state: Ints, tokens: Tokens, count: int
) -> int:
    """Append the tokens of `data[position:end]` to `tokens[:count]`. Return the new count, or -1.

    By instruction, `state` has the elements left in a block, or the end of the enclosing message.
    """
    next_index = 0
    while next_index < len(program):
        index, next_index = unsigned_index(next_index), next_index + 1
        operation, field_tag, argument = program[index, 0], program[index, 2], program[index, 3]
        tag, kind, payload = program[index, 1], 0, 0
        is_present, value_start = True, position
        if field_tag:
            value, value_start = _read_varint(data, position, end)
            is_present = value == field_tag
        if operation >= READ_VARINT:
            if is_present:
                kind, payload, position = _read_value(
                    data, value_start, end, operation, argument, field_tag == 0
                )
            elif operation >= READ_TEXT:
                kind = (EMPTY_TEXT if operation == READ_TEXT else TEXT) | IS_SPAN
            else:
                kind = FALSE if operation == READ_BOOLEAN else ZERO
        elif operation == JUMP:
            next_index = program[index, 4]
            continue
        elif operation == TEST_FIELD:
            if is_present:
                continue
            kind, next_index = argument, program[index, 4]
        elif operation == READ_UNION:
            value, position = _read_varint(data, position, end)
            if value == 2 - 2 * argument:
                continue
            kind, next_index = NULL if value == 2 * argument else -1, program[index, 4]
        elif operation == READ_BLOCK:
            if not state[index]:
                value, position = _read_varint(data, position, end)
                if value < 0:
                    return -1
                state[index] = (value >> 1) + (value & 1)
                if value & 1:  # A negative count, which the block's size follows.
                    position = _read_varint(data, position, end)[1]
            if state[index] and position <= end:
                state[index] -= 1
                continue
            kind, next_index = CLOSE, program[index, 4]
        elif operation == ENTER_MESSAGE:
            value, position = _read_varint(data, value_start, end)
            if not 0 <= value <= end - position:
                return -1
            state[index], end = end, position + value
        elif operation == LEAVE_MESSAGE:
            kind, end = CLOSE if position == end else -1, state[program[index, 4]]
        elif operation == DECLINE:
            return -1
        if kind < 0 or position > end or count == len(tokens):
            return -1
        tokens[unsigned_index(count), 0] = np.uint64(tag | kind)
        tokens[unsigned_index(count), 1] = np.uint64(payload)
        count += 1
    return count if position == end else -1


@jit_no_refcount
def scan_binary(
    data: Bytes, starts: Ints, ends: Ints, program: Ints, state: Ints, tokens: Tokens, bounds: Ints
) -> None:
    """Write the tokens of message `i` to `tokens[bounds[i]:bounds[i + 1]]`: none if declined."""
    for index in range(len(starts)):
        count = _scan_message(
            data, starts[index], ends[index], program, state, tokens, bounds[index]
        )
        bounds[index + 1] = max(count, bounds[index])
        for instruction_index in range(len(state) if count < 0 else 0):
            state[instruction_index] = 0
