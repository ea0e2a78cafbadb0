"""Raise and resolve the rising and falling alerts when a window closes."""

from collections.abc import Iterator
from typing import Any, Protocol

from streamminer.alerts import templates
from streamminer.alerts.baseline import Baseline
from streamminer.alerts.change import grouping
from streamminer.alerts.change.detector import ChangeDetector
from streamminer.alerts.change.evaluation import ChangeMeasurement, RejectionReason
from streamminer.alerts.change.prefilter import ChangeCandidate
from streamminer.alerts.change.resolution import (
    compute_initial_change,
    compute_resolution_bin_count,
    find_resolutions,
)
from streamminer.alerts.change.store_mix import is_store_mix
from streamminer.alerts.context import AlertContext, AlertEvent
from streamminer.alerts.formatting import build_item_fields
from streamminer.alerts.series import ItemLineIndex, Itemset, ItemsetSeries
from streamminer.alerts.state import (
    AlertState,
    ItemCooldown,
    OpenTrendAlert,
    compute_alert_key,
    update_moving_average,
)
from streamminer.mining.slope import compute_exact_slope
from streamminer.model.money import SCALE, to_currency_units
from streamminer.model.settings import Settings

_MIN_PARTNER_Z = 3.0
_MAX_REJECTED_CANDIDATES = 20
_REFERENCE_RANK = 2
"""`AlertState.min_effect_size` is the moving average of each window's effect size of this rank.
It stays near zero in a stable stream, and rises where promotions change many items a day."""
_MAX_EFFECT_SIZE_THRESHOLD = 0.0025
"""The upper limit of `AlertState.min_effect_size`."""


class SalesLevels(Protocol):
    """Means per bin, now and in the baseline."""

    @property
    def utility(self) -> float: ...
    @property
    def usual_utility(self) -> float: ...
    @property
    def baskets(self) -> float: ...
    @property
    def usual_baskets(self) -> float: ...


def resolve_trend_alerts(
    context: AlertContext, baseline: Baseline, line_index: ItemLineIndex, state: AlertState
) -> Iterator[AlertEvent]:
    """Yield the events of the alerts that end, and record their items' cooldowns in `state`."""
    for alert, resolution in find_resolutions(context, baseline, line_index, state.trend_alerts):
        state.trend_alerts.remove(alert)
        for item in alert.grouped_items:
            cooldown = state.cooldowns.setdefault(item, ItemCooldown(0))
            cooldown.resolved_at = baseline.bins[-1].start
            cooldown.is_volume_drop = alert.is_volume_drop
            cooldown.is_explained = alert.is_explained
            if resolution.outcome in ("stayed_low", "stayed_high"):
                cooldown.baseline_start = alert.onset
                cooldown.level_shift_start = baseline.bins[-resolution.recent_bin_count].start
                cooldown.direction = alert.direction
            else:
                cooldown.cooldown_until = state.window_count + baseline.window_size
        text = templates.render_trend_resolved(
            context, resolution, alert.data, is_margin=alert.cause == "margin"
        )
        raised_evidence = alert.data["evidence"]
        evidence = {
            "cause": alert.cause,
            "explained_by": raised_evidence.get("explained_by"),
            **{
                key: raised_evidence[key]
                for key in ("occasion", "urgent")
                if key in raised_evidence
            },
            **build_level_fields(resolution),
        }
        data = alert.data | build_finding_fields(context, baseline, resolution.series)
        yield AlertEvent(
            "alert.resolved",
            data | {"text": text, "evidence": evidence, "outcome": resolution.outcome},
        )


