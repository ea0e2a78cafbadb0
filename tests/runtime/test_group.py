"""Several members share a topic and a state in PostgreSQL."""

import json
import signal
import threading
from itertools import pairwise

import httpx
import pytest

from streamminer.mining.cancellation import CancellationToken
from streamminer.model.errors import InputError, SearchCancelledError
from streamminer.model.settings.load import load_settings
from streamminer.windowing.file_ordering import sort_baskets_by_time
from streamminer_connectors.decoding.encoder import encode_baskets
from streamminer_connectors.sources.files import read_files
from tests.conftest import require_postgres
from tests.connectors.kafka.recording_consumer import RecordingConsumer
from tests.runtime.harness import (
    UNBOUNDED_SEARCH_OVERRIDES,
    InMemoryTopic,
    RecordingSink,
    count_consumed,
    make_settings,
    make_unbounded_search,
    query_state,
    run_in_thread,
    run_to_end,
    send_records,
    simulate_records,
)
from tests.support.brokers import find_free_port
from tests.support.daemon import (
    compute_expected_events,
    read_file_events,
    read_topic_events,
    wait_until,
)
from tests.support.postgres import start_postgres

STORES = (b"Harbour", b"Hillside", b"Old Town")
FOODMART_OVERRIDES = ["trend.bin=1w", "trend.window=4", "onshelf.period=4w", "limits.findings=10"]


def add_records_by_store(topic, records, partitions):
    for record in records:
        topic.add_records([record], partitions[STORES.index(record[0])])
    return topic


def read_foodmart_records(shared):
    """The first half of 1997, as `produce` writes it."""
    settings = load_settings(shared / "cases/foodmart.toml", environ={})
    (read_result,) = read_files([str(shared / "data/retail/foodmart.csv.gz")], settings)
    batch, entries, lines = sort_baskets_by_time(
        read_result.batch, settings.time, read_result.zones
    )
    messages = encode_baskets(batch, read_result.get_source_columns(), entries, lines)
    return [
        (message.stream.encode(), message.value)
        for message in messages
        if json.loads(message.value)["time"] < "1997-07"
    ]


def test_three_members_that_join_leave_crash_and_freeze_equal_one_process(
    shared, group_broker, postgres_url, name, start_service, run_cli, tmp_path
):
    broker, records, port = group_broker, read_foodmart_records(shared), find_free_port()
    topic, events_topic, output_path = (
        broker.create_unique_topic(4),
        broker.create_unique_topic(4),
        tmp_path / "events.jsonl",
    )
    overrides = [f"name={name}", *FOODMART_OVERRIDES]
    arguments = [
        broker.get_url(topic),
        "--state",
        postgres_url,
        "--to",
        output_path,
        "--to",
        broker.get_url(events_topic),
    ]
    arguments += [f"--set={entry}" for entry in overrides]
    arguments += [
        f"--set=source.kafka.{key}={value}" for key, value in broker.fast_eviction_options.items()
    ]
    chunk_bounds = pairwise(len(records) * n // 5 for n in range(6))

    def send_next_chunk():
        first, end = next(chunk_bounds)
        send_records(broker, topic, records[first:end])
        return end

    def wait_for_state(query):
        wait_until(
            lambda: query_state(postgres_url, query, name),
            lambda: "\n".join(member.log for member in (first_member, second_member, third_member)),
        )

    def is_owned_by(*members):
        pids = {str(member.process.pid) for member in members}
        return lambda reader: (
            {p.member.rpartition(":")[2] for p in reader.list_partitions()} == pids
        )

    def has_consumed(count):
        return lambda reader: count_consumed(reader) == count

    first_member, second_member, third_member = (
        start_service(*arguments, "--listen", f"127.0.0.1:{port}"),
        start_service(*arguments),
        start_service(*arguments),
    )
    sent_count = send_next_chunk()
    wait_for_state(is_owned_by(first_member, second_member, third_member))
    wait_for_state(has_consumed(sent_count))

    # Each member mines a part, and any shows the whole.
    stores = sorted({key.decode() for key, _ in records[:sent_count]})
    with httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False) as client:
        first_member.wait_until(lambda: client.get("/api/streams").json()["total"] == len(stores))
        assert f"\nstreamminer_streams {len(stores)}.0" not in client.get("/metrics").text
    status = run_cli(
        "status", "--state", postgres_url, f"--set=name={name}", "--format=json"
    ).stdout
    assert [entry["stream"] for entry in json.loads(status)["streams"]] == stores
    assert sum(entry["running"] for entry in json.loads(status)["members"]) == 3

    # One is killed at work, and another freezes with sales still to count.
    send_next_chunk()
    wait_for_state(lambda reader: count_consumed(reader) > sent_count)
    second_member.kill()
    third_member.process.send_signal(signal.SIGSTOP)
    sent_count = send_next_chunk()
    wait_for_state(is_owned_by(first_member))
    wait_for_state(has_consumed(sent_count))
    # The frozen one wakes, a new one joins, and the first leaves.
    third_member.process.send_signal(signal.SIGCONT)
    second_member = start_service(*arguments)
    send_next_chunk()
    third_member.wait_for_log("Released partitions")
    wait_for_state(is_owned_by(first_member, second_member, third_member))
    sent_count = send_next_chunk()
    first_member.stop()
    wait_for_state(has_consumed(sent_count))

    expected = compute_expected_events(
        records, load_settings(assignments=overrides, environ={}), finish=False
    )
    third_member.wait_until(lambda: read_file_events(output_path) == expected)
    wait_for_state(
        lambda reader: not any(entry.pending_count for entry in reader.list_subscribers())
    )
    assert len(expected) > 10
    # A repeat is the same bytes, and so has the same id.
    assert {
        s: list(dict.fromkeys(bodies))
        for s, bodies in read_topic_events(broker, events_topic).items()
    } == expected


