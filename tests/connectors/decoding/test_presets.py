"""Vendors' order messages. These samples are synthetic, in the documented shapes."""

import json
import tomllib

import pytest

from streamminer.model.errors import SettingsError
from streamminer_connectors.decoding.decoder import MessageDecoder
from tests.connectors.decoding.helpers import (
    decode_file,
    decode_values,
    get_causes,
    list_entries,
    make_messages,
    make_settings,
)

UTC_TIME = "2026-03-02T11:00:00Z"


def make_square_money(amount, currency="USD"):
    return {"amount": amount, "currency": currency}


def make_square_order(currency="USD", **changes):
    tea = {"name": "Tea", "catalog_object_id": "T", "quantity": "2"}
    tea |= {
        "total_money": make_square_money(550, currency),
        "total_tax_money": make_square_money(50, currency),
    }
    card = {
        "item_type": "GIFT_CARD",
        "quantity": "1",
        "total_money": make_square_money(2000, currency),
    }
    order = {"id": "o1", "location_id": "L1", "state": "COMPLETED", "closed_at": UTC_TIME}
    return (
        order
        | {"total_money": make_square_money(2550, currency), "line_items": [tea, card]}
        | changes
    )


def make_shopify_order(**changes):
    tea = {
        "sku": "T",
        "name": "Tea",
        "quantity": 2,
        "price": "6.00",
        "tax_lines": [{"price": "1.50"}],
    }
    tea["discount_allocations"] = [{"amount": "1.00"}, {"amount": "2.00"}]
    order = {"id": 1, "processed_at": UTC_TIME, "currency": "EUR", "financial_status": "paid"}
    return order | {"taxes_included": True, "line_items": [tea], "refunds": []} | changes


SHOPIFY_REFUND = {"id": 8, "order_id": 1, "processed_at": "2026-03-05T11:00:00Z"} | {
    "refund_line_items": [
        {
            "quantity": 1,
            "subtotal": 4.5,
            "total_tax": 0.75,
            "line_item": {"sku": "T", "name": "Tea"},
        }
    ]
}
SQUARE_RETURN = {
    "uid": "u",
    "source_order_id": "o1",
    "return_line_items": make_square_order()["line_items"],
}


def make_toast_order(**changes):
    tea = {"item": {"guid": "T"}, "displayName": "Tea", "quantity": 2, "price": 5.0, "tax": 0.4}
    refunded = tea | {"refundDetails": {"refundAmount": 2.5}}
    checks = [
        {"voided": False, "selections": [tea, tea | {"voided": True}, tea | {"deferred": True}]},
        {"voided": True, "selections": [tea]},
        {"selections": [refunded]},
    ]
    return {"guid": "g", "openedDate": "2026-03-02T11:00:00.000+0000", "checks": checks} | changes


def make_loyverse_receipt(**changes):
    tea = {"sku": "T", "item_name": "Tea", "quantity": 2, "price": 25, "total_money": 58, "cost": 0}
    tea["line_taxes"] = [{"type": "ADDED", "money_amount": 8}]
    receipt = {
        "receipt_number": "1-1",
        "receipt_type": "SALE",
        "receipt_date": UTC_TIME,
        "store_id": "L1",
    }
    return receipt | {"cancelled_at": None, "line_items": [tea]} | changes


def make_lightspeed_sale(**changes):
    sale = {"id": "s", "outlet_id": "L1", "register_id": "r", "status": "CLOSED"}
    tea = {"product_id": "T", "quantity": 2, "price": 2.5, "price_total": 5, "tax_total": 0.75}
    tea["status"] = "CONFIRMED"
    return sale | {"sale_date": "2026-03-02T11:00:00+00:00", "line_items": [tea]} | changes


def make_odoo_order(**changes):
    tea = {"product_id": 62, "qty": 2, "price_subtotal": 5, "full_product_name": False}
    order = {"uuid": "u", "date_order": "2026-03-02 11:00:00", "amount_paid": 6, "amount_return": 0}
    named = tea | {"product_id": [62, "Tea"]}
    return order | {"state": "paid", "lines": [[0, 0, tea], named]} | changes


def make_lightspeed_webhook(**changes):
    sale = make_lightspeed_sale(**changes)
    sale["register_sale_products"] = [line | {"discount": 1} for line in sale.pop("line_items")]
    return sale


def make_zettle_purchase(sign=1):
    mug = {"quantity": str(sign), "type": "PRODUCT", "variantUuid": "T", "vatPercentage": 25}
    card = {"quantity": str(sign), "type": "GIFTCARD", "unitPrice": 2000}
    purchase = {"purchaseUUID1": "p", "purchaseNumber": 1, "currency": "EUR", "timestamp": UTC_TIME}
    purchase |= {"amount": 3750 * sign, "vatAmount": 350 * sign}
    purchase["serviceCharge"] = {"amount": 500, "vatPercentage": 25, "quantity": str(sign)}
    return purchase | {"products": [mug | {"unitPrice": 1250}, card]}


