"""Match cancellations with their sales, and keep them so that a resend changes nothing.

A cancellation that has its sale's key removes it like any later entry. One with a time of its own,
or from another input format, is matched here by id, whichever of the two arrived first.
"""

from collections.abc import Iterable
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamminer.model.arrays import Hashes, Ints
from streamminer.model.batch import ANY_STREAM, Batch
from streamminer.model.hash_arrays import NO_ITEMS, is_member, recover_second
from streamminer.model.hashing import combine_hashes, factorize_hashes
from streamminer.model.settings.time import HOUR
from streamminer.windowing.calendar import StreamCalendar
from streamminer.windowing.deduplication import to_whole_baskets
from streamminer.windowing.receipts import (
    ChunkSource,
    KeyScheme,
    Receipts,
    StoredChunk,
    find_entries,
    get_days,
    is_same_time,
    make_empty_batch,
    make_tombstones,
    match_ids,
    recover_ids,
    to_receipts,
)
from streamminer.windowing.sale_batch import MAX_TIME, SaleBatch, concat_sale_batches
from streamminer.windowing.watermark import MIN_TIME

CANCELLATION_DTYPE = np.dtype(
    [
        ("id", "<u8"),
        ("key", "<u8"),  # As `SaleBatch.key`.
        ("line_id", "<u8"),  # 0 if the whole basket is cancelled.
        ("item_set", "<u8"),
        ("time", "<i8"),
        ("sale_time", "<i8"),  # MAX_TIME until it is matched.
        ("is_new", "?"),  # It has not been compared with the stored sales yet.
        ("is_reportable", "?"),  # It is to be reported if it stays unmatched.
        ("is_voided_receipt", "?"),  # Rows of an export, which usually are the sale itself.
    ]
)
type CancellationRecords = NDArray[Any]

MAX_REUSED_ID_AGE = HOUR
"""Where ids restart daily, the oldest sale of the previous day that can be cancelled."""


def extract_message_cancellations(
    batch: Batch, rows: Ints, entries: SaleBatch
) -> CancellationRecords:
    """Return the cancellations among `entries`, which are the `rows` of a batch of messages."""
    if batch.cancelled_items is None:
        return np.empty(0, CANCELLATION_DTYPE)
    records, indices = _create_records(batch, batch.cancelled_items, rows, entries)
    keys = entries.key[indices]
    records["key"], records["is_reportable"] = keys, batch.stream[rows[indices]] != ANY_STREAM
    if batch.per_line:
        records["line_id"] = recover_second(keys, entries.basket[indices])
    return records.compress(keys != 0)


def extract_file_cancellations(batch: Batch, rows: Ints, entries: SaleBatch) -> CancellationRecords:
    """Return the cancellations among `entries`, which are the `rows` of a file's batch."""
    if batch.per_line and batch.cancelled_items is not None:
        records, indices = _create_records(batch, batch.cancelled_items, rows, entries)
        records["key"], records["is_voided_receipt"] = entries.basket[indices], True
    elif len(records := extract_message_cancellations(batch, rows, entries)):
        # Match these now, as `to_whole_baskets` will drop the sales that have their keys.
        is_cancelled = is_member(entries.key, np.sort(records["key"]))
        _match_by_key(records, entries.take(np.flatnonzero(is_cancelled)))
    return records


def _create_records(
    batch: Batch, item_sets: Hashes, rows: Ints, entries: SaleBatch
) -> tuple[CancellationRecords, Ints]:
    """Return a record with no key for each cancellation, and its index in `entries`."""
    indices = np.flatnonzero((item_sets[rows] != 0) & (batch.id[rows] != 0))
    records = np.zeros(len(indices), CANCELLATION_DTYPE)
    records["id"], records["item_set"] = batch.id[rows[indices]], item_sets[rows[indices]]
    records["time"], records["sale_time"], records["is_new"] = entries.time[indices], MAX_TIME, True
    return records, indices


def describe_unmatched(count: int) -> str:
    noun = "cancellation" if count == 1 else "cancellations"
    return f"{count:,} {noun} matched no sale, and removed nothing."


