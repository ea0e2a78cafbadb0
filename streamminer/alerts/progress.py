"""Measure what a rise or a fall has earned or cost so far, also after it has stayed low."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from streamminer.alerts.baseline import BASELINE_CYCLES, Baseline, get_phases
from streamminer.alerts.change.evaluation_kernel import find_first_sale
from streamminer.alerts.change.resolution import MIN_REVERTED_FRACTION, find_usable_bins
from streamminer.alerts.context import AlertContext, AlertEvent
from streamminer.alerts.series import ItemLineIndex, Itemset
from streamminer.alerts.state import (
    UNBOUNDED_START,
    AlertProgress,
    AlertState,
    ContinuingLoss,
    OpenTrendAlert,
    SalesComparison,
)
from streamminer.mining.tulist import TUList
from streamminer.model.arrays import Ints
from streamminer.model.money import SCALE, to_currency_units
from streamminer.model.settings.time import DAY

MAX_CONTINUING_LOSSES = 20
MAX_LOSS_AGE_IN_WINDOW_SIZES = 13
"""With the default bin and window, a loss is followed for a quarter after its alert resolves."""
_MIN_HISTORY_IN_WINDOW_SIZES = 2
_SERIES_LENGTH = 14
_WEEKDAY_COUNT = 7


class ProgressTracker:
    """Adds the newest bin to the `AlertProgress` of each open trend alert and continuing loss."""

    def __init__(
        self,
        context: AlertContext,
        baseline: Baseline,
        line_index: ItemLineIndex,
        state: AlertState,
    ) -> None:
        self._context, self._baseline = context, baseline
        self._line_index, self._state = line_index, state

    def update_progress(
        self, previous_alerts: Sequence[OpenTrendAlert], resolved_events: Collection[AlertEvent]
    ) -> None:
        """`previous_alerts` were open before this window, which has emitted `resolved_events`."""
        state = self._state
        low_keys = {e.data["key"] for e in resolved_events if e.data["outcome"] == "stayed_low"}
        for alert in previous_alerts:
            if alert.data["key"] in low_keys and alert.progress and not alert.is_explained:
                self._add_loss(alert, alert.progress)
        # `line_index` has the open alerts' items with their corrections, but it measures a
        # combination in every bin. So a combination is measured there only once.
        indexed_alerts, others = (
            [],
            [(loss.data, loss.progress) for loss in state.continuing_losses],
        )
        for alert in state.trend_alerts:
            if alert.progress and len(alert.data["items"]) > 1:
                others.append((alert.data, alert.progress))
            else:
                indexed_alerts.append(alert)
        self._update_indexed_alerts(indexed_alerts)
        self._update_from_newest_bin(others)
        losses = filter(self._is_continuing, state.continuing_losses)
        state.continuing_losses = sorted(losses, key=lambda loss: loss.progress.net_utility)
        del state.continuing_losses[MAX_CONTINUING_LOSSES:]

    def _add_loss(self, alert: OpenTrendAlert, progress: AlertProgress) -> None:
        """Follow `alert`, unless an earlier loss of its itemset already includes it.

        A fall in baskets is no lasting loss if the level before it was itself new, as after a rise,
        or if the stream was too young to tell.
        """
        state = self._state
        earlier_window_count = state.window_count - alert.age_in_windows
        is_young = earlier_window_count < _MIN_HISTORY_IN_WINDOW_SIZES * self._baseline.window_size
        if alert.is_volume_drop and (is_young or alert.baseline_start != UNBOUNDED_START):
            return
        if all(loss.data["items"] != alert.data["items"] for loss in state.continuing_losses):
            max_age = MAX_LOSS_AGE_IN_WINDOW_SIZES * self._baseline.window_size
            state.continuing_losses.append(
                ContinuingLoss(
                    alert.data, progress, alert.initial_change, state.window_count + max_age
                )
            )

    def _update_indexed_alerts(self, alerts: Sequence[OpenTrendAlert]) -> None:
        if not alerts:
            return
        bins = self._baseline.bins
        series = self._line_index.measure_series([self._get_codes(a.data) for a in alerts])
        for alert, baskets, utility in zip(alerts, series.baskets, series.utility, strict=True):
            first_index = len(bins) - 1
            if alert.progress is None:
                first_index = int(self._baseline.starts.searchsorted(alert.onset))
                alert.progress = self._create_progress(alert, baskets, utility, first_index)
            for index in range(first_index, len(bins)):
                self._add_bin(alert.progress, bins[index], baskets.item(index), utility.item(index))

    def _update_from_newest_bin(self, pairs: list[tuple[dict[str, Any], AlertProgress]]) -> None:
        if not pairs:
            return
        newest_bin = self._baseline.bins[-1]
        itemsets = [self._get_codes(data) for data, _ in pairs]
        codes = [itemset[0] for itemset in itemsets if len(itemset) == 1]
        line_index = ItemLineIndex([newest_bin], codes, len(self._context.item_hashes))
        series = line_index.measure_series(itemsets)
        for row, (_, progress) in enumerate(pairs):
            self._add_bin(progress, newest_bin, series.baskets.item(row), series.utility.item(row))

    def _create_progress(
        self, alert: OpenTrendAlert, baskets: Ints, utility: Ints, onset_index: int
    ) -> AlertProgress:
        """Return a progress with the usual rates of each weekday, and no bin since the onset."""
        baseline = self._baseline
        is_usable = find_usable_bins(baseline, alert)
        is_usable[: find_first_sale(baskets.astype(float)) if alert.direction < 0 else 0] = False
        max_bin_count = BASELINE_CYCLES * max(baseline.window_size, _WEEKDAY_COUNT)
        is_usable[: max(onset_index - max_bin_count, 0)] = False
        exposures = np.array([*map(self._get_exposure, baseline.bins)]) * is_usable
        weekdays = np.array(get_phases(self._context.calendar, baseline.bins)) // DAY
        exposure_sums, *sums = (
            np.bincount(weekdays, values * (exposures > 0), _WEEKDAY_COUNT)
            for values in (exposures, baskets, utility)
        )
        # A weekday with no usable bin gets the mean of all the others.
        basket_rates, utility_rates = (
            np.where(
                exposure_sums > 0,
                values / np.maximum(exposure_sums, 1),
                values.sum() / max(exposure_sums.sum(), 1),
            ).tolist()
            for values in sums
        )
        return AlertProgress(basket_rates, utility_rates, utility[:onset_index].tolist())

    def _add_bin(self, progress: AlertProgress, tulist: TUList, baskets: int, utility: int) -> None:
        weekday = get_phases(self._context.calendar, [tulist])[0] // DAY
        exposure = self._get_exposure(tulist)
        usual_utility = progress.usual_utility_rates[weekday] * exposure
        usual_baskets = progress.usual_basket_rates[weekday] * exposure
        progress.net_utility += utility - usual_utility
        progress.end = self._context.calendar.format_time(tulist.end)
        progress.utility_series = [*progress.utility_series, utility][-_SERIES_LENGTH:]
        if exposure:
            values = utility, usual_utility, baskets, usual_baskets
            progress.recent.append(SalesComparison(*map(float, values)))
            del progress.recent[: -self._baseline.window_size]

    def _get_exposure(self, tulist: TUList) -> int:
        """Return 1 for a bin with sales, or its basket count if bins are shorter than a day."""
        interval = self._context.calendar.bins.interval
        is_short = interval.unit == "microsecond" and interval.length < DAY
        return tulist.basket_count if is_short else min(tulist.basket_count, 1)

    def _get_codes(self, data: dict[str, Any]) -> Itemset:
        return tuple(self._context.get_item_codes(data["items"]).tolist())

    def _is_continuing(self, loss: ContinuingLoss) -> bool:
        """Return whether the last window has the loss. No sale in it counts as a delisting."""
        level = _compute_means(loss.progress.recent)
        if self._state.window_count >= loss.expires_at_window:
            return False
        if not (level.baskets and level.usual_baskets) or level.utility >= level.usual_utility:
            return False
        change = level.baskets / level.usual_baskets - 1
        if loss.data["evidence"]["cause"] == "margin":
            change = level.utility / level.baskets - level.usual_utility / level.usual_baskets
        return change / loss.initial_change > 1 - MIN_REVERTED_FRACTION


def describe_progress(progress: AlertProgress, window_size: int) -> dict[str, Any]:
    """Return the `progress` of the HTTP API. Its means are over at most half a window."""
    recent = progress.recent[-max(window_size // 2, 1) :]
    level = _compute_means(recent)
    return {
        "end": progress.end,
        "net_utility": round(progress.net_utility / SCALE, 2),
        "recent_bins": len(recent),
        "utility_a_bin": round(level.utility / SCALE, 4),
        "usual_utility_a_bin": round(level.usual_utility / SCALE, 4),
        "baskets_a_bin": round(level.baskets, 2),
        "usual_baskets_a_bin": round(level.usual_baskets, 2),
        "bins": [*map(to_currency_units, progress.utility_series)],
    }


def _compute_means(comparisons: Sequence[SalesComparison]) -> SalesComparison:
    return SalesComparison(
        *(sum(column) / len(comparisons) for column in zip(*comparisons, strict=True))
    )
