"""Attribute a change in a rollup's pooled sales to its member stores."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import log
from typing import NamedTuple

import numpy as np

from streamminer.mining.tulist import TUList
from streamminer.model.arrays import Bools, Codes, Floats, Ints
from streamminer.model.event_data import AlertLocation, StoreChange
from streamminer.model.money import to_currency_units
from streamminer.model.rollup_tables import RollupTables

MAX_LISTED_STORES = 10
_MAX_NAMED_STORES = 3
_MIN_LIKELIHOOD_GAIN = 3.0
"""The log-likelihood by which "only some stores changed" must exceed "all of them did"."""
_MIN_GROUP_SHARE = 2 / 3
_MIN_GROUP_EXCESS = 0.2
"""A named group's share of the changed stores exceeds its share of all stores by this much."""
_PHASE_PRIOR_BASKETS = 10.0
_LOG_RATIOS = np.geomspace(0.1, 6, 40)
_EPSILON = 1e-9


class MemberSegments(NamedTuple):
    """Whose baskets a pooled bin has: those from `offsets[i]` on are of `members[i]`."""

    members: list[str]
    offsets: Ints


class MemberSeries(NamedTuple):
    """An itemset's sales and the traffic in each member. The arrays are [member, bin]."""

    members: list[str]
    baskets: Floats
    utility: Floats
    """In ten-thousandths."""
    all_lines: Floats
    all_baskets: Floats


class ChangeLocation(NamedTuple):
    data: AlertLocation
    changed_members: list[str]
    ratio: float
    """The baskets of the changed members, as a multiple of those expected."""


class _MemberEvidence(NamedTuple):
    """Per member, over the current bins."""

    expected_baskets: Floats
    expected_utility: Floats
    excess: Floats
    """The observed change in the alert's direction."""
    log_likelihoods: Floats
    """[size of change, member], relative to no change."""


@dataclass(frozen=True, slots=True)
class MemberSales:
    """The members' shares of a rollup's bins. `segments` is keyed by bin start."""

    segments: Mapping[int, MemberSegments]
    tables: RollupTables

    def measure_itemset(self, bins: Sequence[TUList], codes: Sequence[int]) -> MemberSeries:
        """Return the sales of the itemset `codes` in each member that has a sale in `bins`."""
        members = sorted({name for tulist in bins for name in self.segments[tulist.start].members})
        row_by_member = {member: row for row, member in enumerate(members)}
        columns = np.zeros((4, len(members), len(bins)))
        for index, tulist in enumerate(bins):
            names, offsets = self.segments[tulist.start]
            baskets, utilities = _find_baskets(tulist, codes)
            owners = offsets.searchsorted(baskets, "right") - 1
            columns[:, [row_by_member[name] for name in names], index] = (
                np.bincount(owners, minlength=len(names)),
                np.bincount(owners, utilities, minlength=len(names)),
                np.diff(tulist.offsets[offsets]),
                np.diff(offsets),
            )
        return MemberSeries(members, *columns)

    def locate_change(
        self,
        series: MemberSeries,
        phases: Ints,
        current_count: int,
        direction: int,
        *,
        is_margin: bool,
        dispersion: float,
    ) -> ChangeLocation:
        """Return the members in which the last `current_count` bins of `series` have changed.

        A member has changed if it moved in `direction`, and that is more probable than chance in a
        mixture of changed and unchanged members, whose weights may differ between groups.
        """
        compare = _compare_margins if is_margin else _compare_volumes
        evidence = compare(series, phases, current_count, direction)
        is_trading = series.all_baskets[:, -current_count:].any(axis=1)
        groupings = {
            column: np.unique(get_values(series.members), return_inverse=True)
            for column, get_values in self.tables.store_columns.items()
        }
        posterior, column = _fit_mixture(
            evidence.log_likelihoods / max(dispersion, 1),
            {column: codes for column, (_, codes) in groupings.items()},
        )
        has_moved = is_trading & (evidence.excess > _EPSILON)
        is_changed = has_moved & (posterior > 0.5)
        if not is_changed.any():
            is_changed = has_moved
        group = None
        if column is not None and is_changed.any():
            values, codes = groupings[column]
            group = (
                str(values[index])
                if (index := _find_group(codes, is_changed, is_trading)) >= 0
                else None
            )
        return self._build_location(
            series, current_count, evidence, is_changed, (column, group) if group else (None, None)
        )

    def locate_sales(self, series: MemberSeries) -> ChangeLocation:
        """Return the members that sold the itemset of `series`, with no comparison."""
        baskets, utility = series.baskets.sum(axis=1), series.utility.sum(axis=1)
        evidence = _MemberEvidence(baskets, utility, baskets, np.empty(0))
        bin_count = series.baskets.shape[1]
        return self._build_location(series, bin_count, evidence, baskets > 0, (None, None))

    def _build_location(
        self,
        series: MemberSeries,
        bin_count: int,
        evidence: _MemberEvidence,
        is_changed: Bools,
        named_group: tuple[str | None, str | None],
    ) -> ChangeLocation:
        rows = np.flatnonzero(is_changed)
        rows = rows[np.argsort(-evidence.excess[rows].round(6), kind="stable")]
        members = [series.members[row] for row in rows.tolist()]
        names = self.tables.get_store_names(members[:MAX_LISTED_STORES])
        baskets = series.baskets[:, -bin_count:].sum(axis=1)
        utility = series.utility[:, -bin_count:].sum(axis=1)
        stores = [
            StoreChange(
                stream=member,
                name=name or member,
                baskets=round(baskets.item(row) / bin_count, 2),
                expected_baskets=round(evidence.expected_baskets.item(row) / bin_count, 2),
                utility=to_currency_units(round(utility.item(row) / bin_count)),
                expected_utility=to_currency_units(
                    round(evidence.expected_utility.item(row) / bin_count)
                ),
            )
            for row, member, name in zip(rows.tolist(), members, names, strict=False)
        ]
        trading_count = int(series.all_baskets[:, -bin_count:].any(axis=1).sum())
        column, group = named_group
        data = AlertLocation(
            text=_describe_location(stores, len(members), trading_count, group),
            changed=len(members),
            trading=trading_count,
            column=column,
            group=group,
            stores=stores,
        )
        ratio = compute_smoothed_ratio(baskets[rows].sum(), evidence.expected_baskets[rows].sum())
        return ChangeLocation(data, members, ratio)


