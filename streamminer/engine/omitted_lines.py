"""The sold lines that the readers omitted, stored for each bin as the blob "omitted/START"."""

from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

import msgspec
import numpy as np

from streamminer.alerts import OmittedItems
from streamminer.engine.blob_codec import StoredArray, decode_blob, encode_blob
from streamminer.engine.closed_bins import ClosedBinStore
from streamminer.engine.stream_metadata import StreamMetadata
from streamminer.model.arrays import Hashes, Ints
from streamminer.model.batch import TICK, Batch, OmittedLines
from streamminer.model.hashing import combine_hashes, factorize_hashes, hash_texts
from streamminer.model.settings.time import DAY
from streamminer.model.stored_names import use_stored_names
from streamminer.windowing.watermark import ProcessingTime

BLOB_PREFIX = "omitted/"


class _BinRecord(NamedTuple):
    keys: Hashes
    """For each basket and item that lacks a utility, a hash of both, or 0 with no basket id."""
    uncosted: Hashes
    """The item of each of `keys`."""
    excluded: Hashes
    """The distinct items that matched `catalogue.exclude`."""


class _StoredRecord(msgspec.Struct, rename=use_stored_names("omitted_lines")):
    keys: StoredArray
    uncosted: StoredArray
    excluded: StoredArray


_EMPTY_RECORD = _BinRecord(*np.empty((3, 0), np.uint64))


class OmittedLineLog:
    """One stream's omitted lines. A basket that is sent again is recorded once."""

    def __init__(self, metadata: StreamMetadata, closed_bins: ClosedBinStore) -> None:
        self._progress, self._closed_bins = metadata.progress, closed_bins
        self._records: dict[int, _BinRecord] = {}
        self._summaries: dict[int, OmittedItems] = {}
        self._changed: set[int] = set()

    def add_lines(self, lines: OmittedLines, now: ProcessingTime) -> bool:
        """Record the `lines` that have a plausible time, and return whether there were any."""
        calendar = self._closed_bins.calendar
        times = calendar.resolve_times(lines.time, lines.zone)
        is_valid = ((lines.zone == TICK) == calendar.has_integer_times) & (
            times >= self._progress.retention_start
        )
        if not calendar.has_integer_times:
            is_valid &= (times >= 0) & (times <= now.wall_time_us + 2 * DAY)
        indices = np.flatnonzero(is_valid)
        indices = indices[times[indices].argsort()]
        keys = _get_line_keys(lines.id, lines.time, lines.item)
        for start, _, low, high in calendar.bins.split_sorted_times(times[indices]):
            in_bin, record = indices[low:high], self._records.get(start, _EMPTY_RECORD)
            uncosted, excluded = (in_bin[lines.is_excluded[in_bin] == flag] for flag in (0, 1))
            all_keys = np.concatenate([record.keys, keys[uncosted]])
            is_distinct = all_keys == 0
            is_distinct[factorize_hashes(all_keys)[1]] = True
            items = np.concatenate([record.uncosted, lines.item[uncosted]])[is_distinct]
            excluded_items = np.union1d(record.excluded, lines.item[excluded])
            self._set_record(start, _BinRecord(all_keys[is_distinct], items, excluded_items))
        return len(indices) > 0

    def remove_corrected_lines(self, batch: Batch, rows: Ints, times: Ints) -> None:
        """Remove the lines of closed bins that `batch` now has with a cost.

        `rows` are the stream's entries in `batch`, and `times` are their times.
        """
        if not self._records or not len(late_rows := rows[times < self._progress.closed_until]):
            return
        line_counts = np.diff(batch.offsets)
        is_late = np.zeros(len(batch), np.bool_)
        is_late[late_rows] = True
        entries = np.repeat(late_rows, line_counts[late_rows])
        items = hash_texts(batch.items)[batch.item[np.repeat(is_late, line_counts)]]
        keys = _get_line_keys(batch.id[entries], batch.time[entries], items)
        keys, first_start = (
            keys[keys != 0],
            self._closed_bins.calendar.bins.get_bounds(int(times.min()))[0],
        )
        for start, record in list(self._records.items()):
            if start >= first_start and not (is_kept := ~np.isin(record.keys, keys)).all():
                self._set_record(
                    start,
                    record._replace(keys=record.keys[is_kept], uncosted=record.uncosted[is_kept]),
                )

    def summarize_bins(self) -> Mapping[int, OmittedItems]:
        """Drop the bins that are no longer retained, and return the closed ones by start time."""
        for start, record in list(self._records.items()):
            if start < self._progress.retention_start:
                self._set_record(start, None)
            elif start < self._progress.closed_until and start not in self._summaries:
                self._summaries[start] = _summarize_record(record)
        return self._summaries

    def take_changes(self) -> Iterator[tuple[str, bytes | None]]:
        """Yield the name and data of each blob changed since the last call. None deletes a blob."""
        changed, self._changed = self._changed, set()
        for start in sorted(changed):
            yield f"{BLOB_PREFIX}{start}", self.encode_bin(start)

    def encode_bin(self, start: int) -> bytes | None:
        """Return the blob of the bin at `start`, or None if it has no omitted lines."""
        if (record := self._records.get(start)) is None:
            return None
        return encode_blob(_StoredRecord(*map(StoredArray.from_array, record)))

    def restore_blobs(self, blobs: Mapping[str, bytes]) -> None:
        for name in blobs:
            if name.startswith(BLOB_PREFIX):
                self._records[int(name.removeprefix(BLOB_PREFIX))] = _decode_record(blobs[name])

    def _set_record(self, start: int, record: _BinRecord | None) -> None:
        if record is None:
            del self._records[start]
        else:
            self._records[start] = record
        self._summaries.pop(start, None)
        self._changed.add(start)


def summarize_blobs(blobs: Collection[bytes]) -> OmittedItems:
    """Return the omitted items of several bins together, given their blobs."""
    keys, uncosted, excluded = map(np.concatenate, zip(*map(_decode_record, blobs), strict=True))
    return _summarize_record(_BinRecord(keys, uncosted, np.unique(excluded)))


def _summarize_record(record: _BinRecord) -> OmittedItems:
    return OmittedItems(*np.unique(record.uncosted, return_counts=True), record.excluded)


def _decode_record(blob: bytes) -> _BinRecord:
    arrays = msgspec.structs.astuple(decode_blob(blob, _StoredRecord))
    return _BinRecord(*(array.to_array() for array in arrays))


def split_lines_by_stream(
    lines: OmittedLines | None, stream_names: Collection[str]
) -> Iterator[tuple[str, OmittedLines]]:
    """Yield each of `stream_names` that has any of `lines`, with those lines."""
    if lines is None:
        return
    names_by_hash = dict(zip(hash_texts([*stream_names]).tolist(), stream_names, strict=True))
    order = lines.stream.argsort(kind="stable")
    stream_hashes, first_indices = np.unique(lines.stream[order], return_index=True)
    groups = np.split(order, first_indices[1:])
    for stream_hash, indices in zip(stream_hashes.tolist(), groups, strict=True):
        if stream_hash in names_by_hash:
            yield (
                names_by_hash[stream_hash],
                OmittedLines._make(column[indices] for column in lines),
            )


def _get_line_keys(basket_ids: Hashes, times: Ints, items: Hashes) -> Hashes:
    keys: Hashes = combine_hashes(combine_hashes(basket_ids, times.view(np.uint64)), items)
    keys[basket_ids == 0] = 0
    return keys
