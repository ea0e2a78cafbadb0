"""The final on-shelf findings of an unbounded horizon at "auto", without closing every period.

A finding keeps the `min_share` at which it entered. So the final findings are those that reach the
last threshold, plus those that have held a lower one ever since it applied. Each of the latter
reached its threshold at the last period close whose `min_share` was at most that value, so only
those horizons are searched.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from streamminer.mining import thresholds
from streamminer.mining.cancellation import CancellationToken
from streamminer.mining.onshelf.caches import PeriodSumCache
from streamminer.mining.onshelf.foshu import (
    OnshelfMiner,
    OnshelfUpdate,
    build_onshelf_query,
    build_onshelf_table,
    check_onshelf_thresholds,
)
from streamminer.mining.result_tables import (
    OnshelfTable,
    argsort_by_score,
    concat_tables,
    find_first_occurrences,
    take_rows,
)
from streamminer.mining.search.parallel import ProgressCallback
from streamminer.mining.search.queries import SearchQuery, reaches_share
from streamminer.mining.tulist import Period
from streamminer.model.arrays import Hashes
from streamminer.model.settings.miners import LimitSettings, OnshelfSettings


def compute_final_findings(
    periods: Sequence[Period],
    item_hashes: Hashes,
    onshelf: OnshelfSettings,
    limits: LimitSettings,
    cancellation_token: CancellationToken,
    on_progress: ProgressCallback,
) -> OnshelfUpdate:
    """Return, as `entered`, the findings that are open after closing each of `periods` in turn.

    If one of `limits` is reached, return only the findings at the last threshold.
    """
    shares = [*map(float, thresholds.iterate_share_thresholds(periods))]
    prefix_lengths = [len(periods)]
    for length in reversed(range(1, len(periods))):
        if shares[length] < shares[prefix_lengths[-1]]:
            prefix_lengths.append(length)
    updates = []
    for length in prefix_lengths:
        miner = OnshelfMiner(onshelf, limits, cancellation_token=cancellation_token)
        updates.append(miner.process_horizon(periods[:length], item_hashes))
        on_progress(len(updates) / len(prefix_lengths))
        if updates[-1].is_threshold_raised:
            return replace(updates[0], is_threshold_raised=True)
    if len(updates) == 1:
        return updates[0]

    candidates = concat_tables([update.entered for update in updates])
    candidates = take_rows(candidates, find_first_occurrences(candidates.itemset_hash))
    query = build_onshelf_query(onshelf, limits, (), 0.0)
    table = _replay_closings(candidates, periods, shares[1:], query, cancellation_token)
    if len(table) > (limits.findings or np.inf):
        return replace(updates[0], is_threshold_raised=True)
    order = argsort_by_score(table.share, table.itemset_hash)
    return replace(updates[0], entered=take_rows(table, order))


def _replay_closings(
    candidates: OnshelfTable,
    periods: Sequence[Period],
    shares: Sequence[float],
    query: SearchQuery,
    cancellation_token: CancellationToken,
) -> OnshelfTable:
    """Return the `candidates` left open after closing `periods` at the thresholds `shares`."""
    cache = PeriodSumCache(cancellation_token)
    nonzero_periods = [period for period in periods if period.total_utility]
    arguments = nonzero_periods, candidates.itemsets, candidates.itemset_hash
    table = build_onshelf_table(cache.measure_horizon(*arguments), periods, query)
    period_utilities, period_baskets = map(iter, cache.measure_by_period(*arguments))
    utility, baskets, period_total = np.zeros((3, len(candidates)), np.int64)
    entry_shares = np.full(len(candidates), np.inf)  # Infinite while a candidate is not open.
    for period, share in zip(periods, shares, strict=True):
        if period.total_utility:
            utility += next(period_utilities)
            baskets += (new_baskets := next(period_baskets))
            period_total += (new_baskets > 0) * abs(period.total_utility)
        stays_open = reaches_share(utility, period_total, entry_shares)
        entry_shares = np.where(stays_open, entry_shares, share)
        prefix_table = replace(
            table,
            utility=utility,
            baskets=baskets,
            period_total=period_total,
            min_share=entry_shares,
        )
        entry_shares = np.where(check_onshelf_thresholds(prefix_table, query), entry_shares, np.inf)
    return take_rows(replace(table, min_share=entry_shares), entry_shares < np.inf)
