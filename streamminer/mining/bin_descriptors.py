"""Pass any number of bins to one kernel call, without copying their lines.

numba compiles a kernel again for each length of a tuple of arrays, and building its typed list
takes longer than scanning a small bin. So a bin is passed as the addresses and the lengths of its
columns. A descriptor is valid until its `TUList` is freed or shares its amounts: use it only within
the function that was given the bins.
"""

from collections.abc import Sequence

import numpy as np

from streamminer.jit import jit_inline
from streamminer.jit.intrinsics import view_memory
from streamminer.mining.tulist import TUList
from streamminer.model.arrays import Codes, Ints

_OFFSETS, _ITEMS, _UTILITIES, _UNIT_PRICES, BASKET_COUNT, LINE_COUNT = range(6)


def describe_bins(bins: Sequence[TUList]) -> Ints:
    """Return a row for each of `bins`, which the other functions of this module read."""
    rows = bytearray().join(map(TUList.get_descriptor, bins))
    return np.ndarray((len(bins), LINE_COUNT + 1), np.int64, rows)


def count_lines(descriptors: Ints) -> int:
    return sum(descriptors[:, LINE_COUNT].tolist())


@jit_inline
def get_offsets(descriptor: Ints) -> Ints:
    return view_memory(descriptor[_OFFSETS], descriptor[BASKET_COUNT] + 1, np.int64)


@jit_inline
def get_items(descriptor: Ints) -> Codes:
    """Return the item codes as unsigned integers, for which numba emits no wraparound check."""
    return view_memory(descriptor[_ITEMS], descriptor[LINE_COUNT], np.uint32)


@jit_inline
def get_utilities(descriptor: Ints) -> Ints:
    return view_memory(descriptor[_UTILITIES], descriptor[LINE_COUNT], np.int64)


@jit_inline
def get_price_bits(descriptor: Ints) -> Codes:
    """Return the bits of the unit prices, which sort as the prices do. Empty if there are none."""
    length = descriptor[LINE_COUNT] if descriptor[_UNIT_PRICES] else 0
    return view_memory(descriptor[_UNIT_PRICES], length, np.int32)
