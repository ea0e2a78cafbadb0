"""The service infers a feed's schema from a sample, for any poll size and any group."""

import json
from contextlib import closing

import pytest

from streamminer.model.source_records import SourceRecord, build_messages
from streamminer.runtime.backend_factory import create_configured_backend
from streamminer.runtime.sample_buffer import (
    SAMPLE_TIMEOUT_SECONDS,
    SMALL_SAMPLE_TIMEOUT_SECONDS,
    SampleBuffer,
)
from streamminer.state.migrations.format_2 import keep_single_stream
from streamminer.state.sql import read_meta, write_meta
from streamminer.state.store import Checkpoint
from streamminer_connectors.decoding.sampling import SAMPLE_SIZE
from tests.runtime.harness import (
    InMemoryTopic,
    RecordingSink,
    count_consumed,
    make_basket_record,
    make_settings,
    run_in_thread,
    run_to_end,
)


def make_records(count, stream="shop", day=3, **line):
    time = f"2025-03-{day:02}T10:00:00"
    return [
        make_basket_record(time, stream, f"{day}-{index}-{line}", **line) for index in range(count)
    ]


def make_orders(day, **order_fields):
    order = {"timestamp": f"2025-03-{day:02}T10:00:00", "items": [{"sku": "a", "unitPrice": 2}]}
    return [
        (None, json.dumps(order | order_fields | {"receiptId": f"{day}-{index}"}).encode())
        for index in range(10)
    ]


def make_messages(partition, count):
    records = [SourceRecord(partition, offset, 0, None, b"{}") for offset in range(count)]
    return build_messages("sales", records)


@pytest.mark.parametrize("poll_size", [1, 7, 10_000])
def test_measure_does_not_depend_on_the_poll_size(tmp_path, poll_size):
    records = make_records(5, cost=None) + make_records(30) + make_records(10, day=5)
    sink = run_to_end(
        InMemoryTopic(poll_size=poll_size).add_records(records), make_settings(tmp_path)
    )
    window = sink.get_event_data("window.closed")[0]
    assert (window["measure"], window["baskets"]) == ("profit", 30)


def test_single_message_is_not_consumed_until_others_outvote_it(tmp_path):
    topic, sink = InMemoryTopic().add_records(make_records(1, cost=None)), RecordingSink()
    for is_restart in (False, True):
        with run_in_thread(topic, make_settings(tmp_path), sink) as service:
            service.wait_until(lambda: topic.sources and topic.sources[-1].poll_count > 50)
            assert count_consumed(service.state_reader) == 0
            if is_restart:
                topic.add_records(make_records(4) + make_records(10, day=5))
                service.wait_until(lambda: sink.get_event_data("window.closed"))
        topic.sources.clear()
    assert sink.get_event_data("window.closed")[0]["measure"] == "profit"


def test_buffer_waits_for_every_backlog_and_then_for_the_timeout():
    buffer = SampleBuffer()
    buffer.add_poll(make_messages(0, 1), now=0)
    assert not buffer.is_complete({0: 0}, SAMPLE_TIMEOUT_SECONDS)
    assert buffer.is_complete({0: 0}, SMALL_SAMPLE_TIMEOUT_SECONDS)
    buffer.add_poll(make_messages(1, 2), now=0.1)
    assert not buffer.is_complete({0: 0, 1: 0}, SAMPLE_TIMEOUT_SECONDS / 2)
    assert buffer.is_complete({0: 0, 1: 0}, SAMPLE_TIMEOUT_SECONDS)
    buffer.add_poll(make_messages(1, SAMPLE_SIZE), now=0.2)
    assert not buffer.is_complete({0: 5, 1: 5}, SAMPLE_TIMEOUT_SECONDS)
    assert buffer.is_complete({0: 0, 1: 5}, 0.2)
    buffer.discard_partitions([1])
    assert len(buffer) == sum(map(len, buffer.take_polls())) == 1


@pytest.mark.parametrize(("order_fields", "count"), [({"shopId": "S1"}, 20), ({}, 10)])
def test_changed_store_key_is_announced(tmp_path, order_fields, count):
    topic, sink = InMemoryTopic().add_records(make_orders(3, storeId="S1")), RecordingSink()
    run_to_end(topic, make_settings(tmp_path), sink)
    topic.add_records(make_orders(4, **order_fields) + make_orders(6, storeId="S1"))
    run_to_end(topic, make_settings(tmp_path), sink)
    [change] = [data for data in sink.get_event_data("feed.changed") if data["change"] == "mapping"]
    assert "'storeId' (fields.stream)" in change["text"]
    windows = sink.get_event_data("window.closed")
    assert {window["stream"] for window in windows} == {"S1"}
    assert sum(window["baskets"] for window in windows) == count


def test_members_share_the_schema_that_was_stored_first(postgres_url, name):
    settings, sink, topic = (
        make_settings(postgres_url, name=name),
        RecordingSink(),
        InMemoryTopic(2),
    )
    topic.assignments = {"one": [0], "two": [1]}
    with (
        run_in_thread(topic, settings, sink, member="one") as first_member,
        run_in_thread(topic, settings, sink, member="two"),
    ):
        first_member.wait_until(
            lambda: (
                len(topic.sources) == 2 and all(source.poll_count > 5 for source in topic.sources)
            )
        )
        for day in (3, 5):
            topic.add_records(make_records(10, "A", day, cost=None), 0)
        first_member.wait_until(lambda: sink.get_event_data("window.closed"))
        for day in (3, 5):
            topic.add_records(make_records(10, "B", day), 1)
        first_member.wait_until(
            lambda: (
                {window["stream"] for window in sink.get_event_data("window.closed")} == {"A", "B"}
            )
        )
    assert {window["measure"] for window in sink.get_event_data("window.closed")} == {"revenue"}


def test_losing_a_partition_keeps_the_schema():
    assert Checkpoint(meta={"decoder": b"{}"}).exclude_partitions([0]).meta == {"decoder": b"{}"}


def test_migrated_single_stream_ignores_a_store_key(tmp_path):
    settings, topic, sink = (
        make_settings(tmp_path),
        InMemoryTopic().add_records(make_orders(3)),
        RecordingSink(),
    )
    run_to_end(topic, settings, sink)
    with (
        closing(create_configured_backend(settings)) as backend,
        backend.begin_write() as connection,
    ):
        message_schema = json.loads(read_meta(connection)["decoder"])
        del message_schema["inferred"]
        write_meta(connection, {"decoder": json.dumps(message_schema).encode()})
        keep_single_stream(connection)
    topic.add_records(make_orders(3, store_cd="S1") + make_orders(5, store_cd="S1"))
    window = run_to_end(topic, settings, sink).get_event_data("window.closed")[0]
    assert (window["stream"], window["baskets"]) == ("all", 10)
