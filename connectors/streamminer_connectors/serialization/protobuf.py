"""Decodes Protobuf messages into the dicts and lists that the same sale has in JSON."""

import re
from collections.abc import Callable, Sequence
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from typing import Any

from google.protobuf import json_format, message_factory
from google.protobuf import message as protobuf_message
from google.protobuf.descriptor import FieldDescriptor

from streamminer_connectors.serialization.json import DecodeError, check_depth
from streamminer_connectors.serialization.logical_types import (
    apply_logical_types,
    decode_float32,
    decode_unscaled_decimal,
)
from streamminer_connectors.serialization.protobuf_schema import load_schema

type _Converter = Callable[[Any], Any]

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MAX_VARINT_BYTES = 5
_WRAPPED_TYPES = ("Double", "Int64", "UInt64", "Int32", "UInt32", "Bool", "String", "Bytes")


def convert_epoch_microseconds(count: int) -> datetime:
    return _EPOCH + timedelta(microseconds=count)


def _convert_money(money: Any) -> dict[str, Any]:
    amount = Decimal(money.units * 10**9 + money.nanos).scaleb(-9).normalize()
    return {"amount": Decimal(f"{amount:f}"), "currency_code": money.currency_code}


CONVERTER_BY_TYPE_NAME: dict[str, _Converter] = {
    "google.protobuf.Timestamp": lambda value: convert_epoch_microseconds(
        value.seconds * 10**6 + value.nanos // 1000
    ),
    "google.protobuf.FloatValue": lambda wrapper: decode_float32(wrapper.value),
    **{f"google.protobuf.{name}Value": lambda wrapper: wrapper.value for name in _WRAPPED_TYPES},
    **{
        f"google.protobuf.{name}": json_format.MessageToDict
        for name in ("Struct", "Value", "ListValue")
    },
    "google.type.Date": lambda value: date(value.year, value.month, value.day),
    "google.type.TimeOfDay": lambda value: time(
        value.hours, value.minutes, value.seconds, value.nanos // 1000
    ),
    "google.type.Decimal": lambda number: Decimal(number.value or 0),
    "google.type.Money": _convert_money,
    "confluent.type.Decimal": lambda number: decode_unscaled_decimal(
        number.value or b"\0", number.scale
    ),
}


class ProtobufDeserializer:
    """Decodes the messages of one registered schema. `sources` is as for `load_schema`."""

    def __init__(self, sources: Sequence[tuple[str, str]], schema_id: object) -> None:
        self._schema_id = schema_id
        self._file = load_schema(sources)
        self._message_classes: dict[tuple[int, ...], Any] = {}
        self._converters: dict[str, _Converter] = {}

    def deserialize(self, body: bytes) -> Any:
        """Decode `body`: the indexes that select a message type in the schema, then the message."""
        message_class, position = self.select_class(body)
        try:
            message = message_class.FromString(body[position:])
        except protobuf_message.DecodeError:
            raise DecodeError(
                f"it does not fit its Protobuf schema, number {self._schema_id}",
                code="invalid_protobuf",
            ) from None
        record = self._get_converter(message.DESCRIPTOR)(message)
        check_depth(record)
        return record

    def select_class(self, body: bytes) -> tuple[Any, int]:
        """Return the class that the indexes at the start of `body` select, and their size."""
        try:
            indexes, position = _read_message_indexes(body)
            return self._message_classes.get(indexes) or self._load_class(indexes), position
        except IndexError:
            raise DecodeError(
                f"its message indexes select no type in its Protobuf schema, number "
                f"{self._schema_id}",
                code="invalid_protobuf",
            ) from None

    def _load_class(self, indexes: tuple[int, ...]) -> Any:
        # The order of `message_types_by_name` is that of the declarations.
        descriptor: Any = list(self._file.message_types_by_name.values())[indexes[0]]
        for index in indexes[1:]:
            descriptor = descriptor.nested_types[index]
        self._message_classes[indexes] = message_factory.GetMessageClass(descriptor)
        return self._message_classes[indexes]

    def _get_converter(self, descriptor: Any) -> _Converter:
        """Return the function that converts a message of the type `descriptor`."""
        if converter := self._converters.get(descriptor.full_name):
            return converter
        if convert_value := CONVERTER_BY_TYPE_NAME.get(descriptor.full_name):
            return lambda message: apply_logical_types(convert_value, message, descriptor.name)
        fields: list[tuple[str, bool, _Converter | None]] = []

        def convert_message(message: Any) -> dict[str, Any]:
            record: dict[str, Any] = {}
            for name, is_nullable, convert in fields:
                if is_nullable and not message.HasField(name):
                    record[name] = None
                else:  # A field that is absent from the bytes has its default value.
                    value = getattr(message, name)
                    record[name] = convert(value) if convert else value
            return record

        self._converters[descriptor.full_name] = convert_message  # A type may contain itself.
        fields += [
            (f.name, f.has_presence and not f.has_default_value, self._create_field_converter(f))
            for f in descriptor.fields
        ]
        return convert_message

    def _create_field_converter(self, field: Any) -> _Converter | None:
        if field.message_type and field.message_type.GetOptions().map_entry:
            convert_value = self.create_value_converter(field.message_type.fields_by_name["value"])
            return lambda entries: {
                str(key): convert_value(value) if convert_value else value
                for key, value in sorted(entries.items())
            }
        convert = self.create_value_converter(field)
        if not field.is_repeated:
            return convert
        return (lambda values: list(map(convert, values))) if convert else list

    def create_value_converter(self, field: Any) -> _Converter | None:
        if field.message_type:
            return self._get_converter(field.message_type)
        if field.enum_type:
            names = _list_enum_names(field.enum_type)
            return lambda number: names.get(number) or str(number)
        return decode_float32 if field.type == FieldDescriptor.TYPE_FLOAT else None


def _list_enum_names(enum_type: Any) -> dict[int, str]:
    """Return each value's name, without the type's name that Protobuf's style guide prefixes."""
    prefix = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", enum_type.name).upper() + "_"
    return {value.number: value.name.removeprefix(prefix) for value in reversed(enum_type.values)}


def _read_message_indexes(body: bytes) -> tuple[tuple[int, ...], int]:
    """Return the indexes that start `body`, and their size. Raise `IndexError` if invalid.

    They are a count and then each index, as zigzag varints. A count of zero stands for (0,).

    >>> _read_message_indexes(b"\\x00rest"), _read_message_indexes(b"\\x04\\x02\\x00rest")
    (((0,), 1), ((1, 0), 3))
    """
    count, position = _read_varint(body, 0)
    indexes = []
    for _ in range(count):
        index, position = _read_varint(body, position)
        indexes.append(index)
    return tuple(indexes) or (0,), position


def _read_varint(body: bytes, position: int) -> tuple[int, int]:
    """Return the non-negative zigzag varint at `position`, and the position after it."""
    number = 0
    for offset in range(_MAX_VARINT_BYTES):
        number |= (body[position + offset] & 0x7F) << 7 * offset
        if body[position + offset] < 0x80 and not number & 1:
            return number >> 1, position + offset + 1
        if number & 1:
            break
    raise IndexError(f"no non-negative varint at position {position}")
