"""Kafka brokers for tests, all on loopback, with methods to write and read their topics."""

import atexit
import os
import socket
import tempfile
import time
import uuid
from contextlib import ExitStack, closing, contextmanager
from functools import cache
from pathlib import Path
from types import MappingProxyType

from kafka import TopicPartition

from streamminer.demo.broker import PARTITION_COUNT, start_embedded_broker
from streamminer_connectors.kafka.clients import TopicClientFactory
from tests.support import apache_kafka


def find_free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_for_port(port, process, timeout=60):
    """Wait until a process that was just started listens on loopback."""
    deadline = time.monotonic() + timeout
    while True:
        try:
            socket.create_connection(("127.0.0.1", port), timeout=1).close()
            return
        except OSError:
            assert process.poll() is None, f"{process.args[0]} exited with {process.returncode}"
            assert time.monotonic() < deadline, f"{process.args[0]} does not listen on {port}"
            time.sleep(0.02)


class Broker:
    """A broker that supports the admin API."""

    fast_eviction_options = MappingProxyType(
        {"session_timeout_ms": 6000, "heartbeat_interval_ms": 200}
    )
    """Options with the shortest session timeout that this broker allows."""
    replication_factor = 1

    def __init__(self, address, options=None):
        self.address = address
        self.options = dict(options or {})

    @property
    def cli_arguments(self):
        """`options` as command-line arguments."""
        return [
            argument
            for name, value in self.options.items()
            for argument in ("--set", f"source.kafka.{name}={value}")
        ]

    def get_url(self, topic):
        return f"kafka://{self.address}/{topic}"

    def create_client_factory(self, topic="any"):
        long_timeouts = {"bootstrap_timeout_ms": 60_000, "max_block_ms": 60_000}
        return TopicClientFactory(self.get_url(topic), self.options | long_timeouts)

    def create_unique_topic(self, partitions=PARTITION_COUNT, **spec):
        """Create a topic with a random name. `spec` may have `configs` and `assignments`."""
        name = f"test-{uuid.uuid4().hex[:12]}"
        self.create_topic(name, partitions, **spec)
        return name

    def create_topic(self, topic, partitions, **spec):
        if "assignments" not in spec:
            spec |= {"num_partitions": partitions, "replication_factor": self.replication_factor}
        with self.create_client_factory().create_admin() as admin:
            admin.create_topics({topic: spec}, wait_for_metadata=True)

    def delete_topic(self, topic):
        with self.create_client_factory().create_admin() as admin:
            admin.delete_topics([topic])
            while topic in admin.list_topics():
                time.sleep(0.05)

    def recreate_topic(self, topic, partitions):
        self.delete_topic(topic)
        self.create_topic(topic, partitions)

    def add_partitions(self, topic, total):
        with self.create_client_factory().create_admin() as admin:
            admin.create_partitions({topic: total})

    def delete_records_before(self, topic, partition, offset):
        """Delete the records before `offset`, as retention does."""
        with self.create_client_factory().create_admin() as admin:
            admin.delete_records({TopicPartition(topic, partition): offset})

    def send_records(self, topic, values, keys=None, partition=None, headers=None):
        """Write values, which are bytes, text or None. Those with no key go to partition 0.

        `headers` has one list of (name, bytes) pairs for each value.
        """
        values = list(values)
        keys, headers = keys or [None] * len(values), headers or [None] * len(values)
        with self.create_client_factory(topic).create_producer() as producer:
            futures = [
                producer.send(
                    topic,
                    _encode_text(value),
                    _encode_text(key),
                    pairs,
                    partition=0 if key is None and partition is None else partition,
                )
                for key, value, pairs in zip(keys, values, headers, strict=True)
            ]
            producer.flush(60)
            for future in futures:
                future.get(60)

    def read_records(self, topic):
        """Return all records, sorted by partition and offset."""
        with self.create_client_factory(topic).create_consumer() as consumer:
            topic_partitions = [
                TopicPartition(topic, n) for n in consumer.partitions_for_topic(topic)
            ]
            consumer.assign(topic_partitions)
            for topic_partition, start in consumer.beginning_offsets(topic_partitions).items():
                consumer.seek(topic_partition, start)
            end_offsets = consumer.end_offsets(topic_partitions)
            records = []
            while any(
                consumer.position(topic_partition) < end_offsets[topic_partition]
                for topic_partition in topic_partitions
            ):
                for fetched in consumer.poll(100, 10_000).values():
                    records += fetched
        return sorted(records, key=lambda record: (record.partition, record.offset))


def _encode_text(value):
    return value.encode() if isinstance(value, str) else value


class MockBroker(Broker):
    """librdkafka's mock cluster. Every topic has four partitions, whatever is requested."""

    fast_eviction_options = Broker.fast_eviction_options | {"session_timeout_ms": 3000}

    def __init__(self, embedded):
        super().__init__(embedded.address)
        self._embedded = embedded

    def create_topic(self, topic, partitions):
        self._embedded.create_topic(topic)


class ApacheBroker(Broker):
    """Apache Kafka. Its topics survive `stop` and `start`."""

    def __init__(self, cluster):
        super().__init__(",".join(f"127.0.0.1:{node.port}" for node in cluster.nodes.values()))
        self.cluster = cluster
        self.replication_factor = len(cluster.nodes)

    def start(self):
        self.cluster.start()

    def stop(self):
        self.cluster.stop()


@contextmanager
def start_mock_broker():
    with start_embedded_broker() as embedded:
        yield MockBroker(embedded)


@contextmanager
def start_apache_broker(**options):
    """Start a new cluster, with the `options` of `apache_kafka.Cluster`."""
    with (
        tempfile.TemporaryDirectory(prefix="streamminer-kafka-") as directory,
        closing(apache_kafka.Cluster(Path(directory), **options)) as cluster,
    ):
        cluster.start()
        yield ApacheBroker(cluster)


@cache
def get_shared_broker(purpose):
    """Return this process's Apache Kafka for `purpose`. It starts once and stops at exit."""
    stack = ExitStack()
    atexit.register(stack.close)
    return stack.enter_context(start_apache_broker())


def describe_default_broker():
    """Describe the broker that `open_default_broker` yields."""
    if address := os.environ.get("STREAMMINER_TEST_KAFKA"):
        return f"the cluster at {address}"
    if apache_kafka.is_available():
        return f"Apache Kafka {apache_kafka.read_version()}"
    return (
        "librdkafka's mock cluster, because java or mvn is not on PATH. "
        "Tests that need Apache Kafka are skipped."
    )


@contextmanager
def open_default_broker():
    """Yield the cluster in STREAMMINER_TEST_KAFKA, else Apache Kafka, else (not in CI) the mock."""
    if address := os.environ.get("STREAMMINER_TEST_KAFKA"):
        yield Broker(address)
    elif apache_kafka.is_available() or os.environ.get("CI") == "true":
        yield get_shared_broker("default")
    else:
        with start_mock_broker() as broker:
            yield broker


@contextmanager
def open_benchmark_broker():
    """Yield the cluster in STREAMMINER_TEST_KAFKA, else Apache Kafka with the JVM's full JIT."""
    if address := os.environ.get("STREAMMINER_TEST_KAFKA"):
        yield Broker(address)
    else:
        with start_apache_broker(jvm_options=apache_kafka.THROUGHPUT_OPTIONS) as broker:
            yield broker
