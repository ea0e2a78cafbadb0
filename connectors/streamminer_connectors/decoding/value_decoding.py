"""Decode the values of flat rows that only a vendor, an envelope or the settings explain."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from streamminer.model.settings import Settings
from streamminer_connectors.decoding.cdc import decode_times
from streamminer_connectors.decoding.encoded_decimals import decode_decimals
from streamminer_connectors.decoding.flattening import (
    NUMERIC_ROLES,
    TIME_ROLES,
    FlatRow,
    get_path_role,
)
from streamminer_connectors.decoding.vendors import apply_vendor_conventions
from streamminer_connectors.inference.presets import Preset
from streamminer_connectors.tables.column_names import get_role


class ValueDecoder(NamedTuple):
    """Decodes the values of the sales with these properties. It adds to `notes`, an ordered set."""

    settings: Settings
    configured_roles: Mapping[str, str]
    notes: dict[str, None]
    lines_path: str | None
    preset: Preset | None
    is_cdc: bool
    is_typed: bool

    def decode_rows(self, basket_row: FlatRow, lines: list[FlatRow]) -> None:
        """Decode a sale's rows in place. Raises `DecodeError`."""
        path, roles = self.lines_path, self.configured_roles
        if self.preset:
            apply_vendor_conventions(self.preset, basket_row, lines)
        elif not self.is_typed:
            scales = self.settings.source.decimal_scale
            for row in lines if path else [basket_row]:
                decode_decimals(row, path, roles, scales, self.is_cdc and not path)
            if path and self.is_cdc:
                configured_values = {name: basket_row[name] for name in roles if name in basket_row}
                decode_decimals(configured_values, None, roles, scales, True)
                basket_row |= configured_values
        if self.is_cdc and (note := decode_times(basket_row, roles, self.is_typed, self.settings)):
            self.notes[note] = None

    def decode_cell(self, name: str, is_line: bool, value: Any) -> Any:
        """Decode one value, of a sale for which `are_cells_independent`. Raises `DecodeError`."""
        row = {name: value}
        self.decode_rows({} if is_line else row, [row] if is_line else [])
        return row.get(name)

    def may_change_values(self, name: str, value_types: set[type]) -> bool:
        """Return whether `decode_cell` may change values of `value_types` in the column `name`."""
        if self.preset:
            return bool in value_types or name in self.preset.message.get("utc", ())
        if self.is_cdc and value_types != {str} and self._get_roles(name) & TIME_ROLES:
            return True
        return not self.is_typed and str in value_types and self._is_numeric(name)

    def are_cells_independent(self, basket_row: FlatRow, lines: list[FlatRow]) -> bool:
        """Return whether, in rows with these columns, no value affects how another is decoded."""
        if self.preset or self.is_typed:
            return True
        if self.is_cdc and set(map(get_role, basket_row)) >= TIME_ROLES:
            return False
        return not isinstance(self.settings.source.decimal_scale, int) or all(
            sum(map(self._is_numeric, row)) <= 1 for row in (basket_row, *lines)
        )

    def _is_numeric(self, name: str) -> bool:
        return not NUMERIC_ROLES.isdisjoint(self._get_roles(name))

    def _get_roles(self, name: str) -> set[str | None]:
        names = name, name.removeprefix(f"{self.lines_path}.")
        path_roles = get_role(name), get_path_role(name, self.lines_path)
        return {*map(self.configured_roles.get, names), *path_roles}
