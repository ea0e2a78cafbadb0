"""The statements that all repositories share."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from sqlalchemy import Connection, Row, Table, select, update
from sqlalchemy.dialects import postgresql, sqlite

from streamminer.state import schema

MAX_PARAMETER_COUNT = 5_000
"""The number of values in one IN clause, well under the limit of either database."""


def create_insert(connection: Connection, table: Table) -> postgresql.Insert | sqlite.Insert:
    """Return an INSERT into `table` that accepts an ON CONFLICT clause."""
    return (sqlite if connection.dialect.name == "sqlite" else postgresql).insert(table)  # type: ignore[no-any-return]


def upsert_rows(connection: Connection, table: Table, rows: Sequence[Mapping[str, Any]]) -> None:
    """Insert `rows`, or update the given columns of those whose primary key exists."""
    if rows:
        statement = create_insert(connection, table)
        keys = table.primary_key.columns
        updates = {name: statement.excluded[name] for name in rows[0] if name not in keys}
        statement = statement.on_conflict_do_update(index_elements=list(keys), set_=updates)
        connection.execute(statement, rows)


def convert_row(row: Row[Any], names: Sequence[str]) -> dict[str, Any]:
    """Return the columns of `row` whose Python `key` is in `names`."""
    return {name: getattr(row, name) for name in names}


def read_meta(connection: Connection) -> dict[str, bytes]:
    return {row.name: row.value for row in connection.execute(select(schema.meta))}


def write_meta(connection: Connection, values: Mapping[str, bytes]) -> None:
    rows = [{"name": name, "value": values[name]} for name in sorted(values)]
    upsert_rows(connection, schema.meta, rows)


def read_last_event_number(connection: Connection) -> int:
    number: int = connection.execute(select(schema.counters.c.events)).scalar_one()
    return number


def allocate_numbers(
    connection: Connection, counter: Literal["events", "records"], count: int
) -> range:
    """Return the next `count` sequence numbers. Other allocations block until this commit."""
    column = schema.counters.c[counter]
    connection.execute(update(schema.counters).values({column: column + count}))
    last_number = connection.execute(select(column)).scalar_one()
    return range(last_number - count + 1, last_number + 1)


def lock_counters(connection: Connection) -> None:
    """Serialize this transaction with every other that allocates numbers."""
    allocate_numbers(connection, "records", 0)
