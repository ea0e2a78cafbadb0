"""A topic of orders and a topic of lines in memory, and a service that joins them."""

import threading
from contextlib import closing, contextmanager
from zlib import crc32

from sqlalchemy import func, select

from streamminer.model.settings.subscribers import Subscriber
from streamminer.runtime.backend_factory import create_configured_backend
from streamminer.runtime.dead_letter_export import request_replay
from streamminer.runtime.service import Service
from streamminer.state import schema
from streamminer.state.dead_letters import iterate_dead_letters
from tests.runtime.harness import InMemoryTopic, RecordingSink, count_consumed, make_settings
from tests.support.daemon import compute_expected_events, wait_until
from tests.support.orders import (
    HEADER_TOPIC,
    LINES_TOPIC,
    ChangeEncoder,
    join_tables,
    simulate_tables,
)


class ThrottledTopic(InMemoryTopic):
    """Its source returns at most `max_record_count` records in all, and reports the rest as lag."""

    max_record_count = 10**9

    def create_source_factory(self, member=None):
        open_source = super().create_source_factory(member)

        def open_throttled_source(owner):
            source = open_source(owner)
            poll = source.poll
            source.poll = lambda timeout, limit: poll(
                timeout, min(limit, self.max_record_count - source.returned_count)
            )
            return source

        return open_throttled_source


class JoinedTopics:
    """Debezium's defaults: each table is partitioned by its own primary key."""

    def __init__(self, state):
        self.state, self.sink = state, RecordingSink()
        self.headers, self.lines = ThrottledTopic(3), ThrottledTopic(2)
        orders, lines = simulate_tables(1)
        self._encoders = (
            ChangeEncoder(HEADER_TOPIC, orders[0]),
            ChangeEncoder(LINES_TOPIC, lines[0]),
        )
        self._service = None

    def write_rows(self, rows, operation="c", **options):
        for row in rows:
            is_line = "order_id" in row
            topic = self.lines if is_line else self.headers
            records = self._encoders[is_line].encode_change(operation, row, **options)
            topic.add_records(records, crc32(records[0][0]) % len(topic.partitions))

    def make_settings(self, **overrides):
        source = {
            "source__url": f"kafka://memory/{HEADER_TOPIC}",
            "source__lines__topic": LINES_TOPIC,
            "source__lines__key": "order_id",
        }
        return make_settings(self.state, **source | overrides)

    def create_service(self, **overrides):
        topics = {HEADER_TOPIC: self.headers, LINES_TOPIC: self.lines}
        return Service(
            self.make_settings(**overrides),
            sinks=[(Subscriber(url="inbox:"), self.sink)],
            source={name: topic.create_source_factory() for name, topic in topics.items()},
        )

    def run_to_end(self, flush=False, **overrides):
        self.create_service(**overrides).run(until_end=True, flush=flush)

    @contextmanager
    def run_in_thread(self, **overrides):
        with self.create_service(**overrides) as self._service:
            thread = threading.Thread(target=self._service.run)
            thread.start()
            try:
                yield self._service
            finally:
                self._service.stop()
                thread.join()

    def wait_until(self, condition):
        def check_condition():
            if self._service._lifecycle.failure:
                raise self._service._lifecycle.failure
            return condition()

        return wait_until(check_condition, timeout=60)

    def wait_until_consumed(self):
        record_count = sum(map(len, self.headers.partitions + self.lines.partitions))
        self.wait_until(lambda: count_consumed(self._service.state_reader) == record_count)

    def wait_until_released(self):
        """Wait until the engine has every order that has both a header and lines."""
        self.wait_until_consumed()
        is_pending = schema.join_orders.c.changed_at.is_not(None)
        self.wait_until(lambda: not self.count_rows(schema.join_orders, is_pending))

    @contextmanager
    def open_backend(self):
        with closing(create_configured_backend(self.make_settings())) as backend:
            yield backend

    def count_rows(self, table, *conditions):
        with self.open_backend() as backend, backend.begin_read() as connection:
            return connection.scalar(select(func.count()).select_from(table).where(*conditions))

    def list_dead_letters(self):
        with self.open_backend() as backend:
            return list(iterate_dead_letters(backend))

    def replay_dead_letters(self, edits=None):
        with self.open_backend() as backend:
            request_replay(backend, [], edits or {})

    def compute_expected_events(self, orders, lines, **overrides):
        """Return the events for the final tables, joined by the oracle and read as one topic."""
        events = compute_expected_events(join_tables(orders, lines), make_settings(**overrides))
        assert events
        return events
