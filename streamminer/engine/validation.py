"""Validation: which entries a stream accepts, and why it rejects the others.

The `check_` functions modify nothing. `update_metadata` then records what was accepted.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from streamminer.engine import outliers
from streamminer.engine.outliers import LineSize
from streamminer.engine.rejection_policy import FILE_POLICY, RejectionPolicy, ValidationFailure
from streamminer.engine.stream_metadata import StreamMetadata
from streamminer.engine.time_domain import create_time_domain
from streamminer.model import limits
from streamminer.model.arrays import Codes, Ints
from streamminer.model.batch import ANY_STREAM, LOCAL, TICK, ArrivalMetadata, Batch, Rejection
from streamminer.model.errors import InputError
from streamminer.model.money import SCALE
from streamminer.model.settings import Settings
from streamminer.model.settings.time import DAY, SECOND
from streamminer.windowing.calendar import resolve_zone
from streamminer.windowing.deduplication import group_rows_by_stream, resolve_times_and_keys
from streamminer.windowing.sale_batch import SaleBatch
from streamminer.windowing.watermark import ProcessingTime

MAX_REJECTED_SHARE = 0.1
MAX_REJECTED_ROWS = 10
"""A file is rejected if more rows than both of these limits are misdated or hold barcodes."""


class IncomingSales(NamedTuple):
    """One stream's entries, with the per-entry columns of their `Batch` that validation needs."""

    entries: SaleBatch
    source_index: Ints
    currency: Codes | None
    """Indices into `currencies`, or None if the batch names no currency."""
    currencies: list[str]
    """Distinct, with "" first."""
    arrival: ArrivalMetadata | None
    policy: RejectionPolicy
    may_have_barcodes: bool
    zone: Codes | None = None
    """As `Batch.zone`. It is needed only by `check_times`."""

    def get_currency_names(self) -> list[str]:
        """Return the currency of each entry, or "" where it names none."""
        if self.currency is None:
            return [""] * len(self.source_index)
        return [self.currencies[code] for code in self.currency.tolist()]

    def find_main_currency(self) -> str:
        """Return the currency of most sales, the first of them in a tie, or "" if none has one."""
        if self.currency is None:
            return ""
        codes = self.currency[self.entries.has_lines & (self.currency > 0)]
        if not len(codes):
            return ""
        counts = np.bincount(codes)
        return self.currencies[codes.item((counts == counts.max())[codes].argmax())]

    def take(self, indices: Ints) -> IncomingSales:
        return IncomingSales(
            self.entries.take(indices),
            self.source_index[indices],
            None if self.currency is None else self.currency[indices],
            self.currencies,
            self.arrival and self.arrival.take(indices),
            self.policy,
            self.may_have_barcodes,
            None if self.zone is None else self.zone[indices],
        )


class ValidationResult(NamedTuple):
    """The accepted sales, the rejections, and what `update_metadata` records."""

    sales: IncomingSales
    rejections: list[Rejection]
    absolute_utility: float = 0.0
    utc_offset_us: int | None = None
    """As `StreamMetadata.utc_offset_us`, if these sales were written with one."""


class StreamFileSales(NamedTuple):
    """One stream's part of a validated file."""

    metadata: StreamMetadata
    rows: Ints
    entries: SaleBatch
    """`rows` and `entries` are all of the stream's rows in the batch, before validation."""
    result: ValidationResult
    currency: str
    line_sample: list[LineSize]


def encode_currencies(names: Sequence[str]) -> tuple[list[str], Codes]:
    """Return the distinct `names`, with "" first, and the index of each of `names` in them."""
    indices = {"": 0}
    codes = np.array([indices.setdefault(name, len(indices)) for name in names], np.int32)
    return list(indices), codes


