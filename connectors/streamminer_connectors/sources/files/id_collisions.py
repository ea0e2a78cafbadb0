"""Detection of files that use the same basket ids for different sales."""

from collections.abc import Sequence

import numpy as np

from streamminer.model.arrays import Bools, Hashes, Ints
from streamminer.model.batch import DATE, TICK, Batch
from streamminer.model.errors import InputError
from streamminer.model.hashing import combine_hashes, factorize_hashes, hash_texts
from streamminer.model.read_result import ReadResult
from streamminer.model.settings.time import DAY

_MIN_COLLISION_COUNT = 3
"""Fewer baskets that differ in both time and items may be corrections."""


def check_id_collisions(read_results: Sequence[ReadResult], day_offset_us: int) -> None:
    """Raise `InputError` if most baskets that one file would replace in another are other sales."""
    files = [
        result for result in read_results if result.batch.per_line and not result.batch.unique_id
    ]
    files = [result for result in files if len(result.batch.item)]
    if len(files) < 2:
        return
    spans = np.array(
        [
            [days.min(), days.max()]
            for days in (_compute_business_days(result.batch, day_offset_us) for result in files)
        ]
    )
    parts = []
    for file_index, read_result in enumerate(files):
        other_spans = np.delete(spans, file_index, axis=0)
        other_spans = other_spans[
            (other_spans[:, 0] <= spans[file_index, 1])
            & (other_spans[:, 1] >= spans[file_index, 0])
        ]
        if len(other_spans):
            days = _compute_business_days(read_result.batch, day_offset_us)
            is_overlapping = (days >= other_spans[:, 0].min()) & (days <= other_spans[:, 1].max())
            baskets = _fingerprint_baskets(read_result.batch, days, is_overlapping)
            parts.append((np.full(len(baskets[0]), file_index), *baskets))
    if not parts:
        return
    file, key, start, items = map(np.concatenate, zip(*parts, strict=True))
    order = np.argsort(key, kind="stable")
    is_same_key = key[order[:-1]] == key[order[1:]]
    old, new = order[:-1][is_same_key], order[1:][is_same_key]
    pairs, pair = np.unique(file[old] * len(files) + file[new], return_inverse=True)
    is_different = (start[old] != start[new]) & (items[old] != items[new])
    counts = np.bincount(pair[is_different], minlength=len(pairs))
    for pair_index in np.flatnonzero(
        (counts >= _MIN_COLLISION_COUNT) & (2 * counts > np.bincount(pair))
    ):
        earlier, later = divmod(int(pairs[pair_index]), len(files))
        raise InputError(
            _describe_collisions(files[earlier], files[later], int(counts[pair_index]))
        )


def _compute_business_days(batch: Batch, day_offset_us: int) -> Ints:
    starts = np.where(batch.zone == DATE, 0, day_offset_us)
    return np.where(batch.zone == TICK, batch.time, (batch.time - starts) // DAY)


def _fingerprint_baskets(batch: Batch, days: Ints, mask: Bools) -> tuple[Hashes, Hashes, Hashes]:
    """Return each basket's key, its time (or first item, with dates only) and its items' hash."""
    rows = np.flatnonzero(mask & (np.diff(batch.offsets) > 0))
    keys = combine_hashes(batch.id[rows], hash_texts(batch.streams)[batch.stream[rows]])
    keys = combine_hashes(keys, days[rows].view(np.uint64))
    baskets, first_rows = factorize_hashes(keys)
    item = hash_texts(batch.items)[batch.item[batch.offsets[rows]]]
    items = np.zeros(len(first_rows), np.uint64)
    np.add.at(items, baskets, item)
    has_time_of_day = ~np.isin(batch.zone[rows[first_rows]], (DATE, TICK))
    start = np.where(
        has_time_of_day, batch.time[rows[first_rows]].view(np.uint64), item[first_rows]
    )
    return keys[first_rows], start, items


def _describe_collisions(earlier: ReadResult, later: ReadResult, count: int) -> str:
    import shlex

    from streamminer_connectors.inference.toml import format_toml
    from streamminer_connectors.tables.table import FILE_COLUMN, list_parts

    basket = f"fields.basket={format_toml([FILE_COLUMN, *list_parts(later.fields.get('basket'))])}"
    return (
        f"{later.name}: {count:,} of its baskets have the id and the day of a different sale in "
        f"{earlier.name}, and would replace it. If each file has its own receipt numbers, keep "
        f"both. For the tills of one store:\n  --set {shlex.quote(basket)}\n"
        f"For stores that are to be mined apart:\n  --set 'fields.stream={FILE_COLUMN}'"
    )
