"""Validate an output path, infer its format, and write it atomically."""

import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from streamminer.model.errors import SettingsError

FORMATS = ("table", "jsonl", "csv", "spmf", "parquet", "html")
FORMAT_BY_SUFFIX = {
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".csv": "csv",
    ".parquet": "parquet",
    ".html": "html",
    ".spmf": "spmf",
    ".txt": "spmf",
}


def resolve_format(path: Path, requested_format: str | None) -> str:
    """Return `requested_format`, or else the format for the suffix of `path`."""
    if requested_format is not None and requested_format not in FORMATS:
        raise SettingsError(
            f"{requested_format!r} is not a format. Choose from {', '.join(FORMATS)}."
        )
    output_format = requested_format or FORMAT_BY_SUFFIX.get(path.suffix.lower())
    if output_format is None and path.suffix.lower() in (".xlsx", ".xlsm", ".xls", ".ods"):
        raise SettingsError(
            f"Workbooks are not written. Write {path.with_suffix('.csv')}, which opens in Excel."
        )
    if output_format is None:
        raise SettingsError(
            f"The name {path} does not say which format to write. "
            f"End it in {', '.join(FORMAT_BY_SUFFIX)}, or give the format."
        )
    return output_format


def check_format_supports_kind(kind: str, format: str | None) -> None:
    if (kind, format) == ("alerts", "spmf"):
        raise SettingsError("SPMF has no format for alerts. Write .jsonl, .csv or .html.")


def check_output_path(path: Path, inputs: Iterable[Path] = ()) -> None:
    """Raise `SettingsError` if `path` is not writable or is one of `inputs`."""
    if path.is_dir():
        raise SettingsError(f"Cannot write {path}: it is a directory. Name a file.")
    if path.is_file() and any(
        other_path.exists() and path.samefile(other_path) for other_path in inputs
    ):
        raise SettingsError(f"{path} is an input, and would be lost. Write to another file.")
    directory = path.resolve().parent
    if not path.exists() and not directory.is_dir():
        raise SettingsError(f"Cannot write {path}: there is no directory {path.parent}.")
    required_paths = (
        [path] if _is_pipe_or_device(path) else [directory, *filter(Path.exists, [path])]
    )
    if not all(os.access(other_path, os.W_OK) for other_path in required_paths):
        raise SettingsError(f"Cannot write {path}: permission denied.")


@contextmanager
def replace_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` if the block raises no exception.

    A pipe or a device is yielded itself, since it cannot be replaced.
    """
    target = path.resolve()
    temporary_path = target.with_name(f".streamminer-{os.urandom(6).hex()}{target.suffix}")
    try:
        if _is_pipe_or_device(path):
            yield path
            return
        temporary_path.touch(exist_ok=False)
        if target.exists():
            shutil.copymode(target, temporary_path)
        yield temporary_path
        temporary_path.replace(target)
    except OSError as error:
        error.filename = str(path)
        raise
    finally:
        with suppress(OSError):
            temporary_path.unlink()


def _is_pipe_or_device(path: Path) -> bool:
    return path.is_char_device() or path.is_fifo() or path == Path("/dev/stdout")
