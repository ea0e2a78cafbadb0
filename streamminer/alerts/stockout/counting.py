"""Count a day's lines slot by slot, with a check after each slot, and archive the day."""

import numpy as np

from streamminer.alerts.stockout.gaps import check_items, measure_gap
from streamminer.alerts.stockout.records import (
    CELL_COUNT,
    CELL_LENGTH,
    CELLS_PER_HOUR,
    CLOSING_GAP,
    COUNTER_CLOSED,
    HISTORY_DAY_COUNT,
    LONGEST_GAP,
    OPENING_GAP,
    RECOVERED,
    SELLING,
    SOLD_OUT,
    Record,
    Records,
)
from streamminer.jit import jit_cached, jit_internal
from streamminer.model.arrays import Codes, Hashes, Ints
from streamminer.windowing.watermark import MIN_TIME

MIN_PEAK_BASKETS = 6
"""An item keeps a history while one of its days has this many baskets."""
_MAX_COUNT = np.iinfo(np.uint16).max
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


@jit_cached
def run_checks(
    lines: Records,
    until: int,
    slot_length: int,
    min_loss: float,
    stores: Records,
    items: Records,
    today: Records,
    forecasts: Records,
) -> tuple[bool, int]:
    """Count the sorted `lines` of the day `stores[0]`, in the slots that end by `until`.

    Returns
    -------
    has_transition
        Whether it stopped after a check that set an item's transition.
    required_capacity
        If it stopped because `items` may be too short for the next slot, the length needed. Else 0.
    """
    store = stores[0]
    index = np.zeros(_get_table_size(len(items)), np.int32)
    for row in range(store["item_count"]):
        index[_find_index_position(index, items, items[row]["key"])] = row + 1
    low, seen = 0, np.empty(0, np.uint64)
    while low < len(lines) and lines[low]["check_time"] < store["end"]:
        slot_end = min((lines[low]["check_time"] // slot_length + 1) * slot_length, store["end"])
        if slot_end > until:
            break
        high = low
        while high < len(lines) and lines[high]["check_time"] < slot_end:
            high += 1
        if store["item_count"] + high - low > len(items):
            return False, store["item_count"] + high - low
        table_size = _get_table_size(2 * (high - low))
        if table_size > len(seen):
            seen = np.empty(table_size, np.uint64)
        seen[:table_size] = 0
        has_transition = _count_slot(
            lines[low:high], store, items, today, forecasts, index, seen[:table_size]
        )
        low, store["checked_until"] = high, slot_end
        if store["time_count"] > 1:
            has_transition |= check_items(store, items, today, forecasts, min_loss)
        if has_transition:
            return True, 0
    return False, 0


@jit_internal
def _count_slot(
    lines: Records,
    store: Record,
    items: Records,
    today: Records,
    forecasts: Records,
    index: Codes,
    seen: Hashes,
) -> bool:
    """Count each basket, and each item in it, once. Return whether an item is back in stock.

    All the baskets of one time are counted before their items, so their order has no effect.
    """
    low, has_transition = 0, False
    while low < len(lines):
        time, high, basket_count = lines[low]["check_time"], low, 0
        previous_basket = np.uint64(0)
        while high < len(lines) and lines[high]["check_time"] == time:
            basket = lines[high]["basket"]
            if basket and basket != previous_basket:
                basket_count += _add_to_set(seen, basket)
            previous_basket = basket
            high += 1
        cell = min(max((time - store["cell_origin"]) // CELL_LENGTH, 0), CELL_COUNT - 1)
        gap_end = store["baskets"]
        store["baskets"] += basket_count
        store["cell_baskets"][cell] += basket_count
        store["time_count"] += basket_count > 0
        for i in range(low, high):
            line = lines[i]
            position = _find_index_position(index, items, line["item"])
            if not index[position]:
                new_item = items[store["item_count"]]
                new_item["key"], new_item["first_day"] = line["item"], store["day"]
                new_item["last_sale"] = MIN_TIME
                store["item_count"] += 1
                index[position] = store["item_count"]
            row = index[position] - 1
            item, item_day = items[row], today[row]
            if line["time"] > item["last_sale"] or line["basket"]:
                if item["status"] != SELLING:
                    has_transition |= item["status"] == SOLD_OUT
                    if line["time"] < time and not item_day["baskets"]:
                        item_day["is_late"] = True
                    _end_outage(store, item, item_day, forecasts[row], cell)
                    item["transition"] = RECOVERED * (item["status"] == SOLD_OUT)
                    item["status"] = SELLING
                kind = LONGEST_GAP if item["gap_start"] else OPENING_GAP
                _record_gap(item, item_day, kind, gap_end, cell)
                item["last_sale"] = line["time"]
                item["gap_start"], item["gap_cell"] = store["baskets"], cell
            if line["basket"] and _add_to_set(seen, line["basket"] * _MULTIPLIER + line["item"]):
                hour = cell // CELLS_PER_HOUR
                item_day["baskets"] += 1
                item_day["hour_baskets"][hour] = min(item_day["hour_baskets"][hour] + 1, _MAX_COUNT)
                item_day["utility"] += line["utility"]
        low = high
    return has_transition


@jit_cached
def archive_day(
    stores: Records, items: Records, today: Records, forecasts: Records, history: Records
) -> Ints:
    """End the day `stores[0]`. Return each item's priority for keeping a history, or 0 for none.

    The day replaces the oldest in `history`, for the items that have one.
    """
    store = stores[0]
    priorities = np.zeros(store["item_count"], np.int64)
    for row in range(len(priorities)):
        item, item_day = items[row], today[row]
        _record_gap(item, item_day, CLOSING_GAP, store["baskets"], CELL_COUNT - 1)
        if item["status"] != SELLING:
            _end_outage(store, item, item_day, forecasts[row], CELL_COUNT - 1)
        item["status"] = SOLD_OUT if item["status"] == SOLD_OUT else SELLING
        item["gap_start"] = item["gap_cell"] = 0
        total = peak = item_day["baskets"] * (store["time_count"] > 1)
        if item_day["is_late"]:  # Its history no longer predicts its live sales.
            item["first_day"] = store["day"]
        if row < len(history):
            history[row, store["day"] % HISTORY_DAY_COUNT] = item_day
            for day in range(HISTORY_DAY_COUNT):
                total += history[row, day]["baskets"]
                peak = max(peak, history[row, day]["baskets"])
        priorities[row] = (
            -MIN_TIME if item["status"] == SOLD_OUT else total * (peak >= MIN_PEAK_BASKETS)
        )
    return priorities


@jit_internal
def _end_outage(store: Record, item: Record, item_day: Record, forecast: Record, cell: int) -> None:
    """Censor the hours of the current gap, which ends in `cell`, and count its lost baskets."""
    if item["status"] in (SOLD_OUT, COUNTER_CLOSED):
        for hour in range(item["gap_cell"] // CELLS_PER_HOUR, cell // CELLS_PER_HOUR + 1):
            item_day["censored_hours"] |= 1 << hour
    if item["status"] == SOLD_OUT and forecast["threshold"]:
        item["lost_baskets"] += measure_gap(store, item, item_day, forecast, item["gap_start"])[0]


@jit_internal
def _record_gap(item: Record, item_day: Record, kind: int, gap_end: int, cell: int) -> None:
    """Keep the current gap in `item_day` if it is the longest of its `kind`."""
    if gap_end - item["gap_start"] > item_day["gap_baskets"][kind]:
        item_day["gap_baskets"][kind] = min(gap_end - item["gap_start"], _MAX_COUNT)
        item_day["gap_first_cell"][kind], item_day["gap_last_cell"][kind] = item["gap_cell"], cell


@jit_internal
def _get_table_size(key_count: int) -> int:
    size = 16
    while size < 2 * key_count:
        size *= 2
    return size


@jit_internal
def _find_index_position(index: Codes, items: Records, key: np.uint64) -> int:
    """Return the position of `key` in the hash table `index`, which holds each row plus 1."""
    position = np.int64(key & np.uint64(len(index) - 1))
    while index[position] and items[index[position] - 1]["key"] != key:
        position = (position + 1) & (len(index) - 1)
    return int(position)


@jit_internal
def _add_to_set(table: Hashes, key: np.uint64) -> bool:
    """Add `key` to the hash table `table`, and return whether it was new."""
    position = np.int64(key & np.uint64(len(table) - 1))
    while table[position] and table[position] != key:
        position = (position + 1) & (len(table) - 1)
    is_new = not table[position]
    table[position] = key
    return is_new
