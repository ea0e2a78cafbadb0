"""Silences withhold alerts in delivery, and an alert that may have arrived gets its resolution."""

import json
import random
import time
from contextlib import closing
from datetime import UTC, datetime

import pytest
from click.testing import CliRunner

from streamminer.cli import main
from streamminer.model.errors import Unavailable, Undeliverable
from streamminer.model.events import make_event
from streamminer.model.settings.subscribers import Subscriber
from streamminer.model.silences import ALERT_CAUSES, Silence, SilenceIndex, SilenceRequest
from streamminer.runtime.backend_factory import create_configured_backend
from streamminer.runtime.configuration import load_configuration
from streamminer.runtime.delivery import worker
from streamminer.runtime.delivery.subscription import create_subscriptions
from streamminer.runtime.lifecycle import Lifecycle
from streamminer.runtime.metrics import Metrics
from streamminer.runtime.silences import SilenceRegistry
from streamminer.state import schema
from streamminer.state.compatibility import open_for_run
from streamminer.state.outbox import EventGroup
from streamminer.state.store import Checkpoint, CheckpointStore
from tests.conftest import ROOT
from tests.runtime.harness import (
    InMemoryTopic,
    RecordingSink,
    make_settings,
    run_in_thread,
    simulate_records,
)


class NotificationSink(RecordingSink):
    for_people = True

    def take_messages(self):
        """Return and clear what was sent, as "+KEY" for a raised alert and "-KEY" for its end."""
        messages = [
            "+-"[delivery.kind == "alert.resolved"] + json.loads(delivery.body)["data"]["key"]
            for delivery in self.deliveries
        ]
        self.sends.clear()
        return messages


class DeliveryHarness:
    """A real state with scripted alerts. Each delivery uses a new worker, as after a restart."""

    def __init__(self, settings):
        self.settings, self.sink = settings, NotificationSink()
        self.subscriber = Subscriber(url="inbox://a")
        self.backend = create_configured_backend(settings)
        open_for_run(self.backend, settings, {})
        self.registry = SilenceRegistry(self.backend)
        self.store = CheckpointStore(self.backend, settings)
        self.deliver_events()

    def add_silence(self, *items, duration="1h"):
        return self.registry.add_silence(SilenceRequest(items=items, duration=duration)).id

    def commit_alerts(self, *messages):
        """Commit one bin's events. An alert's item is the first letter of its key."""
        events = [
            make_event(
                "test",
                "alert.raised" if message[0] == "+" else "alert.resolved",
                make_alert_data(message[1], key=message[1:]),
                message,
            )
            for message in messages
        ]
        self.store.commit(Checkpoint(event_groups=[EventGroup(0, events)]), self.epochs)

    def deliver_events(self):
        [subscription] = create_subscriptions(
            self.settings,
            [(self.subscriber, self.sink)],
            load_configuration(self.settings).categories,
        )
        leases, _ = self.store.acquire_leases([0], {}, [subscription.subscriber])
        self.epochs = {0: leases[0].epoch}
        lifecycle = Lifecycle()
        delivery_worker = worker.DeliveryWorker(subscription, self.store, lifecycle, Metrics())
        delivery_worker.epochs = self.epochs
        delivery_worker.notify()
        while not (delivery_worker.has_delivered(0) or delivery_worker.is_failing):
            delivery_worker.wait_until_idle(time.monotonic() + 1)
        delivery_worker.close()
        assert delivery_worker.join(time.monotonic() + 60)
        assert lifecycle.failure is None
        return self.sink.take_messages()


def make_alert_data(*items, stream="Harbour", cause="volume", **fields):
    names = [f"Name of {item}" for item in items]
    return {"stream": stream, "items": items, "names": names, "evidence": {"cause": cause}} | fields


@pytest.fixture
def harness(state, name):
    harness = DeliveryHarness(make_settings(state, name=name))
    with closing(harness.backend):
        yield harness


