"""Infer a feed's schema from a sample of its sales, by the same rules as a file's mapping."""

from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import asdict, replace

from streamminer.model.batch import Rejection
from streamminer_connectors.decoding.extraction import FlatSale
from streamminer_connectors.decoding.flattening import get_mapped_paths, get_path_role
from streamminer_connectors.decoding.id_inference import infer_ids
from streamminer_connectors.decoding.inferred_schema import InferredSchema
from streamminer_connectors.decoding.key_tracker import FIELD_BY_KEY_ROLE
from streamminer_connectors.decoding.row_builder import (
    SaleColumns,
    TableReaderFactory,
    build_rows,
    collect_columns,
    get_sale_columns,
)
from streamminer_connectors.decoding.vendors import get_vendor
from streamminer_connectors.inference.cost import COST_FIELDS
from streamminer_connectors.inference.mapping import find_unknown_columns
from streamminer_connectors.inference.mapping_builder import MappingProblem
from streamminer_connectors.inference.table_reader import UNMAPPED_FIELDS, describe_unmapped_fields
from streamminer_connectors.tables.column_names import COST_ROLES, get_role
from streamminer_connectors.tables.table import InputTable, list_parts

_IDENTITY_FIELDS = ("basket", "time", "stream", "item", "line")
_REQUIRED_IF_CONFIGURED = (
    "basket",
    "time",
    "stream",
    "item",
    "quantity",
    "cost",
    "cost_amount",
    "profit",
)
"""Fields whose absence from a whole sample is more likely a mistake in the settings."""
_AMOUNT_FIELDS = ("price", "amount", *COST_FIELDS)
_ADJUSTMENT_FIELDS = (
    *("quantity", "discount", "discount_percent", "discount_fraction", "order_discount"),
    *("tax", "tax_percent", "minor_units"),
)
_TIME_HINT = (
    'to its path ("$timestamp", the time of the Kafka record, will do only if sales are sent as '
    "they happen, and never backfilled)"
)
_MIN_COLUMN_FREQUENCY = 0.1
"""A column in a smaller share of the sample is read by name, in the messages that have it."""
_MIN_LINE_FIELDS = 3
"""A flat message with fewer recognised fields, such as a heartbeat, is no evidence."""


class SchemaInferenceResult(NamedTuple):
    """A schema, or else a rejection for each message of the sample."""

    schema: InferredSchema | None
    rejections: Sequence[Rejection] = ()
    notes: Sequence[str] = ()


def infer_message_schema(
    sales: Sequence[FlatSale], factory: TableReaderFactory
) -> SchemaInferenceResult:
    """Infer the schema of the most frequent shape in `sales`."""
    sales = [
        sale for sale in sales if (sale.line_rows or not sale.lines_path) and not sale.is_deleted
    ]
    candidates = [sale for sale in sales if _has_item(sale)] or sales
    if not candidates:
        return SchemaInferenceResult(None)
    # A vendor's orders decide, rather than its refunds.
    candidates = [
        sale for sale in candidates if not (sale.preset and "within" in sale.preset.message)
    ] or candidates
    sample = _select_majority(
        candidates, lambda sale: (get_vendor(sale.preset), sale.lines_path, sale.is_cdc)
    )
    sample = _select_majority(sample, _get_key_columns)
    result = _infer_from_sample(sample, factory)
    similar_sales = sample if result.schema else _select_majority(sample, get_sale_columns)
    if len(similar_sales) < len(sample):
        # Producers may spell one field in two ways. The others' messages are then read by name.
        retry_result = _infer_from_sample(similar_sales, factory)
        is_one_record = len(similar_sales) == 1 and len(sample) > 2
        result = retry_result if retry_result.schema and not is_one_record else result
    if result.schema or not result.rejections:
        return result
    by_index = {rejection.source_index: rejection for rejection in reversed(result.rejections)}
    rejections = [
        _add_time_hint(by_index.get(index, result.rejections[0]))._replace(
            source_index=index, is_partial=False, row_count=1
        )
        for index in dict.fromkeys(sale.source_index for sale in sales)
    ]
    return SchemaInferenceResult(None, rejections)


