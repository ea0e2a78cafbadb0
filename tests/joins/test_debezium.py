"""PostgreSQL, Kafka Connect with Debezium, Apache Kafka, the service and the SQL sink, all real."""

import csv
import json
from contextlib import ExitStack

import pytest
from kafka import OffsetSpec, TopicPartition

from streamminer_connectors.sinks.sql import tables
from tests.conftest import require_apache_kafka, require_postgres
from tests.runtime.harness import SETTING_ARGUMENTS, count_consumed, query_state
from tests.support.brokers import get_shared_broker
from tests.support.daemon import ServiceProcess, wait_until
from tests.support.debezium import build_connector_properties, start_connect
from tests.support.orders import simulate_tables
from tests.support.postgres import start_postgres
from tests.support.warehouse import Warehouse

psycopg = pytest.importorskip("psycopg")
pytestmark = pytest.mark.timeout(900)  # The first run downloads the jars.

SNAPSHOT_DAYS, STORE_COUNT, PARTITION_COUNT = 5, 3, 4
TABLES = """
CREATE TABLE orders (
    id bigint PRIMARY KEY, store_id text NOT NULL, created_at timestamp NOT NULL,
    status text NOT NULL, total numeric(10, 2), remark text);
CREATE TABLE order_lines (
    id bigint PRIMARY KEY, order_id bigint NOT NULL, sku text NOT NULL, quantity integer NOT NULL,
    unit_price numeric(10, 2) NOT NULL, unit_cost numeric(10, 2) NOT NULL, store_id text);
"""
ROUTING_PROPERTIES = {
    "slot.name": "routed",
    "transforms": "route",
    "transforms.route.type": "io.debezium.transforms.partitions.PartitionRouting",
    "transforms.route.partition.payload.fields": "change.store_id",
    "transforms.route.partition.topic.num": PARTITION_COUNT,
}
"""What docs/joins.md gives for a group."""


