"""The path of polled records into the engine, and its form for topics of whole sales."""

import time
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence

from streamminer.model.prefetch_cache import PrefetchCache
from streamminer.model.source import Messages
from streamminer.model.source_records import concat_messages
from streamminer.model.topics import TopicIndex
from streamminer.runtime.assignment import Assignment
from streamminer.runtime.logging import log
from streamminer.runtime.record_processor import RecordProcessor, exclude_messages
from streamminer.runtime.sample_buffer import (
    MIN_SAMPLE_SIZE,
    SMALL_SAMPLE_TIMEOUT_SECONDS,
    SampleBuffer,
)
from streamminer.state.records import DeadLetter

type ReplayUpdates = dict[int, Mapping[str, object]]
"""By index, the columns to update in each dead letter that must be kept after its replay."""


class Pipeline(ABC):
    """The strategy for polled records: `TopicPipeline` or `JoinPipeline`."""

    def __init__(
        self, topics: TopicIndex, create_processor: Callable[[str], RecordProcessor]
    ) -> None:
        self.topics = topics
        self._create_processor = create_processor
        self._processors: dict[str, RecordProcessor] = {}

    def get_processor(self, topic: str) -> RecordProcessor:
        """Return the processor of `topic`. A forgotten topic gets that of the first."""
        topic = topic if topic in self.topics.names else self.topics.names[0]
        if topic not in self._processors:
            self._processors[topic] = self._create_processor(topic)
        return self._processors[topic]

    def close(self) -> None:
        for processor in self._processors.values():
            processor.decoder.close()

    @abstractmethod
    def add_messages(self, messages: Messages, lag: Mapping[int, int], is_at_end: bool) -> None:
        """Process or buffer one poll, which may be empty."""

    @abstractmethod
    def replay_messages(self, messages: Messages, letters: Sequence[DeadLetter]) -> ReplayUpdates:
        """Process `messages`, which are the records of `letters` and have one topic."""

    @property
    @abstractmethod
    def is_holding_sales(self) -> bool:
        """Whether sales that have been read are withheld, so that no stream is truly idle."""

    def prefetch_messages(self, messages: Messages) -> None:  # noqa: B027
        """Start to decode a poll that `add_messages` will get. The poller's thread calls this."""

    def is_sampling(self, partition: int) -> bool:
        """Return whether records of `partition` may be buffered outside the checkpoint."""
        return False

    def get_caught_up_times(self, read_to: Mapping[int, int]) -> Mapping[int, int]:
        """Return, by partition, the wall time before which all its sales are in the engine."""
        return read_to

    def release_sales(
        self, read_to: Mapping[int, int], is_at_end: bool, flush: bool
    ) -> Iterator[None]:
        """Add withheld sales to the engine. At each yield, close the due bins and commit."""
        return iter(())

    def flush_samples(self) -> None:  # noqa: B027
        """Process the buffered records of a source that cannot be read again."""

    def discard_partitions(self, partitions: Collection[int]) -> None:  # noqa: B027
        """Drop the buffered records of the lost `partitions`."""


class TopicPipeline(Pipeline):
    """Each message is a sale. Each topic has its own sample, and so its own message shape."""

    def __init__(
        self,
        topics: TopicIndex,
        create_processor: Callable[[str], RecordProcessor],
        assignment: Assignment,
    ) -> None:
        super().__init__(topics, create_processor)
        self._assignment = assignment
        self._samples = defaultdict[str, SampleBuffer](SampleBuffer)
        self._split_polls = PrefetchCache[list[tuple[str, Messages]]]()
        """The prefetched polls with their parts. A decoder recognises a part by its identity."""

    @property
    def is_holding_sales(self) -> bool:
        return any(map(len, self._samples.values()))

    def is_sampling(self, partition: int) -> bool:
        return bool(self._samples) and bool(self._samples.get(self.topics.get_topic(partition)))

    def prefetch_messages(self, messages: Messages) -> None:
        parts = list(self.topics.split_messages(messages))
        self._split_polls.put(messages, parts)
        for topic, part in parts:
            if processor := self._processors.get(topic):
                processor.decoder.prefetch_messages(part)

    def add_messages(self, messages: Messages, lag: Mapping[int, int], is_at_end: bool) -> None:
        now = time.monotonic()
        parts = self._split_polls.pop(messages)
        for topic, part in parts or self.topics.split_messages(messages):
            processor, is_first = self.get_processor(topic), topic not in self._samples
            if is_first and processor.decoder.has_schema():
                processor.process_records(part)
                continue
            if is_first and len(part) < MIN_SAMPLE_SIZE and not is_at_end:
                log.info(
                    f"Waiting up to {SMALL_SAMPLE_TIMEOUT_SECONDS:g} s for {MIN_SAMPLE_SIZE} "
                    "messages to infer the mapping from"
                )
            self._samples[topic].add_poll(part, now)
        for topic, sample in list(self._samples.items()):
            topic_lag = {p: count for p, count in lag.items() if self.topics.get_topic(p) == topic}
            decoder = self.get_processor(topic).decoder
            if is_at_end or sample.is_complete(topic_lag, now) or decoder.has_schema():
                self._process_sample(topic)

    def flush_samples(self) -> None:
        for topic in list(self._samples):
            self._process_sample(topic)

    def discard_partitions(self, partitions: Collection[int]) -> None:
        for topic, sample in list(self._samples.items()):
            sample.discard_partitions(partitions)
            if not sample:
                del self._samples[topic]

    def replay_messages(self, messages: Messages, letters: Sequence[DeadLetter]) -> ReplayUpdates:
        processor = self.get_processor(messages.topic)
        read_result = processor.decode_messages(messages)
        batch = read_result.batch
        misrouted = self._assignment.find_misrouted_records(messages, batch, False)
        updates: ReplayUpdates = {
            index: {"owner_partition": partition} for index, (_, partition) in misrouted.items()
        }
        for index in batch.source_index[batch.id == 0].tolist():
            if letters[index].is_partial:  # With no id, its counted lines would count twice.
                cause = "It has no id, and its other lines are counted already"
                updates[index] = {"is_replay_pending": False, "cause": cause}
        replayed_indices = [index for index in range(len(letters)) if index not in updates]
        if updates:
            messages, read_result = exclude_messages(messages, read_result, updates)
        for message_index, failure in processor.add_to_engine(messages, read_result).items():
            index = replayed_indices[message_index]
            updates[index] = {
                "is_replay_pending": False,
                "cause": failure.cause,
                "is_partial": failure.is_partial or letters[index].is_partial,
            }
        return updates

    def _process_sample(self, topic: str) -> None:
        polls = self._samples.pop(topic).take_polls()
        self.get_processor(topic).process_records(concat_messages(polls))
