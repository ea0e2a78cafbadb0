"""Fixtures for the tests of every package."""

import os
import subprocess
import sys
import uuid
from pathlib import Path

import pytest

from tests.support import apache_kafka, brokers, postgres

ROOT = Path(__file__).parent.parent
COMMAND = str(Path(sys.executable).with_name("streamminer"))


def skip_or_fail(reason):
    """Skip because this machine lacks a requirement, or fail under CI=true."""
    if os.environ.get("CI") == "true":
        pytest.fail(reason)
    pytest.skip(reason)


@pytest.fixture(scope="session")
def shared():
    """The directory of real data and cases, which is not part of the project."""
    directory = ROOT.parent / "shared"
    if not (directory / "data").is_dir():
        skip_or_fail("the real data is not in ../shared/data")
    return directory


def pytest_terminal_summary(terminalreporter):
    terminalreporter.write_line(f"Kafka broker: {brokers.describe_default_broker()}")


def require_apache_kafka():
    if not apache_kafka.is_available():
        skip_or_fail("Apache Kafka needs java and mvn on PATH")


@pytest.fixture(scope="session")
def broker():
    """Apache Kafka, or the mock cluster on a machine without Java."""
    with brokers.open_default_broker() as running_broker:
        yield running_broker


@pytest.fixture(scope="session")
def full_broker(broker):
    """A broker that can create, grow, trim and delete topics, and has transactions."""
    if isinstance(broker, brokers.MockBroker):
        require_apache_kafka()
    return broker


@pytest.fixture
def own_broker():
    """Apache Kafka that a test may stop."""
    require_apache_kafka()
    running_broker = brokers.get_shared_broker("restarts")
    running_broker.start()
    return running_broker


@pytest.fixture(autouse=True)
def _isolate_state_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "xdg-state"))


@pytest.fixture
def run_cli():
    """Run the installed command, and check its exit status."""

    def run_command(*arguments, status=0, **options):
        result = subprocess.run(
            [COMMAND, *map(str, arguments)], capture_output=True, text=True, check=False, **options
        )
        assert result.returncode == status, result.stderr
        assert "Traceback" not in result.stderr, result.stderr
        return result

    return run_command


def require_postgres():
    pytest.importorskip("psycopg")
    if postgres.find_postgres_binaries() is None:
        skip_or_fail("PostgreSQL is not installed (apt install postgresql)")


@pytest.fixture(scope="session")
def postgres_url():
    if not os.environ.get("STREAMMINER_TEST_POSTGRES"):
        require_postgres()
    with postgres.open_postgres() as url:
        yield url


@pytest.fixture
def name():
    """A unique service name. It names the schema and the consumer group."""
    return f"test{uuid.uuid4().hex[:10]}"


@pytest.fixture(params=["sqlite", "postgresql"])
def state(request, tmp_path):
    if request.param == "sqlite":
        return str(tmp_path / "state")
    return request.getfixturevalue("postgres_url")
