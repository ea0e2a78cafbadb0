"""The `[time]` section, and parsers of durations and intervals. Times are in microseconds."""

import re
from typing import Literal, NamedTuple
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from streamminer.model.settings.section import SettingsSection

SECOND = 1_000_000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR
_MICROSECONDS_BY_UNIT = {"s": SECOND, "m": MINUTE, "h": HOUR, "d": DAY, "w": 7 * DAY}


class Interval(NamedTuple):
    """The length of a bin or a period."""

    unit: Literal["tick", "microsecond", "month"]
    length: int

    def __str__(self) -> str:
        if self.unit != "microsecond":
            return f"{self.length}{'mo' if self.unit == 'month' else ''}"
        unit = next(unit for unit in "wdhms" if self.length % _MICROSECONDS_BY_UNIT[unit] == 0)
        return f"{self.length // _MICROSECONDS_BY_UNIT[unit]}{unit}"

    def is_divisor_of(self, other: Interval) -> bool:
        """Return whether `other` is always a multiple of this interval."""
        if (self.unit, other.unit) == ("microsecond", "month"):
            return self.length <= DAY
        return self.unit == other.unit and other.length % self.length == 0


def parse_duration(text: str, key: str) -> int:
    """Return `text`, such as "15m", in microseconds. An error names the setting `key`.

    >>> parse_duration("2s", "time.idle")
    2000000
    """
    match = re.fullmatch(r"(\d{1,6}(?:\.\d+)?) ?([smhdw])|0", text.strip().lower())
    if not match:
        raise ValueError(
            f"{key} is {text!r}; write a number and a unit, such as 30s, 15m, 2h or 1d"
        )
    return round(float(match[1]) * _MICROSECONDS_BY_UNIT[match[2]]) if match[1] else 0


def parse_interval(value: str | int, key: str) -> Interval:
    """Parse a `value` such as "1d", "1mo" or 3. An error names the setting `key`."""
    match = re.fullmatch(
        r"([1-9]\d{0,15})|([1-9]\d{0,2}) ?(mo|[smhdw])", str(value).strip().lower()
    )
    if not match:
        raise ValueError(
            f"{key} is {value!r}; write 15m, 1h, 1d, 1w or 1mo, or a number for integer times"
        )
    if match[1]:
        return Interval("tick", int(match[1]))
    if match[3] == "mo":
        return Interval("month", int(match[2]))
    length = int(match[2]) * _MICROSECONDS_BY_UNIT[match[3]]
    if DAY % length and length % DAY:
        raise ValueError(f"{key} is {value!r}; it must divide a day, or be whole days")
    return Interval("microsecond", length)


class TimeSettings(SettingsSection, frozen=True):
    """The business calendar and the watermark's timeouts."""

    zone: str | None = None
    """The IANA time zone, such as Europe/London. If unset, times are binned as written."""
    zones: dict[str, str] = {}
    """Time zones by stream, which override `zone`."""
    day_start: str = "00:00"
    """The start of the business day."""
    lateness: str = "15m"
    """Allowed lateness: how long after its end a bin stays open."""
    idle: str = "30s"
    """The idle timeout: how long a due bin waits for an idle partition, and how long a stream is
    idle before wall time advances its watermark."""
    closed_bins: Literal["skip", "keep"] = "skip"
    """Whether a bin with no sales is skipped, or counts as zeros."""

    def __post_init__(self) -> None:
        parse_duration(self.lateness, "time.lateness")
        parse_duration(self.idle, "time.idle")
        self.get_day_offset_us()
        stream_zones = {f"time.zones.{stream}": zone for stream, zone in self.zones.items()}
        for key, zone in ({"time.zone": self.zone} | stream_zones).items():
            try:
                if zone is not None:
                    ZoneInfo(zone)
            except ZoneInfoNotFoundError, ValueError, OSError:
                raise ValueError(
                    f"{key} is {zone!r}, which is not a time zone; "
                    "use an IANA name such as Europe/London"
                ) from None

    def get_day_offset_us(self) -> int:
        """Return the microseconds from midnight to `day_start`."""
        match = re.fullmatch(r"([01]?\d|2[0-3]):([0-5]\d)(?::00)?", self.day_start)
        if not match:
            raise ValueError(f"time.day_start is {self.day_start!r}; write a time such as 04:00")
        return int(match[1]) * HOUR + int(match[2]) * MINUTE
