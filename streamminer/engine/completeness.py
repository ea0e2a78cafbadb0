"""Track which of a stream's closed bins are incomplete, as they close and as late sales arrive."""

from collections.abc import Sequence
from itertools import groupby
from math import ceil

import numpy as np

from streamminer.engine.closed_bins import ClosedBinStore
from streamminer.engine.missing_sales import CONTEXT_BINS, estimate_missing_baskets
from streamminer.engine.stream_metadata import StreamMetadata
from streamminer.mining.partial_bins import PartialBins
from streamminer.mining.tulist import TUList
from streamminer.model.settings.time import DAY
from streamminer.windowing.completeness_state import LateDay, PendingBin
from streamminer.windowing.traffic_profile import TrafficProfile

_RECOVERED_SHARE = 0.7
"""A bin is complete again once this fraction of its missing baskets has arrived."""
_MIN_LATE_LINES = 8
_MIN_LATE_SHARE = 0.05
_MIN_LATE_ITEM_SHARE = 0.25
"""An upload is material at `_MIN_LATE_SHARE` of a day's lines, or this share of one item's."""
_MAX_DELAY = 8 * DAY
"""Sales that arrive later than this are a backfill, and predict no further upload."""
_GRACE_PERIOD = 2 * DAY
"""How long a bin waits beyond the usual delay of the upload."""
_RETAINED_LATE_DAY_COUNT = 15
_RECENT_DAY_COUNT = 4


