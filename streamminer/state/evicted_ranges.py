"""Offsets of evicted dead letters, kept so that replay can read the records from the topic."""

from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

from sqlalchemy import Connection, delete, func, insert, select

from streamminer.state.schema import evicted_ranges
from streamminer.state.sql import lock_counters

MAX_RANGE_COUNT = 1_000_000
_columns = evicted_ranges.c


class EvictedRange(NamedTuple):
    """The offsets from `start_offset` up to, but not including, `end_offset`."""

    number: int
    partition: int
    start_offset: int
    end_offset: int
    is_partial: bool
    """Whether the other lines of each record were counted."""


def add_offsets(connection: Connection, evicted: Iterable[tuple[Any, ...]]) -> None:
    """Store each (partition, offset, is_partial, is_replay_pending), as ranges."""
    rows: list[dict[str, Any]] = []
    for partition, offset, is_partial, is_replay_pending in sorted(evicted):
        row = {
            "partition": partition,
            "is_partial": is_partial,
            "is_replay_pending": is_replay_pending,
        }
        if rows and (row | {"end_offset": offset}).items() <= rows[-1].items():
            rows[-1]["end_offset"] += 1
        else:
            rows.append(row | {"start_offset": offset, "end_offset": offset + 1})
    if not rows:
        return
    first_number = (connection.scalar(select(func.max(_columns.number))) or 0) + 1
    numbered_rows = [row | {"number": number} for number, row in enumerate(rows, first_number)]
    connection.execute(insert(evicted_ranges), numbered_rows)
    oldest_number = first_number + len(rows) - MAX_RANGE_COUNT
    connection.execute(delete(evicted_ranges).where(_columns.number < oldest_number))


def count_offsets(connection: Connection, replay_only: bool = False) -> int:
    query = select(func.sum(_columns.end_offset - _columns.start_offset))
    return int(
        connection.scalar(query.where(_columns.is_replay_pending) if replay_only else query) or 0
    )


def request_replay(connection: Connection) -> None:
    connection.execute(evicted_ranges.update().values(is_replay_pending=True))


def list_pending_ranges(
    connection: Connection, partitions: Collection[int], max_offset_count: int
) -> list[EvictedRange]:
    """Return the first ranges to replay, of one of `partitions`, cut to `max_offset_count`."""
    query = select(*(_columns[name] for name in EvictedRange._fields))
    query = query.where(_columns.is_replay_pending, _columns.partition.in_(partitions))
    query = query.order_by(_columns.partition, _columns.start_offset).limit(max_offset_count)
    ranges: list[EvictedRange] = []
    for stored in map(EvictedRange._make, connection.execute(query).all()):
        if not max_offset_count or (ranges and stored.partition != ranges[0].partition):
            break
        end_offset = min(stored.end_offset, stored.start_offset + max_offset_count)
        ranges.append(stored._replace(end_offset=end_offset))
        max_offset_count -= end_offset - stored.start_offset
    return ranges


def remove_ranges(connection: Connection, ranges: Sequence[EvictedRange]) -> None:
    """Remove these results of `list_pending_ranges`. Only the last can be part of a range."""
    if ranges:
        lock_counters(connection)  # Serializes this with `add_offsets`.
        last = ranges[-1]
        is_last = _columns.number == last.number
        is_earlier = _columns.number.in_([evicted.number for evicted in ranges[:-1]])
        is_complete = is_earlier | (is_last & (_columns.end_offset == last.end_offset))
        connection.execute(delete(evicted_ranges).where(is_complete))
        connection.execute(
            evicted_ranges.update().where(is_last).values(start_offset=last.end_offset)
        )


def truncate_partition(connection: Connection, partition: int, offset: int) -> None:
    """Remove the offsets from `offset` on, which now belong to other records."""
    is_affected = (_columns.partition == partition) & (_columns.end_offset > offset)
    connection.execute(delete(evicted_ranges).where(is_affected, _columns.start_offset >= offset))
    connection.execute(evicted_ranges.update().where(is_affected).values(end_offset=offset))
