"""TLS, SASL and ACLs on Apache Kafka."""

import logging
import subprocess
from contextlib import closing

import pytest
from kafka import TopicPartition
from kafka.admin import (
    ACL,
    ACLOperation,
    ACLPermissionType,
    ResourcePattern,
    ResourceType,
    UserScramCredentialUpsertion,
)

from streamminer.model.errors import Unavailable
from streamminer_connectors.kafka.clients import TopicClientFactory
from tests.conftest import require_apache_kafka
from tests.connectors.kafka.recording_consumer import RecordingConsumer, make_numbered_values
from tests.connectors.kafka.token_server import AUDIENCE, CLIENT_SECRET, ISSUER, TokenServer
from tests.connectors.sinks.servers import make_alerts, make_sink
from tests.support.brokers import Broker, start_apache_broker
from tests.support.certificates import PrivateCA
from tests.support.daemon import wait_until

SECURITY = "org.apache.kafka.common.security"
LOGIN_MODULES = {
    "PLAIN": 'plain.PlainLoginModule required user_shop="hunter2"',
    "SCRAM-SHA-256": "scram.ScramLoginModule required",
    "SCRAM-SHA-512": "scram.ScramLoginModule required",
    "OAUTHBEARER": "oauthbearer.OAuthBearerLoginModule required",
}
PASSWORD_MECHANISMS = ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"]


@pytest.fixture(scope="module")
def ca(tmp_path_factory):
    return PrivateCA(tmp_path_factory.mktemp("certificates"))


@pytest.fixture(scope="module")
def running_token_server(ca):
    with TokenServer(ca.issue_certificate("tokens")) as server:
        yield server


@pytest.fixture
def token_server(running_token_server):
    running_token_server.reset()
    return running_token_server


@pytest.fixture(scope="module")
def secure_broker(ca, running_token_server):
    """Its plaintext listener and the user `shop` may do anything. The user `limited` needs ACLs."""
    require_apache_kafka()
    keystore, jwks = ca.file.with_name("keystore.pem"), ca.file.with_name("jwks.json")
    keystore.write_text("".join(path.read_text() for path in ca.issue_certificate("broker")))
    running_token_server.write_jwks(jwks)
    properties = {
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": keystore,
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": ca.file,
        "listener.name.ssl.ssl.client.auth": "required",
        "sasl.enabled.mechanisms": ",".join(LOGIN_MODULES),
        "sasl.oauthbearer.jwks.endpoint.url": jwks.as_uri(),
        "sasl.oauthbearer.expected.audience": AUDIENCE,
        "sasl.oauthbearer.expected.issuer": ISSUER,
        "connections.max.reauth.ms": 3_600_000,
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:ANONYMOUS;User:shop;User:CN=shop",
    }
    for listener in ("sasl_ssl", "sasl_plaintext"):
        prefix = f"listener.name.{listener}"
        for mechanism, module in LOGIN_MODULES.items():
            properties[f"{prefix}.{mechanism.lower()}.sasl.jaas.config"] = f"{SECURITY}.{module};"
        properties[f"{prefix}.oauthbearer.sasl.server.callback.handler.class"] = (
            f"{SECURITY}.oauthbearer.OAuthBearerValidatorCallbackHandler"
        )
    with start_apache_broker(
        listeners={name: name for name in ("SSL", "SASL_SSL", "SASL_PLAINTEXT")},
        properties=properties,
        system_properties={"org.apache.kafka.sasl.oauthbearer.allowed.urls": jwks.as_uri()},
    ) as broker:
        with broker.create_client_factory().create_admin() as admin:
            for mechanism in PASSWORD_MECHANISMS[1:]:
                admin.alter_user_scram_credentials(
                    [
                        UserScramCredentialUpsertion(user, mechanism, "hunter2")
                        for user in ("shop", "limited")
                    ]
                )
        yield broker


