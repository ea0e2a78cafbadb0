"""Error messages for invalid settings, derived from the type of a setting and its value.

msgspec decides whether the settings are valid. This module only locates and describes an error.
No message quotes a value, because it may be a secret.
"""

import operator
import re
from collections.abc import Iterator, Mapping
from difflib import get_close_matches
from typing import Any, NamedTuple

from msgspec import inspect

from streamminer.model.settings.section import NAME_PATTERN
from streamminer.model.settings.type_info import (
    get_field_types,
    get_settings_type,
    iterate_variants,
    list_setting_keys,
)

type _Path = tuple[str | int, ...]

_TYPE_RULES: dict[type, tuple[str, tuple[type, ...]]] = {
    inspect.StrType: ("a string", (str,)),
    inspect.IntType: ("an integer", (int,)),
    inspect.FloatType: ("a number", (int, float)),
    inspect.BoolType: ("true or false", (bool,)),
    inspect.ListType: ("a list", (list, tuple, set, frozenset)),
    inspect.DictType: ("a table", (Mapping,)),
    inspect.StructType: ("a table", (Mapping,)),
}
"""For each msgspec type, its description and the Python types that convert to it."""
_BOUND_RULES = (
    ("ge", operator.ge, "at least"),
    ("gt", operator.gt, "more than"),
    ("le", operator.le, "at most"),
    ("lt", operator.lt, "less than"),
)
_PATTERN_DESCRIPTIONS = {NAME_PATTERN: "up to 100 letters, digits, dots, dashes and underscores"}


class SettingViolation(NamedTuple):
    """A value that does not conform to the type of its setting."""

    path: _Path
    """Table keys and list indices, from the root to the value."""
    message: str


def find_violation(tree: Mapping[str, Any]) -> SettingViolation | None:
    """Return the first unknown key, missing key, wrong type or violated constraint in `tree`.

    >>> find_violation({"trend": {"window": 1}}).message
    'trend.window must be at least 2.'
    """
    return next(_iterate_violations(get_settings_type(), tree, ()), None)


def describe_unknown_key(key: str) -> str:
    """Return the error message for the dotted `key`, with the closest known key."""
    known_keys = list_setting_keys()
    suffix = "." + key.rpartition(".")[2]
    same_name_keys = [known_key for known_key in known_keys if known_key.endswith(suffix)]
    matches = get_close_matches(
        key, same_name_keys or known_keys, 1, cutoff=0 if same_name_keys else 0.5
    )
    return f"There is no setting {key!r}." + (f" Did you mean {matches[0]!r}?" if matches else "")


def _iterate_violations(
    type_info: inspect.Type, value: Any, path: _Path
) -> Iterator[SettingViolation]:
    if value is None and isinstance(type_info, inspect.UnionType) and type_info.includes_none:
        return
    match _find_matching_variant(type_info, value):
        case None:
            yield _create_violation(path, f"must be {_describe_type(type_info)}")
        case inspect.StructType() as struct_type if isinstance(value, Mapping):
            yield from _iterate_struct_violations(struct_type, value, path)
        case inspect.ListType(item_type=item_type):
            for index, item in enumerate(value):
                yield from _iterate_violations(item_type, item, (*path, index))
        case inspect.DictType(key_type=key_type, value_type=value_type):
            for key, item in value.items():
                if _find_matching_variant(key_type, key) is None:
                    problem = f"has the key {key!r}; a key must be {_describe_type(key_type)}"
                    yield _create_violation(path, problem)
                yield from _iterate_violations(value_type, item, (*path, str(key)))
        case inspect.IntType() | inspect.FloatType() as number_type:
            for attribute, compare, description in _BOUND_RULES:
                bound = getattr(number_type, attribute)
                if bound is not None and not compare(value, bound):
                    bound_text = str(bound).removesuffix(".0")
                    yield _create_violation(path, f"must be {description} {bound_text}")
        case inspect.StrType(pattern=str(pattern)) if not re.search(pattern, value):
            description = _PATTERN_DESCRIPTIONS.get(pattern, f"a string that matches {pattern}")
            yield _create_violation(path, f"must be {description}")


def _iterate_struct_violations(
    struct_type: inspect.StructType, table: Mapping[str, Any], path: _Path
) -> Iterator[SettingViolation]:
    field_types = get_field_types(struct_type)
    for key, value in table.items():
        if key in field_types:
            yield from _iterate_violations(field_types[key], value, (*path, key))
        else:
            dotted_key = ".".join([*(part for part in path if isinstance(part, str)), str(key)])
            yield SettingViolation((*path, str(key)), describe_unknown_key(dotted_key))
    for field in struct_type.fields:
        if field.required and field.encode_name not in table:
            yield _create_violation((*path, field.encode_name), "is required")


def _find_matching_variant(type_info: inspect.Type, value: object) -> inspect.Type | None:
    """Return the variant of `type_info` for the type of `value`, ignoring constraints."""
    for variant in iterate_variants(type_info):
        if isinstance(variant, inspect.LiteralType):
            is_match = isinstance(value, str) and value in variant.values
        elif isinstance(variant, inspect.StructType) and isinstance(value, variant.cls):
            is_match = True
        elif type(variant) in _TYPE_RULES:
            _, python_types = _TYPE_RULES[type(variant)]
            is_match = isinstance(value, python_types) and (
                bool in python_types or not isinstance(value, bool)
            )
        else:
            is_match = isinstance(variant, inspect.AnyType)
        if is_match:
            return variant
    return None


def _describe_type(type_info: inspect.Type) -> str:
    descriptions = []
    for variant in iterate_variants(type_info):
        if isinstance(variant, inspect.LiteralType):
            descriptions += [f'"{value}"' for value in variant.values]
        else:
            descriptions.append(_TYPE_RULES[type(variant)][0])
    return " or ".join(descriptions)


def _create_violation(path: _Path, problem: str) -> SettingViolation:
    label = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in path)
    return SettingViolation(path, f"{label.removeprefix('.')} {problem}.")
