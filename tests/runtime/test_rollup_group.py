"""Rollups in a consumer group on PostgreSQL equal those of one process."""

import json
import random
from contextlib import ExitStack

import pytest

from streamminer.model.settings.load import load_settings
from streamminer.runtime import rollup_group
from streamminer.state.assignments import list_assignments
from tests.runtime.harness import (
    SETTING_OVERRIDES,
    InMemoryTopic,
    RecordingSink,
    make_settings,
    query_state,
    run_in_thread,
    send_records,
    simulate_records,
)
from tests.support.daemon import compute_expected_events, read_file_events, wait_until

ROLLUPS = '[{name="chain"}, {name="slow", group_by="stream", bin="2d", window=2}]'
OVERRIDES = [*SETTING_OVERRIDES, f"rollups={ROLLUPS}", "time.idle=1s"]
STORE_COUNT, DAY_COUNT = 4, 9


def get_day_records(day):
    return simulate_records(1, day, STORE_COUNT)


def sort_events(streams):
    """An alert waits for the chain, so its position among its stream's events depends on timing."""
    return {stream: sorted(set(bodies)) for stream, bodies in streams.items()}


def compute_single_process_events(settings):
    records = [record for day in range(DAY_COUNT) for record in get_day_records(day)]
    expected = sort_events(compute_expected_events(records, settings))
    assert {"chain", "slow/Harbour"} <= expected.keys()
    assert any(json.loads(body)["type"].endswith("trend.started") for body in expected["chain"])
    return expected


@pytest.mark.parametrize(("seed", "member_count"), [(1, 3)])
def test_random_rebalances_give_the_events_of_one_process(postgres_url, name, seed, member_count):
    overrides = {"name": name, "source.url": "memory://here/sales", "service.state": postgres_url}
    settings = load_settings(assignments=OVERRIDES, overrides=overrides, environ={})
    rng, sink, topic = random.Random(seed), RecordingSink(), InMemoryTopic(4, poll_size=50)
    members = list(range(member_count))

    def rebalance():
        owners = [rng.choice(members) for _ in topic.partitions]
        topic.assignments = {m: [p for p, o in enumerate(owners) if o == m] for m in members}

    rebalance()
    with ExitStack() as stack:
        services = [
            stack.enter_context(run_in_thread(topic, settings, sink, member=m)) for m in members
        ]
        for day in range(DAY_COUNT):
            topic.add_records(get_day_records(day))
            if day % 3 == 2:
                end = f"2025-03-{2 + day:02}T00:00:00"
                services[0].wait_until(
                    lambda end=end: any(
                        data["stream"] == "chain" and data["end"] == end
                        for data in sink.get_event_data("window.closed")
                    )
                )
                rebalance()
        expected = compute_single_process_events(settings)
        services[0].wait_until(lambda: sort_events(sink.streams) == expected)


def test_an_empty_partition_and_a_long_idle_timeout_do_not_delay_the_chain(
    state, name, monkeypatch
):
    monkeypatch.setattr(rollup_group, "_MAX_JOIN_SECONDS", 0.1)
    settings = make_settings(state, name=name, time__idle="1h", rollups=[{"name": "chain"}])
    topic, sink = InMemoryTopic(4).add_records(simulate_records(3), partition=1), RecordingSink()
    with run_in_thread(topic, settings, sink) as service:
        service.wait_until(
            lambda: [d["stream"] for d in sink.get_event_data("window.closed")].count("chain") == 2
        )


def test_the_chain_survives_the_kill_of_its_owner(
    group_broker, postgres_url, name, start_service, tmp_path
):
    broker, output_path = group_broker, tmp_path / "events.jsonl"
    topic, overrides = broker.create_unique_topic(4), [f"name={name}", *OVERRIDES]
    arguments = [broker.get_url(topic), "--state", postgres_url, "--to", output_path]
    arguments += [f"--set={entry}" for entry in overrides]
    arguments += [f"--set=source.kafka.{k}={v}" for k, v in broker.fast_eviction_options.items()]
    members = {
        str(m.process.pid): m for m in (start_service(*arguments), start_service(*arguments))
    }

    def wait_for_state(query):
        return wait_until(
            lambda: query_state(postgres_url, query, name),
            lambda: "\n".join(member.log for member in members.values()),
        )

    def get_owners(reader):
        return {row.partition: row.member.rpartition(":")[2] for row in reader.list_partitions()}

    def send_days(days):
        for day in days:
            for partition, store in enumerate(sorted({key for key, _ in get_day_records(day)})):
                records = [record for record in get_day_records(day) if record[0] == store]
                send_records(broker, topic, records, partition)

    def find_chain_owner(reader):
        summary = reader.read_summaries().get("chain")
        if not summary or summary.bins_closed < 3:
            return None
        with reader._backend.begin_read() as connection:
            return get_owners(reader)[list_assignments(connection)["chain"].partition]

    wait_for_state(lambda reader: set(get_owners(reader).values()) == members.keys())
    send_days(range(4))
    owner = members[wait_for_state(find_chain_owner)]
    send_days(range(4, 6))
    owner.kill()
    send_days(range(6, DAY_COUNT))

    expected = compute_single_process_events(load_settings(assignments=overrides, environ={}))
    wait_for_state(lambda _: sort_events(read_file_events(output_path)) == expected)
