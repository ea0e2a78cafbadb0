"""Build a rollup's bins from its members' bins, and rebuild those whose members have changed."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import groupby
from operator import itemgetter

import numpy as np
from sortedcontainers import SortedDict

from streamminer.engine.closed_bins import ClosedBin, ClosedBinStore
from streamminer.engine.rollups.records import BinVersion, MemberIndex
from streamminer.model.arrays import Ints
from streamminer.model.rollup_tables import ColumnLookup
from streamminer.model.settings.time import TimeSettings
from streamminer.windowing.calendar import BusinessCalendar
from streamminer.windowing.deduplication import to_whole_baskets
from streamminer.windowing.sale_batch import ItemLabels, SaleBatch, concat_sale_batches
lazy from streamminer.alerts import OmittedItems
lazy from streamminer.alerts.location import MemberSegments
lazy from streamminer.engine.omitted_lines import summarize_blobs
lazy from streamminer.engine.rollups.member import MemberBin, MemberTracker

type MemberBinKey = tuple[str, int]
"""A member, and the start of one of its bins in its own event time."""
type MemberBinReader = Callable[[Sequence[MemberBinKey]], Iterator[MemberBin | None]]

_NO_KEYS, _NO_TIMES = np.empty(0, np.uint64), np.empty(0, np.int64)


def pool_entries(parts: Sequence[SaleBatch], get_item_groups: ColumnLookup | None) -> SaleBatch:
    """Concatenate `parts`, whose entries are whole baskets, and replace each item by its group.

    The result has no keys, since two stores may use the same one.
    """
    entries = concat_sale_batches(parts)
    keys = np.zeros(entries.size, np.uint64)
    entries = entries._replace(key=keys, basket=keys)
    if get_item_groups is None:
        return entries
    groups, codes = np.unique(get_item_groups(entries.labels.items.tolist()), return_inverse=True)
    labels = ItemLabels.from_texts(groups.tolist(), [""] * len(groups))
    label = codes.astype(np.int32)[entries.label]
    return entries._replace(label=label, labels=labels, unit_price=None)


def convert_times(times: Ints, source: BusinessCalendar, target: BusinessCalendar) -> Ints:
    """Return the event times in `target` that have the local times of `times` in `source`."""
    if source.zone == target.zone:
        return times
    return target.from_local_times(source.to_local_times(times))


class PooledBins:
    """Keeps `closed_bins` equal to the pooled bins of the members in the latest indexes.

    A bin has each member's baskets together, as `segments` describes, and no basket keys or times.
    """

    def __init__(
        self,
        closed_bins: ClosedBinStore,
        read_bins: MemberBinReader,
        get_item_groups: ColumnLookup | None,
        local_members: Mapping[str, MemberTracker],
    ) -> None:
        self.segments: dict[int, MemberSegments] = {}
        self.omitted: dict[int, OmittedItems] = {}
        self.sources: SortedDict[int, dict[MemberBinKey, BinVersion]] = SortedDict()
        """By the start of the rollup's bin, the members' bins in it."""
        self.stale_starts: set[int] = set()
        """The bins whose sources have changed since they were built."""
        self._closed_bins, self._read_bins = closed_bins, read_bins
        self._get_item_groups, self._local_members = get_item_groups, local_members
        self._indexes: dict[str, MemberIndex] = {}
        self._calendars: dict[str | None, BusinessCalendar] = {}
        self._rollup_starts: defaultdict[str | None, dict[int, int]] = defaultdict(dict)
        """By zone, the start of the rollup's bin for each start of a member's bin."""

    def update_sources(self, indexes: Mapping[str, MemberIndex]) -> None:
        """Apply the differences between `indexes`, by member, and those of the last call."""
        for member in self._indexes.keys() | indexes.keys():
            old, new = self._indexes.get(member), indexes.get(member)
            if old is new:
                continue
            old_bins, new_bins = old.bins if old else {}, new.bins if new else {}
            zone = new.zone if new else self._indexes[member].zone
            for member_start in {start for start, _ in old_bins.items() ^ new_bins.items()}:
                start = self._get_rollup_start(zone, member_start)
                sources = self.sources.setdefault(start, {})
                if member_start in new_bins:
                    sources[member, member_start] = new_bins[member_start]
                else:
                    del sources[member, member_start]
                    if not sources:
                        del self.sources[start]
                self.stale_starts.add(start)
        self._indexes = dict(indexes)
        self._rollup_starts.clear()

    def count_lines(self, start: int) -> int:
        return sum(version.line_count for version in self.sources.get(start, {}).values())

    def build_bin(self, start: int, *, is_new: bool) -> ClosedBin:
        """Return the bin at `start`, which may be empty. Only if it `is_new` has it any times."""
        self.release_bin(start)
        self.stale_starts.discard(start)
        all_keys = sorted(self.sources.get(start, ()))
        found = [
            (key, member_bin)
            for key, member_bin in zip(all_keys, self._read_bins(all_keys), strict=True)
            if member_bin is not None
        ]
        if not found:
            self.segments[start] = MemberSegments([], np.zeros(1, np.int64))
            return self._closed_bins.create_empty_bin(start)
        keys = [key for key, _ in found]
        parts = [_to_distinct_baskets(member_bin.entries) for _, member_bin in found]
        omitted_blobs = [part.omitted_blob for _, part in found if part.omitted_blob]
        if omitted_blobs and self._get_item_groups is None:
            self.omitted[start] = summarize_blobs(omitted_blobs)
        # Aggregation orders baskets by time, so the index of each part is passed as its time.
        part_indices = np.arange(len(parts)).repeat([part.size for part in parts])
        entries = pool_entries(parts, self._get_item_groups)._replace(time=part_indices)
        tulist, _, part_indices, _ = self._closed_bins.aggregate_bin(start, entries, rename=is_new)
        offsets = part_indices.searchsorted(np.arange(len(parts) + 1))
        groups = [(name, len(list(group))) for name, group in groupby(keys, itemgetter(0))]
        self.segments[start] = MemberSegments(
            [name for name, _ in groups], offsets[np.cumsum([0, *(size for _, size in groups)])]
        )
        if self._get_item_groups is None:
            first_lines = tulist.offsets[offsets[:-1]].tolist()
            for (member, member_start), first_line in zip(keys, first_lines, strict=True):
                if tracker := self._local_members.get(member):
                    tracker.share_columns(member_start, tulist, first_line)
        return ClosedBin(tulist, _NO_KEYS, self._get_times(keys, parts) if is_new else _NO_TIMES)

    def release_bin(self, start: int) -> None:
        """Forget what was derived from the bin at `start`, before it is replaced or expires."""
        self.segments.pop(start, None)
        self.omitted.pop(start, None)
        if closed_bin := self._closed_bins.by_start.get(start):
            for member, member_start in self.sources.get(start, ()):
                if tracker := self._local_members.get(member):
                    tracker.unshare_columns(member_start, closed_bin.tulist)

    def drop_times(self, start: int) -> None:
        if closed_bin := self._closed_bins.by_start.get(start):
            self._closed_bins.by_start[start] = closed_bin._replace(time=_NO_TIMES)

    def _get_times(self, keys: Sequence[MemberBinKey], parts: Sequence[SaleBatch]) -> Ints:
        times_by_zone = defaultdict[str | None, list[Ints]](list)
        for (member, _), part in zip(keys, parts, strict=True):
            times_by_zone[self._indexes[member].zone].append(part.time)
        target = self._closed_bins.calendar
        converted = [
            convert_times(np.concatenate(times), self._get_calendar(zone), target)
            for zone, times in times_by_zone.items()
        ]
        return np.sort(np.concatenate(converted))

    def _get_rollup_start(self, zone: str | None, member_start: int) -> int:
        starts, target = self._rollup_starts[zone], self._closed_bins.calendar
        if member_start not in starts:
            source, time = self._get_calendar(zone), member_start
            if source.zone != target.zone:
                time = target.from_local_time(source.to_local_time(member_start))
            starts[member_start] = target.bins.get_bounds(time)[0]
        return starts[member_start]

    def _get_calendar(self, zone: str | None) -> BusinessCalendar:
        if zone not in self._calendars:
            self._calendars[zone] = BusinessCalendar(TimeSettings(), zone)
        return self._calendars[zone]


def _to_distinct_baskets(entries: SaleBatch) -> SaleBatch:
    """Group single lines into baskets. A bin has no entry that another one replaces."""
    return entries if entries.has_whole_baskets else to_whole_baskets(entries)