def test_a_partition_moves_with_its_streams_and_no_others(postgres_url, name):
    settings, sink = make_settings(postgres_url, name=name), RecordingSink()
    topic = add_records_by_store(InMemoryTopic(3), simulate_records(5), (0, 1, 2))
    topic.assignments = {"new": []}
    with (
        run_in_thread(topic, settings, sink, member="former") as old_owner,
        run_in_thread(topic, settings, sink, member="new") as new_owner,
    ):
        old_owner.wait_until(
            lambda: (
                sink.streams == compute_expected_events(simulate_records(5), settings, finish=False)
            )
        )
        old_owner.wait_until(
            lambda: (
                not any(entry.pending_count for entry in old_owner.state_reader.list_subscribers())
            )
        )
        topic.assignments = {"former": [0, 1], "new": [2]}
        add_records_by_store(topic, simulate_records(5, skip=5), (0, 1, 2))
        new_owner.wait_until(
            lambda: (
                sink.streams == compute_expected_events(simulate_records(), settings, finish=False)
            )
        )
        old_owner.wait_until(
            lambda: (old_owner.get_metric("streams"), new_owner.get_metric("streams")) == (2, 1)
        )
        assert (
            list(new_owner.state_reader.read_summaries())
            == list(old_owner.state_reader.read_summaries())
            == sorted(sink.streams)
        )


@pytest.mark.parametrize("unread", [0, 3], ids=["caught up", "with a backlog"])
def test_a_stream_that_moves_to_an_added_partition_is_transferred_whole(postgres_url, name, unread):
    settings, sink = make_settings(postgres_url, name=name), RecordingSink()
    topic = add_records_by_store(InMemoryTopic(2), simulate_records(6 - unread), (0, 0, 1))
    run_to_end(topic, settings, sink)
    if unread:
        add_records_by_store(topic, simulate_records(unread, skip=6 - unread), (0, 0, 1))
    topic.partitions += [[], []]
    add_records_by_store(topic, simulate_records(4, skip=6), (2, 0, 3))
    topic.assignments = {"one": [0, 3], "two": [1, 2]}
    with run_in_thread(topic, settings, sink, member="two") as second_member:
        # Harbour's new sales wait, for as long as nobody reads its former partition.
        second_member.wait_until(
            lambda: any(
                p.partition == 2 and p.offset for p in second_member.state_reader.list_partitions()
            )
        )
        assert len(sink.streams["Harbour"]) < len(
            compute_expected_events(simulate_records(7), settings)["Harbour"]
        )
        with run_in_thread(topic, settings, sink, member="one") as first_member:
            first_member.wait_until(
                lambda: (
                    sink.streams
                    == compute_expected_events(simulate_records(), settings, finish=False)
                )
            )
            first_member.wait_until(
                lambda: (
                    (first_member.get_metric("streams"), second_member.get_metric("streams"))
                    == (2, 1)
                )
            )


@pytest.mark.parametrize("keys", ["none", "by basket", "by stream, with two partitioners"])
def test_a_stream_that_keeps_arriving_in_two_partitions_stops_the_run(postgres_url, name, keys):
    topic, records, sink = InMemoryTopic(2), simulate_records(stores=1), RecordingSink()
    for number, (key, value) in enumerate(records):
        key = {"none": None, "by basket": b"%d" % number}.get(keys, key)
        topic.add_records([(key, value)], number % 2)
    with pytest.raises(InputError, match=r"keeps arriving in two partitions.*Key the topic by"):
        run_to_end(topic, make_settings(postgres_url, name=name), sink)
    # Nothing was mined in halves, and the way forward that it names loses nothing.
    settings = make_settings(postgres_url, name=name, service__group=False)
    assert run_to_end(topic, settings, sink).streams == compute_expected_events(records, settings)


def test_members_recover_from_a_database_crash():
    require_postgres()
    topic, sink = (
        add_records_by_store(InMemoryTopic(2), simulate_records(5), (0, 0, 1)),
        RecordingSink(),
    )
    topic.assignments = {"one": [0], "two": [1]}
    with start_postgres() as server:
        settings = make_settings(server.url)
        with (
            run_in_thread(topic, settings, sink, member="one") as first_member,
            run_in_thread(topic, settings, sink, member="two") as second_member,
        ):
            first_member.wait_until(
                lambda: (
                    sink.streams
                    == compute_expected_events(simulate_records(5), settings, finish=False)
                )
            )
            server.stop()
            add_records_by_store(topic, simulate_records(5, skip=5), (0, 0, 1))
            first_member.wait_until(
                lambda: (
                    first_member.get_metric("state_up") == second_member.get_metric("state_up") == 0
                )
            )
            server.start()
            second_member.wait_until(
                lambda: (
                    sink.streams
                    == compute_expected_events(simulate_records(), settings, finish=False)
                )
            )


def test_a_search_longer_than_the_poll_interval_evicts_no_member(group_broker, name):
    records, options = make_unbounded_search()[0], dict(group_broker.fast_eviction_options)
    options["max_poll_interval_ms"] = limit = options["session_timeout_ms"]
    settings = load_settings(assignments=UNBOUNDED_SEARCH_OVERRIDES, paper=True, environ={})
    topic, cancellation = group_broker.create_unique_topic(4), CancellationToken()
    with RecordingConsumer(group_broker, topic, shared=True, name=name, **options) as member:
        member.poll_to_end()
        threading.Timer(limit / 1000 + 1, cancellation.cancel).start()
        with pytest.raises(SearchCancelledError):
            compute_expected_events(records, settings, stop=cancellation)
        member.poll_until_caught_up()
    assert member.changes == [("assigned", [0, 1, 2, 3])]
