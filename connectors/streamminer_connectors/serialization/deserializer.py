"""Deserialize the key and the value of a record, from JSON or the Schema Registry's format."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from streamminer.model.settings.source import SourceSettings
from streamminer.model.source import Messages, RecordHeaders
from streamminer_connectors.serialization.connect_json import parse_message_json, split_schema
from streamminer_connectors.serialization.envelopes import unwrap_message
from streamminer_connectors.serialization.headers import (
    KEY_SCHEMA_ID_HEADER,
    VALUE_SCHEMA_ID_HEADER,
    get_event_attributes,
    get_header,
)
from streamminer_connectors.serialization.json import DecodeError, check_size
from streamminer_connectors.serialization.schema_registry import (
    SchemaRegistry,
    add_schema_prefix,
    is_framed,
)
lazy from streamminer_connectors.scanning.formats import MessageFormat


class ParsedMessage(NamedTuple):
    """A deserialized value with its record's metadata."""

    source_index: int
    """The index in the poll, or the line number in the file."""
    value: Any
    """In a file, a `DecodeError` stands for a line that could not be parsed."""
    is_typed: bool = False
    """Whether a schema has been applied to `value`."""
    decode_key: Callable[[], Any] = lambda: None
    """Deserializes the record's key on demand, since few feeds use it."""
    timestamp_us: int = 0
    attributes: dict[str, str] | None = None
    """The attributes of a CloudEvent in binary mode."""


class RecordDeserializer:
    """Deserializes the records of one topic, with the registry that `settings` names."""

    def __init__(self, settings: SourceSettings) -> None:
        self.registry = SchemaRegistry(settings)
        self._has_registry = bool(settings.registry)

    def parse_message(self, messages: Messages, index: int) -> ParsedMessage:
        """Parse the record `index`. Raises `DecodeError`, or `Unavailable` for the registry."""
        data, timestamp_us = messages.values[index], int(messages.stamp[index])
        headers = messages.headers[index] if messages.headers else ()
        decode_key = partial(self._parse_key, messages.keys[index], headers)
        if not headers:
            return ParsedMessage(index, *self.parse_value(data), decode_key, timestamp_us)
        value, is_typed = self.parse_value(data, get_header(headers, VALUE_SCHEMA_ID_HEADER))
        attributes = get_event_attributes(headers)
        return ParsedMessage(index, value, is_typed, decode_key, timestamp_us, attributes)

    def get_format(self, data: bytes) -> MessageFormat | None:
        """Return how to scan the keys or values that start like `data`, or None if they cannot be.

        Raises `Unavailable` for the registry.
        """
        if is_framed(data):
            with suppress(DecodeError):
                return self.registry.get_format(data) if self._has_registry else None
        elif parts := split_schema(data):
            return MessageFormat("connect", data[: parts[1]], parts[0].plan)
        return MessageFormat("json") if data.startswith(b"{") else None

    def parse_value(self, data: bytes | None, schema_id: bytes | None = None) -> tuple[Any, bool]:
        """Return the value in `data`, and whether a schema has been applied to it."""
        if data is None:
            return None, False
        check_size(data)
        if schema_id:
            data = add_schema_prefix(data, schema_id)
        if is_framed(data):
            return self.registry.decode(data), self._has_registry
        value = parse_message_json(data)
        if value is None:
            raise DecodeError("it is null, not a JSON object", code="not_an_object")
        return value, False

    def _parse_key(self, data: bytes | None, headers: RecordHeaders) -> Any:
        """Parse a framed or JSON key. Return any other key as text."""
        if not data:
            return None
        schema_id = get_header(headers, KEY_SCHEMA_ID_HEADER)
        if schema_id or data[0] in b'\0{"':
            with suppress(DecodeError):
                return unwrap_message(self.parse_value(data, schema_id)[0]).body
        return data.decode(errors="backslashreplace")
