"""The Kafka and file sinks write no event twice and lose none."""

import gzip
import json
import random
import resource
import signal
import subprocess
import sys
import threading
import time
from contextlib import closing
from itertools import chain

import pytest

from streamminer.model.errors import Unavailable
from streamminer.model.settings import Settings
from streamminer.model.settings.source import SourceSettings
from streamminer_connectors.kafka import producer
from streamminer_connectors.kafka.sink import get_kafka_options
from tests.conftest import ROOT
from tests.connectors.sinks.servers import make_alert, make_alerts, make_sink


def to_json_lines(deliveries):
    return b"".join(delivery.body + b"\n" for delivery in deliveries)


class FileLog:
    def __init__(self, path):
        self.url = self.path = path

    def write_foreign_records(self, count):
        with self.path.open("ab") as file:
            file.write(b"something else\n" * count)

    def read_events(self):
        return [line for line in self.path.read_bytes().splitlines() if line != b"something else"]


class KafkaLog:
    def __init__(self, broker):
        self.broker, self.topic = broker, broker.create_unique_topic(3)
        self.url = broker.get_url(self.topic)

    def write_foreign_records(self, count):
        keys = [f"store-{n % 5}" for n in range(count)]
        self.broker.send_records(self.topic, [b"something else"] * count, keys)

    def read_events(self):
        return [
            record.value
            for record in self.broker.read_records(self.topic)
            if record.value != b"something else"
        ]


@pytest.fixture(params=["file", "kafka"])
def log(request, tmp_path):
    if request.param == "file":
        return FileLog(tmp_path / "events.jsonl")
    return KafkaLog(request.getfixturevalue("full_broker"))


def group_by_stream(bodies):
    streams = {}
    for body in bodies:
        streams.setdefault(json.loads(body)["subject"], []).append(body)
    return streams


def make_outbox(name, count):
    return [make_alert(3 * n + 1, outbox=name, stream=f"{name}-{n % 3}") for n in range(count)]


def test_outboxes_move_between_writers_that_restart(log):
    rng = random.Random(7)
    outboxes = {name: make_outbox(name, 150) for name in "abc"}
    cursors = dict.fromkeys(outboxes, 0)
    sinks = [make_sink(log.url), make_sink(log.url)]
    while any(cursors[name] < 150 for name in outboxes):
        names = rng.sample(sorted(outboxes), rng.randint(1, 3))
        batches = {n: outboxes[n][cursors[n] : cursors[n] + rng.randint(1, 25)] for n in names}
        writer = rng.randrange(2)
        sinks[writer].send(sorted(chain(*batches.values()), key=lambda delivery: delivery.number))
        if rng.random() < 0.6:
            for name, batch in batches.items():
                cursors[name] += len(batch)
        if rng.random() < 0.2:
            sinks[writer].close()
            sinks[writer] = make_sink(log.url)
        if rng.random() < 0.1:
            log.write_foreign_records(1500)
    for sink in sinks:
        sink.close()
    expected = [delivery.body for deliveries in outboxes.values() for delivery in deliveries]
    assert group_by_stream(log.read_events()) == group_by_stream(expected)


WRITER = """
import sys
from tests.connectors.sinks.test_exactly_once import make_outbox, make_sink
sink, deliveries = make_sink(sys.argv[1]), make_outbox("a", 4000)
size = int(sys.argv[3])
for first in range(int(sys.argv[2]), len(deliveries), size):
    sink.send(deliveries[first : first + size])
    print(min(first + size, len(deliveries)), flush=True)
"""


def test_kill_9_in_mid_send(log):
    rng = random.Random(3)
    cursor = 0
    for last in [False] * 4 + [True]:
        size = 2000 if last else rng.randint(5, 60)
        command = [sys.executable, "-c", WRITER, str(log.url), str(cursor), str(size)]
        with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE) as writer:
            if last:
                assert writer.wait(200) == 0
            else:
                cursor = int(writer.stdout.readline() or cursor)  # Later progress is lost.
                time.sleep(rng.random() * 0.02)
                writer.kill()
    assert group_by_stream(log.read_events()) == group_by_stream(
        delivery.body for delivery in make_outbox("a", 4000)
    )


def test_reset_sequence_numbers_lose_no_event(log):
    old, new = make_alerts(1, 6), [make_alert(n, key=f"new{n}") for n in range(1, 4)]
    for deliveries in (old, new):
        with closing(make_sink(log.url)) as sink:
            sink.send(deliveries)
    assert log.read_events() == [delivery.body for delivery in old + new]


def test_file_truncated_at_any_byte_is_repaired(tmp_path):
    deliveries = [make_alert(1), make_alert(2, text="苹果")]
    content = to_json_lines(deliveries)
    path = tmp_path / "events.jsonl"
    for padding in (b"", b"\0" * 5000):
        for size in range(0, len(content) + 1, 7 if padding else 1):
            path.write_bytes(content[:size] + padding)
            make_sink(path).send(deliveries)
            assert path.read_bytes() == content, size


