"""A lock that lets one of several threads run Python code while the others run long kernels.

The GIL alone does this badly. numpy and numba release it in each of hundreds of short calls per
closed bin, and each release wakes a waiting thread, which costs more than the call. Threads that
wait for this lock do not wait for the GIL, so only the calls marked as long switch threads.
"""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

MIN_LINES_TO_RELEASE = 100_000
"""A pass over fewer lines ends before another thread has woken."""


class _ThreadState(threading.local):
    lock: threading.Lock | None = None


_state = _ThreadState()


@contextmanager
def hold_python_lock(lock: threading.Lock) -> Iterator[None]:
    """Hold `lock` in this thread, except inside `release_python_lock`."""
    with lock:
        _state.lock = lock
        try:
            yield
        finally:
            _state.lock = None


def release_python_lock(line_count: int = MIN_LINES_TO_RELEASE) -> AbstractContextManager[None]:
    """Release this thread's lock, if any, around a kernel that reads `line_count` lines."""
    if line_count < MIN_LINES_TO_RELEASE or _state.lock is None:
        return nullcontext()
    return _release_lock(_state.lock)


@contextmanager
def _release_lock(lock: threading.Lock) -> Iterator[None]:
    _state.lock = None
    lock.release()
    try:
        yield
    finally:
        lock.acquire()
        _state.lock = lock
