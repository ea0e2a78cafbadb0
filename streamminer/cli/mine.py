"""`streamminer mine`: findings and alerts from files of past sales."""

import shutil
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

import click

from streamminer.cli import options
from streamminer.cli.console import (
    print_input_summary,
    print_message,
    print_rejections,
    show_progress,
    supports_colour,
)
from streamminer.model.errors import SettingsError
from streamminer.output.output_file import (
    FORMATS,
    check_format_supports_kind,
    check_output_path,
    resolve_format,
)
lazy from streamminer.api.input_summary import InputSummary
lazy from streamminer.api.inputs import read_sales
lazy from streamminer.api.pipeline import replay_alerts, run_mining
lazy from streamminer.api.results import Results
lazy from streamminer.cli.diagnostics import iterate_closing_notes
lazy from streamminer.demo.precompile import expect_workloads
lazy from streamminer.output.table import render_text_table

_add_flush_option = click.option(
    "--flush", is_flag=True, help="Include the last bin, even if it is incomplete."
)
_add_workers_option = click.option(
    "--workers", metavar="ADDRESS", help="Distribute the search over this Dask scheduler's workers."
)


def _create_common_options(top_help: str) -> Callable[[Any], Any]:
    return options.combine_options(
        click.argument("files", nargs=-1, required=True, metavar="FILE..."),
        click.option("--top", type=click.IntRange(min=1), metavar="N", help=top_help),
        click.option(
            "-o",
            "--output",
            "output_path",
            type=Path,
            metavar="FILE",
            help="Write to a .csv, .jsonl, .parquet, .html or (for SPMF's format) .txt file.",
        ),
        click.option(
            "--format",
            "output_format",
            type=click.Choice(FORMATS),
            metavar="FORMAT",
            help="table (default), jsonl, csv or spmf. With -o, the file's suffix is the default.",
        ),
        options.add_settings_options,
    )


class MineCommandGroup(click.Group):
    """Gives a specific usage error for `mine FILE` without a subcommand."""

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.commands and Path(cmd_name).suffix and not ctx.resilient_parsing:
            ctx.fail(f"Say what to find before the file: mine trends|onshelf|alerts {cmd_name!r}")
        return super().get_command(ctx, cmd_name)


@click.group(cls=MineCommandGroup)
@options.add_settings_options
def command() -> None:
    """Find trends, on-shelf itemsets or alerts in past sales.

    FILE is a sales export (CSV, Excel, Parquet or JSON) or an SPMF file, and - is stdin.
    """


@command.command("trends")
@options.add_trend_options
@_add_flush_option
@options.add_search_options
@_add_workers_option
@_create_common_options("Find the top N of each stream, in place of a threshold.")
def mine_trends(**arguments: Any) -> None:
    """Combinations whose profit rose or fell."""
    _mine_files("trends", **arguments)


@command.command("onshelf")
@options.add_onshelf_options
@options.create_setting_option(
    "--min-utility",
    "onshelf.min_utility",
    "Minimum utility. Without --min-share, it replaces the share test.",
    type=options.ThresholdParamType(),
)
@options.add_search_options
@_add_workers_option
@_create_common_options("Find the top N of each stream, in place of a threshold.")
def mine_onshelf(**arguments: Any) -> None:
    """Combinations that earned most while on the shelf."""
    _mine_files("onshelf", **arguments)


@command.command("alerts")
@options.add_miner_options
@_add_flush_option
@_create_common_options("Keep only the N newest.")
def mine_alerts(**arguments: Any) -> None:
    """The alerts that the service would have sent."""
    _mine_files("alerts", **arguments)


def _mine_files(
    kind: Literal["trends", "onshelf", "alerts"],
    files: tuple[str, ...],
    output_path: Path | None,
    output_format: str | None,
    top: int | None,
    flush: bool = False,
    workers: str | None = None,
) -> None:
    settings = options.read_settings()
    input_paths = [Path("/dev/stdin" if file == "-" else file) for file in files]
    input_paths += [
        Path(file)
        for file in (
            settings.catalogue.file,
            settings.calendar.file,
            settings.source.lines.file,
            settings.stores.file,
            options.get_settings_path(),
        )
        if file
    ]
    output_path = None if output_path == Path("-") else output_path
    is_format_inferred = output_format is None
    if output_path:
        output_format = resolve_format(output_path, output_format)
        check_output_path(output_path, input_paths)
    elif output_format in ("html", "parquet"):
        raise SettingsError(f"Name the file to write, as in -o found.{output_format}")
    check_format_supports_kind(kind, output_format)

    is_spmf = all(".txt" in Path(file).suffixes for file in files)
    expect_workloads("replay" if kind == "alerts" else "paper" if is_spmf else "sales")
    with show_progress("Reading"):
        read_results = read_sales(files, settings)
    summary = InputSummary.from_read_results(read_results, input_paths)
    print_input_summary(summary)
    results: Results
    with show_progress("Mining") as update_progress:
        # A progress callback splits the search into steps, so pass one only if a bar is shown.
        on_progress = update_progress if sys.stderr.isatty() else None
        common_arguments: dict[str, Any] = {"flush": flush, "top": top, "progress": on_progress}
        if kind == "alerts":
            results = replay_alerts(read_results, settings, summary, **common_arguments)
        else:
            results = run_mining(
                kind, read_results, settings, summary, workers=workers, **common_arguments
            )
    del read_results
    print_rejections(summary)

    printed_count = len(results)
    if output_path:
        with show_progress(f"Writing {output_path}"):
            results.write(output_path, output_format)
    elif output_format in (None, "table") and sys.stdout.isatty():
        printed_count = _print_table(results, top)
    else:
        sys.stdout.buffer.writelines(results.encode_rows(output_format or "table"))
        sys.stdout.flush()

    print_message(
        f"{results.format_headline()}{f', written to {output_path}' if output_path else ''}.",
        bold=True,
    )
    if is_format_inferred and output_path and output_path.suffix.lower() == ".txt":
        print_message(
            "A .txt file has SPMF's format. For one to read, add --format table, or write a .csv."
        )
    for note in iterate_closing_notes(results, printed_count):
        print_message(note, dim=len(results) > 0)


def _print_table(results: Results, top: int | None) -> int:
    """Print all `results` if `top` is set, else their highlights. Return the row count."""
    if not results:
        return 0
    rows = results.best(len(results)) if top else results.highlights()
    width, colour = shutil.get_terminal_size().columns, supports_colour(sys.stdout)
    lines = render_text_table(results.get_columns(), rows, width=width, colour=colour)
    click.echo("\n".join(["", *lines, ""]))
    return len(rows)
