"""Partition leases, and the one transaction that commits a checkpoint."""

import os
import secrets
import socket
import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, NamedTuple

from sqlalchemy import Connection, Select, bindparam, delete, func, select

from streamminer.model.settings import Settings
from streamminer.model.sink import Delivery
from streamminer.model.source import Gap, Position
from streamminer.state import (
    assignments,
    blobs,
    dead_letters,
    evicted_ranges,
    outbox,
    rollups,
    schema,
)
from streamminer.state.assignments import DeferredRecord, StreamAssignment
from streamminer.state.backends.base import StateBackend
from streamminer.state.dead_letters import ReplayResult
from streamminer.state.join_store import JoinChanges, write_join_changes
from streamminer.state.records import DeadLetter
from streamminer.state.schema import gaps, members, partitions
from streamminer.state.sql import (
    allocate_numbers,
    create_insert,
    lock_counters,
    read_last_event_number,
    read_meta,
    upsert_rows,
    write_meta,
)

MAX_STORED_GAPS = 1_000


class PartitionFencedError(Exception):
    """Another process has acquired the lease of a partition."""


class PartitionLease(NamedTuple):
    """The right to commit for a partition, valid while the stored epoch equals `epoch`."""

    epoch: int
    position: Position | None


@dataclass
class Checkpoint:
    """All changes since the last commit. Each, except `meta`, belongs to one partition."""

    assignments: dict[str, StreamAssignment] = field(default_factory=dict)
    """Includes every stream that has an entry in `blobs` or `transfers`."""
    blobs: list[tuple[str, str, bytes | None]] = field(default_factory=list)
    positions: dict[int, Position] = field(default_factory=dict)
    event_groups: list[outbox.EventGroup] = field(default_factory=list)
    dead_letters: list[DeadLetter] = field(default_factory=list)
    replay_results: list[ReplayResult] = field(default_factory=list)
    restored_ranges: list[evicted_ranges.EvictedRange] = field(default_factory=list)
    """Evicted dead letters that are in `dead_letters` again."""
    gaps: list[Gap] = field(default_factory=list)
    deferred_records: list[DeferredRecord] = field(default_factory=list)
    processed_deferrals: list[tuple[str, int, int]] = field(default_factory=list)
    """The (stream, partition, record count) of deferred records that have been processed."""
    transfers: dict[str, int] = field(default_factory=dict)
    """The new partition of each stream that changes its owner."""
    join_changes: JoinChanges = field(default_factory=JoinChanges)
    read_until: dict[int, int] = field(default_factory=dict)
    """By partition, the progress that rollups wait for."""
    meta: dict[str, bytes] = field(default_factory=dict)
    id: int = field(default_factory=lambda: secrets.randbits(53), compare=False)

    def exclude_partitions(self, lost: Collection[int]) -> Checkpoint:
        """Return a copy without the changes that belong to the `lost` partitions."""

        def keep_owned(changes: list[Any]) -> list[Any]:
            return [change for change in changes if change.partition not in lost]

        owned = {s: a for s, a in self.assignments.items() if a.partition not in lost}
        return replace(
            self,
            assignments=owned,
            blobs=[blob for blob in self.blobs if blob[0] in owned],
            positions={p: position for p, position in self.positions.items() if p not in lost},
            read_until={p: time for p, time in self.read_until.items() if p not in lost},
            event_groups=keep_owned(self.event_groups),
            dead_letters=keep_owned(self.dead_letters),
            replay_results=keep_owned(self.replay_results),
            restored_ranges=keep_owned(self.restored_ranges),
            gaps=keep_owned(self.gaps),
            deferred_records=[d for d in self.deferred_records if d.record.partition not in lost],
            processed_deferrals=[d for d in self.processed_deferrals if d[1] not in lost],
            transfers={s: target for s, target in self.transfers.items() if s in owned},
            join_changes=self.join_changes.exclude_partitions(lost),
        )


class CommitResult(NamedTuple):
    """`checkpoint` holds what was stored, which excludes the `lost_partitions`."""

    checkpoint: Checkpoint
    lost_partitions: set[int]
    last_event_number: int
    evicted_count: int = 0


