"""One `Source` over several topics, each of which is read by a `Source` of its own."""

import time
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from threading import Thread
from typing import Protocol, runtime_checkable

from streamminer.model.errors import SettingsError
from streamminer.model.source import Messages, Owner, Poll, Position, Source
from streamminer.model.source_records import concat_messages, create_empty_messages
from streamminer.model.topics import PARTITION_STRIDE
from streamminer.runtime.join.partitioning import create_partitioning_error
from streamminer.runtime.logging import log

type TopicOpener = Callable[[str, Owner], Source]
"""Opens the source of one topic."""
type TopicRegistrar = Callable[[str], int]
"""Returns the id of a topic's partition 0, and stores it if the topic is new."""


class Discovery(Protocol):
    """The topics that match a pattern, kept current by another thread."""

    topics: list[str] | None
    error_message: str | None

    def close(self) -> None: ...


@runtime_checkable
class RestrictableSource(Protocol):
    """A source that can read a subset of its partitions outside any consumer group."""

    @property
    def partition_count(self) -> int | None: ...

    def restrict_partitions(self, partitions: Collection[int]) -> None: ...


class _TopicReader:
    """The source of one topic and its `Owner`. It translates partition numbers to ids and back."""

    def __init__(self, topic: str, first_id: int, owner: Owner, open_topic: TopicOpener) -> None:
        self.partitions: set[int] = set()
        self.has_started = False
        """Whether the source has reported its partitions."""
        self.has_backlog = False
        self._first_id = first_id
        self._owner = owner
        self.source = open_topic(topic, self)

    def assigned(self, partitions: Collection[int]) -> Mapping[int, Position]:
        positions = self._owner.assigned([self._first_id + number for number in partitions])
        self.partitions.update(partitions)
        return self._select_own(positions)

    def revoked(self, partitions: Collection[int]) -> None:
        self._owner.revoked([self._first_id + number for number in partitions])
        self.partitions.difference_update(partitions)

    def poll_topic(self, timeout: float, limit: int) -> Poll:
        poll, first_id = self.source.poll(timeout, limit), self._first_id
        self.has_started |= poll.at_end or bool(poll.positions)
        self.has_backlog = any(poll.lag.values()) and not poll.trouble
        return replace(
            poll,
            messages=replace(poll.messages, partition=poll.messages.partition + first_id),
            positions={first_id + number: value for number, value in poll.positions.items()},
            read_to={first_id + number: value for number, value in poll.read_to.items()},
            lag={first_id + number: value for number, value in poll.lag.items()},
            gaps=[gap._replace(partition=first_id + gap.partition) for gap in poll.gaps],
        )

    def commit_positions(self, positions: Mapping[int, Position]) -> None:
        if own_positions := self._select_own(positions):
            self.source.commit(own_positions)

    def _select_own(self, positions: Mapping[int, Position]) -> dict[int, Position]:
        return {
            partition_id - self._first_id: position
            for partition_id, position in positions.items()
            if 0 <= partition_id - self._first_id < PARTITION_STRIDE
        }


