"""Format untrusted text, amounts, times and series as short strings. It imports quickly."""

import re
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from functools import lru_cache
from itertools import pairwise
from typing import Any

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
NAME_SEPARATOR = " + "
_DAY = timedelta(days=1)
_SPARKLINE_BARS = "▁▂▃▄▅▆▇█"


def escape_control_characters(text: object) -> str:
    r"""Return `text` as one line, with control and bidirectional characters escaped.

    >>> print(escape_control_characters("tea\x1b[2J\n"))
    tea\x1b[2J\n
    """
    if (line := str(text)).isprintable():
        return line
    return _CONTROL_CHARACTERS.sub(lambda match: ascii(match[0])[1:-1], line)


def escape_multiline(text: object) -> str:
    """Apply `escape_control_characters` to each line of `text`."""
    return "\n".join(map(escape_control_characters, str(text).split("\n")))


def format_amount(amount: float, *, signed: bool = False) -> str:
    """Format `amount`, in currency units, for display.

    >>> format_amount(1234.5), format_amount(3, signed=True), format_amount(0.0012)
    ('1,234.50', '+3.00', '0.0012')
    """
    number_format = ",.4f" if 0 < abs(amount) < 0.005 else ",.2f"
    return format(amount, f"+{number_format}" if signed else number_format)


def format_count(count: int, noun: str) -> str:
    """Return `count` followed by the singular or plural of `noun`.

    >>> format_count(1, "basket"), format_count(1200, "basket")
    ('1 basket', '1,200 baskets')
    """
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_sparkline(values: Sequence[float], width: int = 14) -> str:
    """Return bars based at zero or the lowest negative value, averaged down to `width` bars.

    >>> format_sparkline([0, 1, 2, 7])
    '▁▂▃█'
    """
    if len(values) > width:
        bounds = [len(values) * index // width for index in range(width + 1)]
        values = [sum(values[start:end]) / (end - start) for start, end in pairwise(bounds)]
    low, high = min([0, *values]), max([0, *values])
    scale = (len(_SPARKLINE_BARS) - 1) / ((high - low) or 1)
    return "".join([_SPARKLINE_BARS[round((value - low) * scale)] for value in values])


def format_item_names(finding: Mapping[str, Any]) -> str:
    """Join the item names of `finding`, with the identifier for an item that has no name."""
    items = finding["items"]
    names = finding.get("names") or items
    if not all(names):
        names = [name or item for item, name in zip(items, names, strict=True)]
    return escape_control_characters(NAME_SEPARATOR.join(names))


def format_end_time(end: str | int) -> str:
    """Format the exclusive `end` for display. Midnight is shown as the date of the preceding day.

    >>> format_end_time("2026-03-02T00:00:00+01:00"), format_end_time("2026-03-02T09:15:00")
    ('2026-03-01', '2026-03-02 09:15')
    >>> format_end_time(7)
    '6'
    """
    if isinstance(end, int):
        return str(end - 1)
    time = datetime.fromisoformat(end)
    return f"{time - _DAY:%Y-%m-%d}" if _is_midnight(time) else f"{time:%Y-%m-%d %H:%M}"


@lru_cache(maxsize=4096)
def format_interval(start: str | int, end: str | int) -> str:
    """Format the interval from `start` to the exclusive `end`, without repeating shared parts.

    >>> format_interval("2026-03-02T00:00:00", "2026-03-09T00:00:00"), format_interval(1, 10)
    ('2–8 Mar 2026', '1–9')
    >>> format_interval("2026-03-02T09:00:00", "2026-03-02T16:00:00")
    '2 Mar 2026 09:00–16:00'
    """
    if isinstance(start, int) or isinstance(end, int):
        return "–".join(dict.fromkeys([str(start), format_end_time(end)]))
    start_time, end_time = datetime.fromisoformat(start), datetime.fromisoformat(end)
    if not (_is_midnight(start_time) and _is_midnight(end_time)):
        day = "" if start_time.date() == end_time.date() else f"{end_time.day} {end_time:%b} "
        return f"{start_time.day} {start_time:%b %Y %H:%M}–{day}{end_time:%H:%M}"
    end_time -= _DAY
    start_words, end_words = (
        [str(day.day), f"{day:%b}", str(day.year)] for day in (start_time, end_time)
    )
    while start_words and start_words[-1] == end_words[len(start_words) - 1]:
        start_words.pop()
    return "–".join(" ".join(words) for words in (start_words, end_words) if words)


def _is_midnight(time: datetime) -> bool:
    return time.time() == datetime.min.time()
