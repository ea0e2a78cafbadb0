"""What the members of a consumer group read and write so that one of them can mine a rollup."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from itertools import batched
from typing import NamedTuple

from sqlalchemy import Connection, bindparam, delete, select

from streamminer.state.backends.base import StateBackend
from streamminer.state.blobs import read_verified_blob
from streamminer.state.schema import alerts, blobs, hash_name, partitions, streams
from streamminer.state.sql import MAX_PARAMETER_COUNT

type BlobKey = tuple[str, str]
"""A stream, and the name of one of its blobs."""


class PartitionProgress(NamedTuple):
    read_until: int | None
    checkpoint_id: int | None
    created_at: float


def read_partition_progress(connection: Connection) -> dict[int, PartitionProgress]:
    query = select(*partitions.c["partition", *PartitionProgress._fields])
    return {row[0]: PartitionProgress(*row[1:]) for row in connection.execute(query)}


def write_read_until(connection: Connection, times: Mapping[int, int]) -> None:
    if times:
        rows = [{"target": partition, "read_until": time} for partition, time in times.items()]
        is_match = partitions.c.partition == bindparam("target")
        connection.execute(partitions.update().where(is_match), rows)


def list_blob_versions(
    connection: Connection, names: Collection[str]
) -> dict[BlobKey, tuple[int, int]]:
    """Return the version and the owner partition of every stream's blobs called `names`."""
    query = select(streams.c.name, blobs.c.name, blobs.c.version, streams.c.owner_partition)
    query = query.join(blobs, blobs.c.stream == streams.c.stream).where(blobs.c.name.in_(names))
    rows = connection.execute(query)
    return {(stream, name): (version, partition) for stream, name, version, partition in rows}


def read_blobs_by_key(
    connection: Connection, backend: StateBackend, keys: Collection[BlobKey]
) -> dict[BlobKey, bytes]:
    """Return those of `keys` that exist, with one query for each distinct blob name."""
    streams_by_name = defaultdict[str, dict[int, str]](dict)
    for stream, name in keys:
        streams_by_name[name][hash_name(stream)] = stream
    return {
        (names_by_key[row.stream], name): read_verified_blob(backend, row)
        for name, names_by_key in streams_by_name.items()
        for stream_keys in batched(names_by_key, MAX_PARAMETER_COUNT, strict=False)
        for row in connection.execute(
            select(blobs).where(blobs.c.name == name, blobs.c.stream.in_(stream_keys))
        )
    }


def delete_open_alerts(
    connection: Connection, changes: Iterable[tuple[str, str, bytes | None]]
) -> None:
    """Delete the open alerts of each stream whose metadata the blob `changes` delete."""
    for stream, name, data in changes:
        if name == "head" and data is None:
            connection.execute(delete(alerts).where(alerts.c.stream == hash_name(stream)))
