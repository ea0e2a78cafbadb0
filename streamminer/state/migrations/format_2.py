"""The steps from format 1 to format 2."""

import logging
from collections import defaultdict

import msgspec
from sqlalchemy import Connection, func, inspect, select, update
from sqlalchemy.schema import DDL, CreateColumn

from streamminer.model.batch import DEFAULT_STREAM
from streamminer.model.stream_names import ALIASES_META_KEY, normalise_text
from streamminer.state.schema import (
    FILE_MAPPING_KEY,
    MESSAGE_SCHEMA_KEY,
    blobs,
    hash_name,
    metadata,
    streams,
)
from streamminer.state.sql import read_meta, write_meta

log = logging.getLogger("streamminer")


def add_tables(connection: Connection) -> None:
    """Create each table and column of `schema.metadata` that the state lacks."""
    metadata.create_all(connection)
    for table in metadata.sorted_tables:
        schema_name = connection.schema_for_object(table)
        stored = {
            column["name"] for column in inspect(connection).get_columns(table.name, schema_name)
        }
        for column in table.columns:
            if column.name not in stored:
                definition = CreateColumn(column).compile(dialect=connection.dialect)
                statement = DDL(f"ALTER TABLE %(fullname)s ADD COLUMN {definition}")  # type: ignore[no-untyped-call]
                connection.execute(statement.against(table))


def keep_single_stream(connection: Connection) -> None:
    """Turn off `stream` in a stored message schema under which no message has named a store."""
    message_schema = msgspec.json.decode(read_meta(connection).get(MESSAGE_SCHEMA_KEY, b"null"))
    if not message_schema or message_schema.get("fields", {}).get("stream"):
        return
    # The documented basket message has always had the key "stream", so its reading is unchanged.
    is_documented_message = message_schema.get("pinned", {}).get("item") == "lines.item"
    stream_names = set(connection.scalars(select(streams.c.name)))
    if stream_names == {DEFAULT_STREAM} and not is_documented_message:
        message_schema["fields"] = message_schema.get("fields", {}) | {"stream": False}
        write_meta(connection, {MESSAGE_SCHEMA_KEY: msgspec.json.encode(message_schema)})


def alias_streams(connection: Connection) -> None:
    """Map each canonical name to the stored stream that it spells.

    No stream is renamed, since event ids, alert keys and Alertmanager labels contain the name. Of
    several streams with one canonical name, the largest gets all new sales. The others keep their
    bins, findings and alerts.
    """

    def measure_stored_bytes(name: str) -> int:
        query = select(func.sum(func.length(blobs.c.data))).where(blobs.c.stream == hash_name(name))
        return int(connection.scalar(query) or 0)

    spellings = defaultdict[str, list[str]](list)
    for name in sorted(connection.scalars(select(streams.c.name))):
        spellings[normalise_text(name)].append(name)
    aliases = {}
    for canonical_name, names in spellings.items():
        target = max(names, key=measure_stored_bytes) if len(names) > 1 else names[0]
        if target != canonical_name:
            aliases[canonical_name] = target
        for name in set(names) - {target}:
            log.warning(
                f"The streams {name!a} and {target!a} are one store. New sales go to the second; "
                "the first keeps its history."
            )
    if aliases:
        write_meta(connection, {ALIASES_META_KEY: msgspec.json.encode(aliases)})


def keep_files_in_one_stream(connection: Connection) -> None:
    """Turn `stream` off in a stored mapping of files that had no store column.

    More column names now mean a store, and a file that is read again must not count twice.
    """
    mapping = msgspec.json.decode(read_meta(connection).get(FILE_MAPPING_KEY, b"{}"))
    if mapping and "stream" not in mapping:
        write_meta(connection, {FILE_MAPPING_KEY: msgspec.json.encode(mapping | {"stream": False})})


def remove_inner_checksums(connection: Connection) -> None:
    """Remove the CRC-32 that starts each blob of format 1, and make it the row's checksum.

    It covers exactly the remaining bytes, so a corrupt blob still fails verification.
    """
    for stream_key, name in connection.execute(select(blobs.c.stream, blobs.c.name)).all():
        is_blob = (blobs.c.stream == stream_key) & (blobs.c.name == name)
        data = connection.execute(select(blobs.c.data).where(is_blob)).scalar_one()
        values = {"checksum": int.from_bytes(data[:4]), "data": data[4:]}
        connection.execute(update(blobs).where(is_blob).values(values))


STEPS = (
    add_tables,
    remove_inner_checksums,
    keep_single_stream,
    alias_streams,
    keep_files_in_one_stream,
)
