"""Sales as readers and decoders pass them to the engine: columns, with no object per line."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from streamminer.model.arrays import Bools, Codes, Hashes, Ints, Prices
from streamminer.model.unit_prices import concat_prices, take_prices

DEFAULT_STREAM = "all"
ANY_STREAM = -1
"""In `Batch.stream`: a tombstone that does not name its stream."""

# `Batch.zone` holds the offset that a time was written with, in seconds east of UTC, or one of:
LOCAL = 1_000_000
"""A date and time with no offset."""
DATE = 1_000_001
"""A date alone; its time is that date's midnight."""
UTC = 1_000_002
"""An epoch time, or one that ends in Z."""
TICK = 1_000_003
"""A bare integer, as in SPMF's files; its time is that integer."""
UNTIMED = 1_000_004
"""A tombstone with no time."""

type Measure = Literal["profit", "revenue", "utility"]


@dataclass(frozen=True, slots=True)
class Batch:
    """Entries in the order read. An entry is a whole basket, or one line if `per_line`.

    The reader has checked every value against `limits`, trimmed the texts, left out what is not
    to be mined, and, within one file, kept only the last row of each line id. The engine does
    the rest: zones, business days, which entries are one basket, and summing equal items.

    An entry with no lines is a tombstone: it deletes the entry that it would have replaced.
    """

    streams: Sequence[str]
    currencies: Sequence[str]
    """One for each of `streams`, "" if unknown. A stream in two currencies is listed twice."""
    items: Sequence[str]
    names: Sequence[str]
    """One for each of `items`, "" if unknown. An item under two names is listed twice."""

    stream: Codes
    """Per entry, an index into `streams`."""
    id: Hashes
    """Per entry, `hash_texts` of its basket's id; 0 if it has none, and then it always counts.
    An entry of a file always has an id, made up if need be, so that it can be fed twice."""
    time: Ints
    """Per entry, microseconds from 1970-01-01T00:00 to the local time as written."""
    zone: Codes
    source_index: Ints
    """Per entry, its line number in the file or its index in the `Messages`."""
    offsets: Ints
    """Entry `e` has the lines from `offsets[e]` up to `offsets[e + 1]`."""

    item: Codes
    """Per line, an index into `items`."""
    quantity: Ints
    """Per line, in ten-thousandths."""
    utility: Ints
    """Per line, in ten-thousandths."""

    measure: Measure
    per_line: bool = False
    unique_id: bool = False
    line_id: Hashes | None = None
    """Per entry of a live `per_line` feed, the hash of its line's id, or 0. With `unique_id` it
    alone names the line within its stream, so it must cover the basket's id where lines are
    numbered per basket."""
    cancelled_items: Hashes | None = None
    """Per entry, 0 unless it is a cancellation or a delete, and then `hash_item_sets` of the items
    that it lists. Other entries with no lines, such as wholly excluded baskets, have 0."""
    arrival: ArrivalMetadata | None = None
    """The record metadata of live entries. A batch without it is one whole file."""
    omitted: OmittedLines | None = None
    """Lines that were sold but are not among the entries. A batch with no entries may have some."""
    unit_price: Prices | None = None
    """Per line. See `model.unit_prices`."""

    def __len__(self) -> int:
        return len(self.time)

    def get_line_indices(self, entry_indices: Ints) -> Ints:
        """Return the indices of the lines of the entries `entry_indices`, in that order."""
        line_counts = np.diff(self.offsets)[entry_indices]
        shifts = self.offsets[entry_indices] - (np.cumsum(line_counts) - line_counts)
        indices: Ints = np.repeat(shifts, line_counts) + np.arange(line_counts.sum())
        return indices

    def take(self, entry_indices: Ints) -> Batch:
        """Return the entries `entry_indices` with their lines. `omitted` is unchanged."""
        line_indices = self.get_line_indices(entry_indices)
        cancelled_items = self.cancelled_items
        return replace(
            self,
            stream=self.stream[entry_indices],
            id=self.id[entry_indices],
            time=self.time[entry_indices],
            zone=self.zone[entry_indices],
            source_index=self.source_index[entry_indices],
            line_id=None if self.line_id is None else self.line_id[entry_indices],
            cancelled_items=None if cancelled_items is None else cancelled_items[entry_indices],
            arrival=None if self.arrival is None else self.arrival.take(entry_indices),
            offsets=np.concatenate([[0], np.cumsum(np.diff(self.offsets)[entry_indices])]),
            item=self.item[line_indices],
            quantity=self.quantity[line_indices],
            utility=self.utility[line_indices],
            unit_price=take_prices(self.unit_price, line_indices),
        )

    def renumber_sources(self, new_indices: Ints) -> Batch:
        """Replace each source index `i` by `new_indices[i]`, also in `omitted`."""
        omitted = self.omitted
        if omitted is not None:
            omitted = omitted._replace(source_index=new_indices[omitted.source_index])
        return replace(self, source_index=new_indices[self.source_index], omitted=omitted)


