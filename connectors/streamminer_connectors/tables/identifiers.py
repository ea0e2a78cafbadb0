"""Ids and item codes: removal of spreadsheet quoting, and detection of lost digits."""

from decimal import Decimal

import numpy as np
import polars as pl

from streamminer.model.arrays import Bools, Hashes
from streamminer.model.hashing import hash_spans
from streamminer_connectors.tables.column import EncodedColumn

_SCIENTIFIC_NOTATION = r"^[1-9](?:[.,][0-9]+)?[eE]\+[0-9]{2}$"
PRECISION_LOSS_MESSAGE = (
    "a number that a spreadsheet has rounded, so different ids look the same. "
    "Export it again, and do not save it from a spreadsheet"
)


def clean_identifiers(column: EncodedColumn) -> EncodedColumn:
    """Strip the spreadsheet quoting of ="007" and '007, and normalise integers.

    12.0 becomes 12, and 4.710199010372E+12 is expanded if no digit has been lost.
    """
    values = column.values
    if not values.str.contains(r"['=+.]").any():
        return column
    values = values.str.replace(r"""^(?:="(.*)"|'([0-9]+)|([1-9][0-9]*)\.0)$""", "${1}${2}${3}")
    scientific_texts = values.filter(values.str.contains(_SCIENTIFIC_NOTATION)).unique().to_list()
    numbers = {text: Decimal(text.replace(",", ".")) for text in scientific_texts}
    if any(number.as_tuple().exponent == 0 for number in numbers.values()):
        integer_texts = {
            text: f"{number:f}" for text, number in numbers.items() if 10**6 < number < 10**15
        }
        values = values.replace(integer_texts)
    return column.with_values(values)


def find_precision_loss(column: EncodedColumn, is_live: bool = False) -> Bools:
    """Return, for each value, whether it has lost digits.

    That is a value such as 5E+17 or, unless `is_live`, a long id in a column in which every digit
    after the fifteenth is zero.
    """
    values = column.values
    is_lossy: Bools = values.str.contains(_SCIENTIFIC_NOTATION).to_numpy()
    if not is_live and (values.str.len_bytes() > 15).any():
        is_long = values.str.contains(r"^[1-9][0-9]{15,}$")
        suffixes = values.filter(is_long).unique().str.slice(15)
        if (
            suffixes.str.contains("^0+$").all() and suffixes.str.len_bytes().sum() >= 5
        ):  # Not chance.
            is_lossy = is_lossy | is_long.to_numpy()
    return is_lossy


def hash_identifiers(column: EncodedColumn) -> Hashes:
    """Return `hash_texts` of each row's text."""
    data = column.values.str.join("").cast(pl.Binary).item()
    lengths = column.values.str.len_bytes().to_numpy().astype(np.int64)
    return column.expand_to_rows(hash_spans(np.frombuffer(data, np.uint8), lengths))
