"""The occasions that make a bin irregular for an item: an offer, a listed promotion, a holiday."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np

from streamminer.alerts.context import AlertContext
from streamminer.alerts.prices import PriceSeries, measure_prices
from streamminer.mining.tulist import TUList
from streamminer.model.arrays import Bools, Ints
from streamminer.model.promotions import Promotion

HOLIDAY_LEAD_DAYS = 3
"""Shopping for a holiday starts this many days before it."""
_MAX_HOLIDAY_BIN_DAYS = 7
"""Nearly every longer bin has a holiday, which then explains nothing."""


type ExplainedBy = Literal["promotion", "promotion_end", "price", "holiday"]


class Explanation(NamedTuple):
    """Why an itemset changed. Prices are per unit, and are given only if they differ."""

    explained_by: ExplainedBy | None = None
    occasion: str = ""
    """The name of the listed promotion or of the holiday."""
    price: float | None = None
    usual_price: float | None = None
    is_urgent: bool = False
    """The item has sold out during its promotion."""

    def to_evidence(self) -> dict[str, Any]:
        optional_fields = {
            "occasion": self.occasion,
            "urgent": self.is_urgent,
            "unit_price": round(self.price or 0, 2),
            "usual_unit_price": round(self.usual_price or 0, 2),
        }
        return {
            "explained_by": self.explained_by,
            **{key: value for key, value in optional_fields.items() if value},
        }


class Occasions:
    """The occasions in `bins`, which are closed bins of the stream of `context`, oldest first."""

    def __init__(self, context: AlertContext, bins: Sequence[TUList]) -> None:
        self._context, self._bins = context, bins
        self._retail_calendar = context.retail_calendar
        has_dates = not context.calendar.has_integer_times
        self.has_promotions = has_dates and bool(self._retail_calendar.promotions)
        self.has_holidays = has_dates and self._retail_calendar.country is not None
        self.has_prices = any(tulist.unit_prices is not None for tulist in bins)
        self._prices: PriceSeries | None = None
        self._price_rows: dict[int, int] = {}
        """By item code, its row in `_prices`, which are the last that were measured."""

    @cached_property
    def day_ranges(self) -> Ints:
        """[(first, last), bin]: the business days that each bin touches."""
        times = np.array([(tulist.start, tulist.end - 1) for tulist in self._bins]).T
        return self._context.calendar.get_business_days(times.ravel()).reshape(2, -1)

    @cached_property
    def holiday_names(self) -> list[str]:
        """Per bin, the holiday that is in it or follows within `HOLIDAY_LEAD_DAYS`, or ""."""
        if not self.has_holidays:
            return [""] * len(self._bins)
        names = []
        for first_day, last_day in self.day_ranges.T.tolist():
            days = range(first_day, last_day + 1 + HOLIDAY_LEAD_DAYS * (first_day == last_day))
            holidays = filter(None, map(self._retail_calendar.get_holiday, days))
            names.append(next(holidays, "") if len(days) <= _MAX_HOLIDAY_BIN_DAYS else "")
        return names

    @cached_property
    def is_holiday_season(self) -> Bools:
        return np.array(self.holiday_names, np.bool_)

    def is_holiday(self, bin_index: int) -> bool:
        """Return whether the whole bin is on a holiday."""
        if not self.has_holidays:
            return False
        first_day, last_day = self.day_ranges[:, bin_index].tolist()
        return first_day == last_day and bool(self._retail_calendar.get_holiday(first_day))

    def measure_prices(self, codes: Ints) -> PriceSeries:
        """Return a row for each of `codes`, which may repeat."""
        code_list = codes.tolist()
        if self._prices is None or not self._price_rows.keys() >= {*code_list}:
            self._price_rows = {code: row for row, code in enumerate({*code_list})}
            distinct_codes = np.array([*self._price_rows], np.int64)
            self._prices = measure_prices(self._bins, distinct_codes, len(self._context.items))
        return self._prices.take_rows(np.array([*map(self._price_rows.get, code_list)], np.int64))

    def list_promotions(self, code: int) -> list[Promotion]:
        """Return the item's listed promotions, at any time."""
        context = self._context
        if not self.has_promotions:
            return []
        item, name = context.items[code], context.names[code]
        return [*self._retail_calendar.find_promotions(context.stream, item, name)]

    def find_promoted_bins(self, promotions: Sequence[Promotion]) -> Bools:
        """Return which bins overlap any of `promotions`."""
        if not promotions:
            return np.zeros(len(self._bins), np.bool_)
        ranges = np.array([(promotion.first_day, promotion.last_day) for promotion in promotions])
        first_days, last_days = self.day_ranges
        return np.any((ranges[:, :1] <= last_days) & (first_days <= ranges[:, 1:]), axis=0)

    def get_promotion_name(self, promotions: Sequence[Promotion], bin_index: int) -> str:
        """Return the name of the latest of `promotions` from the bin at `bin_index` on, or ""."""
        if not promotions:
            return ""
        first_day, last_day = self.day_ranges[0, bin_index:][0], self.day_ranges[1, -1]
        names = [
            (promotion.first_day, promotion.name)
            for promotion in promotions
            if promotion.first_day <= last_day and first_day <= promotion.last_day
        ]
        return max(names, default=(0, ""))[1]
