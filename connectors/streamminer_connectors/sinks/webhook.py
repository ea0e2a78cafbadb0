"""Events as Standard Webhooks: one signed POST for each CloudEvent."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime

from standardwebhooks import Webhook

from streamminer.model.errors import SettingsError
from streamminer.model.settings import Settings
from streamminer.model.settings.subscribers import Subscriber
from streamminer.model.sink import Delivery
from streamminer_connectors.secrets import redact_url, resolve_secrets
from streamminer_connectors.sinks.http import HttpEndpoint

_SECRET_PATTERN = re.compile(r"(whsec_)?([A-Za-z0-9+/]{4}){6,}([A-Za-z0-9+/]{2,3}={0,2})?")


class WebhookSink:
    """`webhook-id` is the event's id, by which a receiver can detect duplicates."""

    for_people = False
    applies_silences = True

    def __init__(self, subscriber: Subscriber, settings: Settings) -> None:
        self._signer = None
        if subscriber.secret is not None:
            secret = resolve_secrets(subscriber.secret).strip()
            if not _SECRET_PATTERN.fullmatch(secret):
                raise SettingsError(
                    f"The secret for {redact_url(subscriber.url)} must be whsec_ and at least 24 "
                    'characters of base64. Generate it with: echo "whsec_$(openssl rand -base64 '
                    '32)"'
                )
            self._signer = Webhook(secret)
        self._endpoint = HttpEndpoint(subscriber.url, subscriber.token)
        self._accepted_ids: set[str] = set()
        """The delivered part of a failed batch. Resending it could exhaust a rate limit forever."""

    def send(self, deliveries: Sequence[Delivery]) -> None:
        for delivery in deliveries:
            if delivery.id not in self._accepted_ids:
                self._endpoint.post_body(delivery.body, self._build_headers(delivery))
                self._accepted_ids.add(delivery.id)
        self._accepted_ids -= {delivery.id for delivery in deliveries}

    def refresh(self, alerts: Sequence[Delivery]) -> None:
        """Do nothing: each alert is sent once."""

    def close(self) -> None:
        self._endpoint.close()

    def _build_headers(self, delivery: Delivery) -> dict[str, str]:
        now = datetime.now(UTC)
        headers = {
            "content-type": "application/cloudevents+json; charset=utf-8",
            "webhook-id": delivery.id,
            "webhook-timestamp": str(int(now.timestamp())),
        }
        if self._signer:
            headers["webhook-signature"] = self._signer.sign(
                delivery.id, now, delivery.body.decode()
            )
        return headers
