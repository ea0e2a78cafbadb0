"""Find the source or the sink for a URL, among the entry points of all installed packages."""

from functools import cache
from importlib.metadata import EntryPoint, entry_points
from importlib.util import find_spec
from typing import Any
from urllib.parse import urlsplit

from msgspec.structs import replace

from streamminer.model.errors import SettingsError
from streamminer.model.settings import Settings
from streamminer.model.settings.subscribers import Subscriber
from streamminer.model.sink import Sink
from streamminer.model.source import Owner, Source
from streamminer_connectors.secrets import (
    redact_url,
    reject_malformed_address,
    resolve_secrets,
    split_scheme,
)

__all__ = ["describe_unsupported_sink", "is_live", "open_sink", "open_source", "redact_url"]

SOURCE_GROUP = "streamminer.sources"
SINK_GROUP = "streamminer.sinks"

_CHAT_HOSTS = (".hooks.slack.com", ".hooks.slack-gov.com", ".api.powerplatform.com", ".discord.com")
"""Hosts whose webhook URLs expect chat messages instead of CloudEvents."""


def is_live(url: str) -> bool:
    """Return whether a source plugin handles `url`. Otherwise it is a file."""
    return split_scheme(resolve_secrets(url))[0] in _get_entry_points(SOURCE_GROUP)


def open_source(url: str, settings: Settings, owner: Owner, shared: bool = False) -> Source:
    """Create the source for the scheme of `url`. With `shared`, it joins a consumer group."""
    url = resolve_secrets(url)
    scheme, _ = split_scheme(url)
    if scheme not in _get_entry_points(SOURCE_GROUP):
        schemes = ", ".join(f"{name}://" for name in sorted(_get_entry_points(SOURCE_GROUP)))
        raise SettingsError(
            f"No installed source reads {redact_url(url)}. The sources are: {schemes}"
        )
    source: Source = _load_entry_point(_get_entry_points(SOURCE_GROUP)[scheme])(
        url, settings, owner, shared=shared
    )
    return source


def open_sink(subscriber: Subscriber, settings: Settings) -> Sink:
    """Create the sink for `subscriber.url`, which it receives with its secrets resolved."""
    subscriber = replace(subscriber, url=resolve_secrets(subscriber.url))
    sink: Sink = _load_entry_point(
        _get_entry_points(SINK_GROUP)[_resolve_sink_name(subscriber.url)]
    )(subscriber, settings)
    return sink


def describe_unsupported_sink(url: str) -> str:
    """Return an error message for `url` that lists the installed sink schemes."""
    schemes = ", ".join(
        f"{scheme}://"
        for scheme in sorted(_get_entry_points(SINK_GROUP).keys() - {"stdout", "apprise"})
    )
    return f"No sink can use {redact_url(url)}. Those installed take -, a .jsonl path, {schemes}."


def _resolve_sink_name(url: str) -> str:
    scheme, _ = split_scheme(url)
    if not scheme:
        reject_malformed_address(url, "A subscriber", "-, a .jsonl path or SCHEME://HOST/PATH")
        return "stdout" if url == "-" else "file"
    if scheme == "https" and _is_chat_url(url):
        return "apprise"
    for name in (scheme, scheme.partition("+")[0]):
        if name in _get_entry_points(SINK_GROUP):
            return name
    if find_spec("apprise") is None:
        raise SettingsError(
            f"{describe_unsupported_sink(url)} Chat and e-mail URLs come with the 'notify' extra: "
            "in streamminer's directory, pip install '.[notify]'"
        )
    return "apprise"


def _is_chat_url(url: str) -> bool:
    try:
        return f".{urlsplit(url).hostname}".endswith(_CHAT_HOSTS)
    except ValueError:
        return False


@cache
def _get_entry_points(group: str) -> dict[str, EntryPoint]:
    return {entry_point.name: entry_point for entry_point in entry_points(group=group)}


def _load_entry_point(entry_point: EntryPoint) -> Any:
    try:
        return entry_point.load()
    except (ImportError, AttributeError) as error:
        raise SettingsError(
            f"{entry_point.value}, which is installed for {entry_point.name}://, cannot be "
            f"loaded: {error}"
        ) from error
