"""Flatten nested values to columns named by dotted path. Only paths with a role are kept."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import date, time
from decimal import Decimal
from functools import lru_cache
from typing import Any

import polars as pl

from streamminer_connectors.tables.column import LIST_SEPARATOR
from streamminer_connectors.tables.column_names import get_role, has_word, normalise_name
from streamminer_connectors.tables.table import list_field_columns

type FlatRow = dict[str, Any]

NUMERIC_ROLES = frozenset(
    {"quantity", "price", "amount", "price_or_amount", "cost", "cost_amount", "cost_or_amount"}
    | {"discount", "tax", "profit", "discount_percent", "tax_percent", "discount_fraction"}
    | {"order_amount", "order_discount", "order_tax"}
)
"""The roles whose values are numbers."""
AMOUNT_ROLES = frozenset({"price", "amount", "price_or_amount"})
"""The roles that give a line's price or amount."""
EVENT_ID_COLUMN = "$event.id"
TIME_ROLES = frozenset({"time", "clock"})
"""A column called "time" has the second role, but may hold the date too."""
_MAX_DEPTH = 4
_MAX_CACHED_KEYS = 2000
_UNRELATED_AMOUNT_KEY = re.compile(
    r"pay|tender|ship|deliver|fee|charge|refund|modifier|tip|compare|original|previous|history|msrp"
    r"|tax|vat|discount|cost|weight|loyalty|points|deposit"
)
"""Keys of objects whose prices and amounts are not the line's own."""


def get_mapped_paths(fields: Mapping[str, Any]) -> dict[str, str]:
    """Return the role of each path in the mapping `fields`."""
    return {
        path.strip().removeprefix("-"): role
        for role, value in fields.items()
        for part in list_field_columns(role, value)
        for path in part.split(" | ")
    }


def get_path_role(path: str, lines_path: str | None) -> str | None:
    """Return the role of `path`, which may be within the list at `lines_path`."""
    return get_role(path.removeprefix(f"{lines_path}.")) or get_role(path)


def is_id_name(path: str) -> bool:
    return path == EVENT_ID_COLUMN or (len(path) < 200 and has_word(path.rpartition(".")[2], "id"))


def get_money_value(money: dict[str, Any]) -> Any:
    """Return the number in an object such as {"amount": 250, "divisor": 100}, or None."""
    number, divisor = money.get("amount", money.get("value")), money.get("divisor")
    if divisor is None or number is None:
        return number
    is_valid = type(number) is int and type(divisor) is int and divisor > 0
    return Decimal(number) / divisor if is_valid else f"{number}/{divisor}"


class Flattener:
    """Flattens the objects at the path `prefix` of each message.

    With `keep_ids`, keys that are named like an id are kept although they have no role.
    """

    def __init__(
        self, lines_path: str | None, prefix: str, depth: int = _MAX_DEPTH, keep_ids: bool = False
    ) -> None:
        self._keep_ids = keep_ids
        self._lines_path = lines_path
        self._prefix = prefix
        self._depth = depth
        self._path_by_key: dict[str, str] = {}
        self._children: dict[str, Flattener] = {}

    def flatten_into(self, row: FlatRow, value: dict[str, Any]) -> FlatRow:
        paths = self._path_by_key
        for key, child in value.items():
            path = paths.get(key)
            if path is None:
                path = self._resolve_path(key)
            child_type = type(child)
            if child_type is dict:
                self._flatten_object(row, key, path, child)
            elif path and child is not None:
                if child_type is not list:
                    row[path] = child
                elif get_path_role(path, self._lines_path) in NUMERIC_ROLES:
                    self._flatten_list(row, path, child)
        return row

    def flatten_line(self, line: dict[str, Any]) -> FlatRow:
        """Flatten `line`. If no path names its money, search its nested objects for it."""
        row = self.flatten_into({}, line)
        if dict not in map(type, line.values()):
            return row
        if (
            not row
            and len(nested_objects := [entry for entry in line.values() if type(entry) is dict])
            == 1
        ):
            return self.flatten_line(
                nested_objects[0]
            )  # A wrapper, such as GraphQL's {"node": ...}.
        amount_paths = [
            path for path in row if get_path_role(path, self._lines_path) in AMOUNT_ROLES
        ]
        if any(type(row[path]) is not dict or "scale" in row[path] for path in amount_paths):
            return row
        nested_numbers: FlatRow = {}
        for key, value in _find_nested_numbers(line, "", _MAX_DEPTH):
            nested_numbers.setdefault(key, value)
        if not AMOUNT_ROLES.isdisjoint(map(get_role, nested_numbers)):
            row = self.flatten_into({}, nested_numbers) | {
                entry: row[entry] for entry in row if entry not in amount_paths
            }
        return row

    def _resolve_path(self, key: str) -> str:
        if len(self._path_by_key) >= _MAX_CACHED_KEYS:
            self._path_by_key.clear()
            self._children.clear()
        path = self._prefix + key
        is_kept = get_path_role(path, self._lines_path) or (self._keep_ids and is_id_name(key))
        path = path if is_kept and not key.startswith("$") else ""
        if len(key) < 200:
            self._path_by_key[key] = path
        return path

    def _flatten_object(self, row: FlatRow, key: str, path: str, value: dict[str, Any]) -> None:
        """Flatten a nested object, which may be a number such as {"amount": 2.5}."""
        role = get_path_role(path, self._lines_path) if path else None
        if role in NUMERIC_ROLES:
            number = value if "scale" in value else get_money_value(value)
            if number is not None:
                row[path] = number
                currency = value.get("currency") or value.get("currency_code")
                if currency := currency or value.get("currencyCode"):
                    row.setdefault(self._prefix + "currency", currency)
                return
        column_count = len(row)
        if self._depth and len(key) < 200:
            if key not in self._children:
                # The ids of a customer or a device do not identify the sale.
                keep_ids = self._keep_ids and get_role(f"{key}.quantity") == "quantity"
                prefix = f"{self._prefix}{key}."
                self._children[key] = Flattener(self._lines_path, prefix, self._depth - 1, keep_ids)
            self._children[key].flatten_into(row, value)
        if role in NUMERIC_ROLES and value and len(row) == column_count:
            row[path] = value

    def _flatten_list(self, row: FlatRow, path: str, elements: list[Any]) -> None:
        """Keep a list of discounts or taxes for summing. Any other list is an invalid number."""
        if get_path_role(path, self._lines_path) not in ("discount", "tax"):
            row[path] = str(elements)
        elif elements:
            row[path] = [
                element.get("amount", element) if type(element) is dict else element
                for element in elements
            ]


