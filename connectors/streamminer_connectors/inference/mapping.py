"""Inference of a table's mapping. User fields override a preset's, which override inference."""

import difflib
import shlex
from collections.abc import Mapping, Sequence, Set
from typing import Any

import msgspec

from streamminer.model.errors import InputError
from streamminer.model.settings.input import FieldSettings
from streamminer_connectors.inference.amount import (
    check_for_unnamed_quantity,
    infer_amounts,
    infer_quantity,
)
from streamminer_connectors.inference.basket import infer_basket, infer_stream
from streamminer_connectors.inference.cost import COST_FIELDS, infer_costs
from streamminer_connectors.inference.discount_tax import DISCOUNT_FIELDS
from streamminer_connectors.inference.item import infer_item, infer_name
from streamminer_connectors.inference.mapping_builder import (
    FieldMapping,
    MappingBuilder,
    MappingProblem,
)
from streamminer_connectors.inference.scoring import verify_suggestions
from streamminer_connectors.inference.status import infer_status_fields
from streamminer_connectors.inference.timestamp import infer_time
from streamminer_connectors.inference.toml import format_toml
from streamminer_connectors.inference.value_profile import ValueProfile
from streamminer_connectors.tables.row_errors import quote_text
from streamminer_connectors.tables.table import (
    InputTable,
    list_field_columns,
    list_parts,
    sort_fields,
)

# Setting one field of a group discards the preset's values for the others.
_EXCLUSIVE_FIELD_GROUPS = (
    {"price", "amount"},
    set(COST_FIELDS),
    {*DISCOUNT_FIELDS, "order_amount"},
    {"tax", "tax_percent", "order_tax"},
)

_PRICE_ALTERNATIVES = (
    "; take prices from a list of items with catalogue.file, or mine units sold with "
    "fields.measure=units"
)


class MappingError(InputError):
    """A file's fields cannot be inferred. `suggestion` ends with a mapping to edit."""

    def __init__(self, summary: str, suggestion: str = "") -> None:
        super().__init__(f"{summary}\n{suggestion}" if suggestion else summary)
        self.suggestion = suggestion


def get_configured_fields(fields: FieldSettings) -> dict[str, Any]:
    return {
        key: value for key, value in msgspec.structs.asdict(fields).items() if value is not None
    }


def merge_preset_fields(
    user_fields: Mapping[str, Any], preset_fields: Mapping[str, Any], table: InputTable | None
) -> dict[str, Any]:
    """Return `user_fields`, and the `preset_fields` that they do not displace and `table` has."""
    changed = {field for field, value in user_fields.items() if value != preset_fields.get(field)}
    displaced = {field for group in _EXCLUSIVE_FIELD_GROUPS if group & changed for field in group}
    if "amount" in changed and user_fields["amount"]:  # A configured amount is net.
        displaced |= {*DISCOUNT_FIELDS, "order_amount", "order_tax", "tax", "tax_percent"}
    if "basket" in changed:
        displaced.add("unique_id")
    retained: dict[str, Any] = {}
    for field, value in preset_fields.items():
        parts = list_field_columns(field, value)
        if field in displaced:
            continue
        if table is None or not parts:
            retained[field] = value
        elif present := [part for part in parts if table.has_column(part)]:
            if isinstance(value, dict):
                retained[field] = {part: value[part] for part in present}
            elif present[0] == parts[0] or field in ("basket", "item", "name", "stream"):
                alternatives = [
                    " | ".join(filter(table.has_column, table.split_alternatives(part)))
                    for part in present
                ]
                retained[field] = alternatives if len(alternatives) > 1 else alternatives[0]
    return retained | dict(user_fields)


def find_unknown_columns(table: InputTable, user_fields: Mapping[str, Any]) -> list[MappingProblem]:
    """Return a problem for each column that `user_fields` names and `table` lacks."""
    problems = []
    for field, value in user_fields.items():
        for part in list_field_columns(field, value):
            if not table.has_column(part):
                close_matches = difflib.get_close_matches(part, table.names, 1)
                hint = f" (the nearest is {quote_text(close_matches[0])})" if close_matches else ""
                message = f"fields.{field} is {quote_text(part)}, but there is no such column{hint}"
                problems.append(
                    MappingProblem(message, field, close_matches[0] if close_matches else None)
                )
    return problems


