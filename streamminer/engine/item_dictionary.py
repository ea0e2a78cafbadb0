"""The dictionary from a stream's items to the dense codes that its TU-lists use."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from streamminer.model.arrays import Codes, Hashes, Ints, Texts
from streamminer.model.hashing import factorize_hashes, hash_texts
from streamminer.windowing.sale_batch import ItemLabels, to_text_array
from streamminer.windowing.watermark import MIN_TIME


@lru_cache(maxsize=1 << 17)
def _intern_text(text: str) -> str:
    """Return one shared copy of `text`. Unlike `sys.intern`, this has a bounded size."""
    return text


class ItemDictionary:
    """The text, name and hash of each item in the retained bins, by code. A free code has key 0."""

    def __init__(self, *, share_texts: bool = True) -> None:
        self.texts: Texts = np.empty(0, object)
        self.names: Texts = np.empty(0, object)
        self.keys: Hashes = np.empty(0, np.uint64)
        self._last_bin_start: Ints = np.empty(0, np.int64)
        self._share_texts = share_texts

    @property
    def labels(self) -> ItemLabels:
        return ItemLabels(self.texts, self.names, self.keys)

    def get_codes(self, items: Sequence[str]) -> Codes:
        """Return the code of each of `items`, or -1 if it is in no retained bin."""
        first_indices = self._find_first_indices(hash_texts(items))
        return np.where(first_indices < len(self.keys), first_indices, -1).astype(np.int32)

    def add_items(self, labels: ItemLabels, bin_start: int) -> Codes:
        """Return the item code of each of `labels`, allocating codes for new items."""
        known_count = len(self.keys)
        first_indices = self._find_first_indices(labels.keys)
        new_indices = np.flatnonzero(
            first_indices == np.arange(known_count, known_count + len(first_indices))
        )
        codes = np.arange(known_count + len(first_indices), dtype=np.int32)
        if len(new_indices):
            codes[known_count + new_indices] = free_codes = self._allocate_codes(len(new_indices))
            self.texts[free_codes] = self._intern_texts(labels.items[new_indices])
            self.keys[free_codes] = labels.keys[new_indices]
        codes = codes[first_indices]
        self._last_bin_start[codes] = np.maximum(self._last_bin_start[codes], bin_start)
        return codes

    def update_names(self, labels: ItemLabels, codes: Codes, gains: Ints) -> None:
        """Name each item after its label with the highest value in `gains`.

        A label with no gain only names an unnamed item, as write-offs often have names like
        "damaged".
        """
        selected = np.flatnonzero(labels.names != "")
        if not len(selected):
            return
        if len(factorize_hashes(labels.keys[selected])[1]) < len(selected):
            tie_breakers = hash_texts(labels.names[selected].tolist())
            selected = selected[np.lexsort((tie_breakers, -gains[selected]))]
            selected = selected[factorize_hashes(labels.keys[selected])[1]]
        old_names, new_names = self.names[codes[selected]], labels.names[selected]
        selected = selected[(old_names != new_names) & ((gains[selected] > 0) | (old_names == ""))]
        self.names[codes[selected]] = self._intern_texts(labels.names[selected])

    def evict_items(self, before: int, referenced_codes: Sequence[Codes]) -> None:
        """Free the codes last used in a bin earlier than `before`, except `referenced_codes`."""
        is_expired = self._last_bin_start < before
        for codes in referenced_codes:
            is_expired[codes] = False
        self.texts[is_expired] = self.names[is_expired] = ""
        self.keys[is_expired] = 0
        self._last_bin_start[is_expired] = MIN_TIME

    def _find_first_indices(self, keys: Hashes) -> Ints:
        """Return the first index of each of `keys` in `self.keys` followed by `keys`."""
        codes, first_indices = factorize_hashes(np.concatenate([self.keys, keys]))
        return first_indices[codes[len(self.keys) :]]

    def _allocate_codes(self, count: int) -> Ints:
        missing_count = count - np.count_nonzero(self.keys == 0)
        if missing_count > 0:
            empty_texts = np.full(missing_count, "", object)
            self.texts = np.concatenate([self.texts, empty_texts])
            self.names = np.concatenate([self.names, empty_texts])
            self.keys = np.concatenate([self.keys, np.zeros(missing_count, np.uint64)])
            self._last_bin_start = np.concatenate(
                [self._last_bin_start, np.full(missing_count, MIN_TIME)]
            )
        return np.flatnonzero(self.keys == 0)[:count]

    def _intern_texts(self, strings: Texts) -> Texts:
        return (
            to_text_array([*map(_intern_text, strings.tolist())]) if self._share_texts else strings
        )
