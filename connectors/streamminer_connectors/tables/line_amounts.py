"""Each line's quantity, amount and utility, computed exactly and rounded once."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from streamminer.model import limits
from streamminer.model.arrays import Bools, Codes, Ints
from streamminer_connectors.tables.column import renumber_keys
from streamminer_connectors.tables.parsing.decimal_columns import DecimalColumn
from streamminer_connectors.tables.rational import (
    Int64OverflowError,
    IntegerArray,
    RationalArray,
    divide_half_even,
    get_max_magnitude,
)

_CHUNK_SIZE = 1 << 15
"""Rows per chunk, chosen so that intermediate arrays stay in the CPU cache."""
_CLIP_LIMIT = 2 * limits.MAX_LINE_AMOUNT + 1


class LineAmounts(NamedTuple):
    """Per line, in ten-thousandths. Values that would overflow are clipped to `_CLIP_LIMIT`."""

    quantity: Ints
    amount: Ints
    utility: Ints


@dataclass
class AmountTerms:
    """The inputs of the formula for a line's amount and utility."""

    columns: dict[str, list[tuple[int, DecimalColumn]]] = field(default_factory=dict)
    """For each field, the (sign, column) pairs to sum. Keys are those of `[fields]`, "unit" (the
    value of a minor unit), and the catalogue's "listed_cost", "listed_price" and "listed_profit".
    """
    flags: dict[str, Bools] = field(default_factory=dict)
    """Line masks: "refund", and "tax_added" where the amount does not include the tax."""

    def find_missing_lines(self, line_count: int, *fields: str) -> Bools | None:
        """Return a mask of the lines that have none of `fields`, or None if one is complete."""
        is_missing = np.ones(line_count, np.bool_)
        for name in fields:
            if name in self.columns:
                missing_rows = self.columns[name][0][1].find_missing_rows()
                if missing_rows is None:
                    return None
                is_missing &= missing_rows
        return is_missing


class _TermChunk:
    """The values of `terms` in `rows`."""

    def __init__(
        self,
        terms: AmountTerms,
        digit_arrays: Mapping[int, IntegerArray],
        rows: slice | Ints,
        ones: RationalArray,
    ):
        self._terms, self._tables, self._rows = terms, digit_arrays, rows
        self.ones = ones

    def __contains__(self, name: str) -> bool:
        return name in self._terms.columns

    def __getitem__(self, name: str) -> RationalArray:
        total = None
        for sign, numbers in self._terms.columns[name]:
            term = numbers.gather_rationals(
                self._tables[id(numbers)], numbers.column.codes[self._rows]
            )
            term = term if sign > 0 else -term
            total = term if total is None else total + term
        assert total is not None
        return total

    def get_amount(self, name: str) -> RationalArray:
        is_in_minor_units = "unit" in self and not name.startswith("listed")
        return self[name] * self["unit"] if is_in_minor_units else self[name]

    def get_flag(self, name: str) -> Bools | None:
        return self._terms.flags[name][self._rows] if name in self._terms.flags else None

    def fill_missing(
        self, name: str, value: RationalArray, fallback: RationalArray | None
    ) -> RationalArray:
        """Return `value` in the lines that have the field `name`, and `fallback` in the others."""
        numbers = self._terms.columns[name][0][1]
        if fallback is None or numbers.is_complete:
            return value
        return value.select_where(numbers.is_present[numbers.column.codes[self._rows]], fallback)

    def coalesce_amounts(
        self, quantity: RationalArray, line_field: str, *unit_fields: str
    ) -> RationalArray | None:
        """Return `line_field`, or else `quantity` times the first present of `unit_fields`."""
        result = None
        for name in (*reversed(unit_fields), line_field):
            if name in self and not (name != line_field and self._is_complete(line_field)):
                value = (
                    self.get_amount(name)
                    if name == line_field
                    else quantity * self.get_amount(name)
                )
                result = self.fill_missing(name, value, result)
        return result

    def _is_complete(self, name: str) -> bool:
        return name in self and self._terms.columns[name][0][1].is_complete


def _evaluate_chunk(chunk: _TermChunk) -> tuple[IntegerArray, IntegerArray, IntegerArray]:
    ones = chunk.ones
    quantity = (
        chunk.fill_missing("quantity", chunk["quantity"], ones) if "quantity" in chunk else ones
    )
    amount = chunk.coalesce_amounts(quantity, "amount", "price", "listed_price")
    cost = chunk.coalesce_amounts(quantity, "cost_amount", "cost", "listed_cost")
    profit = chunk.coalesce_amounts(quantity, "profit", "listed_profit")
    if (is_refund := chunk.get_flag("refund")) is not None:
        quantity = quantity.force_negative(is_refund)
        amount, cost, profit = (
            values and values.force_negative(is_refund) for values in (amount, cost, profit)
        )
    divisor = None
    if amount is not None:
        is_negative = amount.numerators < 0 if "discount" in chunk or "tax" in chunk else None
        if "discount" in chunk:
            amount -= chunk.get_amount("discount").with_signs(is_negative)
        if "discount_percent" in chunk:
            amount *= ones - abs(chunk["discount_percent"]).shift_decimals(2)
        if "discount_fraction" in chunk:
            amount *= ones - abs(chunk["discount_fraction"])
        is_tax_added = chunk.get_flag("tax_added")
        if "tax" in chunk:
            net = amount - chunk.get_amount("tax").with_signs(is_negative)
            amount = net if is_tax_added is None else amount.select_where(is_tax_added, net)
        elif "tax_percent" in chunk:
            rate = abs(chunk["tax_percent"])
            # No tax rate is below 1%, so 0.19 is a spreadsheet's 19%.
            divisor = ones + rate.select_where((rate - ones).numerators < 0, rate.shift_decimals(2))
            divisor = divisor if is_tax_added is None else ones.select_where(is_tax_added, divisor)
    if amount is None:
        assert profit is not None
        return quantity.round_to_scale(), profit.round_to_scale(), profit.round_to_scale()
    rounded = utility = amount.round_to_scale(divisor)
    if cost is not None:
        utility = (amount - (cost if divisor is None else cost * divisor)).round_to_scale(divisor)
    elif profit is not None:
        utility = profit.round_to_scale()
    return quantity.round_to_scale(), rounded, utility


