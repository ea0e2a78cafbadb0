"""Changes that an offer, a price, a listed promotion or a holiday explains."""

import json
import statistics
from datetime import timedelta

import numpy as np
import polars as pl
import pytest

from streamminer.alerts.prices import measure_prices
from streamminer.mining.tulist import TUList
from streamminer.model.settings.subscribers import Subscriber
from streamminer.model.sink import Delivery
from streamminer.output.terminal import format_event_line
from streamminer.runtime.delivery.subscription import create_subscriptions
from streamminer_connectors.sources.files import read_frame
from tests.alerts.simulation import (
    START,
    SimulatedStore,
    get_outcomes,
    get_raised_day,
    make_harness,
    make_step,
    replay_frame,
)
from tests.runtime.harness import RecordingSink
from tests.runtime.test_delivery import NotificationSink
from tests.support.sales import make_settings

PRICED_FIELDS = {key: key for key in ("basket", "time", "item", "price", "cost")}


def to_priced_frame(store, price=4, cost=1, noise=0.0):
    """Give "berries" the levels `price` and `cost`, and the other items steady ones."""
    frame = store.to_frame()
    baskets, is_berries = frame["basket"].to_numpy(), (frame["item"] == "berries").to_numpy()
    factors = np.exp(store.random.normal(0, noise, len(frame)))
    return frame.drop("profit").with_columns(
        price=np.where(is_berries, store.expand_to_baskets(price)[baskets] * factors, 3).round(2),
        cost=np.where(is_berries, store.expand_to_baskets(cost)[baskets], 1.0),
    )


def replay_berries(probability, days=42, price=4, cost=1, noise=0.0, seed=0, **settings):
    store = SimulatedStore(seed, days=days, items=8).add_sales("berries", probability)
    frame = to_priced_frame(store, price, cost, noise)
    return replay_frame(truncate_times(frame), fields=PRICED_FIELDS, **settings)


def truncate_times(frame):
    """Without times of day, only the closings raise alerts."""
    return frame.with_columns(pl.col("time").dt.date())


def summarize_alerts(harness):
    return [
        (alert["kind"], alert["evidence"]["cause"], alert["evidence"]["explained_by"])
        for alert in harness.get_event_data("alert.raised")
    ]


def format_day(day):
    return (START + timedelta(days=day)).date().isoformat()


@pytest.fixture
def write_calendar(tmp_path):
    def write_rows(first_day, last_day, item="berries", streams=""):
        path = tmp_path / "calendar.csv"
        row = f"{item},{format_day(first_day)},{format_day(last_day)},{streams},Spring"
        path.write_text(f"item,start,end,streams,name\n{row}\n")
        return str(path)

    return write_rows


@pytest.mark.parametrize("seed", range(5))
def test_bin_prices_equal_the_lower_medians(seed):
    random, bins = np.random.default_rng(seed), []
    for start in range(6):
        items = random.integers(0, 8, 30).astype(np.int32)
        prices = random.choice([0, 0.5, 1.99, 2.5, 700], 30).astype(np.float32)
        columns = np.arange(31), items, np.ones(30, np.int64)
        bins.append(TUList(start, start + 1, *columns, 30, prices if start else None))
    codes = np.array([6, 1, 3, 9])
    series = measure_prices(bins, codes, 10)
    for row, code in enumerate(codes):
        assert not series.line_counts[row, 0]
        for index, tulist in enumerate(bins[1:], 1):
            prices = [price for price in tulist.unit_prices[tulist.items == code] if price]
            expected = statistics.median_low(prices) if prices else np.nan
            assert series.line_counts[row, index] == len(prices)
            assert np.exp(series.log_prices[row, index]) == pytest.approx(expected, nan_ok=True)


def test_rise_at_a_lower_price_is_a_promotion_with_its_net_profit():
    harness = replay_berries(
        make_step(28, 0.08, 0.3, until=33), price=make_step(28, 4, 3, until=33)
    )
    assert summarize_alerts(harness) == [("rising", "volume", "promotion")]
    (alert,) = harness.get_event_data("alert.raised")
    evidence = alert["evidence"]
    assert (evidence["unit_price"], evidence["usual_unit_price"]) == (3, 4)
    assert (evidence["since"][:10], get_raised_day(alert)) == (format_day(28), 29)
    expected_net = sum(alert["bins"][-2:]) - 2 * evidence["usual_utility_a_bin"]
    assert evidence["net_utility"] == pytest.approx(expected_net, abs=0.01)
    assert alert["text"].endswith(
        f"an offer: the price is 3.00 instead of 4.00. Net so far: {expected_net:.0f} more "
        "profit than usual."
    )
    (resolution,) = harness.get_event_data("alert.resolved")
    assert resolution["evidence"]["explained_by"] == "promotion"


