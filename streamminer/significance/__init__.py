"""`findings.filter = "significant"`, and the choice of each miner's filter from the settings."""

from streamminer.mining.filters import (
    NO_ONSHELF_FILTER,
    NO_TREND_FILTER,
    ClosedOnshelfFilter,
    ClosedTrendFilter,
    OnshelfFilter,
    TrendFilter,
)
from streamminer.model.settings import Settings
from streamminer.significance.onshelf import SignificantOnshelfFilter
from streamminer.significance.trends import SignificantTrendFilter
from streamminer.windowing.calendar import StreamCalendar


def create_trend_filter(settings: Settings, calendar: StreamCalendar) -> TrendFilter:
    """Return the trend filter of a stream whose bins follow `calendar`."""
    if settings.trend_filter == "significant":
        return SignificantTrendFilter(settings, calendar)
    return ClosedTrendFilter() if settings.trend_filter == "closed" else NO_TREND_FILTER


def create_onshelf_filter(settings: Settings) -> OnshelfFilter:
    if settings.onshelf_filter == "significant":
        return SignificantOnshelfFilter(settings.findings)
    return ClosedOnshelfFilter() if settings.onshelf_filter == "closed" else NO_ONSHELF_FILTER
