"""Custom order events decode identically from a topic and from a file."""

import json

import pytest

from streamminer.cli.input_statistics import compute_input_statistics
from streamminer.model.errors import InputError
from streamminer_connectors.decoding.decoder import MessageDecoder
from streamminer_connectors.sources.files import read_files
from tests.connectors.decoding.helpers import (
    NOON,
    decode_values,
    get_causes,
    list_entries,
    list_lines,
    make_messages,
    make_settings,
)


def make_order_event(name="OrderCompleted", time="placedAt", line=None, **order):
    entry = {"product": {"sku": "A1", "name": "Tea"}, "qty": 2, "unitPriceCents": 250}
    fields = {"orderRef": "o-1", time: 1795435295000, "entries": [entry | (line or {})]}
    return {"eventType": name, "order": fields | order}


@pytest.fixture(params=["topic", "file"])
def decode_events(request, tmp_path):
    def decode_messages(*messages):
        if request.param == "topic":
            return decode_values(messages)
        (tmp_path / "events").write_text("\n".join(map(json.dumps, messages)))
        return read_files([tmp_path / "events"], make_settings())[0]

    return decode_messages


def test_items_have_their_names(decode_events):
    batch = decode_events(make_order_event(), make_order_event(orderRef="o-2")).batch
    assert (batch.items, batch.names) == (["A1"], ["Tea"])


@pytest.mark.parametrize(
    ("second", "total"),
    [
        (make_order_event("OrderRefunded", orderRef="r-1", kind="REFUND"), 0),
        (make_order_event(orderRef="r-1", kind="REFUND"), 0),
        (make_order_event("refund.created", orderRef="r-1"), 0),
        (make_order_event("OrderRefunded"), 0),
        (make_order_event("OrderCancelled"), 0),
        (make_order_event("order.voided.v2"), 0),
        (make_order_event("OrderCancelled", orderRef="o-2"), 5),
        (make_order_event("OrderCancellationRequested"), 5),
        (make_order_event("OrderPartiallyRefunded"), 5),
        (make_order_event("OrderUpdated", status="refunded"), 5),
        (make_order_event("OrderUpdated", status="PARTIALLY_REFUNDED"), 5),
    ],
)
def test_refunds_and_cancellations_are_not_sales(decode_events, second, total):
    read_result = decode_events(make_order_event(), second, second)
    assert (
        compute_input_statistics([read_result], make_settings())["utility"],
        get_causes(read_result),
    ) == (total, {})


def test_cloud_event_type_marks_a_refund(decode_events):
    wrapper = {"specversion": "1.0", "type": "com.shop.order.refunded", "time": NOON}
    assert list_lines(decode_events(wrapper | {"data": make_order_event()["order"]})) == [
        ("A1", -2, -5)
    ]


@pytest.mark.parametrize("key", ["placedAtMs", "sold_at_epoch_millis", "orderDateUtc"])
def test_time_key_may_have_a_unit_suffix(decode_events, key):
    assert list_entries(decode_events(make_order_event(time=key)))[0].time == "2026-11-23T12:01:35Z"


def test_an_empty_list_is_rejected(decode_events):
    assert [*get_causes(decode_events(make_order_event(), [], make_order_event())).values()] == [
        "it is an empty list, with no sale in it"
    ]


def test_ambiguous_cogs_key_requires_configuration():
    message = make_order_event(line={"cogsCents": 100})
    assert "fields.cost_amount" in get_causes(decode_values([message]))[0]
    assert list_lines(decode_values([message], fields={"cost": "cogsCents"})) == [("A1", 2, 3)]
    assert list_lines(decode_values([make_order_event(line={"totalCogsCents": 100})])) == [
        ("A1", 2, 4)
    ]


def test_suggested_mapping_lists_unrecognised_time_key(tmp_path):
    message = make_order_event(time="rungUp")
    decoder, messages = MessageDecoder(make_settings()), make_messages([message])
    assert "backfilled" in get_causes(decoder.decode(messages))[0]
    (tmp_path / "events").write_text(json.dumps(message))
    with pytest.raises(InputError) as error:
        read_files([tmp_path / "events"], make_settings())
    for suggestion in (decoder.suggest_mapping(messages), str(error.value)):
        for part in ("'order.rungUp'", 'time = ""  # fill in', 'basket = "order.orderRef"'):
            assert part in suggestion
