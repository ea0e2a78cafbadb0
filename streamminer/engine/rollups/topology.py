"""Which stores each stream of the rollups has, and which streams contain which."""

from collections import defaultdict
from collections.abc import Collection

from streamminer.engine.rollups.definition import get_definition
from streamminer.model.rollup_tables import RollupTables
from streamminer.model.settings import Settings
from streamminer.model.settings.rollups import RollupSettings


class RollupTopology:
    """The streams of `settings.rollups` for the known `stores`, in the order of the settings."""

    def __init__(self, settings: Settings, tables: RollupTables, stores: Collection[str]) -> None:
        self.stores = frozenset(stores)
        self.members: dict[str, list[str]] = {}
        self.rollups: dict[str, RollupSettings] = {}
        self.streams_by_store = defaultdict[str, list[str]](list)
        self._store_level = _get_level(settings, RollupSettings(name="stores"))
        self._levels = {rollup.name: _get_level(settings, rollup) for rollup in settings.rollups}
        self._wider_streams: dict[str, list[str]] = {}
        for rollup in settings.rollups:
            for stream, members in sorted(tables.group_stores(rollup, sorted(stores)).items()):
                self.members[stream], self.rollups[stream] = members, rollup
                for member in members:
                    self.streams_by_store[member].append(stream)

    def list_wider_streams(self, stream: str) -> list[str]:
        """Return the rollups that mine the same items in the same bins, in all `stream`'s stores.

        Of two rollups with the same stores, the first in the settings is the wider.
        """
        if stream not in self._wider_streams:
            members, rollup = self.members.get(stream, [stream]), self.rollups.get(stream)
            level = self._levels[rollup.name] if rollup else self._store_level
            candidates = self.streams_by_store[members[0]]
            earlier = candidates[: candidates.index(stream)] if rollup else []
            self._wider_streams[stream] = [
                other
                for other in candidates
                if self._levels[self.rollups[other].name] == level
                and len(self.members[other]) > max(len(members) - (other in earlier), 1)
                and all(other in self.streams_by_store[member] for member in members)
            ]
        return self._wider_streams[stream]


def _get_level(settings: Settings, rollup: RollupSettings) -> tuple[str | None, str | None]:
    _, item_level, bin_length, _ = get_definition(settings, rollup)
    return item_level, bin_length
