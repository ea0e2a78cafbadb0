"""A live stream's first entries, which are buffered until they show what is typical of it.

The sample is defined by the order of the entries alone, and it is saved with the stream. So the
decisions are the same for any batch size, and across restarts.
"""

from collections.abc import Callable
from typing import NamedTuple

import msgspec
import numpy as np

from streamminer.engine import outliers
from streamminer.engine.blob_codec import (
    StoredArray,
    decode_blob,
    decode_entries,
    encode_blob,
    encode_entries,
)
from streamminer.engine.rejection_policy import MESSAGE_POLICY
from streamminer.engine.stream_metadata import StreamMetadata
from streamminer.engine.time_domain import create_time_domain
from streamminer.engine.validation import (
    IncomingSales,
    check_values,
    encode_currencies,
    update_metadata,
)
from streamminer.model.batch import ArrivalMetadata, Rejection
from streamminer.model.settings import Settings
from streamminer.model.settings.time import DAY
from streamminer.model.stored_names import use_stored_names
from streamminer.windowing.calendar import BinAssigner
from streamminer.windowing.open_bins import OpenBins
from streamminer.windowing.sale_batch import concat_sale_batches
from streamminer.windowing.watermark import MIN_TIME

CURRENCY_SAMPLE_SIZE = 25
FIRST_RECORD_COUNT = 64
MAX_OLD_RECORDS = 256
"""Limits on `old_records`: a backfill is also old, so keeping every message would be unbounded."""

type RecordSerializer = Callable[[int], bytes]
"""Returns the message with a given `Batch.source_index`, in a form that only the caller reads."""


class DeferredRejection(NamedTuple):
    """A message that was rejected after its `Engine.add_batch` call had returned."""

    record: bytes
    """What the `RecordSerializer` returned for it."""
    cause: str
    code: str
    is_partial: bool = False


class _StoredSample(msgspec.Struct, rename=use_stored_names("stream_sample")):
    entries: bytes | None
    currencies: list[str]
    arrival: list[StoredArray]
    messages: list[bytes]
    """Distinct. The next two fields hold indices into this, as one message may have many sales."""
    records: list[int]
    old_records: list[tuple[int, int]]
    entry_count: int


