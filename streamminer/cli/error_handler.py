"""Map exceptions to error messages and exit statuses."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

import click

from streamminer.model.errors import StreamminerError
lazy from streamminer.output.text import escape_multiline

EXIT_STATUS_INTERRUPTED = 130
"""128 + SIGINT, by shell convention."""


@contextmanager
def handle_errors() -> Iterator[None]:
    """Print an expected error as one message and exit. Other exceptions keep their traceback."""
    try:
        yield
        sys.stdout.flush()
    except StreamminerError as error:
        _exit_with_error(str(error), error.exit_status)
    except KeyboardInterrupt:
        click.echo("\nStopped.", err=True)
        sys.exit(EXIT_STATUS_INTERRUPTED)
    except BrokenPipeError:
        # A reader such as `head` closed the pipe, which is not a failure.
        _discard_stdout()
        sys.exit(0)
    except OSError as error:
        _discard_stdout()
        prefix = f"{error.filename}: " if error.filename else ""
        _exit_with_error(f"{prefix}{error.strerror or error}", 1)
    except MemoryError:
        _exit_with_error("Out of memory. Raise the thresholds, or lower limits.max_size.", 1)


def _discard_stdout() -> None:
    """Redirect a broken stdout to the null device, so that the flush at exit cannot fail."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _exit_with_error(message: str, exit_status: int) -> NoReturn:
    click.echo(click.style("Error: ", fg="red", bold=True) + escape_multiline(message), err=True)
    sys.exit(exit_status)
