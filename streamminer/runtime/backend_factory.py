"""Chooses the state backend for a directory or a URL."""

from pathlib import Path

from platformdirs import user_state_path

from streamminer.model.errors import SettingsError
from streamminer.model.settings import Settings
from streamminer.state.backends.base import StateBackend
from streamminer.state.backends.postgres import PostgresBackend
from streamminer.state.backends.sqlite import SqliteBackend
from streamminer_connectors.secrets import (
    redact_url,
    reject_malformed_address,
    resolve_secrets,
    split_scheme,
)

_POSTGRES_URL_FORM = "postgresql://USER:PASSWORD@HOST:PORT/DATABASE"


def create_backend(location: str, name: str) -> StateBackend:
    """Return the backend for `location` and the setting `name`. Nothing is opened yet."""
    location = resolve_secrets(location)
    reject_malformed_address(location, "The state", f"a directory or {_POSTGRES_URL_FORM}")
    scheme, address = split_scheme(location)
    if not scheme:
        return SqliteBackend(Path(location).expanduser(), redact_url(location))
    if scheme.partition("+")[0] not in ("postgresql", "postgres"):
        raise SettingsError(f"A state is a directory or a postgresql:// URL, and not {scheme}://")
    return PostgresBackend(f"postgresql://{address}", name)


def create_configured_backend(settings: Settings) -> StateBackend:
    """Return the backend for `service.state`, by default in the user's state directory."""
    default_directory = user_state_path("streamminer", appauthor=False) / settings.name
    return create_backend(settings.service.state or str(default_directory), settings.name)
