"""An in-process Kafka broker: librdkafka's mock cluster, on loopback.

It implements the Kafka protocol, so the service needs no special case. It retains about the newest
5 MiB of each partition, in memory.
"""

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from streamminer.model.errors import Unavailable, import_optional

PARTITION_COUNT = 4
"""The partition count of every topic. The mock cluster cannot be configured with another."""


class EmbeddedBroker:
    """A mock cluster, which runs for the lifetime of `producer`."""

    def __init__(self, producer: Any) -> None:
        self._producer = producer
        (node,) = producer.list_topics(timeout=30).brokers.values()
        self.address = f"{node.host}:{node.port}"

    def create_topic(self, topic: str) -> None:
        """Create `topic`. The mock cluster does so on a metadata request."""
        self._producer.list_topics(topic, timeout=30)

    def send_messages(self, topic: str, messages: Iterable[tuple[bytes, bytes]]) -> None:
        """Produce the (key, value) pairs in `messages`, and wait for the acknowledgements."""
        for key, value in messages:
            self._producer.produce(topic, value, key)
        if self._producer.flush(60):
            raise Unavailable("The embedded broker did not acknowledge the messages within 60 s.")

    def get_topic_url(self, topic: str) -> str:
        return f"kafka://{self.address}/{topic}"


@contextmanager
def start_embedded_broker(*topics: str) -> Iterator[EmbeddedBroker]:
    """Run a broker with `topics` until the block exits."""
    confluent_kafka = import_optional("confluent_kafka", "demo")
    producer = confluent_kafka.Producer(
        {"test.mock.num.brokers": 1, "log_level": 0}, logger=logging.getLogger("librdkafka")
    )
    try:
        broker = EmbeddedBroker(producer)
        for topic in topics:
            broker.create_topic(topic)
        yield broker
    finally:
        producer.close()
