"""One stream: buffer its sales, advance its watermark, and decide when each bin closes.

The rule numbers refer to "When a bin closes" in docs/concepts.md.
"""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from typing import NamedTuple

import numpy as np

from streamminer.engine.aggregation import has_sales
from streamminer.engine.bin_assignment import assign_to_bins, get_stored_chunks
from streamminer.engine.bin_closing import BinCloser, BinCloseResult
from streamminer.engine.closed_bins import find_next_empty_bin
from streamminer.engine.initial_sample import InitialSample, RecordSerializer
from streamminer.engine.outliers import may_be_outlier
from streamminer.engine.stockout_analyzer import StockoutAnalyzer
from streamminer.engine.stream_metadata import StreamMetadata
from streamminer.engine.validation import IncomingSales
from streamminer.mining.cancellation import CancellationToken
from streamminer.model.arrays import Ints
from streamminer.model.batch import Rejection
from streamminer.model.settings import Settings
from streamminer.model.settings.time import parse_duration
from streamminer.windowing.cancellations import CancellationLog, CancellationRecords
from streamminer.windowing.open_bins import OpenBins
from streamminer.windowing.receipt_matching import deduplicate_file, deduplicate_messages
from streamminer.windowing.receipts import KeyScheme, make_empty_batch
from streamminer.windowing.sale_batch import MAX_TIME, SaleBatch, concat_sale_batches
from streamminer.windowing.watermark import MAX_UNCONFIRMED_TIMES, MIN_TIME, ProcessingTime


class BinDeadline(NamedTuple):
    """No sale from `bin_start` to before `close_time` can close a bin of the stream."""

    bin_start: int
    close_time: int


