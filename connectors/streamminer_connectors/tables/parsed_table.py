"""Step 1 of building a batch: parse the mapped columns of a table."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamminer.model.arrays import Hashes, Ints
from streamminer.model.hashing import factorize_hashes
from streamminer.model.settings import Settings
from streamminer_connectors.tables.amount_columns import AmountColumns
from streamminer_connectors.tables.basket_fields import BasketFields, parse_basket_fields
from streamminer_connectors.tables.catalogue import ItemCatalogue
from streamminer_connectors.tables.column import EncodedColumn, run_concurrently
from streamminer_connectors.tables.item_fields import (
    ItemFields,
    parse_identifier,
    resolve_items,
    unify_spellings,
)
from streamminer_connectors.tables.line_amounts import LineAmounts
from streamminer_connectors.tables.row_errors import RowErrors
from streamminer_connectors.tables.row_filters import fill_basket_fields
from streamminer_connectors.tables.table import InputTable, list_parts


@dataclass(frozen=True, kw_only=True)
class ParsedTable:
    """The parsed values and the errors of every row of `table`, valid or not."""

    table: InputTable
    mapping: Mapping[str, Any]
    day_offset_us: int
    item: EncodedColumn
    """Each line's item code, before the catalogue is applied."""
    item_fields: ItemFields
    basket_fields: BasketFields
    amount_columns: AmountColumns
    line_amounts: LineAmounts
    entry_errors: RowErrors
    line_errors: RowErrors
    notes: list[str]

    def compute_basket_keys(self, rows: slice = slice(None)) -> Hashes:
        """Return keys that are equal for the entries of one basket."""
        has_unique_ids = bool(self.mapping.get("unique_id"))
        return self.basket_fields.compute_keys(has_unique_ids, self.day_offset_us, rows)

    def label_baskets(self) -> Ints:
        """Return dense labels that are equal for the entries of one basket."""
        return factorize_hashes(self.compute_basket_keys())[0].astype(np.int64)


def parse_table(
    table: InputTable,
    mapping: Mapping[str, Any],
    settings: Settings,
    catalogue: ItemCatalogue | None,
    locale_hints: Mapping[str, str],
) -> ParsedTable:
    """Parse the columns of `table` that `mapping` names.

    `locale_hints` has the decimal separator ("mark") and date order ("order") of earlier files.
    """
    is_live, notes = table.is_live, []
    entry_errors, line_errors = RowErrors(table.entry_count), RowErrors(table.line_count)
    item = parse_identifier(table, mapping["item"], True, line_errors, " ").deduplicate_values()
    if not is_live:
        item = unify_spellings(item)
    if table.is_sheet and fill_basket_fields(table, mapping, item):
        notes.append("A row with no basket id belongs to the basket above it.")
    line_errors.add_column_error(
        item.find_empty_rows(), "missing_item", item.label, "is empty, so the item is unknown"
    )
    amount_columns = AmountColumns(table, mapping, is_live, locale_hints.get("mark"))
    if catalogue and catalogue.amounts and not amount_columns.counts_units:
        _add_catalogue_amounts(amount_columns, mapping, item, catalogue)
    date_order = locale_hints.get("order")
    basket_fields, line_amounts, item_fields = run_concurrently(
        table.line_count,
        lambda: parse_basket_fields(table, mapping, entry_errors, date_order, is_live),
        lambda: amount_columns.compute_amounts(line_errors),
        lambda: resolve_items(table, mapping, item, settings.catalogue, catalogue),
    )
    if basket_fields.times.note:
        notes.append(basket_fields.times.note)
    return ParsedTable(
        table=table,
        mapping=mapping,
        day_offset_us=settings.time.get_day_offset_us(),
        item=item,
        item_fields=item_fields,
        basket_fields=basket_fields,
        amount_columns=amount_columns,
        line_amounts=line_amounts,
        entry_errors=entry_errors,
        line_errors=line_errors,
        notes=notes,
    )


def _add_catalogue_amounts(
    amount_columns: AmountColumns,
    mapping: Mapping[str, Any],
    item: EncodedColumn,
    catalogue: ItemCatalogue,
) -> None:
    """Add the price, cost or profit of `catalogue` where `mapping` lacks them."""
    mapped_fields = {field for field, value in mapping.items() if list_parts(value)}
    fields = [] if mapped_fields & {"amount", "price", "profit"} else ["price"]
    if "profit" not in mapped_fields and mapping.get("cost") is not False:
        has_cost = "cost" in catalogue.amounts or mapped_fields & {"cost", "cost_amount"}
        fields.append("cost" if has_cost else "profit")
    catalogue_rows = item.expand_to_rows(catalogue.find_rows(item.texts))
    for field in fields:
        if field in catalogue.amounts:
            numbers = catalogue.get_amounts(field, catalogue_rows)
            amount_columns.add_catalogue_amounts(field, numbers)
