"""A store as a member of rollups: the index of its bins, and the bins that it keeps for them."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from streamminer.engine.blob_codec import decode_blob, decode_entries, encode_blob, encode_entries
from streamminer.engine.closed_bins import ClosedBin, ClosedBinStore
from streamminer.engine.omitted_lines import BLOB_PREFIX as OMITTED_PREFIX
from streamminer.engine.rollups.records import INDEX_BLOB, BinVersion, MemberIndex, to_local_bound
from streamminer.engine.stream import StreamProcessor
from streamminer.mining.tulist import TUList
from streamminer.model.arrays import Hashes
from streamminer.model.hashing import combine_hashes
from streamminer.windowing.sale_batch import SaleBatch
from streamminer.windowing.watermark import MIN_TIME, ProcessingTime

type BlobChange = tuple[str, bytes | None]


class MemberBin(NamedTuple):
    entries: SaleBatch
    omitted_blob: bytes | None


def list_blob_names(start: int) -> tuple[str, str, str]:
    """Return the blobs that a member's bin may have: closed, open, and its omitted lines."""
    return f"bin/{start}", f"open/{start}", f"{OMITTED_PREFIX}{start}"


def decode_member_bin(
    blobs: Mapping[tuple[str, str], bytes], member: str, start: int
) -> MemberBin | None:
    """Return the bin at `start` from `blobs`, by stream and name, or None if it was deleted."""
    closed, opened, omitted = (blobs.get((member, name)) for name in list_blob_names(start))
    return MemberBin(decode_entries(data), omitted) if (data := closed or opened) else None


