"""Per-stream and per-partition watermarks, which decide when a bin may close.

The rule numbers refer to "When a bin closes" in docs/concepts.md.
"""

from collections.abc import Mapping
from time import localtime
from typing import NamedTuple

import msgspec
import numpy as np

from streamminer.model.arrays import Ints
from streamminer.model.batch import ArrivalMetadata
from streamminer.model.settings.time import MINUTE, SECOND
from streamminer.model.stored_names import use_stored_names
from streamminer.windowing.calendar import BinAssigner

MIN_TIME = -(1 << 62)
"""Earlier than every event time."""
MAX_UNCONFIRMED_TIMES = 3
IDLE_CHECKPOINT_INTERVAL = 5 * MINUTE
"""How often the watermark of an idle stream is saved."""
_CHUNK_SIZE = 128
"""If this many consecutive times are all in the watermark's bin, only their maximum is read."""


class ProcessingTime(NamedTuple):
    """The wall clock and the source's progress, as passed to the engine, in microseconds."""

    wall_time_us: int
    """The current time in UTC."""
    local_offset_us: int = 0
    """This machine's UTC offset, which is assumed for a stream whose zone is unknown."""
    caught_up_times: Mapping[int, int] = {}
    """For each partition, the latest wall time at which all its records had been read."""
    caught_up_duration_us: int = 0
    """The time since the last `close_due_bins`, if the source was caught up throughout."""

    @staticmethod
    def from_timestamp(seconds: float) -> ProcessingTime:
        """Return the processing time for `seconds`, a value of `time.time()`."""
        return ProcessingTime(round(seconds * SECOND), localtime(seconds).tm_gmtoff * SECOND)


class Watermark(msgspec.Struct, rename=use_stored_names("watermark")):
    """The event time that a sequence of sales has reached, ignoring unconfirmed jumps."""

    time: int = MIN_TIME
    max_time: int = MIN_TIME
    """The highest value that `time` has had."""
    unconfirmed_times: list[int] = []
    """The times of the latest baskets, if all of them jumped more than a bin ahead."""

    def observe_times(
        self, times: Ints, bins: BinAssigner, closed_until: int, lateness: int
    ) -> None:
        """Advance over `times`, in order of arrival. Times before `closed_until` have no effect."""
        starts = np.arange(0, len(times), _CHUNK_SIZE)
        min_times, max_times = (f.reduceat(times, starts) for f in (np.minimum, np.maximum))
        bin_start, bin_end, _ = self._get_bin_edges(bins)
        for start, min_time, max_time in zip(
            starts.tolist(), min_times.tolist(), max_times.tolist(), strict=True
        ):
            if bin_start <= min_time and max_time < bin_end:
                self.unconfirmed_times.clear()
                self.time = max(self.time, max_time)
            else:
                chunk = times[start : start + _CHUNK_SIZE].tolist()
                bin_start, bin_end = self._observe_each(chunk, bins, closed_until, lateness)
        self.max_time = max(self.max_time, self.time)

    def _observe_each(
        self, times: list[int], bins: BinAssigner, closed_until: int, lateness: int
    ) -> tuple[int, int]:
        """Apply the rules to each of `times`, and return the bounds of the watermark's bin."""
        bin_start, bin_end, next_bin_end = self._get_bin_edges(bins)
        for time in times:
            if time >= next_bin_end:  # Rule 5.
                self.unconfirmed_times.append(time)
                if len(self.unconfirmed_times) <= MAX_UNCONFIRMED_TIMES:
                    continue
                self.unconfirmed_times.sort()
                self.time = self.unconfirmed_times.pop(0)
                while (
                    self.unconfirmed_times
                    and self.unconfirmed_times[0] < self._get_bin_edges(bins)[2]
                ):
                    self.time = self.unconfirmed_times.pop(0)
            elif time >= bin_start or self.time == MIN_TIME:
                self.unconfirmed_times.clear()
                if time <= self.time:
                    continue
                self.time = time
                if time < bin_end:
                    continue
            elif closed_until <= time < self.time - lateness:
                # Rule 4: a store that was offline is sending a bin that is still open. The
                # watermark moves back, or the bin would close after its first basket.
                self.max_time = max(self.max_time, self.time)
                self.time = time
            else:
                continue
            bin_start, bin_end, next_bin_end = self._get_bin_edges(bins)
        return bin_start, bin_end

    def force_watermark(self, time: int = MIN_TIME) -> None:
        """Advance to the latest of `time` and all observed times, including unconfirmed ones."""
        self.time = self.max_time = max(time, self.max_time, *self.unconfirmed_times)
        self.unconfirmed_times.clear()

    def _get_bin_edges(self, bins: BinAssigner) -> tuple[int, int, int]:
        """Return the start and the end of the watermark's bin, and the end of the next bin."""
        if self.time == MIN_TIME:
            return MIN_TIME, MIN_TIME, -MIN_TIME
        start, end = bins.get_bounds(self.time)
        return start, end, bins.get_bounds(end)[1]


