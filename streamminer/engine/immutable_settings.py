"""The settings that a state fixes."""

from typing import Any

import msgspec

from streamminer.model.settings import Settings
from streamminer.windowing.calendar import resolve_intervals, uses_integer_times


def get_immutable_settings(settings: Settings) -> dict[str, Any]:
    """Return the settings that stored bins and findings depend on, which so cannot change."""
    time, trend, onshelf = settings.time, settings.trend, settings.onshelf
    has_integer_times = uses_integer_times(settings)
    bin_interval, period_interval = resolve_intervals(settings, has_integer_times=has_integer_times)
    # These set labels or parsing formats, which may differ between files.
    mutable_fields = {"name", "currency", "time_format", "decimal", "encoding", "sheet"}
    mutable_fields |= {"category"} if settings.catalogue.by == "item" else set()
    return {
        "time.zone": time.zone,
        "time.day_start": time.day_start.zfill(5)[:5],
        "time.closed_bins": time.closed_bins,
        "trend.enabled": trend.enabled,
        "trend.bin": str(bin_interval),
        "onshelf.enabled": onshelf.enabled,
        "onshelf.period": str(period_interval),
        "catalogue.by": settings.catalogue.by,
        **{
            f"fields.{name}": value
            for name, value in msgspec.to_builtins(settings.fields).items()
            if name not in mutable_fields and value is not None
        },
    }
