"""The input that the engine passes to the alerts when a bin or a period closes, and the output."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from streamminer.alerts.location import MemberSales
from streamminer.mining.partial_bins import PartialBins
from streamminer.mining.tulist import Period, TUList
from streamminer.model.arrays import Codes, Hashes, Ints, Texts
from streamminer.model.batch import Measure
from streamminer.model.promotions import RetailCalendar
from streamminer.windowing.calendar import StreamCalendar


class OmittedItems(NamedTuple):
    """The hashes of the items that were sold in one bin, but not mined."""

    uncosted: Hashes
    basket_counts: Ints
    """For each of `uncosted`, the number of baskets in which it had no cost or was rejected."""
    excluded: Hashes


@dataclass(frozen=True, slots=True)
class AlertContext:
    """A read-only view of one stream."""

    stream: str
    calendar: StreamCalendar
    bins: Sequence[TUList]
    """All the retained bins, oldest first, up to the one that has just closed."""
    horizon: Sequence[Period]
    items: Texts
    names: Texts
    item_hashes: Hashes
    """`items`, `names` and `item_hashes` are indexed by item code. An unknown name is ""."""
    get_item_codes: Callable[[Sequence[str]], Codes]
    """Returns the codes of item identifiers, with -1 for one that is in no retained bin."""
    measure: Measure
    currency: str
    partial_bins: PartialBins
    omitted: Mapping[int, OmittedItems]
    """By bin start. A bin with no omitted lines has no entry."""
    has_first_bin: bool
    """Whether `bins` begins with the first bin that the stream ever had."""
    retail_calendar: RetailCalendar
    member_sales: MemberSales | None = None
    """Set for a rollup."""


class AlertEvent(NamedTuple):
    """An event's type and data."""

    kind: Literal["alert.raised", "alert.resolved"]
    data: dict[str, Any]
