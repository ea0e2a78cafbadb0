"""One bad upload, event or subscriber stops nothing else."""

import http.server
import json
import socket
import threading
from contextlib import closing, suppress

import pytest

from streamminer.model.errors import Unavailable
from streamminer.model.settings import Settings
from streamminer.model.settings.subscribers import Subscriber
from streamminer.model.sink import Delivery
from streamminer_connectors.sinks import http as http_sink
from streamminer_connectors.sinks.webhook import WebhookSink
from tests.scenarios.feeds import count_baskets, generate_day, make_basket, make_timestamp


def test_an_unreadable_upload_does_not_stop_a_feed_whose_mapping_has_worked(runner):
    valid = [make_basket(n, make_timestamp(n), ["a", "b"]) for n in range(200)]
    invalid = [
        make_basket(n, make_timestamp(0), ["a"], "S2") | {"time": "0000-00-00 00:00:00"}
        for n in range(1200)
    ]
    result = runner.run_pipe(valid + invalid, "--state", "state")
    assert (result.returncode, count_baskets(result.stdout)) == (0, 200)
    assert "1,200 dead letters" in runner.run_command("status", "--state", "state").stdout


@pytest.fixture
def webhook():
    """A receiver that answers the third distinct event with `rejection_status`."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            event_id = json.loads(self.rfile.read(int(self.headers["content-length"])))["id"]
            if len(server.accepted_ids) == 2 and server.rejected_id is None:
                server.rejected_id = event_id
            status = server.rejection_status if event_id == server.rejected_id else 204
            server.accepted_ids += [event_id] * (status == 204)
            self.send_response(status)
            self.end_headers()

        def log_message(self, *arguments):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.accepted_ids, server.rejected_id = [], None
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("status", [400, 413])
def test_an_event_that_is_always_rejected_is_set_aside_and_can_be_resent(runner, webhook, status):
    def run_command(*arguments):
        result = runner.run_command(*arguments, "--state", "state")
        assert result.returncode == 0, result.stderr
        return result.stdout

    webhook.rejection_status = status
    name = runner.write_csv("sales.csv", [b for day in range(6) for b in generate_day(day, 20)])
    url = f"http://127.0.0.1:{webhook.server_port}/"
    output = run_command("run", name, "--to", url, "--to", "-")
    event_ids = [json.loads(line)["id"] for line in output.splitlines()]
    assert webhook.accepted_ids == event_ids[:2] + event_ids[3:]
    assert f"answered {status}" in run_command("rejected-events", "list")
    assert json.loads(run_command("rejected-events", "export"))["id"] == event_ids[2]

    webhook.rejection_status = 204
    run_command("rejected-events", "resend")
    run_command("run", name, "--to", f"{url}corrected")
    assert webhook.accepted_ids == event_ids[:2] + event_ids[3:] + [event_ids[2]]
    assert run_command("rejected-events", "export") == ""


def test_the_timeout_covers_a_response_whose_headers_never_end(monkeypatch):
    def send_headers_forever():
        with suppress(OSError), server.accept()[0] as connection:
            connection.sendall(b"HTTP/1.1 200 OK\r\n")
            while not finished.wait(0.05):
                connection.sendall(b"X-Padding: 1\r\n")

    monkeypatch.setattr(http_sink, "TIMEOUT_SECONDS", 0.5)
    finished = threading.Event()
    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=send_headers_forever, daemon=True).start()
        subscriber = Subscriber(url=f"http://127.0.0.1:{server.getsockname()[1]}/")
        with (
            closing(WebhookSink(subscriber, Settings())) as sink,
            pytest.raises(Unavailable, match=r"no response within 0\.5 s"),
        ):
            sink.send([Delivery("outbox-0", 1, "id", "S1", "window.closed", b"{}")])
    finished.set()
