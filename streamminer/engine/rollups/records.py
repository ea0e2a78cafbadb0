"""What stores and rollups publish for each other, within a process or through the state."""

from collections.abc import Collection, Mapping
from typing import NamedTuple, Protocol

import msgspec

from streamminer.model.batch import Measure
from streamminer.model.settings.time import TimeSettings
from streamminer.model.stored_names import use_stored_names
from streamminer.windowing.calendar import BusinessCalendar
from streamminer.windowing.sale_batch import MAX_TIME
from streamminer.windowing.watermark import MIN_TIME

INDEX_BLOB = "bin_index"
STATUS_BLOB = "rollup"
HELD_ALERTS_BLOB = "held_alerts"


class BinVersion(NamedTuple):
    """Identifies the contents of a member's bin, whether that is open or closed."""

    checksum: int
    line_count: int


class MemberIndex(msgspec.Struct, frozen=True, rename=use_stored_names("member_index")):
    """A store's progress and its bins. It is stored as the blob `INDEX_BLOB`."""

    zone: str | None
    measure: Measure
    currency: str = ""
    passed_until: int = MIN_TIME
    """The local time up to which the store's own watermark has closed its bins."""
    ready_until: int = MIN_TIME
    """The local time up to which no rollup waits for it: it has passed it, or timed out."""
    complete_from: int = MIN_TIME
    """The local time before which it has deleted bins."""
    bins: dict[int, BinVersion] = {}
    """Its bins with sales, by their start in its own event time."""
    expired_starts: frozenset[int] = frozenset()
    """Those of `bins` that are past its own retention, and are kept only for rollups."""
    omitted_starts: frozenset[int] = frozenset()
    """Those of `expired_starts` that have omitted lines."""

    def has_bin_before(self, local_time: int) -> bool:
        calendar = BusinessCalendar(TimeSettings(), self.zone)
        return bool(self.bins) and calendar.to_local_time(min(self.bins)) < local_time


class CoveringAlert(msgspec.Struct, rename=use_stored_names("covering_alert")):
    """A rollup's alert, as far as is needed to recognize the same change in a narrower stream."""

    key: str
    alert_class: str
    """See `held_alerts.get_alert_class`."""
    is_explained: bool
    items: list[str]
    members: list[str] | None
    """The stores that have the change, or None if at least half do."""
    ratio: float
    """As `ChangeLocation.ratio`."""
    raised_at: int
    resolved_at: int = MAX_TIME
    """Both are local times."""


class RollupStatus(msgspec.Struct, rename=use_stored_names("rollup_status")):
    """The state of one stream of a rollup, beside a store's. It is the blob `STATUS_BLOB`."""

    definition: list[str | None]
    """The settings that its findings depend on. If they change, the stream starts again."""
    first_time: int
    """The event time before which some member had deleted its bins when the stream started."""
    processed_until: int = MIN_TIME
    """The local time up to which it has closed all its bins."""
    retained_from: int = MIN_TIME
    """The local time from which it needs its members' bins."""
    bin_starts: list[int] = []
    alerts: list[CoveringAlert] = []
    refused_members: list[str] = []
    """The stores that it leaves out, for their currency or measure."""


class GroupState(NamedTuple):
    """What the members of a consumer group have committed. A change makes a new object."""

    indexes: Mapping[str, MemberIndex] = {}
    statuses: Mapping[str, RollupStatus] = {}
    read_until: Mapping[int, int] = {}
    """For each partition, the local time before which it has no store that is not yet known."""


class RollupGroup(Protocol):
    """Access to the stores and rollups that other processes own."""

    def read_state(self, *, is_final: bool) -> GroupState:
        """Return a recent state, or with `is_final` the current one."""

    def acquire_stream(self, stream: str, local_member: str | None) -> bool:
        """Return whether this process owns `stream`. An unowned one goes with `local_member`."""

    def load_blobs(self, keys: Collection[tuple[str, str]]) -> Mapping[tuple[str, str], bytes]:
        """Return those of the (stream, blob name) `keys` that exist, from one snapshot."""


def to_local_bound(calendar: BusinessCalendar, time: int) -> int:
    """Return the event time `time` as a local time. `MIN_TIME` and `MAX_TIME` stay unbounded."""
    return calendar.to_local_time(time) if is_bounded(time) else time


def from_local_bound(calendar: BusinessCalendar, local_time: int) -> int:
    return calendar.from_local_time(local_time) if is_bounded(local_time) else local_time


def is_bounded(time: int) -> bool:
    """Return False for `MIN_TIME` and `MAX_TIME`, also after a duration has been added."""
    return MIN_TIME // 2 < time < MAX_TIME // 2
