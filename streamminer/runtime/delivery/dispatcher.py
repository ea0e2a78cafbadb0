"""Starts one delivery worker for each subscriber, and tells them which outboxes to deliver."""

import threading
import time
from collections.abc import Collection, Iterable, Mapping, Sequence

from streamminer.model.errors import Unavailable
from streamminer.runtime.delivery.subscription import Subscription, close_subscriptions
from streamminer.runtime.delivery.worker import DeliveryWorker
from streamminer.runtime.lifecycle import Lifecycle
from streamminer.runtime.logging import log
from streamminer.runtime.metrics import Metrics
from streamminer.state.outbox import SubscriberKey, read_page, register_subscribers
from streamminer.state.sql import write_meta
from streamminer.state.store import CheckpointStore, find_owned_partitions

_RELEASE_TIMEOUT_SECONDS = 5.0
"""How long a rebalance waits for deliveries in flight, which the new owner would repeat."""
_REBALANCE_TIMEOUT_SECONDS = 300.0


class Dispatcher:
    """The delivery workers of one run."""

    def __init__(
        self,
        subscriptions: Sequence[Subscription],
        store: CheckpointStore,
        lifecycle: Lifecycle,
        metrics: Metrics,
    ) -> None:
        self.lock = threading.RLock()
        """Held from a read of `subscribers` to `add_outboxes`, so that no reload comes between."""
        self._workers = [DeliveryWorker(s, store, lifecycle, metrics) for s in subscriptions]
        self._retired_workers: list[DeliveryWorker] = []
        self._store = store
        self._metrics = metrics
        self._lifecycle = lifecycle
        self._active_epochs: Mapping[int, int] = {}
        self._all_epochs: Mapping[int, int] = {}
        """The latest epoch of every partition that this process has leased."""
        self._release_time = 0.0

    @property
    def subscribers(self) -> list[SubscriberKey]:
        return [worker.subscriber for worker in self._workers]

    def add_outboxes(self, epochs: Mapping[int, int]) -> None:
        """Deliver the outboxes of the partitions in `epochs` too."""
        self._all_epochs = {**self._all_epochs, **epochs}
        self._set_active_epochs({**self._active_epochs, **epochs})
        self.notify_workers()

    def release_outboxes(self, partitions: Collection[int]) -> None:
        """Stop delivering the outboxes of `partitions`, and wait for deliveries in flight."""
        with self.lock:
            self._release_time = time.monotonic()
            self._set_active_epochs(
                {p: e for p, e in self._active_epochs.items() if p not in partitions}
            )
            for worker in self._workers:
                worker.wait_until_idle(self._release_time + _RELEASE_TIMEOUT_SECONDS)

    def replace_subscriptions(
        self, subscriptions: Sequence[Subscription], meta: Mapping[str, bytes]
    ) -> None:
        """Register `subscriptions` and store `meta` in one transaction, and switch to them.

        If that raises, `subscriptions` are closed, and the former subscribers continue.
        """
        subscribers = [subscription.subscriber for subscription in subscriptions]
        with self.lock:
            epochs, orphan_labels = self._active_epochs, set[str]()
            self.release_outboxes(epochs)
            try:
                with self._store.backend.begin_write() as connection:
                    for outbox in sorted(find_owned_partitions(connection, epochs, lock=True)):
                        orphan_labels.update(register_subscribers(connection, outbox, subscribers))
                    write_meta(connection, meta)
            except BaseException:
                close_subscriptions(subscriptions)
                raise
            else:
                self._replace_workers(subscriptions)
            finally:
                self.add_outboxes(epochs)
        log_orphans(orphan_labels)

    def notify_workers(self) -> None:
        for worker in self._workers:
            worker.notify()

    def wait_until_delivered(self, event_number: int, deadline: float | None = None) -> bool:
        """Wait until every subscriber has the events up to `event_number`. Return whether so.

        With no `deadline` this continues until the run is stopped. With one, failing subscribers
        are not waited for. A rebalance first revokes every partition, so the events of a released
        partition count as undelivered until it comes back or another member acquires it.
        """
        self.notify_workers()
        while True:
            epochs = self._active_epochs
            lagging = [worker for worker in self._workers if not worker.has_delivered(event_number)]
            if (
                not (lagging or self._has_released_backlog(epochs))
                and epochs is self._active_epochs
            ):
                return True
            if deadline is None:
                is_orphaned = time.monotonic() > self._release_time + _REBALANCE_TIMEOUT_SECONDS
                if self._lifecycle.is_stopping or (is_orphaned and not lagging):
                    return False
            elif time.monotonic() > deadline or all(worker.is_failing for worker in lagging):
                return False
            self._lifecycle.record_progress()
            time.sleep(0.005 if lagging else 0.1)

    def close(self, deadline: float) -> bool:
        """Return whether every worker has exited by `deadline`."""
        for worker in self._workers:
            worker.close()
        exit_statuses = [worker.join(deadline) for worker in self._workers + self._retired_workers]
        return all(exit_statuses)

    def _replace_workers(self, subscriptions: Sequence[Subscription]) -> None:
        """A worker whose send has outlasted the release finishes it before its successor starts."""
        former_workers = [*self._retired_workers, *self._workers]
        predecessors = {worker.subscriber.key: worker for worker in former_workers}
        labels = {subscriber.label for subscriber in self.subscribers}
        self._workers = [
            DeliveryWorker(
                subscription,
                self._store,
                self._lifecycle,
                self._metrics,
                predecessors.get(subscription.subscriber.key),
            )
            for subscription in subscriptions
        ]
        for worker in former_workers:
            worker.close()
        self._retired_workers = [worker for worker in former_workers if not worker.join(0.0)]
        for label in labels - {subscriber.label for subscriber in self.subscribers}:
            self._metrics.subscriber_up.remove(label)
            self._metrics.delivery_failures.remove(label)

    def _set_active_epochs(self, epochs: Mapping[int, int]) -> None:
        for worker in self._workers:
            worker.epochs = epochs
        self._active_epochs = epochs

    def _has_released_backlog(self, active_epochs: Mapping[int, int]) -> bool:
        """Return whether a released partition has undelivered events and no other owner yet."""
        released = {p: epoch for p, epoch in self._all_epochs.items() if p not in active_epochs}
        if not released:
            return False
        try:
            with self._store.backend.begin_read() as connection:
                outboxes = find_owned_partitions(connection, released)
                state_id = self._store.state_id
                return any(
                    read_page(connection, state_id, worker.subscriber, outboxes, False).groups
                    for worker in self._workers
                    if not worker.has_exited
                )
        except Unavailable:
            return True


def log_orphans(labels: Iterable[str]) -> None:
    for label in sorted(labels):
        log.warning(
            f"The subscriber {label} is no longer in the settings, and has undelivered events. "
            "It gets them if it is added again while they are still in the event history."
        )
