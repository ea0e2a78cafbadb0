"""The machine code of kernels on disk, in one file for each signature and processor.

Kernels are cached in NUMBA_CACHE_DIR, else beside their source, else in the user's cache
directory. A cache beside the source is also read if it is not writable, as in a container image.
"""

import logging
import os
import pickle
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from hashlib import blake2b
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

import llvmlite
import numpy as np
from llvmlite import binding as llvm

from streamminer.jit.loader import MachineCode, get_numba_directory
from streamminer.jit.signature import Signature

log = logging.getLogger("streamminer.compile")

_CODE_GENERATION_VARIABLES = ("CPU_NAME", "CPU_FEATURES", "ENABLE_AVX", "OPT", "BOUNDSCHECK")
"""The environment variables NUMBA_* that change the machine code."""


class CacheEntry:
    """The file of one specialization. A version of its source and a CRC-32 precede the code."""

    def __init__(self, function: Callable[..., Any], signature: Signature) -> None:
        source = Path(function.__code__.co_filename)
        key = _hash_text(f"{function.__qualname__} {signature} {_describe_target()}")
        name = f"{source.stem}.{function.__name__}.{key}.kernel"
        directories = _list_directories(source.parent) if source.is_file() else []
        self._paths = [directory / name for directory in directories]
        functions: set[Any] = set()
        parts = {_describe_compiler(), *_describe_dependencies(function, functions)}
        self.bytecode_size = sum(len(callee.__code__.co_code) for callee in functions)
        """That of `function` and its callees, which predicts the time to compile it."""
        self._version = _hash_text("\n".join(sorted(parts))).encode()

    def is_missing(self) -> bool:
        """Return whether the code is not cached, but can be."""
        return self._read_code() is None and any(map(_is_writable, self._paths))

    def read_or_create(self, compile_code: Callable[[], MachineCode]) -> MachineCode:
        """Return the cached code, or else call `compile_code` and cache its result."""
        if code := self._read_code():
            return code
        path = next(filter(_is_writable, self._paths), None)
        log_compilation(is_cached=path is not None)
        code = compile_code()
        if path:
            self._write_code(path, code)
        return code

    def _read_code(self) -> MachineCode | None:
        for path in self._paths:
            with suppress(OSError):
                header, _, payload = path.read_bytes().partition(b"\n")
                if header == self._create_header(payload):
                    return MachineCode(*pickle.loads(payload))
        return None

    def _write_code(self, path: Path, code: MachineCode) -> None:
        payload, temporary_path = pickle.dumps(tuple(code)), _get_temporary_path(path)
        try:
            temporary_path.write_bytes(self._create_header(payload) + b"\n" + payload)
            temporary_path.replace(path)
        except OSError:  # On a full disk, the next run compiles again.
            with suppress(OSError):
                temporary_path.unlink()

    def _create_header(self, payload: bytes) -> bytes:
        return b"%b %d" % (self._version, zlib.crc32(payload))


def _list_directories(source_directory: Path) -> list[Path]:
    name = f"{source_directory.name}_{_hash_text(str(source_directory))}"
    directories = [source_directory / "__pycache__"]
    if configured := os.environ.get("NUMBA_CACHE_DIR"):
        directories.insert(0, Path(configured, name))
    with suppress(RuntimeError):  # The user has no home directory.
        user_cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        directories.append(user_cache / "streamminer" / "kernels" / name)
    return directories


def _get_temporary_path(path: Path) -> Path:
    return path.with_suffix(f".{os.urandom(8).hex()}.tmp")


def _is_writable(path: Path) -> bool:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        (probe := _get_temporary_path(path)).touch()
        probe.unlink()
    except OSError:
        return False
    return True


@cache
def _describe_target() -> str:
    """Return the interpreter, the processor and the options that the machine code is for."""
    values = [os.environ.get(f"NUMBA_{name}", "") for name in _CODE_GENERATION_VARIABLES]
    if values[0].lower() != "generic":
        values.append(llvm.get_host_cpu_name())
        with suppress(RuntimeError):  # LLVM cannot detect the features on every platform.
            values.append(llvm.get_host_cpu_features().flatten())
    interpreter = f"{sys.implementation.cache_tag}{getattr(sys, 'abiflags', '')}"
    return f"{interpreter} {llvm.get_process_triple()} {values}"


@cache
def _describe_compiler() -> str:
    paths = get_numba_directory() / "_version.py", Path(__file__).with_name("compiler.py")
    return f"{llvmlite.__version__} {np.__version__} {[_hash_file(str(path)) for path in paths]}"


def _describe_dependencies(function: Callable[..., Any], visited: set[Any]) -> Iterator[str]:
    """Yield the file hash and the global constants of `function` and of each kernel it calls."""
    visited.add(function)
    yield _hash_file(function.__code__.co_filename)
    names = set(_list_names(function.__code__))
    namespaces = [function.__globals__]
    for name in names & function.__globals__.keys():
        if isinstance(module := function.__globals__[name], ModuleType) and module is not np:
            namespaces.append(vars(module))  # The function may read `module.CONSTANT`.
    for namespace in namespaces:
        for name in names & namespace.keys():
            value = namespace[name]
            if callee := getattr(value, "py_func", None):
                if callee not in visited:
                    yield from _describe_dependencies(callee, visited)
            elif definition := getattr(value, "intrinsic_definition", None):
                yield _hash_file(definition.__code__.co_filename)
            elif constant := _describe_constant(value):
                yield f"{name}={constant}"


def _list_names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _list_names(constant)


def _describe_constant(value: object) -> str:
    if isinstance(value, np.ndarray):
        return f"{value.dtype} {value.shape} {zlib.crc32(value.tobytes())}"
    if isinstance(value, tuple):
        return str([*map(_describe_constant, value)])
    if isinstance(value, type):
        return f"{value} {getattr(value, '_fields', '')}"
    is_scalar = isinstance(value, int | float | str | bytes | np.generic | np.dtype)
    return repr(value) if is_scalar else ""


def _hash_text(text: str) -> str:
    return blake2b(text.encode(errors="surrogateescape"), digest_size=8).hexdigest()


@cache
def _hash_file(path: str) -> str:
    try:
        return blake2b(Path(path).read_bytes(), digest_size=16).hexdigest()
    except OSError:  # A function that has no source file is not cached.
        return ""


@cache
def log_compilation(*, is_cached: bool) -> None:
    log.warning(
        "Compiling the kernels that are not yet cached on this machine."
        if is_cached
        else "Compiling for this machine. Set NUMBA_CACHE_DIR to a writable directory, "
        "so that the next run need not."
    )
