"""A state in a directory, or in memory for a run that stores none."""

import errno
import os
import sqlite3
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from filelock import FileLock, Timeout
from sqlalchemy import Connection, Engine, NullPool, QueuePool, StaticPool, create_engine
from sqlalchemy.exc import DBAPIError

from streamminer.model.errors import StateError, Unavailable
from streamminer.state import schema
from streamminer.state.backends.base import StateBackend

DATABASE_FILE_NAME = "state.db"
_TRANSIENT_ERROR_CODES = {
    sqlite3.SQLITE_BUSY,
    sqlite3.SQLITE_CANTOPEN,
    sqlite3.SQLITE_FULL,
    sqlite3.SQLITE_IOERR,
    sqlite3.SQLITE_LOCKED,
    sqlite3.SQLITE_PROTOCOL,
    sqlite3.SQLITE_READONLY,
}


def _create_engine(uri: str, **pool_options: object) -> Engine:
    def open_connection() -> sqlite3.Connection:
        connection = sqlite3.connect(uri, uri=True, isolation_level=None, check_same_thread=False)
        # It applies to a new database. Pages of 4 kB cost two thirds more CPU time per blob.
        connection.execute(f"PRAGMA page_size = {16 << 10}")
        connection.execute("PRAGMA synchronous = FULL")
        connection.execute(f"PRAGMA journal_size_limit = {16 << 20}")
        return connection

    return create_engine("sqlite://", creator=open_connection, hide_parameters=True, **pool_options)


class _SqliteBackendBase(StateBackend):
    @contextmanager
    def _begin_transaction(
        self, engine: Engine, first_statement: str = "BEGIN"
    ) -> Iterator[Connection]:
        try:
            with engine.begin() as connection:
                connection.exec_driver_sql(first_statement)
                yield connection
        except DBAPIError as error:
            if getattr(error.orig, "sqlite_errorcode", 0) & 0xFF in _TRANSIENT_ERROR_CODES:
                raise Unavailable(f"Cannot use the state in {self.label}: {error.orig}") from error
            raise self.create_corruption_error(error.orig) from error


class SqliteBackend(_SqliteBackendBase):
    """One file with a write-ahead log, so that readers never block on the writer."""

    def __init__(self, directory: Path, label: str) -> None:
        self.label = label
        self._path = directory.absolute() / DATABASE_FILE_NAME
        self._file_lock = FileLock(self._path.with_name("lock"), thread_local=False)
        self._write_lock = threading.Lock()
        self._engine = _create_engine(
            f"{self._path.as_uri()}?mode=rw", poolclass=QueuePool, max_overflow=-1
        )

    def has_state(self) -> bool:
        return self._path.exists()

    def acquire_lock(self, is_shared: bool = False) -> None:
        try:
            self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._file_lock.acquire(blocking=False)
        except Timeout:
            raise self.create_in_use_error() from None
        except OSError as error:
            cause = "it is a file" if isinstance(error, FileExistsError) else error.strerror
            error_type = Unavailable if error.errno in (errno.ENOSPC, errno.EDQUOT) else StateError
            raise error_type(f"Cannot use {self.label} as the state directory: {cause}") from None

    def create_state(self, initialize: Callable[[Connection], None]) -> bool:
        """The file is built under a temporary name, so an empty `state.db` means corruption."""
        if self.has_state():
            return False
        if self._has_write_ahead_log():
            raise self.create_corruption_error(f"{DATABASE_FILE_NAME} is missing beside its log")
        temporary_path = self._path.with_name("draft.db")
        for stale_path in temporary_path.parent.glob("draft.db*"):
            stale_path.unlink()
        engine = _create_engine(temporary_path.as_uri(), poolclass=NullPool)
        with self._begin_transaction(engine) as connection:
            schema.metadata.create_all(connection)
            initialize(connection)
        with self._begin_transaction(engine, "PRAGMA journal_mode = WAL"):
            temporary_path.chmod(0o600)
        temporary_path.rename(self._path)
        if os.name == "posix":
            directory_descriptor = os.open(self._path.parent, os.O_RDONLY)
            os.fsync(directory_descriptor)
            os.close(directory_descriptor)
        return True

    def begin_read(self) -> AbstractContextManager[Connection]:
        return self._begin_transaction(self._engine)

    @contextmanager
    def begin_write(self) -> Iterator[Connection]:
        with (
            self._write_lock,
            self._begin_transaction(self._engine, "BEGIN IMMEDIATE") as connection,
        ):
            yield connection

    @contextmanager
    def begin_inspection(self) -> Iterator[Connection]:
        # Without mode=ro, closing checkpoints the log. Without immutable=1, opening creates one.
        uri = (
            f"{self._path.as_uri()}?mode=ro{'' if self._has_write_ahead_log() else '&immutable=1'}"
        )
        with self._begin_transaction(_create_engine(uri, poolclass=NullPool)) as connection:
            check_result = connection.exec_driver_sql("PRAGMA quick_check(1)").scalar_one()
            if check_result != "ok":
                raise self.create_corruption_error(check_result.splitlines()[-1])
            yield connection

    def close(self) -> None:
        self._engine.dispose()
        self._file_lock.release(force=True)

    def _has_write_ahead_log(self) -> bool:
        return self._path.with_name(f"{DATABASE_FILE_NAME}-wal").exists()


class InMemoryBackend(_SqliteBackendBase):
    """One in-memory SQLite connection, used by one thread at a time."""

    label = "memory"
    is_durable = False

    def __init__(self) -> None:
        self._engine = _create_engine(":memory:", poolclass=StaticPool)
        self._connection_lock = threading.Lock()
        self._is_created = False

    def has_state(self) -> bool:
        return self._is_created

    def acquire_lock(self, is_shared: bool = False) -> None:
        """No other process can reach this state."""

    def create_state(self, initialize: Callable[[Connection], None]) -> bool:
        with self.begin_write() as connection:
            schema.metadata.create_all(connection)
            initialize(connection)
        self._is_created = True
        return True

    def begin_read(self) -> AbstractContextManager[Connection]:
        return self.begin_write()

    @contextmanager
    def begin_write(self) -> Iterator[Connection]:
        with self._connection_lock, self._begin_transaction(self._engine) as connection:
            yield connection

    def close(self) -> None:
        """The garbage collector frees the database, since a thread may still be reading it."""
