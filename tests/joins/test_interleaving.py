"""The events of a join equal those of the final tables, however its topics are interleaved."""

import random
from datetime import timedelta
from itertools import batched

import pytest

from streamminer.runtime.join import pipeline
from tests.runtime.harness import count_consumed
from tests.support.orders import simulate_tables

DAY_COUNT = 6


def simulate_day_changes(day, generator):
    """Return the final orders and lines of `day`, and the (operation, row) history of each row."""
    orders, lines = simulate_tables(1, skip=day, baskets=20)
    stores = sorted({order["store_id"] for order in orders})

    def change_order(order):
        return order | generator.choice(
            [
                {"status": "cancelled"},
                {"status": "paid"},
                {"store_id": generator.choice(stores)},
                {"created_at": order["created_at"] - timedelta(minutes=generator.randrange(60))},
            ]
        )

    def change_line(line):
        return line | generator.choice(
            [{"quantity": generator.randint(1, 4)}, {"order_id": generator.choice(orders)["id"]}]
        )

    final_tables, histories = ([], []), []
    for rows, change_row, final_rows in zip(
        (orders, lines), (change_order, change_line), final_tables, strict=True
    ):
        for row in rows:
            history = [("c", row)]
            while generator.random() < 0.25:
                operation, current = history[-1]
                if operation == "d":
                    history.append(("c", current))
                elif generator.random() < 0.3:
                    history.append(("d", current))
                else:
                    history.append(("u", change_row(current)))
            histories.append(history)
            final_rows += [history[-1][1]] * (history[-1][0] != "d")
    return *final_tables, histories


def shuffle_histories(histories, generator):
    """Return all changes in a random order, in which each row's changes keep theirs."""
    iterators = [iterator for history in histories for iterator in [iter(history)] * len(history)]
    generator.shuffle(iterators)
    return list(map(next, iterators))


def simulate_changes(generator):
    """Return the final tables, and each day's histories."""
    days = [simulate_day_changes(day, generator) for day in range(DAY_COUNT)]
    orders, lines = ([row for day in days for row in day[table]] for table in (0, 1))
    return orders, lines, [histories for *_, histories in days]


@pytest.mark.parametrize("seed", range(4))
def test_a_backlog_in_any_order_gives_the_events_of_the_final_tables(topics, monkeypatch, seed):
    generator = random.Random(seed)
    monkeypatch.setattr(pipeline, "PAGE_SIZE", generator.choice([25, 100, 1000]))
    monkeypatch.setattr(pipeline, "MAX_UNCOMMITTED_ROWS", generator.choice([1, 10_000]))
    orders, lines, days = simulate_changes(generator)
    for operation, row in shuffle_histories([h for day in days for h in day], generator):
        topics.write_rows([row], operation)
    topics.headers.poll_size, topics.lines.poll_size = generator.choice([(3, 900), (900, 15)])
    with topics.run_in_thread():
        topics.wait_until_released()
    topics.run_to_end()
    assert topics.sink.streams == topics.compute_expected_events(orders, lines)
    assert topics.list_dead_letters() == []


@pytest.mark.parametrize("lines_lead_days", [-DAY_COUNT, -1, 0, 1, DAY_COUNT])
def test_live_topics_in_any_order_give_the_events_of_the_final_tables(topics, lines_lead_days):
    """No change is late, since a day's changes precede the next day's in the topic that trails."""
    generator = random.Random(lines_lead_days + DAY_COUNT)
    orders, lines, days = simulate_changes(generator)
    schedule = [
        (day - lines_lead_days * ("order_id" in row), index, operation, row)
        for day, histories in enumerate(days)
        for index, (operation, row) in enumerate(shuffle_histories(histories, generator))
    ]
    schedule.sort(key=lambda change: change[:2])
    chunks = list(batched(schedule, len(schedule) // 12, strict=False))
    restart_index = generator.randrange(1, len(chunks))
    for run_chunks in chunks[:restart_index], chunks[restart_index:]:
        with topics.run_in_thread():
            for chunk in run_chunks:
                for *_, operation, row in chunk:
                    topics.write_rows([row], operation)
                has_baskets = topics.sink.deliveries  # Until then, orders wait for a mapping.
                topics.wait_until_released() if has_baskets else topics.wait_until_consumed()
    topics.run_to_end()
    assert topics.sink.streams == topics.compute_expected_events(orders, lines)
    assert topics.list_dead_letters() == []


def test_a_bin_waits_for_lines_that_are_still_unread(topics):
    orders, lines = simulate_tables(DAY_COUNT)
    topics.write_rows(orders + lines)
    topics.lines.poll_size = len(topics.lines.partitions[0])  # The first poll has one partition.
    topics.lines.max_record_count = topics.lines.poll_size
    with topics.run_in_thread() as service:
        reader = service.state_reader
        topics.wait_until(lambda: count_consumed(reader) == len(orders) + topics.lines.poll_size)
        poll_count = topics.lines.sources[-1].poll_count
        topics.wait_until(lambda: topics.lines.sources[-1].poll_count > poll_count + 10)
        assert reader.list_streams() == []
        topics.lines.max_record_count = len(lines)
        topics.wait_until_released()
    topics.run_to_end()
    assert topics.sink.streams == topics.compute_expected_events(orders, lines)


@pytest.mark.parametrize("is_lines_first", [False, True])
def test_a_snapshot_that_is_read_as_it_is_written_is_mined_at_its_end(topics, is_lines_first):
    orders, lines = simulate_tables(DAY_COUNT)
    first, second = (lines, orders[::-1]) if is_lines_first else (orders, lines[::-1])
    with topics.run_in_thread(source__lines__timeout="0"):
        topics.write_rows(first[:-1], "r", snapshot="true")
        topics.write_rows(second[:1], "r", snapshot="first_in_data_collection")
        topics.write_rows(first[-1:], "r", snapshot="last_in_data_collection")
        topics.write_rows(second[1 : len(second) // 2], "r", snapshot="true")
        topics.wait_until_consumed()
    with topics.run_in_thread(source__lines__timeout="0") as service:
        topics.wait_until(
            lambda: topics.lines.sources[1:] and topics.lines.sources[1].poll_count > 10
        )
        assert service.state_reader.list_streams() == []
        topics.write_rows(second[len(second) // 2 : -1], "r", snapshot="true")
        topics.write_rows(second[-1:], "r", snapshot="last")
        topics.wait_until_released()
    topics.run_to_end()
    assert topics.sink.streams == topics.compute_expected_events(orders, lines)
    assert topics.list_dead_letters() == []


def test_a_rollup_has_every_bin_of_a_backlog_that_is_longer_than_the_retention(topics, monkeypatch):
    monkeypatch.setattr(pipeline, "PAGE_SIZE", 50)
    overrides = {"alerts__enabled": False, "time__idle": "0", "rollups": [{"name": "chain"}]}
    orders, lines = simulate_tables(20, baskets=10)
    topics.write_rows(orders + lines)
    expected = topics.compute_expected_events(orders, lines, **overrides)
    assert len(expected) == 3
    with topics.run_in_thread(**overrides):
        topics.wait_until(lambda: len(topics.sink.get_event_data("window.closed")) >= 3 * 19)
    assert topics.sink.streams == expected
