"""Kernels that parse SPMF's utility format. Chunks of whole lines are parsed independently."""

from typing import NamedTuple

import numpy as np

from streamminer.jit import jit_no_refcount, unsigned_index
from streamminer.jit.intrinsics import (
    find_lowest_bit,
    jit_llvm_inline,
    optimize_for_size,
    to_int64,
    view_memory,
)
from streamminer.model import limits
from streamminer.model.arrays import Bytes, Codes, Hashes, Ints
from streamminer.model.hashing import mix_bits
from streamminer.model.money import SCALE

TAB, NEWLINE, SPACE, HASH, PERCENT, PLUS, MINUS, POINT, ZERO, NINE, COLON, AT = b"\t\n #%+-.09:@"
EXPONENT, LOWER_CASE = ord("e"), 0x20
MAX_ITEM_NUMBER = 2**31 - 1
MAX_ACCUMULATOR = 10**17
"""Appending a digit to a larger value could overflow int64."""
MAX_BASKET_LINES, MAX_UTILITY = limits.MAX_BASKET_LINES, limits.MAX_LINE_AMOUNT

(
    NO_ERROR,
    BAD_ITEM,
    NO_UTILITIES,
    BAD_UTILITY,
    UTILITY_TOO_LARGE,
    COUNT_MISMATCH,
    BAD_TIME,
    MIXED_TIMES,
    TOO_MANY_ITEMS,
) = range(9)
HASH_MULTIPLIER = 0x100000001B3


class SpmfColumns(NamedTuple):
    """The parser's output. `chain_baskets` and `encode_items` finish `id`, `offsets` and `item`."""

    id: Hashes
    """At first, a polynomial hash of the basket alone."""
    time: Ints
    line_number: Ints
    offsets: Ints
    """At first, `offsets[b + 1]` is the number of items in basket `b`."""
    item: Codes
    """At first, the item's number in the file."""
    utility: Ints


class ChunkResult(NamedTuple):
    error_code: int
    error_position: int
    basket_count: int
    line_count: int
    has_times: int
    """1 or 0, or -1 if the chunk has only comments."""


@jit_no_refcount
def count_separators(data: Bytes) -> tuple[int, int]:
    """Return the number of newlines, and of all spaces and control characters."""
    newline_count = blank_count = 0
    for start in range(0, len(data), 128):
        # One-byte sums let the loop be vectorized over more bytes.
        block, block_newlines, block_blanks = data[start : start + 128], np.uint8(0), np.uint8(0)
        for index in range(len(block)):
            block_newlines = np.uint8(block_newlines + (block[index] == NEWLINE))
            block_blanks = np.uint8(block_blanks + (block[index] <= SPACE))
        newline_count += int(block_newlines)
        blank_count += int(block_blanks)
    return newline_count, blank_count


@jit_llvm_inline
def _skip_blanks(data: Bytes, position: int) -> int:
    while data[unsigned_index(position)] == SPACE or data[unsigned_index(position)] == TAB:
        position += 1
    return position


@jit_llvm_inline
def _parse_digits(data: Bytes, position: int, value: int) -> tuple[int, int]:
    """Append digits to `value` while they fit. Return the next position and the value."""
    while ZERO <= data[unsigned_index(position)] <= NINE and value < MAX_ACCUMULATOR:
        value = value * 10 + (int(data[unsigned_index(position)]) - ZERO)
        position += 1
    return position, value


@jit_llvm_inline
def _parse_fraction(data: Bytes, position: int, value: int) -> tuple[int, int]:
    """Parse the fraction and exponent after the integer part `value`.

    Return the next position and the value in ten-thousandths, rounded half to even.
    """
    power, has_remainder = 4, False
    if data[position] == POINT:
        end, value = _parse_digits(data, position + 1, value)
        power -= end - position - 1
        position = end
        while ZERO <= data[position] <= NINE:
            has_remainder = has_remainder or data[position] != ZERO
            position += 1
    if data[position] | LOWER_CASE == EXPONENT:
        start = position + (2 if data[position + 1] == MINUS or data[position + 1] == PLUS else 1)
        end, exponent = _parse_digits(data, start, 0)
        if end > start:
            power += -exponent if data[position + 1] == MINUS else exponent
            position = end
    while power > 0 and 0 < value <= MAX_UTILITY:
        value *= 10
        power -= 1
    dropped_digit = 0
    while power < 0 and (value or dropped_digit):
        has_remainder = has_remainder or dropped_digit > 0
        dropped_digit = value % 10
        value //= 10
        power += 1
    if dropped_digit > 5 or (dropped_digit == 5 and (has_remainder or value % 2 == 1)):
        value += 1
    return position, value


