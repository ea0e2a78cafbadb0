"""Encode baskets as canonical messages, which decode to exactly the same amounts."""

import json
from collections.abc import Iterator, Mapping
from decimal import Decimal
from itertools import repeat
from typing import Any, NamedTuple

import msgspec
import numpy as np

from streamminer.model.arrays import Codes, Ints
from streamminer.model.batch import DATE, DEFAULT_STREAM, LOCAL, TICK, UTC, Batch
from streamminer.model.money import SCALE
from streamminer.model.read_result import SourceColumns

_CHUNK_BASKET_COUNT = 4096


class EncodedBasket(NamedTuple):
    """A canonical message, with the two strings that can be its record key."""

    stream: str
    id: str
    value: bytes


class _CanonicalLine(msgspec.Struct, omit_defaults=True, gc=False):
    item: str
    name: str = ""
    quantity: float | None = None
    price: float | None = None
    amount: float | None = None
    cost: float | None = None
    cost_amount: float | None = None


class _CanonicalBasket(msgspec.Struct, omit_defaults=True, kw_only=True, gc=False):
    id: str = ""
    time: str | int
    stream: str
    currency: str = ""
    lines: list[_CanonicalLine]


def encode_baskets(
    batch: Batch, detail: SourceColumns, entries: Ints | None = None, lines: Ints | None = None
) -> Iterator[EncodedBasket]:
    """Yield one message per entry of `batch`, which must have one entry per basket.

    If `batch` is a reordering of the batch that `detail` describes, `entries` and `lines` give the
    original index of each entry and of each line.
    """
    encode = msgspec.json.Encoder().encode
    items, names = np.array(batch.items, object), np.array(batch.names, object)
    for start in range(0, len(batch), _CHUNK_BASKET_COUNT):
        basket_slice = slice(start, start + _CHUNK_BASKET_COUNT)
        offsets = batch.offsets[start : start + _CHUNK_BASKET_COUNT + 1]
        line_slice = slice(offsets[0], offsets[-1])
        quantity, amount = batch.quantity[line_slice], batch.utility[line_slice]
        costs: list[Any] = [repeat(None), repeat(None)]
        if detail.cost is not None:
            cost = detail.cost[line_slice if lines is None else lines[line_slice]]
            amount, costs = amount + cost, _split_unit_and_total(cost, quantity)
        item = batch.item[line_slice]
        texts = items[item].tolist(), names[item].tolist()
        prices = _split_unit_and_total(amount, quantity)
        encoded_lines = list(
            map(
                _CanonicalLine,
                *texts,
                _convert_to_json_numbers(quantity).tolist(),
                *prices,
                *costs,
                strict=False,
            )
        )
        bounds = (offsets - offsets[0]).tolist()
        source_indices = (
            range(start, start + len(bounds) - 1)
            if entries is None
            else entries[basket_slice].tolist()
        )
        times = _format_times(batch.time[basket_slice], batch.zone[basket_slice])
        for index, stream_code in enumerate(batch.stream[basket_slice].tolist()):
            basket = _CanonicalBasket(
                id=detail.ids[source_indices[index]],
                time=times[index],
                stream=batch.streams[stream_code] or DEFAULT_STREAM,
                currency=batch.currencies[stream_code],
                lines=encoded_lines[bounds[index] : bounds[index + 1]],
            )
            yield EncodedBasket(basket.stream, basket.id, encode(basket))


def _convert_to_json_numbers(scaled_amounts: Ints) -> Any:
    """Return ints for integer amounts. Others have at most 15 digits, so a float prints them."""
    return np.where(
        scaled_amounts % SCALE == 0,
        (scaled_amounts // SCALE).astype(object),
        scaled_amounts / SCALE,
    )


def _split_unit_and_total(total: Ints, quantity: Ints) -> list[Any]:
    """Return a unit column and a total column. Each line fills the first if that is exact."""
    is_divisible = (quantity != 0) & (np.abs(total) < 10**11)
    unit, remainder = np.divmod(
        np.where(is_divisible, total, 0) * SCALE, np.where(is_divisible, quantity, 1)
    )
    is_exact = is_divisible & (remainder == 0)
    numbers = _convert_to_json_numbers(np.where(is_exact, unit, total))
    null = np.array(None, object)
    return [np.where(is_exact, numbers, null).tolist(), np.where(is_exact, null, numbers).tolist()]


def _format_times(time: Ints, zone: Codes) -> list[str | int]:
    """Format each time as it was read: with an offset, with Z, local, a date or an integer."""
    suffixes = {int(code): _format_zone(int(code)) for code in np.unique(zone)}
    local_times = np.datetime_as_string(time.astype("datetime64[us]")).tolist()
    return [
        tick
        if code == TICK
        else text[:10]
        if code == DATE
        else text.removesuffix(".000000") + suffixes[code]
        for tick, text, code in zip(time.tolist(), local_times, zone.tolist(), strict=True)
    ]


def _format_zone(zone: int) -> str:
    if zone >= LOCAL:
        return "Z" if zone == UTC else ""
    return f"{'-' if zone < 0 else '+'}{abs(zone) // 3600:02}:{abs(zone) // 60 % 60:02}"


def _convert_to_builtin(value: Any) -> Any:
    if hasattr(value, "isoformat"):
        return value.isoformat()
    if isinstance(value, np.datetime64):
        return str(value)
    if isinstance(value, np.float32):
        return Decimal(str(value))
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"a value is of the type {type(value).__name__}")


_encode_json = msgspec.json.Encoder(enc_hook=_convert_to_builtin, decimal_format="number").encode


def encode_message(value: Mapping[str, Any]) -> bytes:
    """Encode `value` as JSON. Raise TypeError or ValueError if JSON cannot represent it."""
    data = _encode_json(value)
    if b"null" in data:  # msgspec writes NaN as null, which would read as a missing value.
        data = json.dumps(value, default=_convert_losslessly).encode()
    return data


def _convert_losslessly(value: Any) -> Any:
    return msgspec.to_builtins(value, enc_hook=_convert_to_builtin)
