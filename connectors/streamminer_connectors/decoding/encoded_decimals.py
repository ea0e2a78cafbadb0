"""Decimals that Debezium and Kafka Connect encode in base64, in messages without a schema."""

import re
from collections.abc import Mapping
from typing import Any

from streamminer_connectors.decoding.flattening import NUMERIC_ROLES, FlatRow, get_path_role
from streamminer_connectors.serialization.json import DecodeError
from streamminer_connectors.serialization.logical_types import (
    decode_unscaled_decimal,
    decode_variable_scale_decimal,
)
from streamminer_connectors.tables.parsing.decimals import parse_decimal
from streamminer_connectors.tables.row_errors import quote_text

BASE64_PATTERN = r"(?:[A-Za-z0-9+/]{4})*(?:[A-Za-z0-9+/]{4}|[A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)"
_match_base64 = re.compile(BASE64_PATTERN).fullmatch
_CONVERTER_ADVICE = {
    True: "decimal.handling.mode=string on the connector",
    False: "decimal.format=NUMERIC on Kafka Connect's JSON converter",
}


def decode_decimals(
    row: FlatRow,
    lines_path: str | None,
    roles: Mapping[str, str],
    scales: int | Mapping[str, int] | None,
    is_cdc: bool,
) -> None:
    """Decode the encoded numbers of the line `row` in place. Raises `DecodeError`.

    `roles` has the paths that the settings name, and `scales` is `source.decimal_scale`.
    """
    scale_by_path: dict[str, int | None] = {}
    for path, value in row.items():
        is_variable = type(value) is dict and "scale" in value
        if not (
            is_variable or (type(value) is str and not len(value) % 4 and _match_base64(value))
        ):
            continue
        name = path.removeprefix(f"{lines_path}.")
        if (
            roles.get(path) or roles.get(name) or get_path_role(path, lines_path)
        ) not in NUMERIC_ROLES:
            continue
        if is_variable:
            row[path] = _decode_decimal(path, value, None)
            continue
        scale = scales.get(name, scales.get(path)) if isinstance(scales, Mapping) else scales
        is_number = value.isdigit() if is_cdc else parse_decimal(value) is not None
        if scale is not None or not is_number:
            scale_by_path[path] = scale
    if isinstance(scales, int) and len(scale_by_path) > 1:
        # Four digits are valid base64, but are more likely a number sent as text.
        scale_by_path = {
            path: scale for path, scale in scale_by_path.items() if not row[path].isdigit()
        }
        if len(scale_by_path) > 1:
            raise DecodeError(
                f"{' and '.join(map(quote_text, scale_by_path))} are decimals in base64, and each "
                f"column has its own scale. {_suggest_scales(scale_by_path, lines_path, is_cdc)}",
                code="unknown_decimal_scale",
            )
    for path, scale in scale_by_path.items():
        if scale is None:
            raise DecodeError(
                f"{quote_text(path)} is {quote_text(row[path])}: not a number, or a decimal in "
                "base64 whose scale the message omits. "
                f"{_suggest_scales(scale_by_path, lines_path, is_cdc)}",
                code="unknown_decimal_scale",
            )
        row[path] = _decode_decimal(path, row[path], scale)


def _decode_decimal(path: str, value: Any, scale: int | None) -> Any:
    try:
        return (
            decode_variable_scale_decimal(value)
            if scale is None
            else decode_unscaled_decimal(value, scale)
        )
    except ValueError, LookupError, TypeError, ArithmeticError:
        raise DecodeError(
            f"{quote_text(path)} is not a decimal as Debezium encodes one", code="invalid_decimal"
        ) from None


def _suggest_scales(paths: Mapping[str, Any], lines_path: str | None, is_cdc: bool) -> str:
    names = [path.removeprefix(f"{lines_path}.") for path in paths]
    entries = ", ".join(f'"{name}" = N' if "." in name else f"{name} = N" for name in names)
    return (
        f"Set source.decimal_scale = {{{entries}}}, where N is the column's digits after the "
        f"point, or set {_CONVERTER_ADVICE[is_cdc]}"
    )