def test_an_alert_that_outlasts_its_silences_is_sent_when_the_last_expires(harness, monkeypatch):
    harness.add_silence("a", duration="1h")
    longer_id = harness.add_silence("a", duration="2h")
    harness.commit_alerts("+a1", "+a2", "+b1")
    assert harness.deliver_events() == ["+b1"]
    assert [json.loads(d.body)["data"]["key"] for d in harness.sink.refreshes[-1]] == ["b1"]
    harness.commit_alerts("-a2")
    harness.registry.expire_silences([longer_id])
    assert harness.deliver_events() == []
    get_time = time.time
    monkeypatch.setattr(time, "time", lambda: get_time() + 3_601)
    assert harness.deliver_events() == ["+a1"]
    assert harness.deliver_events() == []
    harness.commit_alerts("-a1")
    assert harness.deliver_events() == ["-a1"]


@pytest.mark.parametrize("is_release", [False, True])
def test_an_alert_that_may_have_arrived_gets_its_resolution(harness, is_release):
    harness.commit_alerts("+a1")
    if is_release:
        silence_id = harness.add_silence("a")
        assert harness.deliver_events() == []
        harness.registry.expire_silences([silence_id])
    harness.sink.get_error = lambda: Unavailable("the response was lost")
    assert harness.deliver_events() == []
    harness.sink.get_error = lambda: None
    harness.add_silence("a")
    assert harness.deliver_events() == ["+a1"]
    harness.commit_alerts("-a1")
    assert harness.deliver_events() == ["-a1"]


def test_a_changed_url_inherits_withheld_alerts_and_a_rejected_release_is_stored(
    harness, monkeypatch
):
    monkeypatch.setattr(worker, "REJECTION_RETRY_DELAYS", (0.0,))
    silence_id = harness.add_silence("a")
    harness.commit_alerts("+a1", "+a2")
    assert harness.deliver_events() == []
    harness.subscriber = Subscriber(url="inbox://b")
    harness.registry.expire_silences([silence_id])
    errors = [Undeliverable("400")] * 2
    harness.sink.get_error = lambda: errors.pop() if errors else None
    assert harness.deliver_events() == ["+a2"]
    with harness.backend.begin_read() as connection:
        assert [row.cause for row in connection.execute(schema.rejected_events.select())] == ["400"]


def test_random_timelines_equal_the_definition(harness):
    generator = random.Random(7)
    active_items, open_keys, sent_keys, withheld_keys, release_count = {}, [], set(), [], 0
    for step in range(60):
        if active_items and generator.random() < 0.4:
            silence_id = generator.choice(list(active_items))
            harness.registry.expire_silences([silence_id])
            del active_items[silence_id]
        if generator.random() < 0.35:
            item = generator.choice("abc")
            active_items[harness.add_silence(item)] = item
        resolved_keys = [key for key in open_keys if generator.random() < 0.25]
        new_key = f"{generator.choice('abc')}{step}"
        open_keys = [key for key in open_keys if key not in resolved_keys] + [new_key]
        harness.commit_alerts(*(f"-{key}" for key in resolved_keys), f"+{new_key}")
        owed_keys = [key for key in [new_key, *withheld_keys] if key in open_keys]
        due_keys = [key for key in owed_keys if key[0] not in active_items.values()]
        withheld_keys = [key for key in open_keys if key in owed_keys and key not in due_keys]
        expected = [f"-{key}" for key in resolved_keys if key in sent_keys]
        assert harness.deliver_events() == expected + [f"+{key}" for key in due_keys]
        sent_keys.update(due_keys)
        release_count += len(set(due_keys) - {new_key})
    assert release_count > 3
    harness.deliver_events()
    with harness.backend.begin_read() as connection:
        stored_keys = [row.key for row in connection.execute(schema.alert_decisions.select())]
    assert sorted(stored_keys) == sorted(open_keys)


@pytest.mark.parametrize(
    ("matchers", "is_match"),
    [
        ({"items": ("x", "007")}, True),
        ({"items": (" name  OF tea",)}, True),
        ({"items": ("milk",)}, False),
        ({"items": ("t*",)}, False),
        ({"categories": ("bakery",)}, True),
        ({"categories": ("Dairy",)}, False),
        ({"streams": ("joe's",), "causes": ("sold_out",)}, True),
        ({"streams": ("joe's",), "causes": ("margin",)}, False),
    ],
)
def test_matchers(tmp_path, matchers, is_match):
    (tmp_path / "items.csv").write_text("code,category\n7,Bakery\nmilk,Dairy\n")
    settings = make_settings(catalogue__file=str(tmp_path / "items.csv"))
    now = datetime.now(UTC)
    silence = Silence(**matchers, id=1, comment="", created_at=now, expires_at=now, active=True)
    alert = make_alert_data(
        "007", "tea", stream="Joe’s", cause="sold_out", companions=[make_alert_data("milk")]
    )
    index = SilenceIndex([silence], load_configuration(settings).categories.get_categories)
    assert index.find_silence_ids(alert) == [1] * is_match


