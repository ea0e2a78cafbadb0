"""Kafka to committed state, against peers on the same topic, and in each message format."""

import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from confluent_kafka import Producer

from benchmarks.harness import (
    CACHE_DIRECTORY,
    COMMAND,
    Measurement,
    is_quick_run,
    run_timed_process,
)
from benchmarks.released import RELEASE_COMMIT, install_release
from streamminer.demo.shop import simulate
from tests.support import apache_kafka, message_shapes
from tests.support.brokers import Broker, open_benchmark_broker
from tests.support.protobuf_registry import MockRegistry

type Encoder = Callable[[dict[str, Any]], list[tuple[bytes, bytes]]]

POLL_LOOP = Path(__file__).with_name("poll_loop.py")
STREAMS_DIRECTORY = Path(__file__).with_name("kafka_streams")
PARTITIONS = 4
RUN_COUNT = 3
PEER_RUN_COUNT = 2
"""A peer's time is the shorter of these runs, and ours is the median of `RUN_COUNT`."""


class Workload(NamedTuple):
    description: str
    store_count: int
    day_count: int
    baskets_per_day: int = 2000


WORKLOADS = [
    Workload("A trading day of 400 stores", 400, 1),
    Workload("A backlog of 28 days of 20 stores, so with 540 bins mined", 20, 28),
    Workload("The same backlog with stores of 400 baskets a day", 20, 28, baskets_per_day=400),
]
FORMAT_WORKLOAD = Workload("A trading day of 150 stores", 150, 1)


def run_suite() -> Iterator[Measurement]:
    run_timed_process([COMMAND, "compile"])
    release_command = install_release() / "streamminer"
    run_timed_process([release_command, "compile"])
    with open_benchmark_broker() as broker:
        for workload in WORKLOADS:
            yield from _compare_with_peers(broker, workload, release_command)
        yield from _compare_formats(broker, FORMAT_WORKLOAD)


def _compare_with_peers(
    broker: Broker, workload: Workload, release_command: Path
) -> Iterator[Measurement]:
    topic = broker.create_unique_topic(PARTITIONS)
    count = fill_topic(broker, topic, workload)
    poll_command = [sys.executable, POLL_LOOP, broker.address, topic, count]
    # Our runs come before, between and after the peers', as the machine's speed drifts.
    durations = [_run_service(Path(COMMAND), broker, topic)]
    poll_seconds = min(run_timed_process(poll_command).seconds for _ in _list_runs(PEER_RUN_COUNT))
    durations.append(_run_service(Path(COMMAND), broker, topic))
    streams_seconds = _time_kafka_streams(broker, topic, count)
    durations.append(_run_service(Path(COMMAND), broker, topic))
    seconds = statistics.median(durations)
    yield Measurement(
        f"{workload.description} ({count:,} baskets), from Kafka to committed state",
        f"{count / seconds:,.0f} messages/s",
    )
    yield Measurement(
        "The same against a bare kafka-python loop",
        f"{poll_seconds / seconds:.0%} of its {count / poll_seconds:,.0f} messages/s",
    )
    for name, peer_seconds in (
        ("Kafka Streams", streams_seconds),
        (RELEASE_COMMIT, _run_service(release_command, broker, topic)),
    ):
        yield Measurement(
            f"The same against {name}",
            f"{peer_seconds / seconds:.1f}× its {count / peer_seconds:,.0f} messages/s"
            if peer_seconds
            else "not run: it needs java and mvn",
        )


