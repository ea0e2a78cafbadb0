"""Inference of a line's cost or profit."""

import numpy as np

from streamminer.model.arrays import Floats
from streamminer_connectors.inference.amount import select_basis_field
from streamminer_connectors.inference.mapping_builder import (
    MappingBuilder,
    MappingProblem,
    list_numeric_candidates,
)
from streamminer_connectors.inference.value_profile import (
    AmountBasis,
    ValueProfile,
    are_mostly_equal,
)
from streamminer_connectors.tables.column_names import get_pattern, has_word, normalise_name
from streamminer_connectors.tables.row_errors import quote_text

COST_FIELDS = ("cost", "cost_amount", "profit")


def infer_costs(builder: MappingBuilder) -> None:
    if not builder.is_unset(*COST_FIELDS):
        return
    for role in ("cost_amount", "cost", "cost_or_amount", "profit"):
        name = next(iter(list_numeric_candidates(builder, role)), None)
        if name is None:
            continue
        if builder.profile and builder.profile.is_all_zero(name):
            builder.notes.append(f"{quote_text(name)} is zero throughout, so it is not used.")
            continue
        if role == "profit" and builder.table.get_column(name).values.str.ends_with("%").any():
            continue
        if role == "profit" and _resembles_rate(builder, name):
            message = (
                f"{quote_text(name)} may be money or a rate; set fields.profit to it, or to false"
            )
            builder.problems.append(MappingProblem(message, "profit", name, has_instruction=True))
            return
        if role != "profit" and _equals_paid_amount(builder, name):
            builder.notes.append(
                f"{quote_text(name)} equals what was paid, so it is not used as a cost."
            )
            continue
        if role == "cost_or_amount" or (
            role == "cost" and not get_pattern("unit").search(normalise_name(name))
        ):
            is_per_unit = "cost" in (role, name) or builder.table.is_nested
            default_basis: AmountBasis | None = "unit" if is_per_unit else None
            role = select_basis_field(builder, name, default_basis, ("cost", "cost_amount"))
        elif (
            role == "cost_amount"
            and builder.get_column_name("quantity")
            and _is_cost_of_goods_name(name)
        ):
            if builder.profile:
                role = select_basis_field(builder, name, "line", ("cost", "cost_amount"))
            elif list_numeric_candidates(builder, "cost"):
                continue
            else:
                message = (
                    f"{quote_text(name)} may be for one unit (fields.cost) or for the whole line"
                )
                builder.problems.append(MappingProblem(message, "cost_amount", name))
        builder.set_field(role, name)
        return


def _is_cost_of_goods_name(name: str) -> bool:
    """Return whether `name` is a "cost of goods", which some systems give per unit."""
    last_segment = name.rpartition(".")[2]
    return has_word(last_segment, "goods") and not has_word(last_segment, "total")


def _compute_paid_amounts(builder: MappingBuilder, profile: ValueProfile) -> Floats:
    """Return each line's amount before subtracting discounts or tax; NaN if it has none."""
    if amount := builder.get_column_name("amount"):
        return profile.get_numbers(amount)
    price, quantities = (
        builder.get_column_name("price"),
        profile.get_numbers(builder.get_column_name("quantity")),
    )
    return quantities * (profile.get_numbers(price) if price else np.nan)


def _equals_paid_amount(builder: MappingBuilder, name: str) -> bool:
    if builder.profile is None:
        return False
    cost, paid = builder.profile.get_numbers(name), _compute_paid_amounts(builder, builder.profile)
    quantities = builder.profile.get_numbers(builder.get_column_name("quantity"))
    list_amounts = (
        builder.profile.get_numbers(price) * quantities
        if (price := builder.get_column_name("price"))
        else paid
    )
    return any(
        are_mostly_equal(amounts, costs, amounts != 0)
        for amounts in (paid, list_amounts)
        for costs in (cost, cost * quantities)
    )


def _resembles_rate(builder: MappingBuilder, name: str) -> bool:
    """Return whether `name` exceeds the amount paid, or is a margin uncorrelated with it."""
    if builder.profile is None:
        return False
    profit, paid = (
        builder.profile.get_numbers(name),
        _compute_paid_amounts(builder, builder.profile),
    )
    is_sold = (paid > 0) & ~np.isnan(profit)
    profit, paid = profit[is_sold], paid[is_sold]
    if not len(paid) or np.abs(profit).max() > 100:
        return False
    if (profit > paid + 0.02).mean() > 0.1:
        return True
    has_margin_name = (
        "marg" in normalise_name(name) and "amount" not in normalise_name(name) and paid.std() > 0
    )
    return bool(has_margin_name and (not profit.std() or np.corrcoef(profit, paid)[0, 1] < 0.3))
