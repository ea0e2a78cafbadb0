"""Simulated sales as a table of orders and a table of lines, and as Debezium's messages."""

import json
from base64 import b64encode
from datetime import datetime, timedelta
from decimal import Decimal

import msgspec

from streamminer.demo.shop import simulate

HEADER_TOPIC, LINES_TOPIC = "shop.public.orders", "shop.public.order_lines"
_EPOCH = datetime(1970, 1, 1)


def simulate_tables(days, stores=2, baskets=30, skip=0):
    """Return the rows of `orders` and of `order_lines`. Ids are unique across days and stores."""
    orders, lines = [], []
    for day in range(skip, skip + days):
        day_baskets = simulate(stores, 1, baskets, skip=day).iterate_messages()
        for index, (_, value) in enumerate(day_baskets):
            basket, order_id = json.loads(value, parse_float=Decimal), day * 1_000_000 + index + 1
            time = datetime.fromisoformat(basket["time"])
            orders.append(
                {"id": order_id, "store_id": basket["stream"], "created_at": time, "status": "paid"}
            )
            lines += [
                {
                    "id": order_id * 100 + number,
                    "order_id": order_id,
                    "sku": line["item"],
                    "quantity": line["quantity"],
                    "unit_price": round(Decimal(line["price"]), 2),
                    "unit_cost": round(Decimal(line["cost"]), 2),
                }
                for number, line in enumerate(basket["lines"])
            ]
    return orders, lines


def join_tables(orders, lines):
    """The oracle: the (key, value) basket messages of the two tables, in time order."""
    lines_by_order = {}
    for line in lines:
        lines_by_order.setdefault(line["order_id"], []).append(
            {"item": line["sku"], "quantity": line["quantity"]}
            | {"price": float(line["unit_price"]), "cost": float(line["unit_cost"])}
        )
    records = []
    for order in sorted(orders, key=lambda order: order["created_at"]):
        if order["status"] != "cancelled" and order["id"] in lines_by_order:
            basket = {"id": str(order["id"]), "time": order["created_at"].isoformat()}
            basket |= {"stream": order["store_id"], "lines": lines_by_order[order["id"]]}
            records.append((order["store_id"].encode(), json.dumps(basket).encode()))
    return records


def _describe_column(name, value):
    field = {"type": "int64" if type(value) in (int, datetime) else "string", "optional": False}
    if type(value) is datetime:
        field |= {"name": "io.debezium.time.MicroTimestamp", "version": 1}
    elif type(value) is Decimal:
        parameters = {"scale": "2", "connect.decimal.precision": "10"}
        field |= {"type": "bytes", "name": "org.apache.kafka.connect.data.Decimal", "version": 1}
        field |= {"parameters": parameters}
    return field | {"field": name}


def _encode_column(value):
    if type(value) is datetime:
        return (value - _EPOCH) // timedelta(microseconds=1)
    if type(value) is Decimal:
        unscaled = int(value * 100)
        return b64encode(unscaled.to_bytes(unscaled.bit_length() // 8 + 1, signed=True)).decode()
    return value


def _encode_json(value):
    return msgspec.json.encode(value)


class ChangeEncoder:
    """Writes a table's changes as Debezium does by default. `example` is a row of the table."""

    def __init__(self, topic, example):
        self._source = {
            "version": "3.7.1.Final",
            "connector": "postgresql",
            "name": "shop",
            "ts_ms": 1,
            "snapshot": "false",
            "db": "shop",
            "sequence": '["1","1"]',
            "ts_us": 1,
            "ts_ns": 1,
            "schema": "public",
            "table": topic.rpartition(".")[2],
            "txId": 1,
            "lsn": 1,
        }
        self._times = {"ts_ms": 1, "ts_us": 1, "ts_ns": 1}

        def describe_struct(row, name, **attributes):
            fields = [_describe_column(*pair) for pair in row.items()]
            return {"type": "struct", "fields": fields, "optional": True, "name": name} | attributes

        transaction = {"id": "", "total_order": 1, "data_collection_order": 1}
        fields = [describe_struct(example, f"{topic}.Value", field=n) for n in ("before", "after")]
        fields.append(describe_struct(self._source, "io.debezium.Source", field="source"))
        fields.append(describe_struct(transaction, "event.block", field="transaction"))
        fields += [_describe_column(*pair) for pair in ({"op": ""} | self._times).items()]
        schemas = describe_struct({"id": 1}, f"{topic}.Key"), {"type": "struct", "fields": fields}
        self._key_format, self._value_format = (
            b'{"schema":%b,"payload":%%b}' % _encode_json(schema) for schema in schemas
        )

    def encode_change(self, operation, row, snapshot="false"):
        """Return the (key, value) records of a change. A delete has a tombstone after it."""
        key = self._key_format % _encode_json({"id": row["id"]})
        before, after = None, {name: _encode_column(value) for name, value in row.items()}
        if operation == "d":  # REPLICA IDENTITY DEFAULT
            placeholders = {str: "", Decimal: "AA=="}
            before = {name: placeholders.get(type(value), 0) for name, value in row.items()}
            before, after = before | {"id": row["id"]}, None
        payload = {
            "before": before,
            "after": after,
            "source": self._source | {"snapshot": snapshot},
        }
        payload |= {"transaction": None, "op": operation} | self._times
        return [(key, self._value_format % _encode_json(payload))] + [(key, None)] * (not after)
