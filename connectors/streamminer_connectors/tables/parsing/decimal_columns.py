"""Parsing of numeric columns, and inference of a file's decimal separator."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl

from streamminer.model import limits
from streamminer.model.arrays import Bools, Codes, Floats, Ints
from streamminer.model.money import SCALE
from streamminer_connectors.tables.column import LIST_SEPARATOR, EncodedColumn
from streamminer_connectors.tables.parsing.decimals import NULL_TEXTS, ParsedDecimal, parse_decimal
from streamminer_connectors.tables.rational import (
    INT64_SAFE_LIMIT,
    Int64OverflowError,
    IntegerArray,
    RationalArray,
)
from streamminer_connectors.tables.row_errors import RowError, RowErrors

MAX_NUMBER = limits.MAX_LINE_AMOUNT // SCALE
AMBIGUOUS_SEPARATOR = "ambiguous_decimal_separator"
_AMBIGUOUS_ERROR = (
    AMBIGUOUS_SEPARATOR,
    'which may have decimals or thousands; set fields.decimal to "." or ","',
)
_OVER_LIMIT_ERROR = (
    "number_over_limit",
    f"which is over the limit of {MAX_NUMBER:,}, and probably a barcode",
)
_MIN_BULK_VALUE_COUNT = 2_000
"""From this many distinct values, polars parses the simple ones faster than `parse_decimal`."""


@dataclass(frozen=True)
class DecimalColumn:
    """A parsed column. Value `v` is `digits[v] / 10 ** decimals`, or 0 if missing or invalid."""

    column: EncodedColumn
    digits: list[int]
    decimals: int
    bound: int
    is_present: Bools
    errors: dict[int, tuple[str, str]]
    """The error code and the explanation of each invalid value, by index."""
    currencies: list[str]
    ambiguous_text: str | None
    """A value that cannot be parsed without `fields.decimal`, if there is one."""

    @cached_property
    def is_complete(self) -> bool:
        return bool(self.is_present.all())

    def create_digit_array(self, is_unbounded: bool) -> IntegerArray:
        if not is_unbounded and self.bound >= INT64_SAFE_LIMIT:
            raise Int64OverflowError
        return np.array(self.digits, object if is_unbounded else np.int64)

    def gather_rationals(self, digit_array: IntegerArray, codes: Codes) -> RationalArray:
        return RationalArray(digit_array.take(codes, mode="clip"), self.bound, 10**self.decimals)

    def find_missing_rows(self) -> Bools | None:
        return self.column.find_rows(~self.is_present)

    def find_oversized_rows(self) -> Bools | None:
        """Return the rows whose number is over `MAX_NUMBER`."""
        if _OVER_LIMIT_ERROR not in self.errors.values():
            return None
        is_oversized = [
            self.errors.get(index) == _OVER_LIMIT_ERROR for index in range(len(self.digits))
        ]
        return self.column.find_rows(is_oversized)

    def report_errors(self, row_errors: RowErrors) -> None:
        if self.errors:
            is_invalid = [index in self.errors for index in range(len(self.digits))]
            row_errors.add_errors(self.column.find_rows(is_invalid), self._create_error)

    def _create_error(self, row: int) -> RowError:
        code, explanation = self.errors[int(self.column.codes[row])]
        return RowError(
            code, f"{self.column.describe_value(row)}, {explanation}", self.column.label
        )


class _BulkParseResult(NamedTuple):
    """A column's simple numbers, parsed in bulk, and its other values as (index, text)."""

    is_simple: Bools
    digits: Ints
    """Per value, in units of `10 ** -decimals`; 0 unless `is_simple`."""
    decimals: int
    separators: set[str]
    unparsed: Iterable[tuple[int, str]]


def _parse_simple_numbers(column: EncodedColumn, separator: str | None) -> _BulkParseResult:
    """Parse the values such as -12.5. Three decimals are skipped: they may be thousands."""
    values, count = column.values, len(column.values)
    if count < _MIN_BULK_VALUE_COUNT:
        zeros = np.zeros(count, np.int64)
        return _BulkParseResult(zeros != 0, zeros, 0, set(), enumerate(column.texts))
    pattern = f"^-?[0-9]{{1,11}}(?:[{separator or '.,'}](?:[0-9]{{1,2}}|[0-9]{{4,6}}))?$"
    is_simple = values.str.contains(pattern)
    texts = values.filter(is_simple)
    separators = {
        character for character in ".," if texts.str.contains(character, literal=True).any()
    }
    integer_part, fraction = (
        texts.str.replace(",", ".", literal=True).str.splitn(".", 2).struct.unnest()
    )
    decimals = int(fraction.str.len_bytes().fill_null(0).to_numpy().max(initial=0))
    digits = np.zeros(count, np.int64)
    padded = integer_part + fraction.fill_null("").str.pad_end(decimals, "0")
    digits[is_simple.to_numpy()] = padded.cast(pl.Int64).to_numpy()
    unparsed = zip(
        (~is_simple).arg_true().to_list(), values.filter(~is_simple).to_list(), strict=True
    )
    return _BulkParseResult(is_simple.to_numpy(), digits, decimals, separators, unparsed)


