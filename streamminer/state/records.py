"""Rows of the state as its readers see them. Wall times are seconds since the epoch.

`field(name=...)` gives the JSON key in `status` and in the HTTP API.
"""

from msgspec import Struct, field

from streamminer.model.source import RecordHeaders
from streamminer.model.stored_names import use_stored_names


class PartitionStatus(Struct, frozen=True):
    """The committed position and the lease of one partition."""

    topic: str
    partition: int
    offset: int | None
    """The next offset to read."""
    lag: int
    member: str
    epoch: int


class MemberStatus(Struct, frozen=True):
    """A process that runs, or recently ran, on this state."""

    name: str
    started_at: float = field(name="started")
    last_heartbeat: float = field(name="seen")
    is_running: bool = field(name="running")
    last_error: str | None = field(name="trouble")


class SubscriberStatus(Struct, frozen=True):
    """The delivery progress of one subscriber, over all outboxes."""

    url: str
    """Its name, or its URL without secrets."""
    cursor: int
    pending_count: int = field(name="waiting")
    error: str | None
    failing_since: float | None
    delivered_at: float | None
    is_disabled: bool = field(name="gone")
    rejected_count: int = field(name="rejected")


class DeadLetter(Struct, frozen=True, kw_only=True, rename=use_stored_names("dead_letter")):
    """A record that was rejected. With `is_partial`, some of its lines were counted."""

    number: int = 0
    topic: str
    partition: int
    offset: int
    timestamp_us: int
    """The record's own timestamp, in microseconds of UTC, or 0."""
    created_at: float
    cause: str
    is_partial: bool = False
    is_replay_pending: bool = False
    size: int
    key: bytes | None
    value: bytes | None
    headers: RecordHeaders = ()


class GapStatus(Struct, frozen=True):
    """A stored `Gap`. Its `text` names the topic."""

    partition: int
    cause: str
    expected: int
    resumed: int
    text: str
    created_at: float = field(name="at")
