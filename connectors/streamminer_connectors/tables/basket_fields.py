"""The basket-level fields of each entry: basket id, time, stream and time zone."""

import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import Any, overload
lazy from zoneinfo import available_timezones

import numpy as np

from streamminer.model.arrays import Bools, Codes, Hashes
from streamminer.model.batch import DEFAULT_STREAM, TICK
from streamminer.model.hashing import combine_hashes, factorize_hashes, hash_texts
from streamminer.model.settings.time import DAY
from streamminer.model.stream_names import normalise_text
from streamminer_connectors.tables import identifiers
from streamminer_connectors.tables.column import EncodedColumn, encode_pairs
from streamminer_connectors.tables.item_fields import parse_identifier
from streamminer_connectors.tables.parsing.timestamp_columns import (
    TimestampColumn,
    join_time_columns,
    parse_timestamp_column,
)
from streamminer_connectors.tables.row_errors import RowErrors
from streamminer_connectors.tables.table import InputTable, list_parts


@dataclass(frozen=True)
class BasketFields:
    """Columns with one row per entry. `stream` is empty where the input names none."""

    basket: EncodedColumn
    id: Hashes
    stream: EncodedColumn
    times: TimestampColumn
    line_id: Hashes | None

    def compute_keys(
        self, unique_id: bool, day_offset_us: int, rows: slice = slice(None)
    ) -> Hashes:
        """Return keys that are equal for the rows of one basket in a file."""
        keys = combine_hashes(
            self.id[rows], self.stream.take(rows).expand_to_rows(hash_texts(self.stream.texts))
        )
        if unique_id:
            return keys
        time = self.times.time
        days = np.where(self.times.zone == TICK, time, (time - day_offset_us) // DAY)
        return combine_hashes(
            keys, self.times.column.take(rows).expand_to_rows(days).view(np.uint64)
        )


class LazyTexts(Sequence[str]):
    """The row texts of `column`, each converted to `str` on access."""

    def __init__(self, column: EncodedColumn) -> None:
        self._column = column

    def __len__(self) -> int:
        return len(self._column.codes)

    @overload
    def __getitem__(self, index: int) -> str: ...
    @overload
    def __getitem__(self, index: slice) -> list[str]: ...
    def __getitem__(self, index: int | slice) -> str | list[str]:
        if isinstance(index, slice):
            return self._column.values.gather(self._column.codes[index]).to_list()
        return self._column.get_text(index)


def parse_basket_fields(
    table: InputTable,
    mapping: Mapping[str, Any],
    errors: RowErrors,
    date_order: str | None,
    is_live: bool,
) -> BasketFields:
    """Parse the basket-level columns of `mapping`, and add invalid entries to `errors`."""
    is_removed = table.rows.is_removed
    time_column = join_time_columns(
        [table.coalesce_columns(part, per_line=False) for part in list_parts(mapping["time"])]
    )
    date_order = date_order or mapping.get("usual_order")
    times = parse_timestamp_column(time_column, mapping.get("time_format"), date_order, is_live)
    times.report_errors(errors, is_removed)
    basket = parse_identifier(table, mapping.get("basket"), False, errors, "/")
    stream = parse_identifier(table, mapping.get("stream"), False, errors, "/").deduplicate_values()
    stream = stream.map_values(normalise_text).deduplicate_values()
    basket_hashes = identifiers.hash_identifiers(basket)
    line_id = table.rows.line_id
    if line_id is None and not table.is_nested and list_parts(mapping.get("line")):
        line_hashes = identifiers.hash_identifiers(
            parse_identifier(table, mapping["line"], False, errors, "/")
        )
        line_id = np.where(
            line_hashes == 0, line_hashes, combine_hashes(basket_hashes, line_hashes)
        )
    last_id_part = list_parts(mapping.get("basket"))[-1:]
    has_no_id = (
        table.coalesce_columns(last_id_part[0], per_line=False).find_empty_rows()
        if last_id_part
        else basket.find_empty_rows()
    )
    if has_no_id is not None:
        if table.is_nested:
            has_no_id &= False if is_removed is None else is_removed
        elif is_removed is not None and line_id is not None:
            has_no_id &= ~(is_removed & (line_id != 0))
        label = last_id_part[0] if last_id_part else "id"
        predicate = "is empty, so the basket is unknown"
        errors.add_column_error(has_no_id, "missing_basket", label, predicate)
    return BasketFields(basket, basket_hashes, stream, times, line_id)


def find_superseded_rows(keys: Hashes, line_id: Hashes, is_valid: Bools) -> Bools:
    """Return a mask of the valid rows whose basket and line id recur in a later row."""
    rows = np.flatnonzero(is_valid & (line_id != 0))[::-1]
    is_superseded = np.zeros(len(keys), np.bool_)
    is_superseded[rows] = True
    is_superseded[rows[factorize_hashes(combine_hashes(keys[rows], line_id[rows]))[1]]] = False
    return is_superseded


def encode_streams(
    stream: EncodedColumn, currency: EncodedColumn, is_live: bool
) -> tuple[list[str], list[str], Codes]:
    """Return `Batch.streams`, `currencies` and `stream`.

    In a file with one currency, rows with an empty currency are in that currency.
    """
    stream = (
        stream.map_values(lambda text: text or DEFAULT_STREAM)
        .deduplicate_values()
        .drop_unused_values()
    )
    stated_currencies = [
        code for code in currency.drop_unused_values().deduplicate_values().texts if code or is_live
    ]
    if len(stated_currencies) <= 1:
        return stream.texts, (stated_currencies or [""]) * len(stream.texts), stream.codes
    currency = currency.deduplicate_values()
    stream_codes, currency_codes, codes = encode_pairs(stream, currency)
    return (
        stream.values.gather(stream_codes).to_list(),
        currency.values.gather(currency_codes).to_list(),
        codes,
    )


@cache
def _load_zone_aliases() -> dict[str, str]:
    return tomllib.loads(files(__package__).joinpath("zones.toml").read_text("utf-8"))


def find_stream_zones(stream: EncodedColumn, zone: EncodedColumn) -> dict[str, str]:
    """Return the IANA zone of each stream whose rows name exactly one valid zone."""
    stream_codes, zone_codes, _ = encode_pairs(stream.drop_unused_values(), zone)
    zones_by_stream: dict[str, set[str]] = {}
    for name, text in zip(
        stream.drop_unused_values().values.gather(stream_codes),
        zone.values.gather(zone_codes),
        strict=True,
    ):
        if text:
            zones_by_stream.setdefault(name or DEFAULT_STREAM, set()).add(
                _load_zone_aliases().get(text, text)
            )
    get_available_zones = cache(available_timezones)
    return {
        name: zone_name
        for name, (zone_name, *other_zones) in zones_by_stream.items()
        if not other_zones
        and (zone_name in _load_zone_aliases().values() or zone_name in get_available_zones())
    }