class MemberTracker:
    """Maintains the `index` of one store.

    A bin that expires while a rollup still needs it leaves the store's memory, but its blobs stay
    in the state. With no `load_blob` there is no state, and they are kept here.
    """

    def __init__(
        self,
        stream: StreamProcessor,
        load_blob: Callable[[str], bytes] | None,
        blobs: Mapping[str, bytes],
    ) -> None:
        self.stream, self._load_blob = stream, load_blob
        metadata, closed_bins = stream.metadata, stream.closed_bins
        if INDEX_BLOB in blobs:
            self.index = decode_blob(blobs[INDEX_BLOB], MemberIndex)
        else:
            has_dropped_bins = metadata.progress.closed_bin_count > len(closed_bins.by_start)
            start = metadata.progress.retention_start if has_dropped_bins else MIN_TIME
            complete_from = to_local_bound(closed_bins.calendar, start)
            self.index = MemberIndex(metadata.zone, metadata.measure, complete_from=complete_from)
        self._saved_index = self.index if INDEX_BLOB in blobs else None
        self._needed_from = MIN_TIME
        self._indexed_bin_count = self._indexed_late_count = -1
        self._versions: dict[int, tuple[object, BinVersion]] = {}
        """By start, the closed bin or the open chunk that each version was computed from."""
        self._expired_blobs = {
            name: blobs[name]
            for start in (() if load_blob else self.index.expired_starts)
            for name in list_blob_names(start)
            if name in blobs
        }
        self._unsaved_blobs: dict[str, bytes | None] = {}
        self._shared_buffers: dict[int, int] = {}
        """By start, the id of the rollup's buffer that a closed bin's utilities are a view of."""
        closed_bins.on_expiry = self._keep_expired_bin

    @property
    def has_late_sales(self) -> bool:
        """Whether late data may have arrived that the index does not have yet."""
        return self.stream.late_count != self._indexed_late_count

    def update_index(
        self, passed_until: int, ready_until: int, now: ProcessingTime, *, force: bool
    ) -> None:
        """Publish the local times `passed_until` and `ready_until`, with the bins before them."""
        stream, index = self.stream, self.index
        progress, calendar = stream.metadata.progress, stream.closed_bins.calendar
        ready_until = max(ready_until, index.ready_until)
        has_new_sales = False
        if stream.open_bins.inbox or stream.sample.buffer is not None:
            has_new_sales = to_local_bound(calendar, stream.get_first_open_time()) < ready_until
        has_advanced = (passed_until, ready_until) != (index.passed_until, index.ready_until)
        has_closed_bins = progress.closed_bin_count != self._indexed_bin_count
        if not (force or has_new_sales or has_advanced or has_closed_bins):
            return
        if force or has_new_sales or has_advanced:
            stream.assign_sales(now, flush_sample=has_new_sales)
            self._indexed_late_count = stream.late_count
        self._indexed_bin_count = progress.closed_bin_count
        self._versions = dict(self._compute_versions(ready_until))
        bins = {start: index.bins[start] for start in index.expired_starts}
        bins |= {start: version for start, (_, version) in self._versions.items()}
        new_index = replace(
            index,
            currency=stream.metadata.amounts.currency,
            passed_until=passed_until,
            ready_until=ready_until,
            bins={start: bins[start] for start in sorted(bins) if bins[start].line_count},
        )
        if new_index != index:
            self.index = new_index

    def read_bin(self, start: int) -> MemberBin | None:
        """Return the sales of the bin at `start`, which may be open, closed or expired."""
        stream = self.stream
        if start in stream.closed_bins.by_start:
            entries = stream.closed_bins.get_entries(start)
        elif start in stream.open_bins.bins:
            entries = stream.open_bins.read_chunk(stream.open_bins.bins[start])
        elif start in self.index.expired_starts:
            closed_name, _, omitted_name = list_blob_names(start)
            has_omitted_lines = start in self.index.omitted_starts
            return MemberBin(
                decode_entries(self._read_expired_blob(closed_name)),
                self._read_expired_blob(omitted_name) if has_omitted_lines else None,
            )
        else:
            return None
        return MemberBin(entries, stream.omitted_lines.encode_bin(start))

    def share_columns(self, start: int, pooled: TUList, first_line: int) -> None:
        """Free the closed bin's amounts, if `pooled` has the same ones from `first_line` on."""
        if (closed_bin := self.stream.closed_bins.by_start.get(start)) is None:
            return
        tulist = closed_bin.tulist
        if self._shared_buffers.get(start) != id(tulist.utilities.base):
            lines = slice(first_line, first_line + len(tulist.items))
            tulist.share_amounts(pooled, lines)
            if tulist.utilities.base is pooled.utilities.base:
                self._shared_buffers[start] = id(pooled.utilities.base)

    def unshare_columns(self, start: int, pooled: TUList) -> None:
        """Copy the amounts that the closed bin shares with `pooled`, so that it can be freed."""
        closed_bin = self.stream.closed_bins.by_start.get(start)
        if self._shared_buffers.get(start) == id(pooled.utilities.base):
            del self._shared_buffers[start]
            if closed_bin:
                closed_bin.tulist.copy_amounts()

    def release_bins(self, needed_from: int) -> None:
        """Delete the expired bins before the local time `needed_from`."""
        if needed_from != self._needed_from:
            self._needed_from, calendar = needed_from, self.stream.closed_bins.calendar
            expired_starts = self.index.expired_starts
            self._delete_bins(
                [s for s in expired_starts if calendar.to_local_time(s) < needed_from]
            )

    def merge_changes(self, changes: Iterable[BlobChange]) -> Iterator[BlobChange]:
        """Yield the store's `changes`, except deletions of kept bins, and then the tracker's."""
        for name, data in changes:
            kind, _, number = name.partition("/")
            is_bin_deletion = data is None and f"{kind}/" in ("bin/", OMITTED_PREFIX)
            if not (is_bin_deletion and int(number) in self.index.expired_starts):
                yield name, data
        yield from self._unsaved_blobs.items()
        self._unsaved_blobs = {}
        if self._load_blob:
            self._expired_blobs.clear()
        if self.index is not self._saved_index:
            self._saved_index = self.index
            yield INDEX_BLOB, encode_blob(self.index)

    def _compute_versions(
        self, ready_until: int
    ) -> Iterator[tuple[int, tuple[object, BinVersion]]]:
        closed_bins, open_bins = self.stream.closed_bins, self.stream.open_bins
        for start, closed_bin in closed_bins.by_start.items():
            yield start, (closed_bin, self._get_closed_version(closed_bin))
        for start, chunk in open_bins.bins.items():
            if closed_bins.calendar.to_local_time(start) >= ready_until:
                break
            source, version = self._versions.get(start, (None, None))
            if source is not chunk or version is None:
                scratch = ClosedBinStore(closed_bins.calendar)
                aggregated = scratch.aggregate_bin(start, open_bins.read_chunk(chunk))
                version = _compute_version(aggregated, scratch.items.keys)
            yield start, (chunk, version)

    def _get_closed_version(self, closed_bin: ClosedBin) -> BinVersion:
        source, version = self._versions.get(closed_bin.tulist.start, (None, None))
        if source is closed_bin and version is not None:
            return version
        return _compute_version(closed_bin, self.stream.closed_bins.items.keys)

    def _keep_expired_bin(self, closed_bin: ClosedBin) -> None:
        closed_bins, start = self.stream.closed_bins, closed_bin.tulist.start
        version = self._get_closed_version(closed_bin)
        self._versions.pop(start, None)
        self._shared_buffers.pop(start, None)
        if not version.line_count:
            return
        if closed_bins.calendar.to_local_time(start) < self._needed_from:
            self._delete_bins([start])
            return
        closed_name, _, omitted_name = list_blob_names(start)
        if self._load_blob is None or start in closed_bins.changed_starts:
            data = encode_entries(closed_bins.get_entries(start), is_aggregated=True)
            self._expired_blobs[closed_name] = self._unsaved_blobs[closed_name] = data
        if omitted_blob := self.stream.omitted_lines.encode_bin(start):
            self._expired_blobs[omitted_name] = self._unsaved_blobs[omitted_name] = omitted_blob
        index = self.index
        self.index = replace(
            index,
            bins=index.bins | {start: version},
            expired_starts=index.expired_starts | {start},
            omitted_starts=index.omitted_starts | {start} if omitted_blob else index.omitted_starts,
        )

    def _delete_bins(self, starts: list[int]) -> None:
        if not starts:
            return
        index, calendar = self.index, self.stream.closed_bins.calendar
        for start in index.expired_starts.intersection(starts):
            closed_name, _, omitted_name = list_blob_names(start)
            for name in (closed_name, omitted_name):
                self._expired_blobs.pop(name, None)
                self._unsaved_blobs[name] = None
        end = calendar.to_local_time(calendar.bins.get_bounds(max(starts))[1])
        deleted_starts = set(starts)
        self.index = replace(
            index,
            complete_from=max(index.complete_from, end),
            bins={s: version for s, version in index.bins.items() if s not in deleted_starts},
            expired_starts=index.expired_starts - deleted_starts,
            omitted_starts=index.omitted_starts - deleted_starts,
        )

    def _read_expired_blob(self, name: str) -> bytes:
        if name in self._expired_blobs or self._load_blob is None:
            return self._expired_blobs[name]
        return self._load_blob(name)


def _compute_version(closed_bin: ClosedBin, item_keys: Hashes) -> BinVersion:
    """Return a version that depends on neither the item codes nor the order of the lines."""
    tulist = closed_bin.tulist
    line_hashes = combine_hashes(item_keys[tulist.items], tulist.utilities.view(np.uint64))
    basket_sums = np.add.reduceat(line_hashes, tulist.offsets[:-1])
    checksum = combine_hashes(basket_sums, closed_bin.key).sum()
    return BinVersion(int(checksum) >> 1, len(tulist.items))
