"""Decide how long rollups wait for a store, and for a partition that may have unknown stores.

The *lead* is the furthest local time that any store has passed. A store behind it times out once
the lead has stood for `time.idle`, and its partitions are `stores.max_delay` past the time in
question: by their own sales, or by the wall time at which they were last read to the end.
"""

from bisect import bisect_right
from collections.abc import Collection, Mapping
from operator import itemgetter

from streamminer.engine.rollups.member import MemberTracker
from streamminer.engine.rollups.records import is_bounded, to_local_bound
from streamminer.engine.stream import StreamProcessor
from streamminer.model.settings import Settings
from streamminer.model.settings.time import parse_duration
from streamminer.windowing.watermark import MIN_TIME, ProcessingTime

_MAX_LEAD_HISTORY = 10_000


class ReadinessTracker:
    """Advances the members' indexes, and `read_until`, which is as in `GroupState`."""

    def __init__(self, settings: Settings) -> None:
        self.read_until: dict[int, int] = {}
        self.lead = MIN_TIME
        self._saved_read_until: dict[int, int] = {}
        self._idle_timeout = parse_duration(settings.time.idle, "time.idle")
        self._max_delay = parse_duration(settings.stores.max_delay, "stores.max_delay")
        self._has_advanced = False
        """Whether a store has just passed a bin, so that late sales must reach the rollups."""
        self._lead_history: list[tuple[int, int]] = []
        """The wall time at which each lead was reached, and that lead."""

    def take_changes(self) -> dict[int, int]:
        """Return the entries of `read_until` that have changed since the last call."""
        changes = dict(self.read_until.items() - self._saved_read_until.items())
        self._saved_read_until = dict(self.read_until)
        return changes

    def advance_live(
        self, members: Collection[MemberTracker], remote_lead: int, now: ProcessingTime
    ) -> None:
        """Advance `members`, whose sales come from the partitions of `now.caught_up_times`."""
        passed_times = self._advance_lead(members, remote_lead, now)
        aged_lead = self._get_lead_at(now.wall_time_us - self._idle_timeout)
        utc_marks, local_marks = _get_partition_watermarks(members, now)
        limits = {}
        for partition in self.read_until.keys() - now.caught_up_times.keys():
            del self.read_until[partition]  # Its uncommitted stores may have been dropped.
        for partition, caught_up_time in now.caught_up_times.items():
            limits[partition] = (
                (aged_lead, utc_marks.get(partition, MIN_TIME)),
                (self._get_lead_at(caught_up_time - self._idle_timeout), caught_up_time),
            )
            passed_until = min(aged_lead, local_marks.get(partition, MIN_TIME))
            self.read_until[partition] = max(
                self._get_lead_at(caught_up_time),
                self._get_lead_before(passed_until),
                self.read_until.get(partition, MIN_TIME),
            )
        for member, passed_until in zip(members, passed_times, strict=True):
            ready_until = passed_until
            if limits and max(passed_until, member.index.ready_until) < aged_lead:
                watermarks = member.stream.metadata.watermarks
                own_partitions = watermarks.partition_watermarks.keys() & limits.keys()
                partitions = own_partitions if watermarks.is_keyed_by_stream else ()
                timeout = min(
                    max(
                        min(lead, self._get_timeout(member.stream, utc_time, now))
                        for lead, utc_time in limits[partition]
                    )
                    for partition in partitions or limits
                )
                ready_until = max(passed_until, timeout)
            member.update_index(
                passed_until, ready_until, now, force=self._has_advanced and member.has_late_sales
            )

    def advance_complete(
        self,
        members: Collection[MemberTracker],
        remote_lead: int,
        now: ProcessingTime,
        *,
        is_end: bool,
        is_final: bool,
    ) -> None:
        """Advance `members` when all the sales so far have been added, so only event time counts.

        `is_end` says that the input has ended, and `is_final` that no later run will add to it.
        """
        passed_times = self._advance_lead(members, remote_lead, now)
        latest_time = max((_get_utc_watermark(m.stream, now) for m in members), default=MIN_TIME)
        self.read_until |= dict.fromkeys(now.caught_up_times, self.lead)
        for member, passed_until in zip(members, passed_times, strict=True):
            ready_until = self.lead
            if not is_final and passed_until < self.lead:
                is_remote_lead = self.lead > max(passed_times)
                utc_time = now.wall_time_us if is_remote_lead else latest_time
                ready_until = min(self.lead, self._get_timeout(member.stream, utc_time, now))
            force = is_end or (self._has_advanced and member.has_late_sales)
            member.update_index(passed_until, max(passed_until, ready_until), now, force=force)

    def _advance_lead(
        self, members: Collection[MemberTracker], remote_lead: int, now: ProcessingTime
    ) -> list[int]:
        """Return the local time that each of `members` has passed."""
        passed_times = [
            to_local_bound(member.stream.closed_bins.calendar, member.stream.get_passed_time(now))
            for member in members
        ]
        self._has_advanced = remote_lead > self.lead or any(
            time > member.index.passed_until
            for member, time in zip(members, passed_times, strict=True)
        )
        if (lead := max([remote_lead, *passed_times])) > self.lead:
            self.lead = lead
            self._lead_history.append((now.wall_time_us, lead))
            if len(self._lead_history) > _MAX_LEAD_HISTORY:
                del self._lead_history[1::2]
        return passed_times

    def _get_lead_at(self, wall_time_us: int) -> int:
        count = bisect_right(self._lead_history, wall_time_us, key=itemgetter(0))
        return self._lead_history[count - 1][1] if count else MIN_TIME

    def _get_lead_before(self, local_time: int) -> int:
        """Round `local_time` down to an earlier lead, so that it changes only once per bin."""
        count = bisect_right(self._lead_history, local_time, key=itemgetter(1))
        return self._lead_history[count - 1][1] if count else local_time

    def _get_timeout(self, stream: StreamProcessor, utc_time: int, now: ProcessingTime) -> int:
        """Return the local end of the last bin of `stream` that is overdue at `utc_time`."""
        if not is_bounded(utc_time):
            return MIN_TIME
        calendar, shift = (
            stream.closed_bins.calendar,
            stream.metadata.get_utc_shift(now.local_offset_us),
        )
        overdue_time = utc_time + shift - max(self._max_delay, stream.lateness)
        return calendar.to_local_time(calendar.bins.get_bounds(overdue_time)[0])


def _get_utc_watermark(stream: StreamProcessor, now: ProcessingTime) -> int:
    metadata = stream.metadata
    return metadata.watermarks.watermark.max_time - metadata.get_utc_shift(now.local_offset_us)


def _get_partition_watermarks(
    members: Collection[MemberTracker], now: ProcessingTime
) -> tuple[Mapping[int, int], Mapping[int, int]]:
    """Return the time of each partition's latest sale: in UTC, and in its store's local time."""
    latest: dict[int, tuple[int, int, StreamProcessor]] = {}
    for member in members:
        metadata = member.stream.metadata
        shift = metadata.get_utc_shift(now.local_offset_us)
        for partition, watermark in metadata.watermarks.partition_watermarks.items():
            if partition not in latest or watermark.time - shift > latest[partition][0]:
                latest[partition] = watermark.time - shift, watermark.time, member.stream
    return (
        {partition: utc_time for partition, (utc_time, _, _) in latest.items()},
        {
            partition: to_local_bound(stream.closed_bins.calendar, time - stream.lateness)
            for partition, (_, time, stream) in latest.items()
        },
    )
