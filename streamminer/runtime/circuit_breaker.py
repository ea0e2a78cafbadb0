"""Stops a feed whose field mapping is wrong, and tracks the failure rate of any other."""

import time
from collections import Counter
from collections.abc import Collection, Mapping

import msgspec

from streamminer.model.errors import InputError
from streamminer.model.source import Position
from streamminer.model.stored_names import use_stored_names
from streamminer.model.topics import get_partition_number
from streamminer.state.records import DeadLetter

GRACE_PERIOD_SECONDS = 3.0
"""How long a feed over the limit may take to deliver one readable message."""
_MAX_BUFFERED_COUNT = 10_000
_MAX_BUFFERED_BYTES = 64 << 20
_HALF_LIFE_MESSAGES = 500
_DEGRADED_RATE, _RECOVERED_RATE = 0.02, 0.005
_MIN_DEGRADED_COUNT = 10


class FailureRate(msgspec.Struct, rename=use_stored_names("failure_rate")):
    """Exponentially decayed message counts, stored across restarts."""

    read_count: float = 0.0
    failed_count: float = 0.0
    is_degraded: bool = False

    def add_counts(self, read_count: int, failed_count: int) -> dict[str, object] | None:
        """Return the data of a `feed.changed` event if `is_degraded` changes."""
        decay = 0.5 ** (read_count / _HALF_LIFE_MESSAGES)
        self.read_count = self.read_count * decay + read_count
        self.failed_count = self.failed_count * decay + failed_count
        if self.is_degraded:
            threshold = _RECOVERED_RATE * self.read_count
        else:
            threshold = max(_MIN_DEGRADED_COUNT - 0.5, _DEGRADED_RATE * self.read_count)
        if self.is_degraded == (self.failed_count >= threshold):
            return None
        self.is_degraded = not self.is_degraded
        failed = round(self.failed_count)
        read = max(round(self.read_count), failed)
        if self.is_degraded:
            text = f"About {failed:,} of the last {read:,} messages became dead letters."
            return {"change": "dead_letters", "text": text, "failed": failed, "read": read}
        text = "Messages can be read again: few now become dead letters."
        return {"change": "recovered", "text": text, "failed": failed, "read": read}


class DecodeCircuitBreaker:
    """Trips after `failure_limit` failures on a feed that has never given a sale, and on no other.

    Until the first sale no offset is stored, so a run with a corrected mapping reads every message.
    """

    def __init__(self, failure_limit: int, has_read_sale: bool) -> None:
        self.has_read_sale = has_read_sale
        self._failure_limit = failure_limit
        self._buffer: list[DeadLetter] = []
        self._released_count = 0
        self._over_limit_since: float | None = None

    @property
    def is_armed(self) -> bool:
        return bool(self._failure_limit) and not self.has_read_sale

    @property
    def has_buffered_failures(self) -> bool:
        return bool(self._buffer)

    def add_failures(self, dead_letters: Collection[DeadLetter]) -> list[DeadLetter]:
        """Return the dead letters to store now. While `is_armed`, they are buffered."""
        self._buffer += dead_letters
        return [] if self.is_armed else self._release_buffer()

    def check_failure_limit(self, is_caught_up: bool, is_at_end: bool) -> list[DeadLetter]:
        """Release the buffer if it is under the limit. Raise `InputError` if it stays over it."""
        if not self._buffer:
            return []
        failure_count = self._released_count + len(self._buffer)
        is_full = sum(letter.size for letter in self._buffer) > _MAX_BUFFERED_BYTES
        if failure_count < self._failure_limit:
            return self._release_buffer() if is_caught_up or is_at_end or is_full else []
        self._over_limit_since = self._over_limit_since or time.monotonic()
        is_overdue = time.monotonic() - self._over_limit_since > GRACE_PERIOD_SECONDS
        is_full |= len(self._buffer) >= _MAX_BUFFERED_COUNT
        if (is_caught_up and is_overdue) or is_at_end or is_full:
            raise InputError(self._describe_failure(failure_count))
        return []

    def filter_positions(self, positions: Mapping[int, Position]) -> Mapping[int, Position]:
        """Return the `positions` that may be committed."""
        return {} if self.is_armed else positions

    def discard_partitions(self, partitions: Collection[int]) -> None:
        self._buffer = [letter for letter in self._buffer if letter.partition not in partitions]

    def _release_buffer(self) -> list[DeadLetter]:
        released, self._buffer = self._buffer, []
        self._released_count += len(released)
        return released

    def _describe_failure(self, failure_count: int) -> str:
        cause, _ = Counter(letter.cause for letter in self._buffer).most_common(1)[0]
        first = next(letter for letter in self._buffer if letter.cause == cause)
        partition = get_partition_number(first.partition)
        return (
            f"All {failure_count:,} messages so far of {first.topic} have failed, so the mapping "
            f"is likely wrong. Partition {partition}, offset {first.offset}: "
            f"{cause.rstrip('.')}. The run has stopped without consuming them. `streamminer check` "
            "shows how the topic is read, and [fields] changes that. To store them as dead "
            "letters, run once with --set service.failures=0."
        )
