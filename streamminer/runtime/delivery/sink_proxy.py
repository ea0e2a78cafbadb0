"""Runs a sink on a thread of its own, with a deadline, and turns its exceptions into messages."""

import threading
import time
import traceback
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from queue import SimpleQueue
from typing import Any, NamedTuple

from streamminer.model.errors import SettingsError, StreamminerError, Unavailable
from streamminer.model.sink import Delivery, Sink
from streamminer.runtime.logging import log
from streamminer_connectors import plugins

CALL_TIMEOUT_SECONDS = 30.0
"""A plugin sink whose call takes longer is reported as failing."""
RESTART_TIMEOUT_SECONDS = 90.0
"""A plugin sink whose call takes longer is replaced. Each replacement doubles this."""
_REQUIRED_ATTRIBUTES = ("for_people", "send", "refresh", "close")
_BUILT_IN_PACKAGES = ("streamminer", "streamminer_connectors")

type _CallQueue = SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None]


class SinkError(StreamminerError):
    """A sink raised an unexpected exception. It is the `__cause__`, and may quote a secret."""


class _OverdueCall(NamedTuple):
    future: Future[Any]
    start_time: float
    event_numbers: set[int]
    """The events that are delivered if the call succeeds."""


class SinkProxy:
    """Each method waits for the sink's thread, and raises only `StreamminerError`.

    Built-in sinks have no deadline here. They time out each request themselves, and stdout must
    block for as long as its reader does.
    """

    def __init__(self, create_sink: Callable[[], Sink], label: str) -> None:
        self._create_sink = create_sink
        self._label = label
        self._timeout: float | None = CALL_TIMEOUT_SECONDS
        self._restart_timeout = RESTART_TIMEOUT_SECONDS
        self._overdue_call: _OverdueCall | None = None
        self._delivered_numbers: set[int] = set()
        self._start_thread()
        try:
            sink = self._call_sink(lambda sink: sink)
            if missing_names := [name for name in _REQUIRED_ATTRIBUTES if not hasattr(sink, name)]:
                raise SettingsError(
                    f"The sink of {label}, {type(sink).__name__}, has no "
                    f"{' and no '.join(missing_names)}. "
                    f"A sink needs {', '.join(_REQUIRED_ATTRIBUTES)}."
                )
        except BaseException:
            self._queue.put(None)
            raise
        self.for_people: bool = sink.for_people
        self.applies_silences: bool = getattr(sink, "applies_silences", sink.for_people)
        self._has_check = hasattr(sink, "check")
        if type(sink).__module__.partition(".")[0] in _BUILT_IN_PACKAGES:
            self._timeout = None

    def send(self, deliveries: Sequence[Delivery]) -> None:
        self._await_overdue_call()
        if unsent := [d for d in deliveries if d.number not in self._delivered_numbers]:
            self._call_sink(lambda sink: sink.send(unsent), unsent)
        self._delivered_numbers.clear()

    def refresh(self, alerts: Sequence[Delivery]) -> None:
        self._await_overdue_call()
        self._call_sink(lambda sink: sink.refresh(alerts))

    def check(self) -> bool:
        """Have the sink try its destination without writing. Return False if it has no `check`."""
        if self._has_check:
            self._call_sink(lambda sink: sink.check())
        return self._has_check

    def close(self) -> None:
        try:
            if self._overdue_call is None and self._instances:
                self._call_sink(lambda sink: sink.close())
        finally:
            self._queue.put(None)

    def _start_thread(self) -> None:
        self._queue: _CallQueue = SimpleQueue()
        self._instances: list[Sink] = []
        """Holds the thread's sink once it has been created."""
        # An executor's thread would keep the process from exiting while a write is blocked.
        threading.Thread(target=_run_calls, args=(self._queue,), name="sink", daemon=True).start()

    def _await_overdue_call(self) -> None:
        """Wait again for a call that timed out, or replace the sink if it seems to be hung."""
        if (call := self._overdue_call) is None:
            return
        if wait([call.future], self._timeout).done:
            if call.future.exception() is None:
                self._delivered_numbers |= call.event_numbers
        elif time.monotonic() - call.start_time < self._restart_timeout:
            raise self._create_timeout_error()
        else:
            log.warning(f"Replacing the sink of {self._label}, whose call has not returned")
            self._restart_timeout *= 2
            self._queue.put(None)
            self._start_thread()
        self._overdue_call = None

    def _call_sink(
        self, function: Callable[[Any], Any], deliveries: Sequence[Delivery] = ()
    ) -> Any:
        future: Future[Any] = Future()
        instances, start_time = self._instances, time.monotonic()

        def call_with_sink() -> Any:
            if not instances:
                instances.append(self._create_sink())
            return function(instances[0])

        self._queue.put((call_with_sink, future))
        if not wait([future], self._timeout).done:
            self._overdue_call = _OverdueCall(future, start_time, {d.number for d in deliveries})
            raise self._create_timeout_error()
        error = future.exception()
        if error is None or isinstance(error, StreamminerError) or not isinstance(error, Exception):
            return future.result()
        frames = traceback.extract_tb(error.__traceback__)
        frames[:] = [f for f in frames if f.filename not in (__file__, plugins.__file__)]
        sink_frames = [frame for frame in frames if frame.filename == frames[0].filename]
        location = f" at {frames[0].filename}, line {sink_frames[-1].lineno}" if frames else ""
        message = f"The sink of {self._label} raised {type(error).__name__}{location}"
        log.debug("".join([f"{message}\n", *traceback.format_list(frames)]))
        raise SinkError(message) from error

    def _create_timeout_error(self) -> Unavailable:
        return Unavailable(f"The sink of {self._label} did not return within {self._timeout:g} s")


def _run_calls(queue: _CallQueue) -> None:
    while entry := queue.get():
        function, future = entry
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)
