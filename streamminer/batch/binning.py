"""Bin whole files in one pass. With all the sales known, no watermark is needed."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from streamminer.engine.aggregation import aggregate_baskets, create_empty_tulist
from streamminer.engine.closed_bins import find_next_empty_bin
from streamminer.engine.item_dictionary import ItemDictionary
from streamminer.engine.itemset_query import BinSnapshot
from streamminer.engine.missing_sales import find_partial_bins
from streamminer.engine.rollups.definition import (
    check_absolute_utility,
    check_line_count,
    check_rollup_settings,
    create_metadata,
    describe_invalid_member,
)
from streamminer.engine.rollups.pooling import convert_times, pool_entries
from streamminer.engine.rollups.records import MemberIndex
from streamminer.engine.stream_metadata import StreamMetadata
from streamminer.engine.validation import check_file, update_metadata_from_file
from streamminer.mining.partial_bins import ALL_COMPLETE
from streamminer.mining.tulist import TUList
from streamminer.model import limits
from streamminer.model.batch import Rejection
from streamminer.model.errors import InputError, SettingsError
from streamminer.model.read_result import ReadResult
from streamminer.model.rollup_tables import NO_TABLES, RollupTables
from streamminer.model.settings import Settings
from streamminer.model.settings.rollups import RollupSettings
from streamminer.windowing.calendar import BinAssigner
from streamminer.windowing.cancellations import (
    CancellationLog,
    CancellationRecords,
    extract_file_cancellations,
)
from streamminer.windowing.deduplication import group_into_baskets, to_whole_baskets
from streamminer.windowing.receipt_matching import deduplicate_file
from streamminer.windowing.receipts import KeyScheme, StoredChunk, get_key_scheme
from streamminer.windowing.sale_batch import MAX_TIME, SaleBatch, concat_sale_batches
from streamminer.windowing.watermark import ProcessingTime


class _StreamFile(NamedTuple):
    """One stream's accepted entries in one file."""

    name: str
    entries: SaleBatch
    scheme: KeyScheme
    cancellations: CancellationRecords


