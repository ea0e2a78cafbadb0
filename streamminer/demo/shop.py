"""A simulated grocery chain, with weekly seasonality, loss leaders and planted changes."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date, timedelta
from itertools import pairwise
from typing import Any

import msgspec
import numpy as np
lazy import polars as pl

from streamminer.demo.products import CYCLE_DAYS, PLANTED_CHANGES, PRODUCTS, PlantedChange
from streamminer.model.arrays import Codes, Floats, Ints
from streamminer.model.batch import LOCAL, Batch
from streamminer.model.hashing import hash_texts
from streamminer.model.money import SCALE, to_currency_units
from streamminer.model.settings.time import DAY, HOUR, SECOND
lazy from streamminer.model.unit_prices import compute_unit_prices

START_DATE = date(2025, 3, 3)
STORE_NAMES = ["Harbour", "Hillside", "Old Town"]
WEEKDAY_TRAFFIC_FACTORS = [0.85, 0.85, 0.9, 1.0, 1.2, 1.4, 0.8]
OPENING_HOUR = 7
HOURLY_TRAFFIC_WEIGHTS = np.array([2, 4, 5, 6, 7, 10, 9, 6, 6, 8, 11, 11, 8, 5, 2])
MEAL_SHARES = {
    "breakfast": (0.07, 0.13),
    "lunch": (0.14, 0.04),
    "pasta": (0.07, 0.06),
    "curry": (0.04, 0.06),
    "roast": (0.05, 0.10),
    "film": (0.03, 0.09),
}
"""The share of baskets for each meal: from Monday to Thursday, and from Friday to Sunday."""
PEAK_SPIKE_SHARE = 0.14
"""The share of baskets that a demand spike affects at its peak."""

_PRODUCT_INDEX_BY_NAME = {product.name: index for index, product in enumerate(PRODUCTS)}
_ITEM_CODES = [product.item for product in PRODUCTS]
_PRICES = np.array([product.price for product in PRODUCTS])
_COSTS = np.array([product.cost for product in PRODUCTS])
_PRODUCTS_BY_MEAL = {
    meal: np.flatnonzero([product.meal == meal for product in PRODUCTS]) for meal in MEAL_SHARES
}


@dataclass(frozen=True, slots=True)
class SimulatedSales:
    """Baskets in time order, as columns. Times are local, and money is in units of 1 / `SCALE`."""

    stores: list[str]
    store: Codes
    receipt: Ints
    time: Ints
    offsets: Ints
    item: Codes
    """Per line, an index into `PRODUCTS`."""
    quantity: Ints
    """Per line, in whole units."""
    cost: Ints
    """Per line, of one unit."""

    def __len__(self) -> int:
        return len(self.time)

    def frame(self) -> pl.DataFrame:
        """Return a polars frame with one row per line, as in a point-of-sale export."""
        line_counts = np.diff(self.offsets)
        return pl.DataFrame(
            {
                "receipt": np.repeat(self.receipt, line_counts),
                "time": np.repeat(self.time, line_counts).astype("datetime64[us]"),
                "store": pl.Series(self.stores).gather(np.repeat(self.store, line_counts)),
                "item": pl.Series(_ITEM_CODES).gather(self.item),
                "name": pl.Series(list(_PRODUCT_INDEX_BY_NAME)).gather(self.item),
                "quantity": self.quantity,
                "price": _PRICES[self.item] / SCALE,
                "cost": self.cost / SCALE,
            }
        )

    def iterate_messages(self) -> Iterator[tuple[bytes, bytes]]:
        """Yield the key and the value of one basket message per basket."""
        line_keys = (self.cost * 100 + self.quantity) * len(PRODUCTS) + self.item
        _, first_indices, distinct_indices = np.unique(
            line_keys, return_index=True, return_inverse=True
        )
        distinct_lines = [
            msgspec.Raw(msgspec.json.encode(self._create_line(index))) for index in first_indices
        ]
        lines = [distinct_lines[index] for index in distinct_indices.tolist()]
        times = np.datetime_as_string(self.time.astype("datetime64[us]"), "s").tolist()
        line_ranges = pairwise(self.offsets.tolist())
        for store, receipt, time, (start, end) in zip(
            self.store.tolist(), self.receipt.tolist(), times, line_ranges, strict=True
        ):
            stream = self.stores[store]
            basket = {"id": str(receipt), "time": time, "stream": stream, "lines": lines[start:end]}
            yield stream.encode(), msgspec.json.encode(basket)

    def baskets(self) -> Iterator[dict[str, Any]]:
        """Iterate over the basket messages as dicts, for `StreamMiner.learn_one`."""
        return (msgspec.json.decode(value) for _, value in self.iterate_messages())

    def to_batch(self) -> Batch:
        """Return the sales as the engine's input."""
        return Batch(
            streams=self.stores,
            currencies=[""] * len(self.stores),
            items=_ITEM_CODES,
            names=list(_PRODUCT_INDEX_BY_NAME),
            stream=self.store,
            id=hash_texts(list(map(str, self.receipt.tolist()))),
            time=self.time,
            zone=np.full(len(self), LOCAL, np.int32),
            source_index=np.arange(len(self)),
            offsets=self.offsets,
            item=self.item,
            quantity=self.quantity * SCALE,
            utility=self.quantity * (_PRICES[self.item] - self.cost),
            measure="profit",
            unit_price=compute_unit_prices(_PRICES[self.item], np.full(len(self.item), SCALE)),
        )

    def _create_line(self, line_index: int) -> dict[str, Any]:
        product = PRODUCTS[self.item[line_index]]
        return {
            "item": product.item,
            "name": product.name,
            "quantity": int(self.quantity[line_index]),
            "price": to_currency_units(product.price),
            "cost": to_currency_units(int(self.cost[line_index])),
        }