class OmittedLines(NamedTuple):
    """Sold lines that are not mined, for a missing cost, an invalid amount or `catalogue.exclude`.

    The alerts use them to distinguish missing data from a fall in sales. Each field has one value
    per line. `stream` and `item` are `hash_texts` values, and the next three are as in `Batch`.
    """

    stream: Hashes
    item: Hashes
    id: Hashes
    time: Ints
    zone: Codes
    is_excluded: Bools
    source_index: Ints
    """As `Batch.source_index`."""


class ArrivalMetadata(NamedTuple):
    """The partition, key and timestamp of the record of each entry of a live feed."""

    partition: Codes
    is_keyed: Bools
    """Whether the message's key is the name of its stream."""
    timestamp_us: Ints
    """The record's own timestamp, in microseconds of UTC, or 0."""

    def take(self, indices: Ints | Bools) -> ArrivalMetadata:
        return ArrivalMetadata(
            self.partition[indices], self.is_keyed[indices], self.timestamp_us[indices]
        )


class Rejection(NamedTuple):
    """An entry or a line that was not counted."""

    source_index: int
    """As `Batch.source_index`."""
    cause: str
    is_partial: bool = False
    """Only a line was left out, and the rest of the message counts."""
    row_count: int = 1
    """How many rows of a file this stands for. `source_index` is the first of them."""
    code: str = ""
    """The kind of error, in snake case, for code that groups or inspects rejections."""
    parameters: Mapping[str, str] = frozendict()
    """The names that `cause` was formatted with, such as "column" or "item"."""


def create_empty_batch() -> Batch:
    codes, integers = np.empty(0, np.int32), np.empty(0, np.int64)
    return Batch(
        streams=[],
        currencies=[],
        items=[],
        names=[],
        stream=codes,
        id=np.empty(0, np.uint64),
        time=integers,
        zone=codes,
        source_index=integers,
        offsets=np.zeros(1, np.int64),
        item=codes,
        quantity=integers,
        utility=integers,
        measure="revenue",
    )


def concat_batches(batches: Sequence[Batch]) -> Batch:
    """Concatenate the entries and the omitted lines of `batches`, which have no `arrival`.

    `measure`, `per_line` and `unique_id` are those of the first batch that has entries.
    """
    non_empty = [batch for batch in batches if len(batch)] or [create_empty_batch()]
    result = non_empty[0] if len(non_empty) == 1 else _concat_entries(non_empty)
    if omitted := [batch.omitted for batch in batches if batch.omitted]:
        columns = map(np.concatenate, zip(*omitted, strict=True))
        result = replace(result, omitted=OmittedLines(*columns))
    return result


def _concat_entries(batches: Sequence[Batch]) -> Batch:
    code_by_stream: dict[tuple[str, str], int] = {}
    code_by_item: dict[tuple[str, str], int] = {}
    stream_codes, item_codes = [], []
    for batch in batches:
        pairs = zip(batch.streams, batch.currencies, strict=True)
        codes = [code_by_stream.setdefault(pair, len(code_by_stream)) for pair in pairs]
        stream_codes.append(np.array([*codes, ANY_STREAM], np.int32)[batch.stream])
        pairs = zip(batch.items, batch.names, strict=True)
        codes = [code_by_item.setdefault(pair, len(code_by_item)) for pair in pairs]
        item_codes.append(np.array(codes, np.int32)[batch.item])
    return replace(
        batches[0],
        streams=[stream for stream, _ in code_by_stream],
        currencies=[currency for _, currency in code_by_stream],
        items=[item for item, _ in code_by_item],
        names=[name for _, name in code_by_item],
        stream=np.concatenate(stream_codes),
        id=np.concatenate([batch.id for batch in batches]),
        time=np.concatenate([batch.time for batch in batches]),
        zone=np.concatenate([batch.zone for batch in batches]),
        source_index=np.concatenate([batch.source_index for batch in batches]),
        line_id=_concat_hashes(batches, [batch.line_id for batch in batches]),
        cancelled_items=_concat_hashes(batches, [batch.cancelled_items for batch in batches]),
        offsets=np.cumsum(np.concatenate([[0], *(np.diff(batch.offsets) for batch in batches)])),
        item=np.concatenate(item_codes),
        quantity=np.concatenate([batch.quantity for batch in batches]),
        utility=np.concatenate([batch.utility for batch in batches]),
        unit_price=concat_prices(
            [batch.unit_price for batch in batches], [len(batch.item) for batch in batches]
        ),
    )


def _concat_hashes(batches: Sequence[Batch], columns: Sequence[Hashes | None]) -> Hashes | None:
    """Concatenate an optional column of each batch, with zeros where a batch lacks it."""
    if all(column is None for column in columns):
        return None
    return np.concatenate(
        [
            np.zeros(len(batch), np.uint64) if column is None else column
            for batch, column in zip(batches, columns, strict=True)
        ]
    )
