"""The engine as a river estimator."""

import time
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from datetime import UTC, date, datetime, timedelta
from typing import Any, NamedTuple

import msgspec
import numpy as np

from streamminer.api.inputs import make_settings
from streamminer.api.river_compat import UnsupervisedEstimator, get_constructor_arguments
from streamminer.engine import BinCloseResult, Engine, ProcessingTime
from streamminer.model.batch import DEFAULT_STREAM, Rejection
from streamminer.model.errors import InputError
from streamminer.model.source import Messages
from streamminer.output.text import escape_control_characters
from streamminer.windowing.calendar import EPOCH
from streamminer.windowing.cancellations import describe_unmatched
from streamminer_connectors.decoding.decoder import MessageDecoder
from streamminer_connectors.decoding.encoder import encode_message
from streamminer_connectors.decoding.sampling import SAMPLE_SIZE
from streamminer_connectors.sources.files import (
    load_retail_calendar,
    load_rollup_tables,
    read_table_file,
)

MAX_BUFFERED_BASKETS = 2_000
FLUSH_INTERVAL_SECONDS = 1.0
"""`pop_events` flushes the buffer if this long has passed since the last flush."""
MAX_RETAINED_REJECTIONS = 1_000
MAX_WARNINGS = 20
_MICROSECOND = timedelta(microseconds=1)
_UTC_EPOCH = EPOCH.replace(tzinfo=UTC)


class RejectedBasket(NamedTuple):
    """A basket that was not counted, or not all of it. `basket` is its JSON."""

    basket: bytes
    cause: str


