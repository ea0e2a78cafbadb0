"""Test whether an item's current gap, the day's baskets since its last sale, is a stock-out."""

import numpy as np

from streamminer.alerts.stockout.records import (
    CELLS_PER_HOUR,
    COUNTER_CLOSED,
    EXPIRED,
    HOUR_COUNT,
    NON_LITERAL_ZERO,
    RAISED,
    SELLING,
    SOLD_OUT,
    SUPPRESSED,
    Record,
    Records,
)
from streamminer.jit import jit_cached, jit_internal
from streamminer.model.settings.time import DAY

MAX_DEMAND_RATIO = 2.0
"""Today's sales raise the forecast by at most this factor, since they may have been a burst."""
DOWNSIDE_VARIANCE_FRACTION = 0.5
"""Offers and busy days skew demand upwards, so only this much of its variance counts for a gap."""
MIN_STOCKED_HAZARD = 4.0
"""A gap is routine unless this many baskets were expected outside the item's unstocked cells."""
MAX_ALERT_DURATION = 14 * DAY
MAX_ABSENCE = 8 * DAY
"""An item whose last sale is older is taken as delisted."""
MAX_ONSET_DISTANCE = 5.0
"""Two gaps began together if at most this many baskets were expected between their starts."""
MIN_COMPANION_SURPRISAL = 1.0
SUSPECTED_CLOSURE_P = 0.02
"""Below this p-value for other items' gaps, an alert waits for the next check."""
CONFIRMED_CLOSURE_P = 1e-5
_ALL_CELLS, _STOCKED_CELLS = np.False_, np.True_


@jit_internal
def check_items(
    store: Record, items: Records, today: Records, forecasts: Records, min_loss: float
) -> bool:
    """Run the check at `store["checked_until"]`. Return whether it set any item's transition."""
    has_transition = is_closure_updated = False
    for row in range(len(forecasts)):
        item, forecast = items[row], forecasts[row]
        absence = store["checked_until"] - item["last_sale"]
        if item["status"] == SOLD_OUT and absence >= MAX_ALERT_DURATION:
            item["status"], item["transition"], has_transition = SUPPRESSED, EXPIRED, True
        if (
            store["baskets"] - item["gap_start"] < forecast["min_gap"]
            or not forecast["threshold"]
            or item["transition"]
            or item["status"] in (SOLD_OUT, SUPPRESSED)
            or (item["status"] == COUNTER_CLOSED and is_closure_updated)
            or not _is_stocked_today(store, item, today[row], forecast)
        ):
            continue
        expected, surprisal = measure_gap(store, item, today[row], forecast, item["gap_start"])
        if surprisal < forecast["threshold"]:
            continue
        p_value = _test_closure(store, items, today, forecasts, row)
        is_closure_updated |= item["status"] == COUNTER_CLOSED
        is_large = not min_loss or expected * forecast["basket_utility"] >= min_loss
        if item["status"] == SELLING and p_value >= SUSPECTED_CLOSURE_P and is_large:
            item["status"], item["transition"], has_transition = SOLD_OUT, RAISED, True
            item["lost_baskets"] = 0.0
    return has_transition


@jit_cached
def measure_gap(
    store: Record, item: Record, item_day: Record, forecast: Record, start: int
) -> tuple[float, float]:
    """Return the item's expected baskets after the day's first `start`, and the surprisal of none.

    The surprisal is minus the logarithm of a negative binomial probability. The item's sales
    earlier in the day update the forecast, as far as its days usually differ.
    """
    earlier, _, earlier_variance = _sum_demand(
        store, forecast, NON_LITERAL_ZERO, item["gap_start"], _ALL_CELLS
    )
    weight = forecast["day_variance"] * earlier / max(earlier + earlier_variance, 1e-9)
    shape = 1 + weight * item_day["baskets"]
    ratio = min(shape / (1 + weight * earlier), MAX_DEMAND_RATIO)
    ratio = min(ratio, compute_max_ratio(item_day["baskets"], max(earlier, 1e-9)))
    expected, hazard, hour_variance = _sum_demand(
        store, forecast, start, store["baskets"], _ALL_CELLS
    )
    stocked_hazard = _sum_demand(store, forecast, start, store["baskets"], _STOCKED_CELLS)[1]
    if ratio * stocked_hazard < min(MIN_STOCKED_HAZARD, ratio * hazard) or not expected:
        return ratio * expected, 0.0
    variance = forecast["day_variance"] / shape + hour_variance / expected**2
    variance *= DOWNSIDE_VARIANCE_FRACTION
    return ratio * expected, np.log1p(variance * ratio * hazard) / variance