def evaluate_terms(terms: AmountTerms, line_count: int) -> LineAmounts:
    try:
        return _evaluate_in_chunks(terms, line_count, None)
    except Int64OverflowError:
        pass
    # Python integers are slow, so each distinct combination of values is evaluated once.
    columns = [numbers.column for parts in terms.columns.values() for _, numbers in parts]
    parts: list[tuple[Codes | Bools, int]] = [
        (column.codes, len(column.values)) for column in columns
    ]
    combination, combination_count = np.zeros(line_count, np.int32), 1
    for codes, size in parts + [(flag, 2) for flag in terms.flags.values()]:
        keys, combination = renumber_keys(
            combination.astype(np.int64) * size + codes, combination_count * size
        )
        combination_count = len(keys)
    representative_lines = np.zeros(combination_count, np.int64)
    representative_lines[combination] = np.arange(line_count)
    return LineAmounts(
        *(
            values[combination]
            for values in _evaluate_in_chunks(terms, combination_count, representative_lines)
        )
    )


def _evaluate_in_chunks(
    terms: AmountTerms, line_count: int, representative_lines: Ints | None
) -> LineAmounts:
    is_unbounded = representative_lines is not None
    digit_arrays = {
        id(numbers): numbers.create_digit_array(is_unbounded)
        for parts in terms.columns.values()
        for _, numbers in parts
    }
    quantity, amount = np.empty(line_count, np.int64), np.empty(line_count, np.int64)
    has_costs = terms.columns.keys() & {
        "cost",
        "cost_amount",
        "listed_cost",
        "profit",
        "listed_profit",
    }
    amounts = LineAmounts(quantity, amount, np.empty(line_count, np.int64) if has_costs else amount)
    ones = np.ones(min(line_count, _CHUNK_SIZE), object if is_unbounded else np.int64)
    for start in range(0, line_count, _CHUNK_SIZE):
        rows = slice(start, min(start + _CHUNK_SIZE, line_count))
        chunk_ones = RationalArray(ones[: rows.stop - start], 1)
        results = _evaluate_chunk(
            _TermChunk(
                terms,
                digit_arrays,
                rows if representative_lines is None else representative_lines[rows],
                chunk_ones,
            )
        )
        for column, values in zip(amounts, results, strict=True):
            column[rows] = np.clip(values, -_CLIP_LIMIT, _CLIP_LIMIT) if is_unbounded else values
    return amounts


def find_lines_over_limit(amounts: LineAmounts) -> Bools | None:
    if (
        max(get_max_magnitude(amounts.amount), get_max_magnitude(amounts.utility))
        <= limits.MAX_LINE_AMOUNT // 2
    ):
        return None
    cost = amounts.amount - amounts.utility
    is_over_limit: Bools = np.maximum(np.abs(amounts.amount), np.abs(cost)) > limits.MAX_LINE_AMOUNT
    return is_over_limit


def allocate_proportionally(adjustments: Ints, basket: Ints, amount: Ints) -> Ints:
    """Split each basket's adjustment over its lines by `amount`. The shares sum exactly."""
    shares = np.zeros(len(amount), np.int64)
    lines = np.flatnonzero(adjustments[basket])
    lines = lines[np.argsort(basket[lines], kind="stable")]
    if not len(lines):
        return shares
    starts = np.flatnonzero(np.diff(basket[lines], prepend=-1))
    sizes = np.diff(starts, append=len(lines))
    weight: IntegerArray = np.abs(amount[lines])
    weight[np.repeat(np.maximum.reduceat(weight, starts) == 0, sizes)] = 1
    if (
        get_max_magnitude(weight)
        * max(len(lines), int(sizes.max()) * get_max_magnitude(adjustments))
        >= 2**61
    ):
        weight = weight.astype(object)
    cumulative_weight = np.cumsum(weight)
    cumulative_weight -= np.repeat(cumulative_weight[starts] - weight[starts], sizes)
    total = np.repeat(cumulative_weight[starts + sizes - 1], sizes)
    adjustment = adjustments[basket[lines]]
    shares[lines] = divide_half_even(adjustment * cumulative_weight, total) - divide_half_even(
        adjustment * (cumulative_weight - weight), total
    )
    return shares
