"""Same-day stock-outs: what raises an alert, what it says, and what does not."""

from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest

from benchmarks.stockout_sales import select_stockouts
from streamminer import mine_alerts
from streamminer.model.errors import SettingsError
from tests.alerts import simulation
from tests.alerts.simulation import FIELDS, START, SimulatedStore
from tests.support.sales import make_settings

DAY_COUNT, OUTAGE_DAY = 24, 21
WITHOUT_TRENDS = {"trend__enabled": False}


def replay_frame(frame, **settings):
    return simulation.replay_frame(frame, **{"alerts__stockouts": True} | settings)


def select_outage(store, from_hour, to_hour=24, days=(OUTAGE_DAY,)):
    return np.isin(store.days, days) & (store.hours >= from_hour) & (store.hours < to_hour)


def make_store(from_hour=12, to_hour=24, days=(OUTAGE_DAY,), day_count=DAY_COUNT, **options):
    """Return a store whose baguettes are in 30% of the baskets, except in an outage."""
    store = SimulatedStore(days=day_count, **options)
    return store.add_sales("baguette", 0.3, within=~select_outage(store, from_hour, to_hour, days))


def find_stockouts(sales, **settings):
    frame = sales if isinstance(sales, pl.DataFrame) else sales.to_frame()
    harness = replay_frame(frame, **WITHOUT_TRENDS | settings)
    return select_stockouts(harness.get_event_data("alert.raised"))


def summarize_stockouts(sales, first_day=0, **settings):
    """Return the item and the day of each stock-out from `first_day`."""
    pairs = [
        (*alert["items"], (datetime.fromisoformat(alert["raised"]) - START).days)
        for alert in find_stockouts(sales, **settings)
    ]
    return [(item, day) for item, day in pairs if day >= first_day]


def test_the_alert_has_the_figures_of_the_gap_and_resolves_at_the_next_sale():
    frame = make_store(to_hour=15).to_frame()
    harness = replay_frame(frame)
    (alert,), (resolved,) = map(harness.get_event_data, ("alert.raised", "alert.resolved"))
    raised, evidence = datetime.fromisoformat(alert["raised"]), alert["evidence"]
    times = frame.filter(item="baguette")["time"]
    last_sale, next_sale = times.filter(times < raised).max(), times.filter(times > raised).min()
    gap = frame.filter(pl.col("time").is_between(last_sale, raised, closed="none"))
    basket_count = gap["basket"].n_unique()

    assert (alert["kind"], evidence["cause"], alert["items"]) == (
        "falling",
        "sold_out",
        ["baguette"],
    )
    assert raised.minute % 5 == raised.second == 0
    assert raised < START + timedelta(OUTAGE_DAY, hours=14)
    assert (evidence["last_sale"], evidence["store_baskets"]) == (
        last_sale.isoformat(),
        basket_count,
    )
    assert evidence["expected_baskets"] == pytest.approx(0.3 * basket_count, rel=0.15)
    assert evidence["lost_utility"] == pytest.approx(2.5 * evidence["expected_baskets"], rel=0.05)
    assert evidence["p"] <= evidence["p_needed"]
    assert f"none sold since {last_sale:%H:%M}, in {basket_count} baskets;" in alert["text"]
    assert (resolved["key"], resolved["outcome"]) == (alert["key"], "recovered")
    assert timedelta() < datetime.fromisoformat(resolved["end"]) - next_sale <= timedelta(minutes=5)
    assert resolved["evidence"]["expected_baskets"] > evidence["expected_baskets"]


@pytest.mark.parametrize(("bin_length", "period"), [("1h", "1d"), ("1w", "1w"), ("1mo", "1mo")])
def test_the_alert_is_the_same_for_any_bin(bin_length, period):
    store = make_store()
    expected = find_stockouts(store)
    assert len(expected) == 1
    settings = {"trend__bin": bin_length, "onshelf__period": period, "trend__window": 48}
    assert find_stockouts(store, **settings) == expected


