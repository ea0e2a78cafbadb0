"""The persistent state of the alerts. It has item identifiers, since codes change on a restart."""

from enum import IntEnum
from hashlib import blake2b
from typing import Any, NamedTuple

import msgspec

from streamminer.alerts.change.evaluation import RejectionReason
from streamminer.alerts.change.prefilter import ChangeCause
from streamminer.model.stored_names import use_stored_names

UNBOUNDED_START = -(2**63)
_FADING_FACTOR = 0.1


class Precedence(IntEnum):
    """An open alert must not hide a sell-out of its item, which has the highest precedence."""

    RISE_OR_MARGIN = 1
    EXPLAINED_DROP = 2
    UNEXPLAINED_DROP = 3


class SalesComparison(NamedTuple):
    """An itemset's sales in a bin, and the usual ones. Utilities are in ten-thousandths."""

    utility: float
    usual_utility: float
    baskets: float
    usual_baskets: float


class AlertProgress(msgspec.Struct, rename=use_stored_names("alert_progress")):
    """An alert's sales since its onset, against those before. Utilities are in ten-thousandths."""

    usual_basket_rates: list[float]
    usual_utility_rates: list[float]
    """Both are by weekday, and per bin or, for bins under a day, per basket of the stream."""
    utility_series: list[int]
    """The utility in each of the latest bins, including those before the onset."""
    recent: list[SalesComparison] = []
    """The last window's bins since the onset."""
    net_utility: float = 0.0
    end: str | int | None = None
    """The end of the newest bin, as events show it."""


class ContinuingLoss(msgspec.Struct, rename=use_stored_names("continuing_loss")):
    """A fall whose alert has resolved as `stayed_low`, and which has not reverted since."""

    data: dict[str, Any]
    progress: AlertProgress
    initial_change: float
    expires_at_window: int
    """It is dropped when `AlertState.window_count` reaches this."""


class OpenTrendAlert(msgspec.Struct, rename=use_stored_names("trend_alert")):
    """An open rising or falling alert."""

    data: dict[str, Any]
    monitored_items: list[str]
    """The itemset whose sales decide the outcome."""
    grouped_items: list[str]
    """The items that it covers, which raise no alert of their own while it is open."""
    cause: ChangeCause
    direction: int
    onset: int
    """The start of the first changed bin."""
    exposure_kind: int
    initial_change: float
    """See `resolution.compute_initial_change`."""
    resolution_bin_count: int
    """See `resolution.compute_resolution_bin_count`."""
    baseline_start: int = UNBOUNDED_START
    age_in_windows: int = 0
    irregular_starts: list[int] = []
    """The bins that an offer or a holiday keeps out of its baseline."""
    progress: AlertProgress | None = None

    @property
    def is_explained(self) -> bool:
        return bool(self.data["evidence"].get("explained_by"))

    @property
    def is_volume_drop(self) -> bool:
        return self.direction < 0 and self.cause != "margin"


class OpenOnshelfAlert(msgspec.Struct, rename=use_stored_names("onshelf_alert")):
    """An open on-shelf alert."""

    data: dict[str, Any]
    grouped_items: list[str]
    absent_period_count: int = 0
    """The number of consecutive closings at which it was not a finding."""


class OpenPromotionAlert(msgspec.Struct, rename=use_stored_names("promotion_alert")):
    """An open alert about a listed promotion with no effect."""

    data: dict[str, Any]
    last_day: int
    """The promotion's last business day."""


class OpenStockout(msgspec.Struct, rename=use_stored_names("stockout_alert")):
    """An open same-day stock-out alert."""

    data: dict[str, Any]
    basket_utility: float
    demand_ratio: float = 1.0
    """See `stockout.offers.OfferCorrection`."""


class EndedStockout(msgspec.Struct, rename=use_stored_names("stockout_end")):
    """A resolved same-day stock-out, whose loss the daily alerts do not report again."""

    item: str
    end: int
    lost_baskets: float


