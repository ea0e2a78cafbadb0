"""Loading of `catalogue.file`, and inference of its columns."""

from functools import lru_cache
from pathlib import Path

from streamminer.model.errors import InputError
from streamminer.model.settings.input import CatalogueSettings
from streamminer_connectors.inference.mapping_builder import MappingBuilder
from streamminer_connectors.inference.pinned_catalogue import PinnedCatalogue
from streamminer_connectors.tables.catalogue import ItemCatalogue, TableFileReader, parse_catalogue
from streamminer_connectors.tables.row_errors import quote_text
from streamminer_connectors.tables.table import InputTable

_ROLES_BY_FIELD = {
    "item": ("item", "code", "id", "product", "name"),
    "name": ("name", "product"),
    "category": ("category",),
    "cost": ("cost", "cost_or_amount"),
    "price": ("price", "price_or_amount"),
    "profit": ("profit",),
}


def load_catalogue(
    settings: CatalogueSettings, read_table: TableFileReader | None
) -> ItemCatalogue | None:
    """Return the catalogue `settings.file`, if set. It is read again only if it has changed."""
    if settings.file is None:
        return None
    if isinstance(read_table, PinnedCatalogue) and read_table.settings == settings:
        return read_table.catalogue
    if read_table is None:
        raise TypeError(f"read_table is required, because catalogue.file is {settings.file!r}")
    try:
        status = Path(settings.file).expanduser().stat()
    except OSError as error:
        raise InputError(f"catalogue.file {settings.file}: {error.strerror}.") from None
    file_version = (status.st_ino, status.st_size, status.st_mtime_ns)
    return _load_cached(read_table, settings.file, frozendict(settings.columns), file_version)


@lru_cache(maxsize=2)
def _load_cached(
    read_table: TableFileReader,
    path: str,
    configured_columns: frozendict[str, str],
    _file_version: object,
) -> ItemCatalogue:
    name, rows, notes = read_table(path, list(configured_columns.values()))
    if rows.rejections:
        raise InputError(
            f"{name}, line {rows.rejections[0].source_index}: {rows.rejections[0].cause}."
        )
    if not len(rows.source_index):
        raise InputError(f"{name}: the catalogue lists no items.")
    columns = _infer_columns(name, InputTable(rows), configured_columns)
    return parse_catalogue(name, rows, columns, notes)


def _infer_columns(
    name: str, table: InputTable, configured_columns: frozendict[str, str]
) -> dict[str, str]:
    listed_names = ", ".join(map(quote_text, table.names[:60]))
    for field, column in configured_columns.items():
        if not table.has_column(column):
            raise InputError(
                f"{name}: catalogue.columns.{field} is {quote_text(column)}, "
                f"but it has {listed_names}."
            )

    def has_values(column: str) -> bool:
        return bool((table.get_column(column).values != "").any())

    builder = MappingBuilder(table, configured_columns, None)
    for field, roles in _ROLES_BY_FIELD.items():
        for role in roles:
            builder.set_field(field, next(filter(has_values, builder.list_candidates(role)), None))
    if "item" not in builder.mapping or len(builder.mapping) < 2:
        raise InputError(
            f"{name}: a catalogue needs the item's code, and a name, category or unit cost. Its "
            f"columns are {listed_names}; name them in catalogue.columns."
        )
    return builder.mapping
