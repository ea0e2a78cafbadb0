"""`streamminer check`: validate the settings, and show how the input is read."""

import json
from typing import Any

import click

from streamminer.cli.options import add_miner_options, add_settings_options, read_settings
from streamminer.output.text import escape_control_characters, format_amount, format_count


@click.command()
@click.argument("sources", nargs=-1, metavar="[SOURCE]...")
@click.option("--format", "output_format", type=click.Choice(["text", "json"]), default="text")
@click.option(
    "--limit",
    type=click.IntRange(0),
    default=100_000,
    show_default=True,
    help="Maximum number of messages to read from each topic; 0 for all.",
)
@add_miner_options
@add_settings_options
def command(sources: tuple[str, ...], output_format: str, limit: int) -> None:
    """Validate the settings, and show how files or a topic are read.

    It prints the mapping, a few baskets, the totals, the time span and the rows that cannot be
    read. Nothing is consumed from a topic, and no state is touched.
    """
    from streamminer.cli.input_statistics import compute_input_statistics
    from streamminer.engine.rollups.definition import check_rollup_settings
    from streamminer.windowing.calendar import resolve_intervals, uses_integer_times
    from streamminer_connectors.plugins import is_live
    from streamminer_connectors.sources.files import (
        load_retail_calendar,
        load_rollup_tables,
        read_files,
        read_table_file,
    )

    settings = read_settings()
    check_rollup_settings(settings)
    load_rollup_tables(settings)
    load_retail_calendar(settings)
    sources = sources or tuple(filter(None, [settings.source.url]))
    if not sources:
        resolve_intervals(settings, has_integer_times=uses_integer_times(settings))
        if settings.catalogue.file:
            from streamminer_connectors.inference.catalogue import load_catalogue

            load_catalogue(settings.catalogue, read_table_file)
        message = "The settings are valid. Name a file or a topic to see how it is read."
        click.echo('{"valid": true}' if output_format == "json" else message)
        return
    if not any(map(is_live, sources)):
        report = compute_input_statistics(read_files(sources, settings), settings)
    elif len(sources) > 1:
        raise click.UsageError(
            "Name one topic, or any number of files. Several topics go in one URL, as "
            "kafka://HOST:PORT/TOPIC,TOPIC."
        )
    else:
        from streamminer.cli.topic_statistics import compute_topic_statistics

        report = compute_topic_statistics(sources[0], settings, limit)
    if output_format == "json":
        click.echo(json.dumps(report, indent=2))
    else:
        click.echo("\n".join(map(escape_control_characters, _format_report(report))))


def _format_report(report: dict[str, Any]) -> list[str]:
    from streamminer.model.settings.input import FieldSettings
    from streamminer_connectors.inference.toml import format_toml

    lines = [f"Read {', '.join(report['inputs'])}"]
    if report["fields"]:
        lines += ["", "[fields]"]
    for key, value in report["fields"].items():  # Preset-only fields are commented out.
        lines.append(
            "# " * (key not in FieldSettings.__struct_fields__) + f"{key} = {format_toml(value)}"
        )
    for name, fields in report["other_fields"].items():
        lines += [
            "",
            f"# In {name}:",
            *(f"# {field} = {format_toml(column)}" for field, column in fields.items()),
        ]
    if report["notes"]:
        lines += ["", *report["notes"]]
    for basket in report["examples"]:
        title = f"Basket {basket['id']}".strip()
        lines += ["", f"{title} at {basket['time']}, stream {basket['stream']}"]
        for line in basket["lines"]:
            label = " ".join(dict.fromkeys([line["item"], line["name"]])).strip()
            lines.append(
                f"  {line['quantity']:>8g} × {label:<48} {format_amount(line['utility']):>12}"
            )
        if basket["more"]:
            lines.append(f"  and {format_count(basket['more'], 'more line')}")
    totals = {key: f"{report[key]:,}" for key in ("baskets", "lines", "items", "streams")}
    totals[report["measure"]] = (
        f"{format_amount(report['utility'])} {' '.join(report['currencies'])}"
    )
    totals |= {key: report[key] for key in ("first", "last") if report[key] is not None}
    totals["rejected"] = f"{report['rejected']:,}"
    lines += ["", *(f"{key.capitalize():<9} {value}".rstrip() for key, value in totals.items())]
    lines += [f"  {rejection['place']}: {rejection['cause']}" for rejection in report["rejections"]]
    if unlisted_count := report["rejected"] - len(report["rejections"]):
        lines.append(f"  and {unlisted_count:,} more")
    return lines
