"""The rows of a join: order headers and their lines, each in its latest version."""

from collections.abc import Iterable
from typing import NamedTuple


class JoinRow(NamedTuple):
    """A header or a line, or a change to one. A deletion that has just been read has no `data`."""

    is_line: bool
    id: bytes
    """Identifies the row within its table."""
    key: bytes
    """The join key, which identifies the order."""
    data: bytes
    """The columns, as a JSON object whose decimals and times are decoded."""
    is_deleted: bool
    partition: int
    offset: int
    timestamp_us: int


TOMBSTONE_KEY = b"tombstone"
"""The `key` of a deletion that is a record with no value. Other deletions have an empty key."""


def apply_change(previous: JoinRow | None, change: JoinRow) -> JoinRow | None:
    """Return the row after `change`, or None if it has no effect on `previous`.

    A deleted row keeps its columns, which say in which stream and bin its order was counted.
    """
    if not change.is_deleted:
        return change
    if previous is None or previous.is_deleted:
        return None
    # Debezium's PartitionRouting does not route tombstones, so one may overtake earlier changes.
    if change.key == TOMBSTONE_KEY and change.partition != previous.partition:
        return None
    return change._replace(key=previous.key, data=previous.data)


def compact_changes(changes: Iterable[JoinRow]) -> list[JoinRow]:
    """Return the latest version of each row of one table."""
    latest: dict[bytes, JoinRow] = {}
    for change in changes:
        if (row := apply_change(latest.get(change.id), change)) is not None:
            latest[row.id] = row
    return list(latest.values())


class JoinedOrder(NamedTuple):
    """The rows with one join key."""

    key: bytes
    headers: list[JoinRow]
    """The current headers, or else one deleted header. More than one is an error in the input."""
    lines: list[JoinRow]
    """The current lines, by id. They are left out if the header is deleted."""


def join_rows(rows: Iterable[JoinRow]) -> dict[bytes, JoinedOrder]:
    """Group the latest versions `rows` by their join key. The order of `rows` has no effect."""
    orders: dict[bytes, JoinedOrder] = {}
    for row in sorted(rows):  # Headers sort before lines.
        if (order := orders.get(row.key)) is None:
            order = orders[row.key] = JoinedOrder(row.key, [], [])
        headers = order.headers
        is_order_deleted = bool(headers) and headers[0].is_deleted
        if row.is_line:
            if not (row.is_deleted or is_order_deleted):
                order.lines.append(row)
        elif is_order_deleted:
            headers[0] = row
        elif not (row.is_deleted and headers):
            headers.append(row)
    return orders
