"""Measure which changes occur in the same baskets, so that they are reported as one alert."""

from math import ceil

import numpy as np

from streamminer.alerts.baseline import Baseline
from streamminer.alerts.change.evaluation import ChangeMeasurement
from streamminer.alerts.context import AlertContext
from streamminer.alerts.series import ItemsetSeries
from streamminer.alerts.statistics import compute_binomial_z
from streamminer.mining.item_measurement import (
    CooccurrenceCounts,
    count_cooccurrences,
    measure_items,
)
from streamminer.model.arrays import Floats, Ints

MIN_ITEMSET_ASSOCIATION = 0.6
"""Changed items with at least this association are named as one itemset."""
MIN_GROUPING_ASSOCIATION = 1 / 3
"""A changed item with at least this association to an open alert's item joins that alert."""
MAX_COMPANIONS = 5
_MIN_ASSOCIATION = 0.2
_MIN_ASSOCIATION_Z = 2.5
_MIN_SHARED_BASKETS = 4


def compute_associations(
    context: AlertContext, baseline: Baseline, change: ChangeMeasurement
) -> dict[int, float]:
    """Return, by item code, the excess fraction of `change` that is in baskets with that item.

    The value is 1 for an item that is in every basket gained, lost or repriced, and 0 for an
    independent item. Weak associations are omitted, and the strongest come first.
    """
    lead_code, item_count = change.itemset[0], len(context.item_hashes)
    current = slice(-change.recent_bin_count, None)
    previous = slice(-change.recent_bin_count - baseline.window_size, -change.recent_bin_count)
    is_current_higher = change.direction > 0 or change.cause == "margin"
    high, low = (current, previous) if is_current_higher else (previous, current)
    high_counts = count_cooccurrences(baseline.bins[high], [lead_code], item_count)
    min_shared = max(_MIN_SHARED_BASKETS, ceil(_MIN_ASSOCIATION * high_counts.baskets[lead_code]))
    other_codes = np.flatnonzero(high_counts.baskets >= min_shared)
    other_codes = other_codes[other_codes != lead_code]
    if not len(other_codes):
        return {}
    codes = np.append(other_codes, lead_code)
    shared_baskets = high_counts.baskets[codes].astype(float)
    item_baskets = measure_items(baseline.bins[high], other_codes, item_count)[0].sum(axis=1)
    probability = compute_cooccurrence_probability(
        item_baskets,
        high_counts,
        lead_code,
        baseline.basket_counts[high].sum(),
        baseline.line_counts[high].sum(),
    )
    z = compute_binomial_z(
        shared_baskets[:-1], shared_baskets[-1:], shared_baskets[-1] * probability
    )
    is_significant = z >= _MIN_ASSOCIATION_Z
    if change.cause != "margin":
        exposure = baseline.exposures[change.exposure_kind]
        exposure_ratio = exposure[high].sum() / max(exposure[low].sum(), 1)
        low_counts = count_cooccurrences(baseline.bins[low], [lead_code], item_count)
        shared_baskets -= exposure_ratio * low_counts.baskets[codes]
    if shared_baskets[-1] <= 0:
        return {}
    shared_fraction = np.minimum(shared_baskets[:-1] / shared_baskets[-1], 1)
    strength = (shared_fraction - probability) / (1 - probability)
    order = np.lexsort((context.item_hashes[other_codes], -strength))
    order = order[(is_significant & (strength >= _MIN_ASSOCIATION))[order]]
    return dict(zip(other_codes[order].tolist(), strength[order].tolist(), strict=True))


def compute_cooccurrence_probability(
    item_baskets: Ints,
    cooccurrences: CooccurrenceCounts,
    lead_code: int,
    basket_count: Floats | float,
    line_count: Floats | float,
) -> Floats:
    """Return the probability that a basket with `lead_code` contains an independent item.

    That item is in `item_baskets` baskets. Large baskets contain more of every item, so the
    probability scales with the mean size of the baskets with `lead_code`.
    """
    other_lines_per_basket = cooccurrences.line_count / cooccurrences.baskets[lead_code] - 1
    unit_probability = np.maximum(
        1 / np.maximum(basket_count, 1), other_lines_per_basket / np.maximum(line_count, 1)
    )
    probability: Floats = np.minimum(item_baskets * unit_probability, 0.99)
    return probability


def compute_interaction_z(
    baseline: Baseline,
    change: ChangeMeasurement,
    combination_series: ItemsetSeries,
    item_series: ItemsetSeries,
) -> float:
    """Return the z of a combination's change beyond its items' changes, singly or multiplied."""
    current = slice(-change.recent_bin_count, None)
    previous = slice(-change.recent_bin_count - baseline.window_size, -change.recent_bin_count)
    exposure = baseline.exposures[change.exposure_kind]
    exposure_ratio = exposure[current].sum() / max(exposure[previous].sum(), 1)
    ratios: Floats = (item_series.baskets[:, current].sum(axis=1) + 0.5) / (
        item_series.baskets[:, previous].sum(axis=1) + 0.5
    )
    explained_ratios = [
        1.0,
        *(ratios / exposure_ratio),
        float(np.sort(ratios / exposure_ratio).prod()),
    ]
    odds = exposure_ratio * (
        max(explained_ratios) if change.direction > 0 else min(explained_ratios)
    )
    observed = combination_series.baskets[:, current].sum(axis=1, dtype=float)
    total = observed + combination_series.baskets[:, previous].sum(axis=1)
    z = compute_binomial_z(observed, total, total * odds / (1 + odds))
    return change.direction * float(z[0])
