"""The partition that owns each stream, and the records deferred until a stream is transferred."""

from collections.abc import Collection, Mapping, Sequence
from itertools import batched
from typing import Any, NamedTuple

import msgspec
from sqlalchemy import ColumnElement, Connection, Row, delete, func, select

from streamminer.model.source_records import SourceRecord
from streamminer.model.stored_names import use_stored_names
from streamminer.state.schema import deferred_records, hash_name, partitions, streams
from streamminer.state.sql import MAX_PARAMETER_COUNT, allocate_numbers, create_insert, upsert_rows

_PAGE_SIZE = 10_000
_RECORD_COLUMNS = ("partition", "offset", "timestamp_us", "key", "value", "headers")
"""The columns of `deferred_records` for the fields of a `SourceRecord`, in order."""


class RoutingHistory(
    msgspec.Struct, omit_defaults=True, rename=use_stored_names("routing_history")
):
    """What a group has observed of how a stream's records are partitioned."""

    key_hash: int | None = None
    """The hash of the records' key, or 0 if they have none."""
    latest_sale_time: int | None = None
    assigned_at: float = 0.0
    transfer_times: list[float] = msgspec.field(default_factory=list)
    """The wall times of recent transfers that no added partition explains."""


class StreamAssignment(NamedTuple):
    """The partition whose lease holder mines a stream."""

    partition: int
    history: RoutingHistory


class DeferredRecord(NamedTuple):
    """A record of `stream` that arrived in a partition which does not own that stream."""

    stream: str
    record: SourceRecord


class DeferredQueue(NamedTuple):
    """The deferred records of `stream` in `partition`."""

    stream: str
    partition: int
    assignment: StreamAssignment


def list_assignments(
    connection: Connection, owner_partitions: Collection[int] | None = None
) -> dict[str, StreamAssignment]:
    """Return the assignments of the streams of `owner_partitions`, or of all streams."""
    query = select(streams)
    if owner_partitions is not None:
        query = query.where(streams.c.owner_partition.in_(owner_partitions))
    return {row.name: _decode_assignment(row) for row in connection.execute(query)}


def insert_missing_assignments(
    connection: Connection, proposals: Mapping[str, StreamAssignment]
) -> dict[str, StreamAssignment]:
    """Store the `proposals` of unassigned streams, and return each stream's stored assignment."""
    statement = create_insert(connection, streams).on_conflict_do_nothing()
    connection.execute(statement, _encode_assignments(proposals))
    return {
        row.name: _decode_assignment(row)
        for keys in batched(map(hash_name, proposals), MAX_PARAMETER_COUNT, strict=False)
        for row in connection.execute(select(streams).where(streams.c.stream.in_(keys)))
    }


def write_assignments(connection: Connection, assignments: Mapping[str, StreamAssignment]) -> None:
    upsert_rows(connection, streams, _encode_assignments(assignments))


def defer_records(connection: Connection, records: Sequence[DeferredRecord]) -> None:
    if records:
        numbers = allocate_numbers(connection, "records", len(records))
        rows = [
            dict(zip(_RECORD_COLUMNS, record, strict=True), number=number, stream=hash_name(stream))
            for number, (stream, record) in zip(numbers, records, strict=True)
        ]
        connection.execute(deferred_records.insert(), rows)


def list_deferred_queues(connection: Connection) -> list[DeferredQueue]:
    """Return every queue, the one with the oldest record first."""
    columns = deferred_records.c
    queues = select(columns.stream, columns.partition, func.min(columns.number).label("oldest"))
    queue_table = queues.group_by(columns.stream, columns.partition).subquery()
    query = select(streams, queue_table.c.partition)
    query = query.join(queue_table, queue_table.c.stream == streams.c.stream)
    rows = connection.execute(query.order_by(queue_table.c.oldest))
    return [DeferredQueue(row.name, row.partition, _decode_assignment(row)) for row in rows]


def read_deferred_records(
    connection: Connection, stream: str, partition: int
) -> list[SourceRecord]:
    """Return the first page of the queue of `stream` in `partition`."""
    query = select(*deferred_records.c[_RECORD_COLUMNS]).where(_match_queue(stream, partition))
    rows = connection.execute(query.order_by(deferred_records.c.number).limit(_PAGE_SIZE))
    return [SourceRecord(*row) for row in rows]


def delete_deferred_records(
    connection: Connection, stream: str, partition: int, record_count: int
) -> None:
    """Delete the first `record_count` records of the queue of `stream` in `partition`."""
    number = deferred_records.c.number
    oldest = select(number).where(_match_queue(stream, partition)).order_by(number)
    connection.execute(delete(deferred_records).where(number.in_(oldest.limit(record_count))))


def read_last_partition_time(connection: Connection) -> float:
    """Return the wall time at which the newest partition was first leased."""
    return connection.scalar(select(func.max(partitions.c.created_at))) or 0.0


def _match_queue(stream: str, partition: int) -> ColumnElement[bool]:
    columns = deferred_records.c
    return (columns.stream == hash_name(stream)) & (columns.partition == partition)


def _decode_assignment(row: Row[Any]) -> StreamAssignment:
    history = msgspec.json.decode(row.routing_history, type=RoutingHistory)
    return StreamAssignment(row.owner_partition, history)


def _encode_assignments(assignments: Mapping[str, StreamAssignment]) -> list[dict[str, Any]]:
    rows: list[dict[str, Any]] = [
        {
            "stream": hash_name(stream),
            "name": stream,
            "owner_partition": partition,
            "routing_history": msgspec.json.encode(history),
        }
        for stream, (partition, history) in assignments.items()
    ]
    return sorted(rows, key=lambda row: row["stream"])  # One lock order prevents deadlocks.
