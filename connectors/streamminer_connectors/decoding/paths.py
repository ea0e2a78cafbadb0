"""Dotted paths into a decoded message."""

from typing import Any


def get_by_path(value: Any, path: str) -> Any:
    """Return the value at the dotted `path`, or None.

    In a list, a numeric key selects one element, and any other key collects it from every element.
    """
    while type(value) is dict:
        if path in value:
            return value[path]
        key, _, path = path.partition(".")
        if not path:
            return None
        value = value.get(key)
    if type(value) is not list:
        return None
    key, _, remaining_path = path.partition(".")
    if key.isascii() and key.isdigit() and len(key) < 6:
        child = value[int(key)] if int(key) < len(value) else None
        return get_by_path(child, remaining_path) if remaining_path else child
    children = [get_by_path(element, path) for element in value]
    return [
        leaf
        for child in children
        for leaf in (child if type(child) is list else [child])
        if leaf is not None
    ]
