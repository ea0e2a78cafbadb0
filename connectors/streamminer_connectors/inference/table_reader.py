"""The entry point from raw rows to a `ReadResult`: infer the mapping, then build the batch."""

import shlex
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from streamminer.model import limits
from streamminer.model.batch import Rejection, create_empty_batch
from streamminer.model.errors import InputError
from streamminer.model.read_result import ReadResult, SourceColumns
from streamminer.model.settings import Settings
from streamminer.model.settings.input import CatalogueSettings
from streamminer_connectors.inference.catalogue import load_catalogue
from streamminer_connectors.inference.cost import COST_FIELDS
from streamminer_connectors.inference.mapping import (
    create_mapping_error,
    find_unknown_columns,
    get_configured_fields,
    infer_fields,
    merge_preset_fields,
)
from streamminer_connectors.inference.mapping_builder import FieldMapping
from streamminer_connectors.inference.presets import Preset
from streamminer_connectors.inference.scoring import verify_suggestions
from streamminer_connectors.inference.value_profile import ValueProfile
from streamminer_connectors.tables.batch_builder import build_read_result
from streamminer_connectors.tables.catalogue import TableFileReader
from streamminer_connectors.tables.column_names import (
    HIGH_CARDINALITY_ROLES,
    LOW_CARDINALITY_ROLES,
    get_role,
    has_word,
    load_vocabulary,
)
from streamminer_connectors.tables.parsed_table import ParsedTable, parse_table
from streamminer_connectors.tables.parsing.decimals import parse_decimal
from streamminer_connectors.tables.row_errors import AmbiguousFormatError, format_count, quote_text
from streamminer_connectors.tables.row_selection import RowSelection, select_rows
from streamminer_connectors.tables.table import FILE_COLUMN, InputTable, RawRows, list_parts

UNMAPPED_FIELDS = "unmapped_fields"
"""The `Rejection.code` of a live feed with no mapping. Its parameters map fields to messages."""
MIN_FATAL_ROW_COUNT = 10
MAX_INVALID_ROW_SHARE = 0.05
"""A file is rejected if its invalid rows reach both of these, or are the majority."""
_MAX_SEEN_COLUMNS = 10_000
_MAX_EXAMPLE_COUNT = 5


