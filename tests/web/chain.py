"""Seven simulated weeks of a chain of four stores in two regions, with one change of each kind."""

import json
from datetime import timedelta
from functools import cache

import polars as pl

from tests.alerts.simulation import START, SimulatedStore, make_step

DAY_COUNT = 50
"""The closed days. The next one has sales until `LAST_HOUR`."""
LAST_HOUR = 14
MARGIN_DAY, FALL_DAY, SILENT_DAY, STOCKOUT_DAY, RISE_DAY, OFFER_DAY = 30, 44, 39, 46, 45, 46
STORES_CSV = (
    "store,name,region\n1,Harbour,North\n2,Hillside,North\n3,Old Town,South\n4,Airport,South\n"
)
PROMOTIONS_CSV = "item,start,end,streams,name\n" + "".join(
    f"{item},{START + timedelta(OFFER_DAY):%F},{START + timedelta(60):%F},3,{name}\n"
    for item, name in [("melon", "Melon week"), ("rice", "Rice week")]
)


def simulate_store(number):
    """Store 1 has a stock-out and a lower margin, 2 a fall, 3 two offers, and 4 goes silent."""
    store = SimulatedStore(number, SILENT_DAY if number == 4 else DAY_COUNT + 1, 110, items=6)
    store.add_sales("baguette", make_step(STOCKOUT_DAY, 0.35, 0) if number == 1 else 0.35)
    store.add_sales("coffee", 0.3, make_step(MARGIN_DAY, 3, 1) if number == 1 else 3)
    store.add_sales("tea", make_step(FALL_DAY, 0.4, 0.13) if number == 2 else 0.4, 1)
    store.add_sales("melon", make_step(OFFER_DAY, 0.1, 0.4) if number == 3 else 0.1)
    store.add_sales("rice", 0.5)
    return store.add_sales("berries", make_step(RISE_DAY, 0.08, 0.4))


@cache
def get_lines():
    frames = [simulate_store(n).to_frame().with_columns(stream=pl.lit(str(n))) for n in range(1, 5)]
    lines = pl.concat(frames).sort("time", maintain_order=True)
    return lines.filter(pl.col("time") < START + timedelta(DAY_COUNT, hours=LAST_HOUR))


def encode_messages():
    baskets = get_lines().group_by("stream", "basket", "time", maintain_order=True)
    return [
        (
            stream,
            json.dumps({"stream": stream, "id": basket, "time": f"{time:%FT%T}", "lines": rows}),
        )
        for stream, basket, time, rows in baskets.agg(lines=pl.struct("item", "profit")).iter_rows()
    ]


def select_lines(streams, first_day, end_day):
    start, end = START + timedelta(first_day), START + timedelta(end_day)
    is_in_range = pl.col("time").is_between(start, end, closed="left")
    return get_lines().filter(is_in_range, pl.col("stream").is_in(list(streams)))


def sum_profit(streams, item, first_day, end_day=DAY_COUNT):
    return select_lines(streams, first_day, end_day).filter(item=item)["profit"].sum()


def compute_net_profit(streams, item, onset):
    """Return the profit from day `onset`, less that of the same weekday in the 28 days before."""
    return sum_profit(streams, item, onset) - sum(
        sum_profit(streams, item, earlier_day, earlier_day + 1) / 4
        for day in range(onset, DAY_COUNT)
        for earlier_day in range(onset - 28, onset)
        if (day - earlier_day) % 7 == 0
    )
