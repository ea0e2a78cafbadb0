"""Detection of the rows of a sheet that are not sales: totals, headers, remarks and payments."""

import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from streamminer.model.arrays import Bools, Hashes, Ints
from streamminer.model.hashing import factorize_hashes
from streamminer_connectors.tables.column import EncodedColumn, encode_series, find_run_starts
from streamminer_connectors.tables.column_names import fold_text, get_pattern, normalise_name
from streamminer_connectors.tables.line_amounts import AmountTerms
from streamminer_connectors.tables.table import InputTable, list_field_columns, list_parts

_PAYMENT_SAMPLE_SIZE = 50_000
_MIN_PAYMENT_ROW_COUNT = 3
"""Fewer rows may equal the rest of their receipts by chance."""


def is_total_label(text: str) -> bool:
    return len(text) < 40 and bool(
        get_pattern("sum_row").fullmatch(normalise_name(text).strip(":*=."))
    )


def contains_total_label(text: str) -> bool:
    return len(text) < 80 and any(map(is_total_label, re.findall(r"\w+", fold_text(text))))


def fill_basket_fields(table: InputTable, mapping: Mapping[str, Any], item: EncodedColumn) -> bool:
    """Copy the fields that only a basket's first row has to its other rows, in `table`.

    Return whether any basket id was copied.
    """
    names = {
        field: [
            name
            for part in list_field_columns(field, mapping.get(field))
            for name in table.split_alternatives(part)
        ]
        for field in ("basket", "time", "stream", "currency", "carry")
    }
    key = table.get_column(names["basket"][-1])
    is_blank, is_filled = key.find_empty_rows(), False
    if (
        is_blank is not None
        and len(table.split_alternatives(list_parts(mapping["basket"])[-1])) == 1
    ):
        id_codes = key.deduplicate_values().codes
        is_repeated = ~is_blank[1:] & ~find_run_starts(id_codes)[1:]
        if is_filled := bool(
            not is_repeated.any() and (needs_value := is_blank & ~_get_empty_mask(item)).any()
        ):
            source_rows = np.maximum.accumulate(np.where(is_blank, 0, np.arange(len(is_blank))))
            key = key.take(np.where(needs_value, source_rows, np.arange(len(is_blank))))
            table.replace_column(names["basket"][-1], key)
    groups = None
    for name in {name for field in names.values() for name in field} - {names["basket"][-1]}:
        column = table.get_column(name)
        if (is_blank := column.find_empty_rows()) is None or is_blank.all():
            continue
        if groups is None:
            groups = key.deduplicate_values().codes
            if not mapping.get("unique_id"):  # A later run of the id may be another basket.
                groups = np.cumsum(find_run_starts(groups), dtype=np.int32)
        first_rows = np.full(int(groups.max()) + 1, -1)
        rows = np.flatnonzero(~is_blank)[::-1]
        first_rows[groups[rows]] = rows
        needs_value = is_blank & (first_rows[groups] >= 0) & ~_get_empty_mask(key)
        table.replace_column(
            name,
            column.take(
                np.where(needs_value, first_rows[groups], np.arange(len(is_blank)))
            ).drop_unused_values(),
        )
    return is_filled


def _get_empty_mask(column: EncodedColumn) -> Bools:
    return column.expand_to_rows((column.values == "").to_numpy())


