"""CSV with any separator, keeping the physical line number of every row."""

import csv
import io
import mmap
import re
from array import array
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from streamminer.model.arrays import Ints
from streamminer.model.batch import Rejection
from streamminer.model.errors import InputError
from streamminer_connectors.sources.files.content import FileContent
from streamminer_connectors.sources.files.header import (
    HEADER_SEARCH_ROWS,
    create_column_names,
    find_header,
)
from streamminer_connectors.tables.column_names import LOW_CARDINALITY_ROLES, get_role
from streamminer_connectors.tables.table import RawRows

MAX_COLUMN_COUNT = 2_000
_SEPARATORS = ",;\t|"
_PREFIX_BYTES = 1 << 20
_CHUNK_BYTES = 1 << 18


class _CsvHeader(NamedTuple):
    separator: str
    names: list[str]
    line_count: int
    """The number of lines up to and including the header."""
    is_padded: bool
    """Whether a space precedes opening quotes, or quotes are escaped with a backslash."""
    has_quoted_rows: bool = False
    """Some rows below the header are wholly inside one quoted cell."""


def read_delimited(content: FileContent, expected_names: Collection[str]) -> RawRows:
    """Parse the UTF-8 `content`. `expected_names` are column names that help to find the header."""
    name, data, path = content
    prefix = data[:_PREFIX_BYTES]
    if prefix.count(b"\0", 0, 256) > len(prefix[:256]) // 4:
        raise InputError(
            f"{name}: it is not text, nor any format that can be read. "
            "If it is UTF-16 with no byte order mark, set fields.encoding."
        )
    if prefix.count(b"\r", 0, _CHUNK_BYTES) > 1.5 * prefix.count(b"\n", 0, _CHUNK_BYTES):
        data, path = re.sub(rb"\r+\n|\r", b"\n", data), None
        prefix = data[:_PREFIX_BYTES]
    header = _detect_header(prefix, expected_names)
    if len(header.names) > MAX_COLUMN_COUNT:
        raise InputError(f"{name}: it is over the limit of {MAX_COLUMN_COUNT:,} columns.")
    if not (header.is_padded or header.has_quoted_rows):
        with suppress(pl.exceptions.PolarsError):
            frame = _parse_csv(path or data[:], header.separator, header.names, header.line_count)
            line_numbers = _compute_line_numbers(data, header.line_count, frame.height)
            if line_numbers is not None:
                return RawRows(frame, line_numbers)
    return _read_irregular(data[:], header)


def _detect_header(prefix: bytes, expected_names: Collection[str]) -> _CsvHeader:
    sample = (
        b"".join(islice(io.BytesIO(prefix), 2 * HEADER_SEARCH_ROWS))
        .decode(errors="replace")
        .encode()
    )
    best_header, best_score = _CsvHeader(",", [], 0, False), -1
    for separator in _SEPARATORS:
        records = list(
            islice(_iterate_records(io.BytesIO(sample), separator, None), HEADER_SEARCH_ROWS)
        )
        rows = [_split_quoted_row(cells, separator) for _, _, cells in records]
        header_index, score = find_header(rows, expected_names)
        if score > best_score and records:
            names, last_line = create_column_names(rows[header_index]), records[header_index][1]
            has_quoted_rows = any(
                row is not cells and len(row) == len(names)
                for row, (_, _, cells) in islice(
                    zip(rows, records, strict=True), header_index + 1, None
                )
            )
            is_padded = f'{separator} "'.encode() in sample or b'\\"' in sample
            best_header, best_score = (
                _CsvHeader(separator, names, last_line, is_padded, has_quoted_rows),
                score,
            )
    return best_header


def _split_quoted_row(cells: list[str], separator: str) -> list[str]:
    """Return the cells of a row that a spreadsheet saved inside its first cell, else `cells`."""
    if not cells or cells[0].count(separator) < 2 or any(cells[1:]):
        return cells
    return _split_leniently(cells[0].replace("\n", " "), separator, None)


def _parse_csv(
    data: bytes | Path, separator: str, names: list[str], skipped_line_count: int
) -> pl.DataFrame:
    """Parse with polars. Low-cardinality columns are encoded while streaming, to bound memory."""
    scan = pl.scan_csv(
        data,
        glob=False,
        has_header=False,
        separator=separator,
        skip_lines=skipped_line_count,
        schema=dict.fromkeys(names, pl.String),
        truncate_ragged_lines=False,
        empty_string_is_null=False,
    )
    low_cardinality_columns = [
        pl.col(name).fill_null("") for name in names if get_role(name) in LOW_CARDINALITY_ROLES
    ]
    categorical_columns = (
        column.cast(pl.Categorical(pl.Categories.random())) for column in low_cardinality_columns
    )
    return scan.with_columns(categorical_columns).collect(engine="streaming")


