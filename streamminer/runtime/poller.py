"""The thread that polls the source, with back-pressure.

Polling is separate from processing, so that no search or commit can exceed the poll interval.
"""

import threading
import time
from collections import deque
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field

from streamminer.model.packed_bytes import pack_bytes
from streamminer.model.source import Gap, Messages, Owner, Poll, Position, Source
from streamminer.model.source_records import concat_messages
from streamminer.runtime.assignment import Assignment
from streamminer.runtime.lifecycle import Lifecycle
from streamminer.state.store import PartitionLease

MAX_BUFFERED_MESSAGES = 100_000
MAX_BUFFERED_BYTES = 32 << 20
"""Beyond either limit, the poller fetches nothing and only keeps its group membership alive."""
_MAX_POLL_SIZE = 10_000
_POLL_TIMEOUT_SECONDS = 0.1
_LINGER_SECONDS = 1.0
"""How long a backlog is accumulated into one batch, unless the buffer fills sooner."""
_MAX_READ_DELAY_SECONDS = 5.0
"""A source that is at most this far behind counts as caught up."""
_MAX_IDLE_STEP_SECONDS = 10.0
"""A longer time between two batches means that this process was paused."""


@dataclass
class PollBatch:
    """Consecutive polls, merged."""

    last_poll: Poll
    parts: list[Messages] = field(default_factory=list)
    positions: dict[int, Position] = field(default_factory=dict)
    gaps: list[Gap] = field(default_factory=list)
    caught_up_seconds: float = 0.0
    """The time for which the source was caught up, which advances idle watermarks."""
    message_count: int = 0
    byte_count: int = 0

    @property
    def is_caught_up(self) -> bool:
        return not self.last_poll.trouble and not any(self.last_poll.lag.values())

    def merge_messages(self) -> Messages:
        """Return the messages of all polls. A second call returns the same object."""
        if self.parts:
            self.parts = [concat_messages(self.parts)]
        return self.parts[0] if self.parts else self.last_poll.messages


