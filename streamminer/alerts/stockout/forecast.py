"""Forecast each item's share of baskets by hour for one day, from the 28 days before it.

The share is a product of factors for the hour, the weekday, and the hour of that weekday. Each has
a gamma prior whose variance is estimated from the item's own history by the method of moments, so
a factor stays at 1 unless the history shows more than chance. What the factors do not explain
remains as the variance of a day's and of an hour's demand.

The kernels use plain loops, since array expressions would triple their compile time.
"""

import numpy as np

from streamminer.alerts.stockout.availability import is_intermittent, mark_unstocked_cells
from streamminer.alerts.stockout.gaps import MAX_DEMAND_RATIO, compute_max_ratio
from streamminer.alerts.stockout.records import (
    CELLS_PER_HOUR,
    FORECAST,
    HISTORY_DAY_COUNT,
    HOUR_COUNT,
    Record,
    Records,
)
from streamminer.jit import jit_cached, jit_internal
from streamminer.mining.python_lock import release_python_lock
from streamminer.model.arrays import Floats, Ints

MIN_HISTORY_DAYS = 5
MIN_SELLING_DAYS = 3
MIN_HOUR_BASKETS = 10
"""An hour of the day with fewer baskets in the whole history has no expected sales."""
MIN_DAILY_BASKETS = 4.0
"""An item with fewer baskets on a day that it sells has no forecast."""
MIN_TESTED_BASKETS = 8.0
"""About the fewest expected baskets whose absence can be significant."""
MIN_GAP_COUNT = 200
"""The chance of a false alert is divided among at least this many gaps a day."""
MAX_SHARE = 0.9
_FACTOR, _VARIANCE = 0, 1
_LINES_PER_FIT = 5_000
"""Fitting one item takes about as long as a pass over this many lines."""


def compute_forecasts(
    items: Records, history: Records, store_days: Records, day: int, chance: float
) -> Records:
    """Return the forecast for `day` of each row of `history`.

    `history[item]` and `store_days` are ring buffers, indexed by day modulo their length. `chance`
    is the probability of a false alert on that day. It is divided equally among the items, and
    each item's part among its sales, since any sale can start a gap.
    """
    forecasts = np.zeros(len(history), FORECAST)
    if not len(history):
        return forecasts
    # From here on, index 0 is the oldest day, and each seventh has the weekday of `day`.
    days = np.arange(day - HISTORY_DAY_COUNT, day)
    positions = days % HISTORY_DAY_COUNT
    cell_baskets = store_days["cell_baskets"][positions].reshape(-1, HOUR_COUNT, CELLS_PER_HOUR)
    hour_baskets = cell_baskets.sum(axis=2, dtype=np.float64)
    hour_baskets[store_days["day"][positions] != days] = 0
    hours = np.flatnonzero(hour_baskets.sum(axis=0) >= MIN_HOUR_BASKETS)
    is_tracked = days >= items["first_day"][: len(history), None]
    day_baskets, store_baskets = is_tracked * hour_baskets.sum(axis=1), hour_baskets.take(hours, 1)
    with release_python_lock(_LINES_PER_FIT * len(history)):
        _fit_items(history.take(positions, axis=1), day_baskets, store_baskets, hours, forecasts)
    daily_baskets = forecasts["daily_baskets"]
    rows = np.flatnonzero(daily_baskets)
    # A gap that starts too close to the day's end cannot become significant.
    gap_counts = np.maximum(daily_baskets[rows] - MIN_TESTED_BASKETS, MIN_DAILY_BASKETS)
    gap_counts *= np.count_nonzero(daily_baskets >= MIN_TESTED_BASKETS)
    forecasts["threshold"][rows] = thresholds = np.log(
        np.maximum(gap_counts, MIN_GAP_COUNT) / chance
    )
    max_hazards = -np.log1p(-forecasts["share"][rows].max(axis=1)) * MAX_DEMAND_RATIO
    forecasts["min_gap"][rows] = thresholds / max_hazards
    return forecasts


