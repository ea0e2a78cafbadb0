"""The shape tier gives exactly the results of the generic tier."""

import io
import json
import os
import random
import subprocess
import sys
from contextlib import closing
from copy import deepcopy
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path

import fastavro
import pytest
from google.protobuf import json_format, message_factory

from streamminer.demo.shop import simulate
from streamminer_connectors.decoding import file_decoder, flat_json, generic_decoder, shape_decoder
from streamminer_connectors.decoding.decoder import MessageDecoder
from streamminer_connectors.scanning import json_lines
from streamminer_connectors.serialization.protobuf_schema import load_schema
from tests.connectors.decoding.helpers import (
    NOON,
    decode_file,
    get_causes,
    make_messages,
    make_settings,
    snapshot_result,
)
from tests.connectors.decoding.test_presets import make_shopify_order, make_square_order
from tests.support import message_shapes
from tests.support.message_shapes import make_avro_record
from tests.support.protobuf_registry import MockRegistry

MESSAGE_COUNT = 60
UNEXPECTED_VALUES = [None, "", "7", "007", "NaN", "x", 0, -3, 2.5, 1e30, 1e-7, 10**50, True, False]
UNEXPECTED_VALUES += [[], [1], {}, {"amount": 2}, {"amount": 250, "divisor": 100}, "d", "u", "AQ=="]
UNEXPECTED_VALUES += ['[{"sku": "a", "qty": 1, "unit_price": 1}]', '{"a": 1}', "refund", "\u00e9\n"]
UNEXPECTED_VALUES += ["__debezium_unavailable_value", "\U0001f600", "\ud800"]


def make_order(rng, number):
    lines = [
        {
            "product": {"sku": rng.choice("abc"), "name": rng.choice(["Tea", "Caf\u00e9"])},
            "qty": rng.randint(1, 3),
            "unit_price": {"amount": rng.randint(1, 999) / 100, "currency": "EUR"},
            "discounts": [],
            "colour": None,
        }
        for _ in range(rng.randint(1, 3))
    ]
    basket_fields = {
        "order_id": number,
        "placed_at": NOON,
        "store": rng.choice("xy"),
        "status": "paid",
    }
    return basket_fields | {
        "items": lines,
        "customer": None,
        "payments": [{"by": "card", "sum": 3}],
    }