class CheckpointStore:
    """The writes of a process that owns the whole state. Each may be retried on `Unavailable`."""

    _MEMBER_RETENTION_SECONDS: ClassVar[float] = 0
    """How long a process stays listed after its last heartbeat."""

    def __init__(self, backend: StateBackend, settings: Settings) -> None:
        self.backend = backend
        self._member_name = f"{socket.gethostname()}:{os.getpid()}"
        self._settings = settings.service
        self._started_at = time.time()
        with backend.begin_read() as connection:
            self.meta = read_meta(connection)
        self.state_id = self.meta[schema.STATE_ID_KEY].decode()

    def acquire_leases(
        self,
        requested: Collection[int],
        epochs: Mapping[int, int],
        subscribers: Sequence[outbox.SubscriberKey],
    ) -> tuple[dict[int, PartitionLease], set[str]]:
        """Start a new epoch in each `requested` partition whose epoch is not that in `epochs`.

        No former owner can commit afterwards, so later reads are final. Returns the new leases,
        and the labels of removed subscribers that have a backlog.
        """
        leases, orphan_labels = {}, set()
        with self.backend.begin_write() as connection:
            insert_partition = create_insert(connection, partitions).on_conflict_do_nothing()
            for partition in sorted(requested):
                new_row = {"partition": partition, "epoch": 0, "member": ""}
                connection.execute(insert_partition.values(**new_row, created_at=time.time()))
                is_match = partitions.c.partition == partition
                row = connection.execute(select(partitions).where(is_match).with_for_update()).one()
                if row.epoch == epochs.get(partition):
                    continue
                lease = {"epoch": row.epoch + 1, "member": self._member_name}
                connection.execute(partitions.update().where(is_match).values(lease))
                position = None if row.offset is None else Position(row.offset, row.log_fingerprint)
                leases[partition] = PartitionLease(row.epoch + 1, position)
                orphan_labels.update(
                    outbox.register_subscribers(connection, partition, subscribers)
                )
        return leases, orphan_labels

    def commit(self, checkpoint: Checkpoint, epochs: Mapping[int, int]) -> CommitResult:
        """Store `checkpoint` atomically, except for partitions whose lease in `epochs` is lost."""
        with self.backend.begin_write() as connection:
            # 1. Lock the partitions, so that another acquisition is wholly before or after this.
            query = select(partitions).where(partitions.c.partition.in_(epochs))
            rows = connection.execute(query.order_by("partition").with_for_update()).all()
            owned = {row.partition for row in rows if row.epoch == epochs[row.partition]}
            if lost := set(epochs) - owned:
                checkpoint = self._handle_lost_leases(checkpoint, lost)
            # 2. An earlier attempt may have committed, with only its response lost.
            if any(row.checkpoint_id == checkpoint.id for row in rows):
                return CommitResult(checkpoint, lost, read_last_event_number(connection))
            update_owned = partitions.update().where(partitions.c.partition.in_(owned))
            connection.execute(update_owned.values(checkpoint_id=checkpoint.id))
            # 3. Write the streams, and the offsets up to which they have been processed.
            transferred = {
                stream: checkpoint.assignments[stream]._replace(partition=partition)
                for stream, partition in checkpoint.transfers.items()
            }
            assignments.write_assignments(connection, checkpoint.assignments | transferred)
            blobs.write_blobs(connection, checkpoint.blobs, checkpoint.id)
            write_join_changes(connection, checkpoint.join_changes, time.time_ns() // 1000)
            rollups.delete_open_alerts(connection, checkpoint.blobs)
            rollups.write_read_until(connection, checkpoint.read_until)
            _write_positions(connection, checkpoint.positions)
            for deferral in checkpoint.processed_deferrals:
                assignments.delete_deferred_records(connection, *deferral)
            dead_letters.apply_replay_results(connection, checkpoint.replay_results)
            # 4. Write the numbered and shared rows last, since their locks block other members.
            outbox.append_events(connection, checkpoint.event_groups)
            evicted_ranges.remove_ranges(connection, checkpoint.restored_ranges)
            _write_gaps(connection, checkpoint.gaps)
            evicted_count = dead_letters.add_dead_letters(
                connection, checkpoint.dead_letters, self._settings.dead_letters
            )
            assignments.defer_records(connection, checkpoint.deferred_records)
            if checkpoint.event_groups:
                outbox.prune_events(connection, self._settings.history)
            write_meta(connection, checkpoint.meta)
            return CommitResult(checkpoint, lost, read_last_event_number(connection), evicted_count)

    def list_partitions(self) -> list[int]:
        with self.backend.begin_read() as connection:
            return list(connection.scalars(select(partitions.c.partition)))

    def has_committed_offset(self) -> bool:
        with self.backend.begin_read() as connection:
            return _has_committed_offset(connection)

    def delete_dead_letters(self, topic: str, unread_partitions: Collection[int]) -> None:
        """Delete the dead letters of partitions that will be read from their start."""
        columns = schema.dead_letters.c
        with self.backend.begin_write() as connection:
            is_match = columns.partition.in_(unread_partitions) & (columns.topic == topic)
            connection.execute(delete(schema.dead_letters).where(is_match))
            for partition in unread_partitions:
                evicted_ranges.truncate_partition(connection, partition, 0)

    def read_blobs(
        self, stream: str, epochs: Mapping[int, int], name: str | None = None
    ) -> dict[str, bytes]:
        """Return blobs of `stream`. Raise `PartitionFencedError` if a lease in `epochs` is lost."""
        with self.backend.begin_read() as connection:
            if epochs and find_owned_partitions(connection, epochs) != epochs.keys():
                raise PartitionFencedError
            return blobs.read_blobs(self.backend, connection, stream, name)

    def read_open_alerts(self, connection: Connection, outboxes: Collection[int]) -> list[Delivery]:
        """Return the `alert.raised` of each open alert that the owner of `outboxes` refreshes."""
        rows = connection.execute(self.select_open_alerts(outboxes))
        return [outbox.decode_delivery(self.state_id, row) for row in rows]

    def write_heartbeat(
        self, end_offsets: Mapping[int, int], last_error: str | None, is_running: bool
    ) -> None:
        """Record that this process is alive, and the end offset of each of its partitions."""
        now = time.time()
        with self.backend.begin_write() as connection:
            if end_offsets:
                statement = partitions.update().where(
                    partitions.c.partition == bindparam("target"),
                    partitions.c.member == self._member_name,
                )
                rows = [{"target": p, "end_offset": end_offsets[p]} for p in sorted(end_offsets)]
                connection.execute(statement, rows)
            member = {
                "name": self._member_name,
                "started_at": self._started_at,
                "last_heartbeat": now,
                "is_running": is_running,
                "last_error": last_error,
            }
            upsert_rows(connection, members, [member])
            is_expired = members.c.last_heartbeat < now - self._MEMBER_RETENTION_SECONDS
            connection.execute(delete(members).where(is_expired))

    def _handle_lost_leases(self, checkpoint: Checkpoint, lost: set[int]) -> Checkpoint:
        raise self.backend.create_in_use_error()

    def select_open_alerts(self, outboxes: Collection[int]) -> Select[Any]:
        return select(*outbox.get_delivery_columns(schema.alerts)).order_by(schema.alerts.c.number)


class GroupCheckpointStore(CheckpointStore):
    """The writes of one member of a consumer group, whose leases a rebalance may end."""

    _MEMBER_RETENTION_SECONDS = 3_600

    def agree_on_schema(
        self, key: str, settings_hash: bytes, proposal: bytes | None
    ) -> bytes | None:
        """Return the message schema under `key`, which becomes `proposal` if there is none yet.

        Until an offset is committed, a schema proposed under another `settings_hash` is ignored.
        """
        backend = self.backend
        with backend.begin_read() if proposal is None else backend.begin_write() as connection:
            if proposal is not None:
                lock_counters(connection)
            meta = read_meta(connection)
            is_valid = meta.get(schema.MESSAGE_SCHEMA_SETTINGS_KEY) == settings_hash
            stored_schema = meta.get(key, b"null")
            if stored_schema != b"null" and (is_valid or _has_committed_offset(connection)):
                return stored_schema
            if proposal is not None:
                write_meta(connection, {key: proposal})
                write_meta(connection, {schema.MESSAGE_SCHEMA_SETTINGS_KEY: settings_hash})
            return proposal

    def _handle_lost_leases(self, checkpoint: Checkpoint, lost: set[int]) -> Checkpoint:
        return checkpoint.exclude_partitions(lost)

    def select_open_alerts(self, outboxes: Collection[int]) -> Select[Any]:
        streams = schema.streams.c
        owned_streams = select(streams.stream).where(streams.owner_partition.in_(outboxes))
        query = super().select_open_alerts(outboxes)
        return query.where(schema.alerts.c.stream.in_(owned_streams))


def find_owned_partitions(
    connection: Connection, epochs: Mapping[int, int], lock: bool = False
) -> set[int]:
    """Return the partitions whose stored epoch is still the one in `epochs`.

    With `lock`, no other process can acquire them until the transaction ends.
    """
    query = select(partitions.c.partition, partitions.c.epoch)
    if lock:
        query = query.where(partitions.c.partition.in_(epochs)).order_by("partition")
        query = query.with_for_update()
    rows = connection.execute(query)
    return {partition for partition, epoch in rows if epochs.get(partition) == epoch}


def _has_committed_offset(connection: Connection) -> bool:
    return connection.scalar(select(func.max(partitions.c.offset))) is not None


def _write_positions(connection: Connection, positions: Mapping[int, Position]) -> None:
    if positions:
        rows = [
            {"target": partition, "offset": position.offset, "log_fingerprint": position.witness}
            for partition, position in positions.items()
        ]
        is_match = partitions.c.partition == bindparam("target")
        connection.execute(partitions.update().where(is_match), rows)


def _write_gaps(connection: Connection, new_gaps: Sequence[Gap]) -> None:
    if not new_gaps:
        return
    numbers = allocate_numbers(connection, "records", len(new_gaps))
    rows = [
        gap._asdict() | {"number": number, "created_at": time.time()}
        for number, gap in zip(numbers, new_gaps, strict=True)
    ]
    connection.execute(gaps.insert(), rows)
    newest = select(gaps.c.number).order_by(gaps.c.number.desc()).limit(MAX_STORED_GAPS)
    oldest_retained = select(func.min(newest.subquery().c.number)).scalar_subquery()
    connection.execute(delete(gaps).where(gaps.c.number < oldest_retained))
    for gap in new_gaps:
        if gap.cause != "retention":
            evicted_ranges.truncate_partition(connection, gap.partition, gap.resumed)
