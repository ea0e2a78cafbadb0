"""`streamminer produce`."""

import json

import numpy as np
import pytest

from streamminer.cli import produce
from streamminer.model.batch import LOCAL, TICK
from tests.support.brokers import find_free_port

SALES = """receipt,time,store,item,quantity,price
r3,2026-03-02 11:00,North,Jam,1,3.10
r1,2026-03-02 09:00,North,Tea,2,2.50
r2,2026-03-02 10:00,South,Tea,1,2.50
r1,2026-03-02 09:00,North,Bun,1,1.20
"""


@pytest.fixture
def sales(tmp_path):
    (tmp_path / "sales.csv").write_text(SALES)
    return tmp_path / "sales.csv"


@pytest.mark.parametrize(
    ("arguments", "keys"),
    [
        ([], [b"North", b"South", b"North"]),
        (["--key", "basket", "--speed", "36000"], [b"r1", b"r2", b"r3"]),
    ],
)
def test_rows_become_baskets_in_time_order(run_cli, full_broker, sales, arguments, keys):
    topic = full_broker.create_unique_topic(1)
    result = run_cli("produce", sales, full_broker.get_url(topic), *arguments)
    records = full_broker.read_records(topic)
    assert [record.key for record in records] == keys
    assert json.loads(records[0].value) == {
        "id": "r1",
        "time": "2026-03-02T09:00:00",
        "stream": "North",
        "lines": [
            {"item": "Tea", "quantity": 2, "price": 2.5},
            {"item": "Bun", "quantity": 1, "price": 1.2},
        ],
    }
    assert "Sent 3 baskets" in result.stderr


def test_unreachable_broker_and_invalid_url_are_named(run_cli, sales):
    url = f"kafka://127.0.0.1:{find_free_port()}/sales"
    result = run_cli(
        "produce", sales, url, "--set", "source.kafka.bootstrap_timeout_ms=100", status=1
    )
    assert f"{url} cannot be reached" in result.stderr
    assert "does not name a topic" in run_cli("produce", sales, "localhost:9092", status=2).stderr


def test_speed_scales_the_utc_interval_between_sales(monkeypatch):
    class Clock:
        now = 0.0

        def monotonic(self):
            return self.now

        def sleep(self, seconds):
            self.now += seconds

    class Baskets:
        def __init__(self, time, zone):
            self.time, self.zone = np.array(time), np.array(zone)

    def list_sends(time, zone, speed):
        monkeypatch.setattr(produce, "time", clock := Clock())
        send_times = produce._compute_send_delays(Baskets(time, zone), speed)
        return [(clock.now, count) for count in produce._iterate_due_counts(send_times)]

    hour = 3600 * 10**6
    assert list_sends([0, 0, hour], [LOCAL] * 3, 10) == [(0, 2), (360, 1)]
    assert list_sends([hour, 3 * hour], [0, 3600], 3600) == [
        (0, 1),
        (1, 1),
    ]  # The clocks go forward.
    assert list_sends([5, 9], [TICK] * 2, 2) == [(0, 1), (2, 1)]
