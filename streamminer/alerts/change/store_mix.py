"""The like-for-like test of a rollup: a store that is silent, closed or new is not a change."""

import numpy as np

from streamminer.alerts.baseline import Baseline
from streamminer.alerts.change.evaluation import ChangeMeasurement
from streamminer.alerts.context import AlertContext
from streamminer.model.arrays import Floats, Ints

_MAX_MIX_SHARE = 0.5
_EPSILON = 1e-9


def is_store_mix(context: AlertContext, baseline: Baseline, change: ChangeMeasurement) -> bool:
    """Return whether a change in which stores traded accounts for most of `change`."""
    if context.member_sales is None:
        return False
    series = context.member_sales.measure_itemset(baseline.bins, change.itemset)
    if len(series.members) < 2:
        return False
    if change.cause == "margin":
        values, exposures, size = series.utility, series.baskets, change.utility_change
        pooled_exposure = exposures.sum(axis=0)
    else:
        values, size = series.baskets, change.baskets - change.expected_baskets
        kinds = series.all_lines, series.all_baskets, np.sign(series.all_lines)
        exposures = kinds[change.exposure_kind]
        pooled_exposure = baseline.exposures[change.exposure_kind]
    count = change.recent_bin_count
    effect = _compute_mix_effect(values, exposures, pooled_exposure, baseline.phases, count)
    return change.direction * effect > _MAX_MIX_SHARE * abs(size) * count


def _compute_mix_effect(
    values: Floats, exposures: Floats, pooled_exposure: Floats, phases: Ints, current_count: int
) -> float:
    """Return the part of a pooled change in `values` that comes from which members traded.

    It is the change at the pooled baseline rate, less the sum of the members' changes at their own
    rates. A member with no current `exposures`, or with no earlier ones, has no change of its own.
    `values` and `exposures` are [member, bin], and the last `current_count` bins are current.
    """
    is_earlier = np.arange(len(phases)) < len(phases) - current_count
    is_baseline = is_earlier & np.isin(phases, phases[~is_earlier])
    is_baseline = is_baseline if is_baseline.any() else is_earlier
    current, baseline = values[:, ~is_earlier].sum(axis=1), values[:, is_baseline].sum(axis=1)
    pooled_rate = baseline.sum() / max(pooled_exposure[is_baseline].sum(), _EPSILON)
    pooled_change = current.sum() - pooled_rate * pooled_exposure[~is_earlier].sum()
    # A member that has not traded at these phases before is compared with all its earlier bins.
    is_used = np.where(exposures[:, is_baseline].any(axis=1)[:, None], is_baseline, is_earlier)
    earlier_exposure = (exposures * is_used).sum(axis=1)
    rates = (values * is_used).sum(axis=1) / np.maximum(earlier_exposure, _EPSILON)
    changes = current - rates * exposures[:, ~is_earlier].sum(axis=1)
    return float(pooled_change - changes[earlier_exposure > 0].sum())
