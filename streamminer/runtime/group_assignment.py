"""Ownership in a consumer group: rebalances, and transfers of streams between partitions.

Each stream is owned by one partition. A record that arrives in another partition is deferred in the
state. The owner reads its partition to the end and transfers the stream, and the new owner
processes the deferred records first.
"""

import time
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from streamminer.engine.rollups.records import RollupGroup
from streamminer.model.arrays import Ints
from streamminer.model.batch import ANY_STREAM, TICK, UNTIMED, Batch
from streamminer.model.errors import InputError
from streamminer.model.settings import Settings
from streamminer.model.settings.time import MINUTE
from streamminer.model.source import Messages
from streamminer.runtime.assignment import Assignment
from streamminer.runtime.delivery.dispatcher import Dispatcher
from streamminer.runtime.lifecycle import Lifecycle
from streamminer.runtime.logging import log
from streamminer.runtime.rollup_group import StoredRollupGroup
from streamminer.state import assignments
from streamminer.state.assignments import DeferredQueue, RoutingHistory, StreamAssignment
from streamminer.state.schema import hash_name
from streamminer.state.store import CheckpointStore, PartitionLease

_MAX_OUT_OF_ORDER_SALES = 20
"""More sales than this from before a stream's latest sale mean that it uses two partitions."""
_METADATA_REFRESH_SECONDS = 600.0
"""How long producers may disagree on the partition count. They refresh it every 300 s."""
_MAX_TRANSFERS_PER_DAY = 3
_TRANSFER_WARNING_SECONDS = 300.0


class PartitionSlice(NamedTuple):
    """The entries of a batch that belong to one stream and one partition."""

    stream: str
    partition: int
    message_indices: Ints
    times: Ints
    key_hash: int


