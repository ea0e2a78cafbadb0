"""Time zones, business days, and the boundaries of bins and periods.

An event **time** is microseconds of UTC if the stream's zone is known, the local time if it is not,
and the integer itself for integer times. A **local time** is microseconds from 1970-01-01T00:00 on
the store's wall clock.
"""

from bisect import bisect_right
from collections.abc import Callable, Iterator
from datetime import date, datetime, timedelta
from functools import lru_cache, partial
from zoneinfo import ZoneInfo

import numpy as np

from streamminer.model import batch
from streamminer.model.arrays import Codes, Ints
from streamminer.model.errors import SettingsError
from streamminer.model.settings import Settings
from streamminer.model.settings.time import (
    DAY,
    HOUR,
    SECOND,
    Interval,
    TimeSettings,
    parse_interval,
)
from streamminer.model.stream_names import find_stream_name

EPOCH = datetime(1970, 1, 1)
FIRST_MONDAY = 4
_MICROSECOND = timedelta(microseconds=1)
_MIN_CONVERTIBLE_TIME, _MAX_CONVERTIBLE_TIME = -200 * 365 * DAY, 7000 * 365 * DAY
ONE_DAY = Interval("microsecond", DAY)
ONE_WEEK = Interval("microsecond", 7 * DAY)


class BusinessCalendar:
    """A time zone, and the time of day at which a business day starts."""

    def __init__(self, time_settings: TimeSettings, zone: str | None) -> None:
        self.zone = ZoneInfo(zone) if zone else None
        self.day_start = time_settings.get_day_offset_us()

    def to_datetime(self, time: int) -> datetime:
        """Return `time` as a local datetime, which is aware if the zone is known."""
        moment = EPOCH + time * _MICROSECOND
        return self.zone.fromutc(moment.replace(tzinfo=self.zone)) if self.zone else moment

    def to_local_time(self, time: int) -> int:
        return _to_local_time(self.zone, time) if self.zone else time

    def from_local_time(self, local_time: int, fold: int = 0) -> int:
        """Return the event time of `local_time`. `fold=1` selects the later of two."""
        return _from_local_time(self.zone, local_time, fold) if self.zone else local_time

    def resolve_times(self, written_times: Ints, zones: Codes) -> Ints:
        """Return the event times for the values of `Batch.time` and `Batch.zone`."""
        times = (
            written_times + (zones == batch.DATE) * self.day_start
            if self.day_start
            else written_times
        )
        if self.zone is None:
            return times
        times = times - np.where(zones < batch.LOCAL, zones, 0).astype(np.int64) * SECOND
        is_local = (zones == batch.LOCAL) | (zones == batch.DATE)
        times[is_local] = _convert_times(times[is_local], self.from_local_time)
        return times

    def get_business_days(self, times: Ints) -> Ints:
        """Return the business day of each of `times`, counted from 1970-01-01."""
        return (self.to_local_times(times) - self.day_start) // DAY

    def to_local_times(self, times: Ints) -> Ints:
        return _convert_times(times, self.to_local_time) if self.zone else times

    def from_local_times(self, local_times: Ints) -> Ints:
        return _convert_times(local_times, self.from_local_time) if self.zone else local_times


# The streams of a chain convert the same few bounds of bins many times.
@lru_cache(maxsize=1 << 14)
def _to_local_time(zone: ZoneInfo, time: int) -> int:
    moment = zone.fromutc((EPOCH + time * _MICROSECOND).replace(tzinfo=zone))
    return time + (moment.utcoffset() or timedelta()) // _MICROSECOND


@lru_cache(maxsize=1 << 14)
def _from_local_time(zone: ZoneInfo, local_time: int, fold: int) -> int:
    moment = (EPOCH + local_time * _MICROSECOND).replace(tzinfo=zone, fold=fold)
    return local_time - (moment.utcoffset() or timedelta()) // _MICROSECOND


def _convert_times(values: Ints, convert: Callable[[int], int]) -> Ints:
    """Apply the zone conversion `convert` to `values`.

    It is called twice for each distinct day, and once for each distinct second of a day on which
    the UTC offset changes.
    """
    if not len(values):
        return values
    days = np.clip(values, _MIN_CONVERTIBLE_TIME, _MAX_CONVERTIBLE_TIME) // DAY
    first_day = int(days.min())
    days -= first_day
    day_counts = np.bincount(days)
    shifts = np.zeros(len(day_counts), np.int64)
    transition_days = []
    for day in np.flatnonzero(day_counts).tolist():
        start = (first_day + day) * DAY
        shifts[day] = convert(start) - start
        if convert(start + DAY) - start - DAY != shifts[day]:
            transition_days.append(day)
    shifted: Ints = values + shifts[days]
    for day in transition_days:
        is_in_day = days == day
        seconds, second_indices = np.unique(
            values[is_in_day] // SECOND * SECOND, return_inverse=True
        )
        second_shifts = np.array([convert(second) - second for second in seconds.tolist()])
        shifted[is_in_day] = values[is_in_day] + second_shifts[second_indices]
    return shifted


