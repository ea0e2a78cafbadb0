"""Inference of the quantity, price and amount, which give a line's net amount."""

import re
from functools import partial
from itertools import product

import numpy as np

from streamminer_connectors.inference.discount_tax import (
    DISCOUNT_FIELDS,
    check_basket_totals,
    infer_discount,
    infer_order_discount,
    infer_tax,
    infer_unmapped_discount,
)
from streamminer_connectors.inference.mapping_builder import (
    MappingBuilder,
    MappingProblem,
    get_qualifiers,
    list_numeric_candidates,
    score_grossness,
)
from streamminer_connectors.inference.reconciliation import Reconciliation
from streamminer_connectors.inference.scoring import ColumnCheck, create_rank_check, select_column
from streamminer_connectors.inference.value_profile import (
    AmountBasis,
    ValueProfile,
    are_mostly_equal,
)
from streamminer_connectors.tables.column_names import (
    COST_ROLES,
    get_pattern,
    get_role,
    has_word,
    normalise_name,
)
from streamminer_connectors.tables.parsing.decimals import parse_decimal
from streamminer_connectors.tables.row_errors import quote_text
from streamminer_connectors.tables.table import list_parts


def infer_amounts(builder: MappingBuilder) -> None:
    """Infer the quantity, and the fields that give the amount after discounts and before tax."""
    infer_quantity(builder)
    is_inferred = not (builder.get_column_name("price") or builder.get_column_name("amount"))
    if is_inferred:
        _infer_price_and_amount(builder)
    if builder.profile and not builder.table.is_nested:
        _infer_from_products(builder, builder.profile)
    amount_name = builder.get_column_name("amount") or builder.get_column_name("price")
    if amount_name is None:
        return
    if builder.is_unset(*DISCOUNT_FIELDS) and (
        is_inferred or not builder.get_column_name("amount")
    ):
        infer_discount(builder, amount_name)
    if (
        builder.is_unset(*DISCOUNT_FIELDS)
        and not builder.get_column_name("amount")
        and not builder.problems
    ):
        infer_unmapped_discount(builder)
    if is_inferred and builder.mapping.get("discount") is not False:
        infer_order_discount(builder)
    if builder.is_unset("tax", "tax_percent") and is_inferred:
        infer_tax(builder, amount_name)
        check_basket_totals(builder, amount_name)
    if "minor" in get_qualifiers(builder, amount_name):
        builder.set_field("minor_units", True)


def _has_price_name(name: str) -> bool:
    return bool(get_pattern("price").search(normalise_name(name)))


def infer_quantity(builder: MappingBuilder) -> None:
    if not builder.is_unset("quantity"):
        return
    builder.set_field("quantity", _select_quantity(builder))
    amount_names = list_numeric_candidates(builder, "price", "price_or_amount", "amount")
    count_name = next(
        (name for name in amount_names if normalise_name(name).endswith("amount")), None
    )
    other_amount_name = builder.get_column_name("price") or builder.get_column_name("amount")
    other_amount_name = other_amount_name or next(
        (name for name in amount_names if name != count_name), None
    )
    if not (
        builder.is_unset("quantity")
        and count_name
        and other_amount_name
        and re.search(r"(?i)(^|\.)amount", count_name)
    ):
        return
    if builder.profile is None:
        message = f"{quote_text(count_name)} may be a number of units or the line's money"
        builder.problems.append(MappingProblem(message, "quantity", count_name))
    elif builder.profile.is_unit_count(count_name, other_amount_name):
        builder.set_field("quantity", count_name)
        builder.notes.append(
            f"{quote_text(count_name)} holds small counts, so it is read as the quantity."
        )


