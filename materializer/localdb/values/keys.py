"""Keys as tuples that Python sorts in YDB's order, and ranges of them."""

import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from materializer.localdb.values.types import Row

Key = tuple[Any, ...]


class _Least:
    """A value that sorts before every other."""

    def __lt__(self, other: object) -> bool:
        return other is not self

    def __le__(self, other: object) -> bool:
        return True

    def __gt__(self, other: object) -> bool:
        return False

    def __ge__(self, other: object) -> bool:
        return other is self


class _Greatest:
    """A value that sorts after every other."""

    __lt__ = _Least.__gt__
    __le__ = _Least.__ge__
    __gt__ = _Least.__lt__
    __ge__ = _Least.__le__


LEAST = _Least()  # stands for NULL in a key
GREATEST = _Greatest()  # ends a bound that comes after every key with its prefix


class Range(NamedTuple):
    """The keys from `low` up to, but without, `high`."""

    low: Key
    high: Key

    @classmethod
    def of_prefix(cls, prefix: Key) -> "Range":
        return cls(prefix, (*prefix, GREATEST))


EVERYTHING = Range.of_prefix(())


def merge(ranges: Iterable[Range]) -> list[Range]:
    """The same keys as ranges that are in order and do not overlap."""
    merged: list[Range] = []
    for low, high in sorted(ranges):
        if merged and low <= merged[-1].high:
            merged[-1] = Range(merged[-1].low, max(high, merged[-1].high))
        else:
            merged.append(Range(low, high))
    return merged


def picker(positions: Sequence[int]) -> Callable[[Row], Row]:
    """Like `itemgetter`, but it gives a tuple for any number of positions."""
    if len(positions) > 1:
        return operator.itemgetter(*positions)
    return operator.itemgetter(slice(positions[0], positions[0] + 1) if positions else slice(0))


def key_picker(positions: Sequence[int]) -> Callable[[Row], Key]:
    pick = picker(positions)

    def key_of(row: Row) -> Key:
        key = pick(row)
        return tuple(LEAST if value is None else value for value in key) if None in key else key

    return key_of
