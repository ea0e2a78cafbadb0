"""The state of a join: the latest version of each row, and the progress of each order.

The rows are never all in memory. They are written with the checkpoint that has their offsets, and
read back one page of orders at a time.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from sqlalchemy import (
    ColumnElement,
    Connection,
    Insert,
    Select,
    bindparam,
    case,
    delete,
    exists,
    false,
    func,
    literal_column,
    select,
    true,
)

from streamminer.model.join_rows import JoinRow, apply_change
from streamminer.model.topics import get_partition_number
from streamminer.state.bulk_sql import execute_for_rows, insert_rows, select_by_values
from streamminer.state.schema import join_orders, join_rows
from streamminer.state.sql import create_insert

UNKNOWN_TIME = -(1 << 62)
"""The sort time of an order whose header has not been decoded since it changed."""
NO_TIME = UNKNOWN_TIME + 1
"""The sort time of an order that has no header, or a header with no valid time."""
_orders, _rows = join_orders.c, join_rows.c
_ROW_COLUMNS = [_rows[name] for name in JoinRow._fields]


class PendingOrder(NamedTuple):
    """An order with changes that the engine has not received."""

    key: bytes
    partition: int
    version: int
    time: int
    stream: int | None
    """`hash_name` of the stream that its header had at its last release."""
    is_counted: bool
    """Whether the engine may have a basket for it."""


class OrderExpiry(NamedTuple):
    """Deletes an order with its rows, unless it has changed since `version`."""

    key: bytes
    version: int
    partitions: frozenset[int]
    """The ids of the partitions that must all be owned."""


@dataclass
class JoinChanges:
    """The join's part of a checkpoint."""

    rows: list[JoinRow] = field(default_factory=list)
    """In the order read."""
    sort_times: list[PendingOrder] = field(default_factory=list)
    releases: list[PendingOrder] = field(default_factory=list)
    """Orders of which the engine has received `version`."""
    expiries: list[OrderExpiry] = field(default_factory=list)
    retention_starts: dict[int, int] = field(default_factory=dict)
    """By `hash_name` of a stream, the time before which its released orders are deleted."""

    def exclude_partitions(self, lost: Collection[int]) -> JoinChanges:
        return JoinChanges(
            [row for row in self.rows if row.partition not in lost],
            [order for order in self.sort_times if order.partition not in lost],
            [order for order in self.releases if order.partition not in lost],
            [expiry for expiry in self.expiries if expiry.partitions.isdisjoint(lost)],
        )


def write_join_changes(connection: Connection, changes: JoinChanges, now_us: int) -> None:
    is_same_version = (_orders.key == bindparam("order_key")) & (
        _orders.version == bindparam("order_version")
    )
    execute_for_rows(
        connection,
        join_orders.update().where(is_same_version),
        ("order_key", "order_version", "time"),
        [(order.key, order.version, order.time) for order in changes.sort_times],
    )
    if changes.releases:
        _write_releases(connection, changes.releases, now_us)
    for expiry in changes.expiries:
        parameters = {"order_key": expiry.key, "order_version": expiry.version}
        if connection.execute(delete(join_orders).where(is_same_version), parameters).rowcount:
            connection.execute(delete(join_rows).where(_rows.key == expiry.key))
    for stream, start in changes.retention_starts.items():
        is_expired = (_orders.stream == stream) & (_orders.time < start)
        is_expired &= _orders.changed_at.is_(None)
        expired_keys = select(_orders.key).where(is_expired)
        connection.execute(delete(join_rows).where(_rows.key.in_(expired_keys)))
        connection.execute(delete(join_orders).where(is_expired))
    if changes.rows:
        _write_rows(connection, changes.rows, now_us)


def _write_releases(connection: Connection, orders: Sequence[PendingOrder], now_us: int) -> None:
    """An order stays pending if another member has changed it since it was read."""
    is_changed = _orders.version != bindparam("order_version")
    has_no_stream = bindparam("order_stream", type_=_orders.stream.type).is_(None)
    statement = join_orders.update().where(_orders.key == bindparam("order_key"))
    statement = statement.values(
        stream=bindparam("order_stream"),
        changed_at=case((is_changed, _orders.changed_at)),
        waiting_since=case((has_no_stream, func.coalesce(_orders.waiting_since, _inline(now_us)))),
    )
    execute_for_rows(
        connection,
        statement,
        ("order_key", "order_version", "order_stream", "time", "is_counted"),
        [(o.key, o.version, o.stream, o.time, o.is_counted) for o in orders],
    )