def infer_fields(
    table: InputTable,
    configured_fields: Mapping[str, Any],
    profile: ValueProfile | None,
    has_preset: bool,
    catalogue_fields: Set[str],
) -> FieldMapping:
    """Infer the fields that `configured_fields` leaves unset.

    Parameters
    ----------
    profile
        The values to test candidates against. With None, only names are used.
    has_preset
        Whether `configured_fields` includes a preset. Only costs, and required fields whose columns
        are missing, are then inferred.
    catalogue_fields
        Which of "cost", "price" and "profit" the catalogue has.
    """
    builder = MappingBuilder(table, configured_fields, profile)
    if not (has_preset and all(map(builder.get_column_name, ("basket", "time", "item")))):
        _infer_text_fields(builder)
    counts_units = builder.mapping.get("measure") == "units"
    if counts_units:
        for field in set().union(
            *_EXCLUSIVE_FIELD_GROUPS, ["minor_units", "currency", "tax_added", "unplaced"]
        ):
            builder.mapping.pop(field, None)
        infer_quantity(builder)
    elif not (
        has_preset and (builder.get_column_name("amount") or builder.get_column_name("price"))
    ):
        infer_amounts(builder)
    if not has_preset:
        infer_status_fields(builder)
    if not counts_units:
        infer_costs(builder)
    needs_quantity = (
        catalogue_fields or builder.get_column_name("cost") or not builder.get_column_name("amount")
    )
    if needs_quantity and not has_preset:
        check_for_unnamed_quantity(builder)
    required_fields = {"time": "the time", "item": "the item"}
    required_fields |= {} if table.is_nested else {"basket": "the basket"}
    has_amount = catalogue_fields - {"cost"} or any(
        map(builder.get_column_name, ("amount", "price", "profit"))
    )
    if not (has_amount or counts_units or _suggest_cost_as_price(builder, configured_fields)):
        required_fields["amount"] = "a price or an amount" + _PRICE_ALTERNATIVES * bool(
            builder.get_column_name("item")
        )
    reported_fields = {problem.field for problem in builder.problems}
    for field, description in required_fields.items():
        if not list_parts(builder.mapping.get(field)) and field not in reported_fields:
            builder.problems.append(
                MappingProblem(f"no column is known to hold {description}", field)
            )
    builder.problems = verify_suggestions(profile, builder.mapping, builder.problems)
    return builder.build_mapping()


def _infer_text_fields(builder: MappingBuilder) -> None:
    """Infer every field that is not a number. Each step's checks use the fields before it."""
    for field, infer_field in (
        ("time", infer_time),
        ("stream", infer_stream),
        ("basket", infer_basket),
        ("item", infer_item),
        ("name", infer_name),
    ):
        if builder.is_unset(field):
            infer_field(builder)
    for field in ("category", "currency"):
        if builder.is_unset(field):
            builder.set_field(field, builder.get_best_candidate(field))


def _suggest_cost_as_price(builder: MappingBuilder, configured_fields: Mapping[str, Any]) -> bool:
    """Report a cost that is the only amount, because web shops call the price paid a cost."""
    for cost, field in (("cost", "price"), ("cost_amount", "amount")):
        if cost not in configured_fields and (name := builder.mapping.pop(cost, None)):
            message = (
                f"{quote_text(name)} is the only money, and may be what was paid and not a cost"
            )
            builder.problems = [problem for problem in builder.problems if problem.field != cost]
            builder.problems.append(MappingProblem(message, field, name))
            return True
    return False


def create_mapping_error(
    name: str, table: InputTable, mapping: Mapping[str, Any], problems: list[MappingProblem]
) -> MappingError:
    """Return an error that lists `problems`, and ends with an editable mapping."""
    summary = f"{name}: " + "; and ".join(problem.message for problem in problems) + "."
    lines = []
    if len(problems) == 1 and problems[0].suggestion:
        setting = shlex.quote(f"fields.{problems[0].field}={problems[0].suggestion}")
        lines += ["The likeliest answer is:", f"  --set {setting}"]
    suggestions = {problem.field: problem.suggestion for problem in problems}
    noun, names = ("fields", table.rows.paths) if table.rows.paths else ("columns", table.names)
    lines.append(_format_mapping_template(noun, names, mapping, suggestions))
    return MappingError(summary, "\n".join(lines))


def _format_mapping_template(
    noun: str, names: Sequence[str], mapping: Mapping[str, Any], suggestions: Mapping[str, Any]
) -> str:
    """List the available `names`, then `mapping` as TOML with `suggestions` marked for editing."""
    listed_names = ", ".join(map(quote_text, names[:60])) + (", ..." if len(names) > 60 else "")
    lines = [
        f"Its {noun} are {listed_names}.",
        "Edit this mapping, save it and pass it with -c:",
        "",
        "[fields]",
    ]
    for field, value in sort_fields({**mapping, **suggestions}).items():
        if field in suggestions or value == "":
            lines.append(
                f"{field} = {format_toml(value or '')}  # {'check' if value else 'fill in'}"
            )
        elif field in FieldSettings.__struct_fields__:
            lines.append(f"{field} = {format_toml(value)}")
    if not any(field in mapping for field in COST_FIELDS):
        lines.append(
            '# cost = ""  # per unit, or cost_amount per line; without it, revenue is mined'
        )
    return "\n".join(lines)
