"""The sink for Prometheus Alertmanager's API v2."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

import msgspec

from streamminer.model.events import Event
from streamminer.model.settings import Settings
from streamminer.model.settings.subscribers import Subscriber
from streamminer.model.sink import Delivery
from streamminer_connectors.secrets import redact_url, split_scheme
from streamminer_connectors.sinks.escaping import escape_markup, format_event_text, format_products
from streamminer_connectors.sinks.http import HttpEndpoint

ALERT_TTL = timedelta(hours=1)
"""How long an alert fires after it was last sent. This covers a restart of the service."""
_MAX_ALERTS_PER_REQUEST = 256
_API_PATH = "/api/v2/alerts"
_ANNOTATION_FIELDS = ("start", "end", "utility", "slope", "share", "baskets", "periods", "outcome")


class AlertmanagerSink:
    """Uses the send time as `startsAt`: an alert's event time may be old enough to resolve it."""

    for_people = True

    def __init__(self, subscriber: Subscriber, settings: Settings) -> None:
        scheme, address = split_scheme(subscriber.url)
        authority, slash, path = address.partition("/")
        uses_tls = scheme.endswith("+https")
        if authority and not uses_tls and not re.search(r":\d+$", authority):
            authority += ":9093"
        prefix = (slash + path).rstrip("/").removesuffix(_API_PATH)
        url = f"{'https' if uses_tls else 'http'}://{authority}{prefix}{_API_PATH}"
        self._endpoint = HttpEndpoint(url, subscriber.token, redact_url(subscriber.url))
        self._service_name = settings.name

    def send(self, deliveries: Sequence[Delivery]) -> None:
        for start in range(0, len(deliveries), _MAX_ALERTS_PER_REQUEST):
            events = [
                Event.decode(delivery.body)
                for delivery in deliveries[start : start + _MAX_ALERTS_PER_REQUEST]
            ]
            body = msgspec.json.encode([self._build_alert(event) for event in events])
            self._endpoint.post_body(body, {"content-type": "application/json"})

    def refresh(self, alerts: Sequence[Delivery]) -> None:
        """Extend each alert's `endsAt`, and restore it in an Alertmanager that has restarted."""
        self.send(alerts)

    def close(self) -> None:
        self._endpoint.close()

    def _build_alert(self, event: Event) -> dict[str, Any]:
        """Give a raised and a resolved event equal labels. Other events fire for `ALERT_TTL`."""
        data = event.data
        kind = data["kind"] if event.kind.startswith("alert.") else event.kind
        severity = "warning" if kind in ("falling", "flat", "feed.changed") else "info"
        labels = {
            "alertname": "Streamminer" + kind.title().replace(".", ""),
            "service": self._service_name,
            "severity": "critical" if data.get("evidence", {}).get("urgent") else severity,
            "stream": escape_markup(event.subject),
            "items": escape_markup(" + ".join(data.get("items", ()))),
            "key": data.get("key", event.id),
        }
        annotations = {"summary": format_event_text(event), "products": format_products(event)}
        annotations |= {name: str(data[name]) for name in _ANNOTATION_FIELDS if name in data}
        now = datetime.now(UTC)
        return {
            "labels": {name: value for name, value in labels.items() if value},
            "annotations": {name: value for name, value in annotations.items() if value},
            "startsAt": now,
            "endsAt": now if event.kind == "alert.resolved" else now + ALERT_TTL,
        }
