"""The engine routes batches to stream processors, and collects their results and state changes."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from streamminer.engine import snapshot, stream_registry
from streamminer.engine.bin_closing import BinCloseResult
from streamminer.engine.blob_codec import decode_entries
from streamminer.engine.ingestion import BatchIngestor
from streamminer.engine.initial_sample import DeferredRejection, RecordSerializer
from streamminer.engine.replay import DEFAULT_CHUNK_LINE_COUNT
from streamminer.engine.rollups.coordinator import ROLLUP_BLOBS, RollupCoordinator
from streamminer.engine.rollups.records import STATUS_BLOB, RollupGroup
from streamminer.engine.rollups.thin_stores import select_basket_counts
from streamminer.engine.scheduler import close_bins_concurrently
from streamminer.engine.stream import BinDeadline, StreamProcessor
from streamminer.engine.stream_metadata import StreamMetadata
from streamminer.engine.stream_registry import StreamRegistry
from streamminer.mining.cancellation import CancellationToken
from streamminer.mining.search.parallel import get_core_count
from streamminer.mining.tulist import TUList
from streamminer.model.batch import Batch, Rejection
from streamminer.model.promotions import EMPTY_CALENDAR, RetailCalendar
from streamminer.model.rollup_tables import NO_TABLES, RollupTables
from streamminer.model.settings import Settings
from streamminer.windowing.calendar import StreamCalendar, resolve_intervals, uses_integer_times
from streamminer.windowing.sale_batch import ItemLabels, SaleBatch
from streamminer.windowing.watermark import MIN_TIME, ProcessingTime

MAX_OPEN_LINES_IN_MEMORY = 4_000_000
RESTART_BLOBS = ("head", *sorted(ROLLUP_BLOBS))
"""The blobs that `Engine.restore_streams` needs of each stream."""


class StateBlob(NamedTuple):
    """A blob to store under a stream and a name. If `data` is None, the blob is deleted."""

    stream: str
    name: str
    data: bytes | None


class FileProgress(NamedTuple):
    """How many of a file's entries have been added, and the rejections since the last report."""

    processed_count: int
    total_count: int
    rejections: list[Rejection]


class UnmatchedCancellation(NamedTuple):
    """A cancellation for which the stream has no sale. `time` is as events show it."""

    stream: str
    time: str | int


