"""An engine's stores by name. A store is in memory only from its first use, and may be unloaded.

An unloaded store is its `StreamMetadata` and a `LoadCondition`. Loading one is what a restart does.
"""

from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice

from streamminer.engine import snapshot
from streamminer.engine.bin_closing import BinCloseResult
from streamminer.engine.idle_detection import LiveSales
from streamminer.engine.load_schedule import LoadCondition, LoadScheduler
from streamminer.engine.stream import StreamProcessor
from streamminer.engine.stream_metadata import StreamMetadata
from streamminer.model.settings import Settings
from streamminer.windowing.watermark import MIN_TIME, ProcessingTime

MAX_LOADED_STREAMS = 2_000
"""Beyond this many, the small streams that were least recently used are unloaded."""
MAX_UNLOADED_BASKETS = 100
"""A stream is small if its last closed bin and its open bins have fewer baskets than this."""
_CANDIDATES_PER_LOAD = 4


@dataclass(slots=True)
class _UnloadedStream:
    condition: LoadCondition
    start_clock: int
    """The registry's idle clock when `condition` was computed."""
    counted_clock: int
    """The idle clock up to which the metadata's idle time is counted."""
    live_sales: LiveSales
    check_deadlines: list[tuple[int, int]]
    """These two are the processor's state that no blob has."""