def make_woocommerce_order(**changes):
    tea = {"id": 9, "product_id": 62, "variation_id": 0, "sku": "", "name": "Tea", "quantity": 2}
    tea |= {"subtotal": "6.00", "total": "5.00", "total_tax": "1.00", "price": 2.5}
    order = {"id": 1, "order_key": "wc_order_1", "status": "processing", "date_created": UTC_TIME}
    return order | {"line_items": [tea, tea | {"variation_id": 63}]} | changes


def make_magento_order(**changes):
    tea = {"item_id": 1, "sku": "T", "qty_ordered": 2, "row_total": 10, "discount_amount": 2.4}
    tea["discount_tax_compensation_amount"] = 0.4
    variant = {"item_id": 2, "parent_item_id": 1, "sku": "T", "qty_ordered": 2, "row_total": 0}
    bundle = {"item_id": 3, "sku": "B", "qty_ordered": 1, "row_total": 9, "discount_amount": 0}
    part = bundle | {"item_id": 4, "parent_item_id": 3, "sku": "P", "discount_amount": 1}
    order = {"entity_id": 1, "increment_id": "001", "base_grand_total": 19, "total_qty_ordered": 3}
    order |= {"created_at": "2026-03-02 11:00:00", "state": "processing", "store_id": 1}
    return order | {"items": [tea, variant, bundle, part]} | changes


def make_amazon_order(**changes):
    def make_money(amount):
        return {"amount": amount, "currencyCode": "USD"}

    product = {"asin": "B0", "sellerSku": "T", "price": {"unitPrice": make_money("3.00")}}
    details = [
        {"subtype": subtype, "value": make_money("-1.00")} for subtype in ("ITEM", "SHIPPING")
    ]
    breakdowns = [
        {"type": "ITEM", "subtotal": make_money("6.00")},
        {"type": "TAX", "subtotal": make_money("0.50")},
        {"type": "DISCOUNT", "subtotal": make_money("-2.00"), "detailedBreakdowns": details},
    ]
    tea = {"quantityOrdered": 2, "product": product}
    order = {"orderId": "1-1", "createdTime": UTC_TIME, "salesChannel": {"marketplaceId": "M"}}
    return order | {"orderItems": [tea | {"proceeds": {"breakdowns": breakdowns}}, tea]} | changes


def make_etsy_receipt(**changes):
    def make_money(amount):
        return {"amount": amount, "divisor": 100, "currency_code": "USD"}

    tea = {"listing_id": 62, "sku": "", "title": "Tea", "quantity": 2, "price": make_money(300)}
    receipt = {"receipt_id": 1, "status": "Paid", "is_paid": True, "create_timestamp": 1772449200}
    receipt |= {"subtotal": make_money(500), "grandtotal": make_money(900)}
    return receipt | {"transactions": [tea]} | changes


ODOO_REFUND_LINES = [
    {"product_id": 62, "qty": -2, "price_unit": 2.5, "price_subtotal": 5},
    {"product_id": 7, "qty": -1, "price_unit": -1, "price_subtotal": -1},
]
CASES = {
    "Odoo refund": (make_odoo_order(lines=ODOO_REFUND_LINES), [[("62", -2, -5), ("7", -1, 1)]]),
    "Lightspeed webhook": ({"payload": json.dumps(make_lightspeed_webhook())}, [[("T", 2, 5)]]),
    "Zettle": (make_zettle_purchase(), [[("T", 1, 10)]]),
    "Zettle refund": (make_zettle_purchase(-1), [[("T", -1, -10)]]),
    "WooCommerce": ([make_woocommerce_order()], [[("62", 2, 5), ("63", 2, 5)]]),
    "Magento": ({"items": [make_magento_order()], "total_count": 1}, [[("T", 2, 8), ("B", 1, 8)]]),
    "Amazon": ({"orders": [make_amazon_order()]}, [[("T", 2, 5), ("T", 2, 6)]]),
    "Etsy": ({"count": 1, "results": [make_etsy_receipt()]}, [[("62", 2, 5)]]),
    "Square": ({"orders": [make_square_order()], "cursor": "c"}, [[("T", 2, 5)]]),
    "Square in yen": ({"order": make_square_order("JPY")}, [[("T", 2, 500)]]),
    "a Square return": (
        make_square_order(line_items=None, returns=[SQUARE_RETURN]),
        [[], [("T", -2, -5)]],
    ),
    "Shopify, tax included": (make_shopify_order(), [[("T", 2, 7.5)]]),
    "Shopify, tax added": (make_shopify_order(taxes_included=False), [[("T", 2, 9)]]),
    "a Shopify refund": (
        make_shopify_order(refunds=[SHOPIFY_REFUND]),
        [[("T", 2, 7.5)], [("T", -1, -3.75)]],
    ),
    "Toast": ([make_toast_order()], [[("T", 2, 5), ("T", 2, 2.5)]]),
    "Toast's webhook": (
        {"details": {"order": make_toast_order()}, "guid": "x"},
        [[("T", 2, 5), ("T", 2, 2.5)]],
    ),
    "Loyverse": (
        {"type": "receipts.update", "receipts": [make_loyverse_receipt()]},
        [[("T", 2, 50)]],
    ),
    "a Loyverse refund": (make_loyverse_receipt(receipt_type="REFUND"), [[("T", -2, -50)]]),
    "Lightspeed": ({"data": [make_lightspeed_sale()], "version": {}}, [[("T", 2, 5)]]),
    "Odoo": (make_odoo_order(), [[("62", 2, 5)] * 2]),
}


