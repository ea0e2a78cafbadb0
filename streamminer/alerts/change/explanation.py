"""Explain a change by a promotion, its end, a price change or a holiday."""

from collections.abc import Iterable, Sequence
from math import exp, isnan, nan
from typing import NamedTuple

import numpy as np

from streamminer.alerts.baseline import Baseline
from streamminer.alerts.change.evaluation import ChangeMeasurement
from streamminer.alerts.change.prefilter import MIN_CHANGE_BASKETS, ChangeCandidate
from streamminer.alerts.occasions import ExplainedBy, Explanation, Occasions
from streamminer.alerts.prices import PriceLevel, PriceSeries
from streamminer.model.arrays import Bools, Ints
from streamminer.model.promotions import Promotion

_MIN_PRICED_LINES = 3
"""Fewer lines at another price can be one mistake at the terminal."""
_ONSET_TOLERANCE = 2
"""An occasion that ended up to this many bins before a change's estimated onset preceded it."""


class ItemCircumstances(NamedTuple):
    """What is known of an item, apart from its sales, around one change point."""

    is_on_offer: Bools
    """Per bin, whether a promotion was listed or the price was below the regular one."""
    is_listed: Bools
    """Per bin, whether a promotion was listed."""
    promotion_name: str
    price_direction: int
    """How the price since the change point compares with the regular one: -1, 0 or 1."""
    price: float
    usual_price: float
    has_ended_offer: bool
    """It was on offer just before the change point, and the newest bin shows no sign of that."""
    is_promoted: bool
    """Its price is lower, or a promotion is listed for at least half of the changed bins."""
    offer_bin_count: int
    """The number of bins since its current offer began, or 0."""


