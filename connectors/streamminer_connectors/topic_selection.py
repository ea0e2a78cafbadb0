"""The topics that `source.url`, `source.topic_pattern` and `source.lines` select."""

import re
from dataclasses import dataclass
from urllib.parse import urlsplit

from msgspec.structs import asdict, replace

from streamminer.model.errors import SettingsError
from streamminer.model.settings import Settings
from streamminer_connectors.secrets import redact_url, resolve_secrets, split_scheme


@dataclass(frozen=True)
class TopicSelection:
    """The topics of one source URL. Only a kafka:// URL may list several, or have a pattern."""

    url: str
    """With its secrets resolved."""
    names: tuple[str, ...]
    """The topics that the URL lists, followed by `lines_topic`."""
    pattern: re.Pattern[str] | None = None
    lines_topic: str | None = None
    excluded_names: frozenset[str] = frozenset()
    """The topics of the subscribers, which `pattern` must not feed back into the service."""

    @property
    def is_single_topic(self) -> bool:
        return len(self.names) == 1 and self.pattern is None

    def get_url(self, topic: str) -> str:
        """Return the URL of `topic` alone."""
        if self.is_single_topic:
            return self.url
        scheme, address = split_scheme(self.url)
        return f"{scheme}://{address.partition('/')[0]}/{topic}"

    def matches_pattern(self, topic: str) -> bool:
        """Return whether `pattern` selects `topic`. It never selects Kafka's internal topics."""
        is_excluded = topic.startswith("__") or topic in self.excluded_names
        return not is_excluded and bool(self.pattern and self.pattern.fullmatch(topic))


def parse_kafka_url(url: str) -> tuple[list[str], list[str]]:
    """Return the servers and the distinct topics of a kafka:// `url`, without validating them."""
    servers, _, path = split_scheme(url)[1].partition("/")
    topics = filter(None, map(str.strip, path.strip("/").split(",")))
    return [server.strip() for server in servers.split(",")], list(dict.fromkeys(topics))


def get_topic_settings(settings: Settings, topic: str) -> Settings:
    """Return `settings` with the `source.topic_fields` of `topic` applied to `fields`."""
    if (fields := settings.source.topic_fields.get(topic)) is None:
        return settings
    overrides = {name: value for name, value in asdict(fields).items() if value is not None}
    return replace(settings, fields=replace(settings.fields, **overrides))


def select_topics(url: str, settings: Settings) -> TopicSelection:
    """Return the selection for the live source `url`. Raises `SettingsError`."""
    url, source = resolve_secrets(url), settings.source
    is_kafka = split_scheme(url)[0] == "kafka"
    names = parse_kafka_url(url)[1] if is_kafka else [urlsplit(url).path.strip("/")]
    if source.topic_pattern and not is_kafka:
        raise SettingsError(f"source.topic_pattern needs a kafka:// source, not {redact_url(url)}.")
    if not (names or source.topic_pattern):
        raise SettingsError(
            f"{redact_url(url)} does not name a topic. Write kafka://HOST:PORT/TOPIC[,TOPIC], "
            "or set source.topic_pattern."
        )
    for topic in source.topic_fields.keys() - set(() if source.lines.topic else names):
        if not (source.topic_pattern and re.fullmatch(source.topic_pattern, topic)):
            raise SettingsError(
                f"source.topic_fields names {topic!r}, which is not a topic that is read on its "
                "own. Write a name with dots in quotes, and give the fields of a join in [fields]."
            )
    if source.lines.topic:
        _check_join(url, names, settings)
        return TopicSelection(url, (*names, source.lines.topic), lines_topic=source.lines.topic)
    if source.lines.is_configured:
        raise SettingsError(
            f"[source.lines] has no topic, and {redact_url(url)} is not a file. "
            "Set source.lines.topic to the topic of the order lines."
        )
    if not source.topic_pattern:
        if is_kafka and len(names) == 1:
            url = f"kafka://{split_scheme(url)[1].partition('/')[0]}/{names[0]}"
        return TopicSelection(url, tuple(names))
    sink_urls = (resolve_secrets(subscriber.url) for subscriber in settings.subscribers)
    sink_topics = frozenset(
        topic
        for sink_url in sink_urls
        if split_scheme(sink_url)[0] == "kafka"
        for topic in parse_kafka_url(sink_url)[1]
    )
    return TopicSelection(url, tuple(names), re.compile(source.topic_pattern), None, sink_topics)


def _check_join(url: str, names: list[str], settings: Settings) -> None:
    lines = settings.source.lines
    if len(names) != 1 or settings.source.topic_pattern or not split_scheme(url)[0]:
        raise SettingsError(
            "source.lines.topic is joined with exactly one topic of headers. Name it in "
            "source.url, as kafka://HOST:PORT/TOPIC, and leave source.topic_pattern unset."
        )
    if lines.topic == names[0]:
        raise SettingsError(
            f"source.url and source.lines.topic both name {lines.topic}. source.url must name "
            "the topic of the order headers."
        )
    if not lines.key:
        raise SettingsError(
            f"Set source.lines.key to the column of {lines.topic} that identifies a line's order, "
            'as in key = "order_id".'
        )
