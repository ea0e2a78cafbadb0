"""The kernels that compare a candidate's newest bins with its baseline."""

from math import sqrt

import numpy as np

from streamminer.alerts.baseline import (
    EXPOSURE_BASKETS,
    EXPOSURE_LINES,
    EXPOSURE_OPEN,
    BaselineArrays,
)
from streamminer.alerts.change.prefilter import (
    MARGIN_WEIGHT,
    EffectSizeScale,
    compute_effect_size,
)
from streamminer.alerts.statistics import (
    BASELINE,
    CURRENT,
    EXCLUDED,
    compare_stratified,
    compute_pearson_z,
    compute_rate_z,
    compute_relative_change,
    select_matched_strata,
)
from streamminer.jit import jit_cached, jit_no_refcount
from streamminer.model.arrays import Bools, Floats, Ints

_PRIOR_PAIRS = 6
"""The weight of the stream's dispersion in an itemset's estimate, in pairs of bins."""
_MAX_SQUARED_RESIDUAL = 25
_EXPOSURE_PENALTIES = (0, 4, 10)
"""By exposure kind, the chi-square by which it must fit better than the line count."""
_MIN_EXCEEDED_FRACTION = 0.7
"""A change must exceed this fraction of its seasonal baseline bins individually."""
_SPIKE_FRACTION = 0.85
_MIN_UNADJUSTED_Z = 3.0


@jit_cached
def assign_groups(
    line_counts: Floats, recent_bin_count: int, is_usable: Bools, first_index: int
) -> Ints:
    """Return each bin's comparison group. Bins with no lines are `EXCLUDED`.

    The newest `recent_bin_count` bins are `CURRENT`, and the others from `first_index` on are
    `BASELINE` if they are usable.
    """
    groups = np.empty(len(line_counts), np.int64)
    for index in range(len(groups)):
        group = BASELINE if is_usable[index] and index >= first_index else EXCLUDED
        group = CURRENT if index >= len(groups) - recent_bin_count else group
        groups[index] = group if line_counts[index] else EXCLUDED
    return groups


@jit_cached
def find_previous_window(is_usable: Bools, onset_index: int, window_size: int) -> int:
    """Return the index of the first of the last `window_size` usable bins before `onset_index`."""
    index, usable_count = onset_index, 0
    while index > 0 and usable_count < window_size:
        index -= 1
        usable_count += is_usable[index]
    return index


@jit_cached
def find_first_sale(baskets: Floats) -> int:
    """Return the index of the first bin with `baskets`. Earlier bins are no baseline for a fall."""
    index = 0
    while index < len(baskets) - 1 and not baskets[index]:
        index += 1
    return index


@jit_cached
def evaluate_rows(
    series_rows: Floats,
    parameters: Ints,
    usable_bins: Bools,
    arrays: BaselineArrays,
    stream_dispersion: float,
    scale: EffectSizeScale,
    integer_results: Ints,
    float_results: Floats,
) -> None:
    for row in range(len(series_rows)):
        direction, exposure_kind, reason_index = _evaluate_candidate(
            series_rows[row],
            parameters[row],
            usable_bins[row],
            arrays,
            stream_dispersion,
            scale,
            float_results[row],
        )
        integer_results[row, 0] = direction
        integer_results[row, 1] = exposure_kind
        integer_results[row, 2] = reason_index


