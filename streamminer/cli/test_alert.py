"""`streamminer test-alert`: verify that an alert reaches each subscriber."""

from contextlib import suppress
from datetime import datetime, timedelta
from functools import partial
from uuid import uuid4

import click

from streamminer.cli.options import add_settings_options, read_settings
lazy from streamminer.model.errors import SettingsError, StreamminerError
lazy from streamminer.model.events import make_event
lazy from streamminer.model.settings import Settings
lazy from streamminer.model.settings.subscribers import Subscriber
lazy from streamminer.model.sink import Delivery
lazy from streamminer.output.text import escape_control_characters
lazy from streamminer.runtime.delivery.sink_proxy import SinkError, SinkProxy
lazy from streamminer_connectors.plugins import open_sink, redact_url
lazy from streamminer_connectors.secrets import mask_secrets, resolve_secrets


@click.command()
@click.argument("sinks", nargs=-1, metavar="[SINK]...")
@add_settings_options
def command(sinks: tuple[str, ...]) -> None:
    """Send one synthetic alert to each subscriber in the settings, ignoring its filters.

    Each SINK is the name of a subscriber, or a URL to try instead. The state is not used. A file
    or a topic is only checked, so that it never contains a synthetic event.
    """
    settings = read_settings()
    subscribers_by_key = {
        key: subscriber
        for subscriber in settings.subscribers
        for key in (subscriber.url, subscriber.name)
    }
    subscribers = [
        subscribers_by_key.get(sink) or Subscriber(url=sink) for sink in sinks
    ] or settings.subscribers
    if not subscribers:
        raise SettingsError("There is no subscriber. Give a URL, or settings with [[subscribers]].")
    delivery = _create_test_delivery(settings.name)
    exit_status = 0
    for subscriber in subscribers:
        label = subscriber.name or redact_url(subscriber.url)
        try:
            outcome = _test_subscriber(subscriber, settings, label, delivery)
        except StreamminerError as error:
            outcome = f"FAILED  {label}: {_describe_error(error, subscriber)}"
            exit_status = max(exit_status, error.exit_status)
        click.echo(escape_control_characters(outcome), err=True)
    raise SystemExit(exit_status)


def _test_subscriber(
    subscriber: Subscriber, settings: Settings, label: str, delivery: Delivery
) -> str:
    sink = SinkProxy(partial(open_sink, subscriber, settings), label)
    try:
        if not (is_checked := sink.check()):
            sink.send([delivery])
    except StreamminerError:
        with suppress(StreamminerError):  # Report the first error, not this one.
            sink.close()
        raise
    sink.close()
    return f"checked {label}, and wrote nothing there" if is_checked else f"sent    {label}"


def _describe_error(error: Exception, subscriber: Subscriber) -> str:
    """Return the message of `error`, and for a sink's own exception its text with secrets masked.

    Only this command prints that text, because its user can already read the settings.
    """
    if not isinstance(error, SinkError):
        return str(error)
    try:
        secrets = [
            resolve_secrets(value)
            for value in (subscriber.url, subscriber.secret, subscriber.token)
            if value
        ]
    except SettingsError:
        return str(error)
    return f"{error}: {mask_secrets(str(error.__cause__), *secrets)}"


def _create_test_delivery(name: str) -> Delivery:
    end = datetime.now().astimezone().replace(hour=0, minute=0, second=0, microsecond=0)
    data = {
        "stream": "test",
        "key": uuid4().hex[:16],
        "kind": "rising",
        "items": ["test-1", "test-2"],
        "names": ["Strawberries", "Cream"],
        "text": f"This is a test of {name}, and these sales are made up: "
        "Strawberries + Cream rose from 40 to 280 a day over the last week.",
        "raised": end.isoformat(),
        "direction": "rising",
        "start": (end - timedelta(days=7)).isoformat(),
        "end": end.isoformat(),
        "utility": 1120.0,
        "slope": 40.0,
        "baskets": 280,
        "bins": [40.0 * day for day in range(1, 8)],
        "companions": [],
        "evidence": {"cause": "test"},
    }
    event = make_event(name, "alert.raised", data, data["key"], end.isoformat())
    return Delivery("test-alert", 1, event.id, event.subject, event.kind, event.encode())
