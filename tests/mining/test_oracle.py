"""Both miners against the reference implementation, on seeded random inputs."""

import copy
import os
import pickle
import random
import subprocess
import sys
from fractions import Fraction

import numpy as np
import pytest

from streamminer.mining import thresholds
from streamminer.mining.cancellation import CancellationToken
from streamminer.mining.item_measurement import count_cooccurrences
from streamminer.mining.measurement import count_itemset_baskets, measure_baskets, measure_itemsets
from streamminer.mining.onshelf.foshu import mine_top_onshelf
from streamminer.mining.onshelf.hysteresis import compute_final_findings
from streamminer.mining.result_tables import Itemsets, concat_tables
from streamminer.mining.trends import lthui
from streamminer.mining.trends.lthui import mine_top_trends
from tests.mining.datasets import (
    EncodedDataset,
    make_mining_settings,
    make_onshelf_miner,
    make_random_bins,
    make_random_limits,
    make_trend_miner,
    to_expected_onshelf_rows,
    to_expected_trend_rows,
)
from tests.support import reference

IS_JIT_DISABLED = os.environ.get("NUMBA_DISABLE_JIT") == "1"
SEEDS = range(12 if IS_JIT_DISABLED else int(os.environ.get("ORACLE_SEEDS", "120")))


def make_random_trend_settings(rng, **limits):
    window = rng.randint(2, 4)
    trend = {
        "window": window,
        "min_utility": rng.choice([0, 0, 1, 5, 12, 20.00005, 40]),
        "min_slope": rng.choice([0, 0, 0.1, 0.5, 1, 2.5, 6]),
        "direction": rng.choice(["rising", "falling", "both", "both"]),
        "max_empty_bins": rng.choice([None, 0, 1, window, 9]),
    }
    return make_mining_settings(trend=trend, **make_random_limits(rng) | limits)


def make_random_onshelf_settings(rng, **limits):
    min_share = rng.choice([None, 0, 0.05, 0.1, 0.25, 0.5, 1, 1 / 3, 2.5])
    min_utility = rng.choice([0, 4, 15] if min_share is None else [None, None, 6])
    onshelf = {"min_share": min_share, "min_utility": min_utility}
    return make_mining_settings(onshelf=onshelf, **make_random_limits(rng) | limits)


@pytest.mark.parametrize("seed", SEEDS)
def test_batch_and_incremental_trends_match_reference(seed, monkeypatch):
    monkeypatch.setattr(lthui, "MATCHES_PER_BATCH", 10 ** (seed % 4))
    rng = random.Random(seed)
    bins, settings = make_random_bins(rng, rng.randint(1, 9)), make_random_trend_settings(rng)
    dataset, expected = EncodedDataset(bins, seed), reference.find_trends(bins, settings)

    batch_miner = make_trend_miner(settings, strict=True)
    updates_by_miner = [
        [batch_miner.process_bins(dataset.bins, len(bins), dataset.item_hashes)],
        [],
    ]
    open_findings = None
    for closed_count in range(1, len(bins) + 1):
        incremental_miner = make_trend_miner(settings, open_findings)
        updates_by_miner[1].append(
            incremental_miner.process_bins(dataset.bins[:closed_count], 1, dataset.item_hashes)
        )
        open_findings = incremental_miner.open_findings

    for miner, updates in zip((batch_miner, incremental_miner), updates_by_miner, strict=True):
        ended = sorted(dataset.decode_trends(concat_tables([update.ended for update in updates])))
        assert ended == to_expected_trend_rows(trend for trend in expected if not trend.is_open)
        assert sorted(dataset.decode_trends(miner.open_findings)) == to_expected_trend_rows(
            open_trend for open_trend in expected if open_trend.is_open
        )
        started = sorted(
            row[:4] for update in updates for row in dataset.decode_trends(update.started)
        )
        window_size = settings.trend.window
        assert started == sorted((*trend[:3], trend.first + window_size) for trend in expected)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("strict", [False, True])
