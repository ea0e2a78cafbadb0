"""The read model of a rollup's bins, which are stored only as its members' bins."""

from streamminer.engine.rollups.reader import RollupSnapshot, read_rollup_snapshot
from streamminer.model.settings import Settings
from streamminer.runtime.queries import StateReader
from streamminer_connectors.sources.files import load_rollup_tables


def read_rollup(state_reader: StateReader, stream: str, settings: Settings) -> RollupSnapshot:
    """Return the retained bins of the rollup `stream`. `settings` must be the service's own."""
    tables = load_rollup_tables(settings)
    return read_rollup_snapshot(stream, state_reader.read_blobs_by_key, settings, tables)
