"""Build the events of stock-outs, and keep the daily alerts from repeating them."""

from collections.abc import Callable, Mapping, Sequence
from math import exp
from typing import Any

import numpy as np

from streamminer.alerts.change.evaluation import ChangeMeasurement
from streamminer.alerts.context import AlertContext, AlertEvent
from streamminer.alerts.formatting import (
    format_currency,
    format_itemset,
    format_on_date,
    prefix_stream_name,
)
from streamminer.alerts.occasions import Explanation
from streamminer.alerts.state import AlertState, EndedStockout, OpenStockout, compute_alert_key
from streamminer.alerts.stockout import records
from streamminer.alerts.stockout.detector import Stockout, StockoutDetector
from streamminer.alerts.stockout.offers import correct_for_offers
from streamminer.alerts.templates import render_explanation
from streamminer.model.arrays import Hashes
from streamminer.model.money import SCALE, to_currency_units
from streamminer.model.settings.time import SECOND
from streamminer.windowing.calendar import StreamCalendar

type LabelLookup = Callable[[Hashes], dict[int, tuple[str, str]]]
"""Returns the identifier and the name of each item hash that is in a retained or open bin."""

_CENT = SCALE // 100
_TEST_FIELDS = ("store_baskets", "p", "p_needed")
MIN_EXPLAINED_FRACTION = 0.5
"""A fall is not reported again if stock-outs account for this much of its missing baskets."""


def build_stockout_events(
    context: AlertContext,
    state: AlertState,
    detector: StockoutDetector,
    stockouts: Sequence[Stockout],
    find_labels: LabelLookup,
) -> list[AlertEvent]:
    """Apply the `stockouts` of one check to `state`. Return the resolutions, then the raisings."""
    events = []
    for stockout in stockouts:
        if stockout.transition != records.RAISED:
            if alert := state.stockout_alerts.pop(stockout.item_hash, None):
                lost_baskets = alert.demand_ratio * stockout.expected_baskets
                stockout = stockout._replace(expected_baskets=lost_baskets)
                state.ended_stockouts.append(
                    EndedStockout(
                        alert.data["items"][0], stockout.check_time, stockout.expected_baskets
                    )
                )
                events.append(
                    AlertEvent("alert.resolved", _build_resolved(context, stockout, alert))
                )
        elif label := _find_reportable_label(state, detector, stockout, find_labels):
            explanation, ratio = correct_for_offers(context, stockout, *label)
            stockout = stockout._replace(
                expected_baskets=ratio * stockout.expected_baskets,
                surprisal=ratio * stockout.surprisal,
            )
            if ratio < 1 and stockout.surprisal < stockout.threshold:
                detector.defer_alert(stockout)
                continue
            data = _build_raised(context, stockout, *label, explanation)
            state.stockout_alerts[stockout.item_hash] = OpenStockout(
                data, stockout.basket_utility, ratio
            )
            events.append(AlertEvent("alert.raised", dict(data)))
        else:
            detector.suppress_alert(stockout)
    if context.bins:
        retention_start = context.bins[0].start
        state.ended_stockouts = [old for old in state.ended_stockouts if old.end > retention_start]
    return sorted(events, key=lambda event: (event.kind == "alert.raised", event.data["items"]))


def measure_open_stockouts(
    state: AlertState, detector: StockoutDetector, calendar: StreamCalendar
) -> dict[str, dict[str, Any]]:
    """Return, by alert key, the `progress` that the HTTP API shows for each open stock-out."""
    progress = {}
    for item_hash, alert in state.stockout_alerts.items():
        lost_baskets = alert.demand_ratio * detector.measure_lost_baskets(item_hash)
        fields = _build_loss_fields(lost_baskets, lost_baskets * alert.basket_utility)
        progress[alert.data["key"]] = {
            "end": calendar.format_time(detector.checked_until),
            "net_utility": -fields["lost_utility"],
            "expected_baskets": fields["expected_baskets"],
        }
    return progress


def is_same_day_stockout(data: Mapping[str, Any]) -> bool:
    """Return whether the alert `data` comes from a same-day check, and not from a bin closing."""
    return "last_sale" in data["evidence"]


def is_reported_stockout(
    context: AlertContext, state: AlertState, change: ChangeMeasurement
) -> bool:
    """Return whether `change` is a fall in baskets that same-day alerts have already reported."""
    if change.direction > 0 or change.cause == "margin":
        return False
    items = {context.items[code] for code in change.itemset}
    if any(alert.data["items"][0] in items for alert in state.stockout_alerts.values()):
        return True
    onset = context.bins[-change.recent_bin_count].start
    lost_baskets = sum(
        ended.lost_baskets
        for ended in state.ended_stockouts
        if ended.item in items and ended.end > onset
    )
    missing_baskets = (change.expected_baskets - change.baskets) * change.recent_bin_count
    return lost_baskets > 0 and lost_baskets >= MIN_EXPLAINED_FRACTION * missing_baskets


