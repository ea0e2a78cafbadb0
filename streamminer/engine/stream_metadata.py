"""A stream's scalar state, in one struct for each job. All of it is stored as the blob "head"."""

from typing import Any

import msgspec

from streamminer.engine import outliers
from streamminer.engine.blob_codec import decode_blob, encode_blob
from streamminer.engine.outliers import LineSize
from streamminer.model.batch import Measure
from streamminer.model.errors import StateError
from streamminer.model.settings import Settings
from streamminer.model.stored_names import use_stored_names
from streamminer.windowing.calendar import StreamCalendar
from streamminer.windowing.completeness_state import CompletenessState
from streamminer.windowing.receipts import KeyScheme
from streamminer.windowing.sale_batch import MAX_TIME
from streamminer.windowing.watermark import MIN_TIME, WatermarkTracker

_STORED_NAMES = use_stored_names("stream_metadata")
_PARTS = ("progress", "amounts", "keys", "recent")
"""The fields of `StreamMetadata` whose own fields are stored at the top level of the blob."""


class BinProgress(msgspec.Struct, rename=_STORED_NAMES):
    """Which bins are closed, retained and open. Times are event times."""

    closed_until: int = MIN_TIME
    """The end of the last closed bin. An earlier sale is late data."""
    periods_closed_until: int = MIN_TIME
    retention_start: int = MIN_TIME
    """The start of the oldest bin that late data can amend."""
    earliest_open_time: int = MAX_TIME
    """A lower bound on the times of the open sales."""
    closed_bin_count: int = 0
    open_entry_count: int = 0
    buffered_entry_count: int = 0
    """The number of entries in the `InitialSample`'s buffer."""


class AmountProfile(msgspec.Struct, rename=_STORED_NAMES):
    """What validation compares a sale's currency and amounts with."""

    currency: str = ""
    is_currency_provisional: bool = False
    """Whether `currency` comes from an incomplete sample, so that a complete one can replace it."""
    line_sample: list[LineSize] = []
    typical_line: LineSize | None = None
    """The medians of `line_sample`, once that is complete. The sample is then emptied."""
    absolute_utility_bound: float = 0.0
    """An upper bound on the sum of the absolute utilities of all retained and open lines."""

    @property
    def has_final_currency(self) -> bool:
        return bool(self.currency) and not self.is_currency_provisional

    def extend_line_sample(self, lines: list[LineSize]) -> None:
        self.line_sample += lines
        if len(self.line_sample) >= outliers.LINE_SAMPLE_SIZE:
            self.typical_line, self.line_sample = outliers.get_typical_line(self.line_sample), []

    def get_typical_line(self) -> LineSize | None:
        """Return `typical_line`, or else the medians of the incomplete sample."""
        return self.typical_line or outliers.get_typical_line(self.line_sample)


class KeyState(msgspec.Struct, rename=_STORED_NAMES):
    """How the stream's deduplication keys were computed."""

    unique_id: bool = False
    """Whether any input had `fields.unique_id`, so that an entry may replace one in any bin."""
    key_scheme: KeyScheme | None = None
    """The scheme of the messages in the inbox, or None if its entries came from a file."""
    has_mixed_keys: bool = False
    """Whether the bins may have baskets whose scheme is not `key_scheme`."""


class RecentResults(msgspec.Struct, rename=_STORED_NAMES):
    """What `status` and the dashboard show without reading any bin."""

    recent_bin_utilities: list[int] = []
    last_window: dict[str, Any] | None = None
    """The data of the latest `window.closed`."""
    raised_searches: list[str] = []
    """Which of the latest "trend" and "onshelf" searches had their thresholds raised by a limit."""
    stockout_progress: dict[str, dict[str, Any]] = {}
    """By alert key, the loss of each open same-day stock-out up to the latest check."""


class PendingWork(msgspec.Struct, rename=use_stored_names("pending_work")):
    """What the stream's other blobs say about its next event, so that they need not be read."""

    next_check_time: int
    check_watermark: int
    check_interval: int
    """These three are those of the stock-out checks."""
    silence_time: int | None
    """The event time from which having no further sale is unusual, or None if not computed."""
    sample_times: tuple[int, int] | None
    """The earliest and the latest sale in the `InitialSample`'s buffer."""
    has_unassigned_entries: bool
    """Whether the inbox has entries, or there are cancellations to match."""


class StreamMetadata(msgspec.Struct, rename=_STORED_NAMES):
    """A stream's identity and time zone, and the state of each of its components."""

    stream: str
    zone: str | None
    measure: Measure
    tick_origin: int | None = None
    """The start of the first bin if times are integers, and None if they are dates."""
    utc_offset_us: int | None = None
    """If `zone` is None, the UTC offset that times were last written with."""
    idle_since: int | None = None
    """The time of the last sale, while the stream is reported as silent."""
    store_name: str = ""
    """The name that `stores.file` gives the stream's store."""
    rollup: str | None = None
    """The name of the rollup that the stream belongs to, or None for a store."""
    members: list[str] = []
    """A rollup's stores, as of its last closed bin."""
    watermarks: WatermarkTracker = msgspec.field(default_factory=WatermarkTracker)
    completeness: CompletenessState = msgspec.field(default_factory=CompletenessState)
    progress: BinProgress = msgspec.field(default_factory=BinProgress)
    amounts: AmountProfile = msgspec.field(default_factory=AmountProfile)
    keys: KeyState = msgspec.field(default_factory=KeyState)
    recent: RecentResults = msgspec.field(default_factory=RecentResults)
    pending_work: PendingWork | None = None
    """As of the last time that the stream was saved. A state of format 1 has None."""

    def create_calendar(self, settings: Settings) -> StreamCalendar:
        return StreamCalendar(settings, self.zone, self.tick_origin)

    def get_utc_shift(self, local_offset_us: int) -> int:
        """Return what to add to a UTC time to compare it with the stream's event times."""
        if self.zone:
            return 0
        return local_offset_us if self.utc_offset_us is None else self.utc_offset_us

    def to_blob(self) -> bytes:
        fields = msgspec.to_builtins(self)
        for part in _PARTS:
            fields.update(fields.pop(part))
        return encode_blob(fields)

    @staticmethod
    def from_blob(blob: bytes) -> StreamMetadata:
        fields = decode_blob(blob, dict[str, Any])
        try:
            return msgspec.convert(fields | dict.fromkeys(_PARTS, fields), StreamMetadata)
        except msgspec.ValidationError as error:
            raise StateError(f"The state has invalid stream metadata: {error}.") from error
