"""A catalogue that a running service keeps, whatever happens to its file."""

from collections.abc import Collection

from streamminer.model.settings.input import CatalogueSettings
lazy from streamminer_connectors.inference.catalogue import load_catalogue
lazy from streamminer_connectors.tables.catalogue import ItemCatalogue, TableFileReader
lazy from streamminer_connectors.tables.table import RawRows


class PinnedCatalogue:
    """A `TableFileReader` with which `load_catalogue` returns `catalogue`, and reads no file."""

    def __init__(self, settings: CatalogueSettings, read_table: TableFileReader) -> None:
        self.settings = settings
        self.catalogue: ItemCatalogue | None = (
            None if settings.file is None else load_catalogue(settings, read_table)
        )
        self._read_table = read_table

    def __call__(
        self, path: str, expected_names: Collection[str]
    ) -> tuple[str, RawRows, list[str]]:
        return self._read_table(path, expected_names)
