"""The schema that is inferred from a sample of a feed. It is a decoder's only stored state."""

from collections.abc import Mapping
from typing import Any

import msgspec
from msgspec.structs import replace

from streamminer.model.batch import Measure
from streamminer.model.settings import Settings
from streamminer.model.stored_names import use_stored_names

CANONICAL_IDENTITY_FIELDS = {
    "basket": "id",
    "time": "time",
    "stream": "stream",
    "item": "lines.item",
}
NO_BASKET_ID_NOTE = (
    "No field holds a basket id, so a resent or updated message will count twice. "
    "If there is one, set fields.basket to it."
)
NO_LINE_ID_NOTE = (
    "No field holds a line id, so a resent message will count twice. "
    "If there is one, set fields.line to it."
)
_PRESETS_WITH_OPTIONAL_STREAM = ("odoo-order", "shopify-order", "toast-order")


def get_stored_fields(meta: Mapping[str, bytes]) -> dict[str, Any]:
    """Return the mapping that a state's `meta` has for its feed, or else for its last file."""
    schema, mapping = (
        msgspec.json.decode(meta.get(key, b"null")) for key in ("decoder", "mapping")
    )
    return dict((schema or {}).get("fields") or mapping or {})


def keep_stored_streams(settings: Settings, stored_fields: Mapping[str, Any]) -> Settings:
    """Return `settings` with no store key, if the state was counted without one.

    Otherwise an update of a stored order would count again in the stream of its store.
    """
    stream = stored_fields.get("stream")
    predates_stream = not stream and stored_fields.get("preset") in _PRESETS_WITH_OPTIONAL_STREAM
    if settings.fields.stream is not None or not (stream is False or predates_stream):
        return settings
    return replace(settings, fields=replace(settings.fields, stream=False))


class InferredSchema(
    msgspec.Struct, frozen=True, kw_only=True, rename=use_stored_names("message_schema")
):
    """Given this schema, how a message is decoded depends on that message alone."""

    vendor: str = ""
    """The first word of the names of the presets in use, if any."""
    lines_path: str | None
    """The path of a message's lines, or None if each message is one line."""
    is_cdc: bool = False
    """Whether the messages are a database's change events."""
    measure: Measure = "revenue"
    unique_id: bool = False
    identity_fields: dict[str, Any] = {}
    """The fields that identify a sale's basket, stream and item. They are never inferred again."""
    overrides: dict[str, Any] = {}
    """The numeric fields for which the sample's values contradicted the column names."""
    basket_columns: tuple[str, ...] = ()
    """The sample's columns outside its lines."""
    line_columns: tuple[str, ...] = ()
    """The sample's columns within its lines."""
    fields: dict[str, Any] = {}
    """The mapping to display."""

    @property
    def is_canonical(self) -> bool:
        """Whether a canonical basket message has its documented meaning in this feed."""
        has_canonical_identity = all(
            CANONICAL_IDENTITY_FIELDS.get(field) == path
            for field, path in self.identity_fields.items()
        )
        is_custom = bool(self.vendor) or self.is_cdc
        return has_canonical_identity and self.lines_path == "lines" and not is_custom

    @property
    def uses_event_attributes(self) -> bool:
        """Whether an identity field refers to a CloudEvents attribute."""
        return "$event." in str(self.identity_fields)
