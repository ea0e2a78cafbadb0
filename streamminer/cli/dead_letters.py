"""`streamminer dead-letters`: inspect and replay the messages that were not counted."""

import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from typing import BinaryIO

import click

from streamminer.cli.console import format_age, format_aligned_table, print_message
from streamminer.cli.options import add_settings_options, add_state_option, read_settings
from streamminer.model.errors import InputError, SettingsError
from streamminer.output.text import escape_control_characters, format_count
lazy from streamminer.runtime.backend_factory import create_configured_backend
lazy from streamminer.runtime.dead_letter_export import (
    export_dead_letter,
    read_edits,
    request_replay,
    select_dead_letters,
)
lazy from streamminer.runtime.queries import StateReader, open_state_reader
lazy from streamminer.state import dead_letters, evicted_ranges
lazy from streamminer.state.backends.base import StateBackend
lazy from streamminer.state.backup import open_for_reading
lazy from streamminer.state.compatibility import open_for_update
lazy from streamminer.state.records import DeadLetter
lazy from streamminer_connectors.kafka.producer import ProducerRecord, TopicWriter
lazy from streamminer_connectors.kafka.sink import get_kafka_options

_REPLAY_TIMEOUT_SECONDS = 30.0
_numbers_argument = click.argument("numbers", nargs=-1, type=click.IntRange(1, 2**62))


@click.group()
def command() -> None:
    """List, export or replay the messages that could not be counted."""


@command.command("list")
@click.option("--limit", type=click.IntRange(1, 10**6), default=20, show_default=True)
@add_state_option
@add_settings_options
def list_dead_letters(limit: int) -> None:
    """Show the newest dead letters, each with its offset and its cause."""
    with open_state_reader(read_settings()) as state_reader:
        total_count = state_reader.count_dead_letters()
        records = state_reader.list_dead_letters(limit=limit, preview_size=0)
        evicted_count = state_reader.count_evicted_dead_letters()
    rows = [
        [
            *(str(record.number), record.topic, record.partition, record.offset),
            format_age(record.created_at),
            _format_cause(record),
        ]
        for record in records
    ]
    headings = ["Number", "Topic", "Partition", "Offset", "Came", "Cause"]
    for line in format_aligned_table(headings, rows)[1:]:
        click.echo(line)
    suffix = f", of which the newest {limit:,}" * (total_count > limit)
    print_message(f"{format_count(total_count, 'dead letter')}{suffix}.")
    if evicted_count:
        print_message(f"{evicted_count:,} more were evicted. `replay` reads those from the topic.")


@command.command("export")
@_numbers_argument
@add_state_option
@add_settings_options
def export_dead_letters(numbers: Sequence[int]) -> None:
    """Write the dead letters with these NUMBERS, or all, to stdout as JSON Lines."""
    with _open_state() as backend:
        for dead_letter in select_dead_letters(backend, numbers):
            line = export_dead_letter(dead_letter)
            click.echo(escape_control_characters(line.decode()) if sys.stdout.isatty() else line)


@command.command("replay")
@_numbers_argument
@click.option(
    "--from",
    "edits_file",
    type=click.File("rb"),
    help="An edited export. Its dead letters are replayed with the edited values.",
)
@add_state_option
@add_settings_options
def replay_dead_letters(numbers: Sequence[int], edits_file: BinaryIO | None) -> None:
    """Have the service process the dead letters with these NUMBERS, or all, again.

    The service uses its own settings, so restart it first if they have changed. A dead letter is
    deleted if it is counted, and kept if it fails again. With no NUMBERS, the evicted ones are read
    from the topic too.
    """
    edits = read_edits(edits_file.name, edits_file) if edits_file else {}
    if edits_file and not edits:
        raise InputError(f"{edits_file.name} contains no dead letters.")
    with closing(create_configured_backend(read_settings())) as backend:
        open_for_update(backend)
        state_reader = StateReader(backend)
        includes_evicted = not (numbers or edits)
        evicted_count = state_reader.count_evicted_dead_letters() * includes_evicted
        requested_numbers = request_replay(backend, numbers, edits)
        deadline = time.monotonic() + _REPLAY_TIMEOUT_SECONDS
        while True:
            with backend.begin_read() as connection:
                pending_numbers = dead_letters.list_numbers(connection, replay_only=True)
                pending_count = len(
                    pending_numbers if includes_evicted else requested_numbers & pending_numbers
                )
                pending_count += evicted_ranges.count_offsets(connection, True) * includes_evicted
                failed_count = len(requested_numbers & dead_letters.list_numbers(connection))
            is_running = any(member.is_running for member in state_reader.list_members())
            if not (pending_count and is_running) or time.monotonic() > deadline:
                break
            time.sleep(0.1)
        replayed_text = format_count(len(requested_numbers) + evicted_count, "dead letter")
        if pending_count:
            timing = "as soon as it can" if is_running else "when it next runs"
            print_message(
                f"The service replays {format_count(pending_count, 'dead letter')} {timing}."
            )
        elif evicted_count:
            remaining_count = (
                state_reader.count_dead_letters() + state_reader.count_evicted_dead_letters()
            )
            print_message(f"Replayed {replayed_text}; {remaining_count:,} remain.")
        else:
            print_message(f"Replayed {replayed_text}; {failed_count:,} failed again.")


@command.command("send")
@click.argument("topic")
@_numbers_argument
@add_state_option
@add_settings_options
def send_dead_letters(topic: str, numbers: Sequence[int]) -> None:
    """Copy the dead letters with these NUMBERS, or all, to TOPIC: kafka://HOST:PORT/TOPIC.

    Each keeps its key, value and headers. Additional headers give its location and its cause.
    """
    if not topic.lower().startswith(("kafka://", "${")):
        raise SettingsError("Give the topic as kafka://HOST:PORT/TOPIC.")
    sent_count = 0

    def iterate_records(backend: StateBackend) -> Iterator[ProducerRecord]:
        nonlocal sent_count
        for dead_letter in select_dead_letters(backend, numbers):
            yield _create_record(dead_letter)
            sent_count += 1

    options = get_kafka_options(topic, read_settings())
    with _open_state() as backend, closing(TopicWriter(topic, options)) as writer:
        writer.write(iterate_records(backend))
    print_message(f"Sent {format_count(sent_count, 'dead letter')}.")


@contextmanager
def _open_state() -> Iterator[StateBackend]:
    with (
        closing(create_configured_backend(read_settings())) as backend,
        open_for_reading(backend) as readable_backend,
    ):
        yield readable_backend


def _create_record(dead_letter: DeadLetter) -> ProducerRecord:
    headers = [(name, value or b"") for name, value in dead_letter.headers]
    for name in ("number", "topic", "partition", "offset", "cause"):
        text = escape_control_characters(getattr(dead_letter, name))
        headers.append((f"streamminer.{name}", text.encode()))
    return ProducerRecord(dead_letter.key, dead_letter.value, headers)


def _format_cause(dead_letter: DeadLetter) -> str:
    notes = ["the rest was counted"] * dead_letter.is_partial + [
        "to be replayed"
    ] * dead_letter.is_replay_pending
    return dead_letter.cause + "".join(f" ({note})" for note in notes)
