"""The simulator's output has the documented properties."""

import json
from datetime import datetime, timedelta
from itertools import islice

import polars as pl
import pytest

from streamminer.demo.export import iterate_live_messages
from streamminer.demo.products import PLANTED_CHANGES
from streamminer.demo.shop import START_DATE, simulate


@pytest.fixture(scope="module")
def sales():
    day = (pl.col("time").dt.date() - START_DATE).dt.total_days()
    profit = pl.col("quantity") * (pl.col("price") - pl.col("cost"))
    return simulate(stores=3).frame().with_columns(day=day, profit=profit)


def test_a_day_depends_on_the_seed_but_not_on_the_other_days():
    all_messages = list(simulate(2, 3, 30).iterate_messages())
    assert all_messages == [
        message for day in range(3) for message in simulate(2, 1, 30, skip=day).iterate_messages()
    ]
    assert all_messages != list(simulate(2, 3, 30, seed=1).iterate_messages())


def test_frame_messages_and_batch_hold_the_same_sales():
    sales = simulate(stores=4, days=3, baskets=30)
    baskets, frame = list(sales.baskets()), sales.frame()
    lines = [
        {
            "receipt": int(basket["id"]),
            "time": datetime.fromisoformat(basket["time"]),
            "store": basket["stream"],
        }
        | line
        for basket in baskets
        for line in basket["lines"]
    ]
    assert lines == frame.to_dicts()
    assert frame["time"].is_sorted()
    assert len({basket["id"] for basket in baskets}) == len(sales)
    profits = [round(1e4 * line["quantity"] * (line["price"] - line["cost"])) for line in lines]
    assert sales.to_batch().utility.tolist() == profits


def test_sales_have_weekly_seasonality_seasons_and_loss_leaders(sales):
    by_weekday = dict(sales.group_by(pl.col("day") % 7).len().iter_rows())
    assert by_weekday[5] > 1.5 * by_weekday[0]
    buns = sales.filter(name="Hot cross buns")["day"]
    assert (buns.min(), buns.max()) == (14, 49)
    assert sales.filter(name="Roast chicken")["profit"].max() < 0


@pytest.mark.parametrize("planted_change", PLANTED_CHANGES, ids=lambda change: change.description)
def test_a_planted_change_affects_only_its_store(sales, planted_change):
    def compute_profit_ratio(store):
        lines = sales.filter(pl.col("name").is_in(planted_change.names), store=store)
        before = lines.filter(
            pl.col("day").is_between(planted_change.first_day - 7, planted_change.first_day - 1)
        )
        after = lines.filter(
            pl.col("day").is_between(planted_change.first_day + 3, planted_change.first_day + 9)
        )
        return after["profit"].sum() / before["profit"].sum()

    ratios = [compute_profit_ratio(store) for store in simulate(3, 1).stores]
    affected_ratio = ratios.pop(planted_change.store_index)
    assert affected_ratio > 4 if planted_change.kind == "spike" else affected_ratio < 0.35
    assert all(0.6 < ratio < 1.6 for ratio in ratios)


def test_the_live_feed_runs_up_to_the_present_and_no_further():
    days = list(
        islice(iterate_live_messages(store_count=1, day_count=2, baskets_per_day=30, seed=0), 2)
    )
    times = [datetime.fromisoformat(json.loads(value)["time"]) for day in days for _, value in day]
    assert times == sorted(times)
    assert datetime.now() - timedelta(days=3) < times[0] < times[-1] < datetime.now()
