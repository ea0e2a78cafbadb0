"""Learn when an item is routinely unavailable: on some days, or for a part of each day.

In these kernels, `item_days` is the item's history, oldest first, and each seventh day from index 0
has today's weekday. `day_baskets` has the store's baskets, or 0 for a day outside the history.
"""

import numpy as np

from streamminer.alerts.stockout.records import (
    CELL_COUNT,
    CLOSING_GAP,
    HISTORY_DAY_COUNT,
    LONGEST_GAP,
    NON_LITERAL_ZERO,
    Record,
    Records,
)
from streamminer.jit import jit_internal
from streamminer.model.arrays import Floats

MIN_ABSENT_BASKETS = 6.0
"""A day without a sale counts as an absence if this many baskets were expected."""
MAX_ABSENCES = 2
MAX_UNREPORTED_FRACTION = 0.06
"""Of the days: one absence that raised no alert is tolerated, given 17 days of history."""
OUTLIER_FRACTION = 0.1
MARGIN_CELLS = 2
"""A routine gap's range covers all but `OUTLIER_FRACTION` of the days, plus this on each side."""
MIN_GAP_BASKETS = 4.0
"""A gap counts if this many baskets were expected, at the item's share in the rest of that day."""
_ROUTINES = ((0, 1, 0.5, 3), (HISTORY_DAY_COUNT - 5, 1, 0.8, 4), (0, 7, 0.7, 2))
"""A gap is routine on half of all days, on four of the last five, or on most of today's weekday.

Each has the first index, the step, and the minimum fraction and number of days with the gap.
"""


@jit_internal
def is_intermittent(item_days: Records, day_baskets: Floats) -> bool:
    """Return whether the item may well not be on sale at all today."""
    selling_weekdays = day_count = 0
    item_baskets = store_baskets = 0.0
    for day in range(HISTORY_DAY_COUNT):
        day_count += day_baskets[day] > 0
        if day_baskets[day] and item_days[day]["baskets"]:
            selling_weekdays |= 1 << day % 7
            item_baskets += item_days[day]["baskets"]
            store_baskets += day_baskets[day]
    absence_count, unreported_day_count, was_absent = 0, 0, False
    for day in range(HISTORY_DAY_COUNT):
        expected = day_baskets[day] * item_baskets / store_baskets
        if selling_weekdays >> day % 7 & 1 and expected >= MIN_ABSENT_BASKETS:
            is_absent = item_days[day]["baskets"] == 0
            unreported_day_count += is_absent and not item_days[day]["censored_hours"]
            absence_count += is_absent and not was_absent
            was_absent = is_absent
    return (
        absence_count > MAX_ABSENCES
        or unreported_day_count > MAX_UNREPORTED_FRACTION * day_count
        or not selling_weekdays & 1
    )


@jit_internal
def mark_unstocked_cells(item_days: Records, day_baskets: Floats, forecast: Record) -> None:
    """Mark the cells in which the item has often not yet arrived, paused, or run out."""
    for kind in range(CLOSING_GAP + 1):
        for first_day, step, min_fraction, min_count in _ROUTINES:
            day_count = gap_count = gap_days = NON_LITERAL_ZERO
            for day in range(first_day, HISTORY_DAY_COUNT, step):
                if day_baskets[day] and item_days[day]["baskets"]:
                    day_count += 1
                    if _is_long_gap(item_days[day], kind, day_baskets[day]):
                        gap_count, gap_days = gap_count + 1, gap_days | 1 << day
            required_count = max(min_fraction * day_count, min_count)
            if gap_count >= required_count and _mark_common_gap(
                item_days, kind, gap_days, required_count, forecast
            ):
                break


@jit_internal
def _is_long_gap(item_day: Record, kind: int, store_baskets: float) -> bool:
    gap_baskets, item_baskets = item_day["gap_baskets"][kind], item_day["baskets"]
    expected = gap_baskets * (item_baskets - 1) / max(store_baskets - gap_baskets, 1.0)
    if expected < MIN_GAP_BASKETS:
        return False
    # By chance, the longest of n gaps has about log(n) expected baskets.
    return bool(kind != LONGEST_GAP or expected >= MIN_GAP_BASKETS + np.log(item_baskets))


@jit_internal
def _mark_common_gap(
    item_days: Records, kind: int, gap_days: int, required_count: float, forecast: Record
) -> bool:
    """Mark the usual range of the gaps on the days in the bit mask `gap_days`.

    Returns False, and marks nothing, unless `required_count` of the gaps share a cell.
    """
    reported_days = common_cell = max_count = NON_LITERAL_ZERO
    for day in range(HISTORY_DAY_COUNT):
        if gap_days >> day & 1:
            reported_days |= (item_days[day]["censored_hours"] != 0) << day
            cell = NON_LITERAL_ZERO + item_days[day]["gap_first_cell"][kind]
            count = _count_gaps(item_days, kind, gap_days, cell)
            if count > max_count:
                common_cell, max_count = cell, count
    if max_count < required_count:
        return False
    # Days with an alert widen the range only once they are the majority.
    count = _count_gaps(item_days, kind, gap_days & ~reported_days, common_cell)
    if 2 * count > max_count:
        gap_days, max_count = gap_days & ~reported_days, count
    for step in (-1, 1):
        cell, margin = common_cell, MARGIN_CELLS
        while 0 <= cell < CELL_COUNT and margin >= 0:
            forecast["is_unstocked"][cell] = 1
            cell += step
            margin -= _count_gaps(item_days, kind, gap_days, cell) <= max_count * OUTLIER_FRACTION
    return True


@jit_internal
def _count_gaps(item_days: Records, kind: int, days: int, cell: int) -> int:
    """Return on how many days of the bit mask `days` the gap of `kind` includes `cell`."""
    count = 0
    for day in range(HISTORY_DAY_COUNT):
        if days >> day & 1:
            item_day = item_days[day]
            count += item_day["gap_first_cell"][kind] <= cell <= item_day["gap_last_cell"][kind]
    return count
