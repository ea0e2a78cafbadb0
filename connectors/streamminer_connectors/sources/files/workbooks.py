"""Excel and OpenDocument workbooks."""

from collections.abc import Collection
from typing import NamedTuple

import fastexcel
import numpy as np
import polars as pl

from streamminer.model.errors import InputError
from streamminer_connectors.sources.files.header import (
    HEADER_SEARCH_ROWS,
    create_column_names,
    find_header,
)
from streamminer_connectors.tables.row_errors import quote_text
from streamminer_connectors.tables.table import RawRows


class _Worksheet(NamedTuple):
    name: str
    cells: pl.DataFrame
    header_index: int
    score: int

    def get_column_names(self) -> list[str]:
        return create_column_names(self.cells.row(self.header_index))

    def get_rows(self) -> RawRows:
        body = self.cells[self.header_index + 1 :]
        body.columns = self.get_column_names()
        return RawRows(
            body,
            np.arange(self.header_index + 2, self.cells.height + 1),
            prefers_decimal_point=True,
        )


def read_workbook(
    name: str, data: bytes, sheet: str | None, expected_names: Collection[str]
) -> list[tuple[str, RawRows]]:
    """Return the name and rows of the best-scoring sheet, and of each with the same header."""
    try:
        book = fastexcel.read_excel(data)
        if sheet is not None and sheet not in book.sheet_names:
            sheet_names = ", ".join(map(quote_text, book.sheet_names))
            raise InputError(
                f"{name}: fields.sheet is {quote_text(sheet)}, but its sheets are {sheet_names}."
            )
        sheets = []
        for sheet_name in book.sheet_names if sheet is None else [sheet]:
            loaded = book.load_sheet(sheet_name, header_row=None, skip_rows=0, dtypes="string")
            cells = pl.DataFrame(loaded).fill_null("") if loaded.height else None
            if cells is not None and (sheet or loaded.visible == "visible"):
                sheets.append(
                    _Worksheet(
                        sheet_name,
                        cells,
                        *find_header(cells[:HEADER_SEARCH_ROWS].rows(), expected_names),
                    )
                )
    except fastexcel.FastExcelError as error:
        cause = str(error).splitlines()[0]
        raise InputError(f"{name}: it cannot be opened as a workbook ({cause}).") from None
    if not sheets:
        raise InputError(f"{name}: the workbook is empty.")
    best = max(sheets, key=lambda candidate: candidate.score)
    matching = [
        candidate
        for candidate in sheets
        if candidate.get_column_names() == best.get_column_names()
        and candidate.cells.height > candidate.header_index + 1
    ]
    return [
        (f"{name} [{candidate.name}]" if len(sheets) > 1 else name, candidate.get_rows())
        for candidate in matching or [best]
    ]
