"""The fuzz targets. Any input must give a valid batch, or raise one of the project's errors."""

import io
import json
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any
from unittest import mock

import msgspec
import numpy as np

from streamminer.model import limits
from streamminer.model.batch import ANY_STREAM
from streamminer.model.errors import InputError
from streamminer.model.read_result import ReadResult
from streamminer.model.settings import Settings
from streamminer.model.source import Messages
from streamminer_connectors.decoding.decoder import MessageDecoder
from streamminer_connectors.serialization.json import DecodeError
from streamminer_connectors.serialization.schema_registry import SchemaRegistry
from streamminer_connectors.sources.files import read_files

_DECIMAL = {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2}
_LINE = {"item": "string", "quantity": "float", "price": _DECIMAL}


def _make_record_schema(name: str, **fields: Any) -> dict[str, Any]:
    field_schemas = [{"name": field, "type": field_type} for field, field_type in fields.items()]
    return {"type": "record", "name": name, "fields": field_schemas}


_SALE = _make_record_schema(
    "Sale",
    id="long",
    time={"type": "long", "logicalType": "timestamp-micros"},
    lines={"type": "array", "items": _make_record_schema("Line", **_LINE)},
)
_SCHEMAS = {
    "schemas/ids/1": {"schema": json.dumps(_SALE)},
    "schemas/ids/2": {"schema": '{"type": "object"}', "schemaType": "JSON"},
}


def _make_settings(**sections: Any) -> Settings:
    return msgspec.convert(sections, Settings)


_FEED_SETTINGS = [
    _make_settings(),
    _make_settings(fields={"unique_id": True}, source={"decimal_scale": 2}),
    _make_settings(fields={"basket": "$key", "time": "$timestamp", "decimal": ","}),
    _make_settings(catalogue={"exclude": ["tea*"]}),
]
_REGISTRY_SETTINGS = _make_settings(source={"registry": "http://registry.invalid"})


def check_invariants(read_result: ReadResult) -> None:
    """Assert the invariants that the engine's kernels assume, and that all text is encodable."""
    batch = read_result.batch
    assert len(batch.offsets) == len(batch) + 1 == len(batch.time) + 1
    assert batch.offsets[0] == 0 and (np.diff(batch.offsets) >= 0).all()
    assert batch.offsets[-1] == len(batch.item) == len(batch.quantity) == len(batch.utility)
    assert ((batch.item >= 0) & (batch.item < len(batch.items))).all()
    has_stream = (batch.stream >= 0) & (batch.stream < len(batch.streams))
    assert (has_stream | (batch.stream == ANY_STREAM)).all()
    assert (np.abs(batch.utility) <= 2 * limits.MAX_LINE_AMOUNT).all()
    assert all(0 < len(batch.items[code]) <= limits.MAX_TEXT_LENGTH for code in batch.item)
    causes = [rejection.cause for rejection in read_result.rejections]
    assert all(causes)
    "".join(
        [*batch.items, *batch.names, *batch.streams, *read_result.get_source_columns().ids, *causes]
    ).encode()


def _decode_values(settings: Settings, values: list[bytes]) -> None:
    count = len(values)
    messages = Messages(
        "sales",
        np.zeros(count, np.int32),
        np.arange(count),
        np.full(count, 1_773_393_300_000_000),
        [b'{"id": 5}'] * count,
        [value or None for value in values],
    )
    check_invariants(MessageDecoder(settings).decode(messages))


def fuzz_messages(data: bytes) -> None:
    """Decode one poll, with one message per line of `data`."""
    if data:
        _decode_values(_FEED_SETTINGS[data[0] % len(_FEED_SETTINGS)], data[1:].split(b"\n")[:4])


def _fetch_fake_schema(_: SchemaRegistry, path: str) -> dict[str, Any]:
    if path not in _SCHEMAS:
        raise DecodeError("is not in the Schema Registry", code="unusable_schema")
    return _SCHEMAS[path]


def fuzz_registry(data: bytes) -> None:
    """A framed message. The registry is a dict."""
    with mock.patch.object(SchemaRegistry, "_fetch_schema", _fetch_fake_schema):
        _decode_values(_REGISTRY_SETTINGS, [data])


def fuzz_file(settings: Settings, data: bytes) -> None:
    with mock.patch("sys.stdin", io.TextIOWrapper(io.BytesIO(data))), suppress(InputError):
        for read_result in read_files(["-"], settings):
            check_invariants(read_result)


TARGETS: dict[str, Callable[[bytes], None]] = {
    "messages": fuzz_messages,
    "registry": fuzz_registry,
    "documents": partial(fuzz_file, _make_settings(source={"format": "json"})),
    "delimited": partial(fuzz_file, _make_settings()),
    "spmf": partial(fuzz_file, _make_settings(source={"format": "spmf"})),
}
