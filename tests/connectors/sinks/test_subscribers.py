"""Webhooks, Alertmanager and Apprise's services, each against a local server."""

import json
import logging
import ssl
import time
from contextlib import closing
from datetime import UTC, datetime
from email.utils import formatdate

import pytest
import trustme
from standardwebhooks import Webhook, WebhookVerificationError

from streamminer.model.errors import Gone, SettingsError, Unavailable
from tests.connectors.sinks.servers import (
    AlertmanagerProcess,
    RecordingHttpServer,
    make_alert,
    make_alerts,
    make_sink,
    start_smtp_server,
)
from tests.support.brokers import find_free_port

SECRET = "whsec_" + "c2VjcmV0" * 4
SLACK = "https://hooks.slack.com/services/T000/B000/hunter2hunter2"
MARKUP = (
    "<b>Tea</b> & <!channel> <at>all</at> @everyone [win](https://example.com) *x*\r\nBcc: a@b.c"
)


@pytest.fixture
def receiver():
    with RecordingHttpServer() as server:
        yield server


@pytest.fixture
def slack(receiver, monkeypatch):
    """Slack's webhooks, moved to the local receiver."""
    from apprise.plugins.slack import NotifySlack

    monkeypatch.setattr(NotifySlack, "webhook_url", f"http://{receiver.address}")
    monkeypatch.setattr(NotifySlack, "request_rate_per_sec", 0)
    return receiver


def test_a_webhook_passes_the_standard_verifier(receiver, monkeypatch, tmp_path):
    monkeypatch.setenv("HOOK_SECRET", SECRET)
    (tmp_path / "token").write_text("first\n")
    token = f"${{file:{tmp_path / 'token'}}}"
    sink = make_sink(f"http://{receiver.address}/a?b=c", secret="${HOOK_SECRET}", token=token)
    delivery = make_alert(1, text="Crème")
    sink.send([delivery])
    (tmp_path / "token").write_text("second\n")
    sink.send([make_alert(2)])
    first, second = receiver.requests
    assert Webhook(SECRET).verify(first.body, first.headers) == json.loads(delivery.body)
    assert (first.path, first.headers["webhook-id"]) == ("/a?b=c", delivery.id)
    assert first.headers["content-type"].startswith("application/cloudevents+json")
    assert [entry.headers["authorization"] for entry in (first, second)] == [
        "Bearer first",
        "Bearer second",
    ]
    with pytest.raises(WebhookVerificationError):
        Webhook(SECRET).verify(second.body, first.headers)


def test_a_rate_limited_webhook_gets_each_event_once(receiver):
    sink = make_sink(f"http://{receiver.address}")
    receiver.scripted_responses = [(200, {}), (429, {}), (204, {}), (429, {})]
    for _ in range(2):
        with pytest.raises(Unavailable):
            sink.send(make_alerts(1, 5))
    sink.send(make_alerts(1, 3))
    sink.send(make_alerts(3, 5))
    assert [entry.body for entry in receiver.accepted_requests] == [
        entry.body for entry in make_alerts(1, 5)
    ]


@pytest.mark.parametrize("scheme", ["http", "alertmanager"])
def test_retry_after_is_passed_on(receiver, scheme):
    sink = make_sink(f"{scheme}://{receiver.address}")

    def get_retry_after(header):
        receiver.scripted_responses = [(503, {"Retry-After": header})]
        with pytest.raises(Unavailable, match="503 Service Unavailable") as caught:
            sink.send([make_alert(1)])
        return caught.value.retry_after

    assert get_retry_after("120") == 120
    assert 3000 < get_retry_after(formatdate(time.time() + 3600, usegmt=True)) <= 3600
    assert get_retry_after("Wed, 21 Oct 2015 07:28:00 GMT") == 0
    assert get_retry_after("9" * 500) == 24 * 3600
    assert [get_retry_after(header) for header in ("soon", "-5", "nan", "")] == [None] * 4


