"""Exact sums. YQL's own wrap, drift, or stick at infinity, so that taking a value out again would not undo it."""

import math
import struct
from collections.abc import Sequence
from fractions import Fraction
from typing import Any, NamedTuple

from materializer.database.decimals import INFINITY, NAN
from materializer.planning.conversion import FLOATS, INTEGERS, INTERVALS, digits
from materializer.planning.schema import Type

_FLOAT_BITS = 1074
"""Every finite float is a whole number of units of two to the minus this."""
_DAY = 86_400_000_000
_LONGEST_INTERVALS = {"Interval": 49_673 * _DAY - 1, "Interval64": 106_751_617 * _DAY - 1}


class DoesNotFit(Exception):
    """A sum that its type cannot hold."""


class Sum(NamedTuple):
    """Some values that are not NULL. `total` is that of the finite ones, in the smallest unit of their type."""

    values: int = 0
    total: int = 0
    infinities: int = 0
    negative_infinities: int = 0
    nans: int = 0

    def plus(self, other: "Sum") -> "Sum":
        return Sum(*map(int.__add__, self, other))

    def minus(self, other: "Sum") -> "Sum":
        return Sum(*map(int.__sub__, self, other))

    def is_possible(self, rows: int) -> bool:
        """Whether so many rows could have it."""
        special = (self.infinities, self.negative_infinities, self.nans)
        finite = self.values - sum(special)
        return self.values <= rows and min(finite, *special) >= 0 and (finite > 0 or self.total == 0)

    @property
    def special(self) -> float | None:
        """What it comes to if that is not finite."""
        if self.nans or (self.infinities and self.negative_infinities):
            return math.nan
        if self.infinities or self.negative_infinities:
            return math.inf if self.infinities else -math.inf
        return None


def summed(kind: Type, values: Sequence[Any]) -> Sum:
    """The sum of wire values of this type."""
    if kind.name in FLOATS:
        ratios = (value.as_integer_ratio() for value in values if math.isfinite(value))
        total = sum(above << (_FLOAT_BITS + 1 - below.bit_length()) for above, below in ratios)
        return Sum(len(values), total, values.count(math.inf), values.count(-math.inf), sum(map(math.isnan, values)))
    if kind.family == "Decimal":
        total = sum(value for value in values if abs(value) < INFINITY)
        nans = sum(abs(value) > INFINITY for value in values)
        return Sum(len(values), total, values.count(INFINITY), values.count(-INFINITY), nans)
    return Sum(len(values), sum(values))


def sum_value(of: Sum, result: Type) -> int | float | None:
    """SUM, as a wire value of the `result` type. A float is rounded once. It raises DoesNotFit."""
    if not of.values:
        return None
    if (special := of.special) is not None:
        return _in_type(special, result)
    if result.name in FLOATS:
        try:
            value = of.total / (1 << _FLOAT_BITS)
            return float(struct.unpack("<f", struct.pack("<f", value))[0]) if result.name == "Float" else value
        except OverflowError:
            raise DoesNotFit from None
    if of.total not in _whole_values(result):
        raise DoesNotFit
    return of.total


def average_value(of: Sum, argument: Type) -> int | float | None:
    """AVG. As in YQL, a Decimal or an interval is rounded half to even."""
    if not of.values:
        return None
    if (special := of.special) is not None:
        return _in_type(special, argument)
    if argument.family in ("Decimal", *INTERVALS):
        return round(Fraction(of.total, of.values))
    return of.total / (of.values << _FLOAT_BITS if argument.name in FLOATS else of.values)


def _in_type(special: float, kind: Type) -> int | float:
    if kind.name in FLOATS:
        return special
    return NAN if math.isnan(special) else INFINITY * (1 if special > 0 else -1)


def _whole_values(kind: Type) -> range:
    if kind.name in INTEGERS:
        return INTEGERS[kind.name]
    largest = _LONGEST_INTERVALS.get(kind.name) or 10 ** sum(digits(kind)) - 1
    return range(-largest, largest + 1)
