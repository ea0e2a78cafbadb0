"""Inference of `fields.time`."""

import re

import numpy as np

from streamminer.model.settings.time import DAY, HOUR
from streamminer_connectors.inference.mapping_builder import MappingBuilder, MappingProblem
from streamminer_connectors.inference.scoring import select_column
from streamminer_connectors.tables.column_names import get_pattern, normalise_name
from streamminer_connectors.tables.parsing.timestamps import parse_timestamp
from streamminer_connectors.tables.row_errors import quote_text

_MAX_FULFILMENT_TIME = 60 * DAY
"""A date that precedes another by more is not a stage of the same order."""


def infer_time(builder: MappingBuilder) -> None:
    def get_example(name: str) -> str:
        return _get_example(builder, name)

    time_columns = list(filter(get_example, builder.list_candidates("clock")))
    dates = list(filter(get_example, builder.list_candidates("time")))
    dates.sort(key=lambda name: parse_timestamp(get_example(name)) is None)
    dates = [name for name in time_columns if _has_date(get_example(name))] + dates
    time_column = next((name for name in time_columns if name not in dates), None)
    date = _select_date(builder, dates)
    if date is None and builder.profile:
        date, time_column = (
            _find_unnamed_date(builder),
            time_column or _find_unnamed_time_of_day(builder),
        )
    if date is None:  # A column called "time" may hold ticks or a spreadsheet's day numbers.
        date, time_column = time_column, None
    if date is None:
        builder.problems.append(MappingProblem("no column looks like the time of the sale", "time"))
        return
    parts, example = [date], get_example(date)
    timestamp = parse_timestamp(example)
    if example.isdigit() and len(example) < 5:  # The day of a month, or a count of days.
        year, month = (
            builder.get_best_candidate("year"),
            builder.get_best_candidate("month"),
        )
        if month and not year:
            message = f"{quote_text(month)} and {quote_text(date)} come with no year"
            builder.problems.append(MappingProblem(message, "time"))
        parts, time_column = ([year, month, date], time_column) if year and month else (parts, None)
    if (
        time_column
        and not (timestamp and timestamp.time_of_day_us)
        and not (example.isdigit() and len(example) > 8)
    ):
        parts.append(time_column)
    builder.set_field("time", parts if len(parts) > 1 else date)


def _select_date(builder: MappingBuilder, names: list[str]) -> str | None:
    """Select the time that every order has, and of those the earliest."""
    profile = builder.profile
    if profile is None or len(names) < 2:
        return next(iter(names), None)
    times = {name: profile.parse_times(name) for name in names}
    counts = {name: np.count_nonzero(times[name] > 365 * DAY) for name in names}
    complete = [name for name in names if counts[name] >= 0.98 * max(counts.values())]

    def has_sale_name(name: str) -> bool:
        return bool(get_pattern("event").search(normalise_name(name.rpartition(".")[2])))

    def get_delays(name: str, other_name: str, unit: int) -> np.ndarray:
        delays = times[name] // unit - times[other_name] // unit
        return np.asarray(delays[~np.isnan(delays)] * unit)

    def is_later(name: str, other_name: str, unit: int) -> bool:
        delays, exact_delays = get_delays(name, other_name, unit), get_delays(name, other_name, 1)
        if not len(delays) or (has_sale_name(name) and not has_sale_name(other_name)):
            return False
        is_zone_offset = np.ptp(exact_delays) <= HOUR and not (exact_delays % (HOUR // 2)).any()
        if is_zone_offset and abs(exact_delays[0]) <= 14 * HOUR:
            return False
        is_ordered = (delays > 0).mean() >= 0.3 and (delays < 0).mean() <= 0.05
        return bool(is_ordered and np.median(delays) <= _MAX_FULFILMENT_TIME)

    def get_rank(name: str) -> int:
        column_role = builder.roles[name]
        return 0 if column_role.role == "clock" else column_role.rank

    def has_time_of_day(name: str) -> bool:
        return bool((times[name] % DAY > 0).any())

    checks = (
        lambda name: name in complete,
        lambda name: bool((np.abs(np.diff(times[name])) > 0).any()),
        lambda name: not any(is_later(name, other_name, DAY) for other_name in complete),
        lambda name: -get_rank(name),
        has_time_of_day,
        lambda name: (
            not any(
                is_later(name, candidate, 1) for candidate in complete if has_time_of_day(candidate)
            )
        ),
    )

    def is_equivalent(first: str, second: str) -> bool:
        return bool((np.abs(get_delays(first, second, 1)) < DAY).all())

    return select_column(builder, "time", names, checks, is_equivalent)


def _get_example(builder: MappingBuilder, name: str) -> str:
    """Return the column's first value that has a digit, or ""."""
    values = builder.table.get_column(name, per_line=False).values.head(20)
    return next((text for text in values if any(map(str.isdigit, text))), "")


def _has_date(text: str) -> bool:
    timestamp = parse_timestamp(text)
    return (
        min(timestamp.days_by_order.values()) > 0 if timestamp else text.isdigit() and len(text) > 8
    )


def _find_unnamed_date(builder: MappingBuilder) -> str | None:
    dates = [
        candidate
        for candidate in builder.list_unclassified_columns()
        if parse_timestamp(_get_example(builder, candidate))
    ]
    if len(dates) == 1:
        note = f"{quote_text(dates[0])} is read as the time: no other column has dates."
        builder.notes.append(note)
    elif dates:
        message = (
            f"{' or '.join(map(quote_text, dates))} may be the time of the sale; set fields.time"
        )
        builder.problems.append(MappingProblem(message, "time", dates[0], has_instruction=True))
    return next(iter(dates), None)


def _find_unnamed_time_of_day(builder: MappingBuilder) -> str | None:
    names = builder.list_unclassified_columns()
    time_columns = [
        candidate
        for candidate in names
        if re.match(r"\d\d?:\d\d", _get_example(builder, candidate))
    ]
    return time_columns[0] if len(time_columns) == 1 else None
