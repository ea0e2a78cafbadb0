"""Protobuf that confluent-kafka's serializer writes is read as the same sales in JSON are."""

import json
import sys
from contextlib import closing
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path

import pytest
from confluent_kafka.schema_registry import SchemaRegistryClient, header_schema_id_serializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf import descriptor_pb2, descriptor_pool, json_format, message_factory
from google.type import money_pb2
from grpc_tools import protoc

from streamminer.model.errors import SettingsError, Unavailable
from streamminer.model.settings.source import SourceSettings
from streamminer_connectors.decoding.decoder import MessageDecoder
from streamminer_connectors.serialization.schema_registry import SchemaRegistry
from tests.connectors.decoding.helpers import (
    decode_values,
    get_causes,
    list_entries,
    list_lines,
    make_messages,
    make_settings,
)
from tests.runtime import harness
from tests.support.protobuf_registry import MockRegistry

TEXTS = {
    "shop/line.proto": """
        syntax = "proto3";
        package shop;
        message Line {
          string item = 1; string name = 2; float quantity = 3; double price = 4; double cost = 5;
        }
    """,
    "shop/sales.proto": """
        syntax = "proto3";
        package shop;
        import "google/protobuf/struct.proto";
        import "google/protobuf/timestamp.proto";
        import "google/protobuf/wrappers.proto";
        import "google/type/date.proto";
        import "google/type/money.proto";
        import "shop/line.proto";
        message Key { string store = 1; }
        message Events {
          message Unused {}
          message Basket {
            string id = 1; google.protobuf.Timestamp time = 2; string stream = 3;
            repeated Line lines = 4;
          }
        }
        enum OrderStatus { ORDER_STATUS_COMPLETED = 0; ORDER_STATUS_CANCELLED = 1; }
        message Order {
          message Item { string sku = 1; int32 quantity = 2; google.type.Money unit_price = 3; }
          int64 order_id = 1; google.protobuf.Timestamp sold_at = 2; int32 store_id = 3;
          OrderStatus status = 4; repeated Item items = 5;
        }
        message Types {
          int32 count = 1; optional int32 nullable = 2; bool flag = 3; string text = 4;
          oneof choice { int32 first = 5; string second = 6; }
          map<int32, Key> keys = 7; google.protobuf.DoubleValue wrapped = 8; Types child = 9;
          google.type.Date day = 10; google.protobuf.Struct extra = 11; repeated float sizes = 12;
          google.protobuf.Timestamp time = 13;
        }
    """,
}
ORDER = {
    "order_id": 0,
    "sold_at": "2026-03-02T11:00:00.5Z",
    "store_id": 0,
    "items": [
        {"sku": "A1", "quantity": 2, "unit_price": {"units": 2, "nanos": 500_000_000}},
        {"sku": "B2", "quantity": 1, "unit_price": {"units": 30, "currency_code": "EUR"}},
        {"sku": "gift", "quantity": 1, "unit_price": {}},
    ],
}


@pytest.fixture(scope="module")
def message_pool(tmp_path_factory):
    """The producer's types, compiled by protoc from files, as its build would."""
    directory = tmp_path_factory.mktemp("proto")
    (directory / "shop").mkdir()
    for name, text in TEXTS.items():
        (directory / name).write_text(text)
    includes = [
        directory,
        Path(protoc.__file__).with_name("_proto"),
        Path(money_pb2.__file__).parents[2],
    ]
    arguments = [f"--proto_path={path}" for path in includes]
    arguments += ["--include_imports", f"--descriptor_set_out={directory}/set", "shop/sales.proto"]
    assert protoc.main(["protoc", *arguments]) == 0
    pool = descriptor_pool.DescriptorPool()
    for file in descriptor_pb2.FileDescriptorSet.FromString((directory / "set").read_bytes()).file:
        pool.Add(file)
    return pool


@pytest.fixture
def registry(message_pool):
    """A registry whose `serialize(type name, values)` registers the schema and returns bytes."""

    def serialize(type_name, values, field=MessageField.VALUE, headers=None):
        descriptor = message_pool.FindMessageTypeByName(f"shop.{type_name}")
        message_class = message_factory.GetMessageClass(descriptor)
        options = {"subject.name.strategy.type": "TOPIC"}
        options |= {} if headers is None else {"schema.id.serializer": header_schema_id_serializer}
        serializer = ProtobufSerializer(message_class, client, options)
        context = SerializationContext("sales", field, headers)
        return [serializer(json_format.ParseDict(v, message_class()), context) for v in values]

    with MockRegistry(TEXTS) as server, SchemaRegistryClient({"url": server.url}) as client:
        server.serialize, server.source = serialize, {"registry": server.url}
        yield server


def decode_record(registry, value):
    with closing(SchemaRegistry(SourceSettings(registry=registry.url))) as client:
        return client.decode(value)


def test_protobuf_gives_the_events_of_the_same_sales_in_json(registry, tmp_path):
    keys, values = zip(*harness.simulate_records(), strict=True)
    baskets = [json.loads(value) for value in values]
    for basket in baskets:
        basket["time"] += "Z"
    streams = {}
    for name, encoded in {
        "json": [json.dumps(basket).encode() for basket in baskets],
        "protobuf": registry.serialize("Events.Basket", baskets),
    }.items():
        settings = harness.make_settings(
            tmp_path / name, source__registry=registry.url, time__zone="Europe/London"
        )
        topic = harness.InMemoryTopic().add_records(zip(keys, encoded, strict=True))
        streams[name] = harness.run_to_end(topic, settings).streams
    assert streams["protobuf"] == streams["json"]
    assert sum(map(len, streams["json"].values())) > 100


