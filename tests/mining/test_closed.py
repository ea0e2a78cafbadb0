"""The "closed" filter against the reference implementation, on seeded random inputs."""

import random

import pytest

from streamminer.mining.filters import ClosedOnshelfFilter, ClosedTrendFilter
from streamminer.mining.result_tables import concat_tables
from tests.mining.datasets import (
    UNIT,
    EncodedDataset,
    make_mining_settings,
    make_onshelf_miner,
    make_random_bins,
    make_trend_miner,
    to_expected_onshelf_rows,
    to_expected_trend_rows,
)
from tests.mining.test_oracle import (
    SEEDS,
    make_random_onshelf_settings,
    make_random_trend_settings,
)
from tests.support import reference


@pytest.mark.parametrize("strict", [True, False])
@pytest.mark.parametrize("seed", SEEDS)
def test_closed_trends_match_reference(seed, strict):
    rng = random.Random(seed)
    bins, settings = make_random_bins(rng, rng.randint(1, 9)), make_random_trend_settings(rng)
    dataset = EncodedDataset(bins, seed)
    miner = make_trend_miner(settings, finding_filter=ClosedTrendFilter(), strict=strict)
    update = miner.process_bins(dataset.bins, len(bins), dataset.item_hashes)
    trends = dataset.decode_trends(concat_tables([update.ended, miner.open_findings]))
    expected = reference.find_trends(bins, settings, only_closed=True)
    assert sorted(trends) == to_expected_trend_rows(expected)


@pytest.mark.parametrize("strict", [True, False])
@pytest.mark.parametrize("seed", SEEDS)
def test_closed_onshelf_itemsets_match_reference(seed, strict):
    rng = random.Random(seed)
    periods, settings = make_random_bins(rng, rng.randint(1, 6)), make_random_onshelf_settings(rng)
    dataset = EncodedDataset(periods, seed)
    miner = make_onshelf_miner(settings, finding_filter=ClosedOnshelfFilter(), strict=strict)
    for count in range(1, len(periods) + 1):
        update = miner.process_horizon(dataset.periods[:count], dataset.item_hashes)
        findings = reference.find_onshelf_itemsets(periods[:count], settings)
        nonzero_periods = [period for period in periods[:count] if reference.sum_period(period)]
        closed = reference.select_closed_itemsets(findings, nonzero_periods)
        expected = to_expected_onshelf_rows({items: findings[items] for items in closed})
        assert sorted(dataset.decode_onshelf(miner.open_findings)) == expected
        assert update.filtered_count == len(findings) - len(closed)


def test_the_findings_limit_counts_only_what_passes_the_filter():
    invoice = {f"large {index}": 100 * UNIT for index in range(8)}
    dataset = EncodedDataset([[invoice, {"tea": 2 * UNIT}, {"gum": UNIT}]])
    settings = make_mining_settings(onshelf={"min_utility": 1}, findings=2)
    miner = make_onshelf_miner(settings, finding_filter=ClosedOnshelfFilter())
    update = miner.process_horizon(dataset.periods, dataset.item_hashes)
    assert dataset.decode_itemsets(update.entered) == [tuple(invoice), ("tea",)]
    assert update.is_threshold_raised
    assert update.min_utility == UNIT + 1
