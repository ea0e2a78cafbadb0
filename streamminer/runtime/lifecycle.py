"""The stop flags and the health of one run, shared by its threads."""

import time
from collections.abc import Callable
from typing import Concatenate

from sqlalchemy import Connection

from streamminer.model.errors import SearchCancelledError, Unavailable
from streamminer.runtime.retry import DependencyHealth, ExponentialBackoff
from streamminer.state.backends.base import StateBackend


class Lifecycle:
    """Holds plain flags, so that a signal handler can set them without acquiring a lock."""

    def __init__(self) -> None:
        self.is_stopping = False
        """Commit at the next opportunity, and exit."""
        self.is_aborted = False
        """Exit without a commit. The next run repeats the uncommitted work."""
        self.is_consuming = False
        self.failure: BaseException | None = None
        self.last_progress_time = time.monotonic()
        self.source_health = DependencyHealth("the source")
        self.state_health = DependencyHealth("the state")
        self.registry_health = DependencyHealth("the schema registry")

    @property
    def dependency_error(self) -> str | None:
        """The error of a dependency that is unavailable now."""
        dependencies = self.state_health, self.source_health, self.registry_health
        return next(filter(None, (health.last_error for health in dependencies)), None)

    def record_failure(self, error: BaseException) -> None:
        """Stop the run. The first `error` is the one that `Service.run` raises."""
        self.failure = self.failure or error
        self.is_stopping = True

    def record_progress(self) -> None:
        self.last_progress_time = time.monotonic()

    def call_with_retry[T](
        self, function: Callable[[], T], health: DependencyHealth | None = None
    ) -> T:
        """Call `function` until it does not raise `Unavailable`, or the run stops.

        `health` is that of the dependency in use, by default the state.
        """
        health = health or self.state_health
        backoff = ExponentialBackoff(initial_delay=0.1, max_delay=3.0, max_retry_after=30.0)
        while not self.is_aborted:
            try:
                result = function()
            except Unavailable as error:
                health.update_health(str(error))
                self.record_progress()
                if self.is_stopping:
                    break
                deadline = time.monotonic() + backoff.get_next_delay(error.retry_after)
                while time.monotonic() < deadline and not self.is_stopping:
                    time.sleep(0.05)
            else:
                health.update_health(None)
                return result
        raise SearchCancelledError("Stopped while retrying")

    def read_with_retry[**P, T](
        self,
        backend: StateBackend,
        query: Callable[Concatenate[Connection, P], T],
        /,
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> T:
        """Run `query` in a read transaction of `backend`, retrying during an outage."""

        def run_query() -> T:
            with backend.begin_read() as connection:
                return query(connection, *args, **kwargs)

        return self.call_with_retry(run_query)
