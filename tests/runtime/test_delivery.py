"""Each subscriber has its own cursor, filters and failures."""

import json
import re
import sqlite3
from contextlib import closing
from itertools import pairwise
from unittest.mock import Mock

import pytest
from click.testing import CliRunner

from streamminer.cli import main
from streamminer.model.errors import Gone, SettingsError, Unavailable
from streamminer.model.settings.subscribers import Subscriber
from streamminer.runtime.delivery import worker
from streamminer_connectors import plugins
from tests.runtime.harness import (
    InMemoryTopic,
    RecordingSink,
    create_service,
    make_settings,
    run_in_thread,
    run_to_end,
    simulate_records,
)
from tests.support.daemon import compute_expected_events

ALERTING_SIMULATION = {"days": 30, "stores": 2, "baskets": 120}


class NotificationSink(RecordingSink):
    for_people = True


def make_named_subscriber(name, sink, **filters):
    return Subscriber(url=f"{name}:", name=name, **filters), sink


@pytest.fixture(scope="module")
def subscriber_sinks(tmp_path_factory):
    """One run, with a subscriber for each kind of filter."""
    sinks = {
        "all": (RecordingSink(), {}),
        "windows": (
            RecordingSink(),
            {"types": ["streamminer.window.closed"], "streams": ["Harbour"]},
        ),
        "item": (RecordingSink(), {"types": ["trend.*", "window.*"], "items": ["Bananas"]}),
        "person": (NotificationSink(), {}),
        "historian": (NotificationSink(), {"backfill": True}),
    }
    settings = make_settings(
        tmp_path_factory.mktemp("state"), trend__window=7, limits__findings=200
    )
    pairs = [
        make_named_subscriber(name, sink, **filters) for name, (sink, filters) in sinks.items()
    ]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(worker, "REFRESH_INTERVAL_SECONDS", 0.0)
        run_to_end(
            InMemoryTopic().add_records(simulate_records(**ALERTING_SIMULATION)), settings, *pairs
        )
    return {name: sink for name, (sink, _) in sinks.items()}


def test_filters_by_type_stream_and_item(subscriber_sinks):
    all_deliveries = subscriber_sinks["all"].deliveries
    windows = [d for d in all_deliveries if (d.kind, d.stream) == ("window.closed", "Harbour")]
    trends = [d for d in all_deliveries if d.kind.startswith("trend.")]
    bananas = [d for d in trends if "Bananas" in json.loads(d.body)["data"]["names"]]
    assert subscriber_sinks["windows"].deliveries == windows != []
    assert subscriber_sinks["item"].deliveries == bananas != []


def test_notification_sinks_get_only_alerts_grouped_by_bin_and_no_backfill(subscriber_sinks):
    expected_groups, open_alerts = [], {}
    for delivery in subscriber_sinks["all"].deliveries:
        if delivery.kind.startswith("alert."):
            open_alerts.setdefault(delivery.stream, []).append(delivery)
        elif delivery.kind == "window.closed" and delivery.stream in open_alerts:
            expected_groups.append(open_alerts.pop(delivery.stream))
    assert subscriber_sinks["historian"].sends == expected_groups != []
    assert subscriber_sinks["person"].sends == []


def test_refresh_repeats_the_alerts_that_are_still_open(subscriber_sinks):
    open_alerts = {}
    for delivery in subscriber_sinks["historian"].deliveries:
        key = json.loads(delivery.body)["data"]["key"]
        open_alerts.update({key: delivery}) if delivery.kind == "alert.raised" else open_alerts.pop(
            key
        )
    assert subscriber_sinks["historian"].refreshes[-1] == list(open_alerts.values()) != []
    assert subscriber_sinks["person"].refreshes[-1] == []


def test_a_mistyped_type_is_refused_with_the_nearest():
    with pytest.raises(SettingsError, match=r"'alerts\.raised'.*Did you mean 'alert\.raised'"):
        create_service(
            InMemoryTopic(),
            make_settings(),
            make_named_subscriber("x", RecordingSink(), types=["alerts.raised"]),
        )


def test_a_failing_sink_backs_off_honours_retry_after_and_blocks_no_other(tmp_path):
    errors = [Unavailable("down"), RuntimeError("hunter2"), Unavailable("busy", retry_after=1.2)]
    failing, healthy = RecordingSink(lambda: errors.pop(0) if errors else None), RecordingSink()
    settings = make_settings(tmp_path)
    expected = compute_expected_events(simulate_records(), settings, finish=False)
    with run_in_thread(
        InMemoryTopic().add_records(simulate_records()),
        settings,
        make_named_subscriber("a", failing),
        make_named_subscriber("b", healthy),
    ) as service:
        service.wait_until(lambda: failing.streams == expected)
        service.wait_until(lambda: service.state_reader.list_subscribers()[0].error is None)
        assert service.get_metric("delivery_failures_total", subscriber="a") == 3
    assert healthy.streams == expected
    assert healthy.attempt_times[0] < failing.attempt_times[3]
    delays = [later - earlier for earlier, later in pairwise(failing.attempt_times[:4])]
    assert all(
        delay >= min_delay for delay, min_delay in zip(delays, (0.17, 0.34, 1.2), strict=True)
    )


