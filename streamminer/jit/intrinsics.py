"""LLVM-level features for kernels: forced inlining, prefetch, bit counts and raw addresses."""

import ctypes
from collections.abc import Callable
from functools import cached_property
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray
lazy import numba
lazy from llvmlite import ir
lazy from numba.core import cgutils
lazy from numba.core.registry import cpu_target
lazy from numba.extending import intrinsic
lazy from numba.np.arrayobj import populate_array

from streamminer.jit.kernel import IS_JIT_DISABLED, create_kernel


def jit_llvm_inline[F: Callable[..., Any]](function: F) -> F:
    """Compile a helper of a `jit_no_refcount` kernel, which LLVM inlines.

    This compiles much faster than `jit_inline`.
    """
    return create_kernel(function, forceinline=True, _nrt=False)


class _Intrinsic:
    """A numba intrinsic that is registered only when a kernel that calls it is compiled."""

    def __init__(self, define: Callable[..., Any]) -> None:
        self.intrinsic_definition = define

    @cached_property
    def _numba_type_(self) -> Any:
        registered = intrinsic(self.intrinsic_definition)
        cpu_target.typing_context.refresh()
        return cpu_target.typing_context.resolve_value_type(registered)


def _create_intrinsic[F: Callable[..., Any]](define: Callable[..., Any], in_python: F) -> F:
    """Return the intrinsic that `define` types, or `in_python` if NUMBA_DISABLE_JIT is set."""
    return in_python if IS_JIT_DISABLED else cast(F, _Intrinsic(define))


def _define_prefetch(typing_context: Any, array: Any, index: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = context.make_array(array)(context, builder, arguments[0]).data
        offset = context.cast(builder, arguments[1], index, numba.intp)
        address = builder.bitcast(builder.gep(data, [offset]), cgutils.voidptr_t)
        function_type = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        read, locality, data_cache = map(cgutils.int32_t, (0, 3, 1))
        builder.call(function, [address, read, locality, data_cache])

    return numba.void(array, index), generate_code


def _define_optimize_for_size(typing_context: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.function.attributes.add("optsize")

    return numba.void(), generate_code


def _define_count_bits(typing_context: Any, word: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.ctpop(arguments[0])

    return numba.int64(numba.uint64), generate_code


def _define_find_lowest_bit(typing_context: Any, word: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], cgutils.true_bit)

    return numba.uint64(numba.uint64), generate_code


def _define_view_memory(typing_context: Any, address: Any, length: Any, dtype: Any) -> Any:
    array_type = numba.types.Array(dtype.dtype, 1, "C")

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array = context.make_array(array_type)(context, builder)
        item_size = cgutils.intp_t(dtype.dtype.bitwidth // 8)
        data = builder.inttoptr(arguments[0], array.data.type)
        populate_array(array, data, [arguments[1]], [item_size], item_size, meminfo=None)
        return array._getvalue()

    return array_type(numba.int64, numba.int64, dtype), generate_code


def _view_memory(address: int, length: int, dtype: type[np.number]) -> NDArray[Any]:
    buffer_type = ctypes.c_char * (int(length) * np.dtype(dtype).itemsize)
    return np.frombuffer(buffer_type.from_address(int(address)), dtype)


prefetch: Callable[[NDArray[Any], int], None] = _create_intrinsic(
    _define_prefetch, lambda array, index: None
)
"""Load `array[index]` into the processor's cache ahead of its use. It changes no result."""
optimize_for_size: Callable[[], None] = _create_intrinsic(_define_optimize_for_size, lambda: None)
"""Compile the calling kernel without unrolling or vectorizing, which slow loops of a few steps."""
count_bits: Callable[[np.uint64], int] = _create_intrinsic(
    _define_count_bits, lambda word: int(word).bit_count()
)
"""Return the number of set bits in `word`."""
find_lowest_bit: Callable[[np.uint64], int] = _create_intrinsic(
    _define_find_lowest_bit, lambda word: (int(word) & -int(word)).bit_length() - 1
)
"""Return the index of the lowest set bit in the nonzero `word`."""
view_memory = _create_intrinsic(_define_view_memory, _view_memory)
"""Return the `length` elements of `dtype` at `address`. The view does not keep them allocated."""
to_int64 = cast(Callable[[Any], int], np.int64)
"""Widen a field or a boolean in a kernel. numba's `int` would leave an unsigned value unsigned."""
