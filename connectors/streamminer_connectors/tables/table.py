"""Raw rows, and access to their columns by the expressions of `[fields]`."""

import fnmatch
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from typing import Any

import numpy as np
import polars as pl

from streamminer.model.arrays import Bools, Hashes, Ints
from streamminer.model.batch import Rejection
from streamminer.model.settings.input import FieldSettings
from streamminer_connectors.tables import identifiers
from streamminer_connectors.tables.column import (
    EncodedColumn,
    create_constant_column,
    encode_series,
    run_concurrently,
)
from streamminer_connectors.tables.column_names import (
    HIGH_CARDINALITY_ROLES,
    get_pattern,
    get_role,
    normalise_name,
)

FILE_COLUMN = "$file"
"""The virtual column that holds the file's name."""
_NON_COLUMN_FIELDS = {
    "usual_order",
    "lines",
    "time_format",
    "decimal",
    "encoding",
    "sheet",
    "preset",
}
_NON_COLUMN_FIELDS |= {"measure"}

STATUS_KEYWORDS = {"<void>": "void_value", "<refund>": "refunded", "<refund event>": "refund_event"}
"""Keywords of `fields.void` and `fields.refund`, with the vocabulary part that each matches."""
_PREVIEW_ROW_COUNT = 200


@dataclass(frozen=True)
class RawRows:
    """The unparsed contents of a file or of a poll of messages."""

    lines: pl.DataFrame
    source_index: Ints
    """Per entry, as `Batch.source_index`."""
    baskets: pl.DataFrame | None = None
    """One row per entry, if entries are whole baskets. Otherwise each line is an entry."""
    offsets: Ints | None = None
    prefix: str = ""
    """The path of the list that the lines came from."""
    is_removed: Bools | None = None
    line_id: Hashes | None = None
    prefers_decimal_point: bool = False
    """Whether 1.234 has decimals, unless other numbers imply a decimal comma."""
    rejections: Sequence[Rejection] = ()
    paths: Sequence[str] = ()
    """All paths of one message. Only those that have a role are columns."""
    encoded_lines: Mapping[str, EncodedColumn] = frozendict()
    encoded_baskets: Mapping[str, EncodedColumn] = frozendict()
    """The columns of `lines` and of `baskets` whose encoding is known, by name."""

    @property
    def is_from_messages(self) -> bool:
        """Whether the rows are messages, which may omit fields and have no total rows."""
        return self.is_removed is not None

    def take_first(self, line_count: int) -> RawRows:
        """Return the first entries, as many as it takes to have `line_count` lines."""
        entry_count, offsets = line_count, self.offsets
        if offsets is not None:
            entry_count = min(int(np.searchsorted(offsets, line_count)), len(self.source_index))
            offsets = offsets[: entry_count + 1]
            line_count = int(offsets[-1])
        return replace(
            self,
            lines=self.lines.head(line_count),
            source_index=self.source_index[:entry_count],
            baskets=None if self.baskets is None else self.baskets.head(entry_count),
            offsets=offsets,
            is_removed=None if self.is_removed is None else self.is_removed[:entry_count],
            line_id=None if self.line_id is None else self.line_id[:entry_count],
            encoded_lines={},
            encoded_baskets={},
        )


def list_parts(field: Any) -> list[str]:
    """Return the column expressions of a field's value; none if it is unset or False."""
    return [field] if isinstance(field, str) else list(field) if isinstance(field, list) else []


def list_field_columns(field: str, value: Any) -> list[str]:
    """Return the parts of `value` that name columns."""
    if field in _NON_COLUMN_FIELDS:
        return []
    return list(value) if isinstance(value, dict) else list_parts(value)


def sort_fields(mapping: Mapping[str, Any]) -> dict[str, Any]:
    """Return `mapping` in the order of the settings, followed by fields that only presets have."""
    fields = {key: mapping[key] for key in FieldSettings.__struct_fields__ if key in mapping}
    return fields | dict(mapping)


