"""The numba kernel of tier 1: parses canonical basket messages into columns.

This is not a complete JSON parser. It accepts only the documented keys, ISO 8601 times and
numbers without an exponent, and skips any other message, which a later tier decodes or rejects.
Strings are copied with their escapes, so that msgspec validates and decodes each distinct one once.

A zero byte follows each message and ends every loop here, so no read leaves the buffer.
"""

from typing import cast

import numpy as np

from streamminer.jit import jit_cached, jit_inline, jit_no_refcount, unsigned_index
from streamminer.model.arrays import Bytes, Ints
from streamminer.model.batch import DATE, LOCAL, UTC
from streamminer.model.limits import (
    MAX_BASKET_LINES,
    MAX_LINE_AMOUNT,
    MAX_MESSAGE_BYTES,
    MAX_TEXT_LENGTH,
)

_KEY_NAMES = "id time stream currency lines item name quantity price amount cost cost_amount"
# numpy integers, because numba compiles one specialization per literal Python integer.
_KEY_INDICES = cast("list[int]", np.arange(13))
_INT64_ZERO, _TIME, _STREAM, _CURRENCY, _LINES, _ITEM, _NAME = _KEY_INDICES[:7]
_QUANTITY, _PRICE, _AMOUNT, _COST, _COST_AMOUNT, _KEY_COUNT = _KEY_INDICES[7:]
_ID = _INT64_ZERO
# Five bits per letter, so a key of up to 12 letters fits in one int64.
_KEY_CODES = np.array(
    [sum((ord(c) - 94) << 5 * i for i, c in enumerate(name[::-1])) for name in _KEY_NAMES.split()]
)
_QUOTE, _BACKSLASH, _COMMA, _COLON, _MINUS, _PLUS, _POINT, _ZERO = b'"\\,:-+.0'
_OPEN_OBJECT, _CLOSE_OBJECT, _OPEN_LIST, _CLOSE_LIST, _SPACE, _T, _Z = b"{}[] TZ"
_POWERS_OF_TEN = 10 ** np.arange(19, dtype=np.int64)
_MONTH_DAYS = np.array([0, 31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31])
_DECIMALS = 6
_INVALID = -(2**63) + 1

# Row indices of the `baskets` and `lines` arrays that `scan_messages` fills.
ORIGIN, TIME, ZONE, LINES_END, STREAM_LENGTH = range(5)
QUANTITY, UTILITY, COST, ITEM_LENGTH = range(4)
MIN_LINE_BYTES = len('{"item":1,"price":1}')


@jit_inline
def _skip_whitespace(data: Bytes, position: int) -> int:
    while data[unsigned_index(position)] <= _SPACE and data[unsigned_index(position)] in (
        _SPACE,
        9,
        10,
        13,
    ):
        position += 1
    return position


@jit_no_refcount
def _scan_members(data: Bytes, position: int, first_key: int, end_key: int, spans: Ints) -> int:
    """Store in `spans` the start and end of each member's value, indexed by key.

    Only keys in `range(first_key, end_key)` may occur, each at most once. Scanning stops at the end
    of the object or at the start of its `lines` array. Returns the position after that `}` or `[`,
    or -1.
    """
    while True:
        position = _skip_whitespace(data, position)
        if data[unsigned_index(position)] != _QUOTE:
            return -1
        position += 1
        key_code = 0
        while 95 <= data[unsigned_index(position)] <= 122 and key_code < 1 << 55:
            key_code = key_code * 32 + int(data[unsigned_index(position)]) - 94
            position += 1
        key = first_key
        while key < end_key and _KEY_CODES[key] != key_code:
            key += 1
        if key == end_key or spans[2 * key] or data[unsigned_index(position)] != _QUOTE:
            return -1
        position = _skip_whitespace(data, position + 1)
        if data[unsigned_index(position)] != _COLON:
            return -1
        position = _skip_whitespace(data, position + 1)
        spans[2 * key] = position
        if key == _LINES:
            return position + 1 if data[unsigned_index(position)] == _OPEN_LIST else -1
        if data[unsigned_index(position)] == _QUOTE:
            position += 1
            while data[unsigned_index(position)] != _QUOTE:
                if data[unsigned_index(position)] == _BACKSLASH:
                    position += 1
                if not data[unsigned_index(position)]:
                    return -1
                position += 1
            position += 1
        else:
            while _MINUS <= data[unsigned_index(position)] <= _ZERO + 9:
                position += 1
        if position == spans[2 * key]:
            return -1
        spans[2 * key + 1] = position
        position = _skip_whitespace(data, position)
        if data[unsigned_index(position)] != _COMMA:
            return position + 1 if data[unsigned_index(position)] == _CLOSE_OBJECT else -1
        position += 1