def find_non_data_rows(
    table: InputTable, item: EncodedColumn, basket: EncodedColumn, has_time: Bools
) -> tuple[Bools, Bools]:
    """Return masks of the blank rows, and of totals, headers and remarks.

    Only rows with no item or no valid time are examined.
    """
    is_blank, is_annotation = np.zeros((2, table.line_count), np.bool_)
    has_no_item = _get_empty_mask(item)
    rows = np.flatnonzero(has_no_item | ~has_time)
    if not len(rows) or (~has_time & ~has_no_item).sum() > max(table.line_count // 2, 1_000):
        return is_blank, is_annotation
    cell_counts = np.zeros(len(rows), np.int64)
    header_matches = np.zeros(len(rows), np.int64)
    has_total_label = np.zeros(len(rows), np.bool_)
    for series in table.rows.lines[rows].get_columns():
        column = encode_series(series)
        cell_counts += column.expand_to_rows(column.values.str.contains(r"[^-=_*\s]").to_numpy())
        header_matches += column.expand_to_rows(
            np.array([normalise_name(text) == normalise_name(series.name) for text in column.texts])
        )
        has_letters = column.values.str.contains(r"\p{L}").to_list()
        for predicate, is_eligible in (
            (is_total_label, True),
            (contains_total_label, has_no_item[rows]),
        ):
            matches = [
                is_word and predicate(text)
                for is_word, text in zip(has_letters, column.texts, strict=True)
            ]
            has_total_label |= column.expand_to_rows(np.array(matches)) & is_eligible
    is_blank[rows] = cell_counts == 0
    is_anonymous = (
        has_no_item[rows] & ~has_time[rows] & (_get_empty_mask(basket)[rows] | (cell_counts <= 2))
    )
    is_annotation[rows] = (cell_counts > 0) & (
        has_total_label
        | is_anonymous
        | (header_matches >= 2)
        | ((cell_counts == 1) & ~has_time[rows])
    )
    return is_blank, is_annotation


def find_payment_rows(
    item: EncodedColumn,
    terms: AmountTerms,
    amount: Ints,
    is_sold: Bools,
    compute_basket_keys: Callable[[slice], Hashes],
) -> Bools | None:
    """Return a mask of the rows that record a payment and not an item.

    A payment meets two of three criteria: it has no quantity or price, it has a tender's name, and
    most rows of its name equal the rest of their receipts.
    """
    is_tender_name = np.array(
        [bool(get_pattern("tender").fullmatch(normalise_name(text))) for text in item.texts]
    )
    has_tender_name, is_amount_only = (
        item.find_rows(is_tender_name),
        _find_amount_only_rows(terms, len(is_sold)),
    )
    if is_amount_only is not None:
        is_candidate, rows = (
            (is_amount_only if has_tender_name is None else is_amount_only | has_tender_name)
            & is_sold,
            slice(None),
        )
    elif has_tender_name is not None:
        first_row = int(has_tender_name.argmax())
        is_candidate, rows = (
            has_tender_name & is_sold,
            slice(max(first_row - _PAYMENT_SAMPLE_SIZE, 0), first_row + _PAYMENT_SAMPLE_SIZE),
        )
    else:
        return None
    basket, first_rows = factorize_hashes(compute_basket_keys(rows))
    sample_candidates, amounts = is_candidate[rows], amount[rows] * is_sold[rows]
    goods_total, paid_total = (
        np.abs(np.bincount(basket, amounts * mask, len(first_rows)))[basket[sample_candidates]]
        for mask in (~sample_candidates, sample_candidates)
    )
    matches_total = (goods_total > 0) & (
        (np.abs(amounts[sample_candidates]) == goods_total) | (paid_total == goods_total)
    )
    codes, item_count = item.codes[rows][sample_candidates], len(is_tender_name)
    match_counts = np.bincount(codes[matches_total], minlength=item_count)
    is_payment_item = (match_counts >= _MIN_PAYMENT_ROW_COUNT) & (
        2 * match_counts > np.bincount(codes, minlength=item_count)
    )
    is_payment: Bools = is_candidate & item.expand_to_rows(is_payment_item)
    if is_amount_only is not None and has_tender_name is not None:
        # "Card" may also be an item. Then only its rows with no quantity are payments.
        has_amount_only_rows = np.bincount(item.codes[is_amount_only], minlength=item_count) > 0
        is_payment = (is_payment & ~item.expand_to_rows(has_amount_only_rows)) | (
            is_amount_only & (is_payment | has_tender_name)
        )
    return is_payment


def _find_amount_only_rows(terms: AmountTerms, line_count: int) -> Bools | None:
    """Return the rows with no quantity or price, if some other rows have one."""
    other_fields = ("quantity", "price") if "amount" in terms.columns else ("quantity",)
    is_amount_only = (
        terms.find_missing_lines(line_count, *other_fields)
        if terms.columns.keys() & other_fields
        else None
    )
    return (
        is_amount_only
        if is_amount_only is not None and is_amount_only.any() and not is_amount_only.all()
        else None
    )
