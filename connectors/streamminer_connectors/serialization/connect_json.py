"""Parse the messages of Kafka Connect's JSON converter, each of which repeats its schema.

The schema is several times as long as the payload, so it is parsed and compiled only once.
"""

from contextlib import suppress
from functools import lru_cache
from typing import Any

from streamminer_connectors.serialization.json import DecodeError, parse_json
from streamminer_connectors.serialization.logical_types import ConversionPlan, build_connect_plan

_PREFIX, _SEPARATOR = b'{"schema":', b',"payload":'
_MAX_CACHED_SCHEMA_BYTES = 1 << 17


class ConnectSchema(dict[str, Any]):
    """A parsed schema with its `plan`. Messages share it, so it must not be modified."""

    def __init__(self, schema: dict[str, Any]) -> None:
        super().__init__(schema)
        try:
            self.plan: ConversionPlan = build_connect_plan(schema)
        except LookupError, TypeError, AttributeError:
            raise DecodeError(
                "its schema is not one of Kafka Connect's", code="invalid_connect_schema"
            ) from None


def parse_message_json(data: bytes) -> Any:
    """Return a value equal to `parse_json(data)`."""
    if (parts := split_schema(data)) and data.endswith(b"}"):
        with suppress(DecodeError):
            return {"schema": parts[0], "payload": parse_json(data[parts[1] : -1])}
    return parse_json(data)


def split_schema(data: bytes) -> tuple[ConnectSchema, int] | None:
    """Return the schema with which `data` starts and the index of its payload, or None."""
    if not data.startswith(_PREFIX):
        return None
    end = data.find(_SEPARATOR, 0, _MAX_CACHED_SCHEMA_BYTES)
    # If the text before the separator is valid JSON, the separator is not within the schema.
    schema = _parse_schema(data[len(_PREFIX) : end]) if end > 0 else None
    return None if schema is None else (schema, end + len(_SEPARATOR))


@lru_cache(maxsize=64)
def _parse_schema(data: bytes) -> ConnectSchema | None:
    with suppress(DecodeError):
        if type(schema := parse_json(data)) is dict:
            return ConnectSchema(schema)
    return None
