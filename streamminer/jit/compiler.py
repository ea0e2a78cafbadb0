"""Compile a kernel with numba into one self-contained object file.

numba optimizes each function and generates its machine code, and does both again in each caller.
Here the callees stay LLVM IR, and only the linked kernel is optimized and has code generated.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numba
import numpy as np
from numba.core import codegen, types
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target
from numba.core.types.containers import BaseTuple

from streamminer.jit.loader import UNPICKLE_SYMBOL, MachineCode
from streamminer.jit.signature import ArgumentType, ArrayType, Signature, TupleType

_DEFAULT_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}


class _IntermediateLibrary(codegen.JITCodeLibrary):  # type: ignore[misc]
    """A function and its callees as unoptimized IR, which callers link but nothing executes."""

    @property
    def codegen(self) -> _IntermediateLibrary:
        """numba uses this only to call `set_env`."""
        return self

    def set_env(self, name: str, environment: Any) -> None:
        """There is no machine code whose environment could be set."""

    def get_pointer_to_function(self, name: str) -> int:
        self._ensure_finalized()
        return 0

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        """`emit_object_code` does this."""

    def _finalize_final_module(self) -> None:
        self._verify_declare_only_symbols()
        self._finalized = True

    def emit_object_code(self) -> tuple[bytes, list[str]]:
        """Optimize the module. Return its object code, and the symbols that it does not define."""
        module = self._final_module
        super()._optimize_final_module()
        self._finalize_dynamic_globals()
        external_symbols = []
        for value in (*module.functions, *module.global_variables):
            if value.name == "numba_unpickle":
                value.name = UNPICKLE_SYMBOL
            if value.is_declaration and not value.name.startswith("llvm."):
                external_symbols.append(value.name)
        return self._codegen._tm.emit_object(module), external_symbols


def create_dispatcher(
    function: Callable[..., Any], options: dict[str, Any], *, has_wrapper: bool = False
) -> Any:
    """Return numba's dispatcher for `function`. Only with `has_wrapper` can Python call it."""
    return numba.njit(no_cpython_wrapper=not has_wrapper, **_DEFAULT_OPTIONS, **options)(function)


def compile_kernel(
    function: Callable[..., Any], options: dict[str, Any], signature: Signature
) -> MachineCode:
    argument_types = tuple(map(_to_numba_type, signature))
    with _use_intermediate_libraries():
        dispatcher = create_dispatcher(function, options, has_wrapper=True)
        dispatcher.compile(argument_types)
        result = dispatcher.overloads[argument_types]
        object_code, external_symbols = result.library.emit_object_code()
        if result.library.has_dynamic_globals:
            raise TypeError(
                f"Kernel {function.__qualname__} cannot be cached, since it reads a global that is "
                "a pointer or an array of over 1 MB. Pass that as an argument."
            )
    return MachineCode(
        object_code,
        result.fndesc.llvm_cpython_wrapper_name,
        cpu_target.target_context.get_env_name(result.fndesc),
        list(result.environment.consts),
        external_symbols,
    )


@contextmanager
def _use_intermediate_libraries() -> Iterator[None]:
    """Hold numba's compiler lock, so that no function of the application is compiled this way."""
    with global_compiler_lock:
        cpu_target.target_context.refresh()  # The first call compiles numba's runtime.
        generator = cpu_target.target_context.codegen()
        generator._library_class = _IntermediateLibrary
        try:
            yield
        finally:
            del generator._library_class


def _to_numba_type(argument_type: ArgumentType) -> Any:
    match argument_type:
        case ArrayType(dtype, ndim, layout, is_writable):
            return types.Array(numba.from_dtype(dtype), ndim, layout, readonly=not is_writable)
        case TupleType(tuple_class, _, items):
            return BaseTuple.from_types([*map(_to_numba_type, items)], tuple_class)
        case np.dtype():
            return numba.from_dtype(argument_type)
        case _:
            return numba.typeof(argument_type())
