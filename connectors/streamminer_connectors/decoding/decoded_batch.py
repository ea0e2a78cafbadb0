"""The output of a decoding tier, in a form that can be filtered and merged with other tiers'."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from streamminer.model.arrays import Ints
from streamminer.model.batch import Batch, concat_batches, create_empty_batch
from streamminer.model.read_result import ReadResult, SourceColumns


class DecodedBatch(NamedTuple):
    """A batch with the id of each entry and the cost of each line, which is 0 without costs."""

    batch: Batch
    ids: Sequence[str]
    costs: Ints

    @classmethod
    def create_empty(cls) -> Self:
        return cls(create_empty_batch(), [], np.empty(0, np.int64))

    @classmethod
    def from_result(cls, result: ReadResult) -> Self:
        columns = result.get_source_columns()
        costs = np.zeros_like(result.batch.utility) if columns.cost is None else columns.cost
        return cls(result.batch, columns.ids, costs)

    def get_source_columns(self) -> SourceColumns:
        return SourceColumns(self.ids, self.costs if self.batch.measure == "profit" else None)

    def take(self, entry_indices: Ints) -> DecodedBatch:
        """Return the entries `entry_indices`, with their lines."""
        ids = [self.ids[index] for index in entry_indices.tolist()]
        costs = self.costs[self.batch.get_line_indices(entry_indices)]
        return DecodedBatch(self.batch.take(entry_indices), ids, costs)


def merge_decoded(parts: Sequence[DecodedBatch]) -> DecodedBatch:
    """Return the entries of all `parts`, stably sorted by `source_index`."""
    batch = concat_batches([part.batch for part in parts])
    parts = [part for part in parts if len(part.batch)] or [DecodedBatch.create_empty()]
    merged = parts[0]._replace(batch=batch)
    if len(parts) > 1:
        ids = [basket_id for part in parts for basket_id in part.ids]
        merged = DecodedBatch(batch, ids, np.concatenate([part.costs for part in parts]))
    if (batch.source_index[1:] >= batch.source_index[:-1]).all():
        return merged
    return merged.take(np.argsort(batch.source_index, kind="stable"))
