"""Which partitions and streams a process owns, and the standalone case, in which it owns all."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from typing import ClassVar

from streamminer.engine.rollups.records import RollupGroup
from streamminer.model.batch import Batch
from streamminer.model.settings import Settings
from streamminer.model.source import Messages
from streamminer.runtime.delivery.dispatcher import Dispatcher, log_orphans
from streamminer.runtime.lifecycle import Lifecycle
from streamminer.state import assignments
from streamminer.state.assignments import DeferredQueue, RoutingHistory, StreamAssignment
from streamminer.state.store import CheckpointStore, PartitionLease


class Assignment(ABC):
    """The strategy for ownership: `StandaloneAssignment` or `GroupAssignment`.

    The poller thread calls `acquire_leases` and `revoke_partitions`. The processing thread calls
    all other methods.
    """

    IDLE_CHECKPOINT_INTERVAL_SECONDS: ClassVar[float]
    """The time between checkpoints while only the watermarks move."""
    COMMITS_EMPTY_CHECKPOINTS: ClassVar[bool]
    """Whether to commit with no changes, which is how a process detects a lost lease."""

    def __init__(
        self, store: CheckpointStore, dispatcher: Dispatcher, lifecycle: Lifecycle
    ) -> None:
        self.epochs: dict[int, int] = {}
        """The lease epoch of each partition whose streams are in the engine."""
        self._store = store
        self._dispatcher = dispatcher
        self._lifecycle = lifecycle

    def acquire_leases(
        self, partitions: Collection[int], epochs: Mapping[int, int]
    ) -> dict[int, PartitionLease]:
        """Lease `partitions` and deliver their outboxes. A valid lease in `epochs` is kept."""
        with self._dispatcher.lock:
            leases, orphan_labels = self._lifecycle.call_with_retry(
                lambda: self._store.acquire_leases(partitions, epochs, self._dispatcher.subscribers)
            )
            current_epochs = {p: leases[p].epoch if p in leases else epochs[p] for p in partitions}
            self._dispatcher.add_outboxes(current_epochs)
        log_orphans(orphan_labels)
        return leases

    def list_deferred_queues(self) -> list[DeferredQueue]:
        """Return the queues that involve an owned partition. No deferral may be uncommitted."""
        return [
            queue
            for queue in self._read_deferred_queues()
            if self.epochs.keys() & {queue.partition, queue.assignment.partition}
        ]

    def _read_deferred_queues(self) -> list[DeferredQueue]:
        backend = self._store.backend
        return self._lifecycle.read_with_retry(backend, assignments.list_deferred_queues)

    @abstractmethod
    def acquire_initial_leases(self) -> dict[int, PartitionLease]:
        """Lease the partitions that are owned before the source assigns any."""

    @abstractmethod
    def revoke_partitions(self, partitions: Collection[int]) -> None:
        """Handle the source's revocation of `partitions`."""

    @abstractmethod
    def add_leases(self, leases: Mapping[int, PartitionLease]) -> Collection[str]:
        """Add `leases` to `epochs`. Return the streams that the engine must restore."""

    @abstractmethod
    def remove_streams(self, lost: Collection[int], transferred: Collection[str]) -> list[str]:
        """Remove and return the streams of `lost` partitions, and the `transferred` streams."""

    @abstractmethod
    def get_outbox(self, partition: int) -> int:
        """Return the outbox for events about `partition`."""

    @abstractmethod
    def get_stream_assignment(
        self, stream: str, source_partitions: Collection[int]
    ) -> StreamAssignment:
        """Return the assignment for `stream`, whose records were in `source_partitions`."""

    @abstractmethod
    def get_fencing_epochs(self, stream: str) -> Mapping[int, int]:
        """Return the leases that must be valid for a read of the blobs of `stream`."""

    @abstractmethod
    def is_reading_all_partitions(self, polled_partitions: Collection[int]) -> bool:
        """Return whether idle time may count, which it must not during a rebalance."""

    def create_rollup_group(self, settings: Settings) -> RollupGroup | None:
        """Return the engine's access to other processes' streams, if there are any."""
        return None

    def find_misrouted_records(
        self, messages: Messages, batch: Batch, is_new: bool
    ) -> dict[int, tuple[str, int]]:
        """Return the stream and its owner partition for each message that must be deferred."""
        return {}

    def request_transfer(self, queue: DeferredQueue, read_to: Mapping[int, int]) -> bool:
        """Return whether `queue` waits for its stream, and start that transfer if possible."""
        return False

    def has_pending_transfers(self) -> bool:
        return False

    def take_transfers(self) -> dict[str, int]:
        """Return the new partition of each stream whose transfer is not yet in a checkpoint."""
        return {}

    def accept_stream(self, queue: DeferredQueue) -> bool:
        """Accept the transferred stream of `queue`. Return whether the engine must restore it."""
        return False

    def check_deferred_records(  # noqa: B027
        self, queue: DeferredQueue, messages: Messages, batch: Batch, is_first_page: bool
    ) -> None:
        """Raise `InputError` if `messages` show that the topic is not keyed by stream."""

    def remove_deferred_queue(self, queue: DeferredQueue) -> None:  # noqa: B027
        """Record that `queue` is empty."""


class StandaloneAssignment(Assignment):
    """One process owns every partition and every stream, however the topic is keyed."""

    IDLE_CHECKPOINT_INTERVAL_SECONDS = 10.0
    COMMITS_EMPTY_CHECKPOINTS = False

    def acquire_initial_leases(self) -> dict[int, PartitionLease]:
        stored_partitions = self._lifecycle.call_with_retry(self._store.list_partitions)
        return self.acquire_leases({0, *stored_partitions}, {})

    def revoke_partitions(self, partitions: Collection[int]) -> None:
        """No other process can acquire them, so their outboxes are still delivered."""

    def add_leases(self, leases: Mapping[int, PartitionLease]) -> Collection[str]:
        is_first_call = not self.epochs
        self.epochs |= {partition: lease.epoch for partition, lease in leases.items()}
        if not is_first_call:
            return ()
        return self._lifecycle.read_with_retry(self._store.backend, assignments.list_assignments)

    def remove_streams(self, lost: Collection[int], transferred: Collection[str]) -> list[str]:
        return []

    def get_outbox(self, partition: int) -> int:
        return 0

    def get_stream_assignment(
        self, stream: str, source_partitions: Collection[int]
    ) -> StreamAssignment:
        """The assignment is stored so that a group can continue from this state."""
        return StreamAssignment(max(source_partitions, default=0), RoutingHistory())

    def get_fencing_epochs(self, stream: str) -> Mapping[int, int]:
        return {}

    def is_reading_all_partitions(self, polled_partitions: Collection[int]) -> bool:
        return True
