"""Convert flat sales to the rows and the default fields that the table reader takes."""

from collections.abc import Collection, Mapping, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from msgspec.structs import replace

from streamminer.model.batch import Rejection
from streamminer.model.hashing import hash_texts
from streamminer.model.settings import Settings
from streamminer_connectors.decoding.cdc import PRIMARY_KEY_COLUMN
from streamminer_connectors.decoding.extraction import EVENT_TIME_COLUMN, FlatSale
from streamminer_connectors.decoding.flattening import build_frame_from_rows
from streamminer_connectors.inference.table_reader import TableReader
from streamminer_connectors.tables.catalogue import TableFileReader
from streamminer_connectors.tables.column_names import get_role
from streamminer_connectors.tables.table import RawRows

_CANONICAL_LINE_KEYS = ("item", "name", "quantity", "price", "amount", "cost", "cost_amount")


class SaleColumns(NamedTuple):
    """The column paths of some sales, at basket level and at line level."""

    basket: frozenset[str]
    line: frozenset[str]


def get_sale_columns(sale: FlatSale) -> SaleColumns:
    return SaleColumns(frozenset(sale.basket_row), frozenset(chain.from_iterable(sale.line_rows)))


def collect_columns(sales: Sequence[FlatSale]) -> SaleColumns:
    basket_columns = frozenset(chain.from_iterable(sale.basket_row for sale in sales))
    return SaleColumns(
        basket_columns, frozenset(name for sale in sales for row in sale.line_rows for name in row)
    )


class TableReaderFactory(NamedTuple):
    """Creates the table readers for one feed or one file."""

    settings: Settings
    read_table: TableFileReader | None = None
    """Reads the file `catalogue.file`."""
    locale_hints: dict[str, str] | None = None

    def create_reader(
        self,
        sale: FlatSale,
        columns: SaleColumns,
        fixed_fields: Mapping[str, Any] = {},
        *,
        is_live: bool = False,
        uses_locale_hints: bool = False,
    ) -> TableReader:
        """Return a reader for sales with the shape of `sale`. It does not infer `fixed_fields`."""
        settings = self.settings
        if sale.is_cdc and settings.fields.unique_id is None:
            settings = replace(settings, fields=replace(settings.fields, unique_id=True))
        defaults = {} if sale.preset else {**_get_implied_fields(sale, columns), **fixed_fields}
        locale_hints = self.locale_hints if uses_locale_hints else None
        return TableReader(settings, is_live, sale.preset, defaults, locale_hints, self.read_table)


def _get_implied_fields(sale: FlatSale, columns: SaleColumns) -> dict[str, Any]:
    """Return the fields that the message's shape determines. `[fields]` overrides them."""
    fields: dict[str, Any] = {}
    if sale.lines_path == "lines" and "lines.item" in columns.line and "time" in columns.basket:
        fields = {
            key: f"lines.{key}" for key in _CANONICAL_LINE_KEYS if f"lines.{key}" in columns.line
        }
        fields |= {"basket": "id"} if "id" in columns.basket else {}
    if EVENT_TIME_COLUMN in columns.basket:
        fields["time"] = EVENT_TIME_COLUMN
    if sale.lines_path and PRIMARY_KEY_COLUMN in columns.basket:
        fields["basket"] = PRIMARY_KEY_COLUMN
    elif PRIMARY_KEY_COLUMN in columns.basket:
        # The primary key identifies the line, so a single basket key is unambiguous.
        basket_keys = [name for name in columns.basket if get_role(name) == "basket"]
        if len(basket_keys) == 1 and "till" not in map(get_role, columns.basket):
            fields["basket"] = basket_keys[0]
    return fields


def build_rows(sales: Sequence[FlatSale], columns: SaleColumns, settings: Settings) -> RawRows:
    """Return the rows of `sales`, which must all have the same `lines_path`."""
    lines_path, uses_decimal_comma = sales[0].lines_path, settings.fields.decimal == ","
    baskets = build_frame_from_rows(
        [sale.basket_row for sale in sales], sorted(columns.basket), None, uses_decimal_comma
    )
    source_index = np.array([sale.source_index for sale in sales], np.int64)
    is_deleted = np.array([sale.is_deleted for sale in sales], np.bool_)
    if lines_path is None:
        uses_primary_key = sales[0].is_cdc and not settings.fields.line
        keys = (
            hash_texts([sale.basket_row.get(PRIMARY_KEY_COLUMN, "") for sale in sales])
            if uses_primary_key
            else None
        )
        return RawRows(
            baskets, source_index, is_removed=is_deleted, line_id=keys, prefers_decimal_point=True
        )
    lines = build_frame_from_rows(
        [row for sale in sales for row in sale.line_rows],
        sorted(columns.line),
        lines_path,
        uses_decimal_comma,
    )
    offsets = np.cumsum([0, *(len(sale.line_rows) for sale in sales)], dtype=np.int64)
    return RawRows(
        lines,
        source_index,
        baskets,
        offsets,
        lines_path,
        is_removed=is_deleted,
        prefers_decimal_point=True,
    )


def concat_sale_rows(parts: Sequence[RawRows], rejections: Collection[Rejection]) -> RawRows:
    """Concatenate `parts`. A column that a part lacks is null in its rows."""
    first = parts[0]
    baskets = offsets = line_id = None
    if first.baskets is not None:
        baskets = pl.concat(
            [part.baskets for part in parts if part.baskets is not None], how="diagonal"
        )
        counts = [np.diff(part.offsets) for part in parts if part.offsets is not None]
        offsets = np.cumsum(np.concatenate([[0], *counts]))
    if first.line_id is not None:
        line_id = np.concatenate([part.line_id for part in parts if part.line_id is not None])
    return RawRows(
        pl.concat([part.lines for part in parts], how="diagonal"),
        np.concatenate([part.source_index for part in parts]),
        baskets,
        offsets,
        first.prefix,
        is_removed=np.concatenate(
            [part.is_removed for part in parts if part.is_removed is not None]
        ),
        line_id=line_id,
        prefers_decimal_point=True,
        rejections=list(rejections),
    )