def test_onshelf_matches_reference_over_sliding_horizon(seed, strict):
    rng = random.Random(seed)
    periods, settings = make_random_bins(rng, rng.randint(1, 7)), make_random_onshelf_settings(rng)
    dataset, horizon = EncodedDataset(periods, seed), rng.randint(1, 4)
    miner, previous = make_onshelf_miner(settings, strict=strict), {}
    for closed_count in range(1, len(periods) + 1):
        start = max(closed_count - horizon, 0)
        horizon_periods = [[]] * start + periods[start:closed_count]
        expected = reference.find_onshelf_itemsets(horizon_periods, settings)
        update = miner.process_horizon(dataset.periods[start:closed_count], dataset.item_hashes)
        assert sorted(dataset.decode_onshelf(miner.open_findings)) == to_expected_onshelf_rows(
            expected
        )
        assert sorted(dataset.decode_itemsets(update.entered)) == sorted(
            expected.keys() - previous.keys()
        )
        absent = reference.ReferenceOnshelf(0, 0, 0, 0, start, closed_count - 1)
        left = {
            items: reference.measure_onshelf(items, horizon_periods) or absent
            for items in previous.keys() - expected
        }
        assert sorted(dataset.decode_onshelf(update.left)) == to_expected_onshelf_rows(left)
        previous = expected


@pytest.mark.parametrize("seed", SEEDS)
def test_top_trends_match_reference(seed):
    rng = random.Random(seed)
    bins = make_random_bins(rng, rng.randint(1, 8))
    settings = make_random_trend_settings(rng)
    count = rng.randint(1, 9)
    dataset, all_trends = EncodedDataset(bins, seed), reference.find_trends(bins, settings)
    max_utilities = {
        trend.items: trend.max_window_utility
        for trend in sorted(all_trends, key=lambda trend: trend.max_window_utility)
    }
    top = mine_top_trends(dataset.bins, dataset.item_hashes, settings.trend, settings.limits, count)
    assert top.max_window_utility.tolist() == sorted(max_utilities.values(), reverse=True)[:count]
    assert len(set(dataset.decode_itemsets(top))) == len(top)
    assert all(row in to_expected_trend_rows(all_trends) for row in dataset.decode_trends(top))
    reencoded = EncodedDataset(bins, seed + 1)
    assert reencoded.decode_trends(
        mine_top_trends(
            reencoded.bins, reencoded.item_hashes, settings.trend, settings.limits, count
        )
    ) == dataset.decode_trends(top)


@pytest.mark.parametrize("seed", SEEDS)
def test_top_onshelf_matches_reference(seed):
    rng = random.Random(seed)
    periods, count = make_random_bins(rng, rng.randint(1, 4)), rng.randint(1, 20)
    settings = make_mining_settings(**make_random_limits(rng))
    dataset = EncodedDataset(periods, seed)
    all_findings = reference.find_onshelf_itemsets(periods, settings, min_share=0)
    top = mine_top_onshelf(
        dataset.periods, dataset.item_hashes, settings.onshelf, settings.limits, count
    )
    shares = sorted((float(finding.share) for finding in all_findings.values()), reverse=True)
    assert top.share.tolist() == shares[:count]
    assert all(row in to_expected_onshelf_rows(all_findings) for row in dataset.decode_onshelf(top))


