"""Read a stream's blobs without an engine, as `status` and the dashboard do."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from streamminer.alerts import AlertManager
from streamminer.engine.blob_codec import StoredFindings, StoredTable, decode_blob
from streamminer.engine.closed_bins import ClosedBinStore
from streamminer.engine.finding_set import FindingSet
from streamminer.engine.itemset_query import BinSnapshot
from streamminer.engine.rollups.thin_stores import describe_thin_stores, select_basket_counts
from streamminer.engine.snapshot import read_metadata, restore_closed_bins
from streamminer.engine.stream_metadata import StreamMetadata
from streamminer.mining.result_tables import OnshelfTable, TrendTable
from streamminer.model.arrays import Ints
from streamminer.model.batch import Measure
from streamminer.model.money import to_currency_units
from streamminer.model.settings import Settings
from streamminer.model.settings.time import SECOND, parse_duration
from streamminer.windowing.calendar import StreamCalendar
from streamminer.windowing.sale_batch import MAX_TIME, to_text_array
from streamminer.windowing.watermark import MIN_TIME


class StreamSummary(NamedTuple):
    """A stream's status. Times are as events show them, or None.

    The field names are JSON keys of `status` and of the HTTP API.
    """

    stream: str
    measure: Measure
    currency: str
    zone: str | None
    clock: str | int | None
    """The watermark: the time of the latest sale, ignoring unconfirmed jumps."""
    clock_utc: int | None
    """The watermark in microseconds of UTC. An unknown zone is treated as UTC."""
    closed: str | int | None
    """The end of the last closed bin."""
    next_close: str | int | None
    """The time that the watermark must pass for its oldest open bin to close."""
    bins_closed: int
    open_baskets: int
    """Baskets, or lines if they come one at a time. A resend counts until its bin is due."""
    silent_since: str | int | None
    totals: list[float]
    """The utility of each of the latest bins."""
    last_window: dict[str, Any] | None
    """The data of the latest `window.closed`, with its thresholds and counts."""
    name: str
    """The store's name in `stores.file`, or else the stream's."""
    rollup: str | None
    """The name of the rollup that the stream belongs to, or None for a store."""
    members: list[str]
    """A rollup's stores, as of its last closed bin."""
    raised_searches: list[str]
    stockout_progress: dict[str, dict[str, Any]]
    """See `RecentResults` for both."""


class OpenFindings(NamedTuple):
    trends: FindingSet
    onshelf: FindingSet
    onshelf_series: Ints
    """Each on-shelf itemset's utility in the latest periods, in ten-thousandths."""
    alert_manager: AlertManager

    @property
    def alerts(self) -> list[dict[str, Any]]:
        return self.alert_manager.get_open_alerts()

    def explain_itemset(self, items: Sequence[str]) -> str:
        """Return why the itemset `items` did or did not raise an alert."""
        return self.alert_manager.explain_itemset(items)


def read_summary(metadata_blob: bytes, settings: Settings) -> StreamSummary:
    """Return the summary of a stream, from its blob "head"."""
    metadata = StreamMetadata.from_blob(metadata_blob)
    progress, watermarks = metadata.progress, metadata.watermarks
    calendar = metadata.create_calendar(settings.get_stream_settings(metadata.stream))

    def format_time(time: int | None) -> str | int | None:
        if time is None or not MIN_TIME < time < MAX_TIME:
            return None
        return calendar.format_time(time if calendar.has_integer_times else time - time % SECOND)

    next_close = None
    if progress.earliest_open_time < MAX_TIME:
        next_close = calendar.bins.get_bounds(progress.earliest_open_time)[1]
        if watermarks.has_time_of_day:
            next_close += parse_duration(settings.time.lateness, "time.lateness")
    watermark = watermarks.watermark.max_time
    has_utc_time = not calendar.has_integer_times and watermark > MIN_TIME
    return StreamSummary(
        stream=metadata.stream,
        measure=metadata.measure,
        currency=metadata.amounts.currency,
        zone=metadata.zone,
        clock=format_time(watermark),
        clock_utc=watermark - metadata.get_utc_shift(0) if has_utc_time else None,
        closed=format_time(progress.closed_until),
        next_close=format_time(next_close),
        bins_closed=progress.closed_bin_count,
        open_baskets=progress.open_entry_count + progress.buffered_entry_count,
        silent_since=format_time(metadata.idle_since),
        totals=[*map(to_currency_units, metadata.recent.recent_bin_utilities)],
        last_window=metadata.recent.last_window,
        name=metadata.store_name or metadata.stream,
        rollup=metadata.rollup,
        members=metadata.members,
        raised_searches=metadata.recent.raised_searches,
        stockout_progress=metadata.recent.stockout_progress,
    )


def find_thin_stores(summaries: Iterable[StreamSummary], settings: Settings) -> str | None:
    """Return the advice of `describe_thin_stores`, judged by each store's last closed bin."""
    stores = [(summary.bins_closed, summary.last_window) for summary in summaries]
    return describe_thin_stores(select_basket_counts(stores), settings)


def read_open_findings(findings_blob: bytes, settings: Settings) -> OpenFindings:
    """Return a stream's open findings and alerts, from its blob "findings"."""
    stored = decode_blob(findings_blob, StoredFindings)
    settings = settings.get_stream_settings(stored.stream)
    calendar = StreamCalendar(settings, stored.zone, stored.tick_origin)

    def create_finding_set(labels: StoredTable, table: TrendTable | OnshelfTable) -> FindingSet:
        items, names = to_text_array(labels.items), to_text_array(labels.names)
        return FindingSet(stored.stream, table, items, names, calendar)

    return OpenFindings(
        create_finding_set(stored.trends, stored.trends.to_table(TrendTable)),
        create_finding_set(stored.onshelf, stored.onshelf.to_table(OnshelfTable)),
        stored.onshelf_series.to_array(),
        AlertManager(settings, stored.alerts),
    )


def read_bin_snapshot(blobs: Mapping[str, bytes], settings: Settings) -> BinSnapshot:
    """Return a stream's retained bins, from its blobs "head" and "bin/START"."""
    metadata = read_metadata(blobs)
    closed_bins = ClosedBinStore(metadata.create_calendar(settings))
    restore_closed_bins(closed_bins, blobs, metadata, settings)
    return BinSnapshot(closed_bins.tulists, closed_bins.items, closed_bins.calendar)
