"""Two single-threaded members of a group against one, where mining is the main cost."""

import json
import random
import statistics
import tempfile
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

from benchmarks.harness import (
    CACHE_DIRECTORY,
    COMMAND,
    Measurement,
    is_quick_run,
    run_timed_process,
)
from streamminer.model.settings.load import load_settings
from streamminer.runtime.queries import open_state_reader
from tests.support import postgres
from tests.support.brokers import PARTITION_COUNT, open_benchmark_broker
from tests.support.daemon import ServiceProcess, read_file_events, wait_until

STORES, BASKETS, ITEMS = 2 * PARTITION_COUNT, 100, 60
SETTING_OVERRIDES = [
    "trend.enabled=false",
    "onshelf.period=1d",
    "onshelf.horizon=1",
    "onshelf.min_share=0.045",
]
SETTING_OVERRIDES += ["limits.max_size=0", "limits.work=0", "limits.threads=1"]


def run_suite() -> Iterator[Measurement]:
    if postgres.find_postgres_binaries() is None:
        yield Measurement("Members of a group", "not run: it needs PostgreSQL")
        return
    run_timed_process([COMMAND, "compile"])
    days = 1 if is_quick_run() else 5
    with open_benchmark_broker() as broker, postgres.open_postgres() as url:
        runs = {1: [], 2: []}
        for member_count in (1, 2) * (1 if is_quick_run() else 2):
            runs[member_count].append(time_backlog(broker, url, member_count, days))
    first = runs[1][0][1]
    if any(events != first for results in runs.values() for _, events in results):
        raise AssertionError("The events of two members differ from those of one")
    single_seconds, pair_seconds = (
        statistics.median(seconds for seconds, _ in runs[member_count]) for member_count in (1, 2)
    )
    yield Measurement(
        f"Two members against one, {days} days of {STORES} simulated stores with dense baskets",
        f"{pair_seconds:.1f} s against {single_seconds:.1f} s "
        f"({single_seconds / pair_seconds:.2f}×)",
    )


def time_backlog(broker, url: str, member_count: int, days: int) -> tuple[float, dict]:
    """Return the seconds from sending `days` of sales to their last event, and the events."""
    topic, name = broker.create_unique_topic(PARTITION_COUNT), f"bench{uuid.uuid4().hex[:10]}"
    settings = load_settings(overrides={"name": name, "service.state": url}, environ={})
    with tempfile.TemporaryDirectory(dir=CACHE_DIRECTORY) as directory, ExitStack() as stack:
        file = Path(directory, "events.jsonl")
        file.touch()
        arguments = [broker.get_url(topic), "--state", url, "--to", file, f"--set=name={name}"]
        arguments += [f"--set={entry}" for entry in SETTING_OVERRIDES]
        arguments += [
            f"--set=source.kafka.{key}={value}"
            for key, value in broker.fast_eviction_options.items()
        ]
        members = [ServiceProcess(*arguments) for _ in range(member_count)]
        for member in members:
            stack.callback(member.stop)
            member.wait_for_log("Acquired partitions")
        view = stack.enter_context(open_state_reader(settings))
        wait_until(lambda: len({entry.member for entry in view.list_partitions()}) == member_count)
        producer = stack.enter_context(broker.create_client_factory(topic).create_producer())

        def send_and_wait(days: range) -> float:
            records = [(store, entry) for day in days for store, entry in _generate_sales(day)]
            started, closed = time.perf_counter(), STORES * days[-1]
            for store, value in records:
                producer.send(topic, value, b"%d" % store, partition=store % PARTITION_COUNT)
            producer.flush(60)
            members[0].wait_until(lambda: file.read_bytes().count(b".window.closed") >= closed, 600)
            return time.perf_counter() - started

        send_and_wait(range(2))  # The members load their kernels.
        seconds = send_and_wait(range(2, 2 + days))
        events = read_file_events(file)
    return seconds, {stream: [json.loads(e)["data"] for e in events[stream]] for stream in events}


def _generate_sales(day: int) -> Iterator[tuple[int, bytes]]:
    """Baskets that each hold most of the items, so that the search dominates the run time."""
    rng = random.Random(day)
    for store in range(STORES):
        for number in range(BASKETS):
            lines = [{"item": str(n), "price": 1} for n in range(ITEMS) if rng.random() < 0.6]
            sale_time = f"2025-03-{1 + day:02}T10:00:00"
            basket = {"id": str(number), "time": sale_time, "stream": str(store), "lines": lines}
            yield store, json.dumps(basket).encode()
