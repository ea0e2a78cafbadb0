"""An itemset's change in each store of a rollup."""

from collections.abc import Sequence

import numpy as np

from streamminer.engine.rollups.reader import RollupSnapshot, StoreHistory
from streamminer.web.pagination import IndexedRow, JsonObject, fold_text, to_sortable_time

_MAX_SERIES_LENGTH = 28
_BASELINE_WINDOW_COUNT = 2


def compare_stores(
    rollup: RollupSnapshot, items: Sequence[str], since: str | int | None, window_size: int
) -> tuple[list[IndexedRow], JsonObject]:
    """Return a row for each store that sold `items`, and the time range of the rows.

    The range is from `since`, or is the last window if that is None.
    """
    bins, format_time = rollup.bin_snapshot.bins, rollup.bin_snapshot.calendar.format_time
    first_index = max(len(bins) - window_size, 0)
    if since is not None:
        onset = to_sortable_time(since)
        first_index = sum(to_sortable_time(format_time(tulist.end)) <= onset for tulist in bins)
    if first_index >= len(bins):
        return [], {"start": None, "end": None}
    stores = [store for store in rollup.query_stores(items) if any(store.baskets)]
    first_sale_index = min((int(np.flatnonzero(s.baskets)[0]) for s in stores), default=0)
    earlier_index = max(first_index - _BASELINE_WINDOW_COUNT * window_size, 0)
    # Bins before a launch are no baseline for its fall.
    earlier = slice(
        max(earlier_index, first_sale_index * (first_sale_index < first_index)), first_index
    )
    entries = [
        IndexedRow(_create_row(store, earlier), fold_text(f"{store.name} {store.stream}"))
        for store in stores
    ]
    start, end = format_time(bins[first_index].start), format_time(bins[-1].end)
    return entries, {"start": start, "end": end}


def _create_row(store: StoreHistory, earlier: slice) -> JsonObject:
    """The expected utility is at the store's rate in the bins `earlier`, and its traffic since."""
    first_index = earlier.stop
    utility, earlier_traffic = (
        sum(store.utility[first_index:]),
        sum(store.all_baskets[earlier]),
    )
    expected = None
    if earlier_traffic:
        rate = sum(store.utility[earlier]) / earlier_traffic
        expected = round(rate * sum(store.all_baskets[first_index:]), 4)
    return {
        "stream": store.stream,
        "name": store.name,
        "utility": round(utility, 4),
        "expected_utility": expected,
        "change": 0 if expected is None else round(utility - expected, 4),
        "baskets": sum(store.baskets[first_index:]),
        "bins": store.utility[-_MAX_SERIES_LENGTH:],
    }
