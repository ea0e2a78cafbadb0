"""Avro and JSON Schema messages, against a registry's HTTP interface on loopback."""

import base64
import io
import json
import logging
import threading
import uuid
from datetime import UTC, datetime
from decimal import Decimal
from http.server import BaseHTTPRequestHandler, HTTPServer

import fastavro
import pytest

from streamminer.model.errors import SettingsError, Unavailable
from streamminer_connectors.decoding.decoder import MessageDecoder
from tests.connectors.decoding.helpers import (
    DecodedEntry,
    decode_values,
    encode_value,
    get_causes,
    list_entries,
    list_lines,
    make_basket,
    make_messages,
    make_settings,
)
from tests.support.brokers import find_free_port


def make_record_schema(name, **fields):
    field_schemas = [{"name": field, "type": field_type} for field, field_type in fields.items()]
    return {"type": "record", "name": name, "namespace": "shop", "fields": field_schemas}


DECIMAL_TYPE = {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2}
LINE_SCHEMA = make_record_schema(
    "Line", sku="string", quantity="float", unit_price=["null", DECIMAL_TYPE]
)
ORDER_SCHEMA = make_record_schema(
    "Order",
    order_id="long",
    sold_at={"type": "long", "logicalType": "timestamp-millis"},
    items={"type": "array", "items": LINE_SCHEMA},
)
SALE = {
    "order_id": 1,
    "sold_at": datetime(2026, 3, 2, 11, tzinfo=UTC),
    "items": [{"sku": "A1", "quantity": 1000.1, "unit_price": Decimal("250.00")}],
}
EXPECTED_ENTRY = DecodedEntry(0, "all", "1", "2026-03-02T11:00:00Z", [("A1", 1000.1, 250025)])


def encode_framed(schema_id, value, schema=None):
    body = io.BytesIO()
    if schema:
        fastavro.schemaless_writer(body, schema, value)
    return b"\0" + schema_id.to_bytes(4) + (body.getvalue() if schema else encode_value(value))


class RegistryHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        server.requests.append((self.path, self.headers.get("Authorization")))
        response = server.responses.get(self.path.partition("?")[0])
        status = 200 if response else 404
        body = json.dumps(response or {"error_code": 40403, "message": "Schema not found"})
        if server.failure:
            status, body = server.failure, f"<html>{self.headers.get('Authorization')}</html>"
        self.send_response(status)
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def registry():
    with HTTPServer(("127.0.0.1", 0), RegistryHandler) as server:
        server.responses = {"/schemas/ids/1": {"schema": json.dumps(ORDER_SCHEMA)}}
        server.requests, server.failure = [], None
        server.source = {"registry": f"http://127.0.0.1:{server.server_port}"}
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_avro_with_its_schema_fetched_once(registry):
    decoder = MessageDecoder(make_settings(source=registry.source))
    for _ in range(2):
        read_result = decoder.decode(make_messages([encode_framed(1, SALE, ORDER_SCHEMA)] * 2))
        assert list_entries(read_result) == [
            EXPECTED_ENTRY,
            EXPECTED_ENTRY._replace(source_index=1),
        ]
    decoder.close()
    assert registry.requests == [("/schemas/ids/1", None)]


def test_schema_references_are_resolved(registry):
    schema_text = json.dumps(ORDER_SCHEMA).replace(json.dumps(LINE_SCHEMA), '"shop.Line"')
    reference = {"name": "shop.Line", "subject": "shop/line", "version": 3}
    registry.responses["/schemas/ids/2"] = {"schema": schema_text, "references": [reference]}
    registry.responses["/subjects/shop%2Fline/versions/3"] = {"schema": json.dumps(LINE_SCHEMA)}
    assert list_entries(
        decode_values([encode_framed(2, SALE, ORDER_SCHEMA)], source=registry.source)
    ) == [EXPECTED_ENTRY]


def test_json_schema_with_connects_types(registry):
    day = {"oneOf": [{"type": "null"}, {"title": "org.apache.kafka.connect.data.Date"}]}
    schema = json.dumps({"type": "object", "properties": {"time": day}})
    registry.responses["/schemas/ids/2"] = {"schemaType": "JSON", "schema": schema}
    [entry] = list_entries(
        decode_values([encode_framed(2, make_basket(time=20514))], source=registry.source)
    )
    assert (entry.time, entry.lines) == ("2026-03-02", [("A1", 2, 3.8)])


def test_framed_json_needs_no_registry():
    assert list_lines(decode_values([encode_framed(2, make_basket())])) == [("A1", 2, 3.8)]


def test_debezium_in_avro_with_an_avro_key(registry):
    local = {"type": "long", "connect.name": "io.debezium.time.MicroTimestamp"}
    row = make_record_schema(
        "Value", id="int", order_id="int", sold_at=local, sku="string", total=DECIMAL_TYPE
    )
    envelope = make_record_schema(
        "Envelope", before=["null", row], after=["null", "Value"], op="string"
    )
    key = make_record_schema("Key", id="int")
    registry.responses["/schemas/ids/2"] = {"schema": json.dumps(envelope)}
    registry.responses["/schemas/ids/3"] = {"schema": json.dumps(key)}
    after = {
        "id": 5,
        "order_id": 1,
        "sold_at": 1772452800 * 10**6,
        "sku": "A1",
        "total": Decimal("2.5"),
    }
    value = encode_framed(2, {"before": None, "after": after, "op": "c"}, envelope)
    read_result = decode_values(
        [value, None], [encode_framed(3, {"id": 5}, key)] * 2, source=registry.source
    )
    assert [entry[3:] for entry in list_entries(read_result)] == [
        ("2026-03-02T12:00:00", [("A1", 1, 2.5)]),
        (None, []),
    ]
    assert read_result.batch.line_id[0] == read_result.batch.line_id[1]


