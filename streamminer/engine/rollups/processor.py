"""One stream of a rollup. It closes and analyzes bins as a store does, but takes no sales."""

from bisect import bisect_left
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import msgspec
import numpy as np

from streamminer.alerts import AlertContext
from streamminer.alerts.baseline import get_phases
from streamminer.alerts.location import ChangeLocation, MemberSales
from streamminer.engine.bin_closing import BinCloseResult
from streamminer.engine.closed_bins import ClosedBin, find_next_empty_bin
from streamminer.engine.rollups.definition import (
    check_absolute_utility,
    check_line_count,
    describe_mismatch,
)
from streamminer.engine.rollups.held_alerts import get_alert_class, is_change
from streamminer.engine.rollups.pooling import PooledBins
from streamminer.engine.rollups.records import (
    CoveringAlert,
    MemberIndex,
    RollupStatus,
    from_local_bound,
    to_local_bound,
)
from streamminer.engine.stream import StreamProcessor
from streamminer.mining.tulist import TUList
from streamminer.model.event_data import FeedData
from streamminer.model.events import Event
from streamminer.model.promotions import RetailCalendar
from streamminer.model.rollup_tables import RollupTables
from streamminer.windowing.sale_batch import MAX_TIME
from streamminer.windowing.watermark import MIN_TIME, ProcessingTime


