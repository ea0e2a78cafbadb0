"""`streamminer status`: the state of the streams, partitions and subscribers."""

import json
from typing import Any

import click
lazy from msgspec import to_builtins

from streamminer.cli.console import format_age, format_aligned_table
from streamminer.cli.options import add_settings_options, add_state_option, read_settings
from streamminer.output.text import escape_control_characters, format_count
lazy from streamminer.engine.snapshot_reader import StreamSummary
lazy from streamminer.runtime.queries import StateReader, open_state_reader

_MAX_LISTED_STREAMS = 50
_OPEN_COUNT_KEYS = ("trends", "onshelf", "alerts")


@click.command()
@add_state_option
@click.option("--format", "output_format", type=click.Choice(["table", "json"]), default="table")
@click.option(
    "--all", "list_all", is_flag=True, help=f"List more than {_MAX_LISTED_STREAMS} streams."
)
@add_settings_options
def command(output_format: str, list_all: bool) -> None:
    """Show streams, clocks, lag, open findings, subscribers and dead letters.

    It only reads the state, so the service may be running.
    """
    with open_state_reader(read_settings()) as state_reader:
        status = _collect_status(state_reader)
    if output_format == "json":
        click.echo(json.dumps(status, indent=2))
        return
    lines = [
        *_format_headline(status),
        *_format_streams(status["streams"], list_all),
        *_format_partitions(status["partitions"]),
        *_format_subscribers(status["subscribers"]),
    ]
    click.echo("\n".join(lines))


def _collect_status(state_reader: StateReader) -> dict[str, Any]:
    partitions = state_reader.list_partitions()
    return {
        "name": state_reader.read_settings().name,
        "state": state_reader.location,
        "topic": state_reader.read_topic(),
        "members": to_builtins(state_reader.list_members()),
        "lag": sum(partition.lag for partition in partitions),
        "partitions": to_builtins(partitions),
        "streams": [
            _get_stream_status(summary) for summary in state_reader.read_summaries().values()
        ],
        "events": state_reader.read_last_event_number(),
        "subscribers": to_builtins(state_reader.list_subscribers()),
        "dead_letters": state_reader.count_dead_letters(),
        "gaps": to_builtins(state_reader.list_gaps(10)),
    }


def _get_stream_status(summary: StreamSummary) -> dict[str, Any]:
    field_names = "stream clock closed next_close bins_closed open_baskets silent_since measure"
    counts = summary.last_window["counts"] if summary.last_window else {}
    fields = {name: getattr(summary, name) for name in [*field_names.split(), "name", "rollup"]}
    return fields | {name: counts.get(name, 0) for name in _OPEN_COUNT_KEYS}


def _format_time(value: str | int | None) -> str | None:
    if isinstance(value, str):
        return value[:16].replace("T", " ")
    return None if value is None else str(value)


def _format_headline(status: dict[str, Any]) -> list[str]:
    members, streams = status["members"], status["streams"]
    running_members = [member for member in members if member["running"]]
    run_state = (
        f"running as {', '.join(member['name'] for member in running_members)}"
        if running_members
        else "not running"
    )
    if members and not running_members:
        run_state += f", last seen {format_age(max(member['seen'] for member in members))}"
    totals = [
        format_count(len(streams), "stream"),
        format_count(sum(stream["alerts"] for stream in streams), "open alert"),
        f"{format_count(status['events'], 'event')} so far",
        format_count(status["dead_letters"], "dead letter"),
    ]
    if status["topic"]:
        totals.append(f"{format_count(status['lag'], 'message')} of {status['topic']} to read")
    lines = [
        f"{status['name']} is {run_state}. Its state is in {status['state']}.",
        ", ".join(totals) + ".",
    ]
    lines += [
        f"{member['name']}: {member['trouble']}" for member in running_members if member["trouble"]
    ]
    lines += [f"Gap, {format_age(gap['at'])}: {gap['text']}" for gap in status["gaps"]]
    return [escape_control_characters(line) for line in lines]


def _format_streams(streams: list[dict[str, Any]], list_all: bool) -> list[str]:
    listed_streams = streams
    if len(streams) > _MAX_LISTED_STREAMS and not list_all:
        by_priority = sorted(streams, key=lambda row: (row["silent_since"] is None, -row["alerts"]))
        listed_streams = by_priority[:_MAX_LISTED_STREAMS]
    rows = []
    for stream in listed_streams:
        times = [_format_time(stream[key]) for key in ("clock", "closed", "next_close")]
        counts = [stream[key] for key in _OPEN_COUNT_KEYS]
        silent_since = _format_time(stream["silent_since"])
        note = "" if silent_since is None else f"silent since {silent_since}"
        note = "rollup" if stream["rollup"] else note
        rows.append([stream["stream"], *times, *counts, note])
    headings = ["Stream", "Clock", "Closed to", "Next close", "Trends", "On shelf", "Alerts", ""]
    lines = format_aligned_table(headings, rows)
    if len(listed_streams) < len(streams):
        lines.append(f"The silent and those with most alerts. --all lists all {len(streams):,}.")
    return lines


def _format_partitions(partitions: list[dict[str, Any]]) -> list[str]:
    headings = {"partition": "Partition", "offset": "Offset", "lag": "Lag", "member": "Owner"}
    if len({row["topic"] for row in partitions}) > 1:
        headings = {"topic": "Topic"} | headings
    rows = [[row[key] for key in headings] for row in partitions]
    return format_aligned_table(list(headings.values()), rows)


def _format_subscribers(subscribers: list[dict[str, Any]]) -> list[str]:
    rows = []
    for row in subscribers:
        delivery_age = format_age(row["delivered_at"])
        rows.append([row["url"], row["waiting"], row["rejected"], delivery_age, row["error"] or ""])
    lines = format_aligned_table(["Subscriber", "Behind by", "Rejected", "Last delivery", ""], rows)
    if any(row["waiting"] for row in subscribers):
        lines.append("Behind by: events of its types. Its other filters may let fewer through.")
    return lines