class BatchBinner:
    """Validates and deduplicates files as the engine does, and bins them stream by stream."""

    def __init__(
        self,
        read_results: Sequence[ReadResult],
        settings: Settings,
        now: ProcessingTime,
        tables: RollupTables = NO_TABLES,
    ) -> None:
        check_rollup_settings(settings)
        self.settings, self._tables = settings, tables
        self.metadata_by_stream: dict[str, StreamMetadata] = {}
        self.rejections: list[tuple[str, Rejection]] = []
        self._files: dict[str, list[_StreamFile]] = {}
        self.unmatched_count = 0
        """Cancellations that match no sale, in the streams that `iterate_snapshots` has reached."""
        for read_result in read_results:
            try:
                self._add_file(read_result, now)
            except (InputError, SettingsError) as error:
                raise type(error)(f"{read_result.name}, {error}.") from None

    def iterate_snapshots(self, *, flush: bool) -> Iterator[tuple[str, BinSnapshot]]:
        """Yield the closed bins of each store and then each rollup, once.

        Unless `flush`, a stream's last bin stays open (rule 8).
        """
        settings, baskets_by_store = self.settings, {}
        for stream in sorted(self._files):
            metadata = self.metadata_by_stream[stream]
            entries = self._merge_files(metadata, self._files.pop(stream))
            if (snapshot := _create_snapshot(metadata, entries, settings, flush=flush)) is not None:
                if settings.rollups:
                    baskets_by_store[stream] = to_whole_baskets(entries)
                yield stream, snapshot
        for rollup in settings.rollups:
            for stream, stores in self._tables.group_stores(rollup, [*baskets_by_store]).items():
                entries = self._pool_stores(
                    stream, rollup, {s: baskets_by_store[s] for s in stores}
                )
                metadata, stream_settings = (
                    self.metadata_by_stream[stream],
                    settings.apply_rollup(rollup),
                )
                if snapshot := _create_snapshot(metadata, entries, stream_settings, flush=flush):
                    yield stream, snapshot

    def _pool_stores(
        self, stream: str, rollup: RollupSettings, baskets_by_store: Mapping[str, SaleBatch]
    ) -> SaleBatch:
        """Add the metadata of the rollup `stream`, and return its stores' baskets in its zone."""
        settings = self.settings
        line_count = sum(len(baskets.label) for baskets in baskets_by_store.values())
        check_line_count(stream, line_count, baskets_by_store, settings.limits.rollup_lines)
        stores = {name: self.metadata_by_stream[name] for name in baskets_by_store}
        profiles = {
            name: MemberIndex(store.zone, store.measure, store.amounts.currency)
            for name, store in stores.items()
        }
        metadata = create_metadata(stream, rollup, profiles, settings)
        check_absolute_utility(
            stream,
            sum(store.amounts.absolute_utility_bound for store in stores.values()),
            settings.apply_rollup(rollup),
        )
        self.metadata_by_stream[stream], parts = metadata, []
        for name, baskets in baskets_by_store.items():
            sales = baskets.take(np.flatnonzero(baskets.has_lines))
            source, target = (m.create_calendar(settings) for m in (stores[name], metadata))
            parts.append(sales._replace(time=convert_times(sales.time, source, target)))
        return pool_entries(parts, self._tables.get_item_lookup(rollup))

    def _add_file(self, read_result: ReadResult, now: ProcessingTime) -> None:
        batch = read_result.batch
        parts, rejections = check_file(
            batch, self.metadata_by_stream, read_result.zones, now, self.settings
        )
        for part in parts:
            if cause := describe_invalid_member(self.settings, part.metadata):
                raise InputError(f"line {batch.source_index[part.rows].min()}: {cause}")
            update_metadata_from_file(part)
            self.metadata_by_stream[part.metadata.stream] = part.metadata
            records = extract_file_cancellations(batch, part.rows, part.entries)
            file = _StreamFile(
                read_result.name, part.result.sales.entries, get_key_scheme(batch), records
            )
            self._files.setdefault(part.metadata.stream, []).append(file)
        self.rejections += [(read_result.name, rejection) for rejection in rejections]

    def _merge_files(self, metadata: StreamMetadata, files: list[_StreamFile]) -> SaleBatch:
        """Return the entries of `files`, matched with each other as the service matches them."""
        if len(files) == 1 and not len(files[0].cancellations):
            return files[0].entries
        calendar, cancellations = metadata.create_calendar(self.settings), CancellationLog()
        merged: list[tuple[int, int, SaleBatch]] = []

        def get_chunks(low: int, high: int) -> list[StoredChunk]:
            return [
                StoredChunk.from_entries(baskets)
                for min_time, max_time, baskets in merged
                if min_time <= high and max_time >= low
            ]

        for name, entries, scheme, records in files:
            if not entries.size:
                continue
            try:
                baskets = deduplicate_file(to_whole_baskets(entries), scheme, get_chunks, calendar)
            except InputError as error:
                raise InputError(f"{name}, {error}.") from None
            baskets = cancellations.apply_to_file(baskets, records, get_chunks, calendar)
            merged.append((int(baskets.time.min()), int(baskets.time.max()), baskets))
        self.unmatched_count += len(cancellations.take_unmatched(MAX_TIME))
        return concat_sale_batches([baskets for _, _, baskets in merged] or [files[0].entries])


def _create_snapshot(
    metadata: StreamMetadata, entries: SaleBatch, settings: Settings, *, flush: bool
) -> BinSnapshot | None:
    """Return the closed bins of `entries`, or None if they have no basket."""
    baskets, items = group_into_baskets(entries), ItemDictionary(share_texts=False)
    if not len(baskets.time):
        return None
    if metadata.tick_origin is not None:
        metadata.tick_origin = baskets.time.item(0)
    calendar = metadata.create_calendar(settings)
    aggregated, _ = aggregate_baskets(entries, baskets, items, 0)
    bins = list(aggregated.split_into_tulists(baskets, calendar.bins))
    if bins and not flush and bins[-1].end > baskets.time[-1] + calendar.has_integer_times:
        bins.pop()
    if settings.time.closed_bins == "keep":
        bins = _insert_empty_bins(bins, calendar.bins, settings.trend.window)
    partial_bins, trend = ALL_COMPLETE, settings.trend
    if trend.enabled and (trend.is_automatic or settings.trend_filter == "significant"):
        partial_bins = find_partial_bins(bins, baskets.time[aggregated.basket_indices], calendar)
    return BinSnapshot(bins, items, calendar, partial_bins)


def _insert_empty_bins(bins: list[TUList], assigner: BinAssigner, window_size: int) -> list[TUList]:
    filled: list[TUList] = []
    for tulist in bins:
        while (
            empty_start := find_next_empty_bin(filled, tulist.start, assigner, window_size)
        ) is not None:
            filled.append(create_empty_tulist(*assigner.get_bounds(empty_start)))
            if len(filled) > limits.MAX_OPEN_BINS:
                raise SettingsError(
                    f"Bins of {assigner.interval} produce more than "
                    f"{limits.MAX_OPEN_BINS:,} bins, the limit. Choose a longer bin or period."
                )
        filled.append(tulist)
    return filled
