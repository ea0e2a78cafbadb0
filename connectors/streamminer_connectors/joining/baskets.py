"""Joined orders as basket messages, so that they are decoded like any other topic's."""

import dataclasses
from collections.abc import Callable, Sequence

import msgspec
import numpy as np
from msgspec.structs import replace

from streamminer.model.batch import Rejection, create_empty_batch
from streamminer.model.join_rows import JoinedOrder
from streamminer.model.read_result import ReadResult, SourceColumns
from streamminer.model.settings import Settings
from streamminer.model.source import Messages
from streamminer.model.source_records import SourceRecord, build_messages, create_empty_messages
from streamminer.model.topics import get_partition_number
from streamminer_connectors.decoding.decoded_batch import DecodedBatch
from streamminer_connectors.joining.keys import LINES_PATH, ORDER_KEY_COLUMN
from streamminer_connectors.tables.row_errors import quote_text

_BASKET_FORMAT = b'%%b%%b"%b":%%b,"%b":[%%b]}' % (ORDER_KEY_COLUMN.encode(), LINES_PATH.encode())
_MAX_LISTED_LINES = 10


def get_basket_settings(settings: Settings, unique_id: bool | None = True) -> Settings:
    """Return `settings` for the joined baskets, whose id is the join key."""
    fields = replace(
        settings.fields,
        basket=ORDER_KEY_COLUMN,
        lines=LINES_PATH,
        line=None,
        unique_id=unique_id,
        preset=False,
    )
    return replace(settings, fields=fields, source=replace(settings.source, decimal_scale=None))


def encode_basket(order: JoinedOrder) -> bytes:
    """Return the JSON of the first header of `order`, with its join key and its lines added."""
    header = order.headers[0].data
    key = msgspec.json.encode(order.key.decode())
    lines = b",".join([line.data for line in order.lines])
    return _BASKET_FORMAT % (header[:-1], b"," * (len(header) > 2), key, lines)


def build_basket_messages(topic: str, orders: Sequence[JoinedOrder]) -> Messages:
    """Return a message for each of `orders`, at the position of its header."""
    records = [
        SourceRecord(h.partition, h.offset, h.timestamp_us, order.key, encode_basket(order))
        for order in orders
        for h in order.headers[:1]
    ]
    return build_messages(topic, records) if records else create_empty_messages(topic)


def decode_orders(
    topic: str, orders: Sequence[JoinedOrder], decode: Callable[[Messages], ReadResult]
) -> tuple[Messages, ReadResult]:
    """Return the messages of `orders` and their baskets. An order with two headers is rejected."""
    messages = build_basket_messages(topic, orders)
    read_result = decode(messages)
    duplicates = [
        Rejection(index, describe_duplicate_key(order.key.decode(), location), code="duplicate_key")
        for index, order in enumerate(orders)
        for other in order.headers[1:2]
        for location in [f"partition {other.partition}, offset {other.offset}"]
    ]
    if duplicates:
        batch, indices = read_result.batch, [rejection.source_index for rejection in duplicates]
        entry_indices = np.flatnonzero(~np.isin(batch.source_index, indices))
        decoded = DecodedBatch.from_result(read_result).take(entry_indices)
        read_result = dataclasses.replace(
            read_result,
            batch=decoded.batch,
            get_source_columns=decoded.get_source_columns,
            rejections=[*duplicates, *read_result.rejections],
        )
    return messages, read_result


def report_line_rejections(
    name: str, rejections: Sequence[Rejection], baskets: ReadResult
) -> ReadResult:
    """Return a result with no sales, for the rejected rows of `name`, the lines of `baskets`."""
    batch = dataclasses.replace(create_empty_batch(), measure=baskets.batch.measure)
    return ReadResult(name, batch, lambda: SourceColumns([], None), baskets.fields, rejections)


def describe_line_positions(cause: str, order: JoinedOrder, lines_topic: str) -> str:
    """Return `cause`, the reason why `order` is rejected, with the positions of its lines."""
    positions = [
        f"{get_partition_number(line.partition)}@{line.offset}"
        for line in order.lines[:_MAX_LISTED_LINES]
    ]
    positions += ["…"] * (len(order.lines) > _MAX_LISTED_LINES)
    location = f". Its lines are in {lines_topic}, at partition@offset {', '.join(positions)}"
    return cause.rstrip(".") + location if positions else cause


def describe_duplicate_key(key: str, other_location: str) -> str:
    return (
        f"the header at {other_location} also has the join key {quote_text(key)}. If stores reuse "
        "order numbers, list the store's column in source.lines.key too"
    )


def describe_missing_header(key: str, headers_name: str) -> str:
    return f"{headers_name} has no header with the join key {quote_text(key)}"
