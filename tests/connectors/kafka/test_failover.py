"""Leader elections, on three brokers of Apache Kafka. Node 1 is the controller and stays up."""

import json
from contextlib import suppress

import pytest
from kafka.errors import KafkaConnectionError
from kafka.protocol.admin import ElectionType

from streamminer.demo.shop import simulate
from streamminer.model.settings import Settings
from tests.conftest import require_apache_kafka
from tests.connectors.kafka.recording_consumer import RecordingConsumer, make_numbered_values
from tests.support.brokers import Broker, start_apache_broker
from tests.support.daemon import (
    ServiceProcess,
    compute_expected_events,
    read_topic_events,
    wait_until,
)


@pytest.fixture(scope="module")
def three_brokers():
    require_apache_kafka()
    with start_apache_broker(node_count=3) as broker:
        yield broker


@pytest.fixture
def nodes(three_brokers):
    three_brokers.start()
    return three_brokers.cluster.nodes


@pytest.fixture
def client(nodes):
    """Bootstraps from node 1 only."""
    return Broker(f"127.0.0.1:{nodes[1].port}")


def get_leader(client, topic):
    """Return the leader of partition 0, or None if the request went to a dead broker."""
    with suppress(KafkaConnectionError), client.create_client_factory().create_admin() as admin:
        return admin.describe_topics([topic])[0]["partitions"][0]["leader_id"]


def wait_for_leader(client, topic, node_id):
    wait_until(lambda: get_leader(client, topic) == node_id, f"leader {node_id}")


def test_a_broker_killed_in_mid_run_changes_no_event(three_brokers, nodes, client, tmp_path):
    records = list(simulate(stores=2, days=10, baskets=40).iterate_messages())
    keys, values = zip(*records, strict=True)
    half = len(records) // 2
    sales, events = (client.create_unique_topic(assignments={0: [2, 3, 1]}) for _ in range(2))
    client.send_records(sales, values[:half], keys[:half])
    expected_events = compute_expected_events(records, Settings(), finish=False)
    daemon = ServiceProcess(
        three_brokers.get_url(sales), "--to", three_brokers.get_url(events), "--state", tmp_path
    )
    try:
        daemon.wait_until(lambda: client.read_records(events))
        nodes[2].kill()
        wait_for_leader(client, sales, 3)
        client.send_records(sales, values[half:], keys[half:])
        expected_count = sum(map(len, expected_events.values()))
        daemon.wait_until(
            lambda: sum(map(len, read_topic_events(client, events).values())) >= expected_count
        )
        daemon.stop()
    finally:
        daemon.kill()
    assert read_topic_events(client, events) == expected_events
    assert not [
        record
        for record in client.read_records(events)
        if json.loads(record.value)["data"].get("cause")
    ]


def test_an_unclean_election_skips_no_new_message(nodes, client):
    """Readers that are running, paused and stopped during the election all resume at offset 10."""
    topic = client.create_unique_topic(assignments={0: [2, 3]})
    client.send_records(topic, make_numbered_values("replicated", 10))
    nodes[3].stop()
    client.send_records(topic, make_numbered_values("lost", 20))
    with RecordingConsumer(client, topic) as stopped:
        stopped.poll_to_end()
    with RecordingConsumer(client, topic) as running, RecordingConsumer(client, topic) as paused:
        running.poll_to_end()
        paused.poll_to_end()
        nodes[2].stop()
        nodes[3].start()
        with client.create_client_factory().create_admin() as admin:
            admin.elect_leaders(ElectionType.UNCLEAN, {topic: [0]})
        wait_for_leader(client, topic, 3)
        running.poll()
        client.send_records(topic, make_numbered_values("new", 30))
        for recorder in (running, paused):
            recorder.poll_until(lambda poll, recorder=recorder: b"new29" in recorder.values)
    with RecordingConsumer(client, topic, stopped.stored) as restarted:
        assert restarted.poll_to_end().values == make_numbered_values("new", 30)
    for recorder in (running, paused):
        assert recorder.values[30:] == make_numbered_values("new", 30)
    for recorder in (running, paused, restarted):
        assert [gap[:4] for gap in recorder.gaps] == [(0, "truncated", 30, 10)]
