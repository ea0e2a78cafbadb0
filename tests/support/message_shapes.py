"""Simulated baskets in other message formats, for the decoders' tests and the ingest benchmark.

Each encoder takes a parsed basket message, and returns the (key, value) records of the same sale.
"""

import io
import json
from datetime import UTC, datetime
from decimal import Decimal
from functools import cache

import fastavro
import msgspec
from google.protobuf import message_factory

from streamminer_connectors.serialization.protobuf_schema import load_schema
from tests.support.orders import ChangeEncoder

AVRO_LINE = [("sku", "string"), ("name", ["null", "string"]), ("quantity", "int")]
AVRO_LINE += [("unit_price", "double"), ("unit_cost", "double")]
PROTOBUF_TEXT = """
    syntax = "proto3";
    import "google/protobuf/timestamp.proto";
    message Order {
      message Item {
        string sku = 1; string name = 2; int32 quantity = 3;
        double unit_price = 4; double unit_cost = 5;
      }
      string order_id = 1; google.protobuf.Timestamp sold_at = 2; string store_id = 3;
      repeated Item items = 4;
    }
"""
AVRO_PREFIX, PROTOBUF_PREFIX = b"\0\0\0\0\1", b"\0\0\0\0\2\0"


def make_avro_record(name, fields):
    return {"type": "record", "name": name, "fields": [{"name": n, "type": t} for n, t in fields]}


AVRO_SCHEMA = make_avro_record(
    "Order",
    [
        ("order_id", "string"),
        ("sold_at", {"type": "long", "logicalType": "timestamp-millis"}),
        ("store_id", "string"),
        ("items", {"type": "array", "items": make_avro_record("Item", AVRO_LINE)}),
    ],
)
_PARSED_AVRO_SCHEMA = fastavro.parse_schema(AVRO_SCHEMA)


def register_schemas(registry):
    """Give an empty `MockRegistry` the schemas of `encode_avro` and `encode_protobuf`."""
    registry.register_schema("avro", {"schemaType": "AVRO", "schema": json.dumps(AVRO_SCHEMA)})
    registry.register_schema("protobuf", {"schema": PROTOBUF_TEXT})


def _build_order(basket, time):
    items = [
        {
            "sku": line["item"],
            "name": line["name"],
            "quantity": line["quantity"],
            "unit_price": line["price"],
            "unit_cost": line["cost"],
        }
        for line in basket["lines"]
    ]
    return {"order_id": basket["id"], "sold_at": time, "store_id": basket["stream"], "items": items}


def _parse_time(basket):
    return datetime.fromisoformat(basket["time"]).replace(tzinfo=UTC)


def encode_basket_message(basket):
    return [(basket["stream"].encode(), msgspec.json.encode(basket))]


def encode_custom_json(basket):
    order = _build_order(basket, basket["time"]) | {"payment": {"method": "card", "tip": None}}
    return [(basket["stream"].encode(), msgspec.json.encode({"version": 2, "order": order}))]


def encode_square_order(basket):
    def make_money(amount):
        return {"amount": round(100 * amount), "currency": "USD"}

    lines = [
        {
            "uid": f"{basket['id']}-{number}",
            "catalog_object_id": line["item"],
            "name": line["name"],
            "quantity": str(line["quantity"]),
            "item_type": "ITEM",
            "base_price_money": make_money(line["price"]),
            "total_tax_money": make_money(0),
            "total_money": make_money(line["price"] * line["quantity"]),
        }
        for number, line in enumerate(basket["lines"])
    ]
    total = make_money(sum(line["price"] * line["quantity"] for line in basket["lines"]))
    order = {"id": basket["id"], "location_id": basket["stream"], "line_items": lines}
    order |= dict.fromkeys(("created_at", "updated_at", "closed_at"), basket["time"] + "Z")
    order |= {"state": "COMPLETED", "version": 1, "total_money": total}
    return [(basket["stream"].encode(), msgspec.json.encode(order))]


def encode_avro(basket):
    body = io.BytesIO()
    fastavro.schemaless_writer(body, _PARSED_AVRO_SCHEMA, _build_order(basket, _parse_time(basket)))
    return [(basket["stream"].encode(), AVRO_PREFIX + body.getvalue())]


@cache
def _load_order_class():
    file = load_schema([("order.proto", PROTOBUF_TEXT)])
    return message_factory.GetMessageClass(file.message_types_by_name["Order"])


def encode_protobuf(basket):
    time = {"seconds": int(_parse_time(basket).timestamp())}
    order = _load_order_class()(**_build_order(basket, time))
    return [(basket["stream"].encode(), PROTOBUF_PREFIX + order.SerializeToString())]


class DebeziumEncoder:
    """Writes an insert for each line, in Debezium's default format: JSON with a schema."""

    def __init__(self):
        self._encoder, self._row_count = None, 0

    def __call__(self, basket):
        records, time = [], datetime.fromisoformat(basket["time"])
        for line in basket["lines"]:
            self._row_count += 1
            row = {
                "id": self._row_count,
                "order_id": basket["id"],
                "store_id": basket["stream"],
                "sold_at": time,
                "sku": line["item"],
                "quantity": line["quantity"],
                "unit_price": Decimal(str(line["price"])),
                "unit_cost": Decimal(str(line["cost"])),
            }
            self._encoder = self._encoder or ChangeEncoder("shop.public.sale_lines", row)
            records += self._encoder.encode_change("c", row)
        return records
