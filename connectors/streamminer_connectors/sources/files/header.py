"""Detection of a sheet's header row."""

import re
from collections.abc import Collection, Sequence
from functools import cache

from streamminer_connectors.inference.presets import load_presets
from streamminer_connectors.tables.column_names import get_role, normalise_name

HEADER_SEARCH_ROWS = 100


@cache
def _load_preset_columns() -> frozenset[str]:
    return frozenset(
        normalise_name(name) for preset in load_presets("export") for name in preset.needs
    )


def find_header(rows: Sequence[Sequence[str]], expected_names: Collection[str]) -> tuple[int, int]:
    """Return the index and the score of the row with the most known column names.

    `expected_names` are the names in the settings. With no known name, the first of the rows with
    the most cells is chosen.
    """
    expected = set(map(normalise_name, expected_names))
    best_index, best_score = 0, -1
    for index, row in enumerate(rows[:HEADER_SEARCH_ROWS]):
        cells = [cell.strip() for cell in row if cell.strip()]
        names = {normalise_name(cell) for cell in cells}
        roles = {get_role(cell) for cell in cells if not re.search(r"^\d|\d{3}", cell)} - {None}
        count = 3 * len(names & expected) + len(roles) + len(names & _load_preset_columns())
        score = 10_000 * (count if count > 1 and len(cells) > 1 else 0) + min(len(cells), 9_999)
        if score > best_score:
            best_index, best_score = index, score
    return best_index, best_score


def create_column_names(cells: Sequence[str]) -> list[str]:
    """Return `cells` as distinct, non-empty, single-line names."""
    names: dict[str, None] = {}
    for index, cell in enumerate(cells, 1):
        name = " ".join(cell.split()) or f"column {index}"
        while name in names:
            name = f"{name} ({index})"
        names[name] = None
    return list(names)
