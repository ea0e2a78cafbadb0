"""Small simulated sales, settings that find trends in them, and an in-process service."""

import json
import random
import threading
import time
from contextlib import contextmanager
from functools import cache

import numpy as np

from streamminer.demo.shop import simulate
from streamminer.model.errors import SettingsError
from streamminer.model.settings.load import load_settings
from streamminer.model.settings.subscribers import Subscriber
from streamminer.model.source import Messages, Poll, Position
from streamminer.runtime.queries import open_state_reader
from streamminer.runtime.service import Service
from tests.support.daemon import group_by_stream, wait_until

SETTING_OVERRIDES = [
    "trend.window=3",
    "onshelf.period=2d",
    "onshelf.horizon=2",
    "limits.findings=12",
    "findings.filter=none",  # A few days of sales must give many events.
]
SETTING_ARGUMENTS = [word for override in SETTING_OVERRIDES for word in ("--set", override)]
UNBOUNDED_SEARCH_OVERRIDES = [
    "trend.enabled=false",
    "onshelf.period=1d",
    "onshelf.min_share=0.06",
    "limits.threads=1",
]


def make_settings(state=None, **overrides):
    overrides = {key.replace("__", "."): value for key, value in overrides.items()}
    overrides = {
        "source.url": "memory://here/sales",
        "service.state": state and str(state),
    } | overrides
    return load_settings(assignments=SETTING_OVERRIDES, overrides=overrides, environ={})


@cache
def simulate_records(days=10, skip=0, stores=3, baskets=30):
    """Return (key, value) records in time order."""
    return list(simulate(stores, days, baskets, skip=skip).iterate_messages())


def make_basket_record(time, stream="shop", id="", **line):
    lines = [{"item": "tea", "price": 2, "cost": 1} | line]
    message = {"id": id or time, "time": time, "stream": stream, "lines": lines}
    return stream.encode(), json.dumps(message).encode()


def make_unbounded_search(stream="dense"):
    """Return records whose last five close a period, and arguments that make its search unbounded.

    No itemset of these dense baskets qualifies, and few can be pruned.
    """
    generator = random.Random(0)
    records = []
    for number in range(155):
        time = f"2025-03-0{3 + number // 150}T10:00:00"
        lines = [{"item": f"i{n}", "price": 1} for n in range(120) if generator.random() < 0.8]
        message = {"id": str(number), "time": time, "stream": stream, "lines": lines}
        records.append((stream.encode(), json.dumps(message).encode()))
    return records, ["--paper", *(f"--set={override}" for override in UNBOUNDED_SEARCH_OVERRIDES)]


def send_records(broker, topic, records, partition=None):
    keys, values = zip(*records, strict=True)
    broker.send_records(topic, values, keys, partition)


def query_state(state, query, name="streamminer"):
    """Return the result of `query` on a `StateReader`, or None while there is no state."""
    try:
        with open_state_reader(make_settings(state, name=name)) as reader:
            return query(reader)
    except SettingsError:
        return None


def count_consumed(reader):
    return sum(partition.offset or 0 for partition in reader.list_partitions())


class RecordingSink:
    """Records what it is sent. `get_error` returns the exception, if any, for each call."""

    for_people = False

    def __init__(self, get_error=lambda: None):
        self.sends, self.refreshes, self.attempt_times, self.get_error = [], [], [], get_error

    def send(self, deliveries):
        self.attempt_times.append(time.monotonic())
        if error := self.get_error():
            raise error
        self.sends.append(list(deliveries))

    def refresh(self, alerts):
        self.refreshes.append(list(alerts))

    def close(self):
        pass

    @property
    def deliveries(self):
        return [delivery for deliveries in self.sends for delivery in deliveries]

    @property
    def streams(self):
        return group_by_stream(delivery.body for delivery in self.deliveries)

    def get_event_data(self, kind):
        return [
            json.loads(delivery.body)["data"]
            for delivery in self.deliveries
            if delivery.kind == kind
        ]


