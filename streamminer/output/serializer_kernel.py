"""Serialize columns to lines of text, without a Python object per row. A format is a template."""

from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import accumulate
from typing import NamedTuple

import msgspec
import numpy as np

from streamminer.jit import jit_inline, jit_no_refcount
from streamminer.jit.intrinsics import optimize_for_size, prefetch
from streamminer.model.arrays import Bytes, Codes, Floats, Hashes, Ints
from streamminer.model.money import SCALE

OP_NONE, OP_CHOICE, OP_ITEMS, OP_INTEGER, OP_AMOUNT, OP_FLOAT = range(6)
COMMA, MINUS, POINT, ZERO = b",-.0"
MAX_NUMBER_BYTES = 26
CHUNK_BYTES = 2 << 20
PREFETCH_DISTANCE = 16


class ChoiceField(NamedTuple):
    """For each row, `texts[values[row]]`."""

    texts: Sequence[str]
    values: Ints


class ItemsetField(NamedTuple):
    """Each row's items, as `texts` indexed through `RowSelection.text_indices`."""

    texts: Sequence[str]
    separator: str


class IntegerField(NamedTuple):
    values: Ints


class AmountField(NamedTuple):
    """Ten-thousandths, written exactly in currency units."""

    values: Ints


class FloatField(NamedTuple):
    """Floats, in the shortest form that round-trips."""

    values: Floats


type TemplatePart = str | ChoiceField | ItemsetField | IntegerField | AmountField | FloatField
type RowTemplate = Sequence[TemplatePart]


class RowSelection(NamedTuple):
    """The rows to write, in `order`. Row `r` has `items[item_starts[r]:item_ends[r]]`."""

    order: Ints
    item_starts: Ints
    item_ends: Ints
    items: Codes
    text_indices: Codes
    """For each item code, its index in `ItemsetField.texts`."""
    sort_items: bool
    """Whether to write each row's items in the order of `text_indices`."""


class _CompiledTemplate(NamedTuple):
    """The kernel's form of a template. Each step writes a literal, then one field."""

    steps: Ints
    """Per step: the literal's text index, the opcode, the first choice, the separator length."""
    words: Hashes
    """All the texts, each padded to whole words so that it is copied eight bytes at a time."""
    starts: Ints
    lengths: Ints


def serialize_rows(
    template: RowTemplate, rows: RowSelection, thread_count: int = 1
) -> Iterator[memoryview]:
    """Yield the rows as UTF-8, in chunks of at most about `CHUNK_BYTES`."""
    if not len(rows.order):
        return
    compiled, columns, max_row_bytes = _compile_template(
        template, int((rows.item_ends - rows.item_starts).max())
    )
    rows_per_chunk = max(1, CHUNK_BYTES // max_row_bytes)
    chunks = [
        rows.order[start : start + rows_per_chunk]
        for start in range(0, len(rows.order), rows_per_chunk)
    ]

    def serialize_chunk(chunk: Ints) -> memoryview:
        return _serialize_chunk(compiled, columns, rows, chunk, max_row_bytes)

    if thread_count == 1 or len(chunks) == 1:
        yield from map(serialize_chunk, chunks)
        return
    with ThreadPoolExecutor(thread_count) as executor:
        pending: deque[Future[memoryview]] = deque()
        for chunk in chunks:
            pending.append(executor.submit(serialize_chunk, chunk))
            if len(pending) > 2 * thread_count:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)


