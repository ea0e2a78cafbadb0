"""Decimals, dates and times that Kafka Connect and Debezium encode as bytes or integers.

A Connect, Avro or JSON schema identifies these values, and is compiled to a `ConversionPlan`.
"""

from base64 import b64decode, b64encode
from collections.abc import Callable
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from functools import partial
from typing import Any

import numpy as np

from streamminer_connectors.serialization.json import DecodeError, parse_json

type ConversionPlan = dict[str, ConversionPlan] | list[ConversionPlan] | Callable[[Any], Any] | None
"""Mirrors the value: a dict for a record, a one-element list for an array, None for no change."""

_EPOCH = datetime(1970, 1, 1)
_CONNECT_PREFIX, _DEBEZIUM_PREFIX = "org.apache.kafka.connect.data.", "io.debezium."
_PLACEHOLDER = b"__debezium_unavailable_value"
OMITTED_PLACEHOLDERS = (_PLACEHOLDER, _PLACEHOLDER.decode(), b64encode(_PLACEHOLDER).decode())


def decode_unscaled_decimal(value: Any, scale: int) -> Any:
    """Decode a big-endian two's complement integer (bytes or base64) with `scale` decimals."""
    if isinstance(value, str):
        value = b64decode(value, validate=True)
    if not isinstance(value, bytes):
        return value
    if not 0 < len(value) <= 64 or abs(scale) > 100:
        raise ValueError("not a usable decimal")
    return Decimal(f"{int.from_bytes(value, signed=True)}e{-scale}")


def is_omitted(value: Any) -> bool:
    """Return whether `value` is Debezium's placeholder for an unchanged column."""
    if type(value) is list and len(value) == 1:
        value = value[0]
    return type(value) in (str, bytes) and value in OMITTED_PLACEHOLDERS


def decode_variable_scale_decimal(value: Any) -> Any:
    return decode_unscaled_decimal(value["value"], int(value["scale"]))


def decode_date(value: Any) -> Any:
    return date(1970, 1, 1) + timedelta(days=value) if type(value) is int else value


