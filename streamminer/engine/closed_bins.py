"""A stream's closed bins and periods, and their retention."""

from collections.abc import Callable, Iterable, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np
from sortedcontainers import SortedDict

from streamminer.engine.aggregation import aggregate_baskets, create_empty_tulist
from streamminer.engine.item_dictionary import ItemDictionary
from streamminer.engine.outliers import get_min_gap
from streamminer.mining.tulist import Period, TUList
from streamminer.model.arrays import Hashes, Ints
from streamminer.model.settings.miners import OnshelfSettings
from streamminer.windowing.calendar import BinAssigner, StreamCalendar
from streamminer.windowing.deduplication import group_into_baskets
from streamminer.windowing.sale_batch import SaleBatch

MAX_CONSECUTIVE_EMPTY_BINS = 10_000
"""In a longer run of kept empty bins, only the first and the last window are closed."""


class ClosedBin(NamedTuple):
    """A TU-list with each basket's key and time, which are needed to amend it with late data."""

    tulist: TUList
    key: Hashes
    time: Ints
    lines: SaleBatch | None = None
    """If sales arrive line by line, the lines before aggregation, labelled by item code."""


class ClosedBinStore:
    """The retained bins by start time, the horizon's periods, and their item dictionary."""

    def __init__(self, calendar: StreamCalendar) -> None:
        self.calendar = calendar
        self.items = ItemDictionary()
        self.by_start: SortedDict[int, ClosedBin] = SortedDict()
        self.horizon: list[Period] = []
        self.changed_starts: set[int] = set()
        self.on_expiry: Callable[[ClosedBin], None] | None = None
        """Called with each bin that `apply_retention` is about to remove."""

    @property
    def tulists(self) -> list[TUList]:
        return [self.by_start[start].tulist for start in self.by_start]

    def aggregate_bin(self, start: int, entries: SaleBatch, *, rename: bool = True) -> ClosedBin:
        """Return the closed bin at `start` that has `entries`. It is not stored until `put_bin`."""
        entries = entries.compact_labels()
        baskets = group_into_baskets(entries)
        aggregated, codes = aggregate_baskets(entries, baskets, self.items, start, rename=rename)
        tulist = aggregated.to_tulist(
            *self.calendar.bins.get_bounds(start), 0, len(aggregated.basket_indices)
        )
        first_entries = baskets.order[baskets.starts[aggregated.basket_indices]]
        lines = None
        if not entries.has_whole_baskets:
            lines = entries._replace(
                label=codes[entries.label], labels=self.items.labels.take(first_entries[:0])
            )
        return ClosedBin(
            tulist, entries.basket[first_entries], baskets.time[aggregated.basket_indices], lines
        )

    def create_empty_bin(self, start: int) -> ClosedBin:
        tulist = create_empty_tulist(*self.calendar.bins.get_bounds(start))
        return ClosedBin(tulist, np.empty(0, np.uint64), np.empty(0, np.int64))

    def get_entries(self, start: int) -> SaleBatch:
        """Return the bin at `start` as entries, with the items' current names."""
        tulist, key, time, lines = self.by_start[start]
        if lines is None:
            ones = np.ones(len(tulist.items), np.int64)
            columns = tulist.offsets, tulist.items, ones, tulist.utilities
            lines = SaleBatch(key, key, time, *columns, self.items.labels, tulist.unit_prices)
        return lines._replace(labels=self.items.labels).compact_labels(copy=True)

    def put_bin(self, closed_bin: ClosedBin) -> None:
        self.by_start[closed_bin.tulist.start] = closed_bin
        self.changed_starts.add(closed_bin.tulist.start)

    def remove_bin(self, start: int) -> None:
        self.by_start.pop(start, None)
        self.changed_starts.add(start)

    def close_periods(self, until: int, period_count: int) -> None:
        """Set `horizon` to the last `period_count` periods before `until`, or all of them for 0.

        An unamended period remains the same object, so caches that are keyed by it stay valid.
        """
        previous_periods = {period.start: period for period in self.horizon}
        closed_tulists = [tulist for tulist in self.tulists if tulist.start < until]
        self.horizon = [
            previous
            if (previous := previous_periods.get(period.start)) and previous.bins == period.bins
            else period
            for period in group_into_periods(closed_tulists, self.calendar.periods)[-period_count:]
        ]

    def apply_retention(self, bin_count: int, *, retain_horizon: bool) -> int:
        """Keep the last `bin_count` bins and optionally the horizon. Return their start."""
        retention_start: int = self.by_start.keys()[max(len(self.by_start) - bin_count, 0)]
        if retain_horizon:
            retention_start = min(
                retention_start, self.horizon[0].start if self.horizon else self.by_start.keys()[0]
            )
        for start in list(self.by_start.irange(maximum=retention_start - 1)):
            if self.on_expiry:
                self.on_expiry(self.by_start[start])
            self.remove_bin(start)
        return retention_start

    def get_backfill_start(self, bin_count: int, onshelf: OnshelfSettings) -> int:
        """Return how far before the first bin `bin_count` bins and the horizon could reach."""
        first_start = self.by_start.keys()[0]
        bin_length, period_length = (
            assigner.get_bounds(first_start)[1] - assigner.get_bounds(first_start)[0]
            for assigner in (self.calendar.bins, self.calendar.periods)
        )
        duration = bin_count * bin_length if len(self.by_start) < bin_count else 0
        if onshelf.enabled and onshelf.horizon == 0:
            duration = max(duration, get_min_gap(period_length))
        elif onshelf.enabled and len(self.horizon) < onshelf.horizon:
            duration = max(duration, onshelf.horizon * period_length)
        return self.calendar.bins.get_bounds(first_start - duration)[0]


def group_into_periods(bins: Iterable[TUList], assigner: BinAssigner) -> list[Period]:
    periods = []
    for (start, end), members in groupby(bins, lambda tulist: assigner.get_bounds(tulist.start)):
        period_bins = tuple(members)
        periods.append(
            Period(start, end, period_bins, sum(tulist.total_utility for tulist in period_bins))
        )
    return periods


def find_next_empty_bin(
    closed_tulists: Sequence[TUList], next_start: int, assigner: BinAssigner, window: int
) -> int | None:
    """Return the start of the next empty bin to close before the bin at `next_start`, or None.

    This applies only with `time.closed_bins = "keep"`.
    """
    if not closed_tulists or closed_tulists[-1].end >= next_start:
        return None
    last = closed_tulists[-1]
    is_long_gap = next_start - last.end > MAX_CONSECUTIVE_EMPTY_BINS * (last.end - last.start)
    if (
        not is_long_gap
        or len(closed_tulists) < window
        or any(tulist.basket_count for tulist in closed_tulists[-window:])
    ):
        return last.end
    for _ in range(window):
        next_start = assigner.get_bounds(next_start - 1)[0]
    return next_start
