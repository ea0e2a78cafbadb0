"""`streamminer silence`: withhold matching alerts from the subscribers until an expiry time."""

import json
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from datetime import datetime
from zoneinfo import ZoneInfo

import click
lazy import msgspec

from streamminer.cli.console import format_aligned_table, print_message
from streamminer.cli.options import add_settings_options, add_state_option, read_settings
from streamminer.model.errors import SettingsError
from streamminer.output.text import escape_control_characters, format_count
lazy from streamminer.model.silences import MATCHER_NAMES, Silence, SilenceRequest
lazy from streamminer.runtime.backend_factory import create_configured_backend
lazy from streamminer.runtime.queries import StateReader
lazy from streamminer.runtime.silences import SilenceRegistry
lazy from streamminer.state.backup import open_for_reading
lazy from streamminer.state.compatibility import open_for_update


@click.group()
def command() -> None:
    """Add, list or expire silences. A running service applies a change at once."""


@command.command("add")
@click.option("--item", "items", multiple=True, help="An item's code or name.")
@click.option("--category", "categories", multiple=True, help="A category of the catalogue.")
@click.option("--stream", "streams", multiple=True, help="A stream, usually a store.")
@click.option("--cause", "causes", multiple=True, help="An alert's cause, such as sold_out.")
@click.option("--for", "duration", metavar="DURATION", help="How long it lasts: 30m, 4h, 3d or 2w.")
@click.option("--until", metavar="TIME", help="When it expires: 2027-03-01 or 2027-03-01T08:00.")
@click.option("--comment", default="", help="Why the alerts are silenced.")
@add_state_option
@add_settings_options
def add_silence(duration: str | None, until: str | None, **values: object) -> None:
    """Withhold the alerts that match all the given flags, and print the silence's id.

    Repeat a flag to match any of several values. An alert that is still open when the silence
    expires is sent then.
    """
    if (duration is None) == (until is None):
        raise click.UsageError("Give either --for or --until.")
    with _open_registry(is_write=True) as (registry, zone):
        expires_at = None if until is None else _parse_time(until, zone)
        try:
            request = msgspec.convert(
                values | {"duration": duration, "expires_at": expires_at}, SilenceRequest
            )
        except (msgspec.ValidationError, UnicodeError) as error:
            raise SettingsError(f"Invalid silence: {error}.") from None
        silence = registry.add_silence(request)
        unknown_streams = registry.find_unknown_streams(silence.streams)
    click.echo(silence.id)
    print_message(
        f"Silence {silence.id} covers {_format_matchers(silence)} "
        f"until {_format_time(silence.expires_at, zone)}."
    )
    for stream in unknown_streams:
        print_message(f"The stream {stream!r} has had no sale yet. Check its name.", fg="yellow")


@command.command("list")
@click.option("--all", "include_expired", is_flag=True, help="Include expired silences.")
@click.option("--format", "output_format", type=click.Choice(["table", "json"]), default="table")
@add_state_option
@add_settings_options
def list_silences(include_expired: bool, output_format: str) -> None:
    """Show the active silences, newest first."""
    with _open_registry() as (registry, zone):
        silences = registry.list_silences(include_expired)
    if output_format == "json":
        click.echo(json.dumps(msgspec.to_builtins(silences), indent=2))
        return
    rows = [
        [
            str(silence.id),
            _format_matchers(silence),
            _format_time(silence.expires_at, zone) + " (expired)" * (not silence.active),
            silence.comment,
        ]
        for silence in silences
    ]
    for line in format_aligned_table(["Id", "Covers", "Expires", "Comment"], rows)[1:]:
        click.echo(line)
    print_message(f"{format_count(sum(s.active for s in silences), 'active silence')}.")


@command.command("expire")
@click.argument("ids", nargs=-1, required=True, type=click.IntRange(1, 2**62))
@add_state_option
@add_settings_options
def expire_silences(ids: Sequence[int]) -> None:
    """End the silences with these IDS now. Their alerts that are still open are sent."""
    with _open_registry(is_write=True) as (registry, _):
        silences = registry.expire_silences(ids)
    print_message(f"Expired {format_count(len(silences), 'silence')}.")


@contextmanager
def _open_registry(is_write: bool = False) -> Iterator[tuple[SilenceRegistry, ZoneInfo | None]]:
    """Yield the state's silences, and `time.zone` of these settings or of the last run."""
    settings = read_settings()
    with closing(create_configured_backend(settings)) as backend:
        if is_write:
            open_for_update(backend)
        with open_for_reading(backend) as current_backend:
            zone_name = settings.time.zone or StateReader(current_backend).read_settings().time.zone
            yield SilenceRegistry(current_backend), ZoneInfo(zone_name) if zone_name else None


def _parse_time(text: str, zone: ZoneInfo | None) -> datetime:
    """Parse ISO 8601. A time with no offset is in `zone`, or else in the system's zone."""
    try:
        parsed = datetime.fromisoformat(text.strip())
        return parsed if parsed.tzinfo else parsed.replace(tzinfo=zone).astimezone(zone)
    except ValueError, OverflowError:
        raise SettingsError(
            f"--until is {text!r}; write a time such as 2027-03-01 or 2027-03-01T08:00."
        ) from None


def _format_time(time: datetime, zone: ZoneInfo | None) -> str:
    return time.astimezone(zone).strftime("%Y-%m-%d %H:%M %Z")


def _format_matchers(silence: Silence) -> str:
    parts = (
        f"{name}: {' | '.join(values)}"
        for name in MATCHER_NAMES
        if (values := getattr(silence, name))
    )
    return escape_control_characters(f"({'; '.join(parts)})")
