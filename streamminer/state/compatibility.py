"""Opens a state: locks it, checks it against the settings, and migrates it."""

import logging
import secrets
from collections.abc import Mapping
from typing import Any

import msgspec
from sqlalchemy import Connection, insert, select

from streamminer.model.errors import SettingsError, StateError
from streamminer.model.settings import Settings
from streamminer.model.settings.input import FieldSettings
from streamminer.state import migrations, schema
from streamminer.state.backends.base import StateBackend
from streamminer.state.blobs import verify_blobs
from streamminer.state.sql import read_meta, write_meta
from streamminer.state.topics import TopicRequest, describe_conflict, store_request

log = logging.getLogger("streamminer")

_STORED_SECTIONS = ("name", "time", "trend", "onshelf", "findings", "limits", "alerts", "rollups")
"""The settings that readers of the state need. None of them can hold a secret."""


def open_for_run(
    backend: StateBackend,
    settings: Settings,
    immutable_settings: Mapping[str, Any],
    topics: TopicRequest | None = None,
    is_shared: bool = False,
) -> None:
    """Lock the state, and create or migrate it. A corrupt or newer state is left unchanged.

    Parameters
    ----------
    immutable_settings
        The settings that stored bins depend on, by dotted key.
    topics
        The topics whose offsets the run stores, or None for files.
    is_shared
        Whether the run is a member of a consumer group.
    """
    encoded_settings = msgspec.json.encode({"name": settings.name, **immutable_settings})
    backend.acquire_lock(is_shared)
    if not backend.create_state(_initialize_state):
        with backend.begin_inspection() as connection:
            is_current = migrations.read_format(backend, connection) == migrations.FORMAT
            if is_current:
                _check_integrity(backend, connection, verify_all_blobs=not is_shared)
                _check_settings(backend, connection, msgspec.json.decode(encoded_settings), topics)
        if not is_current:
            _lock_and_migrate(backend)
            open_for_run(backend, settings, immutable_settings, topics, is_shared)
            return
    with backend.begin_write() as connection:
        inferred_fields = _get_inferred_fields(read_meta(connection))
        values = {
            schema.IMMUTABLE_SETTINGS_KEY: encoded_settings,
            schema.SETTINGS_KEY: encode_stored_settings(settings),
            schema.INFERRED_FIELDS_KEY: msgspec.json.encode(inferred_fields),
        }
        if topics:
            store_request(connection, topics)
        write_meta(connection, values)


def encode_stored_settings(settings: Settings) -> bytes:
    """Return the value of the meta row `SETTINGS_KEY`."""
    return msgspec.json.encode({name: getattr(settings, name) for name in _STORED_SECTIONS})


def require_state(backend: StateBackend) -> bool:
    """Raise unless a readable state exists. Return whether it has the current format."""
    if not backend.has_state():
        raise SettingsError(
            f"There is no state in {backend.label}. Give the --state, or the settings file, "
            "that `streamminer run` was given."
        )
    with backend.begin_read() as connection:
        return migrations.read_format(backend, connection) == migrations.FORMAT


def open_for_update(backend: StateBackend) -> None:
    """Prepare an existing state for a command that writes to it, migrating it if necessary."""
    if not require_state(backend):
        _lock_and_migrate(backend)


def _lock_and_migrate(backend: StateBackend) -> None:
    backend.acquire_lock()  # No process of an earlier release may be running.
    with backend.begin_write() as connection:
        verify_blobs(backend, connection)
        migrations.migrate_state(backend, connection)
    log.info(f"Migrated the state in {backend.label} to format {migrations.FORMAT}")


def _initialize_state(connection: Connection) -> None:
    write_meta(connection, {schema.FORMAT_KEY: b"%d" % migrations.FORMAT})
    write_meta(connection, {schema.STATE_ID_KEY: secrets.token_hex(8).encode()})
    connection.execute(insert(schema.counters).values(events=0, records=0))


def _check_integrity(backend: StateBackend, connection: Connection, verify_all_blobs: bool) -> None:
    if new_location := read_meta(connection).get(schema.MOVED_TO_KEY):
        raise StateError(
            f"The state in {backend.label} was moved to {new_location.decode()}. Give that as "
            "--state, or copy this one with `streamminer state backup` and run on the copy."
        )
    for table in schema.metadata.sorted_tables:
        connection.execute(select(table).limit(1)).all()
    if verify_all_blobs:  # A group member verifies each blob when it restores that stream.
        verify_blobs(backend, connection)


def _check_settings(
    backend: StateBackend,
    connection: Connection,
    requested: dict[str, Any],
    topics: TopicRequest | None,
) -> None:
    if connection.execute(select(schema.blobs.c.stream).limit(1)).first() is None:
        return  # No sale is stored, so every setting may still change.
    meta = read_meta(connection)
    try:
        stored = msgspec.json.decode(meta[schema.IMMUTABLE_SETTINGS_KEY])
        conflict = topics and describe_conflict(meta, topics)
        inferred_fields = _get_inferred_fields(meta)
    except (KeyError, ValueError) as error:
        raise backend.create_corruption_error("its settings cannot be decoded") from error
    defaults = {key: inferred_fields[key] for key in inferred_fields.keys() & {*stored, *requested}}
    if differences := _describe_differences(defaults | stored, defaults | requested):
        raise SettingsError(
            f"The state in {backend.label} was built with other settings: "
            f"{'; '.join(differences)}. Its stored bins depend on them. Restore those values, or "
            "give a new --state (or a new name) and load the sales again; a topic is then read "
            "from its start."
        )
    if conflict:
        raise SettingsError(
            f"The state in {backend.label} {conflict}. "
            "Give a new --state, or keep the stored sales and start on the new topic with "
            "`streamminer state forget-topic`."
        )


def _get_inferred_fields(meta: Mapping[str, bytes]) -> dict[str, Any]:
    """Return the inferred value of each unset field. Setting a field to it is not a change."""
    keys = (
        schema.INFERRED_FIELDS_KEY,
        schema.IMMUTABLE_SETTINGS_KEY,
        schema.FILE_MAPPING_KEY,
        schema.MESSAGE_SCHEMA_KEY,
    )
    inferred, configured, file_mapping, message_schema = (
        msgspec.json.decode(meta.get(key, b"null")) or {} for key in keys
    )
    if mapping := message_schema.get("fields") or file_mapping:
        values = {f"fields.{k}": mapping.get(k, False) for k in FieldSettings.__struct_fields__}
        inferred |= {key: value for key, value in values.items() if key not in configured}
    return dict(inferred)


def _describe_differences(stored: Any, requested: Any, key: str = "") -> list[str]:
    if isinstance(stored, dict) and isinstance(requested, dict):
        return [
            difference
            for name in sorted(stored | requested)
            for difference in _describe_differences(
                stored.get(name), requested.get(name), f"{key}.{name}".lstrip(".")
            )
        ]
    old_text, new_text = (
        "not set" if value is None else msgspec.json.encode(value).decode()
        for value in (stored, requested)
    )
    return [] if stored == requested else [f"{key} was {old_text} and is now {new_text}"]
