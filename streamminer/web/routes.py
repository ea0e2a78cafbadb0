"""The read-only routes under /api/. Every response is bounded in size."""

from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial
from typing import Any

import msgspec
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from streamminer.engine.snapshot_reader import StreamSummary
from streamminer.model.errors import StreamminerError
from streamminer.model.silences import SilenceIndex
from streamminer.model.stream_names import find_stream_name
from streamminer.output.csv import format_csv
from streamminer.runtime.service import Service
from streamminer.web.alert_groups import annotate_alerts, deduplicate_alerts, get_alert_group
from streamminer.web.feed_status import get_dead_letter_page, get_feed_status
from streamminer.web.overview import create_overview, select_streams
from streamminer.web.pagination import (
    IndexedRow,
    JsonObject,
    create_page,
    filter_entries,
    sort_entries,
)
from streamminer.web.query_parameters import (
    AlertParameters,
    DeadLetterParameters,
    FindingParameters,
    ItemsetParameters,
    PageParameters,
    QueryParameters,
    SilenceParameters,
    StoreComparisonParameters,
    StreamListParameters,
    StreamParameters,
    parse_query_parameters,
)
from streamminer.web.responses import (
    TABLE_NAMES,
    FindingTables,
    create_itemset_history,
    describe_time_units,
    sort_alerts,
)
from streamminer.web.store_comparison import compare_stores
from streamminer.web.stream_cache import StreamCache
from streamminer.web.summary_cache import SummaryCache
from streamminer.windowing.calendar import resolve_intervals

TREND_SORT_KEYS = ("slope", "name", "utility", "baskets", "start")
ONSHELF_SORT_KEYS = ("share", "name", "utility", "baskets", "start", "periods")
STREAM_SORT_KEYS = ("stream", "clock", "utility", "open_baskets", "alerts", *TABLE_NAMES)
ALERT_SORT_KEYS = ("raised", "name", "net")
STORE_CHANGE_SORT_KEYS = ("change", "stream", "utility", "baskets")
_STREAM_FILTERS: dict[str, Callable[[JsonObject], bool]] = {
    "stores": lambda row: row["rollup"] is None,
    "rollups": lambda row: row["rollup"] is not None,
    "silent": lambda row: row["silent_since"] is not None,
}


def create_json_response(value: object, status_code: int = 200) -> Response:
    return Response(msgspec.json.encode(value), status_code, media_type="application/json")


def _handle_http_error(_: Request, error: Any) -> Response:
    response = create_json_response({"error": error.detail}, error.status_code)
    response.headers.update(error.headers or {})
    return response


def _handle_service_error(_: Request, error: Exception) -> Response:
    return create_json_response({"error": str(error)}, 503)


ERROR_HANDLERS: dict[Any, Any] = {
    HTTPException: _handle_http_error,
    StreamminerError: _handle_service_error,
}


