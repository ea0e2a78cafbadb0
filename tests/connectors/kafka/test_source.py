"""The Kafka source, against brokers on loopback."""

import threading
import time

import pytest
from kafka import KafkaProducer, TopicPartition

from streamminer.model.errors import Unavailable
from streamminer.model.settings import Settings
from streamminer.model.settings.source import SourceSettings
from streamminer_connectors.kafka import metadata as kafka_metadata
from streamminer_connectors.kafka import source as kafka_source
from streamminer_connectors.kafka.sampling import sample_topic
from tests.connectors.kafka.recording_consumer import RecordingConsumer, make_numbered_values
from tests.support.brokers import Broker, find_free_port


def test_delivers_every_record_with_offset_and_timestamp(broker):
    topic = broker.create_unique_topic()
    broker.send_records(
        topic, [*make_numbered_values("v", 200), None], keys=make_numbered_values("store", 201)
    )
    written = broker.read_records(topic)
    received = []
    with RecordingConsumer(broker, topic) as recorder:

        def collect_records(poll):
            messages = poll.messages
            received.extend(
                zip(
                    messages.partition,
                    messages.offset,
                    messages.stamp,
                    messages.keys,
                    messages.values,
                    strict=True,
                )
            )
            return poll.at_end

        last = recorder.poll_until(collect_records, limit=7)
    assert sorted(received) == [
        (record.partition, record.offset, record.timestamp * 1000, record.key, record.value)
        for record in written
    ]
    assert len(received) == sum(position.offset for position in last.positions.values()) == 201
    assert set(last.lag.values()) == {0}


@pytest.mark.parametrize("count", [1, 50])
def test_headers_are_delivered_and_are_none_in_a_poll_without_any(broker, count):
    topic = broker.create_unique_topic()
    headers = [[("ce_id", b"%d" % n), ("größe", b"\xff"), ("ce_id", b"")] for n in range(count)]
    broker.send_records(topic, make_numbered_values("plain", count))
    with RecordingConsumer(broker, topic) as recorder:
        assert recorder.poll_until(lambda poll: len(poll.messages)).messages.headers is None
        recorder.poll_to_end()
        broker.send_records(topic, make_numbered_values("v", count), headers=headers)
        received = []
        while len(received) < count:
            received += recorder.poll_until(lambda poll: len(poll.messages)).messages.headers
    assert list(map(list, received)) == headers


def test_resumes_from_stored_positions_and_ignores_group_offsets(broker):
    topic = broker.create_unique_topic()
    broker.send_records(topic, make_numbered_values("v", 10))
    with RecordingConsumer(broker, topic) as first:
        first.poll_until(lambda poll: len(first.values) == 4, limit=1)
        stored = dict(first.stored)
        first.source.commit(first.poll_to_end().stored)
        with broker.create_client_factory().create_consumer(group_id="shops") as lag_monitor:
            first.poll_until(lambda poll: lag_monitor.committed(TopicPartition(topic, 0)) == 10)
    with RecordingConsumer(broker, topic, stored) as second:
        assert second.poll_to_end().values == make_numbered_values("v", 10)[4:]
        assert not second.gaps


def test_read_to_waits_for_the_backlog_and_a_limit_of_zero_fetches_nothing(broker):
    topic = broker.create_unique_topic()
    broker.send_records(topic, make_numbered_values("v", 5))
    with RecordingConsumer(broker, topic) as recorder:
        poll = recorder.poll_until(lambda poll: poll.read_to.get(1), limit=0)
        assert (poll.read_to[0], poll.lag[0], poll.at_end) == (0, 5, False)
        assert not recorder.poll_until(lambda poll: len(recorder.values) == 4, limit=1).read_to[0]
        recorder.poll_until_caught_up()
        assert recorder.values == make_numbered_values("v", 5)


