"""A Kafka topic as a source of sales."""

import logging
import time
from collections.abc import Collection, Mapping
from typing import Any

from kafka import TopicPartition
from kafka import errors as kafka_errors

from streamminer.model.settings import Settings
from streamminer.model.source import Gap, Messages, Owner, Poll, Position
from streamminer.model.source_records import concat_messages, create_empty_messages
from streamminer_connectors.kafka.clients import TopicClientFactory
from streamminer_connectors.kafka.fetcher import poll_blocks
from streamminer_connectors.kafka.group import ConsumerGroup
from streamminer_connectors.kafka.metadata import ConsumerSession, MetadataMonitor, TopicMetadata
from streamminer_connectors.kafka.partition_state import PartitionState
from streamminer_connectors.kafka.record_batch import RecordBlock

log = logging.getLogger("streamminer")

MAX_FETCH_GAP_SECONDS = 10.0
"""After this time without a fetch, the source reconnects to verify the topic's identity.
kafka-python fetches by name, so it would read a recreated topic from the previous offsets."""


class KafkaSource:
    """Reads committed records from the positions that `owner` has stored.

    The group's committed offsets are never read: the owner's state is authoritative.
    """

    def __init__(self, url: str, settings: Settings, owner: Owner, *, shared: bool) -> None:
        self._topic = TopicClientFactory(url, settings.source.kafka)
        self._owner = owner
        self._is_group_member = shared
        self._partitions: dict[int, PartitionState] = {}
        self._assignment_tokens: Mapping[int, object] = {}
        self._allowed_partitions: Collection[int] | None = None
        self._target_offsets: dict[int, int] = {}
        self._gaps: list[Gap] = []
        self._is_assignment_complete = False
        self._session: ConsumerSession | None = None
        self._sampled_metadata: TopicMetadata | None = None
        self._last_fetch_at = time.monotonic()
        self._fetch_error: str | None = None
        self._monitor = MetadataMonitor(self._topic)
        self._group = ConsumerGroup(self._topic, settings.name, self._monitor, is_member=shared)

    @property
    def partition_count(self) -> int | None:
        """The number of partitions of the topic, or None until that is known."""
        return len(self._session.metadata.partitions) if self._session else None

    def restrict_partitions(self, partitions: Collection[int]) -> None:
        """From the next poll on, own only `partitions`. This has no effect on a group member."""
        self._allowed_partitions = partitions

    def poll(self, timeout: float, limit: int) -> Poll:
        deadline = time.monotonic() + timeout
        records: list[RecordBlock] = []
        self._monitor.changed.clear()
        session = self._get_session(is_fetching=limit > 0)
        self._update_assignment(session)
        has_waited = False
        if session:
            with session.lock:
                if not session.is_invalid:
                    has_waited = self._fetch_records(session, records, deadline, limit)
        if not has_waited:
            self._monitor.changed.wait(max(0.0, deadline - time.monotonic()))
        return self._build_poll(records)

    def commit(self, positions: Mapping[int, Position]) -> None:
        self._group.commit(
            {partition: position.offset for partition, position in positions.items()}
        )

    def close(self) -> None:
        self._group.close()
        self._monitor.close()

    def _get_session(self, is_fetching: bool) -> ConsumerSession | None:
        session = self._monitor.session
        if session is not self._session:
            self._session, self._last_fetch_at = session, time.monotonic()
            for state in self._partitions.values():
                state.invalidate_position()
        if session and is_fetching:
            is_stale = time.monotonic() - self._last_fetch_at > MAX_FETCH_GAP_SECONDS
            if is_stale and self._partitions:
                self._monitor.invalidate_session(session)
            self._last_fetch_at = time.monotonic()
        return session if session and not session.is_invalid else None

    def _update_assignment(self, session: ConsumerSession | None) -> None:
        """Notify the owner of assignment changes. If it raises, the next poll retries."""
        metadata = session.metadata if session else None
        is_stable = self._group.is_stable or not self._is_group_member
        assignment = self._group.assignment
        if not self._is_group_member:
            assignment = dict.fromkeys(metadata.partitions) if metadata else self._assignment_tokens
            if self._allowed_partitions is not None:
                assignment = dict.fromkeys(assignment.keys() & set(self._allowed_partitions))

        deleted = {
            partition
            for partition in self._partitions
            if metadata and partition not in metadata.partitions
        }
        reassigned = {
            partition
            for partition in self._partitions
            if partition not in assignment
            or assignment[partition] is not self._assignment_tokens[partition]
        }
        if revoked := sorted(deleted | reassigned):
            self._owner.revoked(revoked)
            self._gaps += [
                self._partitions[partition].create_deletion_gap() for partition in sorted(deleted)
            ]
            for partition in revoked:
                self._gaps += self._partitions.pop(partition).gaps
            self._group.owned_partitions = frozenset(self._partitions)

        if metadata:
            for partition, offset_range in metadata.offset_ranges.items():
                self._target_offsets.setdefault(partition, offset_range.end)
            if added := sorted(
                assignment.keys() & metadata.offset_ranges.keys() - self._partitions.keys()
            ):
                stored_positions = self._owner.assigned(added)
                for partition in added:
                    position = stored_positions.get(partition) or Position(
                        metadata.offset_ranges[partition].start
                    )
                    state = PartitionState(
                        self._topic.name, partition, position, self._target_offsets[partition]
                    )
                    self._partitions[partition] = state
                self._monitor.request_refresh()
        self._assignment_tokens = {
            partition: assignment[partition] for partition in self._partitions
        }
        self._group.owned_partitions = frozenset(self._partitions)
        self._is_assignment_complete = (
            is_stable and metadata is not None and assignment.keys() <= self._partitions.keys()
        )

    def _fetch_records(
        self, session: ConsumerSession, records: list[RecordBlock], deadline: float, limit: int
    ) -> bool:
        """Append up to `limit` records to `records`. Return whether the consumer was polled."""
        metadata, consumer = session.metadata, session.consumer
        positioned = self._position_consumer(consumer, metadata)
        is_new_metadata = metadata is not self._sampled_metadata
        self._sampled_metadata = metadata
        if is_new_metadata:
            for state in positioned.values():
                if offset_range := metadata.offset_ranges.get(state.partition):
                    state.record_end_offset(metadata.wall_time_us, offset_range.end)
                    if warning := state.track_transaction(
                        metadata.requested_at, offset_range.stable_end
                    ):
                        log.warning(warning, extra={"partition": state.partition})
        if not positioned or not limit:
            return False
        try:
            timeout = max(0.0, deadline - time.monotonic())
            for topic_partition, blocks in poll_blocks(consumer, timeout * 1000, limit).items():
                state = positioned[topic_partition]
                if session.is_invalid or state.observe_epoch(blocks[-1][-1].leader_epoch):
                    self._monitor.invalidate_session(session)  # Recheck for truncation.
                    continue
                for block in blocks:
                    if (accepted := state.accept_records(block)) is None:
                        consumer.seek(topic_partition, state.offset)
                        break
                    records += [accepted] if accepted else []
                    self._fetch_error = None
            if (is_new_metadata or not records) and not session.is_invalid:
                for topic_partition, state in positioned.items():
                    if state.has_backlog:
                        state.skip_to(consumer.position(topic_partition, timeout_ms=0) or 0)
        except kafka_errors.OffsetOutOfRangeError, kafka_errors.LogTruncationError:
            self._monitor.invalidate_session(session)  # The next seek finds the cause.
        except Exception as error:  # A codec may raise any exception for a corrupt batch.
            self._fetch_error = (
                f"{self._topic.describe_error(error)} {self._describe_next_offsets()}"
            )
            self._monitor.invalidate_session(session)
            if not records:
                time.sleep(max(0.0, deadline - time.monotonic()))
        else:
            if not any(state.has_backlog for state in positioned.values()):
                self._fetch_error = None
        return True

    def _describe_next_offsets(self) -> str:
        offsets = [
            f"{partition}@{state.offset}"
            for partition, state in self._partitions.items()
            if state.has_backlog
        ]
        return f"Next to read, as partition@offset: {', '.join(offsets[:10]) or 'nothing'}."

    def _position_consumer(
        self, consumer: Any, metadata: TopicMetadata
    ) -> dict[Any, PartitionState]:
        """Assign and seek each partition that `metadata` can verify, and return their states."""
        positioned, epoch_queries = {}, {}
        for partition, state in self._partitions.items():
            if not state.is_positioned:
                if (
                    partition not in metadata.offset_ranges
                    or metadata.requested_at <= state.assigned_at
                ):
                    continue
                epoch = state.get_epoch_query(metadata.topic_id, metadata.offset_ranges[partition])
                result = metadata.epoch_ends.get(partition)
                if epoch is not None and (result is None or result.requested_epoch != epoch):
                    epoch_queries[partition] = epoch
                    continue
            positioned[TopicPartition(self._topic.name, partition)] = state
        if epoch_queries != self._monitor.epoch_queries:
            self._monitor.epoch_queries = epoch_queries
            self._monitor.request_refresh()
        if positioned.keys() != consumer.assignment():
            consumer.assign(list(positioned))
        for topic_partition, state in positioned.items():
            if not state.is_positioned:
                offset_range = metadata.offset_ranges[topic_partition.partition]
                was_queried = state.get_epoch_query(metadata.topic_id, offset_range) is not None
                epoch_end = metadata.epoch_ends[topic_partition.partition] if was_queried else None
                consumer.seek(
                    topic_partition,
                    state.resolve_fetch_offset(metadata.topic_id, offset_range, epoch_end),
                )
                self._sampled_metadata = None
        return positioned

    def _build_poll(self, records: list[RecordBlock]) -> Poll:
        states = self._partitions.items()
        gaps, self._gaps = self._gaps, []
        for _, state in states:
            state.advance_read_to()
            gaps += state.gaps
            state.gaps.clear()
        return Poll(
            messages=_build_messages(self._topic.name, records),
            positions={partition: state.position for partition, state in states},
            read_to={partition: state.read_to for partition, state in states},
            lag={partition: max(0, state.end_offset - state.offset) for partition, state in states},
            at_end=self._is_assignment_complete and all(state.is_at_target for _, state in states),
            gaps=gaps,
            trouble=self._monitor.error_message
            or self._group.error_message
            or self._fetch_error
            or self._describe_leaderless_partitions(),
        )

    def _describe_leaderless_partitions(self) -> str | None:
        metadata = self._session.metadata if self._session else None
        if metadata and (leaderless := metadata.partitions - metadata.offset_ranges.keys()):
            return f"No broker leads these partitions of {self._topic}: {sorted(leaderless)}."
        return None


def _build_messages(topic: str, blocks: list[RecordBlock]) -> Messages:
    parts = [block.build_messages(topic) for block in blocks]
    return concat_messages(parts) if parts else create_empty_messages(topic)
