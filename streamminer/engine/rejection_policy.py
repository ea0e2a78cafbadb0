"""What happens to invalid entries: a message is rejected alone, but a file may fail as a whole."""

from typing import NamedTuple, Protocol

from streamminer.model.arrays import Bools, Ints
from streamminer.model.batch import Rejection
from streamminer.model.errors import StreamminerError
from streamminer.model.settings import Settings
from streamminer.windowing.calendar import uses_integer_times


class ValidationFailure(NamedTuple):
    """The entries that fail one check. `code` and `cause` are those of their `Rejection`."""

    mask: Bools
    code: str
    cause: str
    file_error: type[StreamminerError] | None = None
    """The error to raise if the entries are from a file. With None they are skipped."""


class RejectionPolicy(Protocol):
    def reject_entries(self, failure: ValidationFailure, source_indices: Ints) -> list[Rejection]:
        """Return the rejections for the entries at `source_indices`, or raise `file_error`."""

    def allows_integer_times(self, settings: Settings) -> bool:
        """Return whether an integer time may start a stream of integer times."""


class MessageRejectionPolicy:
    """Each invalid message has its own rejection, which becomes a dead letter."""

    def reject_entries(self, failure: ValidationFailure, source_indices: Ints) -> list[Rejection]:
        indices = source_indices.tolist()
        return [Rejection(index, failure.cause, code=failure.code) for index in indices]

    def allows_integer_times(self, settings: Settings) -> bool:
        # One stray integer must not make a stream reject every later date.
        return uses_integer_times(settings)


class FileRejectionPolicy:
    """The rows that fail one check share a rejection, unless they make the file unusable."""

    def reject_entries(self, failure: ValidationFailure, source_indices: Ints) -> list[Rejection]:
        first_line, row_count = int(source_indices.min()), len(source_indices)
        if failure.file_error:
            raise failure.file_error(f"line {first_line}: {failure.cause}")
        return [Rejection(first_line, failure.cause, row_count=row_count, code=failure.code)]

    def allows_integer_times(self, settings: Settings) -> bool:
        return True


MESSAGE_POLICY, FILE_POLICY = MessageRejectionPolicy(), FileRejectionPolicy()
