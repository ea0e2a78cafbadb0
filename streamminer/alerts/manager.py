"""The alert lifecycle of one stream."""

from bisect import bisect_left
from collections.abc import Collection, Sequence
from dataclasses import replace
from operator import attrgetter
from typing import Any

import msgspec
import numpy as np

from streamminer.alerts.baseline import Baseline, get_history_bin_count, select_complete_bins
from streamminer.alerts.change.builder import TrendAlertBuilder, resolve_trend_alerts
from streamminer.alerts.change.detector import ChangeDetector
from streamminer.alerts.change.evaluation import RejectionReason
from streamminer.alerts.context import AlertContext, AlertEvent
from streamminer.alerts.onshelf import OnshelfAlertBuilder, resolve_onshelf_alerts
from streamminer.alerts.progress import ProgressTracker, describe_progress
from streamminer.alerts.promotions import PromotionAlertBuilder
from streamminer.alerts.state import AlertState
from streamminer.alerts.stockout.builder import (
    LabelLookup,
    build_stockout_events,
    is_reported_stockout,
    measure_open_stockouts,
)
from streamminer.alerts.stockout.detector import Stockout, StockoutDetector
from streamminer.alerts.templates import REJECTION_TEXTS
from streamminer.mining.onshelf.foshu import OnshelfUpdate
from streamminer.mining.result_tables import OnshelfTable, TrendTable
from streamminer.mining.trends.lthui import TrendUpdate
from streamminer.model.settings import Settings
from streamminer.windowing.calendar import StreamCalendar


