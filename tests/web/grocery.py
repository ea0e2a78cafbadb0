"""A month of the simulated grocery, in which some names look like markup and formulas."""

import json
from collections import defaultdict
from fractions import Fraction
from functools import cache

from streamminer.demo.products import PRODUCTS
from streamminer.demo.shop import simulate

SCRIPT_NAME = "<script>window.ran=1</script><!-- {x}"
FORMULA_NAME = '=HYPERLINK("#","Crème")'
MARKUP_STORE_NAME = '<img src=x onerror="window.ran=1"> & #/?'
STORE_NAMES = [MARKUP_STORE_NAME, "Harbour", "Hillside"]
DAY_COUNT = 34
CLOSED_UNTIL = "2025-04-05T00:00:00"

_RENAMED = {
    "Strawberries": SCRIPT_NAME,
    "Double cream": FORMULA_NAME,
    "Old Town": MARKUP_STORE_NAME,
}
RISING_ITEMS = sorted(product.item for product in PRODUCTS if product.name in _RENAMED)
"""The codes of `SCRIPT_NAME` and `FORMULA_NAME`, whose sales rise at Harbour."""


@cache
def get_baskets():
    baskets = list(simulate(stores=3, days=DAY_COUNT, baskets=200).baskets())
    for basket in baskets:
        basket["stream"] = _RENAMED.get(basket["stream"], basket["stream"])
        for line in basket["lines"]:
            line["name"] = _RENAMED.get(line["name"], line["name"])
    return baskets


def encode_messages(baskets):
    return [(basket["stream"], json.dumps(basket)) for basket in baskets]


def compute_profits_by_day(stream, items):
    """Return, per day, the profit of each of `items` in each basket that contains them all."""
    days = defaultdict(list)
    for basket in get_baskets():
        profits = {
            line["item"]: (Fraction(str(line["price"])) - Fraction(str(line["cost"])))
            * line["quantity"]
            for line in basket["lines"]
        }
        if basket["stream"] == stream and profits.keys() >= set(items):
            days[basket["time"][:10]].append([profits[item] for item in items or profits])
    return days
