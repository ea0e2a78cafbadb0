"""The interface between the state and a database."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import ClassVar

from sqlalchemy import Connection

from streamminer.model.errors import StateError


class StateBackend(ABC):
    """Transactions raise `Unavailable` for a transient failure, and `StateError` for corruption."""

    label: str
    """The location, without secrets."""
    is_shareable: ClassVar[bool] = False
    is_durable: ClassVar[bool] = True

    @abstractmethod
    def has_state(self) -> bool: ...

    @abstractmethod
    def acquire_lock(self, is_shared: bool = False) -> None:
        """Exclude other runs, except holders of a shared lock. Raise `StateError` if in use."""

    def renew_lock(self) -> None:  # noqa: B027
        """Acquire the lock again if it was lost with a connection."""

    @abstractmethod
    def create_state(self, initialize: Callable[[Connection], None]) -> bool:
        """Create the tables and call `initialize`, atomically. Return False if a state exists."""

    @abstractmethod
    def begin_read(self) -> AbstractContextManager[Connection]:
        """Begin a transaction that sees one consistent snapshot."""

    @abstractmethod
    def begin_write(self) -> AbstractContextManager[Connection]:
        """Begin a transaction that is durable once its block has ended."""

    def begin_inspection(self) -> AbstractContextManager[Connection]:
        """Begin a read that changes no byte, on a locked state that may prove unusable."""
        return self.begin_read()

    @abstractmethod
    def close(self) -> None: ...

    def create_corruption_error(self, cause: object) -> StateError:
        return StateError(
            f"The state in {self.label} is corrupt ({cause}), and has not been changed. "
            "Restore a backup, or give a new --state."
        )

    def create_in_use_error(self) -> StateError:
        return StateError(
            f"The state in {self.label} is in use by another streamminer process. "
            "Stop that process, or give this one a different --state."
        )
