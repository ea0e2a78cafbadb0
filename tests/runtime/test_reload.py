"""A reload has the effect of a restart, or none at all."""

import json
import signal
import subprocess

import pytest

from streamminer.model.errors import Gone, Unavailable
from streamminer.model.settings.subscribers import Subscriber
from tests.runtime.harness import (
    SETTING_ARGUMENTS,
    InMemoryTopic,
    RecordingSink,
    count_consumed,
    make_basket_record,
    make_settings,
    run_in_thread,
    run_to_end,
    simulate_records,
)
from tests.support.daemon import ServiceProcess, compute_expected_events, read_file_events


def name_subscribers(**sinks):
    return [(Subscriber(url=f"{name}://", name=name), sink) for name, sink in sinks.items()]


def consume_records(service, topic, records):
    topic.add_records(records)
    total_count = sum(map(len, topic.partitions))
    service.wait_until(lambda: count_consumed(service.state_reader) == total_count)


def make_daily_records(*days):
    return [make_basket_record(f"2025-03-{day:02}T10:00:00", price=10, cost=None) for day in days]


def test_a_reload_gives_the_events_of_a_restart(state, name, tmp_path):
    (tmp_path / "items.csv").write_text("code,name\nP008,Renamed\n")
    records, middle = simulate_records(), len(simulate_records()) // 2
    changes = {
        "trend__min_utility": 30,
        "onshelf__min_share": 0.04,
        "catalogue__file": str(tmp_path / "items.csv"),
        "catalogue__exclude": ["Bananas"],
        "time__idle": "1h",
    }
    topic, expected = InMemoryTopic(), RecordingSink()
    for part, overrides in (records[:middle], {}), (records[middle:], changes):
        settings = make_settings(tmp_path / "restarted", **overrides)
        run_to_end(topic.add_records(part), settings, expected)
    assert expected.streams != compute_expected_events(records, make_settings())

    topic, sink = InMemoryTopic(), RecordingSink()
    sinks = name_subscribers(a=sink)
    name = {"name": name}
    with run_in_thread(topic, make_settings(state, time__idle="1h", **name), *sinks) as service:
        consume_records(service, topic, records[:middle])
        assert service.reload(lambda: (make_settings(state, **name, **changes), sinks))
        consume_records(service, topic, records[middle:])
        service.wait_until(lambda: len(sink.deliveries) >= len(expected.deliveries))
        assert service.state_reader.read_settings().trend.min_utility == 30
    assert len(topic.sources) == 1  # The member stayed in its group.

    def list_data(sink):
        return {s: [json.loads(b)["data"] for b in bodies] for s, bodies in sink.streams.items()}

    assert list_data(sink) == list_data(expected)
    assert any(b"Renamed" in delivery.body for delivery in sink.deliveries)


def test_subscribers_are_added_removed_and_repaired_with_no_loss_or_repeat(state, name):
    kept, removed, added, repaired = (RecordingSink() for _ in range(4))
    failing = RecordingSink(lambda: Unavailable("down"))
    gone = RecordingSink(lambda: Gone("410"))
    topic, settings = InMemoryTopic(), make_settings(state, name=name, time__idle="1h")
    sinks = name_subscribers(kept=kept, removed=removed, failing=failing, gone=gone)
    with run_in_thread(topic, settings, *sinks) as service:
        consume_records(service, topic, make_daily_records(3, 4, 5))
        service.wait_until(lambda: len(kept.deliveries) == len(removed.deliveries) == 2)
        service.wait_until(lambda: gone.attempt_times)
        gone.get_error = lambda: None
        sinks = name_subscribers(kept=kept, added=added, failing=repaired, gone=gone)
        assert service.reload(lambda: (settings, sinks))
        consume_records(service, topic, make_daily_records(6))
        service.wait_until(lambda: added.deliveries and repaired.streams == kept.streams)
        service.wait_until(lambda: gone.streams == kept.streams)
        assert service.get_metric("subscriber_up", subscriber="removed") is None
    assert removed.deliveries + added.deliveries == kept.deliveries == repaired.deliveries
    assert len(removed.deliveries) == 2 < len(kept.deliveries)


