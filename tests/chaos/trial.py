"""Sales arrive between runs, and each run is killed at a random stage of its work."""

import multiprocessing
import random
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from functools import lru_cache
from itertools import chain, count, islice
from pathlib import Path
from typing import NamedTuple

from sqlalchemy import func, select

from streamminer.demo.shop import simulate
from streamminer.state import dead_letters, schema
from streamminer.state.backends.sqlite import SqliteBackend
from streamminer.state.sql import read_last_event_number
from streamminer_connectors.kafka.producer import ProducerRecord, TopicWriter
from tests.support.daemon import read_file_events, read_topic_events
from tests.support.stockouts import STOCKOUT_MARKER, add_baguettes

STORE_COUNT, BASKETS_PER_DAY, BACKLOG_DAY_COUNT = 4, 100, 14
SETTING_OVERRIDES = ["limits.findings=60"]
_WINDOW_CLOSED_TYPE = b'"streamminer.window.closed"'


class TrialResult(NamedTuple):
    mismatches: list[str]
    kills: Counter[str]
    """The number of kills that left each kind of pending work."""
    events: int
    alerts: int
    dead_letters: int
    stockouts: int
    """The number of events of same-day stock-outs."""


class ServiceUnderTest:
    """One state with its two sinks, on which the service is started repeatedly."""

    def __init__(self, broker, source: str, directory: Path) -> None:
        directory.mkdir()
        self.state, self.file, self.log = (directory / n for n in ("state", "events.jsonl", "log"))
        self.topic = broker.create_unique_topic(3)
        self._arguments = [
            "run",
            broker.get_url(source),
            "--state",
            str(self.state),
            *broker.cli_arguments,
        ]
        self._arguments += ["--to", str(self.file), "--to", broker.get_url(self.topic)]
        self._arguments += [
            argument for override in SETTING_OVERRIDES for argument in ("--set", override)
        ]

    def start(self, *extra_arguments: str):
        from tests.chaos.service_process import run_command

        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(["tests.chaos.service_process"])
        process = context.Process(
            target=run_command, args=([*self._arguments, *extra_arguments], str(self.log))
        )
        process.start()
        return process

    def run_to_end(self) -> None:
        process = self.start("--until-end")
        process.join(600)
        process.kill()
        assert process.exitcode == 0, self.log.read_text()[-3000:]

    def describe_pending_work(self, produced: int) -> str:
        """Read the files as the kill left them, without recovering them."""
        with closing(SqliteBackend(self.state, str(self.state))) as backend:
            if not backend.has_state():
                return "the state not yet made"
            with backend.begin_inspection() as connection:
                consumed_count = (
                    connection.scalar(select(func.sum(schema.partitions.c.offset))) or 0
                )
                delivered_number = connection.scalar(select(func.min(schema.cursors.c.number))) or 0
                if delivered_number < read_last_event_number(connection):
                    return "events committed, and their delivery not yet recorded"
        return (
            "messages not yet committed" if consumed_count < produced else "all commits delivered"
        )

    def list_dead_letters(self) -> list[tuple[int, int, bytes | None]]:
        with closing(SqliteBackend(self.state, str(self.state))) as backend:
            return sorted(
                (d.partition, d.offset, d.value) for d in dead_letters.iterate_dead_letters(backend)
            )


def run_trial(broker, directory: Path, kills: int, seed: int) -> TrialResult:
    generator, source = random.Random(seed), broker.create_unique_topic(3)
    service = ServiceUnderTest(broker, source, directory / "killed")
    produced, pending_work = 0, Counter[str]()
    with closing(TopicWriter(broker.get_url(source), broker.options)) as writer:
        for run_index, records in enumerate(islice(_generate_chunks(seed, generator), kills)):
            records.insert(
                generator.randrange(len(records)), ProducerRecord(b"junk", b"junk %d" % run_index)
            )
            writer.write(records)
            produced += len(records)
            _kill_at_random_stage(
                service,
                generator,
                due_bin_count=STORE_COUNT * (BACKLOG_DAY_COUNT + run_index - 1) + 1,
            )
            pending_work[service.describe_pending_work(produced)] += 1
    service.run_to_end()
    clean = ServiceUnderTest(broker, source, directory / "clean")
    clean.run_to_end()

    expected, expected_dead_letters = read_file_events(clean.file), clean.list_dead_letters()
    actual = {
        "file": read_file_events(service.file),
        "topic": read_topic_events(broker, service.topic),
    }
    mismatches = [
        mismatch
        for sink in actual
        for mismatch in _describe_differences(sink, actual[sink], expected)
    ]
    if not service.file.read_bytes().endswith(b"\n"):
        mismatches.append("the file ends in a torn line")
    if service.list_dead_letters() != expected_dead_letters or len(expected_dead_letters) != kills:
        mismatches.append("the dead letters differ")
    events = list(chain.from_iterable(expected.values()))
    alerts = sum(b'"streamminer.alert.' in event for event in events)
    stockouts = sum(STOCKOUT_MARKER in event for event in events)
    return TrialResult(
        mismatches, pending_work, len(events), alerts, len(expected_dead_letters), stockouts
    )