def compute_smoothed_ratio(observed: float, expected: float) -> float:
    return float((observed + 0.5) / (expected + 0.5))


def _find_baskets(tulist: TUList, codes: Sequence[int]) -> tuple[Ints, Floats]:
    """Return the indices of the baskets that contain all of `codes`, and its utility in each."""
    lines = np.concatenate([np.flatnonzero(tulist.items == code) for code in codes])
    baskets, indices, counts = np.unique(
        tulist.offsets.searchsorted(lines, "right") - 1, return_inverse=True, return_counts=True
    )
    utilities = np.bincount(indices, tulist.utilities[lines]).astype(float)
    return baskets[counts == len(codes)], utilities[counts == len(codes)]


def _split_sums(values: Floats, current_count: int) -> tuple[Floats, Floats]:
    return values[:, -current_count:].sum(axis=1), values[:, :-current_count].sum(axis=1)


def _get_usual_margins(series: MemberSeries, current_count: int) -> Floats:
    """Return each member's earlier utility per basket, or the pooled one if it had no basket."""
    _, baskets = _split_sums(series.baskets, current_count)
    _, utility = _split_sums(series.utility, current_count)
    pooled_margin = utility.sum() / max(baskets.sum(), 1)
    return np.where(baskets > 0, utility / np.maximum(baskets, 1), pooled_margin)


def _compare_volumes(
    series: MemberSeries, phases: Ints, current_count: int, direction: int
) -> _MemberEvidence:
    """Given a member's total baskets, those in the current bins are binomial."""
    current, baseline = _split_sums(series.baskets, current_count)
    earlier_lines = series.all_lines[:, :-current_count].sum(axis=0)
    rate = baseline.sum() / max(earlier_lines.sum(), 1)
    _, phase_codes = np.unique(phases, return_inverse=True)
    phase_baskets, phase_lines = (
        np.bincount(phase_codes[:-current_count], weights, minlength=len(phases))
        for weights in (series.baskets[:, :-current_count].sum(axis=0), earlier_lines)
    )
    factors = (phase_baskets + _PHASE_PRIOR_BASKETS) / (rate * phase_lines + _PHASE_PRIOR_BASKETS)
    exposure, baseline_exposure = _split_sums(
        series.all_lines * factors[phase_codes], current_count
    )
    # One basket at the pooled rate stabilizes the rate of a member with few.
    expected = exposure * rate * (baseline + 1) / (rate * baseline_exposure + 1)
    share = exposure / np.maximum(exposure + baseline_exposure, _EPSILON)
    log_ratios = direction * _LOG_RATIOS[:, None]
    log_likelihoods = current * log_ratios - (current + baseline) * np.log1p(
        share * np.expm1(log_ratios)
    )
    excess = np.where(current + baseline > 0, direction * (current - expected), 0)
    expected_utility = expected * _get_usual_margins(series, current_count)
    return _MemberEvidence(expected, expected_utility, excess, log_likelihoods)