def test_a_gone_sink_is_disabled_and_retains_no_events(tmp_path):
    gone_sink, topic = (
        RecordingSink(lambda: Gone("410 Gone")),
        InMemoryTopic().add_records(simulate_records()),
    )
    with run_in_thread(
        topic, make_settings(tmp_path, service__history=10), make_named_subscriber("a", gone_sink)
    ) as service:
        service.wait_until(
            lambda: any(
                subscriber.is_disabled for subscriber in service.state_reader.list_subscribers()
            )
        )
        topic.add_records(simulate_records(2, skip=10))
        service.wait_until(lambda: len(service.state_reader.list_events()) == 10)
        assert service.get_metric("subscriber_up", subscriber="a") == 0
    assert len(gone_sink.attempt_times) == 1


def test_undelivered_events_are_sent_after_a_restart(tmp_path):
    topic, settings = (
        InMemoryTopic().add_records(simulate_records()),
        make_settings(tmp_path, service__history=0),
    )
    with run_in_thread(topic, settings, RecordingSink(lambda: Unavailable("down"))) as service:
        service.wait_until(
            lambda: (
                service.state_reader.list_subscribers()
                and service.state_reader.list_subscribers()[0].error
            )
        )
        assert service.get_metric("outbox_depth", subscriber="inbox:") > 0
    assert run_to_end(topic, settings).streams == compute_expected_events(
        simulate_records(), settings
    )


class SqliteSink(RecordingSink):
    """SQLite refuses a connection on any thread but the one that made it."""

    def __init__(self, subscriber, settings):
        self.connection = sqlite3.connect(
            subscriber.url.removeprefix("db://"), isolation_level=None
        )
        self.connection.execute("CREATE TABLE IF NOT EXISTS events (body)")
        super().__init__()

    def send(self, deliveries):
        self.connection.executemany("INSERT INTO events VALUES (?)", [[d.body] for d in deliveries])

    def close(self):
        self.connection.close()
        raise RuntimeError("hunter2")


def install_plugin(monkeypatch, sink):
    monkeypatch.setitem(
        plugins._get_entry_points(plugins.SINK_GROUP), "db", Mock(load=lambda: sink)
    )


def test_a_sink_runs_on_one_thread_and_its_errors_have_a_location(tmp_path, monkeypatch, caplog):
    install_plugin(monkeypatch, SqliteSink)
    caplog.set_level("DEBUG", "streamminer")
    settings = make_settings(tmp_path / "state", subscribers=[{"url": f"db://{tmp_path}/e.db"}])
    recording_sink = run_to_end(InMemoryTopic().add_records(simulate_records(4)), settings)
    with closing(sqlite3.connect(tmp_path / "e.db")) as connection:
        stored = [body for (body,) in connection.execute("SELECT body FROM events")]
    assert stored == [delivery.body for delivery in recording_sink.deliveries] != []
    assert re.search(
        r"not close .* RuntimeError at \S*test_delivery.py, line \d+$", caplog.text, re.M
    )
    assert "RuntimeError: hunter2" not in caplog.text


@pytest.mark.parametrize(
    ("sink", "status", "expected_message"),
    [
        (lambda subscriber, _: {}[subscriber.url], 1, r"KeyError at .*py, line \d+: 'db://…:…@…'"),
        (lambda *_: Mock(["for_people", "send", "refresh"]), 2, "has no close"),
        (lambda *_: RecordingSink(lambda: OSError("no s3cret")), 1, r"OSError at .*: no …"),
    ],
)
def test_a_faulty_sink_fails_the_test_alert_in_one_line(
    monkeypatch, sink, status, expected_message
):
    install_plugin(monkeypatch, sink)
    result = CliRunner().invoke(main, ["test-alert", "db://u:s3cret@h"], catch_exceptions=False)
    assert result.exit_code == status
    assert re.fullmatch(f"FAILED  db://….*{expected_message}.*\n", result.stderr)


def test_test_alert_writes_nothing_to_a_file_or_topic(tmp_path, broker):
    topic = broker.create_unique_topic(1)
    arguments = [
        "test-alert",
        str(tmp_path / "events.jsonl"),
        broker.get_url(topic),
        *broker.cli_arguments,
    ]
    result = CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert [line.split()[0] for line in result.stderr.splitlines()] == ["checked", "checked"]
    assert not (tmp_path / "events.jsonl").exists()
