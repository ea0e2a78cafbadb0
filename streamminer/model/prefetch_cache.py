"""Passes work on a poll from the thread that prefetches it to the thread that processes it."""

from streamminer.model.source import Messages

_MAX_ENTRY_COUNT = 2
"""The poll that is about to be processed, and the next. An older one has been discarded."""


class PrefetchCache[T]:
    """Values by the identity of a `Messages` object. One thread may put while another pops."""

    def __init__(self) -> None:
        # An entry refers to its messages, so that their id is not reused.
        self._entries: dict[int, tuple[Messages, T]] = {}

    def put(self, messages: Messages, value: T) -> None:
        self._entries[id(messages)] = messages, value
        for key in list(self._entries)[:-_MAX_ENTRY_COUNT]:
            self._entries.pop(key, None)

    def pop(self, messages: Messages) -> T | None:
        entry = self._entries.pop(id(messages), None)
        return entry[1] if entry else None
