"""Detect the changes in one window that are significant, large enough, and trends."""

from collections.abc import Sequence
from math import sqrt

import numpy as np

from streamminer.alerts.baseline import Baseline
from streamminer.alerts.change.corrections import SeriesCorrections
from streamminer.alerts.change.evaluation import (
    ChangeMeasurement,
    RejectionReason,
    compute_margin_z,
    evaluate_candidates,
)
from streamminer.alerts.change.explanation import ChangeExplainer
from streamminer.alerts.change.grouping import compute_interaction_z
from streamminer.alerts.change.prefilter import (
    MIN_CHANGE_BASKETS,
    MIN_OFFER_BASKETS,
    ChangeCandidate,
    EffectSizeScale,
    PrefilterResult,
    prefilter_changes,
)
from streamminer.alerts.context import AlertContext
from streamminer.alerts.occasions import Occasions
from streamminer.alerts.series import ItemLineIndex, Itemset, ItemsetSeries, get_itemset
from streamminer.alerts.state import (
    UNBOUNDED_START,
    AlertState,
    Precedence,
    get_precedence,
    update_moving_average,
)
from streamminer.alerts.statistics import compute_critical_z
from streamminer.mining.item_measurement import count_item_baskets, measure_items
from streamminer.mining.measurement import measure_itemsets
from streamminer.mining.result_tables import TrendTable, take_itemsets
from streamminer.mining.slope import compute_exact_slope
from streamminer.model.arrays import Bools, Codes, Ints
from streamminer.model.money import SCALE, to_exact_fraction
from streamminer.model.settings import Settings

_MIN_INTERACTION_Z = 3.0
_PREFILTER_SIZE_FACTOR = 0.7
"""Changes slightly below `AlertState.min_effect_size` are evaluated too, so it decays slowly."""


