"""Messages, progress bars and aligned tables for the commands."""

import os
import shutil
import sys
import textwrap
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import click
lazy from rich import progress as rich_progress
lazy from rich.cells import cell_len
lazy from rich.console import Console

from streamminer.output.text import escape_control_characters, escape_multiline, format_count
lazy from streamminer.api.input_summary import InputSummary
lazy from streamminer.model.read_result import ReadResult

MEASURE_NOTES = {
    "profit": "Measuring profit: each line's amount less its cost.",
    "revenue": "Measuring revenue, as the sales have no costs. For profit, set fields.cost or "
    "catalogue.file.",
}


def print_message(text: str, **style: Any) -> None:
    """Print `text` on stderr, with control characters escaped and click's `style` applied.

    On a terminal, lines are wrapped, except indented ones, which may be commands to copy.
    """
    lines = escape_multiline(text).split("\n")
    if sys.stderr.isatty():
        width = shutil.get_terminal_size().columns - 1
        wrapper = textwrap.TextWrapper(
            width, "", "  ", break_long_words=False, break_on_hyphens=False
        )
        lines = [line if line.startswith(" ") else wrapper.fill(line) for line in lines]
    message = "\n".join(lines)
    click.echo(
        click.style(message, **style) if style and supports_colour(sys.stderr) else message,
        err=True,
    )


def supports_colour(stream: Any) -> bool:
    """Return whether `stream` is a terminal, and neither NO_COLOR nor TERM disables colour."""
    return bool(stream.isatty()) and not os.getenv("NO_COLOR") and os.getenv("TERM") != "dumb"


def print_input_summary(summary: InputSummary) -> None:
    """Print the field mapping, the assumptions and the utility measure in `summary`."""
    names_by_mapping: dict[str, list[str]] = {}
    for name, fields in summary.fields.items():
        mapping = ", ".join(
            f"{role}={_format_field_value(value)}" for role, value in fields.items()
        )
        names_by_mapping.setdefault(mapping, []).append(escape_control_characters(name))
    for mapping, names in names_by_mapping.items():
        suffix = f" and {len(names) - 1:,} more" if len(names) > 1 else ""
        print_message(
            f"Read {names[0]}{suffix}" + f": {mapping}" * (summary.measure != "utility"), dim=True
        )
    for note in [*summary.notes, *filter(None, [MEASURE_NOTES.get(summary.measure)])]:
        print_message(note, dim=True)


def print_read_result(read_result: ReadResult) -> None:
    """Print the input summary and the rejected rows of `read_result`."""
    summary = InputSummary.from_read_results([read_result], [])
    print_input_summary(summary)
    print_rejections(summary)


def print_rejections(summary: InputSummary) -> None:
    if summary.rejected:
        print_message(summary.describe_rejections(), fg="yellow")


@contextmanager
def show_progress(description: str) -> Iterator[Callable[[float, float], None]]:
    """Show a transient progress bar if stderr is a terminal. Yield `update(completed, total)`."""
    if not sys.stderr.isatty():
        yield lambda completed, total: None
        return
    columns = (
        rich_progress.SpinnerColumn(),
        rich_progress.TextColumn("{task.description}", markup=False),
        rich_progress.BarColumn(),
        rich_progress.TaskProgressColumn(),
        rich_progress.TimeElapsedColumn(),
    )
    console = Console(stderr=True)
    with rich_progress.Progress(
        *columns, console=console, transient=True, redirect_stdout=False
    ) as progress:
        task = progress.add_task(escape_control_characters(description), total=None)
        yield lambda completed, total: progress.update(task, completed=completed, total=total)


def format_aligned_table(headings: Sequence[str], rows: Sequence[Sequence[object]]) -> list[str]:
    """Return a blank line, then `headings` and `rows` aligned; or no lines if `rows` is empty.

    A column that contains integers is right-aligned.
    """
    if not rows:
        return []
    columns = []
    for values in zip(headings, *rows, strict=True):
        cells = [_format_cell(value) for value in values]
        width = max(map(cell_len, cells))
        justify = str.rjust if any(isinstance(value, int) for value in values) else str.ljust
        columns.append([justify(cell, width + len(cell) - cell_len(cell)) for cell in cells])
    header, *lines = ("  ".join(cells).rstrip() for cells in zip(*columns, strict=True))
    return ["", click.style(header, bold=True), *lines]


def format_age(timestamp: float | None) -> str:
    """Return the approximate time since the Unix time `timestamp`, such as "3 hours ago"."""
    if timestamp is None:
        return "never"
    seconds = max(0.0, time.time() - timestamp)
    for unit, unit_seconds in ("day", 86_400), ("hour", 3_600), ("minute", 60):
        if seconds >= 2 * unit_seconds:
            return f"{format_count(int(seconds / unit_seconds), unit)} ago"
    return f"{format_count(int(seconds), 'second')} ago"


def _format_cell(value: object) -> str:
    if value is None:
        return "-"
    return f"{value:,}" if isinstance(value, int) else escape_control_characters(value)


def _format_field_value(value: object) -> str:
    """Format the `value` of a mapped field compactly.

    >>> [*map(_format_field_value, (["total", "-tax"], {"state": ["void", "open"]}, True))]
    ['total-tax', '(state: void | open)', 'true']
    """
    if isinstance(value, Mapping):
        conditions = (f"{column}: {' | '.join(patterns)}" for column, patterns in value.items())
        return escape_control_characters(f"({'; '.join(conditions)})")
    if isinstance(value, list):
        return escape_control_characters("+".join(map(str, value)).replace("+-", "-"))
    return str(value).lower() if isinstance(value, bool) else escape_control_characters(value)
