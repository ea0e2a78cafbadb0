"""Exports dead letters as editable JSON Lines, and requests their replay."""

import base64
from collections.abc import Collection, Iterable, Iterator
from datetime import UTC, datetime
from typing import Any

import msgspec

from streamminer.model.errors import InputError, SettingsError
from streamminer.state import dead_letters, evicted_ranges
from streamminer.state.backends.base import StateBackend
from streamminer.state.records import DeadLetter


class _EditedRow(msgspec.Struct):
    number: int
    value: Any = None
    value_base64: bytes | None = None


def export_dead_letter(letter: DeadLetter) -> bytes:
    """Return one JSON line. A key or value that is not UTF-8 gets the suffix `_base64`."""
    row: dict[str, object] = {
        "number": letter.number,
        "topic": letter.topic,
        "partition": letter.partition,
        "offset": letter.offset,
        "cause": letter.cause,
        "partly": letter.is_partial,
        "at": datetime.fromtimestamp(letter.created_at, UTC),
    }
    for name, data in ("key", letter.key), ("value", letter.value):
        try:
            row[name] = None if data is None else data.decode()
        except UnicodeError:
            row[f"{name}_base64"] = base64.b64encode(data or b"").decode()
    if letter.headers:
        row["headers_base64"] = letter.headers
    return msgspec.json.encode(row)


def read_edits(file_name: str, lines: Iterable[bytes]) -> dict[int, bytes | None]:
    """Return the value for each dead letter number in an export. A value may be text or JSON."""
    edits = {}
    for line_number, line in enumerate(lines, 1):
        try:
            if text := line.decode("utf-8-sig").strip():
                row = msgspec.json.decode(text, type=_EditedRow)
                if row.value is None:
                    edits[row.number] = row.value_base64
                elif isinstance(row.value, str):
                    edits[row.number] = row.value.encode()
                else:  # Keep the raw JSON, because a float would round its amounts.
                    edits[row.number] = bytes(
                        msgspec.json.decode(text, type=dict[str, msgspec.Raw])["value"]
                    )
        except (msgspec.DecodeError, UnicodeError) as error:
            raise InputError(
                f"{file_name}, line {line_number}: {error}. Expected a line from "
                "`streamminer dead-letters export`, with only its value edited."
            ) from None
    return edits


def select_dead_letters(backend: StateBackend, numbers: Collection[int]) -> Iterator[DeadLetter]:
    """Return the dead letters with `numbers`, or all."""
    _require_dead_letters(backend, numbers)
    requested_numbers = set(numbers)
    return (
        letter
        for letter in dead_letters.iterate_dead_letters(backend)
        if not requested_numbers or letter.number in requested_numbers
    )


def _require_dead_letters(backend: StateBackend, numbers: Collection[int]) -> None:
    with backend.begin_read() as connection:
        unknown_numbers = sorted(set(numbers) - dead_letters.list_numbers(connection))
    if unknown_numbers:
        raise SettingsError(
            f"There is no dead letter {unknown_numbers[0]}: it may have been replayed already. "
            "`streamminer dead-letters list` shows the stored ones."
        )


def request_replay(
    backend: StateBackend, numbers: Collection[int], edits: dict[int, bytes | None]
) -> set[int]:
    """Apply `edits`, and mark those dead letters and `numbers` for replay. Return their numbers.

    With neither argument, every dead letter is marked, including the evicted ones.
    """
    _require_dead_letters(backend, [*numbers, *edits])
    with backend.begin_write() as connection:
        for number, value in edits.items():
            dead_letters.update_dead_letter(
                connection, number, {"value": value, "size": len(value or b"")}
            )
        marked_numbers = {*numbers, *edits} or dead_letters.list_numbers(connection)
        dead_letters.mark_for_replay(connection, marked_numbers)
        if not (numbers or edits):
            evicted_ranges.request_replay(connection)
    return marked_numbers