@jit_no_refcount
def _parse_digits(data: Bytes, start: int, stop: int) -> int:
    """Return the integer in `data[start:stop]`, or -1 if a byte is not a digit."""
    value = 0
    for position in range(start, stop):
        if not _ZERO <= data[unsigned_index(position)] <= _ZERO + 9:
            return -1
        value = value * 10 + int(data[unsigned_index(position)]) - _ZERO
    return value


@jit_no_refcount
def _parse_millionths(data: Bytes, start: int, stop: int) -> tuple[int, bool]:
    """Parse a JSON number with at most 9 integer digits, in units of 10⁻⁶.

    Returns the value, or `_INVALID`, and whether nonzero digits after the sixth decimal were
    dropped.
    """
    is_negative = data[start] == _MINUS
    start += int(is_negative)
    point_position = start
    while point_position < stop and data[unsigned_index(point_position)] != _POINT:
        point_position += 1
    decimal_count = stop - point_position - 1
    if not 1 <= point_position - start <= 9 or decimal_count == 0 or decimal_count > 24:
        return _INVALID, False
    fraction_end = min(stop, point_position + 1 + _DECIMALS)
    integer_part, fraction = (
        _parse_digits(data, start, point_position),
        _parse_digits(data, point_position + 1, fraction_end),
    )
    excess = _parse_digits(data, fraction_end, stop) if fraction_end < stop else 0
    if min(integer_part, fraction, excess) < 0 or (
        data[start] == _ZERO and point_position - start > 1
    ):
        return _INVALID, False
    value = integer_part * 1_000_000 + fraction * int(
        _POWERS_OF_TEN[point_position + 1 + _DECIMALS - fraction_end]
    )
    return -value if is_negative else value, excess > 0


@jit_no_refcount
def _parse_iso_timestamp(data: Bytes, position: int, stop: int) -> tuple[int, int]:
    """Return the microseconds and zone code of `data[position:stop]`, or `_INVALID` and 0."""
    if stop - position < 10 or data[position + 4] != _MINUS or data[position + 7] != _MINUS:
        return _INVALID, 0
    year, month = (
        _parse_digits(data, position, position + 4),
        _parse_digits(data, position + 5, position + 7),
    )
    day = _parse_digits(data, position + 8, position + 10)
    if not (1970 <= year < 2100 and 1 <= month <= 12):
        return _INVALID, 0
    if not 1 <= day <= _MONTH_DAYS[month] + (month == 2 and year % 4 == 0):
        return _INVALID, 0
    days = (year - 1970) * 365 + (year - 1969) // 4 + day - 1 + int(month > 2 and year % 4 == 0)
    for earlier_month in range(month):
        days += int(_MONTH_DAYS[earlier_month])
    if stop - position == 10:
        return days * 86_400_000_000, DATE
    if stop - position < 19 or data[position + 10] not in (_T, _SPACE):
        return _INVALID, 0
    hour, minute = (
        _parse_digits(data, position + 11, position + 13),
        _parse_digits(data, position + 14, position + 16),
    )
    second = _parse_digits(data, position + 17, position + 19)
    if data[position + 13] != _COLON or data[position + 16] != _COLON:
        return _INVALID, 0
    if not (0 <= hour < 24 and 0 <= minute < 60 and 0 <= second < 60):
        return _INVALID, 0
    time_us = (((days * 24 + hour) * 60 + minute) * 60 + second) * 1_000_000
    position += 19
    if data[position] == _POINT and _ZERO <= data[position + 1] <= _ZERO + 9:
        position += 1
        for digit_index in range(9):
            if _ZERO <= data[position] <= _ZERO + 9:
                time_us += (int(data[position]) - _ZERO) * (
                    100_000 // int(_POWERS_OF_TEN[digit_index])
                )
                position += 1
    if position == stop:
        return time_us, LOCAL
    if position + 1 == stop and data[position] == _Z:
        return time_us, UTC
    if (
        position + 6 != stop
        or data[position] not in (_PLUS, _MINUS)
        or data[position + 3] != _COLON
    ):
        return _INVALID, 0
    hour, minute = (
        _parse_digits(data, position + 1, position + 3),
        _parse_digits(data, position + 4, stop),
    )
    if not (0 <= hour <= 14 and 0 <= minute < 60):
        return _INVALID, 0
    return time_us, (hour * 3600 + minute * 60) * (1 if data[position] == _PLUS else -1)


