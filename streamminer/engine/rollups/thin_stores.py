"""Recognize a feed whose stores have too few baskets to be mined one by one."""

from collections.abc import Collection, Mapping
from statistics import median
from typing import Any

from streamminer.model.option_message import OptionMessage, OptionReference
from streamminer.model.settings import Settings

MIN_BASKETS_PER_BIN = 30
"""With fewer baskets than this in a bin, few items sell often enough to show a trend."""
_MIN_STORE_COUNT = 3


def select_basket_counts(stores: Collection[tuple[int, Mapping[str, Any] | None]]) -> list[int]:
    """Return the baskets of each store's last bin, given its closed bin count and last window.

    A first bin may be partial, so the result is empty until a quarter of `stores` have two.
    """
    basket_counts = [
        window["baskets"]
        for bin_count, window in stores
        if bin_count > 1 and window and isinstance(window["start"], str)
    ]
    return basket_counts if len(basket_counts) >= max(len(stores) / 4, _MIN_STORE_COUNT) else []


def describe_thin_stores(baskets_per_bin: Collection[float], settings: Settings) -> str | None:
    """Return advice to mine the chain, or None. `baskets_per_bin` has a value for each store."""
    if settings.rollups or len(baskets_per_bin) < _MIN_STORE_COUNT:
        return None
    if (typical_count := median(baskets_per_bin)) >= MIN_BASKETS_PER_BIN:
        return None
    noun = "basket" if round(typical_count) == 1 else "baskets"
    return OptionMessage.from_template(
        t"The stores are too thin to mine alone: the typical one has "
        t"{round(typical_count)} {noun} in a bin. To mine them together too, add "
        t"{OptionReference('chain', True)}."
    )
