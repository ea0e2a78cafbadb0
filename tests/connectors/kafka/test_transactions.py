"""Transactions of Kafka's Java producer, and what the log cleaner leaves of them."""

import json
import subprocess
from contextlib import contextmanager

import pytest
from kafka.record.memory_records import MemoryRecords

from tests.conftest import ROOT, require_apache_kafka
from tests.connectors.kafka.recording_consumer import RecordingConsumer
from tests.support import apache_kafka
from tests.support.brokers import get_shared_broker
from tests.support.daemon import wait_until


@pytest.fixture
def broker():
    require_apache_kafka()
    return get_shared_broker("default")


@contextmanager
def java_producer(broker, topic, codec="none"):
    """Yield a function that executes lines of TransactionalProducer.java's input."""
    program = ROOT / "tests/support/TransactionalProducer.java"
    options = [*apache_kafka.STARTUP_OPTIONS, "-Xlog:disable"]
    command = apache_kafka.build_java_command(*options, program, broker.address, topic, codec)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, **pipes, text=True) as process:

        def execute_commands(*lines):
            for line in lines:
                print(line, file=process.stdin, flush=True)
                assert process.stdout.readline() == "ok\n"

        try:
            yield execute_commands
        finally:
            process.kill()


@pytest.mark.parametrize("codec", ["lz4", "zstd"])
def test_only_committed_records_are_read(broker, codec):
    topic = broker.create_unique_topic(1)
    with java_producer(broker, topic, codec) as execute_commands:
        execute_commands("begin", "a" * 500, "b", "commit", "begin", "aborted", "abort")
        execute_commands("begin", "c", "commit")
    with RecordingConsumer(broker, topic) as recorder:
        assert recorder.poll_to_end().values == [b"a" * 500, b"b", b"c"]


def test_check_and_until_end_stop_at_an_open_transaction_and_name_it(broker, run_cli, tmp_path):
    first, pending, blocked = (
        json.dumps({"id": n, "time": "2026-03-13T09:15:00", "lines": [{"item": "A", "price": 2}]})
        for n in (1, 2, 3)
    )
    topic = broker.create_unique_topic(1)
    run = ["run", broker.get_url(topic), "--until-end", "--state", tmp_path / "state"]
    with java_producer(broker, topic) as execute_commands:
        execute_commands("begin", first, "commit", "begin", pending)
        broker.send_records(topic, [blocked])
        check_result = run_cli("check", broker.get_url(topic), "--format", "json", timeout=60)
        assert json.loads(check_result.stdout)["baskets"] == 1
        for result in (check_result, run_cli(*run, timeout=120)):
            assert result.stderr.count("open transaction at offset 2. Offsets 2 to 3") == 1
        execute_commands("commit")
    check_result = run_cli("check", broker.get_url(topic), "--format", "json")
    assert json.loads(check_result.stdout)["baskets"] == 3
    assert "open transaction" not in check_result.stderr


def has_empty_control_batch(broker, topic):
    for segment in (broker.cluster.nodes[1].log.parent / f"data/{topic}-0").glob("*.log"):
        try:
            records = MemoryRecords(segment.read_bytes())
        except FileNotFoundError:  # The cleaner has replaced it.
            continue
        if any(b.is_control_batch and not b.records_count for b in iter(records.next_batch, None)):
            return True
    return False


def test_empty_control_batch_in_compacted_topic_is_skipped(broker):
    configs = {
        "cleanup.policy": "compact",
        "segment.ms": "100",
        "min.cleanable.dirty.ratio": "0",
        "delete.retention.ms": "100",
    }
    topic = broker.create_unique_topic(1, configs=configs)
    with java_producer(broker, topic) as execute_commands:
        execute_commands("begin", "aborted", "abort")

    def roll_and_check():
        broker.send_records(topic, [b"filler"], [b"filler"])
        return has_empty_control_batch(broker, topic)

    wait_until(roll_and_check, "the cleaner to empty the abort marker's batch")
    broker.send_records(topic, [b"last"], [b"last"])
    with RecordingConsumer(broker, topic) as recorder:
        assert recorder.poll_until(lambda poll: poll.at_end or poll.trouble).trouble is None
    assert set(recorder.values) == {b"filler", b"last"}