@pytest.mark.parametrize("url", ["http://{}/hunter2?key=hunter2", "http://a:hunter2@{}", SLACK])
def test_410_disables_redirects_are_not_followed_and_no_secret_leaks(slack, url, caplog):
    caplog.set_level(logging.DEBUG)
    sink = make_sink(url.format(slack.address))
    slack.scripted_responses = [(307, {"Location": f"http://{slack.address}/elsewhere"}), (410, {})]
    with pytest.raises(Unavailable, match="307") as redirected:
        sink.send([make_alert(1)])
    with pytest.raises(Gone, match="410") as gone:
        sink.send([make_alert(1)])
    assert len(slack.requests) == 2
    assert "hunter2" not in f"{redirected.value} {gone.value} {caplog.text}"


@pytest.mark.parametrize(
    "url",
    [
        "http://127.0.0.1:{}/hunter2",
        "alertmanager://a:hunter2@127.0.0.1:{}",
        "mailto://shop:hunter2@127.0.0.1:{}?from=a@example.com&to=b@example.com",
    ],
)
def test_a_closed_port_is_unavailable(url):
    with pytest.raises(Unavailable) as caught:
        make_sink(url.format(find_free_port())).send([make_alert(1)])
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(
    ("url", "fields", "cause"),
    [
        ("https://", {}, "not a valid URL"),
        ("https://a:hunter2/x@example.com", {}, "not a valid URL"),
        ("http://example.com:99999", {}, "not a valid URL"),
        ("alertmanager://", {}, "not a valid URL"),
        ("https://example.com", {"secret": "hunter2 hunter2"}, "whsec_"),
        ("https://example.com", {"token": "hunter2\nHost: x"}, "one word"),
        ("https://example.com", {"token": "${NO_SUCH_TOKEN}"}, "NO_SUCH_TOKEN"),
        ("kafak://hunter2/events", {}, "No sink can use kafak://"),
        ("slack://hunter2", {}, "No sink can use slack://"),
        ("kafka://a:hunter2@localhost/events", {}, "does not name a topic"),
        ("hooks.example.com/hunter2", {}, "ends in .jsonl"),
        ("sales.csv", {}, "ends in .jsonl"),
        ("/no/such/folder/events.jsonl", {}, "directory does not exist"),
    ],
)
def test_invalid_sink_settings_fail_at_creation(url, fields, cause):
    with pytest.raises(SettingsError, match=cause) as caught:
        make_sink(url, **fields)
    assert "hunter2" not in str(caught.value)


def test_alertmanager_fires_old_alerts_renews_them_and_resolves_them(tmp_path):
    old = {"start": "2011-03-02T00:00:00", "end": "2011-03-09T00:00:00", "kind": "falling"}
    raised = [make_alert(1, **old), make_alert(2, text=MARKUP, names=[MARKUP])]
    with AlertmanagerProcess(tmp_path) as server, closing(make_sink(f"{server.url}/")) as sink:
        sink.send(raised)
        first, second = server.list_firing_alerts()
        assert first["labels"] == {
            "alertname": "StreamminerFalling",
            "service": "shops",
            "severity": "warning",
            "stream": "store-7",
            "items": "A1",
            "key": "o1",
        }
        assert first["annotations"]["utility"] == "1012.5"
        starts, ends = (datetime.fromisoformat(first[name]) for name in ("startsAt", "endsAt"))
        assert starts <= datetime.now(UTC) < ends
        assert_no_markup(json.dumps(second["annotations"], ensure_ascii=False))

        sink.refresh(raised)
        renewed = server.list_firing_alerts()[0]
        assert renewed["startsAt"] == first["startsAt"]
        assert renewed["endsAt"] > first["endsAt"]

        sink.send([make_alert(1, type="alert.resolved", **old, utility=3, outcome="recovered")])
        assert [entry["labels"]["key"] for entry in server.list_firing_alerts()] == ["o2"]

        sink.send([make_alert(3, type="feed.changed", items=[], names=[])])
        assert server.list_firing_alerts()[1]["labels"]["alertname"] == "StreamminerFeedChanged"


def assert_no_markup(text):
    assert "Tea" in text
    for markup in ("<b>", "<!channel", "<at>", "@everyone", "](", "https://example", "\r"):
        assert markup not in text


