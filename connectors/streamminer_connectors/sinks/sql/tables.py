"""The sink's tables, and the conversion of an event to a row. docs/sql.md documents them.

A column's `info["path"]` is the path of its value in the event's `data`.
"""

from collections.abc import Callable, Mapping
from datetime import datetime
from functools import cache
from typing import Any

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    DateTime,
    Double,
    Index,
    MetaData,
    Numeric,
    Table,
    Text,
)

ITEM_SEPARATOR = " + "
_MONEY = Numeric[float](asdecimal=False)

type Row = dict[str, Any]


def _create_column(
    name: str, column_type: Any, path: str = "", convert: Callable[[Any], Any] | None = None
) -> Column[Any]:
    return Column(name, column_type, info={"path": (path or name).split("."), "convert": convert})


def _parse_local_time(time: str | int) -> datetime | None:
    return datetime.fromisoformat(time).replace(tzinfo=None) if isinstance(time, str) else None


def _parse_offset_minutes(time: str | int) -> int | None:
    offset = datetime.fromisoformat(time).utcoffset() if isinstance(time, str) else None
    return None if offset is None else int(offset.total_seconds() / 60)


def _get_tick(time: str | int) -> int | None:
    return time if isinstance(time, int) else None


def _create_time_columns(name: str, path: str = "") -> list[Column[Any]]:
    """Return a column for a local time, and one for an integer time. One of them is null."""
    return [
        _create_column(f"{name}_time", DateTime, path or name, _parse_local_time),
        _create_column(f"{name}_tick", BigInteger, path or name, _get_tick),
    ]


def _create_common_columns() -> list[Column[Any]]:
    return [
        Column("id", Text, primary_key=True),
        Column("service", Text, nullable=False),
        _create_column("stream", Text),
        _create_column("rollup", Text),
        *_create_time_columns("start"),
        *_create_time_columns("end"),
        _create_column("utc_offset_minutes", BigInteger, "end", _parse_offset_minutes),
        _create_column("utility", _MONEY),
        _create_column("baskets", BigInteger),
    ]


def _create_itemset_columns() -> list[Column[Any]]:
    return [
        Column("match_key", Text, nullable=False),
        Column("is_open", Boolean, nullable=False),
        _create_column("kind", Text),
        _create_column("items", Text, convert=ITEM_SEPARATOR.join),
        _create_column("names", Text, convert=ITEM_SEPARATOR.join),
        _create_column("item_count", BigInteger, "items", len),
        _create_column("slope", Double),
        _create_column("share", Double),
        _create_column("periods", BigInteger),
    ]


metadata = MetaData()

findings = Table(
    "streamminer_findings",
    metadata,
    *_create_common_columns(),
    *_create_itemset_columns(),
    *_create_time_columns("found", "end"),
    _create_column("z", Double),
    Index("streamminer_findings_match_key", "match_key"),
)

alerts = Table(
    "streamminer_alerts",
    metadata,
    *_create_common_columns(),
    *_create_itemset_columns(),
    _create_column("alert_key", Text, "key"),
    _create_column("text", Text),
    *_create_time_columns("raised"),
    _create_column("cause", Text, "evidence.cause"),
    _create_column("explained_by", Text, "evidence.explained_by"),
    _create_column("occasion", Text, "evidence.occasion"),
    _create_column("is_urgent", Boolean, "evidence.urgent"),
    _create_column("net_utility", _MONEY, "evidence.net_utility"),
    *_create_time_columns("since", "evidence.since"),
    _create_column("utility_a_bin", _MONEY, "evidence.utility_a_bin"),
    _create_column("usual_utility_a_bin", _MONEY, "evidence.usual_utility_a_bin"),
    _create_column("last_sale_time", DateTime, "evidence.last_sale", _parse_local_time),
    _create_column("expected_baskets", Double, "evidence.expected_baskets"),
    _create_column("lost_utility", _MONEY, "evidence.lost_utility"),
    _create_column("where_text", Text, "where.text"),
    _create_column("changed_stores", BigInteger, "where.changed"),
    _create_column("trading_stores", BigInteger, "where.trading"),
    _create_column("is_part", Boolean, "part_of", bool),
    _create_column("evidence", JSON(none_as_null=True)),
    *_create_time_columns("resolved", "resolution.end"),
    _create_column("outcome", Text, "resolution.outcome"),
    _create_column("resolution_text", Text, "resolution.text"),
    Index("streamminer_alerts_match_key", "match_key"),
)

windows = Table(
    "streamminer_windows",
    metadata,
    *_create_common_columns(),
    _create_column("measure", Text),
    _create_column("is_incomplete", Boolean, "incomplete"),
    _create_column("min_utility", _MONEY, "thresholds.min_utility"),
    _create_column("min_slope", Double, "thresholds.min_slope"),
    _create_column("min_share", Double, "thresholds.min_share"),
    _create_column("onshelf_min_utility", _MONEY, "thresholds.onshelf_min_utility"),
    _create_column("are_thresholds_raised", Boolean, "thresholds.raised"),
    *(
        _create_column(f"{name}_count", BigInteger, f"counts.{name}")
        for name in ("started", "ended", "entered", "left", "filtered")
    ),
    *(
        _create_column(f"open_{name}", BigInteger, f"counts.{name}")
        for name in ("trends", "onshelf", "alerts")
    ),
)

# One row for each item of a finding or an alert, to join to a product table.
items = Table(
    "streamminer_items",
    metadata,
    Column("id", Text, primary_key=True),
    Column("position", BigInteger, primary_key=True),
    Column("item", Text, nullable=False),
    Column("name", Text, nullable=False),
)

# The id of each event that has taken effect, written in the same transaction as its effect.
applied_events = Table("streamminer_applied_events", metadata, Column("id", Text, primary_key=True))


def extract_values(table: Table, data: Mapping[str, Any]) -> Row:
    """Return the value in the event data `data`, or None, of each column that has a path."""
    row = {}
    for name, path, convert in _list_extractors(table):
        value: Any = data
        for key in path:
            value = None if value is None else value.get(key)
        row[name] = convert(value) if convert and value is not None else value
    return row


@cache
def _list_extractors(table: Table) -> list[tuple[str, list[str], Any]]:
    return [(c.name, c.info["path"], c.info["convert"]) for c in table.columns if c.info]