def _find_reportable_label(
    state: AlertState, detector: StockoutDetector, stockout: Stockout, find_labels: LabelLookup
) -> tuple[str, str] | None:
    """Return the item and its name, or None if it has an alert already or only a new code."""
    labels = find_labels(
        np.append(detector.find_successors(stockout), np.uint64(stockout.item_hash))
    )
    if (label := labels.pop(stockout.item_hash, None)) is None:
        return None
    item, name = label
    is_recoded = bool(name) and any(name == other_name for _, other_name in labels.values())
    is_reported = any(
        alert.cause == "sold_out" and item in alert.grouped_items for alert in state.trend_alerts
    )
    return None if is_recoded or is_reported else (item, name or item)


def _build_raised(
    context: AlertContext, stockout: Stockout, item: str, name: str, explanation: Explanation
) -> dict[str, Any]:
    """Return the data of `alert.raised`. All of a stock-out's evidence and text is built here."""
    format_time = context.calendar.format_time
    finding = {"items": [item], "names": [name]}
    lost_utility = stockout.expected_baskets * stockout.basket_utility
    since = f"since {_format_clock(context, stockout.last_sale)}"
    if stockout.last_sale < stockout.gap_start:
        since = f"today by {_format_clock(context, stockout.check_time)}"
    text = (
        f"{format_itemset(finding)} may have sold out: none sold {since}, in "
        f"{stockout.store_baskets:,} baskets; {stockout.expected_baskets:,.0f} were expected"
        f"{_format_loss(context, lost_utility)}."
        f"{render_explanation(context, explanation, 0)}"
    )
    return {
        "stream": context.stream,
        "key": compute_alert_key(context.stream, "stockout", [item], stockout.check_time),
        "kind": "falling",
        **finding,
        "text": prefix_stream_name(context, text),
        "raised": format_time(stockout.check_time),
        "direction": "falling",
        "start": format_time(_truncate_to_second(stockout.gap_start)),
        "end": format_time(stockout.check_time),
        "utility": 0,
        "baskets": 0,
        "companions": [],
        "evidence": {
            "cause": "sold_out",
            **explanation.to_evidence(),
            "since": format_time(_truncate_to_second(stockout.gap_start)),
            "last_sale": format_time(_truncate_to_second(stockout.last_sale)),
            "store_baskets": stockout.store_baskets,
            **_build_loss_fields(stockout.expected_baskets, lost_utility),
            "p": float(f"{exp(-stockout.surprisal):.2g}"),
            "p_needed": float(f"{exp(-stockout.threshold):.2g}"),
        },
    }


def _build_resolved(
    context: AlertContext, stockout: Stockout, alert: OpenStockout
) -> dict[str, Any]:
    format_time, evidence = context.calendar.format_time, alert.data["evidence"]
    lost_utility = stockout.expected_baskets * alert.basket_utility
    is_recovered = stockout.transition == records.RECOVERED
    sale_date = format_on_date(context, stockout.last_sale)
    status = f"none sold since the last sale {sale_date}, so no longer counted as sold out"
    if is_recovered:
        status = f"selling again at {_format_clock(context, stockout.last_sale)} {sale_date}"
    text = (
        f"{format_itemset(alert.data)}: {status}. Meanwhile {stockout.expected_baskets:,.0f} "
        f"baskets were expected{_format_loss(context, lost_utility)}."
    )
    return alert.data | {
        "text": prefix_stream_name(context, text),
        "end": format_time(stockout.check_time),
        "evidence": {key: value for key, value in evidence.items() if key not in _TEST_FIELDS}
        | _build_loss_fields(stockout.expected_baskets, lost_utility),
        "outcome": "recovered" if is_recovered else "stayed_low",
    }


def _build_loss_fields(expected_baskets: float, lost_utility: float) -> dict[str, float]:
    return {
        "expected_baskets": round(expected_baskets, 1),
        "lost_utility": to_currency_units(round(lost_utility / _CENT) * _CENT),
    }


def _format_loss(context: AlertContext, lost_utility: float) -> str:
    """Return the clause on the loss, which is empty for an item that earns nothing."""
    if lost_utility < _CENT:
        return ""
    return f", about {format_currency(context, lost_utility)} in {context.measure} lost"


def _format_clock(context: AlertContext, time: int) -> str:
    return f"{context.calendar.to_datetime(time):%H:%M}"


def _truncate_to_second(time: int) -> int:
    return time - time % SECOND
