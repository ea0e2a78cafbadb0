"""The event envelope: CloudEvents 1.0 in JSON."""

from functools import cache
from hashlib import blake2b
from typing import Any, Literal
from urllib.parse import quote

import msgspec

EVENT_TYPE_PREFIX = "streamminer."

type EventKind = Literal[
    "trend.started",
    "trend.ended",
    "onshelf.entered",
    "onshelf.left",
    "window.closed",
    "alert.raised",
    "alert.resolved",
    "feed.changed",
]


class Event(msgspec.Struct, kw_only=True, frozen=True):
    """One CloudEvent. `subject` is the stream, and `data` depends on the type."""

    specversion: str = "1.0"
    id: str
    source: str
    type: str
    subject: str
    time: str | msgspec.UnsetType = msgspec.UNSET
    """The end of the bin whose closing caused it. RFC 3339 needs an offset, so this is absent
    where the zone is unknown."""
    datacontenttype: str = "application/json"
    data: dict[str, Any]

    @property
    def kind(self) -> str:
        """The type without its prefix, such as "trend.started"."""
        return self.type.removeprefix(EVENT_TYPE_PREFIX)

    def encode(self) -> bytes:
        return msgspec.json.encode(self)

    @staticmethod
    def decode(body: bytes) -> Event:
        return msgspec.json.decode(body, type=Event)


def make_event(
    service_name: str,
    kind: EventKind,
    data: dict[str, Any],
    discriminator: object,
    time: str | None = None,
) -> Event:
    """Return an event of the service `service_name` about the stream `data["stream"]`.

    `discriminator` distinguishes it from the stream's other events of this `kind`. The id is a hash
    of these four values, so it is the same on every replay.
    """
    stream = data["stream"]
    identity = msgspec.json.encode((service_name, kind, stream, discriminator))
    return Event(
        id=blake2b(identity, digest_size=16).hexdigest(),
        source=_get_source_uri(service_name),
        type=EVENT_TYPE_PREFIX + kind,
        subject=stream,
        time=time or msgspec.UNSET,
        data=data,
    )


@cache
def _get_source_uri(service_name: str) -> str:
    return f"/streamminer/{quote(service_name, safe='')}"
