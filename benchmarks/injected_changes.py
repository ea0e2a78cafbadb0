"""Real sales with their trends shuffled out, or with known changes injected.

Sales are a frame of lines: day, basket, item, name and utility. Basket ids are unique across days.
"""

from collections.abc import Sequence
from datetime import date
from typing import NamedTuple

import numpy as np
import polars as pl

RAMP_DAYS = 7
"""The selling days from a change's initial level to its final level."""
LEAD_IN_DAYS, HOLD_DAYS = 28, 16
"""The selling days at the initial level, if the sales have that many, and at the final level."""


class ChangeShape(NamedTuple):
    """A change of `item_count` items from `initial_baskets` to `final_baskets` per day."""

    label: str
    item_count: int
    initial_baskets: float
    final_baskets: float
    margin_factor: float = 1.0
    is_sudden: bool = False

    @property
    def kind(self) -> str:
        return (
            "rising"
            if self.final_baskets * self.margin_factor > self.initial_baskets
            else "falling"
        )


class InjectedChange(NamedTuple):
    shape: ChangeShape
    items: frozenset[str]
    start: date
    deadline: date
    """The selling day after the peak. The peak of a sudden change is its first day."""
    end: date


def shuffle_days(sales: pl.DataFrame, seed: int) -> pl.DataFrame:
    """Move every basket to a random day of the same weekday, keeping each day's basket count."""
    baskets = sales.select("basket", "day").unique().sort("basket")
    reassigned = baskets.with_columns(pl.col("day").shuffle(seed).over(pl.col("day").dt.weekday()))
    return (
        sales.drop("day").join(reassigned, on="basket", maintain_order="left").select(sales.columns)
    )


def inject_changes(
    sales: pl.DataFrame, shapes: Sequence[ChangeShape], seed: int
) -> tuple[pl.DataFrame, list[InjectedChange]]:
    """Return `sales` with one change per shape, spread evenly over the days in random order.

    Three random choices apply to each: whether its baskets scale with the day's traffic, whether
    they are new or real baskets, and whether it replaces real items. Its utilities are sampled from
    those of real profitable items.
    """
    rng = np.random.default_rng(seed)
    days = sales.group_by("day").agg(pl.col("basket").unique().sort()).sort("day")
    dates, baskets = days["day"].to_list(), [day.to_numpy() for day in days["basket"]]
    traffic = np.array([len(day) for day in baskets])
    source_items = (
        sales.group_by("item")
        .agg(pl.col("name").min(), pl.col("utility").filter(pl.col("utility") > 0).sort())
        .filter(pl.col("utility").list.len() >= 40)
        .sort("item")
        .sample(fraction=1, shuffle=True, seed=seed)
        .iter_rows()
    )
    starts = np.linspace(2 * RAMP_DAYS, len(dates) - RAMP_DAYS - 2, len(shapes)).astype(int)
    changes, frames, replaced_items = [], [], []
    next_basket_id = sales["basket"].max() + 1
    for shape, start in zip(shapes, rng.permutation(starts).tolist(), strict=True):
        scales_with_traffic, uses_real_baskets, uses_real_items = rng.random(3) < 0.5
        sources = [next(source_items) for _ in range(shape.item_count)]
        items = [item if uses_real_items else f"planted-{item}" for item, _, _ in sources]
        replaced_items += items
        first_day = max(0, start - LEAD_IN_DAYS)
        end_day = min(len(dates), start + RAMP_DAYS + HOLD_DAYS)
        for day in range(first_day, end_day):
            progress = (
                float(day >= start)
                if shape.is_sudden
                else np.clip((day - start) / (RAMP_DAYS - 1), 0, 1)
            )
            level = shape.initial_baskets + (shape.final_baskets - shape.initial_baskets) * progress
            count = rng.poisson(
                level * (traffic[day] / traffic.mean() if scales_with_traffic else 1)
            )
            basket_ids = rng.permutation(baskets[day])[
                : min(count, traffic[day] // 2) * uses_real_baskets
            ]
            basket_ids = np.concatenate(
                [basket_ids, np.arange(next_basket_id, next_basket_id + count - len(basket_ids))]
            )
            next_basket_id += count
            for item, (_, name, utilities) in zip(items, sources, strict=True):
                utility = rng.choice(utilities, count) * (1 + (shape.margin_factor - 1) * progress)
                line = {"day": dates[day], "basket": basket_ids, "item": item, "name": name}
                frames.append(pl.DataFrame(line | {"utility": utility.round(4)}, sales.schema))
        change_dates = (
            dates[start],
            dates[start + (1 if shape.is_sudden else RAMP_DAYS)],
            dates[end_day - 1],
        )
        changes.append(InjectedChange(shape, frozenset(items), *change_dates))
    return pl.concat([sales.filter(~pl.col("item").is_in(replaced_items)), *frames]), changes


def select_alerts(change: InjectedChange, alerts: Sequence[dict]) -> list[dict]:
    """Return the raised alerts that name an item of `change` between its start and its end.

    The items' introduction weeks earlier and their removal afterwards are not part of the change.
    """
    return [
        alert
        for alert in alerts
        if change.items & set(alert["items"])
        and change.start < _get_raised_date(alert) <= change.end
    ]


def is_detected(change: InjectedChange, alerts: Sequence[dict]) -> bool:
    """Return whether an alert of the right kind was raised by the close of `change.deadline`."""
    return any(
        alert["kind"] == change.shape.kind and (_get_raised_date(alert) - change.deadline).days <= 1
        for alert in select_alerts(change, alerts)
    )


def _get_raised_date(alert: dict) -> date:
    """Return the day after the one whose closing raised `alert`."""
    return date.fromisoformat(alert["raised"][:10])
