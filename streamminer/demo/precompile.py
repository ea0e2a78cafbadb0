"""Compile a command's kernels in parallel processes, when the first one is missing from the cache.

numba holds the GIL while it compiles, and a kernel's signature is known only when it is called. So
kernels.jsonl lists what each workload of `warmup` calls. A stale entry there costs only time.
`python -m streamminer.demo.warmup` writes that file.
"""

import gc
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Literal
lazy import subprocess

lazy from streamminer.jit.kernel import miss_handlers
lazy from streamminer.jit.kernel_cache import CacheEntry, log_compilation
lazy from streamminer.jit.manifest import parse_manifest

type Workload = Literal["service", "scanners", "replay", "sales", "report", "paper"]

MANIFEST_PATH = Path(__file__).with_name("kernels.jsonl")
MAX_PROCESSES = 4
"""Each takes about 300 MB, and the slowest kernel limits what more would gain."""


def expect_workloads(*workloads: Workload) -> None:
    """Compile all the kernels of `workloads` if a kernel turns out not to be cached."""
    miss_handlers[:] = [partial(compile_in_processes, workloads)]


def compile_in_processes(workloads: tuple[Workload, ...]) -> None:
    """Fill the cache. Whatever a process fails to compile is compiled when it is called."""
    costs = {}
    for index, entry in enumerate(parse_manifest(MANIFEST_PATH.read_text())):
        if set(workloads) & set(entry.workloads):
            with suppress(AttributeError, ImportError):
                kernel, signature = entry.resolve()
                if (cache_entry := CacheEntry(kernel.py_func, signature)).is_missing():
                    costs[index] = cache_entry.bytecode_size
    process_count = min(os.process_cpu_count() or 1, MAX_PROCESSES, len(costs))
    if process_count < 2:
        return
    log_compilation(is_cached=True)
    indices = iter(sorted(costs, key=costs.__getitem__, reverse=True))
    threads = [
        threading.Thread(target=_feed_process, args=[indices], name="compile", daemon=True)
        for _ in range(process_count)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


def _feed_process(indices: Iterator[int]) -> None:
    """Start a process, and send it the next of the shared `indices` whenever it has replied."""
    with (
        suppress(OSError),
        subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, MANIFEST_PATH],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
        ) as process,
    ):
        assert process.stdin is not None
        assert process.stdout is not None
        for index in indices:
            process.stdin.write(b"%d\n" % index)
            process.stdin.flush()
            if not process.stdout.readline():
                return


def _compile_requested_entries() -> None:
    """Compile the entry of the manifest `sys.argv[1]` for each index on stdin, and reply."""
    gc.disable()  # The process is short-lived, and most of its objects survive.
    entries = parse_manifest(Path(sys.argv[1]).read_text())
    for line in sys.stdin:
        with suppress(Exception):  # If the entry is not stale, the caller gets the same error.
            kernel, signature = entries[int(line)].resolve()
            kernel.load_specialization(signature)
        print(flush=True)
    os._exit(0)  # This skips the finalization of numba's objects.


if __name__ == "__main__":
    _compile_requested_entries()
