"""One store is one stream however its name is typed, on every route and in a stored state."""

import json

import pytest

from streamminer.model.settings.subscribers import Subscriber
from streamminer.model.settings.time import TimeSettings
from streamminer.runtime.queries import open_state_reader
from streamminer.windowing.calendar import resolve_zone
from tests.runtime.harness import InMemoryTopic, RecordingSink, run_to_end
from tests.state.fixtures import DAY_COUNT, STORED_DAY_COUNT, generate_records, make_settings
from tests.state.fixtures.loading import install_fixture
from tests.state.test_formats import extract_findings, make_topic
from tests.support.daemon import compute_expected_events

COMPOSED, DECOMPOSED = "Caf\u00e9 Nord", "Cafe\u0301 Nord"
STRAIGHT, CURLY = "Joe's", "Joe\u2019s"


def rename_stores(records, north, south):
    renamed = []
    for key, value in records:
        name = north if key == b"North" else south
        renamed.append((name.encode(), json.dumps(json.loads(value) | {"stream": name}).encode()))
    return renamed


def list_stored_records():
    """Return what format-1-spellings.db.gz has consumed. It has three streams."""
    first_sales = list(generate_records(1))[:3]
    return [
        *rename_stores(first_sales, COMPOSED, CURLY),
        *rename_stores(generate_records(STORED_DAY_COUNT), DECOMPOSED, CURLY),
    ]


@pytest.mark.parametrize("message_shape", ["documented", "custom"])
def test_spellings_of_a_store_are_one_stream(tmp_path, message_shape):
    records = list(generate_records(DAY_COUNT))
    middle = len(records) // 2
    mixed = rename_stores(records[:middle], DECOMPOSED, CURLY)
    mixed += rename_stores(records[middle:], "Caf\u00e9\u00a0Nord", STRAIGHT)
    if message_shape == "custom":
        mixed = [(key, value.replace(b'"stream"', b'"store"')) for key, value in mixed]
    settings = make_settings(tmp_path / "state")
    filtered = (Subscriber(url="inbox:", name="filtered", streams=[DECOMPOSED]), RecordingSink())
    sink = run_to_end(InMemoryTopic().add_records(mixed), settings, RecordingSink(), filtered)
    canonical = compute_expected_events(rename_stores(records, COMPOSED, STRAIGHT), settings)
    assert extract_findings(sink.streams) == extract_findings(canonical)
    assert list(filtered[1].streams) == [COMPOSED]


def test_a_zone_is_found_under_any_spelling():
    assert (
        resolve_zone(COMPOSED, TimeSettings(zones={DECOMPOSED: "Europe/Paris"})) == "Europe/Paris"
    )
    assert resolve_zone(CURLY, TimeSettings(zones={STRAIGHT: "Europe/London"})) == "Europe/London"


def test_stored_streams_keep_their_names_and_get_every_spelling(tmp_path):
    install_fixture("format-1-spellings", tmp_path / "state")
    settings, records = make_settings(tmp_path / "state"), list(generate_records(DAY_COUNT))
    stored_count = len(list(generate_records(STORED_DAY_COUNT)))
    unread = rename_stores(records[stored_count - 1 :], COMPOSED, STRAIGHT)
    sink = run_to_end(make_topic(len(list_stored_records()), unread), settings)

    actual, reference = (
        extract_findings(sink.streams),
        extract_findings(compute_expected_events(records, settings)),
    )
    for stored_name, original_name in ((DECOMPOSED, "North"), (CURLY, "South")):
        events = [event[1:] for event in actual[stored_name]]
        assert len(events) > DAY_COUNT - STORED_DAY_COUNT
        assert events == [event[1:] for event in reference[original_name]][-len(events) :]
    with open_state_reader(settings) as reader:
        assert sorted(reader.list_streams()) == sorted([COMPOSED, DECOMPOSED, CURLY])
