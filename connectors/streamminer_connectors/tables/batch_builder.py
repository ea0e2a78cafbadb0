"""Step 3 of building a batch: gather the selected rows into a `ReadResult`."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from streamminer.model.arrays import Bools, Codes, Hashes, Ints, Prices
from streamminer.model.batch import (
    ANY_STREAM,
    DEFAULT_STREAM,
    UNTIMED,
    Batch,
    OmittedLines,
    Rejection,
)
from streamminer.model.hash_arrays import hash_item_sets
from streamminer.model.hashing import combine_hashes, hash_texts
from streamminer.model.read_result import ReadResult, SourceColumns
from streamminer.model.unit_prices import compute_unit_prices
from streamminer_connectors.tables.basket_fields import LazyTexts, encode_streams, find_stream_zones
from streamminer_connectors.tables.column import EncodedColumn, run_concurrently
from streamminer_connectors.tables.item_fields import drop_unused_items
from streamminer_connectors.tables.parsed_table import ParsedTable
from streamminer_connectors.tables.row_errors import MISSING_COST, LazyRejections, quote_text
from streamminer_connectors.tables.row_selection import RowSelection
from streamminer_connectors.tables.table import list_parts, sort_fields

_PRESET_HINT_FIELDS = ("carry", "usual_order", "weighed")
"""Fields of presets that map no column, and are not reported."""

type _Indexer = Bools | slice


def build_read_result(name: str, parsed: ParsedTable, selection: RowSelection) -> ReadResult:
    """Return the rows of `parsed` that `selection` keeps, with its rejections and notes."""
    mapping, basket_fields = parsed.mapping, parsed.basket_fields
    # A slice selects everything without a copy.
    kept_rows: _Indexer = slice(None) if selection.is_kept.all() else selection.is_kept
    sold_rows: _Indexer = slice(None) if selection.is_sold.all() else selection.is_sold
    batch = _build_batch(parsed, selection, kept_rows, sold_rows)
    amounts = selection.line_amounts.amount[sold_rows] if parsed.amount_columns.has_costs else None
    zones = {}
    if list_parts(mapping.get("zone")):
        zone_column = parsed.table.join_parts(mapping["zone"], per_line=False)
        zones = find_stream_zones(basket_fields.stream.take(kept_rows), zone_column.take(kept_rows))
    fields = sort_fields(mapping)
    return ReadResult(
        name,
        batch,
        _create_source_columns_getter(basket_fields.basket.take(kept_rows), amounts, batch.utility),
        {field: value for field, value in fields.items() if field not in _PRESET_HINT_FIELDS},
        _list_rejections(parsed, selection),
        [*parsed.notes, *selection.notes],
        zones,
    )


def _build_batch(
    parsed: ParsedTable, selection: RowSelection, kept_rows: _Indexer, sold_rows: _Indexer
) -> Batch:
    table, basket_fields, times = parsed.table, parsed.basket_fields, parsed.basket_fields.times
    stream, time_column = basket_fields.stream.take(kept_rows), times.column.take(kept_rows)
    currency = _get_entry_currencies(parsed).take(kept_rows)
    streams, currencies, stream_codes = encode_streams(stream, currency, table.is_live)
    items, names, item_codes = drop_unused_items(
        parsed.item_fields, parsed.item_fields.item[sold_rows]
    )
    time, zone, offsets, item_codes, stream_codes, unit_price = run_concurrently(
        table.line_count,
        lambda: time_column.expand_to_rows(times.time),
        lambda: time_column.expand_to_rows(times.zone),
        lambda: _compute_offsets(parsed, selection.is_sold, kept_rows),
        lambda: _ensure_writable(item_codes),
        lambda: _ensure_writable(stream_codes),
        lambda: _compute_prices(parsed, selection, sold_rows),
    )
    if table.rows.is_removed is not None:
        is_removed = table.rows.is_removed[kept_rows]
        zone[is_removed & ~time_column.expand_to_rows(times.is_valid)] = UNTIMED
        has_no_stream = stream.find_empty_rows()
        if list_parts(parsed.mapping.get("stream")) and has_no_stream is not None:
            stream_codes = np.where(is_removed & has_no_stream, np.int32(ANY_STREAM), stream_codes)
    line_id = basket_fields.line_id if table.is_live else None
    cancelled_items = _hash_cancelled_items(parsed, selection)
    batch = Batch(
        streams=streams,
        currencies=currencies,
        items=items,
        names=names,
        stream=stream_codes,
        id=basket_fields.id[kept_rows],
        time=time,
        zone=zone,
        source_index=table.rows.source_index[kept_rows],
        offsets=offsets,
        item=item_codes,
        quantity=selection.line_amounts.quantity[sold_rows],
        utility=selection.line_amounts.utility[sold_rows],
        measure=parsed.amount_columns.measure,
        per_line=not table.is_nested,
        unique_id=bool(parsed.mapping.get("unique_id")),
        line_id=None if line_id is None else line_id[kept_rows],
        cancelled_items=None if cancelled_items is None else cancelled_items[kept_rows],
        omitted=_get_omitted_lines(parsed, selection),
        unit_price=unit_price,
    )
    return (
        replace(batch, id=_derive_basket_ids(parsed, batch, kept_rows))
        if table.is_nested
        else batch
    )


def _compute_prices(
    parsed: ParsedTable, selection: RowSelection, sold_rows: _Indexer
) -> Prices | None:
    if not parsed.amount_columns.has_prices or parsed.item_fields.are_categories:
        return None
    amounts = selection.line_amounts
    return compute_unit_prices(amounts.amount, amounts.quantity)[sold_rows]


def _derive_basket_ids(parsed: ParsedTable, batch: Batch, kept_rows: _Indexer) -> Hashes:
    """Give a file's whole baskets an id if they have none, and give refunds ids of their own."""
    basket_ids = batch.id
    if not parsed.table.is_live and not basket_ids.all():
        cumulative_hashes = np.append(np.uint64(0), np.cumsum(hash_texts(batch.items)[batch.item]))
        content_hashes = np.diff(cumulative_hashes[batch.offsets])
        synthetic_ids = combine_hashes(batch.source_index.astype(np.uint64), content_hashes)
        basket_ids = np.where(basket_ids == 0, synthetic_ids | np.uint64(1), basket_ids)
    if not batch.unique_id:
        # A refund may have the id and the time of its sale, which it must not replace.
        is_refund = _find_refund_baskets(parsed)[kept_rows] & (basket_ids != 0)
        refund_ids = combine_hashes(basket_ids, basket_ids) | np.uint64(1)
        basket_ids = np.where(is_refund, refund_ids, basket_ids)
    return basket_ids


