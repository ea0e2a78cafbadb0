"""A stock-out that begins before a rebalance is reported by the partition's new owner."""

import json

from tests.runtime.harness import (
    InMemoryTopic,
    RecordingSink,
    count_consumed,
    make_settings,
    run_in_thread,
    simulate_records,
)
from tests.support.daemon import compute_expected_events
from tests.support.stockouts import STOCKOUT_MARKER, add_baguettes

REBALANCE_TIME = "2025-03-13T12:30"
"""Half an hour into the first stock-out, which is too early for its alert."""


def test_a_rebalance_during_a_stockout_changes_no_event(postgres_url, name):
    settings, sink = make_settings(postgres_url, name=name), RecordingSink()
    records = list(add_baguettes(simulate_records(12, stores=1, baskets=80)))
    split = sum(json.loads(value)["time"] < REBALANCE_TIME for _, value in records)
    expected = compute_expected_events(records, settings, finish=False)
    raised, resolved = (json.loads(body) for body in expected["Harbour"] if STOCKOUT_MARKER in body)
    assert raised["data"]["start"] < REBALANCE_TIME < raised["data"]["raised"]
    assert resolved["data"]["outcome"] == "recovered"

    topic = InMemoryTopic(1)
    topic.add_records(records[:split], 0)
    topic.assignments = {"new": []}
    with (
        run_in_thread(topic, settings, sink, member="former") as old_owner,
        run_in_thread(topic, settings, sink, member="new") as new_owner,
    ):
        reader = old_owner.state_reader
        old_owner.wait_until(lambda: count_consumed(reader) == split)
        old_owner.wait_until(lambda: not any(s.pending_count for s in reader.list_subscribers()))
        topic.assignments = {"former": [], "new": [0]}
        new_owner.wait_until(lambda: new_owner.get_metric("streams") == 1)
        topic.add_records(records[split:], 0)
        new_owner.wait_until(lambda: sink.streams == expected)