class AlertManager:
    """Raises and resolves one stream's alerts as its bins and periods close.

    The output depends only on the sales and `settings`: not on item codes, on the order of baskets
    in a bin, or on restarts.

    Parameters
    ----------
    settings
        The stream's settings.
    encoded_state
        The result of `encode_state`, to restore from.
    """

    def __init__(self, settings: Settings, encoded_state: bytes | None = None) -> None:
        self._settings = settings
        self._state = (
            msgspec.json.decode(encoded_state, type=AlertState) if encoded_state else AlertState()
        )
        self._item_codes: dict[str, int] = {}
        self.history_bin_count = (
            get_history_bin_count(settings)
            if settings.alerts.enabled and settings.trend.enabled
            else 0
        )
        """The minimum number of closed bins to retain."""

    def on_window_closed(
        self, context: AlertContext, update: TrendUpdate, open_findings: TrendTable
    ) -> list[AlertEvent]:
        """Examine each complete bin that has not been examined yet, and return the alerts.

        That is normally the newest bin. A bin that awaits a late upload defers itself and all later
        bins, and a bin with missing sales is skipped unless they arrive before the next closing.
        """
        state, newest_bin = self._state, context.bins[-1]
        if not self.history_bin_count:
            state.examined_until = None
            return []
        if state.examined_until is None:
            state.examined_until = newest_bin.start
        state.is_newest_bin_incomplete = not context.partial_bins.is_complete(newest_bin)
        bins = select_complete_bins(
            context.bins,
            context.calendar,
            context.partial_bins,
            has_first_bin=context.has_first_bin,
        )
        start, end = (
            bisect_left(bins, time, key=attrgetter("start"))
            for time in (
                state.examined_until,
                min(context.partial_bins.pending, default=newest_bin.end),
            )
        )
        events: list[AlertEvent] = []
        for bin_count in range(start + 1, end + 1):
            state.examined_until = bins[bin_count - 1].end
            events += self._examine_window(
                replace(context, bins=bins[:bin_count]), update, open_findings
            )
        return events

    def _examine_window(
        self, context: AlertContext, update: TrendUpdate, open_findings: TrendTable
    ) -> list[AlertEvent]:
        """Return the trend alerts that `context.bins[-1]` resolves, then those that it raises."""
        state, window_size = self._state, self._settings.trend.window
        if len(context.bins) < window_size or not context.bins[-1].basket_count:
            return []
        state.rejected_candidates = []
        state.window_count += 1
        for alert in state.trend_alerts:
            alert.age_in_windows += 1
        self._expire_cooldowns(context)
        uncached_context, previous_alerts = context, [*state.trend_alerts]
        context = self._cache_item_codes(context, state.get_tracked_items())
        baseline = Baseline(context.bins[-self.history_bin_count :], context.calendar, window_size)
        detector = ChangeDetector(
            self._settings, context, baseline, state, open_findings, update.examined_count
        )
        changes = detector.detect_changes()
        changes = [change for change in changes if not is_reported_stockout(context, state, change)]
        resolved_events = list(resolve_trend_alerts(context, baseline, detector.line_index, state))
        builder = TrendAlertBuilder(self._settings, context, baseline, state, detector)
        raised_events = builder.build_alerts(changes)
        self._item_codes |= {context.items[code]: code for code in builder.alerts_by_item}
        raised_events += PromotionAlertBuilder(
            self._settings, context, baseline, state, detector.occasions, detector.corrections
        ).update_alerts()
        if previous_alerts or state.trend_alerts or state.continuing_losses:
            items = state.get_tracked_items().union(*(a.data["items"] for a in previous_alerts))
            ProgressTracker(
                self._cache_item_codes(uncached_context, items),
                baseline,
                detector.line_index,
                state,
            ).update_progress(previous_alerts, resolved_events)
        return resolved_events + raised_events

    def on_period_closed(
        self, context: AlertContext, update: OnshelfUpdate, open_findings: OnshelfTable
    ) -> list[AlertEvent]:
        """Return the on-shelf alerts that the newest period resolves, then those that it raises."""
        state = self._state
        if not self._settings.alerts.enabled or not context.horizon:
            return []
        state.period_count += 1
        if state.period_count == 1:  # All findings enter at once, and the period may be partial.
            return []
        if context.bins[-1].start in context.partial_bins.missing:
            return []
        self._expire_cooldowns(context)
        onshelf_items = [item for alert in state.onshelf_alerts for item in alert.grouped_items]
        context = self._cache_item_codes(
            context, [*onshelf_items, *state.get_tracked_items(), *state.cooldowns]
        )
        resolved_events = list(resolve_onshelf_alerts(context, open_findings, state))
        builder = OnshelfAlertBuilder(self._settings, context, open_findings, state)
        return resolved_events + builder.build_alerts(update.min_share, update.examined_count)

    def on_stockouts(
        self,
        context: AlertContext,
        detector: StockoutDetector,
        stockouts: Sequence[Stockout],
        find_labels: LabelLookup,
    ) -> list[AlertEvent]:
        """Return the alerts that one same-day check resolves, then those that it raises."""
        return build_stockout_events(context, self._state, detector, stockouts, find_labels)

    def get_open_alerts(self) -> list[dict[str, Any]]:
        """Return the `alert.raised` data of each open alert, oldest first."""
        alerts = [alert.data for alert in self._state.trend_alerts]
        alerts += [alert.data for alert in self._state.onshelf_alerts]
        alerts += [alert.data for alert in self._state.stockout_alerts.values()]
        alerts += [alert.data for alert in self._state.promotion_alerts]
        return sorted(alerts, key=lambda data: data["raised"])

    def measure_stockouts(
        self, detector: StockoutDetector, calendar: StreamCalendar
    ) -> dict[str, dict[str, Any]]:
        """Return the progress of each open same-day stock-out, by its key."""
        return measure_open_stockouts(self._state, detector, calendar)

    def get_continuing_losses(self) -> list[dict[str, Any]]:
        """Return the `alert.raised` data of each fall that stayed low, and has not reverted."""
        return [loss.data for loss in self._state.continuing_losses]

    def get_progress(self) -> dict[str, dict[str, Any]]:
        """Return the present figures of each open trend alert and continuing loss, by its key."""
        pairs = [(alert.data, alert.progress) for alert in self._state.trend_alerts]
        pairs += [(loss.data, loss.progress) for loss in self._state.continuing_losses]
        return {
            data["key"]: describe_progress(progress, self._settings.trend.window)
            for data, progress in pairs
            if progress and progress.recent
        }

    def get_grouped_items(self) -> dict[str, list[str]]:
        """Return the items that each open trend or on-shelf alert covers, by its key."""
        grouped = {alert.data["key"]: alert.grouped_items for alert in self._state.trend_alerts}
        return grouped | {a.data["key"]: a.grouped_items for a in self._state.onshelf_alerts}

    def encode_state(self) -> bytes:
        return msgspec.json.encode(self._state)

    def explain_itemset(self, items: Sequence[str]) -> str:
        """Return a sentence for the dashboard on why `items` has or does not have an alert."""
        state, sorted_items = self._state, sorted(set(items))
        if not self._settings.alerts.enabled:
            return "Alerts are turned off (alerts.enabled)."
        open_alerts = [(alert.data, alert.grouped_items) for alert in state.trend_alerts]
        open_alerts += [(alert.data, alert.grouped_items) for alert in state.onshelf_alerts]
        open_alerts += [
            (alert.data, alert.data["items"]) for alert in state.stockout_alerts.values()
        ]
        for data, _ in open_alerts:
            if data["items"] == sorted_items:
                return f"It has an open alert. {data['text']}"
        for data, grouped_items in open_alerts:
            if not set(grouped_items).isdisjoint(sorted_items):
                return f"It has no alert of its own, being part of this one. {data['text']}"
        return f"No alert: {self._get_rejection_text(sorted_items)}."

    def _get_rejection_text(self, items: list[str]) -> str:
        state = self._state
        if state.is_newest_bin_incomplete:
            return "the newest bin is incomplete"
        if not self.history_bin_count:
            return "it is not seasonal, a loss leader that pays, or a combination beyond chance"
        if not state.window_count:
            return REJECTION_TEXTS[RejectionReason.INSUFFICIENT_HISTORY]
        if not state.get_suppressed_items().keys().isdisjoint(items):
            return "an alert about it has just ended, and none follows within a window"
        for candidate_items, reason, z, critical_z in state.rejected_candidates:
            if candidate_items == items:
                return REJECTION_TEXTS[reason].format(z=z, needed=critical_z)
        return "in the newest window it did not stand out from what traffic and chance explain"

    def _expire_cooldowns(self, context: AlertContext) -> None:
        retention_start, cooldowns = context.bins[0].start, self._state.cooldowns
        for item in [
            item for item, cooldown in cooldowns.items() if cooldown.resolved_at < retention_start
        ]:
            del cooldowns[item]

    def _cache_item_codes(self, context: AlertContext, items: Collection[str]) -> AlertContext:
        """Return `context` with a cached code lookup for `items`; the engine's lookup is linear."""
        codes = {item: self._item_codes.get(item, -1) for item in items}
        stale_items = [
            identifier
            for identifier, code in codes.items()
            if code < 0 or context.items[code] != identifier
        ]
        if stale_items:
            codes |= zip(stale_items, context.get_item_codes(stale_items).tolist(), strict=True)
        self._item_codes = codes
        return replace(
            context,
            get_item_codes=lambda identifiers: np.array(
                [codes[identifier] for identifier in identifiers], np.int32
            ),
        )
