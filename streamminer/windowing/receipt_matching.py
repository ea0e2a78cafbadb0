"""Match new entries with stored sales that have another key, so that each sale counts once.

Entries with equal keys replace each other in `deduplication`. The `deduplicate_` functions here
return their input preceded by tombstones for the stored baskets that it replaces.
"""

import numpy as np

from streamminer.model.arrays import Bools, Hashes, Ints
from streamminer.model.errors import InputError
from streamminer.model.hash_arrays import is_member, join_keys
from streamminer.model.hashing import combine_hashes, factorize_hashes
from streamminer.windowing.calendar import StreamCalendar
from streamminer.windowing.receipts import (
    ChunkSource,
    KeyScheme,
    Receipts,
    find_entries,
    get_day_range,
    get_days,
    is_date_only,
    is_same_time,
    make_tombstones,
    recover_ids,
    to_receipts,
)
from streamminer.windowing.sale_batch import MAX_TIME, SaleBatch, concat_sale_batches

MIN_COLLISIONS = 3
"""Fewer changed baskets than this may be corrections, however much they differ."""


def deduplicate_messages(
    entries: SaleBatch, scheme: KeyScheme, get_chunks: ChunkSource, calendar: StreamCalendar
) -> SaleBatch:
    """Match basket or line messages, whose keys follow `scheme`, with other formats' baskets.

    A basket replaces one with its id and day that has the same time or the same items. Lines take
    over the basket with their id and day, and `merge_lines` then replaces it item by item.
    """
    if not (matches := _find_stored(entries, scheme, get_chunks, calendar)):
        return entries
    rows, ids, stored = matches
    stored_keys, stored_times = stored.entries.key, stored.entries.time
    is_foreign = recover_ids(stored_keys, stored_times, stored.day, scheme) != stored.id
    if not is_foreign.any():
        return entries
    stored = stored.take(np.flatnonzero(is_foreign))
    new = Receipts.from_baskets(entries.take(rows), ids, calendar)
    new_rows, old_rows = join_keys(new.day_key, stored.day_key)
    new_times, old_times = new.entries.time[new_rows], stored.entries.time[old_rows]
    if entries.has_whole_baskets:
        is_same = is_same_time(new_times, old_times, calendar)
        is_same |= new.item_set[new_rows] == stored.item_set[old_rows]
        replaced = stored.entries.take(np.unique(old_rows[is_same]))
        return concat_sale_batches([make_tombstones(replaced.key, replaced.time), entries])

    new_keys = new.entries.basket[new_rows]
    nearest = np.argsort(np.abs(new_times - old_times), kind="stable")
    nearest = nearest[~np.isin(new_keys[nearest], stored_keys)]
    nearest = nearest[factorize_hashes(new_keys[nearest])[1]]
    replaced, keys = stored.entries.take(old_rows[nearest]), new_keys[nearest]
    rekeyed = replaced._replace(key=keys, basket=keys)
    return concat_sale_batches([make_tombstones(replaced.key, replaced.time), rekeyed, entries])


def deduplicate_file(
    baskets: SaleBatch, scheme: KeyScheme, get_chunks: ChunkSource, calendar: StreamCalendar
) -> SaleBatch:
    """Match a file's whole baskets with the stored ones that have their id and day.

    A re-export replaces them. The baskets of another terminal get keys of their own, and both
    count. Raises InputError if they are another terminal's but have no times to key them by.
    """
    if scheme == KeyScheme.ID:
        return deduplicate_messages(baskets, scheme, get_chunks, calendar)
    if not (matches := _find_stored(baskets, scheme, get_chunks, calendar)):
        return baskets
    rows, ids, stored = matches
    new = Receipts.from_baskets(baskets.take(rows), ids, calendar)
    if scheme == KeyScheme.TIME:
        new_rows, old_rows = join_keys(new.entries.key, stored.entries.key)
        _check_dated_baskets(new.take(new_rows), stored.take(old_rows), calendar)
        return deduplicate_messages(baskets, scheme, get_chunks, calendar)

    new_rows, old_rows = join_keys(new.day_key, stored.day_key)
    if not len(new_rows):
        return baskets
    same_time = is_same_time(new.entries.time[new_rows], stored.entries.time[old_rows], calendar)
    same_items = new.item_set[new_rows] == stored.item_set[old_rows]
    by_similarity = np.lexsort((~same_items, ~same_time, new_rows))
    _, first_indices, match_counts = np.unique(new_rows, return_index=True, return_counts=True)
    best = by_similarity[first_indices]
    new_matches, old_matches = new.take(new_rows[best]), stored.take(old_rows[best])
    _check_dated_baskets(new_matches, old_matches, calendar)
    is_replaced = _is_same_sale(new_matches, old_matches, same_time[best], match_counts > 1)

    replaced_keys = old_matches.entries.key[is_replaced]
    replaced_times = old_matches.entries.time[is_replaced]
    used_keys = np.setdiff1d(stored.entries.key, replaced_keys)
    keys, times = baskets.key.copy(), baskets.time.copy()
    colliding = np.flatnonzero(is_member(keys, used_keys))
    while len(colliding):
        keys[colliding] = combine_hashes(baskets.key[colliding], times[colliding].view(np.uint64))
        colliding = colliding[is_member(keys[colliding], used_keys)]
        times[colliding] += 1  # A third terminal has the same id and time: add a microsecond.
    is_obsolete = replaced_keys != keys[rows[new_rows[best][is_replaced]]]
    tombstones = make_tombstones(replaced_keys[is_obsolete], replaced_times[is_obsolete])
    return concat_sale_batches([tombstones, baskets._replace(key=keys, basket=keys, time=times)])