class TrendAlertBuilder:
    """Groups one window's changes into alerts."""

    def __init__(
        self,
        settings: Settings,
        context: AlertContext,
        baseline: Baseline,
        state: AlertState,
        detector: ChangeDetector,
    ) -> None:
        self._settings = settings
        self._context = context
        self._baseline = baseline
        self._state = state
        self._detector = detector
        self._new_alerts: list[
            tuple[OpenTrendAlert, ChangeMeasurement, ChangeMeasurement, list[int]]
        ] = []
        alerts_by_identifier = {
            item: alert for alert in state.trend_alerts for item in alert.grouped_items
        }
        codes = context.get_item_codes([*alerts_by_identifier]).tolist()
        self.alerts_by_item = dict(zip(codes, alerts_by_identifier.values(), strict=True))
        """By item code, the open alert that covers the item."""
        self._grouped_codes: set[int] = set()
        """The items that this window has added to an alert."""

    def build_alerts(self, changes: list[ChangeMeasurement]) -> list[AlertEvent]:
        """Return the events of the new alerts. Other `changes` join an alert or are rejected."""
        state, min_utility_change = self._state, self._settings.alerts.min_change * SCALE
        effect_sizes: list[float] = []
        # Single items go first, so a combination raises an alert only if none of its items does.
        for change in sorted(changes, key=lambda change: change.cause == "together"):
            if not self._grouped_codes.isdisjoint(change.itemset):
                continue
            is_small = change.effect_size < state.min_effect_size
            if not is_small or len(effect_sizes) < _REFERENCE_RANK:
                change = self._detector.confirm_change(change)
                if not change.rejection_reason and is_store_mix(
                    self._context, self._baseline, change
                ):
                    change = change._replace(rejection_reason=RejectionReason.STORE_MIX)
            is_small |= abs(change.utility - change.usual_utility) < min_utility_change
            if change.rejection_reason or is_small:
                self._record_rejection(change, change.rejection_reason or RejectionReason.TOO_SMALL)
            if not change.rejection_reason and (is_small or self._assign_to_alert(change, changes)):
                effect_sizes.append(change.effect_size)
        reference_size = (
            effect_sizes[_REFERENCE_RANK - 1] if len(effect_sizes) >= _REFERENCE_RANK else 0.0
        )
        if reference_size or state.min_effect_size:
            state.min_effect_size = update_moving_average(
                state.min_effect_size,
                min(reference_size, _MAX_EFFECT_SIZE_THRESHOLD),
                state.window_count,
            )
        return [self._build_event(*new_alert) for new_alert in self._new_alerts]

    def _assign_to_alert(self, change: ChangeMeasurement, changes: list[ChangeMeasurement]) -> bool:
        """Add `change` to an open alert and return False, or return True if it needs a new one."""
        companions, itemset = [], change.itemset
        if change.cause != "together":
            associations = grouping.compute_associations(self._context, self._baseline, change)
            if self._join_open_alert(change, associations):
                return False
            itemset = self._join_partners(change, associations, changes)
            companions = [*associations]
        # Explained alerts have a limit of their own, so they never delay one for people.
        is_explained = bool(change.explanation.explained_by)
        alert_count = sum(alert.is_explained == is_explained for alert, *_ in self._new_alerts)
        if alert_count >= self._settings.alerts.per_window:
            self._record_rejection(change, RejectionReason.RATE_LIMITED)
            return True
        reported_change = self._measure_joined_itemset(change, itemset)
        earlier = slice(-change.recent_bin_count)
        alert = OpenTrendAlert(
            data={"evidence": {"explained_by": change.explanation.explained_by}},
            monitored_items=[self._context.items[code] for code in change.itemset],
            grouped_items=[],
            cause=change.cause,
            direction=change.direction,
            onset=self._baseline.bins[-change.recent_bin_count].start,
            exposure_kind=change.exposure_kind,
            initial_change=compute_initial_change(self._baseline, change),
            resolution_bin_count=compute_resolution_bin_count(self._baseline, change),
            baseline_start=self._detector.get_baseline_start(change),
            irregular_starts=self._baseline.starts[earlier][~change.usable_bins[earlier]].tolist(),
        )
        self._state.trend_alerts.append(alert)
        for code in itemset:
            self._add_item(code, alert)
        self._new_alerts.append((alert, change, reported_change, companions))
        return True

    def _add_item(self, code: int, alert: OpenTrendAlert) -> None:
        alert.grouped_items.append(self._context.items[code])
        self.alerts_by_item[code] = alert
        self._grouped_codes.add(code)

    def _measure_joined_itemset(
        self, change: ChangeMeasurement, itemset: Itemset
    ) -> ChangeMeasurement:
        """Return the change of `itemset` if its direction agrees with `change`, else `change`."""
        if itemset == change.itemset:
            return change
        (joined_change,) = self._detector.measure_candidates(
            [ChangeCandidate(itemset, "volume", change.recent_bin_count, change.direction)]
        )
        has_same_utility_direction = (
            change.direction * (joined_change.utility - joined_change.usual_utility) > 0
        )
        is_consistent = joined_change.direction == change.direction and has_same_utility_direction
        return joined_change._replace(cause=change.cause) if is_consistent else change

    def _join_open_alert(self, change: ChangeMeasurement, associations: dict[int, float]) -> bool:
        """Add the item to a similar open alert of an associated item. Return whether one exists."""
        item = self._context.items[change.itemset[0]]
        for code, association in associations.items():
            if not (alert := self.alerts_by_item.get(code)):
                continue
            if alert.is_explained and change.cause == "sold_out":
                continue
            has_same_cause = (alert.cause == "margin") == (change.cause == "margin")
            # An alert that was sent without naming the item requires a stronger association.
            is_reported = not alert.age_in_windows or any(
                companion["items"] == [item] for companion in alert.data["companions"]
            )
            is_associated = (
                is_reported or association >= grouping.MIN_GROUPING_ASSOCIATION
            ) and alert.age_in_windows <= self._baseline.window_size
            if has_same_cause and is_associated and alert.direction == change.direction:
                self._add_item(change.itemset[0], alert)
                return True
        return False

    def _join_partners(
        self,
        lead_change: ChangeMeasurement,
        associations: dict[int, float],
        changes: list[ChangeMeasurement],
    ) -> Itemset:
        """Return the item of `lead_change`, and the items that changed in the same baskets."""
        partners = [
            change.itemset[0]
            for change in changes
            if {lead_change.cause, change.cause} <= {"volume", "sold_out"}
            and change.direction == lead_change.direction
            and change.z >= _MIN_PARTNER_Z
            and not (lead_change.explanation.explained_by and change.cause == "sold_out")
            and change.itemset[0] not in self._grouped_codes
            and associations.get(change.itemset[0], 0) >= grouping.MIN_ITEMSET_ASSOCIATION
        ]
        return (*lead_change.itemset, *partners)[: self._settings.limits.max_size or None]

    def _record_rejection(self, change: ChangeMeasurement, reason: RejectionReason) -> None:
        if len(self._state.rejected_candidates) < _MAX_REJECTED_CANDIDATES:
            items = sorted(self._context.items[code] for code in change.itemset)
            critical_z = self._detector.get_critical_z(change)
            self._state.rejected_candidates.append(
                (items, reason, round(change.z, 2), round(critical_z, 2))
            )

    def _build_event(
        self,
        alert: OpenTrendAlert,
        change: ChangeMeasurement,
        reported_change: ChangeMeasurement,
        associated_codes: list[int],
    ) -> AlertEvent:
        context, end = self._context, self._baseline.bins[-1].end
        kind = "rising" if change.direction > 0 else "falling"
        finding = build_item_fields(context, reported_change.itemset)
        grouped_codes = [
            code
            for code, item_alert in self.alerts_by_item.items()
            if item_alert is alert and code not in reported_change.itemset
        ]
        changed_companions = [build_item_fields(context, [code]) for code in grouped_codes]
        other_companions = [
            build_item_fields(context, [code])
            for code in associated_codes
            if code not in (*reported_change.itemset, *grouped_codes)
        ]
        text = templates.render_trend_raised(
            context, reported_change, finding, changed_companions, other_companions
        )
        net_utility = round(
            (reported_change.utility - reported_change.usual_utility) * change.recent_bin_count
        )
        text += templates.render_explanation(context, change.explanation, net_utility)
        cooldown = self._state.cooldowns.get(alert.monitored_items[0])
        if cooldown and cooldown.direction == -change.direction:
            text += templates.render_earlier_change(
                context, cooldown.direction, cooldown.baseline_start
            )
        alert.data = {
            "stream": context.stream,
            "key": compute_alert_key(context.stream, kind, finding["items"], end),
            "kind": kind,
            **finding,
            "text": text,
            "raised": context.calendar.format_time(end),
            "direction": kind,
            **build_finding_fields(
                context, self._baseline, self._detector.get_series(reported_change.itemset)
            ),
            "companions": (changed_companions + other_companions)[: grouping.MAX_COMPANIONS],
            "evidence": {
                "cause": change.cause,
                **change.explanation.to_evidence(),
                "since": context.calendar.format_time(alert.onset),
                **build_level_fields(reported_change),
                "net_utility": to_currency_units(net_utility),
                "traffic_ratio": round(change.traffic_ratio, 2),
                "z": round(change.z, 2),
                "z_needed": round(self._detector.get_critical_z(change), 2),
                "examined": self._detector.get_examined_count(change),
                "dispersion": round(change.dispersion, 2),
                "size": round(change.effect_size, 5),
            },
        }
        return AlertEvent("alert.raised", dict(alert.data))


def build_finding_fields(
    context: AlertContext, baseline: Baseline, series: ItemsetSeries
) -> dict[str, Any]:
    """Return the fields of a trend event for `series` in the newest window."""
    bin_utilities = series.utility[0, -baseline.window_size :].tolist()
    return {
        "start": context.calendar.format_time(baseline.bins[-baseline.window_size].start),
        "end": context.calendar.format_time(baseline.bins[-1].end),
        "utility": to_currency_units(sum(bin_utilities)),
        "slope": to_currency_units(round(compute_exact_slope(bin_utilities))),
        "baskets": int(series.baskets[0, -baseline.window_size :].sum()),
        "bins": list(map(to_currency_units, bin_utilities)),
    }


def build_level_fields(levels: SalesLevels) -> dict[str, float]:
    return {
        "utility_a_bin": to_currency_units(round(levels.utility)),
        "usual_utility_a_bin": to_currency_units(round(levels.usual_utility)),
        "baskets_a_bin": round(levels.baskets, 2),
        "usual_baskets_a_bin": round(levels.usual_baskets, 2),
    }
