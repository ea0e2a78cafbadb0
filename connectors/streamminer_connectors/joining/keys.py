"""Which columns hold the join key of a row, and which identify the row itself."""

from collections.abc import Collection, Sequence
from hashlib import blake2b

from streamminer_connectors.tables.column_names import get_role, normalise_name

ORDER_KEY_COLUMN = "order_key"
"""The column that holds the join key in a joined basket. It is the basket's id."""
LINES_PATH = "lines"
KEY_SEPARATOR = "/"
KEY_ESCAPES = frozendict({"%": "%25", KEY_SEPARATOR: "%2F"})
"""Replacements within the parts of a key that has several."""
_ESCAPE_TABLE = str.maketrans(dict(KEY_ESCAPES))
_MAX_KEY_BYTES = 200
_PARTITIONING_ROLES = ("stream", "till")


def find_column(name: str, columns: Collection[str]) -> str | None:
    """Return the one of `columns` that `name` refers to, ignoring case and spacing if need be."""
    if name in columns:
        return name
    return next((c for c in columns if normalise_name(c) == normalise_name(name)), None)


def list_header_keys(line_key: Sequence[str], columns: Collection[str]) -> list[list[str]]:
    """Return the header columns that may correspond to `line_key`, the likeliest first.

    Each part is the column of the same name. One part may instead be the header's own id.
    """
    parts = [find_column(name, columns) for name in line_key]
    order_indices = [index for index, part in enumerate(parts) if part is None] or [
        index for index, name in enumerate(line_key) if get_role(name) not in _PARTITIONING_ROLES
    ]
    candidates = [parts]
    if len(order_indices) == 1:
        index = order_indices[0]
        ids = [name for name in columns if get_role(name) == "id" and name not in parts]
        ids.sort(key=lambda name: normalise_name(name) != "id")
        candidates += [[*parts[:index], name, *parts[index + 1 :]] for name in ids]
    return [list(filter(None, candidate)) for candidate in candidates if None not in candidate]


def is_primary_key(key_columns: Collection[str], order_columns: Collection[str]) -> bool:
    """Return whether a record key with `key_columns` identifies a row.

    A key that has only a store or `order_columns` serves to partition the topic.
    """
    return any(
        get_role(name) not in _PARTITIONING_ROLES and find_column(name, order_columns) is None
        for name in key_columns
    )


def encode_key(parts: Sequence[str]) -> bytes:
    """Return the stored form of a key. A long key is hashed, to fit into an index."""
    escaped = parts if len(parts) == 1 else [part.translate(_ESCAPE_TABLE) for part in parts]
    key = KEY_SEPARATOR.join(escaped).encode(errors="backslashreplace")
    return key if len(key) <= _MAX_KEY_BYTES else blake2b(key, digest_size=16).hexdigest().encode()