class DashboardApi:
    """Serves requests for one stream from the `StreamCache`, and others from the `SummaryCache`."""

    def __init__(self, service: Service, summary_cache: SummaryCache) -> None:
        self._service, self._summary_cache = service, summary_cache
        self._stream_cache = StreamCache(service.state_reader, lambda: service.settings)

    def create_routes(self) -> list[Route]:
        state_reader = self._service.state_reader
        endpoints: list[tuple[str, type[QueryParameters], Callable[..., Any]]] = [
            ("overview", StreamParameters, self._get_overview),
            ("streams", StreamListParameters, self._list_streams),
            ("alerts", AlertParameters, self._list_alerts),
            ("itemset", ItemsetParameters, self._get_itemset),
            ("items", PageParameters, self._list_items),
            ("itemset/stores", StoreComparisonParameters, self._compare_stores),
            ("feed", QueryParameters, lambda _: get_feed_status(self._service)),
            ("silences", SilenceParameters, self._list_silences),
            ("dead-letters", DeadLetterParameters, partial(get_dead_letter_page, state_reader)),
        ]
        for name in TABLE_NAMES:
            endpoints += [
                (f"findings/{name}", FindingParameters, partial(self._list_findings, name)),
                (f"findings/{name}.csv", PageParameters, partial(self._export_csv, name)),
            ]
        return [self._create_route(*endpoint) for endpoint in endpoints]

    def _create_route(
        self, path: str, parameter_type: type[QueryParameters], handler: Callable[..., Any]
    ) -> Route:
        def handle_request(request: Request) -> Response:
            parameters = parse_query_parameters(request, parameter_type)
            if isinstance(parameters, StreamParameters) and parameters.stream is not None:
                known_streams = self._summary_cache.get_snapshot().summaries
                stream = find_stream_name(parameters.stream, known_streams)
                parameters = msgspec.structs.replace(parameters, stream=stream)
            result = handler(parameters)
            return result if isinstance(result, Response) else create_json_response(result)

        return Route(f"/api/{path}", handle_request)

    def _get_overview(self, parameters: StreamParameters) -> JsonObject:
        snapshot, stream = self._summary_cache.get_snapshot(), parameters.stream
        if stream is None and len(snapshot.summaries) == 1:
            [stream] = snapshot.summaries
        summary = self._stream_cache.read_summary(stream) if stream else None
        return create_overview(self._service, snapshot, summary)

    def _list_streams(self, parameters: StreamListParameters) -> JsonObject:
        snapshot = self._summary_cache.get_snapshot()
        entries = snapshot.stream_entries
        if parameters.stream is not None:
            streams = self._get_streams_below(parameters.stream)
            entries = [entry for entry in entries if entry.row["stream"] in streams]
        if parameters.only:
            entries = [entry for entry in entries if _STREAM_FILTERS[parameters.only](entry.row)]
        entries = _filter_and_sort(entries, parameters, STREAM_SORT_KEYS, is_presorted=True)
        page = create_page(entries, parameters.offset, parameters.limit)
        return page | {"behind": snapshot.is_stale}

    def _get_streams_below(self, stream: str) -> set[str]:
        summaries = self._summary_cache.get_snapshot().summaries
        below = select_streams(
            self._stream_cache.read_summary(stream), summaries, self._service.settings
        )
        return {summary.stream for summary in below}

    def _get_finding_tables(self, stream: str | None) -> tuple[FindingTables, bool]:
        """Return the tables of `stream`, or of all streams for None, and whether they are stale."""
        if stream is not None:
            return self._stream_cache.get_findings(stream)[1], False
        snapshot = self._summary_cache.get_snapshot()
        return snapshot.finding_tables, snapshot.is_stale

    def _list_alerts(self, parameters: AlertParameters) -> JsonObject:
        stream, group = parameters.stream, parameters.group
        finding_tables, is_stale = self._get_finding_tables(stream)
        entries = finding_tables.alerts + (finding_tables.continuing_losses if group else [])
        if stream and parameters.members and (streams := self._get_streams_below(stream)):
            all_tables, is_stale = self._get_finding_tables(None)
            others = all_tables.alerts + (all_tables.continuing_losses if group else [])
            entries = sort_alerts(entries + [e for e in others if e.row["stream"] in streams])
        if group not in (None, "silenced"):  # Filter first, as annotating is the costly step.
            entries = [entry for entry in entries if get_alert_group(entry.row) == group]
        elif group and not self._service.silences.list_silences():
            entries = []
        entries = self._annotate_alerts(entries, stream)
        entries = [entry for entry in entries if group in (None, entry.row["group"])]
        entries = _filter_and_sort(entries, parameters, ALERT_SORT_KEYS, is_presorted=True)
        visible_entries = entries if parameters.repeats else deduplicate_alerts(entries)
        page = _create_page_with_hidden_count(entries, visible_entries, parameters)
        return page | {"behind": is_stale}

    def _annotate_alerts(self, alerts: list[IndexedRow], stream: str | None) -> list[IndexedRow]:
        """Return `annotate_alerts`, with the current summary of `stream`."""
        service, summaries = self._service, self._summary_cache.get_snapshot().summaries
        if stream is not None:
            summaries = {**summaries, stream: self._stream_cache.read_summary(stream)}
        index = SilenceIndex(service.silences.list_silences(), service.categories.get_categories)

        @cache
        def describe_bin(rollup: str | None, *, has_integer_times: bool) -> JsonObject:
            settings = service.settings
            rollups = (settings.apply_rollup(r) for r in settings.rollups if r.name == rollup)
            intervals = resolve_intervals(
                next(rollups, settings), has_integer_times=has_integer_times
            )
            return {"bin": describe_time_units(*intervals)["bin"]}

        def get_units(summary: StreamSummary) -> JsonObject:
            units = describe_bin(summary.rollup, has_integer_times=isinstance(summary.clock, int))
            return units | {"measure": summary.measure, "currency": summary.currency}

        return annotate_alerts(alerts, summaries, get_units, index.find_silence_ids)

    def _list_silences(self, parameters: SilenceParameters) -> JsonObject:
        silences, offset = (
            self._service.silences.list_silences(parameters.expired),
            parameters.offset,
        )
        rows = silences[offset : offset + parameters.limit]
        return {"total": len(silences), "offset": offset, "rows": rows}

    def _query_table(
        self, parameters: PageParameters, table_name: str
    ) -> tuple[list[IndexedRow], JsonObject]:
        finding_tables, is_stale = self._get_finding_tables(parameters.stream)
        entries = finding_tables.tables[table_name]
        sort_keys = ONSHELF_SORT_KEYS if table_name == "onshelf" else TREND_SORT_KEYS
        is_truncated = len(entries) < finding_tables.total_counts[table_name]
        summaries: Iterable[StreamSummary] = (
            self._summary_cache.get_snapshot().summaries.values()
            if parameters.stream is None
            else [self._stream_cache.read_summary(parameters.stream)]
        )
        search = "onshelf" if table_name == "onshelf" else "trend"
        raised_count = sum(search in summary.raised_searches for summary in summaries)
        flags = {
            "partial": is_truncated or raised_count > 0,
            "truncated": is_truncated,
            "raised": raised_count,
            "behind": is_stale,
        }
        return _filter_and_sort(entries, parameters, sort_keys), flags

    def _list_findings(self, table_name: str, parameters: FindingParameters) -> JsonObject:
        entries, flags = self._query_table(parameters, table_name)
        visible_entries = (
            entries if parameters.repeats else [entry for entry in entries if not entry.is_repeat]
        )
        return _create_page_with_hidden_count(entries, visible_entries, parameters) | flags

    def _export_csv(self, table_name: str, parameters: PageParameters) -> Response:
        """Return all matching rows. The byte order mark makes a spreadsheet read them as UTF-8."""
        entries, flags = self._query_table(parameters, table_name)
        if flags["behind"] and not entries:
            raise HTTPException(503, "The streams are still being read.", {"Retry-After": "2"})
        text = format_csv((entry.row for entry in entries), excluded_column="by_period")
        file_name = f"{table_name}-strongest.csv" if flags["partial"] else f"{table_name}.csv"
        headers = {"Content-Disposition": f'attachment; filename="{file_name}"'}
        return Response(text.encode("utf-8-sig"), headers=headers, media_type="text/csv")

    def _get_itemset(self, parameters: ItemsetParameters) -> JsonObject:
        stream = self._resolve_stream(parameters)
        items = sorted({item.strip() for item in parameters.item})
        findings, finding_tables = self._stream_cache.get_findings(stream)
        bin_snapshot = self._stream_cache.get_bins(stream).bin_snapshot
        history, codes = bin_snapshot.query_itemset(items), bin_snapshot.items.get_codes(items)
        alerts = finding_tables.alerts + finding_tables.continuing_losses
        alert_rows = [entry.row for entry in self._annotate_alerts(alerts, stream)]
        own_alerts = [row for row in alert_rows if row["items"] == items]
        return {
            "stream": stream,
            "items": items,
            "names": [part.name for part in history.parts],
            "unknown": [item for item, code in zip(items, codes.tolist(), strict=True) if code < 0],
            "trends": _select_trends(finding_tables, items),
            "onshelf": _select_rows(finding_tables.tables["onshelf"], items),
            "alerts": [row for row in own_alerts if not row["continuing"]],
            "continuing": [row for row in own_alerts if row["continuing"]],
            "mentions": [
                row for row in alert_rows if any(c["items"] == items for c in row["companions"])
            ],
            "why": findings.explain_itemset(items),
            "history": create_itemset_history(history, self._get_window_size(stream)),
        }

    def _compare_stores(self, parameters: StoreComparisonParameters) -> JsonObject:
        stream = self._resolve_stream(parameters)
        items = sorted({item.strip() for item in parameters.item})
        if (rollup := self._stream_cache.get_bins(stream).rollup) is None:
            raise HTTPException(400, f"stream is {stream!r}, which is a store and not a rollup.")
        tables = self._stream_cache.get_findings(stream)[1]
        alerts = _select_rows(tables.alerts + tables.continuing_losses, items)
        onsets = [alert["evidence"]["since"] for alert in alerts if "since" in alert["evidence"]]
        onsets += [trend["start"] for trend in _select_trends(tables, items)]
        entries, time_range = compare_stores(
            rollup, items, next(iter(onsets), None), self._get_window_size(stream)
        )
        entries = _filter_and_sort(entries, parameters, STORE_CHANGE_SORT_KEYS)
        return create_page(entries, parameters.offset, parameters.limit) | time_range

    def _get_window_size(self, stream: str) -> int:
        return self._service.settings.get_stream_settings(stream).trend.window

    def _list_items(self, parameters: PageParameters) -> JsonObject:
        items = self._stream_cache.get_bins(self._resolve_stream(parameters)).item_entries
        entries = _filter_and_sort(items, parameters, ("name",), is_presorted=True)
        return create_page(entries, parameters.offset, parameters.limit)

    def _resolve_stream(self, parameters: StreamParameters) -> str:
        """Return `parameters.stream`, which is optional if there is only one stream."""
        if parameters.stream is not None:
            return parameters.stream
        streams = self._service.state_reader.list_streams()
        if len(streams) != 1:
            raise HTTPException(400, "The parameter stream is required: add ?stream=NAME.")
        return streams[0]


