"""The thread that delivers one subscriber's events: at least once, and in order."""

import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from itertools import chain

from sqlalchemy import Connection

from streamminer.model.errors import Gone, StreamminerError, Unavailable, Undeliverable
from streamminer.model.sink import Delivery
from streamminer.runtime.delivery.silence_filter import SilenceFilter
from streamminer.runtime.delivery.subscription import Subscription
from streamminer.runtime.lifecycle import Lifecycle
from streamminer.runtime.logging import log
from streamminer.runtime.metrics import Metrics
from streamminer.runtime.retry import DependencyHealth, ExponentialBackoff
from streamminer.state import outbox, rejected_events
from streamminer.state.store import CheckpointStore, find_owned_partitions

REFRESH_INTERVAL_SECONDS = 60.0
REJECTION_RETRY_DELAYS = (0.0, 0.5, 2.0)
"""Seconds before each attempt to send an event by itself after `Undeliverable`."""
_IDLE_POLL_SECONDS = 1.0


class _StateUnavailableError(Exception):
    """An outage of the state, which the processing thread reports, and not of the subscriber."""


class DeliveryWorker:
    """Reads the outboxes at the subscriber's cursors, calls its sink, and advances the cursors.

    It starts once `predecessor`, the subscriber's worker before a reload, has exited.
    """

    def __init__(
        self,
        subscription: Subscription,
        store: CheckpointStore,
        lifecycle: Lifecycle,
        metrics: Metrics,
        predecessor: DeliveryWorker | None = None,
    ) -> None:
        self.subscriber = subscription.subscriber
        self.epochs: Mapping[int, int] = {}
        """The lease epoch of each outbox to deliver. It is replaced, never mutated."""
        self.has_exited = False
        self._subscription = subscription
        self._predecessor = predecessor
        self._sink = subscription.sink
        self._silence_filter = SilenceFilter(subscription, store, _wrap_state_errors)
        self._store = store
        self._lifecycle = lifecycle
        self._delivered_up_to: tuple[Mapping[int, int], int] = self.epochs, 0
        """A value of `epochs`, and the event number up to which those outboxes are delivered."""
        self._unsaved_cursor: tuple[set[int], dict[str, object]] | None = None
        self._last_refresh_time = -REFRESH_INTERVAL_SECONDS
        self._failing_since: float | None = None
        self._is_rejecting = False
        self._health = DependencyHealth(f"the subscriber {self.subscriber.label}")
        self._delivery_lock = threading.Lock()
        self._notified = threading.Event()
        self._closed = threading.Event()
        self._failure_counter = metrics.delivery_failures.labels(self.subscriber.label)
        self._up_gauge = metrics.subscriber_up.labels(self.subscriber.label)
        self._up_gauge.set(1)
        self._thread = threading.Thread(target=self._run_thread, name="delivery", daemon=True)
        self._thread.start()

    @property
    def is_failing(self) -> bool:
        return self._failing_since is not None

    def has_delivered(self, event_number: int) -> bool:
        """Return whether every outbox in `epochs` is delivered up to `event_number`."""
        epochs, delivered_number = self._delivered_up_to
        is_delivered = epochs is self.epochs and delivered_number >= event_number
        return is_delivered or self.has_exited or not self.epochs

    def notify(self) -> None:
        self._notified.set()

    def wait_until_idle(self, deadline: float) -> None:
        if self._delivery_lock.acquire(timeout=max(0.0, deadline - time.monotonic())):
            self._delivery_lock.release()

    def close(self) -> None:
        self._closed.set()
        self.notify()

    def join(self, deadline: float) -> bool:
        """Return whether the thread has exited by `deadline`."""
        self._thread.join(max(0.0, deadline - time.monotonic()))
        return not self._thread.is_alive()

    def _run_thread(self) -> None:
        try:
            if self._predecessor:
                self._predecessor._thread.join()
                self._predecessor = None
                self._up_gauge.set(1)
            self._deliver_until_closed()
        except Gone as error:
            self._disable_subscriber(str(error))
        except BaseException as error:
            self._lifecycle.record_failure(error)
        finally:
            self.has_exited = True
            try:
                self._sink.close()
            except StreamminerError as error:
                log.warning(f"Could not close the subscriber {self.subscriber.label}: {error}")

    def _deliver_until_closed(self) -> None:
        backoff = ExponentialBackoff(initial_delay=0.25, max_delay=60.0, max_retry_after=3_600.0)
        while not self._closed.is_set():
            self._notified.clear()
            try:
                with self._delivery_lock:
                    has_more = self._deliver_page()
            except _StateUnavailableError:
                self._closed.wait(_IDLE_POLL_SECONDS)
            except Unavailable as error:
                self._update_health(str(error))
                self._closed.wait(backoff.get_next_delay(error.retry_after))
            else:
                backoff.reset_delay()
                if not has_more:
                    self._notified.wait(_IDLE_POLL_SECONDS)

    def _deliver_page(self) -> bool:
        """Send requested resends and one page of events. Return whether more may be ready."""
        self._save_cursor()  # At most one page is ever sent and not recorded.
        epochs, store, sink = self.epochs, self._store, self._sink
        if not epochs:
            return False
        with _wrap_state_errors(store.backend.begin_read()) as connection:
            outboxes = find_owned_partitions(connection, epochs)
            page = outbox.read_page(
                connection, store.state_id, self.subscriber, outboxes, sink.for_people
            )
            resends = outbox.read_resends(connection, store.state_id, self.subscriber.key, outboxes)
            refresh_age = time.monotonic() - self._last_refresh_time
            is_refresh_due = page.is_last and refresh_age >= REFRESH_INTERVAL_SECONDS
            open_alerts = store.read_open_alerts(connection, outboxes) if is_refresh_due else []
        for delivery in resends:
            if self._is_interrupted(epochs):
                return True
            if self._send_or_reject(delivery):
                with _wrap_state_errors(store.backend.begin_write()) as connection:
                    rejected_events.remove_event(connection, self.subscriber.key, delivery.number)
        groups = [self._subscription.filter_events(group) for group in page.groups]
        batches = groups if sink.for_people else [list(chain.from_iterable(groups))]
        for batch in filter(None, map(self._silence_filter.filter_batch, batches)):
            self._send_batch(batch, outboxes, epochs)
            if self._is_interrupted(epochs):
                return True
        if page.advances_cursor:
            self._advance_cursor(outboxes, page.end_number, is_delivered=False)
        has_releases = page.is_last and self._send_releases(outboxes, epochs)
        if page.is_last and not has_releases and len(resends) < outbox.PAGE_SIZE:
            self._delivered_up_to = epochs, page.end_number
        if is_refresh_due:
            open_alerts = self._subscription.filter_events(open_alerts)
            with suppress(Undeliverable):  # Such an alert was set aside when it was raised.
                _call_sink(sink.refresh, self._silence_filter.filter_refresh(open_alerts))
            self._silence_filter.prune_decisions()
            self._last_refresh_time = time.monotonic()
        self._update_health(None)
        return bool(resends) or has_releases or (page.advances_cursor and not page.is_last)

    def _send_releases(self, outboxes: set[int], epochs: Mapping[int, int]) -> bool:
        """Send the open alerts whose silence has ended, by stream. Return whether any was due."""
        batches = self._silence_filter.start_releases(outboxes)
        for batch in filter(None, batches):
            if self._is_interrupted(epochs):
                break
            try:
                _call_sink(self._sink.send, batch)
            except Undeliverable:
                for delivery in batch:
                    self._send_or_reject(delivery)
            self._silence_filter.finish_releases(batch)
        return bool(batches)

    def _is_interrupted(self, epochs: Mapping[int, int]) -> bool:
        return self._closed.is_set() or epochs is not self.epochs

    def _send_batch(
        self, deliveries: Sequence[Delivery], outboxes: set[int], epochs: Mapping[int, int]
    ) -> None:
        """Deliver `deliveries`, one at a time if the sink rejects them as a batch."""
        try:
            _call_sink(self._sink.send, deliveries)
        except Undeliverable:
            for delivery in deliveries:
                self._advance_cursor(outboxes, delivery.number, self._send_or_reject(delivery))
                if self._is_interrupted(epochs):
                    break
        else:
            self._is_rejecting = False
            self._advance_cursor(outboxes, deliveries[-1].number, is_delivered=True)

    def _send_or_reject(self, delivery: Delivery) -> bool:
        """Send one event and return True, or store it as a rejected event and return False.

        Only the first of consecutive rejections is retried, so that a run of them passes quickly.
        """
        for delay in (0.0,) if self._is_rejecting else REJECTION_RETRY_DELAYS:
            self._closed.wait(delay)
            try:
                _call_sink(self._sink.send, [delivery])
            except Undeliverable as error:
                cause = str(error)
            else:
                self._is_rejecting = False
                return True
        with _wrap_state_errors(self._store.backend.begin_write()) as connection:
            rejected_events.add_event(connection, self.subscriber.key, delivery, cause)
        self._failure_counter.inc()
        if not self._is_rejecting:
            log.warning(
                f"Set aside event {delivery.number} ({delivery.kind}): {cause.rstrip('.')}. "
                "`streamminer rejected-events list` shows all such events.",
                extra={"subscriber": self.subscriber.label, "event_id": delivery.id},
            )
        self._is_rejecting = True
        return False

    def _advance_cursor(self, outboxes: set[int], number: int, is_delivered: bool) -> None:
        delivery_time = {"delivered_at": time.time()} if is_delivered else {}
        self._unsaved_cursor = outboxes, {"number": number, **delivery_time}
        self._save_cursor()

    def _save_cursor(self) -> None:
        if self._unsaved_cursor:
            outboxes, values = self._unsaved_cursor
            with _wrap_state_errors(self._store.backend.begin_write()) as connection:
                outbox.update_cursors(connection, self.subscriber.key, outboxes, **values)
            self._unsaved_cursor = None

    def _update_health(self, error_message: str | None) -> None:
        if error_message:
            self._failure_counter.inc()
        if error_message != self._health.last_error:
            self._failing_since = (self._failing_since or time.time()) if error_message else None
            self._up_gauge.set(not error_message)
            self._write_status(error=error_message, failing_since=self._failing_since)
        self._health.update_health(error_message)

    def _disable_subscriber(self, cause: str) -> None:
        self._up_gauge.set(0)
        self._write_status(is_disabled=True, error=cause)
        if self._subscription.is_stdout:
            self._lifecycle.is_stopping = True  # As on SIGPIPE, in `streamminer run | head`.
        else:
            log.warning(
                f"{cause.rstrip('.')}. It gets no more events until the next start or reload."
            )

    def _write_status(self, **values: object) -> None:
        with suppress(Unavailable), self._store.backend.begin_write() as connection:
            outbox.update_cursors(connection, self.subscriber.key, list(self.epochs), **values)


def _call_sink(
    method: Callable[[Sequence[Delivery]], None], deliveries: Sequence[Delivery]
) -> None:
    try:
        method(deliveries)
    except Gone, Unavailable, Undeliverable:
        raise
    except StreamminerError as error:  # A bug in one sink must not stop the run.
        raise Unavailable(str(error)) from error


@contextmanager
def _wrap_state_errors(transaction: AbstractContextManager[Connection]) -> Iterator[Connection]:
    try:
        with transaction as connection:
            yield connection
    except Unavailable as error:
        raise _StateUnavailableError from error
