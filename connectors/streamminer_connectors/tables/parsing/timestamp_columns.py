"""Parsing of time columns, and inference of a file's order of day and month."""

import re
from dataclasses import dataclass

import numpy as np
import polars as pl

from streamminer.model.arrays import Bools, Codes, Ints
from streamminer.model.batch import DATE, LOCAL, TICK, UTC
from streamminer.model.settings.time import DAY, MINUTE, SECOND
from streamminer_connectors.tables.column import EncodedColumn, encode_pairs, encode_series
from streamminer_connectors.tables.parsing.timestamps import (
    ParsedTimestamp,
    parse_formatted_timestamp,
    parse_timestamp,
)
from streamminer_connectors.tables.row_errors import (
    AmbiguousFormatError,
    RowError,
    RowErrors,
    quote_text,
)

_MICROSECONDS_BY_UNIT = {
    "epoch_s": SECOND,
    "epoch_ms": 1_000,
    "epoch_us": 1,
    "epoch_ns": 0,
    "epoch_days": DAY,
}
_NUMERIC_FORMATS = {*_MICROSECONDS_BY_UNIT, "excel", "tick"}
_EXCEL_EPOCH = 25_569
_MAX_EPOCH_US = 84_000 * DAY
_DATE_CELL = re.compile(r"\d{4}-\d\d-\d\d")
"""The text that a spreadsheet's date cell is converted to."""
_DATE_ORDER_HINT = 'set fields.time_format to "%d/%m/%Y" or "%m/%d/%Y"'


@dataclass(frozen=True)
class TimestampColumn:
    """`Batch.time` and `Batch.zone` for each distinct value of `column`."""

    column: EncodedColumn
    time: Ints
    zone: Codes
    is_valid: Bools
    date_order: str | None = None
    """The order of day, month and year, if any date depended on it."""
    note: str | None = None
    is_order_proven: bool = False
    """Whether the dates themselves determine `date_order`, so that other files may use it."""

    def report_errors(self, errors: RowErrors, is_exempt: Bools | None) -> None:
        is_invalid = self.column.find_rows(~self.is_valid)
        if is_invalid is not None and is_exempt is not None:
            is_invalid &= ~is_exempt
        errors.add_errors(is_invalid, self._create_error)

    def _create_error(self, row: int) -> RowError:
        text, label = self.column.get_text(row), self.column.label
        if not text:
            cause = f"{quote_text(label)} is empty, so the time is unknown"
            return RowError("missing_time", cause, label)
        if not parse_timestamp(text):
            code = "invalid_time"
            explanation = "which is not a date or a time (see fields.time_format)"
        elif self.date_order:
            code = "wrong_date_order"
            explanation = f"but dates are read as {_describe_order(self.date_order)}"
        else:
            code = "ambiguous_date_order"
            explanation = f"which may have the day or the month first; {_DATE_ORDER_HINT}"
        return RowError(code, f"{self.column.describe_value(row)}, {explanation}", label)


def _describe_order(order: str) -> str:
    return "/".join({"d": "day", "m": "month", "y": "year"}[letter] for letter in order)


def join_time_columns(parts: list[EncodedColumn]) -> EncodedColumn:
    """Return the columns of `fields.time` as one."""
    joined = parts[0]
    for part in parts[1:3] if len(parts) > 2 else ():  # A year, a month and a day.
        joined = joined.join_texts(part, "-")
    return _join_date_and_time(joined, parts[-1]) if len(parts) in (2, 4) else joined


def _join_date_and_time(dates: EncodedColumn, times_of_day: EncodedColumn) -> EncodedColumn:
    days = dates.values.str.replace(r"[T ]0?0:00(:00(\.0+)?)?$| 12:00(:00)? AM$", "")
    return (
        dates.with_values(days)
        .map_values(_normalise_date)
        .join_texts(times_of_day.deduplicate_values().map_values(_normalise_time_of_day), " ")
    )


def _normalise_date(text: str) -> str:
    if re.fullmatch(r"[2-6][0-9]{4}", text):
        return str(np.datetime64(int(text) - _EXCEL_EPOCH, "D"))
    return re.sub(r"^(\d{4})(\d\d)(\d\d)$", r"\1-\2-\3", text)