def compile_wildcards(patterns: Iterable[str]) -> re.Pattern[str]:
    """Return a case-insensitive pattern for whole texts, in which only * and ? are special."""
    expressions = (fnmatch.translate(text.strip().replace("[", "[[]")) for text in patterns)
    return re.compile("|".join(expressions) or "(?!)", re.IGNORECASE)


class InputTable:
    """The columns of `rows`, each encoded on first use, per line or per entry."""

    def __init__(self, rows: RawRows, is_live: bool = False) -> None:
        self.rows = rows
        self.is_live = is_live
        self.is_nested = rows.offsets is not None
        self.is_sheet = not (is_live or self.is_nested or rows.is_from_messages)
        """Whether totals, repeated headers and remarks may be among the rows."""
        self.entry_count = len(rows.source_index)
        self.line_count = self.entry_count if rows.offsets is None else int(rows.offsets[-1])
        self.basket_names = [] if rows.baskets is None else rows.baskets.columns
        self._series = {series.name: series for series in rows.lines.get_columns()}
        self.line_names = []
        for name, series in list(self._series.items()):
            if rows.prefix and not name.startswith(f"{rows.prefix}."):
                self._series[f"{rows.prefix}.{name}"] = series
            is_shadowed = name in self.basket_names and rows.prefix
            self.line_names.append(f"{rows.prefix}.{name}" if is_shadowed else name)
        self._basket_level_names = set()
        for series in [] if rows.baskets is None else rows.baskets.get_columns():
            if series.name not in self.line_names:
                self._series[series.name] = series
                self._basket_level_names.add(series.name)
        self._columns: dict[str, EncodedColumn] = {}

    @property
    def names(self) -> list[str]:
        return self.basket_names + self.line_names

    @cached_property
    def entry_of_line(self) -> Ints:
        assert self.rows.offsets is not None
        return np.repeat(np.arange(self.entry_count), np.diff(self.rows.offsets))

    def expand_to_lines(self, entry_mask: Bools) -> Bools:
        return entry_mask[self.entry_of_line] if self.is_nested else entry_mask

    def get_entry_indices(self, line_indices: Ints) -> Ints:
        return self.entry_of_line[line_indices] if self.is_nested else line_indices

    @cached_property
    def _name_by_normalised_name(self) -> dict[str, str]:
        return {normalise_name(name): name for name in reversed(self._series)}

    def find_column(self, name: str, per_line: bool = False) -> str | None:
        """Return the column that `name` refers to, ignoring case and spacing if need be."""
        prefixed_name = f"{self.rows.prefix}.{name}"
        for candidate in (prefixed_name, name) if per_line else (name, prefixed_name):
            if candidate in self._series:
                return candidate
        return self._name_by_normalised_name.get(
            normalise_name(name)
        ) or self._name_by_normalised_name.get(normalise_name(prefixed_name))

    def split_alternatives(self, part: str) -> list[str]:
        """Return the names in "a | b"."""
        return [part] if self.find_column(part) else part.split(" | ")

    def split_sign(self, part: str) -> tuple[int, str]:
        """Return the sign and the name in "-name"."""
        return (-1, part[1:]) if part.startswith("-") and part not in self._series else (1, part)

    def has_column(self, part: str) -> bool:
        return any(
            self.find_column(name) for name in self.split_alternatives(self.split_sign(part)[1])
        )

    def get_column(self, name: str, per_line: bool = True) -> EncodedColumn:
        """Return the column `name`, or a column of empty texts if there is none."""
        column_name = self.find_column(name, per_line)
        if column_name is None:
            empty = create_constant_column("", self.line_count if per_line else self.entry_count)
            return EncodedColumn(name, empty.values, empty.codes)
        if column_name not in self._columns:
            has_runs = not self.is_nested and get_role(column_name) in HIGH_CARDINALITY_ROLES
            is_basket_level, series = (
                column_name in self._basket_level_names,
                self._series[column_name],
            )
            encoded = self.rows.encoded_baskets if is_basket_level else self.rows.encoded_lines
            self._columns[column_name] = encoded.get(series.name) or encode_series(series, has_runs)
        column = self._columns[column_name]
        if self.rows.offsets is None or per_line != (column_name in self._basket_level_names):
            return column
        if per_line:
            return column.take(self.entry_of_line)
        starts, ends = self.rows.offsets[:-1], self.rows.offsets[1:]
        blank = create_constant_column("", self.entry_count)
        if not self.line_count:
            return EncodedColumn(name, blank.values, blank.codes)
        return column.take(np.minimum(starts, self.line_count - 1)).replace_rows(
            starts == ends, blank
        )

    def preview_values(self, name: str) -> list[str]:
        """Return the first non-empty values of `name`, without encoding the whole column."""
        series = self._series[name]
        if series.dtype == pl.String and not series.head(_PREVIEW_ROW_COUNT).str.len_bytes().sum():
            series = series.filter(series != "")
        return [text for text in encode_series(series.head(_PREVIEW_ROW_COUNT)).texts if text]

    def encode_columns(self, names: Iterable[str]) -> None:
        """Encode the columns `names` concurrently."""
        column_names = dict.fromkeys(filter(None, map(self.find_column, names)))
        run_concurrently(
            self.line_count, *(partial(self.get_column, name) for name in column_names)
        )

    def replace_column(self, name: str, column: EncodedColumn) -> None:
        if column_name := self.find_column(name):
            self._columns[column_name] = column

    def coalesce_columns(
        self, part: str, per_line: bool = True, code: bool = False
    ) -> EncodedColumn:
        """Return each row's first non-empty text of "a | b". `code` also skips rounded ids."""
        columns = [self.get_column(name, per_line) for name in self.split_alternatives(part)]
        column, *others = (
            map(identifiers.clean_identifiers, columns) if code and not self.is_live else columns
        )
        for other in others:
            is_unusable = (column.values == "").to_numpy() | (
                code and identifiers.find_precision_loss(column, self.is_live)
            )
            if (other.values != "").any():
                column = column.replace_rows(column.find_rows(is_unusable), other)
        return column

    def join_parts(self, field: Any, per_line: bool = True, separator: str = " ") -> EncodedColumn:
        parts = [self.coalesce_columns(part, per_line) for part in list_parts(field)]
        if not parts:
            return create_constant_column("", self.line_count if per_line else self.entry_count)
        return reduce(lambda left, right: left.join_texts(right, separator), parts)

    def find_marked_rows(
        self, markers: Mapping[str, Sequence[str]] | bool | None, per_line: bool = True
    ) -> Bools | None:
        """Return a mask of the rows that match `markers`, which is `fields.void` or `refund`."""
        is_marked = None
        for name, values in markers.items() if isinstance(markers, Mapping) else ():
            if not self.has_column(name):
                continue
            column = self.coalesce_columns(name, per_line)
            marker_pattern = compile_wildcards(
                value for value in values if not value.startswith("!")
            )
            negated_values = [value[1:] for value in values if value.startswith("!")]
            negated_pattern = compile_wildcards(negated_values)
            matches = [
                bool(marker_pattern.match(text))
                or ("true" in values and is_true(text))
                or any(matches_keyword(word, text) for word in STATUS_KEYWORDS if word in values)
                or bool(negated_values and text and not negated_pattern.match(text))
                for text in column.texts
            ]
            if (rows := column.find_rows(matches)) is not None:
                is_marked = rows if is_marked is None else is_marked | rows
        return is_marked


def matches_keyword(keyword: str, text: str) -> bool:
    """Return whether `text` is a value that `keyword`, one of `STATUS_KEYWORDS`, stands for."""
    return len(text) < 200 and bool(
        get_pattern(STATUS_KEYWORDS[keyword]).fullmatch(re.sub(r"\W", "", normalise_name(text)))
    )


def is_true(text: str) -> bool:
    return bool(get_pattern("yes").fullmatch(normalise_name(text)))