def _select_quantity(builder: MappingBuilder) -> str | None:
    """Select the count that is stated for every line and agrees with amount / price."""
    profile, names = builder.profile, list_numeric_candidates(builder, "quantity")
    if profile is None or not profile.sample.line_count:
        return next(iter(names), None)
    get_numbers, item, basket = (
        profile.get_numbers,
        builder.get_column_name("item"),
        builder.get_column_name("basket"),
    )
    prices = list_numeric_candidates(builder, "price", "price_or_amount") + list_parts(
        builder.get_column_name("price")
    )
    amounts = list_numeric_candidates(builder, "amount", "price_or_amount")
    amounts += list_parts(builder.get_column_name("amount"))

    def matches_amount(name: str) -> bool:
        return any(
            are_mostly_equal(
                np.abs(get_numbers(amount)), np.abs(get_numbers(price) * get_numbers(name))
            )
            for price, amount in product(prices, amounts)
            if price != amount
        )

    def gives_stable_prices(name: str) -> bool:
        """Return whether an item's amount changes with `name`, and in proportion to it."""
        for amount in amounts if item else ():
            (old, new), (before, after) = profile.pair_successive_values(
                item or "", get_numbers(amount), get_numbers(name)
            )
            is_changed = before != after
            if is_changed.sum() >= 3 and are_mostly_equal(old * after, new * before, is_changed):
                return True
        return False

    def is_plausible(name: str) -> bool:
        """A total may be the whole basket's, and an invoiced quantity may still be zero."""
        if name not in builder.roles or not builder.roles[name].rank:
            return True
        is_basket_level = Reconciliation(builder, profile).is_basket_level(name)
        return _is_stated(profile, name) and not (is_basket_level and (get_numbers(name) > 1).any())

    if not any(
        is_plausible(candidate) and (not amounts or not prices or matches_amount(candidate))
        for candidate in names
    ):
        names += [
            name
            for name in builder.list_unclassified_columns()
            if all(map(parse_decimal, builder.table.preview_values(name)))
            and profile.resembles_quantities(name, basket)
            and (matches_amount(name) or gives_stable_prices(name))
        ]
    checks: list[ColumnCheck] = [
        matches_amount,
        gives_stable_prices,
        lambda name: _is_stated(profile, name),
        is_plausible,
        lambda name: "net" in normalise_name(name),
        create_rank_check(builder),
    ]
    name = select_column(builder, "quantity", names, checks, partial(_is_equal, profile))
    if name and name not in builder.roles:
        builder.notes.append(f"{quote_text(name)} is read as the quantity: amounts follow it.")
    elif name and not (is_plausible(name) or matches_amount(name) or gives_stable_prices(name)):
        message = (
            f"{quote_text(name)} is often zero or is the same on all lines of a basket, so it "
            "may not be the quantity sold; set fields.quantity to the right column, or to false"
        )
        builder.problems.append(MappingProblem(message, "quantity", has_instruction=True))
    return name


def _is_stated(profile: ValueProfile, name: str) -> bool:
    """Return whether most lines have a number other than zero."""
    return bool((np.abs(profile.get_numbers(name)) > 0).sum() > 0.8 * profile.sample.line_count)


def _is_equal(profile: ValueProfile, first: str, second: str) -> bool:
    differences = np.nan_to_num(profile.get_numbers(first)) - np.nan_to_num(
        profile.get_numbers(second)
    )
    return bool((np.abs(differences) < 0.0051).all())


def _infer_from_products(builder: MappingBuilder, profile: ValueProfile) -> None:
    """Map unclassified columns if exactly one triple satisfies quantity * price = amount."""
    fields = ("quantity", "price", "amount")
    if not builder.is_unset("quantity") and not builder.is_unset("price", "amount"):
        return
    numeric_names = [
        candidate
        for candidate in builder.list_unused_columns()
        if get_role(candidate) not in COST_ROLES and profile.is_numeric(candidate)
    ]
    options = [
        numeric_names[:12]
        if builder.is_unset(candidate)
        else list_parts(builder.mapping[candidate])[:1]
        for candidate in fields
    ]
    if builder.is_unset("quantity"):
        basket = builder.get_column_name("basket")
        options[0] = [name for name in options[0] if profile.resembles_quantities(name, basket)]
    if not all(options):
        return
    values = {name: profile.get_numbers(name)[:2_000] for name in set().union(*options)}
    matches = [
        (quantity, price, amount)
        for quantity, price, amount in product(*options)
        if len({quantity, price, amount}) == 3
        and are_mostly_equal(values[amount], values[quantity] * values[price], values[amount] != 0)
        and not are_mostly_equal(values[amount], values[price])
    ]
    if len(matches) == 1:
        for field, name in zip(fields, matches[0], strict=True):
            builder.set_field(field, name)
        builder.notes.append(
            "{} × {} is {}, so they are read so.".format(*map(quote_text, matches[0]))
        )


def check_for_unnamed_quantity(builder: MappingBuilder) -> None:
    """Report a column that may be the quantity, because per-unit amounts depend on it."""
    if not builder.is_unset("quantity") or builder.profile is None or builder.table.is_nested:
        return
    for name in builder.list_unclassified_columns():
        if builder.profile.resembles_quantities(name, builder.get_column_name("basket")):
            message = (
                f"{quote_text(name)} may be the quantity; set fields.quantity to it, or to false"
            )
            builder.problems.append(MappingProblem(message, "quantity", name, has_instruction=True))
            return
    builder.notes.append("No column looks like a quantity, so each row is one unit.")


