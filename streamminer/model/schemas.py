"""JSON Schemas of the events and the settings, generated from their types and docstrings."""

import ast
import inspect
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import msgspec

from streamminer.model.event_data import EVENT_DATA_TYPES
from streamminer.model.events import EVENT_TYPE_PREFIX, Event
from streamminer.model.settings import Settings

DIALECT = "https://json-schema.org/draft/2020-12/schema"


def build_settings_schema() -> dict[str, Any]:
    """Return the JSON Schema of the settings file, as parsed from TOML."""
    definitions = _build_definitions(Settings)
    root = definitions.pop("Settings")
    for field in root["properties"].values():
        if "$ref" in field:
            field.pop("default", None)  # It would repeat all the section's own defaults.
    return {"$schema": DIALECT, **root, "title": "streamminer settings", "$defs": definitions}


def build_events_schema() -> dict[str, Any]:
    """Return the JSON Schema of an event. It allows additional fields, so that one can be added."""
    definitions = _build_definitions(Event, *EVENT_DATA_TYPES.values())
    root = definitions.pop("Event")
    root["properties"]["type"]["enum"] = [EVENT_TYPE_PREFIX + kind for kind in EVENT_DATA_TYPES]
    root["allOf"] = [
        {
            "if": {"properties": {"type": {"const": EVENT_TYPE_PREFIX + kind}}},
            "then": {"properties": {"data": {"$ref": f"#/$defs/{data_type.__name__}"}}},
        }
        for kind, data_type in EVENT_DATA_TYPES.items()
    ]
    return {"$schema": DIALECT, **root, "title": "streamminer event", "$defs": definitions}


def format_schema(schema: dict[str, Any]) -> str:
    return msgspec.json.format(msgspec.json.encode(schema), indent=2).decode() + "\n"


def _build_definitions(*roots: type) -> dict[str, Any]:
    """Return the schemas of `roots` and their nested structs, with docstrings as descriptions."""
    _, definitions = msgspec.json.schema_components(roots)
    for struct in {
        nested for root in roots for nested in _find_struct_types(msgspec.inspect.type_info(root))
    }:
        schema = definitions[struct.__name__]
        schema["description"] = " ".join((struct.__doc__ or "").split())
        for name, text in _read_field_docstrings(struct):
            schema["properties"][name]["description"] = text
    return definitions


def _find_struct_types(type_info: object) -> Iterator[type]:
    """Yield every struct type within `type_info`, a value from `msgspec.inspect`."""
    if isinstance(type_info, msgspec.inspect.StructType):
        yield type_info.cls
    if isinstance(type_info, msgspec.inspect.Type | msgspec.inspect.Field):
        type_info = msgspec.structs.astuple(type_info)
    if isinstance(type_info, tuple):
        for part in type_info:
            yield from _find_struct_types(part)


def _read_field_docstrings(struct: type) -> Iterator[tuple[str, str]]:
    """Yield each field's name and docstring. Python discards those, so the source is parsed."""
    for base in reversed(struct.__mro__):
        if base.__module__.startswith("streamminer."):
            [definition] = ast.parse(inspect.getsource(base)).body
            assert isinstance(definition, ast.ClassDef)
            for statements in pairwise(definition.body):
                match statements:
                    case ast.AnnAssign(ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                        yield name, " ".join(text.split())