class StreamRegistry(Mapping[str, StreamProcessor]):
    """Getting a stream loads it, and may unload any other whose results are not being iterated.

    Parameters
    ----------
    create_processor
        Returns the processor for a stream's metadata and blobs. A new stream has no blobs.
    load_stream
        Returns the stored blobs of a stream. If it is None, no stream is unloaded.
    is_resident
        Returns whether something else refers to a stream's processor, so that it must stay loaded.
    """

    def __init__(
        self,
        settings: Settings,
        create_processor: Callable[[StreamMetadata, Mapping[str, bytes]], StreamProcessor],
        load_stream: Callable[[str], Mapping[str, bytes]] | None,
        is_resident: Callable[[str], bool],
    ) -> None:
        self.metadata: dict[str, StreamMetadata] = {}
        """That of every stream, in the order in which they were added."""
        self.loaded: OrderedDict[str, StreamProcessor] = OrderedDict()
        """The least recently used is first."""
        self.has_unloaded_streams = False
        self._create_processor, self._load_stream = create_processor, load_stream
        self._scheduler, self._is_resident = LoadScheduler(settings), is_resident
        self._unloaded: dict[str, _UnloadedStream] = {}
        self._unsaved_blobs: dict[str, dict[str, bytes | None]] = {}
        """The changes that were taken from a processor when it was unloaded."""
        self._polled_at: dict[str, ProcessingTime] = {}
        self._pinned: set[str] = set()
        self._idle_clock = self._saved_idle_clock = 0
        """The total time for which the source has been caught up."""
        self._removed_late_count = 0

    def __getitem__(self, name: str) -> StreamProcessor:
        self._polled_at.pop(name, None)
        if name not in self.loaded:
            return self._load_processor(name, self._idle_clock)
        self.loaded.move_to_end(name)
        return self.loaded[name]

    def get(self, name: str) -> StreamProcessor | None:  # type: ignore[override]
        """Unlike `Mapping.get`, this does not hide a `KeyError` from loading the stream."""
        return self[name] if name in self.metadata else None

    def __contains__(self, name: object) -> bool:
        return name in self.metadata

    def __iter__(self) -> Iterator[str]:
        return iter(self.metadata)

    def __len__(self) -> int:
        return len(self.metadata)

    @property
    def late_count(self) -> int:
        return self._removed_late_count + sum(stream.late_count for stream in self.loaded.values())

    def iterate_loaded(self) -> Iterator[StreamProcessor]:
        """Yield the loaded streams in the order in which they were added."""
        return filter(None, map(self.loaded.get, self.metadata))

    def add_stream(
        self, metadata: StreamMetadata, blobs: Mapping[str, bytes] = {}
    ) -> StreamProcessor:
        """Add a stream that is new, or else is restored from `blobs`, and load it."""
        self._unload_streams(_CANDIDATES_PER_LOAD)
        processor = self._create_processor(metadata, blobs)
        self.metadata[metadata.stream], self.loaded[metadata.stream] = metadata, processor
        return processor

    def add_stored_stream(self, metadata: StreamMetadata) -> None:
        """Add a stream whose other blobs are read when it is first used."""
        if not self._scheduler.has_current_work(metadata):
            assert self._load_stream is not None
            self.add_stream(metadata, self._load_stream(metadata.stream)).is_metadata_changed = True
            return
        condition, clock = self._scheduler.compute_condition(metadata), self._idle_clock
        self.metadata[metadata.stream] = metadata
        self._unloaded[metadata.stream] = _UnloadedStream(condition, clock, clock, LiveSales(), [])

    def remove_stream(self, name: str) -> None:
        if processor := self.loaded.pop(name, None):
            self._removed_late_count += processor.late_count
        for streams in self.metadata, self._unloaded, self._unsaved_blobs, self._polled_at:
            streams.pop(name, None)

    def list_streams(self, *, skip_finished: bool) -> list[str]:
        """Return the names, loaded streams first. See `LoadScheduler.is_finished` for the rest."""
        return [stream.metadata.stream for stream in self.iterate_loaded()] + [
            name
            for name in self._unloaded
            if not (skip_finished and self._scheduler.is_finished(self.metadata[name]))
        ]

    def poll_streams(
        self,
        now: ProcessingTime,
        run_iterators: Callable[[Iterator[Iterator[BinCloseResult]]], Iterator[BinCloseResult]],
    ) -> Iterator[BinCloseResult]:
        """Advance each stream to `now`. `run_iterators` consumes the closings that are due."""
        previous_clock, feed_time = self._idle_clock, self._get_feed_time(now)
        due_names = self._list_due_streams(now)
        self._idle_clock += now.caught_up_duration_us

        def poll_stream(stream: StreamProcessor) -> Iterator[BinCloseResult] | None:
            if (results := stream.process_watermark(now)) is not None:
                return self.pin_stream(stream, results, now)
            self._polled_at[stream.metadata.stream] = now
            return None

        def iterate_due_streams() -> Iterator[Iterator[BinCloseResult]]:
            yield from iterators
            for name in due_names:
                if name in self._unloaded:  # A commit may have dropped it.
                    stream = self._load_processor(name, previous_clock)
                    if idle_result := stream.advance_processing_time(now, feed_time):
                        yield iter([idle_result])
                    if results := poll_stream(stream):
                        yield results

        iterators, idle_results = [], []
        for stream in self.iterate_loaded():
            if idle_result := stream.advance_processing_time(now, feed_time):
                idle_results.append(idle_result._replace(has_more=True))
            if results := poll_stream(stream):
                iterators.append(results)
        if idle_results:
            yield from (*idle_results[:-1], idle_results[-1]._replace(has_more=False))
        yield from run_iterators(iterate_due_streams())

    def pin_stream(
        self,
        stream: StreamProcessor,
        results: Iterator[BinCloseResult],
        polled_at: ProcessingTime | None = None,
    ) -> Iterator[BinCloseResult]:
        """Return `results`, and keep `stream` in memory until they have ended."""
        name = stream.metadata.stream
        self._pinned.add(name)
        self._polled_at.pop(name, None)

        def iterate_results() -> Iterator[BinCloseResult]:
            yield from results
            self._pinned.discard(name)
            if polled_at:
                self._polled_at[name] = polled_at

        return iterate_results()

    def take_changes(self) -> Iterator[tuple[str, str, bytes | None]]:
        """Yield the blobs that changed in unloaded streams. They precede those of `loaded`."""
        self._unload_streams(len(self.loaded))
        unsaved_blobs, self._unsaved_blobs = self._unsaved_blobs, {}
        for name, blobs in unsaved_blobs.items():
            yield from ((name, *change) for change in blobs.items())
        if self._saved_idle_clock != self._idle_clock:
            self._saved_idle_clock = self._idle_clock
            for name, unloaded in self._unloaded.items():
                is_due = _count_idle_time(self.metadata[name], unloaded, self._idle_clock)
                if is_due or name in unsaved_blobs:
                    yield name, "head", self.metadata[name].to_blob()

    def _get_feed_time(self, now: ProcessingTime) -> int:
        """Return the UTC time of the latest sale. It matters only if the source is caught up."""
        latest_sale_times = (
            metadata.watermarks.watermark.max_time - metadata.get_utc_shift(now.local_offset_us)
            for metadata in (self.metadata.values() if now.caught_up_duration_us else ())
        )
        return max(latest_sale_times, default=MIN_TIME)

    def _list_due_streams(self, now: ProcessingTime) -> list[str]:
        clock = self._idle_clock + now.caught_up_duration_us
        return [
            name
            for name, unloaded in self._unloaded.items()
            if unloaded.condition.is_met(clock - unloaded.start_clock, now)
        ]

    def _load_processor(self, name: str, idle_clock: int) -> StreamProcessor:
        """Restore the stream `name`, with its idle time counted up to `idle_clock`."""
        metadata, unloaded = self.metadata[name], self._unloaded[name]
        assert self._load_stream is not None
        blobs = {**self._load_stream(name), **self._unsaved_blobs.get(name, {})}
        processor = self.add_stream(metadata, {k: v for k, v in blobs.items() if v is not None})
        del self._unloaded[name]
        processor.is_metadata_changed |= _count_idle_time(metadata, unloaded, idle_clock)
        processor.is_metadata_changed |= name in self._unsaved_blobs
        processor.idle_detector.live_sales = unloaded.live_sales
        processor.stockouts.partitions.pending_deadlines = unloaded.check_deadlines
        if idle_clock > unloaded.start_clock:
            unloaded.live_sales.record_caught_up(metadata.watermarks.watermark.max_time)
        return processor

    def _unload_streams(self, candidate_count: int) -> None:
        """Unload the streams over `MAX_LOADED_STREAMS` among the first `candidate_count`."""
        if self._load_stream is None or len(self.loaded) <= MAX_LOADED_STREAMS:
            return
        for name in list(islice(self.loaded, candidate_count)):
            if len(self.loaded) <= MAX_LOADED_STREAMS:
                return
            is_in_use = name in self._pinned or self._is_resident(name)
            if is_in_use or not self._try_unload(self.loaded[name]):
                self.loaded.move_to_end(name)

    def _try_unload(self, stream: StreamProcessor) -> bool:
        metadata, name = stream.metadata, stream.metadata.stream
        last_window = metadata.recent.last_window or {"baskets": 0}
        is_large = (
            last_window["baskets"] + metadata.progress.open_entry_count >= MAX_UNLOADED_BASKETS
        )
        if is_large or stream.sample.rejections or stream.unmatched_times:
            return False
        metadata.pending_work = snapshot.describe_pending_work(stream, needs_silence_time=True)
        check_deadlines = stream.stockouts.partitions.pending_deadlines
        wait_starts = [time for _, time in metadata.watermarks.pending_deadlines + check_deadlines]
        polled_at, clock = self._polled_at.get(name), self._idle_clock
        condition = self._scheduler.compute_condition(metadata, polled_at, wait_starts)
        if polled_at and condition.is_met(0, polled_at):
            return False  # Every poll would load it again.
        if changes := dict(snapshot.take_changed_blobs(stream)):
            self._unsaved_blobs.setdefault(name, {}).update(changes)
        self._removed_late_count += self.loaded.pop(name).late_count
        self._polled_at.pop(name, None)
        live_sales, self.has_unloaded_streams = stream.idle_detector.live_sales, True
        self._unloaded[name] = _UnloadedStream(condition, clock, clock, live_sales, check_deadlines)
        return True


def _count_idle_time(metadata: StreamMetadata, unloaded: _UnloadedStream, clock: int) -> bool:
    """Add the idle time up to `clock` to `metadata`. Return whether it is due to be saved."""
    duration, unloaded.counted_clock = clock - unloaded.counted_clock, clock
    return metadata.tick_origin is None and metadata.watermarks.add_idle_time(duration)
