"""Upserts, tombstones, and the grouping of lines into baskets.

An entry replaces any earlier entry with the same key. A tombstone is an entry with no lines.
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from streamminer.jit import jit_cached
from streamminer.model.arrays import Bools, Codes, Hashes, Ints
from streamminer.model.batch import ANY_STREAM, TICK, UNTIMED, Batch
from streamminer.model.hashing import combine_hashes, factorize_hashes
from streamminer.model.settings.time import TimeSettings
from streamminer.windowing.calendar import BusinessCalendar
from streamminer.windowing.sale_batch import MAX_TIME, ItemLabels, SaleBatch


def resolve_times_and_keys(
    batch: Batch, time_settings: TimeSettings, zones: Mapping[str, str | None]
) -> SaleBatch:
    """Return the entries of `batch` with their event times and deduplication keys.

    `zones` maps each stream in `batch` to its time zone.
    """
    times, day_numbers = np.empty((2, len(batch)), np.int64)
    is_keyed_by_day = batch.per_line and not batch.unique_id
    distinct_zones = {zones[stream] for stream in batch.streams} or {None}
    for zone in distinct_zones:
        rows: slice | Bools = slice(None)
        if len(distinct_zones) > 1:
            rows = np.array([zones[stream] == zone for stream in batch.streams])[batch.stream]
        calendar = BusinessCalendar(time_settings, zone)
        zone_times = times[rows] = calendar.resolve_times(batch.time[rows], batch.zone[rows])
        if is_keyed_by_day:
            day_numbers[rows] = np.where(
                batch.zone[rows] == TICK, zone_times, calendar.get_business_days(zone_times)
            )
    times[batch.zone == UNTIMED] = MAX_TIME

    basket = batch.id
    if not batch.unique_id:
        basket = combine_hashes(
            batch.id, (day_numbers if is_keyed_by_day else times).view(np.uint64)
        )
        basket[batch.id == 0] = 0
    key = basket
    if batch.per_line:
        key = np.zeros(len(batch), np.uint64)
        if batch.line_id is not None:
            key = combine_hashes(key if batch.unique_id else basket, batch.line_id)
            key[batch.line_id == 0] = 0
    labels = ItemLabels.from_texts(batch.items, batch.names)
    lines = batch.item, batch.quantity, batch.utility
    return SaleBatch(key, basket, times, batch.offsets, *lines, labels, batch.unit_price)


def group_rows_by_stream(batch: Batch) -> Iterator[tuple[str, Ints]]:
    """Yield each stream's name and its row indices in `batch`, in input order.

    A tombstone that names no stream is among the rows of every stream.
    """
    stream_numbers_by_name: dict[str, int] = {}
    listed_numbers = [
        stream_numbers_by_name.setdefault(stream, len(stream_numbers_by_name))
        for stream in batch.streams
    ]
    if len(stream_numbers_by_name) == 1:
        yield batch.streams[0], np.arange(len(batch))
        return
    any_stream_rows = np.flatnonzero(batch.stream == ANY_STREAM)
    # ANY_STREAM is -1, so it picks the number that is appended here.
    stream_numbers = np.array([*listed_numbers, len(stream_numbers_by_name)], np.int32)[
        batch.stream
    ]
    order, starts = counting_sort(stream_numbers, len(stream_numbers_by_name) + 1)
    for stream, number in stream_numbers_by_name.items():
        rows = order[starts[number] : starts[number + 1]]
        if len(rows):
            yield stream, np.union1d(rows, any_stream_rows) if len(any_stream_rows) else rows


class BasketIndex(NamedTuple):
    """The baskets of a `SaleBatch`, in time order."""

    order: Ints
    """The indices of the entries that no later entry replaces, grouped by basket."""
    starts: Ints
    """Basket `b` consists of the entries `order[starts[b] : starts[b + 1]]`."""
    time: Ints
    """Per basket, the time of its earliest entry."""


def group_into_baskets(entries: SaleBatch, *, keep_tombstones: bool = False) -> BasketIndex:
    """Drop the entries that later ones replace, and group the others into baskets.

    Tombstones are dropped too, unless `keep_tombstones` is set.
    """
    is_current, is_whole = _find_latest_versions(entries.key), entries.has_whole_baskets
    if not is_whole:
        is_current &= ~_find_replaced_lines(entries)
    order = np.flatnonzero(is_current if keep_tombstones else is_current & entries.has_lines)
    times = entries.time[order]
    if is_whole:
        time_order = _argsort_times(times)
        return BasketIndex(order[time_order], np.arange(len(order) + 1), times[time_order])
    basket = entries.basket[order]
    rows_without_id = np.flatnonzero(basket == 0)
    basket[rows_without_id] = combine_hashes(
        rows_without_id.view(np.uint64), rows_without_id.view(np.uint64)
    )
    basket_numbers, first_indices = factorize_hashes(basket)
    earliest_times = np.full(len(first_indices), MAX_TIME)
    np.minimum.at(earliest_times, basket_numbers, times)
    time_order = _argsort_times(earliest_times)
    rank = np.empty(len(first_indices), np.int32)
    rank[time_order] = np.arange(len(first_indices))
    basket_order, starts = counting_sort(rank[basket_numbers], len(first_indices))
    return BasketIndex(order[basket_order], starts, earliest_times[time_order])


def to_whole_baskets(entries: SaleBatch) -> SaleBatch:
    """Return one entry for each basket or tombstone of `entries`, in time order."""
    order, starts, time = group_into_baskets(entries, keep_tombstones=True)
    key = entries.basket[order[starts[:-1]]]
    ordered = entries.take(order)
    return ordered._replace(key=key, basket=key, time=time, offsets=ordered.offsets[starts])


def _find_latest_versions(keys: Hashes) -> Bools:
    """Return a mask of the last occurrence of each key, and of every key that is 0."""
    is_latest: Bools = keys == 0
    if not is_latest.all():
        _, first_indices = factorize_hashes(keys[::-1].copy())
        is_latest[len(keys) - 1 - first_indices] = True
    return is_latest


def _find_replaced_lines(entries: SaleBatch) -> Bools:
    """Return a mask of the entries that precede a whole version or a tombstone of their basket."""
    whole_rows = np.flatnonzero((entries.key == entries.basket) & (entries.key != 0))
    if not len(whole_rows):
        return np.zeros(entries.size, np.bool_)
    basket_numbers, first_indices = factorize_hashes(entries.basket)
    last_whole_rows = np.full(len(first_indices), -1)
    np.maximum.at(last_whole_rows, basket_numbers[whole_rows], whole_rows)
    return np.arange(entries.size) < last_whole_rows[basket_numbers]


def _argsort_times(times: Ints) -> Ints:
    """Return a stable argsort of `times`. A narrow range, such as periods, takes O(n)."""
    if len(times):
        min_time = int(times.min())
        time_range = int(times.max()) - min_time + 1
        if time_range <= len(times):
            return counting_sort((times - min_time).astype(np.int32), time_range)[0]
    return np.argsort(times, kind="stable")


@jit_cached
def counting_sort(codes: Codes, code_count: int) -> tuple[Ints, Ints]:
    """Return the stable order of `codes`, and the index in it at which each code starts."""
    starts = np.zeros(code_count + 2, np.int64)
    for i in range(len(codes)):
        starts[codes[i] + 2] += 1
    for code in range(code_count):
        starts[code + 2] += starts[code + 1]
    order = np.empty(len(codes), np.int64)
    for i in range(len(codes)):
        order[starts[codes[i] + 1]] = i
        starts[codes[i] + 1] += 1
    return order, starts[: code_count + 1]
