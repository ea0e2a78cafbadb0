"""Real receipts through the installed command: through Kafka, and with the default limits."""

import json
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from benchmarks.harness import (
    CACHE_DIRECTORY,
    COMMAND,
    SHARED_DIRECTORY,
    Measurement,
    ProcessResult,
    is_quick_run,
    run_timed_process,
)
from streamminer.model.settings.load import load_settings
from streamminer.runtime.queries import open_state_reader
from tests.support.brokers import open_benchmark_broker

TA_FENG = [
    SHARED_DIRECTORY / "data/retail/ta_feng.csv.gz",
    "-c",
    SHARED_DIRECTORY / "cases/ta_feng.toml",
]
RETAIL = [
    SHARED_DIRECTORY / "data/retail/online_retail.csv.gz",
    "-c",
    SHARED_DIRECTORY / "cases/online_retail.toml",
]
THRESHOLD_ARGUMENTS = ["--set=trend.min_utility=2000", "--set=trend.min_slope=100"]
THRESHOLD_ARGUMENTS += [
    "--set=onshelf.min_share=0.002",
    "--set=onshelf.horizon=0",
    "--set=limits.findings=0",
]
UNLIMITED_ARGUMENTS = ["--period=1w", "--min-share=0.01"]
UNLIMITED_ARGUMENTS += ["--set=limits.max_size=0", "--set=limits.min_baskets=1"]


def run_suite() -> Iterator[Measurement]:
    if not (SHARED_DIRECTORY / "data").is_dir():
        yield Measurement("Real receipts", "not run: it needs the data in ../shared")
        return
    run_timed_process([COMMAND, "compile"])
    with tempfile.TemporaryDirectory(dir=CACHE_DIRECTORY) as directory:
        yield from _measure_kafka_pipeline(directory)
        runs = {
            "Online Retail through the service, default settings": RETAIL,
            "Ta-Feng (119,578 baskets in 120 days) through the service, default settings": TA_FENG,
            "Ta-Feng through the service, by week at min_share 0.01, any size, any baskets": [
                *TA_FENG,
                *UNLIMITED_ARGUMENTS,
            ],
        }
        for number, (label, arguments) in enumerate(() if is_quick_run() else runs.items()):
            state = Path(directory, str(number))
            result = run_timed_process([COMMAND, "run", *arguments, "--state", state, "--flush"])
            with open_state_reader(
                load_settings(overrides={"service.state": str(state)})
            ) as reader:
                stored = sum(
                    sum(map(len, reader.read_stream_blobs(stream).values()))
                    for stream in reader.list_streams()
                )
            measured = f"{_format_cost(result)}, {stored / 1e6:.1f} MB of blobs, "
            events = result.stdout.splitlines()
            measured += f"{len(events):,} events in {len(result.stdout) / 1e6:.0f} MB"
            yield Measurement(label, measured)


def _measure_kafka_pipeline(directory: str) -> Iterator[Measurement]:
    with open_benchmark_broker() as broker:
        sales, events = broker.get_url(broker.create_unique_topic(3)), broker.create_unique_topic(1)
        arguments = [*TA_FENG, sales, "--key=basket"]
        result = run_timed_process([COMMAND, "produce", *arguments])
        yield Measurement(
            "Ta-Feng (817,741 lines) by `produce --key basket` into 3 partitions",
            _format_cost(result),
        )
        arguments = [
            sales,
            "--to",
            broker.get_url(events),
            "--state",
            f"{directory}/state",
            "--flush",
        ]
        result = run_timed_process([COMMAND, "run", *arguments, *THRESHOLD_ARGUMENTS])
        sent = [json.loads(record.value) for record in broker.read_records(events)]
    yield Measurement(
        "`run` from that topic to a second one", f"{_format_cost(result)}, {len(sent):,} events"
    )

    def get_events(kind: str) -> list[dict]:
        return [event["data"] for event in sent if event["type"] == f"streamminer.{kind}"]

    trends, onshelf = _run_miner("trends", "--flush"), _run_miner("onshelf")
    ended, start_fields = get_events("trend.ended"), ("items", "direction", "start")
    all_fields = (*start_fields, "end", "utility", "slope", "baskets")
    ended_keys = set(_extract_keys(ended, *start_fields))
    finished = [row for row in trends if _extract_keys([row], *start_fields)[0] in ended_keys]
    running = [row for row in trends if row not in finished]
    entered, left = (
        _extract_keys(get_events("onshelf.entered"), "items"),
        _extract_keys(get_events("onshelf.left"), "items"),
    )
    for key in left:
        entered.remove(key)
    is_equal = (
        _extract_keys(get_events("trend.started"), *start_fields)
        == _extract_keys(trends, *start_fields)
        and _extract_keys(ended, *all_fields) == _extract_keys(finished, *all_fields)
        and {row["end"] for row in running} <= {get_events("window.closed")[-1]["end"]}
        and entered == _extract_keys(onshelf, "items")
        and bool(ended and entered)
    )
    if not is_equal:
        raise AssertionError("The events of `run` differ from the findings of `mine`")
    measured = f"{len(trends):,} trends and {len(onshelf):,} on-shelf itemsets"
    yield Measurement(
        "Findings in those events, all equal to those of `mine` on the file", measured
    )


def _run_miner(miner: str, *extra_arguments: str) -> list[dict]:
    result = run_timed_process(
        [COMMAND, "mine", miner, *TA_FENG, *THRESHOLD_ARGUMENTS, *extra_arguments, "--format=jsonl"]
    )
    return [json.loads(line) for line in result.stdout.splitlines()]


def _extract_keys(rows: Iterable[dict], *names: str) -> list[str]:
    return sorted(json.dumps([row[name] for name in names]) for row in rows)


def _format_cost(result: ProcessResult) -> str:
    return f"{result.seconds:.1f} s, {result.peak_bytes / 1e6:,.0f} MB at peak"
