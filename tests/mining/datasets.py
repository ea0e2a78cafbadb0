"""Small random data sets, and conversion between plain baskets and the miners' arrays."""

import random
from itertools import pairwise

import numpy as np
import pytest

from streamminer.mining.onshelf.foshu import OnshelfMiner
from streamminer.mining.trends.lthui import TrendMiner
from streamminer.mining.tulist import Period, TUList
from streamminer.model.settings import Settings
from streamminer.model.settings.miners import LimitSettings, OnshelfSettings, TrendSettings

UNIT = 10_000


def make_mining_settings(trend=(), onshelf=(), **limits):
    limits = {"max_size": 0, "min_baskets": 1, "work": 0, "findings": 0, "threads": 1} | limits
    return Settings(
        trend=TrendSettings(**dict(trend)),
        onshelf=OnshelfSettings(**dict(onshelf)),
        limits=LimitSettings(**limits),
    )


def make_trend_miner(settings, open_findings=None, **options):
    return TrendMiner(settings.trend, settings.limits, open_findings, **options)


def make_onshelf_miner(settings, open_findings=None, **options):
    return OnshelfMiner(settings.onshelf, settings.limits, open_findings, **options)


def make_random_bins(rng, bin_count, item_count=7, max_baskets=5):
    """Return bins with small integer utilities, so that ties are common, and a random sign mix."""
    low, high = rng.choice([(1, 6), (-3, 8), (-6, 6), (-8, 3), (0, 1)])
    return [
        [
            {
                f"i{item}": rng.randint(low, high) * UNIT
                for item in rng.sample(range(item_count), rng.randint(1, min(item_count, 6)))
            }
            for _ in range(rng.randint(0, max_baskets))
        ]
        for _ in range(bin_count)
    ]


def make_dense_bins(seed, bin_count, item_count=14, basket_count=40):
    """Return bins whose baskets each contain most items, so that the search tree is large."""
    rng = random.Random(seed)
    return [
        [
            {
                f"i{item}": rng.randint(-2, 9) * UNIT
                for item in range(item_count)
                if rng.random() < 0.8
            }
            for _ in range(basket_count)
        ]
        for _ in range(bin_count)
    ]


def make_random_limits(rng):
    return {"max_size": rng.choice([0, 0, 1, 2, 3, 4]), "min_baskets": rng.choice([0, 1, 1, 2, 3])}


class EncodedDataset:
    """`bins` as TU-lists. `seed` determines the item codes and the order of baskets and lines."""

    def __init__(self, bins, seed=0):
        self._rng = random.Random(seed)
        self.items = sorted({item for baskets in bins for basket in baskets for item in basket})
        self._rng.shuffle(self.items)
        self.codes = {item: code for code, item in enumerate(self.items)}
        self.item_hashes = np.array(
            [random.Random(identifier).getrandbits(64) for identifier in self.items], np.uint64
        )
        self.bins = [self.encode_bin(baskets, index) for index, baskets in enumerate(bins)]
        self.periods = [
            Period(tulist.start, tulist.end, (tulist,), tulist.total_utility)
            for tulist in self.bins
        ]

    def encode_bin(self, baskets, start):
        shuffled = self._rng.sample(baskets, len(baskets))
        lines = [
            line for basket in shuffled for line in self._rng.sample([*basket.items()], len(basket))
        ]
        return TUList(
            start,
            start + 1,
            np.cumsum([0, *map(len, shuffled)]),
            np.array([self.codes[item] for item, _ in lines], np.int32),
            np.array([utility for _, utility in lines], np.int64),
            sum(utility for _, utility in lines),
        )

    def decode_itemsets(self, table):
        offsets, codes = table.itemsets
        return [
            tuple(sorted(self.items[code] for code in codes[start:end]))
            for start, end in pairwise(offsets)
        ]

    def decode_trends(self, table):
        columns = (table.direction, table.start, table.end, table.utility, table.baskets)
        window_columns = (
            table.bins.tolist(),
            table.max_window_utility.tolist(),
            table.slope.tolist(),
        )
        return list(
            zip(
                self.decode_itemsets(table),
                *(column.tolist() for column in columns),
                *window_columns,
                strict=True,
            )
        )

    def decode_onshelf(self, table):
        columns = (table.start, table.end, table.utility, table.baskets, table.periods, table.share)
        return list(
            zip(self.decode_itemsets(table), *(column.tolist() for column in columns), strict=True)
        )


def to_expected_trend_rows(trends):
    """Convert reference trends to the form of `EncodedDataset.decode_trends`."""
    return [
        (
            *(
                trend.items,
                trend.direction,
                trend.first,
                trend.last + 1,
                trend.utility,
                trend.baskets,
                list(trend.bins),
                trend.max_window_utility,
            ),
            pytest.approx(float(trend.slope), rel=1e-12),
        )
        for trend in sorted(trends)
    ]


def to_expected_onshelf_rows(findings):
    """Convert reference findings to the form of `EncodedDataset.decode_onshelf`."""
    return [
        (
            items,
            finding.first,
            finding.last + 1,
            finding.utility,
            finding.baskets,
            finding.periods,
            pytest.approx(float(finding.share)),
        )
        for items, finding in sorted(findings.items())
    ]
