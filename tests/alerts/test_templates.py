"""Alert text has the correct names, amounts and dates."""

from datetime import timedelta

import pytest

from tests.alerts.simulation import START
from tests.support.sales import EngineHarness, Sale, make_settings


def replay_milk_sales(milk, days=45, stream="7", name="Whole milk", currency="GBP", **settings):
    """Replay 100 baskets of bread a day. `milk(day)` returns milk's basket count and profit."""
    sales = []
    for day in range(days):
        count, profit = milk(day)
        for basket in range(100):
            lines = [(f"bread {basket % 5}", 1, 2), ("bun", 1, 1), ("tea", 1, 1), ("jam", 1, 1)]
            lines += [("4711", 1, profit, name)] * (basket < count)
            sales.append(Sale(START + timedelta(day, hours=9), lines, str(basket), stream))
    harness = EngineHarness(make_settings(onshelf__enabled=False, **settings), currency=currency)
    harness.feed_sales(sales)
    harness.finish_input(flush=True)
    return harness


def make_change(before, after, until=99):
    return lambda day: after if 28 <= day < until else before


@pytest.mark.parametrize(
    ("milk", "raised", "resolved"),
    [
        (
            make_change((10, 1.5), (80, 1.5)),
            "rose from £15 to £120 a day in profit in the 2 days to Tue 31 Mar 2026, while traffic "
            "was flat. That is 80 baskets a day (usually 10).",
            "stayed high: 80 baskets and £120 in profit a day in the 3 days to Tue 7 Apr 2026, "
            "against 10 baskets and £15 a day before. This now counts as usual.",
        ),
        (
            make_change((40, 1.5), (0, 0), until=31),
            "may have sold out: no sales on Mon 30 Mar 2026, while traffic was flat. The usual is "
            "40 baskets and £60 in profit a day.",
            "recovered: 40 baskets and £60 in profit a day in the 2 days to Fri 3 Apr 2026, "
            "against 40 baskets and £60 a day before.",
        ),
        (
            make_change((40, 1.5), (40, -0.25)),
            "fell from £1.50 to -£0.25 a basket in profit in the 2 days to Tue 31 Mar 2026. With "
            "40 baskets a day (usually 40), that is -£10 a day instead of £60.",
            "stayed low: -£0.25 a basket in profit in the 3 days to Tue 14 Apr 2026, against £1.50 "
            "before. This now counts as usual.",
        ),
    ],
)
def test_raised_and_resolved_text(milk, raised, resolved):
    texts = [alert["text"] for alert in replay_milk_sales(milk).get_event_data("alert")]
    assert texts == [f"Store 7: Whole milk {raised}", f"Store 7: Whole milk {resolved}"]


def test_single_day_text_has_no_rate():
    (alert,) = replay_milk_sales(make_change((40, 1.5), (1, 1.5)), days=29).get_event_data("alert")
    assert "may have sold out: only 1 basket on Mon 30 Mar 2026, while" in alert["text"]


def test_evidence_and_finding_fields():
    (alert,) = replay_milk_sales(make_change((10, 1.5), (80, 1.5)), days=30).get_event_data("alert")
    assert alert["bins"] == [15] * 5 + [120] * 2
    assert (alert["utility"], alert["baskets"], alert["slope"]) == (315, 210, 18.75)
    assert (alert["start"], alert["end"]) == ("2026-03-25T00:00:00", "2026-04-01T00:00:00")
    expected_evidence = {
        "since": "2026-03-30T00:00:00",
        "utility_a_bin": 120,
        "usual_utility_a_bin": 15,
        "baskets_a_bin": 80,
        "usual_baskets_a_bin": 10,
        "traffic_ratio": 1,
        "examined": 9,
    }
    assert expected_evidence.items() <= alert["evidence"].items()


@pytest.mark.parametrize(
    ("options", "expected_prefix"),
    [
        ({"stream": "all", "name": "", "currency": ""}, "Item 4711 rose from 15,000 to 120,000 a"),
        ({"stream": "Leeds", "currency": "JPY"}, "Leeds: Whole milk rose from 15,000 JPY to"),
        ({"name": " Whole\n  milk"}, "Store 7: Whole milk rose"),
    ],
)
def test_text_formats_stream_item_name_and_currency(options, expected_prefix):
    (alert,) = replay_milk_sales(
        make_change((10, 1500), (80, 1500)), days=30, **options
    ).get_event_data("alert")
    assert alert["text"].startswith(expected_prefix)
