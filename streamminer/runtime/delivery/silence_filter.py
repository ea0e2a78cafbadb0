"""Withholds one subscriber's silenced alerts, and releases them when their silence ends.

The decision on an alert is stored before the first attempt to send it. An alert that may have
arrived is therefore never withheld afterwards, and neither is its resolution.
"""

import time
from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

from sqlalchemy import Connection

from streamminer.model.events import Event
from streamminer.model.silences import Silence, SilenceIndex
from streamminer.model.sink import Delivery
from streamminer.runtime.delivery.subscription import Subscription
from streamminer.state import outbox, silences
from streamminer.state.schema import hash_name
from streamminer.state.store import CheckpointStore

type TransactionWrapper = Callable[
    [AbstractContextManager[Connection]], AbstractContextManager[Connection]
]


class _Alert(NamedTuple):
    delivery: Delivery
    id: silences.AlertId
    data: dict[str, Any]

    @classmethod
    def from_delivery(cls, delivery: Delivery) -> _Alert:
        data = Event.decode(delivery.body).data
        return cls(delivery, (hash_name(delivery.stream), data["key"]), data)

    def create_decision(self, silence_id: int | None, is_pending: bool) -> dict[str, Any]:
        return {
            "stream": self.id[0],
            "key": self.id[1],
            "outbox": self.delivery.outbox_index,
            "silence_id": silence_id,
            "is_pending": is_pending,
        }


class SilenceFilter:
    """Used on the subscriber's delivery thread. `wrap_transaction` translates state errors."""

    def __init__(
        self,
        subscription: Subscription,
        store: CheckpointStore,
        wrap_transaction: TransactionWrapper,
    ) -> None:
        self._subscription = subscription
        self._subscriber_key = subscription.subscriber.key
        self._store = store
        self._wrap_transaction = wrap_transaction

    def filter_batch(self, batch: Sequence[Delivery]) -> list[Delivery]:
        """Decide on each new alert in `batch`. Return it without the events of withheld alerts."""
        return self._drop_withheld(batch, decides_new=self._subscription.applies_silences)

    def filter_refresh(self, open_alerts: Sequence[Delivery]) -> list[Delivery]:
        """Return the `open_alerts` that are not withheld."""
        return self._drop_withheld(open_alerts, decides_new=False)

    def start_releases(self, outboxes: Collection[int]) -> list[list[Delivery]]:
        """Return, by stream, a page of the withheld alerts that are open after their silence.

        One that another silence covers stays withheld, which may leave its stream's list empty.
        The others are returned again until they are passed to `finish_releases`.
        """
        with self._begin_read() as connection:
            active_silences = self._list_active_silences(connection)
            query = silences.filter_releasable_alerts(
                self._store.select_open_alerts(outboxes),
                self._subscriber_key,
                [silence.id for silence in active_silences],
            )
            rows = connection.execute(query.limit(outbox.PAGE_SIZE)).all()
        alerts = [
            _Alert.from_delivery(outbox.decode_delivery(self._store.state_id, row)) for row in rows
        ]
        withheld = [alert for alert, row in zip(alerts, rows, strict=True) if row.silence_id]
        decisions = self._decide_alerts(withheld, active_silences)
        self._write_decisions([a.create_decision(decisions[a.id], True) for a in withheld])
        batches: dict[str, list[Delivery]] = {alert.delivery.stream: [] for alert in alerts}
        for alert in alerts:
            if decisions.get(alert.id) is None:
                batches[alert.delivery.stream].append(alert.delivery)
        return list(batches.values())

    def finish_releases(self, deliveries: Sequence[Delivery]) -> None:
        alerts = map(_Alert.from_delivery, deliveries)
        self._write_decisions([alert.create_decision(None, False) for alert in alerts])

    def prune_decisions(self) -> None:
        if self._subscription.applies_silences:
            with self._begin_write() as connection:
                silences.prune_decisions(connection)

    def _drop_withheld(self, deliveries: Sequence[Delivery], decides_new: bool) -> list[Delivery]:
        alerts = [_Alert.from_delivery(d) for d in deliveries if d.kind.startswith("alert.")]
        if not alerts:
            return list(deliveries)
        with self._begin_read() as connection:
            decisions = silences.read_decisions(
                connection, self._subscriber_key, [alert.id for alert in alerts]
            )
            active_silences = self._list_active_silences(connection)
        if decides_new:
            new_alerts = [
                alert
                for alert in alerts
                if alert.delivery.kind == "alert.raised" and alert.id not in decisions
            ]
            decisions |= self._decide_alerts(new_alerts, active_silences)
            self._write_decisions(
                [a.create_decision(decisions[a.id], bool(decisions[a.id])) for a in new_alerts]
            )
        withheld_numbers = {alert.delivery.number for alert in alerts if decisions.get(alert.id)}
        return [delivery for delivery in deliveries if delivery.number not in withheld_numbers]

    def _decide_alerts(
        self, alerts: Sequence[_Alert], active_silences: Sequence[Silence]
    ) -> dict[silences.AlertId, int | None]:
        """Return the silence that withholds each of `alerts`, or None."""
        if not alerts:
            return {}
        index = SilenceIndex(active_silences, self._subscription.categories.get_categories)
        return {alert.id: next(iter(index.find_silence_ids(alert.data)), None) for alert in alerts}

    def _list_active_silences(self, connection: Connection) -> list[Silence]:
        if not self._subscription.applies_silences:
            return []
        return silences.list_silences(connection, time.time())

    def _begin_read(self) -> AbstractContextManager[Connection]:
        return self._wrap_transaction(self._store.backend.begin_read())

    def _begin_write(self) -> AbstractContextManager[Connection]:
        return self._wrap_transaction(self._store.backend.begin_write())

    def _write_decisions(self, decisions: Sequence[dict[str, Any]]) -> None:
        if decisions:
            with self._begin_write() as connection:
                silences.write_decisions(connection, self._subscriber_key, decisions)
