"""Detect barcodes typed as numbers, and sales dated long before all the others.

Both are measured against the stream's own sales, so no rule depends on the currency.
"""

from statistics import median_low
from typing import NamedTuple

import numpy as np

from streamminer.model.arrays import Bools, Ints
from streamminer.model.money import SCALE, to_currency_units
from streamminer.model.settings.time import DAY
from streamminer.windowing.sale_batch import SaleBatch

BARCODE_CODE, MISDATED_CODE = "barcode", "misdated"
"""The values of `Rejection.code` for the two kinds of outlier."""

LINE_SAMPLE_SIZE = 100
MIN_BARCODE = 10**6 * SCALE
"""The minimum value that is examined: a number of seven digits."""
BARCODE_RATIO = 20_000
"""A value over this multiple of the typical line's is a barcode."""
ROUND_BARCODE_RATIO = 10**7
"""The same for a multiple of 100, as real large prices and orders usually are."""
UNIT_RATIO = 1_000
"""A line whose utility per unit is under this multiple of the typical line's is a large order."""

MISDATED_GAP = 180 * DAY
"""The minimum time with no sale that separates misdated sales from the real ones."""
MISDATED_RATIO = 10
"""The sales of `EVIDENCE_SPAN` after the gap must outnumber the earlier ones by this factor."""
EVIDENCE_SPAN = 7 * DAY


class LineSize(NamedTuple):
    """Absolute values, in ten-thousandths."""

    utility: int
    quantity: int


def sample_lines(entries: SaleBatch, count: int, *, is_spread: bool) -> list[LineSize]:
    """Return up to `count` lines that have a utility: the first ones, or evenly spread ones."""
    step = max(len(entries.utility) // (10 * count), 1) if is_spread else 1
    lines = np.flatnonzero(entries.utility[::step]) * step
    lines = lines[:: max(len(lines) // count, 1) if is_spread else 1][:count]
    sizes = np.abs(entries.utility[lines]).tolist(), np.abs(entries.quantity[lines]).tolist()
    return [*map(LineSize, *sizes, strict=True)]


def get_typical_line(sample: list[LineSize]) -> LineSize | None:
    """Return the medians of `sample`, or None if it is empty."""
    if not sample:
        return None
    utilities, quantities = zip(*sample, strict=True)
    return LineSize(median_low(utilities), max(median_low(quantities), SCALE))


def has_large_values(utility: Ints, quantity: Ints) -> bool:
    """Return False if `find_large_lines` would find nothing. It allocates no array."""
    return any(
        max(values.max(initial=0), -values.min(initial=0)) >= limit
        for values, limit in ((utility, MIN_BARCODE // 10), (quantity, MIN_BARCODE))
    )


def find_large_lines(entries: SaleBatch) -> Ints:
    """Return the indices of the lines whose quantity, utility or unit utility has seven digits."""
    utility, quantity = np.abs(entries.utility), np.abs(entries.quantity)
    lines = np.flatnonzero((utility >= MIN_BARCODE // 10) | (quantity >= MIN_BARCODE))
    utility, quantity = utility[lines], quantity[lines]
    fraction = np.where(quantity > 0, np.minimum(quantity / SCALE, 1), 1)
    return lines[(utility >= MIN_BARCODE * fraction) | (quantity >= MIN_BARCODE)]


def find_barcodes(entries: SaleBatch, typical: LineSize, measure: str) -> dict[int, str]:
    """Return the cause of rejection for the index of each line that holds a barcode."""
    lines = find_large_lines(entries)
    utility, quantity = np.abs(entries.utility[lines]), np.abs(entries.quantity[lines])
    is_quantity = (quantity >= MIN_BARCODE) & _exceeds_ratio(quantity, typical.quantity)
    unit_utility = utility / np.maximum(quantity / typical.quantity, 1)
    is_amount = _exceeds_ratio(utility, typical.utility)
    is_amount &= unit_utility > float(UNIT_RATIO * typical.utility)
    causes = {}
    for index in np.flatnonzero(is_quantity | is_amount).tolist():
        line = lines.item(index)
        name, value, typical_value, fields = (
            ("quantity", entries.quantity.item(line), typical.quantity, "quantity")
            if is_quantity[index]
            else (measure, entries.utility.item(line), typical.utility, "price, amount or cost")
        )
        causes[line] = (
            f"the line of item {entries.labels.items[entries.label[line]][:60]!r} has a {name} of "
            f"{to_currency_units(value):,}, and the stream's typical line has "
            f"{to_currency_units(typical_value):,}. "
            f"A barcode was probably entered as its {fields}"
        )
    return causes


def _exceeds_ratio(values: Ints, typical: int) -> Bools:
    ratios = np.where(values % (100 * SCALE) == 0, ROUND_BARCODE_RATIO, BARCODE_RATIO)
    return values > ratios * float(typical)


class SalesGap(NamedTuple):
    """A long time with no sale, which few sales precede."""

    end: int
    earlier_count: int
    is_confirmed: bool
    """Enough sales follow it to show that the earlier ones are misdated."""


def get_min_gap(bin_length: int) -> int:
    return max(MISDATED_GAP, 3 * bin_length)


def find_gaps(starts: Ints, counts: Ints, min_gap: int) -> list[SalesGap]:
    """Return the gaps over `min_gap` among sorted `starts`, which have `counts` sales each."""
    totals = np.append(0, np.cumsum(counts))
    gaps = []
    for index in (np.flatnonzero(np.diff(starts) > min_gap) + 1).tolist():
        end, earlier_count = starts.item(index), totals.item(index)
        later_count = totals.item(starts.searchsorted(end + EVIDENCE_SPAN)) - earlier_count
        gaps.append(SalesGap(end, earlier_count, later_count >= MISDATED_RATIO * earlier_count))
    return gaps


def may_be_outlier(entries: SaleBatch, wall_time_us: int) -> bool:
    """Return whether `entries` have a line that may be a barcode, or may be misdated."""
    is_old = entries.time.min() < wall_time_us - MISDATED_GAP
    return bool(is_old or len(find_large_lines(entries)))


def describe_misdated(min_gap: int) -> str:
    return (
        f"the time is over {min_gap // DAY:,} days before the stream's other sales. "
        "Check the terminal's clock"
    )
