"""Convert a `StreamProcessor` to and from the blobs of a checkpoint. `blob_codec` lists them."""

from collections.abc import Callable, Iterator, Mapping

import numpy as np

from streamminer.engine.analyzers import create_analyzers
from streamminer.engine.blob_codec import (
    StoredArray,
    StoredFindings,
    StoredTable,
    decode_blob,
    decode_entries,
    encode_blob,
    encode_entries,
)
from streamminer.engine.closed_bins import ClosedBinStore
from streamminer.engine.item_dictionary import ItemDictionary
from streamminer.engine.stream import StreamProcessor
from streamminer.engine.stream_metadata import PendingWork, StreamMetadata
from streamminer.mining.cancellation import CancellationToken
from streamminer.mining.result_tables import OnshelfTable, RecentTrendTable, TrendTable
from streamminer.model.errors import SettingsError, StateError
from streamminer.model.settings import Settings
from streamminer.windowing.calendar import resolve_zone
from streamminer.windowing.cancellations import CancellationLog
from streamminer.windowing.sale_batch import ItemLabels, SaleBatch
from streamminer.windowing.traffic_profile import TrafficProfile
from streamminer.windowing.watermark import MIN_TIME


def take_changed_blobs(stream: StreamProcessor) -> Iterator[tuple[str, bytes | None]]:
    """Yield the name and data of each blob changed since the last call. None deletes a blob."""
    if not stream.is_metadata_changed:
        return
    closed_bins = stream.closed_bins
    stream.metadata.pending_work = describe_pending_work(stream)
    yield "head", stream.metadata.to_blob()
    for name, entries in stream.open_bins.take_changes().items():
        yield name, None if entries is None else encode_entries(entries)
    for start in sorted(closed_bins.changed_starts):
        data = None
        if start in closed_bins.by_start:
            data = encode_entries(closed_bins.get_entries(start), is_aggregated=True)
        yield f"bin/{start}", data
    yield from stream.omitted_lines.take_changes()
    yield from stream.stockouts.detector.take_changes()
    if stream.sample.is_changed:
        yield "sample", stream.sample.to_blob()
    if stream.cancellations.is_changed:
        records = stream.cancellations.records
        yield "cancellations", encode_blob(records.tobytes()) if len(records) else None
    if stream.are_findings_changed:
        yield "findings", _encode_findings(stream)
    closed_bins.changed_starts.clear()
    stream.sample.is_changed = stream.cancellations.is_changed = False
    stream.is_metadata_changed = stream.are_findings_changed = False


def describe_pending_work(
    stream: StreamProcessor, *, needs_silence_time: bool = False
) -> PendingWork:
    detector, calendar, sample_times = stream.stockouts.detector, stream.closed_bins.calendar, None
    if (buffer := stream.sample.buffer) is not None:
        times = buffer.entries.time[buffer.entries.has_lines]
        sample_times = int(times.min()), int(times.max())
    return PendingWork(
        detector.next_check_time,
        max(detector.get_watermarks().values(), default=MIN_TIME),
        detector.slot_length,
        stream.idle_detector.get_silence_time(calendar, may_compute=needs_silence_time),
        sample_times,
        bool(stream.open_bins.inbox or len(stream.cancellations.records)),
    )


def restore_processor[Processor: StreamProcessor](
    processor_type: type[Processor],
    metadata: StreamMetadata,
    blobs: Mapping[str, bytes],
    settings: Settings,
    cancellation_token: CancellationToken,
    load_entries: Callable[[str], SaleBatch],
) -> Processor:
    """Return the stream of `metadata`, whose other `blobs` are given."""
    findings = decode_blob(_require_blob(blobs, "findings"), StoredFindings)
    stream = processor_type(settings, metadata, cancellation_token, load_entries)
    closed_bins = stream.closed_bins
    restore_closed_bins(closed_bins, blobs, metadata, settings)
    for name in _list_numbered_blobs(blobs, "inbox") + _list_numbered_blobs(blobs, "open"):
        stream.open_bins.restore_chunk(name, decode_entries(blobs[name]))
    stream.analyzers = create_analyzers(
        settings,
        closed_bins.calendar,
        cancellation_token,
        _restore_table(findings.trends, TrendTable, closed_bins.items),
        _restore_table(findings.onshelf, OnshelfTable, closed_bins.items),
        findings.alerts,
    )
    if findings.ended_trends:
        ended_trends = _restore_table(findings.ended_trends, RecentTrendTable, closed_bins.items)
        stream.analyzers.trends.miner.ended_trends = ended_trends
    stream.analyzers.onshelf.period_utilities = findings.onshelf_series.to_array()
    last_day, slot_counts = findings.traffic_profile
    stream.idle_detector.traffic_profile = TrafficProfile(last_day, slot_counts.to_array())
    stream.omitted_lines.restore_blobs(blobs)
    stream.stockouts.detector.restore_blobs(blobs)
    if "sample" in blobs:
        stream.sample.restore_blob(blobs["sample"])
    if "cancellations" in blobs:
        stream.cancellations = CancellationLog(decode_blob(blobs["cancellations"], bytes))
    stream.extend_retention()
    stream.is_metadata_changed = stream.are_findings_changed = False
    return stream


