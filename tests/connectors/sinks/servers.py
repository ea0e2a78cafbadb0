"""Local servers that act as subscribers, and deliveries to send to them."""

import email
import email.policy
import json
import shutil
import subprocess
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

import httpx
from aiosmtpd.controller import Controller

from streamminer.model.events import make_event
from streamminer.model.settings import Settings
from streamminer.model.settings.subscribers import Subscriber
from streamminer.model.sink import Delivery
from streamminer_connectors.plugins import open_sink
from tests.conftest import skip_or_fail
from tests.support.brokers import find_free_port, wait_for_port


def make_sink(url, settings=None, **fields):
    return open_sink(Subscriber(url=str(url), **fields), settings or Settings(name="shops"))


def make_alert(number, *, outbox="o", stream="store-7", type="alert.raised", **data):
    """Return a delivery whose text contains "no<number>x"."""
    data = {
        "stream": stream,
        "key": f"{outbox}{number}",
        "kind": "rising",
        "items": ["A1"],
        "names": ["Tea"],
        "text": f"Tea rose, no{number}x",
        "utility": 1012.5,
    } | data
    event = make_event("shops", type, data, data["key"])
    return Delivery(outbox, number, event.id, stream, type, event.encode())


def make_alerts(start, stop, **details):
    return [make_alert(number, **details) for number in range(start, stop)]


class RecordedRequest(NamedTuple):
    path: str
    headers: dict
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


class RecordingHttpServer(ThreadingHTTPServer):
    """Replies with each (status, headers) of `scripted_responses` in turn, and then with 200."""

    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.address = f"127.0.0.1:{self.server_port}"
        self.scripted_responses = []
        self.requests = []
        self.accepted_requests = []

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        request = RecordedRequest(self.path, {k.lower(): v for k, v in self.headers.items()}, body)
        status, headers = (
            self.server.scripted_responses.pop(0) if self.server.scripted_responses else (200, {})
        )
        self.server.requests.append(request)
        if status < 300:
            self.server.accepted_requests.append(request)
        self.send_response(status)
        for name, value in {"content-length": "2", **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"ok")

    do_GET = do_POST

    def log_message(self, *arguments):
        pass


class RecordingSmtpHandler:
    def __init__(self):
        self.port = find_free_port()
        self.messages = []
        self.is_rejecting = False
        self.url = f"mailto://127.0.0.1:{self.port}?from=tills@example.com&to=manager@example.com"

    async def handle_DATA(self, server, session, envelope):
        if self.is_rejecting:
            return "451 Try again later"
        self.messages.append(
            email.message_from_bytes(envelope.content, policy=email.policy.default)
        )
        return "250 OK"


@contextmanager
def start_smtp_server():
    handler = RecordingSmtpHandler()
    server = Controller(
        handler, "127.0.0.1", handler.port, server_hostname="localhost", ready_timeout=60
    )
    server.start()
    try:
        yield handler
    finally:
        server.stop()


class AlertmanagerProcess:
    """A real Alertmanager on loopback, without clustering or receivers."""

    def __init__(self, directory):
        self.executable = shutil.which("prometheus-alertmanager") or shutil.which("alertmanager")
        if not self.executable:
            skip_or_fail("Alertmanager is not installed")
        self.directory = directory
        self.port = find_free_port()
        self.url = f"alertmanager://127.0.0.1:{self.port}"
        (directory / "am.yml").write_text(
            "route: {receiver: nobody}\nreceivers: [{name: nobody}]\n"
        )

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *error):
        self.stop()

    def start(self):
        self.process = subprocess.Popen(
            [
                self.executable,
                f"--config.file={self.directory / 'am.yml'}",
                f"--storage.path={self.directory / 'am'}",
                f"--web.listen-address=127.0.0.1:{self.port}",
                "--cluster.listen-address=",
            ],
            stderr=subprocess.DEVNULL,
        )
        wait_for_port(self.port, self.process)

    def stop(self):
        self.process.kill()
        self.process.wait()

    def list_firing_alerts(self):
        firing_alerts = httpx.get(f"http://127.0.0.1:{self.port}/api/v2/alerts", timeout=60).json()
        return sorted(firing_alerts, key=lambda firing_alert: firing_alert["labels"]["key"])