@pytest.mark.parametrize(
    ("levels", "expected"),
    [
        ({"probability": make_step(28, 0.08, 0.3)}, ("rising", "volume", None)),
        ({"probability": make_step(28, 0.3, 0.08)}, ("falling", "volume", None)),
        (
            {"probability": make_step(28, 0.3, 0.05), "price": make_step(28, 4, 5)},
            ("falling", "volume", "price"),
        ),
        ({"probability": 0.2, "price": make_step(28, 4, 2)}, ("falling", "margin", "promotion")),
        ({"probability": 0.2, "price": make_step(28, 4, 7)}, ("rising", "margin", "price")),
        ({"probability": 0.2, "cost": make_step(28, 1, 3)}, ("falling", "margin", None)),
    ],
)
def test_only_a_price_that_fits_the_change_explains_it(levels, expected):
    assert summarize_alerts(replay_berries(days=34, **levels)) == [expected]


def test_varying_prices_seldom_explain_a_rise():
    """Goods sold by weight have a different unit price in each basket."""
    reasons = [
        reason
        for seed in range(12)
        for *_, reason in summarize_alerts(
            replay_berries(make_step(28, 0.08, 0.3), days=31, noise=0.4, seed=seed)
        )
    ]
    assert len(reasons) == 12
    assert reasons.count("promotion") <= 1


def test_weekly_discount_day_explains_no_rise():
    harness = replay_berries(
        lambda day: 0.4 if day >= 33 else 0.1, days=35, price=lambda day: 3 if day % 7 > 4 else 4
    )
    assert summarize_alerts(harness) == [("rising", "volume", None)]


def test_repeated_offers_are_compared_with_regular_days():
    def is_on_offer(day):
        return day >= 14 and day % 14 < 5

    harness = replay_berries(
        lambda day: 0.3 if is_on_offer(day) else 0.08,
        days=56,
        price=lambda day: 3 if is_on_offer(day) else 4,
    )
    assert set(summarize_alerts(harness)) == {("rising", "volume", "promotion")}
    alerts = harness.get_event_data("alert.raised")
    assert len(alerts) == 3
    assert all(alert["evidence"]["usual_baskets_a_bin"] < 22 for alert in alerts)


@pytest.mark.parametrize("offer_days", [4, 12])
def test_end_of_an_offer_is_not_a_sell_out(offer_days):
    end = 21 + offer_days
    harness = replay_berries(
        lambda day: 0.005 if day < 21 else 0.25 * (day < end), price=make_step(21, 4, 3, until=end)
    )
    expected_end = [("falling", "volume", "promotion_end")] * (offer_days > 7)
    assert summarize_alerts(harness) == [("rising", "volume", "promotion"), *expected_end]


def test_sell_out_during_an_inferred_offer_is_urgent():
    harness = replay_berries(
        lambda day: 0.15 if day < 28 else 0.5 * (day < 32), days=34, price=make_step(28, 4, 3)
    )
    assert summarize_alerts(harness)[1:] == [("falling", "sold_out", None)]
    assert harness.get_event_data("alert.raised")[1]["evidence"]["urgent"]


@pytest.mark.parametrize(("last_day", "is_urgent"), [(36, True), (31, False)])
def test_slow_seller_sells_out_only_while_its_promotion_runs(write_calendar, last_day, is_urgent):
    harness = replay_berries(
        lambda day: 0.005 if day < 28 else 0.25 * (day < 32),
        days=34,
        calendar__file=write_calendar(28, last_day),
    )
    rise, *falls = harness.get_event_data("alert.raised")
    assert 'The likely reason is the promotion "Spring".' in rise["text"]
    assert [(get_raised_day(fall), fall["evidence"]["urgent"]) for fall in falls] == [
        (32, True)
    ] * is_urgent


def test_sell_out_follows_an_explained_fall():
    harness = replay_berries(
        lambda day: 0.5 if day < 28 else 0.15 * (day < 32), days=33, price=make_step(28, 4, 5)
    )
    assert summarize_alerts(harness) == [
        ("falling", "volume", "price"),
        ("falling", "sold_out", None),
    ]


def test_promotion_of_another_stream_explains_nothing(write_calendar):
    calendar = write_calendar(28, 34, streams="north;south")
    harness = replay_berries(make_step(28, 0.08, 0.3), days=32, calendar__file=calendar)
    assert summarize_alerts(harness) == [("rising", "volume", None)]


@pytest.mark.parametrize(("country", "expected"), [("GB", "holiday"), ("jp", None)])
def test_rise_before_a_holiday_is_explained(country, expected):
    harness = replay_berries(make_step(30, 0.08, 0.3, until=33), calendar__country=country)
    assert summarize_alerts(harness) == [("rising", "volume", expected)]
    text = harness.get_event_data("alert.raised")[0]["text"]
    assert ("The likely reason is Good Friday." in text) == bool(expected)


def test_promotion_with_no_effect_raises_one_alert(write_calendar):
    harness = replay_berries(0.3, calendar__file=write_calendar(28, 34, item="BERRIES"))
    assert summarize_alerts(harness) == [("flat", "no_lift", None)]
    (alert,) = harness.get_event_data("alert.raised")
    assert 30 <= get_raised_day(alert) <= 34
    assert alert["text"].startswith('berries sold no better during the promotion "Spring"')
    assert get_outcomes(harness) == ["ended"]
    assert alert["text"] in format_event_line(harness.get_events("alert.raised")[0])


