"""Access control, the probes, the metrics and the event stream."""

import socket
from contextlib import contextmanager
from itertools import islice
from urllib.parse import urlsplit

import httpx
import pytest
from msgspec.structs import replace
from prometheus_client.parser import text_string_to_metric_families

from streamminer.model.errors import SettingsError
from streamminer.model.events import Event
from streamminer.model.settings.web import WebSettings
from streamminer.web import event_stream
from streamminer.web.server import serve_dashboard
from tests.support.daemon import wait_until
from tests.web import grocery
from tests.web.harness import start_dashboard

TOKEN = "a-token-of-some-length"
PROTECTED_PATHS = ["/", "/static/app.js", "/api/overview", "/events", "/metrics", "/nothing"]


@contextmanager
def start_second_server(dashboard, **web):
    """Yield a client of a second server for the same service, with other `web` settings."""
    settings = replace(dashboard.service.settings, web=WebSettings(**({"listen": "0"} | web)))
    with (
        serve_dashboard(settings, dashboard.service) as url,
        httpx.Client(base_url=url, timeout=60, trust_env=False) as http,
    ):
        yield http


def test_only_loopback_and_configured_hosts_are_accepted(dashboard):
    for host in ("localhost", "LOCALHOST:1", "127.0.0.1:8080", "[::1]:8080"):
        assert dashboard.http.get("/", headers={"Host": host}).status_code == 200
    for host in ("shop.example", "localhost.example", "127.0.0.1.example:80", ""):
        assert {
            dashboard.http.get(path, headers={"Host": host}).status_code for path in PROTECTED_PATHS
        } == {421}
    with start_second_server(dashboard, hosts=["Shop.example"]) as http:
        assert http.get("/", headers={"Host": "shop.example:443"}).status_code == 200


def test_with_a_token_only_the_probes_are_open(dashboard):
    with start_second_server(dashboard, token=TOKEN) as http:
        assert TOKEN not in str(http.base_url)
        for authorization in (
            "",
            "Bearer",
            f"Bearer {TOKEN[:-1]}",
            "Basic Og==",
            "Basic ?=a",
            b"Basic \xe9",
        ):
            headers = {"Authorization": authorization}
            assert {http.get(path, headers=headers).status_code for path in PROTECTED_PATHS} == {
                401
            }
        assert [http.get(path).text for path in ("/healthz", "/readyz")] == ["ok\n"] * 2
        bearer = {"Authorization": f"Bearer {TOKEN}", "Host": "shop.example"}
        assert http.get("/metrics", headers=bearer).status_code == 200
        feed = http.get("/api/feed", auth=("anyone", TOKEN))
        assert feed.status_code == 200
        assert TOKEN not in feed.text


def test_a_browser_authenticates_with_the_token_as_its_password(dashboard, open_page):
    with start_second_server(dashboard, token=TOKEN) as http:
        page = open_page(str(http.base_url), http_credentials={"username": "", "password": TOKEN})
        page.get_by_role("heading", name="All stores").wait_for()
        page.goto("about:blank")


@pytest.mark.parametrize("listen", ["0.0.0.0:0", "[::]:0"])
def test_any_other_address_is_refused_without_a_token(dashboard, listen, monkeypatch):
    monkeypatch.setattr(socket, "create_server", lambda *_, **__: pytest.fail("It listened."))
    with (
        pytest.raises(SettingsError, match=r"web\.token"),
        start_second_server(dashboard, listen=listen),
    ):
        pass


def test_a_busy_port_is_an_error_at_start(dashboard):
    bound_address = urlsplit(dashboard.url).netloc
    with (
        pytest.raises(SettingsError, match=bound_address),
        start_second_server(dashboard, listen=bound_address),
    ):
        pass


@pytest.mark.parametrize(
    "web",
    [{"listen": "localhost"}, {"listen": "a:70000"}, {"listen": "::1:80"}, {"token": "short"}],
)
def test_invalid_web_settings_are_named(web):
    with pytest.raises(ValueError, match=f"web.{next(iter(web))}") as error:
        WebSettings(**web)
    assert "short" not in str(error.value)


def test_every_response_forbids_inline_script_and_framing(dashboard):
    for path in ("/", "/api/overview", "/api/nothing", "/static/icon.svg"):
        headers = dashboard.http.get(path).headers
        assert "script-src 'self';" in headers["content-security-policy"]
        assert "frame-ancestors 'none'" in headers["content-security-policy"]
        assert headers["x-content-type-options"] == "nosniff"
        assert "access-control-allow-origin" not in headers
    assert dashboard.http.get("/static/%2e%2e/server.py").status_code == 404


