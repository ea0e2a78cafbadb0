"""The dashboard of a large chain: the latency of its API, and its cost to ingest.

The service is a separate process that works through a backlog from a broker on loopback, so bins
close throughout. The dashboards are real pages in Chromium, on the same machine.
"""

import os
import random
import shutil
import statistics
import subprocess
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import cycle, islice
from pathlib import Path

import httpx
import numpy as np

from benchmarks.harness import COMMAND, SHARED_DIRECTORY, Measurement, is_quick_run
from streamminer.demo.products import PRODUCTS
from streamminer.demo.shop import simulate
from streamminer_connectors.kafka.producer import ProducerRecord, TopicWriter
from tests.support.brokers import find_free_port, open_benchmark_broker, wait_for_port
from tests.web.harness import launch_chromium

STREAMS = 20 if is_quick_run() else 1_000
BASKETS_PER_DAY = 20
"""For each stream."""
PAST_DAYS, BACKLOG_DAYS = 8, 2
DASHBOARDS = 10
PAIRS = 1 if is_quick_run() else 2
ROUNDS = 20
PAGES = [
    "#/",
    "#/?stream=Harbour",
    "#/",
    "#/stores",
    f"#/itemset?stream=Hillside&item={PRODUCTS[0].item}",
    "#/",
    "#/feed",
]
CLEAR_TIMINGS_SCRIPT = (
    "performance.clearResourceTimings(); performance.setResourceTimingBufferSize(1e5)"
)
COUNT_RESPONSES_SCRIPT = """performance.getEntriesByType("resource")
    .filter((one) => one.name.includes("/api/") && one.responseStatus === 200).length"""


class BacklogFixture:
    """A topic with a backlog, and the state from before it, from which each run starts."""

    def __init__(self, url: str, directory: Path) -> None:
        self._url, self._directory = url, directory
        self.port = find_free_port()
        self.stores = simulate(STREAMS, 1, 1).stores
        self._produce_days(PAST_DAYS, skip=0)
        subprocess.run(self._build_command("past"), stdout=subprocess.DEVNULL, check=True)
        self._produce_days(BACKLOG_DAYS, skip=PAST_DAYS)

    def _produce_days(self, days: int, skip: int) -> None:
        with closing(TopicWriter(self._url, {})) as writer:
            sales = simulate(STREAMS, days, BASKETS_PER_DAY, skip=skip)
            writer.write(ProducerRecord(key, value) for key, value in sales.iterate_messages())

    def _build_command(self, state: str, until_end: bool = True) -> list[str]:
        arguments = ["run", self._url, "--state", str(self._directory / state)]
        return [
            COMMAND,
            *arguments,
            *["--until-end"] * until_end,
            "--set",
            "service.log_level=error",
        ]

    def run_backlog(self, until_end: bool = True):
        shutil.rmtree(self._directory / "state", ignore_errors=True)
        shutil.copytree(self._directory / "past", self._directory / "state")
        return _run_service(self._build_command("state", until_end), self.port)

    def is_backlog_processed(self, http: httpx.Client) -> bool:
        """Whether the last store has closed all the days that it can."""
        last = http.get("/api/overview", params={"stream": self.stores[-1]}).json()
        return last["bins_closed"] >= PAST_DAYS + BACKLOG_DAYS - 1


@contextmanager
def _run_service(command: list[str], port: int) -> Iterator[tuple[subprocess.Popen, httpx.Client]]:
    arguments = [*command, "--listen", str(port)]
    with (
        subprocess.Popen(arguments, stdout=subprocess.DEVNULL) as process,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60, trust_env=False) as http,
    ):
        try:
            wait_for_port(port, process)
            while process.poll() is None and not http.get("/readyz").is_success:
                time.sleep(0.05)
            yield process, http
        finally:
            process.terminate()


def _time_ingest(fixture: BacklogFixture) -> tuple[float, float]:
    """Return the wall time and the service's CPU time."""
    with fixture.run_backlog() as (process, _):
        start, before = time.perf_counter(), _get_child_cpu_seconds()
        if process.wait():
            raise RuntimeError("The service failed.")
        return time.perf_counter() - start, _get_child_cpu_seconds() - before


def _get_child_cpu_seconds() -> float:
    times = os.times()
    return times.children_user + times.children_system


def _list_requests(stream: str, items: list[str]) -> list[tuple[str, dict]]:
    """Return every API request, with its largest page size."""
    page, stream_parameter = {"limit": 200}, {"stream": stream}
    return [
        ("itemset", stream_parameter | {"item": items}),
        ("overview", {}),
        ("alerts", page),
        ("streams", page | {"sort": "alerts"}),
        ("findings/rising", page),
        ("findings/falling", page | {"sort": "name", "q": "e"}),
        ("findings/onshelf", page | {"sort": "start"}),
        ("findings/onshelf.csv", {}),
        ("findings/rising", page | stream_parameter),
        ("overview", stream_parameter),
        ("items", page | stream_parameter | {"q": "1"}),
        ("feed", {}),
        ("dead-letters", page),
    ]


