"""Look up stored baskets by receipt id, whichever input format they came from.

A basket's key hashes its id with nothing, its time, its business day, or both (`KeyScheme`). The
hash is invertible, so the id can be recovered from the stored key and time and is not stored.
"""

from collections.abc import Callable, Iterable
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from streamminer.model.arrays import Bools, Hashes, Ints
from streamminer.model.batch import Batch
from streamminer.model.hash_arrays import hash_item_sets, is_member, recover_first
from streamminer.model.hashing import combine_hashes
from streamminer.model.settings.time import MINUTE, SECOND
from streamminer.windowing.calendar import ONE_DAY, BinAssigner, StreamCalendar
from streamminer.windowing.deduplication import to_whole_baskets
from streamminer.windowing.sale_batch import MAX_TIME, ItemLabels, SaleBatch, concat_sale_batches


class KeyScheme(IntEnum):
    """What is hashed with the id to give a basket's key."""

    ID = 0
    """Nothing: `fields.unique_id` is set."""
    TIME = 1
    """The time: a basket message."""
    DAY = 2
    """The business day: a row or a message for each line."""
    DAY_AND_TIME = 3
    """Both: a file's basket whose `DAY` key belongs to another terminal's sale."""


def get_key_scheme(batch: Batch) -> KeyScheme:
    if batch.unique_id:
        return KeyScheme.ID
    return KeyScheme.DAY if batch.per_line else KeyScheme.TIME


class StoredChunk(NamedTuple):
    """The basket keys and times of some stored entries, and a function that loads the entries."""

    basket: Hashes
    time: Ints
    load_entries: Callable[[], SaleBatch]

    @staticmethod
    def from_entries(entries: SaleBatch) -> StoredChunk:
        return StoredChunk(entries.basket, entries.time, lambda: entries)


type ChunkSource = Callable[[int, int], Iterable[StoredChunk]]
"""Yields, oldest arrival first, every chunk that may have a time in the given closed range."""


class Receipts(NamedTuple):
    """Whole baskets, with the values by which they are compared."""

    entries: SaleBatch
    id: Hashes
    day: Ints
    item_set: Hashes

    @staticmethod
    def from_baskets(baskets: SaleBatch, ids: Hashes, calendar: StreamCalendar) -> Receipts:
        item_keys = baskets.labels.keys[baskets.label]
        item_sets = hash_item_sets(baskets.entry_of_line, item_keys, baskets.size)
        return Receipts(baskets, ids, get_days(baskets.time, calendar), item_sets)

    @property
    def day_key(self) -> Hashes:
        return combine_hashes(self.id, self.day.view(np.uint64))

    def take(self, indices: Ints) -> Receipts:
        columns = self.id[indices], self.day[indices], self.item_set[indices]
        return Receipts(self.entries.take(indices), *columns)


def get_days(times: Ints, calendar: StreamCalendar) -> Ints:
    """Return the business day of each time. Each integer time is a day of its own."""
    return (
        times
        if calendar.has_integer_times
        else calendar.get_business_days(np.where(times < MAX_TIME, times, 0))
    )


def get_day_range(times: Ints, calendar: StreamCalendar) -> tuple[int, int]:
    """Return the first and the last instant of the business days that `times` span."""
    first, last = int(times.min()), int(times.max())
    if calendar.has_integer_times:
        return first, last
    days = BinAssigner(calendar, ONE_DAY)
    return days.get_bounds(first)[0], days.get_bounds(last)[1] - 1


def is_date_only(times: Ints, calendar: StreamCalendar) -> Bools:
    """Return whether each time is the start of its business day, as a date with no time is."""
    return np.not_equal(get_days(times - 1, calendar), get_days(times, calendar))


def is_same_time(first: Ints, second: Ints, calendar: StreamCalendar) -> Bools:
    """Compare times of one business day at the coarser precision: date, minute or second."""
    distance = np.abs(first - second)
    same: Bools = is_date_only(first, calendar) | is_date_only(second, calendar) | (distance == 0)
    for unit in (MINUTE, SECOND):
        same |= (distance < unit) & ((first % unit == 0) | (second % unit == 0))
    return same


def recover_ids(keys: Hashes, times: Ints, days: Ints, scheme: KeyScheme) -> Hashes:
    """Return the id of each key, assuming `scheme`. A wrong scheme gives arbitrary values."""
    if scheme in (KeyScheme.TIME, KeyScheme.DAY_AND_TIME):
        keys = recover_first(keys, times.view(np.uint64))
    if scheme in (KeyScheme.DAY, KeyScheme.DAY_AND_TIME):
        keys = recover_first(keys, days.view(np.uint64))
    return keys


def match_ids(keys: Hashes, times: Ints, sorted_ids: Hashes, calendar: StreamCalendar) -> Hashes:
    """Return the id of each key if it is among `sorted_ids` under some scheme, and else 0."""
    days, ids = get_days(times, calendar), np.zeros(len(keys), np.uint64)
    for scheme in KeyScheme:
        candidates = recover_ids(keys, times, days, scheme)
        is_found = is_member(candidates, sorted_ids)
        ids[is_found] = candidates[is_found]
    return ids


def find_entries(
    chunks: Iterable[StoredChunk], sorted_ids: Hashes, calendar: StreamCalendar
) -> SaleBatch:
    """Return the entries of `chunks` whose id is among `sorted_ids`, in order."""
    parts = []
    for chunk in chunks:
        ids = match_ids(chunk.basket, chunk.time, sorted_ids, calendar)
        if ids.any():
            entries = chunk.load_entries()
            if entries.basket is not chunk.basket:
                ids = match_ids(entries.basket, entries.time, sorted_ids, calendar)
            parts.append(entries.take(np.flatnonzero(ids)))
    return concat_sale_batches(parts) if parts else make_empty_batch()


def to_receipts(entries: SaleBatch, sorted_ids: Hashes, calendar: StreamCalendar) -> Receipts:
    """Return the baskets that remain of `entries`, whose ids are all among `sorted_ids`."""
    baskets = to_whole_baskets(entries)
    baskets = baskets.take(np.flatnonzero(baskets.has_lines))
    ids = match_ids(baskets.key, baskets.time, sorted_ids, calendar)
    return Receipts.from_baskets(baskets, ids, calendar)


def make_empty_batch() -> SaleBatch:
    return make_tombstones(np.empty(0, np.uint64), np.empty(0, np.int64))


def make_tombstones(keys: Hashes, times: Ints) -> SaleBatch:
    """Return entries with no lines, which delete the baskets or lines that have `keys`."""
    offsets, no_values = np.zeros(len(keys) + 1, np.int64), np.empty(0, np.int64)
    no_labels = np.empty(0, np.int32)
    return SaleBatch(
        keys, keys, times, offsets, no_labels, no_values, no_values, ItemLabels.from_texts([], [])
    )
