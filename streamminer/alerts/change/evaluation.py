"""Evaluate change candidates, controlling for traffic, seasonality, chance and outliers."""

from collections.abc import Sequence
from enum import StrEnum
from typing import NamedTuple

import numpy as np

from streamminer.alerts.baseline import (
    Baseline,
)
from streamminer.alerts.change.evaluation_kernel import evaluate_rows, find_previous_window
from streamminer.alerts.change.prefilter import (
    MIN_CHANGE_BASKETS,
    SOLD_OUT_FRACTION,
    ChangeCandidate,
    ChangeCause,
    EffectSizeScale,
)
from streamminer.alerts.occasions import Explanation
from streamminer.alerts.series import ItemLineIndex, Itemset, ItemsetSeries
from streamminer.alerts.statistics import (
    compute_mann_whitney_z,
)
from streamminer.model.arrays import Bools, Ints


class RejectionReason(StrEnum):
    """Why a candidate raised no alert. The values are stored in `AlertState`, so they are fixed."""

    INSUFFICIENT_HISTORY = "young"
    SEASONAL = "rhythm"
    NOT_SIGNIFICANT = "chance"
    SPIKE = "spike"
    OUTLIER = "basket"
    UTILITY_UNCHANGED = "money"
    EXPLAINED_BY_ITEMS = "parts"
    NOT_A_TREND = "definition"
    TOO_SMALL = "small"
    RATE_LIMITED = "full"
    STORE_MIX = "store_mix"


_REASON_BY_INDEX = (
    RejectionReason.INSUFFICIENT_HISTORY,
    RejectionReason.SEASONAL,
    RejectionReason.SPIKE,
    RejectionReason.UTILITY_UNCHANGED,
    RejectionReason.OUTLIER,
    RejectionReason.TOO_SMALL,
    None,
)
"""The reason for each of the `failed_checks` in `evaluation_kernel`."""


class ChangeMeasurement(NamedTuple):
    """A measured candidate. Utility and baskets are means per bin; `usual_*` are the baseline's."""

    itemset: Itemset
    cause: ChangeCause
    recent_bin_count: int
    direction: int
    exposure_kind: int
    """The index of the best-fitting row of `Baseline.exposures`."""
    z: float
    dispersion: float
    traffic_ratio: float
    utility: float
    usual_utility: float
    baskets: float
    usual_baskets: float
    expected_baskets: float
    """The baskets per bin at the baseline rate and the current exposure."""
    utility_change: float
    """The change in utility per bin that exposure does not explain."""
    effect_size: float
    """See `prefilter.compute_effect_size`."""
    rejection_reason: RejectionReason | None
    usable_bins: Bools
    """The bins that were allowed in its baseline."""
    explanation: Explanation

    @property
    def is_volume_drop(self) -> bool:
        return self.direction < 0 and self.cause != "margin"


def evaluate_candidates(
    baseline: Baseline,
    candidates: Sequence[ChangeCandidate],
    series: ItemsetSeries,
    usable_bins: Bools,
    stream_dispersion: float,
    scale: EffectSizeScale,
    min_basket_changes: Ints | int = MIN_CHANGE_BASKETS,
) -> list[ChangeMeasurement]:
    """Measure each candidate against a baseline among its `usable_bins` [candidate, bin].

    The z of a margin change is expensive, and is left to `compute_margin_z`.
    """
    parameters = np.array(
        [(candidate.recent_bin_count, candidate.cause == "margin", 0) for candidate in candidates],
        np.int64,
    )
    parameters[:, 2] = min_basket_changes
    series_rows = np.stack(series, axis=1).astype(float, order="C")
    integer_results = np.empty((len(series_rows), 3), np.int64)
    float_results = np.empty((len(series_rows), 10))
    evaluate_rows(
        series_rows,
        parameters,
        np.ascontiguousarray(usable_bins),
        baseline.arrays,
        stream_dispersion,
        scale,
        integer_results,
        float_results,
    )
    changes = []
    for candidate, (direction, exposure_kind, reason_index), float_fields, is_usable in zip(
        candidates, integer_results.tolist(), float_results.tolist(), usable_bins, strict=True
    ):
        reason = _REASON_BY_INDEX[reason_index]
        fields = (*candidate[:3], direction, exposure_kind, *float_fields, reason, is_usable)
        change = ChangeMeasurement._make((*fields, Explanation()))
        if change.cause in ("volume", "sold_out"):
            is_sold_out = change.baskets <= SOLD_OUT_FRACTION * change.expected_baskets
            cause: ChangeCause = "sold_out" if is_sold_out else "volume"
            change = change if cause == change.cause else change._replace(cause=cause)
        changes.append(change)
    return changes


def compute_margin_z(
    baseline: Baseline,
    line_index: ItemLineIndex,
    change: ChangeMeasurement,
    critical_z: float,
) -> float:
    """Return the z of a change in an item's utility per basket.

    It is the smaller of two rank tests, against the previous window and against the seasonal
    baseline, so an outlier counts as one basket. A first z below `critical_z` is returned at once.
    """
    bin_indices, utilities = line_index.get_basket_utilities(change.itemset[0])
    onset_index = len(baseline) - change.recent_bin_count
    is_current = bin_indices >= onset_index
    is_earlier = change.usable_bins[bin_indices] & ~is_current
    first_adjacent = find_previous_window(change.usable_bins, onset_index, baseline.window_size)
    current, adjacent = (
        utilities[is_current],
        utilities[is_earlier & (bin_indices >= first_adjacent)],
    )
    z = change.direction * compute_mann_whitney_z(current, adjacent)
    if z < critical_z:
        return z
    is_current_phase = np.bincount(baseline.phases[onset_index:], minlength=len(baseline)) > 0
    seasonal = utilities[is_earlier & is_current_phase[baseline.phases][bin_indices]]
    return min(z, change.direction * compute_mann_whitney_z(current, seasonal))
