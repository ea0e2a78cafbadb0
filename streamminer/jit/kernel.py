"""A function that is compiled for each signature on first use, or else loaded from the cache."""

import os
import threading
from collections.abc import Callable, Hashable
from functools import cached_property, update_wrapper
from typing import Any, cast
lazy import inspect

from streamminer.jit.signature import Signature, describe_arguments, get_dispatch_key
lazy from streamminer.jit.compiler import compile_kernel, create_dispatcher
lazy from streamminer.jit.kernel_cache import CacheEntry
lazy from streamminer.jit.loader import load_machine_code

IS_JIT_DISABLED = os.environ.get("NUMBA_DISABLE_JIT", "0") not in ("", "0")

miss_handlers: list[Callable[[], None]] = []
"""The last is removed and called when a kernel is missing from the cache, to fill it."""
_load_lock = threading.RLock()


class Kernel:
    """Calls the machine code of `py_func` that is specific to the types of the arguments.

    numba reads `py_func`, `targetoptions` and `_numba_type_` when another kernel calls this one.
    """

    def __init__(self, function: Callable[..., Any], options: dict[str, Any]) -> None:
        self.py_func, self.targetoptions = function, options
        self.specializations: dict[Signature, Callable[..., Any]] = {}
        self._by_dispatch_key: dict[Hashable, Callable[..., Any]] = {}
        update_wrapper(self, function)

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        if keywords or not (function := self._by_dispatch_key.get(get_dispatch_key(arguments))):
            bound = self._parameters.bind(*arguments, **keywords)
            bound.apply_defaults()
            arguments = bound.args
            function = self.load_specialization(describe_arguments(arguments))
            self._by_dispatch_key[get_dispatch_key(arguments)] = function
        return function(*arguments)

    def unload_specializations(self) -> None:
        self.specializations.clear()
        self._by_dispatch_key.clear()

    def __reduce__(self) -> str:
        return self.py_func.__qualname__

    @cached_property
    def _parameters(self) -> inspect.Signature:
        return inspect.signature(self.py_func)

    @cached_property
    def _dispatcher(self) -> Any:
        return create_dispatcher(self.py_func, self.targetoptions)

    @property
    def _numba_type_(self) -> Any:
        return self._dispatcher._numba_type_

    def load_specialization(self, signature: Signature) -> Callable[..., Any]:
        if signature not in self.specializations:
            with _load_lock:
                if signature not in self.specializations:
                    entry = CacheEntry(self.py_func, signature)
                    if miss_handlers and entry.is_missing():
                        miss_handlers.pop()()
                    code = entry.read_or_create(
                        lambda: compile_kernel(self.py_func, self.targetoptions, signature)
                    )
                    self.specializations[signature] = load_machine_code(code, self.py_func)
        return self.specializations[signature]


def create_kernel[F: Callable[..., Any]](function: F, **options: Any) -> F:
    """Return a `Kernel` with numba's `options`, or `function` itself under NUMBA_DISABLE_JIT."""
    return function if IS_JIT_DISABLED else cast(F, Kernel(function, options))
