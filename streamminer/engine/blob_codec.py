"""The encoding of a stream's blobs: MessagePack, with arrays as their bytes.

=============  ==============================================================
head           `StreamMetadata`
findings       `StoredFindings`
bin/START      `StoredEntries` of a retained bin
open/START     `StoredEntries` of an open bin
inbox/N        `StoredEntries` that are not assigned to bins yet
omitted/START  A bin's lines that the readers omitted, if it has any
sample         The `InitialSample`, until the first bin closes
cancellations  The records of the `CancellationLog`, if it has any
stockouts/...  The state of the `StockoutDetector`
bin_index      With rollups, a store's `MemberIndex`
rollup         The `RollupStatus` of a rollup's stream, which has no bins
held_alerts    Alert events that wait for a wider rollup, if there are any
=============  ==============================================================

Each blob has its own item texts, so item codes are not stored.
"""

from dataclasses import fields, replace
from typing import Any

import msgspec
import numpy as np
from numpy.typing import DTypeLike, NDArray

from streamminer.mining.result_tables import Itemsets, OnshelfTable, RecentTrendTable, TrendTable
from streamminer.model.arrays import Codes
from streamminer.model.errors import StateError
from streamminer.model.stored_names import STORED_NAMES, use_stored_names
from streamminer.windowing.sale_batch import ItemLabels, SaleBatch, renumber_codes


class StoredArray(msgspec.Struct, array_like=True):
    dtype: str
    shape: tuple[int, ...]
    data: memoryview

    @staticmethod
    def from_array(array: NDArray[Any]) -> StoredArray:
        return StoredArray(array.dtype.str, array.shape, memoryview(array.tobytes()))

    @staticmethod
    def from_integers(array: NDArray[Any]) -> StoredArray:
        """Store `array` in the narrowest signed type that has its values."""
        magnitude = max(int(array.max(initial=0)), ~int(array.min(initial=0)))
        narrowed = array.astype(np.min_scalar_type(~magnitude), order="C")
        return StoredArray(narrowed.dtype.str, array.shape, narrowed.view(np.uint8).data)

    def to_array(self, dtype: DTypeLike | None = None) -> NDArray[Any]:
        """Return a copy, as `dtype` if that is given."""
        return np.array(np.frombuffer(self.data, self.dtype).reshape(self.shape), dtype)


class StoredEntries(msgspec.Struct, rename=use_stored_names("sale_batch")):
    items: list[str]
    names: list[str]
    key: StoredArray
    basket: StoredArray | None
    time: StoredArray
    offsets: StoredArray
    label: StoredArray
    quantity: StoredArray | None
    utility: StoredArray
    unit_price: StoredArray | None = None


class StoredTable(msgspec.Struct, rename=use_stored_names("finding_table")):
    items: list[str]
    names: list[str]
    offsets: StoredArray
    label: StoredArray
    columns: dict[str, StoredArray]

    @staticmethod
    def from_table(
        table: TrendTable | OnshelfTable | RecentTrendTable, labels: ItemLabels
    ) -> StoredTable:
        label, used_codes = renumber_codes(table.itemsets.items, len(labels.keys))
        stored_names = STORED_NAMES[table.STORED_AS]
        columns = {
            stored_names[field.name]: getattr(table, field.name) for field in fields(table)[1:]
        }
        return StoredTable(
            labels.items[used_codes].tolist(),
            labels.names[used_codes].tolist(),
            StoredArray.from_array(table.itemsets.offsets),
            StoredArray.from_array(label),
            {name: StoredArray.from_array(column) for name, column in columns.items()},
        )

    def to_table[Table: (TrendTable, OnshelfTable, RecentTrendTable)](
        self, result_type: type[Table], codes: Codes | None = None
    ) -> Table:
        """Return the table, with `codes` for its items, or else their indices in `self.items`."""
        offsets = self.offsets.to_array()
        # Findings in format 1 have no column "z", as they were not tested.
        columns = {"z": StoredArray.from_array(np.full(len(offsets) - 1, np.nan))} | self.columns
        table = result_type(
            itemsets=Itemsets(offsets, self.label.to_array()),
            **{
                name: columns[key].to_array()
                for name, key in STORED_NAMES[result_type.STORED_AS].items()
            },
        )
        if codes is None:
            return table
        return replace(
            table, itemsets=Itemsets(table.itemsets.offsets, codes[table.itemsets.items])
        )


class StoredFindings(msgspec.Struct, rename=use_stored_names("findings")):
    """The state that changes only when a bin or a period closes."""

    trends: StoredTable
    onshelf: StoredTable
    onshelf_series: StoredArray
    alerts: bytes
    traffic_profile: tuple[int, StoredArray]
    stream: str
    zone: str | None
    tick_origin: int | None
    ended_trends: StoredTable | None = None


def encode_blob(value: object) -> bytes:
    """Return `value` in MessagePack. The state stores a checksum with each blob."""
    return msgspec.msgpack.encode(value)


def decode_blob[T](blob: bytes, result_type: type[T]) -> T:
    try:
        return msgspec.msgpack.decode(blob, type=result_type)
    except msgspec.DecodeError as error:
        raise StateError(f"The state has a blob that cannot be decoded: {error}.") from error


def encode_entries(entries: SaleBatch, *, is_aggregated: bool = False) -> bytes:
    """Encode `entries`. Aggregated whole baskets omit their quantities, which nothing reads."""
    is_whole = entries.has_whole_baskets
    return encode_blob(
        StoredEntries(
            entries.labels.items.tolist(),
            entries.labels.names.tolist(),
            StoredArray.from_array(entries.key),
            None if is_whole else StoredArray.from_array(entries.basket),
            StoredArray.from_array(entries.time),
            StoredArray.from_integers(entries.offsets),
            StoredArray.from_integers(entries.label),
            None if is_whole and is_aggregated else StoredArray.from_integers(entries.quantity),
            StoredArray.from_integers(entries.utility),
            None if entries.unit_price is None else StoredArray.from_array(entries.unit_price),
        )
    )


def decode_entries(blob: bytes) -> SaleBatch:
    stored = decode_blob(blob, StoredEntries)
    key, utility = stored.key.to_array(), stored.utility.to_array(np.int64)
    return SaleBatch(
        key,
        stored.basket.to_array() if stored.basket else key,
        stored.time.to_array(),
        stored.offsets.to_array(np.int64),
        stored.label.to_array(np.int32),
        stored.quantity.to_array(np.int64) if stored.quantity else np.ones(len(utility), np.int64),
        utility,
        ItemLabels.from_texts(stored.items, stored.names),
        stored.unit_price.to_array() if stored.unit_price else None,
    )
