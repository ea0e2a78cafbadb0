"""Simulated sales as a file or as an unbounded message stream."""

import time
from collections.abc import Iterator
from datetime import date, datetime, timedelta
from itertools import count
from typing import BinaryIO

from streamminer.demo.shop import START_DATE, SimulatedSales, simulate
from streamminer.windowing.calendar import EPOCH

SALES_FILE_SUFFIXES = (".csv", ".jsonl", ".parquet")
POLL_INTERVAL_SECONDS = 1.0
"""How often `iterate_live_messages` checks for due baskets."""

KeyedMessage = tuple[bytes, bytes]


def write_sales(sales: SimulatedSales, suffix: str, file: BinaryIO) -> None:
    """Write `sales` to `file`: one basket message per line for .jsonl, else one row per line."""
    if suffix == ".jsonl":
        file.writelines(value + b"\n" for _, value in sales.iterate_messages())
    elif suffix == ".parquet":
        sales.frame().write_parquet(file)
    else:
        sales.frame().write_csv(file, datetime_format="%F %T", float_precision=2)


def iterate_live_messages(
    store_count: int, day_count: int, baskets_per_day: int, seed: int
) -> Iterator[list[KeyedMessage]]:
    """Yield the last `day_count` days at once, then each basket at its local time.

    A date always has the same baskets, so a restart only sends duplicates.
    """
    today_index = (date.today() - START_DATE).days
    for day_index in count(max(today_index - day_count, 0)):
        sales = simulate(store_count, 1, baskets_per_day, seed, skip=day_index)
        messages, sent_count = list(sales.iterate_messages()), 0
        while sent_count < len(messages):
            due_count = int(
                sales.time.searchsorted((datetime.now() - EPOCH) // timedelta(microseconds=1))
            )
            if due_count > sent_count:
                yield messages[sent_count:due_count]
                sent_count = due_count
            else:
                time.sleep(POLL_INTERVAL_SECONDS)