@pytest.mark.parametrize(
    ("catalogue_text", "overrides", "expected_message"),
    [
        ("code,cost\ntea,lots\n", {}, "items.csv, line 2"),
        ("code,name\ntea,Tea\n", {}, "gave cost, and now gives no amount"),
        (None, {}, "No such file"),
        ("code,cost\ntea,5\n", {"calendar__file": "missing.csv"}, "missing.csv"),
        ("code,cost\ntea,5\n", {"subscribers": [{"url": "missing/a.jsonl"}]}, "does not exist"),
    ],
)
def test_a_bad_file_leaves_the_former_settings_in_force(
    tmp_path, caplog, catalogue_text, overrides, expected_message
):
    path, topic, sink = tmp_path / "items.csv", InMemoryTopic(), RecordingSink()
    path.write_text("code,cost\ntea,4\n")
    values = {"catalogue__file": str(path), "time__idle": "1h"}
    settings = make_settings(tmp_path / "state", **values)
    with run_in_thread(topic, settings, sink) as service:
        path.unlink() if catalogue_text is None else path.write_text(catalogue_text)
        requested = make_settings(tmp_path / "state", trend__min_utility=9, **values, **overrides)
        assert not service.reload(lambda: (requested, []))
        assert (service.settings, service.get_metric("last_reload_successful")) == (settings, 0)
        consume_records(service, topic, make_daily_records(3, 4) * 60)
        service.wait_until(lambda: sink.deliveries)
    assert sink.get_event_data("window.closed")[0]["utility"] == 6
    assert "the former settings stay in force" in caplog.text
    assert expected_message in caplog.text


def test_new_costs_and_promotions_apply_and_other_changes_are_named(tmp_path, caplog):
    path, calendar_path = tmp_path / "items.csv", tmp_path / "offers.csv"
    path.write_text("code,cost\ntea,4\n")
    calendar_path.write_text("item,start,end\ntea,2025-03-05,2025-03-06\n")
    topic, sink = InMemoryTopic(), RecordingSink()
    values = {"catalogue__file": str(path), "time__idle": "1h"}
    with run_in_thread(topic, make_settings(tmp_path / "state", **values), sink) as service:
        consume_records(service, topic, make_daily_records(3) * 120)
        path.write_text("code,cost\ntea,7.5\n")
        values |= {"trend__bin": "1h", "web__token": "s3cret" * 3, "name": "other"}
        requested = make_settings(tmp_path / "state", calendar__file=str(calendar_path), **values)
        assert service.reload(lambda: (requested, [(Subscriber(url="inbox:"), sink)]))
        consume_records(service, topic, make_daily_records(4, 5))
        service.wait_until(lambda: len(sink.get_event_data("window.closed")) == 2)
        assert service.settings.calendar == requested.calendar
        assert service.settings.trend.bin == "1d"
    assert [data["utility"] for data in sink.get_event_data("window.closed")] == [6, 2.5]
    assert "keep their former values: name, trend.bin, web.token" in caplog.text
    assert "s3cret" not in caplog.text


def test_sighup_reloads_a_run_on_a_pipe_with_no_stored_state(tmp_path):
    path, first_path, second_path = (tmp_path / name for name in ("a.toml", "1.jsonl", "2.jsonl"))
    text = "[time]\nidle = '1h'\n[[rollups]]\nname = 'chain'\n"
    path.write_text(text)
    records, middle = simulate_records(), len(simulate_records()) // 2
    arguments = ["-", "--follow", "-c", path, "--to", first_path, *SETTING_ARGUMENTS]
    service = ServiceProcess(*arguments, stdin=subprocess.PIPE)

    def send_records(records):
        service.process.stdin.writelines(f"{value.decode()}\n" for _, value in records)
        service.process.stdin.flush()

    try:
        send_records(records[:middle])
        service.wait_until(lambda: read_file_events(first_path))
        path.write_text("[trend]\nmin_utilty = 5\n")
        service.process.send_signal(signal.SIGHUP)
        service.wait_for_log("min_utilty")
        path.write_text(f"{text}[[subscribers]]\nurl = '{second_path}'\n")
        service.process.send_signal(signal.SIGHUP)
        service.wait_for_log("Changed: subscribers")
        send_records(records[middle:])
        service.process.stdin.close()
        assert service.wait() == 0
    finally:
        service.kill()
    expected = compute_expected_events(records, make_settings(rollups=[{"name": "chain"}]))
    assert len(expected) == 4
    assert read_file_events(first_path) == expected
    for stream, bodies in expected.items():
        later_bodies = read_file_events(second_path)[stream]
        assert later_bodies == bodies[-len(later_bodies) :]
