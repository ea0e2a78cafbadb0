"""Parsing of one date or timestamp, in any common locale format."""

import re
from datetime import date, datetime
from functools import lru_cache
from typing import NamedTuple

from streamminer.model.batch import DATE, LOCAL, UTC
from streamminer.model.settings.time import DAY, HOUR, MINUTE, SECOND
from streamminer_connectors.tables.column_names import fold_text

_EPOCH_ORDINAL = date(1970, 1, 1).toordinal()
VALID_YEARS = range(1900, 2200)
_MONTH_PATTERNS = [
    re.compile(pattern)
    for pattern in (
        r"jan\w*|ene(ro)?|gen(naio)?|sty\w*|tammi\w*",
        r"fe[bv]\w*|lut\w*|helmi\w*",
        r"mar(ch|z|zo|zec|ca|co|s|ts)?|mrz|mrt|maart|maerz|maalis\w*",
        r"a[pvb]r\w*|kwi\w*|huhti\w*",
        r"ma[yij][oa]?|mag(gio)?|mei|touko\w*",
        r"jun\w*|juin|giu(gno)?|cze\w*|kesa\w*",
        r"jul\w*|juil\w*|lug(lio)?|lip\w*|heina\w*",
        r"aug\w*|aout?|ago(sto)?|sie\w*|elo\w*",
        r"sep\w*|set\w*|wrz\w*|syys\w*",
        r"o[ckut]t\w*|paz\w*|loka\w*",
        r"nov\w*|lis\w*|marras\w*",
        r"de[czs]\w*|dic\w*|gru\w*|joulu\w*",
    )
]
# Only abbreviations that have the same offset everywhere.
_OFFSET_HOURS_BY_ZONE = {
    "gmt": 0,
    "wet": 0,
    "west": 1,
    "cet": 1,
    "cest": 2,
    "mez": 1,
    "mesz": 2,
    "eet": 2,
}
_OFFSET_HOURS_BY_ZONE |= {
    "eest": 3,
    "est": -5,
    "edt": -4,
    "mst": -7,
    "mdt": -6,
    "pst": -8,
    "pdt": -7,
}
_TIME_OF_DAY = re.compile(
    r"""(?:(?<=[\st,_-])|^)(?P<hour>\d\d?)
    (?:(?:[:h]|(?<=[\st]\d)\.|(?<=[\st]\d\d)\.)(?P<minute>\d\d)
       (?:[:.](?P<second>\d\d)(?:[.,](?P<part>\d{1,9}))?)?(?![.,]?\d)|(?=\ ?[ap]\.?m\b))
    (?:\ ?(?P<half>[ap])\.?\ ?m\b\.?)?
    (?:\ ?(?P<zone>(?:utc|gmt)?\ ?[+-]\d\d?(?::?\d\d)?|z\b|utc\b|[a-z]{1,3}[tz]\b))?
    (?:\[[\w/+-]+\])?""",
    re.VERBOSE,
)
_COMPACT_TIMESTAMP = re.compile(r"(\d{4})(\d\d)(\d\d)(?:[t _-]?(\d\d)(\d\d)(\d\d)?(z|[+-]\d{4})?)?")
_FILLER_WORDS = re.compile(
    r"(?<=\d)(?:st|nd|rd|th|er)\b|\b(?:de|del|of|at|um|om|a|as|uhr|kl|klo|r)\b"
)

_CJK_TIME_OF_DAY = re.compile(
    r"""(?:(?P<am>上午|午前|오전)|(?P<pm>下午|午後|오후))?\ ?
    (?<![\d:+-])(?P<hour>\d\d?)[:時时点시]\ ?
    (?P<minute>\d\d?)(?:[:分분]\ ?(?P<second>\d\d?)[秒초]?|[分분])?$""",
    re.VERBOSE,
)


def _format_cjk_time(match: re.Match[str]) -> str:
    """Return a Chinese, Japanese or Korean time of day in the form that `_TIME_OF_DAY` matches."""
    suffix = " am" if match["am"] else " pm" if match["pm"] else ""
    return f" {match['hour']}:{match['minute']:0>2}:{match['second'] or '':0>2}{suffix}"


class ParsedTimestamp(NamedTuple):
    """A timestamp whose order of day, month and year may be ambiguous."""

    days_by_order: dict[str, int]
    """Days since 1970 for each order ("dmy", "mdy", "ymd") that gives a valid date.
    The only key is "" if the text is unambiguous.
    """
    time_of_day_us: int
    zone: int
    """As `Batch.zone`."""

    def get_time(self, order: str | None) -> int | None:
        """Return `Batch.time` under `order`. With no `order`, an ambiguous date gives None."""
        days = self.days_by_order.get("", self.days_by_order.get(order or ""))
        if days is None and order is None:
            candidates = {
                day
                for candidate_order, day in self.days_by_order.items()
                if candidate_order[0] != "y"
            }
            days = candidates.pop() if len(candidates) == 1 else None
        return None if days is None else days * DAY + self.time_of_day_us


