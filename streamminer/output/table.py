"""Render findings and alerts as tables, for a terminal or a notebook."""

import textwrap
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from html import escape
from itertools import batched, zip_longest
from typing import Any, NamedTuple

from click import style
from rich.cells import cell_len

from streamminer.output.terminal import ARROWS, COLOURS
from streamminer.output.text import (
    escape_control_characters,
    format_amount,
    format_end_time,
    format_interval,
    format_item_names,
    format_sparkline,
)

TableRow = Mapping[str, Any]
COLUMN_GAP = "  "
MIN_WRAP_WIDTH = 32
"""If less width than this remains for the text column, it is printed on separate lines."""
_ROWS_PER_CHUNK = 128
"""Few enough that a chunk's rows start no garbage collection."""
_HTML_COLOURS = {"rising": "#1a9850", "falling": "#d73027", "onshelf": "#2b8cbe", "flat": "#b35806"}


class TableColumn(NamedTuple):
    title: str
    format_cell: Callable[[TableRow], str]
    style: str = "plain"
    """A "number" is right-aligned, "words" can wrap, and "direction" has its finding's colour."""
    keys: tuple[str, ...] = ()
    """The keys of a finding that `format_cell` reads."""


def build_table_columns(kind: str, measure: str, *, has_stream_column: bool) -> list[TableColumn]:
    """Return the columns for `kind`, which is "trends", "onshelf" or "alerts"."""
    stream = (
        [
            TableColumn(
                "Stream", lambda row: escape_control_characters(row["stream"]), keys=("stream",)
            )
        ]
        if has_stream_column
        else []
    )
    if kind == "alerts":
        return [
            TableColumn("Raised", lambda row: format_end_time(row["raised"])),
            TableColumn(
                "",
                lambda row: (
                    f"{ARROWS[_get_direction(row)]} {format_sparkline(row.get('bins', []))}"
                ),
                "direction",
            ),
            TableColumn("Alert", lambda row: escape_control_characters(row["text"]), "words"),
            TableColumn(
                "Over",
                lambda row: "" if row["resolved"] is None else format_end_time(row["resolved"]),
            ),
        ]
    items = TableColumn("Products", format_item_names, "words")
    utility = TableColumn(
        measure.capitalize(), lambda row: format_amount(row["utility"]), "number", ("utility",)
    )
    baskets = TableColumn("Baskets", lambda row: f"{row['baskets']:,}", "number", ("baskets",))
    interval = TableColumn(
        "When", lambda row: format_interval(row["start"], row["end"]), keys=("start", "end")
    )
    if kind == "trends":
        trend = TableColumn(
            "Trend",
            lambda row: f"{ARROWS[_get_direction(row)]} {format_sparkline(row['bins'])}",
            "direction",
            ("direction", "bins"),
        )
        slope = TableColumn(
            "Slope", lambda row: format_amount(row["slope"], signed=True), "number", ("slope",)
        )
        return [*stream, items, trend, slope, utility, baskets, interval]
    share = TableColumn("Share", lambda row: f"{row['share']:.2%}", "number", ("share",))
    periods = TableColumn("Periods", lambda row: f"{row['periods']:,}", "number", ("periods",))
    return [*stream, items, share, utility, baskets, periods, interval]


def measure_columns(
    columns: Sequence[TableColumn], rows: Sequence[TableRow]
) -> dict[TableColumn, int]:
    """Return the terminal cells that each of `columns` needs for its title and `rows`."""
    return {
        column: max(map(cell_len, [column.title, *map(column.format_cell, rows)]))
        for column in columns
    }


