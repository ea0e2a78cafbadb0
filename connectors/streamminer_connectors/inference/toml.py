"""Formatting of a mapping's values as TOML."""

import json
from typing import Any


def format_toml(value: Any) -> str:
    """Return `value` as inline TOML.

    >>> print(format_toml({"Void?": ["true"]}))
    { "Void?" = ["true"] }
    """
    if isinstance(value, dict):
        return (
            "{ "
            + ", ".join(
                f"{format_toml(key)} = {format_toml(element)}" for key, element in value.items()
            )
            + " }"
        )
    return json.dumps(value, ensure_ascii=False)
