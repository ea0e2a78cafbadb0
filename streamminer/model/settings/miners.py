"""The `[trend]`, `[onshelf]`, `[findings]` and `[limits]` sections."""

from typing import Annotated, Literal

from msgspec import Meta

from streamminer.model import limits
from streamminer.model.settings.section import SettingsSection
from streamminer.model.settings.time import parse_interval

type Count = Annotated[int, Meta(ge=0, le=2**62)]
type Amount = Annotated[float, Meta(ge=0, le=1e14)]
type Auto = Literal["auto"]
type FilterSetting = Literal["auto", "none", "closed", "significant"]
type FilterName = Literal["none", "closed", "significant"]


class TrendSettings(SettingsSection, frozen=True):
    """LTHUI-Miner: itemsets whose utility rises or falls."""

    enabled: bool = True
    """Whether to mine trends."""
    bin: str | int = "1d"
    """The length of a bin: 15m, 1h, 1d, 1w or 1mo, or a number for integer times."""
    window: Annotated[int, Meta(ge=2, le=limits.MAX_WINDOW_BINS)] = 7
    """The number of bins over which a slope is computed."""
    min_utility: Amount | Auto = "auto"
    """The minimum utility of an itemset in a window."""
    min_slope: Amount | Auto = "auto"
    """The minimum absolute slope, in utility per bin."""
    direction: Literal["rising", "falling", "both"] = "both"
    """Which trends to report."""
    max_empty_bins: Count | None = None
    """The maximum number of a window's bins without the itemset. By default `window // 2`."""

    def __post_init__(self) -> None:
        parse_interval(self.bin, "trend.bin")

    @property
    def is_automatic(self) -> bool:
        """Whether `min_utility` and `min_slope` are both "auto"."""
        return self.min_utility == self.min_slope == "auto"

    @property
    def effective_max_empty_bins(self) -> int:
        """`max_empty_bins`, or its default."""
        return self.window // 2 if self.max_empty_bins is None else self.max_empty_bins


class OnshelfSettings(SettingsSection, frozen=True):
    """FOSHU: itemsets that earn most while on the shelf."""

    enabled: bool = True
    """Whether to mine on-shelf itemsets."""
    period: str | int | None = None
    """The length of a period. By default a week, or one bin if a week is not a multiple of it."""
    horizon: Count = 13
    """The number of closed periods over which a share is computed. Zero retains all."""
    min_share: Amount | Auto | None = None
    """An itemset's minimum share of the periods in which it was sold. By default "auto"."""
    min_utility: Amount | None = None
    """The minimum utility over the horizon. Without `min_share`, it replaces the share test."""

    def __post_init__(self) -> None:
        if self.period is not None:
            parse_interval(self.period, "onshelf.period")

    @property
    def effective_min_share(self) -> float | Auto | None:
        """`min_share` or its default. None if only `min_utility` is set."""
        return "auto" if self.min_share is None and self.min_utility is None else self.min_share


class FindingSettings(SettingsSection, frozen=True):
    """Which of the itemsets that reach the thresholds are reported."""

    filter: FilterSetting = "auto"
    """The filter. "auto" is "significant" for a miner with "auto" thresholds, and else "none"."""
    false_discovery_rate: Annotated[float, Meta(gt=0, le=0.5)] = 0.01
    """With "significant", the maximum expected fraction of new findings that are due to chance."""

    def resolve_filter(self, *, has_auto_thresholds: bool) -> FilterName:
        if self.filter != "auto":
            return self.filter
        return "significant" if has_auto_thresholds else "none"


class LimitSettings(SettingsSection, frozen=True):
    """Bounds on the search. Zero disables a limit."""

    max_size: Count = 4
    """The maximum number of items in an itemset."""
    min_baskets: Count = 3
    """The minimum number of baskets that contain an itemset, in a window or the horizon."""
    work: Count = 2_000_000_000
    """The budget for searching one window or horizon, in lines read and written."""
    findings: Count = 1_000
    """The maximum number of open findings per stream and miner."""
    threads: Annotated[int, Meta(ge=0, le=1024)] = 0
    """The maximum number of threads per search. Zero uses every core."""
    rollup_lines: Count = 100_000_000
    """The maximum number of lines in the retained bins of one stream of a rollup."""
