"""Estimate how many baskets a bin lacks, from the stream's profile of the previous three weeks.

The estimate depends only on the sales, so `mine` and `run` agree wherever no sale is late.
"""

from collections.abc import Sequence
from math import inf, log, sqrt

import numpy as np

from streamminer.mining.partial_bins import PartialBins
from streamminer.mining.tulist import TUList
from streamminer.model.arrays import Floats, Ints
from streamminer.windowing.calendar import ONE_DAY, StreamCalendar
from streamminer.windowing.traffic_profile import (
    MIN_MISSED_BASKETS,
    SLOT_DURATION,
    SLOTS_PER_DAY,
    SlotCounts,
    TrafficProfile,
    to_local_times,
)

CONTEXT_BINS = 3
"""`estimate_missing_baskets` reads the newest bin and the two before it."""
_MAX_GAP_RATE = 1 / 3
"""A gap is an interval with at most this fraction of its expected baskets."""
_MIN_GAP_SHARE = 0.05
"""A gap must account for this fraction of the bin's expected baskets."""
_SEARCH_RATE = 0.1
"""The search scores intervals against a Poisson rate of this fraction of the profile."""
_MAX_TRAFFIC_RATIO = 3
"""Above this multiple of the expected baskets outside a gap, the sales have only changed time."""
_MAX_DAY_RATE = 0.8
"""A day with a shortfall has at most this fraction of its expected baskets."""
_MIN_SHORTFALL_Z = 3.5
_MAX_ITEM_RATE = 0.4
"""An item whose share of the lines drops below this multiple has fallen by itself."""