def _generate_chunks(seed: int, generator: random.Random) -> Iterator[list[ProducerRecord]]:
    """Yield chunks that each end within a new day, so that every run has bins to close.

    The first is a backlog, so that even a short trial raises alerts.
    """
    remainder = [
        ProducerRecord(*message)
        for message in add_baguettes(
            simulate(STORE_COUNT, BACKLOG_DAY_COUNT, BASKETS_PER_DAY, seed).iterate_messages()
        )
    ]
    for day in count(BACKLOG_DAY_COUNT):
        records = [
            ProducerRecord(*m)
            for m in add_baguettes(
                simulate(STORE_COUNT, 1, BASKETS_PER_DAY, seed, skip=day).iterate_messages()
            )
        ]
        cut = int(len(records) * generator.uniform(0.1, 1))
        yield remainder + records[:cut]
        remainder = records[cut:]


def _kill_at_random_stage(
    service: ServiceUnderTest, generator: random.Random, due_bin_count: int
) -> None:
    """Wait until a random stage has begun, then for a random part of its usual duration.

    At least `due_bin_count` bins can be closed. A run that is killed during delivery first closes a
    random part of the remaining ones, so the kills cover the whole trial on a machine of any speed.
    """
    wal = service.state / "state.db-wal"
    start_count, closed_count = (
        _count_occurrences(service.log, b"Reading"),
        _count_occurrences(service.file, _WINDOW_CLOSED_TYPE),
    )
    target_count = closed_count + 1 + int(generator.random() * (due_bin_count - closed_count))
    process = service.start()
    deadline = time.monotonic() + 120

    def wait_for_condition(condition) -> None:
        while not condition() and process.is_alive():
            if time.monotonic() > deadline:
                process.kill()
                raise TimeoutError(f"The service is stuck:\n{service.log.read_text()[-3000:]}")
            time.sleep(0.001)

    stage = generator.choices(["start", "count", "commit", "deliver"], [1, 3, 3, 5])[0]
    if stage != "start":
        wait_for_condition(lambda: _count_occurrences(service.log, b"Reading") > start_count)
    if stage == "commit":
        modified_time = wal.stat().st_mtime_ns
        wait_for_condition(lambda: wal.stat().st_mtime_ns != modified_time)
    if stage == "deliver":
        wait_for_condition(
            lambda: _count_occurrences(service.file, _WINDOW_CLOSED_TYPE) >= target_count
        )
    usual_duration = {"start": 0.15, "count": 0.1, "commit": 0.01, "deliver": 0.3}[stage]
    time.sleep(usual_duration * generator.random() ** 2)
    process.kill()
    process.join()
    assert process.exitcode == -9, service.log.read_text()[-3000:]


def _count_occurrences(path: Path, text: bytes) -> int:
    return _count_cached(path, text, path.stat().st_size) if path.exists() else 0


@lru_cache(maxsize=4)
def _count_cached(path: Path, text: bytes, size: int) -> int:
    return path.read_bytes().count(text)


def _describe_differences(
    sink: str, actual: dict[str, list[bytes]], expected: dict[str, list[bytes]]
) -> list[str]:
    mismatches = []
    for stream in sorted(actual.keys() | expected.keys()):
        actual_events, expected_events = actual.get(stream, []), expected.get(stream, [])
        if actual_events != expected_events:
            pairs = enumerate(zip([*actual_events, None], [*expected_events, None], strict=False))
            index, (actual_event, expected_event) = next(
                (n, pair) for n, pair in pairs if pair[0] != pair[1]
            )
            mismatches.append(
                f"the {sink} has {len(actual_events):,} events of {stream}, "
                f"the clean run {len(expected_events):,}. "
                f"Event {index + 1}: expected {expected_event!r}, got {actual_event!r}"
            )
    return mismatches
