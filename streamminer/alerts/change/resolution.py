"""Resolve a trend alert when sales revert to the baseline, or stay at the new level."""

from collections.abc import Sequence
from itertools import islice
from math import ceil
from typing import Literal, NamedTuple

import numpy as np

from streamminer.alerts.baseline import EXPOSURE_OPEN, Baseline
from streamminer.alerts.change.evaluation import ChangeMeasurement
from streamminer.alerts.change.evaluation_kernel import assign_groups, find_first_sale
from streamminer.alerts.context import AlertContext
from streamminer.alerts.series import ItemLineIndex, ItemsetSeries
from streamminer.alerts.state import OpenTrendAlert
from streamminer.alerts.statistics import compare_stratified, select_matched_strata
from streamminer.model.arrays import Bools, Floats

type AlertOutcome = Literal["recovered", "stayed_low", "subsided", "stayed_high"]

_MAX_AGE_IN_WINDOW_SIZES = {1: 1, -1: 2}
"""By direction, the multiple of `trend.window` after which the new level is the baseline. It is
shorter for a rise, so that losing it raises an alert, and a fall stays visible for longer."""
MIN_REVERTED_FRACTION = 0.7
"""It is above one half, which gives hysteresis against flapping."""
_MIN_RECOVERY_BASKETS = 8
"""Fewer baskets than this cannot show a recovery."""


class AlertResolution(NamedTuple):
    """Means per bin over the last `recent_bin_count` bins; `usual_*` are those before the alert."""

    outcome: AlertOutcome
    recent_bin_count: int
    utility: float
    usual_utility: float
    baskets: float
    usual_baskets: float
    series: ItemsetSeries


class _SalesLevel(NamedTuple):
    exposure: float
    expected_baskets: float
    utility: float
    usual_utility: float
    baskets: float
    usual_baskets: float


def compute_initial_change(baseline: Baseline, change: ChangeMeasurement) -> float:
    """Return the magnitude of `change`, in the unit in which `_has_reverted` measures it.

    That is utility per basket for a margin, baskets per unit of exposure for a rise (whose baseline
    can be 0), and a fraction of the expected baskets for a fall.
    """
    if change.cause == "margin":
        return change.utility_change / change.baskets
    if change.direction > 0:
        exposure = float(
            baseline.exposures[change.exposure_kind, -change.recent_bin_count :].mean()
        )
        return (change.baskets - change.expected_baskets) / exposure
    return change.baskets / change.expected_baskets - 1