def test_the_daily_closing_does_not_repeat_a_stockout():
    frame = make_store(8, days=(29, 30), day_count=38).to_frame()

    def get_alerts(**settings):
        alerts = replay_frame(frame, **settings).get_event_data("alert.raised")
        return [alert for alert in alerts if "baguette" in alert["items"]]

    (daily,), (same_day,) = get_alerts(alerts__stockouts=False), get_alerts()
    assert daily["evidence"]["cause"] == "sold_out"
    assert "none sold today" in same_day["text"]
    assert same_day["raised"] < daily["raised"]


def test_a_lasting_fall_after_a_short_stockout_is_still_reported():
    store = SimulatedStore(days=36)
    share = np.where(store.days < 30, 1, 0.4)
    is_sold = ~select_outage(store, 9, 11, (28,)) & (store.random.random(len(share)) < share)
    alerts = store.add_sales("baguette", 0.4, within=is_sold).summarize_alerts(
        alerts__stockouts=True
    )
    assert alerts[0] == ("falling", "sold_out", "baguette")
    assert ("falling", "volume", "baguette") in alerts


def test_a_delisted_item_raises_one_alert_that_expires():
    harness = replay_frame(make_store(8, days=range(21, 60), day_count=60).to_frame())
    alerts = [data for data in harness.get_event_data("alert") if "baguette" in data["items"]]
    assert [alert.get("outcome") for alert in alerts] == [None, "stayed_low"]


@pytest.mark.parametrize("spread_hours", [0, 3])
def test_an_item_that_runs_out_every_afternoon_is_reported_only_when_it_is_early(spread_hours):
    store = SimulatedStore(days=40, baskets=400)
    run_out_hours = 12.4 + store.random.uniform(0, spread_hours, 40)
    run_out_hours[35] = 9
    store.add_sales("baguette", 0.3, within=store.hours < run_out_hours[store.days])
    assert summarize_stockouts(store) == [("baguette", 35)]


def test_an_item_that_starts_to_run_out_every_afternoon_is_reported_for_a_few_days():
    stockouts = summarize_stockouts(make_store(days=range(21, 40), day_count=40))
    assert [day for item, day in stockouts if item == "baguette"] == [21, 22, 23, 24]


def test_assortments_of_a_part_of_the_day_or_week_are_not_stockouts():
    store = SimulatedStore(days=45, baskets=600)
    arrival_hours = store.random.uniform(10, 12, 45)[store.days]
    masks = {
        "breakfast": store.hours < 10.5,
        "late delivery": store.hours > arrival_hours,
        "pauses": (store.hours < 11.3) | (store.hours > 13.7),
        "weekend": store.days % 7 >= 5,
        "not on Monday": store.days % 7 > 0,
        "Saturday morning only": (store.days % 7 != 5) | (store.hours < 11),
        "on some days": (store.random.random(45) < 0.6)[store.days],
    }
    for item, mask in masks.items():
        store.add_sales(item, 0.3, within=mask)
    assert summarize_stockouts(store, first_day=15) == []


@pytest.mark.parametrize(("from_hour", "to_hour"), [(8, 24), (11, 24), (10, 14)])
def test_a_closed_counter_is_not_a_stockout_and_does_not_hide_one(from_hour, to_hour):
    store = make_store(9, days=(OUTAGE_DAY + 1,), baskets=400)
    is_open = ~select_outage(store, from_hour, to_hour)
    for item, share in {
        "coffee": 0.25,
        "tea": 0.15,
        "cake": 0.1,
        "scone": 0.06,
        "soup": 0.04,
    }.items():
        store.add_sales(item, share, within=is_open)
    assert summarize_stockouts(store, OUTAGE_DAY) == [("baguette", OUTAGE_DAY + 1)]