class CompletenessTracker:
    """Maintains `metadata.completeness` for the bins of `closed_bins`."""

    def __init__(self, metadata: StreamMetadata, closed_bins: ClosedBinStore) -> None:
        self._metadata, self._closed_bins, self._state = (
            metadata,
            closed_bins,
            metadata.completeness,
        )

    def get_partial_bins(self) -> PartialBins:
        return PartialBins(frozenset(self._state.missing), frozenset(self._state.pending))

    def check_newest_bin(self, traffic_profile: TrafficProfile, *, is_interrupted: bool) -> bool:
        """Classify the bin that has just closed, and return whether it is incomplete.

        `is_interrupted` says that wall time closed it after an unusual silence.
        """
        state, closed_bins = self._state, self._closed_bins
        context = closed_bins.by_start.values()[-CONTEXT_BINS:]
        bins = [closed_bin.tulist for closed_bin in context]
        newest = bins[-1]
        self._expire_records(newest)
        missing_count = estimate_missing_baskets(
            traffic_profile, closed_bins.calendar, bins, context[-1].time
        )
        if missing_count or is_interrupted:
            recovered_count = max(ceil(_RECOVERED_SHARE * missing_count), 1)
            state.missing[newest.start] = newest.basket_count + recovered_count
        if state.late_days and (pending_bin := self._predict_upload(newest)):
            state.pending[newest.start] = pending_bin
        return newest.start in state.missing or newest.start in state.pending

    def record_amendments(self, previous_bins: Sequence[TUList]) -> None:
        """Compare the closed bins with `previous_bins`, their values before late sales came."""
        state, calendar, closed_until = (
            self._state,
            self._closed_bins.calendar,
            self._metadata.progress.closed_until,
        )
        previous = {tulist.start: tulist for tulist in previous_bins}
        amended = [new for new in self._closed_bins.tulists if previous.get(new.start) is not new]
        if not amended or calendar.has_integer_times:
            return
        for tulist in amended:
            if tulist.basket_count >= state.missing.get(tulist.start, 0):
                state.missing.pop(tulist.start, None)
        recent = [tulist for tulist in amended if closed_until - tulist.end < _MAX_DELAY]
        for day, group in groupby(recent, lambda tulist: self._get_day(tulist.start)):
            new_bins = list(group)
            old_bins = [previous[new.start] for new in new_bins if new.start in previous]
            # A day that had no bin at all is a backfill.
            if old_bins and _is_material_upload(old_bins, new_bins):
                old_count, new_count = (
                    sum(tulist.basket_count for tulist in bins) for bins in (old_bins, new_bins)
                )
                share = max(1 - old_count / new_count, 0.0)
                state.late_days[day] = LateDay(closed_until, closed_until - new_bins[0].end, share)
                for start in [start for start in state.pending if self._get_day(start) == day]:
                    del state.pending[start]

    def _expire_records(self, newest: TUList) -> None:
        state, bins_by_start = self._state, self._closed_bins.by_start
        for start, pending_bin in list(state.pending.items()):
            if pending_bin.deadline <= newest.end or start not in bins_by_start:
                del state.pending[start]
                if (
                    start in bins_by_start
                    and bins_by_start[start].tulist.basket_count < pending_bin.required_baskets
                ):
                    state.missing.setdefault(start, pending_bin.required_baskets)
        for start in [start for start in state.missing if start not in bins_by_start]:
            del state.missing[start]
        # Bins that are longer than a day keep their records for `_RECENT_DAY_COUNT` bins.
        retained_day_count = max(
            _RETAINED_LATE_DAY_COUNT, _RECENT_DAY_COUNT * (newest.end - newest.start) // DAY
        )
        for day in list(state.late_days):
            if day < self._get_day(newest.start) - retained_day_count:
                del state.late_days[day]

    def _predict_upload(self, newest: TUList) -> PendingBin | None:
        """Return what `newest` waits for, if comparable days have received late uploads."""
        if not (uploads := self._find_comparable_uploads(self._get_day(newest.start))):
            return None
        share = min(upload.share for upload in uploads)
        required_baskets = round(self._get_usual_baskets(newest) * (1 - share / 2))
        # One upload may have ended a single outage, so the bin itself must also be short.
        if (
            len({upload.closed_until for upload in uploads}) == 1
            and newest.basket_count >= required_baskets
        ):
            return None
        wait = max(upload.delay for upload in uploads) + _GRACE_PERIOD
        return PendingBin(newest.end + wait, required_baskets)

    def _find_comparable_uploads(self, day: int) -> list[LateDay]:
        """Return the uploads that form a weekly or a daily pattern which includes `day`."""
        late_days = self._state.late_days
        if day - 7 in late_days:
            return [late_days[day - age] for age in (1, 7, 8, 14) if day - age in late_days]
        earlier_days: list[int] = []
        starts = self._closed_bins.by_start.irange(reverse=True)
        for earlier_day, _ in groupby(map(self._get_day, starts)):
            if earlier_day < day - 7 and len(earlier_days) >= _RECENT_DAY_COUNT:
                break
            if earlier_day < day:
                earlier_days.append(earlier_day)
        recent_days = earlier_days[:_RECENT_DAY_COUNT]
        daily = [late_days[recent_day] for recent_day in recent_days if recent_day in late_days]
        was_punctual = day - 7 in earlier_days[_RECENT_DAY_COUNT:] and day - 7 not in late_days
        if was_punctual and {day - 8, day - 9} & late_days.keys() and day - 6 not in late_days:
            return []  # Last week's uploads also stopped before this weekday.
        return daily if len(daily) >= 2 else []

    def _get_usual_baskets(self, tulist: TUList) -> int:
        """Return the baskets of the same bin a week earlier, or else on the nearest earlier day."""
        calendar, bins_by_start = self._closed_bins.calendar, self._closed_bins.by_start
        local_start, partial_bins = calendar.to_local_time(tulist.start), self.get_partial_bins()
        for age in (7, 14, *range(1, 7)):
            comparable_bin = bins_by_start.get(
                calendar.bins.get_bounds(calendar.from_local_time(local_start - age * DAY))[0]
            )
            if comparable_bin and partial_bins.is_complete(comparable_bin.tulist):
                return int(comparable_bin.tulist.basket_count)
        return 0

    def _get_day(self, time: int) -> int:
        calendar = self._closed_bins.calendar
        return (calendar.to_local_time(time) - calendar.day_start) // DAY


def _is_material_upload(old_bins: Sequence[TUList], new_bins: Sequence[TUList]) -> bool:
    """Whether `old_bins` lack enough of the lines of `new_bins` to affect an alert."""
    new_items = np.concatenate([tulist.items for tulist in new_bins])
    new_counts = np.bincount(new_items)
    added_counts = new_counts.copy()
    for tulist in old_bins:
        added_counts -= np.bincount(tulist.items, minlength=len(new_counts))[: len(new_counts)]
    added_total = int(added_counts.sum())
    if added_total < _MIN_LATE_LINES:
        return False
    share = added_total / len(new_items)
    item_minimums = np.maximum(_MIN_LATE_ITEM_SHARE * new_counts, _MIN_LATE_LINES)
    return share >= _MIN_LATE_SHARE or bool((added_counts >= item_minimums).any())
