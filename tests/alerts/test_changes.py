"""Raising, grouping and resolving the rising and falling alerts."""

import polars as pl
import pytest

from tests.alerts.simulation import (
    SimulatedStore,
    get_outcomes,
    get_raised_day,
    make_ramp,
    make_step,
    replay_frame,
    summarize_alert,
)

ITEMS = ["berries", "cream", "wafers"]


@pytest.mark.parametrize("size", [1, 2, 3])
@pytest.mark.parametrize(
    ("kind", "level", "outcome"),
    [
        ("rising", make_ramp(28, 0.025, 0.2), "stayed_high"),
        ("falling", make_ramp(28, 0.2, 0.025), "stayed_low"),
    ],
)
def test_eightfold_change_raises_one_alert_by_day_after_peak(size, kind, level, outcome):
    harness = SimulatedStore(size, days=63).add_sales(ITEMS[:size], level).replay_sales()
    (alert,) = harness.get_event_data("alert.raised")
    assert summarize_alert(alert) == (kind, "volume", *ITEMS[:size])
    assert 28 < get_raised_day(alert) <= 35
    assert alert["evidence"]["z"] >= alert["evidence"]["z_needed"]
    assert get_outcomes(harness) == [outcome]
    assert harness.get_event_data("alert.resolved")[0]["key"] == alert["key"]


def test_the_itemsets_of_a_rising_item_are_one_alert_that_lists_its_companions():
    store = (
        SimulatedStore()
        .add_sales("berries", make_ramp(28, 0.03, 0.4), profit=5)
        .add_sales("cream", 0.1)
    )
    store.add_sales(
        "cream", 0.45, within=store.baskets_by_item["berries"] & ~store.baskets_by_item["cream"]
    )
    harness = store.replay_sales(findings__filter="none")
    assert (
        sum("berries" in trend["items"] for trend in harness.get_event_data("trend.started")) > 30
    )
    (alert,) = harness.get_event_data("alert.raised")
    assert (alert["items"], [companion["items"] for companion in alert["companions"]]) == (
        ["berries"],
        [["cream"]],
    )


def test_companion_that_changes_later_joins_open_alert():
    store = SimulatedStore(baskets=400).add_sales("owl mug", make_step(28, 0.2, 0))
    store.add_sales("hen mug", 0.45, within=store.baskets_by_item["owl mug"])
    store.add_sales("hen mug", make_step(30, 0.16, 0), within=~store.baskets_by_item["owl mug"])
    harness = store.replay_sales()
    (alert,) = harness.get_event_data("alert.raised")
    assert (alert["items"], alert["companions"][0]["items"]) == (["owl mug"], ["hen mug"])


def test_unrelated_items_that_rise_at_once_are_two_alerts():
    store = (
        SimulatedStore()
        .add_sales("berries", make_ramp(28, 0.03, 0.3))
        .add_sales("charcoal", make_ramp(28, 0.03, 0.3))
    )
    assert sorted(store.summarize_alerts()) == [
        ("rising", "volume", "berries"),
        ("rising", "volume", "charcoal"),
    ]


def test_combination_changing_beyond_its_items_raises_together_alert():
    store = SimulatedStore(baskets=400).add_sales("coffee", 0.2)
    store.add_sales("cake", make_step(28, 0.15, 0.75), within=store.baskets_by_item["coffee"])
    store.add_sales("cake", make_step(28, 0.15, 0), within=~store.baskets_by_item["coffee"])
    assert store.summarize_alerts() == [("rising", "together", "cake", "coffee")]


@pytest.mark.parametrize(("kind", "after"), [("falling", 1), ("falling", -1), ("rising", 4)])
def test_margin_change_at_steady_volume_raises_margin_alert(kind, after):
    harness = (
        SimulatedStore(days=49)
        .add_sales("butter", 0.2, profit=make_step(28, 2, after, until=33))
        .replay_sales()
    )
    (alert,) = harness.get_event_data("alert.raised")
    assert (summarize_alert(alert), get_raised_day(alert)) == ((kind, "margin", "butter"), 29)
    assert get_outcomes(harness) == ["recovered" if kind == "falling" else "subsided"]


def test_flavours_on_one_offer_are_one_alert():
    store, flavours = SimulatedStore(baskets=400), ["lemon", "peach", "plain"]
    buyers = store.sample_baskets(0.2)
    for flavour in flavours:
        store.add_sales(flavour, 0.5, profit=make_step(28, 2, -1), within=buyers)
    (alert,) = store.replay_sales().get_event_data("alert.raised")
    assert (
        sorted(alert["items"] + [companion["items"][0] for companion in alert["companions"]])
        == flavours
    )
    assert " The same went for " in alert["text"]


def test_sell_out_alert_is_raised_on_first_day_and_recovers():
    harness = (
        SimulatedStore(days=49).add_sales("milk", make_step(28, 0.2, 0, until=32)).replay_sales()
    )
    (alert,) = harness.get_event_data("alert.raised")
    assert (summarize_alert(alert), get_raised_day(alert)) == (("falling", "sold_out", "milk"), 28)
    assert get_outcomes(harness) == ["recovered"]
    assert harness.get_event_data("alert.resolved")[0]["end"].startswith("2026-04-05")