def decode_local_datetime(value: Any, ticks_per_second: int) -> Any:
    """Decode a time without a zone, which Debezium counts from 1970 as if it were UTC."""
    if type(value) is not int:
        return value
    return _EPOCH + timedelta(microseconds=value * 10**6 // ticks_per_second)


def _decode_utc_datetime(value: Any) -> Any:
    return decode_local_datetime(value, 1000).replace(tzinfo=UTC) if type(value) is int else value


def _decode_time_of_day(value: Any, ticks_per_second: int) -> Any:
    return decode_local_datetime(value, ticks_per_second).time() if type(value) is int else value


def _remove_zone_suffix(value: Any) -> Any:
    """With time.precision.mode=isostring, Debezium appends Z to a column that has no zone."""
    return value.removesuffix("Z") if type(value) is str else value


def decode_float32(value: Any) -> Any:
    """Return the shortest decimal for a 32-bit float, without the digits that widening adds."""
    return Decimal(str(np.float32(value))) if type(value) is float else value


_PLAN_BY_TYPE_NAME: dict[str, ConversionPlan] = {
    _CONNECT_PREFIX + "Date": decode_date,
    _CONNECT_PREFIX + "Time": partial(_decode_time_of_day, ticks_per_second=10**3),
    _CONNECT_PREFIX + "Timestamp": _decode_utc_datetime,
    _DEBEZIUM_PREFIX + "data.Json": parse_json,
    _DEBEZIUM_PREFIX + "data.VariableScaleDecimal": decode_variable_scale_decimal,
    _DEBEZIUM_PREFIX + "time.Date": decode_date,
    _DEBEZIUM_PREFIX + "time.IsoDate": _remove_zone_suffix,
    _DEBEZIUM_PREFIX + "time.IsoTime": _remove_zone_suffix,
    _DEBEZIUM_PREFIX + "time.IsoTimestamp": _remove_zone_suffix,
    _DEBEZIUM_PREFIX + "time.Time": partial(_decode_time_of_day, ticks_per_second=10**3),
    _DEBEZIUM_PREFIX + "time.MicroTime": partial(_decode_time_of_day, ticks_per_second=10**6),
    _DEBEZIUM_PREFIX + "time.NanoTime": partial(_decode_time_of_day, ticks_per_second=10**9),
    _DEBEZIUM_PREFIX + "time.Timestamp": partial(decode_local_datetime, ticks_per_second=10**3),
    _DEBEZIUM_PREFIX + "time.MicroTimestamp": partial(
        decode_local_datetime, ticks_per_second=10**6
    ),
    _DEBEZIUM_PREFIX + "time.NanoTimestamp": partial(decode_local_datetime, ticks_per_second=10**9),
}


def _get_named_plan(name: Any, parameters: Any) -> ConversionPlan:
    if name == _CONNECT_PREFIX + "Decimal":
        return lambda value: decode_unscaled_decimal(value, int(parameters["scale"]))
    return _PLAN_BY_TYPE_NAME.get(name) if isinstance(name, str) else None


def _build_record_plan(plans: dict[str, ConversionPlan]) -> ConversionPlan:
    return {name: plan for name, plan in plans.items() if plan} or None


def _build_array_plan(plan: ConversionPlan) -> ConversionPlan:
    return [plan] if plan else None


def build_connect_plan(schema: Any) -> ConversionPlan:
    """Compile the `schema` that Kafka Connect's JSON converter sends with each payload."""
    if plan := _get_named_plan(schema.get("name"), schema.get("parameters")):
        return plan
    if schema.get("type") == "array":
        return _build_array_plan(build_connect_plan(schema["items"]))
    return _build_record_plan(
        {field["field"]: build_connect_plan(field) for field in schema.get("fields", ())}
    )


def build_avro_plan(schema: Any, named_plans: dict[str, ConversionPlan]) -> ConversionPlan:
    """Compile the types that fastavro leaves encoded. Named records are added to `named_plans`."""
    if isinstance(schema, str):
        return decode_float32 if schema == "float" else named_plans.get(schema.rpartition(".")[2])
    if isinstance(schema, list):
        return next(filter(None, [build_avro_plan(branch, named_plans) for branch in schema]), None)
    plan = _get_named_plan(schema.get("connect.name"), schema.get("connect.parameters"))
    if schema["type"] == "record":
        fields = {
            field["name"]: build_avro_plan(field["type"], named_plans) for field in schema["fields"]
        }
        plan = named_plans[schema["name"].rpartition(".")[2]] = plan or _build_record_plan(fields)
        return plan
    if schema["type"] == "array":
        return _build_array_plan(build_avro_plan(schema["items"], named_plans))
    return plan or build_avro_plan(schema["type"], named_plans)


def build_json_schema_plan(schema: Any) -> ConversionPlan:
    """Compile a schema of Connect's JSON Schema converter, where `title` names the type."""
    if not isinstance(schema, dict):
        return None
    if plan := _get_named_plan(schema.get("title"), schema.get("connect.parameters")):
        return plan
    if "oneOf" in schema:
        return next(filter(None, map(build_json_schema_plan, schema["oneOf"])), None)
    fields = {
        name: build_json_schema_plan(child) for name, child in schema.get("properties", {}).items()
    }
    return _build_record_plan(fields) or _build_array_plan(
        build_json_schema_plan(schema.get("items"))
    )


def apply_logical_types(plan: ConversionPlan, value: Any, name: str = "the value") -> Any:
    """Return `value` with the conversions of `plan` applied. `name` is used in placeholders."""
    if plan is None or value is None or is_omitted(value):
        return value
    if isinstance(plan, dict):
        if not isinstance(value, dict):
            return value
        return value | {
            key: apply_logical_types(plan[key], value[key], key) for key in plan if key in value
        }
    if isinstance(plan, list):
        return (
            [apply_logical_types(plan[0], element, name) for element in value]
            if type(value) is list
            else value
        )
    try:
        return plan(value)
    except DecodeError, ValueError, ArithmeticError, LookupError, TypeError, AttributeError:
        # For example the date 'infinity'. The message is rejected only if this column is mapped.
        return f"(an encoded {name} that does not fit its type)"
