"""Join a table of order headers with a table of their lines, as columns."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from streamminer.model.arrays import Bools
from streamminer.model.batch import Rejection
from streamminer.model.errors import InputError
from streamminer.model.settings.source import LineSettings
from streamminer_connectors.decoding.flattening import TIME_ROLES
from streamminer_connectors.inference.table_reader import MAX_INVALID_ROW_SHARE, MIN_FATAL_ROW_COUNT
from streamminer_connectors.joining.baskets import describe_duplicate_key, describe_missing_header
from streamminer_connectors.joining.keys import (
    KEY_ESCAPES,
    KEY_SEPARATOR,
    LINES_PATH,
    ORDER_KEY_COLUMN,
    find_column,
    list_header_keys,
)
from streamminer_connectors.tables.column import encode_series
from streamminer_connectors.tables.column_names import get_role
from streamminer_connectors.tables.identifiers import clean_identifiers
from streamminer_connectors.tables.row_errors import format_count, quote_text
from streamminer_connectors.tables.table import RawRows, list_parts

_KEY_SAMPLE_SIZE = 10_000
_ITEM_ROLES = frozenset({"item", "product"})


class NamedTable(NamedTuple):
    """The flat rows of one file."""

    name: str
    rows: RawRows
    notes: list[str]

    @property
    def columns(self) -> list[str]:
        return self.rows.lines.columns


class JoinedTables(NamedTuple):
    """The result of `join_tables`."""

    rows: RawRows
    """One entry for each header that has lines, with the header's line number."""
    line_rejections: list[Rejection]
    notes: list[str]


class _JoinKey(NamedTuple):
    line_columns: list[str]
    header_columns: list[str]


def is_header_and_lines(headers: NamedTable, lines: NamedTable) -> bool:
    """Return whether the column names alone suggest that the tables are to be joined."""
    header_roles, line_roles = ({*map(get_role, table.columns)} for table in (headers, lines))
    has_header_roles = bool(header_roles & TIME_ROLES) and not header_roles & _ITEM_ROLES
    return has_header_roles and "basket" in line_roles and bool(line_roles & _ITEM_ROLES)


def join_tables(headers: NamedTable, lines: NamedTable, settings: LineSettings) -> JoinedTables:
    """Return the baskets of the two tables. Raises `InputError` if they cannot be joined."""
    for table in headers, lines:
        if not len(table.rows.source_index):
            raise InputError(f"{table.name}: it has no rows to join.")
    key = _choose_key(headers, lines, settings)
    header_keys = _get_key_texts(headers.rows.lines, key.header_columns)
    line_keys = _get_key_texts(lines.rows.lines, key.line_columns)
    header_indices = _index_headers(headers, header_keys)
    joined = line_keys.to_frame().join(header_indices, "key", "left", maintain_order="left")
    header_of_line = joined["index"].cast(pl.Int64).fill_null(-1).to_numpy()
    rejections = _reject_unmatched_lines(headers, lines, line_keys, header_of_line < 0, key)

    line_order = np.argsort(header_of_line, kind="stable")[np.count_nonzero(header_of_line < 0) :]
    line_counts = np.bincount(header_of_line[line_order], minlength=len(header_keys))
    is_deleted = headers.rows.is_removed
    if is_deleted is not None:
        line_order = line_order[~is_deleted[header_of_line[line_order]]]
        line_counts[is_deleted] = 0
    entries = np.flatnonzero(line_counts)
    rows = RawRows(
        lines.rows.lines[line_order].rename(lambda name: f"{LINES_PATH}.{name}"),
        headers.rows.source_index[entries],
        headers.rows.lines.with_columns(header_keys.alias(ORDER_KEY_COLUMN))[entries],
        np.append(0, np.cumsum(line_counts[entries])),
        LINES_PATH,
        prefers_decimal_point=lines.rows.prefers_decimal_point,
        rejections=headers.rows.rejections,
    )
    notes = [
        f"Joined with {lines.name}, whose {_quote_names(key.line_columns)} is "
        f"{_quote_names(key.header_columns)} here."
    ]
    if empty_count := len(header_indices) - len(entries):
        notes.append(f"{lines.name} has no lines for {format_count(empty_count, 'header')}.")
    return JoinedTables(rows, sorted([*lines.rows.rejections, *rejections]), notes)


def _quote_names(names: Sequence[str]) -> str:
    return " and ".join(map(quote_text, names))


def _list_columns(table: NamedTable) -> str:
    return ", ".join(map(quote_text, table.columns[:30]))


def _get_key_texts(frame: pl.DataFrame, columns: Sequence[str]) -> pl.Series:
    """Return each row's key as `encode_key` writes it, or null if a part is empty."""
    parts = []
    for name in columns:
        column = clean_identifiers(encode_series(frame[name], has_runs=True))
        values = column.values.replace("", None)
        values = values.str.replace_many(dict(KEY_ESCAPES)) if len(columns) > 1 else values
        parts.append(values.gather(column.codes))
    return pl.select(pl.concat_str(parts, separator=KEY_SEPARATOR).alias("key")).to_series()