@jit_cached
def _evaluate_candidate(
    series: Floats,
    parameters: Ints,
    is_usable: Bools,
    arrays: BaselineArrays,
    stream_dispersion: float,
    scale: EffectSizeScale,
    float_fields: Floats,
) -> tuple[int, int, int]:
    """Return the direction, the exposure kind, and the index of the first failed check.

    `float_fields` receives the fields of `ChangeMeasurement` from `z` to `effect_size`.
    """
    baskets, utility, phases = series[0], series[1], arrays.phases
    recent_bin_count, is_margin, min_basket_change = (
        parameters[0],
        parameters[1] == 1,
        parameters[2],
    )
    line_counts, single_phase = arrays.exposures[EXPOSURE_LINES], np.zeros(len(baskets), np.int64)
    first_index = 0
    groups = assign_groups(line_counts, recent_bin_count, is_usable, first_index)
    current_baskets, expected_baskets, _ = compare_stratified(
        baskets, line_counts, groups, single_phase
    )
    first_sale_index = find_first_sale(baskets)
    on_sale_groups = assign_groups(line_counts, recent_bin_count, is_usable, first_sale_index)
    exposure_kind, dispersion = _fit_exposure(arrays, baskets, on_sale_groups, stream_dispersion)
    if is_margin or current_baskets < expected_baskets:
        first_index, groups = first_sale_index, on_sale_groups
    seasonal_groups = select_matched_strata(groups, phases)
    onset_index = len(baskets) - recent_bin_count
    first_index = max(first_index, find_previous_window(is_usable, onset_index, arrays.window_size))
    adjacent_groups = assign_groups(line_counts, recent_bin_count, is_usable, first_index)
    exposure, is_open = arrays.exposures[exposure_kind], arrays.exposures[EXPOSURE_OPEN]

    current_baskets, expected_baskets, _ = compare_stratified(
        baskets, exposure, seasonal_groups, phases
    )
    _, usual_baskets, _ = compare_stratified(baskets, is_open, seasonal_groups, phases)
    current_utility, usual_utility, _ = compare_stratified(
        utility, is_open, seasonal_groups, phases
    )
    stream_baskets, usual_stream_baskets, _ = compare_stratified(
        arrays.exposures[EXPOSURE_BASKETS], is_open, seasonal_groups, phases
    )
    current_mean, usual_mean = _compute_trimmed_means(series, seasonal_groups)
    _, adjacent_mean = _compute_trimmed_means(series, adjacent_groups)
    is_rising = current_mean > usual_mean if is_margin else current_baskets > expected_baskets
    direction = 1 if is_rising else -1
    adjacent_z = direction * compute_rate_z(baskets, exposure, adjacent_groups, single_phase)
    seasonal_z = direction * compute_rate_z(baskets, exposure, seasonal_groups, phases)
    z = min(seasonal_z, adjacent_z) / sqrt(dispersion)

    min_change = 1 - 1 / scale.min_ratio
    adjusted_change = current_baskets * current_mean - expected_baskets * usual_mean
    if is_margin:
        mean_change = compute_relative_change(current_mean, usual_mean)
        has_changed = mean_change >= min_change and direction * (current_mean - adjacent_mean) > 0
        has_changed &= _exceeds_most_baseline_bins(
            utility, baskets, seasonal_groups, current_mean, direction, min_change / 2
        )
        utility_change = current_baskets * (current_mean - usual_mean)
        line_change = current_baskets * min(mean_change, 1.0)
    else:
        has_changed = compute_relative_change(current_baskets, expected_baskets) >= min_change
        # If other items increase the exposure, the rate can fall while the count is unchanged.
        has_changed &= compute_relative_change(current_baskets, usual_baskets) >= min_change / 2
        unadjusted_z = direction * compute_rate_z(baskets, is_open, seasonal_groups, phases)
        has_changed &= unadjusted_z >= _MIN_UNADJUSTED_Z
        rate = current_baskets / max(_sum_group(exposure, seasonal_groups, CURRENT), 1e-9)
        has_changed &= _exceeds_most_baseline_bins(
            baskets, exposure, seasonal_groups, rate, direction, min_change / 2
        )
        utility_change, line_change = adjusted_change, current_baskets - expected_baskets
    # At a steady rate, a margin change counts even if traffic moved the utility the opposite way.
    is_volume_steady = (
        is_margin and compute_relative_change(current_baskets, expected_baskets) < min_change
    )
    has_utility_changed = (
        direction * (current_utility - usual_utility) > 0
        and compute_relative_change(current_utility, usual_utility) >= min_change / 2
    )
    has_trimmed_utility_changed = (
        direction * (current_baskets * current_mean - usual_baskets * usual_mean) > 0
    )
    effect_size = compute_effect_size(
        scale,
        line_change,
        utility_change if is_volume_steady else min(abs(utility_change), abs(adjusted_change)),
    )
    effect_size *= MARGIN_WEIGHT if is_volume_steady else 1

    float_fields[0] = z
    float_fields[1] = dispersion
    float_fields[2] = stream_baskets / max(usual_stream_baskets, 1e-9)
    bin_count = max(_sum_group(is_open, seasonal_groups, CURRENT), 1.0)
    totals = (
        current_utility,
        usual_utility,
        current_baskets,
        usual_baskets,
        expected_baskets,
        utility_change,
        effect_size,
    )
    for index, value in enumerate(totals):
        float_fields[3 + index] = value / bin_count
    failed_checks = (
        seasonal_groups[-1] != CURRENT
        or _sum_group(is_open, adjacent_groups, BASELINE) < arrays.window_size // 2,
        not has_changed,
        not is_margin
        and direction > 0
        and _is_spike(baskets, exposure, groups, expected_baskets, arrays.window_size),
        not (has_utility_changed or is_volume_steady) or max(current_utility, usual_utility) <= 0,
        not (has_trimmed_utility_changed or is_volume_steady) or direction * utility_change <= 0,
        not is_margin and abs(current_baskets - expected_baskets) < min_basket_change,
    )
    reason_index = 0
    while reason_index < len(failed_checks) and not failed_checks[reason_index]:
        reason_index += 1
    return direction, exposure_kind, reason_index


