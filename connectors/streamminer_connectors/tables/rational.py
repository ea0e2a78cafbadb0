"""Exact arithmetic on arrays of decimal fractions, in int64 or in Python integers."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

type IntegerArray = NDArray[Any]
INT64_SAFE_LIMIT = 2**61


class Int64OverflowError(Exception):
    """A result might overflow int64. The caller retries with arrays of Python integers."""


def _check_overflow(values: IntegerArray, bound: int) -> None:
    if bound >= INT64_SAFE_LIMIT and values.dtype != object:
        raise Int64OverflowError


def get_max_magnitude(values: IntegerArray) -> int:
    return max(int(values.max(initial=0)), -int(values.min(initial=0)))


@dataclass(frozen=True, slots=True)
class RationalArray:
    """The numbers `numerators / denominator`. `bound` is at least every numerator's magnitude."""

    numerators: IntegerArray
    bound: int
    denominator: int = 1

    def _with_denominator(self, denominator: int) -> RationalArray:
        factor = denominator // self.denominator
        if factor == 1:
            return self
        _check_overflow(self.numerators, max(self.bound, 1) * factor)
        return RationalArray(self.numerators * factor, self.bound * factor, denominator)

    def _align_denominators(self, other: RationalArray) -> tuple[RationalArray, RationalArray]:
        denominator = max(self.denominator, other.denominator)  # Both are powers of ten.
        return self._with_denominator(denominator), other._with_denominator(denominator)

    def __add__(self, other: RationalArray) -> RationalArray:
        left, right = self._align_denominators(other)
        _check_overflow(left.numerators, left.bound + right.bound)
        return RationalArray(
            left.numerators + right.numerators, left.bound + right.bound, left.denominator
        )

    def __sub__(self, other: RationalArray) -> RationalArray:
        return self + -other

    def __neg__(self) -> RationalArray:
        return RationalArray(-self.numerators, self.bound, self.denominator)

    def __abs__(self) -> RationalArray:
        return RationalArray(abs(self.numerators), self.bound, self.denominator)

    def __mul__(self, other: RationalArray) -> RationalArray:
        _check_overflow(self.numerators, self.bound * other.bound)
        return RationalArray(
            self.numerators * other.numerators,
            self.bound * other.bound,
            self.denominator * other.denominator,
        )

    def force_negative(self, rows: IntegerArray) -> RationalArray:
        return (-abs(self)).select_where(rows, self)

    def shift_decimals(self, decimals: int) -> RationalArray:
        """Return the numbers divided by `10 ** decimals`."""
        return RationalArray(self.numerators, self.bound, self.denominator * 10**decimals)

    def with_signs(self, is_negative: Any) -> RationalArray:
        """Return the magnitudes, negated where `is_negative`."""
        magnitudes = abs(self.numerators)
        return RationalArray(
            np.where(is_negative, -magnitudes, magnitudes), self.bound, self.denominator
        )

    def select_where(self, mask: IntegerArray, other: RationalArray) -> RationalArray:
        left, right = self._align_denominators(other)
        bound = max(left.bound, right.bound)
        return RationalArray(
            np.where(mask, left.numerators, right.numerators), bound, left.denominator
        )

    def round_to_scale(self, divisor: RationalArray | None = None) -> IntegerArray:
        """Divide by the positive `divisor`, and round half to even to ten-thousandths."""
        scaled = self._with_denominator(max(self.denominator, 10_000))
        denominator = scaled.denominator // 10_000
        if divisor is None:
            _check_overflow(self.numerators, denominator)
            return (
                scaled.numerators
                if denominator == 1
                else divide_half_even(scaled.numerators, denominator)
            )
        _check_overflow(
            self.numerators,
            max(max(scaled.bound, 1) * divisor.denominator, divisor.bound * denominator),
        )
        return divide_half_even(
            scaled.numerators * divisor.denominator, divisor.numerators * denominator
        )


def divide_half_even(numerators: IntegerArray, denominator: IntegerArray | int) -> IntegerArray:
    quotients: IntegerArray = numerators // denominator
    doubled_remainders = 2 * (numerators - quotients * denominator)
    rounded: IntegerArray = quotients + (doubled_remainders + (quotients & 1) > denominator)
    return rounded