def select_basis_field(
    builder: MappingBuilder, name: str, default_basis: AmountBasis | None, fields: tuple[str, str]
) -> str:
    """Return `fields[0]` if `name` is per unit, or `fields[1]` if it is per line.

    `default_basis` is what the name suggests, and applies if the values are inconclusive.
    """
    quantity, item = builder.get_column_name("quantity"), builder.get_column_name("item")
    if not (builder.profile and quantity and item):
        return fields[default_basis == "line"]
    observed_basis = builder.profile.infer_basis(name, quantity, item)
    if observed_basis is None and fields[0] == "price":
        observed_basis = _find_basis_from_totals(builder, builder.profile, name, quantity)
    basis = default_basis if observed_basis in (None, "either") else observed_basis
    if observed_basis is None and default_basis is None:
        message = (
            f"{quote_text(name)} may be for one unit or for the whole line, and its values do not "
            f"settle which; set fields.{fields[0]} or fields.{fields[1]} to it"
        )
        builder.problems.append(MappingProblem(message, fields[0], name, has_instruction=True))
    elif observed_basis != "either":
        reason = (
            "as its values show"
            if observed_basis
            else f"by its name; if not, set fields.{fields[basis == 'unit']}"
        )
        builder.notes.append(f"{quote_text(name)} is read as per {basis}, {reason}.")
    return fields[basis == "line"]


def _find_basis_from_totals(
    builder: MappingBuilder, profile: ValueProfile, name: str, quantity: str
) -> AmountBasis | None:
    amounts, quantities = profile.get_numbers(name), profile.get_numbers(quantity)
    unit_prices = [
        profile.get_numbers(candidate)
        for candidate in list_numeric_candidates(builder, "price")
        if candidate != name
    ]
    if any(are_mostly_equal(amounts, price * quantities, quantities > 1) for price in unit_prices):
        return "line"
    matches = Reconciliation(builder, profile, name).matches_basket_total
    if matches(amounts * quantities, quantities > 1, None):
        return "unit"
    return "line" if matches(amounts, quantities > 1, None) else None


def _infer_price_and_amount(builder: MappingBuilder) -> None:
    amounts, prices = (
        list_numeric_candidates(builder, "amount"),
        list_numeric_candidates(builder, "price"),
    )
    ambiguous_names = list_numeric_candidates(builder, "price_or_amount")
    if amounts or prices or len({_has_price_name(name) for name in ambiguous_names}) == 2:
        if prices and not amounts and builder.profile and builder.get_column_name("quantity"):
            # Beside a unit price, a plain "price" may be the line's, or the unit's after discount.
            for name in filter(_has_price_name, ambiguous_names):
                if select_basis_field(builder, name, "unit", ("price", "amount")) == "amount":
                    amounts.append(name)
        if prices and not builder.profile:  # Without values, prefer the unambiguous name.
            ambiguous_names = [name for name in ambiguous_names if not _has_price_name(name)]
        prices += [
            name for name in ambiguous_names if _has_price_name(name) and name not in amounts
        ]
        amounts += [name for name in ambiguous_names if not _has_price_name(name)]
    elif ambiguous_names:
        name = _select_price(builder, ambiguous_names, True) or ambiguous_names[0]
        default_basis: AmountBasis | None = "line" if not _has_price_name(name) else None
        if name == "price" or builder.table.is_nested:
            default_basis = default_basis or "unit"
        field = select_basis_field(builder, name, default_basis, ("price", "amount"))
        (prices if field == "price" else amounts).append(name)
    amounts.sort(key=lambda name: score_grossness(builder, name))
    prices.sort(key=lambda name: score_grossness(builder, name))
    price = _select_price(builder, prices, False) if builder.is_unset("price") else None
    line_amounts = [name for name in amounts if not _is_basket_total(builder, name, price)]
    amount = _select_amount(builder, line_amounts, price) if builder.is_unset("amount") else None
    if amount and price and _includes_unstated_tax(builder, amount, price):
        amount = None
    if price and not amount:
        price = _select_price(builder, prices, True)
    if amount and price and score_grossness(builder, price) < 0 < score_grossness(builder, amount):
        amount = None
    if amounts and not line_amounts and not price:
        message = (
            f"{quote_text(amounts[0])} is the same on all rows of a basket, so it is not a line's"
        )
        builder.problems.append(MappingProblem(message, "amount"))
    builder.set_field("amount", amount)
    builder.set_field("price", price)


