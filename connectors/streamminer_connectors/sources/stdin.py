"""Standard input as a live source: one partition, in which each line is a message."""

import os
import select
import sys
import time
from collections import deque
from collections.abc import Mapping

import numpy as np

from streamminer.model.limits import MAX_MESSAGE_BYTES
from streamminer.model.source import Messages, Owner, Poll, Position

_READ_SIZE_BYTES = 1 << 20


class StdinSource:
    """A pipe cannot be read again, so offsets are line counts that continue from the last run."""

    def __init__(self, owner: Owner) -> None:
        self._owner = owner
        self._offset: int | None = None
        self._lines: deque[bytes] = deque()
        self._partial_line = b""
        self._is_at_eof = False
        self._read_to = 0

    def poll(self, timeout: float, limit: int) -> Poll:
        if self._offset is None:
            self._offset = self._owner.assigned([0]).get(0, Position(0)).offset
        if limit and not self._lines:
            self._read_lines(timeout)
        values = [self._lines.popleft() for _ in range(min(limit, len(self._lines)))]
        first_offset, count, wall_time_us = self._offset, len(values), time.time_ns() // 1000
        self._offset += count
        lag = len(self._lines) or int(self._is_readable(0))
        if not lag:
            self._read_to = wall_time_us
        columns = (
            np.zeros(count, np.int32),
            np.arange(first_offset, first_offset + count),
            np.full(count, wall_time_us),
        )
        return Poll(
            Messages("standard input", *columns, [None] * count, values),
            positions={0: Position(self._offset)},
            read_to={0: self._read_to},
            lag={0: lag},
            at_end=self._is_at_eof and not lag,
        )

    def commit(self, positions: Mapping[int, Position]) -> None:
        """Do nothing: a pipe has no committed offsets."""

    def close(self) -> None:
        """Leave standard input open."""

    def _is_readable(self, timeout: float) -> bool:
        return bool(select.select([] if self._is_at_eof else [sys.stdin], [], [], timeout)[0])

    def _read_lines(self, timeout: float) -> None:
        if self._is_readable(timeout):
            chunk = os.read(sys.stdin.fileno(), _READ_SIZE_BYTES)
            self._is_at_eof = not chunk
            *lines, partial_line = (self._partial_line + (chunk or b"\n")).split(b"\n")
            self._partial_line = partial_line[: MAX_MESSAGE_BYTES + 1]  # Still over the limit.
            self._lines.extend(line for line in lines if line.strip())
