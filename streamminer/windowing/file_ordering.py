"""Sort a file into whole baskets in time order, for `check`, `produce` and the demo."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from streamminer.model.arrays import Bools, Ints
from streamminer.model.batch import TICK, Batch
from streamminer.model.hashing import combine_hashes
from streamminer.model.settings import Settings
from streamminer.model.settings.time import TimeSettings
from streamminer.model.unit_prices import take_prices
from streamminer.windowing.calendar import StreamCalendar, resolve_zone
from streamminer.windowing.cancellations import (
    CancellationLog,
    extract_file_cancellations,
    extract_message_cancellations,
)
from streamminer.windowing.deduplication import (
    group_into_baskets,
    group_rows_by_stream,
    resolve_times_and_keys,
)
from streamminer.windowing.sale_batch import MAX_TIME, SaleBatch, gather_line_indices


class OrderedBaskets(NamedTuple):
    """A batch of whole baskets in time order, with indices into the input batch."""

    batch: Batch
    entry_indices: Ints
    """Per basket, the index of its earliest entry."""
    line_indices: Ints
    """Per line, its index."""


def sort_baskets_by_time(
    batch: Batch, time_settings: TimeSettings, zones: Mapping[str, str] = {}
) -> OrderedBaskets:
    """Group the rows of `batch` into baskets, with their times as written, and apply tombstones."""
    resolved_zones = {
        stream: resolve_zone(stream, time_settings, zones.get(stream)) for stream in batch.streams
    }
    entries = resolve_times_and_keys(batch, time_settings, resolved_zones)
    streams = np.zeros(len(batch), np.uint64)
    is_cancelled = np.zeros(len(batch), np.bool_)
    for stream_number, (stream, rows) in enumerate(group_rows_by_stream(batch)):
        streams[rows] = stream_number
        if batch.cancelled_items is not None:
            tick_origin = 0 if (batch.zone[rows] == TICK).any() else None
            calendar = StreamCalendar(
                Settings(time=time_settings), resolved_zones[stream], tick_origin
            )
            is_cancelled[rows] = _find_cancelled(batch, rows, entries.take(rows), calendar)
    if is_cancelled.any():
        entries = entries.filter_lines(~is_cancelled[entries.entry_of_line])
    key = np.where(entries.key == 0, entries.key, combine_hashes(entries.key, streams))
    basket = np.where(entries.basket == 0, entries.basket, combine_hashes(entries.basket, streams))
    order, starts, times = group_into_baskets(entries._replace(key=key, basket=basket))
    basket_numbers = np.repeat(np.arange(len(times)), np.diff(starts))
    earliest_positions = np.flatnonzero(entries.time[order] == times[basket_numbers])
    first_entries = order[earliest_positions[np.searchsorted(earliest_positions, starts[:-1])]]
    offsets, lines = gather_line_indices(batch.offsets, order)
    basket_batch = replace(
        batch,
        **{
            name: getattr(batch, name)[first_entries]
            for name in ("stream", "id", "time", "zone", "source_index")
        },
        **{name: getattr(batch, name)[lines] for name in ("item", "quantity", "utility")},
        unit_price=take_prices(batch.unit_price, lines),
        offsets=offsets[starts],
        per_line=False,
        line_id=None,
        cancelled_items=None,
        arrival=None,
    )
    return OrderedBaskets(basket_batch, first_entries, lines)


def _find_cancelled(
    batch: Batch, rows: Ints, entries: SaleBatch, calendar: StreamCalendar
) -> Bools:
    """Return which of a stream's `entries` are removed by a cancellation with another key."""
    cancellations = CancellationLog()
    latest_time = int(entries.time.max(initial=0, where=entries.time < MAX_TIME))
    # `check` also passes a sample of a topic.
    extract = extract_message_cancellations if batch.arrival else extract_file_cancellations
    cancellations.add_records(extract(batch, rows, entries), latest_time)
    keys = cancellations.create_tombstones(entries, lambda *_: (), calendar).key
    return np.isin(entries.key, keys) | np.isin(entries.basket, keys)
