"""Run a stream's same-day stock-out checks as its watermarks pass the end of each slot."""

from collections.abc import Callable
from itertools import chain

import numpy as np

from streamminer.alerts import AlertContext, AlertManager
from streamminer.alerts.stockout.detector import StockoutDetector
from streamminer.engine.closed_bins import ClosedBinStore
from streamminer.engine.event_builder import EventBuilder
from streamminer.engine.stream_metadata import StreamMetadata
from streamminer.model.arrays import Codes, Hashes, Ints
from streamminer.model.batch import DATE, UTC, OmittedLines
from streamminer.model.hash_arrays import is_member
from streamminer.model.settings import Settings
from streamminer.model.settings.time import DAY
from streamminer.windowing.open_bins import OpenBins
from streamminer.windowing.sale_batch import MAX_TIME, SaleBatch
from streamminer.windowing.watermark import MIN_TIME, ProcessingTime, Watermark, WatermarkTracker


class StockoutAnalyzer:
    """Passes a stream's sales to its `detector` as they arrive, before they reach their bins."""

    def __init__(
        self,
        settings: Settings,
        metadata: StreamMetadata,
        closed_bins: ClosedBinStore,
        open_bins: OpenBins,
    ) -> None:
        self.detector = StockoutDetector(settings.alerts, closed_bins.calendar)
        self._metadata, self._closed_bins, self._open_bins = metadata, closed_bins, open_bins
        self._is_enabled = (
            settings.alerts.enabled
            and settings.alerts.stockouts
            and settings.trend.direction != "rising"
            and metadata.tick_origin is None
            and metadata.rollup is None
        )
        self.partitions = WatermarkTracker()
        """It holds the deadlines of the checks that wait for a partition."""

    @property
    def next_check_time(self) -> int:
        """The time of the next check, or `MAX_TIME` if no line awaits one."""
        return self.detector.next_check_time if self._is_enabled else MAX_TIME

    def add_messages(
        self, entries: SaleBatch, partitions: Codes, watermark_times: Ints, lateness: int
    ) -> None:
        if self._is_enabled and self._metadata.watermarks.has_time_of_day:
            self.detector.add_messages(entries, partitions, watermark_times, lateness)

    def add_file_baskets(self, baskets: SaleBatch) -> None:
        if self._is_enabled and self._has_time_of_day(baskets.time[baskets.has_lines]):
            self.detector.add_file_baskets(baskets)

    def add_omitted_lines(self, lines: OmittedLines, now: ProcessingTime) -> None:
        if self._is_enabled:
            times = self._closed_bins.calendar.resolve_times(lines.time, lines.zone)
            is_valid = (lines.zone < DATE) | (lines.zone == UTC)
            is_valid &= (times >= 0) & (times <= now.wall_time_us + 2 * DAY)
            self.detector.add_omitted_lines(lines.item[is_valid], times[is_valid])

    def get_due_time(
        self, now: ProcessingTime, wall_time: int, lateness: int, idle_timeout: int
    ) -> int | None:
        """Return the time up to which checks may run, or None if none is due.

        Closing rules 1 to 3 apply, with the detector's own watermarks. `wall_time` is the wall
        clock as an event time.
        """
        stream_watermarks, next_time = self._metadata.watermarks, self.next_check_time
        if next_time == MAX_TIME:
            return None
        watermarks = self.detector.get_watermarks()
        event_time = max(watermarks.values(), default=MIN_TIME)
        if stream_watermarks.idle_duration_us >= max(idle_timeout, 1):
            event_time = stream_watermarks.get_event_time(idle_timeout)
        due_time = min(event_time, wall_time) - lateness
        due_time -= due_time % self.detector.slot_length
        if due_time < next_time:
            return None
        self.partitions.is_keyed_by_stream = stream_watermarks.is_keyed_by_stream
        self.partitions.partition_watermarks = {
            partition: Watermark(time) for partition, time in watermarks.items()
        }
        due_time = self.partitions.limit_by_partitions(due_time, now, lateness, idle_timeout)
        return due_time if due_time >= next_time else None

    def on_watermark(
        self,
        until: int,
        create_context: Callable[[], AlertContext],
        manager: AlertManager,
        events: EventBuilder,
    ) -> int | None:
        """Run the checks up to `until`, or to the first that adds events. Return its time."""
        check_time = None
        while self._is_enabled and (stockouts := self.detector.run_until(until)):
            if alerts := manager.on_stockouts(
                create_context(), self.detector, stockouts, self._find_labels
            ):
                check_time = stockouts[0].check_time
                events.add_alerts(alerts, check_time)
                break
        self._metadata.recent.stockout_progress = manager.measure_stockouts(
            self.detector, self._closed_bins.calendar
        )
        return check_time

    def _has_time_of_day(self, times: Ints) -> bool:
        """Return whether any of `times` is not the start of a business day, as a bare date is."""
        get_days = self._closed_bins.calendar.get_business_days
        return any((get_days(part) == get_days(part - 1)).any() for part in (times[:1], times))

    def _find_labels(self, keys: Hashes) -> dict[int, tuple[str, str]]:
        """Return the identifier and name of each of `keys`, from closed bins or else open ones."""
        found: dict[int, tuple[str, str]] = {}
        keys = np.unique(keys)
        open_labels = (self._open_bins.read_chunk(chunk).labels for chunk in self._open_bins)
        for labels in chain([self._closed_bins.items.labels], open_labels):
            for index in np.flatnonzero(is_member(labels.keys, keys)).tolist():
                key = labels.keys.item(index)
                found.setdefault(key, (labels.items[index], labels.names[index]))
            if len(found) == len(keys):
                break
        return found
