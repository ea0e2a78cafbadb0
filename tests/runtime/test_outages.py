"""Dependencies fail under a real process. It logs that, loses nothing, and recovers."""

import json
import resource
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pytest

from tests.conftest import require_postgres, skip_or_fail
from tests.runtime.harness import (
    SETTING_ARGUMENTS,
    count_consumed,
    make_settings,
    query_state,
    send_records,
    simulate_records,
)
from tests.support.brokers import find_free_port
from tests.support.daemon import (
    compute_expected_events,
    group_by_stream,
    read_file_events,
    read_topic_events,
)
from tests.support.postgres import start_postgres


@pytest.fixture
def start_scenario(tmp_path, start_service):
    """Starts a service that writes to a file, on a new topic unless one is given."""

    def start_run(broker, *extra_arguments, topic=None, state=tmp_path / "state", partitions=2):
        topic, output = topic or broker.create_unique_topic(partitions), tmp_path / "events.jsonl"
        daemon = start_service(
            broker.get_url(topic),
            *broker.cli_arguments,
            *SETTING_ARGUMENTS,
            "--state",
            state,
            "--to",
            output,
            *extra_arguments,
        )

        def wait_for_days(days):
            expected = compute_expected_events(
                simulate_records(days), make_settings(), finish=False
            )
            daemon.wait_until(lambda: read_file_events(output) == expected)
            return expected

        def read_feed_changes():
            events = group_by_stream(output.read_bytes().split(b"\n")[:-1], feed=True).get(
                "all", []
            )
            return [json.loads(event)["data"] for event in events]

        return SimpleNamespace(
            process=daemon,
            topic=topic,
            state=state,
            wait_for_days=wait_for_days,
            read_feed_changes=read_feed_changes,
        )

    return start_run


def test_the_broker_is_down_at_the_start_and_restarts_later(own_broker, start_scenario):
    topic, output = own_broker.create_unique_topic(2), own_broker.create_unique_topic(2)
    send_records(own_broker, topic, simulate_records(5))
    own_broker.stop()
    run = start_scenario(own_broker, "--to", own_broker.get_url(output), topic=topic)
    run.process.wait_for_log("trying again")
    assert own_broker.address in run.process.lines[-1]
    own_broker.start()
    run.wait_for_days(5)
    own_broker.stop()
    run.process.wait_until(lambda: run.process.log.count('"unavailable": "the source"') >= 2)
    own_broker.start()
    send_records(own_broker, topic, simulate_records(5, skip=5))
    expected = run.wait_for_days(10)
    run.process.wait_until(
        lambda: (
            not any(
                s.pending_count
                for s in query_state(run.state, lambda reader: reader.list_subscribers())
            )
        )
    )
    assert read_topic_events(own_broker, output) == expected
    assert run.read_feed_changes() == []


def test_a_webhook_that_is_down_blocks_no_other_and_then_gets_every_event(broker, start_scenario):
    port, bodies = find_free_port(), []

    class WebhookHandler(BaseHTTPRequestHandler):
        def do_POST(self):
            bodies.append(self.rfile.read(int(self.headers["content-length"])))
            self.send_response(204)
            self.end_headers()

        def log_message(self, *_):
            pass

    webhook_url = f"http://user:hunter2@127.0.0.1:{port}/hunter2?key=hunter2"
    run = start_scenario(broker, "--to", webhook_url, "--set", "service.history=0")
    send_records(broker, run.topic, simulate_records(6))
    expected = run.wait_for_days(6)
    run.process.wait_for_log(f"the subscriber http://127.0.0.1:{port}")
    lagging = [
        s
        for s in query_state(run.state, lambda reader: reader.list_subscribers())
        if "http" in s.url
    ]
    assert lagging[0].pending_count == sum(map(len, expected.values()))
    with HTTPServer(("127.0.0.1", port), WebhookHandler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        run.process.wait_until(lambda: len(bodies) >= lagging[0].pending_count)
        server.shutdown()
    assert group_by_stream(bodies) == expected
    run.process.stop()
    assert "hunter2" not in run.process.log
    assert b"hunter2" not in (run.state / "state.db").read_bytes()


def test_the_disk_fills(broker, start_scenario):
    if not hasattr(resource, "prlimit"):
        skip_or_fail("only Linux can limit the files of a running process")
    run = start_scenario(broker)
    send_records(broker, run.topic, simulate_records(5))
    run.wait_for_days(5)
    pid = run.process.process.pid
    original_limits = resource.prlimit(pid, resource.RLIMIT_FSIZE)
    resource.prlimit(
        pid, resource.RLIMIT_FSIZE, (0, original_limits[1])
    )  # Every write to a file now fails.
    send_records(broker, run.topic, simulate_records(5, skip=5))
    run.process.wait_for_log("Cannot use the state")
    assert query_state(run.state, count_consumed) <= len(simulate_records(5))
    resource.prlimit(pid, resource.RLIMIT_FSIZE, original_limits)
    run.wait_for_days(10)
    run.process.wait_for_log("Reached the state again")


def test_postgresql_is_down_at_the_start_and_crashes_later(group_broker, start_scenario):
    require_postgres()
    with start_postgres() as server:
        server.stop()
        run = start_scenario(group_broker, "--set", "service.group=false", state=server.url)
        run.process.wait_for_log("Cannot use the state")
        server.start()
        send_records(group_broker, run.topic, simulate_records(5))
        run.wait_for_days(5)
        server.stop()
        send_records(group_broker, run.topic, simulate_records(5, skip=5))
        run.process.wait_until(lambda: run.process.log.count('"unavailable": "the state"') >= 2)
        server.start()
        run.wait_for_days(10)
        server.stop()
        run.process.stop()
    assert "s3cret-word" not in run.process.log


def test_partitions_are_added(broker, start_scenario):
    run = start_scenario(broker, partitions=1)
    send_records(broker, run.topic, simulate_records(5))
    run.wait_for_days(5)
    broker.add_partitions(run.topic, 3)
    send_records(broker, run.topic, simulate_records(5, skip=5), partition=2)
    run.process.wait_until(
        lambda: query_state(run.state, count_consumed) == len(simulate_records())
    )
    run.process.stop()
    assert start_scenario(broker, "--until-end", topic=run.topic).process.wait() == 0
    run.wait_for_days(10)


def test_retention_and_a_recreated_topic_are_reported_with_their_size(
    broker, start_scenario, run_cli
):
    topic, consumed_count = broker.create_unique_topic(1), len(simulate_records(5))
    send_records(broker, topic, simulate_records(5))
    assert start_scenario(broker, "--until-end", topic=topic).process.wait() == 0
    send_records(broker, topic, [*simulate_records(1)[:40], *simulate_records(2, skip=5)])
    broker.delete_records_before(topic, 0, consumed_count + 40)
    run = start_scenario(broker, topic=topic)
    run.wait_for_days(7)
    broker.recreate_topic(topic, 1)
    send_records(broker, topic, simulate_records(3, skip=7))
    run.wait_for_days(10)
    deleted, recreated = run.read_feed_changes()
    assert (deleted["cause"], deleted["expected"], deleted["missing"]) == (
        "retention",
        consumed_count,
        40,
    )
    assert (recreated["cause"], recreated["expected"]) == (
        "recreated",
        len(simulate_records(7)) + 40,
    )
    status = run_cli("status", "--state", run.state).stdout
    for change in deleted, recreated:
        assert change["text"] in status
        assert change["text"] in run.process.log
