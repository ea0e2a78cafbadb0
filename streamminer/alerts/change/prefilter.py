"""A cheap scan of every itemset that selects change candidates and their change points."""

from functools import cache
from math import sqrt
from typing import Literal, NamedTuple

import numpy as np

from streamminer.alerts.baseline import EXPOSURE_LINES, EXPOSURE_OPEN, Baseline
from streamminer.alerts.series import Itemset
from streamminer.alerts.statistics import (
    compute_pearson_z,
    compute_relative_change,
    estimate_overdispersion,
)
from streamminer.jit import jit_cached, jit_inline, jit_no_refcount
from streamminer.model.arrays import Floats, Ints

MIN_CHANGE_BASKETS = 15
"""A change of fewer baskets can come from one customer. An item with fewer is not tested."""
MIN_OFFER_BASKETS = 8
"""The same for a rise in the first half-window of an offer, which is evidence in itself."""
MARGIN_WEIGHT = 2
"""The weight of a margin change at constant volume, which unlike a promotion is not visible."""
SOLD_OUT_FRACTION = 0.05
"""An item may have sold out if it has at most this fraction of its expected baskets."""
_MIN_VOLUME_Z = 3.3
_MIN_MARGIN_T = 2.0
_MIN_MARGIN_SCORE = 1.2
"""A z that assumes a coefficient of variation of 1 for utility per basket. Most are far lower."""
_MIN_ROWS_FOR_DISPERSION = 20
_MAX_LINE_WEIGHT = 10

type ChangeCause = Literal["volume", "sold_out", "margin", "together"]
_CAUSES: tuple[ChangeCause, ...] = ("volume", "sold_out", "margin")


class ChangeCandidate(NamedTuple):
    """An itemset that may have changed."""

    itemset: Itemset
    cause: ChangeCause
    recent_bin_count: int
    """The number of bins since the change point."""
    direction: int


def get_split_points(window_size: int, bin_count: int) -> list[int]:
    """Return the candidate change points, as numbers of bins before the end.

    >>> get_split_points(7, 35), get_split_points(28, 140)
    ([1, 2, 3, 4, 6], [1, 2, 3, 4, 6, 8, 12, 16, 24])
    """
    lengths = sorted(
        base << exponent for base in (1, 3) for exponent in range(window_size.bit_length())
    )
    return [length for length in lengths if length < window_size and 2 * length <= bin_count]


class EffectSizeScale(NamedTuple):
    """The stream's units of effect size, and `alerts.min_ratio`."""

    min_ratio: float
    lines_per_bin: float
    utility_per_line: float


@jit_inline
def compute_effect_size(scale: EffectSizeScale, line_change: float, utility_change: float) -> float:
    """Return a change as a fraction of the stream's sales in one bin.

    It is the larger of the changes in utility and in lines, so that cheap items count. The change
    in lines is capped at `_MAX_LINE_WEIGHT` times the change in utility.
    """
    utility_in_lines = abs(utility_change) / scale.utility_per_line
    return (
        min(max(abs(line_change), utility_in_lines), _MAX_LINE_WEIGHT * utility_in_lines)
        / scale.lines_per_bin
    )


class PrefilterResult(NamedTuple):
    candidates: list[tuple[int, ChangeCause, int, int]]
    """Each is a row index, followed by the other fields of a `ChangeCandidate`."""
    dispersion: float | None
    """The overdispersion of the median row, or None if there are too few rows."""


def prefilter_changes(
    baskets: Ints,
    utility: Ints,
    baseline: Baseline,
    scale: EffectSizeScale,
    min_effect_size: float,
    *,
    is_for_offers: bool = False,
) -> PrefilterResult:
    """Return the rows of [itemset, bin] whose apparent change reaches `min_effect_size`.

    At each split point, the bins after it are compared with the window before it. With
    `is_for_offers`, only the last half-window is split, and `MIN_OFFER_BASKETS` suffices.
    """
    window_size = baseline.window_size
    splits = _SplitPoints(
        *_list_split_points(window_size, baskets.shape[1], is_for_offers),
        baseline.exposures,
        min(2, window_size - 1),
        MIN_OFFER_BASKETS if is_for_offers else MIN_CHANGE_BASKETS,
    )
    best_splits = np.zeros((len(baskets), len(_CAUSES)), np.int64)
    squared_z = np.empty(len(baskets))
    _scan_splits(
        np.array([baskets, utility], float, order="C"),
        splits,
        scale,
        min_effect_size,
        best_splits,
        squared_z,
    )
    rows, causes = best_splits.nonzero()
    cells = zip(rows.tolist(), causes.tolist(), best_splits[rows, causes].tolist(), strict=True)
    candidates = [
        (row, _CAUSES[cause_index], abs(signed_split), 1 if signed_split > 0 else -1)
        for row, cause_index, signed_split in cells
    ]
    return PrefilterResult(
        candidates,
        estimate_overdispersion(squared_z) if len(squared_z) >= _MIN_ROWS_FOR_DISPERSION else None,
    )


