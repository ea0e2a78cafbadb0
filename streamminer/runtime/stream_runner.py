"""The processing loop for topics or a pipe: poll, process, close due bins, checkpoint."""

import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import partial

import numpy as np

from streamminer.engine import ProcessingTime
from streamminer.model.errors import InputError
from streamminer.model.source import Owner, Position, Source
from streamminer.model.source_records import build_messages, take_messages
from streamminer.runtime.assignment import Assignment
from streamminer.runtime.checkpoint import CheckpointManager
from streamminer.runtime.circuit_breaker import DecodeCircuitBreaker
from streamminer.runtime.dead_letter_replay import DeadLetterReplayer
from streamminer.runtime.lifecycle import Lifecycle
from streamminer.runtime.logging import log
from streamminer.runtime.pipeline import Pipeline
from streamminer.runtime.poller import PollBatch, Poller
from streamminer.state.assignments import DeferredQueue, read_deferred_records
from streamminer.state.store import CheckpointStore, CommitResult, PartitionLease

_IDLE_TIMEOUT_SECONDS = 0.5
_PERIODIC_TASK_INTERVAL_SECONDS = 1.0


class StreamRunner:
    """Consumes a feed for one group membership. After `PartitionFencedError`, create another."""

    def __init__(
        self,
        store: CheckpointStore,
        assignment: Assignment,
        checkpoints: CheckpointManager,
        circuit_breaker: DecodeCircuitBreaker,
        pipeline: Pipeline,
        replayer: DeadLetterReplayer,
        lifecycle: Lifecycle,
    ) -> None:
        self.poller: Poller | None = None
        self._store = store
        self._assignment = assignment
        self._checkpoints = checkpoints
        self._circuit_breaker = circuit_breaker
        self._pipeline = pipeline
        self._replayer = replayer
        self._lifecycle = lifecycle
        self._committed_positions: dict[int, Position] = {}
        self._processed_positions: dict[int, Position] = {}
        self._read_to: Mapping[int, int] = {}
        self._next_task_time = 0.0
        self._has_pending_tasks = False
        checkpoints.add_listener(self._handle_commit)

    def consume_topic(
        self,
        open_source: Callable[[Owner], Source],
        *,
        is_replayable: bool,
        until_end: bool,
        flush: bool,
    ) -> None:
        """Run until stopped or, with `until_end`, until the end offsets. Then commit.

        `is_replayable` is False for a pipe. `flush` closes the open bins at the end.
        """
        checkpoints, lifecycle = self._checkpoints, self._lifecycle
        leases = self._assignment.acquire_initial_leases()
        self.poller = Poller(
            open_source,
            self._assignment,
            lifecycle,
            leases,
            until_end,
            self._pipeline.prefetch_messages,
        )
        self._add_partitions(leases)
        while not lifecycle.is_stopping:
            entry = self.poller.take_next(_IDLE_TIMEOUT_SECONDS)
            lifecycle.record_progress()
            checkpoints.adopt_configuration()
            if isinstance(entry, dict):
                self._add_partitions(entry)
            elif (
                entry and not lifecycle.is_stopping and self._process_poll(entry, until_end, flush)
            ):
                now = self._get_processing_time()
                checkpoints.process_closed_bins(checkpoints.engine.finish_input(now, flush))
                break
        if not is_replayable:
            self._pipeline.flush_samples()
        checkpoints.commit()

    def discount_dead_letters(self, end_offsets: Mapping[int, int]) -> Mapping[int, int]:
        """Return `end_offsets` less the stored dead letters whose offsets are not committed.

        Until the first sale no offset is committed, and those messages are not lag.
        """
        if not self._circuit_breaker.is_armed or self._circuit_breaker.has_buffered_failures:
            return end_offsets
        processed, committed, start = (
            self._processed_positions,
            self._committed_positions,
            Position(0),
        )
        return {
            partition: end
            - max(
                0, processed.get(partition, start).offset - committed.get(partition, start).offset
            )
            for partition, end in end_offsets.items()
        }

    def compute_lag(self, end_offsets: Mapping[int, int]) -> dict[int, int]:
        """Return the number of uncommitted offsets before each of `end_offsets`."""
        return {
            partition: max(0, end - self._committed_positions.get(partition, Position(0)).offset)
            for partition, end in end_offsets.items()
        }

    def close(self, timeout: float) -> None:
        if self.poller:
            self.poller.close(timeout)
        self._pipeline.close()

    def _add_partitions(self, leases: Mapping[int, PartitionLease]) -> None:
        """Handle the assigning half of a rebalance. `_handle_commit` has the other half."""
        if not leases:
            return
        if self._assignment.epochs.keys() & leases.keys():
            self._checkpoints.commit()  # It detects the ended lease and drops the stale streams.
        self._checkpoints.restore_partitions(leases)
        positions = {p: lease.position for p, lease in leases.items() if lease.position}
        self._committed_positions |= positions
        unread_partitions = defaultdict[str, list[int]](list)
        for partition in leases.keys() - positions.keys():
            if self._pipeline.topics.names:
                unread_partitions[self._pipeline.topics.get_topic(partition)].append(partition)
        for arguments in unread_partitions.items():
            self._lifecycle.call_with_retry(partial(self._store.delete_dead_letters, *arguments))
        self._run_periodic_tasks()

    def _process_poll(self, batch: PollBatch, until_end: bool, flush: bool) -> bool:
        """Return whether the run has reached its end."""
        poll, owned, pipeline = batch.last_poll, self._assignment.epochs.keys(), self._pipeline
        self._lifecycle.is_consuming = poll.at_end or bool(poll.positions)
        messages = batch.merge_messages()
        if batch.positions.keys() - owned:
            is_owned = np.isin(messages.partition, list(owned))
            messages = take_messages(messages, np.flatnonzero(is_owned))
        for gap in batch.gaps:
            if gap.partition in owned:
                topic = pipeline.topics.get_topic(gap.partition)
                pipeline.get_processor(topic).report_gap(topic, gap)
        is_at_end = until_end and poll.at_end and poll.positions.keys() <= owned
        pipeline.add_messages(messages, poll.lag, is_at_end)
        # Buffered messages are not yet read, and their offsets must not be committed.
        self._processed_positions |= {
            p: v for p, v in batch.positions.items() if p in owned and not pipeline.is_sampling(p)
        }
        self._read_to = {
            p: self._read_to.get(p, 0) if pipeline.is_sampling(p) else wall_time
            for p, wall_time in poll.read_to.items()
            if p in owned
        }
        try:
            released = self._circuit_breaker.check_failure_limit(batch.is_caught_up, is_at_end)
        except InputError:
            self._close_due_bins()
            self._checkpoints.commit()
            raise
        if released:
            pipeline.get_processor(released[-1].topic).store_dead_letters(released)
        for _ in pipeline.release_sales(self._read_to, is_at_end, flush):
            self._close_due_bins()
            self._checkpoints.commit()
        is_at_end &= poll.positions.keys() <= owned and not self._lifecycle.is_stopping
        is_reading_all = self._assignment.is_reading_all_partitions(self._read_to)
        counts_idle = is_reading_all and not pipeline.is_holding_sales
        self._close_due_bins(batch.caught_up_seconds if counts_idle else 0.0)
        self._checkpoints.commit_if_due(batch.is_caught_up)
        if is_at_end or time.monotonic() >= self._next_task_time:
            self._run_periodic_tasks()
        if is_at_end and self._has_pending_tasks:
            time.sleep(0.1)
        return is_at_end and not self._has_pending_tasks

    def _close_due_bins(self, idle_seconds: float = 0.0) -> None:
        positions = self._circuit_breaker.filter_positions(self._processed_positions)
        committed = self._committed_positions
        self._checkpoints.set_positions(
            {p: v for p, v in positions.items() if v != committed.get(p)}
        )
        now = self._get_processing_time(idle_seconds)
        self._checkpoints.process_closed_bins(self._checkpoints.engine.close_due_bins(now))

    def _run_periodic_tasks(self) -> None:
        """Transfer streams, process deferred records, and replay requested dead letters."""
        self._has_pending_tasks = False
        for queue in self._assignment.list_deferred_queues():
            if self._assignment.request_transfer(queue, self._read_to):
                self._has_pending_tasks = True
                continue
            if self._assignment.accept_stream(queue):
                self._checkpoints.restore_stream(queue.stream)
            self._process_deferred_queue(queue)
        if self._assignment.has_pending_transfers():
            self._checkpoints.commit()
        if self._replayer.replay_page(self._committed_positions):
            self._checkpoints.commit()
            self._has_pending_tasks = True
        delay = 0.0 if self._has_pending_tasks else _PERIODIC_TASK_INTERVAL_SECONDS
        self._next_task_time = time.monotonic() + delay

    def _process_deferred_queue(self, queue: DeferredQueue) -> None:
        topic = self._pipeline.topics.get_topic(queue.partition)
        processor, is_first_page = self._pipeline.get_processor(topic), True
        while queue.partition in self._assignment.epochs and not self._lifecycle.is_stopping:
            records = self._lifecycle.read_with_retry(
                self._store.backend, read_deferred_records, queue.stream, queue.partition
            )
            if not records:
                self._assignment.remove_deferred_queue(queue)
                return
            messages = build_messages(topic, records)
            read_result = processor.decode_messages(messages)
            self._assignment.check_deferred_records(
                queue, messages, read_result.batch, is_first_page
            )
            dead_letters = processor.add_to_engine(messages, read_result)
            processor.store_dead_letters(list(dead_letters.values()))
            self._checkpoints.remove_deferred_records(queue, len(records))
            self._close_due_bins()
            self._checkpoints.commit()
            is_first_page = False

    def _handle_commit(self, result: CommitResult, lost_epochs: Mapping[int, int]) -> None:
        self._committed_positions |= result.checkpoint.positions
        if lost_epochs:
            lost = sorted(lost_epochs)
            for partition in lost:
                self._committed_positions.pop(partition, None)
                self._processed_positions.pop(partition, None)
            self._circuit_breaker.discard_partitions(lost)
            self._pipeline.discard_partitions(lost)
            log.info(f"Released partitions {lost}", extra={"partitions": lost})
        if self.poller:
            self.poller.record_commit(result.checkpoint.positions, lost_epochs)

    def _get_processing_time(self, idle_seconds: float = 0.0) -> ProcessingTime:
        return ProcessingTime.from_timestamp(time.time())._replace(
            caught_up_times=self._pipeline.get_caught_up_times(self._read_to),
            caught_up_duration_us=round(idle_seconds * 1e6),
        )
