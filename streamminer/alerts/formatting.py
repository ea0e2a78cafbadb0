"""Format item names, amounts, dates and durations for alert text."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any

from streamminer.alerts.context import AlertContext
from streamminer.model.batch import DEFAULT_STREAM
from streamminer.model.money import SCALE
from streamminer.model.settings.time import DAY, HOUR, MINUTE, SECOND, Interval

_UNIT_LENGTHS = {"week": 7 * DAY, "day": DAY, "hour": HOUR, "minute": MINUTE, "second": SECOND}
_CURRENCY_SYMBOLS = {"GBP": "£", "EUR": "€", "USD": "$"}
# strftime depends on the machine's locale, and a replay must give the same text.
_WEEKDAYS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")
_MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")


def build_item_fields(context: AlertContext, codes: Sequence[int]) -> dict[str, Any]:
    """Return the `items` and `names` fields of an event."""
    pairs = sorted(
        (context.items[code], context.names[code] or context.items[code]) for code in codes
    )
    return {"items": [item for item, _ in pairs], "names": [name for _, name in pairs]}


def format_itemset(finding: dict[str, Any]) -> str:
    """Join the item names. A numeric name gets the prefix "item", unlike an amount."""
    names = [" ".join(name.split()) for name in finding["names"]]
    return " + ".join(f"item {name}" if name.isdigit() else name for name in names)


def format_itemset_list(findings: Sequence[dict[str, Any]]) -> str:
    """Format the first three `findings`, as "a, b and c" or "a, b, c and more"."""
    *leading, last = [*map(format_itemset, findings[:3]), *["more"] * (len(findings) > 3)]
    return f"{', '.join(leading)} and {last}" if leading else last


def prefix_stream_name(context: AlertContext, text: str) -> str:
    """Prefix `text` with the stream's name, unless it is the default stream."""
    text = "I" + text[1:] if text.startswith("item ") else text
    if context.stream == DEFAULT_STREAM:
        return text
    return f"{'Store ' if context.stream.isdigit() else ''}{context.stream}: {text}"


def format_unit_price(context: AlertContext, price: float) -> str:
    """Format `price`, in currency units, with its cents unless it has none."""
    return format_currency(context, price * SCALE, 2 if round(price, 2) % 1 else 0)


def format_currency(context: AlertContext, amount: float, min_decimal_places: int = 0) -> str:
    """Format `amount`, in ten-thousandths, with fewer decimal places for larger amounts."""
    units = abs(amount) / SCALE
    decimal_places = 0 if units >= 9.995 or not units else 2 if units >= 0.005 else 4
    digits = f"{units:,.{max(decimal_places, min_decimal_places)}f}"
    sign = "-" if amount < 0 else ""
    if context.currency in _CURRENCY_SYMBOLS:
        return sign + _CURRENCY_SYMBOLS[context.currency] + digits
    return f"{sign}{digits} {context.currency}".rstrip()


def format_mean_count(value: float) -> str:
    """Format a mean count, with a decimal place only below 2.

    >>> format_mean_count(0.5), format_mean_count(3.04), format_mean_count(1234.5)
    ('0.5', '3', '1,234')
    """
    return f"{value:,.0f}" if value >= 2 else f"{value:.1f}".removesuffix(".0")


def format_duration(interval: Interval, interval_count: int, tick_unit: str = "bin") -> str:
    """Format `interval_count` times `interval` in calendar units, or `tick_unit` for integer times.

    >>> format_duration(Interval("microsecond", 15 * MINUTE), 3)
    '45 minutes'
    >>> format_duration(Interval("month", 1), 1)
    'month'
    """
    count, unit = interval_count, tick_unit
    if interval.unit == "month":
        count, unit = interval_count * interval.length, "month"
    elif interval.unit == "microsecond":
        unit = next(unit for unit, size in _UNIT_LENGTHS.items() if interval.length % size == 0)
        count = interval_count * interval.length // _UNIT_LENGTHS[unit]
    return unit if count == 1 else f"{count} {unit}s"


def format_per_bin(context: AlertContext) -> str:
    """Return the rate phrase for one bin, such as "a day" or "every 15 minutes"."""
    duration = format_duration(context.calendar.bins.interval, 1)
    return (
        f"every {duration}"
        if duration[0].isdigit()
        else f"{'an' if duration == 'hour' else 'a'} {duration}"
    )


def format_recent_interval(context: AlertContext, count: int, *, use_periods: bool = False) -> str:
    """Describe the newest `count` bins or periods, as in "in the 3 days to Thu 20 Mar 2025"."""
    calendar = context.calendar
    interval = (calendar.periods if use_periods else calendar.bins).interval
    end = (context.horizon[-1] if use_periods else context.bins[-1]).end
    duration = format_duration(interval, count, "period" if use_periods else "bin")
    if calendar.has_integer_times:
        return f"in the {duration} to time {end - 1}"
    local_end = calendar.to_datetime(end)
    if interval.unit == "microsecond" and interval.length < DAY:
        time_format = "%H:%M:%S" if interval.length % MINUTE else "%H:%M"
        return f"in the {duration} to {local_end:{time_format}} on {_format_date(local_end)}"
    day = _format_date(local_end - timedelta(days=1))
    return f"on {day}" if duration == "day" else f"in the {duration} to {day}"


def format_on_date(context: AlertContext, time: int) -> str:
    """Return the date of `time`, as in "on Thu 20 Mar 2025"."""
    return (
        f"at time {time}"
        if context.calendar.has_integer_times
        else f"on {_format_date(context.calendar.to_datetime(time))}"
    )


def _format_date(local_time: datetime) -> str:
    weekday, month = _WEEKDAYS[local_time.weekday()], _MONTHS[local_time.month - 1]
    return f"{weekday} {local_time.day} {month} {local_time.year}"
