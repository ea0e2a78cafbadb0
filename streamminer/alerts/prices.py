"""The median unit price of items in each bin, and comparisons between sets of bins."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamminer.jit import jit_no_refcount
from streamminer.mining.bin_descriptors import count_lines, describe_bins, get_items, get_price_bits
from streamminer.mining.item_measurement import build_row_lookup
from streamminer.mining.python_lock import release_python_lock
from streamminer.mining.tulist import TUList
from streamminer.model.arrays import Bools, Codes, Floats, Ints

MIN_PRICE_CHANGE = 0.08
"""The least difference of log prices that is an offer or a price change."""
_MIN_PRICE_Z = 2.5
_REGULAR_QUANTILE = 0.8
"""The regular price is this quantile of the bins' prices, as an offer can last most of them."""
_MEDIAN_ERROR_PER_IQR = 0.93
"""For normal data, the standard error of a median is this times the interquartile range / √n."""
_COUNT, _FIRST_PRICE, _DIFFERENCE = range(3)
"""The fields of a cell. The last has the bits in which any price differs from the first."""


class PriceLevel(NamedTuple):
    """Per row, a log price and the number of lines behind it. With no lines it is NaN."""

    log_price: Floats
    line_count: Ints


class PriceSeries(NamedTuple):
    """The prices of some items. Rows are items and columns are bins."""

    log_prices: Floats
    """The lower median over the baskets, or NaN."""
    line_counts: Ints
    spread: Floats
    """Per row, the mean interquartile range within a bin. Goods sold by weight have a large one."""

    def take_rows(self, rows: Ints) -> PriceSeries:
        return PriceSeries(self.log_prices[rows], self.line_counts[rows], self.spread[rows])

    def find_varying_rows(self) -> Bools:
        """Return the rows with two prices that `compare_levels` could tell apart."""
        highest, lowest = np.fmax.reduce(self.log_prices, 1), np.fmin.reduce(self.log_prices, 1)
        is_varying: Bools = highest - lowest >= MIN_PRICE_CHANGE
        return is_varying

    def compute_level(self, weights: Bools | Ints, quantile: float = 0.5) -> PriceLevel:
        """Return each row's upper `quantile` of its bins' prices, with `weights` [row, bin]."""
        weights = weights * (self.line_counts > 0)
        rows, order = np.arange(len(weights)), self.log_prices.argsort(axis=1)
        cumulative = weights[rows[:, None], order].cumsum(axis=1)
        positions = (cumulative > quantile * cumulative[:, -1:]).argmax(axis=1)
        line_count = (self.line_counts * (weights > 0)).sum(axis=1)
        log_price = np.where(line_count, self.log_prices[rows, order[rows, positions]], np.nan)
        return PriceLevel(log_price, line_count)

    def compare_levels(self, level: PriceLevel, reference: PriceLevel) -> Ints:
        """Return 1 where `level` is above `reference` beyond chance, -1 where below, and else 0.

        The arrays of `level` may have a leading axis of bins.
        """
        variance = 1 / np.maximum(level.line_count, 1) + 1 / np.maximum(reference.line_count, 1)
        noise = _MIN_PRICE_Z * _MEDIAN_ERROR_PER_IQR * self.spread * np.sqrt(variance)
        threshold = np.maximum(noise, MIN_PRICE_CHANGE)
        difference = level.log_price - reference.log_price
        signs: Ints = (difference >= threshold).astype(np.int64) - (difference <= -threshold)
        return signs

    def find_discounted_bins(self, is_reference: Bools) -> Bools:
        """Return which bins are below the regular price in the bins `is_reference` [row, bin]."""
        regular = self.compute_level(is_reference, _REGULAR_QUANTILE)
        bin_levels = PriceLevel(self.log_prices.T, self.line_counts.T)
        return self.compare_levels(bin_levels, regular).T < 0


def measure_prices(bins: Sequence[TUList], codes: Ints, item_count: int) -> PriceSeries:
    """Return the prices in `bins` of the distinct `codes`, which are below `item_count`."""
    descriptors, row_by_code = describe_bins(bins), build_row_lookup(codes, item_count)
    cells = np.zeros((len(bins), len(codes), 3), np.int32)
    keys = np.empty(count_lines(descriptors) + 1, np.int64)
    with release_python_lock(len(keys)):
        keys = keys[: _collect_prices(descriptors, row_by_code, cells, keys)]
        keys.sort()
    counts, spread = cells[:, :, _COUNT].astype(np.int64), np.zeros(len(codes))
    medians = np.where(counts, cells[:, :, _FIRST_PRICE].view(np.float32), np.nan)
    log_medians = np.log(medians, dtype=np.float64)
    if len(keys):
        is_mixed = cells[:, :, _DIFFERENCE] != 0
        mixed_counts = counts[is_mixed]
        starts, prices = (
            mixed_counts.cumsum() - mixed_counts,
            keys.astype(np.int32).view(np.float32),
        )
        lower, log_medians[is_mixed], upper = (
            np.log(prices[starts + offset], dtype=np.float64)
            for offset in (
                mixed_counts // 4,
                (mixed_counts - 1) // 2,
                mixed_counts - 1 - mixed_counts // 4,
            )
        )
        ranges, weights = np.zeros(counts.shape), np.maximum(counts - 1, 0)
        ranges[is_mixed] = upper - lower
        spread = (ranges * weights).sum(axis=0) / np.maximum(weights.sum(axis=0), 1)
    return PriceSeries(log_medians.T, counts.T, spread)


@jit_no_refcount
def _collect_prices(descriptors: Ints, row_by_code: Codes, cells: Codes, keys: Ints) -> int:
    """Fill `cells` [bin, row, field], and `keys` for the lines of cells with several prices.

    A key sorts by bin, row and price. Returns the number of keys.
    """
    row_count, end = cells.shape[1], 0
    for bin_index in range(len(descriptors)):
        items, prices = get_items(descriptors[bin_index]), get_price_bits(descriptors[bin_index])
        start, bin_cells = end, cells[bin_index]
        for line in range(len(prices)):  # Branch-free: the next line overwrites an unselected one.
            row = np.int64(row_by_code[items[line]])
            keys[np.uint64(end)] = row << 32 | prices[line]
            end += (row != row_count) & (prices[line] != 0)
        selected_keys, end = keys[start:end], start
        for key in selected_keys:
            cell, price = bin_cells[np.uint64(key >> 32)], key & 0xFFFFFFFF
            if not cell[_COUNT]:
                cell[_FIRST_PRICE] = price
            cell[_COUNT] += 1
            cell[_DIFFERENCE] |= cell[_FIRST_PRICE] ^ price
        for key in selected_keys:
            keys[np.uint64(end)] = key + (bin_index * row_count << 32)
            end += bin_cells[np.uint64(key >> 32), _DIFFERENCE] != 0
    return end
