"""A running service with its dashboard and broker, and a browser."""

import shutil
import threading
from contextlib import contextmanager

import httpx
from playwright.sync_api import expect, sync_playwright

from streamminer.model.events import Event
from streamminer.model.settings.load import load_settings
from streamminer.runtime.service import Service
from streamminer.web.server import serve_dashboard
from tests.conftest import skip_or_fail
from tests.support.brokers import open_default_broker
from tests.support.daemon import wait_until

TIMEOUT_SECONDS = 120
expect.set_options(timeout=TIMEOUT_SECONDS * 1000)
DEVICE_OPTIONS = {
    "desktop": {"viewport": {"width": 1360, "height": 850}, "color_scheme": "light"},
    "phone": {"viewport": {"width": 360, "height": 740}, "color_scheme": "dark"},
}
BROWSER_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-first-run",
    "--disable-quic",
]


class DashboardHarness:
    def __init__(self, broker, topic, service, url, directory):
        self.broker, self.topic, self.service, self.url = broker, topic, service, url
        self.http = httpx.Client(base_url=url, timeout=TIMEOUT_SECONDS, trust_env=False)
        self._events_file = directory / "events.jsonl"
        self._sent_count = 0

    def send_messages(self, messages):
        """Write (key, value) pairs, and wait until the service has stored them all."""
        keys, values = zip(*messages, strict=True)
        self.broker.send_records(self.topic, values, keys)
        self._sent_count += len(values)
        partitions = self.service.state_reader.list_partitions
        wait_until(
            lambda: sum(partition.offset or 0 for partition in partitions()) == self._sent_count
        )

    def get_json(self, path, **query):
        response = self.http.get(f"/api/{path}", params=query)
        assert response.status_code == 200, response.text
        return response.json()

    def wait_until_closed(self, end_time, stream_count):
        """Wait until /api/streams shows `stream_count` streams, all closed up to `end_time`."""

        def is_closed():
            rows = self.get_json("streams")["rows"]
            return [row["closed"] for row in rows] == [end_time] * stream_count

        wait_until(is_closed)

    def read_events(self):
        """Return all committed events, from the file sink."""

        def read_lines():
            return self._events_file.read_bytes().splitlines()

        wait_until(lambda: len(read_lines()) == self.service.state_reader.read_last_event_number())
        return [Event.decode(line) for line in read_lines()]


@contextmanager
def start_dashboard(directory, backlog=(), has_lines_topic=False, **overrides):
    """`overrides` are settings, with two underscores in place of the dot.

    `backlog` has the (key, value) pairs that are in the topic before the service starts.
    """
    with open_default_broker() as broker:
        topic = broker.create_unique_topic()
        if backlog:
            broker.send_records(topic, [value for _, value in backlog], [key for key, _ in backlog])
        values = {
            "source.url": broker.get_url(topic),
            "source.kafka": broker.options,
            "service.state": str(directory / "state"),
            "subscribers": [{"url": str(directory / "events.jsonl")}],
            "time.idle": "1h",
            "web.listen": "127.0.0.1:0",
        }
        if has_lines_topic:
            values["source.lines"] = {"topic": broker.create_unique_topic(), "key": "order_id"}
        values |= {key.replace("__", "."): value for key, value in overrides.items()}
        settings = load_settings(overrides=values, environ={})
        with Service(settings) as service, serve_dashboard(settings, service) as url:
            thread = threading.Thread(target=service.run)
            thread.start()
            harness = DashboardHarness(broker, topic, service, url, directory)
            try:
                wait_until(service.is_ready)
                yield harness
            finally:
                harness.http.close()
                service.stop()
                thread.join()


@contextmanager
def launch_chromium():
    executable = shutil.which("chromium") or skip_or_fail("Chromium is not installed")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=executable, args=BROWSER_FLAGS)
        try:
            yield browser
        finally:
            browser.close()


def assert_page_is_clean(page):
    """Assert that `page` fits its width, has no markup from data, and shows no missing value."""
    assert page.locator("main :is(script, img)").count() == 0
    text = page.locator("main").inner_text()
    for bad_text in ("undefined", "NaN", "null", "false", "[object"):
        assert bad_text not in text, page.url
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth"), page.url
