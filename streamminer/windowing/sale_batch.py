"""One stream's sales as columns, from their arrival until their bin is aggregated."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamminer.jit import jit_cached
from streamminer.model.arrays import Bools, Codes, Hashes, Ints, Prices, Texts
from streamminer.model.hashing import combine_hashes, factorize_hashes, hash_texts
from streamminer.model.unit_prices import concat_prices, take_prices

MAX_TIME = 1 << 62
"""Later than every event time. It is also the time of a tombstone that has none."""


class ItemLabels(NamedTuple):
    """Distinct (item, name) pairs. `SaleBatch.label` holds indices into them."""

    items: Texts
    names: Texts
    keys: Hashes
    """The hash of each item."""

    @staticmethod
    def from_texts(items: Sequence[str], names: Sequence[str]) -> ItemLabels:
        return ItemLabels(to_text_array(items), to_text_array(names), hash_texts(items))

    def take(self, indices: Ints) -> ItemLabels:
        return ItemLabels(self.items[indices], self.names[indices], self.keys[indices])


def to_text_array(strings: Sequence[str]) -> Texts:
    return np.fromiter(strings, object, len(strings))


class SaleBatch(NamedTuple):
    """Entries in order of arrival. An entry is a whole basket, a single line or a tombstone.

    `key`, `basket` and `time` have one value per entry. `label`, `quantity`, `utility` and
    `unit_price` have one per line, and entry `e` has the lines `offsets[e] : offsets[e + 1]`.
    """

    key: Hashes
    """An entry replaces any earlier entry with the same non-zero key."""
    basket: Hashes
    """Entries with the same non-zero value form one basket. For a whole basket it equals `key`."""
    time: Ints
    offsets: Ints
    label: Codes
    quantity: Ints
    utility: Ints
    labels: ItemLabels
    unit_price: Prices | None = None

    @property
    def size(self) -> int:
        return len(self.time)

    @property
    def has_lines(self) -> Bools:
        """A mask of the entries that have lines. The others are tombstones."""
        return self.offsets[1:] > self.offsets[:-1]

    @property
    def has_whole_baskets(self) -> bool:
        return self.basket is self.key or np.array_equal(self.basket, self.key)

    @property
    def entry_of_line(self) -> Ints:
        return np.repeat(np.arange(self.size), np.diff(self.offsets))

    def filter_lines(self, is_kept: Bools) -> SaleBatch:
        """Return the same entries with only the lines that `is_kept` marks."""
        return self._replace(
            offsets=np.append(0, np.cumsum(is_kept))[self.offsets],
            label=self.label[is_kept],
            quantity=self.quantity[is_kept],
            utility=self.utility[is_kept],
            unit_price=take_prices(self.unit_price, is_kept),
        )

    def take(self, indices: Ints) -> SaleBatch:
        """Return the entries at `indices`. If that is all of them in order, nothing is copied."""
        if len(indices) == self.size and np.array_equal(indices, np.arange(self.size)):
            return self
        offsets, lines = gather_line_indices(self.offsets, indices)
        key = self.key.take(indices)
        basket = key if self.basket is self.key else self.basket.take(indices)
        columns = self.label.take(lines), self.quantity.take(lines), self.utility.take(lines)
        prices = None if self.unit_price is None else self.unit_price.take(lines)
        return SaleBatch(
            key, basket, self.time.take(indices), offsets, *columns, self.labels, prices
        )

    def compact_labels(self, *, copy: bool = False) -> SaleBatch:
        """Return the same entries without unused labels. With `copy`, labels are not shared."""
        label, used_labels = renumber_codes(self.label, len(self.labels.keys))
        if len(used_labels) == len(self.labels.keys) and not copy:
            return self
        return self._replace(label=label, labels=self.labels.take(used_labels))


def concat_sale_batches(parts: Sequence[SaleBatch]) -> SaleBatch:
    if len(parts) == 1:
        return parts[0]
    parts = [part.compact_labels() for part in parts]
    labels = ItemLabels(*map(np.concatenate, zip(*(part.labels for part in parts), strict=True)))
    merged_codes, first_indices = factorize_hashes(
        combine_hashes(labels.keys, hash_texts(labels.names.tolist()))
    )
    label, offsets = [], [np.zeros(1, np.int64)]
    label_offset = line_offset = 0
    for part in parts:
        label.append(merged_codes[label_offset:][part.label])
        offsets.append(part.offsets[1:] + line_offset)
        label_offset += len(part.labels.keys)
        line_offset += len(part.label)
    key = np.concatenate([part.key for part in parts])
    has_whole_baskets = all(part.basket is part.key for part in parts)
    return SaleBatch(
        key,
        key if has_whole_baskets else np.concatenate([part.basket for part in parts]),
        np.concatenate([part.time for part in parts]),
        np.concatenate(offsets),
        np.concatenate(label),
        np.concatenate([part.quantity for part in parts]),
        np.concatenate([part.utility for part in parts]),
        labels.take(first_indices),
        concat_prices([part.unit_price for part in parts], [len(part.label) for part in parts]),
    )


@jit_cached
def gather_line_indices(offsets: Ints, indices: Ints) -> tuple[Ints, Ints]:
    """Return the offsets of the entries at `indices` once concatenated, and their line indices."""
    new_offsets = np.zeros(len(indices) + 1, np.int64)
    for i in range(len(indices)):
        new_offsets[i + 1] = new_offsets[i] + offsets[indices[i] + 1] - offsets[indices[i]]
    lines = np.empty(new_offsets[len(indices)], np.int64)
    for i in range(len(indices)):
        shift = offsets[indices[i]] - new_offsets[i]
        for line in range(new_offsets[i], new_offsets[i + 1]):
            lines[line] = line + shift
    return new_offsets, lines


@jit_cached
def renumber_codes(codes: Codes, code_count: int) -> tuple[Codes, Ints]:
    """Return `codes` renumbered from 0 in order of appearance, and each new code's old value."""
    new_codes = np.zeros(code_count, np.int32)
    renumbered = np.empty(len(codes), np.int32)
    used_codes = np.empty(min(code_count, len(codes)), np.int64)
    used_count = 0
    for i in range(len(codes)):
        if not new_codes[codes[i]]:
            used_codes[used_count] = codes[i]
            used_count += 1
            new_codes[codes[i]] = used_count
        renumbered[i] = new_codes[codes[i]] - 1
    return renumbered, used_codes[:used_count]
