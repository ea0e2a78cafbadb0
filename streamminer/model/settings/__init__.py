"""The settings: one struct per section. `load.load_settings` builds them from the user's input."""

from typing import Annotated

from msgspec import Meta
from msgspec.structs import replace

from streamminer.model.settings.alerts import AlertSettings
from streamminer.model.settings.calendar import CalendarSettings
from streamminer.model.settings.input import CatalogueSettings, FieldSettings
from streamminer.model.settings.miners import (
    FilterName,
    FindingSettings,
    LimitSettings,
    OnshelfSettings,
    TrendSettings,
)
from streamminer.model.settings.rollups import OVERRIDDEN_KEYS, RollupSettings, StoreSettings
from streamminer.model.settings.section import NAME_PATTERN, SettingsSection
from streamminer.model.settings.service import ServiceSettings
from streamminer.model.settings.source import SourceSettings
from streamminer.model.settings.subscribers import Subscriber
from streamminer.model.settings.time import TimeSettings
from streamminer.model.settings.web import WebSettings


class Settings(SettingsSection, frozen=True):
    """The root of the settings file."""

    name: Annotated[str, Meta(pattern=NAME_PATTERN)] = "streamminer"
    """Identifies the state, the consumer group and the source of the events."""
    source: SourceSettings = SourceSettings()
    fields: FieldSettings = FieldSettings()
    catalogue: CatalogueSettings = CatalogueSettings()
    calendar: CalendarSettings = CalendarSettings()
    stores: StoreSettings = StoreSettings()
    time: TimeSettings = TimeSettings()
    trend: TrendSettings = TrendSettings()
    onshelf: OnshelfSettings = OnshelfSettings()
    findings: FindingSettings = FindingSettings()
    limits: LimitSettings = LimitSettings()
    alerts: AlertSettings = AlertSettings()
    service: ServiceSettings = ServiceSettings()
    web: WebSettings = WebSettings()
    subscribers: list[Subscriber] = []
    rollups: list[RollupSettings] = []

    def __post_init__(self) -> None:
        names = [rollup.name for rollup in self.rollups]
        if repeated := [name for name in names if names.count(name) > 1]:
            raise ValueError(f"Two rollups are named {repeated[0]}. Give each its own name")

    def find_rollup(self, stream: str) -> RollupSettings | None:
        """Return the rollup for which the name `stream` is reserved."""
        return next((rollup for rollup in self.rollups if rollup.has_stream(stream)), None)

    def apply_rollup(self, rollup: RollupSettings) -> Settings:
        """Return the settings for the streams of `rollup`. Their zone comes from their members."""
        sections = {
            section: replace(
                getattr(self, section),
                **{key: value for key in keys if (value := getattr(rollup, key)) is not None},
            )
            for section, keys in OVERRIDDEN_KEYS.items()
        }
        return replace(self, time=replace(self.time, zone=None, zones={}), rollups=[], **sections)

    def get_stream_settings(self, stream: str) -> Settings:
        """Return the settings with which `stream`, a store or a rollup, is mined."""
        rollup = self.find_rollup(stream)
        return self.apply_rollup(rollup) if rollup else self

    @property
    def trend_filter(self) -> FilterName:
        """What `findings.filter` means for trends."""
        return self.findings.resolve_filter(has_auto_thresholds=self.trend.is_automatic)

    @property
    def onshelf_filter(self) -> FilterName:
        """What `findings.filter` means for on-shelf itemsets."""
        is_automatic = self.onshelf.min_share in (None, "auto") and self.onshelf.min_utility is None
        return self.findings.resolve_filter(has_auto_thresholds=is_automatic)
