"""The filter stage between a miner's exact search and its findings: `findings.filter`.

The base classes report everything. The filters for "significant" are in `streamminer.significance`.
"""

from collections.abc import Sequence
from typing import ClassVar, NamedTuple

import numpy as np
from msgspec.structs import replace

from streamminer.mining import thresholds
from streamminer.mining.cancellation import CancellationToken
from streamminer.mining.closed import find_closed_rows
from streamminer.mining.partial_bins import PartialBins
from streamminer.mining.result_tables import (
    OnshelfTable,
    RecentTrendTable,
    TrendTable,
    concat_itemsets,
    take_rows,
)
from streamminer.mining.search.queries import SearchQuery, TrendQuery
from streamminer.mining.trends.merging import check_trend_thresholds
from streamminer.mining.tulist import Period, TUList
from streamminer.model.arrays import Bools, Hashes
from streamminer.model.settings.miners import FilterName, LimitSettings, TrendSettings

MAX_UNFILTERED_MATCHES = 100_000
"""Unless `limits.findings` is 0, a search raises its threshold to give a filter no more."""


class TrendWindow(NamedTuple):
    """What a trend filter may read about the window that has been searched."""

    bins: Sequence[TUList]
    """The window, after as many earlier bins as exist of `history_bin_count` + 1 in all."""
    partial_bins: PartialBins
    item_hashes: Hashes
    examined_count: int
    recent_trends: RecentTrendTable
    """The tested trends, open or ended, whose last window overlaps or adjoins this one."""
    cancellation_token: CancellationToken


class OnshelfHorizon(NamedTuple):
    """What an on-shelf filter may read about the horizon that has been searched."""

    periods: Sequence[Period]
    """The periods with a nonzero total."""
    item_hashes: Hashes
    query: SearchQuery
    cancellation_token: CancellationToken


class FindingFilter:
    """The part that trend and on-shelf filters share."""

    name: ClassVar[FilterName] = "none"
    min_baskets: ClassVar[int] = 0
    """No new finding has fewer baskets, so the search prunes on it."""

    def get_search_limits(self, limits: LimitSettings) -> LimitSettings:
        """Return the limits of the search. `limits.findings` itself applies after a filter."""
        if self.name == "none":
            return limits
        max_matches = limits.findings and max(limits.findings, MAX_UNFILTERED_MATCHES)
        return replace(
            limits, findings=max_matches, min_baskets=max(limits.min_baskets, self.min_baskets)
        )


class TrendFilter(FindingFilter):
    """Reports every trend."""

    history_bin_count = 0
    """The number of bins, the window included, that `select_trends` reads."""

    def get_search_settings(self, trend: TrendSettings) -> TrendSettings:
        """Return `trend` with this filter's defaults."""
        return trend

    def compute_thresholds(self, bins: Sequence[TUList]) -> tuple[int, int]:
        """Return the "auto" `min_utility` and `min_slope` of the window `bins`."""
        return thresholds.compute_trend_thresholds(bins)

    def check_continuing(
        self, table: TrendTable, query: TrendQuery, bins: Sequence[TUList]
    ) -> Bools:
        """Return whether each open trend, measured in the window `bins`, continues."""
        return check_trend_thresholds(table, query)

    def select_trends(
        self, continuing: TrendTable, new: TrendTable, window: TrendWindow
    ) -> tuple[TrendTable, TrendTable]:
        """Return the rows of `continuing` and of `new` that are reported."""
        return continuing, new


class OnshelfFilter(FindingFilter):
    """Reports every on-shelf itemset."""

    def select_itemsets(
        self, continuing: OnshelfTable, new: OnshelfTable, horizon: OnshelfHorizon
    ) -> tuple[OnshelfTable, OnshelfTable]:
        """Return the rows of `continuing` and of `new` that are reported."""
        return continuing, new


class ClosedTrendFilter(TrendFilter):
    """Reports an itemset in a window only if no superset with the same baskets qualifies there."""

    name = "closed"

    def select_trends(
        self, continuing: TrendTable, new: TrendTable, window: TrendWindow
    ) -> tuple[TrendTable, TrendTable]:
        return select_closed_rows(continuing, new)


class ClosedOnshelfFilter(OnshelfFilter):
    """Reports an itemset only if no superset with the same baskets qualifies in the horizon."""

    name = "closed"

    def select_itemsets(
        self, continuing: OnshelfTable, new: OnshelfTable, horizon: OnshelfHorizon
    ) -> tuple[OnshelfTable, OnshelfTable]:
        return select_closed_rows(continuing, new)


def select_closed_rows[Table: (TrendTable, OnshelfTable)](
    continuing: Table, new: Table
) -> tuple[Table, Table]:
    """Return both tables without the rows that have a superset with the same baskets in either."""
    is_closed = find_closed_rows(
        concat_itemsets([continuing.itemsets, new.itemsets]),
        np.concatenate([continuing.baskets, new.baskets]),
    )
    split = len(continuing)
    return take_rows(continuing, is_closed[:split]), take_rows(new, is_closed[split:])


NO_TREND_FILTER, NO_ONSHELF_FILTER = TrendFilter(), OnshelfFilter()