class StreamProcessor(BinCloser):
    """The state of one stream. It is consistent, and can be saved, whenever an iterator yields."""

    def __init__(
        self,
        settings: Settings,
        metadata: StreamMetadata,
        cancellation_token: CancellationToken,
        load_entries: Callable[[str], SaleBatch],
    ) -> None:
        super().__init__(settings, metadata, cancellation_token)
        self.open_bins = OpenBins(load_entries)
        self.stockouts = StockoutAnalyzer(settings, metadata, self.closed_bins, self.open_bins)
        self.sample = InitialSample(metadata, settings)
        self.cancellations = CancellationLog()
        self.unmatched_times: list[int] = []
        """The times of cancellations that matched no sale, until the engine takes them."""
        self.late_count = 0
        self._get_chunks = partial(get_stored_chunks, self.open_bins, self.closed_bins)
        self._idle_timeout = parse_duration(settings.time.idle, "time.idle")
        self._keep_empty = settings.time.closed_bins == "keep"

    def add_messages(
        self,
        sales: IncomingSales,
        scheme: KeyScheme,
        serialize: RecordSerializer,
        now: ProcessingTime,
    ) -> list[Rejection]:
        """Add live sales whose times are valid, and return the rejections that are known now."""
        keys = self.metadata.keys
        if scheme != keys.key_scheme:
            self._end_key_scheme(now)
            keys.key_scheme = scheme
            keys.has_mixed_keys = bool(self.closed_bins.by_start or self.open_bins.bins)
        bins = self.closed_bins.calendar.bins
        sales, rejections = self.sample.add_sales(
            sales, serialize, bins, self.lateness, now.wall_time_us
        )
        if self.sample.buffer is not None:
            self._watermarks.idle_duration_us, self.is_metadata_changed = 0, True
        self._add_live_sales(sales, now)
        return rejections

    def add_cancellations(self, records: CancellationRecords, now: ProcessingTime) -> None:
        """Add live cancellations. They are matched when the inbox is next assigned to bins."""
        max_time = self._watermarks.watermark.max_time
        default_time = now.wall_time_us if max_time == MIN_TIME else max_time
        self.cancellations.add_records(records, default_time)
        self.is_metadata_changed |= self.cancellations.is_changed

    def deduplicate_file(
        self, baskets: SaleBatch, scheme: KeyScheme, now: ProcessingTime
    ) -> SaleBatch:
        """Match a file's baskets with the stored ones. If this raises, no total has changed."""
        self._end_key_scheme(now)
        self.metadata.keys.key_scheme = None
        return deduplicate_file(baskets, scheme, self._get_chunks, self.closed_bins.calendar)

    def cancel_in_file(self, baskets: SaleBatch, records: CancellationRecords) -> SaleBatch:
        """Apply the stored cancellations and the file's own `records` to its `baskets`."""
        self.is_metadata_changed = True
        calendar = self.closed_bins.calendar
        return self.cancellations.apply_to_file(baskets, records, self._get_chunks, calendar)

    def add_file_baskets(self, baskets: SaleBatch) -> None:
        """Add validated baskets of a file. Their times advance the watermark unconfirmed."""
        if len(times := self._append_entries(baskets)):
            self._watermarks.watermark.force_watermark(int(times.max()))
            self.stockouts.add_file_baskets(baskets)
            self._limit_inbox()

    def advance_processing_time(self, now: ProcessingTime, feed_time: int) -> BinCloseResult | None:
        """Count idle time, and return a result if the stream has become silent or has returned.

        `feed_time` is the UTC time of the latest sale in any stream.
        """
        watermarks = self._watermarks
        if advance := self.time_domain.get_idle_advance(now):
            self.is_metadata_changed |= watermarks.add_idle_time(advance)
        idle_duration = watermarks.idle_duration_us
        if idle_duration >= max(self._idle_timeout, 1) and self._is_sample_due(idle_duration, now):
            self._flush_sample(now)
            watermarks.idle_duration_us = idle_duration
            watermarks.idle_advance_us = max(watermarks.idle_advance_us, idle_duration)
        transition = self.idle_detector.detect_transition(
            self.closed_bins.calendar, self._idle_timeout, now, feed_time
        )
        if transition is None:
            return None
        self.is_metadata_changed = True
        self._events.add_feed_change(*transition)
        return BinCloseResult(self.metadata.stream, self._events.take_events())

    def get_closable_time(self, now: ProcessingTime) -> int | None:
        """Return the time up to which the watermarks let bins close, or None if none is due."""
        progress, watermarks = self._progress, self._watermarks
        if self.sample.buffer is not None:
            return None
        # A few old first sales may be misdated, so only later sales can close their bin.
        if self.sample.old_records and progress.open_entry_count <= MAX_UNCONFIRMED_TIMES:
            event_time = watermarks.watermark.time
        else:
            event_time = watermarks.get_event_time(self._idle_timeout)
        passed_time = self.time_domain.limit_to_wall_time(event_time, now) - self.lateness
        if passed_time <= progress.earliest_open_time:
            return None
        due_until = self.closed_bins.calendar.bins.get_bounds(passed_time)[0]
        if due_until <= progress.earliest_open_time:
            return None
        return watermarks.limit_by_partitions(due_until, now, self.lateness, self._idle_timeout)

    def get_first_open_time(self) -> int:
        """Return a lower bound on the times of the sales that are in no closed bin."""
        earliest_time = self._progress.earliest_open_time
        if (buffer := self.sample.buffer) is None:
            return earliest_time
        return int(buffer.entries.time.min(initial=earliest_time, where=buffer.entries.has_lines))

    def get_passed_time(self, now: ProcessingTime) -> int:
        """Return the last end of a bin that the watermark has passed with no earlier bin open."""
        closed_until = self._progress.closed_until
        if self._watermarks.watermark.max_time == MIN_TIME:
            return closed_until
        event_time = self._watermarks.get_event_time(self._idle_timeout)
        passed_time = self.time_domain.limit_to_wall_time(event_time, now) - self.lateness
        passed_time = min(passed_time, self.get_first_open_time())
        return max(self.closed_bins.calendar.bins.get_bounds(passed_time)[0], closed_until)

    def assign_sales(self, now: ProcessingTime, *, flush_sample: bool) -> None:
        """Move the inbox, and optionally the initial sample, to bins without closing any."""
        if flush_sample:
            self._flush_sample(now)
        if self.open_bins.inbox:
            self._assign_inbox()

    def process_watermark(self, now: ProcessingTime) -> Iterator[BinCloseResult] | None:
        """Return an iterator that runs the due checks and closes the due bins, or None."""
        close_until, check_until = self.get_closable_time(now), None
        if self.sample.buffer is None:
            wall_time = self.time_domain.limit_to_wall_time(MAX_TIME, now)
            check_until = self.stockouts.get_due_time(
                now, wall_time, self._max_lateness, self._idle_timeout
            )
        closes = None if close_until is None else self.close_bins_until(close_until, now)
        if check_until is None:
            return closes
        return chain(closes or (), self.run_checks_until(check_until, now))

    def run_checks_until(self, until: int, now: ProcessingTime) -> Iterator[BinCloseResult]:
        """Run the stock-out checks up to `until`, or to the end of the oldest open bin if earlier.

        So checks and bin closings are in event-time order, for any batch size.
        """
        if (earliest_time := self._progress.earliest_open_time) < MAX_TIME:
            until = min(until, self.closed_bins.calendar.bins.get_bounds(earliest_time)[1])
        while self.stockouts.next_check_time <= until < MAX_TIME:
            self.is_metadata_changed = True
            manager = self.analyzers.alerts.manager
            time = self.stockouts.on_watermark(until, self._create_context, manager, self._events)
            if time is not None:
                self.are_findings_changed = True
                is_backfill = self.time_domain.is_backfill(time, 0, now)
                yield BinCloseResult(self.metadata.stream, self._events.take_events(), is_backfill)

    def get_next_deadline(self) -> BinDeadline | None:
        """Return the deadline of the oldest open bin, or None if any sale might close a bin."""
        watermark, earliest_time = self._watermarks.watermark, self._progress.earliest_open_time
        if self.sample.buffer or watermark.unconfirmed_times or earliest_time == MAX_TIME:
            return None
        start, end = self.closed_bins.calendar.bins.get_bounds(earliest_time)
        close_time = end + self.lateness
        return BinDeadline(start, close_time) if watermark.time < close_time else None

    def finish_input(
        self, now: ProcessingTime, *, flush: bool, is_persistent: bool
    ) -> Iterator[BinCloseResult]:
        """Close the bins that the input has passed, or with `flush` all of them (rule 8)."""
        progress, watermark = self._progress, self._watermarks.watermark
        is_final = flush or not is_persistent
        if is_final or self._is_sample_due(0, now):
            self._flush_sample(now)
        watermark.force_watermark()
        self.is_metadata_changed = True
        passed_time = watermark.time + self.time_domain.sale_duration - self.lateness
        until = MAX_TIME if flush else passed_time
        if is_persistent:
            until = self.time_domain.limit_to_wall_time(until, now)
        self._assign_inbox()
        if is_final and self.sample.old_records:
            self._reject_misdated_bins(MAX_TIME)
            self.sample.clear_old_records()
        yield from self.close_bins_until(until, now, flush=flush)
        if self.sample.buffer is None:
            yield from self.run_checks_until(min(until, passed_time), now)
            self.unmatched_times += self.cancellations.take_unmatched(MAX_TIME).tolist()
        if flush and self._close_period(until):
            yield self._create_result(now, progress.periods_closed_until - progress.closed_until)

    def close_bins_until(
        self, until: int, now: ProcessingTime, *, flush: bool = False
    ) -> Iterator[BinCloseResult]:
        """Close the bins with sales that end by `until`, oldest first.

        With `flush`, the last bin's period closes with it if that ends by `until`.
        """
        progress, closed_bins, open_bins = self._progress, self.closed_bins, self.open_bins
        bins, earliest_time = closed_bins.calendar.bins, progress.earliest_open_time
        if earliest_time >= until or bins.get_bounds(earliest_time)[1] > until:
            return
        self._assign_inbox()
        if self.sample.old_records and not self._reject_misdated_bins(until):
            return
        while open_bins.bins and bins.get_bounds(start := progress.earliest_open_time)[1] <= until:
            self._cancellation_token.raise_if_cancelled()
            yield from self.run_checks_until(until, now)
            entries = open_bins.read_chunk(open_bins.bins[start])
            has_baskets = has_sales(entries)
            # An empty bin stays open until a later bin with sales closes (rule 4).
            if has_baskets and self._keep_empty:
                window_size = self._settings.trend.window
                empty_start = find_next_empty_bin(closed_bins.tulists, start, bins, window_size)
                if empty_start is not None:
                    self._close_period(empty_start)
                    yield self._close_bin(closed_bins.create_empty_bin(empty_start), now)
                    continue
            open_bins.pop_bin(start)
            self._update_earliest_open_time()
            progress.open_entry_count -= entries.size
            if has_baskets:
                self._close_period(start)
                flush_until = until if flush and not open_bins.bins else None
                yield self._close_bin(closed_bins.aggregate_bin(start, entries), now, flush_until)

    def recompute_utility_bound(self) -> None:
        """Lower `absolute_utility_bound` to the exact sum over the retained and open lines."""
        self._assign_inbox()
        columns = chain(
            (tulist.utilities for tulist in self.closed_bins.tulists),
            (self.open_bins.read_chunk(chunk).utility for chunk in self.open_bins),
        )
        total = sum(float(np.abs(column).sum(dtype=np.float64)) for column in columns)
        self.metadata.amounts.absolute_utility_bound = total

    @property
    def _has_no_bins(self) -> bool:
        return self._progress.closed_until == MIN_TIME and not self.open_bins.bins

    def _add_live_sales(self, sales: IncomingSales, now: ProcessingTime) -> None:
        assert sales.arrival is not None
        if len(times := self._append_entries(sales.entries)):
            arrival = sales.arrival.take(sales.entries.has_lines)
            times = self.time_domain.limit_to_send_times(times, arrival.timestamp_us, now)
            bins, closed_until = self.closed_bins.calendar.bins, self._progress.closed_until
            self._watermarks.observe_times(times, arrival, bins, closed_until, self.lateness)
            self.stockouts.add_messages(sales.entries, arrival.partition, times, self._max_lateness)
            self._limit_inbox()

    def _append_entries(self, entries: SaleBatch) -> Ints:
        """Append `entries` to the inbox, count the late data, and return the times of the sales."""
        progress, times = self._progress, entries.time[entries.has_lines]
        if entries.size:
            self.open_bins.append_to_inbox(entries)
            self.is_metadata_changed = True
        if len(times):
            min_time = int(times.min())
            if self._has_no_bins and self.time_domain.extend_origin(min_time):
                self.closed_bins.calendar = self.metadata.create_calendar(self._settings)
            open_time = max(min_time, progress.closed_until)
            progress.earliest_open_time = min(progress.earliest_open_time, open_time)
            progress.open_entry_count += len(times)
            if min_time < progress.closed_until:
                self.late_count += int(np.count_nonzero(entries.time < progress.closed_until))
        return times

    def _limit_inbox(self) -> None:
        if self.open_bins.is_inbox_full:
            self._assign_inbox()

    def _assign_inbox(self) -> None:
        """Move the inbox's entries to their bins. Late data amends closed bins here (rule 6)."""
        keys, calendar = self.metadata.keys, self.closed_bins.calendar
        previous_tulists = self.closed_bins.tulists
        arrived = concat_sale_batches(self.open_bins.drain_inbox() or [make_empty_batch()])
        if keys.key_scheme is not None:
            if keys.has_mixed_keys:
                arrived = deduplicate_messages(arrived, keys.key_scheme, self._get_chunks, calendar)
            tombstones = self.cancellations.create_tombstones(arrived, self._get_chunks, calendar)
            if tombstones.size:
                arrived = concat_sale_batches([arrived, tombstones])
        assign_to_bins(
            arrived,
            self.open_bins,
            self.closed_bins,
            self._progress.closed_until,
            unique_id=keys.unique_id,
            keep_empty=self._keep_empty,
        )
        self._completeness.record_amendments(previous_tulists)
        self._update_earliest_open_time()
        self._progress.open_entry_count = sum(chunk.entry_count for chunk in self.open_bins)

    def _update_earliest_open_time(self) -> None:
        bins = self.open_bins.bins
        self._progress.earliest_open_time = bins.keys()[0] if bins else MAX_TIME
        self.is_metadata_changed = True

    def _end_key_scheme(self, now: ProcessingTime) -> None:
        """Assign the inbox before entries of another format arrive, so that it never mixes two."""
        self._flush_sample(now)
        # The first assignment fixes the origin of integer times, which a later file may move.
        is_origin_open = self.closed_bins.calendar.has_integer_times and self._has_no_bins
        if self.open_bins.inbox and not is_origin_open:
            self._assign_inbox()

    def _is_sample_due(self, idle_duration: int, now: ProcessingTime) -> bool:
        """Return whether the buffered sales would close a bin, `idle_duration` after the last."""
        if (buffer := self.sample.buffer) is None:
            return False
        times = buffer.entries.time[buffer.entries.has_lines]
        min_time, max_time = int(times.min()), int(times.max())
        is_only_basket = min_time == max_time and self._watermarks.watermark.max_time == MIN_TIME
        if is_only_basket and may_be_outlier(buffer.entries, now.wall_time_us):
            return False  # Only later sales can show whether it is valid.
        earliest_time = min(min_time, self._progress.earliest_open_time)
        bin_end = self.closed_bins.calendar.bins.get_bounds(earliest_time)[1]
        return max_time + idle_duration >= bin_end + self.lateness

    def _flush_sample(self, now: ProcessingTime) -> None:
        if self.sample.buffer is not None:
            self.is_metadata_changed = True
            self._add_live_sales(self.sample.flush_buffer(now.wall_time_us), now)

    def _reject_misdated_bins(self, until: int) -> bool:
        """Apply `InitialSample.reject_misdated_bins`, and return whether bins may now close."""
        bins = self.closed_bins.calendar.bins
        is_decided = self.sample.reject_misdated_bins(self.open_bins, bins, until)
        self._update_earliest_open_time()
        return is_decided

    def _expire_state(self) -> None:
        super()._expire_state()
        progress = self._progress
        self.sample.clear_old_records()
        self.unmatched_times += self.cancellations.take_unmatched(progress.closed_until).tolist()
        self.cancellations.prune_records(progress.retention_start)