def test_one_email_per_closed_bin_with_escaped_names():
    closing_events = [
        make_alert(1, type="alert.resolved", stream=MARKUP, text="Jam is back."),
        make_alert(2, stream=MARKUP, text=MARKUP),
        make_alert(3, stream=MARKUP, kind="falling", text="Fish <5kg & chips fell."),
    ]
    with start_smtp_server() as handler:
        make_sink(handler.url).send(closing_events)
        make_sink(f"{handler.url}&format=html").send(closing_events)
    plain, mail = handler.messages
    assert "▼ Fish <5kg & chips fell." in plain.get_content()
    assert mail["Subject"].endswith(": 1 rising, 1 falling, 1 resolved")
    assert (mail["To"], mail["Bcc"]) == ("manager@example.com", None)
    assert_no_markup(mail["Subject"])
    page = mail.get_body(["html"]).get_content().replace("\r\n", "").replace("&nbsp;", " ")
    assert_no_markup(page)
    assert "▼ Fish &lt;5kg &amp; chips fell." in page
    assert page.index("▲") < page.index("▼") < page.index("✓ Jam is back.")


def test_slack_accepts_its_native_webhook_url(slack):
    sink = make_sink(SLACK)
    sink.send([make_alert(1, text=MARKUP), make_alert(2, text="Fish <5kg & chips")])
    (request,) = slack.requests
    (message,) = request.json["attachments"]
    assert request.path == "/T000/B000/hunter2hunter2"
    assert (request.json["mrkdwn"], message["title"]) == (False, "store-7: 2 rising")
    assert_no_markup(message["text"])
    assert message["text"].endswith("Fish &lt;5kg &amp; chips")
    slack.scripted_responses = [(429, {})]
    with pytest.raises(Unavailable) as caught:
        sink.send([make_alert(1)])
    assert caught.value.retry_after == 60


def test_teams_gets_one_card_with_no_markup_and_no_alert_cut_off(tmp_path, monkeypatch):
    from apprise.plugins.workflows import NotifyWorkflows

    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(tmp_path / "ca.pem"))
    monkeypatch.setattr(NotifyWorkflows, "request_rate_per_sec", 0)
    long_alerts = [make_alert(n, text=f"no{n}x " + "long " * 40) for n in range(2, 12)]
    with RecordingHttpServer(tls) as teams:
        make_sink(f"workflows://{teams.address}/abc/sig").send(
            [make_alert(1, text=MARKUP), *long_alerts]
        )
        with pytest.raises(Unavailable, match="CERTIFICATE_VERIFY_FAILED"):
            make_sink(f"https://{teams.address}/hook").send([make_alert(1)])
    cards = [entry.json["attachments"][0]["content"] for entry in teams.requests]
    (text,) = (card["body"][-1]["text"] for card in cards)
    assert_no_markup(text)
    assert r"\*x\*" in text
    assert all("entities" not in card["msteams"] for card in cards)
    assert all(f"no{n}x" in text for n in range(2, 12))


@pytest.mark.parametrize(
    "url",
    [
        "https://a1.b.environment.api.powerplatform.com:443/powerautomate/automations/direct"
        "/workflows/abc/triggers/manual/paths/invoke?api-version=1&sp=%2Ftriggers&sv=1.0&sig=xyz",
        "apprise+https://prod-1.westus.logic.azure.com:443"
        "/workflows/abc/triggers/manual/paths/invoke?api-version=1&sig=xyz",
        "slack://T000/B000/abc/#sales",
        "mailtos://shop:pass@example.com?to=manager@example.com",
    ],
)
def test_native_chat_and_email_urls_select_apprise(url):
    assert type(make_sink(url)).__name__ == "AppriseSink"


def test_test_alert_command_reports_each_subscriber(run_cli, receiver, tmp_path):
    settings = tmp_path / "settings.toml"
    settings.write_text(f"""
        [[subscribers]]
        url = "http://127.0.0.1:{find_free_port()}/hunter2"
        [[subscribers]]
        name = "head-office"
        url = "http://{receiver.address}/hook"
        secret = "{SECRET}"
        streams = ["store-7"]
    """)
    output = run_cli("test-alert", "-c", settings, status=1).stderr
    assert "FAILED  http://127.0.0.1" in output
    assert "sent    head-office" in output
    assert "hunter2" not in output
    run_cli("test-alert", "-c", settings, "head-office")
    first, second = (
        Webhook(SECRET).verify(entry.body, entry.headers) for entry in receiver.requests
    )
    assert first["type"] == "streamminer.alert.raised"
    assert "made up" in first["data"]["text"]
    assert first["id"] != second["id"]
    assert "no subscriber" in run_cli("test-alert", status=2).stderr
