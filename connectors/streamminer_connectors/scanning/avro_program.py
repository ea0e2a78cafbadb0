"""Compile an Avro schema for `scan_binary`."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from fastavro.read import LOGICAL_READERS

from streamminer_connectors.scanning import binary_kernel as kernel
from streamminer_connectors.scanning.formats import (
    LeafType,
    Program,
    create_cast,
    decode_spans,
    decode_texts,
    decode_zigzag,
)
from streamminer_connectors.scanning.tokens import CLOSE, LIST, NULL, OBJECT, KeyPath

_SCALARS = {
    "boolean": (kernel.READ_BOOLEAN, 0, create_cast(np.bool_)),
    "int": (kernel.READ_VARINT, 0, decode_zigzag),
    "long": (kernel.READ_VARINT, 0, decode_zigzag),
    "enum": (kernel.READ_VARINT, 0, decode_zigzag),
    "float": (kernel.READ_FLOAT, 4, create_cast(np.float32)),
    "double": (kernel.READ_FLOAT, 8, create_cast(np.float64)),
    "string": (kernel.READ_TEXT, 0, decode_texts),
    "bytes": (kernel.READ_BYTES, 0, decode_spans),
    "fixed": (kernel.READ_BYTES, 0, decode_spans),
}
"""By type: the operation, its argument, and the decoder of its payloads."""


def compile_avro(schema: Any, named_schemas: Mapping[str, Any]) -> Program:
    """Compile the result of `fastavro.parse_schema`.

    The program declines a message with a map, or with a value in a union of several types.
    """
    program = Program()

    def add_value(schema: Any, keys: KeyPath, enclosing_names: tuple[str, ...]) -> None:
        if isinstance(schema, str):
            schema = named_schemas.get(schema, {"type": schema})
        if isinstance(schema, list):
            if "null" not in schema:
                program.add_instruction(kernel.DECLINE, keys)
                return
            start = program.add_instruction(kernel.READ_UNION, keys, argument=schema.index("null"))
            branch = schema[schema[0] == "null"] if len(schema) == 2 else {"type": "union"}
            add_value(branch, keys, enclosing_names)
            program.set_target(start)
        elif (type_name := schema["type"]) == "null":
            program.add_instruction(kernel.WRITE_TOKEN, keys, NULL)
        elif type_name in _SCALARS and schema.get("size") != 0:
            operation, size, decode = _SCALARS[type_name]
            size = schema["size"] if type_name == "fixed" else size
            program.add_instruction(operation, keys, argument=size)
            program.leaves[keys] = LeafType(decode, _get_conversion(schema))
        elif type_name == "array" and program.can_nest(keys):
            program.add_instruction(kernel.WRITE_TOKEN, keys, LIST)
            start = program.add_instruction(kernel.READ_BLOCK, ())
            add_value(schema["items"], (*keys, None), enclosing_names)
            program.set_target(program.add_instruction(kernel.JUMP, ()), start)
            program.set_target(start)
        elif (
            type_name == "record"
            and program.can_nest(keys)
            and schema["name"] not in enclosing_names
        ):
            program.add_instruction(kernel.WRITE_TOKEN, keys, OBJECT)
            for field in schema["fields"]:
                add_value(field["type"], (*keys, field["name"]), (*enclosing_names, schema["name"]))
            program.add_instruction(kernel.WRITE_TOKEN, (), CLOSE)
        else:
            program.add_instruction(kernel.DECLINE, keys)

    add_value(schema, (), ())
    return program


def _get_conversion(schema: dict[str, Any]) -> Callable[[Any], Any] | None:
    if schema["type"] == "enum":
        return dict(enumerate(schema["symbols"])).__getitem__
    read_logical: Any = LOGICAL_READERS.get(f"{schema['type']}-{schema.get('logicalType')}")
    return (lambda value: read_logical(value, schema, None)) if read_logical else None
