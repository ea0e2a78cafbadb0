"""Reference implementations: the definitions, written out with no optimisation.

A basket maps each item to its utility in ten-thousandths. A bin or a period is a list of baskets.
"""

from fractions import Fraction
from itertools import combinations
from typing import NamedTuple


class ReferenceTrend(NamedTuple):
    items: tuple
    direction: int
    first: int
    last: int
    """The indices of its first and last bins."""
    utility: int
    slope: Fraction
    baskets: int
    bins: tuple
    is_open: bool
    max_window_utility: int


class ReferenceOnshelf(NamedTuple):
    utility: int
    share: Fraction
    baskets: int
    periods: int
    first: int
    last: int
    """The indices of its first and last periods on the shelf."""


def count_each_sale_once(sales, cancellations):
    """Return the distinct `sales` that no cancellation removes.

    A cancellation removes the latest sale, up to its own time, that has its id and its items.
    """
    remaining = {(sale.id, sale.time): sale for sale in sales}
    for basket_id, time, items in {(c.id, c.time, frozenset(c.lines)) for c in cancellations}:
        candidates = [
            sale.time
            for sale in sales
            if sale.id == basket_id and sale.time <= time and frozenset(sale.lines) == items
        ]
        if candidates:
            remaining.pop((basket_id, max(candidates)), None)
    return list(remaining.values())


def to_scaled_amount(amount):
    return Fraction(str(amount)) * 10_000


def enumerate_itemsets(segments, max_size):
    """Every itemset that some basket holds, as a sorted tuple."""
    return {
        items
        for segment in segments
        for basket in segment
        for size in range(1, min(len(basket), max_size or len(basket)) + 1)
        for items in combinations(sorted(basket), size)
    }


def get_basket_utilities(items, baskets):
    """The itemset's utility in each basket that holds it."""
    return [
        sum(basket[item] for item in items)
        for basket in baskets
        if all(item in basket for item in items)
    ]


def compute_slope(utilities):
    """The least-squares slope against the index."""
    mean_index = Fraction(len(utilities) - 1, 2)
    sum_of_squares = sum((index - mean_index) ** 2 for index in range(len(utilities)))
    return (
        sum((index - mean_index) * utility for index, utility in enumerate(utilities))
        / sum_of_squares
    )


def find_qualifying_itemsets(window, settings, min_utility=None, min_slope=None):
    """The (items, direction) that qualify, at the settings' thresholds unless others are given."""
    trend, limits = settings.trend, settings.limits
    min_utility = to_scaled_amount(trend.min_utility) if min_utility is None else min_utility
    min_slope = to_scaled_amount(trend.min_slope) if min_slope is None else min_slope
    qualifying = set()
    for items in enumerate_itemsets(window, limits.max_size):
        basket_utilities = [get_basket_utilities(items, baskets) for baskets in window]
        utilities = [sum(values) for values in basket_utilities]
        if (
            sum(utilities) >= min_utility
            and sum(not values for values in basket_utilities) <= trend.effective_max_empty_bins
            and sum(map(len, basket_utilities)) >= limits.min_baskets
        ):
            if trend.direction != "falling" and compute_slope(utilities) >= min_slope:
                qualifying.add((items, 1))
            if trend.direction != "rising" and compute_slope(utilities) <= -min_slope:
                qualifying.add((items, -1))
    return qualifying


def select_closed_itemsets(itemsets, segments):
    """The `itemsets` that have no superset among them in the same baskets."""
    baskets = [basket for segment in segments for basket in segment]
    indices = {
        items: [index for index, basket in enumerate(baskets) if basket.keys() >= set(items)]
        for items in itemsets
    }
    return {
        items
        for items in indices
        if not any(
            set(items) < set(other) and indices[items] == indices[other] for other in indices
        )
    }


def find_trends(bins, settings, only_closed=False):
    """Every maximal run of qualifying windows."""
    window_size = settings.trend.window
    windows = [
        find_qualifying_itemsets(bins[index : index + window_size], settings)
        for index in range(len(bins) - window_size + 1)
    ]
    for index, members in enumerate(windows if only_closed else []):
        window = bins[index : index + window_size]
        closed = select_closed_itemsets({items for items, _ in members}, window)
        windows[index] = {member for member in members if member[0] in closed}
    trends = []
    for first, members in enumerate(windows):
        for items, direction in sorted(members - (windows[first - 1] if first else set())):
            end = first
            while end < len(windows) and (items, direction) in windows[end]:
                end += 1
            basket_utilities = [
                get_basket_utilities(items, baskets)
                for baskets in bins[first : end + window_size - 1]
            ]
            utilities = [sum(values) for values in basket_utilities]
            window_utilities = [
                utilities[index : index + window_size] for index in range(end - first)
            ]
            trends.append(
                ReferenceTrend(
                    items=items,
                    direction=direction,
                    first=first,
                    last=end + window_size - 2,
                    utility=sum(utilities),
                    slope=sum(map(compute_slope, window_utilities)) / len(window_utilities),
                    baskets=sum(map(len, basket_utilities)),
                    bins=tuple(window_utilities[-1]),
                    is_open=end == len(windows),
                    max_window_utility=max(map(sum, window_utilities)),
                )
            )
    return trends


def sum_period(period):
    return sum(sum(basket.values()) for basket in period)


def measure_onshelf(items, periods):
    """Return the measures of `items` over `periods`, or None if it was never on the shelf."""
    totals = [sum_period(period) for period in periods]
    basket_utilities = [get_basket_utilities(items, period) for period in periods]
    onshelf_indices = [
        index for index in range(len(periods)) if basket_utilities[index] and totals[index]
    ]
    if not onshelf_indices:
        return None
    utility = sum(sum(basket_utilities[index]) for index in onshelf_indices)
    share = Fraction(utility, sum(abs(totals[index]) for index in onshelf_indices))
    baskets = sum(len(basket_utilities[index]) for index in onshelf_indices)
    return ReferenceOnshelf(
        utility, share, baskets, len(onshelf_indices), onshelf_indices[0], onshelf_indices[-1]
    )


def find_onshelf_itemsets(periods, settings, min_share=None, min_utility=None):
    """The itemsets reported over these periods, at the settings' thresholds unless given."""
    if min_share is None:
        min_share = settings.onshelf.effective_min_share
    if min_utility is None and settings.onshelf.min_utility is not None:
        min_utility = to_scaled_amount(settings.onshelf.min_utility)
    reported = {}
    for items in enumerate_itemsets(periods, settings.limits.max_size):
        measures = measure_onshelf(items, periods)
        if (
            measures
            and measures.baskets >= settings.limits.min_baskets
            and (min_share is None or measures.share >= Fraction(str(min_share)))
            and (min_utility is None or measures.utility >= min_utility)
        ):
            reported[items] = measures
    return reported
