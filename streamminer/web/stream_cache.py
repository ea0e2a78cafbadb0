"""Cached reads of a single stream's current state."""

import threading
import time
from collections.abc import Callable
from functools import cached_property, lru_cache

from starlette.exceptions import HTTPException

from streamminer.engine import snapshot_reader
from streamminer.engine.itemset_query import BinSnapshot
from streamminer.engine.rollups.reader import RollupSnapshot
from streamminer.model.settings import Settings
from streamminer.runtime.queries import StateReader
from streamminer.runtime.rollup_queries import read_rollup
from streamminer.web.pagination import IndexedRow, fold_text, sort_entries
from streamminer.web.responses import MAX_TABLE_ROWS, FindingTables, create_finding_tables

RETAINED_BINS_TTL_SECONDS = 30
"""A late sale closes no bin, so it appears in a lookup only when the cache entry expires."""


class CachedBins:
    """A stream's retained bins, and a search index of their items."""

    def __init__(self, bin_snapshot: BinSnapshot, rollup: RollupSnapshot | None = None) -> None:
        self.bin_snapshot, self.rollup = bin_snapshot, rollup

    @cached_property
    def item_entries(self) -> list[IndexedRow]:
        items = self.bin_snapshot.items
        pairs = zip(items.texts.tolist(), items.names.tolist(), strict=True)
        rows = [{"item": item, "name": name or item} for item, name in pairs if item]
        return sort_entries(
            (IndexedRow(row, fold_text(f"{row['name']} {row['item']}")) for row in rows), "name"
        )


class StreamCache:
    """LRU caches of the decoded findings and bins of recently requested streams."""

    def __init__(self, state_reader: StateReader, get_settings: Callable[[], Settings]) -> None:
        self._state_reader, self._get_settings = state_reader, get_settings
        self._decode_findings_cached = lru_cache(16)(self._decode_findings)
        self._read_bins_cached = lru_cache(4)(self._read_bins)
        self._bins_lock = threading.Lock()

    def read_summary(self, stream: str) -> snapshot_reader.StreamSummary:
        return snapshot_reader.read_summary(self._read_blob("head", stream), self._get_settings())

    def get_findings(self, stream: str) -> tuple[snapshot_reader.OpenFindings, FindingTables]:
        return self._decode_findings_cached(self._read_blob("findings", stream))

    def get_bins(self, stream: str) -> CachedBins:
        cache_key = self.read_summary(stream).closed, time.monotonic() // RETAINED_BINS_TTL_SECONDS
        with self._bins_lock:
            return self._read_bins_cached(stream, cache_key)

    def _read_blob(self, blob_name: str, stream: str) -> bytes:
        blob = self._state_reader.read_blob_by_stream(blob_name, [stream]).get(stream)
        if blob is None:
            raise HTTPException(404, f"There is no stream called {stream!r}.")
        return blob

    def _decode_findings(self, blob: bytes) -> tuple[snapshot_reader.OpenFindings, FindingTables]:
        findings = snapshot_reader.read_open_findings(blob, self._get_settings())
        return findings, create_finding_tables(findings, MAX_TABLE_ROWS)

    def _read_bins(self, stream: str, _cache_key: object) -> CachedBins:
        if self.read_summary(stream).rollup:
            rollup = read_rollup(self._state_reader, stream, self._get_settings())
            return CachedBins(rollup.bin_snapshot, rollup)
        blobs = self._state_reader.read_stream_blobs(stream)
        return CachedBins(snapshot_reader.read_bin_snapshot(blobs, self._get_settings()))
