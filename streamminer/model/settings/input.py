"""The `[fields]` and `[catalogue]` sections."""

from typing import Literal

from streamminer.model.settings.section import SettingsSection

_ColumnSetting = str | list[str] | bool | None


class FieldSettings(SettingsSection, frozen=True):
    """The field mapping: column names, or dotted paths in a message.

    An unset field is inferred, and false disables it. A list concatenates strings and sums amounts,
    where "-name" subtracts. "a | b" is the first of the two that is not empty.
    """

    basket: _ColumnSetting = None
    """The id of the receipt or order."""
    time: str | list[str] | None = None
    """The time of the sale: one column, or a date and a time of day."""
    stream: _ColumnSetting = None
    """The store. Each stream is mined separately."""
    item: str | list[str] | None = None
    """The item's code, or its name where it has no code."""
    name: _ColumnSetting = None
    """The item's name, for display."""
    category: _ColumnSetting = None
    """The item's category, for `catalogue.by` and `catalogue.exclude`."""
    quantity: str | bool | None = None
    """The number of units sold; 1 if absent."""
    price: _ColumnSetting = None
    """The price of one unit."""
    amount: _ColumnSetting = None
    """The sale amount of the line."""
    cost: _ColumnSetting = None
    """The cost of one unit."""
    cost_amount: _ColumnSetting = None
    """The total cost of the line."""
    profit: _ColumnSetting = None
    """The profit of the line, for an input that has no cost."""
    discount: _ColumnSetting = None
    """An amount to subtract from the line."""
    discount_percent: str | bool | None = None
    """A discount to subtract from the line, where 10 is 10%."""
    discount_fraction: str | bool | None = None
    """A discount to subtract from the line, where 0.1 is 10%."""
    order_discount: _ColumnSetting = None
    """An amount to subtract from the basket, allocated to its lines in proportion to amount."""
    tax: _ColumnSetting = None
    """A tax that the line's amount includes, to be subtracted."""
    tax_percent: str | bool | None = None
    """The rate of a tax that the line's amount includes, to be subtracted."""
    currency: str | bool | None = None
    """The currency's code. One stream may have only one."""
    minor_units: bool | int | None = None
    """Amounts are in minor units such as cents: true, or the number of decimals."""
    measure: Literal["money", "units"] | None = None
    """The utility of a line. With "units" it is the quantity, and no price is needed."""
    void: dict[str, list[str]] | bool | None = None
    """Rows to exclude: for each column, the values that mark them. * and ? are wildcards."""
    refund: dict[str, list[str]] | bool | None = None
    """Rows that are refunds even if their values are positive, marked as in `void`."""
    lines: str | bool | None = None
    """The path of a message's list of lines."""
    line: _ColumnSetting = None
    """The id of a line. A later row replaces an earlier row with the same id."""
    unique_id: bool | None = None
    """Basket ids are never reused, so a correction may move or delete a basket."""
    time_format: str | None = None
    """A strftime format, or epoch_s, epoch_ms, epoch_us, epoch_ns, epoch_days, excel or tick."""
    decimal: Literal[".", ","] | None = None
    """The decimal separator."""
    encoding: str | None = None
    """A text file's encoding, such as cp1250."""
    sheet: str | None = None
    """The sheet of a workbook that has the sales."""
    preset: str | bool | None = None
    """The point-of-sale system that wrote the export or the message."""

    def __post_init__(self) -> None:
        for key in self.__struct_fields__:
            value = getattr(self, key)
            if value is True and key not in ("unique_id", "minor_units"):
                raise ValueError(f"fields.{key} is true; give a name, or false to disable it")
            if value in ("", []):
                raise ValueError(f"fields.{key} is empty; give a name, or false to disable it")
        if not 0 <= (self.minor_units or 0) <= 9:
            raise ValueError(f"fields.minor_units is {self.minor_units}; write true, or 0 to 9")
        try:
            "".encode(self.encoding or "utf-8")
        except LookupError:
            raise ValueError(
                f"fields.encoding is {self.encoding!r}; write one such as utf-8 or cp1252"
            ) from None


class CatalogueSettings(SettingsSection, frozen=True):
    """Item attributes that the sales do not contain."""

    file: str | None = None
    """A table with a row for each item, and any of its name, category and unit cost."""
    columns: dict[Literal["item", "name", "category", "cost", "price", "profit"], str] = {}
    """The file's column names, if they are not inferred."""
    by: Literal["item", "category"] = "item"
    """Whether to mine items or their categories."""
    exclude: list[str] = []
    """Codes, names or categories to exclude, case-insensitive. * and ? are wildcards."""
