"""Applies events to the tables, each once, in the caller's transaction."""

import re
from collections.abc import Sequence
from hashlib import blake2b
from typing import NamedTuple

import msgspec
from sqlalchemy import Connection, Table, select

from streamminer.model.events import Event
from streamminer.model.sink import Delivery
from streamminer.state.sql import create_insert, upsert_rows
from streamminer_connectors.sinks.sql import tables
from streamminer_connectors.sinks.sql.tables import Row, extract_values

_JSON_ESCAPE = re.compile(rb"(\\u0000)|\\.")
_FINDING_OPENING_COLUMNS = ("found_time", "found_tick", "z")
_ALERT_CLOSING_COLUMNS = ("resolved_time", "resolved_tick", "outcome", "resolution_text")


class _Effect(NamedTuple):
    table: Table
    is_opening: bool


_EFFECTS_BY_KIND = {
    "trend.started": _Effect(tables.findings, True),
    "trend.ended": _Effect(tables.findings, False),
    "onshelf.entered": _Effect(tables.findings, True),
    "onshelf.left": _Effect(tables.findings, False),
    "alert.raised": _Effect(tables.alerts, True),
    "alert.resolved": _Effect(tables.alerts, False),
    "window.closed": _Effect(tables.windows, True),
}


def apply_events(connection: Connection, service_name: str, deliveries: Sequence[Delivery]) -> None:
    """Apply those of `deliveries` that have a table and have not been applied, in order."""
    deliveries_by_id = {d.id: d for d in deliveries if d.kind in _EFFECTS_BY_KIND}
    if not deliveries_by_id:
        return
    # This waits for a concurrent transaction that has inserted the same id, and then skips it.
    statement = create_insert(connection, tables.applied_events).on_conflict_do_nothing()
    new_ids = set(
        connection.scalars(
            statement.returning(tables.applied_events.c.id),
            [{"id": event_id} for event_id in sorted(deliveries_by_id)],
        )
    )
    events_by_table: dict[Table, list[Event]] = {}
    for delivery in deliveries_by_id.values():
        if delivery.id in new_ids:
            table = _EFFECTS_BY_KIND[delivery.kind].table
            events_by_table.setdefault(table, []).append(_decode_event(delivery.body))
    for table, events in events_by_table.items():
        if table is tables.windows:
            rows = [
                {"id": e.id, "service": service_name} | extract_values(table, e.data)
                for e in events
            ]
            upsert_rows(connection, table, rows)
        else:
            _apply_itemset_events(connection, table, service_name, events)


def _decode_event(body: bytes) -> Event:
    """Decode `body` with U+FFFD for each NUL, which PostgreSQL's text cannot hold."""
    if rb"\u0000" in body:
        body = _JSON_ESCAPE.sub(lambda match: rb"\ufffd" if match[1] else match[0], body)
    return Event.decode(body)


def _apply_itemset_events(
    connection: Connection, table: Table, service_name: str, events: Sequence[Event]
) -> None:
    """Insert a row for each opening event, and update the open row for each closing event.

    A subscriber that starts late, or filters by type, lacks some events. A closing event with no
    open row therefore inserts a closed one, and an opening event closes an earlier open row.
    """
    event_rows = [_create_itemset_row(table, service_name, event) for event in events]
    match_keys = {row["match_key"] for row in event_rows}
    query = select(table).where(table.c.match_key.in_(match_keys), table.c.is_open)
    open_rows = {row["match_key"]: dict(row) for row in connection.execute(query).mappings()}
    changed_rows: dict[str, Row] = {}
    item_rows: list[Row] = []
    for event, row in zip(events, event_rows, strict=True):
        if open_row := open_rows.pop(row["match_key"], None):
            closing_values = {} if row["is_open"] else _select_closing_values(table, row)
            changed_rows[open_row["id"]] = open_row | closing_values | {"is_open": False}
        if row["is_open"]:
            open_rows[row["match_key"]] = row
        if row["is_open"] or not open_row:
            changed_rows[row["id"]] = row
            pairs = zip(event.data["items"], event.data["names"], strict=True)
            item_rows += [
                {"id": row["id"], "position": position, "item": item, "name": name}
                for position, (item, name) in enumerate(pairs, 1)
            ]
    upsert_rows(connection, table, list(changed_rows.values()))
    upsert_rows(connection, tables.items, item_rows)


def _create_itemset_row(table: Table, service_name: str, event: Event) -> Row:
    data, is_opening = event.data, _EFFECTS_BY_KIND[event.kind].is_opening
    if table is tables.alerts:
        data = data if is_opening else data | {"resolution": data}
        identity = data["key"]
    else:
        data = data | {"kind": data.get("direction", "onshelf")}
        identity = data["kind"], data["items"]
    match_key = blake2b(
        msgspec.json.encode((service_name, event.subject, identity)), digest_size=16
    )
    row = extract_values(table, data)
    if table is tables.findings and not is_opening:
        row |= {"found_time": None, "found_tick": None}
    return row | {
        "id": event.id,
        "service": service_name,
        "match_key": match_key.hexdigest(),
        "is_open": is_opening,
    }


def _select_closing_values(table: Table, row: Row) -> Row:
    """A finding takes the figures of its closing event. An alert keeps those of its raising."""
    if table is tables.alerts:
        return {name: row[name] for name in _ALERT_CLOSING_COLUMNS}
    return {name: row[name] for name in row.keys() - {"id", *_FINDING_OPENING_COLUMNS}}
