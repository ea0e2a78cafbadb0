"""`streamminer sample`: write simulated sales."""

import io
import shlex
import sys
import time
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path

import click

from streamminer.cli.console import print_message
from streamminer.cli.options import add_settings_options, read_settings
from streamminer.model.errors import SettingsError, Unavailable
from streamminer.output.output_file import check_output_path, replace_atomically
lazy from streamminer.demo.export import (
    SALES_FILE_SUFFIXES,
    KeyedMessage,
    iterate_live_messages,
    write_sales,
)
lazy from streamminer.demo.shop import SimulatedSales, simulate
lazy from streamminer.model.settings import Settings
lazy from streamminer_connectors.kafka.producer import ProducerRecord, TopicWriter

MAX_BASKETS_IN_MEMORY = 10_000_000
"""The limit for a file, or for one day of a topic."""
RETRY_INTERVAL_SECONDS = 3.0
_POSITIVE_INTEGER = click.IntRange(min=1)


@click.command(context_settings={"show_default": True})
@click.argument("destination", default="simulated.csv")
@click.option(
    "--stores", type=_POSITIVE_INTEGER, default=3, metavar="N", help="Stores in the chain."
)
@click.option(
    "--days", type=click.IntRange(1, 3650), default=56, metavar="N", help="Days of sales."
)
@click.option(
    "--baskets", type=_POSITIVE_INTEGER, default=400, metavar="N", help="Per store and day."
)
@click.option("--seed", type=click.IntRange(min=0), default=0, metavar="N", help="Random seed.")
@click.option(
    "--live", is_flag=True, help="For a topic: end the history now, then continue in real time."
)
@add_settings_options
def command(destination: str, stores: int, days: int, baskets: int, seed: int, live: bool) -> None:
    """Write the sales of a simulated grocery chain.

    DESTINATION is a new .csv, .jsonl or .parquet file (by default simulated.csv), - for CSV on
    stdout, or kafka://HOST:PORT/TOPIC.
    """
    settings, is_topic = read_settings(), "://" in destination
    if stores * baskets * (1 if is_topic else days) > MAX_BASKETS_IN_MEMORY:
        raise SettingsError(
            f"The sample exceeds {MAX_BASKETS_IN_MEMORY:,} baskets in memory. "
            "Lower --stores, --days or --baskets."
        )
    if live and not is_topic:
        raise SettingsError("--live needs a topic, such as kafka://localhost:9092/sales")
    if live:
        _send_to_topic(
            destination, settings, iterate_live_messages(stores, days, baskets, seed), retry=True
        )
    elif is_topic:
        daily_sales = (simulate(stores, 1, baskets, seed, skip=day) for day in range(days))
        _send_to_topic(
            destination,
            settings,
            (list(day.iterate_messages()) for day in daily_sales),
            retry=False,
        )
    else:
        _write_file(Path(destination), simulate(stores, days, baskets, seed))


def _write_file(path: Path, sales: SimulatedSales) -> None:
    if path == Path("-"):
        buffer = io.BytesIO()  # polars would wrap a BrokenPipeError in its own exception.
        write_sales(sales, ".csv", buffer)
        sys.stdout.buffer.write(buffer.getbuffer())
        return
    if path.suffix.lower() not in SALES_FILE_SUFFIXES:
        raise SettingsError(f"The name {path} must end in one of {', '.join(SALES_FILE_SUFFIXES)}.")
    if path.exists():
        raise SettingsError(f"{path} already exists. Remove it, or give another name.")
    check_output_path(path)
    with replace_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        write_sales(sales, path.suffix.lower(), file)
    print_message(f"Wrote {len(sales):,} simulated baskets to {path}. Try:")
    for kind in ("alerts", "trends", "onshelf"):
        print_message(f"  streamminer mine {kind} {shlex.quote(str(path))}")


def _send_to_topic(
    url: str, settings: Settings, message_batches: Iterable[list[KeyedMessage]], *, retry: bool
) -> None:
    sent_count = 0
    with closing(TopicWriter(url, settings.source.kafka)) as writer:
        for messages in message_batches:
            while True:
                try:
                    writer.write(ProducerRecord(key, value) for key, value in messages)
                    break
                except Unavailable as error:
                    if not retry:
                        raise
                    print_message(f"{error} Trying again.")
                    time.sleep(RETRY_INTERVAL_SECONDS)
            sent_count += len(messages)
        print_message(f"Sent {sent_count:,} simulated baskets to {writer.topic}.")
