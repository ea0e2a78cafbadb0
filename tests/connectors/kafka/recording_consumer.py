"""A Kafka source with an in-memory owner that records everything it receives."""

import time

from streamminer.model.settings import Settings
from streamminer.model.settings.source import SourceSettings
from streamminer_connectors.plugins import open_source


class RecordingConsumer:
    def __init__(self, broker, topic, stored=None, *, shared=False, name="shops", **options):
        self.stored = {} if stored is None else stored
        self.owned = set()
        self.changes = []
        self.values = []
        self.gaps = []
        self.last_poll = None
        settings = Settings(name=name, source=SourceSettings(kafka=broker.options | options))
        self.source = open_source(broker.get_url(topic), settings, self, shared)

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.source.close()

    def assigned(self, partitions):
        assert not self.owned & set(partitions)
        self.owned |= set(partitions)
        self.changes.append(("assigned", sorted(partitions)))
        return {index: self.stored[index] for index in partitions if index in self.stored}

    def revoked(self, partitions):
        assert set(partitions) <= self.owned
        self.owned -= set(partitions)
        self.changes.append(("revoked", sorted(partitions)))

    def poll(self, limit=1000):
        self.last_poll = poll = self.source.poll(0.02, limit)
        assert len(poll.messages) <= limit
        assert poll.positions.keys() == poll.read_to.keys() == poll.lag.keys() == self.owned
        assert set(poll.messages.partition.tolist()) <= self.owned
        self.values += poll.messages.values
        self.gaps += poll.gaps
        self.stored.update(poll.positions)
        return poll

    def poll_until(self, condition, limit=1000, other_consumers=()):
        deadline = time.monotonic() + 90
        while not condition(self.poll(limit)):
            assert time.monotonic() < deadline, self.last_poll
            for other in other_consumers:
                other.poll()
        return self.last_poll

    def poll_to_end(self, limit=1000):
        self.poll_until(lambda poll: poll.at_end, limit)
        return self

    def poll_until_caught_up(self):
        """Poll until every record written before this call has been delivered."""
        now = time.time_ns() // 1000
        return self.poll_until(lambda poll: min(poll.read_to.values(), default=0) >= now)


def make_numbered_values(prefix, count):
    return [f"{prefix}{index}".encode() for index in range(count)]
