"""`run`, `status` and `state`, as installed."""

import json
import os
import pty
import sqlite3
import subprocess
from contextlib import closing, suppress

import pytest

from streamminer.model.errors import SettingsError, StateError
from streamminer.model.limits import MAX_MESSAGE_BYTES
from streamminer.model.settings.subscribers import Subscriber
from streamminer.runtime.service import Service
from tests.conftest import COMMAND
from tests.runtime.harness import (
    SETTING_ARGUMENTS,
    InMemoryTopic,
    RecordingSink,
    count_consumed,
    make_basket_record,
    make_settings,
    query_state,
    run_to_end,
    send_records,
    simulate_records,
)
from tests.support.daemon import (
    compute_expected_events,
    group_by_stream,
    read_file_events,
    wait_until,
)


def write_records(path, records):
    path.write_bytes(b"\n".join(value for _, value in records))
    return path


def parse_stdout_events(result):
    return group_by_stream(result.stdout.encode().splitlines())


def read_directory(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir() if path.name != "lock"}


@pytest.mark.parametrize(
    ("partitions", "poll_size", "keyed"), [(1, 1, True), (5, 500, True), (3, 50, False)]
)
def test_any_partitioning_fetch_size_and_restart_give_the_same_events(
    broker, tmp_path, run_cli, start_service, partitions, poll_size, keyed
):
    topic, output_path, state = (
        broker.create_unique_topic(partitions),
        tmp_path / "events.jsonl",
        tmp_path / "state",
    )
    records = [
        (key if keyed else b"%d" % n, value) for n, (key, value) in enumerate(simulate_records())
    ]
    arguments = [
        broker.get_url(topic),
        *broker.cli_arguments,
        *SETTING_ARGUMENTS,
        "--state",
        state,
        "--to",
        output_path,
    ]
    arguments += ["--set", f"source.kafka.max_partition_fetch_bytes={poll_size * 500}"]
    for first in range(0, 400, 100):  # A batch is the least that a fetch brings.
        send_records(broker, topic, records[first : first + 100])
    process = start_service(*arguments)
    process.wait_until(lambda: query_state(state, count_consumed))
    process.stop()
    send_records(broker, topic, records[400:])
    run_cli("run", *arguments, "--until-end")
    assert read_file_events(output_path) == compute_expected_events(
        simulate_records(), make_settings()
    )


def test_overlapping_exports_count_each_basket_once(tmp_path, run_cli):
    arguments = [
        *SETTING_ARGUMENTS,
        "--state",
        tmp_path / "state",
        "--to",
        tmp_path / "events.jsonl",
    ]
    for records in simulate_records(6), simulate_records(6), simulate_records(6, skip=4):
        run_cli("run", write_records(tmp_path / "sales.jsonl", records), *arguments)
    assert read_file_events(tmp_path / "events.jsonl") == compute_expected_events(
        simulate_records(), make_settings()
    )
    error = run_cli("run", tmp_path / "sales.jsonl", *arguments, "--bin", "12h", status=2).stderr
    assert "trend.bin was" in error
    assert "new --state" in error


def test_several_files_may_overlap_and_come_in_any_order(tmp_path, run_cli):
    parts = simulate_records(6, skip=4), simulate_records(6)[::2], simulate_records(6)[1::2]
    files = [write_records(tmp_path / f"{n}.jsonl", part) for n, part in enumerate(parts)]
    assert parse_stdout_events(
        run_cli("run", *files, *SETTING_ARGUMENTS)
    ) == compute_expected_events(simulate_records(), make_settings())
    assert "not both" in run_cli("run", files[0], "kafka://127.0.0.1:1/sales", status=2).stderr


def run_file(path, state, **flags):
    sink = RecordingSink()
    settings = make_settings(state, source__url=str(path), **flags)
    Service(settings, [(Subscriber(url="inbox:"), sink)]).run()
    return sink


@pytest.mark.parametrize("is_topic", [False, True])
def test_only_fields_that_would_change_the_sales_are_refused(tmp_path, is_topic):
    def run_service(**flags):
        if is_topic:
            return run_to_end(
                InMemoryTopic().add_records(simulate_records(1)),
                make_settings(tmp_path / "state", **flags),
            )
        return run_file(
            write_records(tmp_path / "a.jsonl", simulate_records(1)), tmp_path / "state", **flags
        )

    run_service()
    run_service(fields__decimal=".", fields__encoding="utf-8", fields__name="false")
    run_service(fields__stream="stream", fields__tax="false")
    run_service()
    with pytest.raises(SettingsError, match=r'fields\.stream was "stream" and is now false'):
        run_service(fields__stream="false")


