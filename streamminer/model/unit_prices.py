"""The price paid for one unit of a line, after discounts. The alerts infer offers from it.

Prices are in currency units, and 0 means unknown. They are compared and never summed, so float32
is precise enough. A column that is None has no known price.
"""

from collections.abc import Sequence

import numpy as np

from streamminer.model.arrays import Bools, Ints, Prices


def compute_unit_prices(amounts: Ints, quantities: Ints) -> Prices:
    """Return `amounts / quantities`, and 0 for a refund or a free line.

    >>> compute_unit_prices(np.array([50_000, -25_000, 0]), np.array([20_000, -10_000, 10_000]))
    array([2.5, 0. , 0. ], dtype=float32)
    """
    prices = np.zeros(len(amounts), np.float32)
    np.divide(amounts, quantities, out=prices, where=(amounts > 0) & (quantities > 0))
    return prices


def take_prices(prices: Prices | None, lines: Ints | Bools) -> Prices | None:
    return None if prices is None else prices[lines]


def concat_prices(columns: Sequence[Prices | None], line_counts: Sequence[int]) -> Prices | None:
    """Concatenate `columns`, where each that is None stands for its `line_counts` zeros."""
    if all(column is None for column in columns):
        return None
    return np.concatenate(
        [
            np.zeros(line_count, np.float32) if column is None else column
            for column, line_count in zip(columns, line_counts, strict=True)
        ]
    )
