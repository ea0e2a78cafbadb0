"""The statistics against scipy and river, and the measurements against direct sums."""

import numpy as np
import pytest
from river.stats import EWMean, Mean
from scipy import stats

from streamminer.alerts.series import ItemLineIndex
from streamminer.alerts.state import update_moving_average
from streamminer.alerts.statistics import (
    BASELINE,
    CURRENT,
    EXCLUDED,
    compare_stratified,
    compute_binomial_z,
    compute_critical_z,
    compute_mann_whitney_z,
    estimate_overdispersion,
    select_matched_strata,
)
from streamminer.mining.item_measurement import (
    count_cooccurrences,
    count_item_baskets,
    measure_items,
)
from streamminer.mining.tulist import TUList

parametrize_seed = pytest.mark.parametrize("seed", range(5))


def test_critical_z_applies_bonferroni_correction():
    assert 2 * stats.norm.sf(compute_critical_z(0.02, 1500)) == pytest.approx(0.02 / 1500)


@parametrize_seed
def test_binomial_z_is_the_root_of_the_g_statistic(seed):
    rng = np.random.default_rng(seed)
    current, expected = rng.integers(0, 101, 20) * 1.0, rng.uniform(1, 99, 20)
    g = stats.power_divergence(
        [current, 100 - current], [expected, 100 - expected], lambda_=0
    ).statistic
    assert compute_binomial_z(current, np.full(20, 100.0), expected) == pytest.approx(
        np.sign(current - expected) * g**0.5
    )


@parametrize_seed
def test_mann_whitney_z_matches_scipy(seed):
    rng = np.random.default_rng(seed)
    current, baseline = rng.integers(-3, 6, 30), rng.integers(-5, 5, 80)
    p = stats.mannwhitneyu(current, baseline, False, "greater", method="asymptotic").pvalue
    assert compute_mann_whitney_z(current, baseline) == pytest.approx(stats.norm.isf(p))
    assert compute_mann_whitney_z(current * 0, baseline * 0) == 0


def test_overdispersion_estimate_is_robust_to_outliers():
    z = np.random.default_rng(0).normal(0, 3**0.5, 20_000)
    z[:100] = 1000
    assert estimate_overdispersion(z**2) == pytest.approx(3, rel=0.06)


@parametrize_seed
def test_comparison_is_stratified_by_phase(seed):
    rng = np.random.default_rng(seed)
    phases = rng.integers(0, 7, 30)
    groups = rng.choice([CURRENT, BASELINE, BASELINE, EXCLUDED], 30)
    values, exposure = rng.uniform(0, 50, 30), rng.uniform(100, 900, 30)
    expected = np.zeros(3)
    for phase in range(7):
        current, baseline = ((phases == phase) & (groups == group) for group in (CURRENT, BASELINE))
        if current.any() and baseline.any():
            rates = [
                values[mask].sum() / exposure[mask].sum()
                for mask in (current, baseline, current | baseline)
            ]
            expected += np.array(rates) * exposure[current].sum()
    assert compare_stratified(
        values, exposure, select_matched_strata(groups, phases), phases
    ) == pytest.approx(expected)


def test_moving_average_starts_unweighted_then_decays():
    values, average, mean, fading = np.random.default_rng(0).random(30), 99.0, Mean(), EWMean(0.1)
    for count, value in enumerate(values[:10], 1):
        average = update_moving_average(average, value, count)
        mean.update(value)
    assert average == pytest.approx(mean.get())
    fading.update(average)
    for count, value in enumerate(values[10:], 11):
        average = update_moving_average(average, value, count)
        fading.update(value)
    assert average == pytest.approx(fading.get())


def make_tulist(baskets):
    items = np.array([item for make_basket in baskets for item in make_basket], np.int32)
    utilities = np.array(
        [utility for make_basket in baskets for utility in make_basket.values()], np.int64
    )
    return TUList(0, 1, np.cumsum([0, *map(len, baskets)]), items, utilities, int(utilities.sum()))


@parametrize_seed
def test_item_measurements_match_direct_sums(seed):
    rng = np.random.default_rng(seed)

    def make_basket():
        items = rng.permutation(8)[: rng.integers(1, 6)].tolist()
        return {item: int(rng.integers(-9, 10)) for item in items}

    days = [[make_basket() for _ in range(count)] for count in (12, 0, 1, 20)]
    bins, baskets = [*map(make_tulist, days)], [make_basket for day in days for make_basket in day]

    def get_utilities(day, itemset):
        return [
            sum(map(candidate_basket.get, itemset))
            for candidate_basket in day
            if candidate_basket.keys() >= set(itemset)
        ]

    itemsets = [(5,), (2, 5), (-1,), (2,), (-1, 2)]
    line_index = ItemLineIndex(bins, [5, 2, -1, 5], 9)
    series = line_index.measure_series(itemsets)
    for row, itemset in enumerate(itemsets):
        assert series.baskets[row].tolist() == [len(get_utilities(day, itemset)) for day in days]
        assert series.utility[row].tolist() == [sum(get_utilities(day, itemset)) for day in days]
    extremes = [
        max(get_utilities(day, [5]), key=lambda value: (abs(value), value), default=0)
        for day in days
    ]
    assert series.extreme_utility[0].tolist() == extremes
    lines = [
        (bin_index, value)
        for bin_index, day in enumerate(days)
        for value in get_utilities(day, [2])
    ]
    assert [*zip(*line_index.get_basket_utilities(2), strict=True)] == lines
    assert (measure_items(bins, np.array([5, 2]), 9) == np.array(series[:2])[:, [0, 3]]).all()
    assert count_item_baskets(bins, 9).tolist() == [
        len(get_utilities(baskets, [value])) for value in range(9)
    ]
    cooccurrences = count_cooccurrences(bins, [2], 9, with_utility=True)
    matching_baskets = [make_basket for make_basket in baskets if 2 in make_basket]
    assert cooccurrences.utility.tolist() == [
        sum(get_utilities(matching_baskets, [value])) for value in range(9)
    ]
    assert cooccurrences.line_count == sum(map(len, matching_baskets))