@pytest.mark.parametrize("codec", ["gzip", "snappy", "lz4", "zstd"])
def test_reads_each_compression(broker, codec):
    topic = broker.create_unique_topic()
    clients = Broker(broker.address, broker.options | {"compression_type": codec})
    values = [value * 100 for value in make_numbered_values("v", 50)]
    clients.send_records(topic, values)
    with RecordingConsumer(broker, topic) as recorder:
        assert recorder.poll_to_end().values == values


def test_open_transaction_blocks_read_to_until_it_ends(full_broker):
    topic = full_broker.create_unique_topic(1)
    with KafkaProducer(bootstrap_servers=full_broker.address, transactional_id=topic) as producer:
        producer.init_transactions()
        producer.begin_transaction()
        producer.send(topic, b"aborted").get(30)
        full_broker.send_records(topic, [b"behind"])
        with RecordingConsumer(full_broker, topic) as recorder:
            poll = recorder.poll_until(lambda poll: poll.at_end)
            assert (recorder.values, poll.read_to, poll.lag) == ([], {0: 0}, {0: 2})
            producer.abort_transaction()
            producer.begin_transaction()
            producer.send(topic, b"committed")
            producer.commit_transaction()
            poll = recorder.poll_until_caught_up()
    assert recorder.values == [b"behind", b"committed"]
    assert (poll.at_end, poll.lag, poll.positions[0].offset) == (True, {0: 0}, 5)
    with RecordingConsumer(full_broker, topic, recorder.stored) as restarted:
        assert (restarted.poll_to_end().values, restarted.gaps) == ([], [])


def test_missing_topic_is_reported_and_read_after_creation(broker):
    topic = f"late-{find_free_port()}"
    with (
        RecordingConsumer(broker, topic, shared=True, name=topic) as member,
        RecordingConsumer(broker, topic) as recorder,
    ):
        poll = recorder.poll_until(lambda poll: poll.trouble, other_consumers=[member])
        assert f"{topic} does not exist" in poll.trouble
        assert not poll.at_end
        with broker.create_client_factory().create_consumer() as consumer:
            consumer.assign([TopicPartition(topic, 0)])
            consumer.seek(TopicPartition(topic, 0), 0)
            consumer.poll(200)
        with broker.create_client_factory().create_admin() as admin:
            assert topic not in admin.list_topics()
        broker.create_topic(topic, 1)
        broker.send_records(topic, [b"first"])
        assert recorder.poll_until(lambda poll: recorder.values).trouble is None


def test_unreachable_broker_is_reported_and_leaks_no_threads():
    unreachable_broker = Broker(f"127.0.0.1:{find_free_port()}")
    before = set(threading.enumerate())
    with RecordingConsumer(unreachable_broker, "sales", bootstrap_timeout_ms=50) as recorder:
        poll = recorder.poll_until(lambda poll: poll.trouble)
    assert f"kafka://{unreachable_broker.address}/sales cannot be reached" in poll.trouble
    assert "refused" in poll.trouble.lower()
    assert (poll.at_end, poll.positions) == (False, {})
    for thread in set(threading.enumerate()) - before:
        thread.join(30)
        assert not thread.is_alive(), thread


def test_a_restart_of_the_broker_loses_and_repeats_nothing(own_broker):
    topic = own_broker.create_unique_topic(2)
    own_broker.send_records(topic, make_numbered_values("a", 20))
    with RecordingConsumer(own_broker, topic) as recorder:
        recorder.poll_until(lambda poll: len(recorder.values) == 5, limit=1)
        own_broker.stop()
        stopped = time.time_ns() // 1000
        assert (
            max(recorder.poll_until(lambda poll: poll.trouble, limit=0).read_to.values()) < stopped
        )
        own_broker.start()
        own_broker.send_records(topic, make_numbered_values("b", 3))
        assert recorder.poll_until_caught_up().trouble is None
    assert recorder.values == make_numbered_values("a", 20) + make_numbered_values("b", 3)
    assert (recorder.gaps, recorder.changes) == ([], [("assigned", [0, 1])])


