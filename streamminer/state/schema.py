"""The SQL tables. Each `Column` gives its stored name first, and its Python name as `key`.

A change to a stored name, here or in `model.stored_names`, needs a step in `migrations`.
"""

from hashlib import blake2b
from typing import Any

import msgspec
from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Dialect,
    Double,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    TypeDecorator,
    text,
)

from streamminer.model.source import RecordHeaders

# The names of the rows of the table `meta`.
FORMAT_KEY = "format"
STATE_ID_KEY = "id"
TOPIC_KEY = "topic"
MORE_TOPICS_KEY = "more_topics"
TOPIC_FIELDS_KEY = "topic_fields"
JOIN_SETTINGS_KEY = "join_settings"
JOIN_SNAPSHOT_KEY = "join_snapshot"
MOVED_TO_KEY = "moved"
SETTINGS_KEY = "settings"
IMMUTABLE_SETTINGS_KEY = "shape"
INFERRED_FIELDS_KEY = "recognised"
FILE_MAPPING_KEY = "mapping"
LOCALE_HINTS_KEY = "habits"
MESSAGE_SCHEMA_KEY = "decoder"
MESSAGE_SCHEMA_SETTINGS_KEY = "decoder_settings"
FAILURE_RATE_KEY = "failures"
CATEGORIES_KEY = "categories"


class Utf8Text(TypeDecorator[str]):
    """Text from outside, stored as UTF-8 bytes, because PostgreSQL's text cannot hold a NUL."""

    impl = LargeBinary
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: Dialect) -> bytes | None:
        return None if value is None else value.encode(errors="surrogatepass")

    def process_result_value(self, value: Any, dialect: Dialect) -> str | None:
        return None if value is None else bytes(value).decode(errors="surrogatepass")


class HeaderList(TypeDecorator[RecordHeaders]):
    """A record's headers as MessagePack, or NULL if it has none."""

    impl = LargeBinary
    cache_ok = True

    def process_bind_param(self, value: RecordHeaders | None, dialect: Dialect) -> bytes | None:
        return msgspec.msgpack.encode(value) if value else None

    def process_result_value(self, value: Any, dialect: Dialect) -> RecordHeaders:
        return msgspec.msgpack.decode(value, type=list[tuple[str, bytes | None]]) if value else ()


def hash_name(name: str | bytes) -> int:
    """Return the signed 64-bit row key of `name`, which may be too long for an index.

    The result is stored, so this function must never change.
    """
    data = name.encode(errors="surrogatepass") if isinstance(name, str) else name
    return int.from_bytes(blake2b(data, digest_size=8).digest(), signed=True)


def _create_primary_key(name: str) -> Column[int]:
    """In SQLite only a plain INTEGER key is the rowid, which needs no second index."""
    column_type = BigInteger().with_variant(Integer, "sqlite")
    return Column(name, column_type, primary_key=True, autoincrement=False)


metadata = MetaData()

meta = Table(
    "meta",
    metadata,
    Column("name", Text, primary_key=True),
    Column("value", LargeBinary, nullable=False),
)

# One row. Its lock is held until the commit, so sequence numbers become visible in order.
counters = Table(
    "counters",
    metadata,
    Column("events", BigInteger, nullable=False),
    Column("records", BigInteger, nullable=False),
)

members = Table(
    "members",
    metadata,
    Column("name", Text, primary_key=True),
    Column("started", Double, key="started_at", nullable=False),
    Column("seen", Double, key="last_heartbeat", nullable=False),
    Column("running", Boolean, key="is_running", nullable=False),
    Column("trouble", Utf8Text, key="last_error"),
)

# The lease and the committed offset of each partition, by its id (see `model.topics`).
partitions = Table(
    "partitions",
    metadata,
    _create_primary_key("partition"),
    Column("epoch", BigInteger, nullable=False),
    Column("member", Text, nullable=False),
    Column("added", Double, key="created_at", nullable=False),
    Column("offset", BigInteger),
    Column("witness", Utf8Text, key="log_fingerprint"),
    Column("end", BigInteger, key="end_offset"),
    # Identifies the last checkpoint, so that a commit whose response was lost is not repeated.
    Column("token", BigInteger, key="checkpoint_id"),
    # In a group with rollups, the local time before which all the partition's stores are stored.
    Column("read_until", BigInteger),
)

