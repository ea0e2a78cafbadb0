"""The present figures of open alerts, and the losses that continue after `stayed_low`."""

from datetime import datetime, timedelta

import polars as pl
import pytest

from streamminer.engine import snapshot_reader
from tests.alerts.simulation import START, SimulatedStore, get_outcomes, make_step, replay_frame
from tests.alerts.test_stockouts import OUTAGE_DAY, make_store


def read_blob(harness, name):
    harness.save_checkpoint()
    return harness.blobs["all"][name]


def read_alert_manager(harness):
    blob = read_blob(harness, "findings")
    return snapshot_reader.read_open_findings(blob, harness.settings).alert_manager


def compute_net_profit(frame, item, onset, day_count):
    """Return the profit from day `onset`, less that of the same weekday in the 28 days before."""
    days = frame.filter(item=item).group_by(day=(pl.col("time") - START).dt.total_days())
    profits = dict(days.agg(pl.col("profit").sum()).iter_rows())
    earlier_days = range(onset - 28, onset)
    return sum(
        profits.get(day, 0) - sum(profits[d] for d in earlier_days if (day - d) % 7 == 0) / 4
        for day in range(onset, day_count)
    )


@pytest.mark.parametrize(("day_count", "is_open"), [(46, True), (70, False)])
def test_the_net_utility_of_a_lower_margin_follows_the_sales(day_count, is_open):
    store = SimulatedStore(days=day_count).add_sales("coffee", 0.3, make_step(40, 3, 1))
    frame = store.to_frame()
    harness = replay_frame(frame)
    [alert], manager = harness.get_event_data("alert.raised"), read_alert_manager(harness)
    assert get_outcomes(harness) == ([] if is_open else ["stayed_low"])
    assert manager.get_continuing_losses() == ([] if is_open else [alert])
    progress = manager.get_progress()[alert["key"]]
    onset = (datetime.fromisoformat(alert["evidence"]["since"]) - START).days
    expected = compute_net_profit(frame, "coffee", onset, day_count)
    assert progress["net_utility"] == pytest.approx(expected, abs=0.01)
    recent = frame.filter(pl.col("time") >= START + timedelta(day_count - 3), item="coffee")
    assert progress["utility_a_bin"] == pytest.approx(recent["profit"].sum() / 3, abs=1e-3)


@pytest.mark.parametrize(
    ("probability", "profit"),
    [(0.3, make_step(40, 3, 1, until=60)), (make_step(40, 0.3, 0), 3)],
    ids=["reverted", "delisted"],
)
def test_a_loss_ends_when_it_reverts_or_its_item_is_delisted(probability, profit):
    harness = SimulatedStore(days=68).add_sales("coffee", probability, profit).replay_sales()
    assert get_outcomes(harness)[0] == "stayed_low"
    assert read_alert_manager(harness).get_continuing_losses() == []


@pytest.mark.parametrize(
    ("probability", "loss_count"),
    [
        (make_step(30, 0.4, 0.1), 1),
        (make_step(10, 0.4, 0.1), 0),
        (make_step(15, 0.1, 0.4, until=30), 0),
    ],
    ids=["steady", "young stream", "after a rise"],
)
def test_a_fall_in_baskets_continues_only_from_an_established_level(probability, loss_count):
    harness = SimulatedStore(days=50).add_sales("coffee", probability).replay_sales()
    assert "stayed_low" in get_outcomes(harness)
    assert len(read_alert_manager(harness).get_continuing_losses()) == loss_count


def test_the_loss_of_an_open_stockout_is_that_of_its_resolution_at_the_next_sale():
    frame = make_store(from_hour=0, days=range(OUTAGE_DAY, OUTAGE_DAY + 2)).to_frame()
    [resolved] = replay_frame(frame, alerts__stockouts=True).get_event_data("alert.resolved")
    outage_end = START + timedelta(OUTAGE_DAY + 2)
    next_sale = frame.filter(pl.col("time") > outage_end, item="baguette")["time"].min()
    harness = replay_frame(frame.filter(pl.col("time") < next_sale), alerts__stockouts=True)
    summary = snapshot_reader.read_summary(read_blob(harness, "head"), harness.settings)
    [(key, progress)] = summary.stockout_progress.items()
    assert key == resolved["key"]
    assert -progress["net_utility"] == pytest.approx(resolved["evidence"]["lost_utility"], rel=0.02)
