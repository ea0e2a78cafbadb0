"""Messages of a custom shape, with and without a configured mapping."""

import base64
import json

import pytest

from tests.connectors.decoding.helpers import (
    NOON,
    DecodedEntry,
    decode_values,
    get_causes,
    list_entries,
    list_lines,
    make_basket,
)

EXPECTED_LINES = [("A1", 2, 5), ("B2", 1, 4)]
ITEMS = [{"sku": "A1", "qty": 2, "unit_price": 2.5}, {"sku": "B2", "qty": 1, "unit_price": 4}]
ORDER = {"order_id": "r-1", "created_at": NOON, "store_id": "s7", "items": ITEMS}
EVENT = {"specversion": "1.0", "type": "sale", "source": "/till/3", "id": "e-1"}

SHAPES = {
    "snake case": ORDER,
    "with totals and payments": ORDER
    | {"total": 9, "tax": 1.5, "payments": [{"name": "card", "amount": 9}]}
    | {"customer": {"id": 4, "name": "x"}},
    "camel case and nested": {
        "transactionId": "r-1",
        "timestamp": NOON,
        "store": {"id": "s7", "name": "High Street"},
        "lineItems": [
            {"id": 1, "product": {"id": "A1"}, "quantity": "2", "unitPrice": {"amount": "2.50"}},
            {"id": 2, "product": {"id": "B2"}, "quantity": "1", "unitPrice": {"amount": "4.00"}},
        ],
    },
    "german": {
        "BonNr": "r-1",
        "Zeitpunkt": NOON,
        "Filiale": "s7",
        "Positionen": [
            {"ArtikelNr": "A1", "Menge": 2, "Einzelpreis": "2,50"},
            {"ArtikelNr": "B2", "Menge": 1, "Einzelpreis": "4,00"},
        ],
    },
    "lines under any name": {"id": "r-1", "time": NOON, "store": "s7", "scanned": ITEMS},
    "in a wrapper": {"anything": ORDER},
    "beside other fields": {"event": "sale", "version": 2, "order": ORDER},
    "in a string": {"type": "Notification", "payload": json.dumps(ORDER)},
    "in an event with its own id and time": {
        "id": "evt-1",
        "created": 1900000000,
        "data": {"object": ORDER | {"items": {"data": ITEMS}}},
    },
    "in a list": [ORDER],
    "in a page": {"orders": [ORDER], "cursor": None},
    "in a page of items": {"items": [ORDER], "count": 1},
    "a CloudEvent": EVENT | {"time": "2030-01-01T00:00:00Z", "data": ORDER},
    "a CloudEvent in base64": EVENT
    | {"data_base64": base64.b64encode(json.dumps(ORDER).encode()).decode()},
    "timed by its CloudEvent": EVENT | {"time": NOON, "data": ORDER | {"created_at": None}},
    "with Connect's schema": {"schema": {"type": "struct", "fields": []}, "payload": ORDER},
    "with a byte order mark": b"\xef\xbb\xbf" + json.dumps(ORDER).encode(),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_a_shape_is_recognised_with_no_mapping(shape):
    read_result = decode_values([SHAPES[shape]] * 2)
    assert not read_result.rejections, read_result.rejections[0]
    assert list_entries(read_result) == [
        DecodedEntry(index, "s7", "r-1", NOON, EXPECTED_LINES) for index in range(2)
    ]
    assert not read_result.batch.per_line
    assert read_result.fields["item"]


def test_one_message_a_line():
    rows = [{"receipt": "r-1", "time": NOON, "store": "s7"} | item for item in ITEMS]
    read_result = decode_values([*rows, {"sales": rows}])
    assert read_result.batch.per_line
    assert list_lines(read_result) == EXPECTED_LINES * 2
    assert len(set(read_result.batch.id.tolist())) == 1


def test_a_line_with_modifiers_is_still_a_line():
    row = {"receipt": 1, "time": NOON, "extras": [{"name": "oat", "price": 0}]} | ITEMS[0]
    assert list_lines(decode_values([row])) == EXPECTED_LINES[:1]


@pytest.mark.parametrize(
    "time", [1772449200, 1772449200.0, "1772449200000", 1772449200 * 10**6, 1772449200 * 10**9]
)
def test_epoch_times_in_any_unit(time):
    assert list_entries(decode_values([make_basket(time=time)]))[0].time == "2026-03-02T11:00:00Z"


@pytest.mark.parametrize("root", ["", "data."])
@pytest.mark.parametrize("has_lines_prefix", [False, True])
def test_configured_paths(root, has_lines_prefix):
    rows = [{"w": {"c": "A1"}, "n": 2, "p": [2.5, 0]}, {"w": {"c": "B2"}, "n": 1, "p": [4, 0]}]
    message = EVENT | {"subject": "s7", "data": {"h": {"k": "r-1", "t": NOON}, "b": {"l": rows}}}
    line = f"{root}b.l." if has_lines_prefix else ""
    fields = {"basket": f"{root}h.k", "time": f"{root}h.t", "stream": "subject"}
    fields |= {"lines": f"{root}b.l", "item": f"{line}w.c", "quantity": f"{line}n"}
    read_result = decode_values([message] * 2, fields=fields | {"price": f"{line}p.0"})
    assert list_entries(read_result) == [
        DecodedEntry(index, "s7", "r-1", NOON, EXPECTED_LINES) for index in range(2)
    ], get_causes(read_result)


def test_configured_path_absent_from_sample_is_rejected():
    assert "qtty" in get_causes(decode_values([ORDER], fields={"quantity": "qtty"}))[0]


def test_a_named_field_may_be_missing_from_later_messages():
    other = ORDER | {"items": [{"sku": "C", "unit_price": 3}]}
    read_result = decode_values([ORDER, other], fields={"quantity": "qty", "discount": "off"})
    assert list_lines(read_result) == [*EXPECTED_LINES, ("C", 1, 3)]


def test_field_that_appears_later_is_used():
    later = ORDER | {"items": [{"sku": "C", "quantity": 3, "unit_price": 2, "discount": 0.5}]}
    assert list_lines(decode_values([ORDER, later])) == [*EXPECTED_LINES, ("C", 3, 5.5)]


def test_a_list_of_discounts_is_summed():
    item = ITEMS[0] | {"discounts": [{"amount": 0.5}, {"amount": "0.25"}]}
    assert list_lines(decode_values([ORDER | {"items": [item]}])) == [("A1", 2, 4.25)]


def test_an_orders_own_discount_is_shared_among_its_lines():
    assert list_lines(decode_values([ORDER | {"discount": 0.9}])) == [
        ("A1", 2, 4.5),
        ("B2", 1, 3.6),
    ]


def test_decimal_comma_does_not_affect_json_numbers():
    items = [{"sku": "A1", "qty": 1.125, "unit_price": "1.000,00"}]
    read_result = decode_values([ORDER | {"items": items}], fields={"decimal": ","})
    assert list_lines(read_result) == [("A1", 1.125, 1125)]


@pytest.mark.parametrize(
    ("key", "path"), [("s7", "$key"), ('"s7"', "$key"), ({"a": "s7", "b": 1}, "$key.a")]
)
def test_record_key_and_timestamp_paths(key, path):
    fields = {"stream": path, "time": "$timestamp"}
    read_result = decode_values([{"items": ITEMS}], [key], 1772449200 * 10**6, fields=fields)
    assert list_entries(read_result) == [
        DecodedEntry(0, "s7", "", "2026-03-02T11:00:00Z", EXPECTED_LINES)
    ], get_causes(read_result)


def test_missing_time_error_suggests_record_timestamp():
    assert "$timestamp" in get_causes(decode_values([{"id": 1, "items": ITEMS}], stamp=10**15))[0]


@pytest.mark.parametrize("key", ["r-1", {"order_id": "r-1"}, {"id": "r-1"}])
def test_a_tombstone_removes_a_basket_with_a_unique_id(key):
    read_result = decode_values([None, ORDER, None], [key] * 3, fields={"unique_id": True})
    assert list_entries(read_result)[2:] == [DecodedEntry(2, None, "r-1", None, [])], get_causes(
        read_result
    )
    assert read_result.batch.id[1] == read_result.batch.id[2]
    assert read_result.batch.unique_id
    assert not read_result.rejections


def test_catalogue_applies_to_canonical_messages(tmp_path):
    catalogue = tmp_path / "items.csv"
    catalogue.write_text("item,cost\nA1,1\nBAG,0\n")
    sold_lines = [{"item": "A1", "quantity": 2, "price": 2.5}, {"item": "BAG", "price": 0.1}]
    read_result = decode_values(
        [make_basket(lines=sold_lines)] * 2, catalogue={"file": str(catalogue), "exclude": ["bag"]}
    )
    assert (read_result.batch.measure, list_lines(read_result)) == ("profit", [("A1", 2, 3)] * 2)