def _find_refund_baskets(parsed: ParsedTable) -> Bools:
    """Return the entries that a basket-level column marks as refunds."""
    table = parsed.table
    markers = {
        name: values
        for name, values in (parsed.mapping.get("refund") or {}).items()
        if table.find_column(name) in table.basket_names
    }
    is_refund = np.zeros(table.entry_count, np.bool_)
    if (is_marked := table.find_marked_rows(markers)) is not None:
        is_refund[table.entry_of_line[is_marked]] = True
    return is_refund


def _compute_offsets(parsed: ParsedTable, is_sold: Bools, kept_rows: _Indexer) -> Ints:
    table = parsed.table
    if table.is_nested:
        line_counts = np.bincount(table.entry_of_line[is_sold], minlength=table.entry_count)
        return np.append(0, np.cumsum(line_counts[kept_rows]))
    if is_sold.all():
        return np.arange(table.entry_count + 1)
    return np.append(0, np.cumsum(is_sold[kept_rows]))


def _get_entry_currencies(parsed: ParsedTable) -> EncodedColumn:
    table, field = parsed.table, parsed.mapping.get("currency")
    if table.rows.offsets is None:
        return parsed.amount_columns.currency
    if list_parts(field) or not table.line_count:
        return table.join_parts(field, per_line=False).map_values(str.upper)
    first_lines = np.minimum(table.rows.offsets[:-1], table.line_count - 1)
    return parsed.amount_columns.currency.take(first_lines)


