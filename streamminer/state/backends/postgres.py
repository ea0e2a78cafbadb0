"""A state in a PostgreSQL schema, which the members of a consumer group can share."""

import logging
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from sqlalchemy import Connection, create_engine, func, inspect, select, text
from sqlalchemy.exc import DBAPIError, InterfaceError, OperationalError
from sqlalchemy.schema import CreateSchema

from streamminer.model.errors import SettingsError, StateError, Unavailable, import_optional
from streamminer.state import schema
from streamminer.state.backends.base import StateBackend

log = logging.getLogger("streamminer")

LOCK_TIMEOUT_SECONDS = 10
"""The longest time for which a frozen member can block the others."""
_DEFAULT_CONNECTION_OPTIONS = {
    "connect_timeout": 10,
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "keepalives_count": 3,
    "tcp_user_timeout": 30_000,
}
_LOCK_NOT_AVAILABLE = "55P03"
_READ_ONLY_TRANSACTION = "25006"  # A standby answers during a failover.
_INSUFFICIENT_PRIVILEGE = "42501"
_LOGIN_FAILURE = re.compile(
    r"authentication failed|no password supplied|does not exist|pg_hba\.conf"
)

# A member that froze inside a transaction keeps its locks. Terminating its connection rolls back
# only that transaction, which the member retries if it resumes.
_TERMINATE_FROZEN_MEMBERS = text(
    "SELECT pg_terminate_backend(pid) FROM pg_stat_activity "
    "WHERE application_name = current_setting('application_name') "
    "AND datname = current_database() AND usename = current_user "
    "AND backend_xid IS NOT NULL AND wait_event IN ('ClientRead', 'ClientWrite') "
    "AND query_start < now() - current_setting('lock_timeout')::interval / 2"
)


def get_schema_name(name: str) -> str:
    """Return the schema for the setting `name`. PostgreSQL would truncate one over 63 bytes."""
    schema_name = name if name == "streamminer" else f"streamminer_{name}"
    return (
        schema_name
        if len(schema_name.encode()) <= 63
        else f"streamminer_{abs(schema.hash_name(name)):x}"
    )


def parse_connection_options(url: str, owner: str) -> tuple[dict[str, Any], str]:
    """Return libpq's options for `url`, and the URL without secrets. Errors name its `owner`."""
    psycopg = import_optional("psycopg", "postgres")
    if re.search(r"^[^?]*@[^?]*@|^\w+://[^@?]*/[^?]*@", url):
        raise SettingsError(f"In the {owner}'s URL, write @ in a password as %40, and / as %2F.")
    try:
        options = psycopg.conninfo.conninfo_to_dict(url)
    except psycopg.Error, UnicodeError:  # psycopg's message quotes the URL, with its password.
        options = None
    # Without its "@HOST", the password of a URL is parsed as the port.
    if options is None or not re.fullmatch(r"[\d,]*", options.get("port", "")):
        raise SettingsError(
            f"The {owner}'s URL cannot be read. Write postgresql://USER:PASSWORD@HOST:PORT/DATABASE"
            ", with any special characters percent-encoded."
        )
    address = ":".join(options[key] for key in ("host", "port") if key in options)
    label = f"postgresql://{address}/{options.get('dbname', '')}"
    return _DEFAULT_CONNECTION_OPTIONS | options, label