def _write_rows(connection: Connection, changes: Sequence[JoinRow], now_us: int) -> None:
    """Apply `changes`, and mark each order that they affect as pending."""
    stored = read_rows_by_id(connection, changes)
    latest: dict[tuple[bool, bytes], JoinRow] = {}
    first_changes: dict[bytes, JoinRow] = {}
    header_partitions: dict[bytes, int] = {}
    for change in changes:
        row_id = change[:2]
        previous = latest.get(row_id) or stored.get(row_id)
        if (row := apply_change(previous, change)) is None:
            continue
        latest[row_id] = row
        first_changes.setdefault(row.key, row)
        if previous:
            first_changes.setdefault(previous.key, row)
        if not row.is_line:
            header_partitions[row.key] = row.partition
    insert = create_insert(connection, join_rows)
    updates = {name: insert.excluded[name] for name in JoinRow._fields[2:]}
    upsert = insert.on_conflict_do_update(index_elements=[_rows.id, _rows.is_line], set_=updates)
    insert_rows(connection, upsert, JoinRow._fields, sorted(latest.values()))

    orders: dict[bool, list[tuple[bytes, int, int]]] = {False: [], True: []}
    for key, row in sorted(first_changes.items()):
        partition = get_partition_number(header_partitions.get(key, row.partition))
        orders[key in header_partitions].append((key, partition, min(row.timestamp_us, now_us)))
    for has_new_header, values in orders.items():
        statement = _create_pending_upsert(connection, has_new_header, now_us)
        insert_rows(connection, statement, ("key", "partition", "changed_at"), values)


def _create_pending_upsert(connection: Connection, has_new_header: bool, now_us: int) -> Insert:
    insert = create_insert(connection, join_orders).values(
        version=_inline(0),
        time=_inline(UNKNOWN_TIME),
        is_counted=false(),
        waiting_since=_inline(now_us),
    )
    updates: dict[str, ColumnElement[Any]] = {
        "version": _orders.version + _inline(1),
        "changed_at": func.coalesce(_orders.changed_at, insert.excluded.changed_at),
    }
    if has_new_header:
        updates |= {"partition": insert.excluded.partition, "time": insert.excluded.time}
    return insert.on_conflict_do_update(index_elements=[_orders.key], set_=updates)


def _inline(value: int) -> ColumnElement[int]:
    return literal_column(f"{value:d}")


def read_rows_by_id(
    connection: Connection, rows: Iterable[JoinRow]
) -> dict[tuple[bool, bytes], JoinRow]:
    """Return the stored version of each of `rows` that has one, by (`is_line`, `id`)."""
    ids: dict[bool, set[bytes]] = {False: set(), True: set()}
    for row in rows:
        ids[row.is_line].add(row.id)
    return {
        (is_line, row.id): row
        for is_line, side_ids in ids.items()
        for row in _read_rows(connection, _rows.id, side_ids, _rows.is_line == is_line)
    }


def read_order_rows(
    connection: Connection, keys: Iterable[bytes], headers_only: bool = False
) -> list[JoinRow]:
    """Return the rows of the orders `keys`, including the deleted ones."""
    return _read_rows(connection, _rows.key, keys, ~_rows.is_line if headers_only else true())


def _read_rows(
    connection: Connection,
    column: ColumnElement[bytes],
    values: Iterable[bytes],
    condition: ColumnElement[bool],
) -> list[JoinRow]:
    rows = select_by_values(
        connection, select(*_ROW_COLUMNS).where(condition), column, sorted(values)
    )
    return [
        JoinRow(bool(is_line), row_id, key, data, bool(is_deleted), partition, offset, timestamp_us)
        for is_line, row_id, key, data, is_deleted, partition, offset, timestamp_us in rows
    ]


def has_rows(connection: Connection, is_line: bool) -> bool:
    return bool(connection.scalar(select(exists().where(_rows.is_line == is_line))))


def list_pending_orders(
    connection: Connection,
    partitions: Collection[int] | None,
    changed_until: int,
    limit: int,
    complete_only: bool = False,
) -> list[PendingOrder]:
    """Return the first pending orders by sort time.

    Parameters
    ----------
    partitions
        The partitions of the headers, or None for all.
    changed_until
        Orders whose first pending change is later than this wall time are left out.
    complete_only
        Whether to leave out the orders that lack a header or lines.
    """
    query = _select_orders(partitions).where(_orders.changed_at.is_not(None))
    # The addition keeps the planner on the index that has the sort order.
    query = query.where(_orders.changed_at + 0 <= changed_until)
    if complete_only:
        is_current = (_rows.key == _orders.key) & ~_rows.is_deleted
        query = query.where(exists().where(is_current, _rows.is_line))
        query = query.where(exists().where(is_current, ~_rows.is_line))
    rows = connection.execute(query.order_by(_orders.time, _orders.key).limit(limit))
    return list(map(PendingOrder._make, rows.all()))


def list_waiting_orders(
    connection: Connection,
    partitions: Collection[int] | None,
    waiting_until: int,
    limit: int,
    has_header: bool,
) -> list[PendingOrder]:
    """Return orders that have had no valid header since the wall time `waiting_until` or before."""
    is_joined = exists().where(_rows.key == _orders.key, ~_rows.is_line)
    query = _select_orders(partitions).where(
        _orders.waiting_since <= waiting_until, is_joined if has_header else ~is_joined
    )
    return list(map(PendingOrder._make, connection.execute(query.limit(limit)).all()))


def _select_orders(partitions: Collection[int] | None) -> Select[Any]:
    query = select(*(_orders[name] for name in PendingOrder._fields))
    return query if partitions is None else query.where(_orders.partition.in_(partitions))
