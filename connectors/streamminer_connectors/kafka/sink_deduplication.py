"""Read the end of a topic to find the events that have already been written to it."""

import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from kafka import TopicPartition
from kafka.errors import KafkaTimeoutError, LeaderNotAvailableError

from streamminer_connectors.kafka.clients import TopicClientFactory
from streamminer_connectors.kafka.metadata import OffsetRange, fetch_topic_metadata
from streamminer_connectors.kafka.producer import BROKER_TIMEOUT_SECONDS

OUTBOX_HEADER = "streamminer-outbox"
SEQUENCE_HEADER = "streamminer-number"
_INITIAL_SCAN_RECORDS = 256
_MAX_SCAN_RECORDS = 1 << 16


@dataclass(slots=True)
class _ScannedRange:
    """A range of offsets in one partition, and each outbox's last sequence number in it."""

    start: int
    end: int
    last_numbers: dict[bytes, int] = field(default_factory=dict)


def _get_event_origin(record: Any) -> tuple[bytes, int]:
    """Return the outbox and sequence number of `record`, or (b"", 0) for a foreign record."""
    headers = dict(record.headers)
    number = headers.get(SEQUENCE_HEADER) or b""
    if number.isdigit() and len(number) < 20:
        return headers.get(OUTBOX_HEADER) or b"", int(number)
    return b"", 0


class WrittenEventIndex:
    """Scans backward to each outbox's last event, and afterwards only what other writers add."""

    def __init__(self, topic: TopicClientFactory) -> None:
        self._topic = topic
        self._scanned_ranges: dict[int, _ScannedRange] = {}
        self._admin = topic.create_admin()
        try:
            # Another writer's open transaction must not hide later records.
            self._consumer = topic.create_consumer(
                isolation_level="read_uncommitted", fetch_max_wait_ms=20
            )
        except BaseException:
            self._admin.close()
            raise

    def iterate_written_events(self, first_numbers: Mapping[bytes, int]) -> Iterator[bytes]:
        """Yield the written events whose sequence number is at least `first_numbers[outbox]`.

        Every partition is scanned, because adding partitions changes a key's partition.
        """
        metadata = fetch_topic_metadata(self._admin, self._topic.name)
        if leaderless := metadata.partitions - metadata.offset_ranges.keys():
            raise LeaderNotAvailableError(f"of partition {min(leaderless)}")  # It may have events.
        for partition, offset_range in metadata.offset_ranges.items():
            scanned = self._scan_forward(partition, offset_range)
            self._scan_backward(partition, offset_range, scanned, set(first_numbers))
            pending_outboxes = {
                name
                for name, first_number in first_numbers.items()
                if scanned.last_numbers.get(name, -1) >= first_number
            }
            for _, records in self._iterate_chunks_backward(
                partition, offset_range.start, offset_range.end if pending_outboxes else 0
            ):
                for record in records:
                    outbox, number = _get_event_origin(record)
                    if outbox in first_numbers and number >= first_numbers[outbox]:
                        yield record.value
                    else:
                        pending_outboxes.discard(outbox)
                if not pending_outboxes:
                    break

    def record_write(self, partition: int, end: int, origins: list[tuple[bytes, int]]) -> None:
        """Record this writer's events, which end at offset `end`, to avoid reading them back."""
        scanned = self._scanned_ranges.get(partition)
        if scanned and scanned.end + len(origins) == end:
            scanned.end = end
            scanned.last_numbers.update(origins)

    def close(self) -> None:
        self._consumer.close(timeout_ms=0)
        self._admin.close()

    def _scan_forward(self, partition: int, offset_range: OffsetRange) -> _ScannedRange:
        scanned = self._scanned_ranges.get(partition)
        if scanned is None or not offset_range.start <= scanned.end <= offset_range.end:
            scanned = self._scanned_ranges[partition] = _ScannedRange(
                offset_range.end, offset_range.end
            )
        scanned.last_numbers.update(
            map(_get_event_origin, self._iterate_records(partition, scanned.end, offset_range.end))
        )
        scanned.end = offset_range.end
        return scanned

    def _scan_backward(
        self,
        partition: int,
        offset_range: OffsetRange,
        scanned: _ScannedRange,
        outboxes: set[bytes],
    ) -> None:
        chunks = self._iterate_chunks_backward(partition, offset_range.start, scanned.start)
        while not outboxes <= scanned.last_numbers.keys() and (chunk := next(chunks, None)):
            scanned.last_numbers = dict(map(_get_event_origin, chunk[1])) | scanned.last_numbers
            scanned.start = chunk[0]

    def _iterate_chunks_backward(
        self, partition: int, start: int, end: int
    ) -> Iterator[tuple[int, Any]]:
        """Yield the start offset and the records of growing chunks, from `end` back to `start`."""
        chunk_size = _INITIAL_SCAN_RECORDS
        while end > start:
            chunk_start = max(start, end - chunk_size)
            yield chunk_start, self._iterate_records(partition, chunk_start, end)
            end, chunk_size = chunk_start, min(4 * chunk_size, _MAX_SCAN_RECORDS)

    def _iterate_records(self, partition: int, start: int, end: int) -> Iterator[Any]:
        if start >= end:
            return
        topic_partition = TopicPartition(self._topic.name, partition)
        self._consumer.assign([topic_partition])
        self._consumer.seek(topic_partition, start)
        position, last_progress_at = start, time.monotonic()
        while position < end:
            for record in self._consumer.poll(100, min(end - position, 10_000)).get(
                topic_partition, ()
            ):
                if record.offset < end:
                    yield record
            if (
                new_position := self._consumer.position(topic_partition, timeout_ms=0) or 0
            ) > position:
                position, last_progress_at = new_position, time.monotonic()
            elif time.monotonic() - last_progress_at > BROKER_TIMEOUT_SECONDS:
                raise KafkaTimeoutError(f"no response for partition {partition} at {position}")