def make_line(rng, number):
    return {"receipt": number // 3, "time": NOON, "sku": rng.choice("ab"), "qty": 1, "price": 0.1}


def make_cloud_event(rng, number):
    return {"specversion": "1.0", "type": "sale", "time": NOON, "data": make_order(rng, number)}


def make_wrapped_order(rng, number):
    return {"meta": {"v": 1}, "payload": {"order": make_order(rng, number)}}


def make_discounted_order(rng, number):
    order = make_order(rng, number)
    for line in order["items"]:
        line["discounts"] = [{"amount": rng.choice([0.01, 0])} for _ in range(rng.randrange(3))]
    return order


def make_order_or_header(rng, number):
    return make_order(rng, number) | ({"items": []} if number > 8 and number % 2 else {})


def make_square(rng, number):
    return make_square_order(id=f"o{number}", state=rng.choice(["COMPLETED", "OPEN"]))


def make_shopify(rng, number):
    order = make_shopify_order(id=number)
    order["line_items"][0]["tax_lines"] = [{"price": "0.10"}] * rng.randrange(3)
    return json.loads(json.dumps(order))


def make_change(rng, number):
    row = {"id": number, "order_id": number // 3, "sold_at": 1_772_449_200_000_000 + 500 * number}
    row |= {"sku": rng.choice("ab"), "quantity": 1, "unit_price": rng.choice(["AQ==", "APo="])}
    return {"before": None, "after": row, "source": {"lsn": number}, "op": rng.choice("cru")}


def make_change_with_schema(rng, number):
    decimal = {"name": "org.apache.kafka.connect.data.Decimal", "parameters": {"scale": "2"}}
    columns = [{"field": "sold_at", "name": "io.debezium.time.MicroTimestamp"}]
    columns += [{"field": "unit_price"} | decimal]
    schema = {"fields": [{"field": "after", "fields": columns}]}
    return {"schema": schema, "payload": make_change(rng, number)}


def make_flattened_change(rng, number):
    return make_change(rng, number)["after"] | {"__deleted": rng.choice(["false"] * 9 + ["true"])}


def mutate_value(rng, value):
    """Change, drop or add one value somewhere."""
    key = rng.choice([*value] if isinstance(value, dict) else range(len(value)))
    if isinstance(value[key], dict | list) and value[key] and rng.random() < 0.75:
        mutate_value(rng, value[key])
    elif (draw := rng.random()) < 0.15:
        del value[key]
    elif draw < 0.3 and isinstance(value, dict):
        value[rng.choice(["discount", "cost", "op", "body", "other"])] = rng.choice(
            UNEXPECTED_VALUES
        )
    else:
        value[key] = deepcopy(rng.choice(UNEXPECTED_VALUES))


def corrupt_bytes(rng, value):
    index = rng.randrange(len(value))
    return value[:index] + rng.randbytes(rng.randrange(3)) + value[index + rng.randrange(2) :]


@pytest.fixture
def compare_tiers(monkeypatch):
    """Assert that both tiers agree, and return how many messages the shape tier has declined."""

    def compare(records, **sections):
        keys, values = zip(*records, strict=True)
        messages, generic_counts = make_messages(values, keys), []
        collect_sales = generic_decoder.collect_sales

        def count_and_collect(messages, indices, *arguments):
            generic_counts.append(len(indices))
            return collect_sales(messages, indices, *arguments)

        monkeypatch.setattr(generic_decoder, "collect_sales", count_and_collect)
        monkeypatch.setattr(shape_decoder, "MIN_SHAPE_COUNT", 1)
        results = []
        with closing(MessageDecoder(make_settings(**sections))) as decoder:
            decoder.decode(make_messages(values[:8], keys[:8]))
            for min_count in (len(values) + 1, 1):
                monkeypatch.setattr(shape_decoder, "MIN_MESSAGE_COUNT", min_count)
                result = decoder.decode(messages)
                results.append((snapshot_result(result), get_causes(result)))
        assert results[1] == results[0]
        assert len(result.batch) > len(values) / 2
        return generic_counts[-1]

    return compare


@pytest.fixture(scope="module")
def registry():
    with MockRegistry({}) as server:
        message_shapes.register_schemas(server)
        yield server


SCALES = {"source": {"decimal_scale": {"unit_price": 2}}}


@pytest.mark.parametrize("seed", range(int(os.environ.get("STREAMMINER_SHAPE_SEEDS", "1"))))
@pytest.mark.parametrize(
    ("make_message", "sections"),
    [
        (make_order, {}),
        (make_order, {"fields": {"decimal": ",", "stream": "$key.store"}}),
        (make_discounted_order, {}),
        (make_order_or_header, {}),
        (make_line, {}),
        (make_cloud_event, {}),
        (make_wrapped_order, {}),
        (make_square, {}),
        (make_shopify, {}),
        (make_change, SCALES),
        (make_change_with_schema, {}),
        (make_flattened_change, SCALES),
    ],
)
def test_mutated_json_is_decoded_as_by_the_generic_tier(
    make_message, sections, seed, compare_tiers
):
    rng, records = random.Random(f"{make_message.__name__} {seed}"), []
    for number in range(1, MESSAGE_COUNT):
        key, value = {"store": "x", "id": number}, make_message(rng, number)
        if number > 8 and rng.random() < 0.3:
            mutate_value(rng, value.get("payload", value))
        if number > 8 and rng.random() < 0.1:
            key = rng.choice([None, "text", b"\xff", {"id": number}, {"id": None}, '"k"', "{"])
        value = json.dumps(value, separators=(",", ":")).encode()
        records.append((key, corrupt_bytes(rng, value) if number % 10 == 9 else value))
    records += [(None, None), (None, b"\xff"), (None, b"{")]
    assert compare_tiers(records, **sections) < MESSAGE_COUNT / 2


@pytest.mark.parametrize("make_message", [make_order, make_line, make_wrapped_order, make_square])
def test_a_large_file_is_read_as_a_small_one(make_message, monkeypatch):
    rng = random.Random(0)
    values = [make_message(rng, number) for number in range(3, 600)]
    for index in (400, 590):
        values[index] |= {"colour": "red", "qty": 1.5}
    lines = list(map(json.dumps, values))
    if make_message is not make_line:
        lines[5:5] = ["", "{", lines[0] + ","]
    data = "\r\n".join(lines).encode()
    expected = decode_file("sales.jsonl", data)

    parts, decode_line_chunk = [], file_decoder.decode_line_chunk
    monkeypatch.setattr(json_lines, "MIN_FILE_BYTES", 0)
    monkeypatch.setattr(json_lines, "_CHUNK_BYTES", len(data) // 3)
    monkeypatch.setattr(flat_json, "_SAMPLE_LINE_COUNT", 5)
    monkeypatch.setattr(
        file_decoder,
        "decode_line_chunk",
        lambda *arguments: parts.append(decode_line_chunk(*arguments)) or parts[-1],
    )
    actual = decode_file("sales.jsonl", data)
    assert (snapshot_result(actual), actual.notes) == (snapshot_result(expected), expected.notes)
    assert list(map(bool, parts)) == ([] if make_message is make_line else [False, True, True])


def test_repeated_and_escaped_keys_are_read_as_by_the_generic_tier(compare_tiers):
    lines = [json.dumps(make_line(random.Random(0), number)) for number in range(12)]
    lines += [lines[0].replace('"qty"', '"price": 9, "qty"'), lines[0].replace("sku", "s\\u006bu")]
    assert compare_tiers([(None, line) for line in lines]) == 2


@pytest.mark.parametrize(
    "encode",
    [
        message_shapes.encode_custom_json,
        message_shapes.encode_square_order,
        message_shapes.encode_avro,
        message_shapes.encode_protobuf,
        message_shapes.DebeziumEncoder(),
    ],
)
def test_the_benchmarks_messages_all_take_the_shape_tier(encode, registry, compare_tiers):
    baskets = [json.loads(value) for _, value in simulate(2, 1, 10).iterate_messages()]
    records = [record for basket in baskets for record in encode(basket)]
    assert compare_tiers(records, source={"registry": registry.url}) == 0


def create_avro_writer(registry):
    decimal = {"type": "fixed", "name": "Cents", "size": 4, "logicalType": "decimal"}
    line = [("sku", "string"), ("quantity", "float"), ("gift", "boolean"), ("blob", "bytes")]
    line += [("unit_price", [decimal | {"precision": 9, "scale": 2}, "null"])]
    fields = [("order_id", "long"), ("note", ["null", "string", "int"]), ("nothing", "null")]
    fields += [("sold_at", {"type": "long", "logicalType": "timestamp-micros"})]
    fields += [("status", {"type": "enum", "name": "Status", "symbols": ["PAID", "CANCELLED"]})]
    fields += [("expiry", {"type": "int", "logicalType": "date"}), ("parent", ["null", "Order"])]
    fields += [("items", {"type": "array", "items": make_avro_record("Line", line)})]
    schema = make_avro_record("Order", fields)
    entry = registry.register_schema("types", {"schemaType": "AVRO", "schema": json.dumps(schema)})

    def write_order(rng, number):
        items = [
            {
                "sku": rng.choice(["a", "\u00e9"]),
                "quantity": rng.choice([0.1, -1, 2]),
                "blob": b"\xff",
            }
            | {"gift": rng.random() < 0.2, "unit_price": Decimal(rng.randrange(999)) / 100}
            for _ in range(rng.randint(1, 3))
        ]
        order = {"order_id": number - 20, "note": "x" if number == 20 else None, "items": items}
        order |= {"sold_at": datetime(2026, 3, 2, 11, 0, 0, number % 2, UTC)}
        order |= {"status": "PAID" if number % 7 else "CANCELLED", "expiry": date(2027, 1, 1)}
        fastavro.schemaless_writer(body := io.BytesIO(), schema, order)
        return entry["id"].to_bytes(5), body.getvalue()

    return write_order


def create_protobuf_writer(registry):
    text = """
        syntax = "proto3";
        import "google/protobuf/timestamp.proto";
        import "google/protobuf/wrappers.proto";
        import "google/type/money.proto";
        enum Status { STATUS_PAID = 0; STATUS_CANCELLED = 1; }
        message Order {
          message Item {
            string sku = 1; sint32 quantity = 3; google.type.Money unit_price = 2; bool gift = 4;
            google.protobuf.FloatValue discount = 5; oneof place { fixed32 a = 6; bytes b = 7; }
          }
          int64 order_id = 1; google.protobuf.Timestamp sold_at = 2; Status status = 3;
          repeated Item items = 4; map<string, string> tags = 5; repeated int32 sizes = 6;
          Order parent = 7; optional uint32 store_id = 300;
        }
    """
    entry = registry.register_schema("types", {"schema": text})
    descriptor = load_schema([("order.proto", text)]).message_types_by_name["Order"]
    order_class = message_factory.GetMessageClass(descriptor)

    def write_order(rng, number):
        items = [
            {
                "sku": rng.choice(["a", "\u00e9"]),
                "quantity": rng.randint(-1, 2),
                "a": rng.randrange(2),
            }
            | {"unit_price": {"units": rng.randrange(3), "nanos": 10**8, "currency_code": "EUR"}}
            | rng.choice([{}, {"discount": 0.1}])
            for _ in range(rng.randint(1, 3))
        ]
        order = {"order_id": number - 20, "items": items, "status": int(not number % 7)}
        order |= {"sold_at": f"2026-03-02T11:00:00.{number % 2}Z", "store_id": rng.randrange(2)}
        order |= {20: {"tags": {"a": "b"}}, 21: {"sizes": [1]}, 22: {"parent": {}}}.get(number, {})
        body = json_format.ParseDict(order, order_class()).SerializeToString()
        return entry["id"].to_bytes(5) + b"\0", body

    return write_order


@pytest.mark.parametrize("seed", range(int(os.environ.get("STREAMMINER_SHAPE_SEEDS", "1"))))
@pytest.mark.parametrize("create_writer", [create_avro_writer, create_protobuf_writer])
def test_corrupt_binary_is_decoded_as_by_the_generic_tier(
    create_writer, seed, registry, compare_tiers
):
    rng, write_order, records = random.Random(seed), create_writer(registry), []
    for number in range(3 * MESSAGE_COUNT):
        prefix, body = write_order(rng, number)
        is_corrupt = number > 30 and number % 2
        records.append((None, prefix + (corrupt_bytes(rng, body) if is_corrupt else body)))
    assert compare_tiers(records, source={"registry": registry.url}) < len(records) / 2


def test_json_scanner_accepts_only_valid_json_and_stays_in_bounds():
    """Without the JIT, numpy checks every index."""
    program = r"""
import msgspec, numpy as np
from streamminer.model.packed_bytes import pack_bytes
from streamminer_connectors.scanning.formats import MessageFormat
from streamminer_connectors.scanning.tape import scan_messages
def is_scanned(value):
    tapes = scan_messages(pack_bytes([value]), np.arange(1), lambda _: MessageFormat("json"))
    return len(next(tapes).indices)
whole = '{"a":[-0.5e1,{},null,true],"\\n":"\\ud83d\\ude00é","b":[ ]}'.encode()
assert is_scanned(whole)
for size in range(1, len(whole)):
    assert not is_scanned(whole[:size])
    for byte in b'"\\{],0 \xe0':
        if is_scanned(value := whole[:size] + bytes([byte]) + whole[size + 1 :]):
            msgspec.json.decode(value)
"""
    environment, root = os.environ | {"NUMBA_DISABLE_JIT": "1"}, Path(__file__).parents[3]
    subprocess.run(
        [sys.executable, "-Wignore", "-c", program], env=environment, cwd=root, check=True
    )