@jit_internal
def compute_max_ratio(observed: int, expected: float) -> float:
    """Return an upper confidence limit for the true ratio of a Poisson count to `expected`."""
    return float((observed + 2 * np.sqrt(observed) + 3) / expected)


@jit_internal
def _sum_demand(
    store: Record, forecast: Record, start: int, end: int, is_stocked_only: np.bool_
) -> tuple[float, float, float]:
    """Return the forecast for the day's baskets from `start` to `end`.

    The values are the expected baskets, minus the logarithm of the probability of none, and the
    variance that the hours add to the expected baskets.
    """
    expected = hazard = variance = 0.0
    cell_end = 0
    for hour in range(HOUR_COUNT):
        basket_count = 0
        for cell in range(hour * CELLS_PER_HOUR, (hour + 1) * CELLS_PER_HOUR):
            cell_start, cell_end = cell_end, cell_end + store["cell_baskets"][cell]
            if not (is_stocked_only and forecast["is_unstocked"][cell]):
                basket_count += max(min(cell_end, end) - max(cell_start, start), 0)
        if basket_count:
            share = forecast["share"][hour]
            expected += basket_count * share
            hazard -= basket_count * np.log1p(-share)
            variance += forecast["hour_variance"][hour] * (basket_count * share) ** 2
        if cell_end >= end:
            break
    return expected, hazard, variance


@jit_internal
def _is_stocked_today(store: Record, item: Record, item_day: Record, forecast: Record) -> bool:
    is_delisted = store["checked_until"] - item["last_sale"] > MAX_ABSENCE
    return bool(item_day["baskets"] or not (forecast["is_intermittent"] or is_delisted))


@jit_internal
def _test_closure(
    store: Record, items: Records, today: Records, forecasts: Records, row: int
) -> float:
    """Return the p-value of the gaps of other items that began with the gap of `row`.

    Two or more such companions, beyond the number that chance gives, indicate a closed counter or
    an offline terminal. Below `CONFIRMED_CLOSURE_P`, they and `row` become `COUNTER_CLOSED`.
    """
    start = items[row]["gap_start"]
    # For each item: the surprisal if it had not sold since `start`, and that of the shared gap.
    possible, shared = np.zeros(len(forecasts)), np.zeros(len(forecasts))
    for other in range(len(forecasts)):
        item, item_day, forecast = items[other], today[other], forecasts[other]
        if (
            other == row
            or not forecast["threshold"]
            or item["status"] in (SOLD_OUT, SUPPRESSED)
            or not _is_stocked_today(store, item, item_day, forecast)
        ):
            continue
        possible[other] = measure_gap(store, item, item_day, forecast, start)[1]
        low, high = min(start, item["gap_start"]), max(start, item["gap_start"])
        earlier_forecast = forecasts[row] if low == start else forecast
        if _sum_demand(store, earlier_forecast, low, high, _STOCKED_CELLS)[0] <= MAX_ONSET_DISTANCE:
            shared[other] = measure_gap(store, item, item_day, forecast, high)[1]
    p_value, group_level = 1.0, 0.0
    for level in shared:
        if level < MIN_COMPANION_SURPRISAL:
            continue
        companion_count = possible_count = 0
        for other in range(len(forecasts)):
            companion_count += shared[other] >= level
            possible_count += possible[other] >= level
        if companion_count >= 2:
            tail = _compute_poisson_tail(companion_count, possible_count * np.exp(-level))
            if (tail, level) < (p_value, group_level):
                p_value, group_level = tail, level
    if p_value < CONFIRMED_CLOSURE_P:
        for other in range(len(forecasts)):
            if other == row or shared[other] >= min(group_level, MAX_ONSET_DISTANCE):
                items[other]["status"] = COUNTER_CLOSED
    return p_value


@jit_internal
def _compute_poisson_tail(count: int, mean: float) -> float:
    """Return an upper bound on the probability that a Poisson variable reaches `count`."""
    if mean >= count:
        return 1.0
    log_probability = -mean
    for value in range(1, count + 1):
        log_probability += np.log(mean / value)
    return float(np.exp(log_probability) / (1 - mean / (count + 1)))
