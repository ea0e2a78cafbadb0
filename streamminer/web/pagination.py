"""Searching, sorting and pagination of rows."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any, NamedTuple

type JsonObject = dict[str, Any]


class IndexedRow(NamedTuple):
    """A row and its folded text, which is used for searching and for sorting by name."""

    row: JsonObject
    search_text: str
    is_repeat: bool = False
    """Whether a higher-ranked finding of the same table contains one of its items."""


def fold_text(text: str) -> str:
    """Return `text` without case and accents.

    >>> fold_text("Crème Brûlée")
    'creme brulee'
    """
    if text.isascii():
        return text.lower()
    characters = unicodedata.normalize("NFKD", text.casefold())
    return "".join(character for character in characters if not unicodedata.combining(character))


def index_by_items(row: JsonObject, *, is_repeat: bool = False) -> IndexedRow:
    """Index a finding or an alert by the item names and codes of itself and its companions."""
    words = [
        word
        for itemset in (row, *row.get("companions", ()))
        for word in itemset["names"] + itemset["items"]
    ]
    return IndexedRow(row, fold_text(" ".join(words)), is_repeat)


@lru_cache(maxsize=4096)
def to_sortable_time(time: str | int | None) -> float:
    """Return a number that orders event times across UTC offsets. None sorts first."""
    if not isinstance(time, str):
        return float("-inf") if time is None else time
    parsed = datetime.fromisoformat(time)
    return parsed.replace(tzinfo=parsed.tzinfo or UTC).timestamp()


def _get_natural_sort_key(text: str) -> str:
    """Zero-pad the numbers in `text`, so that "store 9" sorts before "store 10"."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(12), text)


def _get_net_sort_key(alert: JsonObject) -> tuple[bool, float]:
    """Rank urgent alerts first, and then by the magnitude of their net utility so far."""
    evidence = alert["evidence"]
    net_utility = (alert["progress"] or evidence).get("net_utility", 0)
    return bool(evidence.get("urgent")), abs(net_utility)


_SORT_KEY_FUNCTIONS: dict[str, Callable[[IndexedRow], Any]] = {
    "name": lambda entry: entry.search_text,
    "stream": lambda entry: _get_natural_sort_key(entry.search_text),
    "slope": lambda entry: abs(entry.row["slope"]),
    "start": lambda entry: to_sortable_time(entry.row["start"]),
    "clock": lambda entry: to_sortable_time(entry.row["clock"]),
    "raised": lambda entry: to_sortable_time(entry.row["raised"]),
    "alerts": lambda entry: (entry.row["alerts"], entry.row["utility"]),
    "net": lambda entry: _get_net_sort_key(entry.row),
}


def filter_entries(entries: Iterable[IndexedRow], query: str) -> list[IndexedRow]:
    """Return the `entries` that contain every word of `query`."""
    matches = list(entries)
    for word in set(fold_text(query).replace("+", " ").split()):
        matches = [entry for entry in matches if word in entry.search_text]
    return matches


def sort_entries(
    entries: Iterable[IndexedRow], sort_key: str, order: str | None = None
) -> list[IndexedRow]:
    """Sort stably by `sort_key`. By default names ascend, and other keys descend."""
    key_function = _SORT_KEY_FUNCTIONS.get(sort_key, lambda entry: entry.row[sort_key])
    is_descending = order == "desc" if order else sort_key not in ("name", "stream")
    return sorted(entries, key=key_function, reverse=is_descending)


def create_page(entries: Sequence[IndexedRow], offset: int, limit: int) -> JsonObject:
    rows = [entry.row for entry in entries[offset : offset + limit]]
    return {"total": len(entries), "offset": offset, "rows": rows}
