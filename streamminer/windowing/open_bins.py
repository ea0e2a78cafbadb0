"""The sales of one stream that are in no closed bin yet.

New entries are appended to an unsorted inbox, so adding a batch takes constant time. They are
assigned to bins only when a bin is due or the inbox is full.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from sortedcontainers import SortedDict

from streamminer.windowing.sale_batch import SaleBatch, concat_sale_batches

MAX_MERGED_CHUNK_LINES = 20_000
"""Saved chunks of up to this many lines are merged, so that a slow feed leaves few blobs."""
MAX_INBOX_LINES = 500_000


@dataclass(slots=True)
class SpillableChunk:
    """Entries and their blob's name. `entries` is None while the chunk is spilled to the state."""

    blob_name: str
    entries: SaleBatch | None
    entry_count: int
    line_count: int
    is_saved: bool = False


class OpenBins:
    """The inbox, and the open bins by start time. `load_entries` reads a spilled chunk."""

    def __init__(self, load_entries: Callable[[str], SaleBatch]) -> None:
        self.inbox: list[SpillableChunk] = []
        self.bins: SortedDict[int, SpillableChunk] = SortedDict()
        self._load_entries = load_entries
        self._last_chunk_number = 0
        self._inbox_size = 0
        self._max_bin_line_count = 0
        self._deleted_blob_names: set[str] = set()

    def __iter__(self) -> Iterator[SpillableChunk]:
        yield from self.inbox
        yield from self.bins.values()

    @property
    def is_inbox_full(self) -> bool:
        """Whether to assign the inbox now. It may grow to the size of the largest bin, which keeps
        the total cost of rewriting that bin linear."""
        return self._inbox_size > max(MAX_INBOX_LINES, self._max_bin_line_count)

    def append_to_inbox(self, entries: SaleBatch) -> None:
        self._last_chunk_number += 1
        self.inbox.append(_create_chunk(f"inbox/{self._last_chunk_number}", entries))
        self._inbox_size += len(entries.label) + entries.size

    def drain_inbox(self) -> list[SaleBatch]:
        """Remove and return the inbox's chunks, oldest first."""
        chunks, self.inbox, self._inbox_size = self.inbox, [], 0
        return [self._release_chunk(chunk) for chunk in chunks]

    def read_chunk(self, chunk: SpillableChunk) -> SaleBatch:
        return self._load_entries(chunk.blob_name) if chunk.entries is None else chunk.entries

    def put_bin(self, start: int, entries: SaleBatch) -> None:
        self.bins[start] = chunk = _create_chunk(f"open/{start}", entries)
        self._max_bin_line_count = max(self._max_bin_line_count, chunk.line_count)

    def pop_bin(self, start: int) -> SaleBatch:
        return self._release_chunk(self.bins.pop(start))

    def restore_chunk(self, blob_name: str, entries: SaleBatch) -> None:
        """Add a chunk from the state. Inbox chunks must be restored in order."""
        kind, _, number = blob_name.partition("/")
        if kind == "inbox":
            self._last_chunk_number = int(number) - 1
            self.append_to_inbox(entries)
            self.inbox[-1].is_saved = True
        else:
            self.put_bin(int(number), entries)
            self.bins[int(number)].is_saved = True

    def take_changes(self) -> dict[str, SaleBatch | None]:
        """Return the chunks changed since the last call, by blob name. None deletes a blob."""
        self._merge_inbox()
        changes: dict[str, SaleBatch | None] = dict.fromkeys(sorted(self._deleted_blob_names))
        self._deleted_blob_names.clear()
        for chunk in self:
            if not chunk.is_saved and chunk.entries is not None:
                changes[chunk.blob_name] = chunk.entries = chunk.entries.compact_labels()
                chunk.is_saved = True
        return changes

    def spill_saved_chunks(self) -> None:
        """Release the memory of every saved chunk."""
        for chunk in self:
            if chunk.is_saved:
                chunk.entries = None

    def _merge_inbox(self) -> None:
        first_index, line_count = len(self.inbox), 0
        while first_index:
            chunk = self.inbox[first_index - 1]
            is_small = chunk.entries is not None and chunk.line_count <= min(
                MAX_MERGED_CHUNK_LINES, line_count
            )
            if chunk.is_saved and not is_small:
                break
            first_index, line_count = first_index - 1, line_count + chunk.line_count
        if len(self.inbox) - first_index > 1:
            merged = concat_sale_batches(
                [self._release_chunk(chunk) for chunk in self.inbox[first_index:]]
            )
            self.inbox[first_index:] = [_create_chunk(self.inbox[-1].blob_name, merged)]

    def _release_chunk(self, chunk: SpillableChunk) -> SaleBatch:
        if chunk.is_saved or chunk.blob_name.startswith("open/"):
            self._deleted_blob_names.add(chunk.blob_name)
        return self.read_chunk(chunk)


def _create_chunk(blob_name: str, entries: SaleBatch) -> SpillableChunk:
    return SpillableChunk(blob_name, entries, entries.size, len(entries.label))
