"""Parse Kafka record batches with numba. In Python this takes most of a consumer's CPU time."""

from collections.abc import Buffer, Iterator, Sequence
from itertools import accumulate, pairwise
from typing import Any, NamedTuple, overload

import numpy as np

from streamminer.jit import jit_no_refcount
from streamminer.jit.intrinsics import jit_llvm_inline
from streamminer.model.arrays import Bytes, Ints
from streamminer.model.packed_bytes import PackedBytes, pack_bytes
from streamminer.model.source import Messages, RecordHeaders

_OFFSET, _TIMESTAMP, _EPOCH, _KEY_START, _KEY_LENGTH, _VALUE_START, _VALUE_LENGTH = range(7)
_HEADER_COUNT, _HEADERS_START, _RECORD_END = range(7, 10)
"""Rows of the table that `_find_records` fills."""


class FetchedRecord(NamedTuple):
    """The fields of a `ConsumerRecord` that the connector reads."""

    partition: int
    leader_epoch: int
    offset: int
    timestamp: int
    key: bytes | None
    value: bytes | None
    headers: RecordHeaders = ()


class RecordBatch(NamedTuple):
    """One batch in message format 2."""

    leader_epoch: int
    base_offset: int
    base_timestamp: int
    is_log_append_time: bool
    """Whether `base_timestamp` replaces each record's own, in a topic that is configured so."""
    record_count: int
    data: Buffer
    """The uncompressed records."""


class RecordBlock(Sequence[FetchedRecord]):
    """Consecutive records of one partition, as columns.

    The rows of `_positions` are the offsets, the timestamps and the leader epochs.
    """

    def __init__(
        self,
        partition: int,
        positions: Ints,
        keys: PackedBytes,
        values: PackedBytes,
        headers: Sequence[RecordHeaders] | None,
    ) -> None:
        self._partition, self._positions = partition, positions
        self._keys, self._values, self._headers = keys, values, headers

    @classmethod
    def from_records(cls, partition: int, records: Sequence[Any]) -> RecordBlock:
        """Convert `ConsumerRecord`s of message format 0 or 1, which have no headers."""
        positions = [(record.offset, record.timestamp or -1, -1) for record in records]
        keys = pack_bytes([record.key for record in records])
        values = pack_bytes([record.value for record in records])
        return cls(partition, np.array(positions, np.int64).T, keys, values, None)

    def __len__(self) -> int:
        return len(self._values)

    @overload
    def __getitem__(self, index: int) -> FetchedRecord: ...
    @overload
    def __getitem__(self, index: slice) -> RecordBlock: ...
    def __getitem__(self, index: int | slice) -> FetchedRecord | RecordBlock:
        if isinstance(index, slice):
            columns = self._positions[:, index], self._keys[index], self._values[index]
            return RecordBlock(self._partition, *columns, self._headers and self._headers[index])
        offset, timestamp, epoch = self._positions[:, index].tolist()
        key, value = self._keys[index], self._values[index]
        headers = self._headers[index] if self._headers else ()
        return FetchedRecord(self._partition, epoch, offset, timestamp, key, value, headers)

    def __iter__(self) -> Iterator[FetchedRecord]:
        return map(self.__getitem__, range(len(self)))

    def skip_to(self, offset: int) -> RecordBlock:
        """Return the records from the first whose offset is at least `offset`."""
        is_included = self._positions[_OFFSET] >= offset
        return self[int(is_included.argmax()) if is_included.any() else len(self) :]

    def build_messages(self, topic: str) -> Messages:
        return Messages(
            topic,
            np.full(len(self), self._partition, np.int32),
            self._positions[_OFFSET].copy(),
            self._positions[_TIMESTAMP].clip(0, 2**53) * 1000,
            self._keys,
            self._values,
            self._headers if self._headers and any(self._headers) else None,
        )


def parse_batches(partition: int, batches: Sequence[RecordBatch]) -> tuple[RecordBlock, int]:
    """Return the records of `batches` up to the first malformed one, and that batch's index."""
    buffers = [np.frombuffer(batch.data, np.uint8) for batch in batches]
    data = np.concatenate(buffers)
    headers = np.array([batch[:-1] for batch in batches], np.int64)
    sizes = np.array(list(map(len, buffers)), np.int64)
    counts = headers[:, -1].clip(0, sizes)
    table = np.empty((_RECORD_END + 1, counts.sum()), np.int64)
    valid_count = _find_records(data, headers, sizes, table)
    table = table[:, : counts[:valid_count].sum()]
    record_headers = _read_headers(data, table) if table[_HEADER_COUNT].any() else None
    keys, values = (
        PackedBytes(data, table[row], table[row + 1]) for row in (_KEY_START, _VALUE_START)
    )
    for column in keys, values:  # This overwrites the length of the next field.
        data[column.starts + np.maximum(column.lengths, 0)] = 0
    return RecordBlock(partition, table[:_KEY_START], keys, values, record_headers), valid_count