def estimate_missing_baskets(
    traffic_profile: TrafficProfile, calendar: StreamCalendar, bins: Sequence[TUList], times: Ints
) -> int:
    """Return the number of baskets that `bins[-1]` lacks, or 0 if it appears complete.

    `times` are the times of that bin's baskets, which must not be in `traffic_profile` yet.
    """
    if calendar.has_integer_times:
        return 0
    first_slot = -(-calendar.to_local_time(bins[-1].start) // SLOT_DURATION)
    end_slot = calendar.to_local_time(bins[-1].end) // SLOT_DURATION
    if end_slot <= first_slot:
        return 0
    slot_counts = traffic_profile.get_slot_counts(first_slot, end_slot)
    if slot_counts.same_weekday.sum() < 2 * MIN_MISSED_BASKETS:
        return 0
    slots = to_local_times(times, calendar) // SLOT_DURATION - first_slot
    slot_count = end_slot - first_slot
    observed = np.bincount(slots[(slots >= 0) & (slots < slot_count)], minlength=slot_count)
    missing_count = _estimate_gap(observed, slot_counts)
    if not missing_count and calendar.bins.interval == ONE_DAY:
        day_totals = traffic_profile.get_day_totals(first_slot // SLOTS_PER_DAY)
        return _estimate_shortfall(bins[-CONTEXT_BINS:], slot_counts, day_totals)
    return missing_count


def find_partial_bins(bins: Sequence[TUList], times: Ints, calendar: StreamCalendar) -> PartialBins:
    """Check consecutive `bins` in order. `times` has the sorted times of all their baskets."""
    traffic_profile, missing, offset = TrafficProfile(), set(), 0
    for index, tulist in enumerate(() if calendar.has_integer_times else bins):
        bin_times = times[offset : offset + tulist.basket_count]
        context = bins[max(index + 1 - CONTEXT_BINS, 0) : index + 1]
        if estimate_missing_baskets(traffic_profile, calendar, context, bin_times):
            missing.add(tulist.start)
        traffic_profile.add_baskets(to_local_times(bin_times, calendar))
        offset += tulist.basket_count
    return PartialBins(frozenset(missing))


def _estimate_gap(observed: Ints, slot_counts: SlotCounts) -> int:
    """Return the baskets missing from the emptiest interval of the slot counts `observed`."""
    # The interval with the highest log-likelihood ratio is a maximum-sum subarray.
    mean_counts = slot_counts.same_weekday.sum(axis=0) / len(slot_counts.same_weekday)
    scores = np.zeros(len(observed) + 1)
    np.cumsum((1 - _SEARCH_RATE) * mean_counts + log(_SEARCH_RATE) * observed, out=scores[1:])
    end = int((scores - np.minimum.accumulate(scores)).argmax())
    gap = slice(int(scores[: end + 1].argmin()), end)
    gap_count, expected_count = int(observed[gap].sum()), slot_counts.get_expected_count(gap)
    if expected_count < MIN_MISSED_BASKETS:
        return 0
    expected_total = max(slot_counts.get_expected_count(slice(None)), expected_count)
    # The prior keeps the ratio near 1 where the gap covers nearly the whole bin.
    prior = MIN_MISSED_BASKETS
    traffic_ratio = (observed.sum() - gap_count + prior) / (expected_total - expected_count + prior)
    if traffic_ratio > _MAX_TRAFFIC_RATIO or expected_count < _MIN_GAP_SHARE * expected_total:
        return 0
    scaled_count = expected_count * min(traffic_ratio, 1)
    deviance = scaled_count - gap_count - gap_count * log(scaled_count / max(gap_count, 1))
    deviance /= _measure_dispersion(slot_counts)
    is_gap = gap_count <= _MAX_GAP_RATE * scaled_count and deviance >= MIN_MISSED_BASKETS
    return round(scaled_count - gap_count) if is_gap else 0


def _measure_dispersion(slot_counts: SlotCounts) -> float:
    """Return the variance of a weekday's baskets between weeks, as a multiple of Poisson's.

    This keeps a store with irregular opening days from having a gap in every bin of several days.
    It is 1 for bins of up to a day, since a closed day has no bin.
    """
    week_count, slot_count = slot_counts.same_weekday.shape
    if slot_count < 2 * SLOTS_PER_DAY:
        return 1.0
    if week_count < 2:
        return inf
    totals = np.add.reduceat(
        slot_counts.same_weekday, np.arange(0, slot_count, SLOTS_PER_DAY), axis=1
    )
    totals = totals[:, totals.any(axis=0)]
    return max(float((totals.var(axis=0, ddof=1) / totals.mean(axis=0)).mean()), 1.0)


def _estimate_shortfall(bins: Sequence[TUList], slot_counts: SlotCounts, day_totals: Ints) -> int:
    """Return the baskets missing from the day `bins[-1]`, if it is suddenly short in all items.

    This covers sales with no time of day, and a terminal that is absent for the whole day.
    `day_totals` has the basket counts of the preceding days.
    """
    basket_count, expected_count = (
        bins[-1].basket_count,
        slot_counts.get_expected_count(slice(None)),
    )
    if not 0 < basket_count <= _MAX_DAY_RATE * expected_count:
        return 0
    weekly_changes = _get_log_ratios(day_totals, 7)
    if len(weekly_changes) >= 2 and weekly_changes[-2:].max() < log(_MAX_DAY_RATE):
        return 0  # The third short day in a row is a new level of traffic.
    changes = weekly_changes if len(weekly_changes) >= 4 else _get_log_ratios(day_totals, 1)
    if not len(changes):
        return 0
    # 1.48 times the median absolute value estimates a standard deviation.
    deviation = max(1.48 * float(np.median(np.abs(changes))), sqrt(2 / expected_count))
    if log(expected_count / basket_count) < _MIN_SHORTFALL_Z * deviation:
        return 0
    lost_count = max((_count_lost_baskets(earlier, bins[-1]) for earlier in bins[:-1]), default=0)
    is_general = basket_count + lost_count <= _MAX_DAY_RATE * expected_count
    return expected_count - basket_count if is_general else 0


def _get_log_ratios(day_totals: Ints, lag: int) -> Floats:
    """Return the log of each total over the total `lag` days earlier, where both are positive."""
    earlier, later = day_totals[:-lag], day_totals[lag:]
    is_open = (earlier > 0) & (later > 0)
    log_ratios: Floats = np.log(later[is_open] / earlier[is_open])
    return log_ratios


def _count_lost_baskets(earlier: TUList, later: TUList) -> int:
    """Return the most baskets that `later` can have lost through sell-outs since `earlier`."""
    before = np.bincount(earlier.items)
    after = np.bincount(later.items, minlength=len(before))[: len(before)]
    expected = before * len(later.items) / max(len(earlier.items), 1)
    has_fallen = (before >= MIN_MISSED_BASKETS) & (after <= _MAX_ITEM_RATE * expected)
    return int((before - after)[has_fallen].sum())