def split_batch_by_stream(
    batch: Batch,
    metadata_by_stream: Mapping[str, StreamMetadata],
    input_zones: Mapping[str, str],
    policy: RejectionPolicy,
    settings: Settings,
) -> Iterator[tuple[StreamMetadata, Ints, IncomingSales]]:
    """Yield the metadata, the row indices and the sales of each stream in `batch`.

    A stream that is not in `metadata_by_stream` gets new metadata, which is not added to it.
    """
    if not len(batch):
        return
    zones = {
        name: metadata_by_stream[name].zone
        if name in metadata_by_stream
        else resolve_zone(name, settings.time, input_zones.get(name))
        for name in batch.streams
    }
    entries = resolve_times_and_keys(batch, settings.time, zones)
    rows_by_stream = dict(group_rows_by_stream(batch))
    if len(any_stream_rows := np.flatnonzero(batch.stream == ANY_STREAM)):
        rows_by_stream = dict.fromkeys(metadata_by_stream, any_stream_rows) | rows_by_stream
    currencies, currency_codes = encode_currencies([*batch.currencies, ""])
    may_have_barcodes = batch.measure != "utility" and outliers.has_large_values(
        batch.utility, batch.quantity
    )
    for name, rows in rows_by_stream.items():
        if (metadata := metadata_by_stream.get(name)) is None:
            metadata = StreamMetadata(name, zones[name], batch.measure)
            tick_rows = rows[batch.zone[rows] == TICK]
            if len(tick_rows) and policy.allows_integer_times(settings):
                metadata.zone, metadata.tick_origin = None, int(batch.time[tick_rows].min())
        has_all_rows = len(rows) == len(batch)
        selection = slice(None) if has_all_rows else rows
        sales = IncomingSales(
            entries if has_all_rows else entries.take(rows),
            batch.source_index[selection],
            currency_codes[batch.stream[selection]] if len(currencies) > 1 else None,
            currencies,
            batch.arrival and batch.arrival.take(rows),
            policy,
            may_have_barcodes,
            batch.zone[selection],
        )
        yield metadata, rows, sales