@pytest.fixture
def connect(secure_broker, ca):
    """Return a `Broker` for the listener of a security protocol."""

    def create_broker(protocol, host="127.0.0.1", **options):
        trust = {"ssl_cafile": str(ca.file)} if "SSL" in protocol else {}
        port = secure_broker.cluster.nodes[1].ports[protocol]
        return Broker(f"{host}:{port}", {"security_protocol": protocol} | trust | options)

    return create_broker


def make_password_options(mechanism, user="shop", password="hunter2"):
    return {
        "sasl_mechanism": mechanism,
        "sasl_plain_username": user,
        "sasl_plain_password": password,
    }


@pytest.fixture
def oauth_options(token_server, ca):
    return {
        "sasl_mechanism": "OAUTHBEARER",
        "sasl_oauthbearer_token_endpoint_url": token_server.url,
        "sasl_oauthbearer_cafile": str(ca.file),
        "sasl_oauthbearer_client_id": "shop",
        "sasl_oauthbearer_client_secret": CLIENT_SECRET,
    }


def assert_round_trip(client, topic):
    with closing(make_sink(client.get_url(topic), kafka=client.options)) as sink:
        sink.send(make_alerts(1, 4))
    with RecordingConsumer(client, topic) as recorder:
        assert recorder.poll_to_end().values == [delivery.body for delivery in make_alerts(1, 4)]


def get_connection_error(client, timeout_ms=60_000):
    topic = TopicClientFactory(
        client.get_url("sales"), client.options | {"bootstrap_timeout_ms": timeout_ms}
    )
    with pytest.raises(Unavailable) as caught, topic.translate_errors():
        topic.create_admin().close()
    return str(caught.value)


@pytest.mark.parametrize("mechanism", PASSWORD_MECHANISMS)
def test_source_and_sink_log_in_with_a_password(secure_broker, connect, mechanism, monkeypatch):
    monkeypatch.setenv("KAFKA_PASSWORD", "hunter2")
    options = make_password_options(mechanism, password="${KAFKA_PASSWORD}")
    assert_round_trip(connect("SASL_SSL", **options), secure_broker.create_unique_topic(1))


def test_source_and_sink_log_in_with_a_client_certificate(secure_broker, connect, ca):
    certificate_file, key_file = ca.issue_certificate("shop")
    encrypted = key_file.with_suffix(".encrypted")
    arguments = ["-in", key_file, "-out", encrypted, "-aes256", "-passout", "pass:hunter2"]
    subprocess.run(["openssl", "pkey", *arguments], check=True)
    files = {"ssl_certfile": str(certificate_file), "ssl_keyfile": str(encrypted)}
    assert_round_trip(
        connect("SSL", **files, ssl_password="hunter2"), secure_broker.create_unique_topic(1)
    )


def test_the_brokers_chain_and_host_name_are_verified(connect, tmp_path):
    options = make_password_options("PLAIN")
    untrusted = connect("SASL_SSL", **options, ssl_cafile=str(PrivateCA(tmp_path).file))
    assert "CERTIFICATE_VERIFY_FAILED" in get_connection_error(untrusted, 5000)
    misnamed = connect("SASL_SSL", "localhost", **options)
    assert "Hostname mismatch" in get_connection_error(misnamed, 5000)


@pytest.mark.parametrize("protocol", ["SASL_PLAINTEXT", "SASL_SSL"])
@pytest.mark.parametrize("mechanism", ["PLAIN", "SCRAM-SHA-512"])
def test_a_wrong_password_is_reported_as_such(connect, protocol, mechanism):
    client = connect(protocol, **make_password_options(mechanism, password="hunter3"))
    message = get_connection_error(client)
    assert "refused the user name or the password" in message
    assert "hunter" not in message


def test_a_corrected_password_file_needs_no_restart(secure_broker, connect, tmp_path, caplog):
    caplog.set_level(logging.DEBUG)
    file = tmp_path / "password"
    file.write_text("hunter3\n")
    options = make_password_options("PLAIN", password=f"${{file:{file}}}")
    client = connect("SASL_SSL", **options)
    with RecordingConsumer(client, secure_broker.create_unique_topic(1)) as recorder:
        poll = recorder.poll_until(lambda poll: "refused the user name" in (poll.trouble or ""))
        file.write_text("hunter2\n")
        assert recorder.poll_to_end().last_poll.trouble is None
    assert "hunter" not in poll.trouble + caplog.text


