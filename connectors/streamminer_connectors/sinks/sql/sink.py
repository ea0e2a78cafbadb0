"""The sink's connections, transactions and errors."""

import os
import sqlite3
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from sqlalchemy import Connection, NullPool, create_engine, func, inspect, select
from sqlalchemy.exc import DataError, DBAPIError

from streamminer.model.errors import SettingsError, Unavailable, Undeliverable, import_optional
from streamminer.model.settings import Settings
from streamminer.model.settings.subscribers import Subscriber
from streamminer.model.sink import Delivery
from streamminer.state.backends.postgres import parse_connection_options
from streamminer.state.schema import hash_name
from streamminer_connectors.secrets import mask_secrets, split_scheme
from streamminer_connectors.sinks.sql import tables
from streamminer_connectors.sinks.sql.writer import apply_events

TIMEOUT_SECONDS = 15
"""The limit for a wait on a lock, and for how long a frozen member holds its own."""


class SqlSink(ABC):
    """Applies each batch in one transaction. It creates the tables that are missing."""

    for_people = False

    def __init__(self, settings: Settings, dialect: str, label: str, **pool_options: Any) -> None:
        self._service_name = settings.name
        self._label = label
        self._engine = create_engine(
            f"{dialect}://", creator=self._open_connection, hide_parameters=True, **pool_options
        )
        self._has_tables = False

    def send(self, deliveries: Sequence[Delivery]) -> None:
        with self._translate_errors(), self._engine.begin() as connection:
            self._prepare_transaction(connection)
            if not self._has_tables:
                self._create_tables(connection)
            apply_events(connection, self._service_name, deliveries)
        self._has_tables = True

    def check(self) -> None:
        """Create the tables and write no row to each, in a transaction that is rolled back."""
        with self._translate_errors(), self._engine.connect() as connection:
            self._prepare_transaction(connection)
            self._create_tables(connection)
            for table in tables.metadata.sorted_tables:
                connection.execute(
                    table.insert().from_select(list(table.c), select(table).limit(0))
                )

    def refresh(self, alerts: Sequence[Delivery]) -> None:  # noqa: B027
        """Do nothing: an alert's row stays open until its resolution."""

    def close(self) -> None:
        self._engine.dispose()

    @abstractmethod
    def _open_connection(self) -> Any: ...

    @abstractmethod
    def _prepare_transaction(self, connection: Connection) -> None: ...

    def _create_tables(self, connection: Connection) -> None:
        tables.metadata.create_all(connection)

    def _describe_error(self, error: DBAPIError) -> str:
        return str(error.orig).strip().partition("\n")[0].rstrip(".")

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except DBAPIError as error:
            self._has_tables = False
            error_type = Undeliverable if isinstance(error, DataError) else Unavailable
            cause = self._describe_error(error)
            raise error_type(f"{self._label} cannot be written: {cause}.") from None


class PostgresSink(SqlSink):
    def __init__(self, subscriber: Subscriber, settings: Settings) -> None:
        self._psycopg = import_optional("psycopg", "postgres")
        url = f"postgresql://{split_scheme(subscriber.url)[1]}"
        options, label = parse_connection_options(url, "subscriber")
        self._options = {"application_name": "streamminer-sink"} | options
        self._options["client_encoding"] = "utf8"
        super().__init__(settings, "postgresql+psycopg", label, pool_pre_ping=True)

    def _open_connection(self) -> Any:
        # Prepared statements and session settings would not survive a transaction pooler.
        return self._psycopg.connect(**self._options, prepare_threshold=None)

    def _prepare_transaction(self, connection: Connection) -> None:
        names = ("lock_timeout", "idle_in_transaction_session_timeout")
        connection.execute(
            select(*(func.set_config(name, f"{TIMEOUT_SECONDS}s", True) for name in names))
        )

    def _create_tables(self, connection: Connection) -> None:
        """Serialize the creation, which the members of a group attempt at the same time."""
        if not all(map(inspect(connection).has_table, tables.metadata.tables)):
            connection.execute(select(func.pg_advisory_xact_lock(hash_name("streamminer sink"))))
            super()._create_tables(connection)

    def _describe_error(self, error: DBAPIError) -> str:
        return mask_secrets(super()._describe_error(error), self._options.get("password", ""))


class SqliteSink(SqlSink):
    """Opens the file for each batch, so that it may be moved or deleted at any time."""

    def __init__(self, subscriber: Subscriber, settings: Settings) -> None:
        address = split_scheme(subscriber.url)[1]
        if not address.startswith("/") or address in ("/", "/:memory:") or "?" in address:
            raise SettingsError(
                "A SQLite sink is sqlite:///RELATIVE/PATH or sqlite:////ABSOLUTE/PATH, with no "
                "host and no query."
            )
        self._path = Path(unquote(address[1:])).expanduser().absolute()
        if not self._path.parent.is_dir():
            raise SettingsError(
                f"Cannot write to {self._path}: its directory does not exist. An absolute path "
                "has four slashes, as in sqlite:////var/lib/shop.db"
            )
        if self._path.exists() and not self._path.is_file():
            raise SettingsError(f"Cannot write to {self._path}: it is not a regular file.")
        super().__init__(settings, "sqlite", str(self._path), poolclass=NullPool)

    def check(self) -> None:
        if self._path.exists():
            super().check()
        elif not os.access(self._path.parent, os.W_OK):
            raise Unavailable(f"{self._label} cannot be written: Permission denied.")

    def _open_connection(self) -> sqlite3.Connection:
        return sqlite3.connect(self._path, timeout=TIMEOUT_SECONDS, isolation_level=None)

    def _prepare_transaction(self, connection: Connection) -> None:
        if not connection.exec_driver_sql("PRAGMA page_count").scalar_one():
            self._has_tables = False
            connection.exec_driver_sql("PRAGMA journal_mode = WAL")  # Readers block no write.
        connection.exec_driver_sql("PRAGMA synchronous = FULL")
        connection.exec_driver_sql("BEGIN IMMEDIATE")