def test_invalid_messages_are_rejected_and_the_rest_decoded(registry):
    registry.responses["/schemas/ids/2"] = {"schemaType": "THRIFT", "schema": "struct A {}"}
    registry.responses["/schemas/ids/3"] = {"schema": '{"type": "nothing"}'}
    valid = encode_framed(1, SALE, ORDER_SCHEMA)
    nan = encode_framed(
        1, SALE | {"items": [SALE["items"][0] | {"quantity": float("nan")}]}, ORDER_SCHEMA
    )
    values = [valid[:-3], valid + b"x", *(encode_framed(n, b"x") for n in (2, 3, 9)), nan, valid]
    read_result = decode_values(values, source=registry.source)
    assert list_entries(read_result) == [EXPECTED_ENTRY._replace(source_index=6)]
    expected_phrases = [
        "does not fit",
        "longer",
        "THRIFT",
        "not an Avro",
        "not in the Schema",
        "NaN",
    ]
    for cause, phrase in zip(get_causes(read_result).values(), expected_phrases, strict=True):
        assert phrase in cause


@pytest.mark.parametrize("status", [200, 301, 401, 404, 429, 503])
def test_registry_failure_is_retryable_and_leaks_no_secret(registry, status, caplog, monkeypatch):
    caplog.set_level(logging.DEBUG)
    monkeypatch.setenv("REGISTRY_PASSWORD", "hunter2")
    url = registry.source["registry"].replace("//", "//miner:${REGISTRY_PASSWORD}@")
    decoder, messages = (
        MessageDecoder(make_settings(source={"registry": url})),
        make_messages([encode_framed(1, SALE, ORDER_SCHEMA)]),
    )
    registry.failure = status
    with pytest.raises(Unavailable, match=f"127.0.0.1.*{status}") as raised:
        decoder.decode(messages)
    assert not decoder.has_schema
    registry.failure = None
    assert list_entries(decoder.decode(messages)) == [EXPECTED_ENTRY]
    token = base64.b64encode(b"miner:hunter2").decode()
    assert registry.requests[-1][1] == f"Basic {token}"
    for secret in ("hunter2", token):
        assert secret not in f"{raised.value} {caplog.text} {decoder.serialize_state()}"


def test_a_bearer_token_and_a_path(registry):
    registry.responses["/apis/ccompat/v7/schemas/ids/1"] = registry.responses.pop("/schemas/ids/1")
    source = {"registry": registry.source["registry"] + "/apis/ccompat/v7", "registry_token": "t0"}
    assert list_entries(decode_values([encode_framed(1, SALE, ORDER_SCHEMA)], source=source)) == [
        EXPECTED_ENTRY
    ]
    assert registry.requests[0][1] == "Bearer t0"


def test_unreachable_registry_raises_unavailable():
    source = {"registry": f"http://miner:hunter2@127.0.0.1:{find_free_port()}"}
    with pytest.raises(Unavailable, match="cannot be reached") as raised:
        decode_values([encode_framed(1, SALE, ORDER_SCHEMA)], source=source)
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize(
    "source",
    [
        {"registry": "miner:hunter2@127.0.0.1"},
        {"registry": "http://miner:hunter2/x@127.0.0.1"},
        {"registry": "https://127.0.0.1", "registry_ca": "no-such-file"},
    ],
)
def test_invalid_registry_settings_are_named(source):
    with pytest.raises(SettingsError, match=r"source\.registry") as raised:
        decode_values([encode_framed(1, SALE, ORDER_SCHEMA)], source=source)
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize("uses_guid", [True, False])
def test_schema_ids_in_headers(registry, uses_guid):
    guid, key_schema = uuid.UUID(int=7), make_record_schema("Key", store="string")
    registry.responses[f"/schemas/guids/{guid}"] = {"schema": json.dumps(ORDER_SCHEMA)}
    registry.responses["/schemas/ids/8"] = {"schema": json.dumps(ORDER_SCHEMA)}
    registry.responses["/schemas/ids/9"] = {"schema": json.dumps(key_schema)}
    headers = [
        ("__value_schema_id", b"overridden by the last header"),
        ("__value_schema_id", b"\1" + guid.bytes if uses_guid else encode_framed(8, b"")),
        ("__key_schema_id", encode_framed(9, b"")),
    ]
    value, key = (
        encode_framed(0, SALE, ORDER_SCHEMA)[5:],
        encode_framed(0, {"store": "s7"}, key_schema)[5:],
    )
    messages = make_messages([value] * 2, [key] * 2, headers=[headers, headers[:1]])
    settings = make_settings(source=registry.source, fields={"stream": "$key.store"})
    read_result = MessageDecoder(settings).decode(messages)
    assert list_entries(read_result) == [EXPECTED_ENTRY._replace(stream="s7")]
    assert "schema id header" in get_causes(read_result)[1]


def test_confluents_example_of_pizza_orders(registry, shared):
    text = (shared / "data/pos/datagen_pizza_orders.avsc").read_text()
    registry.responses["/schemas/ids/2"] = {"schema": text}
    line = {"product_id": 66, "category": "calzone", "quantity": 4, "unit_price": 18.78}
    order = {"store_id": 3, "store_order_id": 1000, "coupon_code": 1, "date": 18500}
    order |= {"status": "accepted", "order_lines": [line | {"net_price": 75.12}]}
    [entry] = list_entries(
        decode_values([encode_framed(2, order, json.loads(text))], source=registry.source)
    )
    assert (entry.stream, entry.time, entry.lines) == ("3", "2020-08-26", [("66", 4, 75.12)])