class Poller:
    """The source's `Owner`: its rebalance listener. It queues leases and polls in their order.

    A revoked partition is not dropped at once, since only a new epoch in the state ends a lease.
    A partition that a rebalance assigns back is therefore not restored again.

    `prefetch` gets the messages of a batch that has filled the buffer, before `take_next` returns
    it. It must not block.
    """

    def __init__(
        self,
        open_source: Callable[[Owner], Source],
        assignment: Assignment,
        lifecycle: Lifecycle,
        leases: Mapping[int, PartitionLease],
        until_end: bool,
        prefetch: Callable[[Messages], None] = lambda messages: None,
    ) -> None:
        self._prefetch = prefetch
        self.end_offsets: dict[int, int] = {}
        self.last_poll_time = time.monotonic()
        self._open_source = open_source
        self._assignment = assignment
        self._lifecycle = lifecycle
        self._until_end = until_end
        self._epochs: dict[int, int] = {}
        self._fetch_positions: dict[int, Position] = {}
        self._record_leases(leases)
        self._assigned_partitions: set[int] = set()
        self._positions_to_commit: dict[int, Position] = {}
        self._queue: deque[PollBatch | dict[int, PartitionLease]] = deque()
        self._condition = threading.Condition()
        self._was_caught_up = False
        self._must_rejoin = False
        self._is_closed = False
        self._source = open_source(self)
        self._thread = threading.Thread(target=self._run_poll_loop, name="poller", daemon=True)
        self._thread.start()

    def assigned(self, partitions: Collection[int]) -> Mapping[int, Position]:
        leases = self._assignment.acquire_leases(partitions, self._epochs)
        self._record_leases(leases)
        with self._condition:
            self._assigned_partitions.update(partitions)
            if leases:
                self._queue.append(leases)
        return {p: self._fetch_positions[p] for p in partitions if p in self._fetch_positions}

    def revoked(self, partitions: Collection[int]) -> None:
        with self._condition:
            self._assigned_partitions.difference_update(partitions)
        self._assignment.revoke_partitions(partitions)

    def record_commit(
        self, positions: Mapping[int, Position], lost_epochs: Mapping[int, int]
    ) -> None:
        """Forward committed `positions` to the source, and rejoin if a current lease was lost."""
        with self._condition:
            self._positions_to_commit.update(positions)
            # If the group assigns a partition here and the state does not, one of its two owners
            # was frozen. Rejoining the group decides which.
            self._must_rejoin |= any(
                partition in self._assigned_partitions and self._epochs[partition] == epoch
                for partition, epoch in lost_epochs.items()
            )

    def take_next(self, timeout: float) -> PollBatch | dict[int, PartitionLease] | None:
        """Return new leases or messages: at once when caught up, in large batches otherwise."""
        with self._condition:
            self._condition.wait_for(self._is_ready, timeout)
            if self._queue and not self._is_ready() and self._count_buffered_messages():
                self._condition.wait_for(self._is_ready, _LINGER_SECONDS)
            self._condition.notify_all()
            return self._queue.popleft() if self._queue else None

    def close(self, timeout: float) -> None:
        with self._condition:
            self._is_closed = True
            self._condition.notify_all()
        self._thread.join(timeout)

    def _record_leases(self, leases: Mapping[int, PartitionLease]) -> None:
        for partition, lease in leases.items():
            self._epochs[partition] = lease.epoch
            self._fetch_positions.pop(partition, None)
            if lease.position:
                self._fetch_positions[partition] = lease.position

    def _iterate_batches(self) -> Iterator[PollBatch]:
        return (entry for entry in self._queue if isinstance(entry, PollBatch))

    def _count_buffered_messages(self) -> int:
        return sum(batch.message_count for batch in self._iterate_batches())

    def _is_full(self) -> bool:
        byte_count = sum(batch.byte_count for batch in self._iterate_batches())
        return (
            byte_count >= MAX_BUFFERED_BYTES
            or self._count_buffered_messages() >= MAX_BUFFERED_MESSAGES
        )

    def _is_ready(self) -> bool:
        if self._lifecycle.is_stopping or len(self._queue) > 1 or self._is_full():
            return True
        first = self._queue[0] if self._queue else None
        if isinstance(first, PollBatch):
            is_final = first.last_poll.at_end and self._until_end
            return is_final or bool(first.gaps) or (first.message_count > 0 and first.is_caught_up)
        return first is not None

    def _run_poll_loop(self) -> None:
        try:
            while not self._is_closed:
                self._poll_once()
            if self._positions_to_commit:
                self._source.commit(self._positions_to_commit)
        except BaseException as error:
            if not self._lifecycle.is_stopping:
                self._lifecycle.record_failure(error)
        finally:
            self._source.close()

    def _poll_once(self) -> None:
        with self._condition:
            self._condition.wait_for(
                lambda: self._is_closed or not self._is_full(), 2 * _POLL_TIMEOUT_SECONDS
            )
            capacity = MAX_BUFFERED_MESSAGES - self._count_buffered_messages()
            limit = 0 if self._is_full() else min(_MAX_POLL_SIZE, capacity)
            positions, self._positions_to_commit = self._positions_to_commit, {}
            must_rejoin, self._must_rejoin = self._must_rejoin, False
        if positions:
            self._source.commit(positions)
        if must_rejoin:
            self.revoked(list(self._assigned_partitions))
            self._source.close()
            self._source = self._open_source(self)
        self._enqueue_poll(self._source.poll(_POLL_TIMEOUT_SECONDS if limit else 0.0, limit))

    def _enqueue_poll(self, poll: Poll) -> None:
        now = time.monotonic()
        poll_interval, self.last_poll_time = now - self.last_poll_time, now
        self._lifecycle.source_health.update_health(poll.trouble)
        self._fetch_positions.update(poll.positions)
        self.end_offsets = {
            partition: position.offset + poll.lag.get(partition, 0)
            for partition, position in poll.positions.items()
        }
        read_delay = time.time() - min(poll.read_to.values(), default=0) / 1e6
        is_caught_up = not poll.trouble and read_delay < _MAX_READ_DELAY_SECONDS
        messages = poll.messages
        byte_count = pack_bytes(messages.keys).byte_count + pack_bytes(messages.values).byte_count
        with self._condition:
            batch = self._queue[-1] if self._queue else None
            if not isinstance(batch, PollBatch):
                self._queue.append(batch := PollBatch(poll))
            batch.last_poll = poll
            batch.positions.update(poll.positions)
            batch.gaps += poll.gaps
            if len(messages):
                batch.parts.append(messages)
                batch.message_count += len(messages)
                batch.byte_count += byte_count
                if self._is_full():
                    self._prefetch(batch.merge_messages())
            if is_caught_up and self._was_caught_up and poll_interval < _MAX_READ_DELAY_SECONDS:
                caught_up_seconds = batch.caught_up_seconds + poll_interval
                batch.caught_up_seconds = min(caught_up_seconds, _MAX_IDLE_STEP_SECONDS)
            self._was_caught_up = is_caught_up
            self._condition.notify_all()
