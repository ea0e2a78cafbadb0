"""Scoring of a field's candidate columns, and verification of suggested ones, on their values."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from streamminer_connectors.inference.mapping_builder import MappingBuilder, MappingProblem
from streamminer_connectors.inference.value_profile import ValueProfile
from streamminer_connectors.tables import identifiers
from streamminer_connectors.tables.parsing.decimal_columns import parse_decimal_column
from streamminer_connectors.tables.row_errors import quote_text
from streamminer_connectors.tables.table import list_parts

_TEXT_FIELDS = ("basket", "stream", "item", "name", "category", "currency", "line")
_REQUIRED_FIELDS = ("basket", "time", "item", "quantity", "price", "amount")
_MAX_FAILURE_RATE = 0.05
type ColumnCheck = Callable[[str], float | np.bool_]
"""Scores a column by its name; higher is better. Most checks return a bool."""


def select_column(
    builder: MappingBuilder,
    field: str,
    candidates: Sequence[str],
    checks: Sequence[ColumnCheck],
    is_equivalent: Callable[[str, str], bool],
) -> str | None:
    """Return the candidate with the best score, comparing `checks` in order.

    A tie between columns that are not equivalent is added to `builder.problems`. Without
    a profile, the first candidate is returned.
    """
    if builder.profile is None or not candidates:
        return next(iter(candidates), None)
    for check in checks:
        if len(candidates) > 1:
            scores = {name: float(check(name)) for name in candidates}
            candidates = [name for name in candidates if scores[name] == max(scores.values())]
    best, *others = candidates
    if other_name := next((name for name in others if not is_equivalent(best, name)), None):
        message = (
            f"{quote_text(best)} and {quote_text(other_name)} may each be the {field}, and they "
            f"give different results; set fields.{field} to one of them"
        )
        builder.problems.append(MappingProblem(message, field, best, has_instruction=True))
    return best


def create_rank_check(builder: MappingBuilder) -> ColumnCheck:
    """Return the check that prefers the name that is most specific to its role."""
    roles = builder.roles
    return lambda name: -roles[name].rank if name in roles else float("-inf")


def find_suggestion_error(
    profile: ValueProfile | None, mapping: Mapping[str, Any], field: str, name: str
) -> str | None:
    """Return why the column `name` would reject rows as `field`, or None if it would not."""
    if profile is None or not profile.table.line_count:
        return None
    # Rows with no item are totals, remarks, or rejected under any mapping.
    item = next(iter(list_parts(mapping.get("item"))), None) if field != "item" else None
    rows = (
        profile.get_filled_rows(item) if item and profile.sample.has_column(item) else slice(None)
    )
    is_filled = profile.get_filled_rows(name)
    is_invalid, cause = _find_invalid_rows(profile, field, name)
    failures = {cause: is_invalid & is_filled}
    if field in _REQUIRED_FIELDS:
        failures["empty"] = ~is_filled
    for cause, is_failure in failures.items():
        count, row_count = int(is_failure[rows].sum()), len(is_failure[rows])
        if count > _MAX_FAILURE_RATE * row_count:
            return f"{quote_text(name)} is {cause} in {count:,} of {row_count:,} rows"
    return None


def _find_invalid_rows(profile: ValueProfile, field: str, name: str) -> tuple[np.ndarray, str]:
    column = profile.get_column(name)
    if field == "time":
        return np.isnan(profile.parse_times(name)), "not a time"
    if field in _TEXT_FIELDS:
        return column.expand_to_rows(
            identifiers.find_precision_loss(identifiers.clean_identifiers(column))
        ), "rounded by a spreadsheet"
    errors = parse_decimal_column(column, None, ".", True).errors
    return np.isin(column.codes, list(errors)), "not a number"


def verify_suggestions(
    profile: ValueProfile | None, mapping: Mapping[str, Any], problems: list[MappingProblem]
) -> list[MappingProblem]:
    """Return `problems`, with each suggestion that fails on the sample replaced by the reason."""
    verified = []
    for problem in problems:
        suggestion, field = problem.suggestion, problem.field
        if isinstance(suggestion, str) and (
            error := find_suggestion_error(profile, mapping, field, suggestion)
        ):
            message = f"{problem.message}, but {error}"
            verified.append(problem._replace(message=message, suggestion=None))
        else:
            verified.append(problem)
    return verified
