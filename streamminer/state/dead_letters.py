"""The bounded store of dead letters, and their replay flags."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import batched
from operator import attrgetter
from typing import Any, NamedTuple

import msgspec
from sqlalchemy import Connection, Row, delete, func, insert, select

from streamminer.model.topics import get_partition_number
from streamminer.state import evicted_ranges
from streamminer.state.backends.base import StateBackend
from streamminer.state.records import DeadLetter
from streamminer.state.schema import dead_letters
from streamminer.state.sql import MAX_PARAMETER_COUNT, allocate_numbers, convert_row, read_meta
from streamminer.state.topics import list_topics

MAX_STORED_BYTES = 256 << 20
PAGE_SIZE = 2_000
_columns = dead_letters.c


class ReplayResult(NamedTuple):
    """The columns to update after a replay. With `updates` None, the dead letter is deleted."""

    partition: int
    number: int
    updates: Mapping[str, object] | None = None


def add_dead_letters(
    connection: Connection, new_letters: Sequence[DeadLetter], max_count: int
) -> int:
    """Store `new_letters`, evict the oldest beyond `max_count`, and return the evicted count."""
    if not new_letters:
        return 0
    numbers = allocate_numbers(connection, "records", len(new_letters))
    rows = [
        msgspec.structs.asdict(letter) | {"number": number, "owner_partition": letter.partition}
        for number, letter in zip(numbers[-max_count:], new_letters[-max_count:], strict=True)
    ]
    connection.execute(insert(dead_letters), rows)
    newest_first = _columns.number.desc()
    ranked = select(
        _columns.number,
        func.row_number().over(order_by=newest_first).label("rank"),
        func.sum(_columns.size).over(order_by=newest_first).label("bytes"),
    ).subquery()
    is_over_limit = (ranked.c.rank > max_count) | (ranked.c.bytes > MAX_STORED_BYTES)
    last_evicted = connection.scalar(select(func.max(ranked.c.number)).where(is_over_limit))
    names = ("topic", "partition", "offset", "is_partial", "is_replay_pending")
    evicted = list(map(attrgetter(*names), new_letters[:-max_count]))
    if last_evicted is not None:
        statement = delete(dead_letters).where(_columns.number <= last_evicted)
        evicted += map(tuple, connection.execute(statement.returning(*_columns[names])))
    topics = list_topics(read_meta(connection))  # A pipe is not among them: it cannot be reread.
    evicted_ranges.add_offsets(connection, [row[1:] for row in evicted if row[0] in topics])
    return len(evicted)


def count_dead_letters(connection: Connection) -> int:
    return connection.execute(select(func.count()).select_from(dead_letters)).scalar_one()


def list_numbers(connection: Connection, replay_only: bool = False) -> set[int]:
    query = select(_columns.number)
    return set(
        connection.scalars(query.where(_columns.is_replay_pending) if replay_only else query)
    )


def list_pending_replays(
    connection: Connection, partitions: Collection[int]
) -> list[tuple[int, DeadLetter]]:
    """Return the oldest dead letters that `partitions` must replay, each with its partition."""
    query = select(dead_letters).where(
        _columns.is_replay_pending, _columns.owner_partition.in_(partitions)
    )
    rows = connection.execute(query.order_by(_columns.number).limit(PAGE_SIZE))
    return [(row.owner_partition, _decode_row(row)) for row in rows]


def apply_replay_results(connection: Connection, results: Sequence[ReplayResult]) -> None:
    counted_numbers = [result.number for result in results if result.updates is None]
    for numbers in batched(counted_numbers, MAX_PARAMETER_COUNT, strict=False):
        connection.execute(delete(dead_letters).where(_columns.number.in_(numbers)))
    for _, number, updates in results:
        if updates is not None:
            update_dead_letter(connection, number, updates)


def update_dead_letter(connection: Connection, number: int, updates: Mapping[str, object]) -> None:
    connection.execute(dead_letters.update().where(_columns.number == number).values(updates))


def mark_for_replay(connection: Connection, numbers: Collection[int]) -> None:
    statement = dead_letters.update().values(is_replay_pending=True)
    for chunk in batched(sorted(numbers), MAX_PARAMETER_COUNT, strict=False):
        connection.execute(statement.where(_columns.number.in_(chunk)))


def iterate_dead_letters(backend: StateBackend) -> Iterator[DeadLetter]:
    """Yield all, oldest first, in pages, so that a slow consumer holds no transaction open."""
    last_number = 0
    while True:
        query = select(dead_letters).where(_columns.number > last_number)
        with backend.begin_read() as connection:
            rows = connection.execute(query.order_by(_columns.number).limit(200)).all()
        if not rows:
            return
        yield from map(decode_dead_letter, rows)
        last_number = rows[-1].number


def decode_dead_letter(row: Row[Any]) -> DeadLetter:
    """Return `row` for display: with its partition's number within the topic, not its id."""
    return msgspec.structs.replace(_decode_row(row), partition=get_partition_number(row.partition))


def _decode_row(row: Row[Any]) -> DeadLetter:
    return DeadLetter(**convert_row(row, DeadLetter.__struct_fields__))
