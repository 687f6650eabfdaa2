"""The arithmetic of the statistical aggregates. It uses YDB's formulas, so it loses precision where they do."""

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


def _products(left: Sequence[float], right: Sequence[float]) -> float:
    return sum(a * b for a, b in zip(left, right, strict=True))


def covariance(pairs: Sequence[tuple[float, float]], *, sample: bool) -> float:
    xs, ys = zip(*pairs, strict=True)
    return divide_floats(_products(xs, ys) - sum(xs) * sum(ys) / len(pairs), len(pairs) - sample)


def correlation(pairs: Sequence[tuple[float, float]]) -> float:
    def joint(left: Sequence[float], right: Sequence[float]) -> float:
        return _products(left, right) * len(pairs) - sum(left) * sum(right)

    xs, ys = zip(*pairs, strict=True)
    return divide_floats(joint(xs, ys), _root(joint(xs, xs) * joint(ys, ys)))


def percentile(values: Sequence[float], share: float) -> float:
    """What a t-digest gives before it has merged any values: each one stands at the middle of its own rank."""
    numbers = sorted(value for value in values if not math.isnan(value))
    if not numbers or (share >= 1 and len(numbers) < len(values)):
        return math.nan
    rank = max(share * len(numbers) - 0.5, 0)
    if not rank <= len(numbers) - 1:
        return numbers[-1]
    above = math.ceil(rank)
    low = numbers[max(above - 1, 0)]
    return low + (rank - above + 1) * (numbers[above] - low)
