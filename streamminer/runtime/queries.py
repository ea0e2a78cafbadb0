"""The read model of `status` and the dashboard: the whole chain, beside any running service."""

import threading
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import batched, groupby
from typing import Any

import msgspec
from sqlalchemy import Row, Select, func, select

from streamminer.engine.snapshot_reader import StreamSummary, read_summary
from streamminer.model.settings import Settings
from streamminer.model.sink import Delivery
from streamminer.model.topics import TopicIndex, get_partition_number
from streamminer.runtime.backend_factory import create_configured_backend
from streamminer.state import blobs, dead_letters, evicted_ranges, outbox, rejected_events, schema
from streamminer.state.backends.base import StateBackend
from streamminer.state.backup import open_for_reading
from streamminer.state.records import (
    DeadLetter,
    GapStatus,
    MemberStatus,
    PartitionStatus,
    SubscriberStatus,
)
from streamminer.state.rollups import BlobKey, read_blobs_by_key
from streamminer.state.sql import (
    MAX_PARAMETER_COUNT,
    convert_row,
    read_last_event_number,
    read_meta,
)
from streamminer.state.topics import list_topics

_HEARTBEAT_TIMEOUT_SECONDS = 30.0
_METADATA_BLOB = "head"


class StateReader:
    """Thread-safe. Each method raises `Unavailable` while the database is unreachable."""

    def __init__(self, backend: StateBackend) -> None:
        self.location = backend.label
        self._backend = backend
        self._summary_cache: dict[str, tuple[int, StreamSummary]] = {}
        self._summary_lock = threading.Lock()
        self._state_id = self._read_meta()[schema.STATE_ID_KEY].decode()

    def read_settings(self) -> Settings:
        """Return the last run's name, and its settings for time, the miners and the alerts."""
        return msgspec.json.decode(self._read_meta().get(schema.SETTINGS_KEY, b"{}"), type=Settings)

    def read_topic(self) -> str | None:
        """Return the names of the topics that the state has read, separated by commas."""
        return ", ".join(list_topics(self._read_meta())) or None

    def list_streams(self) -> list[str]:
        return sorted(self.read_blob_versions(_METADATA_BLOB))

    def read_blob_versions(self, name: str) -> dict[str, int]:
        """Return, for each stream, a number that changes whenever its blob `name` does."""
        query = _select_stream_blobs(name, schema.blobs.c.version)
        return {row.stream_name: row.version for row in self._fetch_rows(query)}

    def read_blob_by_stream(
        self, name: str, streams: Collection[str] | None = None
    ) -> dict[str, bytes]:
        """Return the blob `name` of each of `streams`, or of every stream."""
        queries = [_select_stream_blobs(name, schema.blobs)]
        if streams is not None:
            chunks = batched(map(schema.hash_name, streams), MAX_PARAMETER_COUNT, strict=False)
            queries = [queries[0].where(schema.blobs.c.stream.in_(keys)) for keys in chunks]
        return {
            row.stream_name: blobs.read_verified_blob(self._backend, row)
            for query in queries
            for row in self._fetch_rows(query)
        }

    def read_stream_blobs(self, stream: str) -> dict[str, bytes]:
        with self._backend.begin_read() as connection:
            return blobs.read_blobs(self._backend, connection, stream)

    def read_blobs_by_key(self, keys: Collection[BlobKey]) -> dict[BlobKey, bytes]:
        with self._backend.begin_read() as connection:
            return read_blobs_by_key(connection, self._backend, keys)

    def read_summaries(self) -> dict[str, StreamSummary]:
        with self._summary_lock:
            cache, versions = self._summary_cache, self.read_blob_versions(_METADATA_BLOB)
            if stale := [s for s in versions if s not in cache or cache[s][0] != versions[s]]:
                settings = self.read_settings()
                for stream, blob in self.read_blob_by_stream(_METADATA_BLOB, stale).items():
                    cache[stream] = versions[stream], read_summary(blob, settings)
            return {stream: cache[stream][1] for stream in sorted(versions)}

    def read_first_event_number(self) -> int:
        """Return the number of the oldest retained event, or of the next if there is none."""
        with self._backend.begin_read() as connection:
            first_number = connection.scalar(select(func.min(schema.events.c.number)))
            return first_number or read_last_event_number(connection) + 1

    def read_last_event_number(self) -> int:
        with self._backend.begin_read() as connection:
            return read_last_event_number(connection)

    def list_events(self, after: int = 0, limit: int = 500) -> list[Delivery]:
        """Return up to `limit` events with a number above `after`, oldest first."""
        number = schema.events.c.number
        query = select(*outbox.get_delivery_columns(schema.events)).where(number > after)
        rows = self._fetch_rows(query.order_by(number).limit(limit))
        return [outbox.decode_delivery(self._state_id, row) for row in rows]

    def list_partitions(self) -> list[PartitionStatus]:
        """Return the partitions of all topics. A state that has only read files has none."""
        columns = schema.partitions.c
        is_polled = columns.offset.is_not(None) | columns.end_offset.is_not(None)
        query = select(schema.partitions).where(is_polled).order_by(columns.partition)
        topics = TopicIndex(list_topics(self._read_meta()) or [""])
        return [
            PartitionStatus(
                topics.get_topic(row.partition),
                get_partition_number(row.partition),
                row.offset,
                max(0, (row.end_offset or 0) - (row.offset or 0)),
                row.member,
                row.epoch,
            )
            for row in self._fetch_rows(query)
        ]

    def list_members(self) -> list[MemberStatus]:
        min_heartbeat_time = time.time() - _HEARTBEAT_TIMEOUT_SECONDS
        return [
            MemberStatus(
                row.name,
                row.started_at,
                row.last_heartbeat,
                row.is_running and row.last_heartbeat > min_heartbeat_time,
                row.last_error,
            )
            for row in self._fetch_rows(
                select(schema.members).order_by(schema.members.c.started_at)
            )
        ]

    def list_subscribers(self) -> list[SubscriberStatus]:
        statuses = []
        with self._backend.begin_read() as connection:
            rows = connection.execute(select(schema.cursors).order_by("subscriber")).all()
            rejected_counts = rejected_events.count_by_subscriber(connection)
            for key, group in groupby(rows, lambda row: row.subscriber):
                cursors = list(group)
                pending_count = outbox.count_pending_events(connection, cursors)
                statuses.append(_merge_cursors(cursors, pending_count, rejected_counts.get(key, 0)))
        return sorted(statuses, key=lambda status: status.url)

    def count_dead_letters(self) -> int:
        with self._backend.begin_read() as connection:
            return dead_letters.count_dead_letters(connection)

    def count_evicted_dead_letters(self) -> int:
        """Return the number of dead letters of which only the offset is stored."""
        with self._backend.begin_read() as connection:
            return evicted_ranges.count_offsets(connection)

    def list_dead_letters(
        self, before: int | None = None, limit: int = 100, preview_size: int = 500
    ) -> list[DeadLetter]:
        """Return the newest below number `before`, with keys and values cut to `preview_size`."""
        table = schema.dead_letters
        columns = [
            func.substr(column, 1, preview_size, type_=column.type).label(column.key)
            if column.key in ("key", "value")
            else column
            for column in table.c
        ]
        query = select(*columns).order_by(table.c.number.desc()).limit(limit)
        query = query if before is None else query.where(table.c.number < before)
        return [dead_letters.decode_dead_letter(row) for row in self._fetch_rows(query)]

    def list_gaps(self, limit: int = 100) -> list[GapStatus]:
        """Return the newest `limit` gaps, newest first."""
        rows = self._fetch_rows(
            select(schema.gaps).order_by(schema.gaps.c.number.desc()).limit(limit)
        )
        gaps = (GapStatus(**convert_row(row, GapStatus.__struct_fields__)) for row in rows)
        return [
            msgspec.structs.replace(g, partition=get_partition_number(g.partition)) for g in gaps
        ]

    def _read_meta(self) -> dict[str, bytes]:
        with self._backend.begin_read() as connection:
            return read_meta(connection)

    def _fetch_rows(self, query: Select[Any]) -> Sequence[Row[Any]]:
        with self._backend.begin_read() as connection:
            return connection.execute(query).all()


