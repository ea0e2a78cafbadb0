"""What rollups look up in `stores.file` and `catalogue.file`, which the connectors read."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from streamminer.model.settings.rollups import GROUP_BY_STREAM, RollupSettings

UNGROUPED = "(none)"
"""The group of a store for which `stores.file` has no value."""

type ColumnLookup = Callable[[Sequence[str]], list[str]]
"""Returns one column's value for each of the given codes, or "" for a code with none."""


def _get_no_values(codes: Sequence[str]) -> list[str]:
    return [""] * len(codes)


class RollupTables(NamedTuple):
    get_store_names: ColumnLookup = _get_no_values
    store_columns: Mapping[str, ColumnLookup] = {}
    """Each `group_by`, and the other columns of `stores.file` that divide it into groups."""
    item_levels: Mapping[str, ColumnLookup] = {}
    """The lookup for each `item_level`. It has a value for every item."""

    def get_item_lookup(self, rollup: RollupSettings) -> ColumnLookup | None:
        """Return the lookup of the items' groups in `rollup`, or None if it mines the items."""
        return self.item_levels[rollup.item_level] if rollup.item_level else None

    def group_stores(self, rollup: RollupSettings, stores: Sequence[str]) -> dict[str, list[str]]:
        """Return the members of each stream of `rollup`, in the order of `stores`."""
        if rollup.group_by is None:
            return {rollup.name: list(stores)} if stores else {}
        is_per_store = rollup.group_by == GROUP_BY_STREAM
        groups = stores if is_per_store else self.store_columns[rollup.group_by](stores)
        members: dict[str, list[str]] = {}
        for store, group in zip(stores, groups, strict=True):
            members.setdefault(f"{rollup.name}/{group or UNGROUPED}", []).append(store)
        return members


NO_TABLES = RollupTables()
