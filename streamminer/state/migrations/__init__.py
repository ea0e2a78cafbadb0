"""The state's format number, and the steps from each earlier format."""

from collections.abc import Callable, Sequence

from sqlalchemy import Connection

from streamminer.model.errors import StateError
from streamminer.state.backends.base import StateBackend
from streamminer.state.migrations import format_2
from streamminer.state.schema import FORMAT_KEY
from streamminer.state.sql import read_meta, write_meta

FORMAT = 2
MIGRATIONS: dict[int, Sequence[Callable[[Connection], None]]] = {1: format_2.STEPS}
"""For each earlier format, the steps that convert a state to the next format, in order."""


def read_format(backend: StateBackend, connection: Connection) -> int:
    """Return the state's format. Raise `StateError` if this release cannot open it."""
    stored_value = read_meta(connection).get(FORMAT_KEY, b"")
    if not stored_value.isdigit():
        raise backend.create_corruption_error("it has no format number")
    stored_format = int(stored_value)
    if stored_format > FORMAT:
        raise StateError(
            f"The state in {backend.label} has format {stored_format}, from a newer streamminer; "
            f"this one reads up to format {FORMAT}. It has not been changed. Upgrade streamminer, "
            "or restore a backup that this release made."
        )
    if any(earlier not in MIGRATIONS for earlier in range(stored_format, FORMAT)):
        raise backend.create_corruption_error(f"there is no format {stored_format}")
    return stored_format


def migrate_state(backend: StateBackend, connection: Connection) -> None:
    """Apply every pending step in the transaction of `connection`, so a failure changes nothing."""
    for stored_format in range(read_format(backend, connection), FORMAT):
        for apply_step in MIGRATIONS[stored_format]:
            apply_step(connection)
    write_meta(connection, {FORMAT_KEY: b"%d" % FORMAT})
