"""The numeric columns of a table: parsing, validation and allocation of order-level amounts."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from streamminer.model.arrays import Bools, Ints
from streamminer.model.batch import Measure
from streamminer_connectors.tables.column import EncodedColumn, create_constant_column
from streamminer_connectors.tables.line_amounts import (
    AmountTerms,
    LineAmounts,
    allocate_proportionally,
    evaluate_terms,
    find_lines_over_limit,
)
from streamminer_connectors.tables.parsing.decimal_columns import (
    MAX_NUMBER,
    DecimalColumn,
    infer_decimal_separator,
    parse_decimal_column,
)
from streamminer_connectors.tables.parsing.decimals import get_currency_exponent, normalise_currency
from streamminer_connectors.tables.row_errors import (
    AmbiguousFormatError,
    RowError,
    RowErrors,
    format_count,
    quote_text,
)
from streamminer_connectors.tables.table import InputTable, is_true, list_parts

_AMOUNT_FIELDS = ("amount", "price", "listed_price")
_PROFIT_FIELDS = ("profit", "listed_profit")
_COST_FIELDS = ("cost_amount", "cost", "listed_cost", *_PROFIT_FIELDS)
_LINE_FIELDS = (
    *("quantity", "price", "amount", "cost", "cost_amount", "profit"),
    *("discount", "discount_percent", "discount_fraction", "tax", "tax_percent"),
)
_ORDER_FIELDS = ("order_amount", "order_discount", "order_tax", "tax_added", "unplaced")


class AmountColumns:
    """The parsed numeric columns. `separator_hint` is the decimal separator of earlier files."""

    def __init__(
        self,
        table: InputTable,
        mapping: Mapping[str, Any],
        is_live: bool,
        separator_hint: str | None,
    ) -> None:
        self._table, self._mapping, self._is_live = table, mapping, is_live
        columns = {
            field: [
                (sign, table.coalesce_columns(name)) for sign, name in map(table.split_sign, names)
            ]
            for field in _LINE_FIELDS + _ORDER_FIELDS
            if (names := list_parts(mapping.get(field)))
        }
        self._infers_separator = not (is_live or mapping.get("decimal"))
        self.decimal_separator = None
        if self._infers_separator:
            all_columns = [column for parts in columns.values() for _, column in parts]
            self.decimal_separator = infer_decimal_separator(all_columns) or separator_hint
        self._columns = {
            field: [(sign, self._parse_column(column)) for sign, column in parts]
            for field, parts in columns.items()
        }
        self.terms = AmountTerms(
            {key: terms for key, terms in self._columns.items() if key in _LINE_FIELDS}
        )
        self.counts_units = mapping.get("measure") == "units"
        if self.counts_units:
            unit_price = parse_decimal_column(
                create_constant_column("1", table.line_count), ".", None, True
            )
            self.terms.columns["price"] = [(1, unit_price)]
        self.currency = self._find_currencies()
        self._add_flags()

    def _parse_column(self, column: EncodedColumn) -> DecimalColumn:
        inferred_separator = None
        if self._infers_separator:
            inferred_separator = infer_decimal_separator([column]) or self.decimal_separator
        prefers_point = self._table.rows.prefers_decimal_point
        numbers = parse_decimal_column(
            column, self._mapping.get("decimal"), inferred_separator, prefers_point
        )
        if numbers.ambiguous_text and not self._is_live:
            raise AmbiguousFormatError(
                f"{quote_text(numbers.ambiguous_text)} in {quote_text(column.label)} may have "
                "decimals or thousands, and no other number settles which; "
                'set fields.decimal to "." or ",".'
            )
        return numbers

    def _find_currencies(self) -> EncodedColumn:
        """Return each line's currency, from `fields.currency` or else from the amount's symbol."""
        if list_parts(self._mapping.get("currency")):
            return self._table.join_parts(self._mapping["currency"]).map_values(normalise_currency)
        for field in ("amount", "price", "profit"):
            for _, numbers in self._columns.get(field, ()):
                if any(numbers.currencies):
                    return numbers.column.with_values(numbers.currencies).deduplicate_values()
        return create_constant_column("", self._table.line_count)

    def _add_flags(self) -> None:
        table, mapping = self._table, self._mapping
        if (is_refund := table.find_marked_rows(mapping.get("refund"))) is not None:
            self.terms.flags["refund"] = is_refund
        if isinstance(mapping.get("tax_included"), str):
            column = table.coalesce_columns(mapping["tax_included"])
            is_tax_added = column.find_rows([not is_true(text) for text in column.texts])
            if is_tax_added is not None:
                self.terms.flags["tax_added"] = is_tax_added
        if minor_units := mapping.get("minor_units"):
            unit = self.currency.map_values(
                lambda code: (
                    f"1e-{get_currency_exponent(code) if minor_units is True else minor_units}"
                )
            )
            self.terms.columns["unit"] = [(1, parse_decimal_column(unit, ".", None, True))]

    def add_catalogue_amounts(self, field: str, numbers: DecimalColumn) -> None:
        """Use `numbers` as the cost, price or profit of the lines that have no value for it."""
        self.terms.columns[f"listed_{field}"] = [(1, numbers)]

    @property
    def has_costs(self) -> bool:
        return any(field in self.terms.columns for field in _COST_FIELDS)

    @property
    def has_prices(self) -> bool:
        return not self.counts_units and any(
            field in self.terms.columns for field in _AMOUNT_FIELDS
        )

    @property
    def measure(self) -> Measure:
        if self.counts_units:
            return "utility"
        return "profit" if self.has_costs else "revenue"

    def find_uncosted_lines(self) -> Bools | None:
        return (
            self.terms.find_missing_lines(self._table.line_count, *_COST_FIELDS)
            if self.has_costs
            else None
        )

    def compute_amounts(self, errors: RowErrors) -> LineAmounts:
        terms, line_count = self.terms, self._table.line_count
        for field, parts in self._columns.items():
            for _, numbers in parts if field != "unplaced" else ():
                numbers.report_errors(errors)
        source_fields = [field for field in _AMOUNT_FIELDS if field in terms.columns]
        source_fields = source_fields or [
            field for field in _PROFIT_FIELDS if field in terms.columns
        ]
        label = terms.columns[source_fields[0]][0][1].column.label
        has_no_amount = terms.find_missing_lines(line_count, *source_fields)
        errors.add_column_error(has_no_amount, "missing_amount", label, "is empty")
        if "quantity" in terms.columns and not self._table.rows.is_from_messages:
            self._report_blank_quantities(errors)
        amounts = evaluate_terms(terms, line_count)
        error = RowError("amount_over_limit", f"its money is over the limit of {MAX_NUMBER:,}")
        errors.add_errors(find_lines_over_limit(amounts), lambda _: error)
        return amounts

    def find_oversized_lines(self, amounts: LineAmounts) -> Bools:
        """Return the lines that have a number, or a product of numbers, over `MAX_NUMBER`."""
        columns = [numbers for parts in self.terms.columns.values() for _, numbers in parts]
        is_oversized = np.zeros(self._table.line_count, np.bool_)
        for rows in (
            find_lines_over_limit(amounts),
            *(numbers.find_oversized_rows() for numbers in columns),
        ):
            if rows is not None:
                is_oversized |= rows
        return is_oversized

    def _report_blank_quantities(self, errors: RowErrors) -> None:
        """Reject a blank quantity if the line's amount or cost is given per unit."""
        terms, line_count = self.terms, self._table.line_count
        numbers = terms.columns["quantity"][0][1]
        if (is_blank := numbers.find_missing_rows()) is None:
            return
        per_unit_masks = [terms.find_missing_lines(line_count, "amount", "profit")]
        is_sold_by_weight = self._mapping.get("weighed")  # Other items then have no quantity.
        if terms.columns.keys() & {"cost", "listed_cost"} and not is_sold_by_weight:
            per_unit_masks.append(terms.find_missing_lines(line_count, "cost_amount"))
        for rows in per_unit_masks:
            if rows is not None:
                label = numbers.column.label
                errors.add_column_error(is_blank & rows, "missing_quantity", label, "is empty")

    @property
    def has_order_fields(self) -> bool:
        return any(field in self._columns for field in _ORDER_FIELDS)

    def _get_basket_values(self, field: str, basket: Ints, basket_count: int) -> tuple[Ints, Bools]:
        """Return each basket's value of the order-level `field`, and whether any row states it."""
        values, is_stated = np.zeros(basket_count, np.int64), np.zeros(basket_count, np.bool_)
        if field in self._columns:
            unit = {key: parts for key, parts in self.terms.columns.items() if key == "unit"}
            terms = AmountTerms({"amount": self._columns[field], **unit})
            is_missing = terms.find_missing_lines(len(basket), "amount")
            rows = slice(None) if is_missing is None else ~is_missing
            values[basket[rows]] = evaluate_terms(terms, len(basket)).amount[rows]
            is_stated[basket[rows]] = True
        return values, is_stated

    def allocate_order_amounts(
        self, amounts: LineAmounts, basket: Ints, is_sold: Bools, notes: list[str]
    ) -> LineAmounts:
        """Distribute each order's discount and tax over its sold lines, in proportion to amount."""
        basket_count = int(basket.max(initial=0)) + 1
        line_totals = np.zeros(basket_count, np.int64)
        np.add.at(line_totals, basket[is_sold], amounts.amount[is_sold])
        order_amounts, has_order_amount = self._get_basket_values(
            "order_amount", basket, basket_count
        )
        discounts = np.abs(self._get_basket_values("order_discount", basket, basket_count)[0])
        tax = np.abs(self._get_basket_values("order_tax", basket, basket_count)[0])
        added_tax, has_added_tax = self._get_basket_values("tax_added", basket, basket_count)
        tax[has_added_tax & (np.abs(added_tax) >= tax)] = 0
        if "tax_added" in self.terms.flags:
            tax[basket[self.terms.flags["tax_added"]]] = 0
        adjustments = np.where(has_order_amount, order_amounts - line_totals, 0)
        adjustments -= np.where(line_totals < 0, -1, 1) * (discounts + tax)
        shares = np.zeros(len(basket), np.int64)
        shares[is_sold] = allocate_proportionally(
            adjustments, basket[is_sold], amounts.amount[is_sold]
        )
        refunded = np.zeros(basket_count, np.int64)
        unallocated_refunds = self._get_basket_values("unplaced", basket, basket_count)[0]
        refunded[basket[is_sold]] = unallocated_refunds[basket[is_sold]]
        if refunded.any():
            notes.append(
                f"{format_count(np.count_nonzero(refunded), 'refund')} of "
                f"{np.abs(refunded).sum() / 10_000:,.2f} in all left out: the input does not say "
                "which item was refunded, or when."
            )
        has_profit_field = any(field in self.terms.columns for field in _PROFIT_FIELDS)
        return LineAmounts(
            amounts.quantity,
            amounts.amount + shares,
            amounts.utility + shares * (not has_profit_field),
        )
