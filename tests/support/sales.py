"""Builders for sales and batches, and an engine with a scripted wall clock."""

from datetime import UTC, datetime, timedelta
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from streamminer.engine import BinCloseResult, Engine, ProcessingTime
from streamminer.model import batch as b
from streamminer.model.hash_arrays import hash_item_sets
from streamminer.model.hashing import hash_texts
from streamminer.model.read_result import ReadResult
from streamminer.model.rollup_tables import NO_TABLES
from streamminer.model.settings.load import load_settings
from streamminer_connectors.sources.files import load_retail_calendar

SECOND = 1_000_000


class Sale(NamedTuple):
    """`lines` maps an item to its utility, or lists (item, quantity, utility[, name])."""

    time: object
    lines: object
    id: str = ""
    stream: str | None = "shop"
    partition: int = 0
    line_id: str = ""
    sent: str | None = None
    is_cancellation: bool = False
    currency: str | None = None


def make_settings(paper=False, **flags):
    flags = {key.replace("__", "."): value for key, value in flags.items()}
    return load_settings(overrides=flags, paper=paper, environ={})


def to_microseconds(moment):
    """Return the local time `moment` in microseconds. A UTC offset is ignored."""
    moment = datetime.fromisoformat(moment) if isinstance(moment, str) else moment
    return (moment.replace(tzinfo=None) - datetime(1970, 1, 1)) // timedelta(microseconds=1)


def _encode_time(time):
    if time is None:
        return 0, b.UNTIMED
    if isinstance(time, int):
        return time, b.TICK
    time = time if isinstance(time, str) else time.isoformat()
    moment = datetime.fromisoformat(time)
    if len(time) == 10 or moment.tzinfo is None:
        return to_microseconds(moment), b.DATE if len(time) == 10 else b.LOCAL
    is_utc = time.endswith("Z") and moment.tzinfo is UTC
    return to_microseconds(moment), b.UTC if is_utc else int(moment.utcoffset().total_seconds())


def get_sale_lines(sale):
    lines = sale.lines
    if isinstance(lines, dict):
        lines = [(item, 1, utility) for item, utility in lines.items()]
    return [(*line, "")[:4] for line in lines]


def _hash_cancelled_items(sale):
    if not sale.is_cancellation:
        return 0
    item_keys = hash_texts([line[0] for line in get_sale_lines(sale)])
    return hash_item_sets(np.zeros(len(item_keys), np.int64), item_keys, 1)[0]


def make_batch(sales, *, live=True, keyed=True, currency="", measure="profit", **modes):
    pairs = [(sale.stream, currency if sale.currency is None else sale.currency) for sale in sales]
    streams = sorted({pair for pair in pairs if pair[0]})
    baskets = [[] if sale.is_cancellation else get_sale_lines(sale) for sale in sales]
    lines = [line for basket in baskets for line in basket]
    labels = {label: i for i, label in enumerate({(line[0], line[3]): 0 for line in lines})}
    times = [_encode_time(sale.time) for sale in sales]
    arrival = b.ArrivalMetadata(
        np.array([sale.partition for sale in sales], np.int32),
        np.full(len(sales), keyed),
        np.array([to_microseconds(sale.sent) if sale.sent else 0 for sale in sales], np.int64),
    )
    return b.Batch(
        streams=[name for name, _ in streams],
        currencies=[code for _, code in streams],
        items=[item for item, _ in labels],
        names=[name for _, name in labels],
        stream=np.array([streams.index(pair) if pair[0] else -1 for pair in pairs], np.int32),
        id=hash_texts([sale.id for sale in sales]),
        time=np.array([time for time, _ in times], np.int64),
        zone=np.array([zone for _, zone in times], np.int32),
        source_index=np.arange(len(sales)),
        offsets=np.cumsum([0, *map(len, baskets)]),
        item=np.array([labels[line[0], line[3]] for line in lines], np.int32),
        quantity=np.array([Fraction(str(line[1])) * 10_000 for line in lines], np.int64),
        utility=np.array([Fraction(str(line[2])) * 10_000 for line in lines], np.int64),
        measure=measure,
        line_id=hash_texts([sale.line_id for sale in sales]) if modes.get("per_line") else None,
        cancelled_items=np.array([*map(_hash_cancelled_items, sales)], np.uint64),
        arrival=arrival if live else None,
        **modes,
    )


