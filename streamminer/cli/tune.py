"""`streamminer tune`: suggest settings from past sales."""

import shutil
import sys

import click

from streamminer.cli import options
from streamminer.cli.console import (
    print_input_summary,
    print_message,
    print_rejections,
    show_progress,
)
from streamminer.output.text import escape_multiline
lazy from streamminer.api.input_summary import InputSummary
lazy from streamminer.api.inputs import get_input_paths, read_sales
lazy from streamminer.api.tune import suggest_settings

TABLE_LEGEND = (
    "Open: the median number of findings in a stream. Limited: how often a limit "
    "raised a threshold. Alerts: all that were raised, then the median and most of a stream. "
    "An adopted change holds in the trials after it."
)


@click.command()
@click.argument("files", nargs=-1, required=True, metavar="FILE...")
@options.add_miner_options
@options.add_settings_options
def command(files: tuple[str, ...]) -> None:
    """Suggest settings from past sales.

    It replays the sales under several settings, and shows on stderr how many findings and alerts
    each would have given. The suggestion goes to stdout: streamminer tune sales.csv > shop.toml
    """
    settings = options.read_settings()
    with show_progress("Reading"):
        read_results = read_sales(files, settings)
    summary = InputSummary.from_read_results(read_results, get_input_paths(files))
    print_input_summary(summary)
    with show_progress("Replaying") as update_progress:
        tuning = suggest_settings(read_results, settings, summary, update_progress)
    print_rejections(summary)
    width = shutil.get_terminal_size().columns if sys.stderr.isatty() else None
    click.echo(f"\n{tuning.table(width)}\n", err=True)
    print_message(TABLE_LEGEND + "\n", dim=True)
    click.echo(escape_multiline(tuning.toml()) if sys.stdout.isatty() else tuning.toml(), nl=False)