def merge_lines(entries: SaleBatch) -> SaleBatch:
    """Drop from each whole basket the items for which a later line of that basket has arrived."""
    if entries.has_whole_baskets:
        return entries
    is_whole = (entries.key == entries.basket) & (entries.basket != 0)
    if not (is_whole & entries.has_lines).any():
        return entries
    owners = entries.entry_of_line
    pairs, first_indices = factorize_hashes(
        combine_hashes(entries.basket[owners], entries.labels.keys[entries.label])
    )
    last_line = np.full(len(first_indices), -1)
    np.maximum.at(last_line, pairs, np.where(is_whole[owners], -1, owners))
    return entries.filter_lines(~is_whole[owners] | (last_line[pairs] < owners))


def _find_stored(
    entries: SaleBatch, scheme: KeyScheme, get_chunks: ChunkSource, calendar: StreamCalendar
) -> tuple[Ints, Hashes, Receipts] | None:
    """Return the indices and ids of the entries whose id is stored, and those stored baskets."""
    rows = np.flatnonzero((entries.basket != 0) & (entries.time < MAX_TIME))
    times = entries.time[rows]
    if not (len(rows) and (chunks := list(get_chunks(*get_day_range(times, calendar))))):
        return None
    ids = recover_ids(entries.basket[rows], times, get_days(times, calendar), scheme)
    sorted_ids = np.sort(ids)
    stored = to_receipts(find_entries(chunks, sorted_ids, calendar), sorted_ids, calendar)
    is_stored = is_member(ids, np.sort(stored.id))
    return (rows[is_stored], ids[is_stored], stored) if is_stored.any() else None


def _is_same_sale(new: Receipts, old: Receipts, same_time: Bools, is_id_shared: Bools) -> Bools:
    """Decide, from all the pairs of each day, whether `new[i]` is a version of `old[i]`.

    `is_id_shared[i]` says that several stored baskets of that day have the id of `new[i]`.
    """
    day_indices = np.unique(new.day, return_inverse=True)[1]

    def count_in_day(mask: Bools) -> Ints:
        return np.bincount(day_indices, mask).astype(np.int64)[day_indices]

    same_items = new.item_set == old.item_set
    is_moved = ~same_time & new.entries.has_lines  # A cancellation may have a time of its own.
    is_different = is_moved & ~same_items
    moved_count, different_count = count_in_day(is_moved), count_in_day(is_different)
    is_mostly_moved = moved_count > count_in_day(same_time & new.entries.has_lines)
    has_common_item = _has_common_item(new.entries, old.entries)
    is_other_terminal = (
        is_mostly_moved
        & (4 * different_count > moved_count)
        & (
            (different_count >= MIN_COLLISIONS)
            | (count_in_day(is_different & has_common_item) == 0)
        )
    )
    has_one_terminal = count_in_day(is_id_shared) == 0
    is_correction = has_one_terminal | same_time | (is_mostly_moved & same_items)
    is_same: Bools = np.where(is_other_terminal, same_time & same_items, is_correction)
    return is_same


def _has_common_item(first: SaleBatch, second: SaleBatch) -> Bools:
    """Return whether `first[i]` and `second[i]` have an item in common."""
    first_pairs, second_pairs = (
        combine_hashes(sales.entry_of_line.view(np.uint64), sales.labels.keys[sales.label])
        for sales in (first, second)
    )
    has_common = np.zeros(first.size, np.bool_)
    has_common[first.entry_of_line[is_member(first_pairs, np.sort(second_pairs))]] = True
    return has_common


def _check_dated_baskets(new: Receipts, old: Receipts, calendar: StreamCalendar) -> None:
    """Raise InputError if most pairs of a day lack a time of day and have different items."""
    rows = np.flatnonzero(
        new.entries.has_lines
        & (is_date_only(new.entries.time, calendar) | is_date_only(old.entries.time, calendar))
    )
    new_first, old_first = (
        sales.labels.keys[sales.label[sales.offsets[rows]]] for sales in (new.entries, old.entries)
    )
    is_different = (new_first != old_first) & (new.item_set[rows] != old.item_set[rows])
    days = np.zeros(len(rows), np.int64) if calendar.has_integer_times else new.day[rows]
    day_indices = np.unique(days, return_inverse=True)[1]
    different_counts = np.bincount(day_indices, is_different)
    count = int(different_counts[2 * different_counts > np.bincount(day_indices)].sum())
    if count >= MIN_COLLISIONS:
        raise InputError(
            f"{count:,} baskets have the id and the day of a different stored sale, and no time of "
            "day to tell them apart. If each terminal has its own receipt numbers, add its column "
            'or "$file" to fields.basket, as in ["$file", "Receipt"], and use a new state'
        )