class StreamMiner(UnsupervisedEstimator):
    """Trends, on-shelf itemsets and alerts, from one basket at a time.

    It is the service's engine with no source, state or subscribers. Only baskets advance the
    watermark: a bin closes when later sales arrive, or at `finish`.

    Parameters
    ----------
    bin, window, min_utility, min_slope, direction
        As for `mine_trends`.
    period, min_share
        As for `mine_onshelf`.
    kwargs
        `filter`, `fields`, `paper`, `config` and any other setting, as for `mine_trends`.

    Examples
    --------
    >>> miner = StreamMiner(window=3, min_utility=10, min_slope=1, min_baskets=1)
    >>> for day in range(1, 5):
    ...     line = {"item": "tea", "quantity": day, "price": 3, "cost": 1}
    ...     miner.learn_one({"time": f"2025-03-0{day}T12:00:00", "lines": [line]})
    >>> events = miner.pop_events()
    >>> [event["data"]["bins"] for event in events if event["type"].endswith("trend.started")]
    [[2, 4, 6]]
    """

    def __init__(
        self,
        bin: str | int | None = None,
        window: int | None = None,
        min_utility: float | str | None = None,
        min_slope: float | str | None = None,
        direction: str | None = None,
        period: str | int | None = None,
        min_share: float | str | None = None,
        **kwargs: Any,
    ) -> None:
        self.bin, self.window, self.direction = bin, window, direction
        self.min_utility, self.min_slope = min_utility, min_slope
        self.period, self.min_share, self.kwargs = period, min_share, kwargs
        self._settings = make_settings(get_constructor_arguments(self))
        self._retail_calendar = load_retail_calendar(self._settings)
        self._rollup_tables = load_rollup_tables(self._settings)
        self._engine, self._decoder = self._create_engine(), self._create_decoder()
        self._fields: dict[str, Any] = {}
        """The decoder's field mapping, once it has decoded a basket."""
        self._deadlines: dict[object, Callable[[Any], bool]] = {}
        """By a basket's stream, the result of `_create_time_test`, since the last flush."""
        self._buffer: list[bytes] = []
        self._sample: list[bytes] | None = []
        """Every basket so far, while the inferred schema is provisional."""
        self._inferred_count = 0
        self._flush_time = 0.0
        self._events: list[dict[str, Any]] = []
        self._rejected: deque[RejectedBasket] = deque(maxlen=MAX_RETAINED_REJECTIONS)
        self._warned_codes: set[str] = set()
        self._blobs: dict[str, dict[str, bytes]] = {}

    @property
    def rejected(self) -> list[RejectedBasket]:
        """The latest baskets that could not be used. The first of each kind gives a warning."""
        self._flush_buffer()
        return list(self._rejected)

    def learn_one(self, x: Mapping[str, Any]) -> None:
        """Add one basket.

        Parameters
        ----------
        x
            A basket message, or any shape that `fields` describes. It is copied.
        """
        try:
            self._buffer.append(encode_message(x))
        except (TypeError, ValueError, OverflowError, RecursionError) as error:
            raise InputError(f"The basket cannot be encoded as JSON: {error}") from None
        if not self._is_before_deadline(x) or len(self._buffer) >= MAX_BUFFERED_BASKETS:
            self._flush_buffer()

    def pop_events(self) -> list[dict[str, Any]]:
        """Return the events since the last call, in order, as CloudEvents in dicts."""
        if time.monotonic() > self._flush_time + FLUSH_INTERVAL_SECONDS:
            self._flush_buffer()
        events, self._events = self._events, []
        return events

    def finish(self, flush: bool = False) -> None:
        """End the input, and close the bins that the sales have passed.

        Parameters
        ----------
        flush
            Whether to close the last bin and its period too.
        """
        self._flush_buffer(is_last=True)
        now = ProcessingTime.from_timestamp(time.time())
        self._collect_events(self._engine.finish_input(now, flush))
        self._record_rejections([], [])

    def __getstate__(self) -> dict[str, Any]:
        """Replace the engine and the decoder by the forms in which the service stores them."""
        self._flush_buffer()
        for stream, name, data in self._engine.take_changes():
            blobs = self._blobs.setdefault(stream, {})
            if data is None:
                blobs.pop(name, None)
            else:
                blobs[name] = data
        return vars(self) | {"_engine": None, "_decoder": self._decoder.serialize_state()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self._engine = self._create_engine()
        self._decoder = self._create_decoder(state["_decoder"])
        for stream, blobs in self._blobs.items():
            self._engine.restore_stream(stream, blobs)

    def _create_engine(self) -> Engine:
        return Engine(
            self._settings,
            load_stream=lambda stream: self._blobs.get(stream, {}),
            retail_calendar=self._retail_calendar,
            rollup_tables=self._rollup_tables,
        )

    def _create_decoder(self, state: bytes | None = None) -> MessageDecoder:
        return MessageDecoder(self._settings, state, read_table=read_table_file)

    def _is_before_deadline(self, basket: Any) -> bool:
        """Return whether `basket` can close no bin, so that it may stay in the buffer.

        A stream or a time that only the decoder can read gives False, which costs only speed.
        """
        try:
            path = self._fields.get("stream")
            stream = _get_value(basket, path) if path else DEFAULT_STREAM
            if (is_before := self._deadlines.get(stream)) is None:
                is_before = self._deadlines[stream] = self._create_time_test(str(stream).strip())
            return is_before(_get_value(basket, self._fields["time"]))
        except AttributeError, KeyError, TypeError, ValueError, OverflowError:
            return False

    def _create_time_test(self, stream: str) -> Callable[[Any], bool]:
        """Return whether an integer, date, datetime or ISO 8601 time closes no bin of `stream`."""
        if (deadline := self._engine.get_next_deadline(stream)) is None:
            return lambda _: False
        calendar, is_iso = self._engine.get_calendar(stream), not self._settings.fields.time_format
        if calendar.has_integer_times:
            return lambda value: deadline.bin_start <= int(value) < deadline.close_time
        epoch, zone = EPOCH if calendar.zone is None else _UTC_EPOCH, calendar.zone
        start, end = (epoch + time * _MICROSECOND for time in deadline)

        def is_before_deadline(value: Any) -> bool:
            if is_iso and isinstance(value, str):
                value = (date if len(value) <= 10 else datetime).fromisoformat(value)
            if not isinstance(value, datetime):
                value = datetime.combine(value, EPOCH.time()) + calendar.day_start * _MICROSECOND
            if (value.tzinfo is None) != (zone is None):
                value = value.replace(tzinfo=zone)
            return bool(start <= value < end)

        return is_before_deadline

    def _flush_buffer(self, is_last: bool = False) -> None:
        baskets, self._buffer, self._deadlines = self._buffer, [], {}
        if self._sample is not None:
            self._process_provisionally(self._sample, baskets, is_last)
        elif baskets:
            self._record_rejections(baskets, self._process_baskets(baskets))

    def _process_provisionally(
        self, sample: list[bytes], baskets: list[bytes], is_last: bool
    ) -> None:
        """Process `baskets` at once, but infer the schema from all of `sample` before any event.

        Buffering the sample instead would delay the events of a small feed.
        """
        sample += baskets
        rejections = self._process_baskets(baskets) if baskets else []
        is_final = is_last or bool(self._events) or len(sample) >= SAMPLE_SIZE
        if len(sample) == len(baskets):
            self._inferred_count = len(sample)
        elif is_final or (rejections and len(sample) >= 2 * self._inferred_count):
            self._inferred_count = len(sample)
            decoder = self._create_decoder()
            decoder.decode(_build_messages(sample))
            if decoder.serialize_state() != self._decoder.serialize_state():
                self._engine, self._decoder = self._create_engine(), decoder
                self._events, self._blobs, self._fields = [], {}, {}
                self._rejected.clear()
                baskets, rejections = sample, self._process_baskets(sample)
        self._record_rejections(baskets, rejections)
        if is_final and sample:
            self._sample = None

    def _process_baskets(self, baskets: list[bytes]) -> list[Rejection]:
        now = ProcessingTime.from_timestamp(time.time())
        decoded = self._decoder.decode(_build_messages(baskets))
        rejections = self._engine.add_batch(decoded.batch, now, decoded.zones, baskets.__getitem__)
        self._collect_events(self._engine.close_due_bins(now))
        self._flush_time = time.monotonic()
        self._fields = self._fields or dict(decoded.fields)
        return [*decoded.rejections, *rejections]

    def _collect_events(self, results: Iterable[BinCloseResult]) -> None:
        for result in results:
            self._events += map(msgspec.to_builtins, result.events)

    def _record_rejections(self, baskets: list[bytes], rejections: list[Rejection]) -> None:
        """Add to `rejected`, and warn of the first rejection with each code."""
        if unmatched := self._engine.take_unmatched_cancellations():
            warnings.warn(describe_unmatched(len(unmatched)), stacklevel=4)
        for deferred in self._engine.take_deferred_rejections():
            self._record_rejection(deferred.record, deferred.code, deferred.cause)
        for rejection in rejections:
            basket = baskets[rejection.source_index]
            self._record_rejection(basket, rejection.code, rejection.cause)

    def _record_rejection(self, basket: bytes, code: str, cause: str) -> None:
        self._rejected.append(RejectedBasket(basket, cause))
        if code not in self._warned_codes and len(self._warned_codes) < MAX_WARNINGS:
            self._warned_codes.add(code)
            warnings.warn(
                f"A basket could not be used: {escape_control_characters(cause)}. "
                "Others like it give no warning, and are listed in `rejected`.",
                stacklevel=5,
            )


def _get_value(basket: Any, path: Any) -> Any:
    """Return the value at the key `path`, or else at the dotted `path`."""
    if path in basket:
        return basket[path]
    for key in path.split("."):
        basket = basket[key]
    return basket


def _build_messages(values: list[bytes]) -> Messages:
    zeros = np.zeros(len(values), np.int64)
    return Messages("baskets", zeros.astype(np.int32), zeros, zeros, [None] * len(values), values)
