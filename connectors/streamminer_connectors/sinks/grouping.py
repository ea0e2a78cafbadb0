"""Group deliveries by outbox, for the sinks that deduplicate against their own output."""

from collections.abc import Iterable

from streamminer.model.sink import Delivery


def group_by_outbox(deliveries: Iterable[Delivery]) -> dict[str, list[Delivery]]:
    outboxes: dict[str, list[Delivery]] = {}
    for delivery in deliveries:
        outboxes.setdefault(delivery.outbox, []).append(delivery)
    return outboxes