def _compare_formats(broker: Broker, workload: Workload) -> Iterator[Measurement]:
    """Time the same sales in each format. All have the same zone, which the UTC times need."""
    encoders: dict[str, Encoder] = {
        "basket messages": message_shapes.encode_basket_message,
        "JSON of another shape": message_shapes.encode_custom_json,
        "Square orders, a preset": message_shapes.encode_square_order,
        "Avro": message_shapes.encode_avro,
        "Protobuf": message_shapes.encode_protobuf,
        "Debezium's JSON with a schema, a record per line": message_shapes.DebeziumEncoder(),
    }
    line_count = sum(value.count(b'"item"') for _, value in _simulate_records(workload))
    basket_seconds = 0.0
    with MockRegistry({}) as registry:
        message_shapes.register_schemas(registry)
        arguments = ["--set=time.zone=UTC", f"--set=source.registry={registry.url}"]
        for name, encode in encoders.items():
            topic = broker.create_unique_topic(PARTITIONS)
            fill_topic(broker, topic, workload, encode)
            seconds = _time_service(broker, topic, arguments)
            share = f", {basket_seconds / seconds:.0%} of basket messages'" * bool(basket_seconds)
            basket_seconds = basket_seconds or seconds
            yield Measurement(
                f"{workload.description} ({line_count:,} lines) as {name}",
                f"{line_count / seconds:,.0f} lines/s{share}",
            )


def create_producer(broker: Broker) -> Producer:
    """Return a producer of zstd batches. librdkafka is faster than kafka-python."""
    return Producer(
        {
            "bootstrap.servers": broker.address,
            "linger.ms": 50,
            "queue.buffering.max.messages": 0,
            "queue.buffering.max.kbytes": 8 << 20,
            "compression.type": "zstd",
            "log_level": 3,
        }
    )


def _simulate_records(workload: Workload) -> Iterator[tuple[bytes, bytes]]:
    store_count = 2 if is_quick_run() else workload.store_count
    for day in range(workload.day_count):
        yield from simulate(store_count, 1, workload.baskets_per_day, skip=day).iterate_messages()


def fill_topic(
    broker: Broker, topic: str, workload: Workload, encode: Encoder | None = None
) -> int:
    """Write simulated sales, by default as basket messages, and return the number of baskets."""
    producer = create_producer(broker)
    count = 0
    for record in _simulate_records(workload):
        for key, value in encode(msgspec.json.decode(record[1])) if encode else [record]:
            producer.produce(topic, value, key)
        count += 1
        if not count % 10_000:
            producer.poll(0)  # It frees the acknowledged messages.
    if producer.flush(120):
        raise RuntimeError("The broker did not acknowledge all messages in 120 seconds.")
    return count


def _list_runs(count: int) -> range:
    return range(1 if is_quick_run() else count)


def _time_service(broker: Broker, topic: str, arguments: Sequence[str] = ()) -> float:
    return statistics.median(
        _run_service(Path(COMMAND), broker, topic, arguments) for _ in _list_runs(RUN_COUNT)
    )


def _run_service(command: Path, broker: Broker, topic: str, arguments: Sequence[str] = ()) -> float:
    """Return the seconds of a whole run with default settings and a file sink."""
    with tempfile.TemporaryDirectory(dir=CACHE_DIRECTORY) as directory:
        options = ["--state", Path(directory, "state"), "--to", Path(directory, "events.jsonl")]
        options += [*broker.cli_arguments, *arguments]
        run = [command, "run", broker.get_url(topic), "--until-end", *options]
        return run_timed_process(run).seconds


def _time_kafka_streams(broker: Broker, topic: str, count: int) -> float | None:
    """Return the seconds of the process, less its wait for the group and the changelog topic."""
    if not apache_kafka.is_available():
        return None
    jars = CACHE_DIRECTORY / "kafka_streams"
    if not jars.exists():
        apache_kafka.download_jars(STREAMS_DIRECTORY / "pom.xml", jars)
    class_path = ["-cp", f"{jars}{os.pathsep}{jars}/*"]
    source = STREAMS_DIRECTORY / "DailyItemUtility.java"
    subprocess.run(["javac", *class_path, "-d", jars, source], check=True)
    command = ["java", "-XX:+UseParallelGC", "-Xms2g", *class_path, source.stem]
    with tempfile.TemporaryDirectory(dir=CACHE_DIRECTORY) as state:
        results = [
            run_timed_process([*command, broker.address, topic, count, state])
            for _ in _list_runs(PEER_RUN_COUNT)
        ]
    return min(result.seconds - float(result.stdout) for result in results)
