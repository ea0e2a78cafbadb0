"""The result of reading a file or decoding messages."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from streamminer.model.arrays import Bools, Ints
from streamminer.model.batch import ANY_STREAM, Batch, OmittedLines, Rejection


@dataclass(frozen=True, slots=True)
class SourceColumns:
    """Input columns that `produce` and `check` show, and that the engine does not use."""

    ids: Sequence[str]
    """Per entry, its basket's id."""
    cost: Ints | None
    """Per line, in ten-thousandths, if there are costs. The amount is utility plus cost."""


@dataclass(frozen=True, slots=True)
class ReadResult:
    """The sales and the rejections of one file, one frame or one poll of messages."""

    name: str
    batch: Batch
    get_source_columns: Callable[[], SourceColumns]
    fields: Mapping[str, Any] = field(default_factory=dict)
    """The field mapping that was used, with the keys of the `[fields]` settings."""
    rejections: Sequence[Rejection] = ()
    notes: Sequence[str] = ()
    """Messages for the user on what was inferred, assumed or excluded."""
    zones: Mapping[str, str] = field(default_factory=dict)
    """The IANA zone of each stream, where the input itself names it."""

    def filter_messages(self, is_kept: Bools) -> ReadResult:
        """Return the result for only the messages in the mask `is_kept`, numbered from 0 again."""
        new_indices = np.cumsum(is_kept) - 1
        entry_indices = np.flatnonzero(is_kept[self.batch.source_index])
        batch = _drop_unused_streams(self.batch.take(entry_indices))
        if batch.omitted is not None:
            is_line_kept = is_kept[batch.omitted.source_index]
            omitted = OmittedLines._make(column[is_line_kept] for column in batch.omitted)
            batch = replace(batch, omitted=omitted if is_line_kept.any() else None)

        def get_source_columns() -> SourceColumns:
            columns, line_indices = (
                self.get_source_columns(),
                self.batch.get_line_indices(entry_indices),
            )
            ids = [columns.ids[index] for index in entry_indices.tolist()]
            return SourceColumns(ids, None if columns.cost is None else columns.cost[line_indices])

        rejections = [
            rejection._replace(source_index=int(new_indices[rejection.source_index]))
            for rejection in self.rejections
            if is_kept[rejection.source_index]
        ]
        return replace(
            self,
            batch=batch.renumber_sources(new_indices),
            get_source_columns=get_source_columns,
            rejections=rejections,
        )


def _drop_unused_streams(batch: Batch) -> Batch:
    has_stream = batch.stream != ANY_STREAM
    used_codes = np.unique(batch.stream[has_stream])
    new_codes = np.where(has_stream, used_codes.searchsorted(batch.stream), ANY_STREAM)
    return replace(
        batch,
        streams=[batch.streams[code] for code in used_codes.tolist()],
        currencies=[batch.currencies[code] for code in used_codes.tolist()],
        stream=new_codes.astype(np.int32),
    )
