"""Signals, sent to real processes."""

import json
import random
import signal
import time

import psutil
import pytest

from streamminer.demo.shop import simulate
from tests.chaos.trial import run_trial
from tests.runtime.harness import (
    SETTING_ARGUMENTS,
    count_consumed,
    make_settings,
    make_unbounded_search,
    query_state,
    send_records,
    simulate_records,
)
from tests.support.daemon import compute_expected_events, group_by_stream, read_file_events


def test_kill_9_at_random_moments_changes_no_event(broker, tmp_path):
    result = run_trial(broker, tmp_path, kills=10, seed=1)
    assert result.mismatches == []
    assert result.events > result.alerts >= result.stockouts > 10
    assert len(result.kills) > 1, "all the kills fell in one stage of the work"


def test_kill_9_in_mid_file_changes_no_event(tmp_path, start_service, run_cli):
    input_path, output_path = tmp_path / "sales.jsonl", tmp_path / "events.jsonl"
    input_path.write_bytes(b"\n".join(value for _, value in simulate(3, 90, 20).iterate_messages()))
    arguments, generator = (
        [input_path, *SETTING_ARGUMENTS, "--state", tmp_path / "state", "--to", output_path],
        random.Random(4),
    )
    expected = group_by_stream(
        run_cli("run", input_path, *SETTING_ARGUMENTS).stdout.encode().splitlines()
    )
    for _ in range(2):
        size, daemon = (
            output_path.stat().st_size if output_path.exists() else 0,
            start_service(*arguments),
        )
        daemon.wait_until(lambda: output_path.exists() and output_path.stat().st_size > size)  # noqa: B023
        time.sleep(generator.uniform(0, 0.02))
        daemon.kill()
        assert read_file_events(output_path) != expected
    run_cli("run", *arguments)
    assert read_file_events(output_path) == expected


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGINT])
def test_a_stop_commits_and_the_next_run_continues(
    broker, tmp_path, start_service, run_cli, signal_number
):
    topic, output_path, state = (
        broker.create_unique_topic(2),
        tmp_path / "events.jsonl",
        tmp_path / "state",
    )
    arguments = [
        broker.get_url(topic),
        *broker.cli_arguments,
        *SETTING_ARGUMENTS,
        "--state",
        state,
        "--to",
        output_path,
    ]
    send_records(broker, topic, simulate_records(5))
    daemon = start_service(*arguments)
    daemon.wait_for_log("Reading")
    daemon.process.send_signal(signal_number)
    assert daemon.wait(5) == 0
    assert query_state(state, count_consumed) > 0
    send_records(broker, topic, simulate_records(5, skip=5))
    run_cli("run", *arguments, "--until-end")
    assert read_file_events(output_path) == compute_expected_events(
        simulate_records(), make_settings()
    )


def test_sigterm_cancels_an_unbounded_search(broker, tmp_path, start_service):
    topic, state = broker.create_unique_topic(1), tmp_path / "state"
    records, unbounded_arguments = make_unbounded_search()
    send_records(broker, topic, records[:-5])
    daemon = start_service(
        broker.get_url(topic), *broker.cli_arguments, *unbounded_arguments, "--state", state
    )
    daemon.wait_until(lambda: query_state(state, count_consumed) == len(records) - 5)
    send_records(broker, topic, records[-5:])
    process = psutil.Process(daemon.process.pid)
    min_cpu_seconds = process.cpu_times().user + 1
    daemon.wait_until(lambda: process.cpu_times().user > min_cpu_seconds)
    daemon.process.send_signal(signal.SIGTERM)
    assert daemon.wait(5) == 0
    assert "Stopped without a final commit" in daemon.log
    assert query_state(state, count_consumed) >= len(records) - 5
    assert all({"time", "level", "message"} <= json.loads(line).keys() for line in daemon.lines)
