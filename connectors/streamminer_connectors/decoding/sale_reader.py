"""Read the flat sales of a live feed with cached table readers.

Sales are grouped by their columns. A group's mapping depends only on those columns and the feed's
schema, so no message affects how another is decoded.
"""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import asdict

from streamminer.model.read_result import ReadResult
from streamminer_connectors.decoding.extraction import FlatSale, SaleExtractor
from streamminer_connectors.decoding.flattening import get_mapped_paths, get_path_role
from streamminer_connectors.decoding.inferred_schema import InferredSchema
from streamminer_connectors.decoding.row_builder import (
    SaleColumns,
    TableReaderFactory,
    build_rows,
    collect_columns,
    get_sale_columns,
)
from streamminer_connectors.inference.table_reader import TableReader
from streamminer_connectors.tables.column_names import COST_ROLES
from streamminer_connectors.tables.row_errors import quote_text

_MAX_CACHED_READERS = 256


class GroupKey(NamedTuple):
    columns: SaleColumns
    lines_path: str | None
    preset_name: str
    is_cdc: bool


class SaleReader:
    """The state that tiers 2 and 3 share for one `schema`: an extractor and table readers."""

    def __init__(self, factory: TableReaderFactory, schema: InferredSchema) -> None:
        self.settings = factory.settings
        self.schema = schema
        self.extractor = SaleExtractor(factory.settings, schema)
        self._factory = factory
        self._readers: dict[GroupKey, tuple[TableReader, SaleColumns]] = {}

    def read_sales(self, sales: Sequence[FlatSale]) -> list[ReadResult]:
        """Return one result for each group of `sales` with the same columns."""
        groups: dict[GroupKey, list[FlatSale]] = {}
        for sale in sales:
            groups.setdefault(self.get_group_key(sale), []).append(sale)
        results = []
        for group in groups.values():
            reader, columns = self.get_table_reader(group[0])
            if group[0].preset:
                present = collect_columns(group)
                columns = SaleColumns(present.basket | columns.basket, present.line | columns.line)
            results.append(reader.read_rows("message", build_rows(group, columns, self.settings)))
        return results

    def get_table_reader(self, sale: FlatSale) -> tuple[TableReader, SaleColumns]:
        """Return the reader for the group of `sale`, and the columns that it expects."""
        key = self.get_group_key(sale)
        if key not in self._readers:
            if len(self._readers) >= _MAX_CACHED_READERS:
                self._readers.clear()
            columns = self._align_with_schema(key.columns)
            paths = columns.basket | columns.line
            fixed_fields = self.schema.identity_fields | {
                field: value
                for field, value in self.schema.overrides.items()
                if paths.issuperset(get_mapped_paths({field: value}))
            }
            reader = self._factory.create_reader(sale, columns, fixed_fields, is_live=True)
            self._readers[key] = reader, columns
        return self._readers[key]

    def get_group_key(self, sale: FlatSale) -> GroupKey:
        """A deletion or an empty basket has too few columns, so it takes those of the schema."""
        schema = self.schema
        if sale.preset:
            columns = SaleColumns(frozenset(), frozenset())
        elif sale.is_deleted:
            columns = SaleColumns(frozenset(schema.basket_columns), frozenset(schema.line_columns))
        elif schema.lines_path and not sale.line_rows:
            columns = SaleColumns(frozenset(sale.basket_row), frozenset(schema.line_columns))
        else:
            columns = get_sale_columns(sale)
        preset_name = sale.preset.name if sale.preset else ""
        return GroupKey(columns, sale.lines_path, preset_name, sale.is_cdc)

    def _align_with_schema(self, columns: SaleColumns) -> SaleColumns:
        """Add the columns that the schema requires, and drop costs if it measures revenue."""
        schema = self.schema

        def select_costs(*paths: str) -> set[str]:
            return {path for path in paths if get_path_role(path, schema.lines_path) in COST_ROLES}

        sample_paths = {*schema.basket_columns, *schema.line_columns}
        cost_paths = select_costs(*columns.basket, *columns.line)
        required = {
            *get_mapped_paths(schema.identity_fields),
            *get_mapped_paths(asdict(self.settings.fields)),
        }
        if schema.measure == "profit" and not cost_paths:
            required |= select_costs(*sample_paths)
        dropped = cost_paths - sample_paths if schema.measure == "revenue" else set()
        if dropped:
            note = (
                f"Some messages have {quote_text(min(dropped))}, but the feed's sample had no "
                "usable costs, so revenue is mined. To mine profit, set fields.cost or "
                "fields.cost_amount, with a new state."
            )
            self.extractor.notes[note] = None
        prefix_length = len(f"{schema.lines_path}.")
        basket = required.intersection(schema.basket_columns)
        line = {
            path
            for path in schema.line_columns
            if path in required or path[prefix_length:] in required
        }
        return SaleColumns((columns.basket | basket) - dropped, (columns.line | line) - dropped)
