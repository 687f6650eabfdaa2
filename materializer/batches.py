"""Cutting work into batches, and narrowing down a batch that fails."""

import collections
from collections.abc import Iterable, Iterator, Sequence
from typing import Generic, TypeVar

T = TypeVar("T")


def chunks(items: Sequence[T], size: int) -> Iterator[Sequence[T]]:
    return (items[start : start + size] for start in range(0, len(items), size))


class Bisection(Generic[T]):
    """A list of batches to try. While it is iterated, one that fails can give way to its halves."""

    def __init__(self, batches: Iterable[Sequence[T]]) -> None:
        self._waiting = collections.deque(batches)

    def __iter__(self) -> Iterator[Sequence[T]]:
        while self._waiting:
            yield self._waiting.popleft()

    def split(self, batch: Sequence[T], *, last: bool = False) -> None:
        """Has its halves tried next, or `last`. A batch of one item is tried again as it is."""
        self.add(chunks(batch, (len(batch) + 1) // 2), last=last)

    def add(self, batches: Iterable[Sequence[T]], *, last: bool = False) -> None:
        if last:
            self._waiting.extend(batches)
        else:
            self._waiting.extendleft(reversed(list(batches)))
