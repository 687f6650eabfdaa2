"""The arithmetic of the statistical aggregates. It goes by YDB's formulas, so that it rounds and overflows alike."""

import math
from collections.abc import Sequence

from materializer.localdb.values.numbers import divide_floats


def _root(value: float) -> float:
    return math.sqrt(value) if value >= 0 else math.nan


def variance(values: Sequence[float], *, sample: bool) -> float:
    """Welford's method. A sample of one value gives NaN."""
    mean = float(values[0])
    squares = 0.0
    for seen, value in enumerate(values[1:], 1):
        step = value - mean
        mean += step / (seen + 1)
        squares += step * step * seen / (seen + 1)
    return divide_floats(squares, len(values) - sample)


def deviation(values: Sequence[float], *, sample: bool) -> float:
    return _root(variance(values, sample=sample))
