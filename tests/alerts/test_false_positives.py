"""Sales that produce trends but must raise no alert."""

import numpy as np
import pytest

from tests.alerts.simulation import SimulatedStore, make_ramp, make_step


def raises_no_alert(store, **settings):
    unfiltered = store.replay_sales(findings__filter="none", **settings)
    assert unfiltered.get_events("trend.started")
    harnesses = unfiltered, store.replay_sales(**settings)
    return not any(harness.get_events("alert.raised") for harness in harnesses)


def test_chance_raises_under_one_alert_in_50_windows():
    harnesses = [
        SimulatedStore(seed, days=81, items=40).replay_sales(findings__filter="none")
        for seed in range(2)
    ]
    assert sum(len(harness.get_events("trend.started")) for harness in harnesses) > 500
    assert sum(len(harness.get_events("alert.raised")) for harness in harnesses) <= 2 * 75 / 50


@pytest.mark.parametrize(
    "baskets",
    [
        make_ramp(25, 200, 800),
        make_ramp(25, 600, 100),
        make_step(25, 300, 30, until=26),
        make_step(25, 300, 0, 30),
    ],
    ids=["surge", "slump", "half day", "shut for a holiday"],
)
def test_traffic_change_raises_no_alert(baskets):
    assert raises_no_alert(SimulatedStore(baskets=baskets))


def test_weekly_seasonality_raises_no_alert():
    store = SimulatedStore(baskets=lambda day: 500 if day % 7 >= 5 else 200)
    store.add_sales("roast", lambda day: 0.4 if day % 7 >= 5 else 0.02)
    store.add_sales("sandwich", lambda day: 0 if day % 7 >= 5 else 0.3)
    store.add_sales("pizza", 0.2, profit=lambda day: 1 if day % 7 in (1, 2) else 4)
    assert raises_no_alert(store)


def test_hourly_seasonality_raises_no_alert():
    store = SimulatedStore(days=16, baskets=800, items=10)
    store.add_sales("croissant", 0.6, within=store.hours < 11)
    store.add_sales("soup", 0.6, within=store.hours > 12)
    assert raises_no_alert(store, trend__bin="1h")


def test_standing_order_raises_no_alert_when_traffic_halves():
    store = SimulatedStore(1, baskets=make_step(30, 400, 150))
    assert raises_no_alert(store.add_sales("canteen rolls", make_step(30, 40 / 400, 40 / 150)))


@pytest.mark.parametrize("profit", [5000, -5000])
def test_outlier_basket_raises_no_alert(profit):
    store = SimulatedStore()
    staples = [f"staple {rank}" for rank in range(12)]
    assert raises_no_alert(
        store.add_sales(staples, 1, profit, within=store.select_first_basket(30))
    )


def test_one_day_spike_raises_no_alert():
    assert raises_no_alert(SimulatedStore().add_sales("roses", make_step(30, 0.03, 0.5, until=31)))


def test_overdispersed_item_raises_no_alert():
    levels = np.random.default_rng(1).gamma(3, 0.05, 70)
    assert raises_no_alert(SimulatedStore(days=70).add_sales("ice", lambda day: levels[day]))


def test_volume_rise_at_constant_utility_raises_no_volume_alert():
    store = SimulatedStore().add_sales("jam", make_step(30, 0.05, 0.2), profit=make_step(30, 4, 1))
    assert ("rising", "volume", "jam") not in store.summarize_alerts()


def test_first_windows_of_large_store_raise_no_alert():
    store = SimulatedStore(days=10, baskets=lambda day: 1500 + 300 * (day % 7), items=300)
    assert raises_no_alert(store, onshelf__enabled=True)