@jit_llvm_inline
def _parse_word(address: int) -> tuple[int, int]:
    """Return the number of digits at `address` and their value, or a length of 0 if over seven.

    It reads eight bytes as one little-endian word, and has no loop whose end is mispredicted.
    """
    digits = view_memory(address, 1, np.uint64)[0] ^ np.uint64(0x3030303030303030)
    # The high bit of each byte that is not from 0 to 9.
    end_bits = ((digits + np.uint64(0x7676767676767676)) | digits) & np.uint64(0x8080808080808080)
    if not end_bits:
        return 0, 0
    length = np.uint64(find_lowest_bit(end_bits)) >> np.uint64(3)
    digits <<= (np.uint64(64) - np.uint64(8) * length) & np.uint64(63)
    # Combine neighbours into numbers of two, four and eight digits.
    digits = (digits * np.uint64(10 << 8 | 1) >> np.uint64(8)) & np.uint64(0x00FF00FF00FF00FF)
    digits = (digits * np.uint64(100 << 16 | 1) >> np.uint64(16)) & np.uint64(0x0000FFFF0000FFFF)
    return to_int64(length), to_int64(digits * np.uint64(10_000 << 32 | 1) >> np.uint64(32))


@jit_no_refcount
def _parse_short_items(
    data: Bytes, position: int, items: Codes, index: int, basket_hash: np.uint64
) -> tuple[int, int, np.uint64]:
    """Parse items of up to seven digits while one space separates them.

    Return the new `position`, `index` and `basket_hash`. `parse_chunk` handles any other text.
    """
    while position < len(data) - 8:
        length, number = _parse_word(to_int64(data.ctypes.data) + position)
        if not length:
            break
        items[unsigned_index(index)] = number
        basket_hash = basket_hash * np.uint64(HASH_MULTIPLIER) + np.uint64(number)
        index, position = index + 1, position + length
        if data[unsigned_index(position)] != SPACE:
            break
        position += 1
    return position, index, basket_hash


@jit_no_refcount
def _parse_short_utilities(
    data: Bytes, position: int, utilities: Ints, index: int, end_index: int, basket_hash: np.uint64
) -> tuple[int, int, np.uint64]:
    """`_parse_short_items` for whole utilities, which may be negative, up to `end_index`."""
    while position < len(data) - 9 and index < end_index:
        is_negative = to_int64(data[unsigned_index(position)] == MINUS)
        length, value = _parse_word(to_int64(data.ctypes.data) + position + is_negative)
        end = position + is_negative + length
        next_byte = data[unsigned_index(end)]
        if not length or (next_byte > SPACE and next_byte != COLON):
            break
        utilities[unsigned_index(index)] = (value * SCALE ^ -is_negative) + is_negative
        basket_hash *= np.uint64(HASH_MULTIPLIER)
        basket_hash += np.uint64(2 * SCALE * value + is_negative)
        index, position = index + 1, end
        if next_byte != SPACE:
            break
        position += 1
    return position, index, basket_hash


@jit_llvm_inline
def _parse_utility(data: Bytes, position: int) -> tuple[int, int, int, int]:
    """Return an error code, the next position, the magnitude, and 1 if it has a minus sign."""
    is_negative = int(data[unsigned_index(position)] == MINUS)
    start = position + (is_negative | int(data[unsigned_index(position)] == PLUS))
    position, value = _parse_digits(data, start, 0)
    if value > MAX_UTILITY // SCALE:
        return UTILITY_TOO_LARGE, position, 0, 0
    next_byte = data[unsigned_index(position)]
    if position == start and not (next_byte == POINT and ZERO <= data[position + 1] <= NINE):
        return BAD_UTILITY, position, 0, 0
    if next_byte <= SPACE or next_byte == COLON:
        return NO_ERROR, position, value * SCALE, is_negative
    position, value = _parse_fraction(data, position, value)
    if data[position] > SPACE and data[position] != COLON:
        return BAD_UTILITY, position, 0, 0
    return UTILITY_TOO_LARGE if value > MAX_UTILITY else NO_ERROR, position, value, is_negative


