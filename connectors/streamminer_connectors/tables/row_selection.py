"""Step 2 of building a batch: select the rows to mine, and record why the others are excluded."""

from dataclasses import dataclass, field

import numpy as np

from streamminer.model import limits
from streamminer.model.arrays import Bools, Ints
from streamminer.model.batch import Rejection
from streamminer.model.hashing import factorize_hashes, hash_texts
from streamminer_connectors.tables import row_filters
from streamminer_connectors.tables.basket_fields import find_superseded_rows
from streamminer_connectors.tables.column import EncodedColumn
from streamminer_connectors.tables.line_amounts import LineAmounts
from streamminer_connectors.tables.parsed_table import ParsedTable
from streamminer_connectors.tables.row_errors import RowError, RowErrors, format_count, quote_text

_MAX_LISTED_ITEMS = 20


def _create_empty_indices() -> Ints:
    return np.zeros(0, np.int64)


@dataclass(kw_only=True)
class RowSelection:
    """Which rows of a `ParsedTable` go into the batch."""

    is_live: bool
    """A live feed gets no note per exclusion, because it would recur with every poll."""
    is_sold: Bools
    """Per line, whether it is mined."""
    is_kept: Bools
    """Per entry, whether it is in the batch. A kept entry with no sold line is a tombstone."""
    is_voided: Bools | None
    """Per line, whether `fields.void` marks it."""
    errors: RowErrors
    """Per entry, its own error or else that of its first invalid line."""
    line_amounts: LineAmounts
    """With order-level discounts and tax allocated to the sold lines."""
    uncosted_lines: Ints = field(default_factory=_create_empty_indices)
    """The indices of the lines that were excluded because they have no cost."""
    excluded_lines: Ints = field(default_factory=_create_empty_indices)
    """The indices of the otherwise valid lines that match `catalogue.exclude`."""
    invalid_lines: Ints = field(default_factory=_create_empty_indices)
    """The indices of the lines that have a valid stream and time, but were rejected."""
    oversized_rejections: list[Rejection] = field(default_factory=list)
    """The lines that were rejected from baskets whose other lines count."""
    notes: list[str] = field(default_factory=list)

    def exclude_lines(self, mask: Bools | None, reason: str) -> None:
        if mask is not None and (line_count := np.count_nonzero(mask & self.is_sold)):
            self.is_sold &= ~mask
            if not self.is_live:
                self.notes.append(f"Left out: {format_count(line_count, 'line')} {reason}.")


def select_rows(parsed: ParsedTable) -> RowSelection:
    """Apply each exclusion in turn. A line is attributed to the first one that matches it."""
    table, mapping = parsed.table, parsed.mapping
    selection = RowSelection(
        is_sold=np.ones(table.line_count, np.bool_),
        is_kept=np.ones(table.entry_count, np.bool_),
        is_voided=table.find_marked_rows(mapping.get("void")),
        errors=RowErrors(table.entry_count),
        line_amounts=parsed.line_amounts,
        is_live=table.is_live,
    )
    selection.errors.add_errors(parsed.entry_errors.is_invalid, parsed.entry_errors.get_error)
    if table.rows.is_removed is not None:
        selection.is_sold &= ~table.expand_to_lines(table.rows.is_removed)
    if table.is_sheet:
        _skip_non_data_rows(parsed, selection)
    selection.exclude_lines(selection.is_voided, "voided, or otherwise not a sale")
    if selection.is_voided is not None and not (table.is_live or table.is_nested):
        is_cancelled = _find_cancelled_rows(parsed, selection.is_sold, selection.is_voided)
        selection.exclude_lines(is_cancelled, "cancelled by later void rows")
    if table.is_sheet and not mapping.get("preset") and mapping.get("void") is not False:
        _exclude_payments(parsed, selection)
    _reject_invalid_rows(parsed, selection)
    if (line_id := parsed.basket_fields.line_id) is not None and not table.is_live:
        is_older = find_superseded_rows(parsed.compute_basket_keys(), line_id, selection.is_kept)
        selection.exclude_lines(is_older, "replaced by a later row with the same line id")
        selection.is_kept &= ~is_older
    if parsed.amount_columns.has_order_fields:
        baskets = table.entry_of_line if table.is_nested else parsed.label_baskets()
        selection.line_amounts = parsed.amount_columns.allocate_order_amounts(
            parsed.line_amounts, baskets, selection.is_sold, selection.notes
        )
    _exclude_unmined_items(parsed, selection)
    if not table.is_nested and not selection.is_sold.all():
        selection.is_kept &= selection.is_sold | _find_tombstones(parsed, selection)
    return selection


