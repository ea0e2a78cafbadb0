"""Dictionary-encoded columns, in which each distinct value is parsed only once."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from streamminer.model.arrays import Bools, Codes, Ints
from streamminer_connectors.tables.column_names import TRIMMED_CHARACTERS
from streamminer_connectors.tables.row_errors import quote_text

_CHUNK_SIZE = 1 << 16
LIST_SEPARATOR = "\x1f"
"""Joins the elements of a list-valued cell. `parse_decimal_column` sums them."""


@dataclass(frozen=True)
class EncodedColumn:
    """Row `r` has the text `values[codes[r]]`, trimmed and never null. `values` may repeat."""

    label: str
    values: pl.Series
    codes: Codes
    is_numeric: bool = False
    """Whether the source had a numeric type, so that the decimal separator is a point."""

    @cached_property
    def texts(self) -> list[str]:
        return self.values.to_list()

    def get_text(self, row: int) -> str:
        return str(self.values[int(self.codes[row])])

    def list_row_texts(self) -> list[str]:
        return self.values.gather(pl.Series(self.codes)).to_list()

    def describe_value(self, row: int) -> str:
        """Return "'label' is 'text'", which starts the error message of `row`."""
        return f"{quote_text(self.label)} is {quote_text(self.get_text(row))}"

    def expand_to_rows[T: np.generic](self, by_value: NDArray[T]) -> NDArray[T]:
        """Return `by_value[codes]`."""
        if len(self.codes) <= _CHUNK_SIZE:
            return by_value.take(self.codes, mode="clip")
        if (by_value == by_value[0]).all():
            return np.full(len(self.codes), by_value[0])
        result = np.empty(len(self.codes), by_value.dtype)
        for rows in _iterate_chunks(len(result)):
            by_value.take(self.codes[rows], mode="clip", out=result[rows])
        return result

    def find_rows(self, by_value: Bools | pl.Series | Sequence[bool]) -> Bools | None:
        """Return a mask of the rows whose value is True in `by_value`, or None if none is."""
        is_marked = by_value.to_numpy() if isinstance(by_value, pl.Series) else np.asarray(by_value)
        return self.expand_to_rows(is_marked) if is_marked.any() else None

    def find_empty_rows(self) -> Bools | None:
        return self.find_rows(self.values == "")

    def with_values(self, values: pl.Series | list[str]) -> EncodedColumn:
        """Return a column with the same `codes` and these `values`."""
        return EncodedColumn(
            self.label, pl.Series(values, dtype=pl.String), self.codes, self.is_numeric
        )

    def map_values(self, function: Callable[[str], str]) -> EncodedColumn:
        return self.with_values([function(text) for text in self.texts])

    def take(self, rows: Ints | Codes | Bools | slice) -> EncodedColumn:
        return EncodedColumn(self.label, self.values, self.codes[rows], self.is_numeric)

    def deduplicate_values(self) -> EncodedColumn:
        values, codes = _encode_strings(self.values)
        is_unchanged = len(values) == len(self.values) and bool((np.diff(codes) > 0).all())
        return (
            self
            if is_unchanged
            else EncodedColumn(self.label, values, self.expand_to_rows(codes), self.is_numeric)
        )

    def drop_unused_values(self) -> EncodedColumn:
        is_used = find_used_codes(self.codes, len(self.values))
        if is_used.all():
            return self
        codes = self.expand_to_rows(np.cumsum(is_used, dtype=np.int32) - np.int32(1))
        return EncodedColumn(
            self.label, self.values.filter(pl.Series(is_used)), codes, self.is_numeric
        )

    def replace_rows(self, rows: Bools | None, other: EncodedColumn) -> EncodedColumn:
        """Return a column with the texts of `other` where the mask `rows` is True."""
        if rows is None:
            return self
        codes = np.where(rows, other.codes + np.int32(len(self.values)), self.codes)
        values = pl.concat([self.values, other.values], rechunk=True)
        return EncodedColumn(
            self.label, values, codes, self.is_numeric and other.is_numeric
        ).drop_unused_values()

    def join_texts(self, other: EncodedColumn, separator: str) -> EncodedColumn:
        """Concatenate the texts of each row. `separator` is omitted if either text is empty."""
        left_codes, right_codes, codes = encode_pairs(self, other)
        texts = self.values.gather(left_codes) + separator + other.values.gather(right_codes)
        label = f"{self.label} + {other.label}"
        return EncodedColumn(
            label, texts.str.strip_chars(separator), codes, self.is_numeric and other.is_numeric
        )


def _iterate_chunks(row_count: int) -> Iterator[slice]:
    """numpy widens int32 indices before use, which is fast only while they fit in the cache."""
    return (slice(start, start + _CHUNK_SIZE) for start in range(0, row_count, _CHUNK_SIZE))


def find_used_codes(codes: Codes, value_count: int) -> Bools:
    """Return, for each code below `value_count`, whether it occurs in `codes`."""
    is_used = np.zeros(value_count, np.bool_)
    for rows in _iterate_chunks(len(codes)):
        is_used[codes[rows]] = True
        if value_count <= _CHUNK_SIZE and is_used.all():
            break
    return is_used


def run_concurrently(row_count: int, *jobs: Callable[[], Any]) -> list[Any]:
    """Return the results of `jobs`, in threads for large tables: polars and numpy drop the GIL."""
    if row_count < 100_000:
        return [job() for job in jobs]
    with ThreadPoolExecutor(pl.thread_pool_size()) as executor:
        return [future.result() for future in [executor.submit(job) for job in jobs]]


def create_constant_column(text: str, row_count: int) -> EncodedColumn:
    return EncodedColumn("", pl.Series([text]), np.zeros(row_count, np.int32))


def create_encoded_column(label: str, values: pl.Series, codes: Codes) -> EncodedColumn:
    """Return what `encode_series` would for the texts `values[codes]`, which use every value."""
    return EncodedColumn(label, _format_values(values).rechunk(), codes)


def encode_series(series: pl.Series, has_runs: bool = False) -> EncodedColumn:
    """Dictionary-encode `series`. `has_runs` suggests run-length encoding, for ids and times."""
    dtype = series.dtype
    if isinstance(dtype, pl.Categorical) and len(series) and not series.has_nulls():
        codes = series.to_physical().cast(pl.UInt32).to_numpy().view(np.int32)
        values = _list_categories(dtype.categories, series, codes)
        return EncodedColumn(series.name, _format_values(values), codes).drop_unused_values()
    is_numeric = dtype.is_numeric() or (isinstance(dtype, pl.List) and dtype.inner.is_numeric())
    if dtype.is_nested() or dtype in (pl.Binary, pl.Object, pl.Duration):
        series = _flatten_series(series)
    elif dtype in (pl.Categorical, pl.Enum, pl.Null):
        series = series.cast(pl.String)
    if not len(series):
        return EncodedColumn(
            series.name, pl.Series([], dtype=pl.String), np.zeros(0, np.int32), is_numeric
        )
    if has_runs and 5 * series.head(5_000).rle_id()[-1] < 4 * min(len(series), 5_000):
        codes = series.rle_id().to_numpy().view(np.int32)
        values = series.filter(pl.Series(find_run_starts(codes)))
    elif series.dtype == pl.String:
        values, codes = _encode_strings(series)
    else:
        values = series.unique(maintain_order=True)
        indexed_values = pl.DataFrame({"value": values}).with_row_index()
        joined = series.to_frame("value").join(
            indexed_values, on="value", how="left", nulls_equal=True, maintain_order="left"
        )
        codes = joined["index"].to_numpy().view(np.int32)
    return EncodedColumn(series.name, _format_values(values).rechunk(), codes, is_numeric)


def _encode_strings(texts: pl.Series) -> tuple[pl.Series, Codes]:
    categories = pl.Categories.random()
    categorical = (texts.fill_null("") if texts.has_nulls() else texts).cast(
        pl.Categorical(categories)
    )
    codes = categorical.to_physical().to_numpy().view(np.int32)
    return _list_categories(categories, categorical, codes), codes


def _list_categories(categories: pl.Categories, series: pl.Series, codes: Codes) -> pl.Series:
    """Return the text of each code of the categorical `series`. An unused one may be null."""
    value_count = int(codes.max(initial=-1)) + 1
    if 100 * value_count <= len(codes):
        return categories.to_series()  # It iterates in Python.
    rows = np.full(value_count, len(codes), np.uint32)
    rows[codes] = np.arange(len(codes), dtype=np.uint32)
    return series.gather(pl.Series(rows).replace(len(codes), None)).cast(pl.String)


def _flatten_series(series: pl.Series) -> pl.Series:
    if isinstance(series.dtype, pl.List) and not series.dtype.inner.is_nested():
        return series.cast(pl.List(pl.String)).list.join(LIST_SEPARATOR)
    if series.dtype == pl.Duration:
        return series.dt.total_nanoseconds().cast(pl.Time, strict=False)
    if series.dtype == pl.Binary:
        return series.bin.encode("hex")
    return pl.Series(
        series.name, [None if cell is None else str(cell) for cell in series], pl.String
    )


def _format_values(values: pl.Series) -> pl.Series:
    """Return `values` as trimmed text. A float becomes the shortest decimal that round-trips."""
    dtype: Any = values.dtype
    if dtype.is_float():
        values = values.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
    elif dtype == pl.Datetime:
        offset = {None: "", "UTC": "Z"}.get(dtype.time_zone, "%:z")
        values = values.dt.to_string(f"%Y-%m-%d %H:%M:%S%.f{offset}")
    elif dtype == pl.Time:
        values = values.dt.to_string("%H:%M:%S%.f")
    return values.cast(pl.String).fill_null("").str.strip_chars(TRIMMED_CHARACTERS)


def find_run_starts(codes: NDArray[Any]) -> Bools:
    """Return a mask of the rows at which a run of equal `codes` starts."""
    is_start = np.ones(len(codes), np.bool_)
    np.not_equal(codes[1:], codes[:-1], out=is_start[1:])
    return is_start


def renumber_keys(keys: Ints, key_limit: int) -> tuple[Ints, Codes]:
    """Return the distinct `keys`, all below `key_limit`, and each row's index into them."""
    if key_limit <= max(4 * len(keys), 1 << 12):
        is_used = np.zeros(key_limit, np.bool_)
        is_used[keys] = True
        return np.flatnonzero(is_used), (np.cumsum(is_used, dtype=np.int32) - np.int32(1)).take(
            keys
        )
    column = pl.DataFrame({"key": keys})
    indexed_keys = column.unique().with_row_index()
    joined = column.join(indexed_keys, on="key", how="left", maintain_order="left")
    return indexed_keys["key"].to_numpy(), joined["index"].to_numpy().view(np.int32)


def encode_pairs(first: EncodedColumn, second: EncodedColumn) -> tuple[Ints, Ints, Codes]:
    """Return the distinct pairs of codes, as one array per column, and each row's pair index."""
    second_count, first_count = max(len(second.values), 1), len(first.values)
    second_by_first = np.full(first_count, -1, np.int32)
    # Fast path: `first` determines `second`, as an item's code usually does its name.
    for rows in _iterate_chunks(len(first.codes)):
        codes, second_codes = first.codes[rows], second.codes[rows]
        if (mismatches := np.flatnonzero(second_by_first.take(codes) != second_codes)).size:
            was_assigned = second_by_first[codes[mismatches]] >= 0
            second_by_first[codes[mismatches]] = second_codes[mismatches]
            if (
                was_assigned.any()
                or (second_by_first[codes[mismatches]] != second_codes[mismatches]).any()
            ):
                break
    else:
        if (second_by_first >= 0).all():
            return np.arange(first_count), second_by_first.astype(np.int64), first.codes
    keys, codes = renumber_keys(
        first.codes.astype(np.int64) * second_count + second.codes, first_count * second_count
    )
    return keys // second_count, keys % second_count, codes
