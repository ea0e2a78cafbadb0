"""The `RollupGroup` of a consumer group: other members' stores and rollups, read from the state."""

import time
from collections.abc import Callable, Collection, Mapping

from msgspec.structs import replace
from sqlalchemy import Connection

from streamminer.engine.blob_codec import decode_blob
from streamminer.engine.rollups.records import (
    INDEX_BLOB,
    STATUS_BLOB,
    GroupState,
    MemberIndex,
    RollupStatus,
)
from streamminer.model.settings import Settings
from streamminer.model.settings.time import SECOND, parse_duration
from streamminer.runtime.lifecycle import Lifecycle
from streamminer.state import rollups
from streamminer.state.backends.base import StateBackend
from streamminer.state.rollups import BlobKey, PartitionProgress
from streamminer.windowing.sale_batch import MAX_TIME
from streamminer.windowing.watermark import MIN_TIME

_REFRESH_INTERVAL_SECONDS = 0.5
_MIN_ABANDONED_SECONDS = 300.0
"""A partition that no member commits for this long, and for `stores.max_delay`, is not awaited."""
_MAX_JOIN_SECONDS = 10.0
"""How long after a partition's first lease the other members may take to lease theirs."""
_UNLEASED_PARTITION = -1
"""Stands for the partitions that members of a new group may be about to lease."""


class StoredRollupGroup:
    """Reads only the blobs whose version has changed. `acquire_stream` is as in `RollupGroup`."""

    def __init__(
        self,
        settings: Settings,
        backend: StateBackend,
        lifecycle: Lifecycle,
        acquire_stream: Callable[[str, str | None], bool],
    ) -> None:
        self._backend, self._lifecycle, self._acquire_stream = backend, lifecycle, acquire_stream
        idle_seconds = parse_duration(settings.time.idle, "time.idle") / SECOND
        self._join_seconds = min(idle_seconds, _MAX_JOIN_SECONDS)
        max_delay = parse_duration(settings.stores.max_delay, "stores.max_delay")
        self._abandoned_seconds = max(max_delay / SECOND, _MIN_ABANDONED_SECONDS)
        self._state = GroupState()
        self._next_refresh_time = 0.0
        self._records: dict[BlobKey, tuple[int, MemberIndex | RollupStatus]] = {}
        """The version and the value of each blob."""
        self._commit_times: dict[int, tuple[int | None, float]] = {}
        """By partition, its latest checkpoint's id and when this process first read that."""

    def read_state(self, *, is_final: bool) -> GroupState:
        if is_final or time.monotonic() >= self._next_refresh_time:
            state = self._lifecycle.read_with_retry(self._backend, self._read_state, is_final)
            self._next_refresh_time = time.monotonic() + _REFRESH_INTERVAL_SECONDS
            if state != self._state:
                self._state = state
        return self._state

    def acquire_stream(self, stream: str, local_member: str | None) -> bool:
        return self._acquire_stream(stream, local_member)

    def load_blobs(self, keys: Collection[BlobKey]) -> Mapping[BlobKey, bytes]:
        backend = self._backend
        return self._lifecycle.read_with_retry(backend, rollups.read_blobs_by_key, backend, keys)

    def _read_state(self, connection: Connection, is_final: bool) -> GroupState:
        progress = rollups.read_partition_progress(connection)
        versions = rollups.list_blob_versions(connection, (INDEX_BLOB, STATUS_BLOB))
        records = {
            key: record
            for key, record in self._records.items()
            if key in versions and record[0] == versions[key][0]
        }
        stale_keys = versions.keys() - records.keys()
        for key, data in rollups.read_blobs_by_key(connection, self._backend, stale_keys).items():
            is_index = key[1] == INDEX_BLOB
            value = decode_blob(data, MemberIndex) if is_index else decode_blob(data, RollupStatus)
            records[key] = versions[key][0], value
        self._records, abandoned = records, self._find_abandoned_partitions(progress)
        indexes, statuses = {}, {}
        for key, (_, value) in records.items():
            if isinstance(value, RollupStatus):
                statuses[key[0]] = value
            else:
                is_abandoned = versions[key][1] in abandoned
                indexes[key[0]] = replace(value, ready_until=MAX_TIME) if is_abandoned else value
        read_until = {
            partition: MIN_TIME if row.read_until is None else row.read_until
            for partition, row in progress.items()
            if partition not in abandoned
        }
        newest_time = max((row.created_at for row in progress.values()), default=0.0)
        if not is_final and time.time() < newest_time + self._join_seconds:
            read_until[_UNLEASED_PARTITION] = MIN_TIME
        return GroupState(indexes, statuses, read_until)

    def _find_abandoned_partitions(self, progress: Mapping[int, PartitionProgress]) -> set[int]:
        """Return those that no longer exist, or whose owner is stuck without losing its lease."""
        now = time.monotonic()
        for partition, row in progress.items():
            known = self._commit_times.get(partition)
            if known is None or known[0] != row.checkpoint_id:
                self._commit_times[partition] = row.checkpoint_id, now
        return {p for p in progress if now - self._commit_times[p][1] > self._abandoned_seconds}