def _has_item(sale: FlatSale) -> bool:
    roles = {"item", "product", "name", "code"}
    return bool(sale.lines_path) or (
        len(sale.basket_row) >= _MIN_LINE_FIELDS
        and not roles.isdisjoint(map(get_role, sale.basket_row))
    )


def _select_majority(
    sales: Sequence[FlatSale], get_key: Callable[[FlatSale], Hashable]
) -> list[FlatSale]:
    keys = list(map(get_key, sales))
    [(most_frequent, _)] = Counter(keys).most_common(1)
    return [sale for sale, key in zip(sales, keys, strict=True) if key == most_frequent]


def _get_key_columns(sale: FlatSale) -> frozenset[str]:
    if sale.preset:
        return frozenset()
    return frozenset(
        name
        for name, value in sale.basket_row.items()
        if get_role(name) in FIELD_BY_KEY_ROLE and value != ""
    )


def _infer_from_sample(
    sample: Sequence[FlatSale], factory: TableReaderFactory
) -> SchemaInferenceResult:
    first_sale, all_columns = sample[0], collect_columns(sample)
    configured_paths = get_mapped_paths(asdict(factory.settings.fields))
    frequencies = Counter(
        name for sale in sample for name in {*sale.basket_row}.union(*sale.line_rows)
    )
    unconfigured_roles = {
        name: get_path_role(name, first_sale.lines_path)
        for name in frequencies
        if not first_sale.preset
        and configured_paths.keys().isdisjoint(
            (name, name.removeprefix(f"{first_sale.lines_path}."))
        )
    }
    cost_paths = {name for name, role in unconfigured_roles.items() if role in COST_ROLES}
    count_with_cost = sum(
        any(not cost_paths.isdisjoint(row) for row in (sale.basket_row, *sale.line_rows))
        for sale in sample
    )
    ignored_paths = {
        name
        for name in unconfigured_roles
        if frequencies[name] < _MIN_COLUMN_FREQUENCY * len(sample)
    } - cost_paths
    ignored_paths |= cost_paths if 2 * count_with_cost < len(sample) else set()
    # A discount may be rare and still be evidence, unless it makes the mapping ambiguous.
    discount_paths = {
        name for name in ignored_paths if "discount" in (unconfigured_roles[name] or "")
    }
    result = _infer_from_columns(
        sample, _remove_columns(all_columns, ignored_paths - discount_paths), factory
    )
    if discount_paths and not result.schema:
        result = _infer_from_columns(sample, _remove_columns(all_columns, ignored_paths), factory)
    if (schema := result.schema) is None:
        return result
    uses_costs = schema.measure == "profit" and cost_paths.isdisjoint(ignored_paths)
    basket_columns, line_columns = _remove_columns(all_columns, set() if uses_costs else cost_paths)
    schema = replace(
        schema,
        basket_columns=tuple(sorted(basket_columns)),
        line_columns=tuple(sorted(line_columns)),
    )
    return result._replace(schema=schema)


def _remove_columns(columns: SaleColumns, names: set[str]) -> SaleColumns:
    return SaleColumns(columns.basket - names, columns.line - names)


