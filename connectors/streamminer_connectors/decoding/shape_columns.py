"""Build the rows of traced messages from their tapes. Each distinct value is decoded once."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from functools import partial, reduce
from operator import getitem
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from streamminer.model.arrays import Bools, Codes, Hashes, Ints
from streamminer.model.hashing import factorize_hashes, hash_texts
from streamminer_connectors.decoding.cdc import PRIMARY_KEY_COLUMN
from streamminer_connectors.decoding.flattening import build_frame
from streamminer_connectors.decoding.row_builder import SaleColumns
from streamminer_connectors.decoding.shape_tracing import (
    KEY_COLUMNS,
    Column,
    ShapeTrace,
    Source,
    get_signature,
)
from streamminer_connectors.scanning.tape import Tape
from streamminer_connectors.scanning.tokens import ENTRY, LINE, PAYLOAD, VALUE_HASH
from streamminer_connectors.serialization.logical_types import (
    OMITTED_PLACEHOLDERS,
    decode_local_datetime,
)
from streamminer_connectors.tables.column import LIST_SEPARATOR, create_encoded_column
from streamminer_connectors.tables.table import RawRows

type _Conversion = Callable[[Any], Any]
type _Texts = tuple[pl.Series, Codes]
"""Texts, which may be null, and the index of each row's."""

_DECLINED_TEXTS = [
    *(text for text in OMITTED_PLACEHOLDERS if type(text) is str),
    "NaN",
    "(NaN)",
    "nan",
]
"""Texts whose meaning depends on the rest of the message or of the cell."""
_MAX_EPOCH_SECONDS = 9 * 10**9


class _Cells(NamedTuple):
    """The scalars at one path, dictionary-encoded."""

    values: list[Any]
    codes: Codes
    entries: Ints
    lines: Ints


def build_traced_rows(
    trace: ShapeTrace, tapes: Mapping[bool, Tape], columns: SaleColumns
) -> RawRows | None:
    """Return the rows of the entries of `tapes`, which are indexed by `Source.is_key`.

    A message with a value that cannot be decoded alone is left out.
    """
    while len(tapes[False].indices):
        builder = _RowBuilder(trace, tapes)
        rows = builder.build_rows(columns)
        if not builder.is_declined.any():
            return rows
        entries = np.flatnonzero(~builder.is_declined)
        tapes = {is_key: tape.take(entries) for is_key, tape in tapes.items()}
    return None


