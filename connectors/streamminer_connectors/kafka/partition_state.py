"""The read position of one partition, and the detection of truncated or recreated logs."""

import time
from bisect import bisect_left
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from operator import attrgetter, sub
from typing import NamedTuple
from zlib import crc32

from streamminer.model.source import Gap, GapCause, Position
from streamminer_connectors.kafka.metadata import EpochEnd, OffsetRange
from streamminer_connectors.kafka.record_batch import FetchedRecord, RecordBlock

_MAX_END_SAMPLES = 64
TARGET_TIMEOUT_SECONDS = 2.0
"""How long a read to the end waits for a transaction that was open when it started."""
STALL_TIMEOUT_SECONDS = 60.0
"""The time after which any other open transaction is reported."""


@dataclass(slots=True)
class _OpenTransaction:
    offset: int
    first_seen_at: float
    is_reported: bool = False


class EpochSpan(NamedTuple):
    """The leader epoch of the last record read, and the offsets that were read in that epoch."""

    leader_epoch: int = -1
    start: int = 0
    end: int = 0


class LogFingerprint(NamedTuple):
    """Identifies the log that was read. It is stored as `Position.witness`.

    `topic_id` detects a recreated topic. On brokers without topic ids, the `offset` and `checksum`
    of the last record read do. `epoch` locates the offset at which an unclean leader election
    truncated the log (KIP-320).
    """

    topic_id: str = ""
    offset: int = -1
    checksum: int = 0
    epoch: EpochSpan = EpochSpan()

    @staticmethod
    def from_text(text: str) -> LogFingerprint:
        """Parse `str(fingerprint)`. Older states store only the first three fields."""
        if not text:
            return LogFingerprint()
        topic_id, *fields = text.split(":")
        offset, checksum, *epoch = map(int, fields)
        return LogFingerprint(topic_id, offset, checksum, EpochSpan(*epoch))

    def __str__(self) -> str:
        return ":".join(map(str, (self.topic_id, self.offset, self.checksum, *self.epoch)))


def _compute_checksum(record: FetchedRecord) -> int:
    return crc32(record.value or b"", crc32(b"%d %b" % (record.timestamp, record.key or b"")))