class GroupAssignment(Assignment):
    """A member owns the streams of the partitions that it has leased."""

    IDLE_CHECKPOINT_INTERVAL_SECONDS = 2.0
    COMMITS_EMPTY_CHECKPOINTS = True

    def __init__(
        self, store: CheckpointStore, dispatcher: Dispatcher, lifecycle: Lifecycle, lateness_us: int
    ) -> None:
        super().__init__(store, dispatcher, lifecycle)
        self._out_of_order_tolerance_us = max(15 * MINUTE, lateness_us)
        self._owned_streams: dict[str, StreamAssignment] = {}
        self._transfers: dict[str, int] = {}
        self._queue_keys: set[tuple[str, int]] = set()
        """The (stream, partition) of each queue of deferred records."""
        self._queue_discovery_times: dict[tuple[str, int], float] = {}
        self._overdue_streams: set[str] = set()
        self._assigned_rollups: set[str] = set()

    def acquire_initial_leases(self) -> dict[int, PartitionLease]:
        return self.acquire_leases((), {})

    def revoke_partitions(self, partitions: Collection[int]) -> None:
        """The streams stay in the engine until a commit finds that their lease has ended."""
        self._dispatcher.release_outboxes(partitions)

    def add_leases(self, leases: Mapping[int, PartitionLease]) -> Collection[str]:
        self.epochs |= {partition: lease.epoch for partition, lease in leases.items()}
        new_streams = self._lifecycle.read_with_retry(
            self._store.backend, assignments.list_assignments, list(leases)
        )
        self._owned_streams |= new_streams
        log.info(f"Acquired partitions {sorted(leases)}", extra={"partitions": sorted(leases)})
        return new_streams

    def remove_streams(self, lost: Collection[int], transferred: Collection[str]) -> list[str]:
        removed_streams = [
            stream
            for stream, assignment in self._owned_streams.items()
            if assignment.partition in lost or stream in transferred
        ]
        for stream in removed_streams:
            del self._owned_streams[stream]
        return removed_streams

    def get_outbox(self, partition: int) -> int:
        return partition

    def get_stream_assignment(
        self, stream: str, source_partitions: Collection[int]
    ) -> StreamAssignment:
        return self._owned_streams[stream]

    def get_fencing_epochs(self, stream: str) -> Mapping[int, int]:
        partition = self._owned_streams[stream].partition
        return {partition: self.epochs[partition]}

    def is_reading_all_partitions(self, polled_partitions: Collection[int]) -> bool:
        return self.epochs.keys() == set(polled_partitions)

    def create_rollup_group(self, settings: Settings) -> RollupGroup:
        backend = self._store.backend
        return StoredRollupGroup(settings, backend, self._lifecycle, self._acquire_rollup)

    def _acquire_rollup(self, stream: str, local_member: str | None) -> bool:
        """Assign an unassigned `stream` to the partition of `local_member`. Return if it is owned.

        An assignment to another member's partition holds until `add_leases` gets that partition.
        """
        owned = self._owned_streams
        if stream not in owned and local_member and stream not in self._assigned_rollups:
            history = RoutingHistory(assigned_at=time.time())
            proposal = StreamAssignment(owned[local_member].partition, history)
            assignment = self._store_proposals({stream: proposal})[stream]
            self._assigned_rollups.add(stream)
            if assignment.partition in self.epochs:
                owned[stream] = assignment
        return stream in owned

    def find_misrouted_records(
        self, messages: Messages, batch: Batch, is_new: bool
    ) -> dict[int, tuple[str, int]]:
        """`is_new` messages come directly from the topic, and so show how it is keyed."""
        slices = sorted(_split_batch(messages, batch), key=lambda s: s.times.min(initial=2**62))
        owners = self._resolve_assignments(slices)
        misrouted: dict[int, tuple[str, int]] = {}
        for part in sorted(slices, key=lambda s: s.partition != owners[s.stream].partition):
            stream, owner = part.stream, owners[part.stream]
            is_in_owner_partition = part.partition == owner.partition
            is_behind_queue = is_new and (stream, part.partition) in self._queue_keys
            if is_in_owner_partition and stream in self._owned_streams and not is_behind_queue:
                if is_new:
                    owner.history.key_hash = part.key_hash
                    _update_latest_sale_time(owner.history, part)
                continue
            if is_new and not is_in_owner_partition:
                if not part.key_hash or owner.history.key_hash not in (None, part.key_hash):
                    raise _create_split_stream_error(stream, owner.partition, part.partition)
                self._check_time_overlap(part, owner.history, owner.partition)
            if is_new:
                self._queue_keys.add((stream, part.partition))
            misrouted |= dict.fromkeys(part.message_indices.tolist(), (stream, owner.partition))
        return misrouted

    def request_transfer(self, queue: DeferredQueue, read_to: Mapping[int, int]) -> bool:
        """The transfer starts once the owner has read all that its partition held on discovery."""
        stream, target, source = queue.stream, queue.partition, queue.assignment.partition
        if target == source:
            return False
        now, discovery_time = time.time(), self._queue_discovery_times[stream, target]
        if now - discovery_time > _TRANSFER_WARNING_SECONDS and stream not in self._overdue_streams:
            self._overdue_streams.add(stream)
            log.warning(
                f"Records of the stream {stream} are deferred in partition {target} until "
                f"partition {source} has been read to its end. If that partition was deleted, stop "
                "the group and run one process with --until-end --set service.group=false."
            )
        is_drained = read_to.get(source, 0) > discovery_time * 1e6
        is_blocked = (stream, source) in self._queue_keys or stream in self._transfers
        if source in self.epochs and is_drained and not is_blocked:
            history = self._owned_streams.setdefault(stream, queue.assignment).history
            if history.key_hash is not None and not self._is_partition_added(history):
                history.transfer_times = [t for t in history.transfer_times if now - t < 86_400]
                history.transfer_times.append(now)
                if len(history.transfer_times) > _MAX_TRANSFERS_PER_DAY:
                    raise _create_split_stream_error(stream, source, target)
            self._transfers[stream] = target
            log.info(f"Transferring the stream {stream} from partition {source} to {target}")
        return True

    def has_pending_transfers(self) -> bool:
        return bool(self._transfers)

    def take_transfers(self) -> dict[str, int]:
        transfers, self._transfers = self._transfers, {}
        return transfers

    def accept_stream(self, queue: DeferredQueue) -> bool:
        if queue.partition not in self.epochs or queue.stream in self._owned_streams:
            return False
        self._owned_streams[queue.stream] = queue.assignment
        return True

    def check_deferred_records(
        self, queue: DeferredQueue, messages: Messages, batch: Batch, is_first_page: bool
    ) -> None:
        if unowned_streams := set(batch.streams) - self._owned_streams.keys():
            raise _create_split_stream_error(min(unowned_streams), None, queue.partition)
        history = self._owned_streams[queue.stream].history
        for part in _split_batch(messages, batch):
            if part.stream == queue.stream:
                if is_first_page:
                    self._check_time_overlap(part, history, None)
                _update_latest_sale_time(history, part)

    def remove_deferred_queue(self, queue: DeferredQueue) -> None:
        self._queue_keys.discard((queue.stream, queue.partition))

    def _read_deferred_queues(self) -> list[DeferredQueue]:
        queues, known_times = super()._read_deferred_queues(), self._queue_discovery_times
        self._queue_keys = {(queue.stream, queue.partition) for queue in queues}
        self._queue_discovery_times = {k: known_times.get(k, time.time()) for k in self._queue_keys}
        self._overdue_streams &= {queue.stream for queue in queues}
        return queues

    def _resolve_assignments(self, slices: list[PartitionSlice]) -> dict[str, StreamAssignment]:
        """Return each stream's assignment. A new stream gets the partition of its first slice."""
        owned = self._owned_streams
        resolved = {part.stream: owned[part.stream] for part in slices if part.stream in owned}
        proposals = {
            part.stream: StreamAssignment(
                part.partition, RoutingHistory(part.key_hash, assigned_at=time.time())
            )
            for part in reversed(slices)
            if part.stream not in resolved
        }
        stored = self._store_proposals(proposals) if proposals else {}
        owned |= {s: assignment for s, assignment in stored.items() if assignment == proposals[s]}
        return resolved | stored

    def _store_proposals(
        self, proposals: Mapping[str, StreamAssignment]
    ) -> dict[str, StreamAssignment]:
        def insert_proposals() -> dict[str, StreamAssignment]:
            with self._store.backend.begin_write() as connection:
                return assignments.insert_missing_assignments(connection, proposals)

        return self._lifecycle.call_with_retry(insert_proposals)

    def _check_time_overlap(
        self, part: PartitionSlice, history: RoutingHistory, other_partition: int | None
    ) -> None:
        if history.latest_sale_time is not None:
            is_old = part.times < history.latest_sale_time - self._out_of_order_tolerance_us
            if is_old.sum() > _MAX_OUT_OF_ORDER_SALES:
                raise _create_split_stream_error(part.stream, other_partition, part.partition)

    def _is_partition_added(self, history: RoutingHistory) -> bool:
        """Return whether a recently added partition explains why a stream has moved."""
        added_at = self._lifecycle.read_with_retry(
            self._store.backend, assignments.read_last_partition_time
        )
        return added_at > history.assigned_at and time.time() - added_at < _METADATA_REFRESH_SECONDS