@jit_no_refcount
def _append_string(data: Bytes, start: int, stop: int, output: Bytes, length: int) -> int:
    """Append `data[start:stop]` to `output[:length]` as a JSON string and a comma.

    The span is a string, a non-negative integer, or empty. Returns the new length, or -1.
    """
    if length < 0 or stop - start > MAX_TEXT_LENGTH:
        return -1
    if start and data[start] == _QUOTE:
        start, stop = start + 1, stop - 1
    elif start and (
        stop - start > 18
        or _parse_digits(data, start, stop) < 0
        or (data[start] == _ZERO and stop - start > 1)
    ):
        return -1
    output[length] = _QUOTE
    for position in range(start, stop):
        length += 1
        output[unsigned_index(length)] = data[unsigned_index(position)]
    output[length + 1] = _QUOTE
    output[length + 2] = _COMMA
    return length + 3


@jit_no_refcount
def _compute_line_total(data: Bytes, spans: Ints, unit_key: int, quantity: int) -> tuple[int, int]:
    """Return a line's amount or cost in units of 10⁻¹⁰, and a bound on its truncation error.

    `unit_key` is the per-unit key (`_PRICE` or `_COST`), and `unit_key + 1` is the line total.
    """
    key = unit_key + 1 if spans[2 * unit_key + 2] else unit_key
    if not spans[2 * key]:
        return 0, 0
    value, is_truncated = _parse_millionths(data, spans[2 * key], spans[2 * key + 1])
    multiplier = quantity if key == unit_key else 10_000
    if value == _INVALID or abs(float(value) * multiplier) > min(4e18, MAX_LINE_AMOUNT * 1e6):
        return _INVALID, 0
    if key != unit_key and spans[2 * unit_key]:  # With both, "amount" might be a quantity.
        return _INVALID, 0
    return value * multiplier, abs(multiplier) if is_truncated else 0


@jit_no_refcount
def _round_total(total: int, error_bound: int) -> int:
    """Round `total` from units of 10⁻¹⁰ to 10⁻⁴, half to even.

    Returns `_INVALID` if an error of `error_bound` could change the result.
    """
    quotient, remainder = total // 1_000_000, total % 1_000_000
    if error_bound and abs(remainder - 500_000) <= error_bound:
        return _INVALID
    return quotient + int(2 * remainder + quotient % 2 > 1_000_000)


@jit_no_refcount
def _parse_line(data: Bytes, spans: Ints, has_costs: bool, lines: Ints, line_index: int) -> bool:
    """Fill column `line_index` of `lines`. Return False if the line is not canonical.

    The line must have a cost if and only if `has_costs` is set.
    """
    if not (spans[2 * _ITEM] and (spans[2 * _PRICE] or spans[2 * _AMOUNT])):
        return False
    if has_costs != (spans[2 * _COST] + spans[2 * _COST_AMOUNT] > 0):
        return False
    quantity, is_truncated = 1_000_000, False
    if spans[2 * _QUANTITY]:
        quantity, is_truncated = _parse_millionths(
            data, spans[2 * _QUANTITY], spans[2 * _QUANTITY + 1]
        )
    if quantity == _INVALID or is_truncated or quantity % 100:
        return False
    quantity //= 100
    amount, amount_error = _compute_line_total(data, spans, _PRICE, quantity)
    cost, cost_error = _compute_line_total(data, spans, _COST, quantity)
    if amount == _INVALID or cost == _INVALID:
        return False
    utility = _round_total(amount - cost, amount_error + cost_error)
    amount = _round_total(amount, amount_error)
    if utility == _INVALID or amount == _INVALID:
        return False
    lines[QUANTITY, line_index] = quantity
    lines[UTILITY, line_index] = utility
    lines[COST, line_index] = amount - utility
    return True


