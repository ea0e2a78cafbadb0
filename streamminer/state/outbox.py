"""The outboxes of committed events, and each subscriber's cursors.

In a group each partition has an outbox, which moves with its lease. A standalone run uses outbox 0.
Events are numbered across all outboxes, in commit order.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from sqlalchemy import (
    Column,
    ColumnElement,
    Connection,
    Row,
    Table,
    and_,
    delete,
    exists,
    func,
    insert,
    or_,
    select,
)

from streamminer.model.events import Event
from streamminer.model.sink import Delivery
from streamminer.state.schema import (
    alert_decisions,
    alerts,
    cursors,
    events,
    hash_name,
    rejected_events,
)
from streamminer.state.sql import allocate_numbers, convert_row, read_last_event_number, upsert_rows

PAGE_SIZE = 500


class EventGroup(NamedTuple):
    """The events of one bin close of one stream, for the outbox of `partition`."""

    partition: int
    events: Sequence[Event]
    backfill: bool = False


class SubscriberKey(NamedTuple):
    """A subscriber's identity in the state, and the event types that it receives."""

    key: str
    label: str
    scheme: str
    kinds: Sequence[str]


class OutboxPage(NamedTuple):
    """A subscriber's next events, grouped by bin close."""

    groups: list[list[Delivery]]
    end_number: int
    """Each of the subscriber's events up to this number is in this page or an earlier one."""
    is_last: bool
    advances_cursor: bool


def append_events(connection: Connection, groups: Sequence[EventGroup]) -> None:
    """Number and store the events of `groups`, and update the table of open alerts."""
    if not groups:
        return
    numbers = allocate_numbers(connection, "events", sum(len(group.events) for group in groups))
    rows: list[dict[str, Any]] = []
    alert_rows: dict[tuple[int, str], dict[str, Any] | None] = {}
    for outbox, group_events, backfill in groups:
        stream_key = hash_name(group_events[0].subject)
        group_end_number = numbers[len(rows) + len(group_events) - 1]
        for event in group_events:
            row = {
                "number": numbers[len(rows)],
                "outbox": outbox,
                "stream": stream_key,
                "kind": event.kind,
                "backfill": backfill,
                "id": event.id,
                "subject": event.subject,
                "body": event.encode(),
            }
            rows.append(row | {"group_end_number": group_end_number})
            if event.kind.startswith("alert."):
                is_raised = event.kind == "alert.raised"
                alert_rows[stream_key, event.data["key"]] = row if is_raised else None
    connection.execute(insert(events), rows)
    open_rows = [row | {"key": key} for (_, key), row in alert_rows.items() if row]
    upsert_rows(connection, alerts, open_rows)
    for (stream_key, key), open_row in alert_rows.items():
        if open_row is None:
            is_match = (alerts.c.stream == stream_key) & (alerts.c.key == key)
            connection.execute(delete(alerts).where(is_match))


def register_subscribers(
    connection: Connection, outbox: int, subscribers: Sequence[SubscriberKey]
) -> list[str]:
    """Give each of `subscribers` a cursor. Return the labels of removed ones with a backlog.

    A new subscriber starts at the next event, unless it replaces one with the same scheme. A
    corrected address or a new password thus inherits what could not be delivered.
    """
    is_in_outbox = cursors.c.outbox == outbox
    stored_rows = connection.execute(select(cursors).where(is_in_outbox))
    removed = {row.subscriber: row for row in stored_rows}
    existing = {subscriber.key: removed.pop(subscriber.key, None) for subscriber in subscribers}
    rejected, decisions = rejected_events.c, alert_decisions.c
    skipped_events = (
        select(rejected.subscriber)
        .where(rejected.outbox == outbox)
        .union(select(decisions.subscriber).where(decisions.outbox == outbox, decisions.is_pending))
    )
    keys_with_skipped_events = set(connection.scalars(skipped_events))
    orphans = [
        row
        for key, row in removed.items()
        if key in keys_with_skipped_events or count_pending_events(connection, [row])
    ]
    orphan_labels = {row.label for row in orphans}
    rows = []
    for subscriber in sorted(subscribers, key=lambda s: s.label not in orphan_labels):
        previous = existing[subscriber.key]
        if previous is None and (similar := [r for r in orphans if r.scheme == subscriber.scheme]):
            previous = max(similar, key=lambda row: row.label == subscriber.label)
            orphans.remove(previous)
            _transfer_rows(connection, outbox, previous.subscriber, subscriber.key)
        number = read_last_event_number(connection) if previous is None else previous.number
        rows.append(
            {
                "subscriber": subscriber.key,
                "outbox": outbox,
                "number": number,
                "label": subscriber.label,
                "scheme": subscriber.scheme,
                "kinds": " ".join(subscriber.kinds),
                "is_disabled": False,
                "error": None,
                "failing_since": None,
                "delivered_at": None if previous is None else previous.delivered_at,
            }
        )
    disabled = {"is_disabled": True, "error": "no longer in the settings"}
    rows += [convert_row(row, cursors.c.keys()) | disabled for row in orphans]
    connection.execute(delete(cursors).where(is_in_outbox))
    upsert_rows(connection, cursors, rows)
    return [row.label for row in orphans]


def count_pending_events(connection: Connection, cursor_rows: Sequence[Row[Any]]) -> int:
    """Return the number of events of a subscriber's types that lie after its `cursor_rows`."""
    is_pending = _match_after_cursors({row.outbox: row.number for row in cursor_rows})
    is_subscribed = events.c.kind.in_(cursor_rows[0].kinds.split())
    return connection.execute(select(func.count()).where(is_pending, is_subscribed)).scalar_one()


