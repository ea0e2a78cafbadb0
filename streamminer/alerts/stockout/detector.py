"""One stream's stock-out checks: its pending lines, the current day, and 28 days of history."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import msgspec
import numpy as np

from streamminer.alerts.stockout import records
from streamminer.alerts.stockout.counting import archive_day, run_checks
from streamminer.alerts.stockout.forecast import compute_forecasts
from streamminer.alerts.stockout.gaps import measure_gap
from streamminer.alerts.stockout.history import SalesHistory
from streamminer.alerts.stockout.pending_lines import (
    PARTITION,
    WATERMARK,
    WATERMARK_COLUMN_COUNT,
    PendingLines,
    advance_watermarks,
)
from streamminer.alerts.stockout.records import decode_records, encode_records, resize_records
from streamminer.model.arrays import Codes, Hashes, Ints
from streamminer.model.errors import StateError
from streamminer.model.money import SCALE
from streamminer.model.settings.alerts import AlertSettings
from streamminer.model.settings.time import DAY
from streamminer.model.stored_names import use_stored_names
from streamminer.windowing.calendar import ONE_DAY, BinAssigner, BusinessCalendar
from streamminer.windowing.sale_batch import MAX_TIME, SaleBatch
from streamminer.windowing.watermark import MIN_TIME

MAX_HISTORY_ITEMS = 2_000
DAY_BLOB, WATERMARKS_BLOB = "stockouts/day", "stockouts/watermarks"


class Stockout(NamedTuple):
    """An item whose alert a check raises or resolves."""

    row: int
    item_hash: int
    transition: int
    """`records.RAISED`, `records.RECOVERED` or `records.EXPIRED`."""
    check_time: int
    last_sale: int
    gap_start: int
    """The later of `last_sale` and the start of the business day."""
    store_baskets: int
    """All the baskets since `gap_start`."""
    expected_baskets: float
    """The item's, since `gap_start`. For a resolution, those of the whole stock-out."""
    basket_utility: float
    """The item's mean utility in a basket, in ten-thousandths."""
    surprisal: float
    threshold: float
    sold_baskets: int
    earlier_store_baskets: int
    """The item's baskets and all the baskets of the day before `gap_start`."""


class _StoredWatermarks(msgspec.Struct, rename=use_stored_names("stockout_watermarks")):
    watermarks: list[list[int]]
    entry_count: int


class _StoredRecords(msgspec.Struct, rename=use_stored_names("stockout_records")):
    """The current day."""

    store_days: bytes
    item_days: bytes
    items: bytes


