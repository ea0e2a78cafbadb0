"""The simulated grocery's products and the changes planted in its sales. All are fictional."""

import csv
from datetime import date
from importlib.resources import files
from typing import Literal, NamedTuple

from streamminer.model.money import SCALE


class Product(NamedTuple):
    """`price` and `cost` are in units of 1 / `SCALE`. A loss leader's cost exceeds its price."""

    item: str
    name: str
    price: int
    cost: int
    popularity: float
    meal: str
    """Products of one meal tend to be bought together."""
    season: str
    """The first and last day on the shelf, as "03-17 04-21". Empty for all year."""

    def is_in_season(self, day: date) -> bool:
        return not self.season or self.season[:5] <= f"{day:%m-%d}" <= self.season[6:]


class PlantedChange(NamedTuple):
    """A change that should raise an alert. Its day indices are modulo `CYCLE_DAYS`."""

    kind: Literal["spike", "stockout", "cost_increase"]
    """A spike ramps up over a week and decays. A cost increase leaves the price unchanged."""
    names: tuple[str, ...]
    store_index: int
    """It affects every third store from this index, or all if there is no such store."""
    first_day: int
    last_day: int
    description: str


PRODUCTS = [
    Product(
        f"P{number:03}",
        row["name"],
        round(float(row["price"]) * SCALE),
        round(float(row["cost"]) * SCALE),
        float(row["popularity"]),
        row["meal"],
        row["season"],
    )
    for number, row in enumerate(
        csv.DictReader(files(__package__).joinpath("products.csv").read_text().splitlines()), 1
    )
]

CYCLE_DAYS = 70
PLANTED_CHANGES = [
    PlantedChange(
        "spike", ("Strawberries", "Double cream"), 0, 22, 45, "a craze for strawberries and cream"
    ),
    PlantedChange("stockout", ("Avocados",), 1, 30, 39, "avocados sell out"),
    PlantedChange(
        "cost_increase", ("Coffee beans",), 2, 37, 62, "coffee costs more, but sells for the same"
    ),
    PlantedChange(
        "spike", ("Tortillas", "Salsa", "Black beans"), 1, 44, 66, "a taco recipe catches on"
    ),
]
