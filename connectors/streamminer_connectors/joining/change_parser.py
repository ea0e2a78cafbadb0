"""Remove the envelopes of a row's change: of any message, and quickly of Debezium's defaults."""

from collections.abc import Callable
from decimal import Decimal
from functools import lru_cache, partial
from typing import Any, Literal, NamedTuple

import msgspec

from streamminer.model.limits import MAX_MESSAGE_BYTES
from streamminer_connectors.serialization.connect_json import split_schema
from streamminer_connectors.serialization.deserializer import ParsedMessage
from streamminer_connectors.serialization.envelopes import ChangeKind, unwrap_message
from streamminer_connectors.serialization.json import parse_json
from streamminer_connectors.serialization.logical_types import (
    ConversionPlan,
    apply_logical_types,
    is_omitted,
)

_MAX_CACHED_VALUES = 4096


class RowChange(NamedTuple):
    """A record without its envelopes."""

    record_key: Any
    columns: Any
    """None for a tombstone."""
    kind: ChangeKind
    is_typed: bool
    snapshot_phase: Any
    """Debezium's `source.snapshot`."""


def unwrap_change(message: ParsedMessage) -> RowChange:
    """Raises `DecodeError`."""
    body, fields, kind, is_typed = unwrap_message(
        message.value, message.is_typed, message.attributes
    )
    source = fields.get("source")
    snapshot_phase = source.get("snapshot") if type(source) is dict else None
    return RowChange(message.decode_key(), body, kind, is_typed, snapshot_phase)


class _Source(msgspec.Struct, gc=False):
    snapshot: Any = None


class _Payload(msgspec.Struct, gc=False):
    op: Literal["c", "r", "u"]
    after: dict[str, Any]
    source: _Source


class _PayloadReader:
    """Decodes payloads of type `payload_type`, and converts the row that is at `row_path`."""

    def __init__(self, payload_type: Any, row_path: str | None) -> None:
        self._decode = msgspec.json.Decoder(payload_type, float_hook=Decimal).decode
        self._row_path = row_path
        self._prefix = b"\xff"
        """The text up to the payload in the last message that had a schema."""
        self._converters: list[tuple[str, Callable[[Any], Any], Callable[[Any], Any]]] = []

    def read_payload(self, data: bytes) -> Any:
        """Raises `ValueError` or `ArithmeticError` if `data` is not such a message."""
        if not data.startswith(self._prefix):
            self._load_schema(data)
        if data[-1:] != b"}" or len(data) > MAX_MESSAGE_BYTES:
            raise ValueError("the message is malformed or too large")
        payload = self._decode(data[len(self._prefix) : -1])
        row = getattr(payload, self._row_path) if self._row_path else payload
        for name, convert, convert_text in self._converters:
            if (value := row.get(name)) is not None:
                row[name] = convert_text(value) if type(value) is str else convert(value)
        return payload

    def _load_schema(self, data: bytes) -> None:
        if (parts := split_schema(data)) is None:
            raise ValueError("the message has no schema")
        plan: ConversionPlan = parts[0].plan
        if self._row_path and isinstance(plan, dict):
            plan = plan.get(self._row_path)
        if not isinstance(plan, dict | None):
            raise ValueError("the schema does not describe a row")
        self._prefix, self._converters = data[: parts[1]], []
        for name, column_plan in (plan or {}).items():
            convert = partial(apply_logical_types, column_plan, name=name)
            # Prices repeat. A column of JSON is not cached, since its values are large.
            cached = (
                convert if column_plan is parse_json else lru_cache(_MAX_CACHED_VALUES)(convert)
            )
            self._converters.append((name, convert, cached))


class ChangeParser:
    """The fast path for one topic's inserts and updates that have a schema in JSON.

    It gives what `unwrap_change` gives, or None for any other record.
    """

    def __init__(self) -> None:
        self._read_key = _PayloadReader(dict[str, Any], None).read_payload
        self._read_value = _PayloadReader(_Payload, "after").read_payload

    def parse_change(self, key: bytes | None, value: bytes | None) -> RowChange | None:
        if not (key and value):
            return None
        try:
            payload, record_key = self._read_value(value), self._read_key(key)
        except ValueError, ArithmeticError, RecursionError:
            return None
        if payload.op != "u":
            return RowChange(record_key, payload.after, "insert", True, payload.source.snapshot)
        if any(map(is_omitted, payload.after.values())):
            return None
        return RowChange(record_key, payload.after, "update", True, payload.source.snapshot)
