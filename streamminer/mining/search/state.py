"""A search in progress: it owns the kernel's buffers, and can be paused, split and resumed."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from streamminer.mining.python_lock import release_python_lock
from streamminer.mining.result_tables import Itemsets, as_kernel_array, concat_offsets
from streamminer.mining.search import buffers, dfs_kernel, root
from streamminer.mining.search.buffers import (
    MAX_UTILITY,
    MatchBuffers,
    Projections,
    RecordArray,
    ScratchBuffers,
    SearchConstraints,
    SearchStacks,
    TransactionDatabase,
)
from streamminer.mining.tulist import TUList
from streamminer.model.arrays import Hashes, Ints
from streamminer.model.errors import InputError

WORK_PER_SLICE = 8_000_000
"""The work between two checks for cancellation and the work limit."""
MIN_SHARED_LINES = 5_000
"""A bin with fewer lines is copied faster than its address is checked."""
INITIAL_MATCH_CAPACITY = 2_048
MAX_RESERVED_BYTES = 256 << 20
"""Up to this size a buffer grows 32-fold, since pages that are never written use no memory."""
_NO_PROJECTIONS = Projections(
    np.empty(0, np.uint32), np.empty(0, np.int64), np.empty(0, buffers.ROW_DTYPE)
)


@dataclass(frozen=True, slots=True)
class Matches:
    """Accepted itemsets, each with a record of `buffers.MATCH_DTYPE`."""

    itemsets: Itemsets
    records: RecordArray
    bins: Ints
    bin_baskets: Ints

    def __len__(self) -> int:
        return len(self.records)

    @property
    def itemset_hash(self) -> Hashes:
        return self.records["hash"].view(np.uint64)

    @property
    def byte_count(self) -> int:
        """The size of the rows, which is additive over the parts of a search."""
        arrays = self.itemsets.items, self.records, self.bins, self.bin_baskets
        return 8 * len(self) + sum(array.nbytes for array in arrays)


class SearchPartition(NamedTuple):
    """A part of a search, small enough to send to a worker that has the database."""

    windows: range
    path: Sequence[int] = ()
    nodes: Sequence[tuple[int, int]] = ()
    """For a part of one window: `(size, last item)` of each node. All branch off `path`."""

    def split_partition(self, max_count: int) -> list[SearchPartition]:
        """Return at most `max_count` partitions, in traversal order."""
        count = len(self.nodes or self.windows)
        bounds = list(
            pairwise(sorted({count * index // max_count for index in range(max_count + 1)}))
        )
        if self.nodes:
            return [self._replace(nodes=self.nodes[start:end]) for start, end in reversed(bounds)]
        return [SearchPartition(self.windows[start:end]) for start, end in bounds]


def build_database(
    segments: Sequence[Sequence[TUList]], item_hashes: Hashes
) -> TransactionDatabase:
    """Concatenate `segments`, each of one or more bins, into a database."""
    bins = [tulist for segment in segments for tulist in segment]
    basket_counts = [sum(len(tulist.offsets) - 1 for tulist in segment) for segment in segments]
    return TransactionDatabase(
        np.cumsum([0, *basket_counts]),
        concat_offsets([tulist.offsets for tulist in bins]),
        _join_arrays([tulist.items for tulist in bins], np.int32).view(np.uint32),
        _join_arrays([tulist.utilities for tulist in bins], np.int64),
        as_kernel_array(item_hashes, np.uint64).view(np.int64),
    )


def _join_arrays(arrays: Sequence[NDArray[Any]], dtype: DTypeLike) -> NDArray[Any]:
    """Concatenate `arrays`, with no copy if they are long, consecutive slices of one array."""
    base, length = arrays[0].base, sum(map(len, arrays))
    if (
        length >= MIN_SHARED_LINES * len(arrays)
        and isinstance(base, np.ndarray)
        and (base.dtype, base.ndim, base.flags.carray) == (dtype, 1, True)
        and all(array.base is base and array.strides == base.strides for array in arrays)
        and all(
            left.ctypes.data + left.nbytes == right.ctypes.data for left, right in pairwise(arrays)
        )
    ):
        start = (arrays[0].ctypes.data - base.ctypes.data) // base.itemsize
        return base[start : start + length]
    return np.concatenate(arrays, dtype=dtype)


def check_overflow(database: TransactionDatabase, window_size: int, max_weight: int) -> None:
    """Raise `InputError` if a window's absolute utility times `max_weight` can overflow int64."""
    line_offsets, utilities = database.basket_offsets[database.segment_offsets], database.utilities
    max_magnitude = max(int(utilities.max(initial=0)), -int(utilities.min(initial=0)))
    if (
        max_magnitude
        * int((line_offsets[window_size:] - line_offsets[:-window_size]).max())
        * max_weight
        < MAX_UTILITY
    ):
        return
    cumulative_sums = np.concatenate([[0], np.cumsum(np.abs(utilities), dtype=np.float64)])[
        line_offsets
    ]
    if (
        cumulative_sums[window_size:] - cumulative_sums[:-window_size]
    ).max() * max_weight > MAX_UTILITY * 1.001:
        raise InputError(
            "The amounts in one window or horizon add up to more than can be counted exactly. "
            "Give money in a larger unit, or use a shorter window or horizon."
        )