class CancellationLog:
    """The cancellations of one stream, for as long as their bins are retained."""

    def __init__(self, data: bytes = b"") -> None:
        self.records: CancellationRecords = np.frombuffer(data, CANCELLATION_DTYPE).copy()
        self.is_changed = False

    def add_records(self, records: CancellationRecords, default_time: int) -> None:
        """Append those of `records` that are not resends. Untimed ones get `default_time`."""
        if len(records):
            records = np.concatenate([self.records, records])
            records["time"][records["time"] == MAX_TIME] = default_time
            self.records = records[factorize_hashes(records["key"].copy())[1]]
            self.is_changed = True

    def create_tombstones(
        self, arrived: SaleBatch, get_chunks: ChunkSource, calendar: StreamCalendar
    ) -> SaleBatch:
        """Return tombstones for the cancelled sales, to be applied after `arrived`."""
        records = self.records
        if not len(records):
            return make_empty_batch()
        arrived_ids = match_ids(arrived.basket, arrived.time, np.sort(records["id"]), calendar)
        is_active = records["is_new"] | (
            is_member(records["id"], np.unique(arrived_ids))
            & (get_days(records["time"], calendar) >= _get_first_day(arrived, calendar))
        )
        if not is_active.any():
            return make_empty_batch()
        active = records[is_active]
        ids = np.unique(active["id"])
        chunks = list(get_chunks(MIN_TIME, MAX_TIME))
        stored = find_entries(chunks, ids, calendar)
        entries = concat_sale_batches(
            [stored, arrived.take(np.flatnonzero(is_member(arrived_ids, ids)))]
        )
        chunks.append(StoredChunk.from_entries(arrived.take(np.flatnonzero(arrived.has_lines))))
        _match_by_key(active, entries)
        matcher = _CancellationMatcher(
            entries, to_receipts(entries, ids, calendar), chunks, calendar
        )
        tombstones = matcher.match_all(active)
        active["is_new"] = False
        records[is_active], self.is_changed = active, True
        return tombstones

    def apply_to_file(
        self,
        baskets: SaleBatch,
        records: CancellationRecords,
        get_chunks: ChunkSource,
        calendar: StreamCalendar,
    ) -> SaleBatch:
        """Add a file's `records`, and return its `baskets` with cancelled ones as tombstones."""
        self.add_records(records, int(baskets.time.max(initial=0, where=baskets.time < MAX_TIME)))
        tombstones = self.create_tombstones(baskets, get_chunks, calendar)
        tombstones = tombstones.take(np.flatnonzero(tombstones.key == tombstones.basket))
        return (
            to_whole_baskets(concat_sale_batches([baskets, tombstones]))
            if tombstones.size
            else baskets
        )

    def take_unmatched(self, before: int) -> Ints:
        """Return, once each, the times of the unmatched cancellations earlier than `before`."""
        records = self.records
        is_due = records["is_reportable"] & ~records["is_new"] & (records["time"] < before)
        records["is_reportable"][is_due] = False
        self.is_changed |= bool(is_due.any())
        times: Ints = records["time"][is_due & (records["sale_time"] == MAX_TIME)]
        return times

    def prune_records(self, retention_start: int) -> None:
        """Drop the records that can affect no bin from `retention_start` on."""
        records = self.records
        is_kept = (
            (records["time"] >= retention_start) | records["is_reportable"] | records["is_new"]
        )
        if not is_kept.all():
            self.records, self.is_changed = records[is_kept], True


def _get_first_day(entries: SaleBatch, calendar: StreamCalendar) -> int:
    first_time = entries.time.min(initial=MAX_TIME, where=entries.has_lines)
    return int(get_days(np.array([first_time]), calendar)[0])


def _match_by_key(records: CancellationRecords, entries: SaleBatch) -> None:
    """Set `sale_time` in the unmatched records whose key is that of a sale in `entries`."""
    sold = np.flatnonzero(entries.has_lines)
    for column in (entries.key, entries.basket):
        order = sold[np.argsort(column[sold])]
        is_found = (records["sale_time"] == MAX_TIME) & is_member(records["key"], column[order])
        rows = order[column[order].searchsorted(records["key"][is_found])]
        records["sale_time"][is_found] = entries.time[rows]


