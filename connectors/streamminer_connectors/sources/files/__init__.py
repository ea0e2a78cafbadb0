"""Reading of sales from files and data frames. polars is imported only for a table."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import permutations
from pathlib import Path
from typing import Any

from streamminer.model.errors import InputError, SettingsError
from streamminer.model.promotions import RetailCalendar
from streamminer.model.read_result import ReadResult
from streamminer.model.rollup_tables import NO_TABLES, RollupTables
from streamminer.model.settings import Settings
from streamminer.model.settings.rollups import GROUP_BY_STREAM
from streamminer_connectors.sources.files.stored_mapping import read_with_stored_fields
from streamminer_connectors.tables.row_errors import AmbiguousFormatError
lazy from streamminer_connectors.decoding.decoder import MessageDecoder
lazy from streamminer_connectors.inference.catalogue import load_catalogue
lazy from streamminer_connectors.inference.rollup_tables import read_rollup_tables
lazy from streamminer_connectors.joining.table_join import NamedTable, is_header_and_lines
lazy from streamminer_connectors.sources.files.content import (
    FileContent,
    detect_format,
    open_contents,
)
lazy from streamminer_connectors.sources.files.encoding import convert_to_utf8
lazy from streamminer_connectors.sources.files.frames import convert_frame
lazy from streamminer_connectors.sources.files.id_collisions import check_id_collisions
lazy from streamminer_connectors.sources.files.joined import read_join_table, read_joined_tables
lazy from streamminer_connectors.sources.files.retail_calendar import read_retail_calendar
lazy from streamminer_connectors.sources.files.spmf import is_spmf, read_spmf
lazy from streamminer_connectors.sources.files.tabular import (
    list_sales_tables,
    read_sales_table,
    read_single_table,
)
lazy from streamminer_connectors.tables.item_fields import apply_catalogue
lazy from streamminer_connectors.tables.table import RawRows

_JSON_PREFIX = re.compile(rb'(?:.*\n){0,2}?[\s[]*+\{\s*+(?:"[^"]|\})|\s*\[\s*\]')
"""The start of JSON, after at most two lines such as a comment or a truncated message."""

type _PartReader = Callable[[Settings], ReadResult]


def read_files(
    paths: Sequence[str | Path],
    settings: Settings,
    locale_hints: dict[str, str] | None = None,
    stored_fields: Mapping[str, Any] = {},
) -> list[ReadResult]:
    """Read sales from files of any supported format.

    Parameters
    ----------
    paths
        The files, in the order in which they replace each other's baskets. "-" is standard input.
    locale_hints
        The decimal separator ("mark") and date order ("order") of earlier files. They apply to a
        file that is ambiguous, and are updated in place.
    stored_fields
        The mapping of the last file that a state has read. Its basket, time, stream and item
        columns are kept for a file that has them.

    Returns
    -------
    One result for each file, member of a zip archive and worksheet of sales. A file of headers is
    joined with `source.lines.file`, or with the other of two `paths` if that has its lines.
    """
    locale_hints = {} if locale_hints is None else locale_hints
    if (lines_path := settings.source.lines.file) is not None:
        if len(paths) != 1:
            raise SettingsError(
                f"source.lines.file is joined with one file of headers, not {len(paths)}."
            )
        tables = _read_join_tables(paths[0], lines_path, settings)
        return read_joined_tables(*tables, settings, locale_hints, stored_fields, read_table_file)
    try:
        return _read_separate_files(paths, settings, locale_hints, stored_fields)
    except InputError:
        if (pair := _find_join_tables(paths, settings)) is None:
            raise
    return read_joined_tables(*pair, settings, locale_hints, stored_fields, read_table_file)


def _read_separate_files(
    paths: Sequence[str | Path],
    settings: Settings,
    locale_hints: dict[str, str],
    stored_fields: Mapping[str, Any],
) -> list[ReadResult]:
    pending: list[ReadResult | _PartReader] = []
    for path in paths:
        for reader in _iterate_part_readers(path, settings, locale_hints):
            read_part = partial(read_with_stored_fields, reader, stored_fields)
            try:
                pending.append(read_part(settings))
            except AmbiguousFormatError:
                pending.append(read_part)  # A later file may add the missing locale hint.
    results = [part if isinstance(part, ReadResult) else part(settings) for part in pending]
    check_id_collisions(results, settings.time.get_day_offset_us())
    return results


def read_frame(frame: Any, settings: Settings) -> ReadResult:
    """Read sales from a pandas or polars `frame`. Its rows are numbered from 0."""
    return read_sales_table("the frame", convert_frame(frame), {}, read_table_file, settings)


def load_retail_calendar(settings: Settings) -> RetailCalendar:
    """Return the promotions of `calendar.file` and the holidays of `calendar.country`."""
    if settings.calendar.file is None:
        return RetailCalendar(country=settings.calendar.country)
    return read_retail_calendar(settings, settings.calendar.file)


def load_rollup_tables(settings: Settings) -> RollupTables:
    """Return what `settings.stores` and the rollups look up. Only a named file imports polars."""
    has_columns = any(
        r.item_level or r.group_by not in (None, GROUP_BY_STREAM) for r in settings.rollups
    )
    if settings.stores.file is None and not has_columns:
        return NO_TABLES
    return read_rollup_tables(settings, read_table_file)


def read_table_file(path: str, expected_names: Collection[str]) -> tuple[str, RawRows, list[str]]:
    """The `TableFileReader` for every tabular format. Passing it on does not import polars."""
    return read_single_table(path, expected_names)


def _iterate_contents(
    path: str | Path, settings: Settings
) -> Iterator[tuple[FileContent, str, list[str]]]:
    """Yield each file in `path`, with text as UTF-8, and with its format and notes."""
    for content in open_contents(path):
        file_format, notes = detect_format(content, settings.source.format), list[str]()
        if file_format not in ("avro", "parquet", "xlsx"):
            content, notes = convert_to_utf8(content, settings.fields.encoding)
        yield content, _detect_text_format(content) if file_format == "auto" else file_format, notes


def _read_join_tables(
    header_path: str | Path, lines_path: str | Path, settings: Settings
) -> tuple[NamedTable, NamedTable]:
    headers, lines = (
        read_join_table(path, list(_iterate_contents(path, settings)), settings, is_line)
        for path, is_line in ((header_path, False), (lines_path, True))
    )
    return headers, lines


def _find_join_tables(
    paths: Sequence[str | Path], settings: Settings
) -> tuple[NamedTable, NamedTable] | None:
    """Return the headers and the lines, if `paths` are those two files, in either order."""
    if len(paths) != 2 or not all(Path(path).expanduser().is_file() for path in paths):
        return None
    for header_path, lines_path in permutations(paths):
        with suppress(InputError, SettingsError):
            if is_header_and_lines(
                *(tables := _read_join_tables(header_path, lines_path, settings))
            ):
                return tables
    return None


def _iterate_part_readers(
    path: str | Path, settings: Settings, locale_hints: dict[str, str]
) -> Iterator[_PartReader]:
    """Yield a reader for each table or message file in `path`."""
    for content, file_format, notes in _iterate_contents(path, settings):
        readers: list[_PartReader]
        if file_format == "spmf":
            readers = [partial(_read_spmf, content)]
        elif file_format in ("json", "jsonl", "avro"):
            readers = [partial(_read_messages, content, file_format, locale_hints)]
        else:
            readers = [
                partial(read_sales_table, name, rows, locale_hints, read_table_file)
                for name, rows in list_sales_tables(content, file_format, settings.fields)
            ]
        for read_part in readers:
            yield partial(_read_with_notes, read_part, notes)


def _read_with_notes(read_part: _PartReader, notes: list[str], settings: Settings) -> ReadResult:
    try:
        result = read_part(settings)
    except InputError as error:  # As TOML comments, because the error may end with a mapping.
        raise type(error)("\n# ".join([str(error), *notes])) from None
    return replace(result, notes=[*notes, *result.notes])


def _detect_text_format(content: FileContent) -> str:
    prefix = content.data[: 1 << 16]
    return "json" if _JSON_PREFIX.match(prefix) else "spmf" if is_spmf(prefix) else "csv"


def _read_messages(
    content: FileContent, file_format: str, locale_hints: dict[str, str], settings: Settings
) -> ReadResult:
    decoder = MessageDecoder(settings, read_table=read_table_file)
    return decoder.decode_file(content.name, content.data[:], file_format == "avro", locale_hints)


def _read_spmf(content: FileContent, settings: Settings) -> ReadResult:
    result = read_spmf(content.name, content.data[:], settings)
    if settings.catalogue == type(settings.catalogue)():
        return result
    catalogue = load_catalogue(settings.catalogue, read_table_file)
    return apply_catalogue(result, settings.catalogue, catalogue)
