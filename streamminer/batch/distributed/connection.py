"""A Dask client with cancellable waits, whose failures are raised as `StreamminerError`."""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from functools import partial
from importlib import metadata
from queue import Empty, SimpleQueue
from typing import Any

from streamminer.mining.cancellation import CancellationToken
from streamminer.model.errors import SettingsError, StreamminerError, import_optional

CONNECT_TIMEOUT_SECONDS = 10
NO_WORKERS_TIMEOUT_SECONDS = 60


@contextmanager
def connect_cluster(address: str, cancellation_token: CancellationToken) -> Iterator[DaskCluster]:
    distributed, dask = import_optional("distributed", "dask"), import_optional("dask", "dask")
    # The database is embedded in a task, not scattered, so that the scheduler can resend it if
    # its workers die. Dask would warn about the size of that task.
    with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1 PB"}):
        try:
            client = distributed.Client(
                address, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False
            )
        except (ValueError, TypeError) as error:
            raise SettingsError(
                f"--workers {address} is not a scheduler's address ({error}). "
                "Write it as tcp://HOST:8786."
            ) from error
        except OSError as error:
            raise StreamminerError(f"No Dask scheduler answers at {address}.") from error
        try:
            cluster = DaskCluster(client, address, cancellation_token)
            cluster.check_worker_versions()
            yield cluster
        except distributed.KilledWorker as error:
            raise StreamminerError(
                f"Several workers of {address} died on the same task. They may be short of memory."
            ) from error
        except (CancelledError, OSError) as error:
            raise StreamminerError(f"The Dask scheduler at {address} was lost: {error}") from error
        finally:
            client.close()


class DaskCluster:
    """A connected cluster. Tasks are deterministic, so Dask can rerun lost ones."""

    def __init__(self, client: Any, address: str, cancellation_token: CancellationToken) -> None:
        self.cancellation_token = cancellation_token
        self._client, self._address = client, address

    def get_slot_count(self) -> int:
        """Return the worker thread count. Wait up to `NO_WORKERS_TIMEOUT_SECONDS` for one."""
        deadline = time.monotonic() + NO_WORKERS_TIMEOUT_SECONDS
        while not (threads_by_worker := self._client.nthreads()):
            if time.monotonic() > deadline:
                raise StreamminerError(
                    f"The Dask scheduler at {self._address} has no workers. "
                    f"Start some with: dask worker {self._address}"
                )
            self.cancellation_token.raise_if_cancelled()
            time.sleep(0.1)
        return int(sum(threads_by_worker.values()))

    def check_worker_versions(self) -> None:
        """Raise `StreamminerError` if a worker lacks this version of streamminer."""
        self.get_slot_count()
        client_version = metadata.version("streamminer")
        versions = self._client.run(metadata.version, "streamminer", on_error="return")
        for worker, version in versions.items():
            if version != client_version and isinstance(version, str | ModuleNotFoundError):
                installed = (
                    f"streamminer {version}" if isinstance(version, str) else "no streamminer"
                )
                raise StreamminerError(
                    f"Worker {worker} has {installed}. Install {client_version} on every worker."
                )

    def submit_task(
        self,
        function: Callable[..., Any],
        *arguments: Any,
        dependency: Any = None,
        priority: int = 0,
    ) -> Any:
        """Submit `function(*arguments)`, with the result of the future `dependency` appended.

        `arguments` are bound in a callable, so that Dask does not traverse them to find futures.
        """
        call, futures = partial(function, *arguments), [] if dependency is None else [dependency]
        return self._client.submit(call, *futures, pure=False, priority=priority)

    def wait_for_result(self, future: Any) -> Any:
        completed_futures: SimpleQueue[Any] = SimpleQueue()
        if not future.done():
            future.add_done_callback(completed_futures.put)
            self.wait_for_next(completed_futures)
        return future.result()

    def wait_for_next(self, completed_futures: SimpleQueue[Any]) -> Any:
        """Block until a done callback puts a future in `completed_futures`, and return it."""
        while True:
            for _ in range(20):
                self.cancellation_token.raise_if_cancelled()
                try:
                    return completed_futures.get(timeout=0.1)
                except Empty:
                    pass
            self.get_slot_count()
