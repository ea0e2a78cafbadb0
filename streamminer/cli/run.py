"""`streamminer run`: run the service."""

import os
import signal
import sys
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from typing import ClassVar

import click
lazy from msgspec.structs import replace

from streamminer.cli.console import show_progress, supports_colour
from streamminer.cli.error_handler import handle_errors
from streamminer.cli.options import (
    add_miner_options,
    add_settings_options,
    add_state_option,
    create_setting_option,
    get_settings_path,
    read_settings,
)
from streamminer.cli.reload_signal import ReloadSignal
from streamminer.model.errors import Gone, SearchCancelledError, SettingsError
from streamminer.output.text import escape_control_characters, format_count
lazy from streamminer.demo.precompile import expect_workloads
lazy from streamminer.model.events import Event
lazy from streamminer.model.settings import Settings
lazy from streamminer.model.settings.subscribers import Subscriber
lazy from streamminer.model.sink import Delivery, Sink
lazy from streamminer.output.terminal import format_event_line
lazy from streamminer.runtime.gc_policy import apply_gc_policy
lazy from streamminer.runtime.logging import configure_logging, log
lazy from streamminer.runtime.service import Service
lazy from streamminer.web.server import serve_dashboard
lazy from streamminer_connectors.plugins import is_live
lazy from streamminer_connectors.sources.stdin import StdinSource

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


@click.command()
@click.argument("sources", nargs=-1, metavar="[SOURCE]...")
@click.option(
    "--to",
    "sink_urls",
    multiple=True,
    metavar="SINK",
    help="Send events here too: -, a .jsonl path, kafka://HOST:PORT/TOPIC, sqlite:///FILE, "
    "postgresql://… or a subscriber's URL. With no subscriber at all they go to stdout.",
)
@add_state_option
@create_setting_option(
    "--listen", "web.listen", "Serve the dashboard, metrics and probes.", metavar="HOST:PORT"
)
@click.option("--until-end", is_flag=True, help="Read to the topic's current end, and exit.")
@click.option("--flush", is_flag=True, help="As --until-end, and close the open bins.")
@click.option(
    "--follow", is_flag=True, help="Mine stdin's JSON Lines as they come, until the pipe closes."
)
@add_miner_options
@add_settings_options
def command(
    sources: Sequence[str], sink_urls: Sequence[str], until_end: bool, flush: bool, follow: bool
) -> None:
    """Mine SOURCE, and send events to the subscribers.

    SOURCE is a file, - for stdin, or kafka://HOST:PORT/TOPIC[,TOPIC]. A topic is followed until
    the run is stopped, and the next run resumes from there. A file is read to its end; with
    --state, a later file continues it. Several files may be given, in any order, and may overlap.
    SIGHUP reloads the thresholds, the subscribers, the catalogue and the calendar.
    """
    reload_signal = ReloadSignal()
    for signal_number in _STOP_SIGNALS:  # Before the service exists, there is no state to save.
        signal.signal(signal_number, lambda *_: os._exit(0))
    overrides = {"source.url": sources[0] if sources else None}
    settings = read_settings(overrides)
    configure_logging(
        settings.service.log_level, settings.service.log_format, escape_control_characters
    )
    if follow and settings.source.url != "-":
        raise SettingsError("--follow is for a pipe: tail -F FILE | streamminer run - --follow")
    if settings.source.url == "-" and not follow:
        log.info("Waiting for standard input to end. For a pipe that stays open, give --follow.")
    expect_workloads("service" if follow or "://" in (settings.source.url or "") else "replay")
    with ExitStack() as stack, suppress(SearchCancelledError):
        service = _create_service(settings, sources[1:], sink_urls, follow, stack)
        for signal_number in _STOP_SIGNALS:
            signal.signal(signal_number, lambda *_: service.stop())
        stack.enter_context(service)
        has_dashboard = settings.web.listen is not None
        if has_dashboard:
            url = stack.enter_context(serve_dashboard(settings, service))
            log.info(f"The dashboard is at {url}")
        stack.enter_context(apply_gc_policy(limit_pauses=has_dashboard))
        load_settings = partial(_reload_settings, overrides, sink_urls)
        reload_signal.start_thread(partial(service.reload, load_settings))
        try:
            with handle_errors():
                totals = service.run(until_end or follow, flush)
        except SystemExit as exit_request:
            _exit_if_threads_remain(service, exit_request.code)
            raise
        counts = [format_count(totals.messages, "message")] * bool(totals.messages)
        counts += [format_count(totals.events, "event")]
        counts += [format_count(totals.dead_letters, "dead letter")] * bool(totals.dead_letters)
        if totals.unmatched_cancellations:
            counts.append(format_count(totals.unmatched_cancellations, "unmatched cancellation"))
        log.info(f"Ended after {', '.join(counts)}", extra=vars(totals))
        _exit_if_threads_remain(service, 0)