streams = Table(
    "streams",
    metadata,
    _create_primary_key("stream"),
    Column("name", Utf8Text, nullable=False),
    Column("home", BigInteger, key="owner_partition", nullable=False),
    Column("route", LargeBinary, key="routing_history"),
)

blobs = Table(
    "pieces",
    metadata,
    Column("stream", BigInteger, primary_key=True),
    Column("name", Text, primary_key=True),
    Column("version", BigInteger, nullable=False),
    Column("checksum", BigInteger, nullable=False),
    Column("data", LargeBinary, nullable=False),
)

# The outboxes. Delivered events stay as the event history until they are pruned.
events = Table(
    "events",
    metadata,
    _create_primary_key("number"),
    Column("outbox", BigInteger, nullable=False),
    Column("stream", BigInteger, nullable=False),
    Column("kind", Text, nullable=False),
    Column("backfill", Boolean, nullable=False),
    Column("closing", BigInteger, key="group_end_number", nullable=False),
    Column("id", Text, nullable=False),
    Column("subject", Utf8Text, nullable=False),
    Column("body", LargeBinary, nullable=False),
    Index("events_of_stream", "stream", "number"),
)

# The alert.raised event of each open alert, which may outlive the event history.
alerts = Table(
    "alerts",
    metadata,
    Column("stream", BigInteger, primary_key=True),
    Column("key", Text, primary_key=True),
    Column("number", BigInteger, nullable=False),
    Column("outbox", BigInteger, nullable=False),
    Column("kind", Text, nullable=False),
    Column("backfill", Boolean, nullable=False),
    Column("id", Text, nullable=False),
    Column("subject", Utf8Text, nullable=False),
    Column("body", LargeBinary, nullable=False),
)

cursors = Table(
    "cursors",
    metadata,
    Column("subscriber", Text, primary_key=True),
    Column("outbox", BigInteger, primary_key=True),
    Column("number", BigInteger, nullable=False),
    Column("label", Utf8Text, nullable=False),
    Column("scheme", Text, nullable=False),
    Column("kinds", Text, nullable=False),
    # The subscriber answered 410, or left the settings. No event is retained for it.
    Column("gone", Boolean, key="is_disabled", nullable=False),
    Column("error", Utf8Text),
    Column("failing_since", Double),
    Column("delivered_at", Double),
)

dead_letters = Table(
    "dead_letters",
    metadata,
    _create_primary_key("number"),
    # The owner of this partition replays the dead letter.
    Column("home", BigInteger, key="owner_partition", nullable=False),
    Column("replay", Boolean, key="is_replay_pending", nullable=False),
    Column("size", BigInteger, nullable=False),
    Column("topic", Utf8Text, nullable=False),
    Column("partition", BigInteger, nullable=False),
    Column("offset", BigInteger, nullable=False),
    Column("stamp", BigInteger, key="timestamp_us", nullable=False),
    Column("at", Double, key="created_at", nullable=False),
    Column("partly", Boolean, key="is_partial", nullable=False),
    Column("cause", Utf8Text, nullable=False),
    Column("key", LargeBinary),
    Column("value", LargeBinary),
    Column("headers", HeaderList),
    Index("dead_letters_to_replay", "is_replay_pending", "number", "size"),
)

# Runs of consecutive offsets whose dead letters were evicted. Replay reads them from the topic.
evicted_ranges = Table(
    "evicted_ranges",
    metadata,
    _create_primary_key("number"),
    Column("partition", BigInteger, nullable=False),
    Column("start_offset", BigInteger, nullable=False),
    Column("end_offset", BigInteger, nullable=False),
    Column("is_partial", Boolean, nullable=False),
    Column("is_replay_pending", Boolean, nullable=False),
    Index("evicted_ranges_to_replay", "is_replay_pending", "partition", "start_offset"),
)