@contextmanager
def open_state_reader(settings: Settings) -> Iterator[StateReader]:
    """Read the state that `settings` name, whether or not a service is running on it."""
    with (
        closing(create_configured_backend(settings)) as backend,
        open_for_reading(backend) as current_backend,
    ):
        yield StateReader(current_backend)


def _select_stream_blobs(name: str, columns: Any) -> Select[Any]:
    streams, stream_key = schema.streams, schema.blobs.c.stream
    # This condition changes no result. It makes SQLite use the index instead of a table scan.
    is_indexed = stream_key.in_(select(streams.alias().c.stream))
    query = select(streams.c.name.label("stream_name"), columns).select_from(schema.blobs)
    query = query.join(streams, streams.c.stream == stream_key)
    return query.where(schema.blobs.c.name == name, is_indexed)


def _merge_cursors(
    cursors: Sequence[Row[Any]], pending_count: int, rejected_count: int
) -> SubscriberStatus:
    return SubscriberStatus(
        url=cursors[0].label,
        cursor=min(row.number for row in cursors),
        pending_count=pending_count,
        error=next(filter(None, (row.error for row in cursors)), None),
        failing_since=min(filter(None, (row.failing_since for row in cursors)), default=None),
        delivered_at=max(filter(None, (row.delivered_at for row in cursors)), default=None),
        is_disabled=any(row.is_disabled for row in cursors),
        rejected_count=rejected_count,
    )
