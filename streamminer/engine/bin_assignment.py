"""Assign a stream's inbox to bins, open or closed. Late data is handled here (closing rule 6).

New sales, late sales, resends, corrections and deletes take one path. Every bin that contains a
basket named in the inbox is split into entries, later entries replace earlier ones, and each basket
is assigned to the bin of its current time.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np

from streamminer.engine.closed_bins import MAX_CONSECUTIVE_EMPTY_BINS, ClosedBinStore
from streamminer.model.arrays import Hashes
from streamminer.model.hash_arrays import is_member
from streamminer.model.settings.time import DAY
from streamminer.windowing.deduplication import group_into_baskets
from streamminer.windowing.open_bins import OpenBins
from streamminer.windowing.receipt_matching import merge_lines
from streamminer.windowing.receipts import StoredChunk
from streamminer.windowing.sale_batch import MAX_TIME, SaleBatch, concat_sale_batches
from streamminer.windowing.watermark import MIN_TIME


def get_stored_chunks(
    open_bins: OpenBins, closed_bins: ClosedBinStore, min_time: int, max_time: int
) -> Iterator[StoredChunk]:
    """Yield the closed and open bins that overlap the times from `min_time` to `max_time`."""
    if min_time > MIN_TIME:
        min_time = closed_bins.calendar.bins.get_bounds(min_time)[0]
    for start in closed_bins.by_start.irange(min_time, max_time):
        closed_bin = closed_bins.by_start[start]
        yield StoredChunk(closed_bin.key, closed_bin.time, partial(closed_bins.get_entries, start))
    for start in open_bins.bins.irange(min_time, max_time):
        yield StoredChunk.from_entries(open_bins.read_chunk(open_bins.bins[start]))


def assign_to_bins(
    arrived: SaleBatch,
    open_bins: OpenBins,
    closed_bins: ClosedBinStore,
    closed_until: int,
    *,
    unique_id: bool,
    keep_empty: bool,
) -> None:
    """Merge the entries `arrived` into `open_bins` and `closed_bins`.

    Parameters
    ----------
    closed_until
        The end of the last closed bin. An earlier sale is late, and amends its closed bin.
    unique_id
        Whether an entry may replace a basket in any bin, rather than only on its own day.
    keep_empty
        Whether a closed bin with no baskets is kept.
    """
    if not arrived.size:
        return
    bins = closed_bins.calendar.bins
    min_time, max_time = MIN_TIME, MAX_TIME
    if not unique_id and arrived.time.max() < MAX_TIME:
        margin = (
            0 if closed_bins.calendar.has_integer_times else 2 * DAY
        )  # A business day is shorter than this.
        min_time, max_time = (
            bins.get_bounds(int(arrived.time.min()) - margin)[0],
            int(arrived.time.max()) + margin,
        )

    arrived_keys = np.sort(np.concatenate([arrived.key, arrived.basket]))
    arrived_keys = arrived_keys[arrived_keys.searchsorted(np.uint64(1)) :]
    affected_entries, reopened_starts = [], []
    for start in list(closed_bins.by_start.irange(min_time, max_time)):
        closed_bin = closed_bins.by_start[start]
        if _contains_any_key(arrived_keys, closed_bin.key) or (
            closed_bin.lines and _contains_any_basket(arrived_keys, closed_bin.lines)
        ):
            affected_entries.append(closed_bins.get_entries(start))
            reopened_starts.append(start)
    for start in list(open_bins.bins.irange(min_time, max_time)):
        if _contains_any_basket(arrived_keys, open_bins.read_chunk(open_bins.bins[start])):
            affected_entries.append(open_bins.pop_bin(start))
    entries = merge_lines(concat_sale_batches([*affected_entries, arrived]))
    for start in reopened_starts:
        if keep_empty:
            closed_bins.put_bin(closed_bins.create_empty_bin(start))
        else:
            closed_bins.remove_bin(start)

    oldest_start = next(iter(closed_bins.by_start), MIN_TIME)
    order, starts, times = group_into_baskets(entries)
    for start, _, first, last in bins.split_sorted_times(times):
        bin_entries = entries.take(order[starts[first] : starts[last]])
        if start >= closed_until:
            existing = [open_bins.pop_bin(start)] if start in open_bins.bins else []
            open_bins.put_bin(start, concat_sale_batches([*existing, bin_entries]))
            continue
        existing = [closed_bins.get_entries(start)] if start in closed_bins.by_start else []
        amended = closed_bins.aggregate_bin(
            start, concat_sale_batches([*existing, bin_entries]), rename=False
        )
        if amended.tulist.basket_count or keep_empty:
            closed_bins.put_bin(amended)
        else:
            closed_bins.remove_bin(start)
    if keep_empty and closed_bins.by_start:
        _fill_empty_bins(closed_bins, oldest_start)


def _fill_empty_bins(closed_bins: ClosedBinStore, end: int) -> None:
    """Add the empty bins between earlier sales that were loaded late and the bin at `end`."""
    start = closed_bins.by_start.keys()[0]
    for _ in range(MAX_CONSECUTIVE_EMPTY_BINS):
        if (start := closed_bins.calendar.bins.get_bounds(start)[1]) >= end:
            return
        if start not in closed_bins.by_start:
            closed_bins.put_bin(closed_bins.create_empty_bin(start))


def _contains_any_basket(arrived_keys: Hashes, entries: SaleBatch) -> bool:
    return _contains_any_key(arrived_keys, entries.key) or (
        not entries.has_whole_baskets and _contains_any_key(arrived_keys, entries.basket)
    )


def _contains_any_key(sorted_keys: Hashes, keys: Hashes) -> bool:
    return bool(is_member(keys, sorted_keys).any())
