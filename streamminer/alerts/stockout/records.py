"""The record types of the stock-out kernels.

All but `FORECAST` are stored as their bytes, so a change to them needs a state migration.
"""

from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from streamminer.model.settings.time import HOUR

type Records = NDArray[np.void]
type Record = Any
"""One element of `Records`."""

HOUR_COUNT = 24
CELLS_PER_HOUR = 4
CELL_COUNT = HOUR_COUNT * CELLS_PER_HOUR
CELL_LENGTH = HOUR // CELLS_PER_HOUR
"""A cell is a quarter of an hour on the local clock, counted from the business day's start."""
HISTORY_DAY_COUNT = 28
NON_LITERAL_ZERO = cast(int, np.int64(0))
"""numba compiles a function again for each integer literal that it is called with."""

# The values of ITEM["status"]. A sale sets it to SELLING.
SELLING = 0
SOLD_OUT = 1
COUNTER_CLOSED = 2
"""It stopped selling together with several other items."""
SUPPRESSED = 3
"""Its gap raises no alert for the rest of the day."""

# The values of ITEM["transition"], which is 0 unless the latest check changed an alert.
RAISED, RECOVERED, EXPIRED = 1, 2, 3

# The indices of the gap fields of ITEM_DAY. A gap is a run of baskets without the item.
OPENING_GAP, LONGEST_GAP, CLOSING_GAP = 0, 1, 2

LINE = np.dtype(
    [
        ("check_time", "<i8"),  # Equal to "time", or for a late line the start of a later slot.
        ("time", "<i8"),
        ("basket", "<u8"),  # 0 if the line only shows that its item was in stock.
        ("item", "<u8"),
        ("utility", "<i8"),
    ]
)
"""A sold line that awaits its check."""

ITEM_DAY = np.dtype(
    [
        ("utility", "<f8"),
        ("baskets", "<i4"),
        ("censored_hours", "<i4"),  # A bit mask of the hours in which it could not be bought.
        ("hour_baskets", "<u2", (HOUR_COUNT,)),
        ("gap_baskets", "<u2", (3,)),
        ("gap_first_cell", "u1", (3,)),
        ("gap_last_cell", "u1", (3,)),
        ("is_late", "?"),  # Its first sale ended an outage, and arrived after its check.
    ],
    align=True,
)
"""One item's sales on one day."""

ITEM = np.dtype(
    [
        ("key", "<u8"),
        ("last_sale", "<i8"),
        ("lost_baskets", "<f8"),  # Those of the open alert, before the current gap.
        ("first_day", "<i8"),  # The first business day of its history.
        ("gap_start", "<i8"),  # The number of the day's baskets up to its last sale.
        ("gap_cell", "<i8"),  # The cell of its last sale today, or 0.
        ("status", "<i4"),
        ("transition", "<i4"),
    ]
)
"""An item that has a history, or has sold today."""

STORE_DAY = np.dtype(
    [
        ("day", "<i8"),  # Business days since 1970-01-01.
        ("start", "<i8"),
        ("end", "<i8"),
        ("cell_origin", "<i8"),  # Differs from "start" if the UTC offset changes that morning.
        ("checked_until", "<i8"),  # The end of the last slot that had lines.
        ("item_count", "<i8"),
        ("baskets", "<i8"),
        ("time_count", "<i8"),  # The number of distinct basket times. It is 1 for bare dates.
        ("cell_baskets", "<i4", (CELL_COUNT,)),
    ]
)
"""All of a stream's sales on one day."""

FORECAST = np.dtype(
    [
        ("threshold", "<f8"),  # The surprisal that raises an alert. 0 if there is no forecast.
        ("min_gap", "<f8"),  # No gap of fewer baskets can reach "threshold".
        ("daily_baskets", "<f8"),
        ("basket_utility", "<f8"),
        ("day_variance", "<f8"),  # Of the day's demand, relative to the forecast.
        ("share", "<f8", (HOUR_COUNT,)),
        ("hour_variance", "<f8", (HOUR_COUNT,)),  # Of an hour's demand, given the day's.
        ("is_unstocked", "u1", (CELL_COUNT,)),  # Cells in which it is often unavailable.
        ("is_intermittent", "?"),  # Whether a day with no sale is normal.
    ],
    align=True,
)
"""An item's expected demand today."""


def resize_records(array: Records, length: int) -> Records:
    """Return `array`, followed by zeroed rows up to `length`."""
    resized = np.zeros((length, *array.shape[1:]), array.dtype)
    resized[: len(array)].view(np.uint8)[:] = array.view(np.uint8)
    return resized


def encode_records(array: Records) -> bytes:
    return array.view(np.uint8).tobytes()


def decode_records(data: bytes, dtype: np.dtype[np.void]) -> Records:
    return np.frombuffer(bytearray(data), dtype)