class Engine:
    """Converts batches of sales and processing times to events, with no I/O.

    One thread at a time may use it, though any may cancel `cancellation_token`. It can be saved
    whenever one of its iterators yields, except at a result with `has_more` or after an error.

    Parameters
    ----------
    load_blob
        Returns a saved blob, given its stream and name. With it, open sales can be spilled.
    load_stream
        Returns all the saved blobs of a stream. With it, streams can be unloaded.
    cancellation_token
        Cancels a running search.
    is_persistent
        Whether the state outlives this run. If so, not even a flush closes a bin before its end.
    retail_calendar, rollup_tables
        What `settings.calendar`, `settings.stores` and the rollups name, loaded by the caller.
    rollup_group
        Access to the streams of other processes, in a consumer group.
    """

    def __init__(
        self,
        settings: Settings,
        load_blob: Callable[[str, str], bytes] | None = None,
        cancellation_token: CancellationToken | None = None,
        *,
        load_stream: Callable[[str], Mapping[str, bytes]] | None = None,
        is_persistent: bool = False,
        retail_calendar: RetailCalendar = EMPTY_CALENDAR,
        rollup_tables: RollupTables = NO_TABLES,
        rollup_group: RollupGroup | None = None,
    ) -> None:
        # An incompatible bin and period raise here, before any sale is read.
        resolve_intervals(settings, has_integer_times=uses_integer_times(settings))
        self.settings = settings
        self.retail_calendar = retail_calendar
        self.cancellation_token = cancellation_token or CancellationToken()
        self._load_stream = load_stream
        self._load_blob, self._is_persistent = load_blob, is_persistent
        self._thread_count = settings.limits.threads or get_core_count()
        self._rollups = RollupCoordinator(
            settings,
            rollup_tables,
            retail_calendar,
            load_blob,
            rollup_group,
            self.cancellation_token,
            is_persistent=is_persistent,
        )
        self._streams = StreamRegistry(
            settings, self._create_processor, load_stream, self._rollups.has_stream
        )
        self._ingestor = BatchIngestor(settings, self._streams)

    @property
    def stream_names(self) -> Collection[str]:
        """The stores and the streams of the rollups."""
        return self._streams.metadata.keys() | self._rollups.processors.keys()

    @property
    def late_count(self) -> int:
        """The number of entries that have arrived after their bin had closed."""
        return self._streams.late_count

    @property
    def has_unloaded_streams(self) -> bool:
        """Whether there have been too many small streams to keep them all in memory."""
        return self._streams.has_unloaded_streams

    def get_partitions(self, stream: str) -> set[int]:
        """Return the partitions on which messages of `stream` have arrived."""
        metadata = self._streams.metadata.get(stream)
        return set(metadata.watermarks.partition_watermarks) if metadata else set()

    def list_basket_counts(self) -> list[int]:
        """Return the baskets in each store's last closed bin, once enough stores have one."""
        stores = self._streams.metadata.values()
        return select_basket_counts(
            [(m.progress.closed_bin_count, m.recent.last_window) for m in stores]
        )

    def get_calendar(self, stream: str) -> StreamCalendar:
        return self._get_processor(stream).closed_bins.calendar

    def get_retention_start(self, stream: str) -> int:
        """Return the event time before which `stream` accepts no late data."""
        return self._get_processor(stream).metadata.progress.retention_start

    def get_currency(self, stream: str) -> str:
        return self._get_processor(stream).metadata.amounts.currency

    def get_newest_bin(self, stream: str) -> tuple[TUList, ItemLabels]:
        """Return the last closed bin of `stream`, and labels by item code until the next closes."""
        closed_bins = self._get_processor(stream).closed_bins
        return closed_bins.by_start.peekitem()[1].tulist, closed_bins.items.labels

    def get_next_deadline(self, stream: str) -> BinDeadline | None:
        """Return the range of sale times that cannot close a bin of `stream`, or None if unknown.

        A caller may buffer such sales, and add them later in order, with no change to any event.
        """
        processor = self._streams.get(stream)
        return processor.get_next_deadline() if processor else None

    def add_batch(
        self,
        batch: Batch,
        now: ProcessingTime,
        zones: Mapping[str, str] = {},
        serialize: RecordSerializer = lambda _: b"",
    ) -> list[Rejection]:
        """Add a poll of messages or a whole file, without closing any bin.

        Parameters
        ----------
        zones
            The time zone of each stream for which the input names one.
        serialize
            Called for a stream's first messages, which may be rejected only later.
            `take_deferred_rejections` returns its results.

        Returns
        -------
        The rejections that are known now.
        """
        if batch.arrival is not None:
            return self._ingestor.add_messages(batch, now, zones, serialize)
        file = self._ingestor.check_file(batch, now, zones)
        for stream, baskets in self._ingestor.open_file_streams(file, now):
            stream.add_file_baskets(baskets)
        return file.rejections

    def feed_file(
        self,
        batch: Batch,
        now: ProcessingTime,
        zones: Mapping[str, str] = {},
        chunk_line_count: int = DEFAULT_CHUNK_LINE_COUNT,
    ) -> Iterator[BinCloseResult | FileProgress]:
        """Add a file in time order, about `chunk_line_count` lines at a time, closing its bins."""
        file = self._ingestor.check_file(batch, now, zones)
        total_line_count = max(sum(len(baskets.label) for _, baskets in file.parts), 1)
        added_line_counts: list[int] = []

        def feed_stream(stream: StreamProcessor, baskets: SaleBatch) -> Iterator[BinCloseResult]:
            chunk_starts = np.arange(chunk_line_count, len(baskets.label), chunk_line_count)
            chunks = np.split(np.arange(baskets.size), baskets.offsets.searchsorted(chunk_starts))
            for rows in (np.flatnonzero(~baskets.has_lines), *chunks):  # Tombstones come first.
                if (chunk := baskets.take(rows)).size:
                    stream.add_file_baskets(chunk)
                    max_time = int(chunk.time.max(initial=MIN_TIME, where=chunk.has_lines))
                    until = stream.time_domain.limit_to_wall_time(max_time, now)
                    yield from stream.close_bins_until(until, now)
                    yield from stream.run_checks_until(until, now)
                    added_line_counts.append(len(chunk.label))
            if self._streams.has_unloaded_streams:  # Otherwise `finish_input` would load it again.
                stream.assign_sales(now, flush_sample=False)

        iterators = (
            self._streams.pin_stream(stream, feed_stream(stream, baskets))
            for stream, baskets in self._ingestor.open_file_streams(file, now)
        )
        yield FileProgress(0, len(batch), file.rejections)
        for result in self._close_bins(iterators):
            yield result
            if not result.has_more:
                added_line_counts[:] = [added_count := sum(added_line_counts)]
                yield FileProgress(len(batch) * added_count // total_line_count, len(batch), [])
        yield FileProgress(len(batch), len(batch), [])

    def close_due_bins(self, now: ProcessingTime) -> Iterator[BinCloseResult]:
        """Advance each stream to `now`, and close the bins that its watermark has passed."""
        yield from self._streams.poll_streams(now, self._close_bins)
        yield from self._rollups.advance_rollups(now)

    def finish_input(self, now: ProcessingTime, flush: bool = False) -> Iterator[BinCloseResult]:
        """Close the bins that the input has passed. `flush` closes the last bin and period too."""
        streams, is_persistent = self._streams, self._is_persistent
        names = streams.list_streams(skip_finished=is_persistent and not flush)
        iterators = (
            streams.pin_stream(s, s.finish_input(now, flush=flush, is_persistent=is_persistent))
            for s in filter(None, map(streams.get, names))
        )
        yield from self._close_bins(iterators)
        yield from self._rollups.advance_rollups(now, is_end=True, flush=flush)

    def take_deferred_rejections(self) -> list[DeferredRejection]:
        """Return the messages rejected since the last call that `add_batch` did not return."""
        rejections = []
        for stream in self._streams.iterate_loaded():
            rejections += stream.sample.rejections
            stream.sample.rejections.clear()
        return rejections

    def take_unmatched_cancellations(self) -> list[UnmatchedCancellation]:
        """Return those found since the last call: as their bins closed, or the input ended."""
        unmatched = []
        for stream in self._streams.iterate_loaded():
            for time in map(stream.closed_bins.calendar.format_time, stream.unmatched_times):
                unmatched.append(UnmatchedCancellation(stream.metadata.stream, time))
            stream.unmatched_times.clear()
        return unmatched

    def take_changes(self) -> list[StateBlob]:
        """Return the blobs changed since the last call, whose result must have been stored."""
        self._spill_open_bins()
        changes = [*self._streams.take_changes(), *self._rollups.take_changes(self._streams.loaded)]
        return [*map(StateBlob._make, changes)]

    def take_read_until(self) -> dict[int, int]:
        """Return the changes to `GroupState.read_until`, to store with those of `take_changes`."""
        return self._rollups.readiness.take_changes()

    def restore_stream(self, stream: str, blobs: Mapping[str, bytes]) -> None:
        """Restore `stream` from all of its `blobs`, by name."""
        if STATUS_BLOB in blobs:
            self._rollups.restore_rollup(stream, blobs)
            return
        metadata = snapshot.read_checked_metadata(blobs, self.settings)
        self._streams.add_stream(metadata, blobs)

    def restore_streams(self, blobs_by_stream: Mapping[str, Mapping[str, bytes]]) -> None:
        """Restore streams from their `RESTART_BLOBS`. If there are many, each loads when used."""
        assert self._load_stream is not None
        is_lazy = len(blobs_by_stream) > stream_registry.MAX_LOADED_STREAMS
        for stream, blobs in blobs_by_stream.items():
            if is_lazy and STATUS_BLOB not in blobs:
                metadata = snapshot.read_checked_metadata(blobs, self.settings)
                if not self._rollups.needs_store(metadata, blobs):
                    self._streams.add_stored_stream(metadata)
                    continue
            self.restore_stream(stream, self._load_stream(stream))

    def drop_stream(self, stream: str) -> None:
        """Remove `stream` from memory, with any changes that have not been taken."""
        self._streams.remove_stream(stream)
        self._rollups.drop_stream(stream)

    def _get_processor(self, stream: str) -> StreamProcessor:
        return self._streams.get(stream) or self._rollups.processors[stream]

    def _close_bins(
        self, iterators: Iterable[Iterator[BinCloseResult]]
    ) -> Iterator[BinCloseResult]:
        return self._rollups.hold_alerts(close_bins_concurrently(iterators, self._thread_count))

    def _create_processor(
        self, metadata: StreamMetadata, blobs: Mapping[str, bytes]
    ) -> StreamProcessor:
        settings, token = self.settings, self.cancellation_token
        load_entries = partial(self._load_entries, metadata.stream)
        if blobs:
            stream = snapshot.restore_processor(
                StreamProcessor, metadata, blobs, settings, token, load_entries
            )
        else:
            stream = StreamProcessor(settings, metadata, token, load_entries)
        self._rollups.add_store(stream, blobs)
        stream.retail_calendar = self.retail_calendar
        return stream

    def _load_entries(self, stream: str, blob_name: str) -> SaleBatch:
        assert self._load_blob is not None, "an engine with no load_blob never spills"
        return decode_entries(self._load_blob(stream, blob_name))

    def _spill_open_bins(self) -> None:
        """Bound the memory of streams that wait for a partition's watermark (closing rule 2)."""
        if self._load_blob is None:
            return
        chunks = (chunk for stream in self._streams.loaded.values() for chunk in stream.open_bins)
        line_count = sum(chunk.line_count for chunk in chunks if chunk.entries is not None)
        if line_count > MAX_OPEN_LINES_IN_MEMORY:
            for stream in self._streams.loaded.values():
                stream.open_bins.spill_saved_chunks()
