"""A topic's message decoder. In a group, every member uses the schema that was stored first."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from hashlib import blake2b

import msgspec
import numpy as np

from streamminer.model.arrays import Hashes
from streamminer.model.batch import Batch
from streamminer.model.hashing import combine_hashes
from streamminer.model.read_result import ReadResult
from streamminer.model.settings import Settings
from streamminer.model.source import Messages
from streamminer.model.stream_names import ALIASES_META_KEY, apply_stream_aliases
from streamminer.model.topics import TopicIndex
from streamminer.runtime.lifecycle import Lifecycle
from streamminer.state.schema import MESSAGE_SCHEMA_KEY
from streamminer.state.store import GroupCheckpointStore
from streamminer.state.topics import get_topic_key
from streamminer_connectors.decoding.decoder import MessageDecoder
from streamminer_connectors.decoding.inferred_schema import get_stored_fields, keep_stored_streams
from streamminer_connectors.inference.pinned_catalogue import PinnedCatalogue


class FeedDecoder:
    """Decodes with the stored schema, retrying while the schema registry is unavailable.

    Unless `has_committed_offset`, a stored schema is ignored and inferred again.
    """

    def __init__(
        self,
        settings: Settings,
        meta: Mapping[str, bytes],
        lifecycle: Lifecycle,
        has_committed_offset: bool,
        topics: TopicIndex,
        topic: str,
        get_catalogue: Callable[[], PinnedCatalogue],
    ) -> None:
        self._topics = topics
        topic_index = topics.names.index(topic)
        self.schema_key = get_topic_key(MESSAGE_SCHEMA_KEY, topic_index)
        self._topic_index = topic_index
        self._lifecycle = lifecycle
        self._settings = keep_stored_streams(
            settings, {} if topic_index else get_stored_fields(meta)
        )
        self._stream_aliases = msgspec.json.decode(meta.get(ALIASES_META_KEY, b"{}"))
        stored_schema = meta.get(self.schema_key) if has_committed_offset else None
        self._get_catalogue = get_catalogue
        self._open_decoder(stored_schema)

    def has_schema(self) -> bool:
        return self._decoder.has_schema

    def prefetch_messages(self, messages: Messages) -> None:
        self._decoder.prefetch(messages)

    def decode_messages(self, messages: Messages) -> ReadResult:
        if self._catalogue is not self._get_catalogue():
            self.close()
            self._open_decoder(self.serialize_schema())
        read_result = self._lifecycle.call_with_retry(
            lambda: self._decoder.decode(messages), self._lifecycle.registry_health
        )
        if self._decoder.is_cdc:
            read_result = replace(
                read_result, batch=scope_ids(read_result.batch, self._topic_index)
            )
        if len(self._topics.names) > 1:
            read_result = replace(read_result, batch=_clear_keyed_flags(read_result.batch))
        return apply_stream_aliases(read_result, self._stream_aliases)

    def pop_key_changes(self) -> list[str]:
        return self._decoder.pop_key_changes()

    def serialize_schema(self) -> bytes | None:
        """Return the schema to store, or None, which must not overwrite another member's."""
        return self._decoder.serialize_state() if self._decoder.has_schema else None

    def close(self) -> None:
        self._decoder.close()

    def _open_decoder(self, schema: bytes | None) -> None:
        self._catalogue = self._get_catalogue()
        settings = msgspec.structs.replace(self._settings, catalogue=self._catalogue.settings)
        self._decoder = MessageDecoder(settings, schema, self._catalogue)


class GroupFeedDecoder(FeedDecoder):
    """Proposes its inferred schema to the group, and adopts the group's."""

    def __init__(
        self,
        settings: Settings,
        store: GroupCheckpointStore,
        lifecycle: Lifecycle,
        has_committed_offset: bool,
        topics: TopicIndex,
        topic: str,
        get_catalogue: Callable[[], PinnedCatalogue],
    ) -> None:
        super().__init__(
            settings, store.meta, lifecycle, has_committed_offset, topics, topic, get_catalogue
        )
        self._store = store
        inputs = settings.fields, settings.catalogue, settings.source.decimal_scale
        self._settings_hash = blake2b(msgspec.json.encode(inputs), digest_size=16).digest()

    def has_schema(self) -> bool:
        if not super().has_schema():
            self._adopt_group_schema()
        return super().has_schema()

    def decode_messages(self, messages: Messages) -> ReadResult:
        had_schema = self.has_schema()
        read_result = super().decode_messages(messages)
        if not had_schema and super().has_schema() and self._adopt_group_schema():
            return super().decode_messages(messages)
        return read_result

    def _adopt_group_schema(self) -> bool:
        """Propose this member's schema, if any. Return whether the group's has replaced it."""
        proposal = self.serialize_schema()
        group_schema = self._lifecycle.call_with_retry(
            lambda: self._store.agree_on_schema(self.schema_key, self._settings_hash, proposal)
        )
        if group_schema == proposal:
            return False
        self._decoder.close()
        self._open_decoder(group_schema)
        return True


def scope_ids(batch: Batch, topic_index: int) -> Batch:
    """Make the ids of `batch` differ from other topics'. A primary key is unique in one table."""
    if not topic_index:
        return batch

    def scope_hashes(hashes: Hashes) -> Hashes:
        scoped = combine_hashes(np.full(len(hashes), topic_index, np.uint64), hashes.copy())
        return np.where(hashes == 0, hashes, scoped | np.uint64(1))

    return replace(
        batch,
        id=scope_hashes(batch.id),
        line_id=None if batch.line_id is None else scope_hashes(batch.line_id),
        omitted=batch.omitted and batch.omitted._replace(id=scope_hashes(batch.omitted.id)),
    )


def _clear_keyed_flags(batch: Batch) -> Batch:
    """Make each stream wait for every partition: its key confines it only within one topic."""
    arrival = batch.arrival and batch.arrival._replace(is_keyed=np.zeros(len(batch), np.bool_))
    return replace(batch, arrival=arrival)
