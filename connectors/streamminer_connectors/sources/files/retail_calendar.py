"""Reading of `calendar.file`."""

import re

import numpy as np

from streamminer.model.batch import TICK
from streamminer.model.errors import InputError
from streamminer.model.promotions import Promotion, RetailCalendar
from streamminer.model.settings import Settings
from streamminer.model.settings.time import DAY
from streamminer.model.stream_names import compute_loose_key
from streamminer_connectors.inference.catalogue import load_catalogue
from streamminer_connectors.sources.files.tabular import read_single_table
from streamminer_connectors.tables import identifiers
from streamminer_connectors.tables.column import EncodedColumn
from streamminer_connectors.tables.column_names import get_role, normalise_name
from streamminer_connectors.tables.parsing.timestamp_columns import parse_timestamp_column
from streamminer_connectors.tables.row_errors import AmbiguousFormatError, quote_text
from streamminer_connectors.tables.table import InputTable

_HEADERS_BY_FIELD = {
    "start": ("start", "startdate", "starts", "from", "validfrom", "begin", "firstday"),
    "end": ("end", "enddate", "ends", "to", "until", "validto", "validuntil", "lastday"),
    "streams": ("streams", "stream", "stores", "store", "storeid"),
    "name": ("name", "promotion", "promotionname", "offer", "campaign"),
    "item": ("item", "items"),
    "category": ("category",),
}
_FIELD_BY_ROLE = {
    "item": "item",
    "code": "item",
    "product": "item",
    "category": "category",
    "stream": "streams",
}
_STREAM_SEPARATOR = re.compile(r"[,;|]")


def read_retail_calendar(settings: Settings, path: str) -> RetailCalendar:
    """Return the calendar with the promotions in `path`. Raise `InputError` for an invalid row."""
    name, rows, _ = read_single_table(path, ["start", "end"])
    if rows.rejections:
        rejection = rows.rejections[0]
        raise InputError(f"{name}, line {rejection.source_index}: {rejection.cause}.")
    table = InputTable(rows)
    headers = _match_headers(name, table.names)
    columns = {field: table.get_column(header) for field, header in headers.items()}
    if "item" in columns:
        columns["item"] = _clean_item_codes(name, table, columns["item"])
    empty_texts = [""] * table.line_count
    texts = [
        columns[field].list_row_texts() if field in columns else empty_texts
        for field in ("item", "category", "name", "streams", "start", "end")
    ]
    days = _parse_days(name, columns["start"], columns["end"])
    promotions = []
    for line, first_day, last_day, *fields in zip(
        rows.source_index.tolist(), *days, *texts, strict=True
    ):
        if any(fields):
            try:
                promotions.append(_create_promotion(first_day, last_day, *fields))
            except ValueError as error:
                raise InputError(f"{name}, line {line}: {error}.") from None
    has_categories = any(promotion.is_category for promotion in promotions)
    categories = _load_categories(name, settings) if has_categories else {}
    return RetailCalendar(promotions, categories, settings.calendar.country)


def _match_headers(file_name: str, names: list[str]) -> dict[str, str]:
    """Return the column of each field, by its own headers or else as in a file of sales."""
    field_by_header = {
        header: field for field, headers in _HEADERS_BY_FIELD.items() for header in headers
    }
    headers: dict[str, str] = {}
    for name in sorted(names, key=lambda name: normalise_name(name) not in field_by_header):
        field = field_by_header.get(normalise_name(name))
        if field := field or _FIELD_BY_ROLE.get(get_role(name) or ""):
            headers.setdefault(field, name)
    if not ({"start", "end"} <= headers.keys() and {"item", "category"} & headers.keys()):
        raise InputError(
            f"{file_name}: a calendar needs the columns start, end, and item or category. "
            f"It has {', '.join(map(quote_text, names[:60]))}."
        )
    return headers


def _clean_item_codes(file_name: str, table: InputTable, column: EncodedColumn) -> EncodedColumn:
    column = identifiers.clean_identifiers(column)
    if (is_lossy := column.find_rows(identifiers.find_precision_loss(column))) is not None:
        row = int(is_lossy.argmax())
        raise InputError(
            f"{file_name}, line {table.rows.source_index[row]}: "
            f"{quote_text(column.get_text(row))} is {identifiers.PRECISION_LOSS_MESSAGE}."
        )
    return column


def _parse_days(file_name: str, start: EncodedColumn, end: EncodedColumn) -> list[list[int | None]]:
    """Return the days of both columns, which share one order of day and month."""
    both = EncodedColumn(
        start.label,
        start.values.clone().append(end.values),
        np.concatenate([start.codes, end.codes + len(start.values)]),
    )
    try:
        times = parse_timestamp_column(both, None, None, is_live=False)
    except AmbiguousFormatError:
        raise InputError(
            f"{file_name}: its dates do not show whether the day or the month is first. "
            "Write them as YYYY-MM-DD."
        ) from None
    days = np.where(times.is_valid & (times.zone != TICK), times.time // DAY, np.array(None))
    return [half.tolist() for half in np.split(days[both.codes], 2)]


def _create_promotion(first_day: int | None, last_day: int | None, *texts: str) -> Promotion:
    item, category, name, streams, start_text, end_text = texts
    if not (item or category):
        raise ValueError("it names no item and no category")
    if first_day is None or last_day is None:
        field, text = ("start", start_text) if first_day is None else ("end", end_text)
        raise ValueError(f"its {field} is {quote_text(text)}, which is not a date")
    if last_day < first_day:
        raise ValueError(f"its end, {end_text}, is before its start, {start_text}")
    # The whole cell is also a key, since a stream's name can contain a separator.
    stream_names = filter(str.strip, [streams, *_STREAM_SEPARATOR.split(streams)])
    stream_keys = frozenset(compute_loose_key(stream.strip()) for stream in stream_names)
    return Promotion(item or category, not item, first_day, last_day, name, stream_keys)


def _load_categories(file_name: str, settings: Settings) -> dict[str, str]:
    """Return `RetailCalendar`'s `category_by_item`, from the catalogue."""
    if settings.catalogue.by == "category":
        return {}
    catalogue = load_catalogue(settings.catalogue, read_single_table)
    if catalogue is None or "category" not in catalogue.texts:
        raise InputError(
            f"{file_name}: it lists a promotion of a category, so catalogue.file must be a table "
            "with each item's category."
        )
    categories = catalogue.texts["category"]
    return {
        compute_loose_key(code): compute_loose_key(categories[row])
        for code, row in catalogue.row_by_code.items()
        if not code.startswith("\0") and categories[row]
    }
