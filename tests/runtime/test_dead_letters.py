"""Unreadable messages become dead letters. Only a feed that never gave a sale is stopped."""

import json

import pytest

from streamminer.model.errors import InputError
from streamminer.runtime import circuit_breaker
from tests.runtime.harness import (
    InMemoryTopic,
    RecordingSink,
    count_consumed,
    make_basket_record,
    make_settings,
    query_state,
    run_in_thread,
    run_to_end,
    simulate_records,
)
from tests.support.daemon import compute_expected_events

INVALID_VALUES = [
    b"not json",
    b"\xff\xfe\x00",
    b"[" * 10_000,
    b'{"id": "1", "time": "2025-03-04T10:00:00", "lines": [{"item": "a", "price": NaN}]}',
    make_basket_record("2025-03-04T10:00:00", price=1e300)[1],
    make_basket_record("the fourth")[1],
    make_basket_record("2099-01-01T10:00:00")[1],
]


def make_invalid_records(count):
    return [(None, b"junk %d" % number) for number in range(count)]


def read_stored_counts(state):
    return query_state(state, lambda reader: (count_consumed(reader), reader.count_dead_letters()))


def test_invalid_messages_are_stored_with_their_offset_and_change_no_event(state, name):
    records, settings = list(simulate_records()), make_settings(state, name=name)
    for number, value in enumerate(INVALID_VALUES):
        records.insert(100 * number, (None, value))
    assert run_to_end(
        InMemoryTopic().add_records(records), settings
    ).streams == compute_expected_events(simulate_records(), settings)
    dead_letters = query_state(
        state, lambda reader: reader.list_dead_letters(preview_size=10**6), name
    )[::-1]
    assert [
        (letter.topic, letter.partition, letter.offset, letter.value) for letter in dead_letters
    ] == [("sales", 0, 100 * number, value) for number, value in enumerate(INVALID_VALUES)]
    assert all(letter.cause for letter in dead_letters)


@pytest.mark.parametrize("poll_size", [7, 10_000])
def test_a_feed_in_which_everything_fails_stops_with_nothing_consumed(tmp_path, poll_size):
    topic = InMemoryTopic(poll_size=poll_size).add_records(make_invalid_records(300))
    for _ in range(2):
        with pytest.raises(InputError, match=r"All 300 messages .* Partition 0, offset \d+: "):
            run_to_end(topic, make_settings(tmp_path))
        assert read_stored_counts(tmp_path) == (0, 0)


def test_a_corrected_mapping_reads_every_message(tmp_path, monkeypatch):
    monkeypatch.setattr(circuit_breaker, "GRACE_PERIOD_SECONDS", 0.0)
    topic, wrong_settings = (
        InMemoryTopic().add_records(simulate_records()[:5]),
        make_settings(tmp_path, fields__time="stream"),
    )
    with (
        pytest.raises(InputError, match="mapping is likely wrong"),
        run_in_thread(topic, wrong_settings) as service,
    ):
        service.wait_until(lambda: service.state_reader.count_dead_letters() == 5)
        topic.add_records(simulate_records()[5:])
        service.wait_until(lambda: False)
    settings = make_settings(tmp_path)
    assert run_to_end(topic, settings).streams == compute_expected_events(
        simulate_records(), settings
    )
    assert read_stored_counts(tmp_path) == (len(simulate_records()), 0)


def test_a_few_bad_messages_on_a_quiet_feed_stop_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(circuit_breaker, "GRACE_PERIOD_SECONDS", 0.0)
    topic = InMemoryTopic().add_records(make_invalid_records(19))
    with run_in_thread(topic, make_settings(tmp_path)) as service:
        service.wait_until(lambda: service.state_reader.count_dead_letters() == 19)
        service.wait_until(
            lambda: [row.lag for row in service.state_reader.list_partitions()] == [0]
        )
        topic.add_records(simulate_records(1) + make_invalid_records(100))
        service.wait_until(lambda: count_consumed(service.state_reader) == len(topic.partitions[0]))
    assert read_stored_counts(tmp_path)[1] == 119


def test_a_feed_whose_mapping_has_worked_is_never_stopped(tmp_path):
    topic, sink, settings = (
        InMemoryTopic(2).add_records(simulate_records()),
        RecordingSink(),
        make_settings(tmp_path),
    )
    run_to_end(topic.add_records(make_invalid_records(1200), partition=0), settings, sink)
    run_to_end(topic.add_records(make_invalid_records(1200), partition=1), settings, sink)
    run_to_end(topic.add_records(simulate_records(2, skip=10)), settings, sink)
    assert read_stored_counts(tmp_path) == (len(simulate_records(12)) + 2400, 2400)
    assert sink.streams == compute_expected_events(simulate_records(12), settings)