def _update_latest_sale_time(history: RoutingHistory, part: PartitionSlice) -> None:
    """Use the median of the last sales, so that one terminal with a wrong clock has no effect."""
    if len(part.times):
        history.latest_sale_time = int(np.median(part.times[-2 * _MAX_OUT_OF_ORDER_SALES :]))


def _create_split_stream_error(stream: str, first: int | None, second: int) -> InputError:
    partitions = (
        f"{second} and another" if first is None else "{} and {}".format(*sorted((first, second)))
    )
    return InputError(
        f"The stream {stream} keeps arriving in two partitions, {partitions}, and a group mines "
        "each stream in one partition. Key the topic by stream, so that all of a store's messages "
        "have the same key (`streamminer produce --key stream` does), and give every producer the "
        "same partitioner. Or let one process read every partition, with --set service.group=false."
    )


def _split_batch(messages: Messages, batch: Batch) -> Iterator[PartitionSlice]:
    # `batch.streams` lists a stream once for each of its currencies.
    first_indices = {name: index for index, name in reversed(list(enumerate(batch.streams)))}
    canonical_indices = np.array([first_indices[name] for name in batch.streams], np.int64)
    entries = np.flatnonzero(batch.stream != ANY_STREAM)
    slice_ids = canonical_indices[batch.stream[entries]] << 32
    slice_ids |= messages.partition[batch.source_index[entries]]
    order = np.argsort(slice_ids, kind="stable")
    distinct_ids, starts = np.unique(slice_ids[order], return_index=True)
    has_time = ~np.isin(batch.zone, (TICK, UNTIMED))
    entries_by_slice = np.split(entries[order], starts[1:])
    for slice_id, rows in zip(distinct_ids.tolist(), entries_by_slice, strict=False):
        message_indices = batch.source_index[rows]
        key = messages.keys[message_indices[-1]]
        yield PartitionSlice(
            batch.streams[slice_id >> 32],
            slice_id & 0xFFFFFFFF,
            message_indices,
            batch.time[rows[has_time[rows]]],
            hash_name(key) if key else 0,
        )
