"""Decode the messages of a table of headers or of lines into `JoinRow` changes."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec

from streamminer.model.batch import Rejection
from streamminer.model.join_rows import TOMBSTONE_KEY, JoinRow
from streamminer.model.settings import Settings
from streamminer.model.source import Messages
from streamminer_connectors.decoding.cdc import decode_times
from streamminer_connectors.decoding.encoded_decimals import decode_decimals
from streamminer_connectors.decoding.flattening import (
    TIME_ROLES,
    FlatRow,
    format_value,
    get_mapped_paths,
)
from streamminer_connectors.joining.change_parser import ChangeParser, RowChange, unwrap_change
from streamminer_connectors.joining.keys import (
    LINES_PATH,
    encode_key,
    find_column,
    is_primary_key,
    list_header_keys,
)
from streamminer_connectors.serialization.deserializer import ParsedMessage, RecordDeserializer
from streamminer_connectors.serialization.json import DecodeError
from streamminer_connectors.serialization.logical_types import is_omitted
from streamminer_connectors.tables.column_names import get_role
from streamminer_connectors.tables.row_errors import quote_text
from streamminer_connectors.tables.table import list_parts

NO_LINE_ID_NOTE = (
    "The lines have no primary key and no id column, so a resent or updated line will count "
    "twice. If there is one, set fields.line to it."
)
_SNAPSHOT_PHASES = ("true", "first", "first_in_data_collection", True)
"""The values of Debezium's `source.snapshot` after which more rows of the table's snapshot come."""
_encode_row = msgspec.json.Encoder(decimal_format="number", enc_hook=str).encode


class DecodedRows(NamedTuple):
    """The result of `RowDecoder.decode_messages`."""

    rows: list[JoinRow]
    rejections: list[Rejection]
    snapshot_timestamp_us: int
    """The latest timestamp of a record that precedes the end of a snapshot, or -1."""
    stream_timestamp_us: int
    """The latest timestamp of any other row, or -1."""


class _Layout(NamedTuple):
    """What the column names of a row imply."""

    key_columns: list[str] | None
    id_columns: list[str]
    is_id_global: bool
    """Whether `id_columns` may identify a line without its order."""
    has_time: bool


class RowDecoder:
    """Decodes one side of a join. Each message is decoded independently of the others."""

    def __init__(self, settings: Settings, is_line: bool) -> None:
        self.notes: dict[str, None] = {}
        """An ordered set of the notes for the user."""
        self._settings = settings
        self._is_line = is_line
        self._line_key = list_parts(settings.source.lines.key)
        self._deserializer = RecordDeserializer(settings.source)
        self._configured_paths = {
            path.removeprefix(f"{LINES_PATH}."): role
            for path, role in get_mapped_paths(msgspec.structs.asdict(settings.fields)).items()
        }
        self._get_layout = lru_cache(256)(self._infer_layout)
        self._get_primary_key = lru_cache(256)(self._infer_primary_key)
        self._change_parser = ChangeParser()

    def close(self) -> None:
        self._deserializer.registry.close()

    def decode_messages(self, messages: Messages) -> DecodedRows:
        """Decode a poll of the topic. Raises `Unavailable` if the Schema Registry fails."""
        self._deserializer.registry.clear_schema_errors()
        rows, rejections, latest_timestamps = [], [], {True: -1, False: -1}
        parse_change = self._change_parser.parse_change
        columns = messages.partition.tolist(), messages.offset.tolist(), messages.stamp.tolist()
        records = zip(messages.keys, messages.values, zip(*columns, strict=True), strict=True)
        for index, (key, value, position) in enumerate(records):
            try:
                change = parse_change(key, value) or unwrap_change(
                    self._deserializer.parse_message(messages, index)
                )
                row = self._decode_row(change, position)
            except DecodeError as error:
                rejections.append(error.to_rejection(index))
                continue
            if row is not None:
                rows.append(row)
                is_snapshot = change.snapshot_phase in _SNAPSHOT_PHASES
                if position[2] > latest_timestamps[is_snapshot]:
                    latest_timestamps[is_snapshot] = position[2]
        return DecodedRows(rows, rejections, latest_timestamps[True], latest_timestamps[False])

    def decode_file(
        self, messages: Iterable[ParsedMessage], rejections: list[Rejection]
    ) -> Iterator[JoinRow]:
        """Yield the changes in a file, with line numbers as offsets. Append to `rejections`."""
        for message in messages:
            try:
                if isinstance(message.value, DecodeError):
                    raise message.value
                is_page = type(message.value) is list
                for index, value in enumerate(message.value if is_page else [message.value]):
                    change = unwrap_change(message._replace(value=value))
                    if row := self._decode_row(change, (0, message.source_index, index)):
                        yield row
            except DecodeError as error:
                rejections.append(error.to_rejection(message.source_index))

    def replace_columns(self, row: JoinRow, columns: Any) -> JoinRow:
        """Return `row` with the decoded `columns`, and their join key. Raises `DecodeError`."""
        _check_object(columns)
        key = self._get_join_key(columns, self._get_layout(tuple(columns)))
        return row._replace(key=key, data=_encode_row(columns))

    def _decode_row(self, change: RowChange, position: tuple[int, int, int]) -> JoinRow | None:
        """Return None for a heartbeat, and for a tombstone that identifies no row."""
        record_key, columns, kind = change[:3]
        if kind == "none":
            return None
        row_id = None
        if type(record_key) is dict and (names := self._get_primary_key(tuple(record_key))):
            row_id = _encode_values(record_key, names)
        if columns is None:
            if row_id is None and record_key is not None and type(record_key) is not dict:
                row_id = encode_key([format_value(record_key) or ""])
            if row_id is None:
                return None
            return JoinRow(self._is_line, row_id, TOMBSTONE_KEY, b"", True, *position)
        _check_object(columns)
        layout = self._get_layout(tuple(columns))
        row_id = row_id or self._derive_row_id(change, layout, position)
        if kind == "delete":
            # With REPLICA IDENTITY DEFAULT, all columns but the primary key hold placeholders.
            return JoinRow(self._is_line, row_id, b"", b"", True, *position)
        key = self._get_join_key(columns, layout)
        data = self._encode_columns(change, layout)
        return JoinRow(self._is_line, row_id, key, data, False, *position)

    def _infer_primary_key(self, key_columns: tuple[str, ...]) -> list[str]:
        order_columns = self._line_key if self._is_line else ()
        return sorted(key_columns) if is_primary_key(key_columns, order_columns) else []

    def _infer_layout(self, columns: tuple[str, ...]) -> _Layout:
        has_time = not self._is_line and (
            self._settings.fields.time is not None
            or not TIME_ROLES.isdisjoint(map(get_role, columns))
        )
        id_columns = [name for name in columns if name.lower() in ("id", "_id", "uuid")][:1]
        if not self._is_line:
            configured_key = list_parts(self._settings.source.lines.header_key)
            candidates = list_header_keys(self._line_key, columns)
            key = _find_columns(configured_key, columns) if configured_key else None
            key = key if configured_key else next(iter(candidates), None)
            return _Layout(key, id_columns, True, has_time)
        key = _find_columns(self._line_key, columns)
        if configured_id := list_parts(self._settings.fields.line):
            names = [name.removeprefix(f"{LINES_PATH}.") for name in configured_id]
            return _Layout(key, _find_columns(names, columns) or [], False, has_time)
        if id_columns:
            return _Layout(key, id_columns, True, has_time)
        return _Layout(key, [n for n in columns if get_role(n) == "line"][:1], False, has_time)

    def _get_join_key(self, columns: FlatRow, layout: _Layout) -> bytes:
        if layout.key_columns is not None:
            for name in layout.key_columns:
                if (value := columns[name]) is None or (type(value) is str and not value.strip()):
                    cause = f"its join key {quote_text(name)} is empty"
                    raise DecodeError(cause, code="missing_join_key")
            return _encode_values(columns, layout.key_columns)
        names = list_parts(None if self._is_line else self._settings.source.lines.header_key)
        expected = " and ".join(map(quote_text, names or self._line_key))
        raise DecodeError(
            f"it has no column {expected}{'' if names or self._is_line else ' or id'}. Set "
            f"source.lines.{'key' if self._is_line else 'header_key'} to the one of "
            f"{', '.join(map(quote_text, list(columns)[:30]))} that identifies the order",
            code="missing_join_key",
        )

    def _derive_row_id(
        self, change: RowChange, layout: _Layout, position: tuple[int, int, int]
    ) -> bytes:
        """Return the id of a row whose record key is not a struct with its primary key."""
        record_key, columns, kind = change[:3]
        id_texts = [format_value(columns[name]) or "" for name in layout.id_columns]
        has_id = bool(id_texts) and all(id_texts)
        is_record_key = has_id and id_texts == [format_value(record_key)]
        if is_record_key or (has_id and layout.is_id_global and kind):
            return encode_key(id_texts)
        key = self._get_join_key(columns, layout)
        if not self._is_line:
            return key
        if has_id:
            return encode_key([key.decode(), *id_texts])
        if kind in ("update", "delete"):
            raise DecodeError(
                "it changes a line that has no primary key; set fields.line to the line's id",
                code="missing_primary_key",
            )
        self.notes[NO_LINE_ID_NOTE] = None
        return encode_key([key.decode(), "@{}:{:020}:{}".format(*position)])

    def _encode_columns(self, change: RowChange, layout: _Layout) -> bytes:
        """Decode what only the envelope explains, and return the columns as JSON."""
        columns, is_cdc, settings = change.columns, bool(change.kind), self._settings
        if not change.is_typed:
            arguments = None, self._configured_paths, settings.source.decimal_scale, is_cdc
            if self._is_line:
                decode_decimals(columns, *arguments)
            for name in () if self._is_line else list(columns):
                with suppress(DecodeError):  # A header's total is usually not mapped.
                    decode_decimals(column := {name: columns[name]}, *arguments)
                    columns[name] = column[name]
        if not is_cdc:
            return _encode_row(columns)
        if layout.has_time and (
            note := decode_times(columns, self._configured_paths, change.is_typed, settings)
        ):
            self.notes[note] = None
        if change.kind == "update":
            columns = {name: value for name, value in columns.items() if not is_omitted(value)}
        return _encode_row(columns)


def _check_object(value: Any) -> None:
    if type(value) is not dict:
        raise DecodeError("it is not a JSON object with one row's columns", code="not_an_object")


def _find_columns(names: Sequence[str], columns: Sequence[str]) -> list[str] | None:
    matches = [column for name in names if (column := find_column(name, columns))]
    return matches if len(matches) == len(names) else None


def _encode_values(columns: FlatRow, names: Sequence[str]) -> bytes:
    """Return the key that consists of the columns `names`."""
    if len(names) == 1 and type(value := columns[names[0]]) is int and abs(value) < 1 << 64:
        return b"%d" % value
    return encode_key([(format_value(columns[name]) or "").strip() for name in names])
