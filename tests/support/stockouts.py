"""Add an item that sells out to simulated basket messages."""

import json
from datetime import datetime
from zlib import crc32

from streamminer.demo.shop import START_DATE

FIRST_STOCKOUT_DAY = 10
STOCKOUT_MARKER = b'"last_sale"'
"""Only the events of same-day stock-outs contain it."""


def add_baguettes(records):
    """Put a baguette in 60% of the baskets, except from noon on every third day from day 10."""
    line = {"item": "B1", "name": "Baguette", "quantity": 1, "price": 2, "cost": 1}
    for key, value in records:
        basket = json.loads(value)
        time = datetime.fromisoformat(basket["time"])
        day = (time.date() - START_DATE).days - FIRST_STOCKOUT_DAY
        is_sold_out = day >= 0 and day % 3 == 0 and time.hour >= 12
        if crc32(value) % 10 < 6 and not is_sold_out:
            basket["lines"].append(line)
        yield key, json.dumps(basket).encode()
