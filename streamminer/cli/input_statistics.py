"""The statistics that `check` prints: what mining would receive, before any search."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from streamminer.batch.preview import reject_barcode_lines
from streamminer.model.arrays import Bools, Codes, Hashes, Ints
from streamminer.model.batch import TICK, UTC, Batch, Rejection
from streamminer.model.hashing import combine_hashes, hash_texts
from streamminer.model.money import to_currency_units
from streamminer.model.read_result import ReadResult
from streamminer.model.settings import Settings
from streamminer.windowing.calendar import StreamCalendar, resolve_zone
from streamminer.windowing.deduplication import resolve_times_and_keys
from streamminer.windowing.file_ordering import sort_baskets_by_time
from streamminer_connectors.tables.row_errors import MISSING_COST

EXAMPLE_BASKET_COUNT = 3
MAX_EXAMPLE_LINES = 8
MAX_LISTED_REJECTIONS = 20
_MAX_SCANNED_REJECTIONS = 10_000


class _OrderedInput(NamedTuple):
    """One `ReadResult` as whole baskets, in time order."""

    read_result: ReadResult
    batch: Batch
    entries: Ints
    times: Ints
    is_counted: Bools
    """Per basket, whether no later file replaces it."""


def _format_file_location(read_result: ReadResult, line_number: int) -> str:
    return f"{read_result.name}, line {line_number}"


def compute_input_statistics(
    read_results: Sequence[ReadResult],
    settings: Settings,
    format_location: Callable[[ReadResult, int], str] = _format_file_location,
) -> dict[str, Any]:
    """Return the report of `check --format json`. `format_location` takes a `source_index`."""
    read_results = [*map(reject_barcode_lines, read_results)]
    inputs = _order_inputs(read_results, settings)
    line_count = utility = 0
    items, streams, currencies, boundary_times = set[str](), set[str](), set[str](), []
    for ordered_input in inputs:
        batch = ordered_input.batch
        is_sold = np.repeat(ordered_input.is_counted, np.diff(batch.offsets))
        line_count += int(is_sold.sum())
        high, low = np.divmod(batch.utility[is_sold], 1 << 32)  # Their sum may not fit in 64 bits.
        utility += (int(high.sum()) << 32) + int(low.sum())
        items.update(batch.items[index] for index in _list_used_codes(batch.item[is_sold]))
        stream_codes = _list_used_codes(batch.stream[ordered_input.is_counted])
        streams.update(batch.streams[index] for index in stream_codes)
        currencies.update(batch.currencies[index] for index in stream_codes)
        if len(counted_baskets := np.flatnonzero(ordered_input.is_counted)):
            boundary_times += [
                (ordered_input.times[index], _format_basket_time(ordered_input, index, settings))
                for index in counted_baskets[[0, -1]]
            ]
    first_result = read_results[0]
    rejections = [
        {"place": format_location(read_result, rejection.source_index), "cause": rejection.cause}
        for read_result in read_results
        for rejection in _select_rejections(read_result)
    ]
    notes = [note for read_result in read_results for note in read_result.notes] + _list_warnings(
        inputs, settings
    )
    return {
        "inputs": [read_result.name for read_result in read_results],
        "baskets": sum(int(ordered_input.is_counted.sum()) for ordered_input in inputs),
        "lines": line_count,
        "rejected": sum(len(read_result.rejections) for read_result in read_results),
        "first": min(boundary_times, key=lambda end: end[0])[1] if boundary_times else None,
        "last": max(boundary_times, key=lambda end: end[0])[1] if boundary_times else None,
        "utility": to_currency_units(utility),
        "measure": first_result.batch.measure,
        "currencies": sorted(currencies - {""}),
        "items": len(items),
        "streams": len(streams),
        "fields": dict(first_result.fields),
        "other_fields": {
            result.name: dict(result.fields)
            for result in read_results
            if result.fields != first_result.fields
        },
        "notes": list(dict.fromkeys(notes)),
        "examples": _list_example_baskets(inputs[0], settings),
        "rejections": rejections[:MAX_LISTED_REJECTIONS],
    }


def _select_rejections(read_result: ReadResult) -> list[Rejection]:
    """Return the first rejections, with only one for each item that has no cost."""
    selected: dict[str | int, Rejection] = {}
    for index, rejection in enumerate(read_result.rejections[:_MAX_SCANNED_REJECTIONS]):
        selected.setdefault(rejection.cause if rejection.code == MISSING_COST else index, rejection)
    return list(selected.values())[:MAX_LISTED_REJECTIONS]


def _list_used_codes(codes: Codes) -> list[int]:
    """Return the distinct `codes`, without the negative code of a delete that names no stream."""
    return list(map(int, np.flatnonzero(np.bincount(codes[codes >= 0]))))


def _order_inputs(read_results: Sequence[ReadResult], settings: Settings) -> list[_OrderedInput]:
    inputs = []
    later_keys = np.zeros(0, np.uint64)
    for read_result in reversed(read_results):
        ordered = sort_baskets_by_time(read_result.batch, settings.time, read_result.zones)
        zones = {
            stream: resolve_zone(stream, settings.time, read_result.zones.get(stream))
            for stream in read_result.batch.streams
        }
        resolved = resolve_times_and_keys(read_result.batch, settings.time, zones)
        is_counted = np.ones(len(ordered.batch), np.bool_)
        if len(read_results) > 1:
            streams: Hashes = hash_texts(read_result.batch.streams)[read_result.batch.stream]
            keys = combine_hashes(resolved.basket, streams)
            is_counted = ~np.isin(keys[ordered.entry_indices], later_keys)
            later_keys = np.union1d(later_keys, keys)
        times = resolved.time[ordered.entry_indices]
        inputs.append(
            _OrderedInput(read_result, ordered.batch, ordered.entry_indices, times, is_counted)
        )
    return inputs[::-1]


def _format_basket_time(ordered_input: _OrderedInput, basket: int, settings: Settings) -> str | int:
    """Return the time of `basket` in its stream's zone, or as written if there is none."""
    stream, zone_kind = (
        ordered_input.batch.streams[ordered_input.batch.stream[basket]],
        ordered_input.batch.zone[basket],
    )
    zone = resolve_zone(stream, settings.time, ordered_input.read_result.zones.get(stream))
    text = StreamCalendar(settings, zone, 0 if zone_kind == TICK else None).format_time(
        int(ordered_input.times[basket])
    )
    return f"{text}Z" if zone_kind == UTC and zone is None else text