class TableReader:
    """Converts the tables of some files, or the polls of one feed, to `ReadResult`s.

    Parameters
    ----------
    is_live
        If False, the mapping is inferred from all values, and a table that cannot be used raises
        `InputError`. If True, it is inferred from names alone, so that no message depends on the
        others in its poll, and unusable rows are only rejected.
    defaults
        Fields that apply unless `settings.fields` or `preset` sets them.
    locale_hints
        The decimal separator ("mark") and date order ("order") of earlier files. It is updated in
        place.
    read_table
        Reads `catalogue.file`. Required if that is set.
    """

    def __init__(
        self,
        settings: Settings,
        is_live: bool = False,
        preset: Preset | None = None,
        defaults: Mapping[str, Any] = {},
        locale_hints: dict[str, str] | None = None,
        read_table: TableFileReader | None = None,
    ) -> None:
        self._settings, self._is_live = settings, is_live
        self._preset, self._defaults = preset, defaults
        self._locale_hints = {} if locale_hints is None else locale_hints
        self._read_table = read_table
        self._user_fields = get_configured_fields(settings.fields)
        self._catalogue = load_catalogue(settings.catalogue, read_table)
        self._live_fields: dict[str, Any] | None = None
        self._seen_columns: set[str] = set()

    def read_rows(self, name: str, rows: RawRows) -> ReadResult:
        """Convert `rows`. `name` identifies them in the result and in errors."""
        return self._read_live(name, rows) if self._is_live else self._read_file(name, rows)

    def infer_mapping(self, rows: RawRows) -> FieldMapping:
        """Infer the mapping from the values of `rows`, as for a file."""
        table = InputTable(rows)
        return self._infer_fields(table, ValueProfile(table, self._user_fields.get("decimal")))

    def _infer_fields(self, table: InputTable, profile: ValueProfile | None) -> FieldMapping:
        if self._live_fields is not None:
            fields = dict.fromkeys(COST_FIELDS, False) | self._live_fields
        else:
            defaults = dict(self._defaults)
            if self._preset:
                defaults |= {**self._preset.fields, "preset": self._preset.name}
            file_table = None if table.is_live else table
            fields = merge_preset_fields(self._user_fields, defaults, file_table)
        catalogue_fields = set(self._catalogue.amounts if self._catalogue else ())
        return infer_fields(table, fields, profile, self._preset is not None, catalogue_fields)

    def _read_file(self, name: str, rows: RawRows) -> ReadResult:
        preset, catalogue = self._preset, self._catalogue
        if preset and preset.refuse:
            raise InputError(f"{name}: this is {preset.title}. {preset.refuse}")
        if any(FILE_COLUMN in list_parts(value) for value in self._user_fields.values()):
            rows = _add_file_column(rows, name)
        table = InputTable(rows)
        if not table.entry_count:
            examples = list(rows.rejections[:_MAX_EXAMPLE_COUNT])
            raise InputError(_describe_invalid_rows(name, examples, len(rows.rejections), 0))
        inferred = self._require_mapping(name, table)
        parsed = self._parse_file(name, table, inferred)
        selection = select_rows(parsed)
        result = build_read_result(name, parsed, selection)
        _validate_file(result, rows, selection)
        notes = [f"Read as {preset.title}. {preset.note}".strip()] if preset else []
        if catalogue:
            columns = (f"{key} = {quote_text(value)}" for key, value in catalogue.columns.items())
            notes.append(f"The catalogue {catalogue.name} is read as {', '.join(columns)}.")
            notes += catalogue.notes
        notes += inferred.notes
        notes += [] if preset else _describe_unused_numbers(table, inferred)
        notes += [*result.notes, *_describe_zero_costs(parsed, selection)]
        return replace(result, notes=notes)

    def _require_mapping(self, name: str, table: InputTable) -> FieldMapping:
        """Return the mapping of a file, or raise `MappingError`."""
        common_roles = HIGH_CARDINALITY_ROLES | LOW_CARDINALITY_ROLES
        table.encode_columns(column for column in table.names if get_role(column) in common_roles)
        profile = ValueProfile(table, self._user_fields.get("decimal"))
        inferred = self._infer_fields(table, profile)
        if unknown_columns := find_unknown_columns(table, self._user_fields):
            problems = verify_suggestions(profile, inferred.fields, unknown_columns)
        elif not (problems := list(inferred.problems)):
            return inferred
        elif _resembles_catalogue(inferred) and self._loads_as_catalogue(name):
            name = (
                f"{name} looks like a list of items. If it has their costs or names, pass it "
                f"as --set {shlex.quote(f'catalogue.file={name}')}.\nAs sales"
            )
        raise create_mapping_error(name, table, inferred.fields, problems)

    def _loads_as_catalogue(self, path: str) -> bool:
        if self._read_table is None:
            return False
        try:
            settings = CatalogueSettings(file=path)
            return Path(path).is_file() and load_catalogue(settings, self._read_table) is not None
        except InputError, OSError:
            return False

    def _parse_file(self, name: str, table: InputTable, inferred: FieldMapping) -> ParsedTable:
        """Parse `table` with the locale hints of earlier files, and update them."""
        hints = dict(self._locale_hints)
        if table.rows.prefers_decimal_point and hints.get("mark") == ",":
            del hints["mark"]  # Typed formats write a point, whatever other files had.
        try:
            parsed = parse_table(table, inferred.fields, self._settings, self._catalogue, hints)
        except AmbiguousFormatError as error:
            raise AmbiguousFormatError(f"{name}: {error}") from None
        if separator := parsed.amount_columns.decimal_separator:
            self._locale_hints["mark"] = separator
        times = parsed.basket_fields.times
        if times.date_order and times.is_order_proven:
            self._locale_hints["order"] = times.date_order
        return parsed

    def _read_live(self, name: str, rows: RawRows) -> ReadResult:
        table = InputTable(rows, is_live=True)
        fields, notes = self._live_fields, list[str]()
        if fields is None or not self._seen_columns.issuperset(table.names):
            inferred = self._infer_fields(table, None)
            if inferred.problems and fields is None:
                return _reject_unmapped_rows(name, rows, inferred)
            fields = {
                field: value
                for field, value in inferred.fields.items()
                if value is not False or field in self._user_fields
            }
            notes += inferred.notes
        parsed = parse_table(table, fields, self._settings, self._catalogue, {})
        result = build_read_result(name, parsed, select_rows(parsed))
        if self._live_fields is not None or len(result.batch):
            self._live_fields = fields
            if len(self._seen_columns) >= _MAX_SEEN_COLUMNS:
                self._seen_columns.clear()
            self._seen_columns.update(table.names)
        return replace(result, notes=[*notes, *result.notes])


def describe_unmapped_fields(messages: Mapping[str, str], hints: Mapping[str, str] = {}) -> str:
    """Format the `parameters` of an `UNMAPPED_FIELDS` rejection, with a hint after some fields."""
    return "; ".join(
        f"{message}: set fields.{field} {hints.get(field, '')}".rstrip()
        for field, message in messages.items()
    )


