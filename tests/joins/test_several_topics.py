"""Several topics in one state: their shapes, their offsets, and `source.topic_pattern`."""

import json
from uuid import uuid4

import pytest

from streamminer.model.errors import InputError, SettingsError
from streamminer.model.settings.subscribers import Subscriber
from streamminer.runtime.service import Service
from tests.runtime.harness import (
    SETTING_ARGUMENTS,
    InMemoryTopic,
    RecordingSink,
    count_consumed,
    make_settings,
    query_state,
    send_records,
    simulate_records,
)
from tests.support.daemon import ServiceProcess, compute_expected_events, read_file_events
from tests.support.orders import ChangeEncoder, simulate_tables


def rename_keys(records):
    return [
        (key, value.replace(b'"item"', b'"sku"').replace(b'"lines"', b'"positions"'))
        for key, value in records
    ]


def run_topics(state, topics, sink, flush=False, **overrides):
    service = Service(
        make_settings(state, source__url=f"kafka://memory/{','.join(topics)}", **overrides),
        sinks=[(Subscriber(url="inbox:"), sink)],
        source={name: topic.create_source_factory() for name, topic in topics.items()},
    )
    service.run(until_end=True, flush=flush)


@pytest.mark.parametrize("poll_sizes", [(10_000, 20), (20, 10_000)])
def test_a_store_in_two_topics_of_two_shapes_gives_the_events_of_one(tmp_path, poll_sizes):
    records, sink = simulate_records(), RecordingSink()
    topics = {
        "tills": InMemoryTopic(2, poll_sizes[0]).add_records(records[::2]),
        "web": InMemoryTopic(3, poll_sizes[1]).add_records(rename_keys(records[1::2])),
    }
    run_topics(tmp_path, topics, sink)
    assert sink.streams == compute_expected_events(records, make_settings())


def test_a_state_gains_a_topic_and_keeps_each_ones_offsets_in_any_order(tmp_path):
    records, sink = simulate_records(), RecordingSink()
    is_north = [key == records[0][0] for key, _ in records]
    north = [record for record, is_match in zip(records, is_north, strict=True) if is_match]
    south = rename_keys(record for record in records if record not in north)
    topics = {"north": InMemoryTopic(2).add_records(north[:100]), "south": InMemoryTopic(2)}
    topics["south"].add_records([*south[:200], (None, b"{")], partition=1)
    run_topics(tmp_path, {"north": topics["north"]}, sink)
    run_topics(tmp_path, dict(reversed(topics.items())), sink)
    topics["south"].add_records(south[200:], partition=1)
    run_topics(tmp_path, {"south": topics["south"]}, sink)
    topics["north"].add_records(north[100:])
    run_topics(tmp_path, topics, sink)
    assert sink.streams == compute_expected_events(records, make_settings())

    [letter] = query_state(tmp_path, lambda reader: reader.list_dead_letters())
    assert (letter.topic, letter.partition, letter.offset) == ("south", 1, 200)
    partitions = query_state(tmp_path, lambda reader: reader.list_partitions())
    offsets = [(p.partition, p.offset) for p in partitions if p.topic == "south"]
    assert offsets == [(0, 0), (1, len(south) + 1)]
    with pytest.raises(SettingsError, match="offsets in the topic north, south, not west"):
        run_topics(tmp_path, {"west": InMemoryTopic()}, sink)


def test_a_topic_may_have_fields_of_its_own_which_then_cannot_change(tmp_path):
    records, sink = simulate_records(), RecordingSink()
    renamed = [(key, value.replace(b'"cost"', b'"x7"')) for key, value in records[1::2]]
    topics = {
        "a": InMemoryTopic().add_records(records[::2]),
        "b.c": InMemoryTopic().add_records(renamed),
    }
    run_topics(tmp_path, topics, sink, source__topic_fields={"b.c": {"cost": "lines.x7"}})
    assert sink.streams == compute_expected_events(records, make_settings())
    with pytest.raises(SettingsError, match=r"sales of b\.c for which source\.topic_fields was"):
        run_topics(tmp_path, topics, sink)
    with pytest.raises(SettingsError, match="names 'b', which is not a topic"):
        run_topics(tmp_path, topics, sink, source__topic_fields={"b": {"cost": "lines.x7"}})


def test_a_group_refuses_to_join_topics_with_different_partition_counts(
    full_broker, postgres_url, name
):
    headers, lines = (full_broker.create_unique_topic(count) for count in (2, 3))
    source = {"url": full_broker.get_url(headers), "lines": {"topic": lines, "key": "order_id"}}
    settings = make_settings(postgres_url, name=name, source=source)
    with pytest.raises(InputError, match=f"{headers} has 2 partitions and {lines} has 3"):
        Service(settings).run(until_end=True)


def test_equal_primary_keys_of_two_tables_are_different_rows(tmp_path):
    [order, *_], [line, *_] = simulate_tables(1)
    rows = [order | line | {"id": number, "order_id": number} for number in range(1, 11)]
    encoder, sink = ChangeEncoder("sales", rows[0]), RecordingSink()
    topics = {"north": InMemoryTopic(), "south": InMemoryTopic()}
    for topic in topics.values():
        topic.add_records(record for row in rows for record in encoder.encode_change("c", row))
    topics["south"].add_records(encoder.encode_change("d", rows[0]))
    run_topics(tmp_path, topics, sink, flush=True)
    assert [data["baskets"] for data in sink.get_event_data("window.closed")] == [19]


def test_a_pattern_reads_new_topics_and_not_the_services_own_events(
    full_broker, state, name, run_cli, tmp_path
):
    broker, records, prefix = full_broker, simulate_records(days=6), uuid4().hex[:8]
    north = [record for record in records if record[0] == records[0][0]]
    south = rename_keys(record for record in records if record not in north)
    for topic in ("north", "events"):
        broker.create_topic(f"{prefix}-{topic}", 2)
    send_records(broker, f"{prefix}-north", north)
    path = tmp_path / "events.jsonl"
    source = [f"kafka://{broker.address}", f"--set=source.topic_pattern={prefix}-.*"]
    arguments = [*source, "--state", state, f"--set=name={name}", *SETTING_ARGUMENTS, "--to", path]
    arguments += ["--to", broker.get_url(f"{prefix}-events"), "--set=time.idle=0"]
    service = ServiceProcess(*arguments)
    try:
        service.wait_until(lambda: query_state(state, count_consumed, name) == len(north))
        broker.create_topic(f"{prefix}-south", 3)
        send_records(broker, f"{prefix}-south", south)
        service.wait_until(lambda: query_state(state, count_consumed, name) == len(records))
        expected = compute_expected_events(records, make_settings(name=name), finish=False)
        service.wait_until(lambda: read_file_events(path) == expected)
        service.stop()
    finally:
        service.kill()
    assert query_state(state, lambda r: r.read_topic(), name) == f"{prefix}-north, {prefix}-south"
    if "://" not in state:
        url = broker.get_url(f"{prefix}-north,{prefix}-south")
        report = json.loads(run_cli("check", url, "--format=json").stdout)
        assert (report["baskets"], len(report["other_fields"])) == (len(records), 1)
