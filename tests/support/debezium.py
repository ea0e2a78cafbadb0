"""Kafka Connect with Debezium's PostgreSQL connector, from the jars that debezium.pom.xml names.

`python -m tests.support.debezium` downloads them. Otherwise the first worker does.
"""

import hashlib
import subprocess
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from urllib.parse import urlsplit

from filelock import FileLock
from platformdirs import user_cache_path

from tests.support.apache_kafka import STARTUP_OPTIONS, download_jars
from tests.support.brokers import find_free_port

POM = Path(__file__).with_name("debezium.pom.xml")
_JSON_CONVERTER = "org.apache.kafka.connect.json.JsonConverter"


@cache
def install_debezium():
    """Return the directory of the jars, and download them if it does not have them yet."""
    digest = hashlib.sha256(POM.read_bytes()).hexdigest()[:12]
    directory = user_cache_path("streamminer-tests", ensure_exists=True) / f"debezium-{digest}"
    with FileLock(directory.with_suffix(".lock")):
        if not (directory / "complete").exists():
            download_jars(POM, directory)
            (directory / "complete").touch()
    return directory


def build_connector_properties(postgres_url, topic_prefix):
    """Return only the properties that a connector requires. All others keep their defaults."""
    address = urlsplit(postgres_url)
    return {
        "name": topic_prefix,
        "connector.class": "io.debezium.connector.postgresql.PostgresConnector",
        "database.hostname": address.hostname,
        "database.port": address.port,
        "database.user": address.username,
        "database.password": address.password,
        "database.dbname": address.path.strip("/"),
        "topic.prefix": topic_prefix,
        "plugin.name": "pgoutput",  # The default, decoderbufs, is not part of PostgreSQL.
    }


@contextmanager
def start_connect(directory, broker_address, connectors):
    """Run a standalone worker with `connectors`. Yield its process and the path of its log."""
    worker = {
        "bootstrap.servers": broker_address,
        "key.converter": _JSON_CONVERTER,
        "value.converter": _JSON_CONVERTER,
        "offset.storage.file.filename": directory / "connect.offsets",
        "listeners": f"http://127.0.0.1:{find_free_port()}",
        "plugin.discovery": "service_load",
    }
    paths = []
    for index, properties in enumerate([worker, *connectors]):
        paths.append(directory / f"connect-{index}.properties")
        paths[-1].write_text("".join(f"{key}={value}\n" for key, value in properties.items()))
    command = ["java", *STARTUP_OPTIONS, "-cp", f"{install_debezium()}/*"]
    command += ["org.apache.kafka.connect.cli.ConnectStandalone", *paths]
    log_path = directory / "connect.log"
    with log_path.open("wb") as log:
        process = subprocess.Popen(command, stdout=log, stderr=log)
    try:
        yield process, log_path
    finally:
        process.kill()
        process.wait()


if __name__ == "__main__":
    print(f"Kafka Connect and Debezium are in {install_debezium()}")
