"""The `[[subscribers]]` tables."""

from typing import Annotated, Any

from msgspec import Meta

from streamminer.model.settings.section import NAME_PATTERN, SettingsSection


class Subscriber(SettingsSection, frozen=True):
    """A sink and its event filters.

    `url`, `secret`, `token` and the values of `kafka` may name a secret, as ${VARIABLE} or
    ${file:/path}.
    """

    url: str
    """"-", a .jsonl path, or a kafka, http(s), alertmanager or Apprise URL."""
    name: Annotated[str, Meta(pattern=NAME_PATTERN)] | None = None
    """Identifies it in logs and metrics, and preserves its outbox position if `url` changes."""
    types: list[str] | None = None
    """Event type patterns, such as "alert.*". By default alerts for a sink that notifies people,
    and otherwise all."""
    streams: list[str] | None = None
    """Only events of these streams."""
    items: list[str] | None = None
    """Only events about one of these items."""
    backfill: bool | None = None
    """Whether to deliver backfill events. By default false for a sink that notifies people."""
    silences: bool | None = None
    """Whether silences apply. By default true for a webhook and a sink that notifies people."""
    explained: bool | None = None
    """Whether to deliver the alerts that a promotion, a price or a holiday explains. By default
    false for a sink that notifies people."""
    parts: bool | None = None
    """Whether to deliver an alert that is `part_of` a rollup's alert in a subscribed stream. By
    default false for a sink that notifies people."""
    secret: str | None = None
    """The key that signs a webhook: "whsec_" and base64."""
    token: str | None = None
    """A bearer token for a webhook or Alertmanager."""
    kafka: dict[str, Any] | None = None
    """As `source.kafka`, which is the default for a topic on the source's brokers."""
