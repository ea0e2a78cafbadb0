"""Validate a batch, and add each stream's part of it to that stream."""

from collections import deque
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from streamminer.engine import validation
from streamminer.engine.initial_sample import RecordSerializer
from streamminer.engine.omitted_lines import split_lines_by_stream
from streamminer.engine.rejection_policy import MESSAGE_POLICY
from streamminer.engine.rollups.definition import describe_invalid_member
from streamminer.engine.stream import StreamProcessor
from streamminer.engine.stream_metadata import StreamMetadata
from streamminer.engine.stream_registry import StreamRegistry
from streamminer.engine.validation import IncomingSales, StreamFileSales
from streamminer.model import limits
from streamminer.model.batch import Batch, OmittedLines, Rejection
from streamminer.model.settings import Settings
from streamminer.windowing.cancellations import (
    extract_file_cancellations,
    extract_message_cancellations,
)
from streamminer.windowing.deduplication import to_whole_baskets
from streamminer.windowing.receipts import get_key_scheme
from streamminer.windowing.sale_batch import SaleBatch
from streamminer.windowing.watermark import ProcessingTime


class CheckedFile(NamedTuple):
    """A file that has passed validation, and has changed no total yet."""

    batch: Batch
    parts: deque[tuple[StreamFileSales, SaleBatch]]
    """Each stream's rows, and its deduplicated baskets."""
    rejections: list[Rejection]


class BatchIngestor:
    """It holds no processor while it gets another from `streams`, which may unload the first."""

    def __init__(self, settings: Settings, streams: StreamRegistry) -> None:
        self._settings, self._streams = settings, streams

    def add_messages(
        self,
        batch: Batch,
        now: ProcessingTime,
        zones: Mapping[str, str],
        serialize: RecordSerializer,
    ) -> list[Rejection]:
        rejections: list[Rejection] = []
        for metadata, rows, sales in validation.split_batch_by_stream(
            batch, self._streams.metadata, zones, MESSAGE_POLICY, self._settings
        ):
            stream = self._streams.get(metadata.stream)
            if over_limit := self._check_member(metadata, sales) or self._check_limits(
                stream, sales
            ):
                rejections += over_limit
                continue
            self._tighten_utility_bound(stream)
            result = validation.check_times(metadata, sales, batch.measure, now)
            accepted, expired, *_ = validation.check_retention(
                metadata, result.sales, self._settings
            )
            rejections += result.rejections + expired
            records = extract_message_cancellations(batch, rows, sales.entries)
            has_lines = accepted.entries.has_lines
            if stream is None and (has_lines.any() or records["is_reportable"].any()):
                stream = self._streams.add_stream(metadata)
            if stream is None or not accepted.entries.size:
                continue
            validation.update_metadata(metadata, result)
            metadata.keys.unique_id |= batch.unique_id
            if not metadata.watermarks.has_time_of_day and accepted.zone is not None:
                has_time_of_day = stream.time_domain.has_time_of_day(accepted.zone[has_lines])
                metadata.watermarks.has_time_of_day = has_time_of_day
            stream.omitted_lines.remove_corrected_lines(batch, rows, sales.entries.time)
            rejections += stream.add_messages(accepted, get_key_scheme(batch), serialize, now)
            if len(records):
                stream.add_cancellations(records, now)
        for name, lines in split_lines_by_stream(batch.omitted, self._streams):
            _add_omitted_lines(self._streams[name], lines, now)
        return rejections

    def check_file(
        self, batch: Batch, now: ProcessingTime, zones: Mapping[str, str]
    ) -> CheckedFile:
        """Check every row before any is added, so that a rejected file changes no total."""
        for name in batch.streams:
            self._tighten_utility_bound(self._streams.get(name))
        parts, rejections = validation.check_file(
            batch, self._streams.metadata, zones, now, self._settings
        )
        checked = CheckedFile(batch, deque(), rejections)
        for part in parts:
            if part.result.sales.entries.size:
                self._check_member(part.metadata, part.result.sales)
            baskets = to_whole_baskets(part.result.sales.entries)
            if (stream := self._streams.get(part.metadata.stream)) and baskets.size:
                self._check_limits(stream, part.result.sales)
            if stream:
                baskets = stream.deduplicate_file(baskets, get_key_scheme(batch), now)
            checked.parts.append((part, baskets))
        return checked

    def open_file_streams(
        self, file: CheckedFile, now: ProcessingTime
    ) -> Iterator[tuple[StreamProcessor, SaleBatch]]:
        """Consume `file.parts`, and yield each stream with the baskets to add to it."""
        batch, names = file.batch, {*self._streams, *file.batch.streams}
        omitted_lines = dict(split_lines_by_stream(batch.omitted, names))
        for name in omitted_lines.keys() - {part.metadata.stream for part, _ in file.parts}:
            if stream := self._streams.get(name):
                _add_omitted_lines(stream, omitted_lines[name], now)
        while file.parts:
            part, baskets = file.parts.popleft()
            records = extract_file_cancellations(batch, part.rows, part.entries)
            stream = self._streams.get(part.metadata.stream)
            if stream is None and (baskets.has_lines.any() or records["is_reportable"].any()):
                stream = self._streams.add_stream(part.metadata)
            if stream is None:
                continue
            if has_baskets := baskets.size:
                validation.update_metadata_from_file(part)
                part.metadata.keys.unique_id |= batch.unique_id
                part.metadata.watermarks.has_time_of_day = False
                stream.omitted_lines.remove_corrected_lines(batch, part.rows, part.entries.time)
                baskets = stream.cancel_in_file(baskets, records)
            if (lines := omitted_lines.get(part.metadata.stream)) is not None:
                _add_omitted_lines(stream, lines, now)
            if has_baskets:
                yield stream, baskets

    def _check_member(self, metadata: StreamMetadata, sales: IncomingSales) -> list[Rejection]:
        """Reject all of `sales` if their stream cannot be mined beside the rollups."""
        cause = describe_invalid_member(self._settings, metadata)
        return validation.reject_all(sales, "invalid_member", cause) if cause else []

    def _check_limits(
        self, stream: StreamProcessor | None, sales: IncomingSales
    ) -> list[Rejection]:
        """Reject all of `sales` if there are too many streams, or `stream` has too many bins."""
        if stream is None and len(self._streams) >= limits.MAX_STREAMS:
            return validation.reject_excess_stream(sales)
        if stream and len(stream.open_bins.bins) >= limits.MAX_OPEN_BINS:
            noun = f"open bins in stream {stream.metadata.stream!r}"
            return validation.reject_over_limit(sales, limits.MAX_OPEN_BINS, noun)
        return []

    def _tighten_utility_bound(self, stream: StreamProcessor | None) -> None:
        limit = validation.get_max_absolute_utility(self._settings)
        if stream and stream.metadata.amounts.absolute_utility_bound > limit / 2:
            stream.recompute_utility_bound()


def _add_omitted_lines(stream: StreamProcessor, lines: OmittedLines, now: ProcessingTime) -> None:
    stream.is_metadata_changed |= stream.omitted_lines.add_lines(lines, now)
    stream.stockouts.add_omitted_lines(lines, now)
