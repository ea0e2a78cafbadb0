"""Collects the changes since the last commit, and decides when to commit them as a checkpoint."""

import time
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import partial

import msgspec
from msgspec.structs import replace

from streamminer.engine import BinCloseResult, Engine
from streamminer.engine.engine import RESTART_BLOBS
from streamminer.engine.rollups.thin_stores import describe_thin_stores
from streamminer.mining.cancellation import CancellationToken
from streamminer.model.events import Event
from streamminer.model.source import Gap, Position
from streamminer.runtime.assignment import Assignment
from streamminer.runtime.configuration import Configuration
from streamminer.runtime.lifecycle import Lifecycle
from streamminer.runtime.logging import log, log_dead_letters
from streamminer.runtime.metrics import Metrics
from streamminer.state.assignments import DeferredQueue, DeferredRecord
from streamminer.state.blobs import read_named_blobs
from streamminer.state.dead_letters import ReplayResult
from streamminer.state.evicted_ranges import EvictedRange
from streamminer.state.join_store import JoinChanges
from streamminer.state.outbox import EventGroup
from streamminer.state.records import DeadLetter
from streamminer.state.sql import read_last_event_number
from streamminer.state.store import Checkpoint, CheckpointStore, CommitResult, PartitionLease
from streamminer.windowing.cancellations import describe_unmatched

_MIN_INTERVAL_SECONDS, _MAX_INTERVAL_SECONDS = 0.25, 10.0
_MAX_PENDING_EVENTS = 20_000

type CommitListener = Callable[[CommitResult, Mapping[int, int]], None]
"""Receives the result of each commit, and the former epoch of each lost partition."""