def _reject_unmapped_rows(name: str, rows: RawRows, inferred: FieldMapping) -> ReadResult:
    """Return a result that rejects every entry, and whose `fields` are a draft to complete."""
    problems = inferred.problems
    messages = frozendict({problem.field: problem.message for problem in problems})
    cause = "; ".join(f"{problem.message}: set fields.{problem.field}" for problem in problems)
    rejections = [
        Rejection(source_index, cause, code=UNMAPPED_FIELDS, parameters=messages)
        for source_index in rows.source_index.tolist()
    ]
    return ReadResult(
        name,
        replace(create_empty_batch(), per_line=rows.offsets is None),
        lambda: SourceColumns([], None),
        {**inferred.fields, **{problem.field: problem.suggestion or "" for problem in problems}},
        sorted([*rows.rejections, *rejections]),
    )


def _add_file_column(rows: RawRows, name: str) -> RawRows:
    column = pl.lit(name).alias(FILE_COLUMN)
    if rows.baskets is None:
        return replace(rows, lines=rows.lines.with_columns(column))
    return replace(rows, baskets=rows.baskets.with_columns(column))


def _resembles_catalogue(inferred: FieldMapping) -> bool:
    mapped_fields = {field for field, value in inferred.fields.items() if list_parts(value)}
    return "item" in mapped_fields and mapped_fields.isdisjoint(("basket", "quantity", "amount"))


def _describe_unused_numbers(table: InputTable, inferred: FieldMapping) -> list[str]:
    """List the unmapped numeric columns, which may be discounts or costs with unusual names."""
    names = [
        name
        for name in inferred.unused_columns
        if get_role(name) in (None, *load_vocabulary()["money"])
        and not has_word(name, "id")
        and (texts := table.preview_values(name))
        and all(map(parse_decimal, texts))
    ]
    listed_names = ", ".join(map(quote_text, names[:20])) + (", ..." if len(names) > 20 else "")
    return [f"Columns of numbers that are not used: {listed_names}."] if names else []


def _describe_zero_costs(parsed: ParsedTable, selection: RowSelection) -> list[str]:
    """Count the lines with a cost of zero, which POS systems write if none has been entered."""
    columns, amounts = parsed.amount_columns, selection.line_amounts
    if not (columns.has_costs and columns.terms.columns.keys() & {"amount", "price"}):
        return []
    has_zero_cost = selection.is_sold & (amounts.amount == amounts.utility)
    if not (line_count := np.count_nonzero(amounts.amount[has_zero_cost])):
        return []
    lines = format_count(line_count, "line")
    return [f"A cost of zero makes {lines} pure profit. Check that it is right."]


def _describe_invalid_rows(
    name: str, examples: list[Rejection], invalid_count: int, valid_count: int
) -> str:
    if not invalid_count:
        return f"{name}: it has no rows of sales."
    total = format_count(invalid_count + valid_count, "row")
    lines = [f"  line {example.source_index}: {example.cause}" for example in examples]
    return "\n".join([f"{name}: {invalid_count:,} of {total} cannot be read.", *lines])


def _validate_file(result: ReadResult, rows: RawRows, selection: RowSelection) -> None:
    """Raise `InputError` for too many invalid rows or streams, no costs, or mixed currencies."""
    batch, name = result.batch, result.name
    invalid_entries = np.flatnonzero(selection.errors.is_invalid)
    invalid_count = len(invalid_entries) + len(rows.rejections)
    valid_count = len(batch) + len(selection.uncosted_lines)
    is_over_share = invalid_count > MAX_INVALID_ROW_SHARE * (invalid_count + valid_count)
    if invalid_count > valid_count or (invalid_count >= MIN_FATAL_ROW_COUNT and is_over_share):
        examples = [
            selection.errors.get_error(entry).create_rejection(int(rows.source_index[entry]))
            for entry in invalid_entries[:_MAX_EXAMPLE_COUNT]
        ]
        examples = sorted([*examples, *rows.rejections[:_MAX_EXAMPLE_COUNT]])[:_MAX_EXAMPLE_COUNT]
        raise InputError(_describe_invalid_rows(name, examples, invalid_count, valid_count))
    if not valid_count:
        raise InputError(_describe_invalid_rows(name, [], 0, 0))
    if not len(batch.item) and len(selection.uncosted_lines):
        raise InputError(
            f"{name}: no line has a cost: {result.rejections[-1].cause}. Check that the catalogue "
            "has the same item codes, or set fields.cost to false to mine revenue."
        )
    if len(set(batch.streams)) > limits.MAX_STREAMS:
        raise InputError(
            f"{name}: it is over the limit of {limits.MAX_STREAMS:,} streams. Check fields.stream."
        )
    currency_by_stream: dict[str, str] = {}
    for stream, currency in zip(batch.streams, batch.currencies, strict=True):
        if currency and currency_by_stream.setdefault(stream, currency) != currency:
            raise InputError(
                f"{name}: the stream {quote_text(stream)} has sales in two currencies, "
                f"{quote_text(currency_by_stream[stream])} and {quote_text(currency)}, which "
                "cannot be added up. Convert them, or mine each currency apart by adding its "
                "column to fields.stream."
            )
