"""Measure any itemset in a stream's bins, whether it was reported or not."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from streamminer.engine.closed_bins import group_into_periods
from streamminer.engine.item_dictionary import ItemDictionary
from streamminer.mining.item_measurement import count_cooccurrences
from streamminer.mining.measurement import measure_itemsets, sum_by_period
from streamminer.mining.partial_bins import ALL_COMPLETE, PartialBins
from streamminer.mining.result_tables import Itemsets
from streamminer.mining.tulist import Period, TUList
from streamminer.model.arrays import Ints
from streamminer.model.money import to_currency_units
from streamminer.windowing.calendar import StreamCalendar


class IntervalMeasurement(NamedTuple):
    """An itemset's measures in one bin or period. Amounts are in currency units."""

    start: str | int
    end: str | int
    utility: float
    baskets: int
    total: float
    all_baskets: int


class ItemContribution(NamedTuple):
    """One item of an itemset, over all the bins. The field names are keys of the HTTP API."""

    item: str
    name: str
    utility: float
    """Its utility in the baskets that contain the whole itemset."""
    alone: float
    """Its utility in all baskets."""
    baskets: int


class ItemsetHistory(NamedTuple):
    bins: list[IntervalMeasurement]
    periods: list[IntervalMeasurement]
    """The last may still be open."""
    parts: list[ItemContribution]


@dataclass(frozen=True, slots=True)
class BinSnapshot:
    """A stream's closed bins, with its items."""

    bins: Sequence[TUList]
    items: ItemDictionary
    calendar: StreamCalendar
    partial_bins: PartialBins = ALL_COMPLETE
    """Set only for `mine trends` at "auto" thresholds or with the "significant" filter."""

    def query_itemset(self, items: Sequence[str]) -> ItemsetHistory:
        """Measure the itemset `items` in each bin and period. An unknown item gives zeros."""
        items = sorted(set(items))
        codes = self.items.get_codes(items)
        known_indices = np.flatnonzero(codes >= 0)
        # Row 0 is the itemset, and each further row is one of its items.
        utility, baskets = np.zeros((2, len(items) + 1, len(self.bins)), np.int64)
        joint_utilities = np.zeros(len(items), np.int64)
        if len(known_indices):
            offsets = np.concatenate([[0], len(known_indices) + np.arange(len(known_indices) + 1)])
            measured = measure_itemsets(
                self.bins, Itemsets(offsets, np.tile(codes[known_indices], 2))
            )
            utility[known_indices + 1], baskets[known_indices + 1] = (
                measured.utility[1:],
                measured.baskets[1:],
            )
            if len(known_indices) == len(items):
                utility[0], baskets[0] = measured.utility[0], measured.baskets[0]
                matching_bins = [self.bins[index] for index in np.flatnonzero(baskets[0]).tolist()]
                item_count = len(self.items.names)
                sums = count_cooccurrences(matching_bins, codes, item_count, with_utility=True)
                joint_utilities = sums.utility[codes]
        periods = group_into_periods(self.bins, self.calendar.periods)
        counts = np.array([tulist.basket_count for tulist in self.bins], np.int64)
        by_bin = np.stack([utility[0], baskets[0], counts])
        parts = [
            ItemContribution(
                item,
                (self.items.names[code] if code >= 0 else "") or item,
                to_currency_units(int(joint_utilities[index])),
                to_currency_units(int(utility[index + 1].sum())),
                int(baskets[index + 1].sum()),
            )
            for index, (item, code) in enumerate(zip(items, codes.tolist(), strict=True))
        ]
        by_period = sum_by_period(by_bin, periods)
        return ItemsetHistory(
            self._build_measurements(self.bins, by_bin),
            self._build_measurements(periods, by_period),
            parts,
        )

    def _build_measurements(
        self, intervals: Sequence[TUList | Period], columns: Ints
    ) -> list[IntervalMeasurement]:
        format_time = self.calendar.format_time
        return [
            IntervalMeasurement(
                format_time(interval.start),
                format_time(interval.end),
                to_currency_units(utility),
                baskets,
                to_currency_units(interval.total_utility),
                count,
            )
            for interval, (utility, baskets, count) in zip(
                intervals, columns.T.tolist(), strict=True
            )
        ]
