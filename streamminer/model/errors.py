"""The exception hierarchy. A message says what was read, where, what is wrong and what to do."""

from importlib import import_module
from types import ModuleType


class StreamminerError(Exception):
    """An error that the command shows as one message, with no traceback."""

    exit_status = 1


class SettingsError(StreamminerError, ValueError):
    """A setting or an argument is invalid."""

    exit_status = 2


class InputError(StreamminerError, ValueError):
    """A file or a feed cannot be read."""

    exit_status = 2


class StateError(StreamminerError):
    """The stored state is in use, corrupt, or from a newer release."""


class OverBudgetError(SettingsError):
    """A search at explicit thresholds exceeds `limits.work`."""


class SearchCancelledError(StreamminerError):
    """A search was cancelled. Its stream is inconsistent, and must not be checkpointed."""


class Unavailable(StreamminerError):
    """An external service is unavailable. Retry the call, after `retry_after` seconds if given."""

    def __init__(self, message: str, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class Gone(StreamminerError):
    """A subscriber has unsubscribed, and is sent no more events."""


class Undeliverable(StreamminerError):
    """A subscriber rejects an event for its content, so a retry cannot succeed."""


def import_optional(module: str, extra: str) -> ModuleType:
    """Import `module`, or raise a `SettingsError` that names the `extra` which provides it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise SettingsError(
            f"This needs the '{extra}' extra ({error}). "
            f"Install it from streamminer's directory: pip install '.[{extra}]'"
        ) from error