@lru_cache(maxsize=1 << 14)
def parse_timestamp(text: str) -> ParsedTimestamp | None:
    """Parse a date with an optional time of day and offset. Return None if `text` is not one.

    Examples
    --------
    >>> parse_timestamp("2 janv. 1970 à 00h01")
    ParsedTimestamp(days_by_order={'': 1}, time_of_day_us=60000000, zone=1000000)
    >>> parse_timestamp("1/2/1970").days_by_order
    {'dmy': 31, 'mdy': 1}
    """
    if len(text) > 80:
        return None
    if max(text, default="") >= "\u4e00":
        text = _CJK_TIME_OF_DAY.sub(_format_cjk_time, text)
    text = " ".join(fold_text(text).removeprefix("'").split())
    if compact := _COMPACT_TIMESTAMP.fullmatch(text):
        year, month, day, hour, minute, second, zone = compact.groups("")
        text = f"{year}-{month}-{day}" + (f" {hour}:{minute}:{second or '00'}{zone}" * bool(hour))
    time_of_day_us, zone_kind = 0, DATE
    if match := _TIME_OF_DAY.search(text):
        parsed_time = _parse_time_of_day(match)
        if parsed_time is None:
            return None
        time_of_day_us, zone_kind = parsed_time
        text = f"{text[: match.start()].removesuffix('t')} {text[match.end() :]}"
    days = _parse_date(_FILLER_WORDS.sub(" ", text))
    return ParsedTimestamp(days, time_of_day_us, zone_kind) if days else None


def _parse_time_of_day(match: re.Match[str]) -> tuple[int, int] | None:
    hour, minute, second = (int(match[part] or 0) for part in ("hour", "minute", "second"))
    if match["half"] and hour <= 12:
        hour = hour % 12 + 12 * (match["half"] == "p")
    if hour > 23 or minute > 59 or second > 59:
        return None
    time_of_day_us = hour * HOUR + minute * MINUTE + second * SECOND
    time_of_day_us += int((match["part"] or "").ljust(6, "0")[:6])
    zone = match["zone"] or ""
    if offset := re.search(r"([+-])(\d\d?):?(\d\d)?$", zone):
        hours, minutes = int(offset[2]), int(offset[3] or 0)
        seconds = (hours * 3600 + minutes * 60) * (-1 if offset[1] == "-" else 1)
        return (time_of_day_us, seconds) if hours <= 18 and minutes < 60 else None
    if zone in _OFFSET_HOURS_BY_ZONE:
        return time_of_day_us, _OFFSET_HOURS_BY_ZONE[zone] * 3600
    return time_of_day_us, UTC if zone in ("z", "utc") else LOCAL


def _parse_date(text: str) -> dict[str, int]:
    if re.search(r"[^\w\s,./-]|[a-z]{13}", text):
        return {}
    numbers = re.findall(r"[0-9]+", text)
    words = re.findall(r"[a-z]+", text)
    if len(numbers) == 2 and 1 <= len(words) <= 3:  # The other words name the weekday.
        months = [
            index + 1
            for word in words
            for index, pattern in enumerate(_MONTH_PATTERNS)
            if pattern.fullmatch(word)
        ]
        day, year = reversed(numbers) if len(numbers[0]) == 4 else numbers
        return _compute_valid_days({"": (year, str(months[-1]), day)}) if months else {}
    if len(numbers) != 3 or re.search(r"\d.*[a-z].*\d", text):
        return {}
    first, second, third = numbers
    if len(first) == 4:
        return _compute_valid_days({"": (first, second, third)})
    orders = {"dmy": (third, second, first), "mdy": (third, first, second)}
    if len(first + second + third) == 6 and len(third) == 2:
        orders["ymd"] = (first, second, third)
    return _compute_valid_days(orders)


def _compute_valid_days(orders: dict[str, tuple[str, str, str]]) -> dict[str, int]:
    days = {}
    for order, (year, month, day) in orders.items():
        full_year = int(year) + (0 if len(year) != 2 else 1900 if year >= "69" else 2000)
        try:
            if full_year in VALID_YEARS:
                days[order] = date(full_year, int(month), int(day)).toordinal() - _EPOCH_ORDINAL
        except ValueError, OverflowError:
            continue
    return days


@lru_cache(maxsize=1 << 14)
def parse_formatted_timestamp(text: str, time_format: str) -> ParsedTimestamp | None:
    """Parse `text` with the strftime format `time_format`. Return None if it does not match."""
    try:
        parsed = datetime.strptime(text, time_format)
    except ValueError, re.error:
        return None
    time_of_day_us = (
        parsed.hour * HOUR + parsed.minute * MINUTE + parsed.second * SECOND + parsed.microsecond
    )
    zone = LOCAL if re.search("%[HIXc]", time_format) else DATE
    if (offset := parsed.utcoffset()) is not None:
        zone = UTC if text[-1] in "zZ" else int(offset.total_seconds())
    return (
        ParsedTimestamp({"": parsed.toordinal() - _EPOCH_ORDINAL}, time_of_day_us, zone)
        if parsed.year in VALID_YEARS
        else None
    )