def _read_headers(data: Bytes, table: Ints) -> list[RecordHeaders]:
    counts = table[_HEADER_COUNT]
    spans = np.empty((4, counts.sum()), np.int64)
    _find_all_headers(data, counts, table[_HEADERS_START], table[_RECORD_END], spans)
    names = [(name or b"").decode("utf-8", "replace") for name in PackedBytes(data, *spans[:2])]
    headers = tuple(zip(names, PackedBytes(data, *spans[2:]), strict=True))
    return [headers[start:end] for start, end in pairwise(accumulate(counts.tolist(), initial=0))]


@jit_no_refcount
def _find_records(data: Bytes, batches: Ints, sizes: Ints, table: Ints) -> int:
    """Fill one column of `table` per record. Return the index of the first malformed batch.

    A row of `batches` has the integers of a `RecordBatch`, and `sizes` has their bytes in `data`.
    """
    position = record_index = 0
    for batch_index in range(len(batches)):
        batch_end, record_count = position + sizes[batch_index], batches[batch_index, 4]
        if not 0 <= record_count <= sizes[batch_index]:
            return batch_index
        for _ in range(record_count):
            length, position = _read_varint(data, position, batch_end)
            if not 0 <= length <= batch_end - position:
                return batch_index
            end = position + length
            time_delta, position = _read_varint(data, position + 1, end)  # After the attributes.
            offset_delta, position = _read_varint(data, position, end)
            table[_EPOCH, record_index] = batches[batch_index, 0]
            table[_OFFSET, record_index] = batches[batch_index, 1] + offset_delta
            time_delta *= 1 - batches[batch_index, 3]
            table[_TIMESTAMP, record_index] = batches[batch_index, 2] + time_delta
            for row in (_KEY_START, _VALUE_START):
                size, position = _read_varint(data, position, end)
                if size >= end - position or position >= end:  # The header count must follow.
                    return batch_index
                table[row, record_index], table[row + 1, record_index] = position, max(size, -1)
                position += max(size, 0)
            header_count, position = _read_varint(data, position, end)
            table[_HEADER_COUNT, record_index] = header_count
            table[_HEADERS_START, record_index], table[_RECORD_END, record_index] = position, end
            if not _find_headers(data, position, end, header_count, table, np.int64(-1)):
                return batch_index
            position = end
            record_index += 1
        if position != batch_end:
            return batch_index
    return len(batches)


@jit_no_refcount
def _find_all_headers(data: Bytes, counts: Ints, starts: Ints, ends: Ints, spans: Ints) -> None:
    header_index = np.int64(0)
    for index in range(len(counts)):
        _find_headers(data, starts[index], ends[index], counts[index], spans, header_index)
        header_index += counts[index]


@jit_llvm_inline
def _find_headers(
    data: Bytes, position: int, end: int, count: int, spans: Ints, index: Any
) -> bool:
    """Return whether `data[position:end]` is `count` headers.

    Unless `index` is -1, fill the columns of `spans` from `index` with the start and length of each
    name and of each value.
    """
    if not 0 <= count <= end - position:
        return False
    for header_index in range(count):
        for row in (0, 2):
            size, position = _read_varint(data, position, end)
            if position > end or size > end - position or (row == 0 and size < 0):
                return False
            if index >= 0:
                spans[row, index + header_index] = position
                spans[row + 1, index + header_index] = max(size, -1)
            position += max(size, 0)
    return position == end


@jit_llvm_inline
def _read_varint(data: Bytes, position: int, end: int) -> tuple[int, int]:
    """Return a zigzag varint and the position after it, which exceeds `end` if malformed."""
    value = 0
    for shift in range(0, 64, 7):
        if position >= end:
            break
        value |= (int(data[position]) & 0x7F) << shift
        position += 1
        if data[position - 1] < 0x80:
            return (value >> 1) ^ -(value & 1), position
    return 0, end + 1
