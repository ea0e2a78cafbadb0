"""Correct a stock-out for the offers and holidays in the history that its forecast came from."""

from math import log
from typing import NamedTuple

import numpy as np

from streamminer.alerts.context import AlertContext
from streamminer.alerts.occasions import Explanation, Occasions
from streamminer.alerts.stockout.detector import Stockout
from streamminer.alerts.stockout.records import HISTORY_DAY_COUNT
from streamminer.mining.item_measurement import measure_items
from streamminer.model.settings.time import DAY

_MIN_LOG_LIKELIHOOD_RATIO = 2.0
"""Today's sales must favour the offer's rate by this much to show that it still runs."""


class OfferCorrection(NamedTuple):
    explanation: Explanation
    """It is urgent if an offer runs today. A stock-out is never explained."""
    demand_ratio: float = 1.0
    """The item's regular demand as a fraction of the forecast's."""


def correct_for_offers(
    context: AlertContext, stockout: Stockout, item: str, name: str
) -> OfferCorrection:
    """Return whether `item` is on offer today, or how far past occasions inflate its demand."""
    (today,) = context.calendar.get_business_days(np.array([stockout.gap_start])).tolist()
    promotions = [*context.retail_calendar.find_promotions(context.stream, item, name)]
    if names := [each.name for each in promotions if each.first_day <= today <= each.last_day]:
        return OfferCorrection(Explanation(occasion=max(names), is_urgent=True))
    history_start = stockout.gap_start - HISTORY_DAY_COUNT * DAY
    bins = [tulist for tulist in context.bins if tulist.end > history_start]
    codes = np.flatnonzero(context.item_hashes == np.uint64(stockout.item_hash))
    if not bins or not len(codes):
        return OfferCorrection(Explanation())
    occasions = Occasions(context, bins)
    is_discounted = occasions.measure_prices(codes).find_discounted_bins(
        np.ones((1, len(bins)), np.bool_)
    )[0]
    is_listed = occasions.find_promoted_bins(promotions)
    is_regular = ~(is_discounted | is_listed | occasions.is_holiday_season)
    baskets = measure_items(bins, codes, len(context.item_hashes))[0, 0]
    traffic = np.array([tulist.basket_count for tulist in bins])
    overall_share, regular_share, offer_share = (
        float((baskets[mask].sum() + 0.5) / (traffic[mask].sum() + 1))
        for mask in (slice(None), is_regular, is_discounted)
    )
    if is_discounted[-1] and not is_listed[-1]:
        log_likelihood_ratio = stockout.sold_baskets * log(
            offer_share / regular_share
        ) - stockout.earlier_store_baskets * (offer_share - regular_share)
        if log_likelihood_ratio >= _MIN_LOG_LIKELIHOOD_RATIO:
            return OfferCorrection(Explanation(is_urgent=True))
    return OfferCorrection(Explanation(), min(regular_share / overall_share, 1.0))
