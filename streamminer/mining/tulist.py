"""Closed bins and periods, in the form that both miners read."""

import struct
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamminer.model.arrays import Codes, Ints, Prices

_COLUMN_TYPES = {
    "offsets": np.int64,
    "items": np.int32,
    "utilities": np.int64,
    "unit_prices": np.float32,
}
_AMOUNT_COLUMNS = ("utilities", "unit_prices")


@dataclass(frozen=True, slots=True, eq=False)
class TUList:
    """The baskets of one closed bin. It is immutable: an amended bin is a new object.

    No basket is empty or contains an item twice. Items and baskets are in no defined order. Item
    codes are small integers that are local to the stream and change on a restart.
    """

    start: int
    end: int
    offsets: Ints
    """Basket `b` has the lines from `offsets[b]` to `offsets[b + 1]`. `offsets[0]` is 0."""
    items: Codes
    utilities: Ints
    total_utility: int
    unit_prices: Prices | None = None
    """Per line, the lowest known price of the item in its basket. Only the alerts read it."""
    _descriptor: bytes = field(default=b"", init=False, repr=False)

    def __reduce__(self) -> tuple[Any, ...]:
        """Omit the descriptor, whose addresses are not those of a copy."""
        return TUList, tuple(getattr(self, column.name) for column in fields(self) if column.init)

    @property
    def basket_count(self) -> int:
        return len(self.offsets) - 1

    def get_descriptor(self) -> bytes:
        """Return this bin's row for `bin_descriptors.describe_bins`."""
        if not self._descriptor:
            addresses = []
            for name, dtype in _COLUMN_TYPES.items():
                column = getattr(self, name)
                if column is not None and not (column.dtype == dtype and column.flags.c_contiguous):
                    self._set_column(name, column := np.ascontiguousarray(column, dtype))
                addresses.append(0 if column is None else column.ctypes.data)
            descriptor = struct.pack("6q", *addresses, self.basket_count, len(self.items))
            object.__setattr__(self, "_descriptor", descriptor)
        return self._descriptor

    def share_amounts(self, other: TUList, lines: slice) -> None:
        """Replace each column of amounts by a view of `other`'s `lines`, if they are equal."""
        for name in _AMOUNT_COLUMNS:
            own, shared = getattr(self, name), getattr(other, name)
            if shared is not None and np.array_equal(own, shared[lines]):
                self._set_column(name, shared[lines])

    def copy_amounts(self) -> None:
        """Undo `share_amounts`, so that this bin does not keep the other's columns in memory."""
        for name in _AMOUNT_COLUMNS:
            if (column := getattr(self, name)) is not None:
                self._set_column(name, column.copy())

    def _set_column(self, name: str, column: NDArray[Any]) -> None:
        object.__setattr__(self, "_descriptor", b"")
        object.__setattr__(self, name, column)


@dataclass(frozen=True, slots=True, eq=False)
class Period:
    """A closed period. It keeps its identity until one of its bins is replaced."""

    start: int
    end: int
    bins: tuple[TUList, ...]
    total_utility: int
