"""Read the fields and the lines of a `SaleRecord` by their mapped paths."""

from collections.abc import Iterator
from datetime import UTC
from typing import Any

from streamminer_connectors.decoding.cdc import get_primary_key
from streamminer_connectors.decoding.flattening import FlatRow, get_money_value
from streamminer_connectors.decoding.paths import get_by_path
from streamminer_connectors.decoding.record_discovery import SaleRecord
from streamminer_connectors.serialization.deserializer import ParsedMessage
from streamminer_connectors.serialization.json import DecodeError, parse_json
from streamminer_connectors.serialization.logical_types import decode_local_datetime
from streamminer_connectors.tables.row_errors import quote_text


def set_column(row: FlatRow, column: str, value: Any) -> None:
    if type(value) is dict and "divisor" in value:
        value = get_money_value(value)
    if value is not None and value != [] and not (type(value) is dict and column in row):
        row[column] = value


def get_mapped_value(name: str, message: ParsedMessage, record: SaleRecord) -> Any:
    if name == "$timestamp":
        return (
            decode_local_datetime(message.timestamp_us, 10**6).replace(tzinfo=UTC)
            if 0 < message.timestamp_us < 2**57
            else None
        )
    if name == "$key":
        return get_primary_key(message.decode_key(), {})
    if name.startswith("$key."):
        return get_by_path(message.decode_key(), name.removeprefix("$key."))
    if name.startswith("$event."):
        return get_by_path(record.envelope_fields, name.removeprefix("$event."))
    value = get_by_path(record.body, name)
    return get_by_path(record.envelope_fields, name) if value is None else value


def iterate_line_lists(record: SaleRecord, path: str) -> Iterator[tuple[Any, list[Any]]]:
    """Yield each list at `path` with its parent object. Toast has one list per check."""
    parent_path, _, key = path.rpartition(".")
    scope = (
        record.body
        if record.preset or get_by_path(record.body, path) is not None
        else record.envelope_fields
    )
    parents = scope if not parent_path or path in scope else get_by_path(scope, parent_path)
    for parent in parents if type(parents) is list else [parents]:
        lines = get_by_path(parent, path if parent is scope else key)
        if type(lines) is str and lines.startswith("["):
            lines = parse_json(lines)
        if type(lines) is list:
            yield parent, lines
        elif lines is not None:
            raise DecodeError(f"{quote_text(path)} is not a list of lines", code="invalid_lines")


def convert_line_to_object(line: Any, path: str) -> dict[str, Any]:
    """Convert a bare item code, or an Odoo command that ends in the line's values."""
    if type(line) is list and line and type(line[-1]) is dict:
        return line[-1]
    if type(line) in (str, int):
        return {"item": line}
    raise DecodeError(f"a line in {quote_text(path)} is not an object", code="invalid_lines")
