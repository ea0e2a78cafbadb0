"""Refresh a topic's metadata on a thread, so that a poll never blocks on an unavailable broker."""

import threading
import time
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from types import MappingProxyType
from typing import Any, NamedTuple

from kafka import IsolationLevel, OffsetSpec, TopicPartition
from kafka import errors as kafka_errors

from streamminer_connectors.kafka.clients import TopicClientFactory
from streamminer_connectors.kafka.compat import request_epoch_end, set_unknown_topic_callback
from streamminer_connectors.kafka.reconnect import run_with_reconnect

REFRESH_INTERVAL_SECONDS = 0.5
_LEADER_CHANGE_ERRORS = (
    kafka_errors.FencedLeaderEpochError,
    kafka_errors.UnknownLeaderEpochError,
    kafka_errors.NotLeaderForPartitionError,
)


class OffsetRange(NamedTuple):
    """The range of offsets in a partition's log."""

    start: int
    end: int
    """The high watermark, which includes open transactions and the records after them."""
    stable_end: int | None = None
    """The last stable offset, if an open transaction holds it below `end`."""
    leader_epoch: int = -1
    """The current leader's epoch, or -1 if the broker reports none."""


class EpochEnd(NamedTuple):
    """Where `requested_epoch` ends in the current leader's log."""

    requested_epoch: int
    leader_epoch: int
    """The latest epoch in that log that is at most `requested_epoch`, or -1 if unknown."""
    end_offset: int


class TopicMetadata(NamedTuple):
    """A snapshot of a topic's partitions and offsets."""

    requested_at: float
    """A `time.monotonic` value."""
    wall_time_us: int
    """The same instant as Unix time."""
    topic_id: str
    """Empty before Kafka 2.8."""
    partitions: frozenset[int]
    offset_ranges: Mapping[int, OffsetRange]
    """Only the partitions that have a leader."""
    epoch_ends: Mapping[int, EpochEnd] = MappingProxyType({})
    """By partition, the results of the epoch queries."""


def fetch_topic_metadata(
    admin: Any, topic: str, epoch_queries: Mapping[int, int] | None = None
) -> TopicMetadata:
    """Query `topic`, and the end of each leader epoch in `epoch_queries`. Raises `KafkaError`."""
    requested_at, wall_time_us = time.monotonic(), time.time_ns() // 1000
    (description,) = admin.describe_topics([topic])
    if description["error_code"]:
        raise kafka_errors.for_code(description["error_code"])(topic)
    partitions = {entry["partition_index"]: entry for entry in description["partitions"]}
    with_leader = [
        TopicPartition(topic, partition)
        for partition, entry in partitions.items()
        if entry["leader_id"] >= 0
    ]
    latest = dict.fromkeys(with_leader, OffsetSpec.LATEST)
    starts = admin.list_partition_offsets(dict.fromkeys(with_leader, OffsetSpec.EARLIEST))
    # In this order, records written between the two requests cannot look like a transaction.
    ends = admin.list_partition_offsets(latest)
    stable_ends = admin.list_partition_offsets(latest, IsolationLevel.READ_COMMITTED)
    offset_ranges, epoch_ends = {}, {}
    for entry in with_leader:
        partition, end, stable_end = entry.partition, ends[entry].offset, stable_ends[entry].offset
        leader_id, epoch = (
            partitions[partition].get(key, -1) for key in ("leader_id", "leader_epoch")
        )
        offset_ranges[partition] = OffsetRange(
            starts[entry].offset, end, stable_end if 0 <= stable_end < end else None, epoch
        )
        if epoch_queries and (query := epoch_queries.get(partition)) is not None:
            with suppress(*_LEADER_CHANGE_ERRORS):  # The next refresh retries.
                result = request_epoch_end(admin, leader_id, topic, partition, epoch, query)
                epoch_ends[partition] = EpochEnd(query, *result)
    topic_id = str(description.get("topic_id") or "")
    return TopicMetadata(
        requested_at, wall_time_us, topic_id, frozenset(partitions), offset_ranges, epoch_ends
    )