@pytest.mark.parametrize("case", CASES)
def test_an_order_gives_its_net_sales_live_and_from_a_file(case):
    message, expected = CASES[case]
    topic_result = decode_values([message])
    assert [entry.lines for entry in list_entries(topic_result)] == expected, get_causes(
        topic_result
    )
    assert list_entries(topic_result)[0].time == UTC_TIME
    assert (topic_result.batch.unique_id, topic_result.batch.measure) == (True, "revenue")
    assert len(set(topic_result.batch.id.tolist())) == len(expected)
    file_result = decode_file("orders.json", json.dumps(message).encode())
    assert [entry.lines for entry in list_entries(file_result) if entry.lines] == [
        e for e in expected if e
    ]


@pytest.mark.parametrize(
    ("order", "cancelled"),
    [
        (make_square_order, {"state": "CANCELED"}),
        (make_shopify_order, {"cancelled_at": UTC_TIME}),
        (make_toast_order, {"voided": True}),
        (make_loyverse_receipt, {"cancelled_at": UTC_TIME}),
        (make_lightspeed_sale, {"status": "VOIDED"}),
        (make_odoo_order, {"state": "cancel"}),
        (make_shopify_order, {"test": True}),
        (make_toast_order, {"createdInTestMode": True}),
        (make_lightspeed_sale, {"state": "parked"}),
        (make_lightspeed_webhook, {"status": "SAVED"}),
        (make_woocommerce_order, {"status": "cancelled"}),
        (make_magento_order, {"state": "canceled"}),
        (make_amazon_order, {"fulfillment": {"fulfillmentStatus": "CANCELLED"}}),
        (make_etsy_receipt, {"status": "Canceled"}),
        (make_etsy_receipt, {"is_paid": False}),
    ],
)
def test_cancelled_order_deletes_the_sale(order, cancelled):
    read_result = decode_values([order(), order(**cancelled)])
    assert [bool(entry.lines) for entry in list_entries(read_result)] == [True, False]
    assert read_result.batch.id[0] == read_result.batch.id[1]


def test_refund_of_cancelled_order_is_not_subtracted():
    read_result = decode_values(
        [make_shopify_order(), make_shopify_order(cancelled_at=UTC_TIME, refunds=[SHOPIFY_REFUND])]
    )
    assert [bool(entry.lines) for entry in list_entries(read_result)] == [True, False, False]


STORE_MESSAGES = [
    {"details": {"restaurantGuid": "7", "order": make_toast_order()}},
    make_shopify_order(location_id=7, refunds=[SHOPIFY_REFUND]),
    make_odoo_order(config_id=7),
    make_odoo_order(config_id=[7, "Kiosk"]),
]


@pytest.mark.parametrize("message", STORE_MESSAGES)
def test_store_is_the_stream_unless_the_stored_schema_has_none(message):
    decoder = MessageDecoder(make_settings())
    assert {entry.stream for entry in list_entries(decoder.decode(make_messages([message])))} == {
        "7"
    }
    schema = json.loads(decoder.serialize_state())
    del schema["fields"]["stream"], schema["pinned"]["stream"]
    read_result = MessageDecoder(make_settings(), json.dumps(schema).encode()).decode(
        make_messages([message])
    )
    assert {entry.stream for entry in list_entries(read_result)} == {"all"}