@pytest.mark.parametrize(
    "texts",
    [TEXTS, {}, {"shop/line.proto": TEXTS["shop/line.proto"]}, TEXTS | {"shop/line.proto": "? ?"}],
    ids=["texts", "descriptors", "both", "a text that only the registry can compile"],
)
def test_default_values_money_and_a_cancellation(registry, texts):
    registry.texts = texts
    values = registry.serialize("Order", [ORDER, ORDER | {"status": "ORDER_STATUS_CANCELLED"}])
    sale, cancellation = list_entries(decode_values(values, source=registry.source))
    assert sale[1:4] == ("0", "0", "2026-03-02T11:00:00.500000Z")
    assert sale.lines == [("A1", 2, 5), ("B2", 1, 30), ("gift", 1, 0)]
    assert (cancellation.id, cancellation.lines) == ("0", [])


def test_whole_money_is_not_read_as_cents(registry):
    registry.texts = {}
    values = registry.serialize("Order", [ORDER | {"items": ORDER["items"][1:2]}])
    assert list_lines(decode_values(values, source=registry.source)) == [("B2", 1, 30)]


def test_field_types(registry):
    registry.texts = {}
    child = {"nullable": 0, "first": 0, "wrapped": 0, "time": "1969-12-31T23:59:59.25Z"}
    value = {"keys": {"7": {}}, "child": child, "extra": {"a": [1.5]}, "sizes": [0.1]}
    value["day"] = {"year": 2026, "month": 3, "day": 2}
    defaults = {"count": 0, "flag": False, "text": "", "keys": {}, "sizes": []}
    defaults |= dict.fromkeys(["nullable", "first", "second", "wrapped", "child", "day", "extra"])
    assert decode_record(registry, *registry.serialize("Types", [value])) == defaults | {
        "keys": {"7": {"store": ""}},
        "child": defaults | child | {"time": datetime(1969, 12, 31, 23, 59, 59, 250_000, UTC)},
        "day": date(2026, 3, 2),
        "extra": {"a": [1.5]},
        "sizes": [Decimal("0.1")],
        "time": None,
    }


def test_confluents_decimal_and_options_need_no_reference(registry):
    text = """
        syntax = "proto2";
        import "confluent/type/decimal.proto";
        message Value {
          optional confluent.type.Decimal price = 1
            [(confluent.field_meta) = {params: [{key: "scale", value: "2"}]}];
          optional int32 quantity = 2 [default = 1];
        }
    """
    registry.register_schema("lines-value", {"schema": text})
    value = b"\0\0\0\0\1" + b"\0" + b"\x0a\x06" + b"\x0a\x02\xff\x06" + b"\x18\x02"
    assert decode_record(registry, value) == {"price": Decimal("-2.50"), "quantity": 1}


def test_a_protobuf_key_and_schema_ids_in_headers(registry):
    registry.texts, headers = {}, []
    keys = registry.serialize("Key", [{"store": "s7"}], MessageField.KEY, headers)
    messages = make_messages(
        registry.serialize("Order", [ORDER], headers=headers), keys, headers=[headers]
    )
    settings = make_settings(source=registry.source, fields={"stream": "$key.store"})
    assert [entry.stream for entry in list_entries(MessageDecoder(settings).decode(messages))] == [
        "s7"
    ]


def test_invalid_messages_are_rejected_and_the_rest_decoded(registry):
    registry.texts = {}
    [valid] = registry.serialize("Order", [ORDER])
    invalid_id = registry.register_schema("other-value", {"schema": "message A { B b = 1; }"})["id"]
    expected_phrases = {
        valid[:-1]: "does not fit its Protobuf schema",
        valid[:5]: "indexes select no type",
        valid[:5] + b"\x02\x40": "indexes select no type",
        valid[:5] + b"\x02\x01": "indexes select no type",
        valid[:5] + b"\xfe" * 9: "indexes select no type",
        b"\0" + invalid_id.to_bytes(4) + b"\0": "is not a Protobuf schema (schema.proto:1:",
    }
    read_result = decode_values([*expected_phrases, valid], source=registry.source)
    assert len(list_entries(read_result)) == 1
    causes = get_causes(read_result).values()
    for cause, phrase in zip(causes, expected_phrases.values(), strict=True):
        assert phrase in cause


def test_a_registry_that_is_down_rejects_no_message(registry):
    registry.texts = {}
    messages = make_messages(registry.serialize("Order", [ORDER]))
    decoder, registry.is_down = MessageDecoder(make_settings(source=registry.source)), True
    with pytest.raises(Unavailable, match="503"):
        decoder.decode(messages)
    registry.is_down = False
    assert len(list_lines(decoder.decode(messages))) == 3


@pytest.mark.parametrize("module", ["google.protobuf", "google.type", "grpc_tools"])
def test_the_missing_extra_is_named(registry, monkeypatch, module):
    values = registry.serialize("Order", [ORDER])
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(SettingsError, match=r"pip install '\.\[protobuf\]'"):
        decode_values(values, source=registry.source)