class WatermarkTracker(msgspec.Struct, rename=use_stored_names("watermark_tracker")):
    """A stream's watermark (rule 1), with its partitions' watermarks and its idle time."""

    watermark: Watermark = msgspec.field(default_factory=Watermark)
    partition_watermarks: dict[int, Watermark] = {}
    is_keyed_by_stream: bool = True
    """Whether every message so far had the stream's name as its key."""
    has_time_of_day: bool = False
    """Whether live sales with a time of day are arriving, so that `time.lateness` applies."""
    idle_advance_us: int = 0
    """Caught-up wall time since `watermark.max_time` last increased."""
    idle_duration_us: int = 0
    """Caught-up wall time since the last sale arrived."""
    pending_deadlines: list[tuple[int, int]] = []
    """The end of each bin that waits for a partition, and the wall time at which it became due."""

    def observe_times(
        self,
        times: Ints,
        arrival: ArrivalMetadata,
        bins: BinAssigner,
        closed_until: int,
        lateness: int,
    ) -> None:
        previous_max_time = self.watermark.max_time
        self.watermark.observe_times(times, bins, closed_until, lateness)
        partitions = set(arrival.partition.tolist())
        for partition in partitions:
            partition_times = (
                times[arrival.partition == partition] if len(partitions) > 1 else times
            )
            self.partition_watermarks.setdefault(partition, Watermark()).observe_times(
                partition_times, bins, closed_until, lateness
            )
        self.is_keyed_by_stream = self.is_keyed_by_stream and bool(np.all(arrival.is_keyed))
        self.idle_duration_us = 0
        if self.watermark.max_time > previous_max_time:
            self.idle_advance_us = 0

    def add_idle_time(self, duration: int) -> bool:
        """Count `duration` with no sale, and return whether the watermark is due to be saved."""
        since_checkpoint = self.idle_advance_us % IDLE_CHECKPOINT_INTERVAL
        self.idle_advance_us += duration
        self.idle_duration_us += duration
        return since_checkpoint + duration >= IDLE_CHECKPOINT_INTERVAL

    def get_event_time(self, idle_timeout: int) -> int:
        """Return the watermark. After `idle_timeout` with no sale it follows wall time (rule 3)."""
        return (
            self.watermark.max_time + self.idle_advance_us
            if self.idle_duration_us >= max(idle_timeout, 1)
            else self.watermark.time
        )

    def limit_by_partitions(
        self, due_until: int, now: ProcessingTime, lateness: int, idle_timeout: int
    ) -> int:
        """Return the time, at most `due_until`, to which all partitions let bins close (rule 2)."""
        awaited = [
            partition
            for partition in now.caught_up_times
            if not self.is_keyed_by_stream or partition in self.partition_watermarks
        ]
        if len(awaited) < 2:
            return due_until
        if not self.pending_deadlines or due_until > self.pending_deadlines[-1][0]:
            self.pending_deadlines.append((due_until, now.wall_time_us))
        limit = due_until
        for partition in awaited:
            watermark = self.partition_watermarks.get(partition)
            passed_until = watermark.time - lateness if watermark else MIN_TIME
            timed_out_ends = [
                end
                for end, due_since in self.pending_deadlines
                if now.caught_up_times[partition] >= due_since + idle_timeout
            ]
            limit = min(limit, max([passed_until, *timed_out_ends]))
        self.pending_deadlines = [
            (end, due_since) for end, due_since in self.pending_deadlines if end > limit
        ]
        return limit
