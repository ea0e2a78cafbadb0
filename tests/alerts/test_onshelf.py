"""On-shelf alerts."""

import polars as pl
import pytest

from tests.alerts.simulation import SimulatedStore, get_outcomes, make_step, summarize_alert

ONSHELF_ONLY = {"onshelf__enabled": True, "trend__enabled": False}


def test_steady_sellers_and_chance_combinations_raise_no_alert():
    harness = SimulatedStore(days=70).replay_sales(findings__filter="none", **ONSHELF_ONLY)
    assert len(harness.get_events("onshelf.entered")) > 30
    assert harness.get_event_data("alert.raised") == []


def make_loss_leader_store(loss):
    store = (
        SimulatedStore().add_sales("beer", 0.2, profit=-loss).add_sales("crisps", 0.02, profit=3)
    )
    return store.add_sales(
        "crisps",
        0.7,
        profit=3,
        within=store.baskets_by_item["beer"] & ~store.baskets_by_item["crisps"],
    )


def test_profitable_loss_leader_raises_one_alert_with_its_sums():
    store = make_loss_leader_store(0.5)
    (alert,) = store.replay_sales(**ONSHELF_ONLY).get_event_data("alert.raised")
    assert summarize_alert(alert) == ("onshelf", "loss_leader", "beer", "crisps")
    sales = store.to_frame().filter(pl.col("time") < pl.datetime(2026, 3, 16))
    beer = sales.filter(item="beer")
    companion_profit = (
        sales.filter(item="crisps").join(beer, on="basket", how="semi")["profit"].sum()
    )
    loss, gain = alert["evidence"]["loss"], alert["evidence"]["gain"]
    assert loss == pytest.approx(-beer["profit"].sum())
    assert 0.6 * companion_profit < gain < companion_profit
    assert alert["text"] == (
        "beer paid off as a loss leader in the 2 weeks to Sun 15 Mar 2026: a loss of "
        f"{loss:,.0f} came with {gain:,.0f} of extra profit in the same baskets, on crisps."
    )


def test_unprofitable_loss_leader_raises_no_loss_leader_alert():
    assert not any(
        "loss_leader" in alert
        for alert in make_loss_leader_store(2).summarize_alerts(**ONSHELF_ONLY)
    )


def test_loss_without_associated_items_raises_no_alert():
    harness = (
        SimulatedStore()
        .add_sales("bag", 0.4, profit=-0.1)
        .replay_sales(findings__filter="none", **ONSHELF_ONLY)
    )
    assert any("bag" in finding["items"] for finding in harness.get_event_data("onshelf.entered"))
    assert harness.get_event_data("alert.raised") == []


def test_a_pair_bought_together_beyond_chance_is_one_alert():
    store = (
        SimulatedStore()
        .add_sales(["gin", "tonic"], 0.1, profit=3)
        .add_sales("gin", 0.02)
        .add_sales("tonic", 0.02)
    )
    assert store.summarize_alerts(**ONSHELF_ONLY) == [("onshelf", "earner", "gin", "tonic")]


def test_seasonal_alert_resolves_when_item_leaves_horizon():
    store = SimulatedStore(days=98).add_sales("stollen", make_step(35, 0, 0.2, until=49), profit=4)
    harness = store.replay_sales(**ONSHELF_ONLY, onshelf__horizon=5)
    assert [summarize_alert(alert) for alert in harness.get_event_data("alert.raised")] == [
        ("onshelf", "seasonal", "stollen")
    ]
    assert get_outcomes(harness) == ["left"]


def test_trend_alert_suppresses_onshelf_alert():
    store = SimulatedStore(days=63).add_sales("stollen", make_step(35, 0, 0.2), profit=4)
    assert store.summarize_alerts(onshelf__enabled=True) == [("rising", "volume", "stollen")]
