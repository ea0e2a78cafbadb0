"""Brokers for the service's tests, and processes that end with their test."""

import pytest

from tests.support.brokers import open_default_broker
from tests.support.daemon import ServiceProcess


@pytest.fixture(scope="session")
def broker(full_broker):
    """The service's tests write more than the mock cluster retains."""
    return full_broker


@pytest.fixture(scope="session")
def group_broker():
    """A broker that evicts unresponsive group members."""
    with open_default_broker() as broker:
        yield broker


@pytest.fixture
def start_service():
    """Start `streamminer run` with the given arguments."""
    processes = []

    def start_process(*arguments):
        processes.append(ServiceProcess(*arguments))
        return processes[-1]

    yield start_process
    for process in processes:
        process.kill()