def make_read_result(sales, name="sales", **options):
    return ReadResult(name, make_batch(sales, live=False, **options), get_source_columns=None)


class EngineHarness:
    """An engine, its stored blobs, and a wall clock (in UTC) that the test advances."""

    def __init__(
        self,
        settings,
        wall="2026-12-01T00:00",
        partitions=1,
        stored=True,
        tables=NO_TABLES,
        **options,
    ):
        self.tables = tables
        self.settings, self.options, self.is_persistent = settings, options, stored
        self.wall_time_us = to_microseconds(wall)
        self.caught_up_times = dict.fromkeys(range(partitions), 0)
        self.blobs, self.results, self.rejections = {}, [], []
        self.restart_engine()

    def get_processing_time(self, elapsed=0):
        return ProcessingTime(self.wall_time_us, 0, dict(self.caught_up_times), elapsed)

    def send_sales(self, *sales, **options):
        """Add `sales` as one poll, and close the bins that are then due."""
        batch = make_batch(sales, **self.options | options)
        self.rejections += self.engine.add_batch(
            batch, self.get_processing_time(), {}, lambda i: sales[i].id.encode()
        )
        self.results += self.engine.close_due_bins(self.get_processing_time())

    def send_in_real_time(self, *sales):
        """Send each sale as the wall clock reaches its time."""
        for sale in sales:
            self.advance_to(sale.time)
            self.send_sales(sale)

    def advance_to(self, wall, step=600):
        """Advance the wall clock to `wall`, `step` seconds at a time, with the source caught up."""
        while self.wall_time_us < to_microseconds(wall):
            elapsed = min(step * SECOND, to_microseconds(wall) - self.wall_time_us)
            self.wall_time_us += elapsed
            self.caught_up_times = dict.fromkeys(self.caught_up_times, self.wall_time_us)
            self.results += self.engine.close_due_bins(self.get_processing_time(elapsed))

    def feed_sales(self, sales, chunk_line_count=200_000, **options):
        self.feed_batch(make_batch(sales, live=False, **self.options | options), chunk_line_count)

    def feed_batch(self, batch, chunk_line_count=200_000):
        for step in self.engine.feed_file(
            batch, self.get_processing_time(), chunk_line_count=chunk_line_count
        ):
            if isinstance(step, BinCloseResult):
                self.results.append(step)
            else:
                self.rejections += step.rejections

    def finish_input(self, flush=False):
        self.results += self.engine.finish_input(self.get_processing_time(), flush)

    def save_checkpoint(self):
        for stream, name, data in self.engine.take_changes():
            stream_blobs = self.blobs.setdefault(stream, {})
            stream_blobs.pop(name, None) if data is None else stream_blobs.update({name: data})

    def restart_engine(self):
        """Start a new engine from the last checkpoint."""
        self.engine = Engine(
            self.settings,
            lambda stream_name, blob_name: self.blobs[stream_name][blob_name],
            load_stream=lambda stream_name: self.blobs.get(stream_name, {}),
            is_persistent=self.is_persistent,
            retail_calendar=load_retail_calendar(self.settings),
            rollup_tables=self.tables,
        )
        self.engine.restore_streams({name: blobs for name, blobs in self.blobs.items() if blobs})

    def get_events(self, kind="", stream=None):
        return [
            event
            for result in self.results
            for event in result.events
            if event.kind.startswith(kind) and stream in (None, result.stream)
        ]

    def get_event_data(self, kind, stream=None):
        return [event.data for event in self.get_events(kind, stream)]

    def get_windows(self, stream=None, fields=("start", "baskets")):
        return [
            tuple(data[field] for field in fields)
            for data in self.get_event_data("window.closed", stream)
        ]

    def get_baskets_by_day(self, stream=None):
        """The baskets of each closed bin, by its month and day."""
        return {start[5:10]: baskets for start, baskets in self.get_windows(stream)}
