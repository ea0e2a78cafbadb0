"""The `[alerts]` section."""

from typing import Annotated

from msgspec import Meta

from streamminer.model.settings.miners import Amount
from streamminer.model.settings.section import SettingsSection
from streamminer.model.settings.time import HOUR, MINUTE, parse_duration


class AlertSettings(SettingsSection, frozen=True):
    """The criteria for raising an alert."""

    enabled: bool = True
    """Whether to raise alerts."""
    chance: Annotated[float, Meta(ge=1e-9, le=0.5)] = 0.02
    """The significance level: the maximum probability of a false alert per window."""
    min_ratio: Annotated[float, Meta(ge=1.05, le=100)] = 1.5
    """The minimum change, as a factor up or down."""
    min_change: Amount = 0
    """The minimum absolute change, in utility per bin."""
    per_window: Annotated[int, Meta(ge=1, le=1000)] = 10
    """The maximum number of trend alerts per window. The smallest changes are deferred."""
    stockouts: bool = True
    """Whether to check for stock-outs during the day, where sales have a time of day."""
    stockout_interval: str = "5m"
    """The event time between two stock-out checks: whole minutes that divide an hour."""
    stockout_chance: Annotated[float, Meta(ge=1e-9, le=0.5)] = 0.02
    """The maximum probability of a false stock-out alert per stream and day."""
    stockout_min_loss: Amount = 0
    """The lost utility that a stock-out must reach before it raises an alert."""

    def __post_init__(self) -> None:
        self.get_stockout_interval_us()

    def get_stockout_interval_us(self) -> int:
        interval = parse_duration(self.stockout_interval, "alerts.stockout_interval")
        if not interval or interval % MINUTE or HOUR % interval:
            raise ValueError(
                f"alerts.stockout_interval is {self.stockout_interval!r}; "
                "write whole minutes that divide an hour, such as 5m, 15m or 1h"
            )
        return interval
