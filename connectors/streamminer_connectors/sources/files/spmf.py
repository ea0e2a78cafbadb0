"""Parser of SPMF's utility format: one basket per line, as `items:total:utilities[:time]`.

The total is ignored, because files with negative utilities include only the positive ones in it.
"""

import os
import re
from codecs import BOM_UTF8
from concurrent.futures import ThreadPoolExecutor
from itertools import accumulate, pairwise

import numpy as np

from streamminer.model import limits
from streamminer.model.arrays import Bytes, Codes
from streamminer.model.batch import DEFAULT_STREAM, TICK, Batch
from streamminer.model.errors import InputError
from streamminer.model.money import SCALE
from streamminer.model.read_result import ReadResult, SourceColumns
from streamminer.model.settings import Settings
from streamminer_connectors.sources.files import spmf_kernel as kernel
from streamminer_connectors.sources.files.spmf_kernel import ChunkResult, SpmfColumns

MIN_CHUNK_BYTES = 1 << 18
"""A thread takes longer to start than to parse less than this."""

_ERROR_MESSAGES = {
    kernel.BAD_ITEM: (
        f"items must be whole numbers from 0 to {kernel.MAX_ITEM_NUMBER:,}, separated by spaces"
    ),
    kernel.NO_UTILITIES: "it has no utilities",
    kernel.BAD_UTILITY: "a utility is not a number such as 12, -3 or 4.5",
    kernel.UTILITY_TOO_LARGE: f"a utility is past the limit of {kernel.MAX_UTILITY // SCALE:,}",
    kernel.COUNT_MISMATCH: "the numbers of items and of utilities differ",
    kernel.BAD_TIME: "the time or period must be one whole number, of at most 18 digits",
    kernel.MIXED_TIMES: "some lines have a time or period and some have none",
    kernel.TOO_MANY_ITEMS: (
        f"it has more than {kernel.MAX_BASKET_LINES:,} items, the limit for one basket"
    ),
}
_FIRST_BASKET = re.compile(rb"^[ \t]*([^#%@\s][^\n]*)", re.MULTILINE)
_BASKET = re.compile(rb"\d[\d \t]*:[-+\d.eE \t]*:[-+\d.eE \t]*(:[-\d \t]*)?")
_NAME = re.compile(rb"@ITEM=(\d{1,10})=([^\n]*)")


def is_spmf(prefix: bytes) -> bool:
    """Return whether a file that starts with `prefix` is in SPMF's utility format."""
    prefix = _normalise_newlines(prefix)
    first_basket = _FIRST_BASKET.search(prefix)
    if first_basket is None:
        return prefix.lstrip().startswith((b"@CONVERTED_FROM_TEXT", b"@ITEM="))
    return _BASKET.fullmatch(first_basket[1]) is not None