def test_added_partitions_are_read_from_their_start(full_broker):
    topic = full_broker.create_unique_topic(1)
    with RecordingConsumer(full_broker, topic) as recorder:
        recorder.poll_to_end()
        full_broker.add_partitions(topic, 3)
        full_broker.send_records(topic, make_numbered_values("v", 3), partition=2)
        recorder.poll_until(lambda poll: len(recorder.values) == 3)
    assert recorder.changes == [("assigned", [0]), ("assigned", [1, 2])]


def test_retention_is_a_gap_except_on_the_first_run(full_broker):
    topic = full_broker.create_unique_topic(1)
    full_broker.send_records(topic, make_numbered_values("a", 4))
    with RecordingConsumer(full_broker, topic) as first:
        first.poll_to_end()
    full_broker.send_records(topic, make_numbered_values("b", 10))
    full_broker.delete_records_before(topic, 0, 11)
    with (
        RecordingConsumer(full_broker, topic, first.stored) as second,
        RecordingConsumer(full_broker, topic) as fresh,
    ):
        assert second.poll_to_end().values == fresh.poll_to_end().values == [b"b7", b"b8", b"b9"]
    (gap,) = second.gaps
    assert gap[:4] == (0, "retention", 4, 11)
    assert "7 messages" in gap.text
    assert not fresh.gaps


def test_retention_that_overtakes_a_running_source_is_a_gap(full_broker):
    topic = full_broker.create_unique_topic(1)
    with RecordingConsumer(full_broker, topic) as recorder:
        recorder.poll_until(lambda poll: poll.at_end, limit=0)
        full_broker.send_records(topic, make_numbered_values("v", 5))
        full_broker.delete_records_before(topic, 0, 3)
        recorder.poll_until_caught_up()
    assert recorder.values == [b"v3", b"v4"]
    assert [gap[:4] for gap in recorder.gaps] == [(0, "retention", 0, 3)]


@pytest.mark.parametrize("size", [2, 5, 9])
def test_topic_recreated_between_runs_is_reported_and_read_from_start(full_broker, size):
    topic = full_broker.create_unique_topic(1)
    full_broker.send_records(topic, make_numbered_values("v", 5))
    with RecordingConsumer(full_broker, topic) as first:
        first.poll_to_end()
    full_broker.recreate_topic(topic, 1)
    full_broker.send_records(topic, make_numbered_values("v", size))
    with RecordingConsumer(full_broker, topic, first.stored) as second:
        assert second.poll_to_end().values == make_numbered_values("v", size)
    assert [gap[:4] for gap in second.gaps] == [(0, "recreated", 5, 0)]


@pytest.mark.parametrize("partitions", [1, 2])
def test_topic_recreated_during_a_long_search_is_reported(full_broker, monkeypatch, partitions):
    topic = full_broker.create_unique_topic(2)
    full_broker.send_records(topic, make_numbered_values("old", 3))
    with RecordingConsumer(full_broker, topic) as recorder:
        recorder.poll_to_end()
        full_broker.recreate_topic(topic, partitions)
        full_broker.send_records(topic, make_numbered_values("new", 8))
        with monkeypatch.context() as patch:
            patch.setattr(kafka_source, "MAX_FETCH_GAP_SECONDS", 0)
            recorder.poll()
        recorder.poll_until(lambda poll: len(recorder.values) >= 11)
    assert recorder.values == make_numbered_values("old", 3) + make_numbered_values("new", 8)
    gaps = sorted(gap[:3] for gap in recorder.gaps)
    assert gaps == [(0, "recreated", 3), (1, "recreated", 0)]


