"""Alerts are independent of arrival order and restarts, and an incomplete bin raises none."""

import json
from datetime import timedelta

import polars as pl
import pytest

import streamminer
from streamminer_connectors.sources.files import read_frame
from tests.alerts.simulation import (
    FIELDS,
    START,
    SimulatedStore,
    make_harness,
    make_ramp,
    make_step,
    replay_frame,
    summarize_alert,
)
from tests.support.sales import EngineHarness, Sale, make_settings, to_microseconds


@pytest.fixture(scope="module")
def sales():
    """Sales with every alert cause, and short-lived items so that item codes are reused."""
    store = SimulatedStore(days=70).add_sales(["berries", "cream"], make_ramp(20, 0.02, 0.3))
    store.add_sales("milk", make_step(16, 0.2, 0, until=19)).add_sales(
        "eggs", make_step(22, 0.2, 0)
    )
    store.add_sales("butter", 0.2, profit=make_step(30, 2, 1)).add_sales(
        "stollen", make_step(50, 0, 0.2)
    )
    store.add_sales("beer", 0.2, profit=-0.5).add_sales(
        "crisps", 0.7, 3, within=store.baskets_by_item["beer"]
    )
    for week in range(10):
        store.add_sales(f"special {week}", make_step(7 * week, 0, 0.01, until=7 * week + 2))
    return store.to_frame()


SETTINGS = {"onshelf__enabled": True, "onshelf__horizon": 3}


def encode_alerts(harness):
    return [event.encode() for event in harness.get_events("alert")]


def test_alerts_are_unchanged_by_daily_restarts(sales):
    uninterrupted, harness = replay_frame(sales, **SETTINGS), make_harness(**SETTINGS)
    causes = {alert["evidence"]["cause"] for alert in uninterrupted.get_event_data("alert.raised")}
    assert causes >= {"volume", "sold_out", "margin", "loss_leader"}
    for _, day in sales.group_by(pl.col("time").dt.date(), maintain_order=True):
        harness.feed_batch(read_frame(day, harness.settings).batch)
        harness.finish_input()
        harness.save_checkpoint()
        harness.restart_engine()
    harness.finish_input(flush=True)
    assert encode_alerts(harness) == encode_alerts(uninterrupted)


def test_alerts_are_independent_of_row_order(sales):
    shuffled = sales.sample(fraction=1, shuffle=True, seed=1)
    shuffled = shuffled.with_columns(pl.col("time").dt.truncate("1d") + timedelta(hours=12))
    assert encode_alerts(replay_frame(shuffled, **SETTINGS)) == encode_alerts(
        replay_frame(sales, **SETTINGS)
    )


def test_mine_alerts_equals_run_output(sales, tmp_path, run_cli):
    sales.write_csv(path := tmp_path / "sales.csv")
    fields = [f"--set=fields.{name}={column}" for name, column in FIELDS.items()]
    events = [json.loads(line) for line in run_cli("run", path, *fields).stdout.splitlines()]
    raised = [event["data"] for event in events if event["type"].endswith("alert.raised")]
    resolved = {
        event["data"]["key"]: event["data"]
        for event in events
        if event["type"].endswith(".resolved")
    }
    mined = [dict(alert) for alert in streamminer.mine_alerts(path, fields=FIELDS)]
    assert len(resolved) >= 4
    for alert in mined:
        resolution = resolved.get(alert["key"], {})
        assert (alert.pop("outcome"), alert.pop("resolved")) == (
            resolution.get("outcome"),
            resolution.get("end"),
        )
    assert mined == raised


@pytest.mark.parametrize("is_truncated", [False, True])
def test_an_incomplete_bin_raises_no_alert(is_truncated):
    """Milk has no sales on the last day. If the feed also stops at 13:00, that bin is skipped."""
    frame = SimulatedStore(days=17).add_sales("milk", make_step(16, 0.4, 0)).to_frame()
    feed_end = START + timedelta(days=16, hours=13 if is_truncated else 24)
    baskets = frame.filter(pl.col("time") < feed_end).group_by(
        "basket", "time", maintain_order=True
    )
    sales = [
        Sale(time, dict(zip(items, profits, strict=True)), str(basket))
        for basket, time, profits, items in baskets.agg("profit", "item").iter_rows()
    ]
    harness = EngineHarness(make_settings(onshelf__enabled=False, alerts__stockouts=False))
    harness.wall_time_us = to_microseconds(sales[-1].time)
    harness.send_sales(*sales)
    harness.advance_to(START + timedelta(days=17, hours=6))
    assert harness.get_windows(fields=("end", "incomplete"))[-1] == (
        "2026-03-19T00:00:00",
        is_truncated,
    )
    alerts = [summarize_alert(alert) for alert in harness.get_event_data("alert.raised")]
    assert alerts == ([] if is_truncated else [("falling", "sold_out", "milk")])
