"""Correct the series of items whose sales are recorded incompletely or under two codes.

Without this, a missing cost, an exclusion or a change of code would look like a sell-out, and its
end like a rise.
"""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from streamminer.alerts.baseline import EXPOSURE_LINES, Baseline
from streamminer.alerts.change.prefilter import MIN_CHANGE_BASKETS
from streamminer.alerts.context import AlertContext
from streamminer.alerts.series import Itemset
from streamminer.alerts.state import UNBOUNDED_START
from streamminer.mining.item_measurement import measure_items
from streamminer.model.arrays import Codes, Floats, Hashes, Ints

_PRIOR_BASKETS = 5
"""The weight of an item's overall utility per basket in the estimate for one bin."""
_MAX_ESTIMATED_SHARE = 0.1
"""Combinations are not examined if more than this fraction of an item's baskets is estimated."""
_MAX_TRANSITION_BINS = 2
"""An item that is both mined and excluded in more bins than this is only partly excluded."""
_MIN_SUCCESSOR_SHARE = 0.1
"""A new code must sell this fraction of the old code's usual baskets to count as its successor."""


class SeriesCorrections:
    """The corrected series over `baseline.bins`. The constructor adds omitted lines to exposure."""

    def __init__(self, context: AlertContext, baseline: Baseline) -> None:
        self._context, self._baseline = context, baseline
        self._rows = np.full(len(context.item_hashes) + 1, -1, np.int32)
        """For each item code, and for the code -1, its index in `_series`, or -1."""
        self._series: Ints = np.zeros((2, 0, len(baseline)), np.int64)
        self._baseline_starts: dict[int, int] = {}
        self._estimated: set[int] = set()
        self._duplicates: set[int] = set()
        if context.omitted:
            self._add_uncosted_lines()
            self._find_exclusions()

    def merge_recoded_items(self, changed_codes: Iterable[int]) -> bool:
        """Give the old and the new code of a product the sum of their series.

        Only the names of `changed_codes` are checked. Return whether any codes were merged.
        """
        context = self._context
        changed_names = {context.names[code] for code in changed_codes if code >= 0} - {""}
        if not changed_names:
            return False
        has_name = np.fromiter(map(changed_names.__contains__, context.names.tolist()), np.bool_)
        codes = np.flatnonzero(has_name)
        if len(codes) == len(changed_names):
            return False
        codes = codes[context.item_hashes[codes].argsort()]
        series = self._measure_items(codes)
        rows_by_name: dict[str, list[int]] = {}
        for row in np.flatnonzero(series[0].any(axis=1)).tolist():
            rows_by_name.setdefault(context.names[codes[row]], []).append(row)
        for rows in (np.array(rows) for rows in rows_by_name.values() if len(rows) > 1):
            for chain in _find_code_chains(
                series[0, rows], self._baseline.exposures[EXPOSURE_LINES]
            ):
                self._merge_codes(codes[rows[chain]], series[:, rows[chain]])
        return bool(self._duplicates)

    def correct_series(self, codes: Ints | Sequence[int], series: Ints) -> Ints:
        """Correct in place and return `series`: [baskets or utility, code, newest bins]."""
        if self._series.size:
            rows = self._rows[codes]
            series[:2, rows >= 0] = self._series[:, rows[rows >= 0], -series.shape[2] :]
        return series

    def correct_totals(self, basket_counts: Codes, bin_count: int) -> None:
        """Correct in place each item code's `basket_counts` over the newest `bin_count` bins."""
        if self._series.size:
            codes = np.flatnonzero(self._rows >= 0)
            basket_counts[codes] = self._series[0, self._rows[codes], -bin_count:].sum(axis=1)

    def get_baseline_start(self, code: int) -> int:
        """Return the time from which the item's sales are comparable, or `UNBOUNDED_START`."""
        return self._baseline_starts.get(code, UNBOUNDED_START)

    def is_examinable(self, itemset: Itemset) -> bool:
        """Whether `itemset` may raise an alert. A combination's series cannot be corrected."""
        return (self._estimated if len(itemset) > 1 else self._duplicates).isdisjoint(itemset)

    def _measure_items(self, codes: Ints) -> Ints:
        series = measure_items(self._baseline.bins, codes, len(self._context.item_hashes))
        return self.correct_series(codes, series)

    def _set_series(self, codes: Ints, series: Ints) -> None:
        self._rows[codes] = self._series.shape[1] + np.arange(len(codes))
        self._series = np.concatenate([self._series, series], axis=1)

    def _tabulate_counts(self, cells: Sequence[tuple[int, Hashes, Ints]]) -> tuple[Ints, Ints]:
        """Return the known item codes in `cells`, and their counts as [code, bin].

        Each cell has the index of a bin, item hashes, and a count for each hash.
        """
        hashes = np.unique(np.concatenate([np.empty(0, np.uint64), *(cell[1] for cell in cells)]))
        table = np.zeros((len(hashes), len(self._baseline)), np.int64)
        for index, bin_hashes, counts in cells:
            table[hashes.searchsorted(bin_hashes), index] = counts
        codes = np.flatnonzero(np.isin(self._context.item_hashes, hashes))
        return codes, table[hashes.searchsorted(self._context.item_hashes[codes])]

    def _add_uncosted_lines(self) -> None:
        """Count each line with no cost at the item's usual utility per basket."""
        baseline, omitted = self._baseline, self._context.omitted
        cells = [
            (index, summary.uncosted, summary.basket_counts)
            for index, start in enumerate(baseline.starts.tolist())
            if (summary := omitted.get(start)) and len(summary.uncosted)
        ]
        if not cells:
            return
        for index, _, counts in cells:
            baseline.exposures[EXPOSURE_LINES, index] += counts.sum()
        codes, added = self._tabulate_counts(cells)
        baskets, utility = self._measure_items(codes)
        basket_totals = baskets.sum(axis=1, keepdims=True)
        added *= basket_totals > 0
        overall_mean = utility.sum(axis=1, keepdims=True) / np.maximum(basket_totals, 1)
        bin_means = (utility + _PRIOR_BASKETS * overall_mean) / (baskets + _PRIOR_BASKETS)
        added_utility = np.rint(added * bin_means).astype(np.int64)
        self._set_series(codes, np.array([baskets + added, utility + added_utility]))
        is_material = (added > _MAX_ESTIMATED_SHARE * (baskets + added))[
            :, -2 * baseline.window_size :
        ]
        self._estimated.update(codes[is_material.any(axis=1)].tolist())

    def _find_exclusions(self) -> None:
        """Start an item's baseline after the bins in which `catalogue.exclude` matched it."""
        baseline, omitted = self._baseline, self._context.omitted
        cells = [
            (index, summary.excluded, np.ones(len(summary.excluded), np.int64))
            for index, start in enumerate(baseline.starts.tolist())
            if (summary := omitted.get(start)) and len(summary.excluded)
        ]
        codes, is_excluded = self._tabulate_counts(cells)
        if not len(codes):
            return
        mixed_counts = np.count_nonzero(is_excluded * self._measure_items(codes)[0], axis=1)
        for code, flags, mixed_count in zip(codes.tolist(), is_excluded, mixed_counts, strict=True):
            # A category that permanently lacks one item is comparable from the first exclusion on.
            index = np.flatnonzero(flags)[0 if mixed_count > _MAX_TRANSITION_BINS else -1]
            self._baseline_starts[code] = baseline.bins[index].end

    def _merge_codes(self, codes: Ints, series: Ints) -> None:
        """Merge `codes`, which are oldest first. The current best seller raises the alerts."""
        last_launch = int((series[0, -1] > 0).argmax())
        current_code = codes.item(int(series[0, :, last_launch:].sum(axis=1).argmax()))
        self._set_series(codes, series.sum(axis=1, keepdims=True).repeat(len(codes), axis=1))
        self._estimated.update(codes.tolist())
        self._duplicates.update(set(codes.tolist()) - {current_code})


