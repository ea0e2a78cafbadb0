"""Cooperative cancellation of a search, from another thread or a signal handler."""

from streamminer.model.errors import SearchCancelledError


class CancellationToken:
    """A flag that searches poll between slices. It takes no lock, so it is signal-safe."""

    def __init__(self) -> None:
        self._is_cancelled = False

    def cancel(self) -> None:
        self._is_cancelled = True

    def reset(self) -> None:
        self._is_cancelled = False

    def is_cancelled(self) -> bool:
        return self._is_cancelled

    def raise_if_cancelled(self) -> None:
        """Raise `SearchCancelledError` if `cancel` was called since the last `reset`."""
        if self._is_cancelled:
            raise SearchCancelledError("The search was stopped.")
