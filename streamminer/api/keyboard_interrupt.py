"""Cancel a search on Ctrl-C. Python handles no signal while its main thread is in a kernel."""

from collections.abc import Callable
from concurrent.futures import Future, wait
from threading import Thread

from streamminer.mining.cancellation import CancellationToken

JOIN_TIMEOUT_SECONDS = 0.5
"""How long to wait for cancelled work. Compilation, for example, cannot be cancelled."""
SIGNAL_POLL_SECONDS = 0.1
"""A signal that the system delivers to another thread does not end the main thread's wait."""


def run_cancellable[T](function: Callable[[CancellationToken], T]) -> T:
    """Return `function(token)`, run on another thread. KeyboardInterrupt cancels `token`."""
    cancellation_token, future = CancellationToken(), Future[T]()

    def run_function() -> None:
        try:
            future.set_result(function(cancellation_token))
        except BaseException as error:
            future.set_exception(error)

    thread = Thread(target=run_function, name="mine", daemon=True)
    thread.start()
    try:
        while not wait([future], SIGNAL_POLL_SECONDS).done:
            pass
        return future.result()
    except KeyboardInterrupt:
        cancellation_token.cancel()
        thread.join(JOIN_TIMEOUT_SECONDS)
        raise
