"""Build messages for a decoder, and convert its results to plain values."""

import json
from datetime import datetime, timedelta
from decimal import Decimal
from typing import NamedTuple

import msgspec
import numpy as np

from streamminer.model.batch import ANY_STREAM, DATE, LOCAL, TICK, UNTIMED, UTC
from streamminer.model.settings import Settings
from streamminer.model.source import Messages
from streamminer_connectors.decoding.decoder import MessageDecoder
from streamminer_connectors.sources.files import read_table_file

NOON = "2026-03-02T12:00:00+01:00"


class DecodedEntry(NamedTuple):
    source_index: int
    stream: str | None
    id: str
    time: str | int | None
    lines: list
    """(item, quantity, utility) tuples."""


def make_settings(**sections):
    return msgspec.convert(sections, Settings)


def make_basket(id="r-1", **changes):
    line = {"item": "A1", "name": "Espresso", "quantity": 2, "price": 2.5, "cost": 0.6}
    return {"id": id, "time": NOON, "stream": "store-7", "lines": [line]} | changes


def encode_value(value):
    if value is None or isinstance(value, bytes):
        return value
    return (value if isinstance(value, str) else json.dumps(value)).encode()


def make_messages(values, keys=None, stamp=0, headers=None):
    count = len(values)
    return Messages(
        "sales",
        np.zeros(count, np.int32),
        np.arange(count),
        np.full(count, stamp, np.int64),
        [encode_value(key) for key in keys or [None] * count],
        [encode_value(value) for value in values],
        headers,
    )


def decode_values(values, keys=None, stamp=0, **sections):
    return MessageDecoder(make_settings(**sections), read_table=read_table_file).decode(
        make_messages(values, keys, stamp)
    )


def list_entries(read_result):
    batch, ids = read_result.batch, read_result.get_source_columns().ids
    return [
        DecodedEntry(
            int(batch.source_index[index]),
            None if batch.stream[index] == ANY_STREAM else batch.streams[batch.stream[index]],
            ids[index],
            _format_time(int(batch.time[index]), int(batch.zone[index])),
            [
                (
                    batch.items[batch.item[line_index]],
                    _unscale_amount(batch.quantity[line_index]),
                    _unscale_amount(batch.utility[line_index]),
                )
                for line_index in range(batch.offsets[index], batch.offsets[index + 1])
            ],
        )
        for index in range(len(batch))
    ]


def list_lines(read_result):
    assert not read_result.rejections, list(read_result.rejections)
    return [line for entry in list_entries(read_result) for line in entry.lines]


def get_causes(read_result):
    return {rejection.source_index: rejection.cause for rejection in read_result.rejections}


def snapshot_result(read_result, origin_offset=0):
    """Return all that the engine and the dead letters use of `read_result`, for comparison."""
    batch, cost = read_result.batch, read_result.get_source_columns().cost
    rows = []
    for index, entry in enumerate(list_entries(read_result)):
        span = slice(batch.offsets[index], batch.offsets[index + 1])
        rows.append(
            (
                entry._replace(source_index=entry.source_index + origin_offset),
                int(batch.id[index]),
                0 if batch.line_id is None else int(batch.line_id[index]),
                "" if entry.stream is None else batch.currencies[batch.stream[index]],
                [batch.names[item] for item in batch.item[span]],
                None if cost is None else cost[span].tolist(),
                (batch.measure, batch.per_line, batch.unique_id),
            )
        )
    return rows, [
        (rejection.source_index + origin_offset, rejection.is_partial)
        for rejection in read_result.rejections
    ]


def _unscale_amount(value):
    return float(Decimal(int(value)) / 10_000)


def _format_time(time, zone):
    if zone in (UNTIMED, TICK):
        return time if zone == TICK else None
    text = (datetime(1970, 1, 1) + timedelta(microseconds=time)).isoformat()
    if zone in (DATE, LOCAL, UTC):
        return {DATE: text[:10], LOCAL: text, UTC: text + "Z"}[zone]
    return f"{text}{'-' if zone < 0 else '+'}{abs(zone) // 3600:02}:{abs(zone) // 60 % 60:02}"


def decode_file(name, data, is_avro=False):
    return MessageDecoder(make_settings()).decode_file(name, data, is_avro)