@jit_no_refcount
def _sum_group(values: Floats, groups: Ints, group: int) -> float:
    total = 0.0
    for index in range(len(groups)):
        total += values[index] * (groups[index] == group)
    return total


@jit_cached
def _fit_exposure(
    arrays: BaselineArrays, baskets: Floats, groups: Ints, stream_dispersion: float
) -> tuple[int, float]:
    """Return the best-fitting exposure kind and the itemset's dispersion under it.

    Both are estimated from pairs of consecutive baseline bins with the same phase.
    """
    chi_square, pair_count = np.zeros(len(_EXPOSURE_PENALTIES)), 0
    last_bin_ends = np.zeros(len(groups), np.int64)  # By phase: last bin index + 1.
    for index in range(len(groups)):
        previous_index = last_bin_ends[arrays.phases[index]] - 1
        last_bin_ends[arrays.phases[index]] = index + 1
        if previous_index < 0 or groups[previous_index] != BASELINE or groups[index] != BASELINE:
            continue
        pair_baskets = baskets[previous_index] + baskets[index]
        if pair_baskets:
            pair_count += 1
            for kind in range(len(chi_square)):
                probability = arrays.exposures[kind, index] / (
                    arrays.exposures[kind, index] + arrays.exposures[kind, previous_index]
                )
                chi_square[kind] += min(
                    compute_pearson_z(baskets[index], pair_baskets, probability) ** 2,
                    _MAX_SQUARED_RESIDUAL,
                )
    scale = max(min(chi_square[0], chi_square[1], chi_square[2]) / max(pair_count, 1), 1.0)
    best_kind = 0
    for kind in range(len(chi_square)):
        if chi_square[kind] - chi_square[best_kind] < scale * (
            _EXPOSURE_PENALTIES[best_kind] - _EXPOSURE_PENALTIES[kind]
        ):
            best_kind = kind
    return best_kind, max(
        (chi_square[best_kind] + _PRIOR_PAIRS * stream_dispersion) / (pair_count + _PRIOR_PAIRS),
        1.0,
    )


@jit_cached
def _compute_trimmed_means(series: Floats, groups: Ints) -> tuple[float, float]:
    """Return the current and baseline utility per basket, each without its most extreme basket."""
    sums = np.zeros((3, 3))
    for index in range(len(groups)):
        group, extreme = groups[index], series[2, index]
        sums[group, 0] += series[0, index]
        sums[group, 1] += series[1, index]
        if abs(extreme) > abs(sums[group, 2]) or extreme == abs(sums[group, 2]):
            sums[group, 2] = extreme
    for group in range(2):
        if sums[group, 0] > 1 and sums[group, 2]:
            sums[group, 0] -= 1
            sums[group, 1] -= sums[group, 2]
    return sums[CURRENT, 1] / max(sums[CURRENT, 0], 1.0), sums[BASELINE, 1] / max(
        sums[BASELINE, 0], 1.0
    )


@jit_cached
def _exceeds_most_baseline_bins(
    values: Floats,
    weights: Floats,
    groups: Ints,
    current_rate: float,
    direction: int,
    min_change: float,
) -> bool:
    """Return whether `current_rate` differs by `min_change` from most individual baseline bins."""
    exceeded_count = bin_count = 0
    for index in range(len(groups)):
        if groups[index] == BASELINE and weights[index]:
            bin_rate = values[index] / weights[index]
            exceeded_count += (
                direction * (current_rate - bin_rate) > 0
                and compute_relative_change(current_rate, bin_rate) >= min_change
            )
            bin_count += 1
    return exceeded_count >= _MIN_EXCEEDED_FRACTION * bin_count


@jit_cached
def _is_spike(
    baskets: Floats, exposure: Floats, groups: Ints, expected_baskets: float, window_size: int
) -> bool:
    """Return whether a rise has already ended, or is concentrated in one bin."""
    current_exposure = max(_sum_group(exposure, groups, CURRENT), 1e-9)
    total_excess = max_excess = excess = 0.0
    for index in range(len(groups)):
        bin_expected = expected_baskets * exposure[index] / current_exposure
        excess = (baskets[index] - bin_expected) * (groups[index] == CURRENT)
        total_excess, max_excess = total_excess + excess, max(max_excess, excess)
    return bool(
        excess < total_excess * exposure[-1] / current_exposure / 2
        or (max_excess > _SPIKE_FRACTION * total_excess and window_size > 2)
    )
