"""The 28 days on which forecasts rest. Each day is stored once, as a blob of its own."""

from collections.abc import Iterator, Mapping

import msgspec
import numpy as np

from streamminer.alerts.stockout import records
from streamminer.alerts.stockout.records import (
    HISTORY_DAY_COUNT,
    Records,
    decode_records,
    encode_records,
    resize_records,
)
from streamminer.model.arrays import Ints
from streamminer.model.hash_arrays import join_keys
from streamminer.model.stored_names import use_stored_names

_STORE_BLOB = "stockouts/history"


class _StoredStoreDays(msgspec.Struct, rename=use_stored_names("stockout_history")):
    store_days: bytes
    item_count: int


class _StoredItemDay(msgspec.Struct, rename=use_stored_names("stockout_history_day")):
    day: int
    keys: bytes
    item_days: bytes


class SalesHistory:
    """Ring buffers, indexed by day modulo `HISTORY_DAY_COUNT`.

    The rows of `item_days` belong to the first of the detector's items, in the same order.
    """

    def __init__(self) -> None:
        self.store_days = np.zeros(HISTORY_DAY_COUNT, records.STORE_DAY)
        self.item_days = np.zeros((0, HISTORY_DAY_COUNT), records.ITEM_DAY)
        self._is_changed = False
        self._changed_days: dict[int, _StoredItemDay] = {}

    def add_day(self, store: Records, items: Records, today: Records, rows: Ints) -> None:
        """Add the day `store[0]`, which `archive_day` has ended, and keep only `rows` of `items`.

        `rows` starts with those that have a history, in ascending order.
        """
        day = store["day"].item()
        position, old_rows = day % HISTORY_DAY_COUNT, rows[rows < len(self.item_days)]
        if store["time_count"].item() > 1:
            self.store_days[position] = store[0]
            self._is_changed = True
        if not len(rows) and not len(self.item_days):
            return
        kept_days = today.take(rows)
        if not len(self.item_days) == len(old_rows) == len(rows):
            self.item_days = resize_records(self.item_days.take(old_rows, axis=0), len(rows))
            self.item_days[len(old_rows) :, position] = kept_days[len(old_rows) :]
        keys = items["key"][rows].tobytes()
        self._changed_days[position] = _StoredItemDay(day, keys, encode_records(kept_days))
        self._is_changed = True

    def take_changes(self) -> Iterator[tuple[str, bytes]]:
        """Yield the blobs changed since the last call."""
        if self._is_changed:
            stored = _StoredStoreDays(encode_records(self.store_days), len(self.item_days))
            yield _STORE_BLOB, msgspec.msgpack.encode(stored)
        for position, item_day in self._changed_days.items():
            yield f"{_STORE_BLOB}/{position}", msgspec.msgpack.encode(item_day)
        self._is_changed, self._changed_days = False, {}

    def restore_blobs(self, blobs: Mapping[str, bytes], items: Records) -> None:
        """Restore the history of the detector's `items` from a stream's `blobs`."""
        if _STORE_BLOB not in blobs:
            return
        stored = msgspec.msgpack.decode(blobs[_STORE_BLOB], type=_StoredStoreDays)
        self.store_days = decode_records(stored.store_days, records.STORE_DAY)
        self.item_days = np.zeros((stored.item_count, HISTORY_DAY_COUNT), records.ITEM_DAY)
        for position in range(HISTORY_DAY_COUNT):
            if blob := blobs.get(f"{_STORE_BLOB}/{position}"):
                item_day = msgspec.msgpack.decode(blob, type=_StoredItemDay)
                # An item's history may have ended since that day, and begun again.
                rows = np.flatnonzero(items["first_day"][: stored.item_count] <= item_day.day)
                stored_keys = np.frombuffer(item_day.keys, np.uint64)
                indices, stored_rows = join_keys(items["key"][rows], stored_keys)
                stored_days = decode_records(item_day.item_days, records.ITEM_DAY)
                self.item_days[rows[indices], position] = stored_days.take(stored_rows)
