"""Inference of the discounts and tax to subtract from a line's amount."""

import re

import numpy as np

from streamminer_connectors.inference.mapping_builder import (
    MappingBuilder,
    MappingProblem,
    get_qualifiers,
    list_numeric_candidates,
)
from streamminer_connectors.inference.reconciliation import Reconciliation, compute_line_amounts
from streamminer_connectors.inference.scoring import find_suggestion_error
from streamminer_connectors.inference.value_profile import ValueProfile, are_mostly_equal
from streamminer_connectors.tables.column_names import get_role, has_word
from streamminer_connectors.tables.row_errors import quote_text

DISCOUNT_FIELDS = ("discount", "discount_percent", "discount_fraction", "order_discount")


def infer_discount(builder: MappingBuilder, amount_name: str) -> None:
    profile = builder.profile
    names = list_numeric_candidates(builder, "discount") + list_numeric_candidates(
        builder, "discount_percent"
    )
    names = [name for name in names if not profile or not profile.is_all_zero(name)]
    names.sort(key=lambda name: builder.roles[name].rank)
    amount, price = builder.get_column_name("amount"), builder.get_column_name("price")
    if not names or (amount and "net" in get_qualifiers(builder, amount)):
        return
    name = names[0]
    if profile and _reconcile_discount(builder, profile, name):
        return
    if amount and "gross" not in get_qualifiers(builder, amount):
        # A line's total is normally after its discount. Only the price can show otherwise.
        if not (profile and price):
            builder.notes.append(
                f"{quote_text(amount)} is taken to be after {quote_text(name)}; if it is not, set "
                "fields.discount, fields.discount_percent or fields.discount_fraction."
            )
            return
        list_amounts = profile.get_numbers(price) * profile.get_numbers(
            builder.get_column_name("quantity")
        )
        if not are_mostly_equal(
            profile.get_numbers(amount), list_amounts, np.abs(profile.get_numbers(name)) > 0
        ):
            return
    basket = builder.get_column_name("basket")
    if (
        profile
        and basket
        and not builder.table.is_nested
        and _is_repeated_in_basket(builder, basket, name)
    ):
        message = (
            f"{quote_text(name)} is the same on all rows of a basket, so it may be the whole "
            "order's; set fields.order_discount or fields.discount to it, or fields.discount to "
            "false"
        )
        builder.problems.append(
            MappingProblem(message, "order_discount", name, has_instruction=True)
        )
    elif field := _select_discount_field(builder, name, amount_name):
        builder.set_field(field, name)
    else:
        message = (
            f"{quote_text(name)} may be money, a percentage or a fraction; set fields.discount, "
            "fields.discount_percent or fields.discount_fraction to it, or fields.discount to false"
        )
        is_below_one = profile and np.nanmax(np.abs(profile.get_numbers(name)), initial=0) < 1
        builder.problems.append(
            MappingProblem(
                message,
                "discount_fraction" if is_below_one else "discount",
                name,
                has_instruction=True,
            )
        )


def _reconcile_discount(builder: MappingBuilder, profile: ValueProfile, name: str) -> bool:
    """Map the discount `name` as the stated totals require. Return False if they show nothing."""
    amounts = compute_line_amounts(builder, profile)
    field = Reconciliation(builder, profile).find_discount_field(name, amounts)
    if field:
        builder.set_field(field, name)
    elif field == "":
        builder.exclude_column(name)
        builder.notes.append(f"The totals show that {quote_text(name)} is already taken off.")
    return field is not None


def infer_order_discount(builder: MappingBuilder) -> None:
    """Map a discount on the whole basket, if the basket's total shows that the lines lack it."""
    profile = builder.profile
    if profile and (reconciliation := Reconciliation(builder, profile)).totals:
        for name in reconciliation.find_basket_columns("discount"):
            if builder.is_unset("order_discount"):
                _reconcile_discount(builder, profile, name)


