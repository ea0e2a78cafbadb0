"""Convert one stream's findings, alerts and closed bins to events."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import msgspec

from streamminer.alerts import AlertEvent
from streamminer.engine.closed_bins import ClosedBinStore
from streamminer.engine.finding_set import FindingSet
from streamminer.engine.stream_metadata import StreamMetadata
from streamminer.mining.onshelf.foshu import OnshelfUpdate
from streamminer.mining.result_tables import OnshelfTable, TrendTable
from streamminer.mining.trends.lthui import TrendUpdate
from streamminer.mining.tulist import TUList
from streamminer.model.event_data import Counts, FeedData, Thresholds, WindowData
from streamminer.model.events import Event, EventKind, make_event
from streamminer.model.money import to_currency_units


class EventBuilder:
    """Collects the events of one `BinCloseResult`, and the thresholds that they were found at."""

    def __init__(
        self, service_name: str, metadata: StreamMetadata, closed_bins: ClosedBinStore
    ) -> None:
        self._service_name, self._metadata, self._closed_bins = service_name, metadata, closed_bins
        self._events: list[Event] = []
        self._thresholds = _create_thresholds()
        self._filtered_counts: list[int | None] = []

    @property
    def is_threshold_raised(self) -> bool:
        return self._thresholds.raised

    def take_events(self) -> list[Event]:
        """Return the events added since the last call, and reset the thresholds."""
        events, self._events, self._thresholds = self._events, [], _create_thresholds()
        self._filtered_counts = []
        return events

    def add_trend_update(self, update: TrendUpdate, end: int) -> None:
        """Add the trends that ended and started in the window that ends at `end`."""
        self._thresholds.min_utility = _to_optional_units(update.min_utility)
        self._thresholds.min_slope = _to_optional_units(update.min_slope)
        self._record_search("trend", is_raised=update.is_threshold_raised)
        self._filtered_counts.append(update.filtered_count)
        self._add_findings("trend.ended", update.ended, end)
        self._add_findings("trend.started", update.started, end)

    def add_onshelf_update(self, update: OnshelfUpdate, end: int) -> None:
        """Add the itemsets that left and entered in the horizon that ends at `end`."""
        self._thresholds.min_share = update.min_share
        self._thresholds.onshelf_min_utility = _to_optional_units(update.min_utility)
        self._record_search("onshelf", is_raised=update.is_threshold_raised)
        self._filtered_counts.append(update.filtered_count)
        self._add_findings("onshelf.left", update.left, end)
        self._add_findings("onshelf.entered", update.entered, end)

    def add_alerts(self, alerts: Sequence[AlertEvent], end: int) -> None:
        for kind, data in alerts:
            self._add_event(kind, data, data["key"], end)

    def add_feed_change(self, data: FeedData, time: int) -> None:
        self._add_event("feed.changed", msgspec.to_builtins(data), data.change, time)

    def add_window_closed(
        self, tulist: TUList, open_counts: tuple[int, int, int], *, is_incomplete: bool
    ) -> dict[str, Any]:
        """Add the last event of the bin `tulist`, and return its data.

        `open_counts` are the numbers of open trends, on-shelf itemsets and alerts.
        """
        calendar = self._closed_bins.calendar
        event_counts = Counter(event.kind for event in self._events)
        trend_count, onshelf_count, alert_count = open_counts
        filtered_counts = [count for count in self._filtered_counts if count is not None]
        window = WindowData(
            stream=self._metadata.stream,
            start=calendar.format_time(tulist.start),
            end=calendar.format_time(tulist.end),
            baskets=tulist.basket_count,
            utility=to_currency_units(tulist.total_utility),
            measure=self._metadata.measure,
            incomplete=is_incomplete,
            thresholds=self._thresholds,
            counts=Counts(
                started=event_counts["trend.started"],
                ended=event_counts["trend.ended"],
                entered=event_counts["onshelf.entered"],
                left=event_counts["onshelf.left"],
                trends=trend_count,
                onshelf=onshelf_count,
                alerts=alert_count,
                filtered=sum(filtered_counts) if filtered_counts else msgspec.UNSET,
            ),
        )
        data: dict[str, Any] = msgspec.to_builtins(window)
        self._add_event("window.closed", data, None, tulist.end)
        return data

    def _add_findings(self, kind: EventKind, table: TrendTable | OnshelfTable, end: int) -> None:
        if not len(table):
            return
        items, calendar = self._closed_bins.items, self._closed_bins.calendar
        findings = FindingSet(self._metadata.stream, table, items.texts, items.names, calendar)
        for row in sorted(findings.to_rows(), key=_get_finding_key):
            self._add_event(kind, row, _get_finding_key(row), end)

    def _record_search(self, search: str, *, is_raised: bool) -> None:
        self._thresholds.raised |= is_raised
        recent = self._metadata.recent
        if is_raised != (search in recent.raised_searches):
            recent.raised_searches = sorted({*recent.raised_searches} ^ {search})

    def _add_event(self, kind: EventKind, data: dict[str, Any], key: object, time: int) -> None:
        """Add an event, whose id is a hash of `kind`, `key` and `time`."""
        formatted_time = self._closed_bins.calendar.format_time(time)
        event_time = str(formatted_time) if self._metadata.zone else None
        if self._metadata.rollup:
            data = data | {"rollup": self._metadata.rollup}
        discriminator = formatted_time, key
        self._events.append(make_event(self._service_name, kind, data, discriminator, event_time))


def _create_thresholds() -> Thresholds:
    return Thresholds(
        min_utility=None, min_slope=None, min_share=None, onshelf_min_utility=None, raised=False
    )


def _get_finding_key(row: dict[str, Any]) -> tuple[list[str], str | None]:
    return row["items"], row.get("direction")


def _to_optional_units(amount: int | None) -> float | None:
    return None if amount is None else to_currency_units(amount)