def _normalise_time_of_day(text: str) -> str:
    """Convert a fraction of a day, digits without colons, or a full timestamp to hh:mm[:ss]."""
    if re.fullmatch(r"0[.,][0-9]{3,20}|0[.,](5|25|75)", text):
        seconds = min(round(float(text.replace(",", ".")) * 86_400), 86_399)
        return f"{seconds // 3600}:{seconds // 60 % 60:02}:{seconds % 60:02}"
    if re.fullmatch(r"[0-9]{3,6}", text):
        digits = text.zfill(6) if len(text) > 4 else text.zfill(4) + "00"
        return f"{digits[:2]}:{digits[2:4]}:{digits[4:]}"
    if re.fullmatch(r"[0-9]{1,2}", text):
        return f"{text}:00"
    return re.sub(r"^\d{4}-\d\d-\d\d[T ]", "", text)


def parse_timestamp_column(
    column: EncodedColumn, time_format: str | None, order_hint: str | None, is_live: bool
) -> TimestampColumn:
    """Parse each distinct value of `column`.

    Parameters
    ----------
    time_format
        `fields.time_format`.
    order_hint
        The date order to use if the column's own dates do not determine it.
    is_live
        If True, no value is interpreted with the help of the other values.
    """
    if time_format in _NUMERIC_FORMATS:
        return TimestampColumn(
            column, *_parse_numeric_times(column.values, time_format, is_live)[:3]
        )
    time = np.zeros(len(column.values), np.int64)
    zone = np.full(len(time), LOCAL, np.int32)
    is_valid = np.zeros(len(time), np.bool_)
    order = note = None
    is_order_proven = False
    is_numeric = column.values.cast(pl.Float64, strict=False).is_not_null().to_numpy()
    if time_format is None and is_numeric.any():
        numeric_times = _parse_numeric_times(
            column.values.filter(pl.Series(is_numeric)), None, is_live
        )
        time[is_numeric], zone[is_numeric], is_valid[is_numeric], note = numeric_times
        if not is_live and is_numeric.sum() < (column.values != "").sum() / 2:  # Mostly dates.
            is_valid &= zone != TICK
        if not is_live and (is_valid & (zone == TICK)).any():
            note = f"{quote_text(column.label)} has no dates, so its numbers count as ticks."
    if not is_valid.all():
        text_indices = np.flatnonzero(~is_valid) if is_valid.any() else slice(None)
        hours, remainders_us = _truncate_to_hours(column.values[text_indices], time_format)
        timestamps = [_parse_value(text, time_format) for text in hours.texts]
        order = _get_date_order(time_format) or (
            None if is_live else _infer_date_order(hours, timestamps, order_hint)
        )
        times = [timestamp.get_time(order) if timestamp else None for timestamp in timestamps]
        time[text_indices] = (
            hours.expand_to_rows(np.array([value or 0 for value in times], np.int64))
            + remainders_us
        )
        zone[text_indices] = hours.expand_to_rows(
            np.array([parsed.zone if parsed else LOCAL for parsed in timestamps], np.int32)
        )
        is_valid[text_indices] = hours.expand_to_rows(
            np.array([value is not None for value in times], np.bool_)
        )
        if order and not time_format:
            note = f"Dates are read as {_describe_order(order)}."
        if order and not is_live:
            candidate_days = [
                parsed.days_by_order
                for parsed in timestamps
                if parsed and order in parsed.days_by_order
            ]
            other_order = "mdy" if order == "dmy" else "dmy"
            is_order_proven = (
                bool(time_format)
                or order == "ymd"
                or any(other_order not in parsed for parsed in candidate_days)
            )
            is_date_cell = [bool(_DATE_CELL.match(text)) for text in hours.texts]
            if order != "ymd" and (any(is_date_cell) or is_numeric.any()):
                is_converted = is_numeric.copy()
                is_converted[text_indices] |= hours.expand_to_rows(np.array(is_date_cell))
                if _repair_swapped_dates(time, is_valid & is_converted, is_valid & ~is_converted):
                    note = (
                        f"Dates are read as {_describe_order(order)}. A spreadsheet had swapped "
                        "the day and the month of those up to the 12th, and they are swapped "
                        "back."
                    )
    if (
        not is_live
        and not (time[:100][is_valid[:100]] % DAY).any()
        and not (time[is_valid] % DAY).any()
    ):
        zone[zone == LOCAL] = DATE  # Spreadsheets and databases write a date as its midnight.
    return TimestampColumn(column, time, zone, is_valid, order, note, is_order_proven)


