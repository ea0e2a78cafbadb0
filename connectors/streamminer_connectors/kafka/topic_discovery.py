"""Find the topics that match `source.topic_pattern`, once or continuously."""

import threading
from typing import Any

from streamminer.model.settings import Settings
from streamminer_connectors.kafka.clients import TopicClientFactory
from streamminer_connectors.kafka.reconnect import run_with_reconnect
from streamminer_connectors.topic_selection import TopicSelection

DISCOVERY_INTERVAL_SECONDS = 2.0
_RETRY_DELAY_SECONDS = 1.0


def _create_client_factory(selection: TopicSelection, settings: Settings) -> TopicClientFactory:
    """The factory needs a topic, which only its error messages use here."""
    return TopicClientFactory(selection.get_url("..."), settings.source.kafka)


def _list_matches(admin: Any, selection: TopicSelection) -> list[str]:
    return sorted(filter(selection.matches_pattern, admin.list_topics()))


def list_matching_topics(selection: TopicSelection, settings: Settings) -> list[str]:
    """Return the topics that match `selection.pattern` now. Raises `Unavailable`."""
    factory = _create_client_factory(selection, settings)
    with factory.translate_errors(), factory.create_admin() as admin:
        return _list_matches(admin, selection)


class TopicDiscovery:
    """Lists the matching topics on a thread, so that a poll never blocks on the broker."""

    def __init__(self, selection: TopicSelection, settings: Settings) -> None:
        self.topics: list[str] | None = None
        """None until the first response."""
        self.error_message: str | None = None
        self._selection = selection
        self._factory = _create_client_factory(selection, settings)
        self._closed = threading.Event()
        arguments = self._run_session, self._record_error, self._closed, _RETRY_DELAY_SECONDS
        threading.Thread(
            target=run_with_reconnect, args=arguments, name="kafka-topics", daemon=True
        ).start()

    def close(self) -> None:
        self._closed.set()

    def _run_session(self) -> None:
        with self._factory.create_admin() as admin:
            while not self._closed.is_set():
                self.topics, self.error_message = _list_matches(admin, self._selection), None
                self._closed.wait(DISCOVERY_INTERVAL_SECONDS)

    def _record_error(self, error: Exception) -> None:
        self.error_message = self._factory.describe_error(error)
