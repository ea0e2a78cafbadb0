"""On-shelf alerts: profitable loss leaders, seasonal items, and combinations with a high lift.

A steady best seller is a finding but raises no alert, and nor do its chance combinations.
"""

from collections.abc import Iterator
from itertools import compress
from math import prod, sqrt
from statistics import median
from typing import Any, NamedTuple

import numpy as np

from streamminer.alerts import templates
from streamminer.alerts.baseline import get_phases
from streamminer.alerts.change.grouping import MAX_COMPANIONS, compute_cooccurrence_probability
from streamminer.alerts.context import AlertContext, AlertEvent
from streamminer.alerts.formatting import build_item_fields
from streamminer.alerts.series import ItemLineIndex, Itemset, get_itemset
from streamminer.alerts.state import AlertState, ItemCooldown, OpenOnshelfAlert, compute_alert_key
from streamminer.alerts.statistics import compute_binomial_z, compute_critical_z
from streamminer.mining.item_measurement import count_cooccurrences, measure_items
from streamminer.mining.measurement import sum_by_period
from streamminer.mining.result_tables import OnshelfTable
from streamminer.mining.tulist import TUList
from streamminer.model.money import to_currency_units
from streamminer.model.settings import Settings

MAX_ALERTS_PER_PERIOD = 2
MAX_ABSENT_PERIODS = 2
"""An alert is resolved after this many consecutive periods without its finding."""
_MIN_BASKETS = 30
_MIN_SEASONAL_BASKETS = 10
"""With this many baskets per period, a period with none is significant."""
_MAX_LEAD_ITEMS = 6
"""The maximum number of items per period whose co-occurrences are counted."""
_MIN_EARNER_LIFT = 2.0
_CONFIDENCE_Z = 2.0
_MIN_EXPECTED_BASKETS = 5
"""A period without the item is evidence only if this many baskets were expected in it."""
_MIN_FIRST_PERIOD_RATIO = 0.8
"""With a smaller multiple of the median period's baskets, the oldest period may be partial."""


class AssociatedItem(NamedTuple):
    """An item that is in a lead item's baskets significantly more often than by chance."""

    lift: float
    z: float
    excess_utility: int
    """Its utility in those baskets, minus the utility expected under independence."""


def resolve_onshelf_alerts(
    context: AlertContext, table: OnshelfTable, state: AlertState
) -> Iterator[AlertEvent]:
    """Yield the events of the alerts whose findings have been absent from `table` long enough."""
    if not state.onshelf_alerts:
        return
    open_itemsets = {frozenset(get_itemset(table.itemsets, row)) for row in range(len(table))}
    for alert in list(state.onshelf_alerts):
        itemset = tuple(context.get_item_codes(alert.data["items"]).tolist())
        alert.absent_period_count = (
            0 if frozenset(itemset) in open_itemsets else alert.absent_period_count + 1
        )
        if alert.absent_period_count >= MAX_ABSENT_PERIODS:
            state.onshelf_alerts.remove(alert)
            for item in alert.data["items"]:
                state.cooldowns.setdefault(item, ItemCooldown(context.bins[-1].start))
            finding = _measure_finding_fields(context, itemset)
            text = templates.render_onshelf_resolved(context, alert.data, finding["share"])
            evidence = {
                "cause": alert.data["evidence"]["cause"],
                "periods_below": alert.absent_period_count,
            }
            resolution_fields = {"text": text, "evidence": evidence, "outcome": "left"}
            yield AlertEvent("alert.resolved", alert.data | finding | resolution_fields)


