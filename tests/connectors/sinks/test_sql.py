"""The SQL sink's tables equal the events, whatever is repeated or interrupted."""

import json
import random
import re
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import datetime

import pytest
from click.testing import CliRunner

from streamminer.cli import main
from streamminer.model.errors import Unavailable
from streamminer.model.events import Event
from streamminer.runtime.service import Service
from streamminer_connectors.sinks.sql import tables
from tests.conftest import ROOT
from tests.connectors.sinks.servers import make_alert, make_sink
from tests.runtime.harness import (
    SETTING_ARGUMENTS,
    InMemoryTopic,
    make_settings,
    run_to_end,
    simulate_records,
)
from tests.support.warehouse import Warehouse

KILLED_RUN = """
import os, signal, sys
from streamminer.cli import main
from streamminer.state import outbox
from streamminer_connectors.sinks.sql import sink

owner = sink.SqlSink if sys.argv[1] == "send" else sink
function, calls = getattr(owner, sys.argv[1]), []

def call_and_kill(*arguments):
    function(*arguments)
    calls.append(None)
    if len(calls) == 2:
        os.kill(os.getpid(), signal.SIGKILL)

setattr(owner, sys.argv[1], call_and_kill)
outbox.PAGE_SIZE = 20
main(sys.argv[2:])
"""


@pytest.fixture(params=["sqlite", "postgresql"])
def warehouse(request, tmp_path):
    if request.param == "sqlite":
        return Warehouse.create_sqlite(tmp_path / "shop data.db")
    return Warehouse.create_postgres(request.getfixturevalue("postgres_url"))


@pytest.fixture(scope="module")
def deliveries(tmp_path_factory):
    settings = make_settings(tmp_path_factory.mktemp("state"), trend__window=7)
    topic = InMemoryTopic().add_records(simulate_records(days=30, stores=2, baskets=120))
    return run_to_end(topic, settings).deliveries


def replay_naively(deliveries, opening_kinds, closing_kinds, get_identity):
    """Return the data of the opening event and of the closing one, or None, by opening event id."""
    pairs, open_ids = {}, {}
    for event in (Event.decode(delivery.body) for delivery in deliveries):
        if event.kind in opening_kinds:
            pairs[event.id], open_ids[get_identity(event.data)] = (event.data, None), event.id
        elif event.kind in closing_kinds:
            event_id = open_ids.pop(get_identity(event.data))
            pairs[event_id] = pairs[event_id][0], event.data
    return pairs


def test_the_tables_equal_the_events_for_any_batches_and_repeats(warehouse, deliveries):
    generator, position = random.Random(3), 0
    while position < len(deliveries):
        start = max(0, position - generator.randrange(150))
        position += generator.randrange(1, 100)
        with closing(make_sink(warehouse.url)) as sink:
            sink.send(deliveries[start:position])

    findings = replay_naively(
        deliveries,
        ("trend.started", "onshelf.entered"),
        ("trend.ended", "onshelf.left"),
        lambda data: (data["stream"], data.get("direction"), *data["items"]),
    )
    rows = warehouse.read_rows(tables.findings)
    assert {row["id"] for row in rows} == findings.keys()
    assert len({row["match_key"] for row in rows}) < len(rows)  # Some are found twice.
    for row in rows:
        opening, closing_data = findings[row["id"]]
        data = closing_data or opening
        assert row["is_open"] == (closing_data is None)
        assert row["kind"] == data.get("direction", "onshelf")
        assert row["names"] == " + ".join(data["names"])
        assert row["found_time"] == datetime.fromisoformat(opening["end"])
        assert row["end_time"] == datetime.fromisoformat(data["end"])
        for name in ("stream", "utility", "baskets", "slope", "share", "periods"):
            assert row[name] == data.get(name)

    alerts = replay_naively(deliveries, ["alert.raised"], ["alert.resolved"], lambda d: d["key"])
    rows = warehouse.read_rows(tables.alerts)
    assert {row["id"] for row in rows} == alerts.keys()
    assert {row["is_open"] for row in rows} == {True, False}
    for row in rows:
        raised, resolved = alerts[row["id"]]
        assert (row["text"], row["evidence"]) == (raised["text"], raised["evidence"])
        assert (row["cause"], row["is_open"]) == (raised["evidence"]["cause"], resolved is None)
        assert row["outcome"] == (resolved and resolved["outcome"])
        assert row["resolution_text"] == (resolved and resolved["text"])

    assert {(row["id"], row["item"]) for row in warehouse.read_rows(tables.items)} == {
        (event_id, item)
        for event_id, (data, _) in (findings | alerts).items()
        for item in data["items"]
    }
    windows = {d.id: json.loads(d.body)["data"] for d in deliveries if d.kind == "window.closed"}
    assert {
        row["id"]: (row["utility"], row["min_utility"], row["open_trends"])
        for row in warehouse.read_rows(tables.windows)
    } == {
        event_id: (data["utility"], data["thresholds"]["min_utility"], data["counts"]["trends"])
        for event_id, data in windows.items()
    }


