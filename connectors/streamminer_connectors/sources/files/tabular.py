"""Tabular files: CSV, workbooks and Parquet."""

from collections.abc import Collection
from pathlib import Path

from streamminer.model.errors import InputError
from streamminer.model.read_result import ReadResult
from streamminer.model.settings import Settings
from streamminer.model.settings.input import FieldSettings
from streamminer_connectors.inference.mapping import get_configured_fields
from streamminer_connectors.inference.presets import find_preset
from streamminer_connectors.inference.table_reader import TableReader
from streamminer_connectors.sources.files.content import FileContent, detect_format, open_contents
from streamminer_connectors.sources.files.delimited import read_delimited
from streamminer_connectors.sources.files.encoding import convert_to_utf8
from streamminer_connectors.sources.files.frames import read_parquet
from streamminer_connectors.tables.catalogue import TableFileReader
from streamminer_connectors.tables.table import RawRows, list_field_columns
lazy from streamminer_connectors.sources.files.workbooks import read_workbook


def list_sales_tables(
    content: FileContent, file_format: str, fields: FieldSettings
) -> list[tuple[str, RawRows]]:
    """Return the name and rows of each table in `content`, whose text must be UTF-8."""
    expected_names = [
        name
        for field, value in get_configured_fields(fields).items()
        for name in list_field_columns(field, value)
    ]
    return _parse_tables(content, file_format, fields.sheet, expected_names)


def read_sales_table(
    name: str,
    rows: RawRows,
    locale_hints: dict[str, str],
    read_table: TableFileReader,
    settings: Settings,
) -> ReadResult:
    """Convert `rows`, with the preset that matches their columns if there is one."""
    preset = find_preset("export", rows.lines.columns, settings.fields)
    reader = TableReader(settings, preset=preset, locale_hints=locale_hints, read_table=read_table)
    return reader.read_rows(name, rows)


def read_single_table(
    path: str | Path, expected_names: Collection[str]
) -> tuple[str, RawRows, list[str]]:
    """Return the name, rows and notes of the table in `path`, which must hold exactly one."""
    content, *other_contents = open_contents(path)
    file_format, notes = detect_format(content, "auto"), list[str]()
    if file_format not in ("parquet", "xlsx"):
        content, notes = convert_to_utf8(content)
    table, *other_tables = _parse_tables(content, file_format, None, expected_names)
    if other_contents or other_tables:
        raise InputError(f"{path}: it holds more than one table. Save the one to use by itself.")
    return *table, notes


def _parse_tables(
    content: FileContent, file_format: str, sheet: str | None, expected_names: Collection[str]
) -> list[tuple[str, RawRows]]:
    if file_format == "xlsx":
        return read_workbook(content.name, content.data[:], sheet, expected_names)
    if file_format == "parquet":
        return [(content.name, read_parquet(content.name, content.data[:]))]
    return [(content.name, read_delimited(content, expected_names))]