class ItemCooldown(msgspec.Struct, omit_defaults=True, rename=use_stored_names("item_cooldown")):
    """The state of an item whose alert was resolved."""

    resolved_at: int
    """The start of the bin that resolved it."""
    cooldown_until: int = 0
    """The item raises no trend alert until `AlertState.window_count` reaches this."""
    is_volume_drop: bool = False
    is_explained: bool = False
    baseline_start: int = UNBOUNDED_START
    """After a level shift, the onset of the shift."""
    level_shift_start: int = UNBOUNDED_START
    """The baseline start for a further change in `direction`: when the new level was reached."""
    direction: int = 0


class AlertState(msgspec.Struct, rename=use_stored_names("alert_state")):
    """One stream's open alerts, cooldowns and moving averages."""

    window_count: int = 0
    period_count: int = 0
    dispersion: float = 1.0
    """The overdispersion of the median item's basket counts."""
    min_effect_size: float = 0.0
    """The adaptive threshold on `ChangeMeasurement.effect_size`."""
    trend_alerts: list[OpenTrendAlert] = []
    onshelf_alerts: list[OpenOnshelfAlert] = []
    promotion_alerts: list[OpenPromotionAlert] = []
    cooldowns: dict[str, ItemCooldown] = {}
    rejected_candidates: list[tuple[list[str], RejectionReason, float, float]] = []
    """For the newest window: `(items, rejection reason, z, critical z)`."""
    is_newest_bin_incomplete: bool = False
    examined_until: int | None = None
    """Bins that start before this time have been examined or skipped."""
    stockout_alerts: dict[int, OpenStockout] = {}
    """By item hash."""
    ended_stockouts: list[EndedStockout] = []
    continuing_losses: list[ContinuingLoss] = []

    def get_grouped_items(self) -> set[str]:
        """Return the items of the open trend alerts."""
        return {item for alert in self.trend_alerts for item in alert.grouped_items}

    def get_tracked_items(self) -> set[str]:
        """Return the items of the open trend alerts and of the continuing losses."""
        loss_items = (item for loss in self.continuing_losses for item in loss.data["items"])
        return self.get_grouped_items().union(loss_items)

    def get_suppressed_items(self) -> dict[str, Precedence]:
        """Map each item with an open alert or a cooldown to that alert's precedence.

        Such an item raises only an alert of higher precedence.
        """
        suppressed = {
            item: get_precedence(cooldown.is_volume_drop, cooldown.is_explained)
            for item, cooldown in self.cooldowns.items()
            if cooldown.cooldown_until > self.window_count
        }
        for precedence, items in sorted(
            (get_precedence(alert.is_volume_drop, alert.is_explained), alert.grouped_items)
            for alert in self.trend_alerts
        ):
            suppressed |= dict.fromkeys(items, precedence)
        return suppressed


def get_precedence(is_volume_drop: bool, is_explained: bool) -> Precedence:
    if not is_volume_drop:
        return Precedence.RISE_OR_MARGIN
    return Precedence.EXPLAINED_DROP if is_explained else Precedence.UNEXPLAINED_DROP


def compute_alert_key(stream: str, kind: str, items: list[str], raised_at: int) -> str:
    """Return the deterministic `key` that an alert's raised and resolved events share."""
    return blake2b(msgspec.json.encode((stream, kind, items, raised_at)), digest_size=8).hexdigest()


def update_moving_average(mean: float, value: float, count: int) -> float:
    """Return the exponentially weighted `mean` after its `count`th `value`.

    The first `1 / _FADING_FACTOR` values have equal weights. The estimator is rebuilt from `mean`
    on each call, so a restart does not change it.
    """
    from river.stats import EWMean

    average = EWMean(max(_FADING_FACTOR, 1 / count))
    average.update(mean)
    average.update(value)
    return float(average.get())
