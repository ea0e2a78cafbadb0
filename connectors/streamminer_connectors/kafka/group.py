"""The consumer group, which assigns partitions to members and exposes offsets to lag monitors.

The group member is a consumer that fetches nothing and is polled on a dedicated thread. A long
search therefore cannot cause an eviction, and the service sees assignment changes on its own
thread, at its next poll.
"""

import threading
import time
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any

from kafka import AsyncConsumerRebalanceListener, OffsetAndMetadata, TopicPartition
from kafka.errors import KafkaError

from streamminer_connectors.kafka.clients import TopicClientFactory
from streamminer_connectors.kafka.compat import (
    COOPERATIVE_ASSIGNMENT_STRATEGY,
    get_stable_generation,
    sleep_on_event_loop,
)
from streamminer_connectors.kafka.metadata import MetadataMonitor
from streamminer_connectors.kafka.reconnect import run_with_reconnect

REVOCATION_TIMEOUT_SECONDS = 60.0
"""How long a rebalance waits for the service to release a partition. After that the new owner
acquires it anyway, and the lease epoch in the state fences this member."""


class ConsumerGroup(AsyncConsumerRebalanceListener):  # type: ignore[misc]
    """With `is_member`, joins the group `name`. Otherwise only commits offsets to it."""

    def __init__(
        self, topic: TopicClientFactory, name: str, monitor: MetadataMonitor, *, is_member: bool
    ) -> None:
        self.assignment: Mapping[int, object] = {}
        """A token for each assigned partition. It is replaced at each assignment, so a revocation
        and reassignment between two polls is detected."""
        self.owned_partitions: Collection[int] = ()
        """Set by the source: the partitions that the service has not released."""
        self.error_message: str | None = None
        self._topic, self._group_name, self._monitor, self._is_member = (
            topic,
            name,
            monitor,
            is_member,
        )
        self._stable_generation: int | None = None
        self._revocation_generation: int | None = None
        self._consumer: Any = None
        self._offsets: Mapping[int, int] = {}
        self._committed_offsets: Mapping[int, int] = {}
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._run_poll_loop, name="kafka-group", daemon=True)
        self._thread.start()

    @property
    def is_stable(self) -> bool:
        """Whether this member has joined, and no partition is moving to or from it."""
        return (
            self._stable_generation is not None
            and self._stable_generation == get_stable_generation(self._consumer)
        )

    def commit(self, offsets: Mapping[int, int]) -> None:
        self._offsets = {**self._offsets, **offsets}

    def close(self) -> None:
        self._closed.set()
        self._thread.join(0.8)

    def _run_poll_loop(self) -> None:
        while not (self._monitor.session if self._is_member else self._offsets):
            if self._closed.wait(0.1) and not self._offsets:
                return
        retry_delay_seconds = 1 if self._is_member else 10
        run_with_reconnect(self._run_session, self._record_error, self._closed, retry_delay_seconds)
        self.assignment, self._stable_generation = {}, None

    def _record_error(self, error: Exception) -> None:
        """Report `error`, unless offsets are committed only for lag monitors."""
        if self._is_member:
            self.error_message = self._topic.describe_error(error)
        self.assignment, self._stable_generation = {}, None

    def _run_session(self) -> None:
        self._consumer = consumer = self._topic.create_consumer(
            group_id=self._topic.get_option("group_id") or self._group_name,
            group_instance_id=self._topic.get_option("group_instance_id")
            if self._is_member
            else None,
            partition_assignment_strategy=COOPERATIVE_ASSIGNMENT_STRATEGY,
            metadata_max_age_ms=self._topic.get_option("metadata_max_age_ms") or 5_000,
        )
        try:
            if self._is_member:
                consumer.subscribe([self._topic.name], listener=self)
                consumer.partitions_for_topic(self._topic.name)  # The leader needs them.
            last_joined_at = time.monotonic()
            while not self._closed.is_set():
                if self._is_member:
                    consumer.poll(timeout_ms=300)
                    last_joined_at = self._check_joined(last_joined_at)
                else:
                    self._closed.wait(1)
                self._commit_offsets()
            self._commit_offsets()
        finally:
            consumer.close(timeout_ms=500)

    def _check_joined(self, last_joined_at: float) -> float:
        """Return when the member was last in a stable group. Raise `KafkaError` after a timeout.

        kafka-python retries silently, and never returns to the bootstrap servers.
        """
        if (generation := get_stable_generation(self._consumer)) not in (
            None,
            self._revocation_generation,
        ):
            self.error_message, self._stable_generation = None, generation
            return time.monotonic()
        if time.monotonic() - last_joined_at > 2 * REVOCATION_TIMEOUT_SECONDS:
            raise KafkaError(f"the consumer group {self._group_name} could not be joined")
        return last_joined_at

    def _commit_offsets(self) -> None:
        pending_offsets = {
            partition: offset
            for partition, offset in self._offsets.items()
            if partition in self.owned_partitions
        }
        if pending_offsets and pending_offsets != self._committed_offsets:
            offsets = {
                TopicPartition(self._topic.name, partition): OffsetAndMetadata(offset, "", -1)
                for partition, offset in pending_offsets.items()
            }
            # If a member stops polling during a join, kafka-python restarts the join.
            if not self._is_member:
                self._consumer.commit(offsets, timeout_ms=1_000)
                self._committed_offsets = pending_offsets
            elif self.is_stable:
                with suppress(KafkaError):
                    self._consumer.commit(offsets, timeout_ms=500)
                    self._committed_offsets = pending_offsets

    async def on_partitions_assigned(self, assigned: Collection[Any]) -> None:
        self._consumer.pause(*assigned)
        for topic_partition in assigned:
            self._consumer.seek(topic_partition, 0)  # Avoids a committed-offset lookup.
        self.assignment = {
            **self.assignment,
            **{topic_partition.partition: object() for topic_partition in assigned},
        }
        self._monitor.changed.set()

    async def on_partitions_lost(self, lost: Collection[Any]) -> None:
        lost_partitions = {topic_partition.partition for topic_partition in lost}
        self.assignment = {
            partition: token
            for partition, token in self.assignment.items()
            if partition not in lost_partitions
        }
        self._offsets = {
            partition: offset
            for partition, offset in self._offsets.items()
            if partition not in lost_partitions
        }
        self._monitor.changed.set()

    async def on_partitions_revoked(self, revoked: Collection[Any]) -> None:
        self._revocation_generation = get_stable_generation(
            self._consumer
        )  # The next one reassigns them.
        await self.on_partitions_lost(revoked)
        deadline = time.monotonic() + REVOCATION_TIMEOUT_SECONDS
        while any(
            topic_partition.partition in self.owned_partitions for topic_partition in revoked
        ):
            if self._closed.is_set() or time.monotonic() > deadline:
                return
            await sleep_on_event_loop(self._consumer, 0.05)
