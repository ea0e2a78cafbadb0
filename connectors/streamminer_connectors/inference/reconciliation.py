"""Tests of candidate line amounts against the totals, taxes and discounts that the input states."""

from functools import cached_property
from itertools import product

import numpy as np

from streamminer.model.arrays import Bools, Floats, Ints
from streamminer_connectors.inference.basket import label_mapped_baskets
from streamminer_connectors.inference.mapping_builder import MappingBuilder, list_numeric_candidates
from streamminer_connectors.inference.partitions import find_successive_rows
from streamminer_connectors.inference.value_profile import ValueProfile, are_mostly_equal
from streamminer_connectors.tables.column_names import classify_column, get_role, has_word


class Reconciliation:
    """Every array has a value per line of the sample. A basket's value is on each of its lines."""

    def __init__(
        self, builder: MappingBuilder, profile: ValueProfile, *tested_columns: str
    ) -> None:
        """`tested_columns` cannot also serve as totals."""
        self._builder, self._profile, self._tested_columns = builder, profile, tested_columns

    @cached_property
    def _baskets(self) -> Ints:
        return label_mapped_baskets(self._builder, self._profile)

    def sum_by_basket(self, values: Floats) -> Floats:
        return np.bincount(self._baskets, np.nan_to_num(values))[self._baskets].astype(np.float64)

    def get_basket_values(self, name: str) -> Floats:
        """Return a column that is stated once for each basket, on one line or on all."""
        numbers = self._profile.get_numbers(name)
        counts = self.sum_by_basket(~np.isnan(numbers) * 1.0)
        return self.sum_by_basket(numbers) / np.where(counts > 0, counts, np.nan)

    def is_basket_level(self, name: str) -> bool:
        table = self._builder.table
        if table.is_nested:
            return name in table.basket_names
        numbers = self._profile.get_numbers(name)
        earlier, later = find_successive_rows(self._baskets)
        is_stated = np.abs(numbers[earlier]) > 0
        is_repeated = (numbers[earlier] == numbers[later]) | np.isnan(numbers[later])
        if not is_stated.any():
            return get_role(name) in ("order_total", "surcharge")
        return bool(is_repeated[is_stated].mean() > 0.9)

    def find_basket_columns(self, *roles: str) -> list[str]:
        names = [name for name in self._builder.list_unused_columns() if get_role(name) in roles]
        stated = [name for name in names if np.nan_to_num(self._profile.get_numbers(name)).any()]
        return list(filter(self.is_basket_level, stated))

    @cached_property
    def totals(self) -> list[str]:
        """The columns that state what was paid for the basket, so no subtotals."""
        names = self.find_basket_columns("order_total", "amount", "price_or_amount")
        return [
            name
            for name in names
            if not _is_partial_total(name) and name not in self._tested_columns
        ]

    def list_taxes(self) -> list[Floats]:
        """Return the basket's tax, according to each column of tax."""
        names = [name for name in self._builder.table.names if get_role(name) == "tax"]
        get_numbers = self._profile.get_numbers
        taxes = [
            self.get_basket_values(name)
            if self.is_basket_level(name)
            else self.sum_by_basket(get_numbers(name))
            for name in names
        ]
        return [np.nan_to_num(tax) for tax in taxes]

    def matches_basket_total(self, amounts: Floats, mask: Bools, with_tax: bool | None) -> bool:
        """Return whether the line `amounts` add up to a total, in the baskets that `mask` marks.

        The total may also include a surcharge, and tax according to `with_tax` (None for either).
        """
        if not self.totals:
            return False
        sums, rows = self.sum_by_basket(amounts), self.sum_by_basket(mask.astype(np.float64)) > 0
        zero = np.zeros(len(sums))
        taxes = ([] if with_tax else [zero]) + ([] if with_tax is False else self.list_taxes())
        charges = [self.get_basket_values(name) for name in self.find_basket_columns("surcharge")]
        charges = [zero, *map(np.nan_to_num, charges)]
        return any(
            are_mostly_equal(total, sums + tax + charge, rows)
            for total in map(self.get_basket_values, self.totals)
            for tax, charge in product(taxes, [*charges, sum(charges, zero)])
        )

    def matches_line_total(self, amounts: Floats, mask: Bools) -> bool:
        """Return whether `amounts` plus the line's tax equal another column of line totals."""
        get_numbers, builder = self._profile.get_numbers, self._builder
        names = list_numeric_candidates(builder, "amount", "price_or_amount")
        return any(
            are_mostly_equal(
                get_numbers(total),
                amounts + get_numbers(tax),
                mask & (np.abs(get_numbers(tax)) > 0),
            )
            for total in names
            for tax in list_numeric_candidates(builder, "tax")
            if not _is_partial_total(total)
        )

    def find_discount_field(self, name: str, amounts: Floats) -> str | None:
        """Return the field under which the discount `name` makes `amounts` match a stated total.

        Return "" if `amounts` are already net of it, and None if no total shows either.
        """
        discounts = np.abs(np.nan_to_num(self._profile.get_numbers(name)))
        amounts_by_field = {}
        if name not in self._builder.table.basket_names:
            amounts_by_field["discount"] = amounts - np.sign(amounts) * discounts
            amounts_by_field["discount_percent"] = amounts * (1 - discounts / 100)
            amounts_by_field["discount_fraction"] = amounts * (1 - discounts)
        if self.totals and self.is_basket_level(name):
            sums = self.sum_by_basket(amounts)
            per_basket = np.abs(np.nan_to_num(self.get_basket_values(name)))
            amounts_by_field["order_discount"] = amounts * (
                1 - per_basket / np.where(sums, abs(sums), 1)
            )
        is_discounted = discounts > 0
        for field, net in (amounts_by_field | {"": amounts}).items():
            mask = is_discounted & (np.abs(net - amounts) > 0.02 if field else True)
            if self.matches_line_total(net, mask) or self.matches_basket_total(net, mask, None):
                return field
        return None


def _is_partial_total(name: str) -> bool:
    column_role = classify_column(name)
    is_qualified = column_role is not None and bool(
        column_role.qualifiers & {"net", "gross", "minor"}
    )
    return is_qualified or has_word(name, "subtotal")


def compute_line_amounts(builder: MappingBuilder, profile: ValueProfile) -> Floats:
    """Return each line's amount under the mapping so far, after its discount and with any tax."""
    get_column_name, get_numbers = builder.get_column_name, profile.get_numbers
    amount = get_column_name("amount")
    amounts = (
        get_numbers(amount)
        if amount
        else get_numbers(get_column_name("price")) * get_numbers(get_column_name("quantity"))
    )
    if name := get_column_name("discount"):
        amounts = amounts - np.sign(amounts) * np.abs(np.nan_to_num(get_numbers(name)))
    for field, scale in (("discount_percent", 100), ("discount_fraction", 1)):
        if name := get_column_name(field):
            amounts = amounts * (1 - np.abs(np.nan_to_num(get_numbers(name))) / scale)
    if name := get_column_name("order_discount"):
        reconciliation = Reconciliation(builder, profile)
        sums = np.abs(reconciliation.sum_by_basket(amounts))
        discounts = np.abs(np.nan_to_num(reconciliation.get_basket_values(name)))
        amounts = amounts * (1 - discounts / np.where(sums, sums, 1))
    return amounts
