"""Mine or replay sales that have been read, for both the `mine` command and the Python API."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime
from functools import partial
from numbers import Integral
from statistics import fmean
from typing import Any

from streamminer.api.diagnostics import describe_open_bin, describe_sparse_periods
from streamminer.api.input_summary import InputSummary
from streamminer.api.inputs import check_boolean
from streamminer.api.keyboard_interrupt import run_cancellable
from streamminer.api.results import AlertResults, FindingResults
from streamminer.batch.mining import MinerKind, MiningResult, mine_files
from streamminer.engine import ProcessingTime, ReplayListener
from streamminer.engine.itemset_query import BinSnapshot
from streamminer.engine.rollups.thin_stores import describe_thin_stores
from streamminer.mining.cancellation import CancellationToken
from streamminer.model.batch import TICK, Rejection
from streamminer.model.errors import InputError, SettingsError
from streamminer.model.read_result import ReadResult
from streamminer.model.settings import Settings
from streamminer.output.ranking import select_score_column
from streamminer.windowing.cancellations import describe_unmatched
from streamminer_connectors.sources.files import load_retail_calendar, load_rollup_tables
lazy from streamminer.batch.bin_archive import BinArchive
lazy from streamminer.batch.distributed import connect_workers
lazy from streamminer.engine import BinCloseResult, Engine, replay_files

type ProgressCallback = Callable[[float, int], None]
"""Called with the work done and the total work."""


def run_mining(
    kind: MinerKind,
    read_results: Sequence[ReadResult],
    settings: Settings,
    summary: InputSummary,
    *,
    flush: bool = False,
    top: int | None = None,
    workers: str | None = None,
    progress: ProgressCallback | None = None,
) -> FindingResults:
    """Return the trends or the on-shelf itemsets, and add rejections and remarks to `summary`."""
    _check_options(top, flush, workers)
    if kind == "trends":
        check_has_times(read_results)
    now = _get_processing_time()
    mine = partial(
        mine_files,
        kind,
        read_results,
        settings,
        now,
        flush=flush,
        top=top,
        progress=progress,
        tables=load_rollup_tables(settings),
    )

    def run_search(token: CancellationToken) -> MiningResult:
        if workers is None:
            return mine(cancellation_token=token)
        with connect_workers(workers, token) as job_runner:
            return mine(cancellation_token=token, job_runner=job_runner)

    result = run_cancellable(run_search)
    calendars = {finding_set.stream: finding_set.calendar for finding_set in result.finding_sets}
    summary.remarks += result.notes
    snapshots = [finding_set.bin_snapshot for finding_set in result.finding_sets]
    summary.remarks += _describe_thin_stores(filter(None, snapshots), settings)
    if kind == "onshelf":
        summary.remarks += describe_sparse_periods(result.finding_sets, settings)
    elif not flush:
        summary.remarks += describe_open_bin(read_results, calendars.get, now.wall_time_us)
    for input_name, rejection in result.rejections:
        summary.add_rejections(input_name, [rejection])
    zones = {name: getattr(calendar.zone, "key", None) for name, calendar in calendars.items()}
    score = select_score_column(kind, settings, top)
    has_integer_times = _has_integer_times(read_results)
    return FindingResults(kind, settings, summary, zones, has_integer_times, result, score)


def replay_alerts(
    read_results: Sequence[ReadResult],
    settings: Settings,
    summary: InputSummary,
    *,
    flush: bool = False,
    top: int | None = None,
    progress: ProgressCallback | None = None,
) -> AlertResults:
    """Return the alerts that the service would have raised, or the newest `top` of them."""
    _check_options(top, flush)
    check_has_times(read_results)
    alerts_by_key: dict[str, dict[str, Any]] = {}

    def run_replay(token: CancellationToken) -> tuple[Engine, BinArchive]:
        engine = Engine(
            settings,
            cancellation_token=token,
            retail_calendar=load_retail_calendar(settings),
            rollup_tables=load_rollup_tables(settings),
        )
        archive = BinArchive(engine)
        for result in replay_sales(engine, read_results, summary, flush=flush, progress=progress):
            bin_end = None
            if result.events and result.events[-1].kind == "window.closed":
                archive.add_newest_bin(result.stream)
                bin_end = result.events[-1].data["end"]
            _update_alerts(alerts_by_key, result, bin_end)
        return engine, archive

    engine, archive = run_cancellable(run_replay)
    snapshots = archive.get_snapshots()
    if unmatched := engine.take_unmatched_cancellations():
        summary.remarks.append(describe_unmatched(len(unmatched)))
    if not flush:
        calendars = {stream: snapshot.calendar for stream, snapshot in snapshots.items()}
        wall_time_us = _get_processing_time().wall_time_us
        summary.remarks += describe_open_bin(read_results, calendars.get, wall_time_us)
    summary.remarks += _describe_thin_stores(snapshots.values(), settings)
    zones = {
        stream: getattr(snapshot.calendar.zone, "key", None)
        for stream, snapshot in snapshots.items()
        if snapshot.bins
    }
    alerts = sorted(alerts_by_key.values(), key=_get_sort_key)[-(top or 0) :]
    currencies = {stream: engine.get_currency(stream) for stream in snapshots}
    return AlertResults(
        "alerts",
        settings,
        summary,
        zones,
        _has_integer_times(read_results),
        alerts,
        snapshots,
        currencies,
    )


def replay_sales(
    engine: Engine,
    read_results: Sequence[ReadResult],
    summary: InputSummary | None,
    *,
    flush: bool = False,
    progress: ProgressCallback | None = None,
) -> Iterator[BinCloseResult]:
    """Run `replay_files`, adding the rejected rows to `summary` unless that is None."""
    return replay_files(
        engine,
        read_results,
        _SummaryListener(summary, progress),
        _get_processing_time,
        flush=flush,
    )


def check_has_times(read_results: Sequence[ReadResult]) -> None:
    """Raise `InputError` for an SPMF file that has no times."""
    for read_result in read_results:
        if read_result.batch.measure == "utility" and "time" not in read_result.fields:
            raise InputError(
                f"{read_result.name} has no times, so nothing in it can rise or fall. "
                "Add :time to each line, or mine its on-shelf itemsets."
            )


class _SummaryListener(ReplayListener):
    def __init__(self, summary: InputSummary | None, progress: ProgressCallback | None) -> None:
        self._summary, self._progress = summary, progress

    def on_progress(self, processed_count: int, total_count: int) -> None:
        if self._progress:
            self._progress(processed_count, total_count)

    def on_rows_rejected(self, read_result: ReadResult, rejections: Sequence[Rejection]) -> None:
        if self._summary:
            self._summary.add_rejections(read_result.name, rejections)


def _describe_thin_stores(snapshots: Iterable[BinSnapshot], settings: Settings) -> list[str]:
    basket_counts = [
        fmean(tulist.basket_count for tulist in snapshot.bins)
        for snapshot in snapshots
        if snapshot.bins and not snapshot.calendar.has_integer_times
    ]
    return [remark] if (remark := describe_thin_stores(basket_counts, settings)) else []


def _update_alerts(
    alerts_by_key: dict[str, dict[str, Any]], result: BinCloseResult, bin_end: str | int | None
) -> None:
    """Apply the alert events of `result`. `bin_end` is None if it closed only a period."""
    for event in result.events:
        data = event.data
        if event.kind == "alert.raised":
            alerts_by_key[data["key"]] = data | {"resolved": None, "outcome": None}
        elif event.kind == "alert.resolved":
            resolved = data["end"] if bin_end is None else bin_end
            alerts_by_key[data["key"]] |= {"resolved": resolved, "outcome": data["outcome"]}


def _get_sort_key(alert: dict[str, Any]) -> tuple[float, str]:
    raised = alert["raised"]
    timestamp = raised if isinstance(raised, int) else datetime.fromisoformat(raised).timestamp()
    return timestamp, alert["stream"]


def _get_processing_time() -> ProcessingTime:
    return ProcessingTime.from_timestamp(time.time())


def _has_integer_times(read_results: Sequence[ReadResult]) -> bool:
    return any(len(result.batch) and result.batch.zone[0] == TICK for result in read_results)


def _check_options(top: Any, flush: object, workers: object = None) -> None:
    if top is not None and (isinstance(top, bool) or not isinstance(top, Integral) or top < 1):
        raise SettingsError(f"top is {top!r}; it must be a whole number, and at least 1.")
    check_boolean("flush", flush)
    if not isinstance(workers, str | None):
        raise SettingsError('workers must be the address of a scheduler, as "tcp://HOST:8786".')
