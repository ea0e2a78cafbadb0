"""A stream's baskets by weekday and time of day, which distinguish an outage from closed hours."""

from typing import NamedTuple

import numpy as np

from streamminer.model.arrays import Codes, Ints
from streamminer.model.settings.time import DAY, MINUTE
from streamminer.windowing.calendar import BusinessCalendar

SLOT_DURATION = 10 * MINUTE
SLOTS_PER_DAY = DAY // SLOT_DURATION
RETAINED_DAY_COUNT = 22
MIN_MISSED_BASKETS = 15
"""An idle interval is unusual once every comparable day had this many baskets in it."""


def to_local_times(times: Ints, calendar: BusinessCalendar) -> Ints:
    """Return one bin's sorted `times` as local times, at the UTC offset of the first."""
    return times + (calendar.to_local_time(times.item(0)) - times.item(0)) if len(times) else times


class SlotCounts(NamedTuple):
    """The basket counts that earlier days had in a range of slots."""

    same_weekday: Codes
    """[week, slot] for up to three weeks, newest first."""
    previous_day: Codes
    """The counts of the latest day with sales, at the same times of day."""

    def get_expected_count(self, slots: slice) -> int:
        """Return the lower median of the weeks' baskets in `slots`.

        It is reduced if both the newest week and the previous day had fewer, as they do after a
        change of opening hours.
        """
        counts: list[int] = self.same_weekday[:, slots].sum(axis=1).tolist()
        recent_count = max(counts[0], int(self.previous_day[slots].sum()))
        return min(sorted(counts)[(len(counts) - 1) // 2], recent_count)


class TrafficProfile:
    """Basket counts for each slot of the latest days. All times here are local times."""

    def __init__(self, last_day: int = 0, counts: Codes | None = None) -> None:
        self.last_day = last_day
        self.counts = np.zeros((0, SLOTS_PER_DAY), np.int32) if counts is None else counts

    def add_baskets(self, local_times: Ints) -> None:
        """Count the baskets of a bin that has closed."""
        if not len(local_times):
            return
        newest_day = int(local_times.max()) // DAY
        if not len(self.counts):
            self.last_day = int(local_times.min()) // DAY - 1
        new_days = np.zeros(
            (min(max(newest_day - self.last_day, 0), RETAINED_DAY_COUNT), SLOTS_PER_DAY), np.int32
        )
        self.counts = np.concatenate([self.counts, new_days])[-RETAINED_DAY_COUNT:].copy()
        self.last_day = max(self.last_day, newest_day)
        slots = (
            local_times // SLOT_DURATION - (self.last_day + 1 - len(self.counts)) * SLOTS_PER_DAY
        )
        self.counts += np.bincount(slots[slots >= 0], minlength=self.counts.size).reshape(
            self.counts.shape
        )

    def get_day_totals(self, end_day: int) -> Ints:
        """Return the basket count of each retained day before the day number `end_day`."""
        totals: Ints = self._get_days_before(end_day).sum(axis=1)
        return totals

    def get_slot_counts(self, first_slot: int, end_slot: int) -> SlotCounts:
        """Return the profile of the slots in `range(first_slot, end_slot)`, counted from 1970.

        It has no weeks until each of those weekdays has been seen once.
        """
        first_day, last_day = first_slot // SLOTS_PER_DAY, (end_slot - 1) // SLOTS_PER_DAY
        counts = self._get_days_before(first_day)
        oldest_day = self.last_day + 1 - len(self.counts)
        weekdays = [
            counts[(day - oldest_day) % 7 :: 7][:-4:-1] for day in range(first_day, last_day + 1)
        ]
        week_count = min(map(len, weekdays))
        same_weekday = np.concatenate([weeks[:week_count] for weeks in weekdays], axis=1)
        previous_day = next(
            (day for day in counts[::-1] if day.any()), np.zeros(SLOTS_PER_DAY, np.int32)
        )
        slots = slice(first_slot - first_day * SLOTS_PER_DAY, end_slot - first_day * SLOTS_PER_DAY)
        return SlotCounts(same_weekday[:, slots], np.tile(previous_day, len(weekdays))[slots])

    def _get_days_before(self, end_day: int) -> Codes:
        return self.counts[: max(len(self.counts) - (self.last_day + 1 - end_day), 0)]

    def find_idle_deadline(self, last_sale_time: int) -> int | None:
        """Return when having no sale since `last_sale_time` becomes unusual, or None if never."""
        today, slot = divmod(last_sale_time // SLOT_DURATION + 1, SLOTS_PER_DAY)
        days = np.arange(self.last_day + 1 - len(self.counts), self.last_day + 1)
        is_earlier = days < last_sale_time // DAY
        missed_count = 0
        for day in range(today, today + RETAINED_DAY_COUNT):
            is_comparable = is_earlier & (days % 7 == day % 7)
            if not is_comparable.any():
                if np.count_nonzero(is_earlier) < 2:
                    return None
                is_comparable = is_earlier
            expected_counts = missed_count + self.counts[is_comparable, slot:].cumsum(axis=1).min(
                axis=0
            )
            if expected_counts[-1] >= MIN_MISSED_BASKETS:
                return (
                    day * DAY
                    + (slot + int(expected_counts.searchsorted(MIN_MISSED_BASKETS)) + 1)
                    * SLOT_DURATION
                )
            missed_count, slot = int(expected_counts[-1]), 0
        return None
