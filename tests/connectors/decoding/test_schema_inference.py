"""A schema is inferred from a sample, and later messages must keep its store and id keys."""

import json
import random

import numpy as np
import pytest

from streamminer import StreamMiner
from streamminer.cli.input_statistics import compute_input_statistics
from streamminer_connectors.decoding.decoder import MessageDecoder
from streamminer_connectors.decoding.sampling import SAMPLE_SIZE, iterate_samples
from tests.connectors.decoding.helpers import (
    NOON,
    decode_file,
    decode_values,
    get_causes,
    list_entries,
    list_lines,
    make_basket,
    make_messages,
    make_settings,
)


def make_order(index, line=None, **changes):
    item = {"sku": "A1", "qty": 2, "unitPrice": 2.5, "unitCost": 0.5} | (line or {})
    order = {"receiptId": f"r{index}", "timestamp": NOON, "storeId": f"S{index % 2}"}
    return order | {"storeName": "Kiosk", "items": [item]} | changes


def make_line(index, **changes):
    line = {"receipt": index // 2, "time": NOON, "sku": "ab"[index % 2], "qty": 1, "price": 2}
    return line | changes


def read_file(messages):
    return decode_file("feed.jsonl", "\n".join(map(json.dumps, messages)).encode())


def get_total(read_result):
    return compute_input_statistics([read_result], make_settings())["utility"]


OUTLIERS = {
    "no cost": make_order(0, {"unitCost": None}),
    "no store": make_order(0, storeId=None, storeName=None),
    "no id": make_order(0, receiptId=None),
    "another time key": make_order(0, timestamp=None, sold_at=NOON),
    "a discount rate": make_order(0, {"discount_rate": 5}),
    "a line": make_line(0),
    "a canonical basket": make_basket(),
    "a heartbeat": {"type": "ping", "time": NOON},
}


@pytest.mark.parametrize("name", OUTLIERS)
def test_first_message_does_not_decide_the_mapping(name):
    orders = [make_order(index) for index in range(1, 20)]
    read_result = decode_values([OUTLIERS[name], *orders])
    assert read_result.fields.items() >= decode_values(orders).fields.items()
    assert [entry.lines for entry in list_entries(read_result) if entry.source_index] == [
        [("A1", 2, 4)]
    ] * len(orders)


def test_one_message_with_a_cost_does_not_select_profit():
    without_cost = make_basket(lines=[{"item": "B", "price": 4}])
    for values in (
        [make_basket(), *[without_cost] * 2],
        [make_order(0), *(make_order(index, {"unitCost": None}) for index in (1, 2))],
    ):
        read_result = decode_values(values)
        assert (read_result.batch.measure, len(list_lines(read_result))) == ("revenue", 3)


def test_sample_does_not_depend_on_the_order_of_partitions():
    def get_sample(partitions):
        messages = make_messages([b"{}"] * len(partitions))
        messages.partition[:] = partitions
        for partition in set(partitions):
            is_member = messages.partition == partition
            messages.offset[is_member] = np.arange(is_member.sum())
        sample = next(iterate_samples(messages))
        return list(zip(messages.partition[sample], messages.offset[sample], strict=True))

    partitions = [0] * 1500 + [1] * 900 + [2] * 3
    expected = get_sample(partitions)
    random.Random(1).shuffle(partitions)
    assert get_sample(partitions) == expected
    assert (len(expected), sum(partition == 2 for partition, _ in expected)) == (SAMPLE_SIZE, 3)


def test_values_override_names_after_a_restart():
    orders = [make_order(n, {"qty": n, "unitPrice": None, "price": 3 * n}) for n in range(1, 9)]
    decoder = MessageDecoder(make_settings())
    decoder.decode(make_messages(orders))
    assert list_lines(
        MessageDecoder(make_settings(), decoder.serialize_state()).decode(
            make_messages(orders[3:4])
        )
    ) == [("A1", 4, 10)]


def test_cost_that_equals_the_amount_paid_is_not_a_cost():
    line = {"unitPrice": None, "unitCost": None, "lineItemCost": 5, "total": 5}
    read_result = decode_values([make_order(index, line) for index in range(5)])
    assert (read_result.batch.measure, list_lines(read_result)) == ("revenue", [("A1", 2, 5)] * 5)


@pytest.mark.parametrize("read", [decode_values, read_file])
def test_lines_inside_connection_objects(read):
    orders = [make_order(index) for index in range(3)]
    for order in orders:
        order["items"] = {"edges": [{"cursor": "c", "node": line} for line in order["items"]]}
    assert list_lines(read(orders)) == [("A1", 2, 4)] * 3


@pytest.mark.parametrize("count", [1, 150])
@pytest.mark.parametrize(("old_key", "new_key"), [("storeId", "shop_id"), ("receiptId", "id")])
def test_renamed_key_is_mapped_again(old_key, new_key, count):
    orders = [make_order(index) for index in range(count + 5)]
    decoder = MessageDecoder(make_settings())
    expected = list_entries(decoder.decode(make_messages(orders)))
    for order in orders:
        order[new_key] = order.pop(old_key)
    assert list_entries(decoder.decode(make_messages(orders))) == expected
    [text] = decoder.pop_key_changes()
    assert old_key in text and new_key in text
    assert decoder.pop_key_changes() == []


@pytest.mark.parametrize("value", [None, ""])
@pytest.mark.parametrize(
    ("message", "key"),
    [
        (make_order(0), "storeId"),
        (make_order(0), "receiptId"),
        (make_basket(), "stream"),
        (make_basket(), "id"),
    ],
)
def test_message_without_a_mapped_key_is_rejected(message, key, value):
    decoder = MessageDecoder(make_settings())
    read_result = decoder.decode(make_messages([message, message | {key: value}, message]))
    assert [entry.source_index for entry in list_entries(read_result)] == [0, 2]
    assert f"lacks '{key}'" in get_causes(read_result)[1]
    assert len(decoder.pop_key_changes()) == 1


def test_file_with_a_renamed_store_key_keeps_its_streams():
    orders = [make_order(n, storeName=None) for n in range(6)]
    orders += [make_order(n, storeName=None, storeId=None, shopId="S0") for n in (6, 7)]
    assert sorted(read_file(orders).batch.streams) == ["S0", "S1"]


def test_cancellation_needs_no_lines():
    cancellation = {"receiptId": "r1", "timestamp": NOON, "storeId": "S1", "status": "cancelled"}
    read_result = decode_values(
        [make_order(0), make_order(1), cancellation, cancellation | {"status": "paid"}]
    )
    assert list_entries(read_result)[2][1:] == ("S1", "r1", NOON, [])
    assert list(get_causes(read_result)) == [3]


@pytest.mark.parametrize("read", [decode_values, read_file])
@pytest.mark.parametrize(
    "get_id",
    [
        lambda index: {"line_id": index},
        lambda index: {"lineNo": index % 2},
        lambda index: {"id": f"u{index}"},
        lambda index: {"event_id": f"e{index}"},
    ],
)
def test_resent_lines_count_once(read, get_id):
    messages = [make_line(index) | get_id(index) for index in range(20)]
    assert get_total(read(messages * 2)) == 40


@pytest.mark.parametrize("read", [decode_values, read_file])
@pytest.mark.parametrize("column", [{"pos_id": 3}, {"id": 3}, {"cashier_id": 3}])
def test_other_ids_do_not_merge_repeated_scans(read, column):
    assert get_total(read([make_line(index, sku="a") | column for index in range(20)])) == 40


@pytest.mark.parametrize("read", [decode_values, read_file])
def test_refund_with_its_sales_line_id_does_not_replace_it(read):
    messages = [make_line(index, line_id=index) for index in range(4)]
    assert get_total(read([*messages, make_line(0, line_id=0, qty=-1)])) == 6


@pytest.mark.parametrize("read", [decode_values, read_file])
def test_basket_id_is_found_by_its_values_or_noted_as_missing(read):
    orders = [
        make_order(n, receiptId=None, timestamp=f"2026-03-02T09:{n:02}:00", cashier_id=n % 3)
        for n in range(30)
    ]
    assert any("count twice" in note for note in read(orders).notes)
    orders = [order | {"slip_key": f"k{index}"} for index, order in enumerate(orders)]
    read_result = read(orders + orders[:5])
    assert (read_result.fields["basket"], get_total(read_result)) == ("slip_key", 120)
    assert not any("count twice" in note for note in read_result.notes)


@pytest.mark.parametrize("polls_events", [False, True])
@pytest.mark.filterwarnings("ignore:A basket could not be used")
def test_learn_one_infers_from_all_baskets_before_the_first_event(polls_events):
    miner, events = StreamMiner(), []
    for message in [
        make_basket("bag", lines=[{"item": "bag", "price": 1}]),
        *map(make_basket, "abcde"),
    ]:
        miner.learn_one(message)
        events += miner.pop_events() if polls_events else []
    miner.finish(flush=True)
    [window] = [entry["data"] for entry in events + miner.pop_events() if "window" in entry["type"]]
    assert (window["measure"], window["baskets"], window["utility"]) == ("profit", 5, 19)
    assert len(miner.rejected) == 1