def _select_newer(earlier: TopicMetadata, later: TopicMetadata) -> TopicMetadata:
    """Return `later`, unless it has fewer partitions of the same topic, from a stale broker."""
    is_same_topic = bool(later.topic_id) and later.topic_id == earlier.topic_id
    return earlier if is_same_topic and later.partitions < earlier.partitions else later


def _is_same_log(earlier: TopicMetadata, later: TopicMetadata) -> bool:
    """Return whether `later` continues the log of `earlier`. A new leader may have truncated it."""
    return (
        earlier.topic_id == later.topic_id
        and earlier.partitions <= later.partitions
        and all(
            offset_range.end <= later.offset_ranges[partition].end
            and offset_range.leader_epoch >= later.offset_ranges[partition].leader_epoch
            for partition, offset_range in earlier.offset_ranges.items()
            if partition in later.offset_ranges
        )
    )


class ConsumerSession:
    """A consumer, with the latest metadata of the one continuous log that it reads."""

    def __init__(self, consumer: Any, metadata: TopicMetadata) -> None:
        self.consumer = consumer
        self.metadata = metadata
        self.is_invalid = False
        self.lock = threading.Lock()
        """Held while the consumer is in use, so that it is not closed meanwhile."""

    def close(self) -> None:
        self.is_invalid = True
        with self.lock:
            self.consumer.close(timeout_ms=0)


class MetadataMonitor:
    """Provides `session` while the topic is readable, and `error_message` while it is not.

    After any failure it creates a new session from the bootstrap servers. Brokers may therefore
    return at other addresses, and no fetch from a replaced log is delivered.
    """

    def __init__(self, topic: TopicClientFactory) -> None:
        self.session: ConsumerSession | None = None
        self.error_message: str | None = None
        self.changed = threading.Event()
        self.epoch_queries: Mapping[int, int] = {}
        """Set by the source: for each partition, a leader epoch whose end offset it needs."""
        self._topic = topic
        self._refresh_requested = threading.Event()
        self._closed = threading.Event()
        self._thread = threading.Thread(
            target=self._run_refresh_loop, name="kafka-metadata", daemon=True
        )
        self._thread.start()

    def request_refresh(self) -> None:
        self._refresh_requested.set()

    def invalidate_session(self, session: ConsumerSession) -> None:
        """Discard the consumer of `session`, and reconnect."""
        session.is_invalid = True
        self.request_refresh()

    def close(self) -> None:
        self._closed.set()
        self._refresh_requested.set()
        self._thread.join(0.2)

    def _run_refresh_loop(self) -> None:
        run_with_reconnect(
            self._run_session, self._record_error, self._closed, REFRESH_INTERVAL_SECONDS
        )

    def _record_error(self, error: Exception) -> None:
        self.error_message = self._topic.describe_error(error)
        self.changed.set()

    def _run_session(self) -> None:
        with ExitStack() as stack:
            admin = stack.enter_context(self._topic.create_admin())
            latest = fetch_topic_metadata(admin, self._topic.name, self.epoch_queries)
            session = ConsumerSession(self._topic.create_consumer(), latest)
            stack.callback(session.close)
            set_unknown_topic_callback(session.consumer, lambda: self.invalidate_session(session))
            self.session, self.error_message = session, None
            while _is_same_log(session.metadata, latest):
                session.metadata = latest
                self.changed.set()
                duration = (
                    time.monotonic() - latest.requested_at
                )  # Long, with thousands of partitions.
                self._refresh_requested.wait(
                    min(max(REFRESH_INTERVAL_SECONDS, 5 * duration), 3 * REFRESH_INTERVAL_SECONDS)
                )
                self._refresh_requested.clear()
                if session.is_invalid or self._closed.is_set():
                    return
                latest = _select_newer(
                    latest, fetch_topic_metadata(admin, self._topic.name, self.epoch_queries)
                )
