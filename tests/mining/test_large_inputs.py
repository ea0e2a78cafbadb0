"""Larger, skewed inputs against the reference, to exercise pruning, row merging and threads."""

import random

import pytest

from streamminer.mining.result_tables import concat_tables
from streamminer.mining.search import parallel
from tests.mining.datasets import (
    UNIT,
    EncodedDataset,
    make_mining_settings,
    make_onshelf_miner,
    make_trend_miner,
    to_expected_onshelf_rows,
    to_expected_trend_rows,
)
from tests.support import reference


def make_skewed_bins(rng, bin_count):
    """Return bins with popular items, high margins, loss leaders, returns and repeated baskets."""
    margins = [rng.choice([-9, -1, 1, 2, 3, 5, 40]) for _ in range(16)]
    probabilities = [0.8 / (1 + rank / 3) for rank in range(16)]

    def make_basket():
        items = [item for item in range(16) if rng.random() < probabilities[item]][:8] or [0]
        sign = -1 if rng.random() < 0.1 else 1
        return {f"i{item}": sign * margins[item] * rng.randint(1, 3) * UNIT for item in items}

    repeated_baskets = [make_basket() for _ in range(3)]
    return [
        [
            rng.choice(repeated_baskets) if rng.random() < 0.4 else make_basket()
            for _ in range(rng.randint(3, 14))
        ]
        for _ in range(bin_count)
    ]


@pytest.mark.parametrize("seed", range(16))
def test_multithreaded_miners_match_reference(seed, monkeypatch):
    monkeypatch.setattr(parallel, "WORK_PER_SLICE", 800)
    rng = random.Random(seed)
    bins = make_skewed_bins(rng, 5)
    settings = make_mining_settings(
        {"window": 3, "min_utility": rng.choice([0, 100, 400]), "min_slope": rng.choice([5, 60])},
        {"min_share": rng.choice([0.1, 0.3, 0.8])},
        max_size=[0, 3, 5, 6][seed % 4],
        min_baskets=rng.choice([1, 3]),
        threads=3,
    )
    dataset = EncodedDataset(bins, seed)
    miner = make_trend_miner(settings, strict=True)
    trends = concat_tables(
        [
            miner.process_bins(dataset.bins, len(bins), dataset.item_hashes).ended,
            miner.open_findings,
        ]
    )
    assert sorted(dataset.decode_trends(trends)) == to_expected_trend_rows(
        reference.find_trends(bins, settings)
    )
    expected = to_expected_onshelf_rows(reference.find_onshelf_itemsets(bins, settings))
    for strict in (False, True):
        entered = (
            make_onshelf_miner(settings, strict=strict)
            .process_horizon(dataset.periods, dataset.item_hashes)
            .entered
        )
        assert sorted(dataset.decode_onshelf(entered)) == expected
