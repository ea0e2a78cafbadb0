"""Timed sales for the stock-out benchmark and tests: simulate, shuffle, plant and score them.

Each frame has one row for a line, with the columns basket, time, item and amount.
"""

from datetime import datetime, timedelta
from typing import NamedTuple

import numpy as np
import polars as pl

from streamminer.alerts.stockout.builder import is_same_day_stockout
from streamminer.demo.products import PLANTED_CHANGES
from streamminer.demo.shop import simulate

FIELDS = {"basket": "basket", "time": "time", "item": "item", "amount": "amount"}
MIN_LOST_BASKETS = 20


class PlantedStockout(NamedTuple):
    """An item whose lines are removed from `start` to the end of that day."""

    item: str
    start: datetime
    lost_times: list[datetime]


class Detection(NamedTuple):
    lost_baskets: int
    """Those lost before the alert."""
    minutes: float


def simulate_store(baskets: int, days: int, seed: int = 0) -> pl.DataFrame:
    """Return a simulated grocery's lines, without the item that the simulation itself sells out."""
    excluded = [n for change in PLANTED_CHANGES if change.kind == "stockout" for n in change.names]
    lines = simulate(1, days, baskets, seed).frame().filter(~pl.col("name").is_in(excluded))
    amount = pl.col("quantity") * pl.col("price")
    return lines.select(basket="receipt", time="time", item="name", amount=amount.round(2))


def shuffle_baskets(sales: pl.DataFrame, seed: int) -> pl.DataFrame:
    """Permute the baskets' times within each weekday and hour, which leaves no real stock-out."""
    baskets = sales.group_by("basket").agg(pl.col("time").min()).sort("basket")
    time = baskets["time"]
    groups = (time.dt.weekday().cast(pl.Int64) * 24 + time.dt.hour()).to_numpy()
    order = np.empty(len(groups), np.int64)
    noise = np.random.default_rng(seed).random(len(groups))
    order[np.argsort(groups, kind="stable")] = np.lexsort((noise, groups))
    return sales.drop("time").join(baskets.with_columns(time.gather(order)), on="basket")


def plant_stockouts(
    sales: pl.DataFrame, seed: int, first_day: int = 28, item_interval_days: int = 5
) -> tuple[pl.DataFrame, list[PlantedStockout]]:
    """Sell out one item a day from `first_day`, and return the remaining lines and the stock-outs.

    The item and the time are drawn uniformly from those that lose `MIN_LOST_BASKETS` or more. An
    item sells out at most once in `item_interval_days`.
    """
    random, planted = np.random.default_rng(seed), []
    day = pl.col("time").dt.date().alias("day")
    first_date = sales["time"].min().date() + timedelta(first_day)
    candidates = (
        sales.unique(["basket", "item"])
        .group_by(day, "item")
        .agg(pl.col("time").sort())
        .filter(pl.col("time").list.len() >= MIN_LOST_BASKETS, pl.col("day") >= first_date)
        .sort("day", "item")
    )
    openings = dict(sales.group_by(day).agg(pl.col("time").min()).iter_rows())
    for (date,), rows in candidates.group_by("day", maintain_order=True):
        recent = {
            old.item for old in planted if (date - old.start.date()).days < item_interval_days
        }
        if len(rows := rows.filter(~pl.col("item").is_in(recent))):
            _, item, times = rows.row(int(random.integers(len(rows))))
            start = openings[date] + (times[-MIN_LOST_BASKETS] - openings[date]) * random.random()
            planted.append(PlantedStockout(item, start, [time for time in times if time >= start]))
    starts = pl.DataFrame(
        [(stockout.start.date(), stockout.item, stockout.start) for stockout in planted],
        {"day": pl.Date, "item": pl.String, "start": sales.schema["time"]},
        orient="row",
    )
    joined = sales.with_columns(day).join(starts, on=["day", "item"], how="left")
    is_kept = (pl.col("time") < pl.col("start")).fill_null(True)
    return joined.filter(is_kept).select(sales.columns), planted


def select_stockouts(alerts) -> list[dict]:
    """Return the same-day stock-outs among `alerts`."""
    return [alert for alert in alerts if is_same_day_stockout(alert)]


def find_detections(planted: list[PlantedStockout], alerts: list[dict]) -> list[Detection]:
    """Return a detection for each of `planted` that has an alert after its start, on its day."""
    detections = []
    for item, start, lost_times in planted:
        for alert in alerts:
            raised = datetime.fromisoformat(alert["raised"])
            is_same_day = (raised - timedelta(seconds=1)).date() == start.date()
            if alert["items"] == [item] and raised > start and is_same_day:
                lost_baskets = sum(time < raised for time in lost_times)
                detections.append(Detection(lost_baskets, (raised - start).total_seconds() / 60))
                break
    return detections