def _time_requests(http: httpx.Client, requests: list, seconds: dict[str, list[float]]) -> None:
    for path, query in requests:
        start = time.perf_counter()
        response = http.get(f"/api/{path}", params=query)
        seconds[path].append(time.perf_counter() - start)
        if "retry-after" not in response.headers:
            response.raise_for_status()


def _report_slowest(label: str, seconds: dict[str, list[float]]) -> Measurement:
    path = max(seconds, key=lambda name: max(seconds[name]))
    worst, all_seconds = (
        max(seconds[path]),
        [duration for times in seconds.values() for duration in times],
    )
    median = statistics.median(all_seconds)
    measured = (
        f"{worst * 1000:.0f} ms (`{path}`; median of {len(all_seconds):,}: {median * 1000:.0f} ms)"
    )
    return Measurement(label, measured)


def _measure_latency(fixture: BacklogFixture) -> Iterator[Measurement]:
    """Each round queries another stream, so that no response is cached.

    The chain-wide views respond at once until they are filled, so rounds continue well after that.
    """
    seconds, generator = defaultdict(list), random.Random(0)
    fill_seconds, full_rounds = None, 0
    with fixture.run_backlog(until_end=False) as (_, http):
        start = time.perf_counter()
        while full_rounds < ROUNDS or not fixture.is_backlog_processed(http):
            items = [product.item for product in generator.sample(PRODUCTS, 2)]
            _time_requests(http, _list_requests(generator.choice(fixture.stores), items), seconds)
            if http.get("/api/overview").json()["streams"] == STREAMS:
                fill_seconds, full_rounds = (
                    fill_seconds or time.perf_counter() - start,
                    full_rounds + 1,
                )
            if time.perf_counter() - start > 600:
                raise RuntimeError("The backlog was not read, or the views were not filled.")
    yield _report_slowest(f"Slowest API call, {STREAMS:,} streams, while their bins close", seconds)
    yield Measurement(
        "From the first call until the chain-wide views are filled", f"{fill_seconds:.1f} s"
    )


def _measure_slowdown(fixture: BacklogFixture) -> Measurement:
    baseline_times, dashboard_times, response_counts = [], [], []
    with launch_chromium() as browser:
        pages = [browser.new_page() for _ in range(DASHBOARDS)]
        for _ in range(PAIRS):
            baseline_times.append(_time_ingest(fixture))
            # Open pages keep polling, so they reconnect when the next run starts.
            with fixture.run_backlog(until_end=False):
                for page, address in zip(pages, islice(cycle(PAGES), DASHBOARDS), strict=True):
                    page.goto(f"http://127.0.0.1:{fixture.port}/{address}")
            for page in pages:
                page.evaluate(CLEAR_TIMINGS_SCRIPT)
            dashboard_times.append(_time_ingest(fixture))
            for page in pages:
                response_counts.append(page.evaluate(COUNT_RESPONSES_SCRIPT))
                page.goto("about:blank")
    if not is_quick_run() and not all(response_counts):
        raise RuntimeError("A dashboard page received no API response during the run.")
    (wall, cpu), (dashboard_wall, dashboard_cpu) = (
        np.min(runs, axis=0) for runs in (baseline_times, dashboard_times)
    )
    slowdown = float(dashboard_wall / wall - 1)
    measured = (
        f"{slowdown:+.1%} ({wall:.1f} s to {dashboard_wall:.1f} s, best of {PAIRS}; processor time "
        f"{dashboard_cpu / cpu - 1:+.1%}; {sum(response_counts) // PAIRS:,} calls answered a run)"
    )
    label = f"Time to ingest with {DASHBOARDS} dashboards open, {STREAMS:,} streams"
    return Measurement(label, measured)


def _measure_large_stream(url: str, directory: Path) -> Measurement:
    """Measure one stream with a long history, the other cause of a slow request."""
    sales = SHARED_DIRECTORY / "data/retail/ta_feng.csv.gz"
    label = "Slowest API call on Ta-Feng, with nothing cached"
    if is_quick_run() or not sales.exists():
        return Measurement(label, "not run")
    arguments = [
        "-c",
        str(SHARED_DIRECTORY / "cases/ta_feng.toml"),
        "--state",
        str(directory / "ta-feng"),
    ]
    arguments += ["--set", "service.log_level=error"]
    subprocess.run([COMMAND, "run", sales, *arguments], stdout=subprocess.DEVNULL, check=True)
    seconds = defaultdict(list)
    with _run_service([COMMAND, "run", url, *arguments], find_free_port()) as (_, http):
        [best] = http.get("/api/findings/onshelf?stream=all&limit=1").json()["rows"]
        _time_requests(http, _list_requests("all", best["items"]), seconds)
    return _report_slowest(label, seconds)


def run_suite() -> Iterator[Measurement]:
    with tempfile.TemporaryDirectory() as directory, open_benchmark_broker() as broker:
        fixture = BacklogFixture(broker.get_url(broker.create_unique_topic()), Path(directory))
        yield from _measure_latency(fixture)
        yield _measure_slowdown(fixture)
        yield _measure_large_stream(broker.get_url(broker.create_unique_topic()), Path(directory))
