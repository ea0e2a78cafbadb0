"""The `data` of each type of event. The published JSON Schema is generated from these structs.

The engine builds its events from them, so their field order is that of the JSON keys.
"""

from typing import Literal

from msgspec import UNSET, Struct, UnsetType

from streamminer.model.events import EventKind

type Time = str | int


class Products(Struct, kw_only=True):
    """An itemset."""

    items: list[str]
    """The items' codes, sorted."""
    names: list[str]
    """Their names, in the same order. An item with no name stands for itself."""


class TrendData(Struct):
    """A trend, over all its windows so far."""

    stream: str
    """The stream, usually a store."""
    items: list[str]
    """The items' codes, sorted."""
    names: list[str]
    """Their names, in the same order. An item with no name stands for itself."""
    direction: Literal["rising", "falling"]
    """The direction in which its utility changes."""
    start: Time
    """Inclusive: ISO 8601 local time, with the offset where the zone is known, or an integer."""
    end: Time
    """Exclusive."""
    utility: float
    """The itemset's utility from `start` to `end`, in currency units."""
    slope: float
    """The mean of its windows' least-squares slopes, in utility per bin."""
    baskets: int
    """The number of baskets that contain it."""
    bins: list[float]
    """Its utility in each bin of its newest window."""
    z: float | UnsetType = UNSET
    """With the "significant" filter: the test statistic with which it started."""
    rollup: str | UnsetType = UNSET
    """The name of the rollup, if the stream is one. Its sales are also in the stores' streams."""


class OnshelfData(Struct):
    """An on-shelf itemset, over the horizon."""

    stream: str
    """The stream, usually a store."""
    items: list[str]
    """The items' codes, sorted."""
    names: list[str]
    """Their names, in the same order. An item with no name stands for itself."""
    start: Time
    """Inclusive: ISO 8601 local time, with the offset where the zone is known, or an integer."""
    end: Time
    """Exclusive."""
    utility: float
    """The itemset's utility from `start` to `end`, in currency units."""
    share: float
    """Its utility over the total of the periods in which it was on the shelf: 0.01 is 1%."""
    baskets: int
    """The number of baskets that contain it."""
    periods: int
    """The number of periods in which it was on the shelf."""
    z: float | UnsetType = UNSET
    """With the "significant" filter: the test statistic with which it entered."""
    rollup: str | UnsetType = UNSET
    """The name of the rollup, if the stream is one. Its sales are also in the stores' streams."""


class Thresholds(Struct, kw_only=True):
    """What a new finding had to reach. Each is null where that test was not made."""

    min_utility: float | None
    """A trend's minimum utility in the window."""
    min_slope: float | None
    """A trend's minimum rise or fall."""
    min_share: float | None
    """The minimum share on the shelf."""
    onshelf_min_utility: float | None
    """The minimum utility on the shelf."""
    raised: bool
    """They were raised to keep within `limits.work` or `limits.findings`."""


class Counts(Struct, kw_only=True):
    """The events of this bin, and what is open after it."""

    started: int
    """Trends that started."""
    ended: int
    """Trends that ended."""
    entered: int
    """On-shelf itemsets that entered."""
    left: int
    """On-shelf itemsets that left."""
    trends: int
    """Open trends."""
    onshelf: int
    """Open on-shelf itemsets."""
    alerts: int
    """Open alerts."""
    filtered: int | UnsetType = UNSET
    """Itemsets that the searches found and `findings.filter` removed. Absent if no filter ran."""


class WindowData(Struct, kw_only=True):
    """A bin has closed, and all its events have been emitted."""

    stream: str
    """The stream, usually a store."""
    start: Time
    """The bin's start, inclusive."""
    end: Time
    """The bin's end, exclusive."""
    baskets: int
    """All the baskets in the bin."""
    utility: float
    """Their total utility."""
    measure: Literal["profit", "revenue", "utility"]
    """What utility is in this feed."""
    incomplete: bool
    """The bin lacks sales by the stream's own profile, or awaits its usual late upload."""
    thresholds: Thresholds
    """The thresholds used."""
    counts: Counts
    """How many findings changed, and how many are open."""
    rollup: str | UnsetType = UNSET
    """The name of the rollup, if the stream is one. Its sales are also in the stores' streams."""


class StoreChange(Struct, kw_only=True):
    """One store's part in a rollup's alert. The figures are per bin, since the change began."""

    stream: str
    """The store's stream."""
    name: str
    """Its name in `stores.file`, or else its stream."""
    baskets: float
    """The baskets that contain the itemset."""
    expected_baskets: float
    """The same at the store's earlier rate and its current traffic."""
    utility: float
    """The itemset's utility."""
    expected_utility: float
    """The same at the store's earlier rate and its current traffic."""