def _hash_cancelled_items(parsed: ParsedTable, selection: RowSelection) -> Hashes | None:
    """Return `Batch.cancelled_items` for all the table's entries, kept or not."""
    table, is_voided, item_fields = parsed.table, selection.is_voided, parsed.item_fields
    is_removed = table.rows.is_removed
    is_cancelled = (
        np.zeros(table.entry_count, np.bool_) if is_removed is None else is_removed.copy()
    )
    void_lines = np.empty(0, np.int64) if is_voided is None else np.flatnonzero(is_voided)
    if table.rows.offsets is None:
        is_cancelled[void_lines] = True
    else:
        line_counts = np.diff(table.rows.offsets)
        void_counts = np.bincount(table.entry_of_line[void_lines], minlength=table.entry_count)
        is_eligible = line_counts > 0
        if not line_counts.all():
            is_marked = table.find_marked_rows(parsed.mapping.get("void"), per_line=False)
            is_eligible = is_eligible if is_marked is None else is_eligible | is_marked
        is_cancelled |= (void_counts == line_counts) & is_eligible
    if not (is_cancelled := is_cancelled & selection.is_kept).any():
        return None
    is_grouped = not (table.is_nested or table.is_live)
    baskets = parsed.label_baskets() if is_grouped else np.arange(table.entry_count)
    if item_fields.is_excluded is not None:
        void_lines = void_lines[~item_fields.is_excluded[void_lines]]
    items, _, item_codes = drop_unused_items(item_fields, item_fields.item[void_lines])
    line_baskets = baskets[table.get_entry_indices(void_lines)]
    item_sets = hash_item_sets(line_baskets, hash_texts(items)[item_codes], table.entry_count)
    return np.where(is_cancelled, item_sets[baskets], np.uint64(0))


def _get_omitted_lines(parsed: ParsedTable, selection: RowSelection) -> OmittedLines | None:
    unvalued_lines = np.concatenate([selection.uncosted_lines, selection.invalid_lines])
    lines = np.concatenate([unvalued_lines, selection.excluded_lines])
    if not len(lines):
        return None
    entries, times = parsed.table.get_entry_indices(lines), parsed.basket_fields.times
    stream = parsed.basket_fields.stream.take(entries).drop_unused_values()
    stream_hashes = hash_texts([name or DEFAULT_STREAM for name in stream.texts])
    time_column = times.column.take(entries)
    items, _, item_codes = drop_unused_items(parsed.item_fields, parsed.item_fields.item[lines])
    basket_ids = parsed.basket_fields.id[entries]
    if not parsed.table.is_live:
        # A file can be read twice, so its line number identifies a basket that has no id.
        line_numbers = parsed.table.rows.source_index[entries].astype(np.uint64)
        synthetic_ids = combine_hashes(line_numbers, line_numbers)
        basket_ids = np.where(basket_ids == 0, synthetic_ids, basket_ids)
    return OmittedLines(
        stream=stream.expand_to_rows(stream_hashes),
        item=hash_texts(items)[item_codes],
        id=basket_ids,
        time=time_column.expand_to_rows(times.time),
        zone=time_column.expand_to_rows(times.zone),
        is_excluded=np.arange(len(lines)) >= len(unvalued_lines),
        source_index=parsed.table.rows.source_index[entries],
    )


def _list_rejections(parsed: ParsedTable, selection: RowSelection) -> LazyRejections:
    table, errors, is_nested = parsed.table, selection.errors, parsed.table.is_nested
    invalid_entries = np.flatnonzero(errors.is_invalid)
    entries = np.concatenate([invalid_entries, table.get_entry_indices(selection.uncosted_lines)])
    source_indices = table.rows.source_index[entries]
    uncosted_items = parsed.item.take(selection.uncosted_lines)

    # The result outlives the table, so this closure must not refer to `parsed` or `selection`.
    def create_rejection(index: int) -> Rejection:
        source_index = int(source_indices[index])
        if index < len(invalid_entries):
            return errors.get_error(int(invalid_entries[index])).create_rejection(source_index)
        item = uncosted_items.get_text(index - len(invalid_entries))
        cause = f"no cost is known for {quote_text(item)}"
        return Rejection(source_index, cause, is_nested, 1, MISSING_COST, frozendict(item=item))

    existing = [*table.rows.rejections, *selection.oversized_rejections]
    return LazyRejections(source_indices, create_rejection, existing)


def _ensure_writable(codes: Codes) -> Codes:
    """polars returns read-only arrays, for which numba would compile every kernel again."""
    return codes if codes.flags.writeable else codes.copy()


def _create_source_columns_getter(
    basket: EncodedColumn, amounts: Ints | None, utilities: Ints
) -> Callable[[], SourceColumns]:
    return lambda: SourceColumns(
        LazyTexts(basket), None if amounts is None else amounts - utilities
    )