def _repair_swapped_dates(time: Ints, is_cell: Bools, is_text: Bools) -> bool:
    """Swap day and month back in `time`, in place. Return whether anything was swapped.

    A spreadsheet that expects the other order converts days up to the 12th to wrong date cells, and
    leaves the others as text. The repair needs exactly that pattern, and must not widen the range.
    """
    if not (is_cell.any() and is_text.any()):
        return False
    days = (time // DAY).astype("datetime64[D]")
    months, years = days.astype("datetime64[M]"), days.astype("datetime64[Y]")
    day, month = (days - months).astype(np.int64), (months - years).astype(np.int64)
    if (day[is_cell] >= 12).any() or (day[is_text] < 12).any() or (day == month)[is_cell].all():
        return False
    swapped = (years.astype("datetime64[M]") + day).astype("datetime64[D]") + month
    repaired = np.where(is_cell, swapped.astype(np.int64) * DAY + time % DAY, time)
    if np.ptp(repaired[is_cell | is_text] // DAY) > np.ptp(time[is_cell | is_text] // DAY):
        return False
    time[:] = repaired
    return True


def _get_date_order(time_format: str | None) -> str | None:
    order = "".join(re.findall(r"%-?([dmyY])", time_format or "")).lower()
    return order if len(order) == 3 else None


def _parse_value(text: str, time_format: str | None) -> ParsedTimestamp | None:
    """Fall back to `parse_timestamp`, because a spreadsheet may have dropped the seconds."""
    return (
        parse_formatted_timestamp(text, time_format) if time_format else None
    ) or parse_timestamp(text)


def _truncate_to_hours(texts: pl.Series, time_format: str | None) -> tuple[EncodedColumn, Ints]:
    """Return `texts` with zero minutes and seconds, and the microseconds removed from each.

    Few distinct texts then remain for `parse_timestamp`.
    """
    if len(texts) < 200 or (time_format and not re.search(r"%[HI]:%M", time_format)):
        return EncodedColumn("", texts, np.arange(len(texts), dtype=np.int32)), np.zeros(
            1, np.int64
        )
    halves = texts.str.splitn(":", 2).struct.unnest()
    prefixes, suffixes = (
        encode_series(halves[:, 0], has_runs=True).deduplicate_values(),
        encode_series(halves[:, 1]),
    )
    pattern = r"^([0-5][0-9])(?::([0-5][0-9])(?:[.,]([0-9]{1,9}))?)?([^0-9:].*)?$"
    minute, second, fraction, trailer = suffixes.values.str.extract_groups(pattern).struct.unnest()
    remainders_us = (
        minute.cast(pl.Int64).fill_null(0) * MINUTE
        + second.cast(pl.Int64).fill_null(0) * SECOND
        + fraction.str.pad_end(6, "0").str.head(6).cast(pl.Int64).fill_null(0)
    )
    zeroed = pl.select(
        pl.when(minute.is_null())
        .then(suffixes.values)
        .otherwise(
            pl.concat_str(
                pl.lit("00"),
                pl.when(second.is_not_null()).then(pl.lit(":00")),
                pl.when(fraction.is_not_null()).then(pl.lit(".0")),
                trailer,
                ignore_nulls=True,
            )
        )
    ).to_series()
    zeroed_suffixes = suffixes.with_values(zeroed).deduplicate_values()
    prefix_codes, suffix_codes, codes = encode_pairs(prefixes, zeroed_suffixes)
    hours = (
        prefixes.values.gather(prefix_codes) + ":" + zeroed_suffixes.values.gather(suffix_codes)
    ).str.strip_suffix(":")
    return EncodedColumn("", hours, codes), suffixes.expand_to_rows(remainders_us.to_numpy())


def _infer_date_order(
    hours: EncodedColumn, timestamps: list[ParsedTimestamp | None], order_hint: str | None
) -> str | None:
    """Return the order under which most dates are valid, or raise `AmbiguousFormatError`."""
    dates = [
        (text, timestamp.days_by_order)
        for text, timestamp in zip(hours.texts, timestamps, strict=True)
        if timestamp
    ]
    dates = [(text, days) for text, days in dates if "" not in days]
    if not dates:
        return None
    distinct_days = {
        order: {days[order] for _, days in dates if order in days}
        for order in ("dmy", "mdy", "ymd")
    }
    valid_counts = {order: sum(order in days for _, days in dates) for order in distinct_days}
    best_orders = [
        order for order in distinct_days if valid_counts[order] == max(valid_counts.values())
    ]
    if "ymd" in best_orders and len(best_orders) > 1:
        # Reading days as years would spread the sales over decades.
        spans = {
            order: max(distinct_days[order]) - min(distinct_days[order]) for order in best_orders
        }
        other_span = min(spans[order] for order in best_orders[:-1])
        best_orders = ["ymd"] if 2 * spans["ymd"] + 365 < other_span else best_orders[:-1]
    order = best_orders[0]
    if len(best_orders) == 1 or valid_counts[order] < sum(
        bool(days.keys() - {"ymd"}) for _, days in dates
    ):
        other_order = {"dmy": "mdy", "mdy": "dmy"}.get(order, "")
        counterexamples = [
            text for text, days in dates if other_order in days and order not in days
        ]
        proofs = [text for text, days in dates if order in days and other_order not in days]
        if 10 * len(counterexamples) > len(proofs):
            raise AmbiguousFormatError(
                f"its dates are in two orders, as in {quote_text(proofs[0])} and "
                f"{quote_text(counterexamples[0])}. Export it again, or {_DATE_ORDER_HINT} to "
                "reject the others."
            )
        return order
    differing = [text for text, days in dates if days.get("dmy") != days.get("mdy")]
    if order_hint in best_orders:
        return order_hint
    if not differing or all(re.search(r"\d\. ?\d\d?\. ?\d", text) for text in differing):
        return "dmy"  # Locales that write dates with dots put the day first.
    raise AmbiguousFormatError(
        f"a date such as {quote_text(differing[0].split()[0])} may have the day or the month "
        f"first, and no date in it settles which; {_DATE_ORDER_HINT}."
    )


def _parse_numeric_times(
    texts: pl.Series, unit: str | None, is_live: bool
) -> tuple[Ints, Codes, Bools, str | None]:
    """Parse epoch times, spreadsheet serial dates and ticks. Magnitude decides a missing `unit`."""
    halves = texts.str.replace(",", ".", literal=True).str.splitn(".", 2).struct.unnest()
    integers = halves[:, 0].cast(pl.Int64, strict=False)
    fractions = ("0." + halves[:, 1].fill_null("0")).cast(pl.Float64, strict=False)
    integer_part, fraction = integers.fill_null(-1).to_numpy(), fractions.fill_null(-1).to_numpy()
    is_valid = (integer_part >= 0) & (fraction >= 0) & (fraction < 1)
    note = None
    if unit is None and not is_live and is_valid.any():
        is_serial_date = (integer_part[is_valid] >= 30_000) & (integer_part[is_valid] < 60_000)
        if is_serial_date.mean() > 0.9:
            unit, note = "excel", "Times are read as a spreadsheet's day numbers."
    if unit == "excel":
        time = (integer_part - _EXCEL_EPOCH) * DAY + np.rint(fraction * 86_400).astype(
            np.int64
        ) * SECOND
        zone = np.full(len(time), LOCAL if is_live or fraction[is_valid].any() else DATE, np.int32)
        return time, zone, is_valid & (integer_part > _EXCEL_EPOCH) & (integer_part < 100_000), note
    if unit in _MICROSECONDS_BY_UNIT:
        step = np.full(len(integer_part), _MICROSECONDS_BY_UNIT[unit], np.int64)
    else:
        steps = np.array([-1, SECOND, 1_000, 1, 0], np.int64)
        step = steps[np.searchsorted([3 * 10**8, 10**11, 10**14, 10**17], integer_part, "right")]
    is_tick = (step < 0) | (unit == "tick")
    time = np.where(
        step == 0,
        integer_part // 1_000,
        integer_part * step + np.rint(fraction * step).astype(np.int64),
    )
    is_valid &= np.where(
        is_tick, fraction == 0, (step == 0) | (integer_part < _MAX_EPOCH_US // np.maximum(step, 1))
    )
    if unit is None:
        compact_date_pattern = r"^(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d(\d{4}|\d{6})?$"
        is_valid &= ~texts.str.contains(compact_date_pattern).to_numpy()
    zone = np.where(is_tick, TICK, DATE if unit == "epoch_days" else UTC).astype(np.int32)
    return np.where(is_tick, integer_part, time), zone, is_valid, note
