"""Imperfect message feeds, through the installed command."""

import json

from tests.scenarios.feeds import count_baskets, get_events, make_basket, make_timestamp


def test_first_message_without_cost_does_not_select_revenue(runner):
    first = make_basket("bag", make_timestamp(0), []) | {"lines": [{"item": "bag", "price": 0.1}]}
    baskets = [make_basket(index, make_timestamp(index), "ab") for index in range(300)]
    [window] = get_events(runner.run_pipe([first, *baskets]).stdout, "window.closed")
    assert (window["measure"], window["utility"]) == ("profit", 600)


def test_renamed_store_key_is_mapped_again(runner):
    messages = [
        {
            "receiptId": str(index),
            "timestamp": make_timestamp(index).isoformat(),
            "storeId" if index < 20 else "shopId": f"S{index % 2}",
            "items": [{"sku": "a", "unitPrice": 2, "qty": 1}],
        }
        for index in range(30)
    ]
    output = runner.run_pipe(messages).stdout
    windows = get_events(output, "window.closed")
    assert {window["stream"]: window["baskets"] for window in windows} == {"S0": 15, "S1": 15}


def test_debezium_update_without_its_lines_keeps_or_cancels_the_basket(runner):
    def make_change(operation, order_id, status, lines):
        row = {"id": order_id, "sold_at": "2026-03-02T09:30:00", "status": status, "lines": lines}
        return {"before": None, "after": row, "source": {"table": "t"}, "op": operation}

    lines = json.dumps([{"sku": "HAM", "quantity": 1, "price": 3.5}])
    omitted = "__debezium_unavailable_value"
    changes = [make_change("c", order_id, "paid", lines) for order_id in (1, 2, 3)]
    changes += [make_change("u", 1, "shipped", omitted), make_change("u", 2, "cancelled", omitted)]
    result = runner.run_pipe(changes)
    assert count_baskets(result.stdout) == 2
    assert "dead letter at" not in result.stderr


def test_resent_line_messages_count_once(runner):
    messages = [
        {
            "receipt": str(index // 2),
            "line_id": str(index),
            "time": make_timestamp(index // 2).isoformat(),
            "store": "S1",
            "item": "ab"[index % 2],
            "price": 2,
        }
        for index in range(20)
    ]
    assert get_events(runner.run_pipe(messages * 2).stdout, "window.closed")[0]["utility"] == 40
