"""Close the bins of several streams concurrently. They share no state, and kernels hold no GIL."""

import threading
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from itertools import compress, islice

from streamminer.engine.bin_closing import BinCloseResult
from streamminer.mining.python_lock import hold_python_lock

MAX_ACTIVE_STREAMS = 32
"""Streams per round. It does not depend on the thread count, so neither does the event order."""


def close_bins_concurrently(
    stream_iterators: Iterable[Iterator[BinCloseResult]], thread_count: int
) -> Iterator[BinCloseResult]:
    """Advance `stream_iterators` round-robin, at most `MAX_ACTIVE_STREAMS` per round.

    The caller may checkpoint only after a result whose `has_more` is False.
    """
    pending_iterators = iter(stream_iterators)
    active_iterators = list(islice(pending_iterators, MAX_ACTIVE_STREAMS))
    with ThreadPoolExecutor(thread_count, "bin-close") as executor:
        while active_iterators:
            next_results = _advance_iterators(active_iterators, executor, thread_count)
            active_iterators = list(compress(active_iterators, next_results))
            if results := [next_result for next_result in next_results if next_result]:
                yield from (result._replace(has_more=True) for result in results[:-1])
                yield results[-1]
            active_iterators += islice(
                pending_iterators, MAX_ACTIVE_STREAMS - len(active_iterators)
            )


def _advance_iterators(
    iterators: Sequence[Iterator[BinCloseResult]], executor: Executor, thread_count: int
) -> list[BinCloseResult | None]:
    """Return the next result of each of `iterators`, or None for one that has ended."""
    thread_count = min(thread_count, len(iterators))
    if thread_count == 1:
        return [next(iterator, None) for iterator in iterators]
    results: list[BinCloseResult | None] = [None] * len(iterators)
    unclaimed, python_lock = enumerate(iterators), threading.Lock()

    def advance_unclaimed() -> None:
        with hold_python_lock(python_lock):
            for index, iterator in unclaimed:
                results[index] = next(iterator, None)

    for future in [executor.submit(advance_unclaimed) for _ in range(thread_count)]:
        future.result()
    return results
