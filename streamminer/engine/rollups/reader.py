"""Read a rollup's bins from its members' blobs without an engine, as the dashboard does."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from streamminer.alerts.location import MemberSales
from streamminer.engine.blob_codec import decode_blob
from streamminer.engine.closed_bins import ClosedBinStore
from streamminer.engine.itemset_query import BinSnapshot
from streamminer.engine.rollups.member import MemberBin, decode_member_bin, list_blob_names
from streamminer.engine.rollups.pooling import MemberBinKey, PooledBins
from streamminer.engine.rollups.records import INDEX_BLOB, STATUS_BLOB, MemberIndex, RollupStatus
from streamminer.engine.snapshot import read_metadata
from streamminer.model.money import to_currency_units
from streamminer.model.rollup_tables import RollupTables
from streamminer.model.settings import Settings

type BlobLoader = Callable[[Collection[tuple[str, str]]], Mapping[tuple[str, str], bytes]]
"""As `RollupGroup.load_blobs`."""


class StoreHistory(NamedTuple):
    """An itemset's sales in one store. Each list has a value for each of the rollup's bins."""

    stream: str
    name: str
    utility: list[float]
    baskets: list[int]
    all_baskets: list[int]
    """0 where the store had no sale."""


@dataclass(frozen=True, slots=True)
class RollupSnapshot:
    bin_snapshot: BinSnapshot
    member_sales: MemberSales

    def query_stores(self, items: Sequence[str]) -> list[StoreHistory]:
        """Measure the itemset `items` store by store. An unknown item gives zeros."""
        codes = self.bin_snapshot.items.get_codes(sorted(set(items))).tolist()
        series = self.member_sales.measure_itemset(self.bin_snapshot.bins, codes)
        names = self.member_sales.tables.get_store_names(series.members)
        return [
            StoreHistory(
                member,
                name or member,
                [to_currency_units(round(utility)) for utility in series.utility[row].tolist()],
                series.baskets[row].astype(int).tolist(),
                series.all_baskets[row].astype(int).tolist(),
            )
            for row, (member, name) in enumerate(zip(series.members, names, strict=True))
        ]


def read_rollup_snapshot(
    stream: str, load_blobs: BlobLoader, settings: Settings, tables: RollupTables
) -> RollupSnapshot:
    """Return the retained bins of the rollup `stream`, with the late sales stored so far."""
    blobs = load_blobs([(stream, "head"), (stream, STATUS_BLOB)])
    metadata = read_metadata({name: data for (_, name), data in blobs.items()})
    status = decode_blob(blobs[stream, STATUS_BLOB], RollupStatus)
    index_blobs = load_blobs([(member, INDEX_BLOB) for member in metadata.members])

    def read_bins(keys: Sequence[MemberBinKey]) -> Iterator[MemberBin | None]:
        names = [(member, name) for member, start in keys for name in list_blob_names(start)]
        member_blobs = load_blobs(names)
        return (decode_member_bin(member_blobs, *key) for key in keys)

    rollup = settings.find_rollup(stream)
    get_groups = tables.get_item_lookup(rollup) if rollup else None
    closed_bins = ClosedBinStore(metadata.create_calendar(settings.get_stream_settings(stream)))
    pooled_bins = PooledBins(closed_bins, read_bins, get_groups, {})
    pooled_bins.update_sources(
        {member: decode_blob(data, MemberIndex) for (member, _), data in index_blobs.items()}
    )
    bins = [pooled_bins.build_bin(start, is_new=True).tulist for start in status.bin_starts]
    return RollupSnapshot(
        BinSnapshot(bins, closed_bins.items, closed_bins.calendar),
        MemberSales(pooled_bins.segments, tables),
    )
