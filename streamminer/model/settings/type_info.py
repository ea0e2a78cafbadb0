"""Queries on msgspec's description of the `Settings` type."""

from collections.abc import Iterator, Sequence
from functools import cache

from msgspec import inspect

from streamminer.model.settings import Settings


@cache
def get_settings_type() -> inspect.Type:
    return inspect.type_info(Settings)


def iterate_variants(type_info: inspect.Type) -> Iterator[inspect.Type]:
    """Yield the members of a union other than None, or else `type_info`, without `Metadata`."""
    if isinstance(type_info, inspect.UnionType):
        for member in type_info.types:
            yield from iterate_variants(member)
    elif isinstance(type_info, inspect.Metadata):
        yield from iterate_variants(type_info.type)
    elif not isinstance(type_info, inspect.NoneType):
        yield type_info


def get_field_types(type_info: inspect.Type) -> dict[str, inspect.Type]:
    """Return the type of each key of a struct, or of the struct in a list of structs."""
    for variant in iterate_variants(type_info):
        if isinstance(variant, inspect.StructType):
            return {field.encode_name: field.type for field in variant.fields}
        if isinstance(variant, inspect.ListType):
            return get_field_types(variant.item_type)
    return {}


def list_setting_keys() -> list[str]:
    """Return the dotted key of every section and setting."""
    return list(_iterate_keys(get_settings_type(), ""))


def _iterate_keys(type_info: inspect.Type, prefix: str) -> Iterator[str]:
    for name, field_type in get_field_types(type_info).items():
        yield prefix + name
        yield from _iterate_keys(field_type, f"{prefix}{name}.")


def find_setting_type(path: Sequence[str]) -> inspect.Type | None:
    """Return the type of the setting at `path`, or None if there is no such setting."""
    type_info = get_settings_type()
    for key in path:
        first_variant = next(iterate_variants(type_info), type_info)
        if isinstance(first_variant, inspect.DictType):
            type_info = first_variant.value_type
        elif key in (field_types := get_field_types(type_info)):
            type_info = field_types[key]
        else:
            return None
    if isinstance(type_info, inspect.Metadata):
        return next(iterate_variants(type_info))
    return type_info