def _infer_from_columns(
    sample: Sequence[FlatSale], columns: SaleColumns, factory: TableReaderFactory
) -> SchemaInferenceResult:
    settings = factory.settings
    first_sale, rows = sample[0], build_rows(sample, columns, settings)
    required_fields = {field: getattr(settings.fields, field) for field in _REQUIRED_IF_CONFIGURED}
    if problems := find_unknown_columns(InputTable(rows), required_fields):
        cause = "; ".join(problem.message for problem in problems)
        return _reject_sample(first_sale, cause, "unknown_columns")

    identity_fields: dict[str, Any] = {}
    overrides: dict[str, Any] = {}
    notes: list[str] = []
    if not first_sale.preset:
        inferred_mapping = factory.create_reader(first_sale, columns).infer_mapping(rows)
        if inferred_mapping.problems:
            cause = "; ".join(map(_describe_problem, inferred_mapping.problems))
            return _reject_sample(first_sale, cause, "ambiguous_fields")
        mapping = inferred_mapping.fields | (
            {} if first_sale.is_cdc else infer_ids(rows, inferred_mapping.fields, True)
        )
        identity_fields = {
            field: mapping[field] for field in _IDENTITY_FIELDS if mapping.get(field)
        }
        other_fields = {field: value for field, value in identity_fields.items() if field != "item"}
        reader = factory.create_reader(first_sale, columns, other_fields, is_live=True)
        by_name = reader.read_rows("message", rows).fields
        if str(by_name.get("item")).startswith(f"{identity_fields['item']} | "):
            identity_fields["item"] = by_name["item"]  # A later line may have a name and no code.
        overrides = _find_overrides(mapping, by_name, InputTable(rows))
        notes = list(inferred_mapping.notes)

    reader = factory.create_reader(first_sale, columns, identity_fields | overrides, is_live=True)
    read_result = reader.read_rows("message", rows)
    batch = read_result.batch
    failed_indices = [
        rejection.source_index for rejection in read_result.rejections if not rejection.is_partial
    ]
    if not np.setdiff1d(batch.source_index[np.diff(batch.offsets) > 0], failed_indices).size:
        return SchemaInferenceResult(None, list(read_result.rejections))
    schema = InferredSchema(
        vendor=get_vendor(first_sale.preset),
        lines_path=first_sale.lines_path,
        is_cdc=first_sale.is_cdc,
        measure=batch.measure,
        unique_id=batch.unique_id,
        identity_fields={
            field: read_result.fields[field]
            for field in _IDENTITY_FIELDS
            if read_result.fields.get(field)
        },
        overrides=overrides,
        fields=dict(read_result.fields),
    )
    return SchemaInferenceResult(schema, (), notes)


def _reject_sample(first_sale: FlatSale, cause: str, code: str) -> SchemaInferenceResult:
    return SchemaInferenceResult(None, [Rejection(first_sale.source_index, cause, code=code)])


def _find_overrides(
    by_value: Mapping[str, Any], by_name: Mapping[str, Any], table: InputTable
) -> dict[str, Any]:
    """Return the numeric fields for which the sample's values contradict the names.

    The other fields stay open, so that a discount that first occurs later is still recognised.
    """
    has_same_base = all(by_value.get(field) == by_name.get(field) for field in ("price", "amount"))
    overrides = {
        field: by_value[field]
        for field in _AMOUNT_FIELDS + _ADJUSTMENT_FIELDS
        if by_value.get(field) and not (has_same_base and by_value[field] == by_name.get(field))
    }
    for field in _ADJUSTMENT_FIELDS:
        unused_columns = [] if by_value.get(field) else list_parts(by_name.get(field))
        if any(
            table.coalesce_columns(name).values.str.contains("[1-9]").any()
            for name in unused_columns
        ):
            overrides[field] = False
    if any(map(by_name.get, COST_FIELDS)) and not any(map(by_value.get, COST_FIELDS)):
        # The cost column is zero, or equals what the customer paid.
        overrides |= dict.fromkeys(COST_FIELDS, False)
    return overrides


def _describe_problem(problem: MappingProblem) -> str:
    """Return the message of `problem` with an instruction, unless it already has one."""
    if problem.has_instruction:
        return problem.message
    return describe_unmapped_fields({problem.field: problem.message}, {"time": _TIME_HINT})


def _add_time_hint(rejection: Rejection) -> Rejection:
    if rejection.code != UNMAPPED_FIELDS:
        return rejection
    cause = describe_unmapped_fields(rejection.parameters, {"time": _TIME_HINT})
    return rejection._replace(cause=cause)
