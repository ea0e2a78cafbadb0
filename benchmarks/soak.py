"""Three simulated years of a chain through the service, to check that nothing grows with time."""

import multiprocessing
import re
import statistics
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from datetime import date
from pathlib import Path
from zlib import crc32

import numpy as np
import psutil

from benchmarks.harness import CACHE_DIRECTORY, Measurement, is_quick_run
from streamminer.demo.shop import simulate
from streamminer.model.settings.load import load_settings
from streamminer.model.source import Messages, Poll, Position
from streamminer.runtime.gc_policy import apply_gc_policy
from streamminer.runtime.service import Service

START, BASKETS_PER_DAY = date(2021, 3, 1), 100
YEAR, QUARTER = 364, 91
PRODUCT_LIFETIME_DAYS = 60
"""After this many days a product is replaced by one with a new code and name."""
UNITS = {
    "Memory of the process": ("MB", 1e6),
    "Size of the state": ("MB", 1e6),
    "Time to close a store's day": ("ms", 1e-3),
    "Entries in a store's item dictionary": ("", 1),
    "Events retained": ("", 1),
}


def run_suite() -> Iterator[Measurement]:
    stores, years = (2, 2) if is_quick_run() else (20, 3)
    # A new process, or memory that another suite has freed would hide any growth.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        days, items, events = pool.submit(run_soak, stores, years * YEAR).result()
    yield Measurement(
        f"{years} simulated years of {stores} stores, {BASKETS_PER_DAY} baskets a day each,"
        " on SQLite, "
        "at most 20 open findings a miner",
        f"{items:,} distinct items, and {events:,} events",
    )
    for (label, (unit, size)), column in zip(UNITS.items(), zip(*days, strict=True), strict=True):
        ends = range(YEAR, years * YEAR + 1, YEAR)
        medians = [statistics.median(column[end - QUARTER : end]) / size for end in ends]
        yield Measurement(
            f"{label}, in each year's last quarter",
            ", ".join(f"{value:,.1f} {unit}" if unit else f"{value:,.0f}" for value in medians),
        )


def run_soak(stores: int, days: int) -> tuple[list[tuple[float, ...]], int, int]:
    """Return each day's measurements, in the order of `UNITS`, and the item and event counts."""
    measurements, process, previous_totals = [], psutil.Process(), [0.0, 0.0]

    def measure_day() -> None:
        seconds, close_count = (
            service.metrics.get_sample_value(f"streamminer_search_seconds_{part}")
            for part in ("sum", "count")
        )
        streams = list(service._stream_runner._checkpoints.engine._streams.values())
        measurements.append(
            (
                process.memory_info().rss,
                sum(file.stat().st_size for file in state.iterdir()),
                (seconds - previous_totals[0]) / max(1, close_count - previous_totals[1]),
                max(len(stream.closed_bins.items.keys) for stream in streams),
                service.state_reader.read_last_event_number()
                - service.state_reader.read_first_event_number()
                + 1,
            )
        )
        previous_totals[:] = seconds, close_count

    with tempfile.TemporaryDirectory(dir=CACHE_DIRECTORY) as directory:
        state, chain = Path(directory, "state"), SimulatedChainSource(stores, days, measure_day)
        overrides = {"source.url": "simulated://chain/sales", "service.state": str(state)}
        # Both are reached in the first weeks. At the defaults, events would take most of the time.
        overrides |= {"service.history": 500 * stores, "limits.findings": 20}
        overrides |= {"subscribers": [{"url": f"{directory}/alerts.jsonl", "types": ["alert.*"]}]}
        settings = load_settings(overrides=overrides, environ={})
        with Service(settings, source=chain.open) as service, apply_gc_policy(limit_pauses=False):
            totals = service.run(until_end=True)
    if totals.dead_letters or len(measurements) != days:
        raise RuntimeError(f"Not all the sales were counted: {totals}")
    return measurements, len(chain.items), totals.events


class SimulatedChainSource:
    """A source that returns each day's sales once the previous day is committed and measured."""

    def __init__(self, stores, days, measure) -> None:
        self.items: set[bytes] = set()
        self._stores, self._days, self._measure = stores, days, measure
        self._day = self._offset = 0
        self._is_next_day_due = True

    def open(self, owner) -> SimulatedChainSource:
        owner.assigned([0])
        return self

    def poll(self, timeout: float, limit: int) -> Poll:
        keys, values, at_end = (), (), self._is_next_day_due and self._day == self._days
        if self._is_next_day_due and not at_end:
            sales = simulate(self._stores, 1, BASKETS_PER_DAY, start=START, skip=self._day)
            keys, values = zip(*sales.iterate_messages(), strict=True)
            values = _PRODUCT.sub(self._replace_product, b"\n".join(values)).split(b"\n")
            self._day, self._is_next_day_due = self._day + 1, False
        else:
            time.sleep(0.01)
        offsets = np.arange(self._offset, self._offset + len(keys))
        self._offset += len(keys)
        messages = Messages("sales", np.zeros(len(keys), np.int32), offsets, offsets, keys, values)
        return Poll(messages, {0: Position(self._offset)}, {0: 0}, {0: 0}, at_end)

    def commit(self, positions) -> None:
        if not self._is_next_day_due and positions[0].offset == self._offset:
            self._measure()
            self._is_next_day_due = True

    def close(self) -> None:
        pass

    def _replace_product(self, product: re.Match[bytes]) -> bytes:
        generation = (
            self._day + crc32(product[1]) % PRODUCT_LIFETIME_DAYS
        ) // PRODUCT_LIFETIME_DAYS
        self.items.add(item := b"%b-%d" % (product[1], generation))
        return b'"item":"%b","name":"%b %d"' % (item, product[2], generation)


_PRODUCT = re.compile(rb'"item":"([^"]*)","name":"([^"]*)"')
