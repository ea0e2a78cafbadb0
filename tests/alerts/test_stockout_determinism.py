"""Stock-out events do not depend on batch sizes, restarts, resends or the order of partitions."""

import pickle
import random
from datetime import datetime, timedelta
from functools import cache

import pytest

from streamminer import StreamMiner
from tests.alerts.simulation import START, SimulatedStore
from tests.support.sales import EngineHarness, Sale, make_settings

WARM_UP_END = START + timedelta(10)
OUTAGES = {"baguette": (10, 10, 13), "brioche": (11, 12, 24), "bun": (12, 8, 12)}
"""For each item: the day, and the first and the last hour."""
SETTINGS = {"onshelf__enabled": False, "trend__window": 3}


@cache
def simulate_sales():
    store = SimulatedStore(days=13, baskets=150, items=5)
    for item, (day, from_hour, to_hour) in OUTAGES.items():
        is_out = (store.days == day) & (store.hours >= from_hour) & (store.hours < to_hour)
        store.add_sales(item, 0.4, within=~is_out)
    baskets = store.to_frame().group_by("basket", "time", maintain_order=True).agg("item", "profit")
    return [
        Sale(time, dict(zip(items, profits, strict=True)), str(basket))
        for basket, time, items, profits in baskets.iter_rows()
    ]


def delay_sales(sales, get_delay_minutes):
    """Return `sales` in order of arrival."""
    return sorted(sales, key=lambda sale: sale.time + timedelta(minutes=get_delay_minutes(sale)))


def send_sales(sales, batch_size, *, restarts=False, partitions=1, settings=(), **options):
    """Send the first ten days at once and the rest in batches, and return the harness."""
    harness = EngineHarness(
        make_settings(**SETTINGS | dict(settings)), partitions=partitions, **options
    )
    first = next(index for index, sale in enumerate(sales) if sale.time >= WARM_UP_END)
    harness.send_sales(*sales[:first])
    for start in range(first, len(sales), batch_size):
        harness.send_sales(*sales[start : start + batch_size])
        if restarts:
            harness.save_checkpoint()
            harness.restart_engine()
    return harness


def get_stockout_events(harness):
    return [event for event in harness.get_events("alert") if "last_sale" in event.data["evidence"]]


@cache
def get_expected_events():
    harness = EngineHarness(make_settings(**SETTINGS))
    harness.feed_sales(simulate_sales(), chunk_line_count=50)
    events = get_stockout_events(harness)
    assert [event.data["items"][0] for event in events if event.kind == "alert.raised"] == [
        *OUTAGES
    ]
    assert len(events) == 2 * len(OUTAGES)
    return events


@pytest.mark.parametrize("bin_length", ["1d", "1h"])
def test_any_batch_size_and_restarts_give_the_same_events_in_the_same_order(bin_length):
    generator = random.Random(0)
    sales = delay_sales(simulate_sales(), lambda _: generator.uniform(0, 14))
    settings = {"trend__bin": bin_length}
    harness = send_sales(sales, len(sales), settings=settings)
    assert len(get_stockout_events(harness)) == 2 * len(OUTAGES)
    assert send_sales(sales, 1, settings=settings).get_events() == harness.get_events()
    assert (
        send_sales(sales, 67, restarts=True, settings=settings).get_events() == harness.get_events()
    )


def test_a_live_feed_with_resends_and_disorder_equals_the_file():
    generator = random.Random(1)
    sales = simulate_sales() + generator.sample(simulate_sales(), 500)
    sales = delay_sales(sales, lambda _: generator.uniform(0, 14))
    assert get_stockout_events(send_sales(sales, 20)) == get_expected_events()


def test_lines_that_arrive_one_by_one_equal_whole_baskets():
    lines = [
        sale._replace(lines={item: profit}, line_id=item)
        for sale in simulate_sales()
        for item, profit in sale.lines.items()
    ]
    assert get_stockout_events(send_sales(lines, 25, per_line=True)) == get_expected_events()


def test_sales_beyond_the_allowed_lateness_give_the_same_events_for_any_batch_size():
    sales = delay_sales(simulate_sales(), lambda sale: 90 * (int(sale.id) % 10 == 0))
    expected = get_stockout_events(send_sales(sales, len(sales)))
    assert len(expected) >= len(OUTAGES)
    assert get_stockout_events(send_sales(sales, 1)) == expected
    assert get_stockout_events(send_sales(sales, 41, restarts=True)) == expected


def test_checks_wait_for_a_partition_that_is_behind():
    sales = [sale._replace(partition=int("baguette" in sale.lines)) for sale in simulate_sales()]
    sales = delay_sales(sales, lambda sale: 200 * sale.partition)
    harness = send_sales(sales, 30, restarts=True, partitions=2, keyed=False)
    assert get_stockout_events(harness) == get_expected_events()


def test_a_basket_from_the_future_does_not_make_the_others_late():
    sales = list(simulate_sales())
    index = next(index for index, sale in enumerate(sales) if sale.time >= WARM_UP_END) + 5
    sales.insert(index, Sale(WARM_UP_END + timedelta(hours=20), {"staple 0": 1}, "wrong clock"))
    first_event = get_stockout_events(send_sales(sales, 1))[0]
    assert first_event == get_expected_events()[0]


def test_a_live_alert_is_sent_when_its_check_is_due_even_if_no_sale_follows():
    expected = get_expected_events()[0]
    raised = datetime.fromisoformat(expected.data["raised"])
    harness = EngineHarness(make_settings(**SETTINGS), wall=WARM_UP_END)
    sales = [sale for sale in simulate_sales() if sale.time < raised]
    harness.send_sales(*(sale for sale in sales if sale.time < WARM_UP_END))
    harness.send_in_real_time(*(sale for sale in sales if sale.time >= WARM_UP_END))
    harness.advance_to(raised + timedelta(minutes=14), step=60)
    assert get_stockout_events(harness) == []
    harness.advance_to(raised + timedelta(minutes=16), step=60)
    assert get_stockout_events(harness) == [expected]


def test_the_estimator_reports_stockouts_across_pickling():
    miner = StreamMiner(window=3)
    for index, sale in enumerate(simulate_sales()):
        lines = [{"item": item, "profit": profit} for item, profit in sale.lines.items()]
        miner.learn_one({"id": sale.id, "time": sale.time, "stream": "shop", "lines": lines})
        if index % 400 == 399:
            miner = pickle.loads(pickle.dumps(miner))
    miner.finish()
    alerts = [event["data"] for event in miner.pop_events() if ".alert." in event["type"]]
    assert [alert for alert in alerts if "last_sale" in alert["evidence"]] == [
        event.data for event in get_expected_events()
    ]