def _find_separators(column: EncodedColumn) -> set[str]:
    """Return the decimal separators that the values imply, with "?" if one is ambiguous."""
    if column.is_numeric:
        return set()
    bulk_result = _parse_simple_numbers(column, None)
    numbers = (parse_decimal(text) for _, text in bulk_result.unparsed)
    return bulk_result.separators | {number.separator for number in numbers if number} - {""}


def infer_decimal_separator(columns: Iterable[EncodedColumn]) -> str | None:
    """Return the decimal separator that `columns` imply, or None unless there is exactly one."""
    separators = set().union(*map(_find_separators, columns)) - {"?"}
    return separators.pop() if len(separators) == 1 else None


def parse_decimal_column(
    column: EncodedColumn,
    configured_separator: str | None,
    inferred_separator: str | None,
    prefers_decimal_point: bool,
) -> DecimalColumn:
    """Parse each distinct value of `column` exactly.

    Parameters
    ----------
    configured_separator
        `fields.decimal`. Values with the other separator are invalid.
    inferred_separator
        Applies only to ambiguous values such as 1,234.
    prefers_decimal_point
        Whether 1.234 has decimals if neither separator is given.
    """
    numbers, errors, ambiguous_text = {}, {}, None
    configured_separator = "." if column.is_numeric else configured_separator
    bulk_result = _parse_simple_numbers(column, configured_separator)
    for index, text in bulk_result.unparsed:
        number = (
            _parse_sum(text, configured_separator)
            if LIST_SEPARATOR in text
            else parse_decimal(text, configured_separator)
        )
        if number is None:
            if text not in NULL_TEXTS:
                setting = (
                    f" with fields.decimal = {configured_separator!r}"
                    if parse_decimal(text)
                    else ""
                )
                errors[index] = ("invalid_number", f"which is not a number{setting}")
        elif number.separator == "?":
            separator = inferred_separator or (
                "." if prefers_decimal_point and "." in text else None
            )
            number = parse_decimal(text, separator) if separator else None
            if number is None:
                ambiguous_text = ambiguous_text or text
                errors[index] = _AMBIGUOUS_ERROR
        if number and abs(number.digits) > MAX_NUMBER * 10**number.decimals:
            number, errors[index] = None, _OVER_LIMIT_ERROR
        if number:
            numbers[index] = number
    decimals = max([bulk_result.decimals, *(number.decimals for number in numbers.values())])
    digits = (bulk_result.digits.astype(object) * 10 ** (decimals - bulk_result.decimals)).tolist()
    currencies = [""] * len(digits)
    for index, number in numbers.items():
        digits[index] = number.digits * 10 ** (decimals - number.decimals)
        currencies[index] = number.currency
    is_present = bulk_result.is_simple.copy()
    is_present[[*numbers, *errors]] = True
    bound = max(map(abs, digits), default=0)
    return DecimalColumn(
        column, digits, decimals, bound, is_present, errors, currencies, ambiguous_text
    )


def _parse_sum(text: str, separator: str | None) -> ParsedDecimal | None:
    parts = [parse_decimal(part, separator or ".") for part in text.split(LIST_SEPARATOR) if part]
    terms = [part for part in parts if part]
    if len(terms) < len(parts):
        return None
    decimals = max((term.decimals for term in terms), default=0)
    return ParsedDecimal(
        sum(term.digits * 10 ** (decimals - term.decimals) for term in terms), decimals
    )


def parse_floats(column: EncodedColumn, separator: str | None) -> Floats:
    """Return a float per row, NaN if it has no number. For inference only: it is not exact."""
    column = column.drop_unused_values()
    separator = "." if column.is_numeric else separator
    bulk_result = _parse_simple_numbers(column, separator)
    floats = np.where(bulk_result.is_simple, bulk_result.digits / 10**bulk_result.decimals, np.nan)
    for index, text in bulk_result.unparsed:
        if number := parse_decimal(text, separator):
            floats[index] = number.digits / 10**number.decimals
    return column.expand_to_rows(floats)