def read_page(
    connection: Connection,
    state_id: str,
    subscriber: SubscriberKey,
    outboxes: Collection[int],
    keep_groups_whole: bool,
) -> OutboxPage:
    """Return the next events of `subscriber` in `outboxes`."""
    cursor_rows = connection.execute(select(cursors).where(cursors.c.subscriber == subscriber.key))
    all_cursors = {row.outbox: row.number for row in cursor_rows}
    owned_cursors = {outbox: n for outbox, n in all_cursors.items() if outbox in outboxes}
    end_number = last_number = read_last_event_number(connection)
    if not owned_cursors or min(owned_cursors.values()) >= last_number:
        return OutboxPage([], last_number, True, False)
    is_subscribed = events.c.kind.in_(subscriber.kinds)
    query = select(*get_delivery_columns(events), events.c.stream, events.c.group_end_number)
    query = query.where(_match_after_cursors(owned_cursors), is_subscribed)
    query = query.order_by(events.c.number)
    rows = connection.execute(query.limit(PAGE_SIZE)).all()
    if len(rows) == PAGE_SIZE:
        end_number = rows[-1].group_end_number if keep_groups_whole else rows[-1].number
        if keep_groups_whole:
            rows = connection.execute(query.where(events.c.number <= end_number)).all()
    other_cursors = {outbox: n for outbox, n in all_cursors.items() if outbox not in outboxes}
    if rows and other_cursors:
        # A transferred stream has earlier events in another outbox, which must be delivered first.
        earlier_events = select(events.c.stream, func.min(events.c.number)).where(
            _match_after_cursors(other_cursors),
            is_subscribed,
            events.c.stream.in_({row.stream for row in rows}),
            events.c.number < end_number,
        )
        first_pending = dict(connection.execute(earlier_events.group_by(events.c.stream)).all())
        blocked = [r.number for r in rows if first_pending.get(r.stream, last_number) < r.number]
        end_number = min(blocked, default=end_number + 1) - 1
    groups = defaultdict[int, list[Delivery]](list)
    for row in rows:
        if (delivery := decode_delivery(state_id, row)).number <= end_number:
            groups[row[-1]].append(delivery)
    advances_cursor = end_number > min(owned_cursors.values())
    return OutboxPage(list(groups.values()), end_number, end_number == last_number, advances_cursor)


def read_resends(
    connection: Connection, state_id: str, subscriber_key: str, outboxes: Collection[int]
) -> list[Delivery]:
    """Return the subscriber's next rejected events that are marked to be sent again."""
    columns = rejected_events.c
    query = select(*get_delivery_columns(rejected_events)).where(
        columns.is_resend_pending,
        columns.subscriber == subscriber_key,
        columns.outbox.in_(outboxes),
    )
    rows = connection.execute(query.order_by(columns.number).limit(PAGE_SIZE))
    return [decode_delivery(state_id, row) for row in rows]


def update_cursors(
    connection: Connection, subscriber_key: str, outboxes: Collection[int], **values: object
) -> None:
    """Set `values` on a subscriber's cursors in `outboxes`. A cursor never moves backwards."""
    statement = cursors.update().where(
        cursors.c.subscriber == subscriber_key, cursors.c.outbox.in_(outboxes)
    )
    if "number" in values:
        statement = statement.where(cursors.c.number < values["number"])
    connection.execute(statement.values(values))


def prune_events(connection: Connection, history_size: int) -> None:
    """Delete the delivered events that are not among the newest `history_size`."""
    number = events.c.number
    last_expired = read_last_event_number(connection) - history_size
    is_undelivered = exists().where(
        cursors.c.outbox == events.c.outbox, cursors.c.number < number, ~cursors.c.is_disabled
    )
    undelivered = select(number).where(number <= last_expired, is_undelivered)
    first_undelivered = connection.scalar(undelivered.order_by(number).limit(1))
    last_deleted = last_expired if first_undelivered is None else first_undelivered - 1
    connection.execute(delete(events).where(number <= last_deleted))


def get_delivery_columns(table: Table) -> list[Column[Any]]:
    """Return the columns of `table` that `decode_delivery` expects at the start of a row."""
    return [table.c["subject" if name == "stream" else name] for name in Delivery._fields]


def decode_delivery(state_id: str, row: Sequence[Any]) -> Delivery:
    """Read `row` by index, because access by name is slow."""
    return Delivery(f"{state_id}-{row[0]}", *row[1 : len(Delivery._fields)])


def _transfer_rows(connection: Connection, outbox: int, old_key: str, new_key: str) -> None:
    """Give a subscriber's rejected events and alert decisions in `outbox` to its replacement."""
    decisions = alert_decisions.c
    is_stale = (decisions.subscriber == new_key) & (decisions.outbox == outbox)
    connection.execute(delete(alert_decisions).where(is_stale))
    for table in (rejected_events, alert_decisions):
        is_match = (table.c.subscriber == old_key) & (table.c.outbox == outbox)
        connection.execute(table.update().where(is_match).values(subscriber=new_key))


def _match_after_cursors(cursor_numbers: Mapping[int, int]) -> ColumnElement[bool]:
    outboxes_by_number = defaultdict[int, list[int]](list)
    for outbox, number in cursor_numbers.items():
        outboxes_by_number[number].append(outbox)
    conditions = [
        and_(events.c.outbox.in_(outboxes), events.c.number > number)
        for number, outboxes in outboxes_by_number.items()
    ]
    return and_(events.c.number > min(outboxes_by_number), or_(*conditions))
