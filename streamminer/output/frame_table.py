"""Continue a text table of findings from a frame, formatting each distinct value only once."""

from collections.abc import Iterator, Mapping

import polars as pl

from streamminer.output.table import COLUMN_GAP, TableColumn, pad_cells
from streamminer.output.text import NAME_SEPARATOR, escape_control_characters

_ROWS_PER_CHUNK = 250_000


def encode_table_lines(frame: pl.DataFrame, widths: Mapping[TableColumn, int]) -> Iterator[bytes]:
    """Yield the lines that `render_text_table` gives with no `width`, for columns of `widths`."""
    for chunk in frame.iter_slices(_ROWS_PER_CHUNK):
        cells = [
            _format_column(chunk, column, width)
            for column, width in widths.items()
            if column.style != "words"
        ]
        line = pl.concat_str([*cells, _join_names(chunk["names"])], separator=COLUMN_GAP)
        yield f"{pl.select(line.str.strip_chars_end().str.join('\n')).item()}\n".encode()


def _format_column(frame: pl.DataFrame, column: TableColumn, width: int) -> pl.Series:
    values = frame.select(column.keys)
    distinct = values.unique()
    cells = pad_cells(column, map(column.format_cell, distinct.iter_rows(named=True)), width)
    distinct = distinct.with_columns(cell=pl.Series([*cells]))
    return values.join(distinct, column.keys, "left", maintain_order="left")["cell"]


def _join_names(names: pl.Series) -> pl.Series:
    joined = names.list.join(NAME_SEPARATOR)
    indices = joined.str.contains(r"[\p{C}\p{Zl}\p{Zp}]").arg_true()
    escaped = [*map(escape_control_characters, joined.gather(indices))]
    return joined.scatter(indices, escaped) if escaped else joined