class PostgresBackend(StateBackend):
    is_shareable = True

    def __init__(self, url: str, name: str) -> None:
        psycopg = import_optional("psycopg", "postgres")
        options, address = parse_connection_options(url, "state")
        self._schema_name = get_schema_name(name)
        self.label = f"{address} (schema {self._schema_name})"
        self._options = options | {"application_name": self._schema_name}
        self._psycopg = psycopg
        self._engine = create_engine(
            "postgresql+psycopg://",
            creator=self._open_connection,
            pool_pre_ping=True,
            max_overflow=-1,
            hide_parameters=True,
            execution_options={"schema_translate_map": {None: self._schema_name}},
        )
        self._snapshot_engine = self._engine.execution_options(isolation_level="REPEATABLE READ")
        self._lock_connection: Connection | None = None
        self._is_lock_shared = False
        self._has_connected = False
        self._is_lock_lost = False

    def _open_connection(self) -> Any:
        connection = self._psycopg.connect(**self._options)
        connection.execute(f"SET lock_timeout = '{LOCK_TIMEOUT_SECONDS}s'")
        connection.commit()
        self._has_connected = True
        return connection

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except DBAPIError as error:
            code = getattr(error.orig, "sqlstate", None)
            cause = str(error.orig).strip().partition("\n")[0]
            message = f"Cannot use the state in {self.label}: {cause}"
            if code == _INSUFFICIENT_PRIVILEGE or (
                not self._has_connected and _LOGIN_FAILURE.search(cause)
            ):
                raise SettingsError(message) from None
            if code == _LOCK_NOT_AVAILABLE:
                with suppress(DBAPIError), self._engine.begin() as connection:
                    connection.execute(_TERMINATE_FROZEN_MEMBERS)
            is_transient = (
                isinstance(error, OperationalError | InterfaceError)
                or code == _READ_ONLY_TRANSACTION
            )
            if is_transient or error.connection_invalidated:
                raise Unavailable(message) from error
            raise self.create_corruption_error(cause) from error

    def has_state(self) -> bool:
        with self.begin_read() as connection:
            return self._has_tables(connection)

    def acquire_lock(self, is_shared: bool = False) -> None:
        """An advisory lock, which lasts as long as the connection that holds it."""
        self._is_lock_shared = is_shared
        try_lock = func.pg_try_advisory_lock_shared if is_shared else func.pg_try_advisory_lock
        with self._translate_errors():
            self._release_lock()
            self._lock_connection = self._engine.connect().execution_options(
                isolation_level="AUTOCOMMIT"
            )
            if not self._lock_connection.scalar(
                select(try_lock(schema.hash_name(self._schema_name)))
            ):
                self._release_lock()
                raise self.create_in_use_error()

    def renew_lock(self) -> None:
        with suppress(DBAPIError):
            if self._lock_connection is not None and not self._lock_connection.invalidated:
                self._lock_connection.execute(select(1))
                return
        if not self._is_lock_lost:
            self._is_lock_lost = True
            log.warning(f"Lost the advisory lock on the state in {self.label}; acquiring it again")
        # If another run has acquired it meanwhile, the partition epochs fence one of the two.
        with suppress(StateError):
            self.acquire_lock(self._is_lock_shared)
            self._is_lock_lost = False
            log.info(f"Acquired the advisory lock on the state in {self.label} again")

    def create_state(self, initialize: Callable[[Connection], None]) -> bool:
        with self.begin_write() as connection:
            connection.execute(
                select(func.pg_advisory_xact_lock(~schema.hash_name(self._schema_name)))
            )
            if self._has_tables(connection):
                return False
            # A user who was given a schema may lack the privilege even for IF NOT EXISTS.
            if not inspect(connection).has_schema(self._schema_name):
                connection.execute(CreateSchema(self._schema_name))
            schema.metadata.create_all(connection, checkfirst=False)
            initialize(connection)
            return True

    @contextmanager
    def begin_read(self) -> Iterator[Connection]:
        with self._translate_errors(), self._snapshot_engine.begin() as connection:
            yield connection

    @contextmanager
    def begin_write(self) -> Iterator[Connection]:
        with self._translate_errors(), self._engine.begin() as connection:
            yield connection

    def close(self) -> None:
        self._release_lock()
        self._engine.dispose()

    def _has_tables(self, connection: Connection) -> bool:
        return bool(inspect(connection).get_table_names(self._schema_name))

    def _release_lock(self) -> None:
        connection, self._lock_connection = self._lock_connection, None
        if connection is not None:
            with suppress(DBAPIError):
                if not connection.invalidated:
                    connection.execute(select(func.pg_advisory_unlock_all()))
            connection.close()
