"""An in-memory summary of all streams, so that no request has to read every stream's state."""

import logging
import threading
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Self

from streamminer.engine import snapshot_reader
from streamminer.model.errors import StreamminerError, Unavailable
from streamminer.model.settings import Settings
from streamminer.runtime.queries import StateReader
from streamminer.web.pagination import IndexedRow, JsonObject, fold_text, sort_entries
from streamminer.web.responses import (
    MAX_TABLE_ROWS,
    TABLE_NAMES,
    FindingTables,
    create_finding_tables,
    create_stream_row,
    sort_alerts,
)

CPU_SHARE = 0.01
CPU_BURST_SECONDS = 0.25
"""A token bucket of CPU time throttles refreshes, with this capacity and rate `CPU_SHARE`."""
IDLE_CPU_SHARE = 0.15
"""Throttling ends while the process uses less than this share of a core."""
REFRESH_INTERVAL_SECONDS = 1.0
REFRESH_TIMEOUT_SECONDS = 0.08
STALE_AFTER_SECONDS = 5.0
"""A response from a snapshot that is older than this has `"behind": true`."""
STREAMS_PER_QUERY = 50

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class SummarySnapshot:
    """All streams at one time. It is immutable, so requests share it without a lock."""

    read_at: float = float("-inf")
    version: int = 0
    """Changes whenever the findings of any stream change."""
    stockout_version: int = 0
    """Changes whenever the loss of an open stock-out may have."""
    summaries: Mapping[str, snapshot_reader.StreamSummary] = field(default_factory=dict)
    stream_entries: list[IndexedRow] = field(default_factory=list)
    finding_tables: FindingTables = field(default_factory=FindingTables)

    @property
    def is_stale(self) -> bool:
        return time.monotonic() - self.read_at > STALE_AFTER_SECONDS


