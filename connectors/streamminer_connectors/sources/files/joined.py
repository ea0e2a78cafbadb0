"""A file of order headers and a file of their lines, read as one file of baskets."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from streamminer.model.batch import Rejection
from streamminer.model.errors import InputError, SettingsError
from streamminer.model.join_rows import compact_changes
from streamminer.model.read_result import ReadResult
from streamminer.model.settings import Settings
from streamminer_connectors.decoding.flattening import build_frame_from_rows
from streamminer_connectors.inference.table_reader import TableReader
from streamminer_connectors.joining.baskets import get_basket_settings, report_line_rejections
from streamminer_connectors.joining.row_decoder import RowDecoder
from streamminer_connectors.joining.table_join import NamedTable, join_tables
from streamminer_connectors.serialization.containers import (
    is_json_lines,
    iterate_avro_records,
    iterate_json_documents,
    iterate_json_lines,
)
from streamminer_connectors.serialization.json import parse_json
from streamminer_connectors.sources.files.content import FileContent
from streamminer_connectors.sources.files.stored_mapping import read_with_stored_fields
from streamminer_connectors.sources.files.tabular import list_sales_tables
from streamminer_connectors.tables.catalogue import TableFileReader
from streamminer_connectors.tables.table import RawRows


def read_join_table(
    path: str | Path,
    contents: Sequence[tuple[FileContent, str, list[str]]],
    settings: Settings,
    is_line: bool,
) -> NamedTable:
    """Return the one table in `path`. Of change events, it has each row's latest version.

    `contents` has each file in `path`, with its format and its notes.
    """
    content, file_format, notes = contents[0]
    if file_format in ("json", "jsonl", "avro"):
        tables = [(content.name, _read_message_rows(content, file_format, settings, is_line))]
    else:
        tables = list_sales_tables(content, file_format, settings.fields)
    if len(contents) > 1 or len(tables) > 1:
        raise InputError(f"{path}: it holds more than one table, and a join needs one per file.")
    return NamedTable(*tables[0], notes)


def read_joined_tables(
    headers: NamedTable,
    lines: NamedTable,
    settings: Settings,
    locale_hints: dict[str, str],
    stored_fields: Mapping[str, Any],
    read_table: TableFileReader,
) -> list[ReadResult]:
    """Return the baskets, and a second result with the rejected rows of `lines` if it has any."""
    joined = join_tables(headers, lines, settings.source.lines)

    def read_baskets(settings: Settings) -> ReadResult:
        # Unlike a topic's, a file's order numbers may be used again in a later file.
        settings = get_basket_settings(settings, settings.fields.unique_id)
        reader = TableReader(settings, locale_hints=locale_hints, read_table=read_table)
        return reader.read_rows(headers.name, joined.rows)

    result = read_with_stored_fields(read_baskets, stored_fields, settings)
    result = replace(
        result,
        batch=replace(result.batch, cancelled_items=None),  # A cancelled header is the sale itself.
        notes=[*dict.fromkeys([*headers.notes, *lines.notes]), *joined.notes, *result.notes],
    )
    if not joined.line_rejections:
        return [result]
    return [result, report_line_rejections(lines.name, joined.line_rejections, result)]


def _read_message_rows(
    content: FileContent, file_format: str, settings: Settings, is_line: bool
) -> RawRows:
    if not settings.source.lines.key:
        raise SettingsError(
            f"To join {content.name}, set source.lines.key to the field of a line that "
            "identifies its order."
        )
    data, rejections = content.data[:], list[Rejection]()
    if file_format == "avro":
        messages = iterate_avro_records(content.name, data)
    elif file_format == "jsonl" or is_json_lines(data):
        messages = iterate_json_lines(data)
    else:
        messages = iterate_json_documents(content.name, data)
    changes = RowDecoder(settings, is_line).decode_file(messages, rejections)
    rows = [row for row in compact_changes(changes) if not (row.is_deleted and is_line)]
    if len(rejections) > len(rows) or not rows:
        details = [f" At line {r.source_index}, {r.cause}." for r in rejections[:1]]
        raise InputError(f"{content.name}: it has too few rows that can be read.{''.join(details)}")
    values = [dict(_iterate_leaves(parse_json(row.data), "")) for row in rows]
    paths = dict.fromkeys(path for columns in values for path in columns)
    return RawRows(
        build_frame_from_rows(values, paths, None, settings.fields.decimal == ","),
        np.array([row.offset for row in rows], np.int64),
        is_removed=np.array([row.is_deleted for row in rows], np.bool_),
        prefers_decimal_point=True,
        rejections=rejections,
    )


def _iterate_leaves(columns: dict[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for name, value in columns.items():
        if type(value) is dict:
            yield from _iterate_leaves(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value
