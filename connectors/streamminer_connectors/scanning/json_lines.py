"""Split a file of JSON Lines into chunks of packed messages."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from streamminer.model.packed_bytes import PackedBytes
from streamminer_connectors.scanning.formats import MessageFormat
from streamminer_connectors.scanning.tape import Tape, scan_messages

MIN_FILE_BYTES = 4 << 20
"""A smaller file is read without the scanner, which may have to be compiled."""
_CHUNK_BYTES = 8 << 20


class LineChunk(NamedTuple):
    """Whole lines of a file."""

    first_line_number: int
    text: bytes
    lines: PackedBytes

    def scan_lines(self) -> Tape | None:
        """Return the tape of the lines, or None unless each is a JSON object or empty."""
        indices = np.flatnonzero(self.lines.lengths)
        tape = next(scan_messages(self.lines, indices, lambda _: MessageFormat("json")), None)
        return tape if tape and len(tape.indices) == len(indices) else None


def split_lines(data: bytes) -> Iterator[LineChunk]:
    start, line_number = 0, 1
    while start < len(data):
        end = data.find(b"\n", start + _CHUNK_BYTES) + 1 or len(data)
        text = data[start:end]
        buffer = np.frombuffer(
            bytearray().join([text, b"" if text[-1:] == b"\n" else b"\n"]), np.uint8
        )
        ends = np.flatnonzero(buffer == ord("\n"))
        buffer[ends] = 0
        starts = np.append(0, ends[:-1] + 1)
        yield LineChunk(line_number, text, PackedBytes(buffer, starts, ends - starts))
        start, line_number = end, line_number + len(ends)