class InMemoryTopic:
    """A partitioned log in memory. A test controls the poll size and the partition assignment."""

    def __init__(self, partitions=1, poll_size=10_000):
        self.partitions = [[] for _ in range(partitions)]
        self.poll_size = poll_size
        self.error_message = None
        self.assignments = {}
        """The partitions of each member. A member that is not listed owns every partition."""
        self.sources = []
        self._timestamp = 0

    def add_records(self, records, partition=None):
        for key, value in records:
            self._timestamp += 1
            target_partition = (
                sum(key or b"") % len(self.partitions) if partition is None else partition
            )
            self.partitions[target_partition].append((self._timestamp, key, value))
        return self

    def create_source_factory(self, member=None):
        def open_source(owner):
            self.sources.append(_InMemorySource(self, owner, member))
            return self.sources[-1]

        return open_source


class _InMemorySource:
    def __init__(self, topic, owner, member):
        self.topic, self.owner, self.member = topic, owner, member
        self.offsets, self.read_to, self.poll_count, self.returned_count = {}, {}, 0, 0

    def poll(self, timeout, limit):
        topic, rows, wall_time_us = self.topic, [], time.time_ns() // 1000
        self.poll_count += 1
        assigned = set(topic.assignments.get(self.member, range(len(topic.partitions))))
        if revoked := self.offsets.keys() - assigned:
            self.owner.revoked(revoked)
        stored_positions = (
            self.owner.assigned(added) if (added := assigned - self.offsets.keys()) else {}
        )
        self.offsets = {
            p: self.offsets[p] if p in self.offsets else stored_positions.get(p, Position(0)).offset
            for p in sorted(assigned)
        }
        for partition, offset in {} if topic.error_message else self.offsets.items():
            capacity = min(limit, topic.poll_size) - len(rows)
            records = topic.partitions[partition][offset : offset + capacity]
            rows += [(partition, offset + n, *record) for n, record in enumerate(records)]
            self.offsets[partition] += len(records)
        lag = {p: len(topic.partitions[p]) - offset for p, offset in self.offsets.items()}
        self.read_to = {
            p: self.read_to.get(p, 0) if partition_lag or topic.error_message else wall_time_us
            for p, partition_lag in lag.items()
        }
        self.returned_count += len(rows)
        if not rows:
            time.sleep(min(timeout, 0.02))
        partition, offset, timestamps, keys, values = zip(*rows, strict=True) if rows else [()] * 5
        columns = np.array(partition, np.int32), np.array(offset, int), np.array(timestamps, int)
        positions = {p: Position(offset) for p, offset in self.offsets.items()}
        at_end = not topic.error_message and not any(lag.values())
        messages = Messages("sales", *columns, keys, values)
        return Poll(messages, positions, self.read_to, lag, at_end, trouble=topic.error_message)

    def commit(self, positions):
        pass

    def close(self):
        pass


def create_service(topic, settings, *sinks, member=None):
    """Each of `sinks` is a sink, or a (subscriber, sink) pair."""
    pairs = [s if isinstance(s, tuple) else (Subscriber(url="inbox:"), s) for s in sinks]
    return Service(settings, sinks=pairs, source=topic.create_source_factory(member))


def run_to_end(topic, settings, *sinks):
    """Run the service to the end of `topic`, and return the first of `sinks`."""
    sinks = sinks or (RecordingSink(),)
    create_service(topic, settings, *sinks).run(until_end=True)
    return sinks[0]


@contextmanager
def run_in_thread(topic, settings, *sinks, member=None):
    """Run the service on a thread until the block ends. It gains `wait_until` and `get_metric`."""
    failures = []

    def run_service():
        try:
            service.run()
        except Exception as error:
            failures.append(error)

    def wait_for_service(condition):
        def check_condition():
            if failures:
                raise failures.pop()
            return condition()

        return wait_until(check_condition, "a condition", timeout=60)

    with create_service(topic, settings, *(sinks or (RecordingSink(),)), member=member) as service:
        service.wait_until = wait_for_service
        service.get_metric = lambda name, **labels: service.metrics.get_sample_value(
            f"streamminer_{name}", labels
        )
        thread = threading.Thread(target=run_service)
        thread.start()
        try:
            yield service
        finally:
            service.stop()
            thread.join()
    if failures:
        raise failures[0]