def test_every_documented_cause_can_be_silenced():
    table = (ROOT / "docs/alerts.md").read_text().split("## Causes")[1].split("\n## ")[0]
    rows = [line.split("|") for line in table.splitlines() if line.startswith("| `")][1:]
    assert {row[2].strip(" `") for row in rows} == set(ALERT_CAUSES)


def test_the_command_silences_a_running_service(state, name, tmp_path, run_cli):
    (tmp_path / "items.csv").write_text("code,category\nP001,Bakery\n")
    settings = make_settings(
        state, name=name, trend__window=7, catalogue__file=str(tmp_path / "items.csv")
    )
    manager, unfiltered, archive = NotificationSink(), NotificationSink(), RecordingSink()
    sinks = [
        (Subscriber(url="manager:", backfill=True), manager),
        (Subscriber(url="unfiltered:", backfill=True, silences=False), unfiltered),
        (Subscriber(url="archive:", types=["alert.*"]), archive),
    ]
    topic, location = InMemoryTopic(), ["--state", state, "--set", f"name={name}"]

    def list_bodies(sink, stream):
        return sink.streams.get(stream, [])

    def invoke_command(*arguments):
        return CliRunner().invoke(main, ["silence", *arguments, *location], catch_exceptions=False)

    with run_in_thread(topic, settings, *sinks) as service:
        result = run_cli(
            "silence", "add", "--stream=harbour", "--for=1h", "--comment=Refit", *location
        )
        assert result.stdout == "1\n"
        assert "has had no sale yet" in result.stderr
        result = invoke_command("add", "--category=Bakry", "--for=1h")
        assert "The nearest is 'Bakery'" in result.stderr
        topic.add_records(simulate_records(days=30, stores=2, baskets=120))
        service.wait_until(lambda: list_bodies(unfiltered, "Harbour") and manager.sends)
        service.wait_until(lambda: list_bodies(archive, "Harbour"))
        assert "Refit" in invoke_command("list").stdout
        assert list_bodies(manager, "Harbour") == []
        invoke_command("expire", "1")
        service.wait_until(lambda: list_bodies(manager, "Harbour"))
    assert set(list_bodies(manager, "Harbour")) <= set(list_bodies(unfiltered, "Harbour"))
    assert json.loads(invoke_command("list", "--format=json").stdout) == []


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ("add --for=1h", "at least one item, category, stream or cause"),
        ("add --item=a", "either --for or --until"),
        ("add --item= --for=1h", "items is empty"),
        ("add --item=a --for=soon", "write a number and a unit"),
        ("add --item=a --for=999999w", "within 3,660 days"),
        ("add --item=a --until=2020-01-01", "must expire in the future"),
        ("add --item=a --until=Friday", "--until is 'Friday'"),
        ("add --cause=soldout --for=1h", "Use one of volume, sold_out"),
        ("add --category=Bakery --for=1h", "Set catalogue.file"),
        ("expire 5", "There is no silence 5"),
    ],
)
def test_an_invalid_silence_is_refused(tmp_path, arguments, expected_message):
    DeliveryHarness(make_settings(tmp_path)).backend.close()
    result = CliRunner().invoke(main, ["silence", *arguments.split(), "--state", str(tmp_path)])
    assert result.exit_code == 2
    assert expected_message in result.stderr


def test_until_is_read_in_the_zone_of_the_last_run(tmp_path):
    harness = DeliveryHarness(make_settings(tmp_path, time__zone="Asia/Tokyo"))
    year = datetime.now(UTC).year + 1
    arguments = ["silence", "add", "--item=a", f"--until={year}-03-02", "--state", str(tmp_path)]
    assert f"until {year}-03-02 00:00 JST" in CliRunner().invoke(main, arguments).stderr
    with closing(harness.backend):
        assert harness.registry.list_silences()[0].expires_at == datetime(
            year, 3, 1, 15, tzinfo=UTC
        )