@cache
def _list_split_points(window_size: int, bin_count: int, is_for_offers: bool) -> tuple[Ints, Ints]:
    recent_bin_counts = np.array(get_split_points(window_size, bin_count), np.int64)
    if is_for_offers:
        recent_bin_counts = recent_bin_counts[recent_bin_counts <= window_size // 2]
    return recent_bin_counts, np.minimum(recent_bin_counts + window_size, bin_count)


class _SplitPoints(NamedTuple):
    """The newest `recent_bin_counts` bins are compared with the rest of `total_bin_counts`."""

    recent_bin_counts: Ints
    total_bin_counts: Ints
    exposures: Floats
    """As `Baseline.exposures`."""
    min_bin_count: int
    """The minimum duration of any change other than a fall in baskets."""
    min_basket_change: int


class _SplitSums(NamedTuple):
    """Baskets, and mean utility per basket, on the two sides of a split point."""

    current_baskets: float
    baseline_baskets: float
    expected_baskets: float
    current_mean: float
    baseline_mean: float


@jit_cached
def _scan_splits(
    series: Floats,
    splits: _SplitPoints,
    scale: EffectSizeScale,
    min_effect_size: float,
    best_splits: Ints,
    squared_z: Floats,
) -> None:
    """Write each row's best split point per cause to `best_splits`, negated for a fall.

    `squared_z` receives each row's z² at the middle split point.
    """
    bin_count = series.shape[2]
    cumulative_baskets, cumulative_utility = (
        np.zeros(bin_count + 1),
        np.zeros(bin_count + 1),
    )  # Newest bin first.
    # By exposure kind and split point, the current group's fraction of both groups' exposure.
    fractions = np.zeros((len(splits.exposures), len(splits.recent_bin_counts)))
    for kind in range(len(fractions)):
        for split in range(len(splits.recent_bin_counts)):
            current_exposure = total_exposure = 0.0
            for age in range(splits.total_bin_counts[split]):
                total_exposure += splits.exposures[kind, -1 - age]
                if age < splits.recent_bin_counts[split]:
                    current_exposure = total_exposure
            fractions[kind, split] = current_exposure / max(total_exposure, 1.0)
    for row in range(len(best_splits)):
        for age in range(bin_count):
            cumulative_baskets[age + 1] = (
                cumulative_baskets[age] + series[0, row, bin_count - 1 - age]
            )
            cumulative_utility[age + 1] = (
                cumulative_utility[age] + series[1, row, bin_count - 1 - age]
            )
        best_volume_score = best_margin_score = 0.0
        for split in range(len(splits.recent_bin_counts)):
            recent_bin_count = splits.recent_bin_counts[split]
            total_bin_count = splits.total_bin_counts[split]
            current_baskets = cumulative_baskets[recent_bin_count]
            baseline_baskets = (
                cumulative_baskets[total_bin_count] - cumulative_baskets[recent_bin_count]
            )
            line_fraction = fractions[EXPOSURE_LINES, split]
            z = compute_pearson_z(
                current_baskets, current_baskets + baseline_baskets, line_fraction
            )
            if split == len(splits.recent_bin_counts) // 2:
                squared_z[row] = z * z
            if (
                abs(z) < _MIN_VOLUME_Z
                and min(current_baskets, baseline_baskets) < MIN_CHANGE_BASKETS
            ):
                continue
            current_mean = cumulative_utility[recent_bin_count] / max(current_baskets, 1)
            baseline_mean = (
                cumulative_utility[total_bin_count] - cumulative_utility[recent_bin_count]
            ) / max(baseline_baskets, 1)
            sums = _SplitSums(
                current_baskets,
                baseline_baskets,
                baseline_baskets * line_fraction / max(1 - line_fraction, 1e-9),
                current_mean,
                baseline_mean,
            )
            is_sustained = recent_bin_count >= splits.min_bin_count
            unadjusted_z = compute_pearson_z(
                current_baskets, current_baskets + baseline_baskets, fractions[EXPOSURE_OPEN, split]
            )
            # Both the basket count and the rate per line must have changed.
            has_changed = (
                abs(z) >= _MIN_VOLUME_Z and z * unadjusted_z > 0 and (is_sustained or z < 0)
            )
            if (
                has_changed
                and abs(z + unadjusted_z) > best_volume_score
                and abs(current_baskets - sums.expected_baskets) >= splits.min_basket_change
                and _is_volume_change(sums, scale, min_effect_size * recent_bin_count)
            ):
                best_volume_score = abs(z + unadjusted_z)
                is_sold_out = current_baskets <= SOLD_OUT_FRACTION * sums.expected_baskets
                signed_split = recent_bin_count if z > 0 else -recent_bin_count
                best_splits[row, 0] = signed_split * (not is_sold_out)
                best_splits[row, 1] = signed_split * is_sold_out
            score = (
                _score_margin_change(sums, scale, min_effect_size * recent_bin_count)
                if is_sustained
                else 0.0
            )
            if score > best_margin_score and _is_margin_stable(
                cumulative_baskets, cumulative_utility, total_bin_count, splits.min_bin_count, sums
            ):
                best_margin_score = score
                best_splits[row, 2] = (
                    recent_bin_count if current_mean > baseline_mean else -recent_bin_count
                )


@jit_no_refcount
def _is_volume_change(sums: _SplitSums, scale: EffectSizeScale, min_effect_size: float) -> bool:
    current_baskets, _, expected_baskets, current_mean, baseline_mean = sums
    is_large_enough = max(current_baskets, expected_baskets) >= scale.min_ratio * min(
        current_baskets, expected_baskets
    )
    return (
        is_large_enough
        and compute_effect_size(
            scale,
            current_baskets - expected_baskets,
            current_baskets * current_mean - expected_baskets * baseline_mean,
        )
        >= min_effect_size
    )


@jit_no_refcount
def _score_margin_change(sums: _SplitSums, scale: EffectSizeScale, min_effect_size: float) -> float:
    current_baskets, baseline_baskets, expected_baskets, current_mean, baseline_mean = sums
    change = min(compute_relative_change(current_mean, baseline_mean), 1.0)
    if (
        min(current_baskets, baseline_baskets) < MIN_CHANGE_BASKETS
        or change < 1 - 1 / scale.min_ratio
    ):
        return 0.0
    effect_size = compute_effect_size(
        scale, current_baskets * change, current_baskets * (current_mean - baseline_mean)
    )
    effect_size *= (
        MARGIN_WEIGHT if compute_relative_change(current_baskets, expected_baskets) < 1 / 2 else 1
    )
    score = change * sqrt(current_baskets * baseline_baskets / (current_baskets + baseline_baskets))
    return score if effect_size >= min_effect_size and score >= _MIN_MARGIN_SCORE else 0.0


@jit_no_refcount
def _is_margin_stable(
    cumulative_baskets: Floats,
    cumulative_utility: Floats,
    bin_count: int,
    min_bin_count: int,
    sums: _SplitSums,
) -> bool:
    """Return whether the new margin passes a t test and holds in the last `min_bin_count`."""
    current_baskets, baseline_baskets, _, current_mean, baseline_mean = sums
    difference = current_mean - baseline_mean
    residual_sum_of_squares = (
        -current_baskets * current_mean**2 - baseline_baskets * baseline_mean**2
    )
    degrees_of_freedom = -2
    for age in range(bin_count):
        baskets = cumulative_baskets[age + 1] - cumulative_baskets[age]
        if baskets:
            residual_sum_of_squares += (
                cumulative_utility[age + 1] - cumulative_utility[age]
            ) ** 2 / baskets
            degrees_of_freedom += 1
    is_stable = (
        degrees_of_freedom < 1
        or difference**2
        * current_baskets
        * baseline_baskets
        / (current_baskets + baseline_baskets)
        * degrees_of_freedom
        >= _MIN_MARGIN_T**2 * residual_sum_of_squares
    )
    for age in range(min_bin_count):
        baskets = cumulative_baskets[age + 1] - cumulative_baskets[age]
        excess_utility = (
            cumulative_utility[age + 1] - cumulative_utility[age] - baskets * baseline_mean
        )
        is_stable &= excess_utility * difference >= baskets * difference**2 / 2
    return bool(is_stable and cumulative_baskets[1] > 0)
