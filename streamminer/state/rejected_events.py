"""Events that a subscriber rejected permanently, kept until they are sent again or discarded."""

import time
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, delete, func, select, true

from streamminer.model.sink import Delivery
from streamminer.state.schema import cursors, rejected_events
from streamminer.state.sql import upsert_rows

_columns = rejected_events.c


class RejectedEvent(NamedTuple):
    number: int
    subscriber: str
    """The subscriber's name, or its URL without secrets."""
    kind: str
    stream: str
    cause: str
    rejected_at: float
    is_resend_pending: bool
    body: bytes


def add_event(connection: Connection, subscriber_key: str, delivery: Delivery, cause: str) -> None:
    """Store `delivery`, or update it if it was sent again and rejected again."""
    row: dict[str, Any] = delivery._asdict()
    row["subject"] = row.pop("stream")
    row["outbox"] = delivery.outbox_index
    row |= {"subscriber": subscriber_key, "cause": cause, "rejected_at": time.time()}
    upsert_rows(connection, rejected_events, [row | {"is_resend_pending": False}])


def remove_event(connection: Connection, subscriber_key: str, number: int) -> None:
    is_match = (_columns.subscriber == subscriber_key) & (_columns.number == number)
    connection.execute(delete(rejected_events).where(is_match))


def count_by_subscriber(connection: Connection) -> dict[str, int]:
    query = select(_columns.subscriber, func.count()).group_by(_columns.subscriber)
    return dict(connection.execute(query).all())


def iterate_events(
    connection: Connection, numbers: Collection[int] = (), limit: int | None = None
) -> Iterator[RejectedEvent]:
    """Yield the events with `numbers`, or all, newest first."""
    labels = dict(connection.execute(select(cursors.c.subscriber, cursors.c.label)).all())
    names = ["subject" if name == "stream" else name for name in RejectedEvent._fields]
    query = select(*(_columns[name] for name in names)).where(_match_numbers(numbers))
    query = query.order_by(_columns.number.desc()).limit(limit)
    for event in map(
        RejectedEvent._make, connection.execute(query.execution_options(yield_per=500))
    ):
        yield event._replace(subscriber=labels.get(event.subscriber, event.subscriber))


def request_resend(connection: Connection, numbers: Collection[int]) -> int:
    """Mark the events with `numbers`, or all, to be sent again. Return their count."""
    statement = (
        rejected_events.update().where(_match_numbers(numbers)).values(is_resend_pending=True)
    )
    return connection.execute(statement).rowcount


def discard_events(connection: Connection, numbers: Collection[int]) -> int:
    """Delete the events with `numbers`, or all. Return their count."""
    return connection.execute(delete(rejected_events).where(_match_numbers(numbers))).rowcount


def _match_numbers(numbers: Collection[int]) -> ColumnElement[bool]:
    return _columns.number.in_(numbers) if numbers else true()
