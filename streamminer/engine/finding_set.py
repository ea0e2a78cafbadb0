"""A table of findings, with the item texts and the calendar that are needed to format it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from math import isnan
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np

from streamminer.mining.result_tables import OnshelfTable, TrendTable, take_itemsets
from streamminer.model.arrays import Ints, Texts
from streamminer.model.event_data import OnshelfData, TrendData
from streamminer.model.money import SCALE
from streamminer.windowing.calendar import StreamCalendar

if TYPE_CHECKING:
    from streamminer.engine.itemset_query import BinSnapshot

DIRECTION_NAMES = {1: "rising", -1: "falling"}


@dataclass(frozen=True, slots=True)
class FindingSet:
    """One stream's trends or on-shelf itemsets."""

    stream: str
    table: TrendTable | OnshelfTable
    items: Texts
    names: Texts
    """`items` and `names` are indexed by item code. An unknown name is ""."""
    calendar: StreamCalendar
    bin_snapshot: BinSnapshot | None = None
    """The bins that `mine` searched."""

    def __len__(self) -> int:
        return len(self.table)

    def to_rows(self, indices: Sequence[int] | Ints | None = None) -> list[dict[str, Any]]:
        """Return the findings at `indices`, or all of them, as the `data` of events."""
        rows = slice(None) if indices is None else np.asarray(indices, np.int64)
        data = [*map(msgspec.structs.asdict, self._build_event_data(rows))]
        for row in data:
            del row["rollup"]  # Only events have it.
            if isnan(row["z"]):
                del row["z"]
        return data

    def _build_event_data(self, rows: Ints | slice) -> Iterator[TrendData | OnshelfData]:
        table = self.table
        offsets, codes = (
            table.itemsets if isinstance(rows, slice) else take_itemsets(table.itemsets, rows)
        )
        items = self.items[codes].tolist()
        name_by_item = {
            self.items[code]: self.names[code] or self.items[code]
            for code in np.unique(codes).tolist()
        }
        itemsets = [sorted(items[low:high]) for low, high in pairwise(offsets.tolist())]
        itemset_names = [[*map(name_by_item.__getitem__, itemset)] for itemset in itemsets]
        identity = [self.stream] * len(itemsets), itemsets, itemset_names
        starts = map(self.calendar.format_time, table.start[rows].tolist())
        ends = map(self.calendar.format_time, table.end[rows].tolist())
        utilities, baskets = _to_currency_list(table.utility[rows]), table.baskets[rows].tolist()
        if isinstance(table, OnshelfTable):
            shares, periods = table.share[rows].tolist(), table.periods[rows].tolist()
            columns = starts, ends, utilities, shares, baskets, periods, table.z[rows].tolist()
            return map(OnshelfData, *identity, *columns, strict=True)
        directions = [DIRECTION_NAMES[sign] for sign in table.direction[rows].tolist()]
        slopes, bins = (table.slope[rows] / SCALE).tolist(), _to_currency_list(table.bins[rows])
        measures = starts, ends, utilities, slopes, baskets, bins, table.z[rows].tolist()
        return map(TrendData, *identity, directions, *measures, strict=True)


def _to_currency_list(amounts: Ints) -> list[Any]:
    """Apply `to_currency_units` to each element of `amounts`."""
    units = (amounts / SCALE).astype(object)
    is_integer = amounts % SCALE == 0
    units[is_integer] = amounts[is_integer] // SCALE
    return list(units.tolist())
