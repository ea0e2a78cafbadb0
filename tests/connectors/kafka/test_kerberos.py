"""GSSAPI on Apache Kafka, with MIT Kerberos's KDC on loopback."""

import importlib.util
import shutil
import subprocess

import pytest

from tests.conftest import require_apache_kafka, skip_or_fail
from tests.connectors.kafka.recording_consumer import RecordingConsumer
from tests.support.brokers import Broker, find_free_port, start_apache_broker, wait_for_port

REALM = "STREAMMINER.TEST"
CONFIGURATION = """
[libdefaults]
default_realm = {realm}
dns_lookup_kdc = false
dns_lookup_realm = false
dns_canonicalize_hostname = false
qualify_shortname = ""
rdns = false
udp_preference_limit = 1

[realms]
{realm} = {{
  kdc = 127.0.0.1:{port}
  kdc_listen = 127.0.0.1:{port}
  kdc_tcp_listen = 127.0.0.1:{port}
  database_name = {directory}/principals
  key_stash_file = {directory}/stash
}}

[domain_realm]
localhost = {realm}
"""


@pytest.fixture
def kerberos_directory(tmp_path, monkeypatch):
    """Holds krb5.conf, broker.keytab and shop.keytab. The environment names only this KDC."""
    programs = {
        name: shutil.which(name) or shutil.which(name, path="/usr/sbin")
        for name in ("kdb5_util", "kadmin.local", "krb5kdc")
    }
    if not all(programs.values()) or not importlib.util.find_spec("gssapi"):
        skip_or_fail(
            "Kerberos needs the gssapi extra and a KDC (apt install krb5-kdc krb5-admin-server)"
        )
    port, configuration = find_free_port(), tmp_path / "krb5.conf"
    configuration.write_text(CONFIGURATION.format(realm=REALM, port=port, directory=tmp_path))
    monkeypatch.setenv("KRB5_CONFIG", str(configuration))
    monkeypatch.setenv("KRB5_KDC_PROFILE", str(configuration))
    monkeypatch.setenv("KRB5CCNAME", str(tmp_path / "tickets"))
    monkeypatch.setenv("KRB5_CLIENT_KTNAME", str(tmp_path / "shop.keytab"))
    subprocess.run([programs["kdb5_util"], "create", "-s", "-P", "hunter2"], check=True)
    for principal, keytab in [("kafka/localhost", "broker.keytab"), ("shop", "shop.keytab")]:
        for query in (["addprinc", "-randkey"], ["ktadd", "-k", tmp_path / keytab]):
            subprocess.run([programs["kadmin.local"], *query, principal], check=True)
    with subprocess.Popen([programs["krb5kdc"], "-n"]) as kdc:
        try:
            wait_for_port(port, kdc)
            yield tmp_path
        finally:
            kdc.terminate()


def test_the_source_logs_in_with_a_keytab(kerberos_directory):
    require_apache_kafka()
    login = (
        "com.sun.security.auth.module.Krb5LoginModule required useKeyTab=true storeKey=true "
        f'keyTab="{kerberos_directory}/broker.keytab" principal="kafka/localhost@{REALM}";'
    )
    with start_apache_broker(
        listeners={"SASL_PLAINTEXT": "SASL_PLAINTEXT"},
        properties={
            "sasl.enabled.mechanisms": "GSSAPI",
            "sasl.kerberos.service.name": "kafka",
            "listener.name.sasl_plaintext.gssapi.sasl.jaas.config": login,
        },
        system_properties={"java.security.krb5.conf": kerberos_directory / "krb5.conf"},
    ) as broker:
        topic = broker.create_unique_topic(1)
        broker.send_records(topic, [b"sale"])
        options = {
            "security_protocol": "SASL_PLAINTEXT",
            "sasl_mechanism": "GSSAPI",
            "sasl_kerberos_domain_name": "localhost",
        }
        client = Broker(f"127.0.0.1:{broker.cluster.nodes[1].ports['SASL_PLAINTEXT']}", options)
        with RecordingConsumer(client, topic) as reader:
            assert reader.poll_to_end().values == [b"sale"]
