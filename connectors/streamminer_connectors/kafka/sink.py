"""The exactly-once Kafka sink: CloudEvents in structured mode, keyed by stream."""

from collections.abc import Mapping, Sequence
from typing import Any

from streamminer.model.errors import InputError, Unavailable
from streamminer.model.settings import Settings
from streamminer.model.settings.subscribers import Subscriber
from streamminer.model.sink import Delivery
from streamminer_connectors.kafka.clients import TopicClientFactory
from streamminer_connectors.kafka.producer import ProducerRecord, TopicWriter
from streamminer_connectors.kafka.sink_deduplication import (
    OUTBOX_HEADER,
    SEQUENCE_HEADER,
    WrittenEventIndex,
)
from streamminer_connectors.secrets import resolve_secrets, split_scheme
from streamminer_connectors.sinks.grouping import group_by_outbox
from streamminer_connectors.topic_selection import parse_kafka_url

_CONTENT_TYPE = ("content-type", b"application/cloudevents+json; charset=UTF-8")


def get_kafka_options(url: str, settings: Settings) -> Mapping[str, Any]:
    """Return `source.kafka`, or {} if `url` is another cluster, which must not get its secrets."""
    source_url = resolve_secrets(settings.source.url or "")
    if split_scheme(source_url)[0] != "kafka":
        return settings.source.kafka
    shared_servers = set(parse_kafka_url(source_url)[0]) & set(
        TopicClientFactory(resolve_secrets(url), {}).servers
    )
    return settings.source.kafka if shared_servers else {}


class KafkaSink:
    """Before each write, reads the topic to skip events from an earlier attempt or owner."""

    for_people = False

    def __init__(self, subscriber: Subscriber, settings: Settings) -> None:
        options = subscriber.kafka
        self._writer = TopicWriter(
            subscriber.url,
            get_kafka_options(subscriber.url, settings) if options is None else options,
        )
        self._index: WrittenEventIndex | None = None

    def send(self, deliveries: Sequence[Delivery]) -> None:
        try:
            with self._writer.topic.translate_errors():
                self._send_missing(deliveries)
        except (Unavailable, InputError) as error:
            self._close_index()
            raise Unavailable(str(error)) from None

    def check(self) -> None:
        self._writer.get_partition_count()

    def refresh(self, alerts: Sequence[Delivery]) -> None:
        """Do nothing: each alert is written once."""

    def close(self) -> None:
        self._writer.close()
        self._close_index()

    def _send_missing(self, deliveries: Sequence[Delivery]) -> None:
        self._writer.flush()  # The index cannot see records that are in flight.
        self._writer.get_partition_count()
        index = self._index = self._index or WrittenEventIndex(self._writer.topic)

        missing_deliveries = {delivery.body: delivery for delivery in deliveries}
        first_numbers = {
            outbox.encode(): outbox_deliveries[0].number
            for outbox, outbox_deliveries in group_by_outbox(deliveries).items()
        }
        for body in index.iterate_written_events(first_numbers):
            missing_deliveries.pop(body, None)

        futures = list(
            self._writer.enqueue_records(map(_build_record, missing_deliveries.values()))
        )
        self._writer.flush()
        end_offsets: dict[int, int] = {}
        origins: dict[int, list[tuple[bytes, int]]] = {}
        for delivery, future in zip(missing_deliveries.values(), futures, strict=True):
            end_offsets[future.value.partition] = future.value.offset + 1
            origin = (delivery.outbox.encode(), delivery.number)
            origins.setdefault(future.value.partition, []).append(origin)
        for partition, end_offset in end_offsets.items():
            index.record_write(partition, end_offset, origins[partition])

    def _close_index(self) -> None:
        index, self._index = self._index, None
        if index:
            index.close()


def _build_record(delivery: Delivery) -> ProducerRecord:
    origin = ((OUTBOX_HEADER, delivery.outbox.encode()), (SEQUENCE_HEADER, b"%d" % delivery.number))
    return ProducerRecord(delivery.stream.encode(), delivery.body, (_CONTENT_TYPE, *origin))
