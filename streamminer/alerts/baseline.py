"""The baseline of a window: the preceding window, and the same times in earlier weeks."""

from collections.abc import Sequence
from copy import copy
from typing import NamedTuple

import numpy as np

from streamminer.mining.partial_bins import PartialBins
from streamminer.mining.tulist import TUList
from streamminer.model.arrays import Floats, Ints
from streamminer.model.settings import Settings
from streamminer.model.settings.time import DAY, MINUTE, Interval, parse_interval
from streamminer.windowing.calendar import StreamCalendar

BASELINE_CYCLES = 4
"""The number of seasonal periods in the baseline."""
WEEK = 7 * DAY
EXPOSURE_LINES, EXPOSURE_BASKETS, EXPOSURE_OPEN = range(3)
"""The rows of `Baseline.exposures`."""
_MIN_FIRST_BIN_RATIO = 0.75
"""A stream's first bin is partial below this fraction of the fewest baskets at its phase."""


def get_seasonal_period(bin_interval: Interval) -> int:
    """Return the seasonal period in microseconds, or 0 if there is none.

    Bins under 15 minutes use a day, since weeks of them would be too many to retain.
    """
    if (
        bin_interval.unit != "microsecond"
        or bin_interval.length < MINUTE
        or bin_interval.length % WEEK == 0
    ):
        return 0
    return WEEK if bin_interval.length >= 15 * MINUTE else DAY


def get_history_bin_count(settings: Settings) -> int:
    """Return the number of closed bins that the baseline spans."""
    return settings.trend.window + BASELINE_CYCLES * _get_cycle_bin_count(settings)


def get_min_alert_bin_count(settings: Settings) -> int:
    """Return the number of closed bins from which each bin of a window has a seasonal bin."""
    return settings.trend.window + _get_cycle_bin_count(settings)


def _get_cycle_bin_count(settings: Settings) -> int:
    bin_interval = parse_interval(settings.trend.bin, "trend.bin")
    bins_per_cycle = (
        max(7, get_seasonal_period(bin_interval) // bin_interval.length)
        if get_seasonal_period(bin_interval)
        else 0
    )
    return max(settings.trend.window, bins_per_cycle)


class BaselineArrays(NamedTuple):
    """The fields of `Baseline` that kernels read."""

    window_size: int
    phases: Ints
    exposures: Floats


class Baseline:
    """The bins of the last two windows and the newest window's seasonal bins, oldest first.

    Seasonal bins have the same phase: the same weekday and, for bins under a day, time of day.
    """

    def __init__(self, bins: Sequence[TUList], calendar: StreamCalendar, window_size: int) -> None:
        phases = get_phases(calendar, bins)
        window_phases, first_recent_index = set(phases[-window_size:]), len(bins) - 2 * window_size
        indices = [
            index
            for index, phase in enumerate(phases)
            if index >= first_recent_index or phase in window_phases
        ]
        phase_codes: dict[int, int] = {}
        self.window_size = window_size
        self.bins = [bins[index] for index in indices]
        self.starts: Ints = np.array([tulist.start for tulist in self.bins])
        self.phases: Ints = np.array(
            [phase_codes.setdefault(phases[index], len(phase_codes)) for index in indices]
        )
        self.line_counts: Floats = np.array([len(tulist.items) for tulist in self.bins], float)
        self.basket_counts: Floats = np.array([tulist.basket_count for tulist in self.bins], float)
        self.exposures: Floats = np.array(
            [self.line_counts, self.basket_counts, self.line_counts > 0]
        )
        """[exposure kind, bin]: what an item's sales can be proportional to. For most items that is
        the line count, for some the basket count, and for standing orders only being open."""
        self.arrays = BaselineArrays(window_size, self.phases, self.exposures)

    def drop_seasonality(self) -> Baseline:
        """Return a copy in which all bins have one phase."""
        baseline = copy(self)
        baseline.phases = np.zeros_like(self.phases)
        baseline.arrays = self.arrays._replace(phases=baseline.phases)
        return baseline

    def __len__(self) -> int:
        return len(self.bins)


def get_phases(calendar: StreamCalendar, bins: Sequence[TUList]) -> list[int]:
    """Return each bin's offset in the seasonal period, or zeros if there is no such period."""
    seasonal_period = get_seasonal_period(calendar.bins.interval)
    if not seasonal_period:
        return [0] * len(bins)
    return [calendar.to_local_time(tulist.start) % seasonal_period for tulist in bins]


def select_complete_bins(
    all_bins: Sequence[TUList],
    calendar: StreamCalendar,
    partial_bins: PartialBins,
    *,
    has_first_bin: bool,
) -> Sequence[TUList]:
    """Return the bins that may be examined or used as a baseline.

    The first bin of a stream has no earlier profile, so it is compared with its seasonal bins.
    """
    bins = [*filter(partial_bins.is_complete, all_bins)] if any(partial_bins) else all_bins
    if has_first_bin and bins and bins[0] is all_bins[0]:
        phases = get_phases(calendar, bins)
        seasonal_bins = [
            other_bin for other_bin, phase in zip(bins, phases, strict=True) if phase == phases[0]
        ][1:]
        if bins[0].basket_count < _MIN_FIRST_BIN_RATIO * min(
            (tulist.basket_count for tulist in seasonal_bins), default=0
        ):
            return bins[1:]
    return bins
