"""Load a kernel's machine code with llvmlite and numba's C runtime, but without importing numba."""

import builtins
import ctypes
import importlib.util
import pickle
import sys
from collections.abc import Callable
from functools import cache
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from llvmlite import binding as llvm

UNPICKLE_SYMBOL = "streamminer_unpickle"
"""It replaces `numba_unpickle`, which imports numba whenever a kernel returns an array."""


class MachineCode(NamedTuple):
    """One specialization of a kernel, linked with every function that it calls."""

    object_code: bytes
    wrapper_symbol: str
    """A `PyCFunctionWithKeywords` that unboxes the arguments and releases the GIL."""
    environment_symbol: str
    """A pointer that must be set to a numba `Environment` with the `constants`."""
    constants: list[Any]
    external_symbols: list[str]


def load_machine_code(code: MachineCode, function: Callable[..., Any]) -> Callable[..., Any]:
    """Return a callable for `code`, which was compiled from `function`. It checks no types."""
    addresses = _get_runtime_symbols()
    # Each kernel has its own engine, since symbols from different processes may have equal names.
    target = llvm.Target.from_triple(llvm.get_process_triple())
    engine = llvm.create_mcjit_compiler(
        llvm.parse_assembly(""), target.create_target_machine(jit=True)
    )
    for symbol in code.external_symbols:
        if symbol in addresses:
            llvm.add_symbol(symbol, addresses[symbol])
        elif not llvm.address_of_symbol(symbol):  # LLVM would link it as a null pointer.
            raise RuntimeError(f"Kernel {function.__name__} needs the undefined symbol {symbol}.")
    engine.add_object_file(llvm.ObjectFileRef.from_data(code.object_code))
    engine.finalize_object()
    dynfunc = _import_numba_extension("_dynfunc")
    environment = dynfunc.Environment({})
    environment.consts.extend(code.constants)
    pointer = ctypes.c_void_p.from_address(engine.get_global_value_address(code.environment_symbol))
    pointer.value = id(environment)
    # Arrays that the kernel has returned may outlive it, and call its code when they are freed.
    _engines.append(engine)
    address = engine.get_function_address(code.wrapper_symbol)
    wrapper: Callable[..., Any] = dynfunc.make_function(
        sys.modules[__name__], function.__name__, "", address, environment, ()
    )
    return wrapper


@cache
def get_numba_directory() -> Path:
    spec = importlib.util.find_spec("numba")
    if spec is None or spec.origin is None:
        raise ModuleNotFoundError("No module named 'numba'", name="numba")
    return Path(spec.origin).parent


_engines: list[Any] = []


@cache
def _get_runtime_symbols() -> dict[str, int]:
    """Initialize the runtime, and return the addresses that numba gives to its symbols."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    runtime = _import_numba_extension("core.runtime._nrt_python")
    runtime.memsys_use_cpython_allocator()
    unpickle_address = ctypes.cast(_unpickle_callback, ctypes.c_void_p).value or 0
    addresses = {"_Py_NoneStruct": id(None), UNPICKLE_SYMBOL: unpickle_address}
    for name, address in runtime.c_helpers.items():
        addresses[name if name.startswith("_") else f"NRT_{name}"] = address
    for module in map(_import_numba_extension, ("_helperlib", "_dynfunc")):
        addresses |= {f"numba_{name}": address for name, address in module.c_helpers.items()}
    for value in vars(builtins).values():
        if isinstance(value, type) and issubclass(value, BaseException):
            addresses[f"PyExc_{value.__name__}"] = id(value)
    return addresses


@cache
def _import_numba_extension(name: str) -> ModuleType:
    """Return the extension module `numba.NAME`. An import of numba later shares its C state."""
    if module := sys.modules.get(f"numba.{name}"):
        return module
    stem = get_numba_directory().joinpath(*name.split("."))
    paths = (stem.with_name(stem.name + suffix) for suffix in EXTENSION_SUFFIXES)
    spec = importlib.util.spec_from_file_location(f"numba.{name}", next(filter(Path.exists, paths)))
    assert spec is not None
    module = importlib.util.module_from_spec(spec)
    sys.modules.pop(spec.name, None)  # numba's own import must bind it to its parent package.
    return module


@cache
def _unpickle_constant(address: int, size: int, _: int) -> object:
    """Return a class or an exception that machine code has embedded at `address`."""
    return pickle.loads(ctypes.string_at(address, size))


_unpickle_callback = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.c_void_p, ctypes.c_int, ctypes.c_void_p
)(_unpickle_constant)
