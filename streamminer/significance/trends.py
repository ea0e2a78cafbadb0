"""The "significant" filter for trends."""

from collections.abc import Sequence
from dataclasses import replace

import msgspec
import numpy as np

from streamminer.alerts.baseline import Baseline, get_history_bin_count, select_complete_bins
from streamminer.alerts.change.prefilter import MIN_CHANGE_BASKETS
from streamminer.mining import thresholds
from streamminer.mining.filters import TrendFilter, TrendWindow, select_closed_rows
from streamminer.mining.measurement import measure_baskets
from streamminer.mining.result_tables import TrendTable, take_rows
from streamminer.mining.search.queries import TrendQuery
from streamminer.mining.slope import compute_slope_numerators
from streamminer.mining.trends.merging import check_trend_thresholds
from streamminer.mining.tulist import TUList
from streamminer.model.arrays import Bools
from streamminer.model.settings import Settings
from streamminer.model.settings.miners import TrendSettings
from streamminer.significance.attribution import ChangeAttributor
from streamminer.significance.changes import find_significant_changes
from streamminer.windowing.calendar import StreamCalendar

_CONTINUING_SLOPE_DIVISOR = 3
"""At "auto", a trend continues while it keeps this reciprocal of its first window's slope."""


class SignificantTrendFilter(TrendFilter):
    """Starts a trend only for a change that traffic, seasonality and chance do not explain.

    References
    ----------
    Benjamini and Hochberg, "Controlling the False Discovery Rate", 1995.
    Webb, "Discovering Significant Patterns", 2007.
    """

    name = "significant"
    min_baskets = MIN_CHANGE_BASKETS

    def __init__(self, settings: Settings, calendar: StreamCalendar) -> None:
        self.history_bin_count = get_history_bin_count(settings)
        self._calendar, self._window_size = calendar, settings.trend.window
        self._false_discovery_rate = settings.findings.false_discovery_rate

    def get_search_settings(self, trend: TrendSettings) -> TrendSettings:
        """Allow any empty bins by default, so a new combination starts no later than its items."""
        if trend.max_empty_bins is not None:
            return trend
        return msgspec.structs.replace(trend, max_empty_bins=trend.window - 1)

    def compute_thresholds(self, bins: Sequence[TUList]) -> tuple[int, int]:
        return thresholds.compute_filtered_trend_thresholds(bins)

    def check_continuing(
        self, table: TrendTable, query: TrendQuery, bins: Sequence[TUList]
    ) -> Bools:
        """At "auto", the slope per unit of traffic also counts, so a quiet day ends no rise."""
        continues = super().check_continuing(table, query, bins)
        if query.trend.min_slope == "auto":
            line_counts = np.array([len(tulist.items) for tulist in bins])
            expected = table.utility[:, None] * (line_counts / max(line_counts.sum(), 1))
            adjusted = replace(table, bins=table.bins - expected.astype(np.int64))
            continues |= np.isfinite(table.z) & check_trend_thresholds(adjusted, query)
        return continues

    def select_trends(
        self, continuing: TrendTable, new: TrendTable, window: TrendWindow
    ) -> tuple[TrendTable, TrendTable]:
        bins = select_complete_bins(
            window.bins[-self.history_bin_count :],
            self._calendar,
            window.partial_bins,
            has_first_bin=len(window.bins) <= self.history_bin_count,
        )
        no_trends = TrendTable.create_empty(self._window_size)
        if not len(new) or len(bins) < self._window_size or not bins[-1].basket_count:
            return continuing, no_trends
        baseline = Baseline(bins, self._calendar, self._window_size)
        changes = find_significant_changes(new, baseline, window, self._false_discovery_rate)
        changes = changes and ChangeAttributor(new, baseline, window).attribute_changes(changes)
        if not changes:
            return continuing, no_trends
        new = take_rows(new, np.array([change.row for change in changes], np.int64))
        new = replace(new, z=np.array([change.z for change in changes]).round(2))
        new = take_rows(new, self._check_without_largest_basket(new, window))
        min_numerators = np.abs(compute_slope_numerators(new.bins)) // _CONTINUING_SLOPE_DIVISOR
        new = replace(new, min_slope_numerator=np.maximum(new.min_slope_numerator, min_numerators))
        return continuing, select_closed_rows(continuing, new)[1]

    def _check_without_largest_basket(self, table: TrendTable, window: TrendWindow) -> Bools:
        """Return whether each row still reaches its thresholds without its largest basket."""
        bins, rows = window.bins[-self._window_size :], np.arange(len(table))
        extremes = measure_baskets(bins, table.itemsets, window.cancellation_token).extreme_utility
        largest_bins, utilities = np.abs(extremes).argmax(axis=1), table.bins.copy()
        utilities[rows, largest_bins] -= extremes[rows, largest_bins]
        is_robust: Bools = (utilities.sum(axis=1) >= table.min_utility) & (
            compute_slope_numerators(utilities) * table.direction >= table.min_slope_numerator
        )
        return is_robust
