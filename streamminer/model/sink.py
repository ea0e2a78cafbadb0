"""The protocol of a sink. Implementations register under `streamminer.sinks`."""

from collections.abc import Sequence
from typing import ClassVar, NamedTuple, Protocol

from streamminer.model.settings import Settings
from streamminer.model.settings.subscribers import Subscriber


class Delivery(NamedTuple):
    """An event as the outbox stores it."""

    outbox: str
    """The outbox's identifier. It is unchanged by a restart or a rebalance."""
    number: int
    """The event's sequence number, which increases within one outbox."""
    id: str
    stream: str
    kind: str
    """Such as "trend.started"."""
    body: bytes
    """The CloudEvent, as `Event.encode` gives it."""
    backfill: bool = False
    """Whether the event is about a bin that had ended long before it was closed."""

    @property
    def outbox_index(self) -> int:
        """The outbox's number within its state."""
        return int(self.outbox.rpartition("-")[2])


class Sink(Protocol):
    """Delivers events in order. It is created, used and closed on its own thread.

    The service has applied the subscriber's filters. Delivery is at least once: after a failure or
    a restart, every event for which `send` has not returned is sent again. A sink that can read
    back what it wrote should deduplicate those.

    A sink that stores events may add a method `check()`, which tests the destination and writes
    nothing. `test-alert` then calls it instead of sending a test alert.

    Silences apply to a sink that is `for_people`, or that sets `applies_silences = True`.
    """

    for_people: ClassVar[bool]
    """If set, the sink gets only alerts and no backfill, unless the subscriber says otherwise, and
    each `send` has the events of one bin of one stream."""

    def __init__(self, subscriber: Subscriber, settings: Settings) -> None:
        """Raise `SettingsError` if the subscriber's URL is invalid. This must not block."""

    def send(self, deliveries: Sequence[Delivery]) -> None:
        """Return once all `deliveries` are durably delivered, or raise `Unavailable` or `Gone`.

        After `Undeliverable` the events are sent one at a time, and each that still raises it is
        stored as a rejected event.
        """

    def refresh(self, alerts: Sequence[Delivery]) -> None:
        """Called about once a minute with the `alert.raised` of every alert that is still open."""

    def close(self) -> None: ...