@pytest.mark.parametrize("last", [b"my own notes", b'{"mine": 1', make_alert(1).body])
def test_foreign_unterminated_line_is_preserved(tmp_path, last):
    path = tmp_path / "events.jsonl"
    path.write_bytes(last)
    make_sink(path).send([make_alert(2)])
    assert path.read_bytes() == last + b"\n" + to_json_lines([make_alert(2)])


def test_full_disk_leaves_complete_lines_and_is_retried(tmp_path):
    path = tmp_path / "events.jsonl"
    sink = make_sink(path)
    sink.send(make_alerts(1, 3))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (path.stat().st_size + 500, limits[1]))
    try:
        with pytest.raises(Unavailable, match=r"events\.jsonl cannot be written"):
            sink.send(make_alerts(3, 9))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert path.read_bytes() == to_json_lines(make_alerts(1, 3))
    sink.send(make_alerts(3, 9))
    assert path.read_bytes() == to_json_lines(make_alerts(1, 9))


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize("rotation_method", ["rename", "copytruncate", "compress"])
def test_events_in_the_rotated_file_are_not_repeated(tmp_path, rotation_method, restart):
    path = tmp_path / "events.jsonl"
    sink = make_sink(path)
    sink.send(make_alerts(1, 4))
    if rotation_method == "copytruncate":
        (tmp_path / "events.jsonl-20260302").write_bytes(path.read_bytes())
        path.write_bytes(b"")
    elif rotation_method == "compress":
        (tmp_path / "events.jsonl.1.gz").write_bytes(gzip.compress(path.read_bytes()))
        path.unlink()
    else:
        path.rename(tmp_path / "events.jsonl.1")
    if restart:
        make_sink(path).send(make_alerts(2, 6))
    else:
        sink.send(make_alerts(4, 6))
    assert path.read_bytes() == to_json_lines(make_alerts(4, 6))


def test_concurrent_writers_do_not_interleave_lines(tmp_path):
    path = tmp_path / "events.jsonl"

    def write_events(name):
        sink, deliveries = make_sink(path), make_outbox(name, 300)
        for first in range(0, 300, 10):
            sink.send(deliveries[first : first + 10])

    writers = [threading.Thread(target=write_events, args=(name,)) for name in "aabb"]
    for writer in writers:
        writer.start()
    for writer in writers:
        writer.join()
    expected = [delivery.body for name in "ab" for delivery in make_outbox(name, 300)]
    assert group_by_stream(path.read_bytes().splitlines()) == group_by_stream(expected)


def test_kafka_records_are_structured_cloudevents_keyed_as_other_clients_key_them(broker):
    topic = broker.create_unique_topic()
    deliveries = [make_alert(n, stream=f"store-{n}") for n in range(12)]
    with closing(
        make_sink(broker.get_url(topic), Settings(source=SourceSettings(kafka=broker.options)))
    ) as sink:
        sink.send(deliveries)
        sink.send(deliveries)
    records = broker.read_records(topic)
    broker.send_records(topic, [b"theirs"] * 12, [delivery.stream for delivery in deliveries])
    assert sorted((record.key.decode(), record.value) for record in records) == sorted(
        (delivery.stream, delivery.body) for delivery in deliveries
    )
    assert dict(records[0].headers)["content-type"].startswith(b"application/cloudevents+json")
    assert len({(record.key, record.partition) for record in broker.read_records(topic)}) == 12


def test_partitions_added_before_the_restart_cause_no_repeat(full_broker):
    log = KafkaLog(full_broker)
    deliveries = make_outbox("a", 30)
    with closing(make_sink(log.url)) as sink:
        sink.send(deliveries[:20])
    full_broker.add_partitions(log.topic, 7)
    with closing(make_sink(log.url)) as sink:
        sink.send(deliveries[10:])
    assert sorted(log.read_events()) == sorted(delivery.body for delivery in deliveries)


def test_write_acknowledged_after_a_timeout_is_not_repeated(own_broker, monkeypatch):
    log = KafkaLog(own_broker)
    enqueue_records = producer.TopicWriter.enqueue_records

    def freeze_first(writer, records):
        own_broker.cluster.nodes[1].process.send_signal(signal.SIGSTOP)
        return enqueue_records(writer, records)

    with closing(make_sink(log.url)) as sink:
        sink.send(make_alerts(1, 3))
        try:
            with monkeypatch.context() as patch:
                patch.setattr(producer, "BROKER_TIMEOUT_SECONDS", 0.2)
                patch.setattr(producer.TopicWriter, "enqueue_records", freeze_first)
                for _ in range(2):
                    with pytest.raises(Unavailable, match="acknowledged nothing"):
                        sink.send(make_alerts(3, 6))
        finally:
            own_broker.cluster.nodes[1].process.send_signal(signal.SIGCONT)
        sink.send(make_alerts(3, 8))
    assert log.read_events() == [delivery.body for delivery in make_alerts(1, 8)]


def test_the_sources_password_goes_only_to_the_sources_brokers():
    options = {"sasl_plain_password": "hunter2"}
    settings = Settings(source=SourceSettings(url="kafka://a:9092,b:9092/sales", kafka=options))
    assert get_kafka_options("kafka://b:9092/events", settings) == options
    assert get_kafka_options("kafka://elsewhere:9092/events", settings) == {}
