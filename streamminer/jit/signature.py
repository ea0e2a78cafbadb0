"""The argument types that a kernel is compiled for, described without importing numba."""

from collections.abc import Sequence
from operator import attrgetter
from types import NoneType
from typing import Any, Literal, NamedTuple

import numpy as np

_SCALAR_TYPES = frozenset(
    [NoneType, bool, int, float, str, bytes, *(np.dtype(code).type for code in "?bhilqBHILQfd")]
)
_get_array_key = attrgetter("dtype", "ndim", "flags.num")


class ArrayType(NamedTuple):
    dtype: np.dtype[Any]
    ndim: int
    layout: Literal["C", "F", "A"]
    """"C" or "F" if the array is contiguous in that order, and otherwise "A"."""
    is_writable: bool


class TupleType(NamedTuple):
    tuple_class: type
    fields: tuple[str, ...]
    items: Signature


type ArgumentType = ArrayType | TupleType | np.dtype[Any] | type
"""A numpy scalar or record has its dtype, and any other scalar its class."""
type Signature = tuple[ArgumentType, ...]


def describe_arguments(arguments: Sequence[object]) -> Signature:
    """Return the signature of `arguments`. Raise `TypeError` for one that no kernel accepts."""
    return tuple(map(_describe_argument, arguments))


def get_dispatch_key(arguments: Sequence[Any]) -> tuple[Any, ...]:
    """Return a key that determines `describe_arguments(arguments)`, and is faster to compute."""
    return tuple(
        [
            _get_array_key(argument)
            if (argument_class := type(argument)) is np.ndarray
            else argument_class
            if argument_class in _SCALAR_TYPES
            else (argument_class, get_dispatch_key(argument))
            if isinstance(argument, tuple)
            else _describe_argument(argument)
            for argument in arguments
        ]
    )


def _describe_argument(argument: object) -> ArgumentType:
    if isinstance(argument, np.ndarray):
        flags = argument.flags
        layout: Any = "C" if flags.c_contiguous else "F" if flags.f_contiguous else "A"
        return ArrayType(argument.dtype, argument.ndim, layout, flags.writeable)
    if isinstance(argument, np.generic):
        return argument.dtype
    if isinstance(argument, tuple):
        fields = getattr(argument, "_fields", ())
        return TupleType(type(argument), fields, describe_arguments(argument))
    if type(argument) in _SCALAR_TYPES:
        return type(argument)
    raise TypeError(
        "A kernel accepts arrays, scalars and tuples of them, "
        f"and not an argument of type {type(argument).__name__}."
    )