def _find_code_chains(baskets: Ints, exposure: Floats) -> Iterator[list[int]]:
    """Yield, oldest first, the rows of `baskets` [item, bin] that are codes of one product.

    The rows share a name. A row succeeds another if it was launched later, and the other then lost
    at least half as many baskets as it sold. Variants that sell side by side stay separate.
    """
    is_sold, totals = baskets > 0, baskets.sum(axis=1)
    launches, ends = is_sold.argmax(axis=1), baskets.shape[1] - is_sold[:, ::-1].argmax(axis=1)
    running_baskets = np.pad(baskets.cumsum(axis=1), ((0, 0), (1, 0)))
    running_exposure = np.pad(exposure.cumsum(), (1, 0))
    chains = {row: [row] for row in range(len(baskets))}
    has_successor = np.zeros(len(baskets), np.bool_)
    for row in np.lexsort((-totals, launches)).tolist():
        launch, end = launches[row], ends[row]
        before = running_baskets[:, launch]
        is_candidate = (before >= MIN_CHANGE_BASKETS) & ~has_successor
        if not is_candidate.any():
            continue
        exposure_before = np.maximum(running_exposure[launch] - running_exposure[launches], 1)
        expected = before / exposure_before * (running_exposure[end] - running_exposure[launch])
        lost = expected - (running_baskets[:, end] - before)
        is_candidate &= (2 * lost >= totals[row]) & (totals[row] >= _MIN_SUCCESSOR_SHARE * expected)
        if is_candidate.any():
            predecessor = int(np.where(is_candidate, np.abs(lost - totals[row]), np.inf).argmin())
            has_successor[predecessor] = True
            chains[row] = [*chains.pop(predecessor), row]
    return (chain for chain in chains.values() if len(chain) > 1)
