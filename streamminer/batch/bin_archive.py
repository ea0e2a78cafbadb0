"""Keep every bin that a replay closes, so that a report does not bin the sales again."""

from collections import defaultdict
from dataclasses import replace
from functools import partial

import numpy as np

from streamminer.engine import Engine
from streamminer.engine.item_dictionary import ItemDictionary
from streamminer.engine.itemset_query import BinSnapshot
from streamminer.mining.tulist import TUList
from streamminer.windowing.sale_batch import renumber_codes


class BinArchive:
    """Copies of the closed bins of `engine`, which drops old bins and reuses their item codes."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._bins = defaultdict[str, list[TUList]](list)
        self._items = defaultdict[str, ItemDictionary](partial(ItemDictionary, share_texts=False))

    def add_newest_bin(self, stream: str) -> None:
        """Archive the bin that `stream` has just closed."""
        tulist, labels = self._engine.get_newest_bin(stream)
        label_indices, engine_codes = renumber_codes(tulist.items, len(labels.keys))
        items, labels = self._items[stream], labels.take(engine_codes)
        codes = items.add_items(labels, tulist.start)
        items.update_names(labels, codes, np.ones(len(codes), np.int64))
        self._bins[stream].append(replace(tulist, items=codes[label_indices]))

    def get_snapshots(self) -> dict[str, BinSnapshot]:
        """Return the archived bins of each of the engine's streams, in order of name."""
        return {
            name: BinSnapshot(self._bins[name], self._items[name], self._engine.get_calendar(name))
            for name in sorted(self._engine.stream_names)
        }
