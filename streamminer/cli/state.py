"""`streamminer state`: back up the state, move it, or reset its offsets."""

from collections.abc import Callable
from contextlib import closing

import click

from streamminer.cli.console import print_message
from streamminer.cli.options import (
    add_settings_options,
    add_state_option,
    read_settings,
)
lazy from streamminer.runtime.backend_factory import create_backend, create_configured_backend
lazy from streamminer.state.backends.base import StateBackend
lazy from streamminer.state.backup import copy_state, forget_topic, move_state


@click.group()
def command() -> None:
    """Back up the state, or move it to another database."""


@command.command("backup")
@click.argument("destination")
@add_state_option
@add_settings_options
def run_backup(destination: str) -> None:
    """Copy the state to DESTINATION, a new directory or a postgresql:// URL.

    The service may be running. To restore, run with the copy as --state.
    """
    print_message("Copied the state in {} to {}.".format(*_copy_state(copy_state, destination)))


@command.command("move")
@click.argument("destination")
@add_state_option
@add_settings_options
def run_move(destination: str) -> None:
    """Move a stopped service's state to DESTINATION, a new directory or a postgresql:// URL.

    The old state is not deleted, but `run` refuses it.
    """
    print_message("Moved the state in {} to {}.".format(*_copy_state(move_state, destination)))


@command.command("forget-topic")
@add_state_option
@add_settings_options
def run_forget_topic() -> None:
    """Keep the sales counted so far, and let the next run read a topic from its start."""
    with closing(create_configured_backend(read_settings())) as backend:
        forget_topic(backend)
    print_message(f"The state in {backend.label} holds no offsets now.")


def _copy_state(
    copy_function: Callable[[StateBackend, StateBackend], None], destination: str
) -> tuple[str, str]:
    """Call `copy_function(source, target)`, and return the labels of the two backends."""
    settings = read_settings()
    with (
        closing(create_configured_backend(settings)) as source,
        closing(create_backend(destination, settings.name)) as target,
    ):
        copy_function(source, target)
    return source.label, target.label