def _compute_line_numbers(
    data: bytes | mmap.mmap, skipped_line_count: int, row_count: int
) -> Ints | None:
    """Return the line on which each row starts, or None if the quotes disagree with `row_count`."""
    consecutive = np.arange(skipped_line_count + 1, skipped_line_count + 1 + row_count)
    start = sum(map(len, islice(io.BytesIO(data[:_PREFIX_BYTES]), skipped_line_count)))
    if data.find(b'"', start) < 0:
        return consecutive
    body = np.frombuffer(data, np.uint8)[start:]
    chunks = [body[offset : offset + _CHUNK_BYTES] for offset in range(0, len(body), _CHUNK_BYTES)]
    lacks_final_newline = data[-1:] != b"\n"
    if sum(np.count_nonzero(chunk == 10) for chunk in chunks) + lacks_final_newline == row_count:
        return consecutive
    quote_count, is_row_end = 0, [np.ones(1, np.bool_)]
    for chunk in chunks:
        quote_offsets = np.flatnonzero(chunk == 34)
        is_row_end.append(
            (quote_count + np.searchsorted(quote_offsets, np.flatnonzero(chunk == 10))) % 2 == 0
        )
        quote_count += len(quote_offsets)
    row_starts = np.flatnonzero(np.concatenate(is_row_end)) + skipped_line_count + 1
    return (
        row_starts[:row_count]
        if len(row_starts) - 1 + lacks_final_newline == row_count and quote_count % 2 == 0
        else None
    )


def _iterate_records(
    file: io.BytesIO, separator: str, width: int | None
) -> Iterator[tuple[int, int, list[str]]]:
    """Yield each record's first line, last line and cells.

    A quote that is never closed, or that would enclose later rows, is an ordinary character.
    """
    line = 0
    while True:
        lines = map(bytes.decode, file)
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
        start, consumed_line_count = file.tell(), 0
        try:
            for cells in reader:
                if reader.line_num > consumed_line_count + 1 and _has_unclosed_quote(
                    cells, separator, width
                ):
                    break
                yield line + consumed_line_count + 1, line + reader.line_num, cells
                start, consumed_line_count = file.tell(), reader.line_num
            else:
                return
        except csv.Error:
            pass
        file.seek(start)
        line += consumed_line_count + 1
        yield line, line, _split_leniently(file.readline().decode(), separator, width)


def _has_unclosed_quote(cells: list[str], separator: str, width: int | None) -> bool:
    if width is None:
        return False
    inner_lines = (text for cell in cells for text in cell.split("\n")[1:-1])
    return len(cells) != width or any(text.count(separator) == width - 1 for text in inner_lines)


def _split_leniently(text: str, separator: str, width: int | None) -> list[str]:
    text = text.rstrip("\r\n").replace("\r", " ")
    cells = text.split(separator)
    if len(cells) == width or len(text) > csv.field_size_limit():
        return [
            cell[1:-1] if len(cell) > 1 and cell[0] == cell[-1] == '"' else cell for cell in cells
        ]
    return next(csv.reader([text.replace('\\"', '""')], delimiter=separator, skipinitialspace=True))


def _read_irregular(data: bytes, header: _CsvHeader) -> RawRows:
    """Rewrite a file with unbalanced quotes or extra cells as regular CSV, and parse that."""
    file = io.BytesIO(data)
    for _ in range(header.line_count):
        file.readline()
    width = len(header.names)
    regular = io.TextIOWrapper(io.BytesIO(), "utf-8", newline="")
    writer = csv.writer(regular)
    line_numbers, rejections = array("q"), []
    trailing_cell_count = None
    for first_line, _, cells in _iterate_records(file, header.separator, width):
        if len(inner_cells := _split_quoted_row(cells, header.separator)) == width:
            cells = inner_cells
        extra_cell_count = len(cells) - width
        # Some programs end every row with a separator that the header lacks.
        trailing_cell_count = (
            max(extra_cell_count, 0)
            if trailing_cell_count is None and extra_cell_count >= 0
            else trailing_cell_count
        )
        if extra_cell_count > 0 and (
            any(map(str.strip, cells[width:])) or extra_cell_count > (trailing_cell_count or 0)
        ):
            if any(map(str.strip, cells)):
                cause = (
                    f"it has {len(cells)} cells and the header has {width}; a text or a number "
                    f"with {header.separator!r} in it needs quotes"
                )
                line_number = header.line_count + first_line
                rejections.append(Rejection(line_number, cause, code="too_many_cells"))
            continue
        writer.writerow(cells[:width] + [""] * -extra_cell_count)
        line_numbers.append(header.line_count + first_line)
    regular.seek(0)
    frame = _parse_csv(regular.buffer.read(), ",", header.names, 0)
    return RawRows(frame, np.array(line_numbers, np.int64), rejections=rejections)
