"""`streamminer produce`: replay a file into a topic."""

import time
from collections.abc import Iterator
from contextlib import closing
from itertools import islice

import click
lazy import numpy as np

from streamminer.cli.options import add_settings_options, read_settings
lazy from streamminer.cli.console import print_read_result, show_progress
lazy from streamminer.model.arrays import Floats
lazy from streamminer.model.batch import LOCAL, TICK, Batch
lazy from streamminer.model.errors import Unavailable
lazy from streamminer.output.text import format_count
lazy from streamminer.windowing.file_ordering import sort_baskets_by_time
lazy from streamminer_connectors.decoding.encoder import encode_baskets
lazy from streamminer_connectors.kafka.producer import ProducerRecord, TopicWriter
lazy from streamminer_connectors.kafka.sink import get_kafka_options
lazy from streamminer_connectors.sources.files import read_files

_MAX_RECORDS_PER_WRITE = 20_000


@click.command()
@click.argument("file")
@click.argument("topic", metavar="kafka://HOST:PORT/TOPIC")
@click.option(
    "--speed",
    type=click.FloatRange(min=0, min_open=True),
    metavar="N",
    help="Replay N times as fast as the sales happened (default: all at once).",
)
@click.option(
    "--key",
    type=click.Choice(["stream", "basket"]),
    default="stream",
    help="The messages' key (default stream, which keeps a store in one partition).",
)
@add_settings_options
def command(file: str, topic: str, speed: float | None, key: str) -> None:
    """Replay FILE into a Kafka topic, in time order, as basket messages.

    The client's options, such as TLS and SASL, are those of [source.kafka].
    """
    settings = read_settings()
    with closing(TopicWriter(topic, get_kafka_options(topic, settings))) as writer:
        sorted_inputs = []
        for read_result in read_files([file], settings):
            print_read_result(read_result)
            baskets = sort_baskets_by_time(read_result.batch, settings.time, read_result.zones)
            sorted_inputs.append((read_result, baskets))
        total_count = sum(len(baskets.batch) for _, baskets in sorted_inputs)
        sent_count = 0
        with show_progress("Producing") as update_progress:
            for read_result, (batch, entries, lines) in sorted_inputs:
                messages = encode_baskets(batch, read_result.get_source_columns(), entries, lines)
                records = (
                    ProducerRecord(
                        (message.stream if key == "stream" else message.id).encode() or None,
                        message.value,
                    )
                    for message in messages
                )
                for due_count in _iterate_due_counts(_compute_send_delays(batch, speed)):
                    try:
                        writer.write(islice(records, due_count))
                    except Unavailable as error:
                        note = f" At least {sent_count:,} of {total_count:,} baskets were sent."
                        raise Unavailable(f"{error}{note if sent_count else ''}") from None
                    sent_count += due_count
                    update_progress(sent_count, total_count)
    click.echo(f"Sent {format_count(sent_count, 'basket')} to {writer.topic}.", err=True)


def _compute_send_delays(batch: Batch, speed: float | None) -> Floats:
    """Return each basket's send time, in seconds from the start. An integer time is in seconds."""
    if speed is None:
        return np.zeros(len(batch))
    seconds = batch.time / np.where(batch.zone == TICK, 1, 1e6)
    seconds = np.maximum.accumulate(seconds - np.where(batch.zone < LOCAL, batch.zone, 0))
    delays: Floats = (seconds - seconds[:1]) / speed
    return delays


def _iterate_due_counts(delays: Floats) -> Iterator[int]:
    """Sleep until more of the ascending `delays` have elapsed, and yield how many."""
    start_time, sent_count = time.monotonic(), 0
    while sent_count < len(delays):
        elapsed = time.monotonic() - start_time
        pending_count = int(delays.searchsorted(elapsed, "right")) - sent_count
        if due_count := min(pending_count, _MAX_RECORDS_PER_WRITE):
            yield due_count
            sent_count += due_count
        else:
            time.sleep(min(delays[sent_count] - elapsed, 60))
