"""What a join does with rows that it cannot use, and how long it keeps the others."""

import json
from datetime import datetime
from decimal import Decimal

import pytest

from streamminer.model.errors import InputError, SettingsError
from streamminer.state import schema
from streamminer.state.backup import forget_topic
from tests.support.orders import HEADER_TOPIC, LINES_TOPIC, simulate_tables


def sum_baskets(topics):
    return sum(data["baskets"] for data in topics.sink.get_event_data("window.closed"))


def sum_utility(topics):
    return round(sum(data["utility"] for data in topics.sink.get_event_data("window.closed")), 2)


def compute_profit(lines):
    return float(sum(row["quantity"] * (row["unit_price"] - row["unit_cost"]) for row in lines))


def test_a_line_without_a_header_times_out_and_can_be_replayed(topics):
    [missing_order, *orders], lines = simulate_tables(1)
    orphans = [line for line in lines if line["order_id"] == missing_order["id"]]
    topics.write_rows(orders + lines)
    topics.run_to_end()
    assert topics.list_dead_letters() == []
    topics.run_to_end(source__lines__timeout="0")
    letters = topics.list_dead_letters()
    assert len(letters) == len(orphans)
    for letter in letters:
        assert letter.topic == LINES_TOPIC
        assert f"{HEADER_TOPIC} has no header with the join key '1'" in letter.cause
        _, key, _ = topics.lines.partitions[letter.partition][letter.offset]
        assert json.loads(key)["payload"]["id"] == json.loads(letter.value)["id"]

    topics.write_rows([missing_order])
    topics.replay_dead_letters()
    topics.run_to_end(flush=True)
    assert topics.list_dead_letters() == []
    assert sum_utility(topics) == compute_profit(lines)


def test_the_lines_of_a_deleted_header_are_no_dead_letters(topics):
    orders, lines = simulate_tables(1)
    topics.write_rows(orders + lines)
    topics.write_rows(orders[:1], "d")
    topics.run_to_end(flush=True)
    assert (topics.list_dead_letters(), sum_baskets(topics)) == ([], len(orders) - 1)


def test_a_malformed_record_is_a_dead_letter_that_can_be_edited(topics):
    orders, [first_line, *lines] = simulate_tables(1)
    topics.write_rows(orders + lines)
    topics.lines.add_records([(None, b'{"id": 5'), (None, b'{"id": 5, "order_id": null}')], 1)
    topics.run_to_end()
    first, second = topics.list_dead_letters()
    offset = len(topics.lines.partitions[1]) - 2
    assert (first.topic, first.partition, first.offset) == (LINES_TOPIC, 1, offset)
    assert "not valid JSON" in first.cause
    assert second.cause == "its join key 'order_id' is empty"

    topics.replay_dead_letters({first.number: json.dumps(first_line, default=str).encode()})
    topics.run_to_end(flush=True)
    assert sum_utility(topics) == compute_profit([first_line, *lines])
    assert topics.list_dead_letters() == [second]


@pytest.mark.parametrize("is_fixed_in_table", [False, True])
def test_a_rejected_order_is_repaired_by_an_edit_or_by_an_update(topics, is_fixed_in_table):
    [order, *orders], lines = simulate_tables(1)
    topics.write_rows([order | {"created_at": datetime(1970, 1, 2)}, *orders, *lines])
    topics.run_to_end()
    [letter] = topics.list_dead_letters()
    assert (letter.topic, "before 1980" in letter.cause) == (HEADER_TOPIC, True)
    assert f"Its lines are in {LINES_TOPIC}, at partition@offset" in letter.cause
    if is_fixed_in_table:  # The replay of the earlier version must then have no effect.
        topics.write_rows([order], "u")
        topics.run_to_end()
        topics.replay_dead_letters()
    else:
        basket = json.loads(letter.value) | {"created_at": order["created_at"].isoformat()}
        topics.replay_dead_letters({letter.number: json.dumps(basket).encode()})
    topics.run_to_end(flush=True)
    assert (topics.list_dead_letters(), sum_utility(topics)) == ([], compute_profit(lines))