@pytest.mark.parametrize("probability", [make_step(28, 0.3, 0.4), 0.01])
def test_modest_or_unmeasurable_lift_raises_no_alert(write_calendar, probability):
    assert not summarize_alerts(replay_berries(probability, calendar__file=write_calendar(28, 34)))


def test_category_promotion_covers_its_items(tmp_path):
    (tmp_path / "items.csv").write_text(
        "item,category\nberries,Fruit\nstaple 0,Dry\nstaple 1,Dry\n"
    )
    days = f"{format_day(28)},{format_day(34)}"
    (tmp_path / "offers.csv").write_text(f"category,start,end\nfruit,{days}\nDry,{days}\n")
    harness = replay_berries(
        make_step(28, 0.08, 0.3, until=35),
        calendar__file=str(tmp_path / "offers.csv"),
        catalogue__file=str(tmp_path / "items.csv"),
    )
    alerts = harness.get_event_data("alert.raised")
    assert [(alert["items"], alert["evidence"]["explained_by"]) for alert in alerts[:2]] == [
        (["berries"], "promotion"),
        (["Dry"], None),
    ]


def test_explanations_are_unchanged_by_restarts_and_resends(write_calendar):
    store = SimulatedStore(days=45, items=8).add_sales(
        "berries", make_step(21, 0.05, 0.3, until=33)
    )
    frame = truncate_times(to_priced_frame(store, price=make_step(21, 4, 3, until=33)))
    settings = {"fields": PRICED_FIELDS, "calendar__file": write_calendar(28, 34, "staple 0")}
    uninterrupted, harness = replay_frame(frame, **settings), make_harness(**settings)
    days = frame.partition_by("time", maintain_order=True)
    for previous_day, day in zip([days[0], *days], days, strict=False):
        harness.feed_batch(
            read_frame(pl.concat([previous_day, day]).unique(), harness.settings).batch
        )
        harness.finish_input()
        harness.save_checkpoint()
        harness.restart_engine()
    harness.finish_input(flush=True)
    assert [reason for *_, reason in summarize_alerts(harness)] == [
        "promotion",
        None,
        "promotion_end",
    ]
    assert harness.get_event_data("alert") == uninterrupted.get_event_data("alert")


@pytest.mark.parametrize(
    ("sink_type", "explained", "expected_items"),
    [
        (NotificationSink, None, {"staple 0"}),
        (NotificationSink, True, {"staple 0", "berries"}),
        (RecordingSink, None, {"staple 0", "berries"}),
        (RecordingSink, False, {"staple 0"}),
    ],
)
def test_people_get_only_unexplained_alerts(write_calendar, sink_type, explained, expected_items):
    harness = replay_berries(
        make_step(28, 0.08, 0.3, until=33),
        price=make_step(28, 4, 3, until=33),
        calendar__file=write_calendar(28, 34, "staple 0"),
    )
    deliveries = [
        Delivery("test-0", 0, event.id, "all", event.kind, event.encode())
        for event in harness.get_events("alert")
    ]
    subscriber = Subscriber(url="test:", explained=explained)
    (subscription,) = create_subscriptions(make_settings(), [(subscriber, sink_type())], None)
    delivered = [
        json.loads(delivery.body)["data"] for delivery in subscription.filter_events(deliveries)
    ]
    assert sorted(data["items"][0] for data in delivered) == sorted([*expected_items] * 2)


def find_same_day_stockouts(regular_probability, last_offer_day, first_day=14, **settings):
    """Return the stock-outs of an item that is on offer, and has no sales from day 21, 12:00."""
    store = SimulatedStore(days=23, baskets=600, items=8)
    is_stocked = store.days * 24 + store.hours < 21 * 24 + 12
    probability = make_step(first_day, regular_probability, 0.3, until=last_offer_day + 1)
    store.add_sales("berries", probability, within=is_stocked)
    frame = to_priced_frame(store, make_step(first_day, 4, 3, until=last_offer_day + 1))
    harness = replay_frame(frame, fields=PRICED_FIELDS, alerts__stockouts=True, **settings)
    return [
        alert["evidence"]
        for alert in harness.get_event_data("alert.raised")
        if alert["items"] == ["berries"] and "last_sale" in alert["evidence"]
    ]


def test_end_of_an_offer_is_no_same_day_stockout():
    assert find_same_day_stockouts(0.003, last_offer_day=20, first_day=7) == []


@pytest.mark.parametrize(("last_offer_day", "is_urgent"), [(20, False), (25, True)])
def test_same_day_stockout_is_urgent_only_during_an_offer(last_offer_day, is_urgent):
    (evidence,) = find_same_day_stockouts(0.12, last_offer_day)
    assert evidence["last_sale"].startswith(format_day(21))
    assert (evidence["explained_by"], "urgent" in evidence) == (None, is_urgent)


def test_same_day_stockout_names_its_listed_promotion(write_calendar):
    (evidence,) = find_same_day_stockouts(0.12, 25, calendar__file=write_calendar(14, 25))
    assert (evidence["occasion"], evidence["urgent"]) == ("Spring", True)
