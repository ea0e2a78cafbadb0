"""Keeps the columns that identify a sale the same as in the files that a state has already read.

Inference depends on the release and on a file's values. If it chose another item or time column
for the same export, stored sales would count twice or under other items.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import msgspec

from streamminer.model.errors import InputError
from streamminer.model.read_result import ReadResult
from streamminer.model.settings import Settings
from streamminer_connectors.tables.row_errors import AmbiguousFormatError

_IDENTITY_FIELDS = ("basket", "time", "stream", "item")


def read_with_stored_fields(
    read_part: Callable[[Settings], ReadResult],
    stored_fields: Mapping[str, Any],
    settings: Settings,
) -> ReadResult:
    """Call `read_part`, and again with `stored_fields` if inference chose other identity columns.

    The stored columns are used only if the file can be read with all of them. Otherwise it is a
    different export, in which an equal name may have another meaning. `settings.fields` has
    priority over both.
    """
    identity_fields = {
        field: stored_fields[field]
        for field in _IDENTITY_FIELDS
        if stored_fields.get(field) and getattr(settings.fields, field) is None
    }

    def read_with_overrides(overrides: Mapping[str, Any]) -> ReadResult | None:
        if not overrides:
            return None
        extra_fields = {}
        if "basket" in overrides and settings.fields.unique_id is None:
            extra_fields["unique_id"] = stored_fields.get("unique_id")
        fields = msgspec.structs.replace(settings.fields, **overrides, **extra_fields)
        try:
            result = read_part(msgspec.structs.replace(settings, fields=fields))
        except AmbiguousFormatError:
            raise  # The columns exist, and a later file may add the missing locale hint.
        except InputError:
            return None
        if any(result.fields.get(field) != value for field, value in overrides.items()):
            return None  # The format has no named columns.
        notes = [
            f"fields.{field} is {value!r}, as in the files that this state has read."
            for field, value in overrides.items()
        ]
        return replace(result, notes=[*notes, *result.notes])

    try:
        inferred_result = read_part(settings)
    except InputError:
        if result := read_with_overrides(identity_fields):
            return result
        raise
    changed_fields = {
        field: value
        for field, value in identity_fields.items()
        if _list_primary_columns(value) != _list_primary_columns(inferred_result.fields.get(field))
    }
    return read_with_overrides(changed_fields) or inferred_result


def _list_primary_columns(value: str | list[str] | None) -> list[str]:
    """Return each part without its fallbacks: "SKU | Name" identifies what "SKU" does."""
    parts = [value] if isinstance(value, str) else value or []
    return [part.split(" | ")[0] for part in parts]
