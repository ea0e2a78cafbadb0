"""Buffers the first messages of a feed until there are enough to infer its schema."""

from collections import Counter
from collections.abc import Collection, Mapping

import numpy as np

from streamminer.model.packed_bytes import pack_bytes
from streamminer.model.source import Messages
from streamminer.model.source_records import take_messages
from streamminer_connectors.decoding.sampling import SAMPLE_SIZE

MIN_SAMPLE_SIZE = 3
"""The smallest sample in which one unusual message is outvoted."""
SAMPLE_TIMEOUT_SECONDS = 1.0
"""Seconds to wait for more messages once the source has no backlog."""
SMALL_SAMPLE_TIMEOUT_SECONDS = 30.0
"""Replaces `TIMEOUT` while there are fewer than `MIN_SAMPLE_SIZE` messages."""
_BACKLOG_TIMEOUT_SECONDS = 120.0
"""Seconds after which a partition whose backlog does not arrive is no longer awaited."""
_MAX_BUFFERED_BYTES = 256 << 20


class SampleBuffer:
    """The polls of a feed that has no schema yet. Their offsets must not be committed."""

    def __init__(self) -> None:
        self._parts: list[Messages] = []
        self._counts: Counter[int] = Counter()
        self._byte_count = 0
        self._started_at = 0.0

    def __len__(self) -> int:
        return self._counts.total()

    def add_poll(self, messages: Messages, now: float) -> None:
        if not len(messages):
            return
        if not self._parts:
            self._started_at = now
        self._parts.append(messages)
        self._counts.update(messages.partition.tolist())
        self._byte_count += pack_bytes(messages.values).byte_count

    def is_complete(self, lag: Mapping[int, int], now: float) -> bool:
        """Return whether the sample is full, or the wait for more messages has timed out.

        `lag` has the number of unread messages in each partition.
        """
        if (
            self._byte_count >= _MAX_BUFFERED_BYTES
            or now - self._started_at >= _BACKLOG_TIMEOUT_SECONDS
        ):
            return True
        if any(count and self._counts[partition] < SAMPLE_SIZE for partition, count in lag.items()):
            return False
        timeout = (
            SAMPLE_TIMEOUT_SECONDS if len(self) >= MIN_SAMPLE_SIZE else SMALL_SAMPLE_TIMEOUT_SECONDS
        )
        return len(self) >= SAMPLE_SIZE or now - self._started_at >= timeout

    def take_polls(self) -> list[Messages]:
        """Remove and return the buffered polls."""
        parts, self._parts = self._parts, []
        self._counts.clear()
        self._byte_count = 0
        return parts

    def discard_partitions(self, partitions: Collection[int]) -> None:
        started_at = self._started_at
        for part in self.take_polls():
            retained_indices = np.flatnonzero(~np.isin(part.partition, list(partitions)))
            self.add_poll(take_messages(part, retained_indices), started_at)
