"""The `[service]` section."""

from typing import Annotated, Literal

from msgspec import Meta

from streamminer.model.settings.section import SettingsSection
from streamminer.model.settings.time import parse_duration


class ServiceSettings(SettingsSection, frozen=True):
    """State storage, retention, health checks and logging."""

    state: str | None = None
    """A directory, or a postgresql:// URL. If unset, a topic's state is stored under `name` in the
    user's state directory, and a file's state is not stored."""
    group: bool = True
    """On PostgreSQL, share the topic's partitions among the processes with this `name`. The topic
    must be keyed by stream. If false, one process reads all partitions, with any keys."""
    history: Annotated[int, Meta(ge=0, le=10**12)] = 100_000
    """The number of newest events to retain. Undelivered events are always retained."""
    dead_letters: Annotated[int, Meta(ge=1, le=1_000_000)] = 10_000
    """The number of newest dead letters to retain."""
    failures: Annotated[int, Meta(ge=0, le=1_000_000)] = 20
    """Stop after this many undecodable messages if no sale has ever been read. Zero disables."""
    stuck_after: str = "10m"
    """/healthz fails once the poll loop has made no progress for this long."""
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    """The minimum level that is logged."""
    log_format: Literal["auto", "json", "plain"] = "auto"
    """With "auto", plain text on a terminal, and otherwise one JSON object per line."""

    def __post_init__(self) -> None:
        if not parse_duration(self.stuck_after, "service.stuck_after"):
            raise ValueError("service.stuck_after must be more than zero")
