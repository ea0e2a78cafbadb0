"""Decides when every record that belongs with the changes read so far has been read too."""

import msgspec

from streamminer.model.settings.time import SECOND

SNAPSHOT_TIMEOUT_US = 60 * SECOND
"""A snapshot whose end is in no partition that is read here has ended after this silence."""
_SNAPSHOT_SETTLE_US = SECOND
"""A producer may write a snapshot's last row before earlier rows of other partitions."""


class SnapshotProgress(msgspec.Struct):
    """The latest record timestamps of one table: within a snapshot, and at or after its end."""

    snapshot_timestamp_us: int = -1
    stream_timestamp_us: int = -1

    @property
    def is_running(self) -> bool:
        return self.snapshot_timestamp_us > self.stream_timestamp_us


class ReadBarrier:
    """Opens once both topics have been read to where they ended when the first change was read.

    It stays closed while Debezium writes a snapshot, whose rows come in no order of time. All
    times are wall times in microseconds. `state` is the result of `serialize_state`.
    """

    def __init__(self, state: bytes | None, now_us: int) -> None:
        self._snapshots = msgspec.json.decode(
            state or b"[{}, {}]", type=tuple[SnapshotProgress, SnapshotProgress]
        )
        self._snapshot_deadline = now_us + SNAPSHOT_TIMEOUT_US
        self._required_time = 0

    @property
    def is_snapshot_running(self) -> bool:
        return any(snapshot.is_running for snapshot in self._snapshots)

    def serialize_state(self) -> bytes:
        """Return the running snapshots only, so that the result is constant at other times."""
        return msgspec.json.encode([s if s.is_running else {} for s in self._snapshots])

    def add_changes(self, now_us: int) -> None:
        self._required_time = self._required_time or now_us

    def observe_timestamps(self, is_line: bool, latest: SnapshotProgress, now_us: int) -> None:
        progress = self._snapshots[is_line]
        if progress.is_running or latest.snapshot_timestamp_us >= 0:
            self._required_time = now_us + _SNAPSHOT_SETTLE_US
            self._snapshot_deadline = now_us + SNAPSHOT_TIMEOUT_US
        for name in progress.__struct_fields__:
            setattr(progress, name, max(getattr(progress, name), getattr(latest, name)))

    def try_pass(self, read_to: int) -> bool:
        """Return whether the barrier is open, given that both topics are read up to `read_to`."""
        if read_to > self._snapshot_deadline:
            for progress in self._snapshots:
                progress.snapshot_timestamp_us = -1
        if self.is_snapshot_running or read_to <= self._required_time:
            return False
        self._required_time = 0
        return True
