"""Exact parsing of one number, in any common locale format."""

import re
from functools import cache, lru_cache
from typing import NamedTuple
from unicodedata import normalize

lazy from iso4217 import Currency

_CURRENCY_BY_SYMBOL = {
    "€": "EUR",
    "£": "GBP",
    "₹": "INR",
    "₺": "TRY",
    "₴": "UAH",
    "₽": "RUB",
    "₪": "ILS",
}
_CURRENCY_BY_SYMBOL |= {
    "zł": "PLN",
    "Kč": "CZK",
    "Ft": "HUF",
    "lei": "RON",
    "R$": "BRL",
    "US$": "USD",
}
_CURRENCY_BY_SYMBOL |= {
    "RMB": "CNY",
    "NIS": "ILS",
    "NTD": "TWD",
    "SFR": "CHF",
    "円": "JPY",
    "원": "KRW",
}
_EURO_PREDECESSORS = frozenset({"BGN", "HRK", "LTL", "LVL", "EEK", "SKK"})
"""Withdrawn ISO 4217 codes that are still found in sales histories."""
_CURRENCY = (
    r"[A-Z]{0,3}[$¢-¥₠-₿￥円元원฿]|[A-Z]{3}|zł|Kč|Ft|lei|[kK]r\.?|S?Fr\.|Rs\.?|лв\.?|руб\.?|R"
)
_UNITS = r"%|x|×|kg|l|m|ea|each|pcs?|units?|stk?|stück|szt|pz|uds?|un|kpl|ks"
_SIMPLE_NUMBER = re.compile(r"(-?[0-9]{1,30})(?:\.([0-9]{1,2}|[0-9]{4,30}))?")
_FORMATTED_NUMBER = re.compile(
    rf"""(?P<before>[-+(]?)\ ?(?P<lead>{_CURRENCY})?\ ?(?P<between>[-+(]?)\ ?
    (?P<digits>[0-9][0-9., ']{{0,50}}?|[.,][0-9]{{1,30}}|-)(?:[.,]--?)?
    (?:[eE](?P<exponent>[-+]?[0-9]{{1,2}}))?\ ?(?P<inner>[-)]?)
    \ ?(?:(?P<unit>(?i:{_UNITS}))\.?|(?P<trail>(?!CR){_CURRENCY}))?\ ?(?P<after>[-)]|CR)?""",
    re.VERBOSE,
)
_GROUPED_DIGITS = r"[1-9][0-9]{0,2}(?:(?P<group>[%s '])(?:[0-9]{2,3}(?P=group))*[0-9]{3})"
_DIGITS_BY_SEPARATOR = {
    separator: re.compile(
        rf"(?P<integer>[0-9]*|{_GROUPED_DIGITS % other})(?:[{separator}](?P<fraction>[0-9]*))?"
    )
    for separator, other in (".,", ",.")
}
_ASCII_PUNCTUATION = str.maketrans("−–’", "--'")
NULL_TEXTS = frozenset(
    {"", "null", "NULL", "None", "nan", "NaN", "NA", "N/A", "n/a", "#N/A", r"\N"}
)
"""Texts that programs write for a missing value."""


class ParsedDecimal(NamedTuple):
    """The number `digits / 10 ** decimals`."""

    digits: int
    decimals: int
    separator: str = ""
    """The decimal separator that the text implies: "" if none, or "?" if it is ambiguous, as in
    1,234. The number is then the interpretation with three decimals.
    """
    currency: str = ""


@lru_cache(maxsize=1 << 16)
def parse_decimal(text: str, separator: str | None = None) -> ParsedDecimal | None:
    """Parse a number with an optional sign, currency, unit and thousands separators.

    Parameters
    ----------
    text
        The trimmed text of a cell.
    separator
        The only decimal separator to accept. By default, either.

    Returns
    -------
    The number, or None if `text` is not one.

    Examples
    --------
    >>> parse_decimal("(1.234,50 €)")
    ParsedDecimal(digits=-123450, decimals=2, separator=',', currency='EUR')
    >>> parse_decimal("1,234").separator, parse_decimal("1,234", ".").digits
    ('?', 1234)
    >>> parse_decimal("1,5", ".")
    """
    if separator != "," and (simple_match := _SIMPLE_NUMBER.fullmatch(text)):
        fraction = simple_match[2] or ""
        return ParsedDecimal(
            int(simple_match[1] + fraction), len(fraction), "." if fraction else ""
        )
    match = _FORMATTED_NUMBER.fullmatch(
        " ".join(normalize("NFKC", text).translate(_ASCII_PUNCTUATION).removeprefix("'").split())
    )
    if not match:
        return None
    signs = "".join(match[group] or "" for group in ("before", "between", "inner", "after"))
    if signs not in ("", "+", "-", "()", "CR"):
        return None
    symbol = match["lead"] or match["trail"] or ""
    currency = _CURRENCY_BY_SYMBOL.get(symbol, symbol.rstrip("."))
    is_code = re.fullmatch("[A-Z]{3}", symbol) and currency not in _EURO_PREDECESSORS
    if is_code and currency not in _load_currency_exponents():
        return None
    if match["digits"] == "-":  # The accounting format for zero.
        return None if signs else ParsedDecimal(0, 0, "", currency)
    candidates = {
        candidate_separator: (int(re.sub(r"\D", "", parts[0])), len(parts["fraction"] or ""))
        for candidate_separator in separator or ".,"
        if (parts := _DIGITS_BY_SEPARATOR[candidate_separator].fullmatch(match["digits"]))
    }
    if not candidates:
        return None
    digits, decimals = max(candidates.values())
    implied_separator = "?" if len(set(candidates.values())) == 2 else ""
    if len(candidates) == 1 and not separator:
        [implied_separator] = candidates
    if match["exponent"]:
        implied_separator, decimals = "", decimals - int(match["exponent"])
        digits, decimals = digits * 10 ** max(-decimals, 0), max(decimals, 0)
    return ParsedDecimal(
        digits if signs in ("", "+") else -digits, decimals, implied_separator, currency
    )


@cache
def _load_currency_exponents() -> dict[str, int | None]:
    """Return each ISO 4217 code with the decimals of its minor unit, or None if it has none."""
    return {currency.code: currency.exponent for currency in Currency}


def get_currency_exponent(currency: str) -> int:
    """Return the decimals of the minor unit of `currency` in ISO 4217, or 2 if it is unknown."""
    exponent = _load_currency_exponents().get(currency) if currency else None
    return 2 if exponent is None else exponent


def normalise_currency(text: str) -> str:
    """Return the ISO 4217 code for a currency symbol or code.

    >>> normalise_currency("€"), normalise_currency("eur")
    ('EUR', 'EUR')
    """
    return _CURRENCY_BY_SYMBOL.get(text, text.upper())
