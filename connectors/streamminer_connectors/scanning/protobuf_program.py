"""Compile a Protobuf message type for `scan_binary`."""

from collections.abc import Callable
from operator import attrgetter
from typing import Any

import numpy as np
from google.protobuf import message_factory
from google.protobuf.descriptor import FieldDescriptor as Field

from streamminer.model.arrays import Bytes, Ints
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
from streamminer_connectors.serialization.protobuf import (
    CONVERTER_BY_TYPE_NAME,
    convert_epoch_microseconds,
)

_VARINT, _FIXED_64, _LENGTH_DELIMITED, _GROUP, _FIXED_32 = 0, 1, 2, 3, 5
"""Wire types."""


def _decode_zigzag_32(data: Bytes, payloads: Ints) -> list[Any]:
    return decode_zigzag(data, payloads & 0xFFFFFFFF)


_SCALARS = {
    Field.TYPE_BOOL: (kernel.READ_BOOLEAN, _VARINT, create_cast(np.bool_)),
    Field.TYPE_ENUM: (kernel.READ_VARINT, _VARINT, create_cast(np.int32)),
    Field.TYPE_INT32: (kernel.READ_VARINT, _VARINT, create_cast(np.int32)),
    Field.TYPE_INT64: (kernel.READ_VARINT, _VARINT, create_cast(np.int64)),
    Field.TYPE_UINT32: (kernel.READ_VARINT, _VARINT, create_cast(np.uint32)),
    Field.TYPE_UINT64: (kernel.READ_VARINT, _VARINT, create_cast(np.uint64)),
    Field.TYPE_SINT32: (kernel.READ_VARINT, _VARINT, _decode_zigzag_32),
    Field.TYPE_SINT64: (kernel.READ_VARINT, _VARINT, decode_zigzag),
    Field.TYPE_FLOAT: (kernel.READ_FLOAT, _FIXED_32, create_cast(np.float32)),
    Field.TYPE_FIXED32: (kernel.READ_FLOAT, _FIXED_32, create_cast(np.uint32)),
    Field.TYPE_SFIXED32: (kernel.READ_FLOAT, _FIXED_32, create_cast(np.int32)),
    Field.TYPE_DOUBLE: (kernel.READ_FLOAT, _FIXED_64, create_cast(np.float64)),
    Field.TYPE_FIXED64: (kernel.READ_FLOAT, _FIXED_64, create_cast(np.uint64)),
    Field.TYPE_SFIXED64: (kernel.READ_FLOAT, _FIXED_64, create_cast(np.int64)),
    Field.TYPE_STRING: (kernel.READ_TEXT, _LENGTH_DELIMITED, decode_texts),
    Field.TYPE_BYTES: (kernel.READ_BYTES, _LENGTH_DELIMITED, decode_spans),
}
"""By type: the operation, the wire type, and the decoder of its payloads."""
_SIZE_BY_WIRE_TYPE = {_FIXED_32: 4, _FIXED_64: 8}


def compile_protobuf(
    descriptor: Any, get_converter: Callable[[Any], Callable[[Any], Any] | None]
) -> Program:
    """Compile the message type `descriptor`. `get_converter` converts one value of a field.

    The program declines a message with an unknown field, an entry of a map, a packed list, a value
    of a recursive type, or proto2's defaults, groups or closed enums.
    """
    program = Program()

    def add_fields(message_type: Any, keys: KeyPath, enclosing_types: tuple[Any, ...]) -> None:
        for field in sorted(message_type.fields, key=attrgetter("number")):
            field_keys, types = (*keys, field.name), (*enclosing_types, message_type)
            tag = field.number << 3 | _get_wire_type(field)
            if field.has_default_value or field.is_required:
                program.add_instruction(kernel.DECLINE, ())
            elif field.message_type and field.message_type.GetOptions().map_entry:
                program.add_instruction(kernel.WRITE_TOKEN, field_keys, OBJECT)
                program.add_instruction(kernel.WRITE_TOKEN, (), CLOSE)
            elif field.is_repeated:
                program.add_instruction(kernel.WRITE_TOKEN, field_keys, LIST)
                start = program.add_instruction(kernel.TEST_FIELD, (), 0, tag, CLOSE)
                add_value(field, tag, (*field_keys, None), types)
                program.set_target(program.add_instruction(kernel.JUMP, ()), start)
                program.set_target(start)
            elif field.has_presence:
                start = program.add_instruction(kernel.TEST_FIELD, field_keys, 0, tag, NULL)
                add_value(field, tag, field_keys, types)
                program.set_target(start)
            else:
                add_value(field, tag, field_keys, types)

    def add_value(field: Any, tag: int, keys: KeyPath, enclosing_types: tuple[Any, ...]) -> None:
        message_type, convert = field.message_type, get_converter(field)
        if field.type == Field.TYPE_GROUP or (field.enum_type and field.enum_type.is_closed):
            program.add_instruction(kernel.DECLINE, ())
        elif not message_type:
            operation, wire_type, decode = _SCALARS[field.type]
            program.add_instruction(operation, keys, 0, tag, _SIZE_BY_WIRE_TYPE.get(wire_type, 0))
            program.leaves[keys] = LeafType(decode, convert)
        elif message_type.full_name == "google.protobuf.Timestamp":
            program.add_instruction(kernel.READ_TIMESTAMP, keys, 0, tag)
            program.leaves[keys] = LeafType(create_cast(np.int64), convert_epoch_microseconds)
        elif convert and message_type.full_name in CONVERTER_BY_TYPE_NAME:
            parse = message_factory.GetMessageClass(message_type).FromString
            program.add_instruction(kernel.READ_BYTES, keys, 0, tag)
            program.leaves[keys] = LeafType(decode_spans, lambda data: convert(parse(data)))
        elif program.can_nest(keys) and message_type not in enclosing_types:
            start = program.add_instruction(kernel.ENTER_MESSAGE, keys, OBJECT, tag)
            add_fields(message_type, keys, enclosing_types)
            program.set_target(program.add_instruction(kernel.LEAVE_MESSAGE, ()), start)
        else:
            program.add_instruction(kernel.DECLINE, ())

    program.add_instruction(kernel.WRITE_TOKEN, (), OBJECT)
    add_fields(descriptor, (), ())
    program.add_instruction(kernel.WRITE_TOKEN, (), CLOSE)
    return program


def _get_wire_type(field: Any) -> int:
    if field.type == Field.TYPE_GROUP:
        return _GROUP
    return _LENGTH_DELIMITED if field.message_type else _SCALARS[field.type][1]
