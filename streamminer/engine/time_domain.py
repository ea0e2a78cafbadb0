"""The two kinds of event time: dates, which follow the wall clock, and integers, which do not."""

from collections.abc import Iterator
from typing import Protocol

import numpy as np

from streamminer.engine.rejection_policy import ValidationFailure
from streamminer.engine.stream_metadata import StreamMetadata
from streamminer.model.arrays import Codes, Ints
from streamminer.model.batch import DATE, TICK, UTC
from streamminer.model.errors import InputError, SettingsError
from streamminer.model.settings import Settings
from streamminer.model.settings.time import DAY
from streamminer.windowing.sale_batch import MAX_TIME
from streamminer.windowing.watermark import ProcessingTime

MIN_PLAUSIBLE_TIME = 3652 * DAY
"""1980. An earlier time comes from a clock that was never set."""
MAX_TICK = 1 << 60
MIN_BACKFILL_AGE = 3 * DAY
"""A bin is a backfill if it closes more than this, plus its own length, after its end."""


class TimeDomain(Protocol):
    """The rules that differ between dates and integer times, for one stream."""

    sale_duration: int
    """How much time a sale covers. An integer time is a whole tick, and a date is an instant."""
    can_be_misdated: bool
    """Whether sales long before the stream's others indicate a wrong clock."""

    def find_invalid_times(
        self, times: Ints, zones: Codes, utc_offset_us: int | None, now: ProcessingTime
    ) -> Iterator[ValidationFailure]:
        """Check `times`. `zones` is as in `Batch`, and `utc_offset_us` is the last one written."""

    def has_time_of_day(self, zones: Codes) -> bool:
        """Return whether `time.lateness` applies to sales that were written with `zones`."""

    def limit_to_wall_time(self, time: int, now: ProcessingTime) -> int:
        """Return the earlier of `time` and the wall clock, which no closed bin passes (rule 5)."""

    def limit_to_send_times(self, times: Ints, timestamps_us: Ints, now: ProcessingTime) -> Ints:
        """Return how far each sale may advance the watermark, given its record's timestamp."""

    def get_idle_advance(self, now: ProcessingTime) -> int:
        """Return the event time that has passed without sales since the last call (rule 3)."""

    def is_backfill(self, end: int, length: int, now: ProcessingTime) -> bool:
        """Return whether a bin of `length` that ends at `end` is closed long after that."""

    def extend_origin(self, time: int) -> bool:
        """Start the first bin at `time`, if bins count from a later sale. Return whether so."""

    def describe_time(self, time: int, settings: Settings) -> str:
        """Return `time` for an error message."""


class DatetimeDomain:
    """Times in microseconds, which are comparable with the wall clock."""

    sale_duration = 0
    can_be_misdated = True

    def __init__(self, metadata: StreamMetadata) -> None:
        self._metadata = metadata

    def find_invalid_times(
        self, times: Ints, zones: Codes, utc_offset_us: int | None, now: ProcessingTime
    ) -> Iterator[ValidationFailure]:
        if zones.max() > DATE:
            cause = "the time is a bare integer. For integer times, set trend.bin to a number"
            yield ValidationFailure(zones == TICK, "integer_time", cause, InputError)
            if self._metadata.zone is None:
                cause = (
                    "the time is in UTC, which does not determine the store's day. Set time.zone, "
                    "as in --set time.zone=Europe/London"
                )
                yield ValidationFailure(zones == UTC, "missing_zone", cause, SettingsError)
        max_time = DAY + (
            self._get_wall_time(now) if utc_offset_us is None else now.wall_time_us + utc_offset_us
        )
        if times.max() > max_time:
            cause = "the time is more than a day in the future. Check the terminal's clock"
            yield ValidationFailure(times > max_time, "future_time", cause)
        if times.min() < MIN_PLAUSIBLE_TIME:
            cause = "the time is before 1980, so the terminal's clock was probably never set"
            yield ValidationFailure(times < MIN_PLAUSIBLE_TIME, "unset_clock", cause)

    def has_time_of_day(self, zones: Codes) -> bool:
        return bool((zones != DATE).any())

    def limit_to_wall_time(self, time: int, now: ProcessingTime) -> int:
        return min(time, self._get_wall_time(now))

    def limit_to_send_times(self, times: Ints, timestamps_us: Ints, now: ProcessingTime) -> Ints:
        # A terminal whose clock is fast must not close bins early, live or in a backlog.
        send_times = timestamps_us + self._metadata.get_utc_shift(now.local_offset_us)
        times = np.minimum(times, np.where(times - DAY <= send_times, send_times, MAX_TIME))
        return np.minimum(times, self._get_wall_time(now))

    def get_idle_advance(self, now: ProcessingTime) -> int:
        return now.caught_up_duration_us

    def is_backfill(self, end: int, length: int, now: ProcessingTime) -> bool:
        return self._get_wall_time(now) - end > MIN_BACKFILL_AGE + length

    def extend_origin(self, time: int) -> bool:
        return False

    def describe_time(self, time: int, settings: Settings) -> str:
        return str(self._metadata.create_calendar(settings).to_datetime(time))

    def _get_wall_time(self, now: ProcessingTime) -> int:
        return now.wall_time_us + self._metadata.get_utc_shift(now.local_offset_us)


class TickDomain:
    """Integer times, as in SPMF's files. Bins count from the first, and wall time has no effect."""

    sale_duration = 1
    can_be_misdated = False

    def __init__(self, metadata: StreamMetadata) -> None:
        self._metadata = metadata

    def find_invalid_times(
        self, times: Ints, zones: Codes, utc_offset_us: int | None, now: ProcessingTime
    ) -> Iterator[ValidationFailure]:
        cause = f"it has a date, but stream {self._metadata.stream!r} has integer times"
        yield ValidationFailure(zones != TICK, "unexpected_date", cause, InputError)
        cause = "the time is too large"
        yield ValidationFailure(np.abs(times) > MAX_TICK, "time_overflow", cause, InputError)

    def has_time_of_day(self, zones: Codes) -> bool:
        return False

    def limit_to_wall_time(self, time: int, now: ProcessingTime) -> int:
        return time

    def limit_to_send_times(self, times: Ints, timestamps_us: Ints, now: ProcessingTime) -> Ints:
        return times

    def get_idle_advance(self, now: ProcessingTime) -> int:
        return 0

    def is_backfill(self, end: int, length: int, now: ProcessingTime) -> bool:
        return False

    def extend_origin(self, time: int) -> bool:
        origin = self._metadata.tick_origin
        assert origin is not None
        self._metadata.tick_origin = min(origin, time)
        return time < origin

    def describe_time(self, time: int, settings: Settings) -> str:
        return str(time)


def create_time_domain(metadata: StreamMetadata) -> TimeDomain:
    return DatetimeDomain(metadata) if metadata.tick_origin is None else TickDomain(metadata)