class ChangeDetector:
    """Selects, measures and confirms the change candidates of the newest window."""

    def __init__(
        self,
        settings: Settings,
        context: AlertContext,
        baseline: Baseline,
        state: AlertState,
        trends: TrendTable,
        examined_count: int,
    ) -> None:
        self._settings = settings
        self._context = context
        self._baseline = baseline
        self._state = state
        self._recent_bins = baseline.bins[-2 * baseline.window_size :]
        self._item_count = len(context.item_hashes)
        self.corrections = SeriesCorrections(context, baseline)
        self.occasions = Occasions(context, baseline.bins)
        self._explainer = ChangeExplainer(self.occasions, baseline)
        self._dispersion = state.dispersion
        self._measured_series: dict[Itemset, tuple[ItemsetSeries, int]] = {}
        self._examined_counts = {1: 1, 2: max(examined_count, len(trends), 1)}
        line_count = max(baseline.line_counts[-baseline.window_size :].sum(), 1)
        utility = sum(
            abs(tulist.total_utility) for tulist in baseline.bins[-baseline.window_size :]
        )
        min_ratio = float(settings.alerts.min_ratio)
        self._scale = EffectSizeScale(
            min_ratio, float(line_count / baseline.window_size), float(max(utility / line_count, 1))
        )
        self._min_effect_size = _PREFILTER_SIZE_FACTOR * state.min_effect_size
        self._suppressed_items = state.get_suppressed_items()
        monitored_codes = context.get_item_codes(
            [item for alert in state.trend_alerts for item in alert.monitored_items]
        )
        candidates = (
            *self._find_item_candidates(monitored_codes.tolist()),
            *self._find_absences(monitored_codes),
            *self._find_combination_candidates(trends),
        )
        self._candidates = self._add_offer_candidates([*filter(self._is_eligible, candidates)])
        codes = [code for candidate in self._candidates for code in candidate.itemset]
        self.line_index = ItemLineIndex(
            baseline.bins,
            codes + monitored_codes.tolist(),
            self._item_count,
            self.corrections.correct_series,
        )
        """Covers the candidates' items, and the items that open alerts monitor."""

    def detect_changes(self) -> list[ChangeMeasurement]:
        """Measure the candidate items and open-trend combinations; return the largest first.

        Only the cheap checks are applied. `confirm_change` applies the others.
        """
        get_item_hash = self._context.item_hashes.item
        candidates = sorted(
            self._candidates,
            key=lambda candidate: ([*map(get_item_hash, candidate.itemset)], candidate.cause),
        )
        return sorted(
            filter(self._is_eligible, self.measure_candidates(candidates)),
            key=lambda change: -change.effect_size,
        )

    def measure_candidates(self, candidates: Sequence[ChangeCandidate]) -> list[ChangeMeasurement]:
        if not candidates:
            return []
        itemsets = [candidate.itemset for candidate in candidates]
        series = self.line_index.measure_series(itemsets)
        self._measured_series |= {itemset: (series, row) for row, itemset in enumerate(itemsets)}
        explainer, baseline = self._explainer, self._baseline
        explainer.load_circumstances(candidates)
        baseline_starts = np.array([*map(self.get_baseline_start, candidates)])
        usable_bins = baseline.starts >= baseline_starts[:, None]
        min_basket_changes = np.where(
            [*map(self._is_new_offer, candidates)], MIN_OFFER_BASKETS, MIN_CHANGE_BASKETS
        )

        def evaluate_rows(
            baseline: Baseline, masks: dict[int, Bools]
        ) -> dict[int, ChangeMeasurement]:
            """Evaluate each row of `masks` against the usable bins that its mask has."""
            if not masks:
                return {}
            rows = np.array([*masks])
            changes = evaluate_candidates(
                baseline,
                [candidates[row] for row in masks],
                series.take_rows(rows),
                usable_bins[rows] & np.array([*masks.values()]),
                float(self._dispersion),
                self._scale,
                min_basket_changes[rows],
            )
            return dict(zip(masks, changes, strict=True))

        regular_masks = dict(enumerate(map(explainer.find_regular_bins, candidates)))
        changes = evaluate_rows(baseline, regular_masks)
        # An item with too few regular bins is compared with all its bins.
        changes |= evaluate_rows(
            baseline,
            {
                row: usable_bins[row]
                for row, change in changes.items()
                if change.rejection_reason == RejectionReason.INSUFFICIENT_HISTORY
                and not regular_masks[row].all()
            },
        )
        # A slow seller's sell-out shows only against the earlier bins of its promotion.
        promotion_masks = {
            row: mask
            for row, candidate in enumerate(candidates)
            if candidate.cause == "sold_out"
            and (mask := explainer.find_running_promotion(candidate)) is not None
        }
        for row, change in evaluate_rows(baseline.drop_seasonality(), promotion_masks).items():
            is_stronger = changes[row].rejection_reason or change.z > changes[row].z
            if is_stronger and not change.rejection_reason:
                changes[row] = change
        return [
            self._add_explanation(change, series.baskets[row]) for row, change in changes.items()
        ]

    def confirm_change(self, change: ChangeMeasurement) -> ChangeMeasurement:
        """Return `change` with its final `z` and its first `rejection_reason`, if any."""
        if change.rejection_reason:
            return change
        if change.cause != "margin" and change.z < self.get_critical_z(change):
            return change._replace(rejection_reason=RejectionReason.NOT_SIGNIFICANT)
        if not self._is_trend(change):
            return change._replace(rejection_reason=RejectionReason.NOT_A_TREND)
        reason: RejectionReason | None = None
        if change.cause == "margin":
            critical_z = self.get_critical_z(change)
            z = compute_margin_z(self._baseline, self.line_index, change, critical_z)
            change = change._replace(z=z)
            reason = RejectionReason.NOT_SIGNIFICANT if change.z < critical_z else None
        elif change.cause == "together":
            item_series = self.line_index.measure_series([(code,) for code in change.itemset])
            interaction_z = compute_interaction_z(
                self._baseline, change, self.get_series(change.itemset), item_series
            )
            reason = (
                RejectionReason.EXPLAINED_BY_ITEMS
                if interaction_z < _MIN_INTERACTION_Z * change.dispersion**0.5
                else None
            )
        return change._replace(rejection_reason=reason)

    def get_series(self, itemset: Itemset) -> ItemsetSeries:
        """Return the series of an `itemset` that `measure_candidates` has measured."""
        series, row = self._measured_series[itemset]
        return series.take_rows(slice(row, row + 1))

    def get_examined_count(self, change: ChangeMeasurement) -> int:
        """Return the number of tests in the Bonferroni correction for `change`."""
        return self._examined_counts[min(len(change.itemset), 2)]

    def get_critical_z(self, change: ChangeMeasurement) -> float:
        # Split points do not count as separate tests: they overlap, and each must pass two tests.
        critical_z = compute_critical_z(
            self._settings.alerts.chance, self.get_examined_count(change)
        )
        # The offer is independent evidence. This is Stouffer's bound for two equal tests.
        return critical_z / sqrt(2) if self._is_new_offer(change) else critical_z

    def get_baseline_start(self, candidate: ChangeCandidate | ChangeMeasurement) -> int:
        """Return the time from which bins are a valid baseline for `candidate`."""
        start = UNBOUNDED_START
        for code in candidate.itemset:
            start = max(start, self.corrections.get_baseline_start(code))
            if cooldown := self._state.cooldowns.get(self._context.items[code]):
                is_same_direction = (
                    cooldown.direction == candidate.direction and candidate.cause != "sold_out"
                )
                start = max(
                    start,
                    cooldown.level_shift_start if is_same_direction else cooldown.baseline_start,
                )
        return start

    def _add_explanation(self, change: ChangeMeasurement, baskets: Ints) -> ChangeMeasurement:
        explanation = self._explainer.explain_change(change, baskets)
        is_explained_absence = change.cause == "sold_out" and explanation.explained_by
        cause = "volume" if is_explained_absence else change.cause
        return change._replace(cause=cause, explanation=explanation)

    def _is_new_offer(self, change: ChangeCandidate | ChangeMeasurement) -> bool:
        """Return whether `change` is a rise of one item in the first half-window of its offer."""
        bin_count = self._explainer.get_offer_bin_count(change)
        return bin_count == change.recent_bin_count <= self._baseline.window_size // 2

    def _add_offer_candidates(self, candidates: list[ChangeCandidate]) -> list[ChangeCandidate]:
        """Return `candidates` aligned with their offers, and the smaller rises of new offers."""
        aligned = self._explainer.align_with_offers([*candidates, *self._find_small_rises()])
        new_offers = filter(self._is_new_offer, aligned[len(candidates) :])
        return [*dict.fromkeys([*aligned[: len(candidates)], *new_offers])]

    def _find_small_rises(self) -> list[ChangeCandidate]:
        """Return the recent rises that are large enough if their item is on offer."""
        bin_count = self._baseline.window_size // 2
        if not self._explainer.can_find_offers or bin_count < 2:
            return []
        basket_counts = count_item_baskets(self._recent_bins[-bin_count:], self._item_count)
        codes = np.flatnonzero(basket_counts >= MIN_OFFER_BASKETS)
        series = measure_items(self._recent_bins, codes, self._item_count)
        baskets, utility = self.corrections.correct_series(codes, series)
        rows, _ = prefilter_changes(
            baskets, utility, self._baseline, self._scale, self._min_effect_size, is_for_offers=True
        )
        candidates = (
            ChangeCandidate((codes.item(row),), cause, split, direction)
            for row, cause, split, direction in rows
            if cause == "volume" and direction > 0
        )
        return [*filter(self._is_eligible, candidates)]

    def _find_item_candidates(self, monitored_codes: Sequence[int]) -> list[ChangeCandidate]:
        candidates, dispersion = self._prefilter_items()
        changed_codes = [*monitored_codes, *(candidate.itemset[0] for candidate in candidates)]
        if self.corrections.merge_recoded_items(changed_codes):
            candidates, dispersion = self._prefilter_items()
        if dispersion is not None:
            state = self._state
            state.dispersion = update_moving_average(
                state.dispersion, max(dispersion, 1), state.window_count
            )
            self._dispersion = max(state.dispersion, dispersion)
        return candidates

    def _find_absences(self, monitored_codes: Codes) -> list[ChangeCandidate]:
        """Return the items of open alerts that have no sales in the newest bins.

        The prefilter keeps one change point for an item, and that is still its open alert's.
        """
        codes = np.array(sorted({*monitored_codes.tolist()} - {-1}), np.int64)
        if not len(codes):
            return []
        window = self._baseline.bins[-self._baseline.window_size :]
        series = measure_items(window, codes, self._item_count)
        has_sales = self.corrections.correct_series(codes, series)[0, :, ::-1] > 0
        return [
            ChangeCandidate((code,), "sold_out", bin_count, -1)
            for code, bin_count in zip(
                codes.tolist(), has_sales.argmax(axis=1).tolist(), strict=True
            )
            if bin_count
        ]

    def _prefilter_items(self) -> tuple[list[ChangeCandidate], float | None]:
        """Return the candidates among all single items, and `PrefilterResult.dispersion`."""
        basket_counts = count_item_baskets(self._recent_bins, self._item_count)
        self.corrections.correct_totals(basket_counts, len(self._recent_bins))
        codes = np.flatnonzero(basket_counts >= MIN_CHANGE_BASKETS)
        self._examined_counts[1] = max(len(codes), 1)
        if not len(codes):
            return [], None
        series = measure_items(self._recent_bins, codes, self._item_count)
        candidates, dispersion = self._prefilter_series(
            *self.corrections.correct_series(codes, series)
        )
        return [
            ChangeCandidate((codes.item(candidate[0]),), *candidate[1:]) for candidate in candidates
        ], dispersion

    def _find_combination_candidates(self, trends: TrendTable) -> list[ChangeCandidate]:
        sizes = trends.itemsets.sizes
        rows = np.flatnonzero((sizes > 1) & (trends.bin_baskets.sum(axis=1) >= MIN_CHANGE_BASKETS))
        if not len(rows):
            return []
        baskets, utility = trends.bin_baskets[rows], trends.bins[rows]
        window = self._baseline.bins[-self._baseline.window_size :]
        if trends.bin_starts[0].tolist() != [tulist.start for tulist in window]:
            # The miner's window has incomplete bins, which the alerts leave out.
            sums = measure_itemsets(window, take_itemsets(trends.itemsets, rows))
            baskets, utility = sums.baskets, sums.utility
        candidates, _ = self._prefilter_series(baskets, utility)
        combinations = {}
        for row, cause, recent_bin_count, direction in candidates:
            if cause != "margin":
                codes = sorted(
                    get_itemset(trends.itemsets, rows[row]), key=self._context.item_hashes.item
                )
                combinations[tuple(codes)] = ChangeCandidate(
                    tuple(codes), "together", recent_bin_count, direction
                )
        return [*combinations.values()]

    def _is_eligible(self, candidate: ChangeCandidate | ChangeMeasurement) -> bool:
        items = self._context.items
        if not self.corrections.is_examinable(candidate.itemset):
            return False
        if candidate.direction < 0 and candidate.cause in ("volume", "sold_out"):
            open_precedence = self._suppressed_items.get(items[candidate.itemset[0]], 0)
            return open_precedence < _get_drop_precedence(candidate)
        return self._suppressed_items.keys().isdisjoint(map(items.item, candidate.itemset))

    def _prefilter_series(self, baskets: Ints, utility: Ints) -> PrefilterResult:
        return prefilter_changes(
            baskets, utility, self._baseline, self._scale, self._min_effect_size
        )

    def _is_trend(self, change: ChangeMeasurement) -> bool:
        """Apply the definition of a trend, without the defaults that only bound the search."""
        trend, window_size = self._settings.trend, self._baseline.window_size
        series, row = self._measured_series[change.itemset]
        baskets = series.baskets[row, -window_size:].tolist()
        bin_utilities = series.utility[row, -window_size:].tolist()
        directed_slope = change.direction * compute_exact_slope(bin_utilities)
        # A slow seller can be absent for most of a window before its fall is significant.
        allows_empty_bins = change.direction < 0 and trend.max_empty_bins is None
        return (
            trend.direction in ("both", "rising" if change.direction > 0 else "falling")
            # Traffic can hide a margin's slope, and a promotion's rise that of its sell-out.
            and (directed_slope > 0 or change.cause == "margin" or change.explanation.is_urgent)
            and (
                trend.min_slope == "auto"
                or directed_slope >= to_exact_fraction(trend.min_slope) * SCALE
            )
            and (
                trend.min_utility == "auto"
                or sum(bin_utilities) >= to_exact_fraction(trend.min_utility) * SCALE
            )
            and (allows_empty_bins or baskets.count(0) <= trend.effective_max_empty_bins)
            and sum(baskets) >= self._settings.limits.min_baskets
        )


def _get_drop_precedence(drop: ChangeCandidate | ChangeMeasurement) -> Precedence:
    """Return the precedence of a fall in baskets. Only a sell-out may follow an explained fall."""
    is_explained = isinstance(drop, ChangeMeasurement) and bool(drop.explanation.explained_by)
    return get_precedence(True, is_explained or drop.cause != "sold_out")
