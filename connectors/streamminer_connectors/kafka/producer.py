"""Write records to a topic, in order for each key, with a bounded backlog."""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from kafka import errors as kafka_errors

from streamminer.model.errors import InputError, Unavailable
from streamminer_connectors.kafka.clients import TopicClientFactory
from streamminer_connectors.kafka.compat import abort_producer, hash_record_key
from streamminer_connectors.kafka.metadata import fetch_topic_metadata
from streamminer_connectors.secrets import resolve_secrets

BROKER_TIMEOUT_SECONDS = 15.0
"""The time without a response after which the broker counts as unavailable."""
MAX_BACKLOG_BYTES = 16 << 20
_RECORD_OVERHEAD_BYTES = 600


class ProducerRecord(NamedTuple):
    key: bytes | None
    value: bytes | None
    headers: Sequence[tuple[str, bytes]] = ()


class TopicWriter:
    """An idempotent producer. It connects at the first write, and again after a failure.

    After a timeout, unacknowledged records stay with the producer, whose retries write no
    duplicates. The next call waits for them first.
    """

    def __init__(self, url: str, options: Mapping[str, Any]) -> None:
        self.topic = TopicClientFactory(resolve_secrets(url), options)
        self._producer: Any = None
        self._backlog: deque[tuple[Any, int]] = deque()
        self._backlog_bytes = 0

    def write(self, records: Iterable[ProducerRecord]) -> None:
        """Send `records` and wait for acknowledgement. Raise `InputError` if one is too large."""
        self.flush()
        deque(self.enqueue_records(records), maxlen=0)
        self.flush()

    def enqueue_records(self, records: Iterable[ProducerRecord]) -> Iterator[Any]:
        """Send each record and yield its future. Block while the backlog is full."""
        partition_count = self.get_partition_count()
        send, topic_name = self._producer.send, self.topic.name
        for key, value, headers in records:
            if key is None and value is None:  # kafka-python rejects a record with neither.
                value = b""
            partition = None if key is None else hash_record_key(key) % partition_count
            try:
                future = send(topic_name, value, key, list(headers), partition)
            except kafka_errors.KafkaError as error:
                raise self._handle_failure(error) from None
            size = len(value or b"") + _RECORD_OVERHEAD_BYTES
            self._backlog.append((future, size))
            self._backlog_bytes += size
            if self._backlog_bytes > MAX_BACKLOG_BYTES:
                self._drain_backlog(MAX_BACKLOG_BYTES // 2)
            yield future

    def get_partition_count(self) -> int:
        """Return the topic's partition count. This creates the topic if the broker allows it."""
        with self.topic.translate_errors():
            self._producer = self._producer or self.topic.create_producer()
        try:
            return len(self._producer.partitions_for(self.topic.name))
        except kafka_errors.KafkaError as error:
            self.close()
            with self.topic.translate_errors(), self.topic.create_admin() as admin:
                fetch_topic_metadata(admin, self.topic.name)  # Raises for a missing topic.
            raise self._handle_failure(error) from None

    def flush(self) -> None:
        self._drain_backlog(0)

    def close(self) -> None:
        """Close the producer, and discard unacknowledged records."""
        producer, self._producer = self._producer, None
        self._backlog.clear()
        self._backlog_bytes = 0
        if producer:
            abort_producer(producer)

    def _drain_backlog(self, max_bytes: int) -> None:
        while self._backlog_bytes > max_bytes:
            future, size = self._backlog[0]
            try:
                future.get(BROKER_TIMEOUT_SECONDS)
            except kafka_errors.KafkaError as error:
                if future.is_done:
                    raise self._handle_failure(error) from None
                raise Unavailable(
                    f"{self.topic} has acknowledged nothing for {BROKER_TIMEOUT_SECONDS:g} seconds."
                ) from None
            self._backlog.popleft()
            self._backlog_bytes -= size

    def _handle_failure(self, error: Exception) -> Exception:
        self.close()
        if isinstance(error, kafka_errors.MessageSizeTooLargeError):
            return InputError(
                f"A message is too large for {self.topic}. Raise the topic's max.message.bytes, "
                "and max_request_size among the Kafka options."
            )
        return Unavailable(self.topic.describe_error(error))
