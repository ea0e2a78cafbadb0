"""The join of headers and lines: its rate, and its memory for a history ten times as long."""

import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from pathlib import Path

import polars as pl

from benchmarks.harness import (
    CACHE_DIRECTORY,
    COMMAND,
    Measurement,
    is_quick_run,
    measure_median_seconds,
    run_timed_process,
)
from benchmarks.ingest import create_producer
from streamminer.demo.shop import simulate
from streamminer.model.settings import Settings
from streamminer_connectors.sources.files import read_files
from tests.support.brokers import Broker, open_benchmark_broker
from tests.support.orders import HEADER_TOPIC, LINES_TOPIC, ChangeEncoder, simulate_tables

USUAL_DAY_COUNT, ORDERS_PER_DAY, PARTITION_COUNT = 64, 200, 4
SCALE_FACTOR = 10


def run_suite() -> Iterator[Measurement]:
    day_count = 4 if is_quick_run() else USUAL_DAY_COUNT
    run_timed_process([COMMAND, "compile"])
    with tempfile.TemporaryDirectory(dir=CACHE_DIRECTORY) as directory:
        with open_benchmark_broker() as broker:
            for size in (day_count, day_count * SCALE_FACTOR):
                yield from _measure_topics(broker, size, Path(directory, str(size)))
        yield _measure_files(Path(directory))


def fill_topics(broker: Broker, topics: list[str], day_count: int) -> int:
    """Write a snapshot as Debezium does by default, and return the number of records."""
    producer = create_producer(broker)
    examples = [rows[0] for rows in simulate_tables(1)]
    encoders = list(map(ChangeEncoder, (HEADER_TOPIC, LINES_TOPIC), examples, strict=True))
    record_count = 0
    for day in range(day_count):
        tables = simulate_tables(1, 1, ORDERS_PER_DAY, skip=day)
        for topic, encoder, rows in zip(topics, encoders, tables, strict=True):
            for row in rows:
                is_last = day == day_count - 1 and row is rows[-1]
                phase = "last_in_data_collection" if is_last else "true"
                [(key, value)] = encoder.encode_change("r", row, phase)
                producer.produce(topic, value, key)
            record_count += len(rows)
        if day % 20 == 0:
            producer.flush(120)
    if producer.flush(120):
        raise RuntimeError("The broker did not acknowledge all messages in 120 seconds.")
    return record_count


def _measure_topics(broker: Broker, day_count: int, state: Path) -> Iterator[Measurement]:
    """Run the service with default settings. Neither topic is partitioned by order."""
    topics = [broker.create_unique_topic(PARTITION_COUNT) for _ in range(2)]
    record_count = fill_topics(broker, topics, day_count)
    command = [COMMAND, "run", broker.get_url(topics[0]), "--until-end", "--state", state]
    command += [f"--set=source.lines.topic={topics[1]}", "--set=source.lines.key=order_id"]
    result = run_timed_process([*command, "--to", f"{state}.jsonl", *broker.cli_arguments])
    window_count = Path(f"{state}.jsonl").read_bytes().count(b'"streamminer.window.closed"')
    if window_count != day_count - 1:
        raise RuntimeError(f"{window_count} bins closed, not {day_count - 1}.")
    with closing(sqlite3.connect(next(state.rglob("*.db")))) as connection:
        [row_count] = connection.execute("SELECT count(*) FROM join_rows").fetchone()
    label = f"A Debezium snapshot of {day_count} days ({record_count:,} records)"
    yield Measurement(
        f"{label}, from Kafka to committed state", f"{record_count / result.seconds:,.0f} records/s"
    )
    yield Measurement(
        f"{label}, peak memory and rows kept",
        f"{result.peak_bytes / 1e6:,.0f} MB, {row_count:,} rows",
    )


def _measure_files(directory: Path) -> Measurement:
    frame = simulate(1 if is_quick_run() else 20, 56, 400).frame()
    frame = frame.with_columns(order_id=pl.struct("store", "time", "receipt").rle_id()).drop(
        "receipt"
    )
    paths = [directory / name for name in ("orders.csv", "order_lines.csv", "joined.csv")]
    frame.select("order_id", "store", "time").unique(maintain_order=True).write_csv(paths[0])
    frame.drop("store", "time").write_csv(paths[1])
    frame.write_csv(paths[2])
    rate, joined_rate = (
        len(frame) / measure_median_seconds(partial(read_files, files, Settings()), 3)
        for files in (paths[:2], paths[2:])
    )
    return Measurement(
        f"Two CSV files read and joined ({len(frame):,} lines)",
        f"{rate:,.0f} lines/s, against {joined_rate:,.0f} for one file with both",
    )