def _compile_template(
    template: RowTemplate, max_item_count: int
) -> tuple[_CompiledTemplate, dict[int, Ints | Floats], int]:
    """Return the compiled template, each step's column, and the maximum bytes per row."""
    texts: list[bytes] = []
    steps: list[tuple[int, int, int, int]] = []
    columns: dict[int, Ints | Floats] = {}
    literal, max_row_bytes = "", 0
    for part in (*template, None):
        if isinstance(part, str):
            literal += part
            continue
        separator = part.separator if isinstance(part, ItemsetField) else ""
        choices = part.texts if isinstance(part, ItemsetField | ChoiceField) else ()
        encoded = [(text + separator).encode() for text in choices]
        if isinstance(part, ChoiceField | IntegerField | AmountField | FloatField):
            columns[len(steps)] = part.values
        opcodes = {
            ChoiceField: OP_CHOICE,
            ItemsetField: OP_ITEMS,
            IntegerField: OP_INTEGER,
            AmountField: OP_AMOUNT,
            FloatField: OP_FLOAT,
        }
        opcode = OP_NONE if part is None else opcodes[type(part)]
        steps.append((len(texts), opcode, len(texts) + 1, len(separator.encode())))
        texts += [literal.encode(), *encoded]
        max_text_bytes = max(map(len, encoded), default=MAX_NUMBER_BYTES)
        max_row_bytes += len(literal.encode()) + max_text_bytes * (
            max_item_count if opcode == OP_ITEMS else 1
        )
        literal = ""
    padded = [text.ljust(len(text) // 8 * 8 + 8) for text in texts]
    compiled = _CompiledTemplate(
        np.array(steps, np.int64),
        np.frombuffer(b"".join(padded), np.uint64),
        np.array([0, *accumulate(len(text) // 8 for text in padded)], np.int64),
        np.array(list(map(len, texts)), np.int64),
    )
    return compiled, columns, max_row_bytes


def _serialize_chunk(
    compiled: _CompiledTemplate,
    columns: dict[int, Ints | Floats],
    rows: RowSelection,
    chunk: Ints,
    max_row_bytes: int,
) -> memoryview:
    item_starts = rows.item_starts.take(chunk)
    sizes = rows.item_ends.take(chunk) - item_starts
    items = np.empty(sizes.sum(), np.int32)
    _gather_items(rows.items, rows.text_indices, item_starts, sizes, rows.sort_items, items)
    cells = np.empty((len(compiled.steps), len(chunk)), np.int64)
    float_texts = b""
    for step, column in columns.items():
        if compiled.steps[step, 1] == OP_FLOAT:
            cells[step, 0] = len(float_texts)
            float_texts += msgspec.json.encode(column[chunk].tolist())[1:-1] + b","
        else:
            cells[step] = column[chunk]
    output = np.empty(len(chunk) * max_row_bytes + 16, np.uint8)
    output_words = np.ndarray((len(output) - 7,), np.uint64, output, strides=(1,))
    byte_count = _write_rows(
        compiled, cells, sizes, items, np.frombuffer(float_texts, np.uint8), output, output_words
    )
    return output[:byte_count].data


@jit_no_refcount
def _gather_items(
    items: Codes,
    text_indices: Codes,
    item_starts: Ints,
    sizes: Ints,
    sort_items: bool,
    output: Codes,
) -> None:
    """Write the text indices of the rows' items to `output`, sorted per row if `sort_items`."""
    optimize_for_size()
    position = 0
    for row in range(len(item_starts)):
        # The rows are in order of score, so their items are scattered in memory.
        next_row = min(row + PREFETCH_DISTANCE, len(item_starts) - 1)
        prefetch(items, item_starts[next_row])
        prefetch(items, item_starts[next_row] + sizes[next_row])
        for index in range(item_starts[row], item_starts[row] + sizes[row]):
            output[np.uint64(position)] = text_indices[np.uint32(items[np.uint64(index)])]
            position += 1
    row_start = 0
    for row in range(len(item_starts) if sort_items else 0):
        for index in range(row_start + 1, row_start + sizes[row]):
            item = output[index]
            while index > row_start and output[index - 1] > item:
                output[index] = output[index - 1]
                index -= 1
            output[index] = item
        row_start += sizes[row]


@jit_inline
def _write_text(
    compiled: _CompiledTemplate, text_index: int, output_words: Hashes, position: int
) -> int:
    """Copy whole words. The next write overwrites the padding after the text."""
    word_index = compiled.starts[np.uint64(text_index)]
    end = position + compiled.lengths[np.uint64(text_index)]
    output_words[np.uint64(position)] = compiled.words[np.uint64(word_index)]
    while position + 8 < end:
        position += 8
        word_index += 1
        output_words[np.uint64(position)] = compiled.words[np.uint64(word_index)]
    return int(end)


@jit_inline
def _write_number(value: int, is_amount: bool, output: Bytes, position: int) -> int:
    if value < 0:
        output[position] = MINUS
        position += 1
    integer_part, fraction, ten = np.uint64(abs(value)), np.uint64(0), np.uint64(10)
    if is_amount:
        integer_part, fraction = integer_part // np.uint64(SCALE), integer_part % np.uint64(SCALE)
    end, power_of_ten = position + 1, ten
    while integer_part >= power_of_ten:
        end += 1
        power_of_ten *= ten
    for index in range(end - 1, position - 1, -1):
        output[np.uint64(index)] = np.uint64(ZERO) + integer_part % ten
        integer_part //= ten
    if fraction:
        output[end] = POINT
        end += 1
    while fraction:
        fraction *= ten
        output[end] = np.uint64(ZERO) + fraction // np.uint64(SCALE)
        fraction %= np.uint64(SCALE)
        end += 1
    return end


@jit_no_refcount
def _write_rows(
    compiled: _CompiledTemplate,
    cells: Ints,
    sizes: Ints,
    items: Codes,
    float_texts: Bytes,
    output: Bytes,
    output_words: Hashes,
) -> int:
    """Write all rows and return the byte count.

    For a float step, `cells[step, 0]` is the offset of its next value in `float_texts`.
    """
    optimize_for_size()
    steps = compiled.steps
    position = row_start = 0
    for row in range(len(sizes)):
        for step in range(len(steps)):
            position = _write_text(compiled, steps[step, 0], output_words, position)
            opcode, first_choice = steps[step, 1], steps[step, 2]
            if opcode == OP_ITEMS and sizes[row]:
                for index in range(row_start, row_start + sizes[row]):
                    position = _write_text(
                        compiled, first_choice + items[np.uint64(index)], output_words, position
                    )
                position -= steps[step, 3]
            elif opcode == OP_CHOICE:
                position = _write_text(
                    compiled, first_choice + cells[step, row], output_words, position
                )
            elif opcode in (OP_INTEGER, OP_AMOUNT):
                position = _write_number(cells[step, row], opcode == OP_AMOUNT, output, position)
            elif opcode == OP_FLOAT:
                index = cells[step, 0]
                while float_texts[index] != COMMA:
                    output[position] = float_texts[index]
                    position += 1
                    index += 1
                cells[step, 0] = index + 1
        row_start += sizes[row]
    return position
