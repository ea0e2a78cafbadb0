"""CSV output with protection against spreadsheet formula injection."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache
from itertools import chain, zip_longest
from typing import Any

ITEM_SEPARATOR = " + "

# With another delimiter setting, a spreadsheet starts a new cell at a semicolon, tab or line end.
_FORMULA_START = re.compile(r"(^|[;\t\r\n])(?=[ \"]*[-=+@＝＋－＠])")
# Read as a number, such a code loses its leading zeros or its digits after the fifteenth.
_LOSSY_CODE = re.compile(r"0[0-9]+|[0-9]{16,}")


def escape_formula(text: str) -> str:
    """Insert an apostrophe at each position in `text` where a formula could start.

    A code that a spreadsheet would change by reading it as a number gets one too.

    >>> escape_formula("=1+1"), escape_formula("salt + vinegar")
    ("'=1+1", 'salt + vinegar')
    >>> escape_formula("0042"), escape_formula("4200")
    ("'0042", '4200')
    """
    if _LOSSY_CODE.fullmatch(text):
        return "'" + text
    return _FORMULA_START.sub(r"\1'", text)


def format_csv(rows: Iterable[Mapping[str, Any]], excluded_column: str = "") -> str:
    """Format event data as CSV, with a column for each bin and each evidence field."""
    rows, buffer = list(rows), io.StringIO()
    columns = dict(_flatten_columns(rows, excluded_column, cache(escape_formula)))
    writer = csv.writer(buffer, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    if rows:
        writer.writerow(columns)
        writer.writerows(zip(*columns.values(), strict=True))
    return buffer.getvalue()


def _flatten_columns(
    rows: Sequence[Mapping[str, Any]], excluded_column: str, escape: Callable[[str], str]
) -> Iterator[tuple[str, Sequence[Any]]]:
    for name in dict.fromkeys(chain.from_iterable(rows)):
        values = [row.get(name, "") for row in rows]
        value_types = set(map(type, values))
        if name == excluded_column:
            continue
        if name == "bins":
            bins = zip_longest(*values, fillvalue="")
            yield from ((f"bin_{number}", cells) for number, cells in enumerate(bins, 1))
        elif name == "companions":
            companion_names = (
                [ITEM_SEPARATOR.join(map(escape, companion["names"])) for companion in value]
                for value in values
            )
            yield name, [*map(", ".join, companion_names)]
        elif dict in value_types:
            nested_columns = _flatten_columns([value or {} for value in values], "", escape)
            yield from ((f"{name}_{nested_name}", cells) for nested_name, cells in nested_columns)
        elif list in value_types:
            yield name, [ITEM_SEPARATOR.join(map(escape, map(str, value))) for value in values]
        elif str in value_types:
            yield name, [escape(value) if isinstance(value, str) else value for value in values]
        else:
            yield name, values
