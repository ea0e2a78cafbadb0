"""Compiling the kernels of a manifest in parallel processes."""

import os
from importlib import import_module

import numpy as np
import pytest

from streamminer.demo import precompile
from streamminer.jit.kernel_cache import CacheEntry
from streamminer.jit.manifest import ManifestEntry, format_manifest, parse_manifest
from streamminer.jit.signature import describe_arguments

KERNEL_SOURCE = """
from streamminer.jit import jit_cached

@jit_cached
def double_value(value):
    return 2 * value
"""


def test_each_signature_of_the_manifest_names_the_cache_file_of_a_real_call():
    entries = parse_manifest(precompile.MANIFEST_PATH.read_text())
    for entry in entries:
        kernel, signature = entry.resolve()
        assert ManifestEntry.create(kernel, entry.workloads, signature) == entry
    record = np.zeros(2, np.dtype([("a", "i1"), ("b", "f8", 3)], align=True))
    signature = describe_arguments([record, record[0], (None, 1.5), np.int32(1), np.eye(3)[::2]])
    [entry] = parse_manifest(format_manifest([ManifestEntry.create(kernel, [], signature)]))
    assert str(entry.resolve()[1]) == str(signature)


@pytest.mark.skipif(os.process_cpu_count() < 2, reason="one core compiles in the command's process")
def test_processes_compile_the_entries_of_a_workload_and_skip_stale_ones(tmp_path, monkeypatch):
    (tmp_path / "doubling.py").write_text(KERNEL_SOURCE)
    monkeypatch.syspath_prepend(tmp_path)
    kernel = import_module("doubling").double_value
    workloads = {(int,): "sales", (float,): "sales", (type(None),): "sales", (bool,): "paper"}
    entries = [ManifestEntry.create(kernel, [name], key) for key, name in workloads.items()]
    entries.append(ManifestEntry("doubling:removed_kernel", ["sales"], []))
    (manifest_path := tmp_path / "kernels.jsonl").write_text(format_manifest(entries))
    monkeypatch.setattr(precompile, "MANIFEST_PATH", manifest_path)
    precompile.compile_in_processes(("sales",))
    is_missing = [CacheEntry(kernel.py_func, signature).is_missing() for signature in workloads]
    assert is_missing == [False, False, True, True]