class OnshelfAlertBuilder:
    """Selects the findings of one horizon that raise an alert."""

    def __init__(
        self, settings: Settings, context: AlertContext, table: OnshelfTable, state: AlertState
    ) -> None:
        self._context, self._table, self._state = context, table, state
        self._settings = settings.alerts
        self._bins = [
            tulist for period in context.horizon if period.total_utility for tulist in period.bins
        ]
        self._basket_counts = np.array([tulist.basket_count for tulist in self._bins], float)
        self._line_counts = np.array([len(tulist.items) for tulist in self._bins], float)
        self._associations: dict[int, dict[int, AssociatedItem]] = {}

    def build_alerts(self, min_share: float | None, examined_count: int) -> list[AlertEvent]:
        context, table, state = self._context, self._table, self._state
        self._examined_count = max(examined_count, len(table))
        self._critical_z = compute_critical_z(self._settings.chance, self._examined_count)
        grouped_items = {item for alert in state.onshelf_alerts for item in alert.grouped_items}
        grouped_codes = set(context.get_item_codes(list(grouped_items)).tolist())
        recently_alerted_codes = set(
            context.get_item_codes([*state.get_grouped_items(), *state.cooldowns]).tolist()
        )
        rows = np.flatnonzero((table.baskets >= _MIN_BASKETS) & (table.utility > 0)).tolist()
        itemsets = {row: get_itemset(table.itemsets, row) for row in rows}
        rows = [row for row in rows if grouped_codes.isdisjoint(itemsets[row])]
        if not rows:
            return []
        shares, get_item_hash = table.share.tolist(), context.item_hashes.item
        rows.sort(key=lambda row: (-shares[row], sorted(map(get_item_hash, itemsets[row]))))
        self._measure_items({code for row in rows for code in itemsets[row]})
        loss_codes = {code for code, utility in self._item_utilities.items() if utility < 0}
        if context.measure == "revenue":
            loss_codes.clear()  # Negative revenue is refunds and fees, not loss leaders.
        events: list[AlertEvent] = []
        for row in sorted(rows, key=lambda row: loss_codes.isdisjoint(itemsets[row])):
            itemset = itemsets[row]
            if len(events) == MAX_ALERTS_PER_PERIOD:
                break
            if not grouped_codes.isdisjoint(itemset):
                continue
            if itemset_loss_codes := loss_codes.intersection(itemset):
                leader = min(
                    itemset_loss_codes,
                    key=lambda code: (self._item_utilities[code], get_item_hash(code)),
                )
                alert = self._build_loss_leader_alert(row, itemset, leader)
            elif recently_alerted_codes.isdisjoint(itemset) and self._is_robust(
                row, itemset, min_share
            ):
                alert = self._build_earner_alert(row, itemset)
            else:
                continue
            if alert:
                state.onshelf_alerts.append(alert)
                grouped_codes.update(
                    code
                    for code in self._item_baskets
                    if context.items[code] in alert.grouped_items
                )
                events.append(AlertEvent("alert.raised", dict(alert.data)))
        return events

    def _measure_items(self, items: set[int]) -> None:
        codes = list(items)
        line_index = ItemLineIndex(self._bins, codes, len(self._context.item_hashes))
        series = line_index.measure_series([(code,) for code in codes])
        self._item_baskets = dict(zip(codes, series.baskets.sum(axis=1).tolist(), strict=True))
        self._item_utilities = dict(zip(codes, series.utility.sum(axis=1).tolist(), strict=True))
        self._item_max_utilities = dict(
            zip(codes, series.extreme_utility.max(axis=1).tolist(), strict=True)
        )

    def _is_robust(self, row: int, itemset: Itemset, min_share: float | None) -> bool:
        """Return whether it is on sale, and reaches `min_share` at a trimmed lower bound."""
        table = self._table
        max_basket_utility = sum(self._item_max_utilities[code] for code in itemset)
        trimmed_fraction = 1 - max_basket_utility / table.utility.item(row)
        lower_bound_factor = trimmed_fraction * (1 - _CONFIDENCE_Z / sqrt(table.baskets.item(row)))
        is_on_sale = table.end.item(row) == self._context.horizon[-1].end
        return bool(
            is_on_sale
            and trimmed_fraction > 0.5
            and table.share.item(row) * lower_bound_factor >= (min_share or 0)
        )

    def _build_earner_alert(self, row: int, itemset: Itemset) -> OpenOnshelfAlert | None:
        context, baskets = self._context, self._table.baskets.item(row)
        if len(itemset) == 1:
            onshelf_period_count = self._table.periods.item(row)
            period_count = sum(period.total_utility != 0 for period in context.horizon)
            if (
                3 * onshelf_period_count > 2 * period_count
                or baskets < _MIN_SEASONAL_BASKETS * onshelf_period_count
            ):
                return None
            if 2 * _count_off_shelf_periods(context, itemset[0]) < onshelf_period_count:
                return None
            data = self._build_finding_fields(row, itemset, [])
            return self._create_alert(
                data, templates.render_earner(context, data, None), cause="seasonal"
            )
        basket_count = int(self._basket_counts.sum())
        basket_product = prod(self._item_baskets[code] for code in itemset)
        expected_baskets = basket_product / basket_count ** (len(itemset) - 1)
        if baskets < _MIN_EARNER_LIFT ** (len(itemset) - 1) * expected_baskets:
            return None
        lead_code = min(
            itemset, key=lambda code: (self._item_baskets[code], context.item_hashes.item(code))
        )
        associated_items = {
            code: association
            for code, association in self._find_associated_items(lead_code).items()
            if association.lift >= _MIN_EARNER_LIFT
        }
        associations = [associated_items.get(code) for code in itemset if code != lead_code]
        if None in associations:
            return None
        weakest = min(pair_association for pair_association in associations if pair_association)
        data = self._build_finding_fields(row, itemset, list(associated_items))
        text = templates.render_earner(context, data, weakest.lift)
        lift, z = round(weakest.lift, 2), round(weakest.z, 2)
        return self._create_alert(data, text, cause="earner", lift=lift, z=z)

    def _build_loss_leader_alert(
        self, row: int, itemset: Itemset, leader: int
    ) -> OpenOnshelfAlert | None:
        context, associated_items = self._context, self._find_associated_items(leader)
        loss = -self._item_utilities[leader]
        gain = sum(association.excess_utility for association in associated_items.values())
        z_values = [associated_items[code].z for code in itemset if code in associated_items]
        if gain <= loss or not z_values or len(z_values) < len(itemset) - 1:
            return None
        profitable_items = [
            build_item_fields(context, [code])
            for code, association in associated_items.items()
            if association.excess_utility > 0
        ]
        text = templates.render_loss_leader(
            context, build_item_fields(context, [leader]), loss, gain, profitable_items
        )
        return self._create_alert(
            self._build_finding_fields(row, itemset, list(associated_items)),
            text,
            cause="loss_leader",
            leader=context.items[leader],
            loss=to_currency_units(loss),
            gain=to_currency_units(gain),
            z=round(min(z_values), 2),
        )

    def _find_associated_items(self, lead_code: int) -> dict[int, AssociatedItem]:
        """Return the items associated with `lead_code`, by descending `excess_utility`.

        Expected counts are computed per bin, so two items that were only promoted in the same week
        are not associated.
        """
        if lead_code in self._associations or len(self._associations) == _MAX_LEAD_ITEMS:
            return self._associations.get(lead_code, {})
        item_hashes = self._context.item_hashes
        cooccurrences = count_cooccurrences(
            self._bins, [lead_code], len(item_hashes), with_utility=True
        )
        codes = np.flatnonzero(cooccurrences.baskets >= _MIN_BASKETS)
        item_baskets = measure_items(self._bins, codes, len(item_hashes))[0]
        lead_baskets = item_baskets[codes.searchsorted(lead_code)]
        probability = compute_cooccurrence_probability(
            item_baskets, cooccurrences, lead_code, self._basket_counts, self._line_counts
        )
        expected = (probability * lead_baskets).cumsum(axis=1)[:, -1]
        observed = cooccurrences.baskets[codes].astype(float)
        z = compute_binomial_z(observed, np.full(len(codes), float(lead_baskets.sum())), expected)
        is_associated = (
            (z >= self._critical_z)
            & (observed >= self._settings.min_ratio * expected)
            & (codes != lead_code)
        )
        associated_items = {}
        for index in np.flatnonzero(is_associated).tolist():
            code, lift = codes.item(index), observed.item(index) / expected.item(index)
            associated_items[code] = AssociatedItem(
                lift, z.item(index), round(cooccurrences.utility.item(code) * (1 - 1 / lift))
            )
        order = sorted(
            associated_items,
            key=lambda code: (-associated_items[code].excess_utility, item_hashes.item(code)),
        )
        return self._associations.setdefault(
            lead_code, {code: associated_items[code] for code in order}
        )

    def _build_finding_fields(
        self, row: int, itemset: Itemset, associated_codes: list[int]
    ) -> dict[str, Any]:
        context, table = self._context, self._table
        end, finding = context.horizon[-1].end, build_item_fields(context, itemset)
        return {
            "stream": context.stream,
            "key": compute_alert_key(context.stream, "onshelf", finding["items"], end),
            "kind": "onshelf",
            **finding,
            "raised": context.calendar.format_time(end),
            "start": context.calendar.format_time(table.start.item(row)),
            "end": context.calendar.format_time(table.end.item(row)),
            "utility": to_currency_units(table.utility.item(row)),
            "share": table.share.item(row),
            "baskets": table.baskets.item(row),
            "periods": table.periods.item(row),
            "companions": [
                build_item_fields(context, [code])
                for code in associated_codes
                if code not in itemset
            ][:MAX_COMPANIONS],
        }

    def _create_alert(
        self, data: dict[str, Any], text: str, **evidence: float | str
    ) -> OpenOnshelfAlert:
        if "z" in evidence:
            evidence |= {"z_needed": round(self._critical_z, 2), "examined": self._examined_count}
        grouped_items = data["items"] + [companion["items"][0] for companion in data["companions"]]
        return OpenOnshelfAlert(data | {"text": text, "evidence": evidence}, grouped_items)


