"""Kafka's URLs and options: TLS, SASL, and secrets that are never shown."""

import os
import re
import sys
from contextlib import closing

import pytest

from streamminer.model.errors import InputError, SettingsError, Unavailable
from streamminer_connectors.kafka import producer
from streamminer_connectors.kafka.clients import TopicClientFactory
from streamminer_connectors.kafka.producer import ProducerRecord, TopicWriter
from tests.connectors.kafka.gateway import Gateway
from tests.connectors.kafka.recording_consumer import RecordingConsumer
from tests.support.brokers import Broker, find_free_port

SASL = {"security_protocol": "SASL_SSL", "sasl_mechanism": "PLAIN", "sasl_plain_username": "shop"}
OAUTH = {
    "security_protocol": "SASL_SSL",
    "sasl_mechanism": "OAUTHBEARER",
    "sasl_oauthbearer_token_endpoint_url": "https://127.0.0.1/token",
    "sasl_oauthbearer_client_id": "shop",
    "sasl_oauthbearer_client_secret": "hunter2",
}
MSK = {"security_protocol": "SASL_SSL", "sasl_mechanism": "AWS_MSK_IAM"}


@pytest.fixture
def aws_environment(monkeypatch, tmp_path):
    """Dummy credentials, and no other source that botocore could consult."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG"):
        monkeypatch.setenv(name, str(tmp_path / "absent"))
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "DUMMYKEY")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "hunter2")
    monkeypatch.setenv("AWS_DEFAULT_REGION", "eu-west-1")


def test_msk_iam_logs_in_with_the_environments_credentials(own_broker, aws_environment, tmp_path):
    topic = own_broker.create_unique_topic(1)
    own_broker.send_records(topic, [b"sale"])
    with (
        Gateway(own_broker, tmp_path) as gateway,
        RecordingConsumer(
            Broker(gateway.address, MSK | {"ssl_cafile": gateway.ca}), topic
        ) as reader,
    ):
        assert reader.poll_to_end().values == [b"sale"]
    credential = gateway.logins[0]["x-amz-credential"]
    assert re.fullmatch(r"DUMMYKEY/\d{8}/eu-west-1/kafka-cluster/aws4_request", credential)


@pytest.mark.parametrize(
    ("variable", "cause"),
    [("AWS_DEFAULT_REGION", "no AWS region"), ("AWS_SECRET_ACCESS_KEY", "Partial credentials")],
)
def test_an_incomplete_aws_configuration_is_named(aws_environment, monkeypatch, variable, cause):
    monkeypatch.delenv(variable)
    topic = TopicClientFactory(f"kafka://127.0.0.1:{find_free_port()}/sales", MSK)
    with pytest.raises(Unavailable, match=cause), topic.translate_errors():
        topic.create_admin()


@pytest.mark.parametrize(
    ("mechanism", "module", "extra"),
    [("AWS_MSK_IAM", "botocore", "msk"), ("GSSAPI", "gssapi", "gssapi")],
)
def test_a_mechanism_names_the_extra_that_it_needs(monkeypatch, mechanism, module, extra):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(SettingsError, match=f"needs the '{extra}' extra"):
        TopicClientFactory("kafka://localhost/sales", MSK | {"sasl_mechanism": mechanism})


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"sasl.plain.password": "hunter2"}, "Did you mean sasl_plain_password"),
        ({"sasl_plain_password": "hunter2"}, "no effect with security_protocol = PLAINTEXT"),
        ({"security_protocol": "SASL_PLAINTEXT", "ssl_cafile": __file__}, "SSL or SASL_SSL"),
        ({"security_protocol": "TLS"}, "must be one of"),
        ({"security_protocol": "SASL_SSL"}, "sasl_mechanism must be"),
        (SASL, "needs sasl_plain_username and sasl_plain_password"),
        (SASL | {"sasl_plain_password": "${NO_SUCH}"}, "variable is not set"),
        (SASL | {"sasl_plain_password": "${file:/no/such}"}, "cannot be read"),
        ({"security_protocol": "SSL", "ssl_cafile": "/no/such.pem"}, "not a file"),
        ({"security_protocol": "SSL", "ssl_check_hostname": "hunter2"}, "such as true"),
        ({"security_protocol": "SSL", "ssl_cafile": __file__}, r"\(ssl_cafile\) cannot be used"),
        (SASL | {"sasl_mechanism": "OAUTHBEARER"}, "needs sasl_oauthbearer_token_endpoint_url"),
        (OAUTH | {"sasl_oauthbearer_token_endpoint_url": "hunter2"}, "not an http"),
        (OAUTH | {"sasl_oauthbearer_extensions": "hunter2"}, "NAME=VALUE"),
        (OAUTH | SASL | {"sasl_plain_password": "x"}, "needs sasl_mechanism = OAUTHBEARER"),
        (MSK | {"security_protocol": "SASL_PLAINTEXT"}, "needs security_protocol = SASL_SSL"),
        ({"enable_auto_commit": True}, "sets the Kafka option enable_auto_commit itself"),
        ({"api_version": "new"}, "such as 2.8"),
    ],
)
def test_invalid_options_are_rejected_without_their_values(options, cause):
    with pytest.raises(SettingsError, match=cause) as caught:
        TopicClientFactory("kafka://localhost/sales", options)
    assert "hunter2" not in str(caught.value)


def test_options_may_be_text_as_from_the_environment():
    options = {"api_version": "0.11", "check_crcs": "False", "linger_ms": "5", "group_id": 7}
    topic = TopicClientFactory("KAFKA://a:1, [::1]:2,c/my.sales/", options)
    assert [topic.get_option(name) for name in options] == [(0, 11), False, 5, "7"]
    assert (topic.servers, topic.name) == (["a:1", "[::1]:2", "c"], "my.sales")


@pytest.mark.parametrize(
    "address", ["host:9092", "host:9092/", "/sales", "h/a b", "h:x/a", "h/a/b"]
)
def test_url_without_valid_topic_is_rejected(address):
    with pytest.raises(SettingsError, match="kafka://HOST:PORT"):
        TopicClientFactory(f"kafka://{address}", {})


def test_writer_accepts_null_fields_and_rejects_oversized_records(full_broker):
    topic = full_broker.create_unique_topic(1)
    records = [
        ProducerRecord(b"k", None, [("cause", b"\xff")]),
        ProducerRecord(None, b"\xff"),
        ProducerRecord(None, None),
    ]
    with closing(TopicWriter(full_broker.get_url(topic), {})) as writer:
        with pytest.raises(InputError, match="too large"):
            writer.write([ProducerRecord(None, b"x" * (2 << 20))])
        writer.write(records)
    assert [
        (record.key, record.value, list(record.headers))
        for record in full_broker.read_records(topic)
    ] == [
        (b"k", None, [("cause", b"\xff")]),
        (None, b"\xff", []),
        (None, b"", []),
    ]


def test_writer_backlog_is_bounded_while_the_broker_is_down(own_broker, monkeypatch):
    topic = own_broker.create_unique_topic(1)
    records = (ProducerRecord(b"k", b"x" * 100_000) for _ in range(1000))
    with closing(TopicWriter(own_broker.get_url(topic), {})) as writer:
        writer.write([ProducerRecord(b"k", b"first")])
        own_broker.stop()
        monkeypatch.setattr(producer, "BROKER_TIMEOUT_SECONDS", 0.1)
        with pytest.raises(Unavailable):
            writer.write(records)
    assert 1000 - sum(1 for _ in records) <= producer.MAX_BACKLOG_BYTES // 100_000 + 1