class StockoutDetector:
    """Counts a stream's lines in event-time slots, and checks its items at the end of each.

    A sale counts as it first arrived. A correction or a cancellation does not remove it, since the
    item was in stock when it was rung up.
    """

    def __init__(self, settings: AlertSettings, calendar: BusinessCalendar) -> None:
        self.slot_length = settings.get_stockout_interval_us()
        self.checked_until = MIN_TIME
        self.pending = PendingLines()
        self._chance = float(settings.stockout_chance)
        self._min_loss = float(settings.stockout_min_loss) * SCALE
        self._calendar, self._days = calendar, BinAssigner(calendar, ONE_DAY)
        self._watermarks: Ints = np.empty((0, WATERMARK_COLUMN_COUNT), np.int64)
        self._day_end = MIN_TIME
        self._store = np.zeros(1, records.STORE_DAY)
        self._items, self._today = np.zeros(0, records.ITEM), np.zeros(0, records.ITEM_DAY)
        self._history = SalesHistory()
        self._forecasts = np.zeros(0, records.FORECAST)
        self._changed_blobs: set[str] = set()

    @property
    def next_check_time(self) -> int:
        """The end of the first slot that has pending lines, or `MAX_TIME`."""
        if (time := self.pending.first_time) == MAX_TIME:
            return MAX_TIME
        day_end = self._day_end if time < self._day_end else self._days.get_bounds(time)[1]
        return min(time - time % self.slot_length + self.slot_length, day_end)

    def get_watermarks(self) -> dict[int, int]:
        """Return the watermark of each partition."""
        return {row[PARTITION]: row[WATERMARK] for row in self._watermarks.tolist()}

    def add_messages(
        self, entries: SaleBatch, partitions: Codes, watermark_times: Ints, lateness: int
    ) -> None:
        """Add live `entries`. The two arrays have a value for each entry that has lines."""
        self._watermarks, due_times = advance_watermarks(
            self._watermarks, partitions, watermark_times, lateness, self.slot_length
        )
        if len(due_times) < entries.size:
            entries = entries.take(np.flatnonzero(entries.has_lines))
        self.pending.add_entries(entries, np.maximum(due_times, self.checked_until))
        self._changed_blobs.add(WATERMARKS_BLOB)

    def add_file_baskets(self, baskets: SaleBatch) -> None:
        self.pending.add_entries(baskets, np.full(baskets.size, self.checked_until))
        self._changed_blobs.add(WATERMARKS_BLOB)

    def add_omitted_lines(self, items: Hashes, times: Ints) -> None:
        """Add lines that were sold but not mined, so that their items do not seem sold out."""
        self.pending.add_sightings(items, times, self.checked_until)

    def run_until(self, until: int) -> list[Stockout]:
        """Run the checks up to `until`, or to the first with transitions, and return those."""
        while self.next_check_time <= until:
            if self.pending.first_time >= self._day_end:
                self._start_day(self.pending.first_time)
            has_transition, required_capacity = run_checks(
                self.pending.read_lines(min(until, self._day_end)),
                until,
                self.slot_length,
                self._min_loss,
                self._store,
                self._items,
                self._today,
                self._forecasts,
            )
            self.checked_until = self._store["checked_until"].item()
            self.pending.remove_lines(self.checked_until)
            self._changed_blobs.add(DAY_BLOB)
            if required_capacity:
                self._items = resize_records(self._items, 2 * required_capacity)
                self._today = resize_records(self._today, 2 * required_capacity)
            if has_transition:
                rows = np.flatnonzero(self._items["transition"]).tolist()
                stockouts = [*map(self._describe_transition, rows)]
                self._items["transition"] = 0
                return stockouts
        return []

    def suppress_alert(self, stockout: Stockout) -> None:
        """Undo the raising of `stockout`. Its item is checked again after a sale, or tomorrow."""
        self._items["status"][stockout.row] = records.SUPPRESSED

    def defer_alert(self, stockout: Stockout) -> None:
        """Undo the raising of `stockout`. Its item is checked again at the next check."""
        self._items["status"][stockout.row] = records.SELLING

    def find_successors(self, stockout: Stockout) -> Hashes:
        """Return the items that are new since about the last sale of `stockout`, and sell now."""
        items = self._items[: self._store["item_count"].item()]
        first_day = self._get_day_number(stockout.last_sale) - 1
        is_new = (items["first_day"] >= first_day) & (items["last_sale"] > stockout.last_sale)
        is_frequent = self._today["baskets"][: len(items)] >= stockout.expected_baskets / 4
        successors: Hashes = items["key"][is_new & is_frequent]
        return successors

    def measure_lost_baskets(self, item_hash: int) -> float:
        """Return the expected baskets of the open stock-out of `item_hash` so far."""
        keys = self._items["key"][: len(self._forecasts)]
        lost_baskets = 0.0
        for row in np.flatnonzero(keys == np.uint64(item_hash)).tolist():
            item, forecast = self._items[row], self._forecasts[row]
            lost_baskets += float(item["lost_baskets"])
            if item["status"] == records.SOLD_OUT and forecast["threshold"]:
                arguments = self._store[0], item, self._today[row], forecast
                lost_baskets += measure_gap(*arguments, int(item["gap_start"]))[0]
        return lost_baskets

    def take_changes(self) -> Iterator[tuple[str, bytes | None]]:
        """Yield the blobs changed since the last call. None deletes a blob."""
        yield from self.pending.take_changes()
        encode = msgspec.msgpack.encode
        if WATERMARKS_BLOB in self._changed_blobs:
            watermarks = _StoredWatermarks(self._watermarks.tolist(), self.pending.entry_count)
            yield WATERMARKS_BLOB, encode(watermarks)
        if DAY_BLOB in self._changed_blobs:
            count = self._store["item_count"].item()
            arrays = self._store, self._today[:count], self._items[:count]
            yield DAY_BLOB, encode(_StoredRecords(*map(encode_records, arrays)))
        yield from self._history.take_changes()
        self._changed_blobs.clear()

    def restore_blobs(self, blobs: Mapping[str, bytes]) -> None:
        """Restore the state from a stream's `blobs`. With none of its own, it has no history."""
        decode = msgspec.msgpack.decode
        try:
            if WATERMARKS_BLOB in blobs:
                stored = decode(blobs[WATERMARKS_BLOB], type=_StoredWatermarks)
                watermarks = np.array(stored.watermarks, np.int64)
                self._watermarks = watermarks.reshape(-1, WATERMARK_COLUMN_COUNT)
                self.pending.entry_count = stored.entry_count
            if DAY_BLOB in blobs:
                day = decode(blobs[DAY_BLOB], type=_StoredRecords)
                self._store = decode_records(day.store_days, records.STORE_DAY)
                self._today = decode_records(day.item_days, records.ITEM_DAY)
                self._items = decode_records(day.items, records.ITEM)
                self._day_end, self.checked_until = self._store[["end", "checked_until"]].item()
                self._history.restore_blobs(blobs, self._items)
                self._update_forecasts()
            self.pending.restore_blobs(blobs, self.checked_until)
        except (msgspec.DecodeError, ValueError) as error:
            raise StateError(f"The state has an invalid stock-out blob: {error}.") from error

    def _start_day(self, time: int) -> None:
        """Archive the current day, and start the one that contains `time`."""
        if self._day_end > MIN_TIME:
            self._archive_day()
        start, self._day_end = self._days.get_bounds(time)
        midday, day = start + DAY // 2, self._get_day_number(start + DAY // 2)
        local_start = day * DAY + self._calendar.day_start
        cell_origin = midday - (self._calendar.to_local_time(midday) - local_start)
        item_count = len(self._history.item_days)
        fields = day, start, self._day_end, cell_origin, self.checked_until, item_count
        self._store[0] = *fields, 0, 0, 0
        self._update_forecasts()

    def _archive_day(self) -> None:
        """Add the current day to the history, and keep only the items that sell often enough."""
        items, today, history = self._items, self._today, self._history.item_days
        history[today["is_late"][: len(history)]] = 0
        priorities = archive_day(self._store, items, today, self._forecasts, history)
        rows = np.flatnonzero(priorities)
        if len(rows) > MAX_HISTORY_ITEMS:
            order = np.lexsort((items["key"][rows], -priorities[rows]))
            rows = np.sort(rows[order[:MAX_HISTORY_ITEMS]])
        # The order of new rows must not depend on that of simultaneous baskets.
        new_rows = rows[rows.searchsorted(len(history)) :]
        new_rows[:] = new_rows[items["key"][new_rows].argsort()]
        self._history.add_day(self._store, items, today, rows)
        self._items = resize_records(items.take(rows), len(items))
        self._today = np.zeros(len(items), records.ITEM_DAY)

    def _update_forecasts(self) -> None:
        day = self._store["day"].item()
        self._forecasts = compute_forecasts(
            self._items, self._history.item_days, self._history.store_days, day, self._chance
        )

    def _get_day_number(self, time: int) -> int:
        return (self._calendar.to_local_time(time) - self._calendar.day_start) // DAY

    def _describe_transition(self, row: int) -> Stockout:
        store, item, forecast = self._store[0], self._items[row], self._forecasts[row]
        expected, surprisal = float(item["lost_baskets"]), 0.0
        if item["transition"] == records.RAISED:
            gap_start = int(item["gap_start"])
            expected, surprisal = measure_gap(store, item, self._today[row], forecast, gap_start)
        return Stockout(
            row=row,
            item_hash=int(item["key"]),
            transition=int(item["transition"]),
            check_time=self.checked_until,
            last_sale=int(item["last_sale"]),
            gap_start=int(max(item["last_sale"], store["start"])),
            store_baskets=int(store["baskets"] - item["gap_start"]),
            expected_baskets=expected,
            basket_utility=float(forecast["basket_utility"]),
            surprisal=surprisal,
            threshold=float(forecast["threshold"]),
            sold_baskets=int(self._today[row]["baskets"]),
            earlier_store_baskets=int(item["gap_start"]),
        )
