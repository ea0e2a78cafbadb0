"""Reads given offsets of the topic again, beside the poller."""

import time
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import closing

from streamminer.model.errors import Unavailable
from streamminer.model.source import Owner, Position, Source
from streamminer.model.source_records import SourceRecord, get_record

READ_TIMEOUT_SECONDS = 10.0
_POLL_SIZE = 10_000


class _FixedPositions:
    """An `Owner` that resumes each partition at a given position."""

    def __init__(self, positions: Mapping[int, Position]) -> None:
        self._positions = positions

    def assigned(self, partitions: Collection[int]) -> Mapping[int, Position]:
        return {p: self._positions[p] for p in partitions if p in self._positions}

    def revoked(self, partitions: Collection[int]) -> None:
        """No state is held for a partition."""


def read_offsets(
    open_source: Callable[[Owner], Source],
    committed_positions: Mapping[int, Position],
    partition: int,
    offsets: Sequence[int],
) -> list[SourceRecord]:
    """Return the records that `partition` still has at the ascending `offsets`.

    The other partitions start at `committed_positions`, so that little of them is fetched. Raises
    `Unavailable` if the source makes no progress for `READ_TIMEOUT_SECONDS`.
    """
    owner = _FixedPositions({**committed_positions, partition: Position(offsets[0])})
    requested_offsets, records = set(offsets), []
    next_offset, deadline = offsets[0], time.monotonic() + READ_TIMEOUT_SECONDS
    with closing(open_source(owner)) as source:
        while next_offset <= offsets[-1]:
            poll = source.poll(0.1, _POLL_SIZE)
            messages = poll.messages
            records += [
                get_record(messages, index)
                for index in (messages.partition == partition).nonzero()[0].tolist()
                if messages.offset[index] in requested_offsets
            ]
            if poll.at_end:
                break
            if (position := poll.positions.get(partition)) and position.offset > next_offset:
                next_offset, deadline = position.offset, time.monotonic() + READ_TIMEOUT_SECONDS
            elif time.monotonic() > deadline:
                raise Unavailable(
                    poll.trouble or f"Partition {partition} returned no record at {next_offset}"
                )
    return records
