"""Copies a state, moves it, or detaches it from its topic."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from sqlalchemy import Column, Connection, Table, delete, insert, inspect, select

from streamminer.model.errors import SettingsError, StateError
from streamminer.state import migrations, schema
from streamminer.state.backends.base import StateBackend
from streamminer.state.backends.sqlite import SqliteBackend
from streamminer.state.blobs import read_verified_blob
from streamminer.state.compatibility import open_for_update, require_state
from streamminer.state.sql import convert_row, write_meta
from streamminer.state.topics import delete_topics

_COPY_BATCH_SIZE = 200
"""Rows copied at a time. One row may hold megabytes."""


def copy_state(source: StateBackend, target: StateBackend, is_snapshot: bool = False) -> None:
    """Copy one snapshot of `source`, beside a running service, in the current format.

    The copy is atomic. Unless `is_snapshot`, it lists no member and is not marked as moved.
    """
    require_state(source)

    def copy_rows(writer: Connection) -> None:
        with source.begin_read() as reader:
            for table, columns in _list_stored_columns(reader):
                query = select(*columns).execution_options(yield_per=_COPY_BATCH_SIZE)
                names = [column.key for column in columns]
                for rows in reader.execute(query).partitions():
                    for row in rows if table is schema.blobs else ():
                        read_verified_blob(source, row)
                    writer.execute(insert(table), [convert_row(row, names) for row in rows])
        migrations.migrate_state(source, writer)
        if not is_snapshot:
            writer.execute(delete(schema.members))
            writer.execute(delete(schema.meta).where(schema.meta.c.name == schema.MOVED_TO_KEY))

    exists_error = SettingsError(f"There is a state in {target.label} already. It is unchanged.")
    if target.has_state():
        raise exists_error
    target.acquire_lock()
    if not target.create_state(copy_rows):
        raise exists_error


@contextmanager
def open_for_reading(backend: StateBackend) -> Iterator[StateBackend]:
    """Yield `backend`, or a migrated temporary copy if it has an earlier format.

    A read-only command therefore never changes a state that an earlier release still uses.
    """
    if require_state(backend):
        yield backend
        return
    with (
        TemporaryDirectory() as directory,
        closing(SqliteBackend(Path(directory), backend.label)) as snapshot,
    ):
        copy_state(backend, snapshot, is_snapshot=True)
        yield snapshot


def move_state(source: StateBackend, target: StateBackend) -> None:
    """Copy a stopped state and mark `source` as moved, so that only one of them sends events."""
    require_state(source)
    source.acquire_lock()
    copy_state(source, target)
    with source.begin_write() as connection:
        write_meta(connection, {schema.MOVED_TO_KEY: target.label.encode()})


def forget_topic(backend: StateBackend) -> None:
    """Keep the sales, and delete the offsets and the inferred message schema."""
    open_for_update(backend)
    backend.acquire_lock()
    with backend.begin_write() as connection:
        if connection.execute(select(schema.deferred_records).limit(1)).first():
            raise StateError(
                "Some records of the current topic are deferred until their stream is transferred. "
                "Process them first: streamminer run --until-end --set service.group=false"
            )
        delete_topics(connection)


def _list_stored_columns(connection: Connection) -> Iterator[tuple[Table, list[Column[Any]]]]:
    """Yield the tables and columns that exist, since an earlier format lacks some."""
    inspector = inspect(connection)
    for table in schema.metadata.sorted_tables:
        schema_name = connection.schema_for_object(table)
        if inspector.has_table(table.name, schema_name):
            names = {column["name"] for column in inspector.get_columns(table.name, schema_name)}
            yield table, [column for column in table.columns if column.name in names]