@pytest.mark.parametrize(
    ("taxes_included", "rate", "net"), [(True, 0.2, 3.75), (False, 1 / 6, 4.5)]
)
def test_shopify_refund_is_the_same_alone_and_in_its_order(taxes_included, rate, net):
    refund = json.loads(json.dumps(SHOPIFY_REFUND))
    refund["refund_line_items"][0]["line_item"]["tax_lines"] = [{"rate": rate}]
    refund["transactions"] = [{"location_id": 7}]
    order = make_shopify_order(location_id=7, taxes_included=taxes_included)
    read_result = decode_values([order, refund, order | {"refunds": [refund]}])
    _, alone, _, embedded = list_entries(read_result)
    assert alone[1:] == embedded[1:]
    assert (alone.stream, alone.lines) == ("7", [("T", -1, -net)])


UNTAXED_REFUND = SHOPIFY_REFUND | {
    "refund_line_items": [{"quantity": 1, "subtotal": 4.5, "line_item": {"sku": "T"}}]
}


@pytest.mark.parametrize("restarts", [False, True])
def test_standalone_shopify_refund_without_store_is_rejected(restarts):
    order = make_shopify_order(location_id=7)
    decoder = MessageDecoder(make_settings())
    decoder.decode(make_messages([order]))
    if restarts:
        decoder = MessageDecoder(make_settings(), decoder.serialize_state())
    result = decoder.decode(make_messages([UNTAXED_REFUND, order | {"refunds": [UNTAXED_REFUND]}]))
    [rejection] = result.rejections
    assert (rejection.source_index, rejection.code) == (0, "unknown_refund_store")
    assert "transactions.0.location_id" in rejection.cause
    assert [(entry.source_index, entry.stream) for entry in list_entries(result)] == [(1, "7")] * 2


@pytest.mark.parametrize(("location_id", "fields"), [(None, {}), (7, {"stream": False})])
def test_standalone_shopify_refund_needs_no_store_in_feed_without_stores(location_id, fields):
    order = make_shopify_order(location_id=location_id)
    result = decode_values([order, UNTAXED_REFUND], fields=fields)
    assert [entry.stream for entry in list_entries(result)] == ["all", "all"]


def test_refund_within_online_order_is_accepted_in_feed_with_stores():
    online_order = make_shopify_order(id=2, refunds=[UNTAXED_REFUND])
    result = decode_values([make_shopify_order(location_id=7), online_order])
    assert [entry.stream for entry in list_entries(result)] == ["7", "all", "all"]


def test_standalone_shopify_refund_in_file_takes_the_store_of_its_order():
    data = json.dumps([make_shopify_order(location_id=7), UNTAXED_REFUND]).encode()
    assert [entry.stream for entry in list_entries(decode_file("orders.json", data))] == ["7", "7"]


def test_square_webhook_is_rejected_for_having_no_lines():
    updated = {"order_id": "o1", "location_id": "L1", "state": "COMPLETED", "version": 2}
    message = {"type": "order.updated", "data": {"object": {"order_updated": updated}}}
    assert "no lines" in get_causes(decode_values([message]))[0]
    assert "no lines" in get_causes(decode_values([make_square_order(), message]))[1]


def test_configured_field_overrides_the_preset():
    order = make_loyverse_receipt(
        line_items=[make_loyverse_receipt()["line_items"][0] | {"cost": 10}]
    )
    [entry] = list_entries(
        decode_values([order], fields={"item": "item_name", "cost": "cost", "stream": False})
    )
    assert (entry.stream, entry.lines) == ("all", [("Tea", 2, 30)])


def test_other_message_type_in_vendor_feed_is_rejected():
    read_result = decode_values(
        [make_square_order(), {"type": "order.updated", "data": {"id": "o1"}}, {"orders": []}]
    )
    assert list(get_causes(read_result)) == [1]
    assert "Square order" in get_causes(read_result)[1]


def test_clover_order_is_rejected():
    order = {"id": "c", "createdTime": 1772449200000, "taxRemoved": False}
    order["lineItems"] = {"elements": [{"name": "Tea", "price": 250}]}
    assert "Clover" in get_causes(decode_values([order]))[0]


def test_unknown_preset_raises_settings_error():
    with pytest.raises(SettingsError, match="shopify"):
        decode_values([make_shopify_order()], fields={"preset": "shoppify"})


@pytest.mark.parametrize(
    "name", ["shopify_order", "square_order", "zettle_purchases", "zettle_webhook"]
)
def test_published_vendor_samples(shared, run_cli, name):
    exports = tomllib.loads((shared / "cases/exports.toml").read_text())["export"]
    [case] = [export for export in exports if export["file"].endswith(f"/{name}.json")]
    report = json.loads(run_cli("check", shared / case["file"], "--format", "json").stdout)
    expected = {"rejected": 0} | {key: case[key] for key in ("baskets", "lines", "utility")}
    assert {key: report[key] for key in expected} == expected
    topic_result = decode_values([(shared / case["file"]).read_bytes()]).batch
    assert (len(topic_result), int(topic_result.utility.sum())) == (
        case["baskets"],
        round(case["utility"] * 10_000),
    )
