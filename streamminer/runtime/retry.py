"""Exponential backoff, and the logging of outages."""

import random
import time

from streamminer.runtime.logging import log

_OUTAGE_LOG_INTERVAL_SECONDS = 60.0


class ExponentialBackoff:
    """Delays that double from `initial_delay` to `max_delay` seconds, with jitter."""

    def __init__(self, initial_delay: float, max_delay: float, max_retry_after: float) -> None:
        self._initial_delay = self._delay = initial_delay
        self._max_delay = max_delay
        self._max_retry_after = max_retry_after

    def get_next_delay(self, retry_after: float | None) -> float:
        """Return the next delay, which is at least the server's `retry_after`, up to its cap."""
        delay, self._delay = self._delay, min(2 * self._delay, self._max_delay)
        return max(min(retry_after or 0.0, self._max_retry_after), delay * random.uniform(0.7, 1.0))

    def reset_delay(self) -> None:
        self._delay = self._initial_delay


class DependencyHealth:
    """Logs an outage of a dependency at its start, once a minute while it lasts, and at its end."""

    def __init__(self, name: str) -> None:
        self.last_error: str | None = None
        self._name = name
        self._outage_start_time = self._last_log_time = 0.0

    def update_health(self, error_message: str | None) -> None:
        """Record the result of one attempt: its `error_message`, or None if it succeeded."""
        now = time.monotonic()
        if error_message and not self.last_error:
            self._outage_start_time, self._last_log_time = now, now - _OUTAGE_LOG_INTERVAL_SECONDS
        if error_message and now - self._last_log_time >= _OUTAGE_LOG_INTERVAL_SECONDS:
            self._last_log_time = now
            message = f"{error_message.rstrip('.')}. Nothing is lost; trying again."
            log.warning(message, extra={"unavailable": self._name})
        elif self.last_error and not error_message:
            message = f"Reached {self._name} again after {now - self._outage_start_time:,.0f} s"
            log.info(message, extra={"recovered": self._name})
        self.last_error = error_message
