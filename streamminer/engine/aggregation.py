"""Aggregate entries into TU-lists.

The lines of one item in a basket are summed. An item whose quantity and utility both sum to zero
is dropped, and so is a basket with no items left.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from streamminer.engine.item_dictionary import ItemDictionary
from streamminer.jit import jit_inline, jit_no_refcount, unsigned_index
from streamminer.jit.intrinsics import jit_llvm_inline, optimize_for_size
from streamminer.mining.tulist import TUList
from streamminer.model.arrays import Codes, Ints, Prices
from streamminer.windowing.calendar import BinAssigner
from streamminer.windowing.deduplication import BasketIndex, group_into_baskets
from streamminer.windowing.sale_batch import SaleBatch

_NO_BASKETS = np.zeros(1, np.int64), np.empty(0, np.int32), np.empty(0, np.int64)


class AggregatedBaskets(NamedTuple):
    """Baskets in time order, in which each item occurs once."""

    offsets: Ints
    items: Codes
    utilities: Ints
    cumulative_utility: Ints
    """Element `b` is the total utility of the first `b` baskets."""
    basket_indices: Ints
    """Each basket's index in the `BasketIndex`."""
    unit_prices: Prices
    """As `TUList.unit_prices`. It is empty if the entries have none."""

    def to_tulist(self, start: int, end: int, low: int, high: int) -> TUList:
        """Return the baskets `low:high` as the TU-list of the bin from `start` to `end`."""
        first_line, end_line = self.offsets.item(low), self.offsets.item(high)
        return TUList(
            start,
            end,
            self.offsets[low : high + 1] - first_line,
            self.items[first_line:end_line],
            self.utilities[first_line:end_line],
            self.cumulative_utility.item(high) - self.cumulative_utility.item(low),
            self.unit_prices[first_line:end_line] if len(self.unit_prices) else None,
        )

    def split_into_tulists(self, baskets: BasketIndex, bins: BinAssigner) -> Iterator[TUList]:
        """Yield one TU-list for each bin that has sales."""
        return (
            self.to_tulist(*bin_slice)
            for bin_slice in bins.split_sorted_times(baskets.time[self.basket_indices])
        )


class _LineColumns(NamedTuple):
    offsets: Ints
    label: Codes
    quantity: Ints
    utility: Ints
    unit_price: Prices
    codes: Codes
    """The item code of each label."""


class _Accumulators(NamedTuple):
    item_end: Ints
    """Per item, one past the output index at which it was last written."""
    quantity: Ints
    """Per item, its quantity in the current basket."""
    label_gains: Ints
    """Per label, the sum of its positive utilities in all baskets."""


def aggregate_baskets(
    entries: SaleBatch,
    baskets: BasketIndex,
    items: ItemDictionary,
    bin_start: int,
    *,
    rename: bool = True,
) -> tuple[AggregatedBaskets, Codes]:
    """Aggregate the `baskets` of `entries`, and add their items to `items`.

    Returns the aggregated baskets and the item code of each label. Unless `rename` is set, only
    items that have no name are given one.
    """
    codes = items.add_items(entries.labels, bin_start)
    order, starts, _ = baskets
    # Each basket is allocated space for all its lines. `_compact_baskets` removes what is unused.
    capacity_offsets = np.zeros(len(order) + 1, np.int64)
    np.cumsum(np.diff(entries.offsets)[order], out=capacity_offsets[1:])
    basket_of_entry = np.full(entries.size, -1)
    basket_of_entry[order[starts[:-1]]] = np.arange(len(starts) - 1)
    basket_count = len(starts) - 1
    prices = np.empty(0, np.float32) if entries.unit_price is None else entries.unit_price
    aggregated = AggregatedBaskets(
        offsets=capacity_offsets[starts],
        items=np.empty(capacity_offsets[-1], np.int32),
        utilities=np.empty(capacity_offsets[-1], np.int64),
        cumulative_utility=np.zeros(basket_count + 1, np.int64),
        basket_indices=np.empty(basket_count, np.int64),
        unit_prices=np.empty(capacity_offsets[-1] if len(prices) else 0, np.float32),
    )
    item_end, quantity = np.zeros((2, len(items.keys)), np.int64)
    accumulators = _Accumulators(item_end, quantity, np.zeros(len(codes), np.int64))
    lines = _LineColumns(
        entries.offsets, entries.label, entries.quantity, entries.utility, prices, codes
    )
    _sum_lines(
        lines, order, starts, basket_of_entry[basket_of_entry >= 0], accumulators, aggregated
    )
    basket_count = _compact_baskets(aggregated)
    items.update_names(entries.labels, codes, accumulators.label_gains * rename)
    offsets, line_count = aggregated.offsets[: basket_count + 1], aggregated.offsets[basket_count]
    line_columns = aggregated.items[:line_count], aggregated.utilities[:line_count]
    return AggregatedBaskets(
        offsets,
        *line_columns,
        aggregated.cumulative_utility[: basket_count + 1],
        aggregated.basket_indices[:basket_count],
        aggregated.unit_prices[:line_count],
    ), codes


