"""Partition ids, which identify the partitions of all the topics of a state by one integer.

The id of partition `n` of the topic with index `i` is `i * PARTITION_STRIDE + n`. With one topic,
ids are therefore the partition numbers. Leases, offsets and watermarks are all keyed by id.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from streamminer.model.source import Messages
from streamminer.model.source_records import take_messages

PARTITION_STRIDE = 1_000_000
MAX_TOPICS = 1_000


def get_partition_number(partition_id: int) -> int:
    """Return the number that the partition has within its topic."""
    return partition_id % PARTITION_STRIDE


class TopicIndex:
    """The topics that a state has read, in the order in which it first read them.

    `names` only grows, and is replaced as a whole, so any thread may read it.
    """

    def __init__(self, names: Sequence[str]) -> None:
        self.names = tuple(names)

    def get_first_id(self, topic: str) -> int:
        """Return the id of partition 0 of `topic`."""
        return self.names.index(topic) * PARTITION_STRIDE

    def get_topic(self, partition_id: int) -> str:
        index, names = partition_id // PARTITION_STRIDE, self.names
        return names[index if 0 <= index < len(names) else 0]

    def split_messages(self, messages: Messages) -> Iterator[tuple[str, Messages]]:
        """Yield each topic that has any of `messages`, with those messages."""
        if len(self.names) == 1:
            if len(messages):
                yield self.names[0], messages
            return
        topic_indices = messages.partition // PARTITION_STRIDE
        for topic_index in np.unique(topic_indices).tolist():
            topic, indices = self.names[topic_index], np.flatnonzero(topic_indices == topic_index)
            part = messages if len(indices) == len(messages) else take_messages(messages, indices)
            yield topic, replace(part, topic=topic)
