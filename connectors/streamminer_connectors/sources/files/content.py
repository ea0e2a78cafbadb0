"""Reading and decompression of a file's bytes, and detection of binary formats."""

import gzip
import io
import mmap
import sys
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import IO, NamedTuple
lazy from compression import zstd

from streamminer.model.errors import InputError

MAX_FILE_BYTES = 4 << 30
"""The limit for one file, after decompression."""
_MIN_MMAP_BYTES = 1 << 24
_DATA_SUFFIXES = {".csv", ".tsv", ".txt", ".json", ".jsonl", ".ndjson", ".avro", ".parquet", ".gz"}
_DATA_SUFFIXES |= {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods", ".zst"}
_FORMAT_BY_MAGIC = {
    b"PAR1": "parquet",
    b"Obj\x01": "avro",
    b"PK\x03\x04": "xlsx",
    b"\xd0\xcf\x11\xe0": "xlsx",
}
_UNSUPPORTED_FORMATS = {
    b"%PDF": "a PDF",
    b"SQLite format": "a SQLite database",
    b"7z\xbc\xaf": "a 7-Zip archive",
    b"Rar!": "a RAR archive",
    b"BZh91AY": "compressed with bzip2",
    b"\xfd7zXZ": "compressed with xz",
    b"<": "HTML or XML",
}
_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, OSError, ValueError)


class FileContent(NamedTuple):
    """A file's bytes. A large uncompressed file is memory-mapped, and then has a `path`."""

    name: str
    data: bytes | mmap.mmap
    path: Path | None = None


def open_contents(path: str | Path) -> Iterator[FileContent]:
    """Yield the decompressed file `path`, or each data file in it if it is a zip archive."""
    name = "standard input" if str(path) == "-" else str(path)
    try:
        if str(path) == "-":
            content = FileContent(name, _read_within_limit(name, sys.stdin.buffer))
        else:
            content = _read_file(name, Path(path).expanduser())
    except IsADirectoryError:
        raise InputError(
            f"{name}: it is a directory. Name the files in it, as {name}/*.csv."
        ) from None
    except OSError as error:
        raise InputError(f"{name}: {error.strerror or error}.") from None
    content = _decompress_content(content)
    if content.data[:4] in (b"PK\x03\x04", b"PK\x05\x06"):
        yield from _iterate_zip_members(content)
    else:
        yield content


def _read_file(name: str, path: Path) -> FileContent:
    with path.open("rb") as file:
        size = path.stat().st_size
        _check_size(name, size)
        if size < _MIN_MMAP_BYTES:  # A pipe has size 0, and a file may be growing.
            return FileContent(name, file.read(size) + _read_within_limit(name, file))
        return FileContent(name, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), path)


def _check_size(name: str, size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise InputError(
            f"{name}: it is over the limit of {MAX_FILE_BYTES >> 30} GiB for one file, "
            "decompressed. Split it, and name all the parts."
        )


def _read_within_limit(name: str, file: IO[bytes] | io.BufferedIOBase) -> bytes:
    buffer = io.BytesIO()
    while chunk := file.read(1 << 22):
        buffer.write(chunk)
        _check_size(name, buffer.tell())
    return buffer.getvalue()


def _decompress_content(content: FileContent) -> FileContent:
    if content.data[:4] == b"\x28\xb5\x2f\xfd":
        try:
            with zstd.ZstdFile(io.BytesIO(content.data)) as frames:
                return FileContent(content.name, _read_within_limit(content.name, frames))
        except (EOFError, zstd.ZstdError) as error:
            raise InputError(
                f"{content.name}: the Zstandard data is corrupt or truncated ({error})."
            ) from None
    if content.data[:2] != b"\x1f\x8b":
        return content
    try:
        with gzip.GzipFile(fileobj=io.BytesIO(content.data)) as file:
            return FileContent(content.name, _read_within_limit(content.name, file))
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(
            f"{content.name}: the gzip data is corrupt or truncated ({error})."
        ) from None


def _iterate_zip_members(content: FileContent) -> Iterator[FileContent]:
    try:
        with zipfile.ZipFile(io.BytesIO(content.data)) as archive:
            _check_size(content.name, sum(member.file_size for member in archive.infolist()))
            names = archive.namelist()
            if "[Content_Types].xml" in names or "content.xml" in names:
                yield content
                return
            members = sorted(filter(_is_data_file, names))
            if not members:
                raise InputError(
                    f"{content.name}: the zip holds no CSV, Excel, Parquet or JSON file."
                )
            for member in members:
                yield _decompress_content(
                    FileContent(f"{content.name}/{member}", archive.read(member))
                )
    except InputError:
        raise
    except _ZIP_ERRORS as error:
        raise InputError(f"{content.name}: the zip cannot be opened ({error}).") from None


def _is_data_file(member: str) -> bool:
    path = PurePosixPath(member.lower())
    is_hidden = any(part.startswith((".", "__macosx", "~$")) for part in path.parts)
    return (
        path.suffix in _DATA_SUFFIXES
        and not is_hidden
        and not path.name.startswith(("readme", "licen"))
    )


def detect_format(content: FileContent, configured_format: str) -> str:
    """Return `configured_format`, or if that is "auto" the binary format. Text remains "auto"."""
    if configured_format != "auto":
        return configured_format
    for magic, description in _UNSUPPORTED_FORMATS.items():
        if content.data[: len(magic)] == magic:
            raise InputError(
                f"{content.name}: it is {description}. Save it as CSV, Excel or Parquet."
            )
    return _FORMAT_BY_MAGIC.get(content.data[:4], "auto")
