"""Alerts for listed promotions that drew no extra sales."""

from collections import defaultdict
from collections.abc import Iterator
from math import sqrt
from typing import Any, NamedTuple

import numpy as np

from streamminer.alerts import templates
from streamminer.alerts.baseline import EXPOSURE_LINES, Baseline
from streamminer.alerts.change.builder import build_finding_fields, build_level_fields
from streamminer.alerts.change.corrections import SeriesCorrections
from streamminer.alerts.change.prefilter import MIN_CHANGE_BASKETS
from streamminer.alerts.context import AlertContext, AlertEvent
from streamminer.alerts.formatting import build_item_fields
from streamminer.alerts.occasions import Occasions
from streamminer.alerts.series import ItemsetSeries
from streamminer.alerts.state import AlertState, OpenPromotionAlert, compute_alert_key
from streamminer.alerts.statistics import (
    BASELINE,
    CURRENT,
    EXCLUDED,
    compare_stratified,
    compute_critical_z,
    compute_rate_z,
    select_matched_strata,
)
from streamminer.mining.item_measurement import count_item_baskets, measure_items
from streamminer.model.arrays import Ints
from streamminer.model.money import to_currency_units
from streamminer.model.promotions import Promotion
from streamminer.model.settings import Settings

_MIN_DAYS = 3
"""A promotion is examined from this day of it on, or on its last day if it is shorter."""
_MAX_DAYS = 14
_MAX_LIFT = 1.1
"""A promotion whose baskets or utility exceed the expected by this factor had an effect."""


class PromotionResult(NamedTuple):
    """Means per bin since the promotion began. `usual_*` are the seasonal bins' at this traffic."""

    bin_count: int
    utility: float
    usual_utility: float
    baskets: float
    usual_baskets: float
    z: float
    """How far the baskets are below a rise by `alerts.min_ratio`, in standard deviations."""
    onset: int
    series: ItemsetSeries