def _require_columns(table: NamedTable, setting: str, names: Sequence[str]) -> list[str]:
    for name in names:
        if find_column(name, table.columns) is None:
            raise InputError(
                f"{table.name}: it has no column {quote_text(name)}, which source.lines.{setting} "
                f"names. Its columns are {_list_columns(table)}."
            )
    return [find_column(name, table.columns) or name for name in names]


def _iterate_candidates(
    headers: NamedTable, lines: NamedTable, settings: LineSettings
) -> Iterator[_JoinKey]:
    line_keys = [[name] for name in lines.columns if get_role(name) == "basket"]
    stores = [name for name in lines.columns if get_role(name) == "stream"][:1]
    line_keys += [[*stores, *key] for key in line_keys if stores]
    if settings.key:
        line_keys = [_require_columns(lines, "key", list_parts(settings.key))]
    for line_key in line_keys:
        if settings.header_key:
            header_keys = [_require_columns(headers, "header_key", list_parts(settings.header_key))]
        else:
            header_keys = list_header_keys(line_key, headers.columns)
        yield from (_JoinKey(line_key, header_key) for header_key in header_keys)


def _choose_key(headers: NamedTable, lines: NamedTable, settings: LineSettings) -> _JoinKey:
    """Return the candidate that matches most lines, and then has the fewest repeated headers."""

    def score_key(key: _JoinKey) -> tuple[float, int]:
        header_keys = _get_key_texts(headers.rows.lines, key.header_columns).drop_nulls()
        line_keys = _get_key_texts(lines.rows.lines.head(_KEY_SAMPLE_SIZE), key.line_columns)
        match_count = line_keys.is_in(header_keys.implode()).sum()
        return round(float(match_count) / max(len(line_keys), 1), 1), header_keys.n_unique()

    candidates = list(_iterate_candidates(headers, lines, settings))
    if not candidates:
        raise InputError(
            f"{lines.name} cannot be joined with {headers.name}: no pair of columns identifies the "
            f"order. Set source.lines.key to one of {_list_columns(lines)}, and "
            f"source.lines.header_key to one of {_list_columns(headers)}."
        )
    return candidates[0] if len(candidates) == 1 else max(candidates, key=score_key)


def _index_headers(headers: NamedTable, keys: pl.Series) -> pl.DataFrame:
    """Return the row index of each key. A repeated key is an error, unless its rows are equal."""
    indices = keys.to_frame().with_row_index().drop_nulls()
    repeated = indices.filter(pl.col("key").is_duplicated())
    if len(repeated):
        versions = repeated.with_columns(row=headers.rows.lines[repeated["index"]].hash_rows())
        versions = versions.unique(["key", "row"], keep="first", maintain_order=True)
        if len(conflicts := versions.filter(pl.col("key").is_duplicated())):
            key = conflicts["key"][0]
            first, second = conflicts.filter(key=key)["index"][:2]
            line_numbers = headers.rows.source_index
            cause = describe_duplicate_key(key, f"line {line_numbers[first]}")
            raise InputError(f"{headers.name}, line {line_numbers[second]}: {cause}.")
        indices = indices.unique("key", keep="first", maintain_order=True)
    return indices


def _reject_unmatched_lines(
    headers: NamedTable,
    lines: NamedTable,
    line_keys: pl.Series,
    is_unmatched: Bools,
    key: _JoinKey,
) -> list[Rejection]:
    """Return a rejection for each line with no header. Raise `InputError` if there are many."""
    indices = np.flatnonzero(is_unmatched)
    has_value = np.zeros(len(indices), np.bool_)
    for series in lines.rows.lines[indices].get_columns():
        column = encode_series(series)
        has_value |= column.expand_to_rows((column.values != "").to_numpy())
    indices = indices[has_value]  # A blank row is not a line.

    def reject_line(index: int) -> Rejection:
        cause = f"its join key {_quote_names(key.line_columns)} is empty"
        if (text := line_keys[index]) is not None:
            cause = describe_missing_header(text, headers.name)
        return Rejection(int(lines.rows.source_index[index]), cause, code="missing_header")

    line_count, unmatched_count = len(is_unmatched), len(indices)
    is_over_share = unmatched_count > MAX_INVALID_ROW_SHARE * line_count
    if 2 * unmatched_count > line_count or (
        unmatched_count >= MIN_FATAL_ROW_COUNT and is_over_share
    ):
        first = reject_line(int(indices[0]))
        raise InputError(
            f"{lines.name}: {unmatched_count:,} of {format_count(line_count, 'row')} have no "
            f"header. At line {first.source_index}, {first.cause} in "
            f"{_quote_names(key.header_columns)}. Export both tables for the same orders, or set "
            "source.lines.key and source.lines.header_key."
        )
    return list(map(reject_line, indices.tolist()))
