"""Read a topic without joining a group or committing anything."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import closing

from streamminer.model.errors import Unavailable
from streamminer.model.settings import Settings
from streamminer.model.source import Messages, Position
from streamminer_connectors.plugins import open_source

_MAX_POLL_RECORDS = 10_000


class _StatelessOwner:
    def assigned(self, partitions: Collection[int]) -> Mapping[int, Position]:
        return {}

    def revoked(self, partitions: Collection[int]) -> None:
        """There is no state to release."""


def sample_topic(url: str, settings: Settings, limit: int | None = None) -> Iterator[Messages]:
    """Yield up to `limit` messages, from the earliest offsets to the current end offsets."""
    with closing(open_source(url, settings, _StatelessOwner())) as source:
        while limit != 0:
            poll = source.poll(0.1, min(limit or _MAX_POLL_RECORDS, _MAX_POLL_RECORDS))
            if poll.trouble:
                raise Unavailable(poll.trouble)
            if len(poll.messages):
                yield poll.messages
            if poll.at_end:
                return
            if limit:
                limit -= len(poll.messages)
