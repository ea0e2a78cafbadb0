"""When a stream that is not in memory must be loaded, though no sale of it has arrived.

Each condition is a lower bound, since loading a stream early changes no result. The rule numbers
refer to "When a bin closes" in docs/concepts.md.
"""

from collections.abc import Collection
from functools import cache, partial
from typing import NamedTuple

from streamminer.engine.stream_metadata import PendingWork, StreamMetadata
from streamminer.engine.time_domain import create_time_domain
from streamminer.model.settings import Settings
from streamminer.model.settings.time import DAY, parse_duration
from streamminer.windowing.calendar import StreamCalendar
from streamminer.windowing.sale_batch import MAX_TIME
from streamminer.windowing.watermark import MIN_TIME, ProcessingTime


class LoadCondition(NamedTuple):
    """`close_due_bins` only counts a stream's idle time until any of these is reached."""

    idle_time: int = MAX_TIME
    """A further duration for which the source is caught up."""
    wall_time: int = MAX_TIME
    """A wall time, which counts only while the source is caught up."""
    caught_up_time: int = MAX_TIME
    """A wall time at which any partition has been read to its end (rule 2)."""
    partitions: Collection[int] | None = None
    """The partitions that a due bin or check waits for, which must not change."""

    def is_met(self, idle_time: int, now: ProcessingTime) -> bool:
        """`idle_time` is how long the source has been caught up since this was computed."""
        if idle_time >= self.idle_time:
            return True
        if now.caught_up_duration_us and now.wall_time_us >= self.wall_time:
            return True
        return self.partitions is not None and (
            now.caught_up_times.keys() != self.partitions
            or max(now.caught_up_times.values(), default=MIN_TIME) >= self.caught_up_time
        )


class LoadScheduler:
    def __init__(self, settings: Settings) -> None:
        self._idle_timeout = parse_duration(settings.time.idle, "time.idle")
        self._max_lateness = parse_duration(settings.time.lateness, "time.lateness")
        self._slot_length = settings.alerts.get_stockout_interval_us()
        self._get_calendar = cache(partial(StreamCalendar, settings))

    def has_current_work(self, metadata: StreamMetadata) -> bool:
        """Return whether `metadata.pending_work` exists, and holds under these settings."""
        work = metadata.pending_work
        return work is not None and work.check_interval == self._slot_length

    def compute_condition(
        self,
        metadata: StreamMetadata,
        polled_at: ProcessingTime | None = None,
        wait_starts: Collection[int] = (),
    ) -> LoadCondition:
        """Return when the stream of `metadata` may next have an event, or close a bin.

        Parameters
        ----------
        polled_at
            The last `close_due_bins` that has processed the stream, if it has not changed since.
        wait_starts
            The wall times since which its due bins and checks have waited for a partition.
        """
        watermarks, work = metadata.watermarks, metadata.pending_work
        watermark = watermarks.watermark
        assert work is not None
        if metadata.idle_since is not None and (
            watermark.max_time != metadata.idle_since or watermark.unconfirmed_times
        ):
            return LoadCondition(idle_time=0)  # It was silent, and has returned.
        condition = self._compute_due_condition(metadata, work, polled_at, wait_starts)
        if metadata.idle_since is not None or work.silence_time == MAX_TIME:
            return condition
        if (until_idle := self._get_time_until_idle(metadata)) > 0 or work.silence_time is None:
            return condition._replace(idle_time=min(condition.idle_time, max(until_idle, 0)))
        until_silent = work.silence_time - watermark.max_time - watermarks.idle_advance_us
        # The machine's UTC offset, which a stream with no zone assumes, is less than a day.
        wall_time = work.silence_time - metadata.get_utc_shift(DAY)
        return condition._replace(
            idle_time=min(condition.idle_time, until_silent), wall_time=wall_time
        )

    def is_finished(self, metadata: StreamMetadata) -> bool:
        """Return whether the end of the input, without a flush, leaves the stream unchanged."""
        work, watermark = metadata.pending_work, metadata.watermarks.watermark
        if work is None or work.has_unassigned_entries or watermark.unconfirmed_times:
            return False
        lateness = self._get_lateness(metadata)
        passed_time = watermark.time + create_time_domain(metadata).sale_duration - lateness
        return (
            watermark.time == watermark.max_time
            and passed_time < self._get_bin_end(metadata, metadata.progress.earliest_open_time)
            and passed_time < work.next_check_time
            and self._get_sample_delay(metadata, work) > 0
        )

    def _compute_due_condition(
        self,
        metadata: StreamMetadata,
        work: PendingWork,
        polled_at: ProcessingTime | None,
        wait_starts: Collection[int],
    ) -> LoadCondition:
        watermarks, until_idle = metadata.watermarks, self._get_time_until_idle(metadata)
        if work.sample_times:  # No bin closes until the sample is flushed.
            until_due = self._get_sample_delay(metadata, work) - watermarks.idle_duration_us
            return LoadCondition(max(until_idle, until_due))
        first_open_time, lateness = (
            metadata.progress.earliest_open_time,
            self._get_lateness(metadata),
        )
        due_time = min(
            self._get_bin_end(metadata, first_open_time) + lateness,
            self._get_slot_end(work.next_check_time - 1) + self._max_lateness,
        )
        if due_time > MAX_TIME // 2:
            return LoadCondition()
        sale_time = max(watermarks.watermark.max_time, work.check_watermark)
        idle_end = watermarks.watermark.max_time + watermarks.idle_advance_us
        if sale_time < due_time and (until_idle > 0 or idle_end < due_time):
            return LoadCondition(max(until_idle, due_time - idle_end))
        latest_time, time_domain = max(sale_time, idle_end), create_time_domain(metadata)
        if not polled_at or time_domain.limit_to_wall_time(latest_time, polled_at) < latest_time:
            return LoadCondition(idle_time=0)
        # It was due and did not close, so it waits until its event time passes another boundary.
        next_boundary = min(
            self._get_bin_end(metadata, idle_end - lateness) + lateness,
            self._get_slot_end(idle_end - self._max_lateness) + self._max_lateness,
        )
        return LoadCondition(
            idle_time=until_idle if until_idle > 0 else next_boundary - idle_end,
            caught_up_time=min(wait_starts, default=MAX_TIME) + self._idle_timeout,
            partitions=set(polled_at.caught_up_times),
        )

    def _get_sample_delay(self, metadata: StreamMetadata, work: PendingWork) -> int:
        """Return the idle duration after which the buffered sales would close a bin."""
        if not work.sample_times:
            return MAX_TIME
        min_time, max_time = work.sample_times
        bin_end = self._get_bin_end(metadata, min(min_time, metadata.progress.earliest_open_time))
        return bin_end + self._get_lateness(metadata) - max_time

    def _get_time_until_idle(self, metadata: StreamMetadata) -> int:
        return max(self._idle_timeout, 1) - metadata.watermarks.idle_duration_us

    def _get_lateness(self, metadata: StreamMetadata) -> int:
        return self._max_lateness if metadata.watermarks.has_time_of_day else 0

    def _get_bin_end(self, metadata: StreamMetadata, time: int) -> int:
        if not MIN_TIME // 2 < time < MAX_TIME:
            return time
        return self._get_calendar(metadata.zone, metadata.tick_origin).bins.get_bounds(time)[1]

    def _get_slot_end(self, time: int) -> int:
        return time - time % self._slot_length + self._slot_length