class PromotionAlertBuilder:
    """Raises and resolves the `no_lift` alerts of the newest window."""

    def __init__(
        self,
        settings: Settings,
        context: AlertContext,
        baseline: Baseline,
        state: AlertState,
        occasions: Occasions,
        corrections: SeriesCorrections,
    ) -> None:
        self._settings, self._context, self._baseline = settings.alerts, context, baseline
        self._state, self._occasions, self._corrections = state, occasions, corrections

    def update_alerts(self) -> Iterator[AlertEvent]:
        """Yield the resolutions of promotions that are over, then the new alerts."""
        state, context = self._state, self._context
        if not (state.promotion_alerts or self._occasions.has_promotions):
            return
        first_day, today = self._occasions.day_ranges[:, -1].tolist()
        for alert in [alert for alert in state.promotion_alerts if alert.last_day < first_day]:
            state.promotion_alerts.remove(alert)
            text = templates.render_promotion_ended(context, alert.data)
            yield AlertEvent("alert.resolved", alert.data | {"text": text, "outcome": "ended"})
        open_items = [alert.data["items"] for alert in state.promotion_alerts]
        due_promotions = {
            promotion
            for promotion in context.retail_calendar.list_started(first_day - _MAX_DAYS, today)
            if first_day <= promotion.last_day
            and today >= min(promotion.first_day + _MIN_DAYS - 1, promotion.last_day)
        }
        codes_by_promotion = self._find_item_codes(due_promotions)
        critical_z = compute_critical_z(self._settings.chance, len(codes_by_promotion))
        falling_items = {
            item
            for alert in state.trend_alerts
            if alert.is_volume_drop
            for item in alert.grouped_items
        }
        raised_count = 0
        for promotion, codes, series in self._measure_promotions(codes_by_promotion):
            finding = self._build_item_fields(promotion, codes)
            if finding["items"] in open_items or falling_items.issuperset(finding["items"]):
                continue
            result = self._compare_with_baseline(promotion, codes, series)
            if result and result.z >= critical_z and raised_count < self._settings.per_window:
                data = self._build_data(promotion, finding, result, critical_z)
                state.promotion_alerts.append(OpenPromotionAlert(data, promotion.last_day))
                open_items.append(finding["items"])
                raised_count += 1
                yield AlertEvent("alert.raised", dict(data))

    def _find_item_codes(self, promotions: set[Promotion]) -> dict[Promotion, list[int]]:
        """Return the items of each of `promotions` that sells enough to be examined."""
        if not promotions:
            return {}
        basket_counts = count_item_baskets(self._baseline.bins, len(self._context.item_hashes))
        min_count = 2 * MIN_CHANGE_BASKETS
        has_categories = any(promotion.is_category for promotion in promotions)
        codes_by_promotion = defaultdict(list)
        for code in np.flatnonzero(basket_counts >= (1 if has_categories else min_count)).tolist():
            for promotion in promotions.intersection(self._occasions.list_promotions(code)):
                codes_by_promotion[promotion].append(code)
        return {
            promotion: codes
            for promotion, codes in codes_by_promotion.items()
            if basket_counts[codes].sum() >= min_count
        }

    def _measure_promotions(
        self, codes_by_promotion: dict[Promotion, list[int]]
    ) -> list[tuple[Promotion, list[int], Ints]]:
        """Return each promotion's items and summed series, with the most baskets first."""
        if not codes_by_promotion:
            return []
        all_codes = np.unique(np.concatenate([*codes_by_promotion.values()]))
        series = measure_items(self._baseline.bins, all_codes, len(self._context.item_hashes))
        series = self._corrections.correct_series(all_codes, series)
        measured = [
            (promotion, codes, series[:, all_codes.searchsorted(codes)].sum(axis=1))
            for promotion, codes in codes_by_promotion.items()
        ]
        return sorted(measured, key=lambda entry: (-entry[2][0].sum(), entry[0][:5]))

    def _compare_with_baseline(
        self, promotion: Promotion, codes: list[int], series: Ints
    ) -> PromotionResult | None:
        """Return the result of `promotion`, or None if it had an effect or has no baseline."""
        baseline, occasions = self._baseline, self._occasions
        is_current = occasions.find_promoted_bins([promotion])
        others = occasions.list_promotions(codes[0])
        others = [other for other in others if other.is_category or not promotion.is_category]
        is_regular = ~(occasions.find_promoted_bins(others) | occasions.is_holiday_season)
        exposure = baseline.exposures[EXPOSURE_LINES]
        groups = np.select(
            [exposure == 0, is_current, is_regular], [EXCLUDED, CURRENT, BASELINE], EXCLUDED
        )
        groups = select_matched_strata(groups, baseline.phases)
        baskets, utility = (row.astype(float) for row in series)
        observed, expected, _ = compare_stratified(baskets, exposure, groups, baseline.phases)
        earned, usual, _ = compare_stratified(utility, exposure, groups, baseline.phases)
        has_effect = observed > _MAX_LIFT * expected or earned - usual > (_MAX_LIFT - 1) * abs(
            usual
        )
        if has_effect or expected < MIN_CHANGE_BASKETS:
            return None
        lifted_exposure = exposure * np.where(is_current, self._settings.min_ratio, 1)
        z = -compute_rate_z(baskets, lifted_exposure, groups, baseline.phases)
        bin_count = int(np.count_nonzero(groups == CURRENT))
        return PromotionResult(
            bin_count,
            earned / bin_count,
            usual / bin_count,
            observed / bin_count,
            expected / bin_count,
            z / sqrt(self._state.dispersion),
            baseline.starts.item(is_current.argmax()),
            ItemsetSeries(series[:1], series[1:], np.zeros_like(series[:1])),
        )

    def _build_item_fields(self, promotion: Promotion, codes: list[int]) -> dict[str, Any]:
        if len(codes) == 1 and not promotion.is_category:
            return build_item_fields(self._context, codes)
        return {"items": [promotion.subject], "names": [promotion.subject]}

    def _build_data(
        self,
        promotion: Promotion,
        finding: dict[str, Any],
        result: PromotionResult,
        critical_z: float,
    ) -> dict[str, Any]:
        context, end = self._context, self._baseline.bins[-1].end
        net_utility = round((result.utility - result.usual_utility) * result.bin_count)
        return {
            "stream": context.stream,
            "key": compute_alert_key(context.stream, "flat", finding["items"], end),
            "kind": "flat",
            **finding,
            "text": templates.render_no_lift(
                context,
                finding,
                promotion.name,
                result.bin_count,
                (result.baskets, result.usual_baskets),
                net_utility,
            ),
            "raised": context.calendar.format_time(end),
            **build_finding_fields(context, self._baseline, result.series),
            "companions": [],
            "evidence": {
                "cause": "no_lift",
                "since": context.calendar.format_time(result.onset),
                **build_level_fields(result),
                "z": round(result.z, 2),
                "z_needed": round(critical_z, 2),
                "explained_by": None,
                "occasion": promotion.name,
                "net_utility": to_currency_units(net_utility),
            },
        }
