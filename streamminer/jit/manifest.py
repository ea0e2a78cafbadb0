"""A JSON list of kernel specializations, from which other processes can compile them."""

import ast
import json
from collections.abc import Collection, Iterable
from pkgutil import resolve_name
from types import NoneType
from typing import Any, NamedTuple

import numpy as np

from streamminer.jit.kernel import Kernel
from streamminer.jit.signature import ArgumentType, ArrayType, Signature, TupleType


class ManifestEntry(NamedTuple):
    kernel_name: str
    """As `pkgutil.resolve_name` reads it."""
    workloads: list[str]
    """The names of those that call it."""
    signature: list[Any]

    @staticmethod
    def create(kernel: Kernel, workloads: Collection[str], signature: Signature) -> ManifestEntry:
        encoded_signature = [*map(_encode_type, signature)]
        return ManifestEntry(_get_name(kernel.py_func), sorted(workloads), encoded_signature)

    def resolve(self) -> tuple[Kernel, Signature]:
        return resolve_name(self.kernel_name), tuple(map(_decode_type, self.signature))


def format_manifest(entries: Iterable[ManifestEntry]) -> str:
    """Return JSON Lines, in an order that depends only on the entries."""
    return "".join(sorted(f"{json.dumps(entry)}\n" for entry in entries))


def parse_manifest(text: str) -> list[ManifestEntry]:
    return [ManifestEntry(*json.loads(line)) for line in text.splitlines()]


def _get_name(value: Any) -> str:
    return f"{value.__module__}:{value.__qualname__}"


def _encode_type(argument_type: ArgumentType) -> list[Any]:
    match argument_type:
        case ArrayType(dtype, ndim, layout, is_writable):
            return ["array", str(dtype), ndim, layout, is_writable]
        case TupleType(tuple_class, _, items):
            return ["tuple", _get_name(tuple_class), [*map(_encode_type, items)]]
        case np.dtype():
            return ["dtype", str(argument_type)]
        case _:
            return ["none"] if argument_type is NoneType else ["class", _get_name(argument_type)]


def _decode_type(encoded: list[Any]) -> ArgumentType:
    match encoded:
        case ["array", dtype, ndim, layout, is_writable]:
            return ArrayType(_parse_dtype(dtype), ndim, layout, is_writable)
        case ["tuple", name, items]:
            tuple_class = resolve_name(name)
            fields = getattr(tuple_class, "_fields", ())
            return TupleType(tuple_class, fields, tuple(map(_decode_type, items)))
        case ["dtype", dtype]:
            return _parse_dtype(dtype)
        case ["class", name]:
            scalar_class: type = resolve_name(name)
            return scalar_class
        case _:
            return NoneType


def _parse_dtype(text: str) -> np.dtype[Any]:
    dtype: np.dtype[Any] = np.dtype(ast.literal_eval(text) if text[0] in "[{" else text)
    return dtype