def read_spmf(name: str, data: bytes, settings: Settings) -> ReadResult:
    """Parse the file `data`. Raise `InputError` at the first invalid line."""
    data = _normalise_newlines(data)
    thread_count = settings.limits.threads or os.process_cpu_count() or 1
    chunk_count = max(min(thread_count, len(data) // MIN_CHUNK_BYTES), 1)
    columns, has_times = _parse_columns(name, data, chunk_count)
    if not (basket_count := len(columns.id)):
        raise InputError(f"{name} has no baskets")
    kernel.chain_baskets(columns.id, columns.offsets)
    item_numbers, line_numbers = _encode_items(columns.item), columns.line_number
    batch = Batch(
        streams=[DEFAULT_STREAM],
        currencies=[""],
        items=list(map(str, item_numbers)),
        names=_parse_item_names(name, data, item_numbers),
        stream=np.zeros(basket_count, np.int32),
        id=columns.id,
        time=columns.time,
        zone=np.full(basket_count, TICK, np.int32),
        source_index=line_numbers,
        offsets=columns.offsets,
        item=columns.item,
        quantity=np.full(len(columns.item), SCALE, np.int64),
        utility=columns.utility,
        measure="utility",
    )
    return ReadResult(
        name,
        batch,
        lambda: SourceColumns(list(map(str, line_numbers.tolist())), None),
        fields={"item": "items", "amount": "utilities"} | ({"time": "time"} if has_times else {}),
        notes=[
            f"SPMF's format, items:total:utilities{':time' if has_times else ', with no times'}."
        ],
    )


def _parse_columns(name: str, data: bytes, chunk_count: int) -> tuple[SpmfColumns, bool]:
    """Return the columns, and whether the lines have times."""
    chunks = _split_into_chunks(data, chunk_count)
    counts = [kernel.count_separators(chunk) for chunk in chunks]
    # A valid line of n items has a newline and at least 2n - 2 blanks. An invalid line may have
    # more items than that, and overwrite those of the next chunk, whose result is then not used.
    basket_starts = [0, *accumulate(newline_count for newline_count, _ in counts)]
    line_starts = [0, *accumulate(sum(chunk_counts) // 2 for chunk_counts in counts)]
    columns = SpmfColumns(
        np.empty(basket_starts[-1], np.uint64),
        np.empty(basket_starts[-1], np.int64),
        np.empty(basket_starts[-1], np.int64),
        np.empty(basket_starts[-1] + 1, np.int64),
        np.empty(2 * line_starts[-1] + 2 * len(chunks), np.int32),
        np.empty(line_starts[-1] + 1, np.int64),
    )

    def parse_chunk(chunk: Bytes, basket_start: int, line_start: int) -> ChunkResult:
        output = _slice_columns(columns, basket_start, basket_starts[-1], line_start, None)
        return ChunkResult(*kernel.parse_chunk(chunk, basket_start, output))

    first_arguments, *other_arguments = zip(chunks, basket_starts, line_starts, strict=False)
    with ThreadPoolExecutor(len(chunks)) as executor:
        futures = [executor.submit(parse_chunk, *arguments) for arguments in other_arguments]
        results = [parse_chunk(*first_arguments), *(future.result() for future in futures)]
    time_flags = {result.has_times for result in results}
    if any(result.error_code for result in results) or time_flags >= {0, 1}:
        if len(chunks) > 1:  # Only a pass in order can tell which error is the first.
            return _parse_columns(name, data, 1)
        raise _create_parse_error(name, data, results[0].error_position, results[0].error_code)

    basket_count = line_count = 0
    for result, basket_start, line_start in zip(results, basket_starts, line_starts, strict=False):
        if (basket_start, line_start) != (basket_count, line_count):  # Comments or extra blanks.
            _move_chunk(columns, result, (basket_start, line_start), (basket_count, line_count))
        basket_count += result.basket_count
        line_count += result.line_count
    return _slice_columns(columns, 0, basket_count, 0, line_count), 1 in time_flags


def _split_into_chunks(data: bytes, chunk_count: int) -> list[Bytes]:
    """Return at most `chunk_count` views of whole lines of `data`."""
    ends = {
        data.index(b"\n", (len(data) - 1) * (index + 1) // chunk_count) + 1
        for index in range(chunk_count)
    }
    array = np.frombuffer(data, np.uint8)
    return [array[start:end] for start, end in pairwise([0, *sorted(ends)])]


def _slice_columns(
    columns: SpmfColumns, basket_start: int, basket_end: int, line_start: int, line_end: int | None
) -> SpmfColumns:
    baskets, lines = slice(basket_start, basket_end), slice(line_start, line_end)
    return SpmfColumns(
        columns.id[baskets],
        columns.time[baskets],
        columns.line_number[baskets],
        columns.offsets[basket_start : basket_end + 1],
        columns.item[lines],
        columns.utility[lines],
    )


def _move_chunk(
    columns: SpmfColumns, result: ChunkResult, source: tuple[int, int], target: tuple[int, int]
) -> None:
    """Move a chunk's rows from `source` to `target`, which are indices of a basket and a line."""
    old, new = (
        _slice_columns(
            columns, basket, basket + result.basket_count, line, line + result.line_count
        )
        for basket, line in (source, target)
    )
    new.id[:], new.time[:], new.line_number[:] = old.id, old.time, old.line_number
    new.offsets[1:], new.item[:], new.utility[:] = old.offsets[1:], old.item, old.utility


def _encode_items(items: Codes) -> list[int]:
    """Replace the numbers in `items` by codes, and return the number of each code."""
    distinct_numbers, max_item_number = None, int(items.max())
    if max_item_number > len(items):  # A table indexed by number would be larger than the input.
        distinct_numbers, items[:] = np.unique(items, return_inverse=True)
        max_item_number = len(distinct_numbers)
    code_by_number, numbers = np.full((2, max_item_number + 1), -1, np.int32)
    numbers = numbers[: kernel.encode_items(items, code_by_number, numbers)]
    item_numbers: list[int] = (
        numbers if distinct_numbers is None else distinct_numbers[numbers]
    ).tolist()
    return item_numbers


def _normalise_newlines(data: bytes) -> bytes:
    """Return `data` with every line ended by LF, so the kernel needs no bounds checks."""
    data = data.removeprefix(BOM_UTF8)
    if b"\r" in data:
        data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    return data if data.endswith(b"\n") else data + b"\n"


def _parse_item_names(name: str, data: bytes, item_numbers: list[int]) -> list[str]:
    if b"@" not in data:
        return [""] * len(item_numbers)
    name_by_number = {
        int(item): text.decode(errors="replace").strip() for item, text in _NAME.findall(data)
    }
    for item, text in name_by_number.items():
        if len(text) > limits.MAX_TEXT_LENGTH:
            raise InputError(
                f"{name}: the name of item {item} is past the limit of "
                f"{limits.MAX_TEXT_LENGTH:,} characters"
            )
    return [name_by_number.get(number, "") for number in item_numbers]


def _create_parse_error(name: str, data: bytes, position: int, error_code: int) -> InputError:
    line_number = data.count(b"\n", 0, position) + 1
    line = data[data.rfind(b"\n", 0, position) + 1 : data.index(b"\n", position)]
    excerpt = line[:80].decode(errors="replace") + "…" * (len(line) > 80)
    return InputError(
        f"{name}, line {line_number}: {_ERROR_MESSAGES[error_code]}.\n  {excerpt}\n"
        "A line of SPMF's format is items:total:utilities, such as 3 5:9:4 5, then perhaps :time."
    )