class PartitionState:
    """One assigned partition. It does no I/O: the source seeks to the offsets that it returns."""

    def __init__(self, topic: str, partition: int, position: Position, target_offset: int) -> None:
        self.partition = partition
        self.offset = position.offset
        self.target_offset = target_offset
        """The partition's end offset when the source started."""
        self.end_offset = target_offset
        self.read_to = 0
        self.assigned_at = time.monotonic()
        """Metadata from before this time may not cover all that the previous owner read."""
        self.is_positioned = False
        """Whether the current consumer has done its first seek in this partition."""
        self.gaps: list[Gap] = []
        self._description = f"Partition {partition} of {topic}"
        self._fingerprint = LogFingerprint.from_text(position.witness)
        self._has_same_topic_id = False
        self._needs_verification = True
        self._start_offset = 0
        self._known_epoch = -1
        """The latest leader epoch seen, in metadata or on a record."""
        self._open_transaction: _OpenTransaction | None = None
        self._end_samples: deque[tuple[int, int]] = deque()

    @property
    def position(self) -> Position:
        return Position(self.offset, str(self._fingerprint))

    @property
    def is_at_target(self) -> bool:
        return not self._needs_verification and self.offset >= self.target_offset

    def invalidate_position(self) -> None:
        """Require a new seek and verification, because the next consumer may see another log."""
        self.is_positioned, self._needs_verification = False, True

    def get_epoch_query(self, topic_id: str, offset_range: OffsetRange) -> int | None:
        """Return the leader epoch whose end offset is needed, if the leader has changed since."""
        epoch = self._fingerprint.epoch.leader_epoch
        is_same_topic = bool(topic_id) and topic_id == self._fingerprint.topic_id
        has_new_leader = 0 <= epoch < max(offset_range.leader_epoch, self._known_epoch)
        return epoch if is_same_topic and has_new_leader else None

    def observe_epoch(self, leader_epoch: int) -> bool:
        """Return whether a record with `leader_epoch` implies an election since the last seek."""
        has_new_leader = 0 <= self._known_epoch < leader_epoch
        self._known_epoch = max(self._known_epoch, leader_epoch)
        return has_new_leader

    def resolve_fetch_offset(
        self, topic_id: str, offset_range: OffsetRange, epoch_end: EpochEnd | None = None
    ) -> int:
        """Check the position against the log, record any gap, and return the offset to seek to.

        `epoch_end` is the result of the query that `get_epoch_query` returned.
        """
        stored_topic_id = self._fingerprint.topic_id
        self._start_offset, self.end_offset = offset_range.start, offset_range.end
        self._has_same_topic_id = bool(stored_topic_id) and stored_topic_id == topic_id
        self.target_offset = min(self.target_offset, offset_range.end)
        if stored_topic_id and topic_id and not self._has_same_topic_id:
            self._known_epoch = -1
            self._handle_divergence(offset_range.start)
        elif epoch_end and epoch_end.leader_epoch >= 0:
            self._apply_epoch_end(epoch_end)
        self._known_epoch = max(self._known_epoch, offset_range.leader_epoch)
        if max(self.offset, self._fingerprint.offset + 1) > offset_range.end:
            self._handle_divergence(offset_range.end)
        elif self.offset < offset_range.start:
            self._record_gap(
                "retention",
                offset_range.start,
                f"no longer holds offsets {self.offset:,} to {offset_range.start - 1:,}: up to "
                f"{offset_range.start - self.offset:,} messages were deleted before they were "
                "read.",
            )
        self._fingerprint = self._fingerprint._replace(topic_id=topic_id)
        self.is_positioned = True
        self._needs_verification = offset_range.start <= self._fingerprint.offset < offset_range.end
        return self._fingerprint.offset if self._needs_verification else self.offset

    def accept_records(self, records: RecordBlock) -> RecordBlock | None:
        """Return the unread `records`, or None to make the caller seek to `offset`."""
        if self._needs_verification:
            first_record = records[0]
            matches_fingerprint = (
                first_record.offset,
                _compute_checksum(first_record),
            ) == self._fingerprint[1:3]
            self._needs_verification = False
            # Compaction may remove the fingerprinted record, but cannot replace it.
            if not matches_fingerprint and (
                first_record.offset == self._fingerprint.offset or first_record.offset < self.offset
            ):
                self._handle_divergence(first_record.offset)
                return None
            if self._fingerprint.offset >= self.offset:  # A position from within a poll.
                self._fingerprint = LogFingerprint(self._fingerprint.topic_id)
                return None
            if matches_fingerprint:
                self._extend_epoch_span([first_record])  # An old fingerprint has no epoch.
            records = records[matches_fingerprint:]
            if records and records[0].offset < self.offset:
                self._handle_divergence(records[0].offset)
                return None
        if records:
            last_record = records[-1]
            self.offset = last_record.offset + 1
            self._fingerprint = self._fingerprint._replace(
                offset=last_record.offset, checksum=_compute_checksum(last_record)
            )
            self._extend_epoch_span(records)
        return records

    def _extend_epoch_span(self, records: Sequence[FetchedRecord]) -> None:
        last_record, span = records[-1], self._fingerprint.epoch
        if last_record.leader_epoch != span.leader_epoch:
            index = bisect_left(records, last_record.leader_epoch, key=attrgetter("leader_epoch"))
            span = EpochSpan(last_record.leader_epoch, records[index].offset)
        self._fingerprint = self._fingerprint._replace(
            epoch=span._replace(end=last_record.offset + 1)
        )

    def _apply_epoch_end(self, epoch_end: EpochEnd) -> None:
        """Move back to the first offset at which the leader's log may differ from what was read."""
        span, offset = self._fingerprint.epoch, epoch_end.end_offset
        if epoch_end.leader_epoch < span.leader_epoch:  # The leader has no record of that epoch.
            offset = min(offset, span.start)
        if offset >= span.end:
            # The offsets after span.end held only markers and aborted records, of unknown epochs.
            self.offset = min(self.offset, max(offset, self._start_offset))
            return
        if offset < self.offset:
            self._report_truncation(
                offset,
                f"was truncated to offset {offset:,} by a leader election, after it had been read "
                f"up to offset {self.offset:,}. The sales that it lost stay counted.",
            )
        span = EpochSpan(epoch_end.leader_epoch, self.offset, self.offset)
        self._fingerprint = LogFingerprint(self._fingerprint.topic_id, epoch=span)

    def track_transaction(self, now: float, stable_end: int | None) -> str | None:
        """Track the open transaction at `stable_end`. Return a warning once if it blocks reading.

        If it blocks `target_offset` for `TARGET_TIMEOUT_SECONDS`, the target moves to `stable_end`.
        """
        if stable_end is None:
            self._open_transaction = None
            return None
        transaction = self._open_transaction
        if transaction is None or transaction.offset != stable_end:
            transaction = self._open_transaction = _OpenTransaction(stable_end, now)
        timeout = (
            TARGET_TIMEOUT_SECONDS if stable_end < self.target_offset else STALL_TIMEOUT_SECONDS
        )
        if (
            transaction.is_reported
            or self.offset < stable_end
            or now - transaction.first_seen_at < timeout
        ):
            return None
        transaction.is_reported = True
        self.target_offset = min(self.target_offset, stable_end)
        return (
            f"{self._description} has an open transaction at offset {stable_end:,}. Offsets "
            f"{stable_end:,} to {self.end_offset - 1:,} cannot be read until its producer commits "
            "or aborts it."
        )

    def skip_to(self, offset: int) -> None:
        """Advance to `offset`, past compacted records, aborted records and transaction markers."""
        if offset >= self.offset and not (
            self._needs_verification and self._fingerprint.offset >= self.offset
        ):
            self.offset, self._needs_verification = offset, False

    @property
    def has_backlog(self) -> bool:
        return self._needs_verification or self.offset < self.end_offset

    def record_end_offset(self, wall_time_us: int, end_offset: int) -> None:
        """Record that the partition ended at `end_offset` at `wall_time_us`."""
        self.end_offset = end_offset
        if self._end_samples and self._end_samples[-1][1] == end_offset:
            self._end_samples.pop()
        elif (
            len(self._end_samples) >= _MAX_END_SAMPLES
        ):  # Drop the sample whose neighbours are closest.
            times = [sample_time for sample_time, _ in self._end_samples]
            spans = list(map(sub, times[2:], times, strict=False))
            del self._end_samples[1 + spans.index(min(spans))]
        self._end_samples.append((wall_time_us, end_offset))

    def advance_read_to(self) -> None:
        """Set `read_to` to the latest sampled time whose end offset has been read."""
        while (
            self._end_samples
            and not self._needs_verification
            and self._end_samples[0][1] <= self.offset
        ):
            self.read_to = max(self.read_to, self._end_samples.popleft()[0])

    def _handle_divergence(self, offset: int) -> None:
        if self._has_same_topic_id:
            self._report_truncation(
                offset,
                f"has lost its newest messages, from offset {offset:,} or before, after they "
                "were read. Any that came in their place before that offset are not read.",
            )
        else:
            self._reset_target()
            self._record_gap(
                "recreated",
                self._start_offset,
                f"was made anew after it had been read up to offset {self.offset:,}. Whatever "
                "the former topic held beyond that is lost.",
            )

    def _report_truncation(self, offset: int, text: str) -> None:
        self._reset_target()
        self._record_gap("truncated", offset, text)

    def _reset_target(self) -> None:
        """Discard the end offsets of the previous log."""
        self.target_offset, self._open_transaction = self.end_offset, None
        self._end_samples = deque(
            sample for sample in self._end_samples if sample[1] == self.end_offset
        )

    def _record_gap(self, cause: GapCause, offset: int, text: str) -> None:
        text = f"{self._description} {text} Reading goes on from offset {offset:,}."
        self.gaps.append(Gap(self.partition, cause, self.offset, offset, text))
        self.offset = offset
        self._fingerprint = LogFingerprint(self._fingerprint.topic_id)

    def create_deletion_gap(self) -> Gap:
        text = f"{self._description} is gone: the topic was made anew with fewer partitions."
        return Gap(self.partition, "recreated", self.offset, 0, text)
