"""Statistics on a table's values, for choosing between columns.

They use floats, so no amount that is mined comes from here.
"""

from contextlib import suppress
from functools import cached_property
from typing import Literal

import numpy as np

from streamminer.model.arrays import Bools, Codes, Floats
from streamminer_connectors.tables import identifiers
from streamminer_connectors.tables.column import EncodedColumn
from streamminer_connectors.tables.column_names import get_role, has_word
from streamminer_connectors.tables.parsing.decimal_columns import (
    infer_decimal_separator,
    parse_floats,
)
from streamminer_connectors.tables.parsing.decimals import NULL_TEXTS, parse_decimal
from streamminer_connectors.tables.parsing.timestamp_columns import (
    join_time_columns,
    parse_timestamp_column,
)
from streamminer_connectors.tables.parsing.timestamps import parse_timestamp
from streamminer_connectors.tables.row_errors import AmbiguousFormatError
from streamminer_connectors.tables.table import InputTable, list_parts

type AmountBasis = Literal["unit", "line", "either"]
_SAMPLE_SIZE = 50_000


def are_mostly_equal(left: Floats, right: Floats, mask: Bools | None = None) -> bool:
    """Return whether over 90% of the rows in `mask` that have both values agree to the cent."""
    rows = ~np.isnan(left + right) & (True if mask is None else mask)
    is_close = np.abs(left - right)[rows] <= 0.0151 + 0.001 * np.abs(left[rows])
    return bool(len(is_close) and is_close.mean() > 0.9)


