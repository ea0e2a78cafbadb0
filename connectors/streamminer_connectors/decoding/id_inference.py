"""Infer the id columns that deduplicate resent messages, from the values of a sample."""

import re
from collections.abc import Mapping
from typing import Any

import polars as pl

from streamminer_connectors.decoding.flattening import EVENT_ID_COLUMN, get_mapped_paths, is_id_name
from streamminer_connectors.inference.table_reader import TableReader
from streamminer_connectors.tables.column_names import get_role, normalise_name
from streamminer_connectors.tables.table import InputTable, RawRows

_GENERIC_ID_NAME = re.compile(
    r"(entity|increment|event|message|msg|record|unique|external|confirmation)?"
    r"(id|uuid|guid|code|ref|reference|number|no)"
)
"""Names that need no large sample to rule out the id of a cashier or a device."""
_MIN_DISTINCT_IDS = 20
_MIN_AGREEMENT = 0.9


def infer_ids(rows: RawRows, mapping: Mapping[str, Any], is_live: bool) -> dict[str, str]:
    """Return the field `basket` or `line`, if `mapping` leaves it open and a column fits."""
    table = InputTable(rows)
    field = "basket" if table.is_nested else "line"
    if field in mapping or not all(mapping.get(key) for key in ("time", "item")):
        return {}
    mapped_paths = get_mapped_paths(mapping)
    names = [
        name
        for name in (table.basket_names if table.is_nested else table.names)
        if name not in mapped_paths and table.get_column(name, per_line=False).values.ne("").any()
    ]
    if table.is_nested:
        name = _find_basket_id(table, names, mapping)
    else:
        name = _find_line_id(table, names, mapping, is_live)
    return {field: name} if name else {}


def infer_file_ids(reader: TableReader, rows: RawRows) -> dict[str, str]:
    """As `infer_ids`, for a whole file. Without a candidate column, skip the inference."""
    if rows.baskets is None:
        has_candidate = any(map(_may_be_line_id, rows.lines.columns))
    else:
        has_candidate = any(map(_may_be_basket_id, rows.baskets.columns))
    return infer_ids(rows, reader.infer_mapping(rows).fields, False) if has_candidate else {}


def _may_be_basket_id(name: str) -> bool:
    return get_role(name) in (None, "code") and is_id_name(name)


def _may_be_line_id(name: str) -> bool:
    """Exclude `pos_id`, which more often names a point-of-sale terminal than a position."""
    if get_role(name) == "line":
        return not re.search(r"pos(id|no|number)$", normalise_name(name))
    return get_role(name) in (None, "id") and _has_generic_id_name(name)


def _has_generic_id_name(name: str) -> bool:
    return name == EVENT_ID_COLUMN or bool(
        _GENERIC_ID_NAME.fullmatch(normalise_name(name.rpartition(".")[2]))
    )


def _count_distinct(table: InputTable, *fields: Any, extra: list[Any] | None = None) -> int:
    """Count the distinct combinations of `fields`, and of the arrays in `extra`."""
    columns = [
        table.join_parts(field, per_line=False).deduplicate_values().codes for field in fields
    ]
    return pl.DataFrame([*columns, *(extra or ())], orient="col").n_unique()


def _find_basket_id(table: InputTable, names: list[str], mapping: Mapping[str, Any]) -> str | None:
    """A basket id has one time, and different sales have different ids."""
    time, stream = mapping["time"], mapping.get("stream")
    sale_count = _count_distinct(table, stream, time, mapping["item"])
    counts = {
        name: _count_distinct(table, stream, name) for name in names if _may_be_basket_id(name)
    }
    candidates = [
        name
        for name, count in counts.items()
        if (_has_generic_id_name(name) or count >= _MIN_DISTINCT_IDS)
        and count >= _MIN_AGREEMENT * max(sale_count, _count_distinct(table, stream, name, time))
    ]
    # The versions of one order share its id but not their event ids.
    return min(candidates, key=lambda name: (counts[name], name == EVENT_ID_COLUMN), default=None)


def _find_line_id(
    table: InputTable, names: list[str], mapping: Mapping[str, Any], is_live: bool
) -> str | None:
    """Within a basket a line id has one item. A generic id also belongs to one basket."""
    stream, basket = mapping.get("stream"), mapping.get("basket")
    for name in sorted(filter(_may_be_line_id, names), key=lambda name: get_role(name) != "line"):
        key = (stream, basket, mapping["time"], name)
        count = _count_distinct(table, *key)
        distinct_count = count if get_role(name) == "line" else _count_distinct(table, stream, name)
        if distinct_count < _MIN_AGREEMENT * _count_distinct(table, *key, mapping["item"]):
            continue
        # A file keeps only the last row of an id, so a refund must not reuse its sale's id.
        if is_live or not _has_refund_with_sale_id(table, mapping, (stream, basket, name)):
            return name
    return None


def _has_refund_with_sale_id(table: InputTable, mapping: Mapping[str, Any], key: Any) -> bool:
    columns = [table.join_parts(mapping.get(field)) for field in ("quantity", "price", "amount")]
    signs = [
        column.expand_to_rows(column.values.str.contains("^[-(]").to_numpy()) for column in columns
    ]
    if (refunds := table.find_marked_rows(mapping.get("refund"))) is not None:
        signs.append(refunds)
    return _count_distinct(table, *key, extra=signs) > _count_distinct(table, *key)
