"""The numba internals that `streamminer.jit` relies on. A failure here points at an upgrade."""

import importlib.util
import re
import sys
import weakref
from typing import NamedTuple

import numba
import numpy as np
import pytest

from streamminer.jit import jit_cached, jit_no_refcount
from streamminer.jit.compiler import compile_kernel
from streamminer.jit.intrinsics import jit_llvm_inline, prefetch
from tests.conftest import ROOT

pytestmark = pytest.mark.skipif(numba.config.DISABLE_JIT, reason="nothing is compiled")

HELPER_SOURCE = """
from streamminer.jit import jit_inline

@jit_inline
def get_increment():
    return {increment}
"""
KERNEL_SOURCE = """
from streamminer.jit import jit_cached

@jit_cached
def add_increment(value):
    return value + get_increment() * helper.FACTOR
"""


def import_file(path, **global_names):
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(spec)
    vars(module).update(global_names)
    spec.loader.exec_module(module)
    return module


class Bounds(NamedTuple):
    low: int
    values: np.ndarray


@pytest.fixture
def compiled_names(monkeypatch):
    """The name of each kernel that is compiled, as opposed to loaded from the cache."""
    names = []

    def record_compilation(function, *arguments):
        names.append(function.__name__)
        return compile_kernel(function, *arguments)

    monkeypatch.setattr("streamminer.jit.kernel.compile_kernel", record_compilation)
    return names


@pytest.fixture
def load_kernel(tmp_path, monkeypatch):
    """Return a function that imports a kernel afresh, as a new process would."""
    monkeypatch.delenv("NUMBA_CACHE_DIR", raising=False)
    monkeypatch.setattr("sys.dont_write_bytecode", True)
    (tmp_path / "kernel.py").write_text(KERNEL_SOURCE)

    def load_module(increment, factor=1):
        helper_path = tmp_path / f"helper_{increment}.py"
        helper_path.write_text(HELPER_SOURCE.format(increment=increment))
        helper = import_file(helper_path, FACTOR=np.int64(factor))
        global_names = {"helper": helper, "get_increment": helper.get_increment}
        return import_file(tmp_path / "kernel.py", **global_names).add_increment

    return load_module


def test_a_kernel_is_compiled_again_only_if_a_callee_or_a_constant_changes(
    load_kernel, compiled_names
):
    assert (load_kernel(1)(1), load_kernel(1)(1), len(compiled_names)) == (2, 2, 1)
    assert (load_kernel(5)(1), load_kernel(5, factor=2)(1), len(compiled_names)) == (6, 11, 3)


def test_a_corrupt_cache_file_is_replaced(load_kernel, compiled_names, tmp_path):
    load_kernel(1)(1)
    [path] = tmp_path.rglob("*.kernel")
    path.write_bytes(path.read_bytes()[:-200] + bytes(200))
    assert (load_kernel(1)(1), load_kernel(1)(1), len(compiled_names)) == (2, 2, 2)


@jit_cached
def select_above(bounds, scale=1):
    if bounds.low < 0:
        raise ValueError("low is negative")
    selected = np.zeros(len(bounds.values), bounds.values.dtype)
    for i in range(len(selected)):
        selected[i] = bounds.values[i] * scale * (bounds.values[i] > bounds.low)
    return Bounds(bounds.low, selected)


def test_each_dtype_and_layout_gets_its_own_machine_code():
    integers = np.arange(6)
    for values in integers, integers[::2], integers.astype(np.float64), integers[1:]:
        result, expected = select_above(Bounds(2, values)), select_above.py_func(Bounds(2, values))
        assert (type(result), result.values.dtype) == (Bounds, values.dtype)
        assert result.values.tolist() == expected.values.tolist()
    assert select_above(Bounds(4, integers), scale=3).values[-1] == 15
    assert len(select_above.specializations) == 3


def test_a_kernel_raises_its_exception_and_rejects_other_types():
    with pytest.raises(ValueError, match="low is negative"):
        select_above(Bounds(-1, np.arange(3)))
    with pytest.raises(TypeError, match="type list"):
        select_above(Bounds(1, [1, 2]))


def test_a_kernel_releases_its_arguments_and_results():
    bounds = Bounds(2, values := np.arange(6))
    select_above(bounds)
    counts = sys.getrefcount(values), sys.getrefcount(Bounds)
    result = weakref.ref(select_above(bounds).values)
    assert (result(), sys.getrefcount(values), sys.getrefcount(Bounds)) == (None, *counts)


def test_numba_still_compiles_the_functions_of_the_application():
    def count_zeros(size):
        return len(np.zeros(max(size, 2), np.int16))

    compile_kernel(count_zeros, {}, (int,))
    assert numba.njit(count_zeros)(3) == 3


def test_llvm_inlining_and_prefetch_compile_without_reference_counting():
    assert get_first_value(np.arange(5, 8)) == 5


@jit_llvm_inline
def prefetch_second(values):
    prefetch(values, 1)
    return values[0]


@jit_no_refcount
def get_first_value(values):
    return prefetch_second(values)


def test_a_kernel_without_reference_counting_cannot_allocate():
    with pytest.raises(numba.NumbaError, match="NRT"):
        jit_no_refcount(lambda size: np.zeros(size).sum())(3)


def test_no_other_package_imports_numba_internals():
    pattern = re.compile(r"^\s*(lazy )?(from|import) (numba\.|llvmlite)", re.MULTILINE)
    paths = [*ROOT.glob("streamminer/**/*.py"), *ROOT.glob("connectors/**/*.py")]
    assert {path.parent.name for path in paths if pattern.search(path.read_text())} == {"jit"}
