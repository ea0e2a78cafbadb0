"""The body of /api/overview: the streams' progress, what limits their alerts, and rollups."""

from collections.abc import Collection, Mapping, Sequence
from statistics import median
from zlib import crc32

import msgspec

from streamminer.alerts.baseline import get_min_alert_bin_count
from streamminer.engine.rollups.thin_stores import MIN_BASKETS_PER_BIN
from streamminer.engine.snapshot_reader import StreamSummary, find_thin_stores
from streamminer.model.settings import Settings
from streamminer.web.pagination import JsonObject, to_sortable_time
from streamminer.web.responses import describe_time_units, get_enabled_tables
from streamminer.windowing.calendar import resolve_intervals, uses_integer_times
lazy from streamminer.runtime.service import Service
lazy from streamminer.web.summary_cache import SummarySnapshot

MAX_SILENT_ROWS = 5


def create_overview(
    service: Service, snapshot: SummarySnapshot, summary: StreamSummary | None
) -> JsonObject:
    """Return the overview of the stream of `summary`, or of all the stores for None."""
    settings, streams = service.settings, list(snapshot.summaries.values())
    if summary:
        settings = settings.get_stream_settings(summary.stream)
        streams = [summary, *select_streams(summary, snapshot.summaries, service.settings)]
    stores = [stream for stream in streams if not stream.rollup]
    mined = [summary] if summary else stores
    has_integer_times = isinstance(mined[0].clock, int) if mined else uses_integer_times(settings)
    progress = _aggregate_progress(mined)
    if summary and summary.rollup:  # Its open sales are in its stores.
        store_progress = _aggregate_progress(stores)
        is_same_bin = settings.trend.bin == service.settings.trend.bin
        progress["open_baskets"] = store_progress["open_baskets"]
        progress["next_close"] = store_progress["next_close"] if is_same_bin else None
    uses_snapshot = summary is None or summary.rollup is not None
    alert_inputs = [
        progress["closed"],
        summary and summary.stockout_progress,
        uses_snapshot and (snapshot.version, snapshot.stockout_version),
        [silence.id for silence in service.silences.list_silences()],
    ]
    return {
        "name": settings.name,
        "stream": summary and summary.stream,
        "streams": max(len(snapshot.summaries), len(mined)),
        "version": str(progress["closed"] if summary else snapshot.version),
        "alerts_version": str(crc32(msgspec.json.encode(alert_inputs))),
        "behind": uses_snapshot and snapshot.is_stale,
        "ready": service.is_ready(),
        "lag": sum(partition.lag for partition in service.state_reader.list_partitions()),
        "alerts": settings.alerts.enabled,
        "tables": get_enabled_tables(settings),
        "window": settings.trend.window,
        **describe_time_units(*resolve_intervals(settings, has_integer_times=has_integer_times)),
        **progress,
        **_describe_coverage(mined, stores, service.settings),
        **_describe_hierarchy(summary, snapshot.summaries, service.settings),
    }


def find_chain_stream(streams: Collection[str], settings: Settings) -> str | None:
    """Return the first of `streams` that has the items of all the stores together."""
    names = (r.name for r in settings.rollups if r.group_by is None and r.item_level is None)
    return next((name for name in names if name in streams), None)


def select_streams(
    summary: StreamSummary, summaries: Mapping[str, StreamSummary], settings: Settings
) -> list[StreamSummary]:
    """Return the streams below `summary`: all the others for the chain, or a rollup's stores."""
    if summary.stream == find_chain_stream(summaries, settings):
        return [other for other in summaries.values() if other.stream != summary.stream]
    return [summaries[member] for member in summary.members if member in summaries]


def _describe_hierarchy(
    summary: StreamSummary | None, summaries: Mapping[str, StreamSummary], settings: Settings
) -> JsonObject:
    """Return the position of the stream of `summary` among the rollups. None is all streams."""
    chain = find_chain_stream(summaries, settings)
    parents = [chain] if summary and chain not in (None, summary.stream) else []
    if summary and not summary.rollup:
        parents += [
            other.stream
            for other in summaries.values()
            if other.rollup
            and summary.stream in other.members
            and (rollup := settings.find_rollup(other.stream))
            and rollup.group_by not in (None, "stream")
            and rollup.item_level is None
        ]
    rollup = settings.find_rollup(summary.stream) if summary else None
    return {
        "chain": chain,
        "stream_name": summary and summary.name,
        "rollup": summary and summary.rollup,
        "item_level": rollup and rollup.item_level,
        "parents": parents,
    }


def _describe_coverage(
    mined: Sequence[StreamSummary], stores: Sequence[StreamSummary], settings: Settings
) -> JsonObject:
    """Return why the streams `mined`, which have the sales of `stores`, might lack an alert."""
    silent = [store for store in stores if store.silent_since is not None]
    silent.sort(key=lambda store: to_sortable_time(store.silent_since))
    basket_counts = [summary.last_window["baskets"] for summary in mined if summary.last_window]
    min_bin_counts = {
        rollup: get_min_alert_bin_count(settings.get_stream_settings(stream))
        for rollup, stream in {summary.rollup: summary.stream for summary in mined}.items()
    }
    return {
        "stores": len(stores),
        "silent": {
            "total": len(silent),
            "rows": [
                {"stream": store.stream, "name": store.name, "since": store.silent_since}
                for store in silent[:MAX_SILENT_ROWS]
            ],
        },
        "alert_bins": min(min_bin_counts.values(), default=get_min_alert_bin_count(settings)),
        "learning": sum(s.bins_closed < min_bin_counts[s.rollup] for s in mined),
        "incomplete": sum(bool(s.last_window and s.last_window["incomplete"]) for s in mined),
        "thin": bool(basket_counts) and median(basket_counts) < MIN_BASKETS_PER_BIN,
        "advice": str(find_thin_stores(stores, settings) or "") or None,
    }


def _aggregate_progress(summaries: Sequence[StreamSummary]) -> JsonObject:
    """Return the overall progress of the streams, and their common measure and currency."""
    measures = {summary.measure for summary in summaries}
    currencies = {summary.currency for summary in summaries}
    closed = max({summary.closed for summary in summaries}, key=to_sortable_time, default=None)
    # A stream that is silent, or a bin behind the others, has a closing time in the past.
    next_closes = {summary.next_close for summary in summaries if summary.silent_since is None}
    clock = max({summary.clock for summary in summaries}, key=to_sortable_time, default=None)
    future_closes = [
        time for time in next_closes if to_sortable_time(time) > to_sortable_time(clock)
    ]
    return {
        "measure": measures.pop() if len(measures) == 1 else "utility",
        "currency": currencies.pop() if len(currencies) == 1 else "",
        "closed": closed,
        "next_close": min(future_closes, key=to_sortable_time, default=None),
        "bins_closed": max((summary.bins_closed for summary in summaries), default=0),
        "open_baskets": sum(summary.open_baskets for summary in summaries),
    }