class ChangeExplainer:
    """Finds the circumstances of one window's candidates, and explains their changes."""

    def __init__(self, occasions: Occasions, baseline: Baseline) -> None:
        self._occasions, self._baseline = occasions, baseline
        self._circumstances: dict[tuple[int, int], ItemCircumstances] = {}
        no_bins = np.zeros(len(baseline), np.bool_)
        self._regular_item = ItemCircumstances(no_bins, no_bins, "", 0, nan, nan, False, False, 0)
        """An item with a steady price and no listed promotion."""

    @property
    def can_find_offers(self) -> bool:
        return self._occasions.has_prices or self._occasions.has_promotions

    def load_circumstances(self, candidates: Iterable[ChangeCandidate]) -> None:
        """Prepare the other methods for `candidates`, with one pass over the bins."""
        keys = {
            (code, candidate.recent_bin_count)
            for candidate in candidates
            for code in candidate.itemset
        }
        if new_keys := sorted(keys - self._circumstances.keys()):
            codes, splits = np.array(new_keys).T
            prices = self._occasions.measure_prices(codes)
            promotions = [*map(self._occasions.list_promotions, codes.tolist())]
            rows = (prices.find_varying_rows() | [*map(bool, promotions)]).nonzero()[0]
            self._circumstances |= dict.fromkeys(new_keys, self._regular_item)
            if row_list := rows.tolist():
                items = self._describe_items(
                    prices.take_rows(rows), [promotions[row] for row in row_list], splits[rows]
                )
                self._circumstances |= zip((new_keys[row] for row in row_list), items, strict=True)

    def find_regular_bins(self, candidate: ChangeCandidate) -> Bools:
        """Return the bins with no holiday and no offer on an item of `candidate`."""
        is_irregular = self._occasions.is_holiday_season
        for item in self._get_items(candidate):
            is_irregular = is_irregular | item.is_on_offer
        return ~is_irregular

    def find_running_promotion(self, candidate: ChangeCandidate) -> Bools | None:
        """Return the bins of a listed promotion that spans the whole change, or None."""
        is_listed = self._get_items(candidate)[0].is_listed
        return is_listed if is_listed[-candidate.recent_bin_count - 1 :].all() else None

    def get_offer_bin_count(self, change: ChangeCandidate | ChangeMeasurement) -> int:
        """Return the number of bins since the offer that explains a rise began, or 0."""
        item = self._get_items(change)[0]
        is_rise = change.cause == "volume" and change.direction > 0
        return item.offer_bin_count if is_rise and item.is_promoted else 0

    def align_with_offers(self, candidates: Sequence[ChangeCandidate]) -> list[ChangeCandidate]:
        """Move each rise's change point to the start of its offer, if that is in two windows."""
        self.load_circumstances(candidates)
        max_bin_count = min(2 * self._baseline.window_size, len(self._baseline) // 2)
        aligned = [
            candidate._replace(recent_bin_count=bin_count)
            if 1 < (bin_count := self.get_offer_bin_count(candidate)) < max_bin_count
            else candidate
            for candidate in candidates
        ]
        self.load_circumstances(aligned)
        return aligned

    def explain_change(self, change: ChangeMeasurement, baskets: Ints) -> Explanation:
        """Return the explanation of `change`, whose itemset has `baskets` in each bin."""
        for item in self._get_items(change):
            explanation = self._explain_by_offer(change, baskets, item)
            if explanation.explained_by or explanation.is_urgent:
                return explanation
        holiday = self._find_holiday(change, baskets)
        return Explanation("holiday", holiday) if holiday else Explanation()

    def _get_items(self, change: ChangeCandidate | ChangeMeasurement) -> list[ItemCircumstances]:
        return [self._circumstances[code, change.recent_bin_count] for code in change.itemset]

    def _describe_items(
        self, prices: PriceSeries, promotions: Sequence[Sequence[Promotion]], splits: Ints
    ) -> Iterable[ItemCircumstances]:
        """Describe the items of the rows of `prices`, each with its promotions and change point."""
        occasions, phases = self._occasions, self._baseline.phases
        ages = np.arange(len(phases))[::-1]
        is_current = ages < splits[:, None]
        is_seasonal = (is_current @ (phases[:, None] == phases)) & ~is_current
        is_discounted = prices.find_discounted_bins(~is_current)
        # A price that is lower on the same day of each week is usual on that day.
        is_recurring = np.all(is_discounted | ~is_seasonal, axis=1) & is_seasonal.any(axis=1)
        # Earlier offers can fill most of the baseline. Then the last window has the usual price.
        is_adjacent = ages < splits[:, None] + self._baseline.window_size
        overall, adjacent = (
            prices.compute_level(np.where(is_recurring[:, None], is_seasonal, mask & ~is_current))
            for mask in (np.True_, is_adjacent)
        )
        is_adjacent_higher = adjacent.log_price > overall.log_price
        usual = PriceLevel(
            np.fmax(adjacent.log_price, overall.log_price),
            np.where(is_adjacent_higher, adjacent.line_count, overall.line_count),
        )
        current = prices.compute_level(is_current * prices.line_counts)
        directions = prices.compare_levels(current, usual) * (
            current.line_count >= _MIN_PRICED_LINES
        )
        is_listed = np.zeros_like(is_discounted)
        for row, item_promotions in enumerate(promotions):
            if item_promotions:
                is_listed[row] = occasions.find_promoted_bins(item_promotions)
        is_on_offer = is_listed | is_discounted
        is_preceding = ~is_current & (ages < splits[:, None] + _ONSET_TOLERANCE)
        has_ended_offer = (is_on_offer & is_preceding).any(axis=1) & ~is_on_offer[:, -1]
        is_promoted = (directions < 0) | (2 * (is_listed & is_current).sum(axis=1) >= splits)
        first_preceding = (-splits - _ONSET_TOLERANCE).tolist()
        return map(
            ItemCircumstances,
            is_on_offer,
            is_listed,
            map(occasions.get_promotion_name, promotions, first_preceding, strict=True),
            directions.tolist(),
            map(exp, current.log_price.tolist()),
            map(exp, usual.log_price.tolist()),
            has_ended_offer.tolist(),
            is_promoted.tolist(),
            _count_offer_bins(is_on_offer, prices.line_counts > 0).tolist(),
            strict=True,
        )

    def _explain_by_offer(
        self, change: ChangeMeasurement, baskets: Ints, item: ItemCircumstances
    ) -> Explanation:
        explained_by: ExplainedBy | None = None
        if change.cause == "sold_out" and item.price_direction <= 0:
            if item.is_listed[-1]:
                return Explanation(occasion=item.promotion_name, is_urgent=True)
            if item.has_ended_offer and not self._sells_without_offer(change, baskets, item):
                explained_by = "promotion_end"
            else:  # With no sales there is no price, so an unlisted offer may still be running.
                is_unlisted = item.is_on_offer & ~item.is_listed
                return Explanation(is_urgent=bool(is_unlisted[-change.recent_bin_count - 1]))
        elif change.cause == "margin" and change.direction < 0:
            has_steady_price = not item.price_direction and not isnan(item.price + item.usual_price)
            if item.is_promoted and not has_steady_price:
                explained_by = "promotion"
        elif change.direction > 0 and item.is_promoted:
            explained_by = "promotion"
        elif change.direction < 0 or change.cause == "margin":
            if item.has_ended_offer:
                explained_by = "promotion_end"
            elif item.price_direction > 0:
                explained_by = "price"
        if explained_by is None:
            return Explanation()
        prices = (item.price, item.usual_price) if item.price_direction else (None, None)
        return Explanation(explained_by, item.promotion_name * (explained_by != "price"), *prices)

    def _sells_without_offer(
        self, change: ChangeMeasurement, baskets: Ints, item: ItemCircumstances
    ) -> bool:
        """Return whether the item's baskets outside its offers are too many to stop by chance."""
        earlier = slice(-change.recent_bin_count)
        regular_baskets = baskets[earlier][~item.is_on_offer[earlier]]
        expected_baskets = regular_baskets.sum() / max(len(regular_baskets), 1)
        return bool(expected_baskets * change.recent_bin_count >= MIN_CHANGE_BASKETS)

    def _find_holiday(self, change: ChangeMeasurement, baskets: Ints) -> str:
        """Return the holiday whose season has most of a rise, or that a fall is on or follows."""
        occasions, split = self._occasions, change.recent_bin_count
        if change.cause == "margin" or not occasions.has_holidays:
            return ""
        indices: Sequence[int] = range(-split, 0)
        if change.direction > 0:
            if 2 * (baskets * occasions.is_holiday_season)[-split:].sum() < baskets[-split:].sum():
                return ""
        elif change.cause == "sold_out":
            if not all(map(occasions.is_holiday, indices)):
                return ""
        else:
            indices = [*filter(occasions.is_holiday, (-split, -split - 1))]
        return next(filter(None, (occasions.holiday_names[index] for index in indices)), "")


def _count_offer_bins(is_on_offer: Bools, has_price: Bools) -> Ints:
    """Return the length of each row's last run of offer bins. A bin with no price continues it."""
    is_after_regular = ~np.logical_or.accumulate((has_price & ~is_on_offer)[:, ::-1], axis=1)
    lengths = np.arange(1, is_on_offer.shape[1] + 1)
    bin_counts: Ints = (lengths * (is_on_offer[:, ::-1] & is_after_regular)).max(axis=1)
    return bin_counts
