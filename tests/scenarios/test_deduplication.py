"""One sale counts once in any input format, through the installed command."""

import gzip
import json
from datetime import datetime, timedelta
from pathlib import Path

import pytest

import streamminer
from tests.scenarios.feeds import (
    count_baskets,
    encode_messages,
    generate_day,
    get_events,
    make_basket,
    make_timestamp,
)


def split_into_line_messages(baskets):
    return [
        {"receipt": basket["id"], "time": basket["time"], "store": basket["stream"]} | line
        for basket in baskets
        for line in basket["lines"]
    ]


def make_cancellation(basket, **delay):
    time = datetime.fromisoformat(basket["time"]) + timedelta(**delay)
    return basket | {"time": time.isoformat(), "status": "cancelled"}


def get_totals(output):
    return [(data["baskets"], data["utility"]) for data in get_events(output, "window.closed")]


def get_expected_totals(baskets):
    return [(len(baskets), sum(len(basket["lines"]) for basket in baskets))]


@pytest.mark.parametrize("convert", [list, split_into_line_messages])
def test_history_from_a_file_and_then_the_feed_counts_once(runner, convert):
    baskets = generate_day(0)
    runner.run_command("run", runner.write_csv("history.csv", baskets[:300]), "--state", "state")
    result = runner.run_pipe(convert(baskets[100:]), "--state", "state")
    assert get_totals(result.stdout) == get_expected_totals(baskets)


@pytest.mark.parametrize("convert", [list, split_into_line_messages])
def test_the_feed_and_then_history_from_a_file_counts_once(runner, convert):
    baskets = generate_day(0)
    messages = encode_messages(convert(baskets[100:]))
    runner.run_command("run", "-", "--follow", "--state", "state", stdin=messages)
    name = runner.write_csv("history.csv", baskets[:300])
    result = runner.run_command("run", name, "--state", "state", "--flush")
    assert get_totals(result.stdout) == get_expected_totals(baskets)


def test_a_format_1_state_loaded_from_a_file_counts_the_feed_once(runner):
    """Release 0.1.0 stored the fixture from a CSV file of `generate_day(0, 40)`."""
    fixture = Path(__file__).with_name("format-1-from-file.db.gz")
    (runner.directory / "state").mkdir()
    (runner.directory / "state" / "state.db").write_bytes(gzip.decompress(fixture.read_bytes()))
    baskets = generate_day(0, 40)
    messages = [*baskets[10:], make_cancellation(baskets[0], minutes=3)]
    result = runner.run_pipe(messages, "--state", "state")
    assert get_totals(result.stdout) == get_expected_totals(baskets[1:])


def test_two_terminals_in_separate_runs_both_count(runner):
    for terminal in (1, 2):
        baskets = [
            make_basket(n, make_timestamp(7 * n + terminal), [f"terminal{terminal}-item{n % 3}"])
            for n in range(50)
        ]
        name = runner.write_csv(f"terminal{terminal}.csv", baskets)
        result = runner.run_command("run", name, "--state", "state", *["--flush"] * (terminal == 2))
    assert count_baskets(result.stdout) == 100


@pytest.mark.parametrize("changes", [{}, {"lines": []}])
def test_cancellations_with_their_own_times_remove_their_sales(runner, changes):
    sales = [make_basket(n, make_timestamp(n), ["a", "b"]) for n in range(30)]
    unknown = make_basket("unknown", make_timestamp(40), ["a"])
    cancellations = [
        make_cancellation(basket, minutes=2) | changes for basket in [*sales[:10], unknown]
    ]
    result = runner.run_pipe(sales + cancellations)
    assert count_baskets(result.stdout) == 20
    assert "1 cancellation matched no sale" in result.stderr
    assert "1 unmatched cancellation" in result.stderr


def test_every_command_applies_the_cancellations_in_a_file(runner):
    sales = [make_basket(n, make_timestamp(n), ["a"]) for n in range(30)]
    unknown = make_basket("unknown", make_timestamp(40), ["a"])
    cancellations = [make_cancellation(basket, days=1) for basket in [*sales[:10], unknown]]
    (runner.directory / "sales.jsonl").write_text(encode_messages(cancellations + sales))
    check_result = runner.run_command("check", "sales.jsonl", "--format", "json")
    mine_result = runner.run_command(
        "mine", "onshelf", "sales.jsonl", "--min-utility=1", "--format=jsonl"
    )
    run_result = runner.run_command("run", "sales.jsonl", "--flush")
    assert (
        json.loads(check_result.stdout)["baskets"]
        == json.loads(mine_result.stdout)["baskets"]
        == 20
    )
    assert count_baskets(run_result.stdout) == 20
    for result in (mine_result, run_result):
        assert "1 cancellation matched no sale" in result.stderr


def test_void_rows_cancel_a_sale_only_if_they_repeat_all_its_items_later(tmp_path):
    rows = [
        *("1,09:00,a,paid", "1,09:00,b,paid", "1,09:05,a,cancelled", "1,09:05,b,cancelled"),
        *("2,09:10,a,cancelled", "2,09:11,a,paid"),
        *("3,09:20,a,paid", "3,09:20,b,paid", "3,09:21,b,cancelled"),
    ]
    lines = [f"{row.replace(',', ',2026-03-02T', 1)},2\n" for row in rows]
    (tmp_path / "sales.csv").write_text("".join(["receipt,time,item,status,price\n", *lines]))
    itemsets = streamminer.mine_onshelf(tmp_path / "sales.csv", min_utility=1, min_baskets=1)
    assert {(*row["items"], row["baskets"]) for row in itemsets} == {
        ("a", 2),
        ("b", 1),
        ("a", "b", 1),
    }


def test_earlier_days_loaded_into_a_new_state_count(runner):
    days = [generate_day(index, 20) for index in range(7)]
    names = [runner.write_csv(f"day{index}.csv", day) for index, day in enumerate(days)]
    for some_names in (names[4:6], names[:4]):
        assert runner.run_command("run", *some_names, "--state", "state").returncode == 0
    arguments = "--state", "state", "--flush", "--set", "onshelf.min_utility=1"
    entered = get_events(runner.run_command("run", names[6], *arguments).stdout, "onshelf.entered")
    lines = [line for day in days for basket in day for line in basket["lines"]]
    assert [data["baskets"] for data in entered if data["items"] == ["item00"]] == [
        sum(line["item"] == "item00" for line in lines)
    ]


@pytest.mark.parametrize("is_file", [False, True])
@pytest.mark.parametrize("delay_minutes", [0, 2])
def test_a_cancellation_with_no_lines_key_removes_its_sale(runner, delay_minutes, is_file):
    sales = [make_basket(n, make_timestamp(n), ["a", "b"]) for n in range(30)]
    cancellations = [make_cancellation(basket, minutes=delay_minutes) for basket in sales[:10]]
    for cancellation in cancellations:
        del cancellation["lines"]
    if is_file:
        (runner.directory / "sales.jsonl").write_text(encode_messages(sales + cancellations))
        result = runner.run_command("run", "sales.jsonl", "--flush")
    else:
        result = runner.run_pipe(sales + cancellations)
    assert count_baskets(result.stdout) == 20
    assert "dead letter" not in result.stderr
    assert "could not be read" not in result.stderr