@jit_cached
def _fit_items(
    history: Records, day_baskets: Floats, store_baskets: Floats, hours: Ints, out: Records
) -> None:
    """Fit each item. `day_baskets[item]` is 0 on the days that are not in its history.

    `store_baskets` has a row for each day, and a column for each of `hours`.
    """
    for row in range(len(out)):
        if _has_enough_history(history[row], day_baskets[row]):
            _fit_item(history[row], day_baskets[row], store_baskets, hours, out[row])
            out[row]["is_intermittent"] = is_intermittent(history[row], day_baskets[row])
            mark_unstocked_cells(history[row], day_baskets[row], out[row])


@jit_internal
def _has_enough_history(item_days: Records, day_baskets: Floats) -> bool:
    day_count = weekday_count = selling_day_count = item_baskets = 0
    for day in range(HISTORY_DAY_COUNT):
        if day_baskets[day]:
            day_count += 1
            weekday_count += day % 7 == 0
            selling_day_count += item_days[day]["baskets"] > 0
            item_baskets += item_days[day]["baskets"]
    return (
        day_count >= MIN_HISTORY_DAYS
        and weekday_count > 0
        and selling_day_count >= MIN_SELLING_DAYS
        and item_baskets >= MIN_DAILY_BASKETS * selling_day_count
    )


@jit_internal
def _fit_item(
    item_days: Records, day_baskets: Floats, store_baskets: Floats, hours: Ints, forecast: Record
) -> None:
    """Set the shares and variances of `forecast`, from the uncensored hours of its selling days."""
    observed, expected = np.zeros(store_baskets.shape), np.zeros(store_baskets.shape)
    total = exposure = utility = item_baskets = 0.0
    for day in range(HISTORY_DAY_COUNT):
        if day_baskets[day] and item_days[day]["baskets"]:
            item_baskets += item_days[day]["baskets"]
            utility += item_days[day]["utility"]
            for column in range(len(hours)):
                if not item_days[day]["censored_hours"] >> hours[column] & 1:
                    observed[day, column] = item_days[day]["hour_baskets"][hours[column]]
                    expected[day, column] = store_baskets[day, column]
                    total += observed[day, column]
                    exposure += expected[day, column]
    if total < MIN_TESTED_BASKETS:
        return
    noise = 1 - min(total / exposure, MAX_SHARE)
    _fit_hours(observed, expected, total / exposure, noise, hours, forecast)

    # Separate each day's level from its pattern over the hours.
    day_observed, day_expected = np.zeros((HISTORY_DAY_COUNT, 1)), np.zeros((HISTORY_DAY_COUNT, 1))
    last_level = previous_level = 0.0
    for day in range(HISTORY_DAY_COUNT):
        if day_baskets[day] and item_days[day]["baskets"]:
            uncensored_baskets = 1e-9
            for column in range(len(hours)):
                expected[day, column] *= forecast["share"][hours[column]]
                uncensored_baskets += store_baskets[day, column] * forecast["share"][hours[column]]
                day_observed[day, 0] += observed[day, column]
                day_expected[day, 0] += expected[day, column]
            for column in range(len(hours)):
                expected[day, column] *= day_observed[day, 0] / max(day_expected[day, 0], 1e-9)
            previous_level = last_level
            last_level = compute_max_ratio(item_days[day]["baskets"], uncensored_baskets)
    levels = _fit_weekday(day_observed, day_expected, noise)
    factors = _fit_weekday(observed, expected, noise)
    # If demand was clearly lower on both of the last two days, it has fallen.
    level = min(levels[_FACTOR, 0], max(last_level, previous_level))

    for column in range(len(hours)):
        hour = hours[column]
        share = forecast["share"][hour] * level * factors[_FACTOR, column]
        forecast["share"][hour] = min(share, MAX_SHARE)
        forecast["hour_variance"][hour] += factors[_VARIANCE, column]
    weekday_count = 0
    for day in range(0, HISTORY_DAY_COUNT, 7):
        if day_baskets[day]:
            weekday_count += 1
            for column in range(len(hours)):
                share = forecast["share"][hours[column]]
                forecast["daily_baskets"] += share * store_baskets[day, column]
    forecast["daily_baskets"] /= weekday_count
    forecast["day_variance"] = levels[_VARIANCE, 0] + 1 / total
    forecast["basket_utility"] = utility / item_baskets


