"""The live input of a run: its topics, and the one source that reads them all."""

from collections.abc import Callable, Mapping
from functools import partial

import msgspec
from msgspec.structs import replace

from streamminer.engine import get_immutable_settings
from streamminer.model.settings import Settings
from streamminer.model.source import Owner, Source
from streamminer.model.topics import TopicIndex
from streamminer.runtime.lifecycle import Lifecycle
from streamminer.runtime.multi_topic_source import MultiTopicSource
from streamminer.state.backends.base import StateBackend
from streamminer.state.topics import TopicRequest, register_topics
from streamminer_connectors.plugins import open_source
from streamminer_connectors.topic_selection import get_topic_settings, select_topics
lazy from streamminer_connectors.kafka.topic_discovery import TopicDiscovery

type SourceFactory = Callable[[Owner], Source]


class Feed:
    """Opens the topics of `url`. `factories` replaces the plugin, for all topics or by topic."""

    def __init__(
        self,
        url: str,
        settings: Settings,
        factories: SourceFactory | Mapping[str, SourceFactory] | None,
        backend: StateBackend,
        lifecycle: Lifecycle,
    ) -> None:
        self.selection = select_topics(url, settings)
        self.topics = TopicIndex(self.selection.names)
        """Valid once `load_topics` has been called."""
        self._settings = settings
        self._factories = factories
        self._backend = backend
        self._lifecycle = lifecycle

    def create_request(self) -> TopicRequest | None:
        """Return what the state must be compatible with, or None if the URL names no topic."""
        selection, lines = self.selection, self._settings.source.lines
        join_settings = None
        if selection.lines_topic:
            join_settings = msgspec.json.encode(
                {"topic": lines.topic, "key": lines.key, "header_key": lines.header_key}
            )
        if "" in selection.names:
            return None
        common_settings = get_immutable_settings(self._settings)
        topic_fields = {}
        for topic in self._settings.source.topic_fields:
            values = get_immutable_settings(get_topic_settings(self._settings, topic))
            topic_fields[topic] = {k: v for k, v in values.items() if v != common_settings.get(k)}
        return TopicRequest(selection.names, selection.matches_pattern, join_settings, topic_fields)

    def load_topics(self, stored_topics: list[str]) -> None:
        if "" not in self.selection.names:
            self.topics.names = tuple(stored_topics)

    def open_source(self, owner: Owner, *, shared: bool = False) -> Source:
        """Return a source whose partitions are partition ids. With `shared` it joins the group."""
        selection = self.selection
        open_topic = partial(self._open_topic, shared=shared)
        if selection.is_single_topic and self.topics.names == selection.names:
            return open_topic(selection.names[0], owner)
        return MultiTopicSource(
            selection.names,
            owner,
            open_topic,
            self._register_topic,
            TopicDiscovery(selection, self._settings) if selection.pattern else None,
            is_co_partitioned=shared and selection.lines_topic is not None,
        )

    def _open_topic(self, topic: str, owner: Owner, *, shared: bool) -> Source:
        if isinstance(self._factories, Mapping):
            return self._factories[topic](owner)
        if self._factories:
            return self._factories(owner)
        settings = self._settings
        if shared and self.topics.get_first_id(topic):
            # Each topic's consumer is a member of its own, so each topic has a group of its own.
            options = settings.source.kafka
            options = options | {"group_id": f"{options.get('group_id') or settings.name}.{topic}"}
            settings = replace(settings, source=replace(settings.source, kafka=options))
        is_member = shared and topic != self.selection.lines_topic
        return open_source(self.selection.get_url(topic), settings, owner, is_member)

    def _register_topic(self, topic: str) -> int:
        def store_topic() -> list[str]:
            with self._backend.begin_write() as connection:
                return register_topics(connection, [topic])

        if topic not in self.topics.names:
            self.load_topics(self._lifecycle.call_with_retry(store_topic))
        return self.topics.get_first_id(topic)
