"""A Dask cluster gives the same results as one process."""

import socket

import pytest

from streamminer.batch.distributed import connect_workers, connection, subtree_executor
from streamminer.batch.mining import MiningJob, run_job
from streamminer.mining.cancellation import CancellationToken
from streamminer.model.errors import (
    OverBudgetError,
    SearchCancelledError,
    SettingsError,
    StreamminerError,
)
from tests.mining.datasets import EncodedDataset, make_dense_bins, make_mining_settings
from tests.support.dask import start_dask_cluster

DATASET = EncodedDataset(make_dense_bins(0, 6, item_count=13))
TREND = {"window": 2, "min_utility": 500, "min_slope": 10}


@pytest.fixture(scope="module")
def address():
    with start_dask_cluster(2) as (client, _):
        yield client.scheduler.address


@pytest.fixture
def submitted_functions(monkeypatch):
    """The names of the submitted functions. Tasks are short, so that small searches need many."""
    monkeypatch.setattr(subtree_executor, "WORK_PER_TASK", 300_000)
    monkeypatch.setattr(subtree_executor, "MIN_TASK_WORK_PER_LINE", 0)
    functions, submit = [], connection.DaskCluster.submit_task

    def record_and_submit(self, function, *values, **options):
        functions.append(function.__name__)
        return submit(self, function, *values, **options)

    monkeypatch.setattr(connection.DaskCluster, "submit_task", record_and_submit)
    return functions


def make_job(kind, dataset=DATASET, top=None, trend=TREND, **limits):
    settings = make_mining_settings(trend, {"min_share": 0.15}, **limits)
    bins, periods = (dataset.bins, ()) if kind == "trends" else ((), dataset.periods)
    return MiningJob(kind, bins, periods, dataset.item_hashes, settings, top)


def decode_result(kind, result, dataset=DATASET):
    findings = (
        dataset.decode_trends(result.table)
        if kind == "trends"
        else dataset.decode_onshelf(result.table)
    )
    assert findings
    return findings, result.thresholds


@pytest.mark.parametrize("kind", ["trends", "onshelf"])
def test_search_is_partitioned_and_database_is_sent_once(address, submitted_functions, kind):
    with connect_workers(address) as run_jobs:
        [result] = run_jobs([make_job(kind)])
    assert decode_result(kind, result) == decode_result(
        kind, run_job(make_job(kind), CancellationToken())
    )
    assert submitted_functions.count("TransactionDatabase") == 1
    assert submitted_functions.count("search_partition") > 10


def test_only_large_stream_is_partitioned(address, submitted_functions):
    datasets = [
        EncodedDataset(make_dense_bins(seed, 3, item_count=6, basket_count=60)) for seed in range(3)
    ]
    datasets.insert(1, EncodedDataset(make_dense_bins(9, 8, item_count=10, basket_count=60)))
    jobs = [make_job("trends", dataset) for dataset in datasets]
    with connect_workers(address) as run_jobs:
        results = run_jobs(jobs)
    for dataset, mining_job, result in zip(datasets, jobs, results, strict=True):
        assert decode_result("trends", result, dataset) == decode_result(
            "trends", run_job(mining_job, CancellationToken()), dataset
        )
    assert (
        submitted_functions.count("_run_job_on_worker"),
        submitted_functions.count("TransactionDatabase"),
    ) == (3, 1)


@pytest.mark.parametrize("options", [{"top": 5}, {"trend": {"window": 2}, "findings": 20}])
def test_rising_threshold_searches_match_local_results(address, options):
    with connect_workers(address) as run_jobs:
        [result] = run_jobs([make_job("trends", **options)])
    assert decode_result("trends", result) == decode_result(
        "trends", run_job(make_job("trends", **options), CancellationToken())
    )


@pytest.mark.parametrize("stream_count", [1, 3])
def test_work_limit_error_matches_local_error(address, stream_count):
    with pytest.raises(OverBudgetError) as local_error:
        run_job(make_job("onshelf", work=500_000), CancellationToken())
    with pytest.raises(OverBudgetError) as remote_error, connect_workers(address) as run_jobs:
        run_jobs([make_job("onshelf", work=500_000)] * stream_count)
    assert str(remote_error.value) == str(local_error.value)


def test_killed_workers_tasks_are_rerun(submitted_functions, monkeypatch):
    wait = connection.DaskCluster.wait_for_next
    with start_dask_cluster(2) as (client, processes):

        def kill_in_mid_search(self, finished):
            if len(submitted_functions) > 8:
                processes[0].kill()
            return wait(self, finished)

        monkeypatch.setattr(connection.DaskCluster, "wait_for_next", kill_in_mid_search)
        with connect_workers(client.scheduler.address) as run_jobs:
            [result] = run_jobs([make_job("onshelf")])
        assert processes[0].wait(60) < 0
    assert decode_result("onshelf", result) == decode_result(
        "onshelf", run_job(make_job("onshelf"), CancellationToken())
    )


def test_cancellation_ends_wait(address):
    cancellation_token = CancellationToken()
    with (
        connect_workers(address, cancellation_token) as run_jobs,
        pytest.raises(SearchCancelledError),
    ):
        cancellation_token.cancel()
        run_jobs([make_job("onshelf")])


def test_the_command_takes_workers(address, run_cli, tmp_path):
    sales = tmp_path / "sales.txt"
    sales.write_text("1 2 3:9:2 3 4:0\n1 2:5:4 1:1\n2 3:4:-1 5:1\n")
    arguments = ("mine", "onshelf", sales, "--paper", "--min-share", "0.3", "--format", "jsonl")
    assert run_cli(*arguments, "--workers", address).stdout == run_cli(*arguments).stdout != ""


def test_unreachable_or_empty_scheduler_raises_error(monkeypatch):
    monkeypatch.setattr(connection, "CONNECT_TIMEOUT_SECONDS", 0.3)
    with socket.socket() as bound_socket:
        bound_socket.bind(("127.0.0.1", 0))
        unreachable_address = f"tcp://127.0.0.1:{bound_socket.getsockname()[1]}"
        with (
            pytest.raises(StreamminerError, match=f"answers at {unreachable_address}"),
            connect_workers(unreachable_address),
        ):
            pass
    with pytest.raises(SettingsError, match="tcp://HOST"), connect_workers("nonsense://127.0.0.1"):
        pass
    monkeypatch.setattr(connection, "CONNECT_TIMEOUT_SECONDS", 60)
    monkeypatch.setattr(connection, "NO_WORKERS_TIMEOUT_SECONDS", 0)
    with (
        start_dask_cluster(0) as (client, _),
        pytest.raises(StreamminerError, match="has no workers"),
        connect_workers(client.scheduler.address),
    ):
        pass
