"""What kafka/compat.py assumes of kafka-python. A failure here means that a release changed it."""

import random
import re
import socket
import struct
from types import SimpleNamespace

import pytest
from kafka import TopicPartition, codec
from kafka.consumer.fetcher import Fetcher
from kafka.net.transport import KafkaTCPTransport
from kafka.protocol.consumer import IsolationLevel
from kafka.record.default_records import DefaultRecordBatchBuilder
from kafka.record.memory_records import MemoryRecords

from streamminer_connectors.kafka import compat
from tests.conftest import ROOT
from tests.support.daemon import wait_until

PARTITION = TopicPartition("sales", 0)
TRANSACTIONAL_CONTROL_FLAGS = 0x30


def build_batch(base_offset, record_count, headers=()):
    builder = DefaultRecordBatchBuilder(2, 0, False, 7, 0, 0, 1 << 20)
    for index in range(record_count):
        builder.append(index, 0, None, b"v", list(headers))
    data = bytearray(builder.build())
    struct.pack_into(">q", data, 0, base_offset)
    return data


def read_batches(records_class, data):
    records = MemoryRecords(bytes(data))
    options = {"check_crcs": False, "isolation_level": IsolationLevel.READ_COMMITTED}
    return records_class(0, PARTITION, records, **options).take(100)


def test_only_compat_and_fetcher_use_private_attributes_of_other_objects():
    private = re.compile(r"(?<!\bself)(?<!super\(\))\._(?!replace\b|asdict\b)[a-z]\w*")
    package = ROOT / "connectors/streamminer_connectors/kafka"
    offending_files = {
        path.name for path in package.glob("*.py") if private.search(path.read_text())
    }
    assert offending_files == {"compat.py", "fetcher.py"}


def test_only_compat_and_fetcher_import_internal_kafka_modules():
    internal = re.compile(r"^\s*(?:lazy )?(?:from|import) kafka\.(?!errors\b)", re.MULTILINE)
    paths = (ROOT / "connectors").rglob("*.py")
    assert {path.name for path in paths if internal.search(path.read_text())} == {
        "compat.py",
        "fetcher.py",
    }


def test_an_empty_control_batch_needs_the_workaround():
    empty = build_batch(0, 0)
    empty[22] |= TRANSACTIONAL_CONTROL_FLAGS
    data = empty + build_batch(1, 1)
    assert [record.offset for record in read_batches(compat.PartitionRecords, data)] == [1]
    with pytest.raises(RuntimeError, match="StopIteration"):
        read_batches(Fetcher.PartitionRecords, data)


@pytest.mark.parametrize("record_count", [1, 30])
def test_a_header_may_have_a_null_value_and_a_name_that_is_not_utf8(record_count):
    data = build_batch(0, record_count, [("name", None)]).replace(b"name", b"nam\xff")
    records = read_batches(compat.PartitionRecords, data)
    assert [list(record.headers) for record in records] == [[("nam\ufffd", None)]] * record_count


@pytest.mark.parametrize("record_count", [1, 30])
def test_a_header_that_overruns_its_record_is_an_error(record_count):
    data = build_batch(0, record_count, [("name", b"x")]).replace(b"\x08name", b"\x7ename")
    with pytest.raises(compat.kafka_errors.CorruptRecordError, match="does not match"):
        read_batches(compat.PartitionRecords, data)


@pytest.mark.parametrize("patched", [False, True])
def test_data_that_arrives_with_the_close_needs_the_workaround(patched):
    client, server = socket.socketpair()
    with client:
        with server:
            server.sendall(b"response")
        transport = KafkaTCPTransport(SimpleNamespace(), client)
        if patched:
            compat.deliver_data_before_error(transport)
        data, error = transport._sock_recv()
        assert (data, error is None) == (b"response", patched)
        assert "disconnected" in str(transport._sock_recv()[1])


def test_lz4_frames_have_independent_blocks():
    data = random.Random(0).randbytes(1000) * 300
    frame = codec.lz4_encode(data)
    assert frame[4] & 0x20
    assert codec.lz4_decode(frame) == data


def test_zstd_input_may_have_several_frames():
    assert codec.zstd_decode(codec.zstd_encode(b"a") + codec.zstd_encode(b"b")) == b"ab"


def test_every_consumer_gets_the_patched_records_class(broker):
    topic = broker.create_unique_topic()
    broker.send_records(topic, [b"v"] * 50)
    assert "FetchedRecord" in {type(record).__name__ for record in broker.read_records(topic)}


def test_the_end_of_a_leader_epoch_can_be_requested(full_broker):
    topic = full_broker.create_unique_topic(1)
    full_broker.send_records(topic, [b"v"] * 3)
    with full_broker.create_client_factory().create_admin() as admin:
        (partition,) = admin.describe_topics([topic])[0]["partitions"]
        leader_id, epoch = partition["leader_id"], partition["leader_epoch"]
        assert compat.request_epoch_end(admin, leader_id, topic, 0, epoch, epoch) == (epoch, 3)
        with pytest.raises(compat.kafka_errors.UnknownLeaderEpochError):
            compat.request_epoch_end(admin, leader_id, topic, 0, epoch + 1, epoch)


def test_an_aborted_producer_stops_its_sender(broker):
    topic = broker.create_unique_topic()
    producer = broker.create_client_factory(topic).create_producer()
    producer.send(topic, b"v")
    compat.abort_producer(producer)
    wait_until(lambda: not producer._sender.is_alive(), "the sender thread to end")
