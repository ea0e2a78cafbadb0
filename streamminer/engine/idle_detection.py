"""Detect a stream that is idle for longer than its traffic profile explains (closing rule 4)."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from streamminer.engine.stream_metadata import StreamMetadata
from streamminer.model.arrays import Ints
from streamminer.model.event_data import FeedData
from streamminer.model.settings.time import DAY, HOUR
from streamminer.windowing.calendar import StreamCalendar
from streamminer.windowing.sale_batch import MAX_TIME
from streamminer.windowing.traffic_profile import SLOT_DURATION, TrafficProfile, to_local_times
from streamminer.windowing.watermark import MIN_TIME, ProcessingTime

_MAX_ZONE_DIFFERENCE = 6 * HOUR
"""How far apart the local times of one feed's streams are assumed to be, if no zone is known."""
_TRANSITION_PHRASES = {
    "silent": "is unusually quiet: it has sent no sale since",
    "returned": "is sending sales again, after none since",
}


class IdleTransition(NamedTuple):
    """The data of a `feed.changed`, and the event time of the last sale before the idle time."""

    data: FeedData
    time: int


@dataclass(slots=True)
class LiveSales:
    """Whether a newer sale has arrived since the source first caught up, in this process."""

    has_arrived: bool = False
    caught_up_sale_time: int | None = None
    """The time of the latest sale when the source was last caught up."""

    def record_caught_up(self, latest_sale_time: int) -> None:
        self.has_arrived |= self.caught_up_sale_time not in (None, latest_sale_time)
        self.caught_up_sale_time = latest_sale_time


class IdleDetector:
    """Compares the time since a stream's last sale with its `traffic_profile`."""

    def __init__(self, metadata: StreamMetadata) -> None:
        self.traffic_profile = TrafficProfile()
        self._metadata, self._watermarks = metadata, metadata.watermarks
        self._cached_deadline = (MIN_TIME, MAX_TIME)
        """The time of a sale, and the result of `_get_idle_deadline` for it."""
        self.live_sales = LiveSales()

    def add_closed_bin(self, times: Ints, calendar: StreamCalendar) -> None:
        """Add the basket `times` of a closed bin to the traffic profile."""
        if len(times) and not calendar.has_integer_times:
            self.traffic_profile.add_baskets(to_local_times(times, calendar))
            self._cached_deadline = (MIN_TIME, MAX_TIME)

    def is_bin_interrupted(self, end: int, calendar: StreamCalendar, lateness: int) -> bool:
        """Return whether wall time closes the bin that ends at `end` after an unusual silence."""
        last_sale_time = self._watermarks.watermark.max_time
        idle_end = last_sale_time + self._watermarks.idle_advance_us - lateness
        return last_sale_time < end <= idle_end and self._get_idle_deadline(calendar) <= end

    def get_silence_time(self, calendar: StreamCalendar, *, may_compute: bool) -> int | None:
        """Return `PendingWork.silence_time`. Without `may_compute`, only if it is known."""
        last_sale_time = self._watermarks.watermark.max_time
        if last_sale_time == MIN_TIME or not len(self.traffic_profile.counts):
            return MAX_TIME
        is_known = self._cached_deadline[0] == last_sale_time
        return self._get_idle_deadline(calendar) if is_known or may_compute else None

    def detect_transition(
        self, calendar: StreamCalendar, idle_timeout: int, now: ProcessingTime, feed_time: int
    ) -> IdleTransition | None:
        """Return the transition, if the stream has just become silent or has returned.

        `feed_time` is the UTC time of the latest sale in any stream.
        """
        metadata, watermark = self._metadata, self._watermarks.watermark
        if now.caught_up_duration_us:
            self.live_sales.record_caught_up(watermark.max_time)
        if (since := metadata.idle_since) is not None:
            if watermark.max_time == since and not watermark.unconfirmed_times:
                return None
            metadata.idle_since = None
            return self._create_transition("returned", since, calendar)
        if (
            self._watermarks.idle_duration_us < max(idle_timeout, 1)
            or watermark.unconfirmed_times
            or watermark.max_time == MIN_TIME
            or self._get_idle_end(idle_timeout, now, feed_time) < self._get_idle_deadline(calendar)
        ):
            return None
        metadata.idle_since = watermark.max_time
        return self._create_transition("silent", watermark.max_time, calendar)

    def _get_idle_end(self, idle_timeout: int, now: ProcessingTime, feed_time: int) -> int:
        """Return the event time up to which the stream is known to have sold nothing.

        The watermark counts only the wall time that this service has observed. A stream that has
        sent nothing since the source caught up may have stopped long before. It is compared with
        the other streams at once, and with the wall clock after `SLOT_DURATION`.
        """
        metadata = self._metadata
        shift = metadata.get_utc_shift(now.local_offset_us)
        has_waited = self._watermarks.idle_duration_us >= SLOT_DURATION
        end = self._watermarks.get_event_time(idle_timeout) if has_waited else MIN_TIME
        if self.live_sales.has_arrived or not now.caught_up_duration_us:
            return end
        if has_waited:
            return max(end, now.wall_time_us + shift)
        has_offset = metadata.zone or metadata.utc_offset_us is not None
        margin = 0 if has_offset else _MAX_ZONE_DIFFERENCE
        return min(feed_time, now.wall_time_us) + shift - margin

    def _get_idle_deadline(self, calendar: StreamCalendar) -> int:
        """Return the event time from which having no further sale is unusual."""
        last_sale_time = self._watermarks.watermark.max_time
        if self._cached_deadline[0] != last_sale_time:
            shift = calendar.to_local_time(last_sale_time) - last_sale_time
            local_deadline = self.traffic_profile.find_idle_deadline(last_sale_time + shift)
            # A sale with only a date may arrive at any hour of that day.
            margin = 0 if self._watermarks.has_time_of_day else DAY
            deadline = MAX_TIME if local_deadline is None else local_deadline - shift + margin
            self._cached_deadline = last_sale_time, deadline
        return self._cached_deadline[1]

    def _create_transition(
        self, change: Literal["silent", "returned"], since: int, calendar: StreamCalendar
    ) -> IdleTransition:
        stream, phrase = self._metadata.stream, _TRANSITION_PHRASES[change]
        text = f"Stream {stream} {phrase} {calendar.to_datetime(since):%a %d %b %Y, %H:%M}."
        data = FeedData(stream=stream, change=change, since=calendar.format_time(since), text=text)
        return IdleTransition(data, since)
