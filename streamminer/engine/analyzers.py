"""The analyses that run when a stream's bin or period closes: trends, on-shelf itemsets, alerts."""

from typing import NamedTuple, Protocol

import numpy as np

from streamminer.alerts import AlertContext, AlertManager
from streamminer.engine.event_builder import EventBuilder
from streamminer.mining.cancellation import CancellationToken
from streamminer.mining.filters import NO_TREND_FILTER
from streamminer.mining.onshelf.foshu import OnshelfMiner, OnshelfUpdate
from streamminer.mining.result_tables import OnshelfTable, TrendTable
from streamminer.mining.trends.lthui import TrendMiner, TrendUpdate
from streamminer.model.arrays import Ints
from streamminer.model.settings import Settings
from streamminer.significance import create_onshelf_filter, create_trend_filter
from streamminer.windowing.calendar import StreamCalendar

SPARKLINE_LENGTH = 14
"""The number of bins or periods that are kept for the dashboard's small charts."""


class Analyzer(Protocol):
    """Reads a stream's closed bins from `context`, and adds its results to `events`."""

    def on_bin_closed(self, context: AlertContext, end: int, events: EventBuilder) -> None:
        """Called after the bin `context.bins[-1]`, which ends at `end`, has closed."""

    def on_period_closed(self, context: AlertContext, end: int, events: EventBuilder) -> None:
        """Called after the period that ends at `end` has joined `context.horizon`."""


class TrendAnalyzer(Analyzer):
    """Mines each new window. `latest_update` stays None unless `is_enabled`."""

    def __init__(self, miner: TrendMiner, *, is_enabled: bool) -> None:
        self.miner = miner
        self.latest_update: TrendUpdate | None = None
        self._is_enabled = is_enabled

    def on_bin_closed(self, context: AlertContext, end: int, events: EventBuilder) -> None:
        if self._is_enabled:
            self.miner.partial_bins = context.partial_bins
            self.latest_update = self.miner.process_bins(context.bins, 1, context.item_hashes)
            events.add_trend_update(self.latest_update, end)

    def on_period_closed(self, context: AlertContext, end: int, events: EventBuilder) -> None:
        pass


class OnshelfAnalyzer(Analyzer):
    """Mines each new horizon."""

    def __init__(self, miner: OnshelfMiner) -> None:
        self.miner = miner
        self.latest_update: OnshelfUpdate | None = None
        self.period_utilities: Ints = np.zeros((0, 0), np.int64)
        """Each open itemset's utility in the last `SPARKLINE_LENGTH` periods."""

    def on_bin_closed(self, context: AlertContext, end: int, events: EventBuilder) -> None:
        pass

    def on_period_closed(self, context: AlertContext, end: int, events: EventBuilder) -> None:
        self.latest_update = self.miner.process_horizon(context.horizon, context.item_hashes)
        events.add_onshelf_update(self.latest_update, end)
        recent_periods = context.horizon[-SPARKLINE_LENGTH:]
        self.period_utilities = self.miner.measure_period_utilities(recent_periods)


class AlertAnalyzer(Analyzer):
    """Raises and resolves alerts. It runs after `trends` and `onshelf`, and takes their updates."""

    def __init__(
        self, manager: AlertManager, trends: TrendAnalyzer, onshelf: OnshelfAnalyzer
    ) -> None:
        self.manager, self._trends, self._onshelf = manager, trends, onshelf

    def on_bin_closed(self, context: AlertContext, end: int, events: EventBuilder) -> None:
        update, self._trends.latest_update = self._trends.latest_update, None
        if update is not None:
            open_trends = self._trends.miner.open_findings
            events.add_alerts(self.manager.on_window_closed(context, update, open_trends), end)

    def on_period_closed(self, context: AlertContext, end: int, events: EventBuilder) -> None:
        update, self._onshelf.latest_update = self._onshelf.latest_update, None
        if update is not None:
            open_itemsets = self._onshelf.miner.open_findings
            events.add_alerts(self.manager.on_period_closed(context, update, open_itemsets), end)


class StreamAnalyzers(NamedTuple):
    """One stream's analyzers, in the order in which they run."""

    trends: TrendAnalyzer
    onshelf: OnshelfAnalyzer
    alerts: AlertAnalyzer

    @property
    def open_tables(self) -> tuple[TrendTable, OnshelfTable]:
        return self.trends.miner.open_findings, self.onshelf.miner.open_findings

    @property
    def history_bin_count(self) -> int:
        """The number of closed bins that the alerts' and the filter's baselines need."""
        trend_filter = self.trends.miner.finding_filter
        return max(self.alerts.manager.history_bin_count, trend_filter.history_bin_count)

    def count_open(self) -> tuple[int, int, int]:
        """Return the numbers of open trends, on-shelf itemsets and alerts."""
        trends, itemsets = self.open_tables
        return len(trends), len(itemsets), len(self.alerts.manager.get_open_alerts())


def create_analyzers(
    settings: Settings,
    calendar: StreamCalendar,
    cancellation_token: CancellationToken,
    open_trends: TrendTable | None = None,
    open_itemsets: OnshelfTable | None = None,
    alert_state: bytes | None = None,
) -> StreamAnalyzers:
    """Return a stream's analyzers. The last three arguments restore them from a checkpoint."""
    trend, limits, token = settings.trend, settings.limits, cancellation_token
    # Integer times have no default bin, and so no trends until `trend.bin` is a number.
    has_bin = str(trend.bin).isdigit() or not calendar.has_integer_times
    trend_filter = create_trend_filter(settings, calendar) if trend.enabled else NO_TREND_FILTER
    trend_miner = TrendMiner(
        trend, limits, open_trends, finding_filter=trend_filter, cancellation_token=token
    )
    trends = TrendAnalyzer(trend_miner, is_enabled=trend.enabled and has_bin)
    onshelf_miner = OnshelfMiner(
        settings.onshelf,
        limits,
        open_itemsets,
        finding_filter=create_onshelf_filter(settings),
        cancellation_token=token,
    )
    onshelf = OnshelfAnalyzer(onshelf_miner)
    alerts = AlertAnalyzer(AlertManager(settings, alert_state), trends, onshelf)
    return StreamAnalyzers(trends, onshelf, alerts)