def check_basket_totals(builder: MappingBuilder, amount_name: str) -> None:
    """Map a basket's tax that its lines include, and note a total that they do not add up to."""
    profile = builder.profile
    if profile is None or not (reconciliation := Reconciliation(builder, profile)).totals:
        return
    amounts = compute_line_amounts(builder, profile)
    matches, total = reconciliation.matches_basket_total, quote_text(reconciliation.totals[0])
    if not matches(amounts, ~np.isnan(amounts), None):
        builder.notes.append(f"The lines of a basket do not add up to its {total}.")
    elif builder.is_unset("tax", "tax_percent") and "net" not in get_qualifiers(
        builder, amount_name
    ):
        for name in reconciliation.find_basket_columns("tax")[:1]:
            is_taxed = np.abs(profile.get_numbers(name)) > 0.03
            if matches(amounts, is_taxed, False) and not matches(amounts, is_taxed, True):
                builder.set_field("order_tax", name)
                note = f"The lines add up to {total}, so they include {quote_text(name)}."
                builder.notes.append(f"{note} It is taken off, unless fields.tax is false.")


def infer_unmapped_discount(builder: MappingBuilder) -> None:
    """Map or report any remaining discount column, because a unit price is before discounts."""
    profile, table = builder.profile, builder.table
    for name in builder.list_unused_columns():
        if profile and (not profile.is_numeric(name) or profile.is_all_zero(name)):
            continue
        if name in table.basket_names and get_role(name) == "discount":
            if profile and _reconcile_discount(builder, profile, name):
                return
            builder.set_field("order_discount", name)
            builder.notes.append(f"{quote_text(name)} is read as money off the whole basket.")
            return
        if profile and _may_be_discount(profile, name) and not has_word(name, "price"):
            field = "order_discount" if has_word(name, "event") else "discount"
            message = (
                f"{quote_text(name)} may be a discount that is still to be taken off; set "
                "fields.discount or fields.order_discount to it, or fields.discount to false"
            )
            builder.problems.append(MappingProblem(message, field, name, has_instruction=True))
            return


def _may_be_discount(profile: ValueProfile, name: str) -> bool:
    """Return whether `name` may be a discount. A "coupon" or "promo" must look like money."""
    if not has_word(name, "reduction"):
        return has_word(name, "discount")
    has_symbol = profile.table.get_column(name).values.str.contains(r"[%\p{Sc}]").any()
    return has_word(name, "discount") or has_symbol or profile.has_fractions(name)


def _is_repeated_in_basket(builder: MappingBuilder, basket: str, name: str) -> bool:
    assert builder.profile
    if (
        builder.roles[name].role != "discount"
        or _select_discount_field(builder, name, name) != "discount"
    ):
        return False
    [(before, after)] = builder.profile.pair_successive_values(
        basket, builder.profile.get_numbers(name)
    )
    is_stated = (before != 0) | (after != 0)
    return is_stated.sum() >= 3 and are_mostly_equal(before, after, is_stated)


def _select_discount_field(builder: MappingBuilder, name: str, amount_name: str) -> str | None:
    column_role, profile = builder.roles[name], builder.profile
    is_percent = column_role.role == "discount_percent"
    if profile is None:
        return "discount_percent" if is_percent else None if "rate" in name.lower() else "discount"
    texts = profile.table.get_column(name).values
    if texts.str.ends_with("%").any():
        return "discount_percent"
    values = np.nan_to_num(profile.get_numbers(name))
    if is_percent or "rate" in name.lower():  # A spreadsheet holds 10% as 0.1.
        return "discount_fraction" if 0 < np.abs(values).max() <= 1 else "discount_percent"
    if not column_role.rank or builder.table.is_nested or texts.str.contains(r"[-(\p{Sc}]").any():
        return "discount"
    nonzero_values = np.unique(values[values != 0])
    if len(nonzero_values) and (
        nonzero_values.max() > 100
        or (nonzero_values.max() > 1 and (nonzero_values * 2 % 1 != 0).any())
    ):
        return "discount"
    quantities = profile.get_numbers(
        None if builder.get_column_name("amount") else builder.get_column_name("quantity")
    )
    if (
        len(nonzero_values)
        and nonzero_values.min() >= 1
        and (values > np.abs(profile.get_numbers(amount_name) * quantities)).any()
    ):
        return "discount_percent"
    return None


