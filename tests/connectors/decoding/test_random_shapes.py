"""Property: simulated sales in a random shape give the right totals, or an error with a cause."""

import json
import random
from datetime import datetime, timedelta

import pytest

from streamminer.cli.input_statistics import compute_input_statistics
from streamminer.model.errors import InputError
from tests.connectors.decoding.helpers import decode_file, decode_values, make_settings

PRICES = {f"SKU-{index}": 1.25 + 0.75 * index for index in range(8)}
MONEY_SHAPES = [
    lambda price: {"unit_price": price},
    lambda price: {"price": {"amount": f"{price:.2f}", "currency": "EUR"}},
    lambda price: {"pricing": {"unitPrice": price, "shipping": {"price": 99}}},
    lambda price: {"price": {"unitPrice": {"amount": price, "currencyCode": "EUR"}}},
    lambda price: {"price_set": {"shop_money": {"amount": price}, "other_money": {"amount": 99}}},
    lambda price: {"offer": {"terms": {"price": {"amount": round(price * 100), "divisor": 100}}}},
]
DISTRACTOR_KEYS = [
    "payments",
    "recommendations",
    "removedItems",
    "shipments",
    "gifts",
    "history",
    "tags",
]
WRAPPER_KEYS = ["data", "payload", "properties", "object", "saleDTO", "order", "result", "Content"]


def make_distractor(key, time, lines):
    """Return a list that resembles lines, with other totals."""
    copies = [{"sku": line["sku"], "quantity": 7, "price": 50} for line in lines]
    return {
        "payments": [{"name": "card", "amount": 500, "created_at": time}],
        "shipments": [{"id": "p1", "created_at": time, "items": copies}],
        "history": [{"status": "new", "time": time}],
        "tags": ["web", "new"],
    }.get(key, copies)


def shuffle_keys(value, seed):
    keys = list(value)
    random.Random(seed).shuffle(keys)
    return {key: value[key] for key in keys}


def generate_feed(seed):
    """Return messages of one random shape, with resends, and their expected totals."""
    generator = random.Random(seed)
    make_money = generator.choice(MONEY_SHAPES)
    lines_key = generator.choice(["items", "lines", "orderItems", "scanned", "OrderItem"])
    id_key = generator.choice(["id", "order_id", "receiptNo", "entity_id", "code"])
    header_key = generator.choice([None, None, "header", "info"])
    distractor_keys = generator.sample(DISTRACTOR_KEYS, generator.randint(0, 3))
    wrappers = [
        (key, generator.choice(["bare", "envelope", "envelope", "string"]))
        for key in generator.sample(WRAPPER_KEYS, generator.randint(0, 3))
    ]
    orders, total, count = [], 0, generator.choice([4, 30, 130])
    for index in range(count):
        time = (datetime(2026, 3, 2, 9) + timedelta(minutes=3 * index)).isoformat()
        quantities = {sku: generator.randint(1, 3) for sku in generator.sample(list(PRICES), 3)}
        total += sum(PRICES[sku] * quantity for sku, quantity in quantities.items())
        lines = [
            {"sku": sku, "quantity": n} | make_money(PRICES[sku]) for sku, n in quantities.items()
        ]
        basket_fields = {id_key: f"o{index}", "created_at": time, "store_id": f"S{index % 2}"}
        order = ({header_key: basket_fields} if header_key else basket_fields) | {lines_key: lines}
        order |= {key: make_distractor(key, time, lines) for key in distractor_keys}
        orders.append(shuffle_keys(order, seed))
    messages = []
    for index, message in enumerate(orders + orders[:2]):
        for key, kind in wrappers:
            envelope = {"id": f"delivery{index}", "timestamp": f"2026-04-01T00:00:{index % 60:02}"}
            message = {key: json.dumps(message) if kind == "string" else message}
            message |= {} if kind == "bare" else envelope
        messages.append(message)
    is_ambiguous = "gifts" in distractor_keys and lines_key in ("scanned", "OrderItem")
    expected = {"baskets": count, "utility": total, "streams": 2, "rejected": 0}
    return messages, expected | {"first": "2026-03-02T09:00:00"}, is_ambiguous


@pytest.mark.parametrize("seed", range(50))
def test_totals_are_right_or_the_cause_is_named(seed):
    messages, expected, is_ambiguous = generate_feed(seed)
    data = "\n".join(map(json.dumps, messages)).encode()
    topic_result = decode_values(messages)
    if is_ambiguous:
        assert (
            not len(topic_result.batch) and "set fields.lines" in topic_result.rejections[0].cause
        )
        with pytest.raises(InputError, match=r"set fields\.lines"):
            decode_file("feed.jsonl", data)
        return
    for read_result in (topic_result, decode_file("feed.jsonl", data)):
        report = compute_input_statistics([read_result], make_settings())
        assert {key: report[key] for key in expected} == expected, (messages[0], report)
