"""Apache Kafka in KRaft mode on loopback, from the jars that pom.xml names.

`python -m tests.support.apache_kafka` downloads them. Otherwise the first cluster does.
"""

import base64
import hashlib
import os
import random
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import closing
from functools import cache
from pathlib import Path
from xml.etree import ElementTree

from filelock import FileLock
from platformdirs import user_cache_path

POM = Path(__file__).with_name("pom.xml")
STARTUP_OPTIONS = ("-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1")
THROUGHPUT_OPTIONS = ("-Xmx1g", "-XX:+UseSerialGC")
START_TIMEOUT = 120
CONTROLLER_ID = 1

_STARTED = b"Kafka Server started"
_PROPERTIES = {
    "controller.listener.names": "CONTROLLER",
    "inter.broker.listener.name": "PLAINTEXT",
    "num.partitions": 4,
    "offsets.topic.num.partitions": 1,
    "transaction.state.log.num.partitions": 1,
    "transaction.state.log.min.isr": 1,
    "group.initial.rebalance.delay.ms": 0,
    "broker.heartbeat.interval.ms": 250,
    "broker.session.timeout.ms": 5000,
    "log.cleaner.backoff.ms": 200,
    "log.cleaner.dedupe.buffer.size": 4 << 20,
    "log.index.size.max.bytes": 1 << 20,
    "log.retention.ms": -1,
    "num.network.threads": 1,
    "num.io.threads": 2,
}


def is_available():
    return bool(shutil.which("java") and shutil.which("mvn"))


def read_version():
    return ElementTree.parse(POM).findtext("{*}properties/{*}kafka.version")


@cache
def install_kafka():
    """Fill the cache directory for this pom.xml and this JVM, and return it.

    It holds the jars, and a class data sharing archive that shortens each start of the JVM.
    """
    if not is_available():
        raise RuntimeError("Apache Kafka needs java (17 or later) and mvn on PATH.")
    jvm_version = subprocess.check_output(["java", "--version"])
    digest = hashlib.sha256(POM.read_bytes() + jvm_version).hexdigest()[:12]
    directory = user_cache_path("streamminer-tests", ensure_exists=True) / f"kafka-{digest}"
    with FileLock(directory.with_suffix(".lock")):
        if not (directory / "complete").exists():
            download_jars(POM, directory / "jars")
            with (
                tempfile.TemporaryDirectory() as data,
                closing(Cluster(Path(data), installation=directory)) as cluster,
            ):
                node = cluster.nodes[CONTROLLER_ID]
                node.spawn_process(f"-XX:ArchiveClassesAtExit={directory / 'classes.jsa'}")
                node.wait_until_started()
                node.stop()
            (directory / "complete").touch()
    return directory


def download_jars(pom, directory):
    goal = ["dependency:copy-dependencies", f"-DoutputDirectory={directory}"]
    _run_checked(["mvn", "--batch-mode", "--quiet", "--file", pom, *goal])


def build_java_command(*arguments, installation=None):
    """Return a `java` command line with Kafka's jars on the class path."""
    installation = installation or install_kafka()
    command = ["java", "-cp", f"{installation / 'jars'}/*", "--enable-native-access=ALL-UNNAMED"]
    if (installation / "complete").exists():
        command.append(f"-XX:SharedArchiveFile={installation / 'classes.jsa'}")
    return [*command, "-Dorg.slf4j.simpleLogger.showDateTime=true", *map(str, arguments)]


def _run_checked(command):
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode:
        raise RuntimeError(f"{command} failed:\n{result.stdout[-3000:]}{result.stderr[-3000:]}")


def _choose_port():
    """Return a free port below the ephemeral range, so no client takes it during a restart."""
    while True:
        port = random.SystemRandom().randrange(15_000, 32_000)
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                continue
        return port


class Node:
    """One JVM. `ports` maps each listener's name to its port."""

    def __init__(self, directory, ports, properties, java_command):
        directory.mkdir()
        self.ports, self.port = ports, ports["PLAINTEXT"]
        self.process = None
        self.log = directory / "server.log"
        self._config = directory / "server.properties"
        self._java_command = java_command
        properties = properties | {"log.dirs": directory / "data"}
        self._config.write_text("".join(f"{key}={value}\n" for key, value in properties.items()))

    def format_storage(self, cluster_id):
        arguments = ["format", f"--cluster-id={cluster_id}", "--config", self._config]
        _run_checked([*self._java_command, "kafka.tools.StorageTool", *arguments])

    def spawn_process(self, *jvm_options):
        if self.process is None:
            command = [*self._java_command, *jvm_options, "kafka.Kafka", self._config]
            with self.log.open("wb") as log:
                self.process = subprocess.Popen(command, stdout=log, stderr=log)

    def wait_until_started(self):
        deadline = time.monotonic() + START_TIMEOUT
        while _STARTED not in (output := self.log.read_bytes()):
            if self.process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"Kafka did not start:\n{output[-4000:].decode()}")
            time.sleep(0.05)

    def start(self):
        self.spawn_process()
        self.wait_until_started()

    def stop(self):
        """Shut down in a controlled way, with SIGTERM."""
        if self.process:
            self.process.terminate()
            self.process.wait(START_TIMEOUT)
            self.process = None

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()
            self.process = None


class Cluster:
    """`node_count` brokers with ids from 1. Node 1 is also the only controller.

    `listeners` maps the name of each further listener to its security protocol. `properties`
    are added to each broker's server.properties, and `system_properties` to its JVM's.
    """

    def __init__(
        self,
        directory,
        node_count=1,
        listeners=None,
        properties=None,
        system_properties=None,
        jvm_options=STARTUP_OPTIONS,
        installation=None,
    ):
        protocols = {"PLAINTEXT": "PLAINTEXT", "CONTROLLER": "PLAINTEXT"} | (listeners or {})
        controller_port = _choose_port()
        common = _PROPERTIES | {
            "controller.quorum.voters": f"{CONTROLLER_ID}@127.0.0.1:{controller_port}",
            "listener.security.protocol.map": ",".join(map(":".join, protocols.items())),
            "offsets.topic.replication.factor": node_count,
            "transaction.state.log.replication.factor": node_count,
        }
        definitions = [f"-D{key}={value}" for key, value in (system_properties or {}).items()]
        java_command = build_java_command(*jvm_options, *definitions, installation=installation)
        cluster_id = base64.urlsafe_b64encode(os.urandom(16)).decode().rstrip("=")
        self.nodes = {}
        for node_id in range(1, node_count + 1):
            ports = {name: _choose_port() for name in protocols if name != "CONTROLLER"}
            if node_id == CONTROLLER_ID:
                ports["CONTROLLER"] = controller_port
            node_properties = {
                "node.id": node_id,
                "process.roles": "broker,controller" if node_id == CONTROLLER_ID else "broker",
                "listeners": ",".join(f"{name}://127.0.0.1:{n}" for name, n in ports.items()),
            }
            merged = common | node_properties | (properties or {})
            self.nodes[node_id] = Node(directory / f"node-{node_id}", ports, merged, java_command)
            self.nodes[node_id].format_storage(cluster_id)

    def start(self):
        """Start the nodes that are not running."""
        for node in self.nodes.values():
            node.spawn_process()
        for node in self.nodes.values():
            node.wait_until_started()

    def stop(self):
        for node in reversed(self.nodes.values()):
            node.stop()

    def close(self):
        for node in self.nodes.values():
            node.kill()


if __name__ == "__main__":
    print(f"Apache Kafka {read_version()} is in {install_kafka()}")
