"""The JSON Lines file sink, which writes each event exactly once across crashes."""

import glob
import gzip
import os
import sys
import zlib
from collections.abc import Sequence
from contextlib import suppress
from io import BufferedIOBase
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

import msgspec

from streamminer.model.errors import SettingsError, Unavailable
from streamminer.model.settings import Settings
from streamminer.model.settings.subscribers import Subscriber
from streamminer.model.sink import Delivery
from streamminer_connectors.secrets import split_scheme
from streamminer_connectors.sinks.grouping import group_by_outbox

_BLOCK_SIZE_BYTES = 1 << 20
_EVENT_PREFIX = b'{"specversion":'


class _WritePosition(NamedTuple):
    """The file has no event of this outbox after `sequence_number` before `offset`."""

    sequence_number: int
    inode: int
    offset: int
    preceding_bytes: bytes
    """The bytes before `offset`. They change if the file is truncated and grows again."""


class FileSink:
    """Appends the events that the file does not contain yet.

    Each write opens and locks the file, so it may be rotated at any time and shared between
    processes.
    """

    for_people = False

    def __init__(self, subscriber: Subscriber, settings: Settings) -> None:
        scheme, path = split_scheme(subscriber.url)
        self._path = Path(unquote(path) if scheme else path).expanduser().absolute()
        self._positions: dict[str, _WritePosition] = {}
        if not scheme and self._path.suffix.lower() not in (".jsonl", ".ndjson"):
            raise SettingsError(
                "A sink is -, a path that ends in .jsonl, or a URL such as https://HOST/PATH. "
                f"'{path.partition('/')[0] or self._path.name}' is none of these."
            )
        if not self._path.parent.is_dir():
            raise SettingsError(f"Cannot write to {self._path}: its directory does not exist.")
        if self._path.exists() and not self._path.is_file():
            raise SettingsError(f"Cannot write to {self._path}: it is not a regular file.")

    def send(self, deliveries: Sequence[Delivery]) -> None:
        try:
            self._append_missing(deliveries)
        except OSError as error:
            raise Unavailable(f"{self._path} cannot be written: {error.strerror}.") from None

    def check(self) -> None:
        if not os.access(self._path if self._path.exists() else self._path.parent, os.W_OK):
            raise Unavailable(f"{self._path} cannot be written: Permission denied.")

    def refresh(self, alerts: Sequence[Delivery]) -> None:
        """Do nothing: each alert is written once."""

    def close(self) -> None:
        """Do nothing: no file stays open."""

    def _append_missing(self, deliveries: Sequence[Delivery]) -> None:
        # Unbuffered, so that `close` does not retry a failed write.
        with self._path.open("ab", buffering=0) as writer, self._path.open("rb") as reader:
            if not os.path.sameopenfile(writer.fileno(), reader.fileno()):
                raise Unavailable(f"{self._path} is being rotated.", retry_after=0)
            _lock_file(writer.fileno())
            valid_size, terminator = _plan_tail_repair(reader)
            if valid_size is not None:
                writer.truncate(valid_size)
            writer.write(terminator)

            outboxes = group_by_outbox(deliveries)
            missing_lines = dict.fromkeys(delivery.body + b"\n" for delivery in deliveries)
            scan_offsets = [
                self._get_scan_offset(reader, outbox, outbox_deliveries[0].number)
                for outbox, outbox_deliveries in outboxes.items()
            ]
            if None in scan_offsets:
                self._discard_rotated(missing_lines)
            reader.seek(min((start or 0 for start in scan_offsets), default=0))
            block_offsets = _discard_written(reader, missing_lines)

            size = writer.seek(0, os.SEEK_END)
            try:
                data = memoryview(b"".join(missing_lines))
                while data:
                    data = data[writer.write(data) :]
                os.fsync(writer.fileno())
            except OSError:
                with suppress(OSError):
                    writer.truncate(size)
                raise
            if not size:
                _sync_directory(self._path.parent)

            inode = os.fstat(reader.fileno()).st_ino
            for outbox, outbox_deliveries in outboxes.items():
                line = outbox_deliveries[-1].body + b"\n"
                offset = writer.tell() if line in missing_lines else block_offsets.get(line)
                if offset is None:
                    self._positions.pop(outbox, None)
                else:
                    self._positions[outbox] = _WritePosition(
                        outbox_deliveries[-1].number,
                        inode,
                        offset,
                        _read_preceding_bytes(reader, offset),
                    )

    def _get_scan_offset(
        self, file: BufferedIOBase, outbox: str, sequence_number: int
    ) -> int | None:
        """Return the first offset in `file` that may hold `sequence_number`, or None if unknown."""
        position = self._positions.get(outbox)
        if position is None or position.sequence_number >= sequence_number:
            return None
        is_same_file = position.inode == os.fstat(file.fileno()).st_ino
        return (
            position.offset
            if is_same_file
            and _read_preceding_bytes(file, position.offset) == position.preceding_bytes
            else None
        )

    def _discard_rotated(self, missing_lines: dict[bytes, None]) -> None:
        """Remove from `missing_lines` those in the newest file with a logrotate-style name."""
        pattern = f"{glob.escape(self._path.name)}[.-][0-9]*"
        with suppress(OSError, EOFError, zlib.error):  # Rotation may be in progress.
            rotated_paths = list(self._path.parent.glob(pattern))
            if rotated_paths:
                newest_path = max(rotated_paths, key=lambda path: path.stat().st_mtime_ns)
                with (
                    gzip.open(newest_path)
                    if newest_path.suffix == ".gz"
                    else newest_path.open("rb") as file
                ):
                    _discard_written(file, missing_lines)


def _discard_written(file: BufferedIOBase, missing_lines: dict[bytes, None]) -> dict[bytes, int]:
    """Remove from `missing_lines` those in `file`, and return the offset of each one's block."""
    block_offsets = {}
    while missing_lines:
        start = file.tell()
        lines = file.readlines(_BLOCK_SIZE_BYTES)
        if not lines:
            break
        for line in missing_lines.keys() & lines:
            del missing_lines[line]
            block_offsets[line] = start
    return block_offsets


def _read_preceding_bytes(file: BufferedIOBase, offset: int) -> bytes:
    start = file.seek(max(0, offset - 4096))
    return file.read(offset - start)


def _plan_tail_repair(file: BufferedIOBase) -> tuple[int | None, bytes]:
    """Return the size to truncate `file` to, if any, and the bytes to append to its last line.

    Only an incomplete event is truncated. Any other unterminated line gets a newline.
    """
    size = file.seek(0, os.SEEK_END)
    if _read_preceding_bytes(file, size)[-1:] in (b"", b"\n"):
        return None, b""
    start = size
    while start and b"\n" not in (block := _read_preceding_bytes(file, start)):
        start -= len(block)
    if start:
        start -= len(block.rpartition(b"\n")[2])
    file.seek(start)
    prefix = file.read(len(_EVENT_PREFIX)).rstrip(b"\0")  # Power loss can leave zeros.
    if _EVENT_PREFIX.startswith(prefix):
        try:
            msgspec.json.decode(prefix + file.read())
        except msgspec.DecodeError, UnicodeError:
            return start, b""
    return None, b"\n"


def _lock_file(descriptor: int) -> None:
    if sys.platform != "win32":
        import fcntl

        fcntl.flock(descriptor, fcntl.LOCK_EX)


def _sync_directory(directory: Path) -> None:
    """Make the entries of `directory` durable, if the platform supports it."""
    with suppress(OSError):
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
