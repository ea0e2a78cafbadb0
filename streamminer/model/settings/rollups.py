"""The `[stores]` section and the `[[rollups]]` tables."""

from typing import Annotated, Literal

from msgspec import Meta

from streamminer.model import limits
from streamminer.model.settings.miners import Amount, Auto, Count
from streamminer.model.settings.section import NAME_PATTERN, SettingsSection
from streamminer.model.settings.time import parse_duration, parse_interval

CHAIN_NAME = "chain"
"""The rollup that `--chain` adds."""
GROUP_BY_STREAM = "stream"
"""The value of `group_by` that gives each store a stream of its own."""
OVERRIDDEN_KEYS = {
    "trend": ("bin", "window", "min_utility", "min_slope", "direction"),
    "onshelf": ("period", "horizon", "min_share"),
    "alerts": ("min_ratio", "min_change"),
}
"""By section, the settings that a rollup may override under the same key."""


class StoreSettings(SettingsSection, frozen=True):
    """The stores' names and attributes, and how long a rollup waits for a store."""

    file: str | None = None
    """A table with a row for each store: its code, its name, and any other columns."""
    columns: dict[Literal["store", "name"], str] = {}
    """The file's column names, if they are not inferred."""
    max_delay: str = "1h"
    """How long after its end a rollup's bin waits for a store whose own bin has not closed."""

    def __post_init__(self) -> None:
        parse_duration(self.max_delay, "stores.max_delay")


class RollupSettings(SettingsSection, frozen=True):
    """Streams that pool the sales of several stores. An unset key has the stores' value."""

    name: Annotated[str, Meta(pattern=NAME_PATTERN)]
    """The stream's name. With `group_by`, the streams are "NAME/GROUP"."""
    group_by: str | None = None
    """A column of `stores.file`, or "stream" for each store by itself. By default all stores."""
    item_level: str | None = None
    """A column of `catalogue.file`, whose values are mined in place of the items."""
    bin: str | None = None
    """As `trend.bin`. It must be a whole number of the stores' bins."""
    window: Annotated[int, Meta(ge=2, le=limits.MAX_WINDOW_BINS)] | None = None
    """As `trend.window`."""
    min_utility: Amount | Auto | None = None
    """As `trend.min_utility`."""
    min_slope: Amount | Auto | None = None
    """As `trend.min_slope`."""
    direction: Literal["rising", "falling", "both"] | None = None
    """As `trend.direction`."""
    period: str | None = None
    """As `onshelf.period`."""
    horizon: Count | None = None
    """As `onshelf.horizon`."""
    min_share: Amount | Auto | None = None
    """As `onshelf.min_share`."""
    min_ratio: Annotated[float, Meta(ge=1.05, le=100)] | None = None
    """As `alerts.min_ratio`."""
    min_change: Amount | None = None
    """As `alerts.min_change`."""

    def __post_init__(self) -> None:
        for key in ("bin", "period"):
            label, value = f"The {key} of the rollup {self.name}", getattr(self, key)
            if value is not None and parse_interval(value, label).unit == "tick":
                raise ValueError(f"{label} is {value!r}; give it a unit, such as {value}d")
        for key in ("group_by", "item_level"):
            if (value := getattr(self, key)) is not None and not value.strip():
                raise ValueError(f"The {key} of the rollup {self.name} is empty; name a column")

    def has_stream(self, stream: str) -> bool:
        """Return whether the name `stream` is reserved for this rollup."""
        return stream.startswith(f"{self.name}/") if self.group_by else stream == self.name
