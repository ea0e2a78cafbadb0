"""The mutable state of inference, and its immutable result."""

from collections import defaultdict
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

from streamminer_connectors.inference.value_profile import ValueProfile
from streamminer_connectors.tables.column_names import ColumnRole, classify_column
from streamminer_connectors.tables.table import InputTable, list_field_columns, list_parts

_BASKET_ROLES = ("basket", "id", "till", "time", "clock", "year", "month", "stream", "customer")
_ANY_LEVEL_ROLES = ("currency", "void", "kind", "refund")


class MappingProblem(NamedTuple):
    """Why `field` could not be inferred, and the likeliest value for it."""

    message: str
    field: str
    suggestion: Any = None
    has_instruction: bool = False
    """Whether `message` already says which setting to give."""


class FieldMapping(NamedTuple):
    """The result of inference. It is usable only if `problems` is empty."""

    fields: MappingProxyType[str, Any]
    """The value of each field, as in `[fields]`."""
    notes: tuple[str, ...]
    problems: tuple[MappingProblem, ...]
    unused_columns: tuple[str, ...]


class MappingBuilder:
    """A mapping under construction. With no `profile`, only column names are used."""

    def __init__(
        self, table: InputTable, configured_fields: Mapping[str, Any], profile: ValueProfile | None
    ) -> None:
        self.table = table
        self.profile = profile
        self.mapping = dict(configured_fields)
        self.notes: list[str] = []
        self.problems: list[MappingProblem] = []
        self.roles: dict[str, ColumnRole] = {}
        self._candidates: dict[str, list[str]] = defaultdict(list)
        self._used_columns: set[str | None] = set()
        for field, value in configured_fields.items():
            self._mark_used(field, value)
        for name in table.names:
            relative_name = name.removeprefix(f"{table.rows.prefix}.")
            column_role = classify_column(relative_name) or classify_column(name)
            if column_role is None:
                continue
            is_basket_column = name in table.basket_names
            is_at_expected_level = (column_role.role in _BASKET_ROLES) == is_basket_column
            if is_at_expected_level or not table.is_nested or column_role.role in _ANY_LEVEL_ROLES:
                self.roles[name] = column_role
                self._candidates[column_role.role].append(name)

    def build_mapping(self) -> FieldMapping:
        return FieldMapping(
            MappingProxyType(dict(self.mapping)),
            tuple(self.notes),
            tuple(self.problems),
            tuple(self.list_unused_columns()),
        )

    def _mark_used(self, field: str, value: Any) -> None:
        if field not in ("void", "refund"):
            for part in list_field_columns(field, value):
                self._used_columns.update(
                    map(self.table.find_column, self.table.split_alternatives(part))
                )

    def exclude_column(self, name: str) -> None:
        """Remove a column from the candidates of every field."""
        self._used_columns.add(name)

    def is_unset(self, *fields: str) -> bool:
        """Return whether none of `fields` has been configured, disabled or inferred."""
        return not any(field in self.mapping for field in fields)

    def set_field(self, field: str, value: Any) -> None:
        if value and field not in self.mapping:
            self.mapping[field] = value
            self._mark_used(field, value)

    def get_column_name(self, field: str) -> str | None:
        """Return the first column that `field` is mapped to."""
        return next(iter(list_parts(self.mapping.get(field))), None)

    def list_candidates(self, role: str) -> list[str]:
        """Return the unused, non-blank columns with `role`, the most specific name first."""
        names = [name for name in self._candidates[role] if name not in self._used_columns]
        if self.profile:
            names = [name for name in names if not self.profile.is_blank(name)]
        return sorted(names, key=lambda name: self.roles[name].rank)

    def list_unused_columns(self) -> list[str]:
        return [name for name in self.table.names if name not in self._used_columns]

    def list_unclassified_columns(self) -> list[str]:
        """Return the unused columns whose names have no role."""
        return [name for name in self.list_unused_columns() if name not in self.roles]

    def get_best_candidate(self, role: str) -> str | None:
        return next(iter(self.list_candidates(role)), None)


def get_qualifiers(builder: MappingBuilder, name: str) -> frozenset[str]:
    return builder.roles[name].qualifiers if name in builder.roles else frozenset()


def list_numeric_candidates(builder: MappingBuilder, *roles: str) -> list[str]:
    """Return the candidates for `roles` that have digits, sorted by `score_grossness`."""
    names = [name for role in roles for name in builder.list_candidates(role)]
    names = [name for name in names if not builder.profile or builder.profile.has_digits(name)]
    return sorted(names, key=lambda name: score_grossness(builder, name))


def score_grossness(builder: MappingBuilder, name: str) -> int:
    """Return -1 if `name` is qualified as net, 1 if as gross or including tax, and otherwise 0."""
    qualifiers = get_qualifiers(builder, name)
    return bool(qualifiers & {"gross", "with_tax"}) - ("net" in qualifiers)
