"""What is known of a condition's key ranges before any value is. YDB chooses its plan by this alone."""

import enum
import itertools
from collections.abc import Mapping, Sequence

import attrs

from materializer.localdb.yql.code import Code

LOOKUP_POINTS_LIMIT = 3  # YDB's IdxLookupJoinPointsLimit


class BoundKind(enum.IntEnum):
    """How closely a column is bounded, from the narrowest to the widest."""

    POINT = enum.auto()
    POINTS = enum.auto()  # too many to list, or in a list that is not known yet
    PREFIX = enum.auto()
    INTERVAL = enum.auto()


@attrs.frozen(eq=False)
class Bound:
    """One column's range. Its ends are as a plan shows them, and a point has its value in `low`."""

    kind: BoundKind
    low: str = ""
    high: str = ""

    @classmethod
    def compared(cls, symbol: str, value: Code) -> "Bound":
        text = shown(value)
        if symbol == "=":
            return cls(BoundKind.POINT, text)
        if symbol in ("<", "<="):
            return cls(BoundKind.INTERVAL, high=text + (")" if symbol == "<" else "]"))
        return cls(BoundKind.INTERVAL, low=("(" if symbol == ">" else "[") + text)

    def narrowed(self, other: "Bound") -> "Bound":
        if self.kind is other.kind is BoundKind.INTERVAL:
            return Bound(BoundKind.INTERVAL, self.low or other.low, self.high or other.high)
        return self if self.kind <= other.kind else other

    @property
    def is_points(self) -> bool:
        return self.kind <= BoundKind.POINTS


Shape = Mapping[int, Bound]
"""One alternative of a condition: the bounds of some columns, by position."""


def shown(value: Code) -> str:
    if not value.is_literal:
        return value.parameter or "n/a"
    if value.type.kind == "Null" or value.value is None:
        return "null"
    return value.value.decode(errors="replace") if isinstance(value.value, bytes) else str(value.value)


def intersection(left: Shape, right: Shape) -> Shape:
    return {**left, **right, **{at: left[at].narrowed(right[at]) for at in left.keys() & right.keys()}}


@attrs.frozen
class KeyBounds:
    """The ranges of one key, each as the bounds of its leading columns. There are none if the key is not bounded."""

    ranges: tuple[tuple[Bound, ...], ...]

    @classmethod
    def of(cls, shapes: Sequence[Shape], key: Sequence[int]) -> "KeyBounds":
        ranges = tuple(dict.fromkeys(_leading_bounds(shape, key) for shape in shapes))
        return cls(ranges if all(ranges) else ())

    @property
    def count(self) -> int | None:
        """How many ranges are read, if that is known."""
        return None if BoundKind.POINTS in self._kinds else len(self.ranges)

    @property
    def fixed(self) -> int:
        """How many leading columns have single values in every range."""
        return min((sum(bound.is_points for bound in bounds) for bounds in self.ranges), default=0)

    @property
    def is_one_interval(self) -> bool:
        return self.count == 1 and BoundKind.PREFIX not in self._kinds

    @property
    def allow_lookup(self) -> bool:
        """Whether a join can still look rows up: `RewriteReadToPrefixLookup` in YDB's optimizer."""
        if not self.ranges or self.is_one_interval:
            return True
        return self.fixed > 0 and self.count is not None and self.count <= LOOKUP_POINTS_LIMIT

    @property
    def _kinds(self) -> set[BoundKind]:
        return {bound.kind for bound in itertools.chain.from_iterable(self.ranges)}


def _leading_bounds(shape: Shape, key: Sequence[int]) -> tuple[Bound, ...]:
    bounds = []
    for position in itertools.takewhile(shape.__contains__, key):
        bounds.append(shape[position])
        if not shape[position].is_points:
            break
    return tuple(bounds)
