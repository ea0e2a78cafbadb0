"""The "significant" filter for on-shelf itemsets."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from streamminer.alerts.change.prefilter import MIN_CHANGE_BASKETS
from streamminer.alerts.statistics import compute_critical_z
from streamminer.mining.filters import OnshelfFilter, OnshelfHorizon, select_closed_rows
from streamminer.mining.measurement import measure_baskets
from streamminer.mining.onshelf.foshu import check_onshelf_thresholds
from streamminer.mining.result_tables import OnshelfTable, take_rows
from streamminer.mining.tulist import TUList
from streamminer.model.arrays import Floats
from streamminer.model.settings.miners import FindingSettings
from streamminer.significance.combinations import MIN_LIFT, iterate_partitions

_MIN_UTILITY_Z = 3.0
"""A finding's utility is spread over the equivalent of at least nine equal baskets."""


class SignificantOnshelfFilter(OnshelfFilter):
    """Reports closed itemsets that rest on many baskets, and whose parts are bought together."""

    name = "significant"
    min_baskets = MIN_CHANGE_BASKETS

    def __init__(self, settings: FindingSettings) -> None:
        self._false_discovery_rate = settings.false_discovery_rate

    def select_itemsets(
        self, continuing: OnshelfTable, new: OnshelfTable, horizon: OnshelfHorizon
    ) -> tuple[OnshelfTable, OnshelfTable]:
        """Test only `new`, so that a marginal finding does not enter and leave repeatedly."""
        combination_count = int(np.count_nonzero(new.itemsets.sizes > 1))
        critical_z = compute_critical_z(self._false_discovery_rate, combination_count)
        bins = [tulist for period in horizon.periods for tulist in period.bins]
        lift, z = _measure_association(new, bins, horizon)
        new = take_rows(replace(new, z=z), (z >= critical_z) & (lift >= MIN_LIFT))

        sums = measure_baskets(bins, new.itemsets, horizon.cancellation_token)
        utility_z = new.utility / np.sqrt(np.maximum(sums.squared_utility.sum(axis=1), 1))
        trimmed_utility = new.utility - sums.extreme_utility.max(axis=1, initial=0)
        is_robust = check_onshelf_thresholds(replace(new, utility=trimmed_utility), horizon.query)
        new = replace(new, z=np.minimum(new.z, utility_z).round(2))
        new = take_rows(new, is_robust & (utility_z >= _MIN_UTILITY_Z))
        return select_closed_rows(continuing, new)


def _measure_association(
    table: OnshelfTable, bins: Sequence[TUList], horizon: OnshelfHorizon
) -> tuple[Floats, Floats]:
    """Return the lift and the z of each row's weakest partition, or infinity if it needs none."""
    lift, z = np.full((2, len(table)), np.inf)
    bin_mask = np.ones(len(bins), np.bool_)
    for partitions in iterate_partitions(
        bins, table.itemsets, horizon.item_hashes, horizon.cancellation_token
    ):
        is_tested = ~partitions.check_coverage(bin_mask).all(axis=0)
        for minimum, values in zip(
            (lift, z), partitions.compute_association(bin_mask), strict=True
        ):
            np.minimum.at(minimum, partitions.rows[is_tested], values[is_tested])
    return lift, z
