"""The behaviour that every sink must have, each tested against a real receiver."""

import io
import re
from collections.abc import Callable
from contextlib import closing
from importlib.metadata import entry_points
from types import SimpleNamespace
from typing import NamedTuple

import pytest

from streamminer.model.errors import Unavailable
from streamminer_connectors.sinks import stdout
from streamminer_connectors.sinks.sql import tables
from tests.connectors.sinks.servers import (
    AlertmanagerProcess,
    RecordingHttpServer,
    make_alert,
    make_alerts,
    make_sink,
    start_smtp_server,
)
from tests.support.warehouse import Warehouse


class SinkHarness(NamedTuple):
    url: str
    read_output: Callable[[], str]
    """Returns all that has been received, in order."""
    start_outage: Callable[[], object]
    end_outage: Callable[[], object]
    fields: dict | None = None
    deduplicates: bool = False
    """Whether the sink drops deliveries that are repeated after a restart."""

    def open_sink(self):
        return closing(make_sink(self.url, **self.fields or {}))

    def read_numbers(self):
        return [int(number) for number in re.findall(r"no(\d+)x", self.read_output())]


def create_stdout_harness(request, tmp_path):
    patch = request.getfixturevalue("monkeypatch")

    class Disk(io.BytesIO):
        full = False

        def writelines(self, lines):
            if self.full:
                raise OSError(28, "No space left on device")
            super().writelines(lines)

    disk = Disk()
    patch.setattr(stdout, "sys", SimpleNamespace(stdout=SimpleNamespace(buffer=disk)))
    yield SinkHarness(
        "-",
        lambda: disk.getvalue().decode(),
        lambda: setattr(disk, "full", True),
        lambda: setattr(disk, "full", False),
    )


def create_file_harness(request, tmp_path):
    directory, moved_directory = tmp_path / "here", tmp_path / "away"
    directory.mkdir()
    path = directory / "events.jsonl"
    yield SinkHarness(
        str(path),
        lambda: path.read_text("utf-8"),
        lambda: directory.rename(moved_directory),
        lambda: moved_directory.rename(directory),
        deduplicates=True,
    )


def create_kafka_harness(request, tmp_path):
    broker = request.getfixturevalue("own_broker")
    topic = broker.create_unique_topic(3)
    yield SinkHarness(
        broker.get_url(topic),
        lambda: b"".join(record.value for record in broker.read_records(topic)).decode(),
        broker.stop,
        broker.start,
        {"kafka": {"bootstrap_timeout_ms": 2000}},
        deduplicates=True,
    )


def create_http_harness(request, tmp_path):
    with RecordingHttpServer() as receiver:
        yield SinkHarness(
            f"http://{receiver.address}/hook",
            lambda: b"".join(received.body for received in receiver.accepted_requests).decode(),
            lambda: receiver.scripted_responses.append((503, {})),
            receiver.scripted_responses.clear,
        )


def create_alertmanager_harness(request, tmp_path):
    with AlertmanagerProcess(tmp_path) as server:
        earlier_output = []

        def read_output():
            summaries = [
                received["annotations"]["summary"] for received in server.list_firing_alerts()
            ]
            return " ".join(earlier_output + summaries)

        def start_outage():
            earlier_output.append(read_output())
            server.stop()

        yield SinkHarness(server.url, read_output, start_outage, server.start, deduplicates=True)


def create_apprise_harness(request, tmp_path):
    with start_smtp_server() as handler:
        yield SinkHarness(
            handler.url,
            lambda: "".join(
                received.get_body(["plain"]).get_content() for received in handler.messages
            ),
            lambda: setattr(handler, "is_rejecting", True),
            lambda: setattr(handler, "is_rejecting", False),
        )


def create_sql_harness(warehouse):
    def read_output():
        rows = warehouse.read_rows(tables.alerts)
        return " ".join(row["text"] for row in sorted(rows, key=lambda row: row["alert_key"]))

    def rename_column(old_name, new_name):
        with warehouse.engine.begin() as connection:
            connection.exec_driver_sql(
                f"ALTER TABLE streamminer_alerts RENAME COLUMN {old_name} TO {new_name}"
            )

    yield SinkHarness(
        warehouse.url,
        read_output,
        lambda: rename_column("kind", "renamed"),
        lambda: rename_column("renamed", "kind"),
        deduplicates=True,
    )


def create_sqlite_harness(request, tmp_path):
    return create_sql_harness(Warehouse.create_sqlite(tmp_path / "shop.db"))


def create_postgresql_harness(request, tmp_path):
    return create_sql_harness(Warehouse.create_postgres(request.getfixturevalue("postgres_url")))


BUILTIN_SINKS = {
    entry_point.name
    for entry_point in entry_points(group="streamminer.sinks")
    if entry_point.module.startswith("streamminer_connectors.")
}


@pytest.fixture(params=sorted(BUILTIN_SINKS - {"https", "postgres"}))
def harness(request, tmp_path):
    yield from globals()[f"create_{request.param}_harness"](request, tmp_path)


def test_delivers_in_order_and_a_refresh_repeats_nothing(harness):
    with harness.open_sink() as sink:
        sink.send([])
        sink.refresh([])
        sink.send(make_alerts(1, 4))
        sink.refresh(make_alerts(1, 3))
        sink.send([make_alert(7, text="Crème brûlée 苹果 rose, no7x")])
        assert isinstance(sink.for_people, bool)
    assert harness.read_numbers() == [1, 2, 3, 7]
    assert "Crème brûlée 苹果" in harness.read_output()


def test_an_outage_is_unavailable_and_then_nothing_is_lost_or_repeated(harness):
    with harness.open_sink() as sink:
        sink.send(make_alerts(1, 3))
        harness.start_outage()
        with pytest.raises(Unavailable):
            sink.send(make_alerts(3, 5))
        harness.end_outage()
        sink.send(make_alerts(3, 6))
    assert harness.read_numbers() == [1, 2, 3, 4, 5]


def test_a_restart_loses_nothing(harness):
    with harness.open_sink() as sink:
        sink.send(make_alerts(1, 4))
    with harness.open_sink() as sink:
        sink.send(make_alerts(2, 6))
    assert harness.read_numbers() == (
        [1, 2, 3, 4, 5] if harness.deduplicates else [1, 2, 3, 2, 3, 4, 5]
    )
