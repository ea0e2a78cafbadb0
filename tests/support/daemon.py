"""`streamminer run` as a real process, and the events that it is expected to send."""

import json
import signal
import subprocess
import sys
import threading
import time
from collections import defaultdict
from pathlib import Path

import numpy as np

from streamminer.engine import Engine, ProcessingTime
from streamminer.model.source import Messages
from streamminer_connectors.decoding.decoder import MessageDecoder

COMMAND = str(Path(sys.executable).with_name("streamminer"))


def wait_until(condition, description="", timeout=120):
    """Poll `condition` until it is true, and return its value."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, (
            f"waiting for {description() if callable(description) else description}"
        )
        time.sleep(0.02)
    return result


class ServiceProcess:
    """Its logs come through a pipe, so that they arrive when its disk is full."""

    def __init__(self, *arguments, stdin=None):
        self.lines = []
        self.process = subprocess.Popen(
            [COMMAND, "run", *map(str, arguments)],
            stdin=stdin,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
        )
        self._reader = threading.Thread(target=self._read_output, daemon=True)
        self._reader.start()

    def _read_output(self):
        with self.process.stderr as lines:
            for line in lines:
                self.lines.append(line)

    @property
    def log(self):
        return "".join(self.lines)

    def wait_until(self, condition, timeout=120):
        """Wait for `condition`, and fail at once if the process exits."""

        def check_condition():
            result = condition()
            assert result or self.process.poll() is None, self.log
            return result

        return wait_until(check_condition, lambda: f"a condition; the log:\n{self.log}", timeout)

    def wait_for_log(self, text):
        self.wait_until(lambda: text in self.log)

    def wait(self, timeout=120):
        status = self.process.wait(timeout)
        self._reader.join()
        assert "Traceback" not in self.log, self.log
        return status

    def stop(self):
        self.process.send_signal(signal.SIGTERM)
        assert self.wait() == 0, self.log

    def kill(self):
        self.process.kill()
        self.process.wait()


def group_by_stream(bodies, feed=False):
    """Return each stream's event bodies. `feed.changed` is left out unless `feed` is true."""
    streams = defaultdict(list)
    for body in bodies:
        event = json.loads(body)
        if feed or event["type"] != "streamminer.feed.changed":
            streams[event["subject"]].append(bytes(body))
    return dict(streams)


def read_file_events(path):
    """Return the events by stream, without a last line that is still being written."""
    return group_by_stream(path.read_bytes().split(b"\n")[:-1] if path.exists() else [])


def read_topic_events(broker, topic):
    return group_by_stream(record.value for record in broker.read_records(topic))


def compute_expected_events(records, settings, finish=True, stop=None):
    """Return, by stream, the events that a bare engine gives for (key, value) `records`."""
    keys, values = zip(*records, strict=True)
    zeros = np.zeros(len(keys), np.int64)
    messages = Messages("sales", zeros.astype(np.int32), np.arange(len(keys)), zeros, keys, values)
    engine, now = (
        Engine(settings, cancellation_token=stop, is_persistent=True),
        ProcessingTime.from_timestamp(time.time()),
    )
    engine.add_batch(MessageDecoder(settings).decode(messages).batch, now)
    results = [*engine.close_due_bins(now), *(engine.finish_input(now) if finish else ())]
    return group_by_stream(event.encode() for result in results for event in result.events)