def get_max_absolute_utility(settings: Settings) -> float:
    """Return the total absolute utility up to which no sum or slope of a stream can overflow."""
    return float((1 << 61) // settings.trend.window)


def check_times(
    metadata: StreamMetadata, sales: IncomingSales, measure: str, now: ProcessingTime
) -> ValidationResult:
    """Reject the sales whose time is invalid for the stream, or all if `measure` is."""
    assert sales.zone is not None
    time_domain, utc_offset_us = create_time_domain(metadata), _get_utc_offset(metadata, sales)
    failures = [
        *_find_other_measure(metadata, sales, measure),
        *time_domain.find_invalid_times(sales.entries.time, sales.zone, utc_offset_us, now),
    ]
    sales, rejections = _apply_failures(sales, failures)
    return ValidationResult(sales, rejections, utc_offset_us=_get_utc_offset(metadata, sales))


def check_retention(
    metadata: StreamMetadata, sales: IncomingSales, settings: Settings
) -> ValidationResult:
    """Reject the late data that is older than the stream's oldest retained bin."""
    times, start = sales.entries.time, metadata.progress.retention_start
    if times.min(initial=start) >= start:
        return ValidationResult(sales, [])
    start_text = create_time_domain(metadata).describe_time(start, settings)
    cause = f"it is older than the oldest retained bin ({start_text})"
    failure = ValidationFailure(times < start, "expired_bin", cause)
    return ValidationResult(*_apply_failures(sales, [failure]))


def check_values(
    metadata: StreamMetadata,
    sales: IncomingSales,
    currency: str,
    typical_line: LineSize | None,
    settings: Settings,
) -> ValidationResult:
    """Reject the sales that are not in `currency` or could overflow, and lines with barcodes."""
    sales, rejections = _apply_failures(sales, _find_other_currencies(metadata, sales, currency))
    if sales.may_have_barcodes and typical_line:
        sales, barcode_rejections = _reject_barcodes(sales, typical_line, metadata.measure)
        rejections += barcode_rejections
    utilities, limit = np.abs(sales.entries.utility), get_max_absolute_utility(settings)
    capacity = limit - metadata.amounts.absolute_utility_bound
    if (total := float(utilities.sum(dtype=np.float64))) > capacity:
        totals = np.append(0.0, np.cumsum(utilities, dtype=np.float64))[sales.entries.offsets[1:]]
        cause = (
            f"the amounts of stream {metadata.stream!r} would total over {limit / SCALE:.2g}, "
            "too much to sum exactly. Check the amounts, or give them in a larger unit"
        )
        failure = ValidationFailure(totals > capacity, "utility_overflow", cause, InputError)
        sales, overflow_rejections = _apply_failures(sales, [failure])
        rejections += overflow_rejections
        total = float(np.abs(sales.entries.utility).sum(dtype=np.float64))
    return ValidationResult(sales, rejections, total)


def check_file(
    batch: Batch,
    metadata_by_stream: Mapping[str, StreamMetadata],
    input_zones: Mapping[str, str],
    now: ProcessingTime,
    settings: Settings,
) -> tuple[list[StreamFileSales], list[Rejection]]:
    """Validate a whole file, for `mine` and `run` alike. Raise if too little of it is usable."""
    parts, invalid, expired = [], list[Rejection](), list[Rejection]()
    stream_count = len(metadata_by_stream)
    streams = split_batch_by_stream(batch, metadata_by_stream, input_zones, FILE_POLICY, settings)
    for metadata, rows, sales in streams:
        stream_count += metadata.stream not in metadata_by_stream
        if stream_count > limits.MAX_STREAMS:
            reject_excess_stream(sales)
        time_result = check_times(metadata, sales, batch.measure, now)
        accepted = time_result.sales
        if not (settings.onshelf.enabled and settings.onshelf.horizon == 0):
            accepted, expired_rows, *_ = check_retention(metadata, accepted, settings)
            expired += expired_rows
        accepted, misdated = _apply_failures(
            accepted, _find_misdated_rows(metadata, accepted, settings)
        )
        amounts, sample = metadata.amounts, []
        currency = amounts.currency if amounts.has_final_currency else accepted.find_main_currency()
        if amounts.typical_line is None:
            missing_count = outliers.LINE_SAMPLE_SIZE - len(amounts.line_sample)
            sample = outliers.sample_lines(accepted.entries, missing_count, is_spread=True)
        typical = amounts.typical_line or outliers.get_typical_line(amounts.line_sample + sample)
        result = check_values(metadata, accepted, currency, typical, settings)
        invalid += time_result.rejections + misdated + result.rejections
        result = result._replace(utc_offset_us=time_result.utc_offset_us)
        parts.append(StreamFileSales(metadata, rows, sales.entries, result, currency, sample))
    row_count = sum(rejection.row_count for rejection in invalid if not rejection.is_partial)
    limit = max(MAX_REJECTED_ROWS, MAX_REJECTED_SHARE * len(batch))
    if row_count and (row_count == len(batch) or row_count > limit):
        first = min(invalid)
        raise InputError(
            f"line {first.source_index}: {first.cause} ({row_count:,} rows cannot be used)"
        )
    return parts, sorted(invalid + expired)


def reject_over_limit(sales: IncomingSales, limit: int, noun: str) -> list[Rejection]:
    """Reject all of `sales`, tombstones included, as there would be more than `limit` of `noun`."""
    cause = f"there would be more than {limit:,} {noun}, which is the limit"
    return reject_all(sales, "over_limit", cause)


def reject_excess_stream(sales: IncomingSales) -> list[Rejection]:
    cause = (
        f"there would be more than {limits.MAX_STREAMS:,} streams, which is the limit. "
        "Check that fields.stream names the store, and not a customer or a receipt"
    )
    return reject_all(sales, "over_limit", cause)


def reject_all(sales: IncomingSales, code: str, cause: str) -> list[Rejection]:
    """Reject all of `sales`, or raise `InputError` if they are from a file."""
    mask = np.ones(len(sales.source_index), np.bool_)
    failure = ValidationFailure(mask, code, cause, InputError)
    return sales.policy.reject_entries(failure, sales.source_index)


def update_metadata(metadata: StreamMetadata, result: ValidationResult) -> None:
    metadata.amounts.absolute_utility_bound += result.absolute_utility
    if result.utc_offset_us is not None:
        metadata.utc_offset_us = result.utc_offset_us


def update_metadata_from_file(part: StreamFileSales) -> None:
    update_metadata(part.metadata, part.result)
    amounts = part.metadata.amounts
    amounts.extend_line_sample(part.line_sample)
    if part.currency:
        amounts.currency, amounts.is_currency_provisional = part.currency, False


def _apply_failures(
    sales: IncomingSales, failures: Iterable[ValidationFailure]
) -> tuple[IncomingSales, list[Rejection]]:
    """Return the sales that have no failure, and reject each other sale for its first one."""
    is_accepted = None
    rejections = []
    for failure in failures:
        is_rejected = failure.mask & sales.entries.has_lines
        if is_accepted is not None:
            is_rejected &= is_accepted
        if len(source_indices := sales.source_index[is_rejected]):
            rejections += sales.policy.reject_entries(failure, source_indices)
            is_accepted = ~is_rejected if is_accepted is None else is_accepted & ~is_rejected
    return sales if is_accepted is None else sales.take(np.flatnonzero(is_accepted)), rejections


def _get_utc_offset(metadata: StreamMetadata, sales: IncomingSales) -> int | None:
    """Return the last UTC offset written in `sales`, if the stream has no zone."""
    zones = sales.zone
    if metadata.zone is not None or zones is None or zones.min(initial=LOCAL) >= LOCAL:
        return None
    return int(zones[zones < LOCAL][-1]) * SECOND


def _find_other_measure(
    metadata: StreamMetadata, sales: IncomingSales, measure: str
) -> Iterator[ValidationFailure]:
    if measure != metadata.measure:
        cause = (
            f"these sales measure {measure}, but stream {metadata.stream!r} has so far measured "
            f"{metadata.measure}. Give costs for all of its sales, or for none"
        )
        yield ValidationFailure(sales.entries.has_lines, "other_measure", cause, InputError)


def _find_misdated_rows(
    metadata: StreamMetadata, sales: IncomingSales, settings: Settings
) -> Iterator[ValidationFailure]:
    """Find the few rows of a file that are dated long before all its others."""
    times = sales.entries.time
    if not (create_time_domain(metadata).can_be_misdated and len(times)):
        return
    if int(times.max()) - int(times.min()) <= outliers.MISDATED_GAP:
        return
    if not len(days := times[sales.entries.has_lines] // DAY):
        return
    first_day = int(days.min())
    counts = np.bincount(days - first_day)
    day_indices = np.flatnonzero(counts)
    start, end = metadata.create_calendar(settings).bins.get_bounds(first_day * DAY)
    min_gap = outliers.get_min_gap(end - start)
    day_starts = (first_day + day_indices) * DAY
    for gap in reversed(outliers.find_gaps(day_starts, counts[day_indices], min_gap)):
        if gap.is_confirmed:
            cause = outliers.describe_misdated(min_gap)
            yield ValidationFailure(times < gap.end, outliers.MISDATED_CODE, cause)


def _find_other_currencies(
    metadata: StreamMetadata, sales: IncomingSales, currency: str
) -> Iterator[ValidationFailure]:
    if sales.currency is None or not currency:
        return
    for index, other in enumerate(sales.currencies):
        if other not in ("", currency):
            cause = (
                f"it is in {other}, but stream {metadata.stream!r} is in {currency}. "
                "Give each currency a stream of its own, with fields.stream"
            )
            yield ValidationFailure(sales.currency == index, "other_currency", cause, InputError)


def _reject_barcodes(
    sales: IncomingSales, typical_line: LineSize, measure: str
) -> tuple[IncomingSales, list[Rejection]]:
    """Drop the lines that hold barcodes, and the entries that have no other line."""
    entries = sales.entries
    if not (causes := outliers.find_barcodes(entries, typical_line, measure)):
        return sales, []
    is_kept = np.ones(len(entries.label), np.bool_)
    is_kept[list(causes)] = False
    remaining = entries.filter_lines(is_kept)
    has_lines, code = remaining.has_lines, outliers.BARCODE_CODE
    rejections = [
        Rejection(sales.source_index.item(row), cause, bool(has_lines[row]), code=code)
        for row, cause in zip(entries.entry_of_line[~is_kept], causes.values(), strict=True)
    ]
    rows = np.flatnonzero(has_lines | ~entries.has_lines)
    return sales._replace(entries=remaining).take(rows), rejections