class BinAssigner:
    """Assigns times to tumbling intervals: bins or periods."""

    def __init__(
        self, calendar: BusinessCalendar, interval: Interval, tick_origin: int = 0
    ) -> None:
        self.interval = interval
        self._calendar = calendar
        self._tick_origin = tick_origin
        self._cached_bounds = (0, 0)

    def get_bounds(self, time: int) -> tuple[int, int]:
        """Return the inclusive start and the exclusive end of the interval that contains `time`."""
        start, end = self._cached_bounds
        if not start <= time < end:
            start, end = self._cached_bounds = self._compute_bounds(time)
        return start, end

    def split_sorted_times(self, times: Ints) -> Iterator[tuple[int, int, int, int]]:
        """Yield `(start, end, low, high)` for each interval with sales, `times[low:high]`."""
        low = 0
        while low < len(times):
            start, end = self.get_bounds(times.item(low))
            high = int(times.searchsorted(end))
            yield start, end, low, high
            low = high

    def _compute_bounds(self, time: int) -> tuple[int, int]:
        unit, length = self.interval
        if unit == "tick":
            start = time - (time - self._tick_origin) % length
            return start, start + length
        if unit == "month" or length >= DAY:
            return self._compute_day_bounds(time, self.interval)
        day, next_day = self._compute_day_bounds(time, ONE_DAY)
        if next_day - day == DAY:
            start = time - (time - day) % length
            return start, start + length
        # The UTC offset changes today. Each occurrence of a repeated hour has its own bins.
        local_day_start = self._calendar.to_local_time(day)
        edges = {day, next_day}
        for local_time in range(
            local_day_start - (local_day_start - self._calendar.day_start) % length,
            local_day_start + DAY,
            length,
        ):
            first_time, second_time = (
                self._calendar.from_local_time(local_time),
                self._calendar.from_local_time(local_time, fold=1),
            )
            edges |= {first_time, max(first_time, second_time)} if length <= HOUR else {first_time}
        sorted_edges = sorted(edge for edge in edges if day <= edge <= next_day)
        index = bisect_right(sorted_edges, time)
        return sorted_edges[index - 1], sorted_edges[index]

    def _compute_day_bounds(self, time: int, interval: Interval) -> tuple[int, int]:
        day = (self._calendar.to_local_time(time) - self._calendar.day_start) // DAY
        if interval.unit == "month":
            today = EPOCH + timedelta(days=day)
            index = (12 * today.year + today.month - 1) // interval.length
        else:
            index = (day - FIRST_MONDAY) // (interval.length // DAY)
        get_start = partial(self._get_interval_start, interval)
        # A day that starts in a skipped or repeated hour can make `index` wrong by one.
        start, end = get_start(index), get_start(index + 1)
        if time < start:
            return get_start(index - 1), start
        return (start, end) if time < end else (end, get_start(index + 2))

    def _get_interval_start(self, interval: Interval, index: int) -> int:
        if interval.unit == "month":
            year, month = divmod(index * interval.length, 12)
            day = (date(year, month + 1, 1) - EPOCH.date()).days
        else:
            day = FIRST_MONDAY + index * (interval.length // DAY)
        return self._calendar.from_local_time(day * DAY + self._calendar.day_start)


class StreamCalendar(BusinessCalendar):
    """A stream's bins and periods. `tick_origin` is where the first bin of integer times starts."""

    def __init__(
        self, settings: Settings, zone: str | None, tick_origin: int | None = None
    ) -> None:
        super().__init__(settings.time, zone if tick_origin is None else None)
        self.tick_origin = tick_origin
        bin_interval, period_interval = resolve_intervals(
            settings, has_integer_times=tick_origin is not None
        )
        self.bins = BinAssigner(self, bin_interval, tick_origin or 0)
        self.periods = BinAssigner(self, period_interval, tick_origin or 0)
        self.bin_interval = bin_interval

    @property
    def has_integer_times(self) -> bool:
        return self.tick_origin is not None

    def format_time(self, time: int) -> str | int:
        """Return `time` as events show it: in ISO 8601, or as the integer itself."""
        return time if self.has_integer_times else _format_iso(self.zone, time)


@lru_cache(maxsize=4096)
def _format_iso(zone: ZoneInfo | None, time: int) -> str:
    moment = EPOCH + time * _MICROSECOND
    return (zone.fromutc(moment.replace(tzinfo=zone)) if zone else moment).isoformat()


def uses_integer_times(settings: Settings) -> bool:
    """Return whether `trend.bin` or `onshelf.period` is a number with no unit."""
    configured = (settings.trend.bin, settings.onshelf.period or "1w")
    return any(parse_interval(value, "").unit == "tick" for value in configured)


def resolve_intervals(settings: Settings, *, has_integer_times: bool) -> tuple[Interval, Interval]:
    """Return the lengths of a bin and a period. Raise `SettingsError` if they are incompatible."""
    trend, onshelf = settings.trend, settings.onshelf
    bin_interval = parse_interval(trend.bin, "trend.bin")
    period = None if onshelf.period is None else parse_interval(onshelf.period, "onshelf.period")
    if has_integer_times:
        if period and period.unit != "tick":
            raise SettingsError(
                f"onshelf.period is {onshelf.period!r}, but the times are integers. "
                "Leave it out, or give a number."
            )
        bin_interval = bin_interval if bin_interval.unit == "tick" else Interval("tick", 1)
    else:
        for key, length in (("trend.bin", bin_interval), ("onshelf.period", period)):
            if length and length.unit == "tick":
                raise SettingsError(
                    f"{key} is {length.length}, but the sales have dates. "
                    f"Give it a unit, such as {length.length}d."
                )
    if period is None or not onshelf.enabled:
        return bin_interval, ONE_WEEK if bin_interval.is_divisor_of(ONE_WEEK) else bin_interval
    if bin_interval.is_divisor_of(period):
        return bin_interval, period
    if not trend.enabled:
        return period, period
    raise SettingsError(
        f"onshelf.period ({onshelf.period}) must be a whole number of bins "
        f"(trend.bin is {trend.bin}). Change one of them."
    )


def resolve_zone(
    stream: str, time_settings: TimeSettings, input_zone: str | None = None
) -> str | None:
    """Return the time zone of `stream`. The settings take precedence over `input_zone`."""
    return (
        time_settings.zones.get(find_stream_name(stream, time_settings.zones))
        or time_settings.zone
        or input_zone
    )