def test_topic_recreated_between_metadata_refreshes_is_read_once(full_broker, monkeypatch):
    monkeypatch.setattr(kafka_metadata, "REFRESH_INTERVAL_SECONDS", 3)
    topic = full_broker.create_unique_topic(1)
    full_broker.send_records(topic, make_numbered_values("old", 3))
    with RecordingConsumer(full_broker, topic, fetch_max_wait_ms=10) as recorder:
        recorder.poll_to_end()
        full_broker.delete_topic(topic)
        for _ in range(10):
            recorder.poll()
        full_broker.create_topic(topic, 1)
        full_broker.send_records(topic, make_numbered_values("new", 8))
        monkeypatch.undo()
        recorder.poll_until(lambda poll: b"new7" in recorder.values)
    assert recorder.values == make_numbered_values("old", 3) + make_numbered_values("new", 8)


def test_failed_assignment_callback_is_retried(broker):
    topic = broker.create_unique_topic()
    broker.send_records(topic, [b"v"])
    with RecordingConsumer(broker, topic) as recorder:

        def fail_once(partitions):
            del recorder.assigned
            raise Unavailable("the database is unavailable")

        recorder.assigned = fail_once
        with pytest.raises(Unavailable):
            recorder.poll_to_end()
        assert recorder.poll_to_end().values == [b"v"]


def test_rebalance_moves_the_minimum_of_partitions(broker):
    topic = broker.create_unique_topic(4)
    stored = {}
    options = broker.fast_eviction_options
    broker.send_records(topic, make_numbered_values("a", 40), keys=make_numbered_values("k", 40))
    with RecordingConsumer(
        broker, topic, stored, shared=True, name=topic, **options
    ) as first_member:
        assert first_member.poll_to_end().owned == {0, 1, 2, 3}
        with RecordingConsumer(
            broker, topic, stored, shared=True, name=topic, **options
        ) as second_member:

            def is_balanced(poll):
                assert not first_member.owned & second_member.owned
                return len(first_member.owned) == len(second_member.owned) == 2

            second_member.poll_until(is_balanced, other_consumers=[first_member])
            broker.send_records(
                topic, make_numbered_values("b", 40), keys=make_numbered_values("k", 40)
            )
            second_member.poll_until(
                lambda poll: len(first_member.values) + len(second_member.values) >= 80,
                other_consumers=[first_member],
            )
        broker.send_records(
            topic, make_numbered_values("c", 40), keys=make_numbered_values("k", 40)
        )
        first_member.poll_until(
            lambda poll: len(first_member.values) + len(second_member.values) >= 120
        )
    expected = (
        make_numbered_values("a", 40)
        + make_numbered_values("b", 40)
        + make_numbered_values("c", 40)
    )
    assert sorted(first_member.values + second_member.values) == sorted(expected)
    moved = sorted(second_member.owned)
    assert first_member.changes == [
        ("assigned", [0, 1, 2, 3]),
        ("revoked", moved),
        ("assigned", moved),
    ]
    assert not first_member.gaps + second_member.gaps


def test_member_survives_broker_restart_and_gets_added_partitions(own_broker):
    topic = own_broker.create_unique_topic(1)
    own_broker.send_records(topic, [b"before"])
    with RecordingConsumer(own_broker, topic, shared=True, metadata_max_age_ms=200) as member:
        member.poll_to_end()
        own_broker.stop()
        member.poll_until(lambda poll: poll.trouble)
        own_broker.start()
        own_broker.add_partitions(topic, 2)
        own_broker.send_records(topic, [b"after"], partition=1)
        member.poll_until(lambda poll: member.owned == {0, 1} and poll.at_end and not poll.trouble)
        member.poll_until_caught_up()
    assert (member.values, member.gaps) == ([b"before", b"after"], [])


def test_sample_topic_reads_to_the_end_or_the_limit(broker):
    topic = broker.create_unique_topic()
    broker.send_records(topic, make_numbered_values("v", 30))
    settings = Settings(source=SourceSettings(kafka=broker.options))

    def read_values(name, limit=None):
        return [
            v for part in sample_topic(broker.get_url(name), settings, limit) for v in part.values
        ]

    assert read_values(topic) == make_numbered_values("v", 30)
    assert read_values(topic, 7) == make_numbered_values("v", 7)
    with pytest.raises(Unavailable, match="does not exist"):
        read_values("no-such-topic")