class InitialSample:
    """Buffers live entries until the stream's currency and typical line are known."""

    def __init__(self, metadata: StreamMetadata, settings: Settings) -> None:
        self.buffer: IncomingSales | None = None
        """The entry with the source index `-1 - i` came in the message `self._records[i]`."""
        self.old_records: list[tuple[int, bytes]] = []
        """Until a bin has closed, the time and message of each entry that may be misdated."""
        self.rejections: list[DeferredRejection] = []
        self.is_changed = False
        self._metadata, self._amounts, self._settings = metadata, metadata.amounts, settings
        self._can_be_misdated = create_time_domain(metadata).can_be_misdated
        self._records: list[bytes] = []
        self._entry_count = 0

    def add_sales(
        self,
        sales: IncomingSales,
        serialize: RecordSerializer,
        bins: BinAssigner,
        lateness: int,
        wall_time_us: int,
    ) -> tuple[IncomingSales, list[Rejection]]:
        """Return the entries that can be counted now, and the rejected ones among `sales`."""
        amounts = self._amounts
        if amounts.typical_line is None:
            missing_count = outliers.LINE_SAMPLE_SIZE - len(amounts.line_sample)
            amounts.extend_line_sample(
                outliers.sample_lines(sales.entries, missing_count, is_spread=False)
            )
        if self.buffer is not None:
            sales = _concat_sales(self.buffer, sales)
        release_count = min(
            self._decide_currency(sales, bins, lateness),
            self._find_unverified_line(sales, bins, lateness),
        )
        return self._release_sales(sales, release_count, serialize, wall_time_us)

    def flush_buffer(self, wall_time_us: int) -> IncomingSales:
        """Release the buffer with the sample incomplete. A full one can change the currency."""
        sales, amounts = self.buffer, self._amounts
        assert sales is not None
        if not amounts.has_final_currency and (currency := sales.find_main_currency()):
            amounts.currency, amounts.is_currency_provisional = currency, True
        return self._release_sales(sales, sales.entries.size, bytes, wall_time_us)[0]

    def reject_misdated_bins(self, open_bins: OpenBins, bins: BinAssigner, until: int) -> bool:
        """Remove the first of `open_bins` if they are misdated, and reject their messages.

        `until` is the time that the stream's sales have reached. Returns False if that is too
        early to decide, in which case no bin may close.
        """
        progress, chunks = self._metadata.progress, open_bins.bins
        if not chunks:
            return True
        start, end = bins.get_bounds(progress.earliest_open_time)
        min_gap = outliers.get_min_gap(end - start)
        counts = np.array([chunk.entry_count for chunk in chunks.values()])
        for gap in reversed(outliers.find_gaps(np.array(chunks.keys()), counts, min_gap)):
            records = [record for time, record in self.old_records if time < gap.end]
            if len(records) < gap.earlier_count:
                continue  # Without its message, a rejected sale could not be replayed.
            if gap.is_confirmed:
                for start in list(chunks.irange(maximum=gap.end - 1)):
                    progress.open_entry_count -= open_bins.pop_bin(start).size
                progress.retention_start = gap.end - min_gap
                cause, code = outliers.describe_misdated(min_gap), outliers.MISDATED_CODE
                self.rejections += [DeferredRejection(record, cause, code) for record in records]
                self.old_records = [pair for pair in self.old_records if pair[0] >= gap.end]
                self.is_changed = True
                return True
            if until < gap.end + outliers.EVIDENCE_SPAN:
                return False
        return True

    def clear_old_records(self) -> None:
        self.is_changed |= bool(self._entry_count)
        self.old_records, self._entry_count = [], 0

    def to_blob(self) -> bytes | None:
        """Return the stored form, or None if there is nothing to store."""
        indices: dict[bytes, int] = {}
        records = [indices.setdefault(record, len(indices)) for record in self._records]
        old_records = [
            (time, indices.setdefault(record, len(indices))) for time, record in self.old_records
        ]
        stored = _StoredSample(None, [], [], [*indices], records, old_records, self._entry_count)
        if (sales := self.buffer) is not None:
            stored.entries = encode_entries(sales.entries.compact_labels())
            stored.currencies = sales.get_currency_names()
            stored.arrival = [*map(StoredArray.from_array, sales.arrival or ())]
        return encode_blob(stored) if stored.entries or stored.entry_count else None

    def restore_blob(self, blob: bytes) -> None:
        stored = decode_blob(blob, _StoredSample)
        self._records = [stored.messages[index] for index in stored.records]
        self.old_records = [(time, stored.messages[index]) for time, index in stored.old_records]
        self._entry_count = stored.entry_count
        if stored.entries:
            currencies, currency_codes = encode_currencies(stored.currencies)
            self.buffer = IncomingSales(
                decode_entries(stored.entries),
                -1 - np.arange(len(stored.records)),
                currency_codes,
                currencies,
                ArrivalMetadata(*(column.to_array() for column in stored.arrival)),
                MESSAGE_POLICY,
                may_have_barcodes=True,
            )

    def _decide_currency(self, sales: IncomingSales, bins: BinAssigner, lateness: int) -> int:
        """Set the currency if the sample is complete. Return the index of the first entry to keep.

        The sample starts at the first sale that names a currency. It is complete at
        `CURRENCY_SAMPLE_SIZE` sales, or once sales in a single currency would close a bin.
        """
        amounts, size = self._amounts, sales.entries.size
        if amounts.has_final_currency or sales.currency is None:
            return size
        sale_rows = np.flatnonzero(sales.entries.has_lines)
        if not len(with_currency := np.flatnonzero(sales.currency[sale_rows])):
            return size
        rows = sale_rows[with_currency[0] :][:CURRENCY_SAMPLE_SIZE]
        codes, times = sales.currency[rows], sales.entries.time[rows]
        is_unanimous = np.logical_and.accumulate((codes == codes[0]) | (codes == 0))
        closes_bin = times >= bins.get_bounds(times.item(0))[1] + lateness
        if (is_unanimous & closes_bin).any():
            amounts.currency = sales.currencies[codes.item(0)]
        elif len(rows) == CURRENCY_SAMPLE_SIZE:
            amounts.currency = sales.take(rows).find_main_currency()
        else:
            return rows.item(0)
        amounts.is_currency_provisional = False
        return size

    def _find_unverified_line(self, sales: IncomingSales, bins: BinAssigner, lateness: int) -> int:
        """Return the index of the first entry with a large line that needs a fuller sample."""
        entries = sales.entries
        if self._amounts.typical_line is not None or not sales.may_have_barcodes:
            return entries.size
        latest_time = entries.time.max(initial=MIN_TIME, where=entries.has_lines)
        for row in np.unique(entries.entry_of_line[outliers.find_large_lines(entries)]).tolist():
            if latest_time < bins.get_bounds(entries.time.item(row))[1] + lateness:
                return int(row)
        return entries.size

    def _release_sales(
        self,
        sales: IncomingSales,
        release_count: int,
        serialize: RecordSerializer,
        wall_time_us: int,
    ) -> tuple[IncomingSales, list[Rejection]]:
        """Validate and return the first `release_count` of `sales`, and buffer the rest."""
        metadata, amounts, records = self._metadata, self._amounts, self._records

        def get_record(source_index: int) -> bytes:
            return records[-1 - source_index] if source_index < 0 else serialize(source_index)

        self.is_changed |= self.buffer is not None
        self.buffer, self._records = None, []
        if release_count < sales.entries.size:
            remaining = sales.take(np.arange(release_count, sales.entries.size))
            self._records = [*map(get_record, remaining.source_index.tolist())]
            self.buffer = remaining._replace(
                source_index=-1 - np.arange(len(remaining.source_index))
            )
            sales, self.is_changed = sales.take(np.arange(release_count)), True
        metadata.progress.buffered_entry_count = len(self._records)
        typical_line = amounts.get_typical_line() if sales.may_have_barcodes else None
        result = check_values(metadata, sales, amounts.currency, typical_line, self._settings)
        update_metadata(metadata, result)
        self.rejections += [
            DeferredRejection(
                get_record(rejection.source_index),
                rejection.cause,
                rejection.code,
                rejection.is_partial,
            )
            for rejection in result.rejections
            if rejection.source_index < 0
        ]
        if metadata.progress.closed_until == MIN_TIME and self._can_be_misdated:
            self._keep_old_records(result.sales, get_record, wall_time_us)
        return result.sales, [
            rejection for rejection in result.rejections if rejection.source_index >= 0
        ]

    def _keep_old_records(
        self, sales: IncomingSales, get_record: RecordSerializer, wall_time_us: int
    ) -> None:
        """Keep the first messages if they are old, and any that is far older than those before."""
        times, max_time = sales.entries.time, self._metadata.watermarks.watermark.max_time
        if self._entry_count >= FIRST_RECORD_COUNT and len(times):
            newest = max(int(times.max()), max_time)
            if int(times.min()) >= newest - outliers.MISDATED_GAP:
                return
        has_lines = sales.entries.has_lines
        latest_time = np.maximum.accumulate(np.where(has_lines, times, MIN_TIME))
        is_old = times < np.maximum(latest_time, max_time) - outliers.MISDATED_GAP
        if first_count := min(FIRST_RECORD_COUNT - self._entry_count, len(times)):
            is_old[:first_count] = (
                times[:first_count] < wall_time_us + 2 * DAY - outliers.MISDATED_GAP
            )
            self._entry_count += first_count
            self.is_changed = True
        for row in np.flatnonzero(is_old & has_lines)[: MAX_OLD_RECORDS - len(self.old_records)]:
            self.old_records.append((times.item(row), get_record(sales.source_index.item(row))))
            self.is_changed = True


def _concat_sales(first: IncomingSales, second: IncomingSales) -> IncomingSales:
    assert first.arrival is not None
    assert second.arrival is not None
    currencies, codes = encode_currencies(first.get_currency_names() + second.get_currency_names())
    return IncomingSales(
        concat_sale_batches([first.entries, second.entries]),
        np.concatenate([first.source_index, second.source_index]),
        codes,
        currencies,
        ArrivalMetadata(
            np.append(first.arrival.partition, second.arrival.partition),
            np.append(first.arrival.is_keyed, second.arrival.is_keyed),
            np.append(first.arrival.timestamp_us, second.arrival.timestamp_us),
        ),
        MESSAGE_POLICY,
        may_have_barcodes=True,
    )
