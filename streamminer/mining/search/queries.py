"""Search queries: the exact thresholds of a search, and the one that the limits may raise."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from decimal import ROUND_FLOOR, Context, Decimal
from typing import NamedTuple, Self

import numpy as np

from streamminer.mining.search.buffers import MAX_UTILITY, SearchConstraints
from streamminer.mining.search.state import Matches
from streamminer.model.arrays import Bools, Floats, Ints
from streamminer.model.money import SCALE, to_exact_fraction
from streamminer.model.settings.miners import LimitSettings, TrendSettings

type Scores = Ints | Floats


class ThresholdSetting(NamedTuple):
    section: str
    key: str
    value: float

    def __str__(self) -> str:
        return f"{self.section}.{self.key} = {np.format_float_positional(self.value, trim='-')}"


def ceil_scaled_amount(amount: float) -> int:
    """Return the smallest number of ten-thousandths that is at least `amount`."""
    return math.ceil(to_exact_fraction(amount) * SCALE)


def reaches_share(utility: Ints, period_total: Ints, min_share: Floats | float) -> Bools:
    """Return whether `utility / period_total` is at least the decimal value of `min_share`.

    Ratios within rounding error of the threshold are compared exactly.
    """
    min_shares = np.broadcast_to(min_share, utility.shape)
    ratios = utility / np.maximum(period_total, 1)
    is_reached: Bools = ratios >= min_shares
    for row in np.flatnonzero(np.abs(ratios - min_shares) < min_shares * 1e-12):
        is_reached[row] = int(utility[row]) >= to_exact_fraction(float(min_shares[row])) * int(
            period_total[row]
        )
    return is_reached


@dataclass(frozen=True, slots=True)
class SearchQuery(ABC):
    """The thresholds of a search. `threshold` may be raised, and is compared with the scores.

    Unless a subclass overrides them, the threshold is `min_utility` and the scores are utilities.
    """

    limits: LimitSettings
    min_utility: int

    @abstractmethod
    def build_constraints(self, segment_count: int) -> SearchConstraints:
        """Return the kernel's form of the query, for a database of `segment_count` segments."""

    @abstractmethod
    def to_setting(self) -> ThresholdSetting:
        """Return `threshold` as a settings key and value."""

    @property
    def threshold(self) -> float:
        """Always positive, so that it can be raised by a factor."""
        return max(self.min_utility, 100)

    def get_scores(self, matches: Matches) -> Scores:
        return matches.records["utility"]

    def check_matches(self, matches: Matches) -> Bools:
        """Return which `matches`, found at this or a lower threshold, satisfy the query."""
        return matches.records["utility"] >= self.min_utility

    def raise_to(self, score: float) -> Self:
        """Return the query with the highest threshold that `score` passes."""
        return replace(self, min_utility=max(self.min_utility, int(score)))

    def raise_above(self, score: float) -> Self:
        """Return the query with a threshold just above `score`."""
        return self.raise_to(int(score) + 1)

    def with_limits(self, limits: LimitSettings) -> Self:
        return replace(self, limits=limits)

    def raise_to_round_value(self, threshold: float) -> Self:
        """Return the query at the next value above `threshold` with two significant digits."""
        return self.raise_to(math.ceil(_round_up(threshold)))


@dataclass(frozen=True, slots=True)
class TrendQuery(SearchQuery):
    """Selects the itemsets that qualify as a trend in one window."""

    trend: TrendSettings
    min_slope_numerator: int

    def to_setting(self) -> ThresholdSetting:
        return ThresholdSetting("trend", "min_utility", self.min_utility / SCALE)

    def build_constraints(self, segment_count: int) -> SearchConstraints:
        trend, zeros = self.trend, np.zeros(segment_count, np.int64)
        return SearchConstraints(
            is_trend=True,
            window_size=trend.window,
            max_size=self.limits.max_size or MAX_UTILITY,
            min_baskets=self.limits.min_baskets,
            min_present_segments=max(trend.window - trend.effective_max_empty_bins, 1),
            min_utility=min(self.min_utility, 2 * MAX_UTILITY),
            min_rising_numerator=2 * MAX_UTILITY
            if trend.direction == "falling"
            else self.min_slope_numerator,
            min_falling_numerator=2 * MAX_UTILITY
            if trend.direction == "rising"
            else self.min_slope_numerator,
            segment_quotas=zeros,
            segment_totals=zeros,
        )


@dataclass(frozen=True, slots=True)
class UtilityQuery(SearchQuery):
    """Selects the itemsets that reach `min_utility`. All `period_totals` are positive."""

    period_totals: tuple[int, ...]

    def to_setting(self) -> ThresholdSetting:
        return ThresholdSetting("onshelf", "min_utility", self.min_utility / SCALE)

    def build_constraints(self, segment_count: int) -> SearchConstraints:
        return _build_onshelf_constraints(self.limits, self.min_utility, self.period_totals, 0.0)


@dataclass(frozen=True, slots=True)
class ShareQuery(SearchQuery):
    """Selects the itemsets that also reach `min_share`, which is its raisable threshold."""

    period_totals: tuple[int, ...]
    min_share: float

    def build_constraints(self, segment_count: int) -> SearchConstraints:
        return _build_onshelf_constraints(
            self.limits, self.min_utility, self.period_totals, self.min_share
        )

    @property
    def threshold(self) -> float:
        return max(self.min_share, 1e-6)

    def get_scores(self, matches: Matches) -> Scores:
        shares: Floats = matches.records["utility"] / matches.records["period_total"]
        return shares

    def check_matches(self, matches: Matches) -> Bools:
        return reaches_share(
            matches.records["utility"], matches.records["period_total"], self.min_share
        )

    def raise_to(self, score: float) -> Self:
        return replace(self, min_share=max(self.min_share, float(score) * (1 - 1e-12)))

    def raise_above(self, score: float) -> Self:
        share = _round_up(max(float(score) * (1 + 1e-12), 1e-20), digits=6)
        return replace(self, min_share=max(self.min_share, float(share)))

    def raise_to_round_value(self, threshold: float) -> Self:
        return replace(self, min_share=float(_round_up(threshold)))

    def to_setting(self) -> ThresholdSetting:
        return ThresholdSetting("onshelf", "min_share", self.min_share)


def _build_onshelf_constraints(
    limits: LimitSettings, min_utility: int, period_totals: tuple[int, ...], min_share: float
) -> SearchConstraints:
    numerator, denominator = to_exact_fraction(min_share).as_integer_ratio()
    return SearchConstraints(
        is_trend=False,
        window_size=len(period_totals),
        max_size=limits.max_size or MAX_UTILITY,
        min_baskets=limits.min_baskets,
        min_present_segments=1,
        min_utility=min(min_utility, 2 * MAX_UTILITY),
        min_rising_numerator=0,
        min_falling_numerator=0,
        segment_quotas=np.array(
            [
                min(period_total * numerator // denominator, MAX_UTILITY)
                for period_total in period_totals
            ],
            np.int64,
        ),
        segment_totals=np.array(period_totals, np.int64),
    )


def _round_up(value: float, digits: int = 2) -> Decimal:
    """Return the smallest number with `digits` significant digits that is above `value`.

    >>> float(_round_up(0.0123)), int(_round_up(1200))
    (0.013, 1300)
    """
    context = Context(prec=digits, rounding=ROUND_FLOOR)
    return context.next_plus(context.create_decimal(value))
