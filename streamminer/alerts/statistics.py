"""Test statistics. Each z is in standard deviations from the null hypothesis of no change."""

from collections.abc import Callable
from functools import lru_cache
from math import sqrt
from statistics import NormalDist
from typing import Any

import numpy as np

from streamminer.jit import jit_cached, jit_inline
from streamminer.model.arrays import Floats, Ints

CURRENT, BASELINE, EXCLUDED = 0, 1, 2
"""The comparison group of a bin."""

_CHI_SQUARE_MEDIAN = NormalDist().inv_cdf(0.75) ** 2


@lru_cache
def compute_critical_z(alpha: float, test_count: int) -> float:
    """Return the two-sided critical z for a family-wise error rate of `alpha` (Bonferroni).

    >>> round(compute_critical_z(0.05, 1), 2)
    1.96
    """
    return -NormalDist().inv_cdf(alpha / (2 * max(test_count, 1)))


def compute_binomial_z(observed: Floats, total: Floats, expected: Floats) -> Floats:
    """Return the signed root of the binomial deviance of `observed` out of `total`.

    Unlike Pearson's statistic, it is close to normal far into the tails, even for small counts.
    """
    other_observed, other_expected = total - observed, np.maximum(total - expected, 0)
    deviance = observed * np.log((observed + 1e-9) / (expected + 1e-9))
    deviance += other_observed * np.log((other_observed + 1e-9) / (other_expected + 1e-9))
    z: Floats = np.sign(observed - expected) * np.sqrt(2 * np.maximum(deviance, 0))
    return z


_compute_binomial_z_inline: Callable[..., Any] = jit_inline(compute_binomial_z)


@jit_inline
def compute_pearson_z(observed: float, total: float, probability: float) -> float:
    """Return Pearson's z for `observed` successes in `total` trials at `probability`."""
    return (observed - total * probability) / sqrt(
        max(total * probability * (1 - probability), 1e-9)
    )


@jit_inline
def compute_relative_change(first: float, second: float) -> float:
    """Return `|first - second|` over the larger magnitude: 0.5 for a halving or a doubling."""
    return abs(first - second) / max(abs(first), abs(second), 1e-9)


def estimate_overdispersion(squared_z: Floats) -> float:
    """Return the variance inflation factor of `squared_z`, estimated from its median."""
    median_index = len(squared_z) // 2
    return float(np.partition(squared_z, median_index)[median_index]) / _CHI_SQUARE_MEDIAN


def compute_mann_whitney_z(current: Ints, baseline: Ints) -> float:
    """Return the tie-corrected Mann-Whitney z; it is positive if `current` tends to be larger."""
    pooled = np.sort(np.concatenate([current, baseline]))
    if not len(current) or not len(baseline) or pooled[0] == pooled[-1]:
        return 0.0
    count = len(pooled)
    tie_sizes = (
        np.diff(np.flatnonzero(np.concatenate([[True], pooled[1:] != pooled[:-1], [True]]))) * 1.0
    )
    variance = (
        len(current)
        * len(baseline)
        * (count**3 - tie_sizes**2 @ tie_sizes)
        / (12 * count * (count - 1))
    )
    doubled_ranks = int(
        (pooled.searchsorted(current) + pooled.searchsorted(current, "right") + 1).sum()
    )
    return float((doubled_ranks - len(current) * (count + 1)) / 2 / variance**0.5)


@jit_cached
def select_matched_strata(groups: Ints, phases: Ints) -> Ints:
    """Return `groups` without the phases that lack either group, as in the Mantel-Haenszel test."""
    is_present = np.zeros((len(groups), 3), np.int64)
    matched_groups = np.empty(len(groups), np.int64)
    for index in range(len(groups)):
        is_present[phases[index], groups[index]] = 1
    for index in range(len(groups)):
        matched_groups[index] = (
            groups[index]
            if is_present[phases[index], CURRENT] and is_present[phases[index], BASELINE]
            else EXCLUDED
        )
    return matched_groups


@jit_cached
def compare_stratified(
    values: Floats, exposure: Floats, groups: Ints, phases: Ints
) -> tuple[float, float, float]:
    """Return the sum of `values` in the current group, and two expected values of that sum.

    The first uses the baseline group's rate per unit of `exposure`, and the second the pooled rate
    of both groups. Rates are computed separately for each phase.
    """
    sums = np.zeros((len(groups), 2, 3))
    for index in range(len(groups)):
        sums[phases[index], 0, groups[index]] += values[index]
        sums[phases[index], 1, groups[index]] += exposure[index]
    observed = expected = pooled_expected = 0.0
    for phase in range(len(sums)):
        current_exposure = sums[phase, 1, CURRENT]
        if current_exposure:
            current_sum = sums[phase, 0, CURRENT]
            baseline_sum = sums[phase, 0, BASELINE]
            baseline_exposure = sums[phase, 1, BASELINE]
            observed += current_sum
            expected += baseline_sum * current_exposure / max(baseline_exposure, 1e-9)
            pooled_expected += (
                (current_sum + baseline_sum)
                * current_exposure
                / (current_exposure + baseline_exposure)
            )
    return observed, expected, pooled_expected


@jit_cached
def compute_rate_z(baskets: Floats, exposure: Floats, groups: Ints, phases: Ints) -> float:
    """Return the z of the current group's `baskets` per `exposure`, against the baseline."""
    observed, _, expected = compare_stratified(baskets, exposure, groups, phases)
    total = 0.0
    for index in range(len(groups)):
        total += baskets[index] * (groups[index] != EXCLUDED)
    z: float = _compute_binomial_z_inline(observed, total, expected)
    return z
