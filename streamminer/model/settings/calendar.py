"""The `[calendar]` section."""

from streamminer.model.settings.section import SettingsSection


class CalendarSettings(SettingsSection, frozen=True):
    """The promotions and holidays that explain a change in sales."""

    file: str | None = None
    """A table of promotions: an item or a category, start, end, and optionally streams and name."""
    country: str | None = None
    """Whose public holidays apply: an ISO 3166 code such as "GB", or with a region "DE-BY"."""