def simulate(
    stores: int = 1,
    days: int = 56,
    baskets: int = 400,
    seed: int = 0,
    start: date = START_DATE,
    *,
    skip: int = 0,
) -> SimulatedSales:
    """Simulate the sales of a grocery chain.

    A day's sales do not depend on which other days are simulated, so a long history can be
    generated one day at a time with `days=1, skip=n`.

    Parameters
    ----------
    stores
        The number of stores.
    days
        The number of days.
    baskets
        The approximate number of baskets per store and day.
    seed
        The random seed.
    start
        The date of day 0.
    skip
        The index of the first day to simulate.

    Returns
    -------
    SimulatedSales
        Use its `frame()` with the `mine_*` functions, or its `baskets()` with `StreamMiner`.

    Examples
    --------
    >>> sales = simulate(stores=2, days=7, baskets=100)
    >>> sales.stores
    ['Harbour', 'Hillside']
    """
    daily_columns = [
        _simulate_day(stores, baskets, seed, start, index) for index in range(skip, skip + days)
    ]
    store, receipt, time, line_counts, item, quantity, cost = map(
        np.concatenate, zip(*daily_columns, strict=True)
    )
    store_names = STORE_NAMES[:stores] + [
        f"Store {index + 1}" for index in range(len(STORE_NAMES), stores)
    ]
    offsets = np.concatenate([[0], np.cumsum(line_counts)])
    return SimulatedSales(
        store_names,
        store.astype(np.int32),
        receipt,
        time,
        offsets,
        item.astype(np.int32),
        quantity,
        cost,
    )


def _get_affected_stores(change: PlantedChange, store_count: int) -> range:
    return range(change.store_index, store_count, len(STORE_NAMES)) or range(store_count)