def _create_service(
    settings: Settings,
    extra_files: Sequence[str],
    sink_urls: Sequence[str],
    follow: bool,
    stack: ExitStack,
) -> Service:
    is_file = settings.source.url and not (follow or is_live(settings.source.url))
    return Service(
        *_add_subscribers(settings, sink_urls),
        progress=stack.enter_context(show_progress("Mining")) if is_file else None,
        source=StdinSource if follow else None,
        more_files=extra_files,
    )


def _reload_settings(
    overrides: Mapping[str, object], sink_urls: Sequence[str]
) -> tuple[Settings, list[tuple[Subscriber, Sink]]]:
    if (path := get_settings_path()) and path.exists() and not path.is_file():
        raise SettingsError(f"{path} is not a regular file, so it cannot be read again.")
    return _add_subscribers(read_settings(overrides), sink_urls)


def _add_subscribers(
    settings: Settings, sink_urls: Sequence[str]
) -> tuple[Settings, list[tuple[Subscriber, Sink]]]:
    """Return `settings` with `sink_urls`, and separately the subscribers that are the terminal."""
    configured_urls = {subscriber.url for subscriber in settings.subscribers}
    extra_subscribers = [
        Subscriber(url=url) for url in dict.fromkeys(sink_urls) if url not in configured_urls
    ]
    subscribers = [*settings.subscribers, *extra_subscribers] or [Subscriber(url="-")]
    terminal_subscribers = [
        subscriber for subscriber in subscribers if subscriber.url == "-" and sys.stdout.isatty()
    ]
    other_subscribers = [
        subscriber for subscriber in subscribers if subscriber not in terminal_subscribers
    ]
    return (
        replace(settings, subscribers=other_subscribers),
        [(subscriber, TerminalSink()) for subscriber in terminal_subscribers],
    )


def _exit_if_threads_remain(service: Service, exit_status: object) -> None:
    """Exit without joining threads that cannot be interrupted: a compilation or a blocked write."""
    if service.has_abandoned_threads:
        sys.stderr.write("\x1b[?25h" if sys.stderr.isatty() else "")  # Show the cursor again.
        sys.stderr.flush()
        os._exit(exit_status if isinstance(exit_status, int) else 1)


class TerminalSink:
    """Prints each event as one human-readable line."""

    for_people: ClassVar[bool] = False

    def send(self, deliveries: Sequence[Delivery]) -> None:
        use_colour = supports_colour(sys.stdout)
        lines = [
            format_event_line(Event.decode(delivery.body), colour=use_colour)
            for delivery in deliveries
        ]
        try:
            # The first line overwrites the progress bar, which is redrawn below it.
            click.echo(("\r\x1b[K" if use_colour else "\r") + "\n".join(lines))
        except OSError:
            raise Gone("The terminal has closed.") from None

    def refresh(self, alerts: Sequence[Delivery]) -> None:
        """Do nothing: each alert is printed once."""

    def close(self) -> None:
        """Do nothing: stdout stays open."""
