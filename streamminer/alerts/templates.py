"""The text of alerts, and of the reasons for raising none. Its readers are store managers."""

from typing import Any

from streamminer.alerts.change.evaluation import ChangeMeasurement, RejectionReason
from streamminer.alerts.change.resolution import AlertResolution
from streamminer.alerts.context import AlertContext
from streamminer.alerts.formatting import (
    format_currency,
    format_duration,
    format_itemset,
    format_itemset_list,
    format_mean_count,
    format_on_date,
    format_per_bin,
    format_recent_interval,
    format_unit_price,
    prefix_stream_name,
)
from streamminer.alerts.occasions import Explanation
from streamminer.model.money import SCALE

REJECTION_TEXTS: dict[RejectionReason, str] = {
    RejectionReason.INSUFFICIENT_HISTORY: "there are too few earlier bins to compare it with",
    RejectionReason.SEASONAL: "it has sold like this at the same time in earlier weeks",
    RejectionReason.NOT_SIGNIFICANT: (
        "chance could explain it (z = {z:.1f}, and {needed:.1f} is needed)"
    ),
    RejectionReason.SPIKE: "the rise was in one bin only, or is over already",
    RejectionReason.OUTLIER: "one large basket explains the change in money",
    RejectionReason.UTILITY_UNCHANGED: "its earnings did not move the same way",
    RejectionReason.EXPLAINED_BY_ITEMS: "it moved no more than its items did",
    RejectionReason.NOT_A_TREND: "it is not a trend under the [trend] settings",
    RejectionReason.TOO_SMALL: "the change is too small to be news in this stream",
    RejectionReason.STORE_MIX: "stores that opened, closed or sent no sales explain the change",
    RejectionReason.RATE_LIMITED: (
        "larger alerts filled the window (alerts.per_window); it is judged again in the next"
    ),
}
_FLAT_TRAFFIC_TOLERANCE = 0.1


# Item names can be singular or plural, so no verb or pronoun has to agree with one.
def render_trend_raised(
    context: AlertContext,
    change: ChangeMeasurement,
    finding: dict[str, Any],
    changed_companions: list[Any],
    other_companions: list[Any],
) -> str:
    """Return the text of a rising or falling alert.

    `changed_companions` changed in the same way; `other_companions` only share its baskets.
    """
    itemset_text = format_itemset(finding)
    per_bin = format_per_bin(context)
    measure = context.measure
    interval = format_recent_interval(context, change.recent_bin_count)
    usual_text = format_currency(context, change.usual_utility)
    current_text = format_currency(context, change.utility)
    traffic = _format_traffic(change.traffic_ratio)
    verb = "rose" if change.direction > 0 else "fell"
    usual_baskets = format_mean_count(change.usual_baskets)
    usual_phrase = "usually none" if usual_baskets == "0" else f"usually {usual_baskets}"
    baskets = f"{_format_baskets(change.baskets)} {per_bin} ({usual_phrase})"
    if change.cause == "margin":
        usual_mean = format_currency(context, change.usual_utility / change.usual_baskets)
        current_mean = format_currency(context, change.utility / change.baskets)
        text = (
            f"{itemset_text} {verb} from {usual_mean} to {current_mean} a basket in {measure} "
            f"{interval}. With {baskets}, that is {current_text} {per_bin} "
            f"instead of {usual_text}."
        )
    elif change.cause == "sold_out":
        rate = f" {per_bin}" * (change.recent_bin_count > 1)
        sold = f"only {_format_baskets(change.baskets)}{rate}" if change.baskets else "no sales"
        text = (
            f"{itemset_text} may have sold out: {sold} {interval}, {traffic}. The usual is "
            f"{_format_baskets(change.usual_baskets)} and {usual_text} in {measure} {per_bin}."
        )
    else:
        text = (
            f"{itemset_text} {verb} from {usual_text} to {current_text} {per_bin} in {measure} "
            f"{interval}, {traffic}. That is {baskets}."
        )
        if change.cause == "together":
            comparative = "more" if change.direction > 0 else "less"
            text += f" They are bought together {comparative} often than their own sales explain."
    if changed_companions:
        text += f" The same went for {format_itemset_list(changed_companions)}."
    elif change.cause != "margin":
        text += _format_companions(other_companions)
    return prefix_stream_name(context, text)


def render_explanation(context: AlertContext, explanation: Explanation, net_utility: int) -> str:
    """Return the sentences to append: the reason for the change, and its net utility so far."""
    promotion = _format_promotion(explanation.occasion)
    if explanation.is_urgent:
        return f" This is urgent, as it is during {promotion}."
    if explanation.explained_by is None:
        return ""
    reason = {
        "promotion": promotion,
        "promotion_end": f"the end of {promotion}",
        "price": "a price change",
        "holiday": explanation.occasion,
    }[explanation.explained_by]
    if explanation.price and explanation.usual_price:
        price, usual_price = (
            format_unit_price(context, price)
            for price in (explanation.price, explanation.usual_price)
        )
        reason += f": the price is {price} instead of {usual_price}"
    return f" The likely reason is {reason}.{_format_net_utility(context, net_utility)}"


def render_no_lift(
    context: AlertContext,
    finding: dict[str, Any],
    promotion_name: str,
    bin_count: int,
    basket_means: tuple[float, float],
    net_utility: int,
) -> str:
    """Return the text for a promotion with no effect. `basket_means` are observed and expected."""
    observed, expected = basket_means
    return prefix_stream_name(
        context,
        f"{format_itemset(finding)} sold no better during {_format_promotion(promotion_name)}: "
        f"{_format_baskets(observed)} {format_per_bin(context)} "
        f"{format_recent_interval(context, bin_count)}, where {format_mean_count(expected)} were "
        f"expected without it.{_format_net_utility(context, net_utility)}",
    )


