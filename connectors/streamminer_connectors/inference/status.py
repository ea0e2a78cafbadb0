"""Inference of `fields.void` and `fields.refund` from status columns."""

import numpy as np

from streamminer_connectors.inference.mapping_builder import MappingBuilder, MappingProblem
from streamminer_connectors.tables.column_names import get_pattern, normalise_name
from streamminer_connectors.tables.row_errors import quote_text
from streamminer_connectors.tables.table import matches_keyword


def infer_status_fields(builder: MappingBuilder) -> None:
    status_columns = builder.list_candidates("kind") + _find_unnamed_status_columns(builder)
    if builder.is_unset("void"):
        markers = _find_markers(builder, "void", {name: ["<void>"] for name in status_columns})
        markers = {
            name: values
            for name, values in markers.items()
            if not _marks_reversals(builder, {name: values})
        }
        for name in builder.list_candidates("kind") if builder.profile else ():
            if non_item_values := _list_non_item_values(builder, name):
                markers[name] = markers.get(name, []) + non_item_values
        builder.set_field("void", markers)
    if builder.is_unset("refund"):
        keywords = {name: _list_refund_keywords(builder, name) for name in status_columns}
        builder.set_field(
            "refund", _find_markers(builder, "refund", keywords) | _find_unsigned_returns(builder)
        )


def _find_unnamed_status_columns(builder: MappingBuilder) -> list[str]:
    """Return the unclassified columns with values such as "Sale" or "Return"."""
    status_columns = []
    for name in builder.list_unclassified_columns() if builder.profile else ():
        texts = builder.table.preview_values(name)
        sale_values = [
            text for text in texts if get_pattern("sale").fullmatch(normalise_name(text))
        ]
        reversal_values = [
            text
            for text in texts
            if matches_keyword("<refund>", text) or matches_keyword("<void>", text)
        ]
        if len(texts) <= 8 and (sale_values or 0 < len(reversal_values) == len(texts)):
            status_columns.append(name)
    return status_columns


def _list_refund_keywords(builder: MappingBuilder, name: str) -> list[str]:
    """An event "refunded" is a refund, whereas a status "refunded" describes the original sale."""
    is_event = name in builder.roles and not get_pattern("status").search(normalise_name(name))
    return ["<refund>", "<refund event>"] if is_event else ["<refund>"]


def _list_distinct_values(builder: MappingBuilder, name: str) -> list[str]:
    return sorted(builder.table.get_column(name).values.unique().head(100))


def _find_markers(
    builder: MappingBuilder, role: str, keywords_by_column: dict[str, list[str]]
) -> dict[str, list[str]]:
    """Return the marker values that a file has, or for a live feed the keywords themselves."""
    markers = {name: ["true"] for name in builder.list_candidates(role)}
    for name, keywords in keywords_by_column.items():
        if builder.profile is None:
            markers[name] = keywords
        elif matches := [
            value
            for value in _list_distinct_values(builder, name)
            if any(matches_keyword(keyword, value) for keyword in keywords)
        ]:
            markers[name] = matches
    return markers


def _list_non_item_values(builder: MappingBuilder, name: str) -> list[str]:
    """Return the row types in `name` that are not items: payments, and a receipt's header row."""
    values = {normalise_name(text): text for text in _list_distinct_values(builder, name) if text}
    if not any(get_pattern("sold").fullmatch(kind) for kind in values):
        return []
    header_kinds = [kind for kind in values if f"{kind}line" in values]
    return [
        value
        for kind, value in values.items()
        if kind in header_kinds or get_pattern("unsold").fullmatch(kind)
    ]


def _find_unsigned_returns(builder: MappingBuilder) -> dict[str, list[str]]:
    """Return refund markers for a file in which a return has a negative quantity only."""
    quantity, amount = builder.get_column_name("quantity"), builder.get_column_name("amount")
    if not (builder.profile and quantity and amount):
        return {}
    if not builder.table.coalesce_columns(quantity).values.str.contains(r"[-(]").any():
        return {}
    profile = builder.profile.profile_all_rows()
    quantities, amounts = profile.get_numbers(quantity), profile.get_numbers(amount)
    returns = amounts[quantities < 0]
    if 2 * len(returns) > len(amounts):
        message = (
            f"most of {quote_text(quantity)} is negative; if those are sales, put - before its name"
        )
        builder.problems += [MappingProblem(message, "quantity", f"-{quantity}")] * bool(
            (returns > 0).any()
        )
    elif (returns > 0).any() and not (returns < 0).any():
        builder.notes.append(f"Where {quote_text(quantity)} is negative, so is the money.")
        return {quantity: ["-*", "*-", "(*"]}
    return {}


def _marks_reversals(builder: MappingBuilder, markers: dict[str, list[str]]) -> bool:
    """Return whether `markers` match negative rows, which cancel a sale and so must be counted."""
    amount_name = builder.get_column_name("amount") or builder.get_column_name("price")
    is_marked = builder.table.find_marked_rows(markers) if builder.profile and amount_name else None
    if is_marked is None or not is_marked.any() or not builder.profile:
        return False
    signs = np.minimum(
        *map(
            builder.profile.profile_all_rows().get_numbers,
            (amount_name, builder.get_column_name("quantity")),
        )
    )
    return bool((signs[is_marked] < 0).mean() > 0.3)
