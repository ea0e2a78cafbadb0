"""Loading of `stores.file`, and of the columns of `catalogue.file` that rollups mine."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from streamminer.model import limits
from streamminer.model.errors import InputError, SettingsError
from streamminer.model.rollup_tables import NO_TABLES, ColumnLookup, RollupTables
from streamminer.model.settings import Settings
from streamminer.model.settings.rollups import GROUP_BY_STREAM, StoreSettings
from streamminer.model.stream_names import normalise_text
from streamminer_connectors.inference.catalogue import load_catalogue
from streamminer_connectors.tables.catalogue import ItemCatalogue, TableFileReader, parse_catalogue
from streamminer_connectors.tables.column_names import classify_column, normalise_name
from streamminer_connectors.tables.identifiers import clean_identifiers
from streamminer_connectors.tables.item_fields import UNCATEGORISED
from streamminer_connectors.tables.row_errors import quote_text
from streamminer_connectors.tables.table import InputTable, RawRows

_STORE_NAME_RANK = 2
"""The `ColumnRole.rank` of headings such as "store" and "store name", which are not ids."""


def read_rollup_tables(settings: Settings, read_table: TableFileReader) -> RollupTables:
    """Read the tables that `settings` name. Raise if a rollup names a column that they lack."""
    group_keys = {
        rollup.group_by: f"The group_by of the rollup {rollup.name}"
        for rollup in settings.rollups
        if rollup.group_by and rollup.group_by != GROUP_BY_STREAM
    }
    tables = NO_TABLES
    if settings.stores.file is not None:
        tables = _load_stores(settings.stores.file, settings.stores, group_keys, read_table)
    elif group_keys:
        column, label = next(iter(group_keys.items()))
        raise SettingsError(
            f"{label} is {quote_text(column)}, but stores.file is not set. Set it to a table "
            "with a row for each store, and that column."
        )
    item_levels = {
        rollup.item_level: _load_item_level(settings, rollup.name, rollup.item_level, read_table)
        for rollup in settings.rollups
        if rollup.item_level
    }
    return tables._replace(item_levels=item_levels)


def _load_stores(
    path: str, settings: StoreSettings, group_keys: dict[str, str], read_table: TableFileReader
) -> RollupTables:
    try:
        Path(path).expanduser().stat()
    except OSError as error:
        raise InputError(f"stores.file {path}: {error.strerror}.") from None
    name, rows, _ = read_table(path, [*settings.columns.values(), *group_keys])
    if rows.rejections:
        rejection = rows.rejections[0]
        raise InputError(f"{name}, line {rejection.source_index}: {rejection.cause}.")
    if not len(rows.source_index):
        raise InputError(f"{name}: stores.file lists no stores.")
    table = InputTable(rows)
    columns: dict[str, str] = {
        field: _find_column(name, table, column, f"stores.columns.{field}")
        for field, column in settings.columns.items()
    }
    groups = {key: _find_column(name, table, key, label) for key, label in group_keys.items()}
    code_column, name_column = _infer_store_columns(name, table, columns, list(groups.values()))
    load_column = partial(_load_column, name, rows, code_column)
    store_columns = {
        key: load_column(column, merge_spellings=True) for key, column in groups.items()
    }
    for column in table.names:
        is_unused = column not in (code_column, name_column, *groups.values())
        if is_unused and 2 <= table.get_column(column).values.n_unique() <= table.line_count / 2:
            store_columns[column] = load_column(column, merge_spellings=True)
    get_names = (
        load_column(name_column, merge_spellings=True) if name_column else NO_TABLES.get_store_names
    )
    return RollupTables(get_names, store_columns)


def _infer_store_columns(
    name: str, table: InputTable, configured: dict[str, str], group_columns: list[str]
) -> tuple[str, str | None]:
    """Return the column of the stores' codes, and that of their names if there is one."""
    roles = {
        column: role
        for column in table.names
        if column not in (*configured.values(), *group_columns)
        and (role := classify_column(column))
    }

    def list_columns(role_name: str) -> list[str]:
        matches = [column for column, role in roles.items() if role.role == role_name]
        return sorted(matches, key=lambda column: roles[column].rank)

    # "store" is the code beside "name" or "store name", and the name beside "code" or "store id".
    store_columns = list_columns("stream")
    ids = [column for column in store_columns if roles[column].rank < _STORE_NAME_RANK]
    others = sorted(set(store_columns) - set(ids), key=lambda column: (len(column), column))
    codes = [*ids, *list_columns("code"), *list_columns("id"), *others, *list_columns("name")]
    if (code_column := configured.get("store", next(iter(codes), None))) is None:
        raise InputError(
            f"{name}: stores.file needs a column with each store's code. Its columns are "
            f"{_list_columns(table)}; name one in stores.columns.store."
        )
    names = [column for column in (*others[::-1], *list_columns("name")) if column != code_column]
    return code_column, configured.get("name", next(iter(names), None))