def render_promotion_ended(context: AlertContext, data: dict[str, Any]) -> str:
    """Return the text that resolves the `no_lift` alert with `data`."""
    promotion = _format_promotion(data["evidence"]["occasion"])
    return prefix_stream_name(context, f"{format_itemset(data)}: {promotion} has ended.")


def render_earlier_change(context: AlertContext, direction: int, onset: int) -> str:
    """Return the sentence to append if the baseline is itself a recent change."""
    noun = "rise" if direction > 0 else "fall"
    return f" This follows a {noun} that began {format_on_date(context, onset)}."


def render_trend_resolved(
    context: AlertContext, resolution: AlertResolution, finding: dict[str, Any], *, is_margin: bool
) -> str:
    """Return the text that resolves a rising or falling alert."""
    per_bin = format_per_bin(context)
    interval = format_recent_interval(context, resolution.recent_bin_count)
    if is_margin and resolution.baskets and resolution.usual_baskets:
        current_mean = format_currency(context, resolution.utility / resolution.baskets)
        current_text = f"{current_mean} a basket in {context.measure}"
        usual_text = format_currency(context, resolution.usual_utility / resolution.usual_baskets)
    else:
        utility = format_currency(context, resolution.utility)
        usual_utility = format_currency(context, resolution.usual_utility)
        current_text = f"{_format_baskets(resolution.baskets)} and {utility} in {context.measure}"
        current_text = f"{current_text} {per_bin}" if resolution.baskets else "no sales"
        usual_text = f"{_format_baskets(resolution.usual_baskets)} and {usual_utility} {per_bin}"
    comparison = f", against {usual_text} before" if resolution.usual_baskets else ""
    suffix = " This now counts as usual." if "stayed" in resolution.outcome else ""
    outcome_text = (
        "dropped back" if resolution.outcome == "subsided" else resolution.outcome.replace("_", " ")
    )
    return prefix_stream_name(
        context,
        f"{format_itemset(finding)} {outcome_text}: {current_text} {interval}{comparison}.{suffix}",
    )


def render_earner(context: AlertContext, finding: dict[str, Any], lift: float | None) -> str:
    """Return the text of an on-shelf alert: for a combination if `lift` is given, else seasonal."""
    utility = format_currency(context, finding["utility"] * SCALE)
    text = (
        f"{format_itemset(finding)} made {utility} from {_format_baskets(finding['baskets'])} "
        f"{_format_horizon(context)}, {_format_percent(finding['share'])} of all "
        f"{context.measure} while on the shelf"
    )
    if lift is None:
        duration = format_duration(context.calendar.periods.interval, finding["periods"], "period")
        text += f", which was only {'' if duration[0].isdigit() else 'one '}{duration}."
    else:
        text += f". They are bought together {format_mean_count(lift)} times as often as by chance."
    return prefix_stream_name(context, text + _format_companions(finding["companions"]))


def render_loss_leader(
    context: AlertContext,
    leader: dict[str, Any],
    loss: int,
    gain: int,
    associated_items: list[dict[str, Any]],
) -> str:
    """Return the text for an item whose `loss` is less than the `gain` on `associated_items`."""
    return prefix_stream_name(
        context,
        f"{format_itemset(leader)} paid off as a loss leader {_format_horizon(context)}: a loss of "
        f"{format_currency(context, loss)} came with {format_currency(context, gain)} of extra "
        f"{context.measure} in the same baskets, on {format_itemset_list(associated_items)}.",
    )


def render_onshelf_resolved(context: AlertContext, finding: dict[str, Any], share: float) -> str:
    """Return the text that resolves an on-shelf alert."""
    current_text = (
        f"{_format_percent(share)} of all {context.measure} while on the shelf"
        if share
        else "no sales"
    )
    return prefix_stream_name(
        context,
        f"{format_itemset(finding)} left the best earners: {current_text} "
        f"{_format_horizon(context)}, against {_format_percent(finding['share'])} before.",
    )


def _format_promotion(name: str) -> str:
    return f'the promotion "{" ".join(name.split())}"' if name else "an offer"


def _format_net_utility(context: AlertContext, net_utility: int) -> str:
    amount = format_currency(context, abs(net_utility))
    comparative = "more" if net_utility >= 0 else "less"
    return f" Net so far: {amount} {comparative} {context.measure} than usual."


def _format_horizon(context: AlertContext) -> str:
    return format_recent_interval(context, len(context.horizon), use_periods=True)


def _format_companions(companions: list[dict[str, Any]]) -> str:
    return f" Often bought with {format_itemset_list(companions)}." if companions else ""


def _format_percent(share: float) -> str:
    return f"{share:.1%}" if abs(share) >= 0.01 else f"{share:.2%}"


def _format_baskets(mean: float) -> str:
    return f"{format_mean_count(mean)} basket{'' if format_mean_count(mean) == '1' else 's'}"


def _format_traffic(ratio: float) -> str:
    if abs(ratio - 1) < _FLAT_TRAFFIC_TOLERANCE:
        return "while traffic was flat"
    return f"while traffic was {'up' if ratio > 1 else 'down'} {abs(ratio - 1):.0%}"
