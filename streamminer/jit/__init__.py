"""Decorators that compile kernels with numba: cached on disk, and run without the GIL.

numba is imported only to compile. A cached kernel is loaded without it, which is most of a short
command's time. This is the only package that uses numba's internals, and `tests/jit` has their
contract tests.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from streamminer.jit.kernel import create_kernel

unsigned_index = np.uint64
"""The type of a non-negative index. It removes numba's wraparound check from a hot loop."""


def jit_cached[F: Callable[..., Any]](function: F) -> F:
    """Compile a kernel that Python calls, and cache the machine code on disk."""
    return create_kernel(function)


def jit_no_refcount[F: Callable[..., Any]](function: F) -> F:
    """Compile and cache a kernel that allocates and returns no array, without reference counting.

    Reference counting costs two atomic operations each time an array is passed to a helper.
    """
    return create_kernel(function, _nrt=False)


def jit_inline[F: Callable[..., Any]](function: F) -> F:
    """Compile a small function that numba inlines into each kernel that calls it."""
    return create_kernel(function, inline="always")


def jit_internal[F: Callable[..., Any]](function: F) -> F:
    """Compile a function that only kernels call."""
    return create_kernel(function)