class RollupProcessor(StreamProcessor):
    """`attach` must be called once it has been created or restored."""

    def attach(
        self,
        status: RollupStatus,
        pooled_bins: PooledBins,
        tables: RollupTables,
        retail_calendar: RetailCalendar,
    ) -> None:
        self.status, self._pooled, self._stores_calendar = status, pooled_bins, retail_calendar
        self._set_members(self.metadata.members)
        self._member_sales = MemberSales(pooled_bins.segments, tables)
        self._absolute_utilities: dict[int, float] = {}
        self._has_bins = not status.bin_starts
        """False after a restore, until the retained bins have been built again."""
        self.closed_bins.on_expiry = self._release_bin

    def advance(
        self,
        indexes: Mapping[str, MemberIndex],
        local_until: int,
        now: ProcessingTime,
        *,
        flush: bool,
        is_final: bool,
    ) -> Iterator[BinCloseResult]:
        """Close the bins that end by `local_until`, from the members' `indexes`.

        `flush` is as for `close_bins_until`. Unless `is_final`, more bins are expected.
        """
        indexes = self._select_members(indexes)
        if events := self._events.take_events():
            yield BinCloseResult(self.metadata.stream, events)
        self._pooled.update_sources(indexes)
        progress, calendar, sources = (
            self._progress,
            self.closed_bins.calendar,
            self._pooled.sources,
        )
        until = from_local_bound(calendar, local_until)
        starts = list(sources.irange(minimum=max(progress.closed_until, self.status.first_time)))
        due_starts = [start for start in starts if calendar.bins.get_bounds(start)[1] <= until]
        if due_starts or flush:
            if (members := sorted(indexes)) != self.metadata.members:
                self._set_members(members)
            self._amend_bins()
        for start in due_starts:
            self._cancellation_token.raise_if_cancelled()
            self._check_size(start, is_final=is_final)
            while (empty_start := self._find_empty_bin(start)) is not None:
                self._close_period(empty_start)
                yield self._close_bin(self._build_bin(empty_start, is_new=True), now)
            if (closed_bin := self._build_bin(start, is_new=True)).tulist.basket_count:
                self._close_period(start)
                flush_until = until if flush and start == starts[-1] else None
                yield self._close_bin(closed_bin, now, flush_until)
        if flush and self._close_period(until):
            yield self._create_result(now, progress.periods_closed_until - progress.closed_until)
        if not flush and local_until > self.status.processed_until:
            self.status.processed_until, self.is_metadata_changed = local_until, True

    def is_due(self, local_until: int) -> bool:
        return local_until > self.status.processed_until

    def prune_alerts(self, local_time: int) -> None:
        """Forget the alerts that were resolved before `local_time`."""
        alerts = self.status.alerts
        alerts[:] = [alert for alert in alerts if alert.resolved_at >= local_time]

    def _set_members(self, members: list[str]) -> None:
        self.metadata.members = members
        self.retail_calendar = self._stores_calendar.restrict_to_stores(members)

    def _select_members(self, indexes: Mapping[str, MemberIndex]) -> dict[str, MemberIndex]:
        """Return the members whose amounts can be added, and report each other one once."""
        metadata, selected = self.metadata, {}
        for name, index in indexes.items():
            if (cause := describe_mismatch(metadata, name, index)) is None:
                selected[name] = index
                metadata.amounts.currency = metadata.amounts.currency or index.currency
            elif name not in self.status.refused_members:
                self.status.refused_members.append(name)
                self.is_metadata_changed = True
                text = f"The rollup {metadata.stream} leaves out a store: {cause}."
                data = FeedData(stream=metadata.stream, change="refused", store=name, text=text)
                self._events.add_feed_change(data, max(self._progress.closed_until, 0))
        return selected

    def _amend_bins(self) -> None:
        """Rebuild the closed bins whose members' bins have changed (closing rule 6)."""
        closed_bins, progress, pooled = self.closed_bins, self._progress, self._pooled
        first_start = max(progress.retention_start, self.status.first_time)
        starts = {s for s in pooled.stale_starts if first_start <= s < progress.closed_until}
        previous_tulists = closed_bins.tulists
        for start in sorted(starts if self._has_bins else starts.union(self.status.bin_starts)):
            self._cancellation_token.raise_if_cancelled()
            closed_bin = self._build_bin(start, is_new=not self._has_bins)
            if closed_bin.tulist.basket_count or self._keep_empty:
                closed_bins.put_bin(closed_bin)
                pooled.drop_times(start)
            else:
                closed_bins.remove_bin(start)
        if self._keep_empty and starts:
            for earlier, later in zip(closed_bins.tulists, closed_bins.tulists[1:], strict=False):
                bins = [earlier]
                while (empty_start := self._find_empty_bin(later.start, bins)) is not None:
                    closed_bins.put_bin(self._build_bin(empty_start, is_new=False))
                    bins.append(closed_bins.by_start[empty_start].tulist)
        pooled.stale_starts.clear()
        self._completeness.record_amendments(previous_tulists)
        if not self._has_bins and progress.periods_closed_until > MIN_TIME:
            closed_bins.close_periods(progress.periods_closed_until, self._settings.onshelf.horizon)
        self._has_bins = True

    def _find_empty_bin(self, next_start: int, bins: list[TUList] | None = None) -> int | None:
        if not self._keep_empty:
            return None
        assigner, window_size = self.closed_bins.calendar.bins, self._settings.trend.window
        return find_next_empty_bin(
            bins or self.closed_bins.tulists, next_start, assigner, window_size
        )

    def _build_bin(self, start: int, *, is_new: bool) -> ClosedBin:
        closed_bin = self._pooled.build_bin(start, is_new=is_new)
        utilities = closed_bin.tulist.utilities
        self._absolute_utilities[start] = float(np.abs(utilities).sum(dtype=np.float64))
        total = sum(self._absolute_utilities.values())
        check_absolute_utility(self.metadata.stream, total, self._settings)
        return closed_bin

    def _release_bin(self, closed_bin: ClosedBin) -> None:
        self._pooled.release_bin(closed_bin.tulist.start)
        self._absolute_utilities.pop(closed_bin.tulist.start, None)

    def _check_size(self, start: int, *, is_final: bool) -> None:
        """Refuse a rollup that would pass the limit once it retains all its bins."""
        settings, calendar = self._settings, self.closed_bins.calendar
        tulists = self.closed_bins.tulists
        line_count = self._pooled.count_lines(start) + sum(len(t.items) for t in tulists)
        if not is_final and self._progress.closed_bin_count == len(tulists):
            bin_count = self._retained_bin_count
            if settings.onshelf.enabled:
                (low, high), end = (
                    calendar.periods.get_bounds(start),
                    calendar.bins.get_bounds(start)[1],
                )
                period_bin_count = round((high - low) / (end - start))
                bin_count = max(bin_count, (settings.onshelf.horizon + 1) * period_bin_count)
            line_count = max(line_count, line_count * bin_count // (len(tulists) + 1))
        metadata = self.metadata
        check_line_count(
            metadata.stream, line_count, metadata.members, settings.limits.rollup_lines
        )

    def _close_bin(
        self, closed_bin: ClosedBin, now: ProcessingTime, flush_until: int | None = None
    ) -> BinCloseResult:
        self._watermarks.watermark.force_watermark(int(closed_bin.time.max(initial=MIN_TIME)))
        result = super()._close_bin(closed_bin, now, flush_until)
        self._pooled.drop_times(closed_bin.tulist.start)
        return result

    def _create_context(self) -> AlertContext:
        context = super()._create_context()
        return replace(context, omitted=self._pooled.omitted, member_sales=self._member_sales)

    def _create_result(self, now: ProcessingTime, length: int) -> BinCloseResult:
        result = super()._create_result(now, length)
        status, calendar, progress = self.status, self.closed_bins.calendar, self._progress
        closed_until = calendar.to_local_time(progress.closed_until)
        status.processed_until = max(status.processed_until, closed_until)
        status.retained_from = to_local_bound(calendar, progress.retention_start)
        status.bin_starts = list(self.closed_bins.by_start)
        if len(self.metadata.members) > 1:
            self._locate_alerts(result.events, closed_until)
        return result

    def _locate_alerts(self, events: list[Event], local_time: int) -> None:
        """Add `where` to the new alerts among `events`, and update `status.alerts`."""
        manager = self.analyzers.alerts.manager
        open_alerts = {data["key"]: data for data in manager.get_open_alerts()}
        new_fields: dict[str, dict[str, Any]] = {}
        for event in events:
            data = event.data
            if event.kind == "alert.resolved" and data["key"] in new_fields:
                data["where"] = new_fields[data["key"]]["where"]
            if event.kind != "alert.raised":
                continue
            location = self._locate_alert(data)
            if changed_count := location.data.changed:
                verb = "changed" if is_change(data) else "sold"
                fields = new_fields[data["key"]] = {
                    "text": f"{data['text']} It {verb} {location.data.text}.",
                    "where": msgspec.to_builtins(location.data),
                }
                data.update(fields)
                open_alerts.get(data["key"], {}).update(fields)
            is_widespread = not changed_count or 2 * changed_count >= location.data.trading > 2
            self.status.alerts.append(
                CoveringAlert(
                    data["key"],
                    get_alert_class(data),
                    bool(data["evidence"].get("explained_by")),
                    data["items"],
                    None if is_widespread else location.changed_members,
                    location.ratio,
                    local_time,
                )
            )
        grouped_items = manager.get_grouped_items()
        for alert in self.status.alerts:
            if alert.key in open_alerts:
                alert.items = sorted({*alert.items, *grouped_items.get(alert.key, ())})
            elif alert.resolved_at == MAX_TIME:
                alert.resolved_at = local_time

    def _locate_alert(self, data: dict[str, Any]) -> ChangeLocation:
        closed_bins, sales, evidence = self.closed_bins, self._member_sales, data["evidence"]
        codes = closed_bins.items.get_codes(data["items"]).tolist()
        bins, format_time = closed_bins.tulists, closed_bins.calendar.format_time
        if not is_change(data):
            starts = [format_time(tulist.start) for tulist in bins]
            first_index = bisect_left(starts, data["start"])
            return sales.locate_sales(sales.measure_itemset(bins[first_index:], codes))
        bins = bins[: [format_time(tulist.end) for tulist in bins].index(data["end"]) + 1]
        bins = bins[-self.analyzers.history_bin_count :]
        starts = [format_time(tulist.start) for tulist in bins]
        onset_index = starts.index(evidence["since"]) if evidence["since"] in starts else 0
        return sales.locate_change(
            sales.measure_itemset(bins, codes),
            np.array(get_phases(closed_bins.calendar, bins)),
            len(bins) - onset_index,
            1 if data["kind"] == "rising" else -1,
            is_margin=evidence["cause"] == "margin",
            dispersion=evidence["dispersion"],
        )
