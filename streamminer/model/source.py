"""The protocol of a live source. Implementations register under `streamminer.sources`."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, Protocol

from streamminer.model.arrays import Codes, Ints
from streamminer.model.settings import Settings

type RecordHeaders = Sequence[tuple[str, bytes | None]]
"""The (name, value) pairs of one record, in wire order. A name may repeat."""
type GapCause = Literal["retention", "recreated", "truncated"]


@dataclass(frozen=True, slots=True)
class Messages:
    """Raw records, in order within each partition."""

    topic: str
    partition: Codes
    offset: Ints
    stamp: Ints
    """Each record's own timestamp, in microseconds of UTC, or 0."""
    keys: Sequence[bytes | None]
    values: Sequence[bytes | None]
    headers: Sequence[RecordHeaders] | None = None
    """Each record's headers, or None if no record has any."""

    def __len__(self) -> int:
        return len(self.values)


class Position(NamedTuple):
    """Where reading resumes in a partition."""

    offset: int
    """The next offset to read."""
    witness: str = ""
    """A fingerprint of the log, by which the source detects that it was recreated or truncated."""


class Gap(NamedTuple):
    """Records that can no longer be read."""

    partition: int
    cause: GapCause
    expected: int
    resumed: int
    text: str


@dataclass(frozen=True, slots=True)
class Poll:
    """The result of one `Source.poll` call."""

    messages: Messages
    positions: Mapping[int, Position]
    """For each owned partition, the position just after these messages."""
    read_to: Mapping[int, int]
    """For each owned partition, the latest wall time (microseconds of UTC) at which it had no
    record that has not been returned since, or 0. It does not advance during an outage."""
    lag: Mapping[int, int]
    at_end: bool
    """Every partition has been read to where it ended when the source started, or to a
    transaction that has stayed open since then."""
    gaps: Sequence[Gap] = ()
    trouble: str | None = None
    """Why the source is unreachable, or None. The source keeps retrying."""


class Owner(Protocol):
    """The rebalance listener of a source. Its methods are called from within `Source.poll`."""

    def assigned(self, partitions: Collection[int]) -> Mapping[int, Position]:
        """Acquire `partitions`, and return their positions. The default is the earliest offset."""

    def revoked(self, partitions: Collection[int]) -> None:
        """Release `partitions`. No later poll has their messages, unless they are reassigned."""


class Source(Protocol):
    """A partitioned log. All its methods are called from one thread."""

    def __init__(self, url: str, settings: Settings, owner: Owner, *, shared: bool) -> None:
        """Create the source without blocking.

        If `shared`, the partitions are divided among the processes with the same `settings.name`.
        Otherwise this source owns them all, including those added later.
        """

    def poll(self, timeout: float, limit: int) -> Poll:
        """Return up to `limit` messages within about `timeout` seconds, also during an outage.

        A `limit` of 0 fetches nothing, and keeps the group membership alive.
        """

    def commit(self, positions: Mapping[int, Position]) -> None:
        """Publish the checkpointed `positions` for lag monitors. It never blocks, and may fail."""

    def close(self) -> None: ...