class SearchState:
    """The search of consecutive `windows`. A window's index is that of its first segment."""

    def __init__(
        self, database: TransactionDatabase, constraints: SearchConstraints, windows: range
    ) -> None:
        self.database = database
        self.constraints = constraints
        """May be replaced by stricter constraints between slices."""
        start_baskets = database.segment_offsets[windows.start : windows.stop]
        end_baskets = database.segment_offsets[
            windows.start + constraints.window_size : windows.stop + constraints.window_size
        ]
        self._max_basket_count = int((end_baskets - start_baskets).max())
        self._max_line_count = int(
            (database.basket_offsets[end_baskets] - database.basket_offsets[start_baskets]).max()
        )
        item_count, projections = len(database.item_hashes), self._allocate_projections()
        self._stacks = SearchStacks(
            own=projections,
            inherited=_NO_PROJECTIONS,
            nodes=np.empty(2 * item_count + 256, buffers.NODE_DTYPE),
            path=np.empty(item_count, np.int32),
            item_ranks=np.empty(item_count, np.int64),
            counters=np.zeros(1, buffers.COUNTERS_DTYPE),
            work_by_window=np.zeros(len(database.segment_offsets), np.int64),
        )
        self._counters = self._stacks.counters[0]
        self._counters["window"] = windows.start - 1
        self._counters["last_window"] = windows.stop - 1
        self._allocate_buffers()

    def _allocate_projections(self) -> Projections:
        capacity = 3 * self._max_line_count + 2
        return Projections(
            np.empty(capacity, np.uint32),
            np.empty(capacity, np.int64),
            np.empty(capacity, buffers.ROW_DTYPE),
        )

    def _allocate_buffers(self) -> None:
        item_count, line_count = len(self.database.item_hashes), self._max_line_count
        block_line_count = max(root.LINES_PER_BLOCK, 4 * item_count) + item_count
        self._scratch = ScratchBuffers(
            merged_rows=np.empty(self._max_basket_count + 2, buffers.MERGED_ROW_DTYPE),
            hash_slots=np.empty(8 * self._max_basket_count + 16, np.uint32),
            sort_entries=np.empty(2 * min(block_line_count, line_count) + 1, np.int64),
            touched_items=np.empty(item_count + 1, np.uint32),
            examined_items=np.empty(item_count + 1, np.uint32),
            children=np.empty(item_count + 1, np.uint32),
            cells=np.zeros(
                min(line_count, item_count * self.constraints.window_size) + 2, buffers.CELL_DTYPE
            ),
            child_hashes=np.zeros(item_count, np.int64),
            segment_sums=np.zeros(item_count, buffers.SEGMENT_SUMS_DTYPE),
            item_sums=np.zeros(item_count, buffers.ITEM_SUMS_DTYPE),
            item_gains=np.zeros(item_count, np.int64),
            item_cursors=np.zeros(item_count, np.uint32),
        )
        match_capacity = min(item_count, line_count) + INITIAL_MATCH_CAPACITY
        bin_count = self.constraints.window_size * self.constraints.is_trend
        self._output = MatchBuffers(
            offsets=np.empty(match_capacity + 1, np.int64),
            items=np.empty(8 * match_capacity, np.int32),
            records=np.empty(match_capacity, buffers.MATCH_DTYPE),
            bins=np.empty((match_capacity, bin_count), np.int64),
            bin_baskets=np.empty((match_capacity, bin_count), np.int64),
        )
        self._output.offsets[0] = 0
        self._counters["match_count"] = self._counters["examined_count"] = 0

    @property
    def is_done(self) -> bool:
        return (
            not self._counters["node_count"]
            and self._counters["window"] == self._counters["last_window"]
        )

    @property
    def window(self) -> int:
        return int(self._counters["window"])

    @property
    def work_by_window(self) -> Ints:
        return self._stacks.work_by_window

    @property
    def examined_count(self) -> int:
        return int(self._counters["examined_count"])

    @property
    def match_count(self) -> int:
        """The number of matches that `collect_matches` would return."""
        return int(self._counters["match_count"])

    @property
    def match_bytes(self) -> int:
        """The size of those matches."""
        return self._get_matches().byte_count

    def run_slice(self, max_work: int = WORK_PER_SLICE, max_matches: int = MAX_UTILITY) -> None:
        """Search until done, until `max_work` more is done, or until `max_matches` are buffered."""
        self._counters["work"] = 0
        with release_python_lock():
            while not dfs_kernel.visit_nodes(
                self.database,
                self.constraints,
                self._stacks,
                self._scratch,
                self._output,
                max_work,
                max_matches,
            ):
                self._grow_buffers()

    def collect_matches(self) -> Matches:
        """Return views of the matches since the last call. The next slice overwrites them."""
        matches = self._get_matches()
        self._counters["match_count"] = 0
        return matches

    def _get_matches(self) -> Matches:
        output, count = self._output, self.match_count
        itemsets = Itemsets(output.offsets[: count + 1], output.items[: output.offsets[count]])
        return Matches(
            itemsets, output.records[:count], output.bins[:count], output.bin_baskets[:count]
        )

    def release_buffers(self) -> None:
        """Free all buffers except the matches. The search cannot run after this."""
        del self._stacks, self._scratch

    def get_remaining_partitions(self) -> list[SearchPartition]:
        """Return the unvisited parts of the search, in traversal order."""
        nodes, next_window = self._stacks.nodes[: self._counters["node_count"]], self.window + 1
        partitions = [SearchPartition(range(next_window, int(self._counters["last_window"]) + 1))]
        if len(nodes):
            path = self._stacks.path[: nodes["size"].max() - 1].tolist()
            partitions.insert(
                0,
                SearchPartition(
                    range(self.window, next_window), path, nodes[["size", "item"]].tolist()
                ),
            )
        return [partition for partition in partitions if partition.windows]

    @classmethod
    def from_partition(
        cls,
        database: TransactionDatabase,
        constraints: SearchConstraints,
        partition: SearchPartition,
    ) -> Self:
        """Descend along `partition.path`, and leave only `partition.nodes` to visit."""
        search = cls(database, constraints, partition.windows)
        max_depth = max((size for size, _ in partition.nodes), default=0)
        selected_nodes = {*partition.nodes, *zip(range(1, max_depth), partition.path, strict=False)}
        for _ in range(max_depth):
            search.run_slice(max_work=1)
            nodes = search._stacks.nodes[: search._counters["node_count"]]
            kept_nodes = nodes[
                [node in selected_nodes for node in nodes[["size", "item"]].tolist()]
            ]
            nodes[: len(kept_nodes)], search._counters["node_count"] = kept_nodes, len(kept_nodes)
        search.work_by_window[:] = search._counters["match_count"] = search._counters[
            "examined_count"
        ] = 0
        return search

    def _grow_buffers(self) -> None:
        stacks, output, counters = self._stacks, self._output, self._counters
        node, match_count = stacks.nodes[counters["node_count"] - 1], self.match_count
        (items, utilities, rows), line_count = stacks.own, counters["required_lines"]
        self._stacks = stacks._replace(
            own=Projections(
                _ensure_capacity(items, node["free_line"], line_count),
                _ensure_capacity(utilities, node["free_line"], line_count),
                _ensure_capacity(rows, node["free_row"], counters["required_rows"]),
            ),
            nodes=_ensure_capacity(
                stacks.nodes,
                counters["node_count"],
                counters["node_count"] + counters["max_new_matches"],
            ),
        )
        item_count = output.offsets[match_count]
        required_matches = match_count + counters["max_new_matches"]
        self._output = MatchBuffers(
            offsets=_ensure_capacity(output.offsets, match_count + 1, required_matches + 1),
            items=_ensure_capacity(
                output.items, item_count, item_count + counters["max_new_items"]
            ),
            records=_ensure_capacity(output.records, match_count, required_matches),
            bins=_ensure_capacity(output.bins, match_count, required_matches),
            bin_baskets=_ensure_capacity(output.bin_baskets, match_count, required_matches),
        )

    def split_remaining(self) -> Self | None:
        """Move the later half of the remaining search to a new state; None if it is one node."""
        counters, stacks = self._counters, self._stacks
        window = self.window
        last_window = int(counters["last_window"])
        node_count = int(counters["node_count"])
        if window < last_window:
            counters["last_window"] = middle_window = (window + last_window) // 2
            return type(self)(
                self.database, self.constraints, range(middle_window + 1, last_window + 1)
            )
        nodes = stacks.nodes[:node_count]
        inherited_count = int(nodes["is_inherited"].sum())
        # The delegated nodes are at the bottom of the stack, and must all have the same source.
        delegated_count = min(node_count // 2, inherited_count or node_count)
        if not delegated_count:
            return None
        other = copy(self)
        other._stacks = SearchStacks(
            own=self._allocate_projections(),
            inherited=stacks.inherited if inherited_count else stacks.own,
            nodes=_copy_prefix(stacks.nodes, delegated_count, len(stacks.nodes)),
            path=stacks.path.copy(),
            item_ranks=stacks.item_ranks,
            counters=stacks.counters.copy(),
            work_by_window=np.zeros_like(stacks.work_by_window),
        )
        delegated = other._stacks.nodes[:delegated_count]
        delegated["is_inherited"], delegated["free_line"], delegated["free_row"] = 1, 0, 0
        other._counters = other._stacks.counters[0]
        other._counters["node_count"] = delegated_count
        counters["node_count"] = node_count - delegated_count
        other._allocate_buffers()
        nodes[: node_count - delegated_count] = nodes[delegated_count:]
        return other


def _ensure_capacity(array: NDArray[Any], used_length: int, required_length: int) -> NDArray[Any]:
    if required_length <= len(array):
        return array
    factor = min(max(MAX_RESERVED_BYTES // max(array.nbytes, 1), 2), 32)
    return _copy_prefix(array, used_length, max(required_length, factor * len(array)))


def _copy_prefix(array: NDArray[Any], used_length: int, length: int) -> NDArray[Any]:
    result = np.empty((length, *array.shape[1:]), array.dtype)
    result[:used_length].view(np.uint8)[:] = array[:used_length].view(np.uint8)
    return result