# Events that a subscriber rejected permanently. Its cursor has moved past them.
rejected_events = Table(
    "rejected_events",
    metadata,
    Column("subscriber", Text, primary_key=True),
    Column("number", BigInteger, primary_key=True),
    Column("outbox", BigInteger, nullable=False),
    Column("kind", Text, nullable=False),
    Column("backfill", Boolean, nullable=False),
    Column("id", Text, nullable=False),
    Column("subject", Utf8Text, nullable=False),
    Column("body", LargeBinary, nullable=False),
    Column("cause", Utf8Text, nullable=False),
    Column("rejected_at", Double, nullable=False),
    Column("is_resend_pending", Boolean, nullable=False),
    Index("rejected_events_to_resend", "is_resend_pending", "subscriber", "number"),
)

silences = Table(
    "silences",
    metadata,
    _create_primary_key("id"),
    Column("matchers", LargeBinary, nullable=False),
    Column("comment", Utf8Text, nullable=False),
    Column("created_at", Double, nullable=False),
    Column("expires_at", Double, nullable=False),
)

# Whether a subscriber gets an alert's events: not while `silence_id` is set.
alert_decisions = Table(
    "alert_decisions",
    metadata,
    Column("subscriber", Text, primary_key=True),
    Column("key", Text, primary_key=True),
    Column("stream", BigInteger, primary_key=True),
    Column("outbox", BigInteger, nullable=False),
    Column("silence_id", BigInteger),
    # The subscriber's cursor has skipped the alert.raised, and it has not been sent since.
    Column("is_pending", Boolean, nullable=False),
    Index("alert_decisions_to_release", "subscriber", "is_pending"),
)

# Records that wait until their stream has been transferred to their partition.
deferred_records = Table(
    "parked",
    metadata,
    _create_primary_key("number"),
    Column("stream", BigInteger, nullable=False),
    Column("partition", BigInteger, nullable=False),
    Column("offset", BigInteger, nullable=False),
    Column("stamp", BigInteger, key="timestamp_us", nullable=False),
    Column("key", LargeBinary),
    Column("value", LargeBinary),
    Column("headers", HeaderList),
    Index("parked_of_stream", "stream", "partition", "number"),
)

# The latest version of each header and line of a join. The columns are those of `JoinRow`.
join_rows = Table(
    "join_rows",
    metadata,
    Column("id", LargeBinary, primary_key=True),
    # Not first in the key, or SQLite scans all headers to find those of some orders.
    Column("is_line", Boolean, primary_key=True),
    Column("key", LargeBinary, nullable=False),
    Column("data", LargeBinary, nullable=False),
    Column("is_deleted", Boolean, nullable=False),
    Column("partition", BigInteger, nullable=False),
    Column("offset", BigInteger, nullable=False),
    Column("timestamp_us", BigInteger, nullable=False),
    Index("join_rows_of_order", "key"),
    sqlite_with_rowid=False,
)


def _create_partial_index(name: str, required_column: str, *columns: str) -> Index:
    condition = text(f"{required_column} IS NOT NULL")
    return Index(name, *columns, sqlite_where=condition, postgresql_where=condition)


# One row for each join key. Wall times are in microseconds.
join_orders = Table(
    "join_orders",
    metadata,
    Column("key", LargeBinary, primary_key=True),
    # The owner of this partition of the headers releases the order.
    Column("partition", BigInteger, nullable=False),
    Column("version", BigInteger, nullable=False),
    Column("time", BigInteger, nullable=False),
    Column("stream", BigInteger),
    Column("is_counted", Boolean, nullable=False),
    # The wall time of the first change that the engine has not received, if there is one.
    Column("changed_at", BigInteger),
    # The wall time since which it has had no valid header, if it has none.
    Column("waiting_since", BigInteger),
    _create_partial_index("join_orders_pending", "changed_at", "time", "key"),
    _create_partial_index("join_orders_of_stream", "stream", "stream", "time"),
    _create_partial_index("join_orders_waiting", "waiting_since", "waiting_since"),
    sqlite_with_rowid=False,
)

gaps = Table(
    "gaps",
    metadata,
    _create_primary_key("number"),
    Column("partition", BigInteger, nullable=False),
    Column("cause", Text, nullable=False),
    Column("expected", BigInteger, nullable=False),
    Column("resumed", BigInteger, nullable=False),
    Column("text", Utf8Text, nullable=False),
    Column("at", Double, key="created_at", nullable=False),
)