@pytest.mark.parametrize(
    ("overrides", "expected_message"),
    [
        ({"source__lines__key": "receipt"}, "no column 'receipt'. Set source.lines.key"),
        (
            {"source__lines__header_key": "number"},
            "no column 'number'. Set source.lines.header_key",
        ),
        ({"fields__item": "article"}, "article"),
    ],
)
def test_a_wrong_mapping_stops_the_run_and_loses_nothing(topics, overrides, expected_message):
    orders, lines = simulate_tables(3)
    topics.write_rows(orders + lines)
    with pytest.raises(InputError, match=expected_message):
        topics.run_to_end(**overrides)
    topics.run_to_end()
    assert topics.sink.streams == topics.compute_expected_events(orders, lines)
    assert topics.list_dead_letters() == []


def test_order_numbers_that_stores_reuse_need_a_composite_key(topics):
    orders, lines = simulate_tables(1, baskets=10)
    numbers, counts = {}, {}
    for order in orders:
        counts[order["store_id"]] = counts.get(order["store_id"], 0) + 1
        numbers[order["id"]] = {"store_id": order["store_id"], "bon": counts[order["store_id"]]}
    topics.write_rows(order | numbers[order["id"]] for order in orders)
    topics.write_rows(line | numbers[line["order_id"]] for line in lines)
    topics.run_to_end(source__lines__key="bon")
    letters = topics.list_dead_letters()
    assert len(letters) == min(counts.values())
    assert "list the store's column in source.lines.key" in letters[0].cause

    topics.state = topics.state.with_name("second-state")
    topics.run_to_end(flush=True, source__lines__key=["store_id", "bon"])
    assert sum_utility(topics) == compute_profit(lines)


def test_plain_rows_are_joined_and_a_resent_line_counts_once(topics):
    orders, lines = simulate_tables(1)
    for topic, rows in (topics.headers, orders), (topics.lines, lines + lines[:20]):
        topic.add_records(
            (b"%d" % row.get("order_id", row["id"]), json.dumps(row, default=str).encode())
            for row in rows
        )
    topics.headers.add_records([(b"%d" % orders[0]["id"], None)])
    topics.run_to_end(flush=True)
    assert sum_utility(topics) == compute_profit(row for row in lines if row["order_id"] != 1)


def test_rows_are_deleted_with_their_bins(topics):
    overrides = {"alerts__enabled": False, "onshelf__enabled": False}
    orders, lines = simulate_tables(30, stores=1, baskets=10)
    topics.write_rows(orders + lines)
    topics.run_to_end(**overrides)
    recent_orders, recent_lines = simulate_tables(5, stores=1, baskets=10, skip=25)
    assert topics.count_rows(schema.join_orders) == len(recent_orders)
    assert topics.count_rows(schema.join_rows) == len(recent_orders + recent_lines)

    topics.write_rows(
        [orders[0] | {"status": "shipped"}, lines[20] | {"unit_price": Decimal(1)}], "u"
    )
    topics.run_to_end(flush=True, **overrides)
    [letter] = topics.list_dead_letters()
    assert "older than the retained bins" in letter.cause


def test_a_state_keeps_its_join_until_the_topic_is_forgotten(topics):
    orders, lines = simulate_tables(2)
    topics.write_rows(orders + lines)
    topics.run_to_end()
    with pytest.raises(SettingsError, match=r"source\.lines was .*forget-topic"):
        topics.run_to_end(source__lines__header_key="id")
    with topics.open_backend() as backend:
        forget_topic(backend)
    assert topics.count_rows(schema.join_rows) == 0
    topics.run_to_end(flush=True, source__lines__header_key="id")
    assert sum_baskets(topics) == len(orders)


@pytest.mark.parametrize(
    ("overrides", "expected_message"),
    [
        ({"source__lines__key": None}, "Set source.lines.key"),
        ({"source__lines__topic": None}, "has no topic"),
        ({"source__lines__topic": HEADER_TOPIC}, "both name"),
        ({"source__url": "kafka://memory/a,b"}, "exactly one topic of headers"),
        ({"source__lines__header_key": ["a", "b"]}, "as many columns"),
        ({"source__topic_pattern": "*"}, "not a regular expression"),
    ],
)
def test_invalid_settings_are_refused(topics, overrides, expected_message):
    with pytest.raises(SettingsError, match=expected_message):
        topics.create_service(**overrides)
