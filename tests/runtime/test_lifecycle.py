"""The heartbeat, the advisory lock, plugin deadlines, draining and stopping."""

import threading

import pytest

from streamminer.model.errors import Unavailable
from streamminer.model.sink import Delivery
from streamminer.runtime import service as service_module
from streamminer.runtime.delivery import sink_proxy
from streamminer.runtime.delivery.dispatcher import Dispatcher
from streamminer.runtime.lifecycle import Lifecycle
from streamminer.runtime.metrics import Metrics
from streamminer.state.store import CheckpointStore
from tests.runtime.harness import (
    InMemoryTopic,
    RecordingSink,
    create_service,
    make_settings,
    run_in_thread,
    simulate_records,
)
from tests.support.daemon import wait_until


def make_deliveries(*numbers):
    return [Delivery("outbox-0", n, f"id{n}", "S1", "window.closed", b"{}") for n in numbers]


def test_the_heartbeat_survives_an_unexpected_error_and_is_unhealthy_meanwhile(
    tmp_path, monkeypatch, caplog
):
    monkeypatch.setattr(service_module, "HEARTBEAT_INTERVAL_SECONDS", 0.02)
    with run_in_thread(InMemoryTopic(), make_settings(tmp_path)) as service:
        service.wait_until(service.is_ready)
        with monkeypatch.context() as patch:
            patch.setattr(CheckpointStore, "write_heartbeat", lambda *_, **__: 1 / 0)
            service.wait_until(lambda: not service.is_healthy())
        service.wait_until(service.is_healthy)
    assert caplog.text.count("The heartbeat failed") == 1


def test_a_lost_advisory_lock_is_logged_and_acquired_again(postgres_url, name, caplog):
    import psycopg

    lock_holders = (
        "FROM pg_locks JOIN pg_stat_activity USING (pid) "
        "WHERE locktype = 'advisory' AND application_name = %s"
    )
    with (
        run_in_thread(InMemoryTopic(), make_settings(postgres_url, name=name)) as service,
        psycopg.connect(postgres_url, autocommit=True) as connection,
    ):
        service.wait_until(service.is_ready)
        connection.execute(
            f"SELECT pg_terminate_backend(pid) {lock_holders}", [f"streamminer_{name}"]
        )
        service.wait_until(lambda: "Lost the advisory lock" in caplog.text)
        service.wait_until(
            lambda: connection.execute(f"SELECT 1 {lock_holders}", [f"streamminer_{name}"]).rowcount
        )


def test_a_stop_that_abandons_its_commit_says_so(tmp_path, monkeypatch, caplog):
    commit_started = threading.Event()

    def fail_commit(*_):
        commit_started.set()
        raise Unavailable("the disk is full")

    with run_in_thread(InMemoryTopic(), make_settings(tmp_path)) as service:
        service.wait_until(service.is_ready)
    assert "without a final commit" not in caplog.text
    monkeypatch.setattr(CheckpointStore, "commit", fail_commit)
    with run_in_thread(
        InMemoryTopic().add_records(simulate_records(2)), make_settings(tmp_path)
    ) as service:
        service.wait_until(commit_started.is_set)
    assert "Stopped without a final commit" in caplog.text


def test_drain_waits_for_a_partition_that_a_rebalance_has_revoked(tmp_path):
    settings, failing_sink = (
        make_settings(tmp_path),
        RecordingSink(get_error=lambda: Unavailable("down")),
    )
    with run_in_thread(
        InMemoryTopic().add_records(simulate_records(3)), settings, failing_sink
    ) as service:
        service.wait_until(lambda: failing_sink.attempt_times)
    sink = RecordingSink()
    with create_service(InMemoryTopic(), settings, sink) as service:
        store, last_number = service._store, service.state_reader.read_last_event_number()
        dispatcher = Dispatcher(service._subscriptions, store, Lifecycle(), Metrics())
        leases, _ = store.acquire_leases([0], {}, dispatcher.subscribers)
        epochs = {0: leases[0].epoch}
        sink.get_error = lambda: Unavailable("down")
        dispatcher.add_outboxes(epochs)
        dispatcher.release_outboxes([0])
        sink.get_error = lambda: None
        assert not dispatcher.wait_until_delivered(last_number, deadline=0.0)
        threading.Timer(0.2, dispatcher.add_outboxes, [epochs]).start()
        assert dispatcher.wait_until_delivered(last_number)
        assert sink.deliveries[-1].number == last_number
        dispatcher.close(0.0)


class BlockingSink(RecordingSink):
    """Its `send` blocks until `released` is set."""

    def __init__(self, released):
        super().__init__(get_error=lambda: not released.wait())


def test_a_slow_plugin_call_times_out_and_its_late_success_counts(monkeypatch):
    monkeypatch.setattr(sink_proxy, "CALL_TIMEOUT_SECONDS", 0.2)
    released = threading.Event()
    sink = BlockingSink(released)
    proxy = sink_proxy.SinkProxy(lambda: sink, "slow")
    for _ in range(2):
        with pytest.raises(Unavailable, match="did not return within"):
            proxy.send(make_deliveries(1, 2))
    released.set()
    wait_until(lambda: sink.sends)
    proxy.send(make_deliveries(1, 2, 3))
    assert [delivery.number for delivery in sink.deliveries] == [1, 2, 3]


def test_a_hung_plugin_is_replaced(monkeypatch):
    monkeypatch.setattr(sink_proxy, "CALL_TIMEOUT_SECONDS", 0.2)
    monkeypatch.setattr(sink_proxy, "RESTART_TIMEOUT_SECONDS", 0.0)
    replacement = RecordingSink()
    instances = iter([BlockingSink(threading.Event()), replacement])
    proxy = sink_proxy.SinkProxy(lambda: next(instances), "hung")
    with pytest.raises(Unavailable):
        proxy.send(make_deliveries(1))
    proxy.send(make_deliveries(1))
    assert replacement.deliveries == make_deliveries(1)
