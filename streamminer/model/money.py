"""Fixed-point amounts: 64-bit integers that count ten-thousandths of the currency unit."""

from fractions import Fraction

SCALE = 10_000


def to_exact_fraction(number: float) -> Fraction:
    """Return the decimal value that `number` prints as, not its binary approximation.

    Examples
    --------
    >>> to_exact_fraction(1.35)
    Fraction(27, 20)
    """
    return Fraction(str(number))


def to_currency_units(amount: int) -> int | float:
    """Convert a fixed-point `amount` to currency units, as an int if it has no fraction.

    Examples
    --------
    >>> to_currency_units(820_000), to_currency_units(25_000)
    (82, 2.5)
    """
    units, remainder = divmod(amount, SCALE)
    return amount / SCALE if remainder else units
