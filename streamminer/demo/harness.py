"""Run the service and its dashboard on the embedded broker, and collect its events."""

from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from queue import SimpleQueue
from tempfile import TemporaryDirectory
from typing import Any, ClassVar

from msgspec.structs import replace

from streamminer.demo.broker import EmbeddedBroker, start_embedded_broker
from streamminer.demo.export import KeyedMessage
from streamminer.model.errors import StreamminerError
from streamminer.model.events import Event
from streamminer.model.settings import Settings
from streamminer.model.settings.subscribers import Subscriber
from streamminer.model.sink import Delivery
from streamminer.runtime.service import Service
from streamminer.web.server import serve_dashboard

TOPIC = "sales"
POLL_INTERVAL_SECONDS = 0.03
KAFKA_OPTIONS = {"fetch_max_wait_ms": 20}
"""The mock cluster delays an empty fetch for the whole timeout, even if messages arrive."""


class CollectingSink:
    """A sink that queues the decoded events."""

    for_people: ClassVar[bool] = False

    def __init__(self, subscriber: Subscriber, settings: Settings) -> None:
        self.events: SimpleQueue[Event] = SimpleQueue()

    def send(self, deliveries: Sequence[Delivery]) -> None:
        for delivery in deliveries:
            self.events.put(Event.decode(delivery.body))

    def refresh(self, alerts: Sequence[Delivery]) -> None:
        """Do nothing: the console prints each alert once."""

    def close(self) -> None:
        """Do nothing: the sink holds no resources."""


@dataclass
class DemoHarness:
    """A running service. If the service has failed, the methods raise its exception."""

    broker: EmbeddedBroker
    dashboard_url: str
    service: Service
    service_future: Future[Any]
    sink: CollectingSink
    sent_count: int = 0

    @property
    def topic_url(self) -> str:
        return self.broker.get_topic_url(TOPIC)

    def process_messages(self, messages: Sequence[KeyedMessage]) -> list[Event]:
        """Send `messages`, wait until the service has mined them, and return the new events.

        Waiting also keeps the consumer's lag within the broker's small retention.
        """
        # An offset can be committed while bins are still closing, so send the last message
        # separately: its offset is committed only after those bins have closed.
        for chunk in (messages[:-1], messages[-1:]):
            self.broker.send_messages(TOPIC, chunk)
            self.sent_count += len(chunk)
            while not self._is_caught_up():
                self.wait_while_running(POLL_INTERVAL_SECONDS)
        return [self.sink.events.get() for _ in range(self.sink.events.qsize())]

    def wait_while_running(self, seconds: float) -> None:
        """Sleep for `seconds`. Raise as soon as the service stops."""
        if wait([self.service_future], seconds).done:
            self.service_future.result()
            raise StreamminerError("The service has stopped.")

    def _is_caught_up(self) -> bool:
        state_reader = self.service.state_reader
        committed_count = sum(partition.offset or 0 for partition in state_reader.list_partitions())
        return committed_count >= self.sent_count and not any(
            subscriber.pending_count for subscriber in state_reader.list_subscribers()
        )


@contextmanager
def start_demo_harness(settings: Settings) -> Iterator[DemoHarness]:
    """Run the service until the block exits.

    Only the mining, alert, time and web sections of `settings` apply, so that the demo touches no
    real state, topic or subscriber.
    """
    with ExitStack() as stack:
        broker = stack.enter_context(start_embedded_broker(TOPIC))
        state_directory = stack.enter_context(TemporaryDirectory(prefix="streamminer-demo-"))
        defaults, topic_url = Settings(), broker.get_topic_url(TOPIC)
        settings = replace(
            defaults,
            name="demo",
            source=replace(defaults.source, url=topic_url, kafka=KAFKA_OPTIONS),
            service=replace(defaults.service, state=state_directory),
            web=replace(settings.web, listen=settings.web.listen or "127.0.0.1:0"),
            **{
                name: getattr(settings, name)
                for name in (
                    "time",
                    "trend",
                    "onshelf",
                    "findings",
                    "limits",
                    "alerts",
                    "stores",
                    "rollups",
                )
            },
        )
        subscriber = Subscriber(url="demo:")
        sink = CollectingSink(subscriber, settings)
        service = stack.enter_context(Service(settings, sinks=[(subscriber, sink)]))
        dashboard_url = stack.enter_context(serve_dashboard(settings, service))
        service_future = stack.enter_context(ThreadPoolExecutor(1)).submit(service.run)
        stack.callback(service.stop)
        yield DemoHarness(broker, dashboard_url, service, service_future, sink)
