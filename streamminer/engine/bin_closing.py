"""What happens when a stream's bin or period closes: the analyses, the events and the retention."""

from typing import NamedTuple

from streamminer.alerts import AlertContext
from streamminer.engine.analyzers import SPARKLINE_LENGTH, create_analyzers
from streamminer.engine.closed_bins import ClosedBin, ClosedBinStore
from streamminer.engine.completeness import CompletenessTracker
from streamminer.engine.event_builder import EventBuilder
from streamminer.engine.idle_detection import IdleDetector
from streamminer.engine.omitted_lines import OmittedLineLog
from streamminer.engine.stream_metadata import StreamMetadata
from streamminer.engine.time_domain import create_time_domain
from streamminer.mining.cancellation import CancellationToken
from streamminer.model.events import Event
from streamminer.model.promotions import EMPTY_CALENDAR
from streamminer.model.settings import Settings
from streamminer.model.settings.time import parse_duration
from streamminer.windowing.watermark import ProcessingTime


class BinCloseResult(NamedTuple):
    """The events of one closed bin, a flushed period, a stock-out check or an idle transition."""

    stream: str
    events: list[Event]
    is_backfill: bool = False
    is_over_budget: bool = False
    has_more: bool = False
    """Other streams closed bins concurrently. Take their results before a checkpoint or a stop."""


class BinCloser:
    """The closed half of a stream. A subclass decides when each bin closes, and supplies it."""

    def __init__(
        self, settings: Settings, metadata: StreamMetadata, cancellation_token: CancellationToken
    ) -> None:
        self.metadata, self.time_domain = metadata, create_time_domain(metadata)
        self.closed_bins = ClosedBinStore(metadata.create_calendar(settings))
        self.analyzers = create_analyzers(settings, self.closed_bins.calendar, cancellation_token)
        self.idle_detector = IdleDetector(metadata)
        self.omitted_lines = OmittedLineLog(metadata, self.closed_bins)
        self.retail_calendar = EMPTY_CALENDAR
        self.is_metadata_changed = self.are_findings_changed = True
        self._settings, self._cancellation_token = settings, cancellation_token
        self._progress, self._watermarks = metadata.progress, metadata.watermarks
        self._completeness = CompletenessTracker(metadata, self.closed_bins)
        self._events = EventBuilder(settings.name, metadata, self.closed_bins)
        self._max_lateness = parse_duration(settings.time.lateness, "time.lateness")

    @property
    def lateness(self) -> int:
        return self._max_lateness if self._watermarks.has_time_of_day else 0

    def extend_retention(self) -> None:
        """Until a bin has been dropped, accept late data up to a horizon before the first bin."""
        if 0 < self._progress.closed_bin_count <= len(self.closed_bins.by_start):
            start = self.closed_bins.get_backfill_start(
                self._retained_bin_count, self._settings.onshelf
            )
            self._progress.retention_start = min(self._progress.retention_start, start)

    @property
    def _retained_bin_count(self) -> int:
        return max(self._settings.trend.window, self.analyzers.history_bin_count)

    def _close_bin(
        self, closed_bin: ClosedBin, now: ProcessingTime, flush_until: int | None = None
    ) -> BinCloseResult:
        progress, calendar, tulist = self._progress, self.closed_bins.calendar, closed_bin.tulist
        self.closed_bins.put_bin(closed_bin)
        progress.closed_until = tulist.end
        progress.closed_bin_count += 1
        is_interrupted = self.idle_detector.is_bin_interrupted(tulist.end, calendar, self.lateness)
        is_incomplete = self._completeness.check_newest_bin(
            self.idle_detector.traffic_profile, is_interrupted=is_interrupted
        )
        self.idle_detector.add_closed_bin(closed_bin.time, calendar)
        context = self._create_context()
        for analyzer in self.analyzers:
            analyzer.on_bin_closed(context, tulist.end, self._events)
        self._close_period(tulist.end if flush_until is None else flush_until)
        recent = self.metadata.recent
        recent.last_window = self._events.add_window_closed(
            tulist, self.analyzers.count_open(), is_incomplete=is_incomplete
        )
        recent.recent_bin_utilities.append(tulist.total_utility)
        del recent.recent_bin_utilities[:-SPARKLINE_LENGTH]
        self._expire_state()
        return self._create_result(now, tulist.end - tulist.start)

    def _close_period(self, until: int) -> bool:
        """Close the last closed bin's period if it is open and ends by `until`. Return if so."""
        progress, onshelf = self._progress, self._settings.onshelf
        if not onshelf.enabled or progress.closed_until <= progress.periods_closed_until:
            return False
        end = self.closed_bins.calendar.periods.get_bounds(progress.closed_until - 1)[1]
        if end > until:
            return False
        progress.periods_closed_until = end
        self.closed_bins.close_periods(end, onshelf.horizon)
        context = self._create_context()
        for analyzer in self.analyzers:
            analyzer.on_period_closed(context, end, self._events)
        return True

    def _expire_state(self) -> None:
        """Drop the bins and the items that are past retention after a bin has closed."""
        progress = self._progress
        progress.retention_start = self.closed_bins.apply_retention(
            self._retained_bin_count, retain_horizon=self._settings.onshelf.enabled
        )
        self.extend_retention()
        open_item_codes = [table.itemsets.items for table in self.analyzers.open_tables]
        self.closed_bins.items.evict_items(progress.retention_start, open_item_codes)

    def _create_context(self) -> AlertContext:
        metadata, closed_bins, items = self.metadata, self.closed_bins, self.closed_bins.items
        return AlertContext(
            stream=metadata.stream,
            calendar=closed_bins.calendar,
            bins=closed_bins.tulists,
            horizon=closed_bins.horizon,
            items=items.texts,
            names=items.names,
            item_hashes=items.keys,
            get_item_codes=items.get_codes,
            measure=metadata.measure,
            currency=metadata.amounts.currency,
            partial_bins=self._completeness.get_partial_bins(),
            omitted=self.omitted_lines.summarize_bins(),
            has_first_bin=self._progress.closed_bin_count <= len(closed_bins.by_start),
            retail_calendar=self.retail_calendar,
        )

    def _create_result(self, now: ProcessingTime, length: int) -> BinCloseResult:
        self.is_metadata_changed = self.are_findings_changed = True
        is_backfill = self.time_domain.is_backfill(self._progress.closed_until, length, now)
        is_over_budget = self._events.is_threshold_raised
        events = self._events.take_events()
        return BinCloseResult(self.metadata.stream, events, is_backfill, is_over_budget)