def infer_tax(builder: MappingBuilder, amount_name: str) -> None:
    profile, qualifiers = builder.profile, get_qualifiers(builder, amount_name)
    if "net" in qualifiers:
        return
    taxes = list_numeric_candidates(builder, "tax") + list_numeric_candidates(
        builder, "tax_percent"
    )
    taxes = [name for name in taxes if not profile or not profile.is_all_zero(name)]
    taxes = [
        name for name in taxes if not find_suggestion_error(profile, builder.mapping, "tax", name)
    ] or (taxes if "with_tax" in qualifiers else [])
    if not taxes:
        if "with_tax" in qualifiers:
            builder.notes.append(
                f"{quote_text(amount_name)} includes tax, and no column says how much."
            )
        return
    name = taxes[0]
    field = "tax_percent" if _is_tax_rate(builder, name) else "tax"
    is_included = True if "with_tax" in qualifiers else _is_tax_included(builder, name, field)
    per_rate_names = [
        candidate for candidate in taxes if re.search(r"\d ?%", candidate)
    ]  # "VAT 7%" beside "VAT 19%".
    if is_included:
        builder.set_field(
            field, per_rate_names if field == "tax" and name in per_rate_names[:-1] else name
        )
    elif is_included is None:
        builder.notes.append(
            f"{quote_text(amount_name)} is taken as it stands. If it includes tax, take that off "
            f"with fields.{field} = {quote_text(name)}."
        )


def _is_tax_rate(builder: MappingBuilder, name: str) -> bool:
    if builder.roles[name].role == "tax_percent" or not builder.profile:
        return builder.roles[name].role == "tax_percent"
    if re.search(r"\d ?%", name):
        return False
    if builder.table.get_column(name).values.str.ends_with("%").any():
        return True
    # A country has a few rates, while amounts of tax are as many as the amounts sold.
    amount_name = builder.get_column_name("amount") or builder.get_column_name("price") or name
    rates = np.unique(np.abs(np.nan_to_num(builder.profile.get_numbers(name))))
    return (
        len(rates) <= 6
        and rates.max() < 30
        and builder.profile.count_distinct(amount_name) > 2 * len(rates)
    )


def _is_tax_included(builder: MappingBuilder, name: str, field: str) -> bool | None:
    """Return whether the amount includes the tax `name`, or None if no other column shows it."""
    profile, amount, price = (
        builder.profile,
        builder.get_column_name("amount"),
        builder.get_column_name("price"),
    )
    if not profile:
        return None
    list_amounts = profile.get_numbers(price) * profile.get_numbers(
        builder.get_column_name("quantity")
    )
    total, tax = profile.get_numbers(amount) if amount else list_amounts, profile.get_numbers(name)
    if field == "tax_percent":
        tax = total - total / (1 + np.where(tax < 1, tax, tax / 100))
    is_taxed = np.abs(tax) > 0.03
    discounts = list_numeric_candidates(builder, "discount", "discount_percent")
    for discount in discounts:
        is_taxed &= np.nan_to_num(profile.get_numbers(discount)) == 0
    if amount and price and are_mostly_equal(total, list_amounts + tax, is_taxed):
        return True
    for other in list_numeric_candidates(builder, "amount"):
        if are_mostly_equal(profile.get_numbers(other), total + tax, is_taxed):
            return False
        if are_mostly_equal(profile.get_numbers(other), total - tax, is_taxed):
            return True
    for rate in list_numeric_candidates(builder, "tax_percent") if field == "tax" else ():
        rates = profile.get_numbers(rate)
        rates = np.where(rates < 1, rates, rates / 100)
        if are_mostly_equal(tax, total * rates, is_taxed) != are_mostly_equal(
            tax, total - total / (1 + rates), is_taxed
        ):
            return not are_mostly_equal(tax, total * rates, is_taxed)
    reconciliation, amounts = (
        Reconciliation(builder, profile),
        compute_line_amounts(builder, profile),
    )
    if not reconciliation.totals:
        return None
    if reconciliation.matches_basket_total(amounts, is_taxed, True):
        return False
    if reconciliation.matches_basket_total(amounts, is_taxed, False):
        return not reconciliation.is_basket_level(name)  # `check_basket_totals` maps a basket's.
    return None
