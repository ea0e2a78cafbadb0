"""Dead letters for stored rows, whose original records the join no longer has.

The value is the row's columns, or a whole joined basket. A record header lists the id and the
position of each row, so that a replay updates those rows unless a later change has replaced them.
"""

from collections.abc import Sequence
from typing import overload

import msgspec

from streamminer.model.join_rows import JoinedOrder, JoinRow
from streamminer.model.source import RecordHeaders
from streamminer.model.source_records import SourceRecord
from streamminer.runtime.record_processor import create_dead_letter
from streamminer.state.records import DeadLetter
from streamminer_connectors.joining.keys import LINES_PATH, ORDER_KEY_COLUMN
from streamminer_connectors.joining.row_decoder import RowDecoder
from streamminer_connectors.serialization.json import DecodeError, parse_json

ORIGIN_HEADER = "streamminer-join-rows"


def _encode_origin(rows: Sequence[JoinRow]) -> RecordHeaders:
    return [(ORIGIN_HEADER, msgspec.json.encode([row._replace(data=b"") for row in rows]))]


class BasketOrigins(Sequence[RecordHeaders]):
    """The `Messages.headers` of the baskets of `orders`. Each is encoded only if it is needed."""

    def __init__(self, orders: Sequence[JoinedOrder]) -> None:
        self._orders = orders

    def __len__(self) -> int:
        return len(self._orders)

    @overload
    def __getitem__(self, index: int) -> RecordHeaders: ...
    @overload
    def __getitem__(self, index: slice) -> BasketOrigins: ...
    def __getitem__(self, index: int | slice) -> RecordHeaders | BasketOrigins:
        if isinstance(index, slice):
            return BasketOrigins(self._orders[index])
        order = self._orders[index]
        return _encode_origin([order.headers[0], *order.lines])


def create_line_letter(topic: str, line: JoinRow, cause: str) -> DeadLetter:
    record = SourceRecord(
        line.partition, line.offset, line.timestamp_us, line.key, line.data, _encode_origin([line])
    )
    return create_dead_letter(topic, record, cause, False)


def restore_rows(letter: DeadLetter, decoders: Sequence[RowDecoder]) -> list[JoinRow] | None:
    """Return the rows in `letter`, or None if it holds an original record.

    `decoders` are those of the headers and of the lines. Raises `DecodeError`.
    """
    origin = dict(letter.headers).get(ORIGIN_HEADER)
    try:
        rows = msgspec.json.decode(origin or b"", type=list[JoinRow])
    except msgspec.DecodeError:
        return None
    values = [value := parse_json(letter.value or b"")]
    if rows and not rows[0].is_line and type(value) is dict:
        value.pop(ORDER_KEY_COLUMN, None)
        lines = value.pop(LINES_PATH, None)
        values += lines if type(lines) is list else []
    if len(values) != len(rows):
        raise DecodeError(
            f"the edited order has {len(values) - 1} lines, not {len(rows) - 1}. Keep its lines "
            "in their order, and set the quantity of a line to 0 to remove it",
            code="line_count_changed",
        )
    return [
        decoders[row.is_line].replace_columns(row, columns)
        for row, columns in zip(rows, values, strict=True)
    ]
