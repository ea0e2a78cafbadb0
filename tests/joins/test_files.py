"""Two files that are joined, and `check` on two files or two topics."""

import csv
import json
from pathlib import Path

import polars as pl
import pytest
from click.testing import CliRunner

from streamminer.cli import main
from tests.runtime.harness import SETTING_ARGUMENTS, send_records
from tests.support.daemon import group_by_stream
from tests.support.orders import ChangeEncoder, join_tables, simulate_tables


@pytest.fixture(autouse=True)
def _change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def invoke_cli(*arguments, status=0):
    result = CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output if status else result.stdout


def check_sources(*arguments):
    return json.loads(invoke_cli("check", *arguments, "--format=json"))


def write_table(path, rows):
    if path.endswith(".parquet"):
        pl.DataFrame(rows).write_parquet(path)
        return
    with Path(path).open("w", newline="") as file:
        if path.endswith(".jsonl"):
            file.writelines(json.dumps(row, default=str) + "\n" for row in rows)
        else:
            csv.writer(file).writerows([rows[0], *(row.values() for row in rows)])


def write_expected_baskets(orders, lines):
    with Path("expected.jsonl").open("wb") as file:
        file.writelines(value + b"\n" for _, value in join_tables(orders, lines))


def assert_same_totals(report, orders, lines):
    write_expected_baskets(orders, lines)
    expected = check_sources("expected.jsonl")
    for key in ("baskets", "lines", "utility", "measure", "streams", "first", "last"):
        assert report[key] == expected[key], key


@pytest.mark.parametrize(
    "arguments",
    [
        ["orders.csv", "lines.csv"],
        ["lines.csv", "orders.csv"],
        ["orders.parquet", "--set=source.lines.file=lines.csv"],
        ["orders.jsonl", "--set=source.lines.file=lines.jsonl", "--set=source.lines.key=Order ID"],
    ],
)
def test_two_files_give_the_findings_and_events_of_their_baskets(arguments):
    orders, lines = simulate_tables(6)
    for order in orders[::9]:
        order["status"] = "cancelled"
    for suffix in ("csv", "parquet", "jsonl"):
        write_table(f"orders.{suffix}", orders[::-1])
        write_table(f"lines.{suffix}", sorted(lines, key=lambda line: line["sku"]))
    write_expected_baskets(orders, lines)

    def read_outputs(*sources):
        trends = invoke_cli("mine", "trends", "--format=jsonl", *sources, *SETTING_ARGUMENTS)
        events = invoke_cli("run", *sources, *SETTING_ARGUMENTS)
        return sorted(trends.splitlines()), group_by_stream(events.encode().splitlines())

    expected = read_outputs("expected.jsonl")
    assert all(expected)
    assert read_outputs(*arguments) == expected


def test_a_line_without_a_header_is_reported_with_its_line_number():
    orders, lines = simulate_tables(1)
    write_table("orders.csv", orders)
    write_table("lines.csv", [*lines[:5], lines[0] | {"order_id": 999}, *lines[5:]])
    report = check_sources("orders.csv", "lines.csv")
    cause = "orders.csv has no header with the join key '999'"
    assert report["rejections"] == [{"place": "lines.csv, line 7", "cause": cause}]
    assert_same_totals(report, orders, lines)
    assert (
        "lines.csv"
        in CliRunner().invoke(main, ["mine", "onshelf", "orders.csv", "lines.csv"]).stderr
    )


def test_tables_of_different_orders_are_refused():
    write_table("orders.csv", simulate_tables(1)[0])
    write_table("lines.csv", simulate_tables(2)[1])
    assert "rows have no header. At line" in invoke_cli(
        "check", "orders.csv", "lines.csv", status=2
    )


def test_order_numbers_that_stores_reuse_are_joined_with_the_store():
    orders, lines = simulate_tables(1)
    keys, counts = {}, {}
    for order in orders:
        counts[order["store_id"]] = counts.get(order["store_id"], 0) + 1
        keys[order["id"]] = {"store_id": order["store_id"], "order_id": counts[order["store_id"]]}
    write_table("orders.csv", [order | keys[order["id"]] | {"id": ""} for order in orders])
    write_table("lines.csv", [line | keys[line["order_id"]] for line in lines])
    assert_same_totals(check_sources("orders.csv", "lines.csv"), orders, lines)
    arguments = ["check", "orders.csv", "lines.csv", "--set=source.lines.key=order_id"]
    assert "also has the join key '1'" in invoke_cli(*arguments, status=2)


def list_changes(orders, lines):
    """Return each table's records, after which its first row is deleted and its last updated."""
    updates = orders[-1] | {"status": "cancelled"}, lines[-20] | {"quantity": 7}
    records = []
    for rows, update in zip((orders, lines), updates, strict=True):
        encoder = ChangeEncoder("table", rows[0])
        changes = [*(("c", row) for row in rows), ("u", update), ("d", rows[0])]
        records.append([record for change in changes for record in encoder.encode_change(*change)])
        rows[:] = [update if row["id"] == update["id"] else row for row in rows[1:]]
    return records


def test_dumps_of_change_events_give_the_final_tables():
    orders, lines = simulate_tables(1)
    for path, records in zip(("orders", "lines"), list_changes(orders, lines), strict=True):
        with Path(f"{path}.jsonl").open("wb") as file:
            file.writelines(value + b"\n" for _, value in records if value)
    report = check_sources("orders.jsonl", "lines.jsonl", "--set=source.lines.key=order_id")
    assert_same_totals(report, orders, lines)


def test_check_shows_the_joined_baskets_of_two_topics(broker):
    orders, lines = simulate_tables(1)
    lines.append(lines[0] | {"id": 1, "order_id": 999})
    topics = broker.create_unique_topic(), broker.create_unique_topic()
    for topic, records in zip(topics, list_changes(orders, lines), strict=True):
        send_records(broker, topic, records)
    settings = f"--set=source.lines.topic={topics[1]}", "--set=source.lines.key=order_id"
    report = check_sources(broker.get_url(topics[0]), *settings)
    assert_same_totals(report, orders, lines)
    assert report["examples"] == check_sources("expected.jsonl")["examples"]
    assert (report["fields"]["stream"], report["fields"]["item"]) == ("store_id", "lines.sku")
    [rejection] = report["rejections"]
    assert rejection["place"].startswith(f"{broker.get_url(topics[1])}, partition ")
    assert (
        rejection["cause"] == f"{broker.get_url(topics[0])} has no header with the join key '999'"
    )
