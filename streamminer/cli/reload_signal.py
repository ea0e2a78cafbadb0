"""Reloads a running service on SIGHUP."""

import signal
import threading
from collections.abc import Callable
from queue import SimpleQueue

import click

lazy from streamminer.runtime.logging import log


class ReloadSignal:
    """Queues each SIGHUP from its creation on, so that one during start-up is not lost."""

    def __init__(self) -> None:
        self._requests = SimpleQueue[None]()  # Its `put` is safe in a signal handler.
        if hasattr(signal, "SIGHUP"):
            signal.signal(signal.SIGHUP, lambda *_: self._requests.put(None))

    def start_thread(self, reload_service: Callable[[], object]) -> None:
        """Call `reload_service` after each signal, in the current command's context."""
        arguments = click.get_current_context(), reload_service
        threading.Thread(
            target=self._run_thread, args=arguments, name="reload", daemon=True
        ).start()

    def _run_thread(self, context: click.Context, reload_service: Callable[[], object]) -> None:
        with context.scope(cleanup=False):
            while True:
                self._requests.get()
                while not self._requests.empty():
                    self._requests.get()
                try:
                    reload_service()
                except Exception:
                    log.exception("The reload failed unexpectedly.")
