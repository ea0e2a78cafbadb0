"""The engine's blobs, stored as opaque bytes, each with a CRC-32."""

import zlib
from collections.abc import Collection, Iterable
from typing import Any

from sqlalchemy import Connection, Row, bindparam, delete, select

from streamminer.state.backends.base import StateBackend
from streamminer.state.schema import blobs, hash_name
from streamminer.state.sql import MAX_PARAMETER_COUNT, upsert_rows

_COLUMNS = blobs.c.stream, blobs.c.name, blobs.c.checksum, blobs.c.data
"""The arguments of `_verify_blob`. Unpacking a row is faster than reading its attributes."""


def write_blobs(
    connection: Connection, changes: Iterable[tuple[str, str, bytes | None]], version: int
) -> None:
    """Store each (stream, name, data) of `changes`, or delete the blob if `data` is None."""
    latest_changes = {(hash_name(stream), name): data for stream, name, data in changes}
    upserts, deletes = [], []
    for (stream_key, name), data in latest_changes.items():
        if data is None:
            deletes.append({"stream_key": stream_key, "blob_name": name})
        else:
            row = {"stream": stream_key, "name": name, "version": version}
            upserts.append(row | {"checksum": zlib.crc32(data), "data": data})
    if deletes:
        statement = delete(blobs).where(
            blobs.c.stream == bindparam("stream_key"), blobs.c.name == bindparam("blob_name")
        )
        connection.execute(statement, deletes)
    upsert_rows(connection, blobs, upserts)


def read_blobs(
    backend: StateBackend, connection: Connection, stream: str, name: str | None = None
) -> dict[str, bytes]:
    """Return the blobs of `stream` by name: all of them, or only the one called `name`."""
    query = select(blobs).where(blobs.c.stream == hash_name(stream))
    if name is not None:
        query = query.where(blobs.c.name == name)
    return {row.name: read_verified_blob(backend, row) for row in connection.execute(query)}


def read_named_blobs(
    backend: StateBackend, connection: Connection, streams: Iterable[str], names: Collection[str]
) -> dict[str, dict[str, bytes]]:
    """Return the blobs called `names` of each of `streams` that has any, in the same order."""
    streams_by_key = {hash_name(stream): stream for stream in streams}
    found: dict[str, dict[str, bytes]] = {stream: {} for stream in streams_by_key.values()}
    query = select(*_COLUMNS).where(blobs.c.name.in_(names))
    if len(found) <= MAX_PARAMETER_COUNT - len(names):  # For more, one scan is faster.
        query = query.where(blobs.c.stream.in_(streams_by_key))
    for key, name, checksum, data in connection.execute(query).all():
        if key in streams_by_key:
            found[streams_by_key[key]][name] = _verify_blob(backend, key, name, checksum, data)
    return {stream: stream_blobs for stream, stream_blobs in found.items() if stream_blobs}


def verify_blobs(backend: StateBackend, connection: Connection) -> None:
    for rows in connection.execute(select(*_COLUMNS).execution_options(yield_per=100)).partitions():
        for row in rows:
            _verify_blob(backend, *row)


def read_verified_blob(backend: StateBackend, row: Row[Any]) -> bytes:
    """Return `row.data`. Raise `StateError` unless it is bytes whose CRC-32 is `row.checksum`."""
    return _verify_blob(backend, row.stream, row.name, row.checksum, row.data)


def _verify_blob(backend: StateBackend, key: int, name: str, checksum: int, data: object) -> bytes:
    if not isinstance(data, bytes) or zlib.crc32(data) != checksum:
        raise backend.create_corruption_error(
            f"blob {name!r} of stream key {key} fails its checksum {checksum}"
        )
    return data
