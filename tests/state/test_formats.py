"""A state that an earlier release stored continues, on SQLite and on PostgreSQL.

If this fails, a table or a blob has changed: add a step to `migrations.MIGRATIONS`.
"""

import json
import uuid
from contextlib import closing

import pytest
from msgspec.structs import replace

from streamminer.model.settings.subscribers import Subscriber
from streamminer.runtime.backend_factory import create_configured_backend
from streamminer.runtime.queries import open_state_reader
from streamminer.runtime.service import Service
from streamminer.state.sql import read_meta
from tests.runtime.harness import InMemoryTopic, RecordingSink, run_to_end
from tests.state.fixtures import (
    DAY_COUNT,
    alerting,
    generate_records,
    list_consumed_records,
    make_settings,
)
from tests.state.fixtures.loading import FIXTURE_DIRECTORY, install_fixture
from tests.support.daemon import compute_expected_events

ALERTING_FIXTURES = sorted(
    path.name.removesuffix(".db.gz") for path in FIXTURE_DIRECTORY.glob("*-alerting.db.gz")
)


@pytest.fixture(params=["sqlite", "postgresql"])
def state(request, tmp_path):
    """Fixtures store the default `name`, so each test needs a database of its own."""
    if request.param == "sqlite":
        return tmp_path / "state"
    url, database_name = request.getfixturevalue("postgres_url"), f"test{uuid.uuid4().hex}"
    import psycopg

    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {database_name}")
    return f"{url}{'&' if '?' in url else '?'}dbname={database_name}"


def extract_findings(streams):
    """Return the fields that the definitions fix. Alerts may improve between releases."""
    names = ("items", "start", "end", "utility", "baskets")
    return {
        stream: [
            (event["id"], event["type"], *map(event["data"].get, names))
            for event in map(json.loads, bodies)
            if ".alert." not in event["type"]
        ]
        for stream, bodies in streams.items()
    }


def make_topic(consumed_count, unread_records):
    """The consumed offsets hold junk, so that nothing can be rebuilt from the topic."""
    return InMemoryTopic().add_records([(None, b"gone")] * consumed_count + unread_records)


def read_format(settings):
    with (
        closing(create_configured_backend(settings)) as backend,
        backend.begin_read() as connection,
    ):
        return int(read_meta(connection)["format"])


def test_a_stored_state_of_each_format_continues(state):
    install_fixture("format-1", state)
    settings, stored, records = (
        make_settings(state),
        list_consumed_records(),
        list(generate_records(DAY_COUNT)),
    )
    topic = make_topic(len(stored), records[len(stored) - 1 :])
    findings = extract_findings(run_to_end(topic, settings).streams)
    assert findings == extract_findings(compute_expected_events(records, settings))
    assert len({event[1] for event in findings["North"]}) == 5
    with open_state_reader(settings) as reader:
        assert [letter.value for letter in reader.list_dead_letters()] == [b"junk"]


def test_a_format_1_state_gains_a_topic(tmp_path):
    install_fixture("format-1", tmp_path / "state")
    settings, stored = make_settings(tmp_path / "state"), list_consumed_records()
    records, sink = list(generate_records(DAY_COUNT)), RecordingSink()
    unread = records[len(stored) - 1 :]
    topics = {
        "added": InMemoryTopic(2).add_records(unread[::2]),
        "sales": make_topic(len(stored), unread[1::2]),
    }
    service = Service(
        replace(settings, source=replace(settings.source, url="kafka://memory/added,sales")),
        sinks=[(Subscriber(url="inbox:"), sink)],
        source={name: topic.create_source_factory() for name, topic in topics.items()},
    )
    service.run(until_end=True)
    expected = compute_expected_events(records, settings)
    assert extract_findings(sink.streams) == extract_findings(expected)


@pytest.mark.parametrize("fixture_name", ALERTING_FIXTURES)
def test_open_alerts_buffers_and_deferred_records_survive_an_upgrade(state, fixture_name):
    install_fixture(fixture_name, state)
    settings, (processed, _, unread) = alerting.make_settings(state), alerting.split_records()
    with open_state_reader(settings) as reader:
        last_stored_number = reader.read_last_event_number()
    sink = run_to_end(make_topic(len(processed) + 1, unread), settings)

    clean_run = compute_expected_events(alerting.generate_records(), settings)
    assert extract_findings(sink.streams) == extract_findings(clean_run)
    open_alerts, later_alerts = {}, []
    for delivery in sink.deliveries:
        data = json.loads(delivery.body)["data"]
        if delivery.number > last_stored_number:
            later_alerts += [(delivery.kind, data)] * delivery.kind.startswith("alert.")
        elif delivery.kind == "alert.raised":
            open_alerts[data["key"]] = data["stream"], data["kind"], *data["items"]
        elif delivery.kind == "alert.resolved":
            del open_alerts[data["key"]]
    sold_out_keys = {key for key, alert in open_alerts.items() if alert[2] == "pancake mix"}
    assert len(sold_out_keys) == 2
    assert sum(alert[1] == "onshelf" for alert in open_alerts.values()) == 2
    assert sold_out_keys <= {data["key"] for kind, data in later_alerts if kind == "alert.resolved"}
    raised_items = [data["items"] for kind, data in later_alerts if kind == "alert.raised"]
    assert not {"pancake mix", "grill"} & {item for items in raised_items for item in items}
    with open_state_reader(settings) as reader:
        assert [letter.value for letter in reader.list_dead_letters()] == [b"junk"]
        assert [gap.cause for gap in reader.list_gaps()] == ["retention"]


def test_read_only_commands_leave_an_earlier_format_unchanged(state, run_cli, tmp_path):
    install_fixture("format-1-alerting", state)
    status = json.loads(run_cli("status", "--state", state, "--format=json").stdout)
    assert [row["stream"] for row in status["streams"]] == ["North", "South"]
    assert json.loads(run_cli("dead-letters", "export", "--state", state).stdout)["value"] == "junk"
    run_cli("state", "backup", tmp_path / "backup", "--state", state)
    assert read_format(alerting.make_settings(state)) == 1
    copied = json.loads(run_cli("status", "--state", tmp_path / "backup", "--format=json").stdout)
    assert copied["streams"] == status["streams"]