@pytest.mark.parametrize("missing_share", [0.5, 0.95, 1], ids=["terminal", "quiet", "offline"])
def test_missing_baskets_are_not_stockouts(missing_share):
    store = make_store(days=(), baskets=400)
    is_missing = select_outage(store, 10, 15) & store.sample_baskets(missing_share)
    frame = store.to_frame().filter(~pl.col("basket").is_in(np.flatnonzero(is_missing)))
    assert summarize_stockouts(frame, OUTAGE_DAY) == []


def test_bursty_demand_is_not_a_stockout():
    store = SimulatedStore(days=45, baskets=400)
    for number in range(10):
        levels = store.random.gamma(0.7, 1 / 0.7, (45, 24))[store.days, store.hours.astype(int)]
        store.add_sales(
            f"bursty {number}", 1, within=store.random.random(len(levels)) < 0.1 * levels
        )
    assert len(find_stockouts(store)) <= 2


def test_a_new_code_for_the_same_name_is_not_a_stockout():
    store = make_store(days=())
    is_recoded = (pl.col("item") == "baguette") & (pl.col("time") > START + timedelta(21, hours=11))
    frame = store.to_frame().with_columns(
        name="item", item=pl.when(is_recoded).then(pl.lit("new code")).otherwise("item")
    )
    assert find_stockouts(frame, fields=FIELDS | {"name": "name"}) == []
    assert len(find_stockouts(frame.drop("name"))) == 1


@pytest.mark.parametrize("hour", [None, 0, 12], ids=["dates", "midnight", "noon"])
def test_sales_without_a_real_time_of_day_get_no_checks(hour):
    day = pl.col("time").dt.date()
    time = day if hour is None else day.cast(pl.Datetime) + timedelta(hours=hour)
    assert find_stockouts(make_store(8).to_frame().with_columns(time)) == []


def test_a_refund_does_not_end_a_stockout():
    frame = make_store().to_frame().with_columns(quantity=1)
    time = START + timedelta(OUTAGE_DAY, hours=12.7)
    refund = {"basket": -1, "profit": -2.0, "item": "baguette", "time": time, "quantity": -1}
    fields = FIELDS | {"quantity": "quantity"}
    (alert,) = find_stockouts(
        pl.concat([frame, pl.DataFrame([refund], frame.schema)]), fields=fields
    )
    assert alert["evidence"]["last_sale"] < time.isoformat()


def test_hours_follow_the_local_clock_when_it_changes():
    store = SimulatedStore(days=30, baskets=600)  # London's clocks change on day 27.
    store.add_sales("lunch", 0.5, within=(store.hours > 12) & ~select_outage(store, 14, days=(27,)))
    (alert,) = find_stockouts(store, time__zone="Europe/London")
    assert alert["raised"].startswith("2026-03-29T14:")
    assert alert["raised"].endswith("+01:00")


def test_the_settings_turn_off_delay_and_limit_the_checks():
    store = make_store()
    (default,) = find_stockouts(store)
    assert find_stockouts(store, alerts__stockouts=False) == []
    assert find_stockouts(store, alerts__enabled=False) == []
    assert find_stockouts(store, alerts__stockout_interval="1h")[0]["raised"].endswith(":00:00")
    assert find_stockouts(store, alerts__stockout_chance=1e-4)[0]["raised"] > default["raised"]
    (large,) = find_stockouts(store, alerts__stockout_min_loss=50)
    assert default["evidence"]["lost_utility"] < 50 <= large["evidence"]["lost_utility"]
    with pytest.raises(SettingsError, match=r"alerts\.stockout_interval is '7m'"):
        make_settings(alerts__stockout_interval="7m")


def test_mine_alerts_returns_the_stockout_with_its_resolution(tmp_path):
    alerts = mine_alerts(make_store(to_hour=15).to_frame(), fields=FIELDS)
    (alert,) = select_stockouts(alerts)
    assert alert["outcome"] == "recovered"
    assert alert["resolved"].startswith("2026-03-23T15:")
    for suffix in (".csv", ".html", ".jsonl"):
        alerts.write(tmp_path / f"alerts{suffix}")
        assert "none sold since" in (tmp_path / f"alerts{suffix}").read_text()
