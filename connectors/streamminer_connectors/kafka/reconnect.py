"""The one retry loop of the connectors, which keeps a background Kafka client connected.

Every other failure is raised as `Unavailable`, and the service decides when to retry it.
"""

import threading
from collections.abc import Callable


def run_with_reconnect(
    run_session: Callable[[], None],
    on_error: Callable[[Exception], None],
    closed: threading.Event,
    retry_delay_seconds: float,
) -> None:
    """Call `run_session` at least once, and again each time that it ends, until `closed` is set.

    An exception is passed to `on_error`, and delays the next call by `retry_delay_seconds`.
    """
    while True:
        try:
            run_session()
        except Exception as error:
            on_error(error)
            closed.wait(retry_delay_seconds)
        if closed.is_set():
            return
