"""Prometheus metrics. No label holds a stream or an item."""

import collections
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import get_args

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from streamminer.model.batch import Batch
from streamminer.model.errors import StreamminerError
from streamminer.model.events import EventKind
from streamminer.runtime.queries import StateReader
from streamminer.state.store import Checkpoint

_DURATION_BUCKETS = (0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100, 300)


@dataclass
class RunTotals:
    """The counts of one run. The field names are keys of its last log line."""

    messages: int = 0
    lines: int = 0
    events: int = 0
    dead_letters: int = 0
    unmatched_cancellations: int = 0


class Metrics:
    """The metrics of this process, and the totals that are logged when it exits."""

    def __init__(self) -> None:
        self.totals = RunTotals()
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)

        def create_counter(name: str, description: str, *labels: str) -> Counter:
            return Counter(name, description, labels, "streamminer", registry=registry)

        def create_gauge(name: str, description: str, *labels: str) -> Gauge:
            return Gauge(name, description, labels, "streamminer", registry=registry)

        def create_histogram(name: str, description: str) -> Histogram:
            return Histogram(
                name, description, (), "streamminer", registry=registry, buckets=_DURATION_BUCKETS
            )

        self._messages = create_counter("messages", "Messages read.")
        self._baskets = create_counter("baskets", "Baskets that came whole, not a line at a time.")
        self._lines = create_counter("lines", "Lines read.")
        self.late_baskets = create_counter("late_baskets", "Baskets that amended a closed bin.")
        self._dead_letters = create_counter(
            "dead_letters", "Messages that were not counted in full."
        )
        self._unmatched_cancellations = create_counter(
            "unmatched_cancellations", "Cancellations that matched no sale."
        )
        self.gaps = create_counter("gaps", "Times that unread messages were found to be gone.")
        self.gap_messages = create_counter(
            "gap_messages", "Offsets that those gaps are known to span."
        )
        self.budget_overruns = create_counter(
            "budget_overruns", "Bin closes that raised a threshold."
        )
        self._events = create_counter("events", "Events committed.", "type")
        self.delivery_failures = create_counter(
            "delivery_failures", "Failed deliveries.", "subscriber"
        )
        self.search_seconds = create_histogram(
            "search_seconds", "Time to close one bin of one stream."
        )
        self._commit_seconds = create_histogram("commit_seconds", "Time to commit.")
        self.lag = create_gauge("lag_messages", "Messages not yet committed.", "topic", "partition")
        self.streams = create_gauge("streams", "Streams that this process mines.")
        self.subscriber_up = create_gauge("subscriber_up", "0 while deliveries fail.", "subscriber")
        self.source_up = create_gauge("source_up", "0 while the source cannot be reached.")
        self.state_up = create_gauge("state_up", "0 while the state cannot be written.")
        self.last_reload_successful = create_gauge(
            "last_reload_successful", "0 if the last reload was refused."
        )
        self.ready = create_gauge("ready", "1 while consuming.")
        for kind in get_args(EventKind.__value__):
            self._events.labels(kind)

    def register_state_collector(self, get_reader: Callable[[], StateReader]) -> None:
        self.registry.register(_StateCollector(get_reader))

    def record_messages(self, message_count: int) -> None:
        self._messages.inc(message_count)
        self.totals.messages += message_count

    def record_batch(self, batch: Batch) -> None:
        self._baskets.inc(0 if batch.per_line else len(batch))
        self._lines.inc(len(batch.item))
        self.totals.lines += len(batch.item)

    def record_unmatched_cancellations(self, count: int) -> None:
        self._unmatched_cancellations.inc(count)
        self.totals.unmatched_cancellations += count

    def record_commit(self, checkpoint: Checkpoint, duration: float) -> None:
        self._commit_seconds.observe(duration)
        event_counts = collections.Counter(
            event.kind for group in checkpoint.event_groups for event in group.events
        )
        self.totals.events += event_counts.total()
        for kind, count in event_counts.items():
            self._events.labels(kind).inc(count)
        new_letter_count = sum(not letter.is_replay_pending for letter in checkpoint.dead_letters)
        self._dead_letters.inc(new_letter_count)
        self.totals.dead_letters += new_letter_count


class _StateCollector(Collector):
    """Reads the chain-wide gauges from the state at each scrape."""

    def __init__(self, get_reader: Callable[[], StateReader]) -> None:
        self._get_reader = get_reader

    def collect(self) -> Iterator[GaugeMetricFamily]:
        with suppress(StreamminerError):  # The other metrics must be served during an outage.
            reader = self._get_reader()
            yield GaugeMetricFamily(
                "streamminer_dead_letters_stored", "Dead letters kept.", reader.count_dead_letters()
            )
            depth = GaugeMetricFamily(
                "streamminer_outbox_depth", "Events not yet delivered.", labels=["subscriber"]
            )
            rejected = GaugeMetricFamily(
                "streamminer_rejected_events", "Events set aside.", labels=["subscriber"]
            )
            for label, subscriber in {s.url: s for s in reader.list_subscribers()}.items():
                depth.add_metric([label], subscriber.pending_count)
                rejected.add_metric([label], subscriber.rejected_count)
            yield depth
            yield rejected
            age = GaugeMetricFamily(
                "streamminer_clock_age_seconds",
                "Wall time minus a stream's watermark.",
                labels=["clock"],
            )
            if watermarks := [
                s.clock_utc for s in reader.read_summaries().values() if s.clock_utc is not None
            ]:
                age.add_metric(["oldest"], time.time() - min(watermarks) / 1e6)
                age.add_metric(["newest"], time.time() - max(watermarks) / 1e6)
            yield age