def read_metadata(blobs: Mapping[str, bytes]) -> StreamMetadata:
    return StreamMetadata.from_blob(_require_blob(blobs, "head"))


def read_checked_metadata(blobs: Mapping[str, bytes], settings: Settings) -> StreamMetadata:
    """Return the stream's metadata. Raise `SettingsError` if its time zone has changed."""
    metadata = read_metadata(blobs)
    zone = resolve_zone(metadata.stream, settings.time, metadata.zone)
    if metadata.tick_origin is None and zone != metadata.zone:
        raise SettingsError(
            f"The stored bins of stream {metadata.stream!r} are in the zone "
            f"{metadata.zone or '(none)'}, and the settings now say {zone}. "
            "Restore time.zone, or start a new state with --state."
        )
    return metadata


def restore_closed_bins(
    closed_bins: ClosedBinStore,
    blobs: Mapping[str, bytes],
    metadata: StreamMetadata,
    settings: Settings,
) -> None:
    """Fill the empty `closed_bins` from the blobs "bin/START" of the retained bins."""
    for name in _list_numbered_blobs(blobs, "bin"):
        if _parse_blob_number(name) < metadata.progress.retention_start:
            continue  # It is kept only for a rollup.
        start, entries = _parse_blob_number(name), decode_entries(blobs[name])
        closed_bins.put_bin(closed_bins.aggregate_bin(start, entries))
        # A bin is stored with the items' current names, which apply even to items with no gain.
        codes = closed_bins.items.add_items(entries.labels, start)
        closed_bins.items.update_names(entries.labels, codes, np.ones(len(codes), np.int64))
    closed_bins.changed_starts.clear()
    if (until := metadata.progress.periods_closed_until) > MIN_TIME:
        closed_bins.close_periods(until, settings.onshelf.horizon)


def _encode_findings(stream: StreamProcessor) -> bytes:
    metadata, analyzers = stream.metadata, stream.analyzers
    trends, onshelf = analyzers.open_tables
    labels, traffic_profile = stream.closed_bins.items.labels, stream.idle_detector.traffic_profile
    ended_trends = analyzers.trends.miner.ended_trends
    findings = StoredFindings(
        StoredTable.from_table(trends, labels),
        StoredTable.from_table(onshelf, labels),
        StoredArray.from_array(analyzers.onshelf.period_utilities),
        analyzers.alerts.manager.encode_state(),
        (traffic_profile.last_day, StoredArray.from_array(traffic_profile.counts)),
        metadata.stream,
        metadata.zone,
        metadata.tick_origin,
        StoredTable.from_table(ended_trends, labels) if len(ended_trends) else None,
    )
    return encode_blob(findings)


def _restore_table[Table: (TrendTable, OnshelfTable, RecentTrendTable)](
    stored: StoredTable, table_type: type[Table], items: ItemDictionary
) -> Table:
    labels = ItemLabels.from_texts(stored.items, stored.names)
    codes = items.add_items(labels, MIN_TIME)
    items.update_names(labels, codes, np.zeros(len(codes), np.int64))
    return stored.to_table(table_type, codes)


def _require_blob(blobs: Mapping[str, bytes], name: str) -> bytes:
    if name not in blobs:
        raise StateError(f"The state is corrupt: a stream has no blob {name!r}. Restore a backup.")
    return blobs[name]


def _parse_blob_number(name: str) -> int:
    return int(name.partition("/")[2])


def _list_numbered_blobs(blobs: Mapping[str, bytes], prefix: str) -> list[str]:
    return sorted((name for name in blobs if name.startswith(f"{prefix}/")), key=_parse_blob_number)
