"""How the messages that share a prefix are scanned, and how their payloads become values."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple

import msgspec
import numpy as np

from streamminer.model.arrays import Bytes, Ints
from streamminer.model.packed_bytes import PackedBytes, concat_bytes
from streamminer_connectors.scanning.binary_kernel import Instruction
from streamminer_connectors.scanning.tokens import (
    CONTROL_KEYS,
    IS_CONTROL,
    LENGTH_BITS,
    MAX_DEPTH,
    KeyPath,
    hash_path,
)
from streamminer_connectors.serialization.json import decode_json
from streamminer_connectors.serialization.logical_types import ConversionPlan, apply_logical_types

_MAX_INSTRUCTIONS = 5_000

type PayloadDecoder = Callable[[Bytes, Ints], list[Any]]
"""Returns the values of some payloads, given the message buffer."""


class LeafType(NamedTuple):
    """How the scalars at one path become the values that the generic deserializer gives."""

    decode: PayloadDecoder
    convert: Callable[[Any], Any] | None = None
    """Applied to each decoded value. If it raises, the message may be invalid."""


def decode_spans(data: Bytes, payloads: Ints) -> list[Any]:
    return list(_get_spans(data, payloads))


def decode_texts(data: Bytes, payloads: Ints) -> list[Any]:
    view, spans = data.data, _get_spans(data, payloads)
    bounds = zip(spans.starts.tolist(), (spans.starts + spans.lengths).tolist(), strict=True)
    return [str(view[start:end], "utf-8", "backslashreplace") for start, end in bounds]


def decode_zigzag(data: Bytes, payloads: Ints) -> list[Any]:
    return list(((payloads.view(np.uint64) >> 1).view(np.int64) ^ -(payloads & 1)).tolist())


def create_cast(dtype: type[np.generic]) -> PayloadDecoder:
    """Return a decoder that reads the low bytes of each payload as `dtype`."""
    return lambda data, payloads: payloads.astype(f"u{dtype().itemsize}").view(dtype).tolist()


def _decode_json_scalars(data: Bytes, payloads: Ints) -> list[Any]:
    texts = concat_bytes([_get_spans(data, payloads)])
    texts.data[texts.starts + texts.lengths] = ord(",")
    return list(decode_json(b"[%b]" % texts.data[:-1].tobytes()))


def _get_spans(data: Bytes, payloads: Ints) -> PackedBytes:
    return PackedBytes(data, payloads >> LENGTH_BITS, payloads & (1 << LENGTH_BITS) - 1)


@dataclass
class Program:
    """The instructions for `scan_binary`, and the type of each scalar that they read."""

    instructions: list[Instruction] = field(default_factory=list)
    leaves: dict[KeyPath, LeafType] = field(default_factory=dict)

    def add_instruction(
        self, operation: int, keys: KeyPath, kind: int = 0, field_tag: int = 0, argument: int = 0
    ) -> int:
        """Append an instruction for the value at `keys`, and return its index."""
        flags = IS_CONTROL if keys and keys[-1] in CONTROL_KEYS else 0
        tag = int(np.uint64(hash_path(keys) | flags | kind).view(np.int64))
        self.instructions.append(Instruction(operation, tag, field_tag, argument))
        return len(self.instructions) - 1

    def set_target(self, index: int, target: int | None = None) -> None:
        """Make the instruction `index` jump to `target`, by default the next to be added."""
        target = len(self.instructions) if target is None else target
        self.instructions[index] = self.instructions[index]._replace(target=target)

    def can_nest(self, keys: KeyPath) -> bool:
        """Return whether a container at `keys` is within the limits, which end any recursion."""
        return len(keys) < MAX_DEPTH - 1 and len(self.instructions) < _MAX_INSTRUCTIONS

    @cached_property
    def table(self) -> Ints:
        return np.array(self.instructions, np.int64)


class MessageFormat(msgspec.Struct, frozen=True):
    """The format of the keys or values that start with `prefix`."""

    syntax: Literal["json", "connect", "binary", "text"]
    """With "connect", `prefix` has a schema and the payload is scanned."""
    prefix: bytes = b""
    plan: ConversionPlan = None
    program: Program | None = None

    def get_leaf_type(self, keys: KeyPath) -> LeafType:
        if self.program:
            return self.program.leaves[keys]
        return LeafType(decode_texts if self.syntax == "text" else _decode_json_scalars)

    def get_logical_conversion(self, keys: KeyPath) -> Callable[[Any], Any] | None:
        """Return the part of `plan` that follows the `LeafType` of the scalar at `keys`."""
        plan = self.plan
        for key in keys:
            if key is None:
                plan = plan[0] if isinstance(plan, list) else None
            else:
                plan = plan.get(key) if isinstance(plan, dict) else None
        name = next(filter(None, reversed(keys)), "the value")
        return (lambda value: apply_logical_types(plan, value, name)) if callable(plan) else None