def has_sales(entries: SaleBatch) -> bool:
    """Return whether any basket of `entries` remains after aggregation."""
    if entries.utility.sum() or entries.quantity.sum():
        return True
    aggregated, _ = aggregate_baskets(
        entries, group_into_baskets(entries), ItemDictionary(share_texts=False), 0
    )
    return len(aggregated.basket_indices) > 0


def create_empty_tulist(start: int, end: int) -> TUList:
    return TUList(start, end, *_NO_BASKETS, 0)


@jit_inline
def _move_line(out: AggregatedBaskets, source: int, target: int) -> None:
    out.items[target], out.utilities[target] = out.items[source], out.utilities[source]
    if len(out.unit_prices):
        out.unit_prices[target] = out.unit_prices[source]


@jit_llvm_inline
def _drop_zero_lines(
    lines: _LineColumns, entries: Ints, quantity: Ints, out: AggregatedBaskets, first: int, end: int
) -> int:
    """Drop the items in `out` from `first` to `end` whose sums are zero; return the new end."""
    for position in range(first, end):
        quantity[out.items[position]] = 0
    for entry in entries:
        for line in range(lines.offsets[entry], lines.offsets[entry + 1]):
            quantity[lines.codes[lines.label[line]]] += lines.quantity[line]
    kept_end = first
    for position in range(first, end):
        if out.utilities[position] != 0 or quantity[out.items[position]] != 0:
            _move_line(out, position, kept_end)
            kept_end += 1
    return kept_end


@jit_no_refcount
def _sum_lines(
    lines: _LineColumns,
    order: Ints,
    starts: Ints,
    visit_order: Ints,
    accumulators: _Accumulators,
    out: AggregatedBaskets,
) -> None:
    """Write each basket at its offset in `out`.

    Until `_compact_baskets` runs, `out.basket_indices` holds each basket's item count, and
    `out.cumulative_utility` its own total. `visit_order` follows the baskets' order in memory,
    which is several times faster than time order on a shuffled file.
    """
    optimize_for_size()
    offsets, labels, _, utilities, prices, codes = lines
    has_prices = len(prices) > 0
    item_end, quantity, gains = accumulators
    for visit in range(len(visit_order)):
        basket = unsigned_index(visit_order[visit])
        first = end = out.offsets[basket]
        entries = order[starts[basket] : starts[basket + unsigned_index(1)]]
        total = 0
        may_have_zeros = False
        for entry in entries:
            for line in range(unsigned_index(offsets[entry]), unsigned_index(offsets[entry + 1])):
                label, utility = np.uint32(labels[line]), utilities[line]
                item = np.uint32(codes[label])
                gains[label] += max(utility, 0)
                total += utility
                earlier_end = item_end[item]
                if (first < earlier_end) & (earlier_end <= end):
                    out.utilities[earlier_end - 1] += utility
                    may_have_zeros = True
                    if has_prices and prices[line] > 0:
                        earlier_price = out.unit_prices[earlier_end - 1]
                        if not 0 < earlier_price <= prices[line]:
                            out.unit_prices[earlier_end - 1] = prices[line]
                else:
                    out.items[unsigned_index(end)] = item
                    out.utilities[unsigned_index(end)] = utility
                    if has_prices:
                        out.unit_prices[unsigned_index(end)] = prices[line]
                    end += 1
                    item_end[item] = end
                    may_have_zeros |= utility == 0
        if may_have_zeros:
            end = _drop_zero_lines(lines, entries, quantity, out, first, end)
        out.basket_indices[basket], out.cumulative_utility[basket + unsigned_index(1)] = (
            end - first,
            total,
        )


@jit_no_refcount
def _compact_baskets(out: AggregatedBaskets) -> int:
    """Make the non-empty baskets of `out` contiguous, and return their number."""
    basket_count = end = 0
    for basket in range(len(out.basket_indices)):
        first, item_count = out.offsets[basket], out.basket_indices[basket]
        if item_count:
            if first > end:
                for position in range(item_count):
                    _move_line(out, first + position, end + position)
            out.offsets[basket_count], out.basket_indices[basket_count] = end, basket
            out.cumulative_utility[basket_count + 1] = (
                out.cumulative_utility[basket_count] + out.cumulative_utility[basket + 1]
            )
            end += item_count
            basket_count += 1
    out.offsets[basket_count] = end
    return basket_count