def _select_price(builder: MappingBuilder, names: list[str], is_only_amount: bool) -> str | None:
    """Select the price that was charged. A tie is a problem only if `is_only_amount`."""
    profile = builder.profile
    if profile is None or len(names) < 2:
        return next(iter(names), None)
    get_numbers = profile.get_numbers
    quantities = get_numbers(builder.get_column_name("quantity"))
    amounts = [name for name in list_numeric_candidates(builder, "amount") if name not in names]
    matches_total = Reconciliation(builder, profile, *names).matches_basket_total
    specific = list_numeric_candidates(builder, "price")
    is_any_line = np.ones(len(quantities), np.bool_)
    checks: list[ColumnCheck] = [
        lambda name: _is_stated(profile, name),
        lambda name: (
            name in specific
            or not any(_is_equal(profile, name, candidate) for candidate in specific)
        ),
        lambda name: -score_grossness(builder, name),
        lambda name: any(
            are_mostly_equal(get_numbers(candidate), get_numbers(name) * quantities)
            for candidate in amounts
        ),
        lambda name: matches_total(get_numbers(name) * quantities, is_any_line, None),
        lambda name: not has_word(name, "list_price"),
        lambda name: builder.roles[name].role == "price",
        lambda name: has_word(name, "final_price"),
        create_rank_check(builder),
    ]

    def is_equivalent(first: str, second: str) -> bool:
        return not is_only_amount or _is_equal(profile, first, second)

    return select_column(builder, "price", names, checks, is_equivalent)


def _select_amount(builder: MappingBuilder, names: list[str], price: str | None) -> str | None:
    """Select the line total that is after discounts and before tax."""
    profile = builder.profile
    if profile is None or len(names) < 2:
        return next(iter(names), None)
    get_numbers = profile.get_numbers
    list_amounts = np.abs(get_numbers(price) * get_numbers(builder.get_column_name("quantity")))
    has_exact = bool(price) and any(
        are_mostly_equal(np.abs(get_numbers(name)), list_amounts) for name in names
    )
    extras = [
        np.abs(get_numbers(name)) for name in list_numeric_candidates(builder, "tax", "discount")
    ]

    def follows_price(name: str) -> bool:
        """Return False for a total above price * quantity, whatever it is called."""
        amounts = np.abs(get_numbers(name))
        is_above = has_exact and (amounts > 1.01 * list_amounts).mean() >= 0.5
        is_near = (amounts >= 0.3 * list_amounts) & (amounts <= 1.5 * list_amounts)
        return not price or bool(not is_above and is_near.mean() > 0.5)

    def includes_extra(name: str) -> bool:
        return any(
            are_mostly_equal(
                np.abs(get_numbers(name)), np.abs(get_numbers(other_name)) + extra, extra > 0
            )
            for other_name, extra in product(names, extras)
        )

    checks: list[ColumnCheck] = [
        follows_price,
        lambda name: (~np.isnan(get_numbers(name))).mean() > 0.5 and not profile.is_all_zero(name),
        lambda name: -score_grossness(builder, name),
        lambda name: builder.roles[name].role == "amount",
        create_rank_check(builder),
        lambda name: not includes_extra(name),
    ]
    return select_column(builder, "amount", names, checks, partial(_is_equal, profile))


def _includes_unstated_tax(builder: MappingBuilder, amount: str, price: str) -> bool:
    """Return whether a gross `amount` exceeds price * quantity, and no column gives its tax."""
    profile, quantity = builder.profile, builder.get_column_name("quantity")
    if not (profile and quantity) or score_grossness(builder, amount) <= 0:
        return False
    list_amounts = np.abs(profile.get_numbers(price) * profile.get_numbers(quantity))
    gross = np.abs(profile.get_numbers(amount))
    is_taxed = (gross > 1.01 * list_amounts) & (gross < 1.3 * list_amounts)
    return bool(is_taxed.mean() > 0.5) and not list_numeric_candidates(
        builder, "tax", "tax_percent"
    )


def _is_basket_total(builder: MappingBuilder, name: str, price: str | None) -> bool:
    """Return whether `name` is a basket's total, repeated on its rows or given on its first."""
    profile, baskets = builder.profile, builder.mapping.get("basket")
    if not profile or not baskets or builder.table.is_nested:
        return False
    basket = baskets if isinstance(baskets, str) else baskets[-1]
    amounts = profile.get_numbers(name)
    if not price:
        return bool(
            get_pattern("whole").fullmatch(normalise_name(name))
        ) and profile.is_constant_within(basket, name)
    line_amounts = profile.get_numbers(price) * profile.get_numbers(
        builder.get_column_name("quantity")
    )
    if are_mostly_equal(amounts, line_amounts):
        return False
    priced_amounts = amounts[~np.isnan(line_amounts)]
    is_sparse = np.isnan(priced_amounts).sum() > 0.1 * len(priced_amounts)
    [(before, after), (first, second)] = profile.pair_successive_values(
        basket, amounts, line_amounts
    )
    return bool(is_sparse) or are_mostly_equal(before, after, first != second)