def _list_warnings(inputs: Sequence[_OrderedInput], settings: Settings) -> list[str]:
    """Return what would make `mine` or `run` fail, or give unexpected results."""
    notes = []
    for ordered_input in inputs:
        batch = ordered_input.batch
        for code in _list_used_codes(batch.stream[batch.zone == UTC]):
            stream = batch.streams[code]
            if (
                resolve_zone(stream, settings.time, ordered_input.read_result.zones.get(stream))
                is None
            ):
                notes.append("The times are in UTC. To mine them, set time.zone to the shop's.")
        if len(batch) >= 20 and len(batch.item) == len(batch):
            notes.append("Every basket has one line, so no items combine. Check fields.basket.")
    measures = {ordered_input.batch.measure for ordered_input in inputs if len(ordered_input.batch)}
    if len(measures) > 1:
        notes.append("Some of these files have costs and some none: they cannot be mined together.")
    elif measures == {"revenue"}:
        notes.append("There are no costs, so utility is revenue. See fields.cost, catalogue.file.")
    if replaced_count := sum(int((~ordered_input.is_counted).sum()) for ordered_input in inputs):
        notes.append(f"Baskets that a later file replaces, and so count once: {replaced_count:,}.")
    return notes


def _list_example_baskets(ordered_input: _OrderedInput, settings: Settings) -> list[dict[str, Any]]:
    batch, ids = ordered_input.batch, ordered_input.read_result.get_source_columns().ids
    examples = []
    for basket in range(min(EXAMPLE_BASKET_COUNT, len(batch))):
        lines = range(batch.offsets[basket], batch.offsets[basket + 1])
        example_lines = [
            {
                "item": batch.items[batch.item[line]],
                "name": batch.names[batch.item[line]],
                "quantity": to_currency_units(int(batch.quantity[line])),
                "utility": to_currency_units(int(batch.utility[line])),
            }
            for line in lines[:MAX_EXAMPLE_LINES]
        ]
        examples.append(
            {
                "id": ids[int(ordered_input.entries[basket])],
                "stream": batch.streams[batch.stream[basket]],
                "time": _format_basket_time(ordered_input, basket, settings),
                "lines": example_lines,
                "more": len(lines) - len(example_lines),
            }
        )
    return examples