def _measure_finding_fields(context: AlertContext, itemset: Itemset) -> dict[str, Any]:
    """Return the event fields of an `itemset` that is not among the open findings."""
    periods = [period for period in context.horizon if period.total_utility]
    bins = [tulist for period in periods for tulist in period.bins]
    series = ItemLineIndex(bins, itemset, len(context.item_hashes)).measure_series([itemset])
    onshelf_periods = [*compress(periods, sum_by_period(series.baskets[0], periods))]
    utility = int(series.utility.sum())
    spanned_periods = onshelf_periods or context.horizon
    return {
        "start": context.calendar.format_time(spanned_periods[0].start),
        "end": context.calendar.format_time(spanned_periods[-1].end),
        "utility": to_currency_units(utility),
        "share": utility / (sum(abs(period.total_utility) for period in onshelf_periods) or 1),
        "baskets": int(series.baskets.sum()),
        "periods": len(onshelf_periods),
    }


def _count_off_shelf_periods(context: AlertContext, code: int) -> int:
    """Return the number of periods of the horizon in which the item `code` was not on sale.

    A period counts only if its complete bins cover the times of the week at which the item sells,
    and the item was not sold there under another code, without a cost, or while excluded.
    """
    periods = [period for period in context.horizon if period.total_utility]
    bins = [tulist for period in periods for tulist in period.bins]
    period_indices = np.arange(len(periods)).repeat([len(period.bins) for period in periods])
    name = context.names[code]
    codes = np.flatnonzero(context.names == name) if name else np.array([code])
    all_baskets = measure_items(bins, codes, len(context.item_hashes))[0]
    baskets = all_baskets[codes.searchsorted(code)]
    is_omitted = np.array([_is_omitted(context, tulist, code) for tulist in bins])
    was_sold = np.bincount(period_indices, all_baskets.sum(axis=0) + is_omitted) > 0

    lines = np.array([len(tulist.items) for tulist in bins], float)
    phases = np.unique(get_phases(context.calendar, bins), return_inverse=True)[1]
    is_on_shelf = (np.bincount(period_indices, baskets) > 0)[period_indices]
    shares = np.bincount(phases, baskets) / np.maximum(np.bincount(phases, lines * is_on_shelf), 1)
    is_complete = np.array([*map(context.partial_bins.is_complete, bins)])
    expected = shares[phases] * lines * is_complete
    if context.has_first_bin and bins[0] is context.bins[0]:
        # The feed can begin at any time in its first period, and in its first bin.
        sizes = [sum(tulist.basket_count for tulist in period.bins) for period in periods]
        was_sold[0] |= sizes[0] < _MIN_FIRST_PERIOD_RATIO * median(sizes)
        expected[0] *= len(periods[0].bins) == 1
    is_evidence = np.bincount(period_indices, expected) >= _MIN_EXPECTED_BASKETS
    return int(np.count_nonzero(is_evidence & ~was_sold))


def _is_omitted(context: AlertContext, tulist: TUList, code: int) -> bool:
    summary, key = context.omitted.get(tulist.start), context.item_hashes[code]
    return summary is not None and (key in summary.uncosted or key in summary.excluded)
