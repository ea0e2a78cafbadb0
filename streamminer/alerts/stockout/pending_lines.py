"""The lines that await their check, and the watermarks that assign each line to a slot.

Whether a line is late depends only on the lines before it in its partition. So the checks see the
same lines for any batch size, however far out of order they arrive.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from streamminer.alerts.stockout.records import LINE, Records
from streamminer.jit import jit_cached
from streamminer.model.arrays import Codes, Hashes, Ints
from streamminer.model.settings.time import DAY
from streamminer.windowing.sale_batch import MAX_TIME, SaleBatch
from streamminer.windowing.watermark import MAX_UNCONFIRMED_TIMES, MIN_TIME

BLOB_PREFIX = "stockouts/lines/"
MAX_MERGED_LINES = 2_000
"""While at most this many lines are pending, a checkpoint stores them as one blob."""
MAX_DELAY = 2 * DAY
"""A line that is later than this says nothing about the current stock, and is dropped."""
PARTITION, WATERMARK, _RECENT_TIMES = 0, 1, 2
WATERMARK_COLUMN_COUNT = _RECENT_TIMES + MAX_UNCONFIRMED_TIMES
"""A row of watermarks has a partition, its watermark, and its latest distinct basket times."""
_OPAQUE_LINE = np.dtype((np.void, LINE.itemsize))
"""numpy copies this type several times faster than one with fields."""


@dataclass(slots=True)
class _Chunk:
    lines: Records
    """Sorted by check time."""
    first_time: int
    blob_name: str | None = None


class PendingLines:
    """Sorted chunks of lines. A large chunk is stored once, and deleted when all is checked."""

    def __init__(self) -> None:
        self.first_time = MAX_TIME
        """The earliest check time."""
        self.entry_count = 0
        """The number of entries ever added, which numbers the baskets that have no id."""
        self._chunks: list[_Chunk] = []
        self._stored_names: set[str] = set()

    def add_entries(self, entries: SaleBatch, min_check_times: Ints) -> None:
        """Add the sold lines of `entries`, each to be checked no earlier than its minimum."""
        lines = np.empty(len(entries.label), LINE)
        line_count, is_sorted = _flatten_entries(
            entries.basket,
            entries.time,
            min_check_times,
            entries.offsets,
            entries.labels.keys[entries.label],
            entries.quantity,
            entries.utility,
            self.entry_count,
            lines,
        )
        self.entry_count += entries.size
        self._add_chunk(lines[:line_count] if is_sorted else _sort_lines(lines[:line_count]))

    def add_sightings(self, items: Hashes, times: Ints, min_check_time: int) -> None:
        """Add sales of `items` that end their gaps, but count as no basket."""
        lines = np.zeros(len(items), LINE)
        lines["item"], lines["time"] = items, times
        lines["check_time"] = np.maximum(times, min_check_time)
        self._add_chunk(_sort_lines(lines))

    def read_lines(self, until: int) -> Records:
        """Return the sorted lines with a check time before `until`, and possibly later ones."""
        parts = [chunk.lines for chunk in self._chunks if chunk.first_time < until]
        if len(parts) == 1:
            return parts[0]
        return _merge_lines([lines[: _count_lines_before(lines, until)] for lines in parts])

    def remove_lines(self, until: int) -> None:
        """Remove the lines with a check time before `until`."""
        chunks, self._chunks, self.first_time = self._chunks, [], MAX_TIME
        for chunk in chunks:
            self._add_chunk(chunk.lines[_count_lines_before(chunk.lines, until) :], chunk.blob_name)

    def take_changes(self) -> Iterator[tuple[str, bytes | None]]:
        """Yield the blobs changed since the last call. None deletes a blob."""
        if any(chunk.blob_name is None for chunk in self._chunks):
            is_small = sum(len(chunk.lines) for chunk in self._chunks) <= MAX_MERGED_LINES
            merged = [chunk.lines for chunk in self._chunks if is_small or not chunk.blob_name]
            self._chunks = [chunk for chunk in self._chunks if chunk.blob_name and not is_small]
            names = {chunk.blob_name for chunk in self._chunks}
            name = min({f"{BLOB_PREFIX}{number}" for number in range(len(names) + 1)} - names)
            assert name is not None
            self._add_chunk(lines := _merge_lines(merged), name)
            yield name, lines.tobytes()
        stored_names = {chunk.blob_name for chunk in self._chunks if chunk.blob_name}
        yield from dict.fromkeys(sorted(self._stored_names - stored_names)).items()
        self._stored_names = stored_names

    def restore_blobs(self, blobs: Mapping[str, bytes], checked_until: int) -> None:
        self._stored_names = {name for name in blobs if name.startswith(BLOB_PREFIX)}
        for name in sorted(self._stored_names):
            self._add_chunk(np.frombuffer(bytearray(blobs[name]), LINE), name)
        self.remove_lines(checked_until)

    def _add_chunk(self, lines: Records, blob_name: str | None = None) -> None:
        if len(lines):
            first_time = lines.item(0)[0]
            self._chunks.append(_Chunk(lines, first_time, blob_name))
            self.first_time = min(self.first_time, first_time)


def _merge_lines(parts: list[Records]) -> Records:
    return _sort_lines(np.frombuffer(bytearray().join(part.data for part in parts), LINE))


def _sort_lines(lines: Records) -> Records:
    if _is_sorted(lines):
        return lines
    return lines.view(_OPAQUE_LINE)[lines["check_time"].argsort(kind="stable")].view(LINE)


@jit_cached
def _is_sorted(lines: Records) -> bool:
    is_sorted = True
    for i in range(1, len(lines)):
        is_sorted &= lines[i]["check_time"] >= lines[i - 1]["check_time"]
    return is_sorted


@jit_cached
def _count_lines_before(lines: Records, until: int) -> int:
    low, high = 0, len(lines)
    while low < high:  # `np.searchsorted` would copy the column.
        middle = (low + high) // 2
        low, high = (middle + 1, high) if lines[middle]["check_time"] < until else (low, middle)
    return low


@jit_cached
def _flatten_entries(
    baskets: Hashes,
    times: Ints,
    min_check_times: Ints,
    offsets: Ints,
    items: Hashes,
    quantities: Ints,
    utilities: Ints,
    first_number: int,
    out: Records,
) -> tuple[int, bool]:
    """Write all lines but refunds to `out`. Return their count and if they are sorted."""
    count, is_sorted, previous_time = 0, True, MIN_TIME
    for entry in range(len(times)):
        time = times[entry]
        check_time = max(time, min_check_times[entry])
        if offsets[entry] == offsets[entry + 1] or check_time - time > MAX_DELAY:
            continue
        is_sorted &= check_time >= previous_time
        previous_time = check_time
        basket = baskets[entry] if baskets[entry] else np.uint64(first_number + entry + 1)
        for i in range(offsets[entry], offsets[entry + 1]):
            if quantities[i] > 0:
                line = out[count]
                line["check_time"], line["time"] = check_time, time
                # A late basket may be a resend, so it is not counted.
                line["basket"] = basket if check_time == time else np.uint64(0)
                line["item"], line["utility"] = items[i], utilities[i]
                count += 1
    return count, is_sorted


def advance_watermarks(
    watermarks: Ints, partitions: Codes, times: Ints, lateness: int, slot_length: int
) -> tuple[Ints, Ints]:
    """Advance `watermarks` over `times`, which are in order of arrival.

    A jump of more than `lateness` counts once `MAX_UNCONFIRMED_TIMES` further times confirm it, so
    a basket with a wrong time does not make the others late.

    Returns
    -------
    watermarks
        With a row for each new partition.
    due_times
        For each of `times`, the end of the last slot that its partition had already made due.
    """
    due_times, index = np.empty(len(times), np.int64), 0
    arguments = partitions, times, lateness, slot_length, due_times
    while (index := _observe_times(watermarks, index, *arguments)) < len(times):
        new_row = [partitions.item(index)] + [MIN_TIME] * (WATERMARK_COLUMN_COUNT - 1)
        watermarks = np.append(watermarks, [new_row], axis=0)
    return watermarks, due_times


@jit_cached
def _observe_times(
    watermarks: Ints,
    first_index: int,
    partitions: Codes,
    times: Ints,
    lateness: int,
    slot_length: int,
    due_times: Ints,
) -> int:
    """Return the index of the first time whose partition has no row, or else the length."""
    row = 0
    for i in range(first_index, len(times)):
        if i == first_index or partitions[i] != partitions[i - 1]:
            row = 0
            while row < len(watermarks) and watermarks[row, PARTITION] != partitions[i]:
                row += 1
            if row == len(watermarks):
                return i
        time, watermark = times[i], watermarks[row, WATERMARK]
        due_times[i] = (watermark - lateness) // slot_length * slot_length
        if time != watermarks[row, WATERMARK_COLUMN_COUNT - 1]:
            confirmed_time = time
            for column in range(_RECENT_TIMES, WATERMARK_COLUMN_COUNT):
                confirmed_time = min(confirmed_time, watermarks[row, column])
                is_last = column == WATERMARK_COLUMN_COUNT - 1
                watermarks[row, column] = time if is_last else watermarks[row, column + 1]
            is_near = time <= watermark + lateness
            watermarks[row, WATERMARK] = max(watermark, time if is_near else confirmed_time)
    return len(times)