@pytest.mark.parametrize("seed", SEEDS[:20])
def test_measurement_matches_reference(seed):
    rng = random.Random(seed)
    bins = make_random_bins(rng, 4)
    dataset = EncodedDataset(bins, seed)
    all_itemsets = sorted(reference.enumerate_itemsets(bins, 3))
    selected = rng.sample(all_itemsets, min(len(all_itemsets), rng.choice([1, 3, 30])))
    codes = np.array([dataset.codes[item] for items in selected for item in items], np.int32)
    sums = measure_itemsets(dataset.bins, Itemsets(np.cumsum([0, *map(len, selected)]), codes))
    for row, items in enumerate(selected):
        for column, baskets in enumerate(bins):
            utilities = reference.get_basket_utilities(items, baskets)
            assert [measured[row, column] for measured in sums] == [sum(utilities), len(utilities)]
        matching = [basket for baskets in bins for basket in baskets if basket.keys() >= set(items)]
        itemset = [dataset.codes[item] for item in items]
        counts = count_cooccurrences(dataset.bins, itemset, len(dataset.items), with_utility=True)
        assert counts.line_count == sum(map(len, matching))
        for code, item in enumerate(dataset.items):
            utilities = reference.get_basket_utilities([item], matching)
            assert (counts.utility[code], counts.baskets[code]) == (sum(utilities), len(utilities))


@pytest.mark.parametrize("seed", SEEDS[:3])
def test_measurement_matches_reference_across_blocks(seed):
    rng = random.Random(seed)
    bins = [
        [
            {item: rng.randint(-9, 9) for item in rng.sample("abcdef", rng.randint(1, 5))}
            for _ in range(basket_count)
        ]
        for basket_count in (63, 64, 0, 65, 200)
    ]
    dataset = EncodedDataset(bins, seed)
    selected = rng.sample(sorted(reference.enumerate_itemsets(bins, 4)), 12)
    itemsets = Itemsets.from_sequences([[*map(dataset.codes.get, items)] for items in selected])
    copied_bins = pickle.loads(pickle.dumps(dataset.bins))
    counts = count_itemset_baskets(dataset.bins, itemsets)
    details = measure_baskets(copied_bins, itemsets)
    for row, items in enumerate(selected):
        for column, baskets in enumerate(bins):
            utilities = reference.get_basket_utilities(items, baskets)
            assert counts[row, column] == len(utilities)
            assert [values[row, column] for values in details] == [
                len(utilities),
                sum(len(basket) for basket in baskets if basket.keys() >= set(items)),
                sum(utility**2 for utility in utilities),
                max(utilities, key=lambda utility: (abs(utility), utility), default=0),
            ]


def test_copied_bin_is_described_by_its_own_columns():
    [original] = EncodedDataset([[{"a": 3}]], 0).bins
    descriptor = original.get_descriptor()
    assert copy.deepcopy(original).get_descriptor() != descriptor
    original.copy_amounts()
    assert original.get_descriptor() != descriptor


@pytest.mark.skipif(IS_JIT_DISABLED, reason="this is the subprocess that the test starts")
def test_oracle_suite_passes_with_jit_disabled():
    """In plain Python, an out-of-bounds index or an overflow raises instead of corrupting a sum."""
    command = [sys.executable, "-m", "pytest", "-qx", "-W", "error::RuntimeWarning", __file__]
    environment = os.environ | {"NUMBA_DISABLE_JIT": "1"}
    result = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout


@pytest.mark.parametrize("seed", SEEDS)
def test_final_findings_equal_closing_every_period(seed, monkeypatch):
    rng = random.Random(seed)
    dataset = EncodedDataset(make_random_bins(rng, rng.randint(1, 9)), seed)
    shares = [Fraction(rng.randint(1, 6), 10) for _ in range(len(dataset.periods) + 1)]
    monkeypatch.setattr(
        thresholds, "iterate_share_thresholds", lambda periods: shares[: len(periods) + 1]
    )
    settings = make_mining_settings(
        onshelf={"min_share": "auto", "min_utility": rng.choice([None, 4])},
        **make_random_limits(rng),
    )
    miner = make_onshelf_miner(settings)
    for count in range(len(dataset.periods)):
        miner.process_horizon(dataset.periods[: count + 1], dataset.item_hashes)
    update = compute_final_findings(
        dataset.periods,
        dataset.item_hashes,
        settings.onshelf,
        settings.limits,
        CancellationToken(),
        lambda _: None,
    )
    assert dataset.decode_onshelf(update.entered) == dataset.decode_onshelf(miner.open_findings)