def _load_item_level(
    settings: Settings, rollup_name: str, item_level: str, read_table: TableFileReader
) -> ColumnLookup:
    label, path = f"The item_level of the rollup {rollup_name}", settings.catalogue.file
    if settings.catalogue.by != "item":
        raise SettingsError(f'{label} needs the items, but catalogue.by is "category".')
    if path is None or (catalogue := load_catalogue(settings.catalogue, read_table)) is None:
        raise SettingsError(
            f"{label} is {quote_text(item_level)}, but catalogue.file is not set. Set it to a "
            "table with a row for each item, and that column."
        )
    name, rows, _ = read_table(path, [*catalogue.columns.values(), item_level])
    table = InputTable(rows)
    is_inferred = item_level in catalogue.texts and not table.has_column(item_level)
    heading = catalogue.columns[item_level] if is_inferred else item_level
    column = _find_column(name, table, heading, label)
    return _load_column(
        name, rows, catalogue.columns["item"], column, default=UNCATEGORISED, is_unique=False
    )


def _find_column(name: str, table: InputTable, heading: str, label: str) -> str:
    matches = (
        column for column in table.names if normalise_name(column) == normalise_name(heading)
    )
    if (column := table.find_column(heading) or next(matches, None)) is None:
        raise SettingsError(
            f"{label} is {quote_text(heading)}, but {name} has {_list_columns(table)}."
        )
    return column


def _load_column(
    name: str,
    rows: RawRows,
    code_column: str,
    column: str,
    *,
    default: str = "",
    merge_spellings: bool = False,
    is_unique: bool = True,
) -> ColumnLookup:
    """Return the lookup of `column` by `code_column`. Codes match as those of a catalogue do.

    With `merge_spellings`, values that differ only in case, spacing or a final period take
    their first spelling.
    With `is_unique`, a code that is listed with two values raises `InputError`.
    """
    catalogue = parse_catalogue(name, rows, {"item": code_column, "value": column}, [])
    values = [text[: limits.MAX_TEXT_LENGTH] or default for text in catalogue.texts["value"]]
    if merge_spellings:
        spellings: dict[str, str] = {}
        values = [
            spellings.setdefault("".join(text.casefold().split()).rstrip("."), text)
            for text in map(normalise_text, values)
        ]
    if is_unique:
        codes = clean_identifiers(InputTable(rows).get_column(code_column))
        for row, code in enumerate(codes.list_row_texts()):
            if code and values[row] != values[catalogue.row_by_code[code]]:
                raise InputError(
                    f"{name}, line {rows.source_index[row]}: {quote_text(code)} is listed before "
                    f"with another {quote_text(column)}."
                )
    return partial(_get_values, catalogue, values)


def _get_values(catalogue: ItemCatalogue, values: list[str], codes: Sequence[str]) -> list[str]:
    return [values[row] for row in catalogue.find_rows(list(codes)).tolist()]


def _list_columns(table: InputTable) -> str:
    return ", ".join(map(quote_text, table.names[:60]))
