"""The process-wide garbage collection policy of the commands.

No other module changes the collector's configuration, so a library user keeps their own.
"""

import atexit
import gc
import time
from collections.abc import Iterator
from contextlib import contextmanager

YOUNG_GENERATION_THRESHOLD = 50_000
"""Records and events are allocated in bulk and contain no cycles. At Python's default threshold,
cycle detection would take a fifth of the time."""
STARTUP_THRESHOLD = 1_000_000
"""More objects than the imports create. Collecting among those took a quarter of a short run."""
MAX_PAUSE_SECONDS = 0.025
"""The survivors of a collection that takes longer than this are frozen."""
UNFREEZE_INTERVAL_SECONDS = 3_600.0
"""How often a collection includes the frozen objects, to free the cycles among them."""


@contextmanager
def defer_collections() -> Iterator[None]:
    """Collect rarely until the block exits, and skip the collection at the interpreter's exit."""
    previous_thresholds = gc.get_threshold()
    gc.set_threshold(STARTUP_THRESHOLD)
    atexit.register(gc.freeze)
    try:
        yield
    finally:
        # This makes every object old. Otherwise the lower threshold starts a collection of all.
        gc.freeze()
        gc.unfreeze()
        gc.set_threshold(*previous_thresholds)


@contextmanager
def apply_gc_policy(*, limit_pauses: bool) -> Iterator[None]:
    """Freeze the objects created at start-up, and collect less often until the block exits.

    Parameters
    ----------
    limit_pauses
        Whether to keep collections short, for a process that serves HTTP requests. A full
        collection stops every thread while it traverses the heap, which for a large chain takes
        longer than any request.
    """
    previous_thresholds = gc.get_threshold()
    pause_limiter = _PauseLimiter()
    if limit_pauses:
        # Zero thresholds keep the middle generation small, so that it is quick to traverse.
        gc.set_threshold(YOUNG_GENERATION_THRESHOLD, 0, 0)
        gc.callbacks.append(pause_limiter)
        gc.collect()
    else:
        gc.set_threshold(YOUNG_GENERATION_THRESHOLD)
    gc.freeze()
    try:
        yield
    finally:
        if limit_pauses:
            gc.callbacks.remove(pause_limiter)
        gc.set_threshold(*previous_thresholds)


class _PauseLimiter:
    """A `gc.callbacks` entry that freezes the survivors of a slow collection.

    Later collections skip frozen objects. Reference counting still frees them.
    """

    def __init__(self) -> None:
        self._start_cpu_time = 0.0
        self._last_unfreeze_time = time.monotonic()
        self._awaits_full_collection = False

    def __call__(self, phase: str, info: dict[str, int]) -> None:
        if phase == "start":
            self._start_cpu_time = time.thread_time()
            if time.monotonic() - self._last_unfreeze_time > UNFREEZE_INTERVAL_SECONDS:
                self._last_unfreeze_time = time.monotonic()
                self._awaits_full_collection = True
                gc.unfreeze()
        elif info["generation"] >= (2 if self._awaits_full_collection else 1):
            self._awaits_full_collection = False
            if time.thread_time() - self._start_cpu_time > MAX_PAUSE_SECONDS:
                gc.freeze()