def _find_nested_numbers(value: dict[str, Any], name: str, depth: int) -> Iterator[tuple[str, Any]]:
    """Yield the numbers below `value`, each under the innermost key that has a numeric role.

    `name` is the innermost such key above `value`, or "".
    """
    for key, child in value.items():
        child_name = _get_number_name(key, name) if len(key) < 200 else ""
        if type(child) is not dict:
            if child_name and type(child) is not list and depth < _MAX_DEPTH:
                yield child_name, child
        elif (child_name or name) and type(get_money_value(child)) not in (dict, type(None)):
            yield child_name or name, child
        elif depth and not _UNRELATED_AMOUNT_KEY.search(normalise_name(key)):
            yield from _find_nested_numbers(child, child_name or name, depth - 1)


@lru_cache(maxsize=1024)
def _get_number_name(key: str, outer_name: str) -> str:
    """Return a name with a numeric role for `key` within `outer_name`, or ""."""
    if outer_name and key in ("amount", "value"):
        return outer_name
    key = re.sub(r"(_set|Set)$", "", key)
    if get_role(key) is None and outer_name:
        key = f"{outer_name}_{key}"
    return key if get_role(key) in NUMERIC_ROLES else ""


def build_frame_from_rows(
    rows: Sequence[FlatRow], paths: Iterable[str], lines_path: str | None, uses_decimal_comma: bool
) -> pl.DataFrame:
    """Return a frame with the values of `rows` at `paths`."""
    columns = {path: [row.get(path) for row in rows] for path in paths}
    return build_frame(columns, len(rows), lines_path, uses_decimal_comma)


def build_frame(
    values_by_path: Mapping[str, list[Any] | pl.Series],
    height: int,
    lines_path: str | None,
    uses_decimal_comma: bool = False,
) -> pl.DataFrame:
    """Return a frame of text columns, so that no value's type depends on other messages.

    With `uses_decimal_comma`, JSON numbers are formatted with a comma, to match the strings.
    """
    format_cell = _format_with_decimal_comma if uses_decimal_comma else format_value
    columns = []
    for path, values in values_by_path.items():
        if isinstance(values, pl.Series):
            columns.append(values.alias(path))
            continue
        value_types = set(map(type, values))
        if value_types <= {int, Decimal} and not uses_decimal_comma:
            values = list(map(str, values))
        elif not value_types <= {str, type(None)}:
            values = list(map(format_cell, values))
        column = pl.Series(path, values, pl.String)
        if get_path_role(path, lines_path) in NUMERIC_ROLES and (
            "NaN" in values or "nan" in values
        ):
            # The table reader treats NaN as an empty cell, but in a message it is an error.
            column = column.replace(["NaN", "nan"], "(NaN)")
        columns.append(column)
    return pl.DataFrame(columns) if columns else pl.DataFrame(height=height)


def format_value(value: Any) -> str | None:
    if value is None or type(value) is str:
        return value
    if type(value) is bool:
        return "true" if value else "false"
    if isinstance(value, date | time):
        return value.isoformat().replace("+00:00", "Z")
    if type(value) is list:
        return LIST_SEPARATOR.join(format_value(element) or "" for element in value)
    if type(value) is bytes:
        return f"0x{value.hex()}"
    return str(value)


def _format_with_decimal_comma(value: Any) -> str | None:
    if type(value) is list:
        return LIST_SEPARATOR.join(_format_with_decimal_comma(element) or "" for element in value)
    return (
        str(value).replace(".", ",") if isinstance(value, Decimal | float) else format_value(value)
    )
