"""Remarks on mining results: which sales were excluded, and why a result is empty."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime, time

import numpy as np

from streamminer.engine.finding_set import FindingSet
from streamminer.model.batch import TICK, UNTIMED
from streamminer.model.errors import StreamminerError
from streamminer.model.option_message import OptionMessage, OptionReference, get_python_text
from streamminer.model.read_result import ReadResult
from streamminer.model.settings import Settings
from streamminer.model.settings.miners import FilterName
from streamminer.model.settings.time import DAY
from streamminer.output.text import escape_control_characters, format_count
from streamminer.windowing.calendar import StreamCalendar
lazy from streamminer.alerts.change.prefilter import MIN_CHANGE_BASKETS

_FLUSH = OptionReference("flush", True)
_NO_FILTER = OptionReference("filter", "none")
_MINE_TRENDS = OptionMessage.from_texts("`streamminer mine trends`", "`mine_trends`")
_MINE_ONSHELF = OptionMessage.from_texts("`mine onshelf`", "`mine_onshelf`")


@contextmanager
def translate_error_options() -> Iterator[None]:
    """Re-raise a `StreamminerError` with keyword arguments in place of command-line flags."""
    try:
        yield
    except StreamminerError as error:
        error.args = tuple(map(get_python_text, error.args))
        raise


def describe_open_bin(
    read_results: Sequence[ReadResult],
    get_calendar: Callable[[str], StreamCalendar | None],
    wall_time_us: int,
) -> list[str]:
    """Return a remark that names the bin of the latest sale, unless that bin is complete.

    Sales more than a day after `wall_time_us` are misdated, and are ignored.
    """
    latest_sales = []
    for batch in (result.batch for result in read_results):
        is_sale = (np.diff(batch.offsets) > 0) & (batch.zone != UNTIMED)
        is_plausible = (batch.zone == TICK) | (batch.time <= wall_time_us + DAY)
        entries = np.flatnonzero(is_sale & is_plausible)
        if not len(entries):
            continue
        latest_entry = entries[[batch.time[entries].argmax()]]
        stream = batch.streams[batch.stream[latest_entry[0]]]
        if calendar := get_calendar(stream):
            sale_time = batch.time[latest_entry]
            if not calendar.has_integer_times:
                sale_time = calendar.resolve_times(sale_time, batch.zone[latest_entry])
            latest_sales.append((sale_time.item(), stream, calendar))
    if not latest_sales:
        return []
    latest_time, stream, calendar = max(latest_sales, key=lambda sale: sale[0])
    bin_start, bin_end = calendar.bins.get_bounds(latest_time)
    if bin_end <= latest_time + calendar.has_integer_times:
        return []
    start_text, noun = str(calendar.format_time(bin_start)), "bin"
    if not calendar.has_integer_times:
        start = datetime.fromisoformat(start_text)
        start_text = f"{start:%Y-%m-%d}" + f" {start:%H:%M}" * (start.time() != time())
        noun = "day" if str(calendar.bin_interval) == "1d" else noun
    start_text = start_text if noun == "day" else f"from {start_text}"
    subject = f"The last {noun} ({start_text})"
    if len({name for result in read_results for name in result.batch.streams}) > 1:
        subject = f"Each stream's last {noun} ({start_text} in {escape_control_characters(stream)})"
    template = t"{subject} is left out, as it may not be whole. To count it, add {_FLUSH}."
    return [OptionMessage.from_template(template)]


def describe_sparse_periods(finding_sets: Sequence[FindingSet], settings: Settings) -> list[str]:
    """Return a remark if integer times were used as periods, and most periods have one basket."""
    bins = [
        closed_bin
        for finding_set in finding_sets
        if finding_set.bin_snapshot and finding_set.calendar.has_integer_times
        for closed_bin in finding_set.bin_snapshot.bins
    ]
    basket_count = sum(closed_bin.basket_count for closed_bin in bins)
    if settings.onshelf.period is not None or len(bins) < max(4, 0.75 * basket_count):
        return []
    template = (
        t"Each time was taken as a period, which makes {len(bins):,} periods of {basket_count:,} "
        t"baskets, so the shares are unreliable. If they are timestamps, set the period length, "
        t"as in {OptionReference('period', 1000)}."
    )
    return [OptionMessage.from_template(template)]


def describe_filter(filter_name: FilterName) -> str:
    """Return a remark that names the filter, and the option that turns it off."""
    return OptionMessage.from_template(
        t"Only {filter_name} findings are shown. To see everything, add {_NO_FILTER}."
    )


def explain_empty_results(
    kind: str, settings: Settings, bin_count: int, filter_name: FilterName
) -> str:
    """Return the likeliest reason. `bin_count` is the maximum over the streams' closed bins."""
    trend, share = settings.trend, settings.onshelf.effective_min_share
    if kind != "onshelf" and bin_count < trend.window:
        template = (
            t"The sales fill {format_count(bin_count, 'whole bin')} of {trend.bin}, and a window "
            t"needs {trend.window}. {_suggest_smaller_window(bin_count, trend.window)}"
        )
    elif kind == "alerts" and bin_count < 2 * trend.window:
        template = (
            t"Alerts compare a window with earlier ones, and {format_count(bin_count, 'bin')} of "
            t"{trend.bin} are few for that. Give a longer export, or see {_MINE_TRENDS}."
        )
    elif kind == "alerts":
        template = (
            t"Nothing moved by more than traffic, weekdays and chance explain. "
            t"{_MINE_TRENDS} with {_NO_FILTER} shows all that rose or fell."
        )
    elif kind == "onshelf" and isinstance(share, int | float) and share >= 1:
        option = OptionReference("min_share", f"{share:g}%")
        template = t"A share of {share:g} is {share:.0%}. For {share:g}%, write {option}"
    elif filter_name == "significant":
        if kind == "onshelf":
            template = t"No itemset earns enough in {MIN_CHANGE_BASKETS} baskets or more."
        elif bin_count < 2 * trend.window:
            template = (
                t"A trend is tested against earlier weeks, and {format_count(bin_count, 'bin')} of "
                t"{trend.bin} are few for that."
            )
        else:
            template = t"Nothing moved by more than traffic, weekdays and chance explain."
        template += t" To see everything, add {_NO_FILTER}."
    else:
        template = t"Try a lower threshold"
        if kind == "trends":
            min_utility, min_slope = OptionReference("min_utility"), OptionReference("min_slope")
            template = t"Try a lower {min_utility} and {min_slope}"
        if settings.limits.min_baskets > 1:
            template += t", or {OptionReference('min_baskets')} below {settings.limits.min_baskets}"
        template += t". With {OptionReference('top', 10)} you get the best, at any threshold."
    return OptionMessage.from_template(template)


def _suggest_smaller_window(bin_count: int, window_size: int) -> OptionMessage:
    flush_hint = t", or {_FLUSH} to count the last bin too" if bin_count + 1 == window_size else t""
    if bin_count >= 3:
        template = t"Try {OptionReference('window', bin_count)}" + flush_hint + t"."
    else:
        template = t"Try a shorter {OptionReference('bin')}" + flush_hint
        template += t". {_MINE_ONSHELF} needs no window."
    return OptionMessage.from_template(template)
