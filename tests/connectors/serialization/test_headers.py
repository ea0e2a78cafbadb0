"""CloudEvents in binary mode, whose attributes are record headers."""

import pytest

from streamminer_connectors.decoding.decoder import MessageDecoder
from tests.connectors.decoding.helpers import (
    NOON,
    list_entries,
    make_basket,
    make_messages,
    make_settings,
)

ITEMS = [{"sku": "A1", "qty": 2, "unit_price": 2.5, "unit_cost": 0.6}]


def make_order(order_id):
    return {"order_id": order_id, "created_at": NOON, "store_id": "s7", "items": ITEMS}


def make_headers(event_type, **attributes):
    attributes |= {"specversion": "1.0", "type": f"com.shop.order.{event_type}"}
    return [(f"ce_{name}", value.encode()) for name, value in attributes.items()]


@pytest.mark.parametrize("make_message", [make_basket, make_order])
@pytest.mark.parametrize("sale_count", [1, 150])
def test_event_type_marks_refunds_and_cancellations(make_message, sale_count):
    types = ["completed"] * sale_count + ["refunded", "cancelled"]
    values = [make_message(f"r-{index}") for index in range(len(types))]
    messages = make_messages(values, headers=list(map(make_headers, types)))
    actual = [
        entry.lines for entry in list_entries(MessageDecoder(make_settings()).decode(messages))
    ]
    assert actual == [[("A1", 2, 3.8)]] * sale_count + [[("A1", -2, -3.8)], []]


@pytest.mark.parametrize("count", [2, 150])
def test_attributes_supply_the_time_the_id_and_named_fields(count):
    headers = [make_headers("created", time=NOON, id=f"e{n}", subject="s7") for n in range(count)]
    decoder = MessageDecoder(make_settings(fields={"stream": "$event.subject"}))
    read_result = decoder.decode(make_messages([{"items": ITEMS}] * count, headers=headers))
    assert [entry[1:4] for entry in list_entries(read_result)] == [
        ("s7", f"e{n}", NOON) for n in range(count)
    ]