def _skip_non_data_rows(parsed: ParsedTable, selection: RowSelection) -> None:
    """Drop blank rows, totals, repeated headers and remarks."""
    table, item, basket = parsed.table, parsed.item, parsed.basket_fields.basket
    is_total = item.find_rows([row_filters.is_total_label(text) for text in item.texts])
    is_skipped = np.zeros(table.line_count, np.bool_) if is_total is None else is_total
    if parsed.entry_errors.is_invalid.any() or item.find_empty_rows() is not None:
        times = parsed.basket_fields.times
        has_time = times.column.expand_to_rows(times.is_valid)
        is_blank, is_annotation = row_filters.find_non_data_rows(table, item, basket, has_time)
        selection.is_kept &= ~is_blank
        is_skipped |= is_annotation
        if (has_no_id := basket.find_empty_rows()) is not None:
            labels = item.take(has_no_id).drop_unused_values()
            is_label = np.fromiter(map(row_filters.contains_total_label, labels.texts), np.bool_)
            is_skipped[has_no_id] |= labels.expand_to_rows(is_label)
    if row_count := np.count_nonzero(is_skipped):
        selection.is_kept &= ~is_skipped
        rows, first_line = (
            format_count(row_count, "row"),
            table.rows.source_index[is_skipped.argmax()],
        )
        selection.notes.append(f"Skipped {rows} of totals or remarks, from line {first_line}.")
    selection.is_sold &= selection.is_kept


def _find_cancelled_rows(parsed: ParsedTable, is_sold: Bools, is_voided: Bools) -> Bools:
    """Return the rows of each basket whose void rows repeat all its items at a later time."""
    baskets, first_rows = factorize_hashes(parsed.compute_basket_keys())
    times = parsed.basket_fields.times.column.expand_to_rows(parsed.basket_fields.times.time)
    item_hashes = parsed.item.expand_to_rows(hash_texts(parsed.item.texts))
    sold_sums, void_sums = np.zeros((2, len(first_rows)), np.uint64)
    np.add.at(sold_sums, baskets[is_sold], item_hashes[is_sold])
    np.add.at(void_sums, baskets[is_voided], item_hashes[is_voided])
    last_sale_times = np.full(len(first_rows), np.iinfo(np.int64).min)
    np.maximum.at(last_sale_times, baskets[is_sold], times[is_sold])
    is_cancelled: Bools = sold_sums == void_sums
    is_cancelled[baskets[is_voided & (times <= last_sale_times[baskets])]] = False
    return is_cancelled[baskets]


def _exclude_payments(parsed: ParsedTable, selection: RowSelection) -> None:
    terms, amounts = parsed.amount_columns.terms, parsed.line_amounts.amount
    is_payment = row_filters.find_payment_rows(
        parsed.item, terms, amounts, selection.is_sold, parsed.compute_basket_keys
    )
    if is_payment is not None and is_payment.any():
        names = map(quote_text, parsed.item.take(is_payment).drop_unused_values().texts[:5])
        reason = f"of payments ({', '.join(names)}), which are not items"
        selection.exclude_lines(is_payment, reason)


def _reject_invalid_rows(parsed: ParsedTable, selection: RowSelection) -> None:
    """Drop each entry that has an error, or a sold and mined line with one."""
    table, errors, is_excluded = parsed.table, selection.errors, parsed.item_fields.is_excluded
    is_invalid = parsed.line_errors.is_invalid & selection.is_sold
    if is_excluded is not None:
        is_invalid &= ~is_excluded
    has_valid_entry = None
    if is_invalid.any():
        has_valid_entry = selection.is_sold & table.expand_to_lines(~errors.is_invalid)
        if table.is_nested:
            _reject_oversized_lines(parsed, selection, is_invalid)
            is_invalid &= selection.is_sold
    _add_line_errors(parsed, errors, is_invalid)
    errors.is_invalid &= selection.is_kept
    selection.is_kept &= ~errors.is_invalid
    selection.is_sold &= table.expand_to_lines(selection.is_kept)
    if has_valid_entry is not None:
        is_rejected = has_valid_entry & ~selection.is_sold
        if is_excluded is not None:
            is_rejected &= ~is_excluded
        selection.invalid_lines = np.flatnonzero(is_rejected)