def _select_rows(entries: list[IndexedRow], items: list[str]) -> list[JsonObject]:
    return [entry.row for entry in entries if entry.row["items"] == items]


def _select_trends(finding_tables: FindingTables, items: list[str]) -> list[JsonObject]:
    return _select_rows(finding_tables.tables["rising"] + finding_tables.tables["falling"], items)


def _filter_and_sort(
    entries: list[IndexedRow],
    parameters: PageParameters,
    sort_keys: Sequence[str],
    *,
    is_presorted: bool = False,
) -> list[IndexedRow]:
    """Return the `entries` that match `parameters.q`, sorted. The default key is `sort_keys[0]`."""
    if parameters.sort not in (None, *sort_keys):
        raise HTTPException(400, f"sort is {parameters.sort!r}; use one of {', '.join(sort_keys)}.")
    matches = filter_entries(entries, parameters.q)
    if is_presorted and not parameters.sort and not parameters.order:
        return matches
    return sort_entries(matches, parameters.sort or sort_keys[0], parameters.order)


def _create_page_with_hidden_count(
    entries: list[IndexedRow], visible_entries: list[IndexedRow], parameters: PageParameters
) -> JsonObject:
    page = create_page(visible_entries, parameters.offset, parameters.limit)
    return page | {"hidden": len(entries) - len(visible_entries)}
