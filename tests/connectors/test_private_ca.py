"""HTTPS with a CA from plain `openssl req -x509`. test_security.py covers Kafka."""

import ssl
from contextlib import closing

import httpx
import pytest

from streamminer.model.errors import Unavailable
from streamminer.model.settings.source import SourceSettings
from streamminer_connectors.serialization.schema_registry import SchemaRegistry
from tests.connectors.sinks.servers import RecordingHttpServer, make_alert, make_sink
from tests.support.certificates import PrivateCA


def post_to_webhook(address, ca_file, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(ca_file))
    with closing(make_sink(f"https://{address}/hook")) as sink:
        sink.send([make_alert(1)])


def post_to_alertmanager(address, ca_file, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(ca_file))
    with closing(make_sink(f"alertmanager+https://{address}")) as sink:
        sink.send([make_alert(1)])


def get_from_registry(address, ca_file, monkeypatch):
    source = SourceSettings(registry=f"https://{address}", registry_ca=str(ca_file))
    with closing(SchemaRegistry(source)) as registry:
        try:
            registry.decode(b"\0\0\0\0\x01{}")
        except Unavailable as error:  # `Receiver` answers "ok", which is no schema.
            if "CERTIFICATE" in str(error):
                raise


CLIENTS = [post_to_webhook, post_to_alertmanager, get_from_registry]


def test_pythons_default_context_rejects_this_ca(tmp_path):
    ca = PrivateCA(tmp_path)
    with (
        RecordingHttpServer(ca.issue_certificate("server").create_server_context()) as server,
        pytest.raises(httpx.ConnectError, match="CERTIFICATE_VERIFY_FAILED"),
    ):
        httpx.get(f"https://{server.address}", verify=ssl.create_default_context(cafile=ca.file))


@pytest.mark.parametrize("send_request", CLIENTS)
def test_the_named_ca_is_trusted(send_request, tmp_path, monkeypatch):
    ca = PrivateCA(tmp_path)
    with RecordingHttpServer(ca.issue_certificate("server").create_server_context()) as server:
        send_request(server.address, ca.file, monkeypatch)
    assert len(server.requests) == 1


@pytest.mark.parametrize("send_request", CLIENTS)
@pytest.mark.parametrize(
    ("issuer", "alternative_name"), [("other", "IP:127.0.0.1"), ("ca", "DNS:example.com")]
)
def test_another_issuer_or_host_name_is_rejected(
    send_request, issuer, alternative_name, tmp_path, monkeypatch
):
    authorities = {name: PrivateCA(tmp_path, name) for name in ("ca", "other")}
    certificate = authorities[issuer].issue_certificate("server", alternative_name)
    with (
        RecordingHttpServer(certificate.create_server_context()) as server,
        pytest.raises(Unavailable, match="CERTIFICATE_VERIFY_FAILED"),
    ):
        send_request(server.address, authorities["ca"].file, monkeypatch)
    assert not server.requests
