"""Classification of columns by name, with the vocabulary in column_names.toml."""

import re
import tomllib
import unicodedata
from functools import cache, lru_cache
from importlib.resources import files
from typing import Any, NamedTuple

_LETTER_REPLACEMENTS = str.maketrans({"ł": "l", "ø": "o", "æ": "ae", "đ": "d", "ı": "i"})
_UNIT_PATTERN = re.compile(
    r"[$£€¥]|\d[\d.,]* ?%|\b(?:in )?(?:eur|euro|usd|gbp|chf|sek|nok|dkk|pln|czk|cad|aud|kr|zl)\b"
)
"""A currency, or a rate as in "VAT 20%", which does not affect a name's role."""
TRIMMED_CHARACTERS = "".join(filter(str.isspace, map(chr, range(0x3001)))) + "\0\x1a\u200b\ufeff"

EVENT_TYPE = "$event.type"
COST_ROLES = frozenset({"cost", "cost_amount", "cost_or_amount", "profit"})
HIGH_CARDINALITY_ROLES = {"basket", "id", "time", "clock"}
LOW_CARDINALITY_ROLES = {"stream", "item", "product", "name", "quantity", "price", "amount", "cost"}
LOW_CARDINALITY_ROLES |= {"price_or_amount", "cost_amount", "cost_or_amount"}
"""The roles that nearly every table has, by how many values they have."""


class ColumnRole(NamedTuple):
    """A column's role. Among columns with one role, a lower `rank` is a more specific name."""

    role: str
    rank: int
    qualifiers: frozenset[str] = frozenset()
    """The kinds of qualifier in the name: "net", "gross", "with_tax" or "minor"."""


def fold_text(text: str) -> str:
    """Return `text` in lower case and without accents."""
    if text.isascii():
        return text.lower()
    letters = unicodedata.normalize("NFKD", text.casefold().translate(_LETTER_REPLACEMENTS))
    unaccented = "".join(letter for letter in letters if not unicodedata.combining(letter))
    return unicodedata.normalize("NFC", unaccented)  # NFKD splits Hangul syllables.


def normalise_name(name: str) -> str:
    """Return `name` without case, accents, spaces, hyphens or underscores."""
    return re.sub(r"[\s_\ufeff-]+", "", fold_text(name))


@cache
def load_vocabulary() -> dict[str, Any]:
    return tomllib.loads(files(__package__).joinpath("column_names.toml").read_text("utf-8"))


@cache
def _expand_pattern(pattern: str) -> str:
    parts = load_vocabulary()["parts"]
    compact = fold_text("".join(pattern.split()))
    return re.sub(r"<(\w+)>", lambda match: f"(?:{_expand_pattern(parts[match[1]])})", compact)


@cache
def _list_literals(pattern: str) -> frozenset[str]:
    """Return strings such that whatever `pattern` matches is a concatenation of some of them."""
    parts, compact = load_vocabulary()["parts"], fold_text("".join(pattern.split()))
    nested = (_list_literals(parts[name]) for name in re.findall(r"<(\w+)>", compact))
    # An optional character, and each one of a class, is a literal of its own.
    compact = re.sub(r"<\w+>|\(\?=\.\)", "|", compact)
    compact = re.sub(r"\[.*?\]|\w\?", lambda match: f"|{'|'.join(match[0])}|", compact)
    return frozenset(re.findall(r"\w+", compact)).union(*nested)


def _is_concatenation(text: str, literals: frozenset[str]) -> bool:
    starts = {0}
    for start in range(len(text)):
        if start in starts:
            ends = range(start + 1, len(text) + 1)
            starts.update([end for end in ends if text[start:end] in literals])
    return len(text) in starts


@cache
def get_pattern(part: str) -> re.Pattern[str]:
    """Return the vocabulary's `part`, compiled to match the result of `normalise_name`."""
    return re.compile(_expand_pattern(f"<{part}>"))


@cache
def _compile_pattern(pattern: str) -> re.Pattern[str]:
    return re.compile(_expand_pattern(pattern))


def _split_words(name: str) -> list[str]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).replace("º", "o").replace("°", "o")
    text = _UNIT_PATTERN.sub(" ", fold_text(spaced).replace("_", " "))
    words = re.findall(r"[^\W_]+", text.replace("#", " no ").replace("%", " percent "))
    return [word for word in words if not get_pattern("filler").fullmatch(word)] or words


def _match_role(words: list[str], reversible: bool = False) -> ColumnRole | None:
    for spelling in ("".join(words), "".join(reversed(words)))[: 1 + reversible]:
        for role, patterns in load_vocabulary()["roles"].items():
            for rank, pattern in enumerate(patterns):
                # Compiling every pattern would take a fifth of a short command.
                is_possible = _is_concatenation(spelling, _list_literals(pattern))
                if is_possible and _compile_pattern(pattern).fullmatch(spelling):
                    return ColumnRole(role, rank)
    return None


def _match_qualified_amount(words: list[str]) -> ColumnRole | None:
    """Match an amount's name with a qualifier at either end, such as "Total incl. VAT"."""
    text, qualifiers = "".join(words), set()
    for kind in ("minor", "net", "with_tax", "gross"):
        qualifier = _expand_pattern(f"<{kind}>")
        text, match_count = re.subn(f"^{qualifier}|{qualifier}$", "", text)
        qualifiers |= {kind} if match_count else set()
    column_role = _match_role([text or "amount"]) if qualifiers else None
    if column_role is None or column_role.role not in load_vocabulary()["money"]:
        return None
    return column_role._replace(qualifiers=frozenset(qualifiers))


def _match_time_with_unit(words: list[str]) -> ColumnRole | None:
    """Match a time's name followed by its unit, such as "placedAtEpochMs"."""
    if len(words) < 2 or not get_pattern("time_unit").fullmatch(words[-1]):
        return None
    column_role = _match_role(words[:-1]) or _match_time_with_unit(words[:-1])
    if column_role is None or column_role.role not in ("time", "clock"):
        return None
    return column_role._replace(rank=column_role.rank + 1)


@lru_cache(maxsize=4096)
def classify_column(name: str) -> ColumnRole | None:
    """Return the role of the column `name`, or None.

    A path is classified by its last segments, if the earlier ones are containers such as "order".

    Examples
    --------
    >>> classify_column("N° de ticket").role, classify_column("order.lines.unitPrice").role
    ('basket', 'price')
    >>> classify_column("customer.address.name")
    """
    if name == EVENT_TYPE:
        return ColumnRole("kind", 0)
    segments = re.split(r"[./]", name) if len(name) <= 200 and not re.match(r"\$\w", name) else []
    for start in range(len(segments)):
        words = _split_words(" ".join(segments[start:]))
        is_in_container = start + 1 < len(segments) and get_pattern("holder").fullmatch(
            normalise_name(segments[start])
        )
        if (
            column_role := _match_role(words, reversible=not is_in_container)
            or _match_qualified_amount(words)
            or _match_time_with_unit(words)
        ):
            return column_role
        if not get_pattern("holder").fullmatch(normalise_name(segments[start])):
            break
    name_without_suffix = re.sub(r"\s*[(\[\uff08][^()\[\]]*[)\]\uff09]\s*$", "", name)
    return (
        classify_column(name_without_suffix)
        if segments and name_without_suffix and name_without_suffix != name
        else None
    )


def has_word(name: str, part: str) -> bool:
    """Return whether a word of `name` matches the vocabulary's `part`."""
    return any(map(get_pattern(part).fullmatch, _split_words(name)))


def get_role(name: str) -> str | None:
    column_role = classify_column(name)
    return column_role.role if column_role else None