class _RowBuilder:
    def __init__(self, trace: ShapeTrace, tapes: Mapping[bool, Tape]) -> None:
        self._trace, self._tapes = trace, tapes
        self.is_declined: Bools = np.zeros(len(tapes[False].indices), np.bool_)
        self._cells: dict[Source, _Cells] = {}
        self._unchecked_sources = set(trace.signatures)
        parts = [part for source in trace.columns.values() for part in source.parts]
        sources = {part._replace(members=()) for part in parts} | trace.signatures.keys()
        for is_key, tape in tapes.items():
            paths = [source.keys for source in sources if source.is_key == is_key]
            selections, offsets = tape.select_cells(paths, None if is_key else trace.line_path)
            if not is_key:
                self._offsets = offsets
            for keys, cells in zip(paths, selections, strict=True):
                codes, first_indices = factorize_hashes(cells[VALUE_HASH].view(np.uint64))
                decode = tape.format.get_leaf_type(keys).decode
                values = decode(tape.data, cells[PAYLOAD, first_indices]) if len(codes) else []
                self._cells[Source(is_key, keys)] = _Cells(values, codes, cells[ENTRY], cells[LINE])

    def build_rows(self, columns: SaleColumns) -> RawRows:
        """Return the rows of all entries, and set `is_declined`."""
        sale, entry_count = self._trace.sale, len(self.is_declined)
        texts = {column: self._build_column(column) for column in self._trace.columns}
        for source in [*self._unchecked_sources]:
            self._convert_values(source, None)

        def build_level(names: frozenset[str], is_line: bool) -> tuple[pl.DataFrame, Any]:
            height = self._get_height(is_line)
            nulls = pl.Series([None][:height], dtype=pl.String), np.zeros(height, np.int32)
            selected = {name: texts.get(Column(name, is_line), nulls) for name in sorted(names)}
            series = [_expand_texts(*pair).alias(name) for name, pair in selected.items()]
            encoded = {name: create_encoded_column(name, *pair) for name, pair in selected.items()}
            return pl.DataFrame(series) if series else pl.DataFrame(height=height), encoded

        baskets, encoded_baskets = build_level(columns.basket, False)
        rows = RawRows(
            baskets,
            self._tapes[False].indices,
            is_removed=np.zeros(entry_count, np.bool_),
            prefers_decimal_point=True,
            encoded_lines=encoded_baskets,
        )
        if sale.lines_path is None:
            return replace(rows, line_id=self._hash_primary_keys(texts))
        lines, encoded_lines = build_level(columns.line, True)
        return replace(
            rows,
            lines=lines,
            baskets=baskets,
            offsets=self._offsets,
            prefix=sale.lines_path,
            encoded_lines=encoded_lines,
            encoded_baskets=encoded_baskets,
        )

    def _get_height(self, is_line: bool) -> int:
        return int(self._offsets[-1]) if is_line else len(self.is_declined)

    def _hash_primary_keys(self, texts: Mapping[Column, _Texts]) -> Hashes | None:
        if not self._trace.sale.is_cdc or self._trace.value_decoder.settings.fields.line:
            return None
        if (keys := texts.get(Column(PRIMARY_KEY_COLUMN, False))) is None:
            return np.zeros(len(self.is_declined), np.uint64)
        return hash_texts(keys[0].fill_null("").to_list())[keys[1]]

    def _build_column(self, column: Column) -> _Texts:
        parts, is_list = self._trace.columns[column]
        height, part_texts = self._get_height(column.is_line), []
        for source in parts:
            cells = self._cells[source._replace(members=())]
            texts = self._convert_values(source, column)
            rows, codes = cells.lines if column.is_line else cells.entries, cells.codes
            if is_list and (rows[1:] == rows[:-1]).any():
                frame = pl.DataFrame({"row": rows, "text": _expand_texts(texts, codes)})
                frame = frame.group_by("row", maintain_order=True).agg("text")
                rows, texts = frame["row"].to_numpy(), frame["text"].list.join(LIST_SEPARATOR)
                codes = np.arange(len(rows), dtype=np.int32)
            if len(rows) < height:
                row_codes = np.full(height, len(texts), np.int32)
                row_codes[rows] = codes
                texts, codes = texts.extend_constant(None, 1).rechunk(), row_codes
            part_texts.append((texts, codes))
        if len(parts) == 1:
            return part_texts[0]
        joined = pl.concat_str([_expand_texts(*pair) for pair in part_texts], separator=" ")
        return pl.select(joined).to_series(), np.arange(height, dtype=np.int32)

    def _convert_values(self, source: Source, column: Column | None) -> pl.Series:
        """Return the text of each distinct value. Decline the messages with an invalid one."""
        scalar_source, decoder = source._replace(members=()), self._trace.value_decoder
        cells, name = self._cells[scalar_source], column.name if column else ""
        self._unchecked_sources.discard(scalar_source)
        values, value_types = cells.values, set(map(type, cells.values))
        conversions = self._list_conversions(source)
        is_scalar = column and name not in KEY_COLUMNS and not self._trace.columns[column].is_list
        result_types = {str, bool, int} if conversions else value_types
        if column and is_scalar and decoder.may_change_values(name, result_types):
            conversions.append(partial(decoder.decode_cell, name, column.is_line))
        is_invalid = np.zeros(len(values), np.bool_)
        if conversions:
            convert = partial(reduce, lambda value, step: step(value), conversions)
            if value_types == {int} and (times := _convert_times(values, convert)) is not None:
                return times
            values = list(values)
            for index, value in enumerate(values):
                try:
                    values[index] = convert(value)
                except Exception:  # The generic tier reports it, or lets it pass.
                    values[index], is_invalid[index] = "", True
        if bytes in value_types:
            is_invalid |= np.array([value in OMITTED_PLACEHOLDERS for value in cells.values], bool)
        has_comma = decoder.settings.fields.decimal == "," and name not in KEY_COLUMNS
        texts = build_frame({name: values}, len(values), decoder.lines_path, has_comma).to_series()
        is_invalid |= texts.is_in(_DECLINED_TEXTS).fill_null(True).to_numpy()
        if is_invalid.any():
            self.is_declined[cells.entries[is_invalid[cells.codes]]] = True
        return texts

    def _list_conversions(self, source: Source) -> list[_Conversion]:
        """Return the steps from a decoded payload to the value that the deserializer gives."""
        message_format = self._tapes[source.is_key].format
        steps = [
            message_format.get_leaf_type(source.keys).convert,
            message_format.get_logical_conversion(source.keys),
        ]
        signature = self._trace.signatures.get(source._replace(members=()))

        def select_member(value: Any) -> Any:
            if get_signature(value) != signature:
                raise ValueError("the value's structure is not the template's")
            return reduce(getitem, source.members, value)

        return [*filter(None, steps), select_member] if any(steps) else []


def _expand_texts(texts: pl.Series, codes: Codes) -> pl.Series:
    return texts.gather(pl.Series(codes.view(np.uint32)))


def _convert_times(counts: list[int], convert: _Conversion) -> pl.Series | None:
    """Return `format_value` of each converted count, if they are times of one unit since 1970.

    A conversion of times is linear over an interval, so the extremes show its unit.
    """
    extremes = min(counts), max(counts)
    with suppress(Exception):  # Each value is then converted alone.
        times = list(map(convert, extremes))
        if extremes[0] <= 0 or not all(type(t) is datetime and not t.utcoffset() for t in times):
            return None
        for ticks_per_second in (10**3, 10**6, 10**9):
            if extremes[1] < _MAX_EPOCH_SECONDS * ticks_per_second and all(
                decode_local_datetime(count, ticks_per_second) == time.replace(tzinfo=None)
                for count, time in zip(extremes, times, strict=True)
            ):
                microseconds = np.array(counts, np.int64) * (10**9 // ticks_per_second) // 1000
                texts = pl.Series(microseconds).cast(pl.Datetime).dt.to_string("%Y-%m-%dT%T%.6f")
                texts = texts.str.strip_suffix(".000000")
                return texts + "Z" if times[0].tzinfo else texts
    return None
