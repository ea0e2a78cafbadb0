"""`streamminer rejected-events`: the events that a subscriber refuses to accept."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager

import click
lazy from sqlalchemy import Connection

from streamminer.cli.console import format_age, format_aligned_table, print_message
from streamminer.cli.options import add_settings_options, add_state_option, read_settings
from streamminer.model.errors import SettingsError
from streamminer.output.text import escape_control_characters, format_count
lazy from streamminer.runtime.backend_factory import create_configured_backend
lazy from streamminer.state import rejected_events
lazy from streamminer.state.backup import open_for_reading
lazy from streamminer.state.compatibility import open_for_update

_numbers_argument = click.argument("numbers", nargs=-1, type=click.IntRange(1, 2**62))


@click.group()
def command() -> None:
    """List, export, resend or discard the events that a subscriber rejected."""


@command.command("list")
@click.option("--limit", type=click.IntRange(1, 10**6), default=20, show_default=True)
@add_state_option
@add_settings_options
def list_events(limit: int) -> None:
    """Show the newest rejected events, each with its subscriber and the cause."""
    with _begin_transaction() as connection:
        total_count = sum(rejected_events.count_by_subscriber(connection).values())
        rows = [
            [
                *(str(event.number), event.subscriber, event.kind, event.stream),
                format_age(event.rejected_at),
                event.cause + " (to be sent again)" * event.is_resend_pending,
            ]
            for event in rejected_events.iterate_events(connection, limit=limit)
        ]
    for line in format_aligned_table(
        ["Number", "Subscriber", "Type", "Stream", "Rejected", "Cause"], rows
    )[1:]:
        click.echo(line)
    suffix = f", of which the newest {limit:,}" * (total_count > limit)
    print_message(f"{format_count(total_count, 'rejected event')}{suffix}.")


@command.command("export")
@_numbers_argument
@add_state_option
@add_settings_options
def export_events(numbers: Sequence[int]) -> None:
    """Write the events with these NUMBERS, or all, to stdout as JSON Lines, newest first."""
    with _begin_transaction(numbers) as connection:
        for event in rejected_events.iterate_events(connection, numbers):
            click.echo(
                escape_control_characters(event.body.decode())
                if sys.stdout.isatty()
                else event.body
            )


@command.command("resend")
@_numbers_argument
@add_state_option
@add_settings_options
def resend_events(numbers: Sequence[int]) -> None:
    """Have the service send the events with these NUMBERS, or all, again.

    An event that is accepted leaves the list. One that is rejected again stays.
    """
    with _begin_transaction(numbers, is_write=True) as connection:
        event_count = rejected_events.request_resend(connection, numbers)
    print_message(
        f"The service sends {format_count(event_count, 'event')} again, now or when it next runs."
    )


@command.command("discard")
@_numbers_argument
@click.option("--all", "discard_all", is_flag=True, help="Discard every rejected event.")
@add_state_option
@add_settings_options
def discard_events(numbers: Sequence[int], discard_all: bool) -> None:
    """Delete the rejected events with these NUMBERS."""
    if bool(numbers) == discard_all:
        raise click.UsageError("Give either NUMBERS or --all.")
    with _begin_transaction(numbers, is_write=True) as connection:
        event_count = rejected_events.discard_events(connection, numbers)
    print_message(f"Discarded {format_count(event_count, 'event')}.")


@contextmanager
def _begin_transaction(numbers: Sequence[int] = (), is_write: bool = False) -> Iterator[Connection]:
    """Yield a transaction on the state, in which each of `numbers` is a rejected event."""
    with closing(create_configured_backend(read_settings())) as backend:
        if is_write:
            open_for_update(backend)
        with (
            open_for_reading(backend) as current_backend,
            current_backend.begin_write()
            if is_write
            else current_backend.begin_read() as connection,
        ):
            events = rejected_events.iterate_events(connection, numbers) if numbers else ()
            if unknown_numbers := set(numbers) - {event.number for event in events}:
                raise SettingsError(
                    f"There is no rejected event {min(unknown_numbers)}. "
                    "`streamminer rejected-events list` shows the stored ones."
                )
            yield connection