def render_text_table(
    columns: Sequence[TableColumn],
    rows: Sequence[TableRow],
    *,
    width: int | None = None,
    colour: bool = False,
) -> Iterator[str]:
    """Yield the lines of a table of `rows`.

    The text column wraps to fit `width`. With no `width` it is last, so the others stay aligned.
    """
    widths = measure_columns(columns, rows)
    [text_column] = [column for column in columns if column.style == "words"]
    fixed_columns = [column for column in columns if column is not text_column]
    indent = "" if text_column.title == "Alert" else COLUMN_GAP
    text_width = (width or 0) - sum(widths[column] + len(COLUMN_GAP) for column in fixed_columns)
    is_stacked = width is not None and text_width < min(widths[text_column], MIN_WRAP_WIDTH)
    ordered_columns = (
        fixed_columns if is_stacked else columns if width else [*fixed_columns, text_column]
    )
    widths[text_column] = min(widths[text_column], text_width)

    def format_line(cells: Sequence[str], row_colour: str | None = None) -> str:
        parts = []
        for column, cell in zip(ordered_columns, cells, strict=True):
            (padded,) = pad_cells(column, [cell], widths[column])
            if colour and row_colour and cell and column.style == "direction":
                padded = style(cell, fg=row_colour) + padded.removeprefix(cell)
            parts.append(padded)
        return (COLUMN_GAP * is_stacked + COLUMN_GAP.join(parts)).rstrip()

    heading = format_line([column.title for column in ordered_columns])
    yield style(heading, bold=True) if colour else heading
    if not (width or colour):
        for chunk in batched(rows, _ROWS_PER_CHUNK, strict=False):
            padded_columns = (
                pad_cells(column, map(column.format_cell, chunk), widths[column])
                for column in ordered_columns
            )
            yield from map(str.rstrip, map(COLUMN_GAP.join, zip(*padded_columns, strict=True)))
        return
    for row in rows:
        cells = {column: [column.format_cell(row)] for column in columns}
        if width:
            cells[text_column] = _wrap_text(
                cells[text_column][0], width if is_stacked else widths[text_column], indent
            )
        if is_stacked:
            yield from cells[text_column]
        for line_cells in zip_longest(*(cells[column] for column in ordered_columns), fillvalue=""):
            yield format_line(line_cells, COLOURS[_get_direction(row)])


def render_html_table(
    columns: Sequence[TableColumn], rows: Sequence[TableRow], caption: str
) -> str:
    """Return an HTML table, with all cell text and `caption` escaped."""

    def format_cell(tag: str, column: TableColumn, text: str, row_colour: str = "inherit") -> str:
        css = f"text-align:{'right' if column.style == 'number' else 'left'}"
        css += f";color:{row_colour}" if column.style == "direction" else ""
        css += "" if column.style == "words" else ";white-space:nowrap"
        return f'<{tag} style="{css}">{escape(text)}</{tag}>'

    def format_row(row: TableRow) -> str:
        colour = _HTML_COLOURS[_get_direction(row)]
        cells = (format_cell("td", column, column.format_cell(row), colour) for column in columns)
        return f"<tr>{''.join(cells)}</tr>"

    header = "".join(format_cell("th", column, column.title) for column in columns)
    body = "".join(map(format_row, rows))
    table = f"<table><thead><tr>{header}</tr></thead><tbody>{body}</tbody></table>" if rows else ""
    # The two classes stop MathJax from rendering text between dollar signs as a formula.
    return f'<div class="tex2jax_ignore mathjax_ignore"><p>{escape(caption)}</p>{table}</div>'


def pad_cells(column: TableColumn, cells: Iterable[str], width: int) -> Iterable[str]:
    """Pad each of `cells` to `width` terminal cells."""
    if width <= 0:
        return cells
    justify = str.rjust if column.style == "number" else str.ljust
    return [
        justify(cell, width if cell.isascii() else width + len(cell) - cell_len(cell))
        for cell in cells
    ]


def _get_direction(row: TableRow) -> str:
    return str(row.get("direction") or row.get("kind", "onshelf"))


def _wrap_text(text: str, width: int, indent: str) -> list[str]:
    """Wrap to `width` terminal cells. `textwrap` counts characters, and some are two cells wide."""
    for character_count in range(width, len(indent), -1):
        lines = textwrap.wrap(text, character_count, subsequent_indent=indent)
        if all(cell_len(line) <= width for line in lines):
            return lines
    return [text]
