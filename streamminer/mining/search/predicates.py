"""The acceptance and pruning predicates of the two miners.

Each reads one child's list of cells, from `cell_index` on, and returns `(accept, extend)`.
"""

from streamminer.jit.intrinsics import jit_llvm_inline
from streamminer.mining.search.buffers import MAX_UTILITY, RecordArray, SearchConstraints


@jit_llvm_inline
def evaluate_trend(
    constraints: SearchConstraints, cells: RecordArray, cell_index: int, window: int
) -> tuple[bool, bool]:
    """Return whether the child qualifies in `window`, and whether a descendant can.

    Utility bound (LTHUI Property 3): in each bin, a descendant's utility is at most the cell's
    `bound`. Slope bound: the numerator is linear in the bins' utilities, each of which lies in
    `[-loss_bound, bound]`. It is therefore largest with `bound` at the positive weights and
    `-loss_bound` at the negative ones, and smallest in the opposite case.
    """
    utility = slope_numerator = bound = max_rising_numerator = max_falling_numerator = 0
    while cell_index:
        cell = cells[cell_index]
        weight = 2 * (cell["segment"] - window) - (constraints.window_size - 1)
        late_weight, early_weight = max(weight, 0), max(-weight, 0)
        utility += cell["utility"]
        slope_numerator += weight * cell["utility"]
        bound += cell["bound"]
        max_rising_numerator += late_weight * cell["bound"] + early_weight * cell["loss_bound"]
        max_falling_numerator += early_weight * cell["bound"] + late_weight * cell["loss_bound"]
        cell_index = cell["previous"]
    return _meets_trend_thresholds(
        constraints, utility, slope_numerator, -slope_numerator
    ), _meets_trend_thresholds(constraints, bound, max_rising_numerator, max_falling_numerator)


@jit_llvm_inline
def _meets_trend_thresholds(
    constraints: SearchConstraints, utility: int, rising_numerator: int, falling_numerator: int
) -> bool:
    return (utility >= constraints.min_utility) & (
        (rising_numerator >= constraints.min_rising_numerator)
        | (falling_numerator >= constraints.min_falling_numerator)
    )


@jit_llvm_inline
def evaluate_onshelf(
    constraints: SearchConstraints, cells: RecordArray, cell_index: int
) -> tuple[bool, bool]:
    """Return whether the child reaches `min_share`, and whether a descendant can.

    FOSHU Property 12: a share over several periods is a weighted mean of their shares, so a
    descendant must meet the quota of at least one period. Quotas are rounded down, which prunes
    no result; `ShareQuery.check_matches` removes the false positives.
    """
    utility = quota_sum = bound = 0
    meets_any_quota = False
    while cell_index:
        cell = cells[cell_index]
        quota = constraints.segment_quotas[cell["segment"]]
        utility += cell["utility"]
        quota_sum = min(quota_sum + quota, MAX_UTILITY)
        bound += cell["bound"]
        meets_any_quota |= cell["bound"] >= quota
        cell_index = cell["previous"]
    return utility >= max(quota_sum, constraints.min_utility), meets_any_quota & (
        bound >= constraints.min_utility
    )
