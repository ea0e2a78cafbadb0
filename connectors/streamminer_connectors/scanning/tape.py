"""Scan the keys or the values of a poll, and select the scalars at some paths as columns."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from streamminer.model.arrays import Bytes, Hashes, Ints
from streamminer.model.limits import MAX_MESSAGE_BYTES
from streamminer.model.packed_bytes import PackedBytes
from streamminer_connectors.scanning import tokens as token
from streamminer_connectors.scanning.binary_kernel import scan_binary
from streamminer_connectors.scanning.formats import MessageFormat
from streamminer_connectors.scanning.json_kernel import scan_json

_MAX_FORMAT_COUNT = 8
"""The number of messages of one poll whose format is looked up."""
_MAX_TOKEN_COUNT = 1 << 23
MAX_SELECTED_PATHS = token.SELECTION_SLOT_COUNT // 2
_STRUCTURED_KEY_STARTS = list(b'\0{"')


class Tape(NamedTuple):
    """The tokens of a poll's messages at `indices`. Entry `i` has `starts[i]:ends[i]`."""

    format: MessageFormat
    data: Bytes
    tokens: token.Tokens
    indices: Ints
    starts: Ints
    ends: Ints
    shapes: Hashes

    def take(self, entries: Ints) -> Tape:
        columns = self.indices, self.starts, self.ends, self.shapes
        return Tape(self.format, self.data, self.tokens, *(column[entries] for column in columns))  # type: ignore[arg-type]

    def list_tags(self, entry: int) -> list[int]:
        return list(self.tokens[self.starts[entry] : self.ends[entry], 0].tolist())

    def select_cells(
        self, paths: Sequence[token.KeyPath], line_path: token.KeyPath | None
    ) -> tuple[list[Ints], Ints]:
        """Return the cells at each of `paths`, as `select_cells` has them, and the line offsets."""
        slots = np.full((token.SELECTION_SLOT_COUNT, 2), -1, np.int64)
        for column, keys in enumerate([line_path, *paths]):
            if keys is not None:
                path = token.hash_path(keys)
                slot = (path >> 8) % len(slots)
                while slots[slot, 1] >= 0:
                    slot = (slot + 1) % len(slots)
                slots[slot] = np.uint64(path).view(np.int64), column
        arguments = self.data, self.tokens, self.starts, self.ends, slots
        counts, offsets = np.zeros(len(paths) + 1, np.int64), np.zeros(len(self.ends) + 1, np.int64)
        token.select_cells(*arguments, counts, np.empty((4, 0), np.int64), offsets)
        cells, ends = np.empty((4, counts.sum()), np.int64), counts.cumsum()
        token.select_cells(*arguments, ends - counts, cells, offsets)
        return np.split(cells, ends[:-1], axis=1)[1:], offsets


def scan_messages(
    messages: PackedBytes, indices: Ints, get_format: Callable[[bytes], MessageFormat | None]
) -> Iterator[Tape]:
    """Yield a tape for each frequent format among the `messages` at `indices`.

    Messages that are malformed, or that the scanner does not support, are in no tape.
    """
    lengths = messages.lengths[indices]
    indices = indices[(lengths > 0) & (lengths <= MAX_MESSAGE_BYTES)]
    for _ in range(_MAX_FORMAT_COUNT):
        if not len(indices):
            return
        matches = np.zeros(len(indices), np.bool_)
        if message_format := get_format(messages[int(indices[len(indices) // 2])] or b""):
            candidates = messages.take(indices)
            prefix = np.frombuffer(bytearray(message_format.prefix or b"{"), np.uint8)
            token.match_prefix(
                messages.data, candidates.starts, candidates.lengths, prefix, matches
            )
            yield _scan_format(messages, indices[matches], message_format)
        matches[len(indices) // 2] = True
        indices = indices[~matches]


def scan_keys(
    keys: PackedBytes, indices: Ints, get_format: Callable[[bytes], MessageFormat | None]
) -> Iterator[Tape]:
    """Like `scan_messages`, with a further tape for the keys that are plain text or absent."""
    starts, lengths = keys.starts[indices], keys.lengths[indices].clip(0)
    is_text = (lengths == 0) | ~np.isin(keys.data[starts], _STRUCTURED_KEY_STARTS)
    yield from scan_messages(keys, indices[~is_text], get_format)
    if len(entries := np.flatnonzero(is_text & (lengths <= MAX_MESSAGE_BYTES))):
        tags = np.where(lengths[entries], token.TEXT | token.IS_SPAN, token.NULL).astype(np.uint64)
        payloads = starts[entries] << token.LENGTH_BITS | lengths[entries]
        tokens, positions = np.column_stack([tags, payloads.view(np.uint64)]), np.arange(len(tags))
        yield Tape(
            MessageFormat("text"),
            keys.data,
            tokens,
            indices[entries],
            positions,
            positions + 1,
            tags,
        )


def _scan_format(messages: PackedBytes, indices: Ints, message_format: MessageFormat) -> Tape:
    data, starts = messages.data, messages.starts[indices] + len(message_format.prefix)
    ends = messages.starts[indices] + messages.lengths[indices]
    if message_format.syntax == "connect":
        ends -= data[ends - 1] == ord("}")
        ends[data[ends] != ord("}")] = -1
    program, bounds = message_format.program, np.zeros(len(indices) + 1, np.int64)
    # A binary format has tokens that take no byte. Pages that stay untouched cost nothing.
    capacity = int((ends - starts).clip(0).sum()) + token.MAX_DEPTH + 4
    capacity += len(indices) * len(program.instructions) if program else 0
    tokens = np.empty((min(capacity, _MAX_TOKEN_COUNT), 2), np.uint64)
    stack = token.create_shape_stack()
    if program:
        state = np.zeros(len(program.table), np.int64)
        scan_binary(data, starts, ends, program.table, state, tokens, bounds)
    else:
        scan_json(data, starts, ends, stack.ravel(), tokens, bounds)
    shapes = np.empty(len(indices), np.uint64)
    token.hash_shapes(data, tokens, bounds, stack, shapes)
    tape = Tape(message_format, data, tokens, indices, bounds[:-1], bounds[1:], shapes)
    return tape.take(np.flatnonzero(shapes))