def test_kill_9_before_and_after_a_commit_leaves_the_rows_of_mine(warehouse, tmp_path):
    path = tmp_path / "sales.jsonl"
    path.write_bytes(b"\n".join(value for _, value in simulate_records()))
    arguments = ["run", path, "--flush", "--state", tmp_path / "state", "--to", warehouse.url]
    arguments += SETTING_ARGUMENTS
    for function_name in ("apply_events", "send"):
        command = [sys.executable, "-c", KILLED_RUN, function_name, *arguments]
        assert subprocess.run(command, check=False).returncode == -signal.SIGKILL
    interrupted_count = len(warehouse.read_rows(tables.applied_events))
    settings = make_settings(
        tmp_path / "state", source__url=str(path), subscribers=[{"url": warehouse.url}]
    )
    Service(settings).run(flush=True)
    assert 0 < interrupted_count < len(warehouse.read_rows(tables.applied_events))
    mine_arguments = ["mine", "trends", str(path), "--flush", "--format=jsonl", *SETTING_ARGUMENTS]
    trends = map(json.loads, CliRunner().invoke(main, mine_arguments).stdout.splitlines())
    expected = {(t["stream"], " + ".join(t["items"]), t["start"]): t["utility"] for t in trends}
    rows = [row for row in warehouse.read_rows(tables.findings) if row["kind"] != "onshelf"]
    keys = [(row["stream"], row["items"], row["start_time"].isoformat()) for row in rows]
    assert sorted(keys) == sorted(expected)
    ended = {key: row["utility"] for key, row in zip(keys, rows, strict=True) if not row["is_open"]}
    assert ended == {key: expected[key] for key in ended} != {}


def test_concurrent_senders_of_the_same_events_apply_them_once(warehouse):
    deliveries = [make_alert(number) for number in range(50)]
    deliveries += [make_alert(50 + n, type="alert.resolved", key=f"o{n}") for n in range(25)]

    def send_events(_):
        with closing(make_sink(warehouse.url)) as sink:
            sink.send(deliveries)

    with ThreadPoolExecutor(3) as executor:
        list(executor.map(send_events, range(3)))
    rows = warehouse.read_rows(tables.alerts)
    assert sorted(row["is_open"] for row in rows) == [False] * 25 + [True] * 25


def test_texts_times_and_a_resolution_without_its_alert(warehouse):
    names = ["'); DROP TABLE x; -- %s :a", "a\0b \\u0000 苹果"]
    with closing(make_sink(warehouse.url)) as sink:
        sink.send(
            [
                make_alert(1, items=["1", "2"], names=names, end="2026-03-01T00:00:00-03:30"),
                make_alert(2, type="alert.resolved", end=2**40, outcome="subsided"),
                make_alert(3, type="feed.changed"),
            ]
        )
    first, second = sorted(warehouse.read_rows(tables.alerts), key=lambda row: row["alert_key"])
    assert first["names"] == " + ".join(names).replace("\0", "\ufffd")
    assert (first["end_time"], first["utc_offset_minutes"]) == (datetime(2026, 3, 1), -210)
    assert (second["resolved_time"], second["resolved_tick"]) == (None, 2**40)
    assert (second["is_open"], second["outcome"]) == (False, "subsided")


def test_the_fields_of_a_rollup_and_a_stock_out_have_columns(warehouse):
    evidence = {"last_sale": "2026-03-01T12:23:00", "expected_baskets": 52.5, "lost_utility": 61.9}
    evidence |= {"explained_by": None, "occasion": "Easter", "urgent": True}
    location = {"text": "in 2 of 3 stores", "changed": 2, "trading": 3}
    part_of = [{"stream": "chain", "key": "k"}]
    with closing(make_sink(warehouse.url)) as sink:
        sink.send(
            [make_alert(1, rollup="region", evidence=evidence, where=location, part_of=part_of)]
        )
    expected = {"rollup": "region", "where_text": "in 2 of 3 stores", "is_part": True}
    expected |= {"changed_stores": 2, "trading_stores": 3, "occasion": "Easter", "is_urgent": True}
    expected |= {"last_sale_time": datetime(2026, 3, 1, 12, 23), "lost_utility": 61.9}
    [row] = warehouse.read_rows(tables.alerts)
    assert {name: row[name] for name in expected} == expected


def test_test_alert_creates_no_table(warehouse):
    result = CliRunner().invoke(main, ["test-alert", warehouse.url], catch_exceptions=False)
    assert (result.exit_code, warehouse.list_tables()) == (0, [])


def test_a_wrong_password_is_in_no_message(postgres_url):
    url = re.sub(r":[^:/]*@", ":wr0ng%2Fsecret@", postgres_url)
    with closing(make_sink(url)) as sink, pytest.raises(Unavailable, match="failed") as error:
        sink.send([make_alert(1)])
    assert "wr0ng" not in str(error.value)


@pytest.mark.parametrize(
    ("url", "expected_message"),
    [
        ("postgresql://miner:SECRET@x@127.0.0.1:0/shop", "write @ in a password as %40"),
        ("postgresql://miner:SECRET/shop", "cannot be read"),
        ("postgresql://miner:SECRET%zz@127.0.0.1:0/shop", "cannot be read"),
        ("sqlite://miner:SECRET@host/shop.db", "no host"),
        ("sqlite:///:memory:", "RELATIVE/PATH"),
        ("sqlite:///missing/shop.db", "four slashes"),
    ],
)
def test_an_invalid_url_is_refused_without_its_password(url, expected_message):
    result = CliRunner().invoke(main, ["test-alert", url], catch_exceptions=False)
    assert (result.exit_code, "SECRET" in result.output) == (2, False)
    assert expected_message in result.output


def test_every_column_is_documented():
    page = (ROOT / "docs/sql.md").read_text()
    names = {column.name for table in tables.metadata.sorted_tables for column in table.columns}
    assert {name for name in names if f"`{name.replace('_tick', '_time')}`" not in page} == set()