@jit_no_refcount
def parse_chunk(
    data: Bytes, line_number: int, columns: SpmfColumns
) -> tuple[int, int, int, int, int]:
    """Fill `columns` from index 0, and return the fields of `ChunkResult`.

    `data` ends with a newline, and follows `line_number` lines.
    """
    optimize_for_size()
    ids, times, line_numbers, offsets, items, utilities = columns
    position = basket_count = line_count = 0
    has_times = -1
    while position < len(data):
        line_number += 1
        position = _skip_blanks(data, position)
        first_byte = data[unsigned_index(position)]
        if first_byte in (NEWLINE, HASH, PERCENT, AT):
            while data[position] != NEWLINE:
                position += 1
            position += 1
            continue

        position, item_end, basket_hash = _parse_short_items(
            data, position, items, line_count, np.uint64(0)
        )
        position = _skip_blanks(data, position)
        while data[unsigned_index(position)] != COLON:
            end, item_number = _parse_digits(data, position, 0)
            if end == position or item_number > MAX_ITEM_NUMBER:
                error_code = NO_UTILITIES if data[position] == NEWLINE else BAD_ITEM
                return error_code, position, 0, 0, 0
            items[unsigned_index(item_end)] = item_number
            item_end += 1
            basket_hash = basket_hash * np.uint64(HASH_MULTIPLIER) + np.uint64(item_number)
            position = _skip_blanks(data, end)
        item_count = item_end - line_count
        if item_count > MAX_BASKET_LINES:
            return TOO_MANY_ITEMS, position, 0, 0, 0

        position += 1
        while data[unsigned_index(position)] != COLON:
            if data[unsigned_index(position)] == NEWLINE:
                return NO_UTILITIES, position, 0, 0, 0
            position += 1

        position, line_count, basket_hash = _parse_short_utilities(
            data, position + 1, utilities, line_count, item_end, basket_hash
        )
        position = _skip_blanks(data, position)
        while data[unsigned_index(position)] != COLON and data[unsigned_index(position)] != NEWLINE:
            error_code, position, value, is_negative = _parse_utility(data, position)
            if error_code or line_count == item_end:
                return error_code or COUNT_MISMATCH, position, 0, 0, 0
            utilities[unsigned_index(line_count)] = (value ^ -is_negative) + is_negative
            line_count += 1
            basket_hash *= np.uint64(HASH_MULTIPLIER)
            basket_hash += np.uint64(2 * value + is_negative)
            position = _skip_blanks(data, position)
        if line_count < item_end:
            return COUNT_MISMATCH, position, 0, 0, 0

        time, has_time = 0, int(data[unsigned_index(position)] == COLON)
        if has_time:
            position = _skip_blanks(data, position + 1)
            start = position + 1 if data[unsigned_index(position)] == MINUS else position
            end, time = _parse_digits(data, start, 0)
            time = -time if start > position else time
            position = _skip_blanks(data, end)
            if end == start or data[unsigned_index(position)] != NEWLINE:
                return BAD_TIME, position, 0, 0, 0
        if has_times == 1 - has_time:
            return MIXED_TIMES, position, 0, 0, 0
        has_times = has_time
        position += 1
        if item_count:
            basket = unsigned_index(basket_count)
            ids[basket], times[basket], line_numbers[basket] = basket_hash, time, line_number
            basket_count += 1
            offsets[unsigned_index(basket_count)] = item_count
    return NO_ERROR, position, basket_count, line_count, has_times


@jit_no_refcount
def chain_baskets(ids: Hashes, offsets: Ints) -> None:
    """Accumulate the item counts in `offsets`, and chain the baskets' hashes in `ids`.

    A basket's id is a hash of the file up to and including it. A file that is read again, or has
    grown, therefore counts each basket once, while equal baskets and other files get other ids.
    """
    prefix_hash, offsets[0] = np.uint64(1), 0
    for basket in range(len(ids)):
        # The hash of the prefix is multiplied once for each item and each utility of the basket.
        exponent, factor = 2 * offsets[basket + 1], np.uint64(HASH_MULTIPLIER)
        while exponent:
            prefix_hash *= factor if exponent & 1 else np.uint64(1)
            exponent, factor = exponent >> 1, factor * factor
        prefix_hash = mix_bits(prefix_hash + ids[basket] + np.uint64(1))
        ids[basket] = prefix_hash | np.uint64(1)
        offsets[basket + 1] += offsets[basket]


@jit_no_refcount
def encode_items(items: Codes, code_by_number: Codes, item_numbers: Codes) -> int:
    """Replace the numbers in `items` by codes in order of appearance; return the number of codes.

    `code_by_number` starts as -1, and `item_numbers` receives each code's number.
    """
    code_count = 0
    for line in range(len(items)):
        number = np.uint32(items[line])
        code = code_by_number[number]
        if code < 0:
            code = code_by_number[number] = code_count
            item_numbers[code_count] = number
            code_count += 1
        items[line] = code
    return code_count
