"""The sink for Slack, Teams, e-mail and other Apprise services: one message per closed bin."""

import json
import logging
import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

from streamminer.model.batch import DEFAULT_STREAM
from streamminer.model.errors import SettingsError, import_optional
from streamminer.model.events import Event
from streamminer.model.settings import Settings
from streamminer.model.settings.subscribers import Subscriber
from streamminer.model.sink import Delivery
from streamminer_connectors.plugins import describe_unsupported_sink
from streamminer_connectors.secrets import mask_secrets, redact_url
from streamminer_connectors.sinks.escaping import format_event_text
from streamminer_connectors.sinks.http import create_status_error

# These loggers print URLs, which contain tokens. `_create_error` reports failures with them masked.
logging.getLogger("apprise").setLevel(logging.WARNING)
logging.getLogger("apprise").propagate = False
logging.getLogger("urllib3").setLevel(logging.ERROR)

MAX_LINES = 50
RATE_LIMIT_DELAY_SECONDS = 60.0
"""The retry delay after HTTP 429. Apprise reports the status code, but not Retry-After."""
_TEAMS_MAX_BODY_BYTES = 20_000
"""Teams accepts 28 KB with the card's JSON, whereas Apprise splits its text at 1,000 characters."""
_SYMBOL_BY_ALERT_KIND = {"rising": "▲", "falling": "▼", "onshelf": "◆", "flat": "■"}


class AppriseSink:
    """Sends the body as plain text, so that Apprise escapes it for each service."""

    for_people = True

    def __init__(self, subscriber: Subscriber, settings: Settings) -> None:
        apprise = import_optional("apprise", "notify")
        self._url = subscriber.url.strip().removeprefix("apprise+")
        self._service_name = settings.name
        asset = apprise.AppriseAsset(
            app_id="streamminer",
            app_desc="streamminer",
            app_url="",
            image_url_mask="",
            image_url_logo="",
            async_mode=False,
            http_redirects=False,
        )
        service = apprise.Apprise.instantiate(self._url, asset=asset)
        if service is None:
            raise SettingsError(
                f"{describe_unsupported_sink(self._url)} For Slack, Teams, e-mail and others, "
                "check the URL against https://appriseit.com/services/"
            )
        if "overflow=" not in self._url:
            service.overflow_mode = apprise.OverflowMode.SPLIT
        self._service = service
        self._apprise = apprise.Apprise(service, asset=asset)

    def send(self, deliveries: Sequence[Delivery]) -> None:
        if not deliveries:
            return
        events = [Event.decode(delivery.body) for delivery in deliveries]
        events.sort(key=lambda event: event.kind != "alert.raised")
        lines = [f"{_get_symbol(event)} {format_event_text(event)}" for event in events[:MAX_LINES]]
        if len(events) > MAX_LINES:
            lines.append(f"And {len(events) - MAX_LINES:,} more.")
        symbols = set(map(_get_symbol, events))
        body = "\n\n".join(lines)
        if "workflows" in (self._service.secure_protocol or ()):
            self._service.body_maxlen = _TEAMS_MAX_BODY_BYTES * len(body) // len(json.dumps(body))
        result = self._apprise.notify(
            body,
            title=self._format_title(events),
            notify_type="warning" if "▼" in symbols else "success" if symbols == {"✓"} else "info",
            body_format="text",
        )
        if not result:
            raise self._create_error(result)

    def refresh(self, alerts: Sequence[Delivery]) -> None:
        """Do nothing: each alert is sent once."""

    def close(self) -> None:
        """Do nothing: no connection stays open."""

    def _format_title(self, events: Sequence[Event]) -> str:
        """Return a title without markup characters, because Apprise does not escape titles."""
        counts = Counter(
            {"alert.raised": event.data.get("kind"), "alert.resolved": "resolved"}.get(event.kind)
            or "other"
            for event in events
        )
        stream = events[0].subject
        subject = self._service_name if stream == DEFAULT_STREAM else stream
        subject = " ".join(
            re.sub(r"[\x00-\x1f\x7f-\x9f<>\[\]()*_~`@:\\|#]", " ", subject[:80]).split()
        )
        summary = ", ".join(f"{count} {kind}" for kind, count in counts.items())
        return f"{subject}: {summary.replace('onshelf', 'on the shelf')}"

    def _create_error(self, result: Any) -> Exception:
        log_text = " ".join(dict.fromkeys(entry.message for entry in result.logs()))
        status_match = re.search(r"\berror=(\d{3})\b", log_text)
        status_code = int(status_match[1]) if status_match else 0
        log_text = mask_secrets(log_text, self._url)
        message = f"{redact_url(self._url)} did not accept the message. {log_text[:300]}".rstrip()
        return create_status_error(
            status_code, message, RATE_LIMIT_DELAY_SECONDS if status_code == 429 else None
        )


def _get_symbol(event: Event) -> str:
    if event.kind == "alert.resolved":
        return "✓"
    return _SYMBOL_BY_ALERT_KIND.get(event.data.get("kind", ""), "•")