def test_open_rising_alert_does_not_suppress_sell_out():
    store = SimulatedStore().add_sales(
        "milk", lambda day: 0.15 if day < 28 else 0.5 if day < 32 else 0
    )
    assert store.summarize_alerts() == [
        ("rising", "volume", "milk"),
        ("falling", "sold_out", "milk"),
    ]


def test_reverted_rise_raises_no_falling_alert():
    harness = (
        SimulatedStore(days=63)
        .add_sales("berries", make_step(28, 0.1, 0.4, until=33))
        .replay_sales()
    )
    assert [alert["kind"] for alert in harness.get_event_data("alert.raised")] == ["rising"]
    assert get_outcomes(harness) == ["subsided"]


def test_drop_from_shifted_baseline_raises_falling_alert():
    harness = (
        SimulatedStore(days=70)
        .add_sales("berries", make_step(21, 0.05, 0.3, until=42))
        .replay_sales()
    )
    assert [alert["kind"] for alert in harness.get_event_data("alert.raised")] == [
        "rising",
        "falling",
    ]
    assert get_outcomes(harness) == ["stayed_high", "stayed_low"]
    assert harness.get_event_data("alert.raised")[1]["text"].endswith(
        "a rise that began on Mon 23 Mar 2026."
    )
    assert 50 < harness.get_event_data("alert.resolved")[1]["evidence"]["usual_baskets_a_bin"] < 70


def test_intermittent_item_does_not_flap():
    store = SimulatedStore(days=56).add_sales(
        "milk", lambda day: 0 if day >= 28 and day % 4 < 2 else 0.2
    )
    days = [get_raised_day(alert) for alert in store.replay_sales().get_event_data("alert.raised")]
    assert days[0] == 28
    assert len(days) <= 3


def test_hourly_sell_out_alert_is_raised_same_morning():
    store = SimulatedStore(days=18, baskets=1000, items=10).add_sales(
        "milk", make_step(16, 0.25, 0)
    )
    alert = store.replay_sales(trend__bin="1h").get_event_data("alert.raised")[0]
    assert summarize_alert(alert) == ("falling", "sold_out", "milk")
    assert "2026-03-18T09:00" <= alert["raised"] <= "2026-03-18T11:00:00"


def test_alerts_are_independent_of_currency_scale():
    store = (
        SimulatedStore()
        .add_sales("berries", make_ramp(28, 0.03, 0.3))
        .add_sales("butter", 0.2, profit=make_step(20, 2, 1))
    )
    alerts_by_rate = [
        [
            (summarize_alert(alert), alert["raised"], alert["evidence"]["z"])
            for alert in harness.get_event_data("alert.raised")
        ]
        for rate in (0.01, 1, 25_000)
        for harness in [replay_frame(store.to_frame().with_columns(pl.col("profit") * rate))]
    ]
    assert len(alerts_by_rate[0]) == 2
    assert alerts_by_rate[0] == alerts_by_rate[1] == alerts_by_rate[2]


def make_store_with_offers(count):
    store = SimulatedStore(baskets=1000)
    for offer in range(count):
        store.add_sales(f"offer {offer}", make_step(28, 0.01, 0.08), profit=1 + offer)
    return store


def test_per_window_limit_defers_smaller_alerts():
    alerts = (
        make_store_with_offers(5).replay_sales(alerts__per_window=2).get_event_data("alert.raised")
    )
    assert [get_raised_day(alert) for alert in alerts] == [29, 29, 30, 30, 31]
    assert {alert["items"][0] for alert in alerts[:2]} == {"offer 3", "offer 4"}


@pytest.mark.parametrize(
    ("settings", "expected_count"),
    [
        ({"alerts__min_change": 220}, 1),
        ({"alerts__min_ratio": 20}, 0),
        ({"alerts__enabled": False}, 0),
        ({"trend__direction": "falling"}, 0),
        ({"trend__min_utility": 1700}, 1),
    ],
)
def test_stricter_settings_suppress_alerts(settings, expected_count):
    assert (
        make_store_with_offers(3).summarize_alerts(**settings)
        == [("rising", "volume", "offer 2")] * expected_count
    )


def test_frequent_offers_raise_min_effect_size():
    def simulate_alerts(offer_count):
        store = SimulatedStore(days=30, baskets=6000, items=40).add_sales(
            "chutney", make_step(24, 0.001, 0.0045)
        )
        for offer in range(offer_count):
            store.add_sales(
                f"offer {offer}", make_step(8 + offer // 3, 0.002, 0.03, until=12 + offer // 3)
            )
        return store.summarize_alerts(limits__max_size=1)

    assert simulate_alerts(0) == [("rising", "volume", "chutney")]
    assert not any("chutney" in alert for alert in simulate_alerts(66))
