"""The "auto" thresholds. They depend only on the closed bins, so `mine` and `run` agree.

Each is a fraction of the stream's own utility, which makes it independent of currency and scale.
The fraction is the larger of two terms:

- one that decreases with the effective number of items, since the best seller has a tenth of a
  bakery's utility and a thousandth of a hypermarket's;
- the share of a large basket, since below it every subset of a few such baskets is a finding.
"""

from bisect import insort
from collections.abc import Iterator, Sequence
from fractions import Fraction
from math import sqrt

import numpy as np

from streamminer.mining.tulist import Period, TUList

_SMALL_BASKET_LINES = 8
"""A basket of up to this many lines has few subsets."""
_MAX_FRACTION = 0.04


def compute_trend_thresholds(window: Sequence[TUList]) -> tuple[int, int]:
    """Return `min_utility` and `min_slope` for `window`, in ten-thousandths."""
    large_basket_fraction = 2 * _compute_excess_basket_size(window) / max(_count_lines(window), 1)
    item_fraction = 1 / (32 * sqrt(_compute_effective_item_count(window)))
    return _scale_to_window(window, min(max(item_fraction, large_basket_fraction), _MAX_FRACTION))


def compute_filtered_trend_thresholds(window: Sequence[TUList]) -> tuple[int, int]:
    """Return the lower thresholds that apply before the "significant" filter.

    `min_utility` is an eighth of an average item's, so it is far lower in a wide range. The
    filter's minimum basket count prunes the subsets of large baskets.
    """
    return _scale_to_window(
        window, min(1 / (8 * _compute_effective_item_count(window)), _MAX_FRACTION)
    )


def compute_share_threshold(horizon: Sequence[Period]) -> Fraction:
    """Return `min_share` for `horizon`. It is independent of how periods are divided into bins."""
    return [*iterate_share_thresholds(horizon)][-1]


def iterate_share_thresholds(periods: Sequence[Period]) -> Iterator[Fraction]:
    """Yield `min_share` for each prefix of `periods`, starting with the empty one."""
    line_counts: list[int] = []
    excess_basket_size, effective_item_count, share = 0.0, 1.0, Fraction(str(_MAX_FRACTION))
    yield share
    for period in periods:
        if period.total_utility:
            if (line_count := _count_lines(period.bins)) > (line_counts[-1] if line_counts else 0):
                effective_item_count = _compute_effective_item_count(period.bins)
            insort(line_counts, line_count)
            excess_basket_size = max(excess_basket_size, _compute_excess_basket_size(period.bins))
            large_basket_fraction = 4 * excess_basket_size / line_counts[len(line_counts) // 2]
            fraction = max(1 / (16 * sqrt(effective_item_count)), large_basket_fraction)
            share = Fraction(f"{min(fraction, _MAX_FRACTION):.2g}")
        yield share


def _scale_to_window(window: Sequence[TUList], fraction: float) -> tuple[int, int]:
    """Return `fraction` of the window's absolute utility, and a slope.

    At that slope, an itemset of that utility changes over the window by its own mean per bin.
    """
    turnover = sum(int(np.abs(tulist.utilities).sum()) for tulist in window)
    min_utility = max(1, _round_to_two_digits(turnover * fraction))
    min_slope = _round_to_two_digits(min_utility / (len(window) * (len(window) - 1)))
    return min_utility, max(1, min_slope)


def _count_lines(bins: Sequence[TUList]) -> int:
    return sum(len(tulist.items) for tulist in bins)


def _compute_effective_item_count(bins: Sequence[TUList]) -> float:
    """Return the inverse Simpson index of the items' line counts."""
    if not (line_count := _count_lines(bins)):
        return 1.0
    counts = np.bincount(np.concatenate([tulist.items for tulist in bins]))
    return line_count**2 / int(counts @ counts)


def _compute_excess_basket_size(bins: Sequence[TUList]) -> float:
    """Return by how much the line-weighted mean basket size exceeds `_SMALL_BASKET_LINES`."""
    sizes_by_bin = (tulist.offsets[1:] - tulist.offsets[:-1] for tulist in bins)
    return max(
        sum(int(sizes @ sizes) for sizes in sizes_by_bin) / max(_count_lines(bins), 1)
        - _SMALL_BASKET_LINES,
        0,
    )


def _round_to_two_digits(amount: float) -> int:
    return int(float(f"{amount:.2g}"))