class Shop:
    """A database with the two tables. It counts the records that Debezium has to write."""

    def __init__(self, server_url, name, broker):
        with psycopg.connect(server_url, autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        self.name, self.url = name, f"{server_url.rpartition('/')[0]}/{name}"
        self.connection = psycopg.connect(self.url, autocommit=True)
        self.connection.execute(TABLES)
        self.broker, self.record_count = broker, 0
        self.topics = [f"{name}.public.orders", f"{name}.public.order_lines"]
        self.source_arguments = [
            *(broker.get_url(self.topics[0]), f"--set=source.lines.topic={self.topics[1]}"),
            *("--set=source.lines.key=order_id", *SETTING_ARGUMENTS),
        ]

    def insert_days(self, first_day, day_count):
        orders, lines = simulate_tables(day_count, STORE_COUNT, skip=first_day)
        stores = {order["id"]: order["store_id"] for order in orders}
        lines = [line | {"store_id": stores[line["order_id"]]} for line in lines]
        with self.connection.transaction(), self.connection.cursor() as cursor:
            for table, rows in ("orders", orders), ("order_lines", lines):
                with cursor.copy(f"COPY {table} ({', '.join(rows[0])}) FROM STDIN") as copy:
                    for row in rows:
                        copy.write_row(list(row.values()))
                self.record_count += len(rows)

    def change_day(self, day):
        """Update, cancel and delete some of the orders and lines of `day`."""
        is_order = f"id / 1000000 = {day} AND id % 17"
        is_line = f"order_id / 1000000 = {day} AND order_id % 17"
        for statement in (
            f"UPDATE orders SET status = 'cancelled' WHERE {is_order} IN (0, 1)",
            f"UPDATE orders SET status = 'paid' WHERE {is_order} = 1",
            f"UPDATE orders SET created_at = created_at - interval '1 hour' WHERE {is_order} = 2",
            f"UPDATE order_lines SET quantity = quantity + 3 WHERE {is_line} = 3",
            f"UPDATE order_lines SET unit_price = unit_price + 1.25 WHERE {is_line} = 4",
            f"DELETE FROM order_lines WHERE {is_line} = 5 AND id % 2 = 0",
            f"DELETE FROM order_lines WHERE {is_line} = 6",
            f"DELETE FROM orders WHERE {is_order} = 6",
        ):
            row_count = self.connection.execute(statement).rowcount
            assert row_count, statement
            self.record_count += row_count * (2 if statement.startswith("DELETE") else 1)

    def prepare_snapshot(self):
        """An updated row moves to the end of its table, so the snapshot is not in time order."""
        self.insert_days(0, SNAPSHOT_DAYS)
        self.change_day(0)
        query = "SELECT (SELECT count(*) FROM orders) + (SELECT count(*) FROM order_lines)"
        [self.record_count] = self.connection.execute(query).fetchone()

    def count_published(self):
        with self.broker.create_client_factory().create_admin() as admin:
            partitions = [TopicPartition(t, n) for t in self.topics for n in range(PARTITION_COUNT)]
            ends = admin.list_partition_offsets(dict.fromkeys(partitions, OffsetSpec.LATEST))
            return sum(end.offset for end in ends.values())

    def export_join(self, directory):
        cursor = self.connection.execute(
            "SELECT order_id, o.store_id, created_at, sku, quantity, unit_price, unit_cost "
            "FROM orders o JOIN order_lines ON order_id = o.id WHERE status = 'paid'"
        )
        with (directory / "joined.csv").open("w", newline="") as file:
            csv.writer(file).writerows([[column.name for column in cursor.description], *cursor])
        return directory / "joined.csv"


@pytest.fixture(scope="module")
def shops(tmp_path_factory):
    """A database with a default connector, and one whose connector routes rows by store."""
    require_apache_kafka()
    require_postgres()
    broker = get_shared_broker("default")
    with ExitStack() as stack:
        server = stack.enter_context(start_postgres(wal_level="logical"))
        default, routed = (Shop(server.url, name, broker) for name in ("shop", "routed"))
        for table in ("orders", "order_lines"):
            routed.connection.execute(f"ALTER TABLE {table} REPLICA IDENTITY FULL")
        for shop in default, routed:
            stack.enter_context(shop.connection)
            shop.prepare_snapshot()
        connectors = [
            build_connector_properties(default.url, default.name),
            build_connector_properties(routed.url, routed.name) | ROUTING_PROPERTIES,
        ]
        directory = tmp_path_factory.mktemp("connect")
        process, log_path = stack.enter_context(
            start_connect(directory, broker.address, connectors)
        )

        def has_topics():
            assert process.poll() is None, log_path.read_text()[-5000:]
            return {*default.topics, *routed.topics} <= set(admin.list_topics())

        with broker.create_client_factory().create_admin() as admin:
            wait_until(has_topics, lambda: f"the topics:\n{log_path.read_text()[-5000:]}", 300)
        yield server.url, default, routed


@pytest.fixture
def start_service():
    with ExitStack() as stack:

        def start_process(*arguments):
            service = ServiceProcess(*arguments)
            stack.callback(service.kill)
            return service

        yield start_process


def assert_rows_equal_mine(warehouse, shop, run_cli, directory):
    """Compare with `mine` on PostgreSQL's own join of the final tables."""
    joined = shop.export_join(directory)
    arguments = ["mine", "trends", joined, "--flush", "--format=jsonl", *SETTING_ARGUMENTS]
    trends = map(json.loads, run_cli(*arguments).stdout.splitlines())
    expected = {(t["stream"], " + ".join(t["items"]), t["start"]): t["utility"] for t in trends}
    rows = [row for row in warehouse.read_rows(tables.findings) if row["kind"] != "onshelf"]
    keys = [(row["stream"], row["items"], row["start_time"].isoformat()) for row in rows]
    assert sorted(keys) == sorted(expected)
    ended = {key: row["utility"] for key, row in zip(keys, rows, strict=True) if not row["is_open"]}
    assert ended == {key: expected[key] for key in ended}
    assert len(ended) > 20

    daily_totals = shop.connection.execute(
        "SELECT o.store_id, date_trunc('day', created_at), count(DISTINCT order_id), "
        "sum(quantity * (unit_price - unit_cost))::float8 "
        "FROM orders o JOIN order_lines ON order_id = o.id WHERE status = 'paid' GROUP BY 1, 2"
    ).fetchall()
    columns = "stream", "start_time", "baskets", "utility"
    windows = [tuple(row[name] for name in columns) for row in warehouse.read_rows(tables.windows)]
    assert sorted(windows) == sorted(daily_totals)


def test_a_default_connector_gives_the_rows_of_mine(shops, start_service, run_cli, tmp_path):
    server_url, shop, _ = shops
    warehouse, state = Warehouse.create_postgres(server_url), tmp_path / "state"
    arguments = [*shop.source_arguments, "--state", state, "--to", warehouse.url]

    def has_closed_days(day_count):
        has_table = tables.windows.name in warehouse.list_tables()
        return has_table and len(warehouse.read_rows(tables.windows)) >= day_count * STORE_COUNT

    service = start_service(*arguments)
    service.wait_until(lambda: has_closed_days(SNAPSHOT_DAYS - 1))
    shop.change_day(SNAPSHOT_DAYS - 1)  # These orders are in the snapshot, and are counted already.
    shop.insert_days(SNAPSHOT_DAYS, 1)
    service.wait_until(lambda: has_closed_days(SNAPSHOT_DAYS))
    consumed_count = query_state(state, count_consumed)
    shop.change_day(SNAPSHOT_DAYS)
    shop.insert_days(SNAPSHOT_DAYS + 1, 1)
    service.wait_until(lambda: query_state(state, count_consumed) > consumed_count)
    service.kill()

    shop.change_day(SNAPSHOT_DAYS + 1)
    shop.insert_days(SNAPSHOT_DAYS + 2, 3)
    shop.change_day(SNAPSHOT_DAYS + 3)
    wait_until(lambda: shop.count_published() == shop.record_count, "Debezium")
    run_cli("run", *arguments, "--flush")
    assert query_state(state, lambda reader: reader.count_dead_letters()) == 0
    assert_rows_equal_mine(warehouse, shop, run_cli, tmp_path)


def test_a_group_refuses_a_default_connector(shops, run_cli, name):
    server_url, shop, _ = shops
    arguments = [*shop.source_arguments, "--state", server_url, f"--set=name={name}", "--until-end"]
    result = run_cli("run", *arguments, status=2)
    assert "co-partitioned by store" in result.stderr
    assert "window.closed" not in result.stdout


def test_a_group_joins_topics_that_are_routed_by_store(
    shops, start_service, run_cli, name, tmp_path
):
    server_url, _, shop = shops
    warehouse = Warehouse.create_postgres(server_url)
    arguments = [*shop.source_arguments, "--state", server_url, "--to", warehouse.url]
    arguments += [f"--set=name={name}", "--set=source.kafka.session_timeout_ms=6000"]

    def list_owners():
        partitions = query_state(server_url, lambda reader: reader.list_partitions(), name) or []
        return {(partition.partition, partition.member) for partition in partitions}

    def has_two_owners():
        owners = list_owners()
        return len(owners) == PARTITION_COUNT and len({member for _, member in owners}) == 2

    def has_consumed_all():
        return query_state(server_url, count_consumed, name) == shop.record_count

    first, second = start_service(*arguments), start_service(*arguments)
    first.wait_until(lambda: has_two_owners() and has_consumed_all())
    shop.change_day(SNAPSHOT_DAYS - 1)
    shop.insert_days(SNAPSHOT_DAYS, 1)
    first.wait_until(has_consumed_all)
    second.stop()
    shop.change_day(SNAPSHOT_DAYS)
    shop.insert_days(SNAPSHOT_DAYS + 1, 4)
    first.wait_until(has_consumed_all)
    first.stop()
    run_cli("run", *arguments, "--flush")
    assert_rows_equal_mine(warehouse, shop, run_cli, tmp_path)