@jit_internal
def _fit_hours(
    observed: Floats, exposure: Floats, share: float, noise: float, hours: Ints, forecast: Record
) -> None:
    """Set each hour's share and its variance, over all weekdays. `share` is the overall one."""
    hour_observed, hour_expected = _sum_rows(observed, 1.0), _sum_rows(exposure, 1.0)
    for column in range(len(hours)):
        hour_expected[0, column] *= share
    variance = _estimate_variance(hour_observed, hour_expected, noise)
    for column in range(len(hours)):
        factor, factor_variance = _shrink_factor(
            hour_observed[0, column], hour_expected[0, column], variance, 0.0
        )
        forecast["share"][hours[column]] = share * factor
        forecast["hour_variance"][hours[column]] = factor_variance


@jit_internal
def _fit_weekday(observed: Floats, expected: Floats, noise: float) -> Floats:
    """Return each column's factor for the weekday of row 0, and the variance of a new day's.

    The variance between days has a part that repeats each week, and a transient part.
    """
    weekday_observed, weekday_expected = _sum_rows(observed, 7.0), _sum_rows(expected, 7.0)
    total_variance = _estimate_variance(observed, expected, noise)
    weekday_variance = _estimate_variance(weekday_observed, weekday_expected, noise)
    week_count = max(_count_used_rows(expected) / max(_count_used_rows(weekday_expected), 1), 1.0)
    weekly_variance = total_variance / 2
    if week_count >= 1.5:
        excess = week_count * weekday_variance - total_variance
        weekly_variance = max(excess / (week_count - 1), 0.0)
    transient_variance = max(total_variance - weekly_variance, 0.0)
    result = np.zeros((2, observed.shape[1]))
    for column in range(observed.shape[1]):
        factor, variance = _shrink_factor(
            weekday_observed[0, column],
            weekday_expected[0, column],
            weekly_variance,
            transient_variance / week_count,
        )
        result[_FACTOR, column], result[_VARIANCE, column] = factor, variance + transient_variance
    return result


@jit_internal
def _estimate_variance(observed: Floats, expected: Floats, noise: float) -> float:
    """Return the variance of the true ratios of `observed` to `expected`.

    `expected` is fitted to the total of each row, or of a single column. By chance alone, a count
    has the variance `noise * expected`. Pearson's statistic must exceed its mean by a standard
    deviation before any of it counts.
    """
    statistic = total = 0.0
    cell_count = 0
    for row in range(observed.shape[0]):
        for column in range(observed.shape[1]):
            mean = expected[row, column]
            if mean > 0.2:  # One basket in a smaller cell would dominate the statistic.
                statistic += (observed[row, column] - mean) * (observed[row, column] - mean) / mean
                total += mean
                cell_count += 1
    degrees_of_freedom = cell_count - (_count_used_rows(expected) if observed.shape[1] > 1 else 1)
    if degrees_of_freedom < 1:
        return 0.0
    excess = statistic - noise * (degrees_of_freedom + np.sqrt(2.0 * degrees_of_freedom))
    return float(max(excess, 0.0) / total * cell_count / degrees_of_freedom)


@jit_internal
def _shrink_factor(
    observed: float, expected: float, prior_variance: float, transient_variance: float
) -> tuple[float, float]:
    """Return the posterior mean of `observed / expected`, and its relative variance."""
    weight = prior_variance / (1 + transient_variance * expected)
    return (
        (1 + weight * observed) / (1 + weight * expected),
        prior_variance / (1 + weight * observed),
    )


@jit_internal
def _sum_rows(values: Floats, period: float) -> Floats:
    """Return the sums of the rows whose indices are equal modulo `period`.

    It is a float, since numba compiles a function again for each integer literal that it is given.
    """
    sums = np.zeros((int(period), values.shape[1]))
    for row in range(values.shape[0]):
        target = row % len(sums)
        for column in range(values.shape[1]):
            sums[target, column] += values[row, column]
    return sums


@jit_internal
def _count_used_rows(values: Floats) -> int:
    count = 0
    for row in range(values.shape[0]):
        for column in range(values.shape[1]):
            if values[row, column]:
                count += 1
                break
    return count
