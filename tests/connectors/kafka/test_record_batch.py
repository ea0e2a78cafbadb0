"""The numba record parser gives the same records as kafka-python's."""

import random
import struct

import pytest
from kafka import TopicPartition
from kafka.consumer.fetcher import Fetcher
from kafka.errors import CorruptRecordError
from kafka.record.default_records import DefaultRecordBatchBuilder
from kafka.record.legacy_records import LegacyRecordBatchBuilder
from kafka.record.memory_records import MemoryRecords

from streamminer_connectors.kafka.fetcher import PartitionRecords
from streamminer_connectors.kafka.record_batch import FetchedRecord

PARTITION = TopicPartition("sales", 3)


def generate_batch(rng, base, count, codec=0):
    """Return a batch with offset gaps, as after compaction, and the offset that follows it."""
    builder, delta = DefaultRecordBatchBuilder(2, codec, False, -1, -1, -1, 1 << 30), -1

    def generate_bytes():
        return rng.choice([None, b"", b"ab" * rng.choice([1, 31, 32, 64, 4096, 9000])])

    for _ in range(count):
        delta += rng.choice([1, 1, 2, 300])
        timestamp = 10**12 + rng.randint(-(10**10), 10**10)
        builder.append(
            delta,
            timestamp,
            generate_bytes(),
            generate_bytes(),
            [("h", generate_bytes())] * rng.randrange(3),
        )
    data = bytearray(builder.build())
    struct.pack_into(">q", data, 0, base)
    data[22] |= rng.choice([0, 8])  # Timed by the broker, or by the producer.
    return data, base + delta + 1


def list_fields(record):
    fields = {name: getattr(record, name) for name in FetchedRecord._fields}
    return fields | {"headers": list(record.headers)}


def make_partition_records(records_class, data, start):
    return records_class(start, PARTITION, MemoryRecords(bytes(data)), check_crcs=False)


@pytest.mark.parametrize("seed", range(30))
def test_each_take_gives_the_same_records_and_position(seed):
    rng, data, end = random.Random(seed), b"", 0
    for _ in range(4):
        batch_data, end = generate_batch(rng, end, rng.choice([1, 4, 5, 30]), rng.randrange(5))
        data += batch_data
    start = rng.randrange(end // 4 + 1)
    actual_records, reference_records = (
        make_partition_records(PartitionRecords, data, start),
        make_partition_records(Fetcher.PartitionRecords, data, start),
    )
    while reference_records:
        count = rng.randint(1, 20)
        actual, expected = (
            [list_fields(record) for record in taken]
            for taken in (actual_records.take(count), reference_records.take(count))
        )
        assert (actual, actual_records.next_fetch_offset) == (
            expected,
            reference_records.next_fetch_offset,
        )
    assert not actual_records


@pytest.mark.parametrize("byte_index", [60, 61], ids=["count", "length"])
def test_position_stops_before_a_corrupt_batch(byte_index):
    rng = random.Random(0)
    valid, end = generate_batch(rng, 0, 6)
    corrupt, _ = generate_batch(rng, end, 6)
    corrupt[byte_index] ^= 8
    actual_records = make_partition_records(PartitionRecords, valid + corrupt + valid, 0)
    assert (len(actual_records.take(100)), actual_records.next_fetch_offset) == (6, end)
    with pytest.raises(CorruptRecordError, match=f"at offset {end}"):
        actual_records.take(100)
    assert (actual_records.take(100), actual_records.next_fetch_offset) == ([], end)


def test_old_message_formats_are_read_between_batches():
    builder = LegacyRecordBatchBuilder(1, 0, 1 << 20)
    for offset in (5000, 5001):
        builder.append(offset, 7, None, b"old")
    first, last = (generate_batch(random.Random(0), base, 3)[0] for base in (0, 6000))
    actual, expected = (
        make_partition_records(records_class, first + builder.build() + last, 0).take(100)
        for records_class in (PartitionRecords, Fetcher.PartitionRecords)
    )
    assert len(actual) == 8
    assert [(r.offset, r.timestamp, r.key, r.value) for r in actual] == [
        (r.offset, r.timestamp, r.key, r.value) for r in expected
    ]
