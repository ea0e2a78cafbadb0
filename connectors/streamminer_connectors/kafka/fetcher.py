"""Replaces the part of kafka-python's fetcher that creates Python objects for each record.

Like `compat`, this depends on kafka-python's private internals.
"""

from collections.abc import Buffer, Iterator
from itertools import chain
from typing import Any

import cramjam
from kafka.consumer.fetcher import Fetcher
from kafka.errors import CorruptRecordError
from kafka.record.default_records import DefaultRecord, DefaultRecordBatch

from streamminer_connectors.kafka.record_batch import RecordBatch, RecordBlock, parse_batches

_MAX_BLOCK_BYTES = 8 << 20
"""A block takes no further batch once it has this many uncompressed bytes."""


class _BlockList:
    """Iterates over blocks, but its length is their record count, which the fetcher limits."""

    def __init__(self, blocks: list[RecordBlock]) -> None:
        self._blocks = blocks

    def __iter__(self) -> Iterator[RecordBlock]:
        return iter(self._blocks)

    def __len__(self) -> int:
        return sum(map(len, self._blocks))


class PartitionBlocks(Fetcher.PartitionRecords):  # type: ignore[misc]
    """One partition's part of a fetch response. `take` returns `RecordBlock`s instead of records.

    kafka-python still checks each batch's CRC, and drops aborted transactions and their markers.
    It sees a batch as one placeholder record.
    """

    next_fetch_offset: int
    record_iterator: Iterator[Any] | None
    _next_inline_exception: Exception | None
    _unread: RecordBlock | None = None
    """Records that have been parsed and not yet taken."""

    def take(self, n: int) -> Any:
        blocks: list[RecordBlock] = []
        position, remaining_count = self.next_fetch_offset, n
        while remaining_count and (self._unread or (self and not self._next_inline_exception)):
            block = self._unread or self._read_block(remaining_count)
            self._unread = block and block[remaining_count:]
            if block := block and block[:remaining_count]:
                blocks.append(block)
                remaining_count -= len(block)
                position = block[-1].offset + 1
        if self._unread or self._next_inline_exception:
            # The base class has advanced past batches that have not been returned.
            self.next_fetch_offset = position
        else:
            self.next_fetch_offset = max(self.next_fetch_offset, position)
        if self._next_inline_exception:
            self.record_iterator = iter(())  # The fetcher must call again, to get the exception.
        if not blocks:
            self._maybe_raise_next_inline_exception()
        return _BlockList(blocks)

    def _read_block(self, record_count: int) -> RecordBlock | None:
        """Parse the next batches, which have about `record_count` records. Defer any error."""
        partition = self.topic_partition.partition
        batches: list[RecordBatch] = []
        byte_count = 0
        try:
            while record_count > 0 and byte_count < _MAX_BLOCK_BYTES:
                if (record := next(self.record_iterator or iter(()), None)) is None:
                    self.drain()
                    break
                if not isinstance(record.value, _DataBatch):  # Message format 0 or 1.
                    if not batches:
                        block = RecordBlock.from_records(partition, [record])
                        return block.skip_to(self.fetch_offset)
                    self.record_iterator = chain([record], self.record_iterator or ())
                    break
                batches.append(record.value.decompress_records())
                record_count -= batches[-1].record_count
                byte_count += memoryview(batches[-1].data).nbytes
        except Exception as error:  # A codec may raise any exception for a corrupt batch.
            self._next_inline_exception = error
        if not batches:
            return None
        block, valid_count = parse_batches(partition, batches)
        if valid_count < len(batches):
            self._next_inline_exception = CorruptRecordError(
                f"the batch at offset {batches[valid_count].base_offset}: "
                "the record count or a length does not match the data"
            )
        return block.skip_to(self.fetch_offset)

    def _maybe_skip_record(self, record: Any) -> bool:
        return False  # `_read_block` skips the records before `fetch_offset`.

    def _unpack_records(self, topic_partition: Any, records: Any, *deserializers: None) -> Any:
        return super()._unpack_records(topic_partition, _BatchReader(records), *deserializers)

    def _contains_abort_marker(self, batch: Any) -> bool:
        # The log cleaner removes a transaction marker and retains its empty batch (KAFKA-7467).
        return batch.records_count > 0 and bool(super()._contains_abort_marker(batch))


class PartitionRecords(PartitionBlocks):
    """`take` returns one `FetchedRecord` per record, for consumers that read few."""

    def take(self, n: int) -> Any:
        return [record for block in super().take(n) for record in block]


def poll_blocks(consumer: Any, timeout_ms: float, limit: int) -> dict[Any, list[RecordBlock]]:
    """Like `consumer.poll`, with blocks in place of records. Do not mix the two on one consumer."""
    consumer._fetcher.PartitionRecords = PartitionBlocks
    return dict(consumer.poll(timeout_ms, limit))


class _BatchReader:
    def __init__(self, records: Any) -> None:
        self._records = records

    def next_batch(self) -> Any:
        batch = self._records.next_batch()
        if type(batch) is DefaultRecordBatch and not batch.is_control_batch:
            batch.__class__ = _DataBatch
        return batch


class _DataBatch(DefaultRecordBatch):  # type: ignore[misc]
    __slots__ = ()

    def __iter__(self) -> Iterator[Any]:
        # The placeholder's offset precedes the batch, so the position skips no unread record.
        return iter([DefaultRecord(0, self.base_offset - 1, 0, 0, None, self, [])])

    def __len__(self) -> int:
        return 1  # kafka-python takes the length of the placeholder's value.

    def decompress_records(self) -> RecordBatch:
        data: Buffer
        if self.compression_type == self.CODEC_ZSTD:  # `_maybe_uncompress` makes two more copies.
            data = cramjam.zstd.decompress(memoryview(self._buffer)[self._pos :])
        else:
            self._maybe_uncompress()
            data = memoryview(self._buffer)[self._pos :]
        is_append_time = self.timestamp_type == self.LOG_APPEND_TIME
        timestamp = self.max_timestamp if is_append_time else self.first_timestamp
        return RecordBatch(
            self.leader_epoch, self.base_offset, timestamp, is_append_time, self.records_count, data
        )
