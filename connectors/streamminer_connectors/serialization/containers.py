"""Split a file into messages: JSON Lines, concatenated JSON documents or an Avro container."""

import io
import json
import re
from collections.abc import Iterator
from itertools import islice

from streamminer.model.errors import InputError, import_optional
from streamminer_connectors.serialization.json import TOO_DEEP, DecodeError, check_size, parse_json
from streamminer_connectors.serialization.logical_types import apply_logical_types, build_avro_plan
lazy from streamminer_connectors.serialization.deserializer import ParsedMessage

_SNIFFED_LINE_COUNT = 5
"""More than one, because the first line of a file that was split may be incomplete."""


def is_json_lines(data: bytes) -> bool:
    """Return whether the non-blank `data` has one JSON value per line."""
    lines = list(islice((line for line in io.BytesIO(data) if line.strip()), _SNIFFED_LINE_COUNT))
    if lines[0].strip() in (b"{", b"[") or lines[0].lstrip().startswith(b"[") or len(lines) == 1:
        return len(lines) > 1 and _is_valid_json(lines[0])
    return any(line.startswith(b"{") and _is_valid_json(line) for line in lines)


def _is_valid_json(line: bytes) -> bool:
    try:
        parse_json(line)
    except DecodeError:
        return False
    return True


def iterate_json_lines(data: bytes, first_line_number: int = 1) -> Iterator[ParsedMessage]:
    """Yield a message for each non-blank line of `data`."""
    for line_number, line in enumerate(io.BytesIO(data), first_line_number):
        try:
            check_size(line)
            if line.strip():
                yield ParsedMessage(line_number, parse_json(line.rstrip().removesuffix(b",")))
        except DecodeError as error:
            yield ParsedMessage(line_number, error)


def iterate_json_documents(name: str, data: bytes) -> Iterator[ParsedMessage]:
    """Yield each top-level document or array element. Raise `InputError` for a syntax error."""
    text = data.decode()
    # Only the standard library reports where a value ends. Its value is unused: it allows NaN.
    scan_value = json.JSONDecoder(parse_float=str, parse_int=str, object_pairs_hook=len).raw_decode
    skip_separators = re.compile(r"[\s,]*").match
    end, counted_until, line_number, is_in_array = 0, 0, 1, False
    while (start := skip_separators(text, end).end()) < len(text) or is_in_array:  # type: ignore[union-attr]
        if text[start : start + 1] == ("]" if is_in_array else "["):
            end, is_in_array = start + 1, not is_in_array
            continue
        line_number += text.count("\n", counted_until, start)
        counted_until = start
        try:
            _, end = scan_value(text, start)
            yield ParsedMessage(line_number, parse_json(text[start:end]))
        except DecodeError as error:
            yield ParsedMessage(line_number, error)
        except RecursionError:
            raise InputError(f"{name}, line {line_number}: {TOO_DEEP}.") from None
        except json.JSONDecodeError as error:
            cause = "it is truncated" if error.pos >= len(text.rstrip()) else error.msg
            location = f"line {error.lineno}, column {error.colno}"
            raise InputError(f"{name}, {location}: it is not valid JSON ({cause}).") from None


def iterate_avro_records(name: str, data: bytes) -> Iterator[ParsedMessage]:
    """Yield the records of an Avro container, numbered from 1. Raises `InputError`."""
    fastavro = import_optional("fastavro", "avro")
    record_count = 0
    try:
        reader = fastavro.reader(io.BytesIO(data))
        plan = build_avro_plan(json.loads(reader.metadata["avro.schema"]), {})
        for record_count, record in enumerate(reader, 1):
            yield ParsedMessage(record_count, apply_logical_types(plan, record), is_typed=True)
    except Exception as error:  # fastavro and its codecs have no common exception class.
        raise InputError(
            f"{name} cannot be read as Avro after {record_count:,} records: it is corrupt or "
            f"truncated ({type(error).__name__}: {str(error)[:200]})."
        ) from None