class ValueProfile:
    """Cached statistics on the first `_SAMPLE_SIZE` lines of `table`, or with `all_rows` on all."""

    def __init__(
        self, table: InputTable, decimal_separator: str | None, all_rows: bool = False
    ) -> None:
        self.table = table
        self._decimal_separator = decimal_separator
        is_complete = all_rows or table.line_count <= _SAMPLE_SIZE
        self.sample = table if is_complete else InputTable(table.rows.take_first(_SAMPLE_SIZE))
        self._numbers: dict[str, Floats] = {}
        self._times: dict[tuple[str, ...], Floats] = {}

    def profile_all_rows(self) -> ValueProfile:
        return (
            self
            if self.sample is self.table
            else ValueProfile(self.table, self._decimal_separator, all_rows=True)
        )

    def get_column(self, name: str) -> EncodedColumn:
        return self.sample.coalesce_columns(self.table.split_sign(name)[1])

    def get_numbers(self, name: str | None) -> Floats:
        """Return a float per line of the sample; all ones if `name` is None."""
        if name is None:
            return np.ones(self.sample.line_count)
        if name not in self._numbers:
            column = self.get_column(name)
            numbers = parse_floats(
                column, self._decimal_separator or infer_decimal_separator([column])
            )
            self._numbers[name] = self.table.split_sign(name)[0] * numbers
        return self._numbers[name]

    def parse_times(self, field: str | list[str] | None) -> Floats:
        """Return the time of each line in microseconds, or NaN, if `field` were `fields.time`."""
        names = tuple(list_parts(field))
        if names not in self._times:
            self._times[names] = np.full(self.sample.line_count, np.nan)
            with suppress(AmbiguousFormatError):  # The reader reports dates that are in two orders.
                if names:
                    column = join_time_columns(list(map(self.get_column, names)))
                    times = parse_timestamp_column(column, None, self._date_order, False)
                    self._times[names] = column.expand_to_rows(
                        np.where(times.is_valid, times.time, np.nan)
                    )
        return self._times[names]

    @cached_property
    def _date_order(self) -> str:
        """The order of day and month that any date column implies, shared by all of them."""
        for name in self.table.names:
            if get_role(name) in ("time", "clock"):
                for timestamp in map(parse_timestamp, self.get_column(name).values.head(200)):
                    if (
                        timestamp
                        and "mdy" in timestamp.days_by_order
                        and "dmy" not in timestamp.days_by_order
                    ):
                        return "mdy"
        return "dmy"

    def get_codes(self, name: str) -> Codes:
        return self.get_column(name).deduplicate_values().codes

    def get_filled_rows(self, name: str) -> Bools:
        column = self.get_column(name)
        return column.expand_to_rows(~column.values.is_in(list(NULL_TEXTS)).to_numpy())

    def is_blank(self, name: str) -> bool:
        values = self.table.get_column(name).values
        return all(part.is_in(list(NULL_TEXTS)).all() for part in (values.head(10), values))

    def is_all_zero(self, name: str) -> bool:
        """Return whether no value in the whole column has a non-zero digit."""
        return not self.table.get_column(name).values.str.contains("[1-9]").any()

    def has_digits(self, name: str) -> bool:
        values = self.table.get_column(name).values
        return bool(values.str.contains("[0-9]").any())

    def is_numeric(self, name: str) -> bool:
        """Return whether the first 20 distinct values are numbers, ignoring missing ones."""
        texts = [
            text for text in self.table.get_column(name).values.head(20) if text not in NULL_TEXTS
        ]
        return bool(texts) and all(map(parse_decimal, texts))

    def has_fractions(self, name: str) -> bool:
        return self.is_numeric(name) and bool((self.get_numbers(name) % 1 > 0).any())

    def has_precision_loss(self, name: str) -> bool:
        return bool(
            identifiers.find_precision_loss(
                identifiers.clean_identifiers(self.get_column(name))
            ).any()
        )

    def count_distinct(self, name: str) -> int:
        return self.get_column(name).values.n_unique()

    def has_duplicates(self, name: str) -> bool:
        column = self.get_column(name).deduplicate_values()
        counts = np.bincount(column.codes, minlength=len(column.values))
        return bool((counts[(column.values != "").to_numpy()] > 1).any())

    def pair_successive_values(self, key: str, *values: Floats) -> list[tuple[Floats, Floats]]:
        """Return each of `values` as (earlier, later), over successive rows with the same `key`."""
        codes = self.get_codes(key)
        order = np.argsort(codes, kind="stable")
        is_known = ~np.isnan(sum(values, np.zeros(len(codes)))[order])
        order = order[is_known]
        is_same_key = codes[order[1:]] == codes[order[:-1]]
        return [(array[order[:-1][is_same_key]], array[order[1:][is_same_key]]) for array in values]

    def is_constant_within(self, key: str, name: str) -> bool:
        """Return whether `name` varies overall but not within a `key`, in three or more pairs."""
        [(before, after)] = self.pair_successive_values(
            key, self.get_codes(name).astype(np.float64)
        )
        return (
            len(before) >= 3 and self.count_distinct(name) > 1 and (before == after).mean() > 0.98
        )

    def infer_basis(
        self, amount_name: str, quantity_name: str, item_name: str
    ) -> AmountBasis | None:
        """Return whether an amount is per "unit" or per "line", or "either" if that is moot."""
        basis = self._infer_sample_basis(
            self.get_numbers(amount_name), self.get_numbers(quantity_name), item_name
        )
        if basis in ("unit", "line") or self.sample is self.table:
            return basis
        return self.profile_all_rows().infer_basis(amount_name, quantity_name, item_name)

    def _infer_sample_basis(
        self, amounts: Floats, quantity: Floats, item: str
    ) -> AmountBasis | None:
        amounts = np.where((amounts == 0) | (quantity == 0), np.nan, amounts)
        is_known = ~np.isnan(amounts + quantity)
        if (quantity[is_known] == 1).all():
            return "either"
        # An item's unit price is stable across sales, while a line total follows the quantity.
        (old_amounts, new_amounts), (old_quantities, new_quantities) = self.pair_successive_values(
            item, amounts, quantity
        )
        old_amounts, new_amounts, old_quantities, new_quantities = (
            array[old_quantities != new_quantities]
            for array in (old_amounts, new_amounts, old_quantities, new_quantities)
        )
        unit_votes = int(np.isclose(old_amounts, new_amounts, rtol=0.01).sum())
        line_votes = int(
            np.isclose(old_amounts / old_quantities, new_amounts / new_quantities, rtol=0.01).sum()
        )
        if max(unit_votes, line_votes) > max(
            3 * min(unit_votes, line_votes), 0.25 * len(old_amounts)
        ):
            return "unit" if unit_votes > line_votes else "line"
        is_multiple = is_known & (quantity > 1) & (quantity % 1 == 0)
        if is_multiple.sum() >= 20:  # Even if prices vary, a total grows with the quantity.
            log_amounts, log_quantities = (
                np.log(np.abs(amounts[is_known])),
                np.log(np.abs(quantity[is_known])),
            )
            growth = np.polyfit(log_quantities, log_amounts, 1)[0] if log_quantities.std() else 0.5
            cents = amounts[is_multiple] * 100 / quantity[is_multiple]
            divisible_share = float((np.abs(cents - np.rint(cents)) < 1e-6).mean())
            if growth > 0.75 and divisible_share > 0.95:
                return "line"
            if growth < 0.25 and divisible_share < 0.8:
                return "unit"
        return None

    def resembles_quantities(self, name: str, basket: str | None) -> bool:
        """Return whether `name` is mostly 1 or 2, and is not a counter or constant per basket."""
        counts = self.get_numbers(name)
        values, frequencies = np.unique(counts, return_counts=True)
        is_row_number = len(values) == len(counts) > 3 or (np.diff(counts) == 1).all()
        is_basket_number = basket and len(values) > 3 and self.is_constant_within(basket, name)
        if (is_row_number and len(counts) > 2) or is_basket_number or has_word(name, "id"):
            return False
        if len(values) < 2 or np.isnan(counts).mean() > 0.1 or (counts == 0).mean() > 0.1:
            return False
        [(before, after)] = (
            self.pair_successive_values(basket, counts) if basket else [(counts[:0],) * 2]
        )
        steps = np.unique(after - before)
        return bool(values[frequencies.argmax()] in (1, 2) and (len(steps) != 1 or len(before) < 3))

    def is_unit_count(self, name: str, price_name: str) -> bool:
        """Return whether `name`, a column called "amount", has small counts and not money."""
        counts, prices = self.get_numbers(name), self.get_numbers(price_name)
        is_known = ~np.isnan(counts + prices) & (prices != 0)
        counts, prices = counts[is_known], prices[is_known]
        if not len(counts) or (counts % 1 != 0).mean() > 0.2 or np.median(counts) > 12:
            return False
        return not are_mostly_equal(counts, np.rint(counts / prices) * prices, counts != 0)