def test_the_metrics_count_what_was_read(dashboard):
    families = text_string_to_metric_families(dashboard.http.get("/metrics").text)
    values = {sample.name: sample.value for family in families for sample in family.samples}
    assert values["streamminer_baskets_total"] == len(grocery.get_baskets())


def test_the_probes_fail_with_the_service(tmp_path, monkeypatch):
    with start_dashboard(tmp_path) as dashboard:
        assert dashboard.http.get("/readyz").status_code == 200
        dashboard.service.stop()
        assert dashboard.http.get("/readyz").status_code == 503
        assert dashboard.http.get("/healthz").status_code == 200
        monkeypatch.setattr(dashboard.service, "is_healthy", lambda: False)
        assert dashboard.http.get("/healthz").status_code == 503


@contextmanager
def open_event_stream(dashboard, headers=None, **query):
    """Yield an iterator over the messages that have data, each as a dict of its fields."""

    def parse_messages(lines):
        fields = {}
        for line in lines:
            if line:
                name, _, fields[name] = line.partition(": ")
                continue
            if "data" in fields:
                yield fields
            fields = {}

    with dashboard.http.stream("GET", "/events", params=query, headers=headers) as response:
        assert response.headers["content-type"].startswith("text/event-stream")
        yield parse_messages(response.iter_lines())


def test_the_event_stream_resumes_with_none_lost_or_repeated(dashboard):
    events = dashboard.read_events()
    assert len(events) > max(700, event_stream.EVENTS_PER_READ)
    with open_event_stream(dashboard, after=0) as stream:
        received = list(islice(stream, 700))
    with open_event_stream(dashboard, {"Last-Event-ID": received[-1]["id"]}, after=0) as stream:
        received += islice(stream, len(events) - 700)
    assert [Event.decode(message["data"]) for message in received] == events


def test_the_event_stream_filters(dashboard):
    expected = [
        event
        for event in dashboard.read_events()
        if event.subject == "Harbour" and event.kind.startswith("alert.")
    ]
    assert expected
    with open_event_stream(dashboard, after=0, stream="Harbour", type="alert.*") as stream:
        assert [
            Event.decode(message["data"]) for message in islice(stream, len(expected))
        ] == expected


def test_an_id_from_another_state_is_reported(dashboard):
    with open_event_stream(dashboard, {"Last-Event-ID": str(10**12)}) as stream:
        assert next(stream)["event"] == "gap"
        assert Event.decode(next(stream)["data"]) == dashboard.read_events()[0]
    assert dashboard.http.get("/events", headers={"Last-Event-ID": "x"}).status_code == 400


def test_deleted_events_are_reported_as_a_gap(tmp_path):
    with start_dashboard(tmp_path, service__history=10) as dashboard:
        for day in ("2025-03-12", "2025-03-13"):
            dashboard.send_messages(
                grocery.encode_messages(
                    basket for basket in grocery.get_baskets() if basket["time"] < day
                )
            )
        wait_until(lambda: dashboard.service.state_reader.read_first_event_number() > 2)
        with open_event_stream(dashboard, after=1) as stream:
            assert next(stream)["event"] == "gap"


def test_a_stalled_client_blocks_no_other(tmp_path, monkeypatch):
    monkeypatch.setattr(event_stream, "MAX_CLIENTS", 2)
    with start_dashboard(tmp_path) as dashboard, socket.socket() as stalled:
        stalled.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
        stalled.connect(("127.0.0.1", urlsplit(dashboard.url).port))
        stalled.sendall(b"GET /events HTTP/1.1\r\nHost: localhost\r\n\r\n")
        with open_event_stream(dashboard, type="window.closed") as stream:
            wait_until(lambda: dashboard.http.head("/events").status_code == 503)
            dashboard.send_messages(
                grocery.encode_messages(
                    basket for basket in grocery.get_baskets() if basket["time"] < "2025-03-13"
                )
            )
            ends = [Event.decode(message["data"]).data["end"] for message in islice(stream, 27)]
        assert max(ends) == "2025-03-12T00:00:00"
        wait_until(lambda: dashboard.http.head("/events").status_code == 200)
