"""The least-squares slope of utility against bin index.

For utilities `u[0..k)`, it is `Σ (2j − (k − 1)) · u[j]` divided by `k · (k² − 1) / 6`. The
numerator and the denominator are integers, so thresholds are compared exactly.
"""

from collections.abc import Sequence
from fractions import Fraction
from operator import mul

import numpy as np

from streamminer.model.arrays import Floats, Ints


def get_slope_denominator(window_size: int) -> int:
    return window_size * (window_size**2 - 1) // 6


def compute_slope_numerators(bin_utilities: Ints) -> Ints:
    """Return the slope numerator of each row of `bin_utilities` [itemset, bin]."""
    numerators: Ints = bin_utilities @ np.array(_get_weights(bin_utilities.shape[1]))
    return numerators


def compute_exact_slope(bin_utilities: Sequence[int]) -> Fraction:
    """Return the slope of one series, in arbitrary precision.

    >>> compute_exact_slope([1, 3, 5])
    Fraction(2, 1)
    """
    window_size = len(bin_utilities)
    numerator = sum(map(mul, _get_weights(window_size), bin_utilities, strict=True))
    return Fraction(numerator, get_slope_denominator(window_size))


def compute_subset_slopes(bin_utilities: Ints, bin_indices: Ints) -> Floats:
    """Return each row's slope over only the two or more bins at `bin_indices`."""
    weights = bin_indices - bin_indices.mean()
    slopes: Floats = (bin_utilities[:, bin_indices] * weights).sum(axis=1) / (weights**2).sum()
    return slopes


def _get_weights(window_size: int) -> range:
    return range(1 - window_size, window_size, 2)
