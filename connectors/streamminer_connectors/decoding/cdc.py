"""Rows of change data capture (CDC) events: primary keys, cancellations and integer times."""

from collections.abc import Mapping
from datetime import date, datetime
from typing import Any

import numpy as np

from streamminer.model.settings import Settings
from streamminer_connectors.decoding.flattening import (
    TIME_ROLES,
    FlatRow,
    build_frame_from_rows,
    format_value,
)
from streamminer_connectors.inference.mapping_builder import MappingBuilder
from streamminer_connectors.inference.status import infer_status_fields
from streamminer_connectors.serialization.json import DecodeError
from streamminer_connectors.serialization.logical_types import decode_date, decode_local_datetime
from streamminer_connectors.tables.column_names import get_role
from streamminer_connectors.tables.row_errors import quote_text
from streamminer_connectors.tables.table import InputTable, RawRows, list_parts

PRIMARY_KEY_COLUMN = "$row"
"""The column of a row's primary key."""
_MAX_EPOCH_DAYS = 100_000
_LOCAL_TIME_NOTE = (
    "Integer times in change events are read as the shop's own clock, which is how Debezium "
    "writes a column with no zone. If they count from 1970 in UTC, set fields.time_format to "
    '"epoch_ms" or "epoch_us".'
)


def get_primary_key(key: Any, row: Mapping[str, Any]) -> str | None:
    """Return Debezium's record `key` as text, or the `id` column of `row` if there is no key."""
    if type(key) is dict and key:
        return " ".join(format_value(key[name]) or "" for name in sorted(key))
    return format_value(row.get("id", row.get("_id")) if key is None else key)


def is_void_row(row: FlatRow, settings: Settings) -> bool:
    """Return whether the columns of `row` mark its basket as cancelled."""
    if settings.fields.void is None:
        row = {name: value for name, value in row.items() if get_role(name) in ("kind", "void")}
        if not row:
            return False
    table = InputTable(
        RawRows(build_frame_from_rows([row], row, None, False), np.zeros(1, np.int64)), True
    )
    configured_fields = {} if settings.fields.void is None else {"void": settings.fields.void}
    infer_status_fields(inferred := MappingBuilder(table, configured_fields, None))
    return table.find_marked_rows(inferred.mapping.get("void")) is not None


def decode_times(
    row: FlatRow, roles: Mapping[str, str], is_typed: bool, settings: Settings
) -> str | None:
    """Decode the time columns of `row` in place. Return a note if a zone had to be assumed."""
    note = None
    time_paths = list_parts(settings.fields.time)
    for path, value in row.items():
        role = roles.get(path) or get_role(path)
        if (
            role not in TIME_ROLES
            or path.startswith("$")
            or (time_paths and path not in time_paths)
        ):
            continue
        if type(value) is int and not is_typed and _is_time_of_day(path, row, time_paths):
            raise DecodeError(
                f"{quote_text(path)} is {value}, a time of day in a unit that only the schema "
                "gives. "
                "Set schemas.enable=true on the converter, or set fields.time to the date alone",
                code="unknown_time_unit",
            )
        if settings.fields.time_format:
            continue
        if isinstance(value, datetime):  # Debezium sends a time that has a zone as text.
            row[path] = value.replace(tzinfo=None)
        elif type(value) is int and not is_typed and not path.endswith("ts_ms"):
            row[path] = _decode_integer_time(value)
            note = _LOCAL_TIME_NOTE if isinstance(row[path], datetime) else note
    return note


def _is_time_of_day(path: str, row: FlatRow, time_paths: list[str]) -> bool:
    if time_paths:
        return len(time_paths) == 2 and path == time_paths[1]
    dates = [value for name, value in row.items() if get_role(name) == "time"]
    has_date = any(
        type(value) is date or (type(value) is int and value < _MAX_EPOCH_DAYS) for value in dates
    )
    return get_role(path) == "clock" and has_date


def _decode_integer_time(count: int) -> Any:
    """Decode days, or milli-, micro- or nanoseconds. Debezium never uses seconds: keep those."""
    if 0 < count < _MAX_EPOCH_DAYS:
        return decode_date(count)
    for ticks_per_second in (10**3, 10**6, 10**9):
        if 10**8 <= count // ticks_per_second < 10**10:
            return decode_local_datetime(count, ticks_per_second)
    return count
