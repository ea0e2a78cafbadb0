"""Per-row errors. Each message is formatted only when it is requested."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, overload

import numpy as np

from streamminer.model.arrays import Bools, Ints
from streamminer.model.batch import Rejection
from streamminer.model.errors import InputError

MISSING_COST = "missing_cost"
"""The `Rejection.code` of a line with no cost. Its parameter is "item"."""


class AmbiguousFormatError(InputError):
    """A file's dates or numbers have two interpretations, and no value decides between them."""


def quote_text(text: str) -> str:
    """Return `text` for an error message: quoted, escaped and at most 60 characters long."""
    return repr(text if len(text) <= 60 else text[:57] + "...")


def format_count(count: int | np.integer, noun: str) -> str:
    """Return `count` with `noun` in the singular or the plural.

    >>> format_count(1, "row"), format_count(1200, "row")
    ('1 row', '1,200 rows')
    """
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


class RowError(NamedTuple):
    code: str
    cause: str
    column: str = ""

    def create_rejection(self, source_index: int, is_partial: bool = False) -> Rejection:
        parameters = frozendict(column=self.column) if self.column else frozendict[str, str]()
        return Rejection(source_index, self.cause, is_partial, 1, self.code, parameters)


class RowErrors:
    """The first error of each of `row_count` rows."""

    def __init__(self, row_count: int) -> None:
        self.is_invalid = np.zeros(row_count, np.bool_)
        self._errors: list[tuple[Bools, Callable[[int], RowError]]] = []

    def add_errors(self, mask: Bools | None, create_error: Callable[[int], RowError]) -> None:
        """Mark the rows in `mask` as invalid. `create_error` takes a row's index."""
        if mask is not None and mask.any():
            self.is_invalid |= mask
            self._errors.append((mask, create_error))

    def add_column_error(self, mask: Bools | None, code: str, column: str, predicate: str) -> None:
        """Give the rows in `mask` one error, whose cause is `column` followed by `predicate`."""
        self.add_errors(mask, lambda _: RowError(code, f"{quote_text(column)} {predicate}", column))

    def get_error(self, row: int) -> RowError:
        return next(create_error(row) for mask, create_error in self._errors if mask[row])


class LazyRejections(Sequence[Rejection]):
    """Rejections in source order, each created on access.

    `create_rejection` takes an index into `source_indices`. `existing` are merged with those.
    """

    def __init__(
        self,
        source_indices: Ints,
        create_rejection: Callable[[int], Rejection],
        existing: Sequence[Rejection],
    ) -> None:
        self._create_rejection = create_rejection
        self._existing = existing
        existing_indices = np.array([rejection.source_index for rejection in existing], np.int64)
        self._order = np.argsort(np.concatenate([existing_indices, source_indices]), kind="stable")

    def __len__(self) -> int:
        return len(self._order)

    @overload
    def __getitem__(self, index: int) -> Rejection: ...
    @overload
    def __getitem__(self, index: slice) -> list[Rejection]: ...
    def __getitem__(self, index: int | slice) -> Rejection | list[Rejection]:
        if isinstance(index, slice):
            return [self[position] for position in range(*index.indices(len(self)))]
        position = int(self._order[index]) - len(self._existing)
        return self._existing[position] if position < 0 else self._create_rejection(position)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and list(self) == list(other)

    def __repr__(self) -> str:
        return f"<{format_count(len(self), 'rejection')}: {self[:3]}>"
