"""Parse JSON within the message limits, and describe syntax errors."""

import re
from decimal import Decimal
from typing import Any

import msgspec

from streamminer.model.batch import Rejection
from streamminer.model.limits import MAX_MESSAGE_BYTES, MAX_MESSAGE_DEPTH

decode_json = msgspec.json.Decoder(float_hook=Decimal).decode
TOO_DEEP = f"it is nested more than {MAX_MESSAGE_DEPTH} deep, which is the limit"


class DecodeError(Exception):
    """One message is invalid, and the others are unaffected. `code` is the `Rejection.code`."""

    def __init__(self, cause: str, code: str) -> None:
        super().__init__(cause)
        self.code = code

    def to_rejection(self, source_index: int) -> Rejection:
        return Rejection(source_index, str(self), code=self.code)


def parse_json(data: bytes | str) -> Any:
    """Parse `data`, with fractions as `Decimal` so that amounts stay exact."""
    if isinstance(data, str):
        data = data.encode(errors="surrogatepass")
    data = data.removeprefix(b"\xef\xbb\xbf")
    try:
        value = decode_json(data)
    except RecursionError:
        raise DecodeError(TOO_DEEP, code="nesting_too_deep") from None
    except msgspec.ValidationError, ArithmeticError:
        raise DecodeError(
            "it holds a number that is too large to read", code="number_too_large"
        ) from None
    except ValueError as error:
        raise DecodeError(_describe_syntax_error(data, error), code="invalid_json") from None
    if data.count(b"{") + data.count(b"[") > MAX_MESSAGE_DEPTH:
        check_depth(value)
    return value


def check_size(data: bytes) -> None:
    if len(data) > MAX_MESSAGE_BYTES:
        raise DecodeError(
            f"it has {len(data):,} bytes, and the limit is {MAX_MESSAGE_BYTES:,}",
            code="message_too_large",
        )


def check_depth(value: Any) -> None:
    level = [value]
    for _ in range(MAX_MESSAGE_DEPTH):
        level = [
            child
            for parent in level
            if isinstance(parent, dict | list)
            for child in (parent.values() if isinstance(parent, dict) else parent)
            if type(child) is dict or type(child) is list
        ]
        if not level:
            return
    raise DecodeError(TOO_DEEP, code="nesting_too_deep")


def _describe_syntax_error(data: bytes, error: ValueError) -> str:
    if not data.strip():
        return "it is empty"
    try:
        data.decode()
    except UnicodeDecodeError as unicode_error:
        position = unicode_error.start
        return f"it is not UTF-8 text (byte {position} is 0x{data[position]:02x})"
    match = re.search(r"\(byte (\d+)\)", str(error))
    position = int(match[1]) if match else 0
    if literal := re.match(rb"-?(NaN|Infinity)", data[position : position + 9]):
        return f"it holds {literal[0].decode()} at byte {position}, which is not a number in JSON"
    detail = str(error).removeprefix("JSON is malformed: ")
    return f"it is not valid JSON: {detail[:1].lower()}{detail[1:]}"
