"""The JSON bodies of /api/feed and /api/dead-letters."""

import time
from collections.abc import Sequence

import msgspec

from streamminer.runtime.delivery.subscription import iterate_labels
from streamminer.runtime.queries import StateReader
from streamminer.runtime.service import Service
from streamminer.state.records import DeadLetter
from streamminer.web.pagination import JsonObject
from streamminer.web.query_parameters import DeadLetterParameters
from streamminer_connectors.plugins import redact_url

MAX_FEED_LIST_ROWS = 24
"""The row limit of each list in /api/feed. Lagging and failing rows come first."""


def get_feed_status(service: Service) -> JsonObject:
    settings, state_reader = service.settings, service.state_reader
    partitions, members = state_reader.list_partitions(), state_reader.list_members()
    return {
        "now": int(time.time()),
        "source": redact_url(settings.source.url or ""),
        "topics": _truncate_list(sorted({row.topic for row in partitions} - {""})),
        "lines_topic": settings.source.lines.topic,
        "ready": service.is_ready(),
        "lag": sum(partition.lag for partition in partitions),
        "dead_letters": state_reader.count_dead_letters(),
        "partitions": _truncate_list(sorted(partitions, key=lambda row: (-row.lag, row.partition))),
        "members": _truncate_list(
            sorted(members, key=lambda row: (not row.is_running, not row.last_error))
        ),
        "subscribers": _truncate_list(_list_subscribers(service)),
        "gaps": _truncate_list(state_reader.list_gaps()),
    }


def _list_subscribers(service: Service) -> list[JsonObject]:
    """Add each one's `position` in the settings and its filters, which tell similar URLs apart."""
    subscribers = service.settings.subscribers
    details_by_label = {
        label: {"position": index + 1, "types": subscriber.types, "streams": subscriber.streams}
        for index, (label, subscriber) in enumerate(
            zip(iterate_labels(subscribers), subscribers, strict=True)
        )
    }
    no_details = dict.fromkeys(("position", "types", "streams"))
    return [
        msgspec.to_builtins(status) | details_by_label.get(status.url, no_details)
        for status in sorted(service.state_reader.list_subscribers(), key=lambda row: not row.error)
    ]


def _truncate_list(rows: Sequence[object]) -> JsonObject:
    return {"total": len(rows), "rows": rows[:MAX_FEED_LIST_ROWS]}


def get_dead_letter_page(state_reader: StateReader, parameters: DeadLetterParameters) -> JsonObject:
    """Return a page, newest first. Its `before` is the cursor of the next page, or None."""
    dead_letters = state_reader.list_dead_letters(parameters.before, parameters.limit + 1)
    return {
        "now": int(time.time()),
        "total": state_reader.count_dead_letters(),
        "rows": [
            _create_dead_letter_row(dead_letter) for dead_letter in dead_letters[: parameters.limit]
        ],
        "before": dead_letters[-2].number if len(dead_letters) > parameters.limit else None,
    }


def _create_dead_letter_row(dead_letter: DeadLetter) -> JsonObject:
    """Omit the message, which may contain customer data."""
    names = ("number", "topic", "partition", "offset", "cause", "size")
    row = {name: getattr(dead_letter, name) for name in names}
    return row | {"at": dead_letter.created_at, "partly": dead_letter.is_partial}