def _reject_oversized_lines(
    parsed: ParsedTable, selection: RowSelection, is_invalid: Bools
) -> None:
    """Reject each line over the limit on its own, if the rest of its basket is valid."""
    table, entries = parsed.table, parsed.table.entry_of_line
    is_oversized = is_invalid & parsed.amount_columns.find_oversized_lines(parsed.line_amounts)
    is_counted = np.zeros(table.entry_count, np.bool_)
    is_counted[entries[selection.is_sold & ~is_invalid]] = True
    is_counted[entries[is_invalid & ~is_oversized]] = False
    is_oversized &= (is_counted & ~selection.errors.is_invalid)[entries]
    selection.is_sold &= ~is_oversized
    for line in np.flatnonzero(is_oversized).tolist():
        error, source_index = (
            parsed.line_errors.get_error(line),
            table.rows.source_index[entries[line]],
        )
        selection.oversized_rejections.append(error.create_rejection(int(source_index), True))


def _add_line_errors(parsed: ParsedTable, entry_errors: RowErrors, is_invalid: Bools) -> None:
    """Add to `entry_errors` the error of each entry's first line that `is_invalid` marks."""
    table, offsets = parsed.table, parsed.table.rows.offsets
    if offsets is None:
        entry_errors.add_errors(is_invalid, parsed.line_errors.get_error)
        return

    def create_error(entry: int) -> RowError:
        position = int(is_invalid[offsets[entry] : offsets[entry + 1]].argmax())
        error = parsed.line_errors.get_error(int(offsets[entry]) + position)
        return error._replace(cause=f"line {position + 1}: {error.cause}")

    has_invalid_line = np.zeros(table.entry_count, np.bool_)
    has_invalid_line[table.entry_of_line[is_invalid]] = True
    entry_errors.add_errors(has_invalid_line, create_error)
    cause = f"it is over the limit of {limits.MAX_BASKET_LINES:,} lines in a basket"
    is_too_long = np.diff(offsets) > limits.MAX_BASKET_LINES
    entry_errors.add_errors(is_too_long, lambda _: RowError("too_many_lines", cause))


def _exclude_unmined_items(parsed: ParsedTable, selection: RowSelection) -> None:
    """Exclude the lines that match `catalogue.exclude`, and then those with no cost."""
    if (is_excluded := parsed.item_fields.is_excluded) is not None:
        selection.excluded_lines = np.flatnonzero(is_excluded & selection.is_sold)
        selection.exclude_lines(is_excluded, "named in catalogue.exclude")
    if (has_no_cost := parsed.amount_columns.find_uncosted_lines()) is not None:
        selection.uncosted_lines = np.flatnonzero(has_no_cost & selection.is_sold)
        reason = "with no cost, which would have passed for pure profit"
        selection.exclude_lines(has_no_cost, reason)
        if not parsed.table.is_live:
            selection.notes += _describe_missing_costs(parsed.item.take(selection.uncosted_lines))


def _describe_missing_costs(item: EncodedColumn) -> list[str]:
    """Return a note for each item in the column `item`, the most frequent first."""
    line_counts = np.bincount(item.codes)
    codes = np.argsort(-line_counts, kind="stable")[: np.count_nonzero(line_counts)].tolist()
    subjects = [
        f"{quote_text(item.texts[code])}: {format_count(line_counts[code], 'line')}"
        for code in codes[:_MAX_LISTED_ITEMS]
    ]
    if unlisted_count := len(codes) - len(subjects):
        subjects.append(format_count(unlisted_count, "more item"))
    return [f"No cost is known for {subject}." for subject in subjects]


def _find_tombstones(parsed: ParsedTable, selection: RowSelection) -> Bools:
    """Return the rows that have nothing to mine, but must replace what was read before them."""
    is_empty: Bools = selection.is_kept & ~selection.is_sold
    if parsed.table.is_live:
        line_id, is_removed = parsed.basket_fields.line_id, parsed.table.rows.is_removed
        is_identified = np.zeros(len(is_empty), np.bool_) if line_id is None else line_id != 0
        return is_empty & (is_identified if is_removed is None else is_identified | is_removed)
    if is_empty.any():
        baskets, first_rows = factorize_hashes(parsed.compute_basket_keys())
        has_sales = np.zeros(len(first_rows), np.bool_)
        has_sales[baskets[selection.is_sold]] = True
        is_empty &= ~has_sales[baskets]
    return is_empty
