"""Detect messages in which the store key or an id key has been renamed or dropped."""

from collections.abc import Collection

from streamminer_connectors.decoding.cdc import PRIMARY_KEY_COLUMN
from streamminer_connectors.decoding.flattening import FlatRow
from streamminer_connectors.decoding.inferred_schema import InferredSchema
from streamminer_connectors.serialization.json import DecodeError
from streamminer_connectors.tables.column_names import classify_column, get_role
from streamminer_connectors.tables.row_errors import quote_text
from streamminer_connectors.tables.table import list_parts

FIELD_BY_KEY_ROLE = {"stream": "stream", "basket": "basket", "id": "basket", "line": "line"}
"""For each role of a key column, the field that it fills."""
_MAX_CHANGES = 100


class KeyTracker:
    """Checks rows for the keys of `schema`. A key in `configured_paths` is never substituted."""

    def __init__(self, schema: InferredSchema | None, configured_paths: Collection[str]) -> None:
        self.changes: dict[str, None] = {}
        """An ordered set, with a sentence for each key that was renamed or dropped."""
        self._configured_paths = configured_paths
        self._sample_columns = set(schema.basket_columns if schema else ())
        identity_fields = schema.identity_fields if schema and not schema.vendor else {}
        columns = self._sample_columns - {PRIMARY_KEY_COLUMN}
        self._key_paths = [
            (field, paths)
            for field in ("stream", "basket", "line")
            for part in list_parts(identity_fields.get(field))
            if (paths := [path for path in part.split(" | ") if path in columns])
        ]

    def restore_keys(self, row: FlatRow, is_required: bool) -> None:
        """Fill each key that `row` lacks from a renamed key.

        Raise `DecodeError` if there is none and `is_required` is set.
        """
        for field, paths in self._key_paths:
            if any(row.get(path, "") != "" for path in paths):
                continue
            # A column that the sample had next to the key, such as a store's name, is no rename.
            ranks = {
                name: meaning.rank
                for name, value in row.items()
                if name not in self._sample_columns
                and value != ""
                and (meaning := classify_column(name))
                and _is_same_key(meaning.role, get_role(paths[0]), field)
            }
            expected = f"{quote_text(paths[0])} (fields.{field})"
            if ranks and paths[0] not in self._configured_paths:
                name = min(ranks, key=ranks.__getitem__)
                row[paths[0]] = row.pop(name)
                self._add_change(
                    f"{quote_text(name)} is now mapped where messages lack {expected}."
                )
            elif is_required:
                self._add_change(f"Messages lack {expected}, and become dead letters.")
                raise DecodeError(
                    f"it lacks {expected}, which the feed's other messages have", code="missing_key"
                )

    def _add_change(self, text: str) -> None:
        if len(self.changes) < _MAX_CHANGES:
            self.changes[text] = None


def _is_same_key(role: str, mapped_role: str | None, field: str) -> bool:
    """Return whether a key with `role` can replace one with `mapped_role` in `field`."""
    if mapped_role in (None, "code") or (mapped_role == "id" and field == "line"):
        return FIELD_BY_KEY_ROLE.get(role) == field
    return FIELD_BY_KEY_ROLE.get(role, role) == FIELD_BY_KEY_ROLE.get(mapped_role, mapped_role)