class CheckpointManager:
    """Owns the engine and the pending checkpoint, so that the two are always committed together."""

    def __init__(
        self,
        get_configuration: Callable[[], Configuration],
        store: CheckpointStore,
        assignment: Assignment,
        lifecycle: Lifecycle,
        metrics: Metrics,
        cancellation: CancellationToken,
    ) -> None:
        self.configuration = get_configuration()
        """That of `engine`, and of the decoders."""
        # Blobs have no reader if the state is in memory and there is no dashboard.
        has_dashboard = self.configuration.settings.web.listen is not None
        self._stores_blobs = store.backend.is_durable or has_dashboard
        self._get_configuration = get_configuration
        self._cancellation = cancellation
        self.last_event_number = 0
        self._store = store
        self._assignment = assignment
        self._lifecycle = lifecycle
        self._metrics = metrics
        self._listeners: list[CommitListener] = []
        self._pending = Checkpoint()
        self._pending_event_count = 0
        self._stored_meta = dict(store.meta)
        self._reported_late_count = 0
        self._has_logged_eviction = self._has_judged_stores = self._has_logged_unloading = False
        self._last_commit_time = time.monotonic()
        self._interval = _MIN_INTERVAL_SECONDS
        self.engine = self._create_engine()

    @property
    def is_due(self) -> bool:
        """Whether to commit now. Commits then take at most about a tenth of the time."""
        is_full = self._pending_event_count >= _MAX_PENDING_EVENTS
        return is_full or time.monotonic() - self._last_commit_time >= self._interval

    @property
    def join_changes(self) -> JoinChanges:
        """The join's part of the pending checkpoint. Each commit replaces it."""
        return self._pending.join_changes

    def add_listener(self, listener: CommitListener) -> None:
        self._listeners.append(listener)

    def restore_partitions(self, leases: Mapping[int, PartitionLease]) -> None:
        """Load the streams of the newly leased partitions into the engine."""
        self.last_event_number = self._lifecycle.read_with_retry(
            self._store.backend, read_last_event_number
        )
        self._restore_streams(self._assignment.add_leases(leases))

    def restore_stream(self, stream: str) -> None:
        if blobs := self._read_blobs(stream):
            self.engine.restore_stream(stream, blobs)

    def adopt_configuration(self) -> None:
        """After a reload, commit and restore the streams into a new engine, as a restart would."""
        if (configuration := self._get_configuration()) is self.configuration:
            return
        self._stores_blobs = True  # An engine that has stored nothing yet stores everything now.
        self.commit()
        streams = list(self.engine.stream_names)
        self.configuration, self._reported_late_count = configuration, 0
        self.engine = self._create_engine()
        self._restore_streams(streams)

    def set_positions(self, positions: Mapping[int, Position]) -> None:
        self._pending.positions = dict(positions)

    def set_meta(self, name: str, value: bytes) -> None:
        if self._stored_meta.get(name) != value:
            self._stored_meta[name] = self._pending.meta[name] = value

    def add_events(self, partition: int, events: Sequence[Event], backfill: bool = False) -> None:
        outbox = self._assignment.get_outbox(partition)
        self._pending.event_groups.append(EventGroup(outbox, events, backfill))
        self._pending_event_count += len(events)

    def add_gap(self, gap: Gap) -> None:
        self._pending.gaps.append(gap)

    def add_dead_letters(
        self, dead_letters: Iterable[DeadLetter], restored_from: Iterable[EvictedRange] = ()
    ) -> None:
        self._pending.dead_letters += dead_letters
        self._pending.restored_ranges += restored_from

    def add_replay_results(self, results: Iterable[ReplayResult]) -> None:
        self._pending.replay_results += results

    def defer_records(self, records: Iterable[DeferredRecord]) -> None:
        self._pending.deferred_records += records

    def remove_deferred_records(self, queue: DeferredQueue, record_count: int) -> None:
        self._pending.processed_deferrals.append((queue.stream, queue.partition, record_count))

    def process_closed_bins(self, results: Iterable[BinCloseResult]) -> None:
        """Consume `results` from the engine, committing when due, until the run stops."""
        start_time, bin_count = time.perf_counter(), 0
        for result in results:
            bin_count += any(event.kind == "window.closed" for event in result.events)
            self._metrics.budget_overruns.inc(result.is_over_budget)
            if result.events:
                partition = self._assignment.get_stream_assignment(result.stream, ()).partition
                self.add_events(partition, result.events, result.is_backfill)
            if result.has_more:
                continue
            elapsed_seconds = time.perf_counter() - start_time
            for _ in range(bin_count):
                self._metrics.search_seconds.observe(elapsed_seconds / bin_count)
            self._lifecycle.record_progress()
            if self._lifecycle.is_stopping:
                return
            if self.is_due and self.commit():
                return  # `results` iterates over dropped streams. The next call continues.
            start_time, bin_count = time.perf_counter(), 0

    def commit_if_due(self, is_caught_up: bool) -> None:
        """Commit at once if events or deferrals wait, and otherwise at the adaptive interval."""
        pending, idle_seconds = self._pending, time.monotonic() - self._last_commit_time
        is_urgent = pending.deferred_records or (pending.event_groups and is_caught_up)
        has_changes = pending.positions or pending.event_groups or pending.dead_letters
        is_idle_due = idle_seconds > self._assignment.IDLE_CHECKPOINT_INTERVAL_SECONDS
        if is_urgent or (has_changes and self.is_due) or is_idle_due:
            self.commit()

    def commit(self) -> bool:
        """Store the pending checkpoint, retrying in an outage. Return whether leases were lost."""
        start_time, assignment = time.monotonic(), self._assignment
        checkpoint = self._complete_checkpoint()
        if checkpoint == Checkpoint() and not assignment.COMMITS_EMPTY_CHECKPOINTS:
            self._last_commit_time = start_time
            return False
        result = self._lifecycle.call_with_retry(
            lambda: self._store.commit(checkpoint, assignment.epochs)
        )
        self._pending, self._pending_event_count = Checkpoint(), 0
        self._last_commit_time = time.monotonic()
        duration = self._last_commit_time - start_time
        self._interval = min(max(_MIN_INTERVAL_SECONDS, 10 * duration), _MAX_INTERVAL_SECONDS)
        self.last_event_number = result.last_event_number
        lost_epochs = {p: assignment.epochs.pop(p) for p in result.lost_partitions}
        if lost_epochs or checkpoint.transfers:
            for stream in assignment.remove_streams(lost_epochs, checkpoint.transfers):
                self.engine.drop_stream(stream)
        self._report_commit(result, duration)
        for listener in self._listeners:
            listener(result, lost_epochs)
        return bool(lost_epochs)

    def _create_engine(self) -> Engine:
        configuration = self.configuration
        return Engine(
            configuration.settings,
            self._load_blob if self._stores_blobs else None,
            self._cancellation,
            load_stream=self._read_blobs,
            is_persistent=self._store.backend.is_durable,
            retail_calendar=configuration.retail_calendar,
            rollup_tables=configuration.rollup_tables,
            rollup_group=self._assignment.create_rollup_group(configuration.settings),
        )

    def _complete_checkpoint(self) -> Checkpoint:
        """Add the changes that the engine and the assignment hold to the pending checkpoint."""
        checkpoint = self._pending
        self._collect_sample_rejections()
        self._report_unmatched_cancellations()
        checkpoint.transfers |= self._assignment.take_transfers()
        if self._stores_blobs:
            checkpoint.blobs = list(self.engine.take_changes())
            read_until = self.engine.take_read_until()
            checkpoint.read_until = {
                p: read_until[p] for p in read_until.keys() & self._assignment.epochs
            }
        for stream in {blob[0] for blob in checkpoint.blobs} | checkpoint.transfers.keys():
            source_partitions = self.engine.get_partitions(stream)
            checkpoint.assignments[stream] = self._assignment.get_stream_assignment(
                stream, source_partitions
            )
        return checkpoint

    def _collect_sample_rejections(self) -> None:
        """Store the records that a stream's sample has rejected, in the commit that drops them."""
        dead_letters: dict[bytes, DeadLetter] = {}
        for serialized, cause, _, is_partial in self.engine.take_deferred_rejections():
            if serialized not in dead_letters:
                template = msgspec.msgpack.decode(serialized, type=DeadLetter)
                dead_letters[serialized] = replace(
                    template, created_at=time.time(), cause=cause, is_partial=is_partial
                )
        if dead_letters:
            self.add_dead_letters(dead_letters.values())
            log_dead_letters(list(dead_letters.values()))

    def _report_unmatched_cancellations(self) -> None:
        if unmatched := self.engine.take_unmatched_cancellations():
            count, (stream, sale_time) = len(unmatched), unmatched[0]
            self._metrics.record_unmatched_cancellations(count)
            log.warning(
                f"{describe_unmatched(count)} The first is in stream {stream!r}, at {sale_time}.",
                extra={"unmatched_cancellations": count},
            )

    def _report_commit(self, result: CommitResult, duration: float) -> None:
        self._metrics.record_commit(result.checkpoint, duration)
        late_count = self.engine.late_count
        self._metrics.late_baskets.inc(max(0, late_count - self._reported_late_count))
        self._reported_late_count = late_count
        self._metrics.streams.set(len(self.engine.stream_names))
        if not self._has_judged_stores and (basket_counts := self.engine.list_basket_counts()):
            self._has_judged_stores = True
            if advice := describe_thin_stores(basket_counts, self.engine.settings):
                log.info(advice)
        if self.engine.has_unloaded_streams and not self._has_logged_unloading:
            self._has_logged_unloading = True
            log.warning(
                f"There are {len(self.engine.stream_names):,} streams, many with few baskets. "
                "Each is mined as a store of its own. If fields.stream names a customer or a "
                "receipt, set it to the store, and start a new state."
            )
        if result.evicted_count and not self._has_logged_eviction:
            self._has_logged_eviction = True
            log.warning(
                "The dead letters have reached the limit service.dead_letters, so the oldest are "
                "evicted. `streamminer dead-letters replay` reads those from the topic, for as "
                "long as it retains them."
            )

    def _restore_streams(self, streams: Collection[str]) -> None:
        # These reads need no fencing: loading a stream has it, and so does every commit.
        blobs = self._lifecycle.read_with_retry(
            self._store.backend,
            partial(read_named_blobs, self._store.backend),
            streams,
            RESTART_BLOBS,
        )
        self.engine.restore_streams(blobs)

    def _read_blobs(self, stream: str, name: str | None = None) -> dict[str, bytes]:
        self._lifecycle.record_progress()
        epochs = self._assignment.get_fencing_epochs(stream)
        return self._lifecycle.call_with_retry(lambda: self._store.read_blobs(stream, epochs, name))

    def _load_blob(self, stream: str, name: str) -> bytes:
        if (data := self._read_blobs(stream, name).get(name)) is None:
            cause = f"blob {name!r} of stream {stream!r} is missing"
            raise self._store.backend.create_corruption_error(cause)
        return data