class AlertLocation(Struct, kw_only=True):
    """The stores in which a rollup's alert happened."""

    text: str
    """Such as "in 84 of 110 stores, mostly North" or "only in store 367"."""
    changed: int
    """The number of stores that have the change."""
    trading: int
    """The number of stores that have had any sale since it began."""
    column: str | None
    """The column of `stores.file` that has `group`."""
    group: str | None
    """The group of stores in which the change is concentrated, if there is one."""
    stores: list[StoreChange]
    """Up to ten of the changed stores, the largest change first."""


class AlertReference(Struct):
    """An alert of another stream."""

    stream: str
    """Its stream."""
    key: str
    """Its key."""


class AlertData(Products, kw_only=True):
    """A finding that is worth a person's time, measured on the newest window or horizon."""

    stream: str
    """The stream, usually a store."""
    start: Time
    """Inclusive: ISO 8601 local time, with the offset where the zone is known, or an integer."""
    end: Time
    """Exclusive."""
    utility: float
    """The itemset's utility from `start` to `end`, in currency units."""
    baskets: int
    """The number of baskets that contain it."""
    key: str
    """The same in an alert's raising and in its resolving, and in no other alert."""
    kind: Literal["rising", "falling", "onshelf", "flat"]
    """What sort of finding it is. "flat" is a listed promotion that had no effect."""
    text: str
    """The alert in plain sentences. Names are in it as they were given, with no escaping."""
    raised: Time
    """The end of the bin whose closing raised it."""
    companions: list[Products]
    """Other itemsets that are grouped with it."""
    evidence: dict[str, float | str | bool | None]
    """The figures behind it, its `cause`, and what it is `explained_by`."""
    direction: Literal["rising", "falling"] | UnsetType = UNSET
    """Rising and falling alerts: as `kind`."""
    slope: float | UnsetType = UNSET
    """Rising and falling alerts: utility gained a bin."""
    bins: list[float] | UnsetType = UNSET
    """Rising and falling alerts: the utility in each bin of the window."""
    share: float | UnsetType = UNSET
    """On-shelf alerts: its share."""
    periods: int | UnsetType = UNSET
    """On-shelf alerts: in how many periods it was on the shelf."""
    rollup: str | UnsetType = UNSET
    """The name of the rollup, if the stream is one. Its sales are also in the stores' streams."""
    where: AlertLocation | UnsetType = UNSET
    """An alert of a rollup with several stores: where it happened, when it was raised."""
    part_of: list[AlertReference] | UnsetType = UNSET
    """The alerts of wider rollups that report the same change."""


class ResolvedData(AlertData, kw_only=True):
    """An alert that is over."""

    outcome: Literal["recovered", "stayed_low", "subsided", "stayed_high", "left", "ended"]
    """How it ended."""


class FeedData(Struct, kw_only=True):
    """A stream has fallen silent or returned, or the input has started or stopped failing."""

    stream: str
    """The stream, or "all" where the change is to the whole feed."""
    change: Literal["silent", "returned", "gap", "dead_letters", "recovered", "mapping", "refused"]
    """What has changed."""
    since: Time | UnsetType = UNSET
    """silent, returned: the time of the last sale before the silence."""
    text: str
    """The change in a sentence."""
    cause: Literal["retention", "recreated", "truncated"] | UnsetType = UNSET
    """gap: why the messages are gone."""
    topic: str | UnsetType = UNSET
    """gap: the topic."""
    partition: int | UnsetType = UNSET
    """gap: the partition."""
    expected: int | UnsetType = UNSET
    """gap: the offset that was to be read next."""
    resumed: int | UnsetType = UNSET
    """gap: the offset at which reading went on."""
    missing: int | UnsetType | None = UNSET
    """gap: how many messages are gone, or null where that cannot be known."""
    failed: int | UnsetType = UNSET
    """dead_letters, recovered: how many of the latest messages failed."""
    read: int | UnsetType = UNSET
    """dead_letters, recovered: out of how many."""
    store: str | UnsetType = UNSET
    """refused: the store that the rollup leaves out, for its currency or measure."""
    rollup: str | UnsetType = UNSET
    """The name of the rollup, if the stream is one. Its sales are also in the stores' streams."""


EVENT_DATA_TYPES: dict[EventKind, type[Struct]] = {
    "trend.started": TrendData,
    "trend.ended": TrendData,
    "onshelf.entered": OnshelfData,
    "onshelf.left": OnshelfData,
    "window.closed": WindowData,
    "alert.raised": AlertData,
    "alert.resolved": ResolvedData,
    "feed.changed": FeedData,
}