def _simulate_day(
    store_count: int, baskets_per_day: int, seed: int, start: date, day_index: int
) -> tuple[Ints, ...]:
    day = start + timedelta(day_index)
    rng = np.random.default_rng([seed, day_index])
    traffic = (
        baskets_per_day * WEEKDAY_TRAFFIC_FACTORS[day.weekday()] * rng.normal(1, 0.03, store_count)
    )
    store = rng.permutation(np.repeat(np.arange(store_count), rng.poisson(traffic)))
    basket_count = len(store)
    hour = OPENING_HOUR + rng.choice(
        len(HOURLY_TRAFFIC_WEIGHTS), basket_count, p=_normalise_weights(HOURLY_TRAFFIC_WEIGHTS)
    )
    time = np.sort(hour * HOUR + rng.integers(0, 3600, basket_count) * SECOND)

    active_changes = [
        (change, np.isin(store, _get_affected_stores(change, store_count)))
        for change in PLANTED_CHANGES
        if change.first_day <= day_index % CYCLE_DAYS <= change.last_day
    ]
    line_keys = [
        _pick_single_products(rng, basket_count, day),
        *_pick_meals(rng, basket_count, day),
    ]
    for change, is_in_store in active_changes:
        if change.kind == "spike":
            elapsed_days = day_index % CYCLE_DAYS - change.first_day
            remaining_days = change.last_day - day_index % CYCLE_DAYS
            share = PEAK_SPIKE_SHARE * min((elapsed_days + 1) / 7, (remaining_days + 1) / 10, 1)
            affected_baskets = np.flatnonzero(is_in_store & (rng.random(basket_count) < share))
            line_keys.append(
                _pick_product_group(rng, affected_baskets, _get_product_indices(change), 0.9)
            )
    sorted_keys = np.sort(np.concatenate(line_keys))
    basket, item = np.divmod(sorted_keys[np.diff(sorted_keys, prepend=-1) > 0], len(PRODUCTS))

    cost, is_sold = _COSTS[item], np.ones(len(item), bool)
    for change, is_in_store in active_changes:
        is_affected = is_in_store[basket] & np.isin(item, _get_product_indices(change))
        if change.kind == "stockout":
            is_sold &= ~is_affected
        elif change.kind == "cost_increase":
            cost[is_affected] += (_PRICES[item[is_affected]] - cost[is_affected]) * 3 // 4
    quantity = np.minimum(rng.geometric(0.8, len(item)), 6)
    line_counts = np.bincount(basket[is_sold], minlength=basket_count)
    non_empty = np.flatnonzero(line_counts)
    receipt = (day_index + 1) * 10 ** len(str(3 * store_count * baskets_per_day + 100)) + non_empty
    time += (day - date(1970, 1, 1)).days * DAY
    return (
        store[non_empty],
        receipt,
        time[non_empty],
        line_counts[non_empty],
        item[is_sold],
        quantity[is_sold],
        cost[is_sold],
    )


def _pick_single_products(rng: np.random.Generator, basket_count: int, day: date) -> Ints:
    """Return independently drawn lines, each encoded as `basket * len(PRODUCTS) + product`."""
    basket = np.repeat(np.arange(basket_count), rng.geometric(0.3, basket_count))
    weights = np.array([product.popularity * product.is_in_season(day) for product in PRODUCTS])
    return basket * len(PRODUCTS) + rng.choice(
        len(PRODUCTS), len(basket), p=_normalise_weights(weights)
    )


def _pick_meals(rng: np.random.Generator, basket_count: int, day: date) -> Iterator[Ints]:
    cumulative_shares = np.cumsum([share[day.weekday() >= 4] for share in MEAL_SHARES.values()])
    meal = np.searchsorted(cumulative_shares, rng.random(basket_count))
    for meal_index, products in enumerate(_PRODUCTS_BY_MEAL.values()):
        yield _pick_product_group(rng, np.flatnonzero(meal == meal_index), products, 0.65)


def _pick_product_group(
    rng: np.random.Generator, baskets: Ints, products: Ints, probability: float
) -> Ints:
    line_keys: Ints = np.add.outer(baskets * len(PRODUCTS), products)
    return line_keys[rng.random(line_keys.shape) < probability]


def _get_product_indices(change: PlantedChange) -> Ints:
    return np.array([_PRODUCT_INDEX_BY_NAME[name] for name in change.names])


def _normalise_weights(weights: Ints | Floats) -> Floats:
    probabilities: Floats = weights / weights.sum()
    return probabilities