class MultiTopicSource:
    """Implements `Source`, with partition ids in place of partition numbers.

    It fetches nothing until each of the initial topics has reported its partitions. Otherwise one
    topic's backlog could close bins for which another topic has sales.

    Parameters
    ----------
    topics
        The topics to read, besides those of `discovery`.
    is_co_partitioned
        Whether `topics` are two, of which the second is read in the partitions that the consumer
        group assigns in the first.
    """

    def __init__(
        self,
        topics: Sequence[str],
        owner: Owner,
        open_topic: TopicOpener,
        register_topic: TopicRegistrar,
        discovery: Discovery | None = None,
        is_co_partitioned: bool = False,
    ) -> None:
        self._topics = topics
        self._owner = owner
        self._open_topic = open_topic
        self._register_topic = register_topic
        self._discovery = discovery
        self._is_co_partitioned = is_co_partitioned
        self._readers: dict[str, _TopicReader] = {}
        self._has_started = False
        self._poll_count = 0
        try:
            for topic in topics:
                self._add_topic(topic)
            self._align_partitions()
        except BaseException:
            self.close()
            raise

    def poll(self, timeout: float, limit: int) -> Poll:
        is_listed = self._apply_discovery()
        self._align_partitions()
        polls = self._poll_topics(timeout, limit if self._has_started else 0)
        has_all_partitions = is_listed and all(r.has_started for r in self._readers.values())
        self._has_started |= has_all_partitions and bool(self._readers)
        if self._is_co_partitioned:
            leader, follower = self._readers.values()
            has_all_partitions &= leader.partitions == follower.partitions
        parts: list[Messages] = [poll.messages for poll in polls if len(poll.messages)]
        errors = [self._discovery.error_message] if self._discovery else []
        errors += [poll.trouble for poll in polls]
        return Poll(
            concat_messages(parts) if parts else create_empty_messages(""),
            {key: value for poll in polls for key, value in poll.positions.items()},
            {
                key: value if self._has_started else 0
                for poll in polls
                for key, value in poll.read_to.items()
            },
            {key: value for poll in polls for key, value in poll.lag.items()},
            has_all_partitions and all(poll.at_end for poll in polls),
            [gap for poll in polls for gap in poll.gaps],
            next(filter(None, errors), None),
        )

    def commit(self, positions: Mapping[int, Position]) -> None:
        for reader in self._readers.values():
            reader.commit_positions(positions)

    def close(self) -> None:
        if self._discovery:
            self._discovery.close()
        # A source may take a second to leave its group, and the shutdown has a deadline.
        threads = [Thread(target=r.source.close, daemon=True) for r in self._readers.values()]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()

    def _poll_topics(self, timeout: float, limit: int) -> list[Poll]:
        """Share `timeout` and `limit` among the topics, starting at another topic each time."""
        readers = list(self._readers.values())
        if not readers:
            time.sleep(timeout)
            return []
        self._poll_count += 1
        start = self._poll_count % len(readers)
        backlog_count = sum(reader.has_backlog for reader in readers)
        share = -(-limit // (backlog_count or 1))
        polls = []
        for reader in readers[start:] + readers[:start]:
            may_wait = reader.has_backlog or not backlog_count
            topic_timeout = timeout / (backlog_count or len(readers)) if may_wait else 0.0
            polls.append(reader.poll_topic(topic_timeout, min(share, limit)))
            limit -= len(polls[-1].messages)
        return polls

    def _add_topic(self, topic: str) -> None:
        first_id = self._register_topic(topic)
        self._readers[topic] = _TopicReader(topic, first_id, self._owner, self._open_topic)

    def _apply_discovery(self) -> bool:
        """Open new topics and close deleted ones. Return False before the first listing."""
        if self._discovery is None:
            return True
        if (matches := self._discovery.topics) is None:
            return False
        for topic in self._readers.keys() - {*matches, *self._topics}:
            log.warning(f"The topic {topic} has been deleted, and is no longer read")
            reader = self._readers.pop(topic)
            reader.revoked(list(reader.partitions))
            reader.source.close()
        for topic in matches:
            if topic not in self._readers:
                log.info(f"Reading the topic {topic}, which matches source.topic_pattern")
                self._add_topic(topic)
        return True

    def _align_partitions(self) -> None:
        if not self._is_co_partitioned:
            return
        leader, follower = self._readers.values()
        if not (
            isinstance(leader.source, RestrictableSource)
            and isinstance(follower.source, RestrictableSource)
        ):
            raise SettingsError(
                "This source cannot join two topics in a group. Set service.group = false."
            )
        counts = leader.source.partition_count, follower.source.partition_count
        if None not in counts and counts[0] != counts[1]:
            raise create_partitioning_error(
                f"{self._topics[0]} has {counts[0]} partitions and {self._topics[1]} has "
                f"{counts[1]}"
            )
        follower.source.restrict_partitions(frozenset(leader.partitions))