def test_source_and_sink_log_in_with_oauth(secure_broker, connect, oauth_options, token_server):
    extras = {"sasl_oauthbearer_scope": "kafka sales", "sasl_oauthbearer_extensions": "pool=a-1"}
    assert_round_trip(
        connect("SASL_SSL", **oauth_options, **extras), secure_broker.create_unique_topic(1)
    )
    # One token for all the sink's connections, and one for the source's.
    assert token_server.forms == [{"grant_type": "client_credentials", "scope": "kafka sales"}] * 2


def test_an_expiring_token_is_renewed(secure_broker, connect, oauth_options, token_server):
    token_server.lifetime = 2
    topic = secure_broker.create_unique_topic(1)
    with RecordingConsumer(connect("SASL_SSL", **oauth_options), topic) as recorder:
        recorder.poll_until(lambda poll: len(token_server.forms) >= 4)
        secure_broker.send_records(topic, [b"after the first token expired"])
        assert recorder.poll_until(lambda poll: recorder.values).trouble is None


def test_a_rejected_token_is_reported_and_replaced(
    secure_broker, connect, oauth_options, token_server
):
    token_server.audience = "another-service"
    client = connect("SASL_SSL", **oauth_options)
    with RecordingConsumer(client, secure_broker.create_unique_topic(1)) as recorder:
        recorder.poll_until(
            lambda poll: "refused the OAUTHBEARER credentials" in (poll.trouble or "")
        )
        token_server.audience = AUDIENCE
        assert recorder.poll_to_end().last_poll.trouble is None


@pytest.mark.parametrize(
    ("options", "response", "expected"),
    [
        ({"sasl_oauthbearer_client_secret": "hunter3"}, None, "answered 401 (invalid_client)"),
        ({}, (503, "hunter2"), "answered 503"),
        ({}, (200, "<html>hunter2"), "no valid access_token"),
        ({}, (200, '{"access_token": "a\\u0001b"}'), "no valid access_token"),
        ({"sasl_oauthbearer_cafile": __file__}, None, "cannot be reached"),
    ],
)
def test_a_failed_token_request_is_reported_without_secrets(
    connect, oauth_options, token_server, options, response, expected
):
    token_server.response = response
    message = get_connection_error(connect("SASL_SSL", **oauth_options | options))
    assert "the token endpoint https://127.0.0.1" in message
    assert expected in message
    assert "hunter" not in message


def allow_operations(broker, resource_type, name, *operations):
    resource = ResourcePattern(resource_type, name)
    acls = [
        ACL("User:limited", "*", ACLOperation[operation], ACLPermissionType.ALLOW, resource)
        for operation in operations
    ]
    with broker.create_client_factory().create_admin() as admin:
        assert not admin.create_acls(acls)["failed"]


def test_the_documented_acls_are_sufficient_and_a_missing_one_is_named(secure_broker, connect):
    client = connect("SASL_SSL", **make_password_options("SCRAM-SHA-512", "limited"))
    sales, events = secure_broker.create_unique_topic(1), secure_broker.create_unique_topic(1)
    secure_broker.send_records(sales, make_numbered_values("v", 3))
    with RecordingConsumer(client, sales, shared=True, name=sales) as member:
        member.poll_until(lambda poll: "not allowed" in (poll.trouble or ""))
        allow_operations(secure_broker, ResourceType.TOPIC, sales, "DESCRIBE", "READ")
        allow_operations(secure_broker, ResourceType.GROUP, sales, "READ")
        allow_operations(secure_broker, ResourceType.TOPIC, events, "DESCRIBE", "READ", "WRITE")
        assert member.poll_to_end().values == make_numbered_values("v", 3)
        member.source.commit(member.stored)
        with secure_broker.create_client_factory().create_consumer(group_id=sales) as lag_tool:
            wait_until(lambda: lag_tool.committed(TopicPartition(sales, 0)) == 3)
    assert_round_trip(client, events)