def test_evicted_dead_letters_are_replayed_from_the_topic_exactly_once(
    state, name, run_cli, tmp_path
):
    def write_catalogue(*items):
        (tmp_path / "costs.csv").write_text("item,cost\n" + "".join(f"{i},1\n" for i in items))
        flags = {"catalogue__file": str(tmp_path / "costs.csv"), "service__dead_letters": 7}
        return make_settings(state, name=name, **flags)

    def make_record(number, item, day=3):  # With no id, a record that is read twice counts twice.
        lines = [{"item": item, "price": 2}]
        message = {"time": f"2025-03-0{day}T10:{number:02}:00", "stream": "S1", "lines": lines}
        return b"S1", json.dumps(message).encode()

    def count_letters(reader):
        return reader.count_dead_letters() + reader.count_evicted_dead_letters()

    records = [make_record(n, "tea" if n % 5 < 2 else "jam") for n in range(50)]
    topic, sink = (
        InMemoryTopic(2).add_records(records).add_records(make_invalid_records(9)),
        RecordingSink(),
    )
    run_to_end(topic, write_catalogue("tea"))
    assert query_state(state, count_letters, name) == 39
    run_cli("dead-letters", "replay", "--state", state, f"--set=name={name}")
    settings = write_catalogue("tea", "jam")
    run_to_end(topic, settings)
    assert query_state(state, count_letters, name) == 9
    run_to_end(topic.add_records([make_record(n, "tea", day=5) for n in range(9)]), settings, sink)
    assert sink.get_event_data("window.closed")[0]["baskets"] == 50


def test_a_terminal_that_resends_last_year_does_not_stop_the_feed(tmp_path):
    topic, settings = InMemoryTopic().add_records(simulate_records(2)), make_settings(tmp_path)
    run_to_end(topic, settings)
    old = [
        make_basket_record("2020-01-01T10:00:00", "Harbour", id=str(number)) for number in range(80)
    ]
    run_to_end(topic.add_records(old), settings)
    assert read_stored_counts(tmp_path)[1] == 80


def test_a_rise_in_dead_letters_and_its_end_are_each_announced_once(tmp_path):
    topic, sink, settings = (
        InMemoryTopic().add_records(simulate_records(1) + make_invalid_records(3)),
        RecordingSink(),
        make_settings(tmp_path),
    )
    run_to_end(topic, settings, sink)
    assert sink.get_event_data("feed.changed") == []
    for _ in range(2):
        run_to_end(topic.add_records(make_invalid_records(20)), settings, sink)
    run_to_end(topic.add_records(simulate_records(3, skip=1, baskets=300)), settings, sink)
    rise, end = sink.get_event_data("feed.changed")
    assert (rise["change"], rise["failed"], end["change"]) == ("dead_letters", 23, "recovered")
    assert rise["cause"]


def test_dead_letters_are_listed_exported_edited_replayed_and_sent(tmp_path, run_cli, broker):
    key, valid_value = simulate_records()[-1]
    invalid_value = valid_value.replace(b"2025-", b"the year ")
    topic = InMemoryTopic().add_records(
        [*simulate_records()[:-1], (key, invalid_value), (None, b"\xff\x1b[2J")]
    )
    state_arguments, sink = ("--state", tmp_path / "state"), RecordingSink()
    settings = make_settings(tmp_path / "state")
    with run_in_thread(topic, settings, sink) as service:
        service.wait_until(lambda: service.state_reader.count_dead_letters() == 2)
        listed = run_cli("dead-letters", "list", *state_arguments).stdout
        assert len(listed.splitlines()) == 3
        assert f"{len(simulate_records()):,}" in listed
        rows = [
            *map(
                json.loads, run_cli("dead-letters", "export", *state_arguments).stdout.splitlines()
            )
        ]
        assert (rows[0]["value"].encode(), rows[1]["value_base64"]) == (invalid_value, "/xtbMko=")

        output_topic = broker.create_unique_topic(1)
        run_cli(
            "dead-letters",
            "send",
            broker.get_url(output_topic),
            *state_arguments,
            *broker.cli_arguments,
        )
        first, second = sorted(broker.read_records(output_topic), key=lambda record: record.value)
        assert (first.key, first.value, second.value) == (key, invalid_value, b"\xff\x1b[2J")
        assert dict(first.headers)["streamminer.offset"] == b"%d" % (len(simulate_records()) - 1)

        rows[0]["value"] = valid_value.decode()
        (tmp_path / "mended").write_text("\r\n".join(map(json.dumps, rows)), "utf-8-sig")
        result = run_cli("dead-letters", "replay", "--from", tmp_path / "mended", *state_arguments)
        assert "Replayed 2 dead letters; 1 failed again" in result.stderr
    assert (
        "no dead letter 1"
        in run_cli("dead-letters", "replay", 1, *state_arguments, status=2).stderr
    )
    run_to_end(topic.add_records(simulate_records(2, skip=10)), settings, sink)
    assert sink.streams == compute_expected_events(simulate_records(12), settings)