def _compare_margins(
    series: MemberSeries, phases: Ints, current_count: int, direction: int
) -> _MemberEvidence:
    """A member's mean utility per basket is normal, with the variance of the earlier bins."""
    margins = _get_usual_margins(series, current_count)
    residuals = series.utility - margins[:, None] * series.baskets
    baskets, _ = _split_sums(series.baskets, current_count)
    excess = direction * residuals[:, -current_count:].sum(axis=1)
    total_excess, basket_count = float(excess.sum()), float(baskets.sum())
    mean_shift = max(abs(total_excess) / max(basket_count, 1.0), 1.0)
    earlier_baskets = series.baskets[:, :-current_count]
    squares = residuals[:, :-current_count] ** 2 / np.maximum(earlier_baskets, 1)
    variance = (
        float(squares.sum()) / max(int(np.count_nonzero(earlier_baskets)), 1) + mean_shift**2 / 4
    )
    shifts = mean_shift * np.geomspace(1, 2 * len(baskets), len(_LOG_RATIOS))[:, None]
    log_likelihoods = (shifts * excess - shifts**2 * baskets / 2) / variance
    return _MemberEvidence(baskets, margins * baskets, excess, log_likelihoods)


def _fit_mixture(
    log_likelihoods: Floats, groupings: Mapping[str, Codes | Ints]
) -> tuple[Floats, str | None]:
    """Return each member's probability of having changed, and the grouping that the model uses.

    The models are: all members changed; a fraction did; a fraction of each group did. A grouping
    pays the Bayesian information criterion's penalty for its further fractions.
    """
    member_count = log_likelihoods.shape[1]
    small_fractions = np.array([1, 2, 5]) / max(member_count, 5)
    fractions = np.unique([*np.linspace(0, 1, 11), *small_fractions]).clip(1e-6, 1 - 1e-6)
    changed = np.log(fractions)[:, None, None] + log_likelihoods  # [fraction, size, member]
    mixed = np.logaddexp(changed, np.log1p(-fractions)[:, None, None])
    best_score = log_likelihoods.sum(axis=1).max() + _MIN_LIKELIHOOD_GAIN
    posterior, best_column = np.ones(member_count), None
    for column, codes in ((None, np.zeros(member_count, np.int64)), *groupings.items()):
        group_count, order = int(codes.max()) + 1, codes.argsort(kind="stable")
        starts = codes[order].searchsorted(np.arange(group_count))
        sums = np.add.reduceat(mixed[:, :, order], starts, axis=2)
        scores = sums.max(axis=0).sum(axis=1) - (group_count - 1) * log(member_count) / 2
        if scores.max() > best_score + _EPSILON:
            size = int(scores.argmax())
            selection = sums[:, size].argmax(axis=0)[codes], size, np.arange(member_count)
            best_score, best_column = scores.max(), column
            posterior = np.exp(changed[selection] - mixed[selection])
    return posterior, best_column


def _find_group(codes: Ints, is_changed: Bools, is_trading: Bools) -> int:
    """Return the code of the group in which the changed members are concentrated, or -1."""
    code = int(np.bincount(codes[is_changed]).argmax())
    share, usual_share = (np.mean(codes[mask] == code) for mask in (is_changed, is_trading))
    is_concentrated = share >= max(_MIN_GROUP_SHARE, usual_share + _MIN_GROUP_EXCESS)
    return code if is_concentrated and is_changed.sum() > 1 else -1


def _describe_location(
    stores: Sequence[StoreChange], changed_count: int, trading_count: int, group: str | None
) -> str:
    if changed_count == 1:
        (store,) = stores
        is_code = store.name == store.stream and any(map(str.isdigit, store.name))
        return f"only in {'store ' * (is_code and 'store' not in store.name.lower())}{store.name}"
    if changed_count == trading_count:
        return "in both stores" if changed_count == 2 else f"in all {changed_count:,} stores"
    text = f"in {changed_count:,} of {trading_count:,} stores"
    if 0 < changed_count <= _MAX_NAMED_STORES:
        *others, last = (store.name for store in stores)
        return f"{text}: {', '.join(others)} and {last}"
    return f"{text}, mostly {group}" if group else text
