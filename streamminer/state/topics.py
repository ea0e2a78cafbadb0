"""The topics whose offsets a state holds. A topic's index in the list never changes."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import msgspec
from sqlalchemy import Connection, delete

from streamminer.model.errors import SettingsError
from streamminer.model.topics import MAX_TOPICS
from streamminer.state import schema
from streamminer.state.sql import lock_counters, read_meta, write_meta


class TopicRequest(NamedTuple):
    """The topics that a run is to read."""

    names: Sequence[str]
    matches_pattern: Callable[[str], bool] = lambda _: False
    join_settings: bytes | None = None
    """The JSON of the `[source.lines]` settings that the stored rows depend on."""
    topic_fields: Mapping[str, Mapping[str, Any]] = frozendict()
    """By topic, those of its `source.topic_fields` that stored sales depend on."""

    def includes_topic(self, topic: str) -> bool:
        return topic in self.names or self.matches_pattern(topic)


def describe_conflict(meta: Mapping[str, bytes], request: TopicRequest) -> str | None:
    """Return why the offsets in `meta` cannot be continued with `request`, or None.

    Topics may be added and removed, as long as one remains. A join cannot change.
    """
    stored = list_topics(meta)
    if not stored:
        return None
    if not any(map(request.includes_topic, stored)):
        requested = ", ".join(request.names) or "one that matches source.topic_pattern"
        return f"holds offsets in the topic {', '.join(stored)}, not {requested}"
    stored_join = meta.get(schema.JOIN_SETTINGS_KEY)
    if stored_join != request.join_settings:
        old, new = (
            (value or b"not set").decode() for value in (stored_join, request.join_settings)
        )
        return f"holds offsets for which source.lines was {old}, and it is now {new}"
    if stored_join and stored != list(request.names):
        return f"holds a join of {' with '.join(stored)}, not of {' with '.join(request.names)}"
    stored_fields = _decode_topic_fields(meta)
    for index, topic in enumerate(stored):
        old_fields, new_fields = stored_fields.get(topic, {}), request.topic_fields.get(topic, {})
        has_schema = get_topic_key(schema.MESSAGE_SCHEMA_KEY, index) in meta
        if has_schema and request.includes_topic(topic) and old_fields != new_fields:
            return f"holds sales of {topic} for which source.topic_fields was {old_fields}"
    return None


def _decode_topic_fields(meta: Mapping[str, bytes]) -> dict[str, Any]:
    return msgspec.json.decode(meta.get(schema.TOPIC_FIELDS_KEY, b"{}"), type=dict[str, Any])


def list_topics(meta: Mapping[str, bytes]) -> list[str]:
    first_topic = meta.get(schema.TOPIC_KEY, b"").decode()
    more_topics = msgspec.json.decode(meta.get(schema.MORE_TOPICS_KEY, b"[]"), type=list[str])
    return [first_topic, *more_topics] if first_topic else []


def register_topics(connection: Connection, names: Sequence[str]) -> list[str]:
    """Append those of `names` that are new to the stored topics, and return all topics."""
    lock_counters(connection)  # Two members may discover different topics at once.
    topics = list(dict.fromkeys([*list_topics(read_meta(connection)), *names]))
    if len(topics) > MAX_TOPICS:
        raise SettingsError(
            f"The topic {topics[MAX_TOPICS]} is over the limit of {MAX_TOPICS:,} topics for one "
            "state. Narrow source.topic_pattern."
        )
    if topics:
        values = {
            schema.TOPIC_KEY: topics[0].encode(),
            schema.MORE_TOPICS_KEY: msgspec.json.encode(topics[1:]),
        }
        write_meta(connection, values)
    return topics


def store_request(connection: Connection, request: TopicRequest) -> None:
    """Register the topics of `request`, in place of the stored ones if they conflict with it."""
    lock_counters(connection)
    if describe_conflict(read_meta(connection), request):
        delete_topics(connection)
    register_topics(connection, request.names)
    stored_fields = _decode_topic_fields(read_meta(connection))
    fields = {topic: f for topic, f in stored_fields.items() if not request.includes_topic(topic)}
    fields |= request.topic_fields
    if fields != stored_fields:
        write_meta(connection, {schema.TOPIC_FIELDS_KEY: msgspec.json.encode(fields)})
    if request.join_settings:
        write_meta(connection, {schema.JOIN_SETTINGS_KEY: request.join_settings})


def get_topic_key(key: str, topic_index: int) -> str:
    """Return the name in `meta` under which the topic at `topic_index` has its value of `key`."""
    return f"{key}/{topic_index}" if topic_index else key


def delete_topics(connection: Connection) -> None:
    """Delete the topics with their offsets, message schemas and joined rows. Sales are kept."""
    names = schema.meta.c.name
    topic_keys = [
        *(
            schema.TOPIC_KEY,
            schema.MORE_TOPICS_KEY,
            schema.TOPIC_FIELDS_KEY,
            schema.FAILURE_RATE_KEY,
        ),
        *(schema.MESSAGE_SCHEMA_KEY, schema.JOIN_SETTINGS_KEY, schema.JOIN_SNAPSHOT_KEY),
    ]
    is_topic_key = names.in_(topic_keys) | names.startswith(f"{schema.MESSAGE_SCHEMA_KEY}/")
    for statement in (
        schema.partitions.update().values(offset=None, log_fingerprint=None, end_offset=None),
        schema.streams.update().values(owner_partition=0, routing_history=b"{}"),
        schema.dead_letters.update().values(owner_partition=0),
        delete(schema.evicted_ranges),
        delete(schema.join_rows),
        delete(schema.join_orders),
        delete(schema.meta).where(is_topic_key),
    ):
        connection.execute(statement)