class SummaryCache:
    """Reads the changed blobs on demand, on one background thread.

    That thread's throttled CPU time is the whole cost of the all-stream views, however many
    dashboards are open.
    """

    def __init__(self, state_reader: StateReader, settings: Settings) -> None:
        self._state_reader, self._settings = state_reader, settings
        self._snapshot = SummarySnapshot()
        self._error_message: str | None = None
        self._blob_versions: dict[str, dict[str, int]] = {"head": {}, "findings": {}}
        self._summaries: dict[str, snapshot_reader.StreamSummary] = {}
        self._finding_tables: dict[str, FindingTables] = {}
        self._needs_merge, self._stockout_version = False, 0
        self._refresh_requested, self._stop_requested = threading.Event(), threading.Event()
        self._refresh_done = threading.Condition()
        self._thread = threading.Thread(
            target=self._run_refresh_loop, name="summary-cache", daemon=True
        )

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop_requested.set()
        self._refresh_requested.set()
        self._thread.join(1)

    def get_snapshot(self) -> SummarySnapshot:
        """Return the latest snapshot.

        If it is older than `REFRESH_INTERVAL_SECONDS`, request a refresh, and wait for at most
        `REFRESH_TIMEOUT_SECONDS`. Raise `Unavailable` if the last refresh failed.
        """
        with self._refresh_done:
            if (
                time.monotonic() - self._snapshot.read_at > REFRESH_INTERVAL_SECONDS
                and not self._refresh_requested.is_set()
            ):
                self._refresh_requested.set()
                self._refresh_done.wait(REFRESH_TIMEOUT_SECONDS)
            if self._error_message:
                raise Unavailable(self._error_message)
            return self._snapshot

    def _run_refresh_loop(self) -> None:
        cpu_budget, last_refill = CPU_BURST_SECONDS, time.monotonic()
        while self._refresh_requested.wait() and not self._stop_requested.is_set():
            start_cpu_time, error_message = time.thread_time(), None
            try:
                self._snapshot = self._read_snapshot()
            except StreamminerError as error:
                error_message = str(error)
            except Exception:
                log.exception("The dashboard cannot read the state.")
                error_message = "The state cannot be read. See the service's log."
            with self._refresh_done:
                self._error_message = error_message
                self._refresh_done.notify_all()
            now = time.monotonic()
            cpu_budget = min(CPU_BURST_SECONDS, cpu_budget + (now - last_refill) * CPU_SHARE)
            cpu_budget, last_refill = cpu_budget - (time.thread_time() - start_cpu_time), now
            if cpu_budget < 0 or error_message:
                self._throttle_refresh(-cpu_budget / CPU_SHARE)
                cpu_budget, last_refill = 0.0, time.monotonic()
            self._refresh_requested.clear()
            if self._stop_requested.is_set():
                return

    def _throttle_refresh(self, seconds: float) -> None:
        """Sleep for `seconds`, or until the process is idle."""
        deadline, cpu_time = time.monotonic() + seconds, time.process_time()
        while (
            not self._stop_requested.wait(REFRESH_INTERVAL_SECONDS) and time.monotonic() < deadline
        ):
            previous_cpu_time, cpu_time = cpu_time, time.process_time()
            if cpu_time - previous_cpu_time < IDLE_CPU_SHARE * REFRESH_INTERVAL_SECONDS:
                return

    def _read_snapshot(self) -> SummarySnapshot:
        for stream, blob in self._iterate_changed_blobs("head"):
            self._summaries[stream] = summary = snapshot_reader.read_summary(blob, self._settings)
            self._stockout_version += bool(summary.stockout_progress)
        self._summaries = {name: self._summaries[name] for name in self._blob_versions["head"]}
        rows_per_stream = max(MAX_TABLE_ROWS // max(len(self._summaries), 1), 1)
        for stream, blob in self._iterate_changed_blobs("findings"):
            findings = snapshot_reader.read_open_findings(blob, self._settings)
            self._finding_tables[stream] = create_finding_tables(findings, rows_per_stream)
            self._needs_merge = True
        tables_by_stream = {
            name: self._finding_tables.get(name, FindingTables()) for name in self._summaries
        }
        rows = [
            create_stream_row(self._summaries[name], tables_by_stream[name])
            for name in tables_by_stream
        ]
        stream_entries = sort_entries(
            (IndexedRow(row, _get_search_text(row)) for row in rows), "stream"
        )
        snapshot = replace(
            self._snapshot, summaries=dict(self._summaries), stream_entries=stream_entries
        )
        if self._needs_merge or len(stream_entries) != len(self._snapshot.stream_entries):
            merged_tables = _merge_finding_tables(
                [tables_by_stream[entry.row["stream"]] for entry in stream_entries], rows_per_stream
            )
            snapshot = replace(
                snapshot, finding_tables=merged_tables, version=time.time_ns() // 1000
            )
            self._needs_merge = False
        return replace(snapshot, read_at=time.monotonic(), stockout_version=self._stockout_version)

    def _iterate_changed_blobs(self, blob_name: str) -> Iterator[tuple[str, bytes]]:
        """Yield (stream, blob) for each changed blob called `blob_name`.

        A version is recorded only when the caller resumes, so a failed decode is retried.
        """
        cached_versions = self._blob_versions[blob_name]
        versions = self._state_reader.read_blob_versions(blob_name)
        for stream in cached_versions.keys() - versions.keys():
            del cached_versions[stream]
        changed_streams = [
            stream for stream, version in versions.items() if cached_versions.get(stream) != version
        ]
        for start in range(0, len(changed_streams), STREAMS_PER_QUERY):
            if self._stop_requested.is_set():
                return
            streams = changed_streams[start : start + STREAMS_PER_QUERY]
            for stream, blob in self._state_reader.read_blob_by_stream(blob_name, streams).items():
                yield stream, blob
                cached_versions[stream] = versions[stream]


def _get_search_text(stream_row: JsonObject) -> str:
    return fold_text(" ".join(dict.fromkeys([stream_row["name"], stream_row["stream"]])))


def _merge_finding_tables(
    stream_tables: list[FindingTables], rows_per_stream: int
) -> FindingTables:
    merged = FindingTables(
        alerts=sort_alerts(alert for source in stream_tables for alert in source.alerts),
        continuing_losses=[loss for source in stream_tables for loss in source.continuing_losses],
    )
    for source in stream_tables:
        for table_name in TABLE_NAMES:
            merged.tables[table_name] += source.tables[table_name][:rows_per_stream]
            merged.total_counts[table_name] += source.total_counts[table_name]
    return merged
