"""Fixtures for the tests of several topics and of joins."""

import pytest

from streamminer.runtime import checkpoint, poller, stream_runner
from streamminer.runtime.join import barrier
from tests.joins.harness import JoinedTopics


@pytest.fixture
def topics(tmp_path, monkeypatch):
    """Two topics in memory, for a service that does not wait for slow producers."""
    monkeypatch.setattr(stream_runner, "_IDLE_TIMEOUT_SECONDS", 0.01)
    monkeypatch.setattr(checkpoint, "_MAX_INTERVAL_SECONDS", 0.0)
    monkeypatch.setattr(poller, "_LINGER_SECONDS", 0.01)
    monkeypatch.setattr(barrier, "_SNAPSHOT_SETTLE_US", 0)
    return JoinedTopics(tmp_path / "state")
