"""The catalogue: each item's name, category and per-unit amounts."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace

import numpy as np

from streamminer.model.arrays import Codes
from streamminer.model.errors import InputError
from streamminer.model.stream_names import compute_loose_key
from streamminer_connectors.tables import identifiers
from streamminer_connectors.tables.column import EncodedColumn
from streamminer_connectors.tables.parsing.decimal_columns import (
    AMBIGUOUS_SEPARATOR,
    DecimalColumn,
    infer_decimal_separator,
    parse_decimal_column,
)
from streamminer_connectors.tables.row_errors import RowError, RowErrors, quote_text
from streamminer_connectors.tables.table import InputTable, RawRows

type TableFileReader = Callable[[str, Collection[str]], tuple[str, RawRows, list[str]]]
"""Takes a path and expected column names. Returns the table's name, rows and notes."""

_AMOUNT_FIELDS = ("cost", "price", "profit")


@dataclass(frozen=True)
class ItemCatalogue:
    """A parsed catalogue file. Row -1 of every column is empty, and stands for unlisted items."""

    name: str
    columns: Mapping[str, str]
    row_by_code: dict[str, int]
    texts: dict[str, list[str]]
    amounts: dict[str, DecimalColumn]
    notes: list[str]

    def find_rows(self, codes: list[str]) -> Codes:
        """Return the row of each of `codes`, matched exactly or else by `compute_loose_key`."""
        get_row = self.row_by_code.get
        rows = [get_row(code, get_row(compute_loose_key(code), -1)) for code in codes]
        return np.array(rows, np.int32)

    def get_amounts(self, field: str, rows: Codes) -> DecimalColumn:
        """Return the column `field` for lines whose items are in the catalogue's `rows`."""
        numbers = self.amounts[field]
        return replace(numbers, column=numbers.column.take(rows))


def parse_catalogue(
    name: str, rows: RawRows, columns: Mapping[str, str], notes: list[str]
) -> ItemCatalogue:
    """Parse `rows`, with `columns` mapping each field. Raise `InputError` if any is invalid."""
    padded_lines = rows.lines.vstack(rows.lines.clear(1))
    table = InputTable(RawRows(padded_lines, np.append(rows.source_index, 0)))
    item = identifiers.clean_identifiers(table.get_column(columns["item"]))
    errors = RowErrors(table.line_count)
    errors.add_errors(
        item.find_rows(identifiers.find_precision_loss(item)),
        lambda row: RowError(
            "precision_loss",
            f"{quote_text(item.get_text(row))} is {identifiers.PRECISION_LOSS_MESSAGE}",
        ),
    )
    other_columns = {key: table.get_column(columns[key]) for key in columns if key != "item"}
    amount_columns = {key: other_columns.pop(key) for key in _AMOUNT_FIELDS if key in columns}
    separator = infer_decimal_separator(amount_columns.values())
    amounts = {
        field: parse_decimal_column(column, None, separator, rows.prefers_decimal_point)
        for field, column in amount_columns.items()
    }
    for numbers in amounts.values():
        numbers.report_errors(errors)
    row_by_code = _index_rows(item, amounts.values(), errors)
    errors.is_invalid &= item.expand_to_rows((item.values != "").to_numpy())
    if errors.is_invalid.any():
        row = int(errors.is_invalid.argmax())
        code, cause, column_name = errors.get_error(row)
        if code == AMBIGUOUS_SEPARATOR:  # `fields.decimal` does not apply to the catalogue.
            value = quote_text(table.get_column(column_name).get_text(row))
            cause = (
                f"{quote_text(column_name)} is {value}, which may have decimals or thousands; "
                "write four decimals"
            )
        raise InputError(f"{name}, line {rows.source_index[row]}: {cause}.")
    texts = {field: column.list_row_texts() for field, column in other_columns.items()}
    return ItemCatalogue(name, columns, row_by_code, texts, amounts, notes)


def _index_rows(
    item: EncodedColumn, amounts: Collection[DecimalColumn], errors: RowErrors
) -> dict[str, int]:
    """Return the row of each code and loose key. A repeated code must have equal `amounts`."""
    row_by_code: dict[str, int] = {}
    codes = item.list_row_texts()
    first_rows = np.array([row_by_code.setdefault(code, row) for row, code in enumerate(codes)])

    def report_conflicts(numbers: DecimalColumn) -> None:
        values = numbers.create_digit_array(is_unbounded=True)[numbers.column.codes]
        predicate = f"is listed before with another {quote_text(numbers.column.label)}"
        errors.add_errors(
            values != values[first_rows],
            lambda row: RowError("duplicate_item", f"{quote_text(codes[row])} {predicate}"),
        )

    for numbers in amounts:
        report_conflicts(numbers)
    del row_by_code[""]
    row_by_loose_key: dict[str, int] = {}
    for code, row in row_by_code.items():
        loose_key = compute_loose_key(code)
        row_by_loose_key[loose_key] = -1 if loose_key in row_by_loose_key else row
    return row_by_code | row_by_loose_key