class _CancellationMatcher:
    """Finds each cancellation's sale among the baskets that have its id and another key."""

    def __init__(
        self,
        entries: SaleBatch,
        baskets: Receipts,
        chunks: Iterable[StoredChunk],
        calendar: StreamCalendar,
    ) -> None:
        self._baskets = baskets.take(np.argsort(baskets.id, kind="stable"))
        self._line_keys = np.sort(entries.key[entries.has_lines])
        self._chunks, self._calendar = chunks, calendar
        self._is_removed = np.zeros(len(baskets.id), np.bool_)
        self._repeats: dict[tuple[int, int], tuple[Ints, Ints]] = {}

    def match_all(self, records: CancellationRecords) -> SaleBatch:
        """Set `sale_time` in the records that match, and return tombstones for their sales."""
        baskets = self._baskets
        starts = baskets.id.searchsorted(records["id"])
        ends = baskets.id.searchsorted(records["id"], side="right")
        contents = combine_hashes(records["id"].copy(), records["item_set"].copy())
        has_equal = is_member(contents, np.sort(combine_hashes(baskets.id, baskets.item_set)))
        indices = np.flatnonzero((starts < ends) & (has_equal | ~records["is_voided_receipt"]))
        days = get_days(records["time"], self._calendar)
        sale_days = get_days(records["sale_time"], self._calendar)
        is_unmatched = records["sale_time"] == MAX_TIME
        removed_rows, removed_keys = [], []
        for index in indices[np.lexsort((records["time"][indices], is_unmatched[indices]))]:
            record, rows = records[index], np.arange(starts[index], ends[index])
            keys = baskets.entries.key[rows]
            is_eligible = ~self._is_removed[rows]
            if record["line_id"]:
                keys = combine_hashes(keys, np.full(len(keys), record["line_id"]))
                is_eligible &= is_member(keys, self._line_keys)
            rows = rows[is_eligible & (keys != record["key"])]
            if is_unmatched[index]:
                row = self._choose_sale(record, days[index], rows)
            else:
                row = self._find_matched_sale(record, rows[baskets.day[rows] == sale_days[index]])
            if row is not None:
                record["sale_time"] = baskets.entries.time[row]
                self._is_removed[row] = not record["line_id"]
                removed_rows.append(row)
                removed_keys.append(keys[row - starts[index]])
        removed = baskets.entries.take(np.array(removed_rows, np.int64))
        tombstones = make_tombstones(np.array(removed_keys, np.uint64), removed.time)
        return tombstones._replace(basket=removed.key)

    def _find_matched_sale(self, record: np.void, rows: Ints) -> int | None:
        """Return the copy of a cancelled sale that has arrived again, among `rows` of its day."""
        if not len(rows):
            return None
        times = self._baskets.entries.time[rows]
        rows = rows[is_same_time(times, np.full(len(rows), record["sale_time"]), self._calendar)]
        return int(rows[-1]) if len(rows) else None

    def _choose_sale(self, record: np.void, day: int, rows: Ints) -> int | None:
        """Return the latest of `rows` that `record` can cancel, preferring equal items."""
        baskets, time = self._baskets, record["time"]
        times, days = baskets.entries.time[rows], baskets.day[rows]
        is_equal = baskets.item_set[rows] == record["item_set"]
        is_compatible = is_equal | (record["item_set"] == NO_ITEMS) | bool(record["line_id"])
        is_today = (days == day) & ((times <= time) | is_equal)
        if is_today.any() and not record["is_voided_receipt"]:
            best = np.lexsort((times, times <= time, is_compatible, is_today))[-1]
            if is_compatible[best] or not self._are_ids_reused(day, day, time):
                return int(rows[best])
        if not (earlier := np.flatnonzero(days < day)).size:
            return None
        best = earlier[-1]
        if record["is_voided_receipt"] and not is_equal[best]:
            return None
        if days[0] == days[-1] and not self._are_ids_reused(day, days[best], time):
            return int(rows[best])
        is_recent = time - times[best] <= MAX_REUSED_ID_AGE and not self._calendar.has_integer_times
        return int(rows[best]) if is_recent and is_compatible[best] else None

    def _are_ids_reused(self, day: int, other_day: int, time: int) -> bool:
        """Return whether over a quarter of `day`'s sales up to `time` repeat `other_day`'s ids."""
        if (day, other_day) not in self._repeats:
            times, ids = self._get_sales(day)
            other_ids = self._get_sales(other_day)[1]
            if day == other_day:
                is_first = np.zeros(ids.size, np.bool_)
                is_first[factorize_hashes(ids.ravel())[1]] = True
                is_repeat = ~is_first.reshape(ids.shape).all(axis=1)
            else:
                is_repeat = is_member(ids, np.sort(other_ids.ravel())).any(axis=1)
            self._repeats[day, other_day] = times, np.append(0, np.cumsum(is_repeat))
        times, repeat_counts = self._repeats[day, other_day]
        sale_count = times.searchsorted(time, side="right")
        return bool(4 * repeat_counts[sale_count] > sale_count)

    def _get_sales(self, day: int) -> tuple[Ints, Hashes]:
        """Return the times of `day`'s baskets, and each one's id under every key scheme."""
        keys, times, days = self._all_baskets
        rows = slice(*days.searchsorted([day, day + 1]))
        ids = [recover_ids(keys[rows], times[rows], days[rows], scheme) for scheme in KeyScheme]
        return times[rows], np.stack(ids, axis=1)

    @cached_property
    def _all_baskets(self) -> tuple[Hashes, Ints, Ints]:
        """The key, time and day of every basket that has an id, in time order."""
        keys = np.concatenate([chunk.basket for chunk in self._chunks])
        times = np.concatenate([chunk.time for chunk in self._chunks])
        rows = np.flatnonzero((keys != 0) & (times < MAX_TIME))
        rows = rows[factorize_hashes(keys[rows])[1]]
        rows = rows[np.argsort(times[rows], kind="stable")]
        return keys[rows], times[rows], get_days(times[rows], self._calendar)