def compute_resolution_bin_count(baseline: Baseline, change: ChangeMeasurement) -> int:
    """Return the number of bins to observe before testing whether `change` has reverted.

    This is the time in which `2 * _MIN_RECOVERY_BASKETS` baskets are affected, clamped to the range
    from a third of a window to a whole one.
    """
    affected_baskets_per_bin = (
        change.baskets
        if change.cause == "margin"
        else abs(change.baskets - change.expected_baskets)
    )
    return min(
        max(ceil(2 * _MIN_RECOVERY_BASKETS / affected_baskets_per_bin), baseline.window_size // 3),
        baseline.window_size,
    )


def find_resolutions(
    context: AlertContext,
    baseline: Baseline,
    line_index: ItemLineIndex,
    alerts: Sequence[OpenTrendAlert],
) -> list[tuple[OpenTrendAlert, AlertResolution]]:
    """Return the `alerts` that have reverted or expired, each with its resolution."""
    alerts = [alert for alert in alerts if alert.age_in_windows >= alert.resolution_bin_count]
    if not alerts:
        return []
    monitored_series, levels = _measure_levels(
        context, baseline, line_index, alerts, [alert.monitored_items for alert in alerts]
    )
    resolutions = []
    for row, (alert, level) in enumerate(zip(alerts, levels, strict=True)):
        outcome: AlertOutcome
        if level.exposure and _has_reverted(alert, _get_recent_bin_count(baseline, alert), level):
            outcome = "subsided" if alert.direction > 0 else "recovered"
        elif (
            alert.age_in_windows >= _MAX_AGE_IN_WINDOW_SIZES[alert.direction] * baseline.window_size
        ):
            outcome = "stayed_high" if alert.direction > 0 else "stayed_low"
        else:
            continue
        reported_series, reported_level = monitored_series.take_rows(slice(row, row + 1)), level
        if len(alert.data["items"]) > len(alert.monitored_items):
            reported_series, (reported_level,) = _measure_levels(
                context, baseline, line_index, [alert], [alert.data["items"]]
            )
        resolutions.append(
            (
                alert,
                AlertResolution(
                    outcome,
                    _get_recent_bin_count(baseline, alert),
                    *reported_level[2:],
                    reported_series,
                ),
            )
        )
    return resolutions


def find_usable_bins(baseline: Baseline, alert: OpenTrendAlert) -> Bools:
    """Return which of `baseline.bins` show the level from before `alert`."""
    first, onset, irregular_starts = alert.baseline_start, alert.onset, {*alert.irregular_starts}
    starts = baseline.starts.tolist()
    return np.array([first <= start < onset and start not in irregular_starts for start in starts])


def _get_recent_bin_count(baseline: Baseline, alert: OpenTrendAlert) -> int:
    is_expired = (
        alert.age_in_windows >= _MAX_AGE_IN_WINDOW_SIZES[alert.direction] * baseline.window_size
    )
    return (
        max(alert.resolution_bin_count, baseline.window_size // 2)
        if is_expired
        else alert.resolution_bin_count
    )


def _measure_levels(
    context: AlertContext,
    baseline: Baseline,
    line_index: ItemLineIndex,
    alerts: Sequence[OpenTrendAlert],
    items: Sequence[list[str]],
) -> tuple[ItemsetSeries, list[_SalesLevel]]:
    """Return the series of `items`, and each alert's recent and pre-onset level."""
    codes = iter(context.get_item_codes([item for itemset in items for item in itemset]).tolist())
    itemsets = [tuple(islice(codes, len(itemset))) for itemset in items]
    series = line_index.measure_series(itemsets)
    rows = np.array(series[:2], float, order="C")
    return series, [
        _measure_level(baseline, alert, *rows[:, row]) for row, alert in enumerate(alerts)
    ]


def _measure_level(
    baseline: Baseline, alert: OpenTrendAlert, baskets: Floats, utility: Floats
) -> _SalesLevel:
    groups = assign_groups(
        baseline.line_counts,
        _get_recent_bin_count(baseline, alert),
        find_usable_bins(baseline, alert),
        find_first_sale(baskets) if alert.direction < 0 else 0,
    )
    phases = baseline.phases
    exposure = baseline.exposures[alert.exposure_kind]
    is_open = baseline.exposures[EXPOSURE_OPEN]
    seasonal_groups = select_matched_strata(groups, phases)
    bin_count = max(compare_stratified(is_open, is_open, seasonal_groups, phases)[0], 1.0)
    current_exposure, _, _ = compare_stratified(exposure, is_open, seasonal_groups, phases)
    _, expected_baskets, _ = compare_stratified(baskets, exposure, seasonal_groups, phases)
    current_utility, usual_utility, _ = compare_stratified(
        utility, is_open, seasonal_groups, phases
    )
    current_baskets, usual_baskets, _ = compare_stratified(
        baskets, is_open, seasonal_groups, phases
    )
    return _SalesLevel._make(
        [
            total / bin_count
            for total in (
                current_exposure,
                expected_baskets,
                current_utility,
                usual_utility,
                current_baskets,
                usual_baskets,
            )
        ]
    )


def _has_reverted(alert: OpenTrendAlert, bin_count: int, level: _SalesLevel) -> bool:
    """Return whether `MIN_REVERTED_FRACTION` of the alert's initial change has reverted."""
    if alert.cause == "margin":
        if level.baskets * bin_count < _MIN_RECOVERY_BASKETS or not level.usual_baskets:
            return False
        remaining_change = level.utility / level.baskets - level.usual_utility / level.usual_baskets
    elif alert.direction > 0:
        remaining_change = (level.baskets - level.expected_baskets) / level.exposure
    elif level.expected_baskets * bin_count >= _MIN_RECOVERY_BASKETS:
        remaining_change = level.baskets / level.expected_baskets - 1
    else:
        return False
    return remaining_change / alert.initial_change <= 1 - MIN_REVERTED_FRACTION