@jit_cached
def scan_messages(
    data: Bytes,
    starts: Ints,
    sizes: Ints,
    has_costs: bool,
    baskets: Ints,
    lines: Ints,
    texts: Bytes,
) -> tuple[int, int, int, int]:
    """Parse the canonical messages in `data`, and skip the others.

    Parameters
    ----------
    data
        The messages, each followed by a zero byte.
    starts, sizes
        The position and the length of each message in bytes.
    has_costs
        Whether every line must have a cost. Otherwise no line may have one.
    baskets, lines
        Outputs, with one column per accepted message and one per line.
    texts
        Output with three rows of JSON strings: ids, streams with currencies, and items with names.

    Returns
    -------
    The number of accepted messages, and the used length of each row of `texts`.
    """
    spans = np.zeros(2 * _KEY_COUNT, np.int64)
    id_texts, stream_texts, item_texts = texts[0], texts[1], texts[2]
    basket_count = line_count = id_length = stream_length = item_length = _INT64_ZERO
    for message_index in range(len(sizes)):
        position = _skip_whitespace(data, starts[message_index])
        end = starts[message_index] + sizes[message_index]
        if data[position] != _OPEN_OBJECT or sizes[message_index] > MAX_MESSAGE_BYTES:
            continue
        for span_index in range(len(spans)):
            spans[span_index] = 0
        position = _scan_members(data, position + 1, _ID, _ITEM, spans)
        if position < 0 or not spans[2 * _LINES]:
            continue

        line_index, item_end, is_array_closed = line_count, item_length, False
        while not is_array_closed and line_index - line_count < MAX_BASKET_LINES:
            position = _skip_whitespace(data, position)
            if data[position] != _OPEN_OBJECT:
                break
            for span_index in range(2 * _ITEM, len(spans)):
                spans[span_index] = 0
            position = _scan_members(data, position + 1, _ITEM, _KEY_COUNT, spans)
            if position < 0 or not _parse_line(data, spans, has_costs, lines, line_index):
                break
            item_start = item_end
            for key in (_ITEM, _NAME):
                item_end = _append_string(
                    data, spans[2 * key], spans[2 * key + 1], item_texts, item_end
                )
            lines[ITEM_LENGTH, line_index] = item_end - item_start
            line_index += 1
            position = _skip_whitespace(data, position)
            is_array_closed = data[position] == _CLOSE_LIST
            if not is_array_closed and data[position] != _COMMA:
                break
            position += 1
        if not is_array_closed:
            continue

        position = _skip_whitespace(data, position)
        if data[position] == _COMMA:
            position = _scan_members(data, position + 1, _ID, _LINES, spans)
        else:
            position = position + 1 if data[position] == _CLOSE_OBJECT else -1
        if position < 0 or _skip_whitespace(data, position) != end:
            continue
        if not spans[2 * _TIME] or data[spans[2 * _TIME]] != _QUOTE:
            continue
        time_us, zone = _parse_iso_timestamp(data, spans[2 * _TIME] + 1, spans[2 * _TIME + 1] - 1)
        id_end = _append_string(data, spans[2 * _ID], spans[2 * _ID + 1], id_texts, id_length)
        stream_end = stream_length
        for key in (_STREAM, _CURRENCY):
            stream_end = _append_string(
                data, spans[2 * key], spans[2 * key + 1], stream_texts, stream_end
            )
        if time_us == _INVALID or id_end < 0 or stream_end < 0 or item_end < 0:
            continue

        baskets[ORIGIN, basket_count] = message_index
        baskets[TIME, basket_count] = time_us
        baskets[ZONE, basket_count] = zone
        baskets[LINES_END, basket_count] = line_index
        baskets[STREAM_LENGTH, basket_count] = stream_end - stream_length
        basket_count += 1
        line_count, id_length, stream_length, item_length = line_index, id_end, stream_end, item_end
    return basket_count, id_length, stream_length, item_length


@jit_cached
def gather_strings(texts: Bytes, lengths: Ints, indices: Ints) -> Bytes:
    """Concatenate the strings of `texts` at the ascending `indices`."""
    output = np.empty(len(texts), np.uint8)
    start = size = match_count = 0
    for string_index in range(len(lengths)):
        if match_count < len(indices) and indices[match_count] == string_index:
            match_count += 1
            for position in range(start, start + lengths[string_index]):
                output[size] = texts[position]
                size += 1
        start += lengths[string_index]
    return output[:size]