def test_the_state_stores_the_date_order_and_decimal_separator(tmp_path):
    def run_day(*rows):
        (tmp_path / "day.csv").write_text("\n".join(["receipt;date;item;price", *rows]))
        closed = run_file(tmp_path / "day.csv", tmp_path / "state").get_event_data("window.closed")
        return [(row["start"][:10], row["utility"]) for row in closed]

    assert run_day("1;30/09/2025;tea;2,50") == []
    assert run_day("2;01/10/2025;tea;1,250") == [("2025-09-30", 2.5)]
    assert run_day("3;02/10/2025;tea;3") == [("2025-10-01", 1.25)]


def test_a_file_run_keeps_no_state_and_prints_its_mapping(tmp_path, run_cli):
    result = run_cli(
        "run", write_records(tmp_path / "sales.jsonl", simulate_records()), *SETTING_ARGUMENTS
    )
    assert parse_stdout_events(result) == compute_expected_events(
        simulate_records(), make_settings()
    )
    logs = [json.loads(line) for line in result.stderr.splitlines()]
    assert [row["fields"]["basket"] for row in logs if "fields" in row] == ["id"]
    assert not (tmp_path / "xdg-state").exists()
    assert "no state in" in run_cli("status", status=2).stderr


def test_a_pipe_is_processed_incrementally(tmp_path):
    output_path = tmp_path / "events.jsonl"
    arguments = [COMMAND, "run", "-", "--follow", *SETTING_ARGUMENTS, "--to", output_path]
    first, remainder = (
        b"\r\n".join(value for _, value in simulate_records(5, skip)) for skip in (0, 5)
    )
    with subprocess.Popen(arguments, stdin=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdin.write(b"\xef\xbb\xbf" + first + b"\n\n" + remainder[:50])
        process.stdin.flush()
        expected = compute_expected_events(simulate_records(5), make_settings(), finish=False)
        wait_until(
            lambda: read_file_events(output_path) == expected or process.poll() is not None,
            "the first days",
        )
        oversized_line = b"x" * (MAX_MESSAGE_BYTES + 100_000)
        _, errors = process.communicate(
            remainder[50:].replace(b"\n", b"\n" + oversized_line + b"\n", 1)
        )
    assert process.returncode == 0, errors
    assert read_file_events(output_path) == compute_expected_events(
        simulate_records(), make_settings()
    )
    assert b", 1 dead letter" in errors
    assert not (tmp_path / "xdg-state").exists()


def test_a_closed_stdout_ends_the_run(tmp_path):
    arguments = [COMMAND, "run", write_records(tmp_path / "sales.jsonl", simulate_records(20))]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert json.loads(process.stdout.readline())["specversion"] == "1.0"
        process.stdout.close()
        errors = process.stderr.read()
    assert process.returncode == 0, errors
    assert b"Error" not in errors


def test_terminal_output_is_readable_and_escapes_control_characters(tmp_path):
    escape_records = [
        make_basket_record(f"2025-03-0{day}T10:00:00", "\x1b]0;owned\x07") for day in (3, 4)
    ]
    arguments = [
        COMMAND,
        "run",
        write_records(tmp_path / "sales.jsonl", [*simulate_records(), *escape_records]),
        *SETTING_ARGUMENTS,
    ]
    master_descriptor, slave_descriptor = pty.openpty()
    environment, terminal_output = os.environ | {"TERM": "xterm"}, b""
    with subprocess.Popen(
        arguments, stdout=slave_descriptor, stderr=slave_descriptor, env=environment
    ) as process:
        os.close(slave_descriptor)
        with suppress(OSError):
            while chunk := os.read(master_descriptor, 1 << 16):
                terminal_output += chunk
    os.close(master_descriptor)
    assert process.returncode == 0, terminal_output
    assert all(
        text.encode() in terminal_output for text in ("▲ rising", "■ closed", "Mining", "owned")
    )
    assert not any(text in terminal_output for text in (b"specversion", b'"level"', b"\x1b]0;"))


def test_status_and_backup_work_beside_a_daemon_and_a_second_one_is_refused(
    broker, tmp_path, run_cli, start_service
):
    topic, output_path = broker.create_unique_topic(2), tmp_path / "events.jsonl"
    arguments = [
        broker.get_url(topic),
        *broker.cli_arguments,
        *SETTING_ARGUMENTS,
        "--to",
        output_path,
    ]
    send_records(broker, topic, [*simulate_records(5), (None, b"junk")])
    process = start_service(*arguments)
    process.wait_until(lambda: query_state(None, count_consumed) == len(simulate_records(5)) + 1)
    assert "in use by another" in run_cli("run", *arguments, status=1).stderr
    assert "in use by another" in run_cli("state", "move", tmp_path / "moved", status=1).stderr
    status = json.loads(run_cli("status", "--format", "json").stdout)
    assert [row["running"] for row in status["members"]] == [True]
    assert (status["lag"], status["dead_letters"], status["topic"]) == (0, 1, topic)
    assert [(row["stream"], row["closed"]) for row in status["streams"]] == [
        (stream, "2025-03-07T00:00:00") for stream in ("Harbour", "Hillside", "Old Town")
    ]
    run_cli("state", "backup", tmp_path / "copy")
    assert "already" in run_cli("state", "backup", tmp_path / "copy", status=2).stderr
    process.stop()
    send_records(broker, topic, simulate_records(5, skip=5))
    run_cli("run", *arguments, "--state", tmp_path / "copy", "--until-end")
    assert read_file_events(output_path) == compute_expected_events(
        simulate_records(), make_settings()
    )


def test_a_state_moves_to_postgresql_and_back(tmp_path, run_cli, postgres_url, name):
    topic, sink, first_directory, second_directory = (
        InMemoryTopic(3),
        RecordingSink(),
        tmp_path / "here",
        tmp_path / "back",
    )
    run_to_end(
        topic.add_records(simulate_records(4)), make_settings(first_directory, name=name), sink
    )
    result = run_cli(
        "state", "move", postgres_url, "--state", first_directory, "--set", f"name={name}"
    )
    assert "s3cret-word" not in result.stderr
    with pytest.raises(StateError, match="was moved to postgresql://"):
        run_to_end(topic, make_settings(first_directory, name=name))
    run_to_end(
        topic.add_records(simulate_records(3, skip=4)), make_settings(postgres_url, name=name), sink
    )
    run_cli("state", "move", second_directory, "--state", postgres_url, "--set", f"name={name}")
    run_to_end(
        topic.add_records(simulate_records(3, skip=7)),
        make_settings(second_directory, name=name),
        sink,
    )
    assert sink.streams == compute_expected_events(simulate_records(), make_settings(name=name))


def test_a_state_can_continue_in_another_topic(tmp_path, run_cli):
    sink = run_to_end(InMemoryTopic().add_records(simulate_records(5)), make_settings(tmp_path))
    run_cli("state", "forget-topic", "--state", tmp_path)
    other = make_settings(tmp_path, source__url="memory://here/other")
    run_to_end(InMemoryTopic(2).add_records(simulate_records(6, skip=4)), other, sink)
    assert sink.streams == compute_expected_events(simulate_records(), other)


def _set_newer_format(path):
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute("UPDATE meta SET value = CAST('99' AS BLOB) WHERE name = 'format'")


def _flip_blob_bits(path):
    with closing(sqlite3.connect(path)) as connection:
        (blob,) = connection.execute("SELECT data FROM pieces WHERE name = 'head'").fetchone()
    path.write_bytes(path.read_bytes().replace(blob[-20:], bytes(b ^ 1 for b in blob[-20:])))


@pytest.mark.parametrize(
    ("corrupt_file", "expected_message"),
    [
        (_set_newer_format, "format 99, from a newer streamminer"),
        (_flip_blob_bits, "corrupt"),
        (lambda path: path.write_bytes(path.read_bytes()[: path.stat().st_size // 2]), "corrupt"),
        (lambda path: path.write_bytes(b""), "corrupt"),
        (lambda path: path.write_bytes(b"not a database" * 100), "corrupt"),
    ],
    ids=["newer", "flipped", "halved", "emptied", "overwritten"],
)
def test_a_corrupt_or_newer_state_is_refused_and_left_untouched(
    tmp_path, run_cli, corrupt_file, expected_message
):
    state = tmp_path / "state"
    run_to_end(InMemoryTopic().add_records(simulate_records(4)), make_settings(state))
    corrupt_file(state / "state.db")
    before = read_directory(state)
    path = write_records(tmp_path / "sales.jsonl", simulate_records(1))
    assert (
        expected_message
        in run_cli("run", path, *SETTING_ARGUMENTS, "--state", state, status=1).stderr
    )
    assert read_directory(state) == before
