"""Remove standard envelopes: Kafka Connect schemas, CloudEvents and Debezium change events."""

from base64 import b64decode
from decimal import Decimal
from typing import Any, Literal, NamedTuple

from streamminer_connectors.serialization.connect_json import ConnectSchema
from streamminer_connectors.serialization.json import DecodeError, parse_json
from streamminer_connectors.serialization.logical_types import (
    apply_logical_types,
    is_omitted,
)

type ChangeKind = Literal["", "insert", "update", "delete", "none"]
"""The row operation: "" if the message is not a change event, "none" if it has no row."""

_CHANGE_KIND_BY_OPERATION: dict[str, ChangeKind] = {
    "c": "insert",
    "r": "insert",
    "u": "update",
    "d": "delete",
}
_MONGO_TYPE_KEYS = ("$oid", "$date", "$numberLong", "$numberInt", "$numberDecimal", "$numberDouble")
ENVELOPE_KEYS = frozenset({"payload", "specversion", "op", "after", "ts_ms", "__deleted", "__op"})
"""A message with none of these keys has no envelope."""


class UnwrappedMessage(NamedTuple):
    """A message without its envelopes."""

    body: Any
    envelope_fields: dict[str, Any]
    """The envelopes' own fields, which `[fields]` may name."""
    change_kind: ChangeKind = ""
    is_typed: bool = False
    """Whether a schema has been applied, so that no value is still encoded."""


def unwrap_message(
    message: Any, is_typed: bool = False, attributes: dict[str, str] | None = None
) -> UnwrappedMessage:
    """Remove every envelope from `message`. The body of a tombstone is None.

    `attributes` are those of a CloudEvent in binary mode. Raises `DecodeError`.
    """
    unwrapped = UnwrappedMessage(message, attributes or {}, "", is_typed)
    while type(unwrapped.body) is dict and not ENVELOPE_KEYS.isdisjoint(unwrapped.body):
        body = unwrapped.body
        if len(body) == 2 and "schema" in body and "payload" in body:
            unwrapped = _unwrap_connect(unwrapped)
        elif "specversion" in body and "type" in body:
            unwrapped = _unwrap_cloud_event(unwrapped)
        else:
            return _unwrap_change_event(unwrapped)
    return unwrapped


def _enter_envelope(
    unwrapped: UnwrappedMessage,
    key: str,
    body: Any,
    change_kind: ChangeKind = "",
    is_typed: bool = False,
) -> UnwrappedMessage:
    envelope_fields = {**unwrapped.envelope_fields, **unwrapped.body, key: body}
    return UnwrappedMessage(body, envelope_fields, change_kind, is_typed or unwrapped.is_typed)


def _unwrap_connect(unwrapped: UnwrappedMessage) -> UnwrappedMessage:
    schema, payload = unwrapped.body["schema"], unwrapped.body["payload"]
    if not isinstance(schema, dict):
        return _enter_envelope(unwrapped, "payload", payload)
    plan = (schema if isinstance(schema, ConnectSchema) else ConnectSchema(schema)).plan
    return _enter_envelope(unwrapped, "payload", apply_logical_types(plan, payload), is_typed=True)


def _unwrap_cloud_event(unwrapped: UnwrappedMessage) -> UnwrappedMessage:
    data = unwrapped.body.get("data")
    if "data_base64" in unwrapped.body:
        try:
            data = b64decode(unwrapped.body["data_base64"], validate=True)
        except ValueError, TypeError:
            raise DecodeError("its data_base64 is not base64", code="invalid_cloud_event") from None
    if data is None:
        raise DecodeError("it is a CloudEvent with no data", code="invalid_cloud_event")
    if isinstance(data, str | bytes):
        try:
            data = parse_json(data)
        except DecodeError as cause:
            raise DecodeError(
                f"the data of this CloudEvent cannot be read: {cause}", code="invalid_cloud_event"
            ) from None
    return _enter_envelope(unwrapped, "data", data)


def _unwrap_change_event(unwrapped: UnwrappedMessage) -> UnwrappedMessage:
    """Unwrap a Debezium event, or a row from its ExtractNewRecordState transform."""
    body = unwrapped.body
    if "__deleted" in body or "__op" in body:
        is_deleted = body.get("__deleted") in (True, "true") or body.get("__op") == "d"
        return unwrapped._replace(change_kind="delete" if is_deleted else "update")
    operation = body.get("op", unwrapped.envelope_fields.get("iodebeziumop"))
    if not isinstance(operation, str) or body.keys().isdisjoint(("before", "after", "source")):
        return unwrapped._replace(change_kind="none") if body.keys() == {"ts_ms"} else unwrapped
    if operation == "t":
        raise DecodeError(
            "it says that the table was truncated; the sales counted so far stand",
            code="table_truncated",
        )
    if operation == "m":
        return unwrapped._replace(change_kind="none")
    if operation not in _CHANGE_KIND_BY_OPERATION:
        return unwrapped
    row = body.get("before" if operation == "d" else "after")
    if isinstance(row, str):
        row = _strip_mongo_types(parse_json(row))
    if operation == "u" and type(row) is dict and type(before := body.get("before")) is dict:
        # With REPLICA IDENTITY FULL, `before` has the columns that `after` omits.
        row = row | {key: before[key] for key in row if is_omitted(row[key]) and before.get(key)}
    if not isinstance(row, dict):
        if operation != "d":
            raise DecodeError(
                "it is a Debezium change with no row in 'after'", code="missing_change_row"
            )
        row = {}
    return _enter_envelope(unwrapped, "after", row, _CHANGE_KIND_BY_OPERATION[operation])


def _strip_mongo_types(value: Any) -> Any:
    """Return `value` without the type wrappers of MongoDB's extended JSON."""
    if isinstance(value, list):
        return [_strip_mongo_types(child) for child in value]
    if not isinstance(value, dict):
        return value
    if len(value) == 1 and (type_key := next(iter(value))) in _MONGO_TYPE_KEYS:
        inner = _strip_mongo_types(value[type_key])
        # Not an int, which in a change event stands for a time with no zone.
        return Decimal(inner) if type(inner) is int else inner
    return {key: _strip_mongo_types(child) for key, child in value.items()}
