"""Each line's item and name, after applying the catalogue and `catalogue.exclude`."""

import unicodedata
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from streamminer.model import limits
from streamminer.model.arrays import Bools, Codes
from streamminer.model.errors import SettingsError
from streamminer.model.read_result import ReadResult, SourceColumns
from streamminer.model.settings.input import CatalogueSettings
from streamminer.model.stream_names import normalise_text
from streamminer.model.unit_prices import take_prices
from streamminer_connectors.tables import identifiers
from streamminer_connectors.tables.catalogue import ItemCatalogue
from streamminer_connectors.tables.column import (
    EncodedColumn,
    create_constant_column,
    encode_pairs,
    find_used_codes,
)
from streamminer_connectors.tables.row_errors import RowError, RowErrors
from streamminer_connectors.tables.table import InputTable, RawRows, compile_wildcards, list_parts

UNCATEGORISED = "(no category)"


class ItemFields(NamedTuple):
    """`items`, `names` and `item` are as in `Batch`. `is_excluded` has one value per line."""

    items: list[str]
    names: list[str]
    item: Codes
    is_excluded: Bools | None
    are_categories: bool = False
    """Whether each item stands for several products, whose unit prices are not comparable."""


def parse_identifier(
    table: InputTable, field: Any, per_line: bool, errors: RowErrors, separator: str
) -> EncodedColumn:
    """Join the columns of the id `field`. Rounded or overlong values are added to `errors`."""
    joined = None
    for part in list_parts(field):
        column = table.coalesce_columns(part, per_line, code=True)
        _report_precision_loss(column, errors, table.is_live)
        joined = column if joined is None else joined.join_texts(column, separator)
    if joined is None:
        return create_constant_column("", table.line_count if per_line else table.entry_count)
    _check_length(joined, errors)
    return joined


def _report_precision_loss(column: EncodedColumn, errors: RowErrors, is_live: bool) -> None:
    def create_error(row: int) -> RowError:
        cause = f"{column.describe_value(row)}, {identifiers.PRECISION_LOSS_MESSAGE}"
        return RowError("precision_loss", cause, column.label)

    is_lossy = identifiers.find_precision_loss(column, is_live)
    errors.add_errors(column.find_rows(is_lossy), create_error)


def unify_spellings(column: EncodedColumn) -> EncodedColumn:
    """Merge texts that differ only in Unicode form, or in the kind of space or apostrophe."""
    if column.values.str.len_bytes().sum() == column.values.str.len_chars().sum():
        return column
    spellings: dict[str, str] = {}
    for text in sorted(column.texts, key=lambda text: (len(text.encode()), text)):
        spellings.setdefault(normalise_text(text), unicodedata.normalize("NFC", text))
    return column.map_values(lambda text: spellings[normalise_text(text)]).deduplicate_values()


def _check_length(column: EncodedColumn, errors: RowErrors) -> None:
    if (column.values.str.len_bytes() > limits.MAX_TEXT_LENGTH).any():
        is_too_long = column.find_rows(column.values.str.len_chars() > limits.MAX_TEXT_LENGTH)
        predicate = f"is over the limit of {limits.MAX_TEXT_LENGTH:,} characters"
        errors.add_column_error(is_too_long, "text_too_long", column.label, predicate)


def resolve_items(
    table: InputTable,
    mapping: Mapping[str, Any],
    item: EncodedColumn,
    settings: CatalogueSettings,
    catalogue: ItemCatalogue | None,
) -> ItemFields:
    """Name each line's item, or replace it by its category if `settings.by` is "category"."""
    name = table.join_parts(mapping.get("name"))
    name = name.with_values(name.values.str.head(limits.MAX_TEXT_LENGTH))
    name = _apply_catalogue_texts(name, item, catalogue, "name")
    is_excluded = None
    if settings.exclude or settings.by == "category":
        category = _apply_catalogue_texts(
            table.join_parts(mapping.get("category")), item, catalogue, "category"
        )
        exclude_pattern = compile_wildcards(settings.exclude)
        for column in (item, name, category) if settings.exclude else ():
            rows = column.find_rows(
                [bool(text and exclude_pattern.match(text)) for text in column.texts]
            )
            if rows is not None:
                is_excluded = rows if is_excluded is None else is_excluded | rows
        if settings.by == "category":
            if not list_parts(mapping.get("category")) and not (
                catalogue and "category" in catalogue.texts
            ):
                raise SettingsError(
                    'catalogue.by is "category", but no column gives one. Set fields.category, or '
                    "catalogue.file to a file that has a category for each item."
                )
            item = category.map_values(lambda text: text[: limits.MAX_TEXT_LENGTH] or UNCATEGORISED)
            item, name = item.deduplicate_values(), create_constant_column("", table.line_count)
    if len(name.values) == 1:
        names = name.texts * len(item.texts)
        return ItemFields(item.texts, names, item.codes, is_excluded, settings.by == "category")
    item_codes, name_codes, codes = encode_pairs(item, name)
    names = name.values.gather(name_codes).to_list()
    return ItemFields(item.values.gather(item_codes).to_list(), names, codes, is_excluded)


def _apply_catalogue_texts(
    line_texts: EncodedColumn, item: EncodedColumn, catalogue: ItemCatalogue | None, field: str
) -> EncodedColumn:
    """Return the catalogue's `field` for each line's item, or `line_texts` if it has none."""
    if catalogue is None or field not in catalogue.texts:
        return line_texts
    texts = catalogue.texts[field]
    catalogue_texts = item.with_values(
        [texts[row][: limits.MAX_TEXT_LENGTH] for row in catalogue.find_rows(item.texts)]
    )
    return catalogue_texts.replace_rows(catalogue_texts.find_empty_rows(), line_texts)


def drop_unused_items(items: ItemFields, codes: Codes) -> tuple[list[str], list[str], Codes]:
    """Return the items and names that `codes` refer to, and `codes` renumbered into them."""
    is_used = find_used_codes(codes, len(items.items))
    if is_used.all():
        return items.items, items.names, codes
    used_codes = np.flatnonzero(is_used).tolist()
    renumbered = (np.cumsum(is_used, dtype=np.int32) - np.int32(1)).take(codes)
    return (
        [items.items[code] for code in used_codes],
        [items.names[code] for code in used_codes],
        renumbered,
    )


def apply_catalogue(
    result: ReadResult, settings: CatalogueSettings, catalogue: ItemCatalogue | None
) -> ReadResult:
    """Apply names, categories and exclusions to a `result` that states its own utilities."""
    batch = result.batch
    frame = pl.DataFrame({"item": batch.items, "name": batch.names}, {"item": str, "name": str})
    table = InputTable(RawRows(frame, np.arange(frame.height)))
    fields = resolve_items(table, {"name": "name"}, table.get_column("item"), settings, catalogue)
    is_sold = np.ones(len(batch.item), np.bool_)
    if fields.is_excluded is not None:
        is_sold = ~fields.is_excluded[batch.item]
    items, names, item_codes = drop_unused_items(fields, fields.item[batch.item[is_sold]])
    batch = replace(
        batch,
        items=items,
        names=names,
        offsets=np.append(0, np.cumsum(is_sold))[batch.offsets],
        item=item_codes,
        quantity=batch.quantity[is_sold],
        utility=batch.utility[is_sold],
        unit_price=None if fields.are_categories else take_prices(batch.unit_price, is_sold),
    )

    def get_source_columns() -> SourceColumns:
        columns = result.get_source_columns()
        return replace(columns, cost=None if columns.cost is None else columns.cost[is_sold])

    return replace(result, batch=batch, get_source_columns=get_source_columns)
