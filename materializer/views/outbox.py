"""`Outbox`: what one step has stored for the next, in the transactions that changed its helper table."""

import abc
from collections.abc import Callable, Sequence
from typing import Generic, NamedTuple, TypeVar

from materializer.database import Key
from materializer.store.control_tables import Write
from materializer.tasks import Completion, Signal

Mark = TypeVar("Mark")

_MOST_UNFINISHED = 32
"""So many writes may wait for the next step. It bounds the deltas that one fold reads."""


class RowChange(NamedTuple):
    """A helper's row as it is stored and as it is about to be. None is no row."""

    key: Key
    old: Key | None
    new: Key | None


class Outbox(abc.ABC, Generic[Mark]):
    """The way from a step to those that read its table. A helper has no feed, and no step waits for one.

    A *mark* is what the next step is told of one stored change. It is told whether or not the write has landed.
    """

    def __init__(self) -> None:
        self._unfinished: set[int] = set()
        self._begun = 0
        self._changed = Signal()
        self._inherited = self._begin()

    @abc.abstractmethod
    def storing(self, changes: Sequence[RowChange]) -> tuple[list[Write], list[Mark]]:
        """The statements that must go in one transaction with these changes, and their marks."""

    @abc.abstractmethod
    async def _pass(self, marks: Sequence[Mark], completion: Completion) -> None:
        """Queues the next step's work, which holds the completion."""

    @abc.abstractmethod
    async def _hand_on_stored(self) -> None:
        """Hands on all that earlier owners have left."""

    async def run(self) -> None:
        await self._hand_on_stored()
        self._inherited.release()

    async def hand_on(self, marks: Sequence[Mark]) -> None:
        """Queues the next step's work, waiting for room. No write with these marks may still be able to land."""
        if marks:
            await self._changed.until(lambda: len(self._unfinished) < _MOST_UNFINISHED)
            completion = self._begin(self._when_done(marks))
            await self._pass(marks, completion)
            completion.release()

    async def drain(self) -> None:
        """Waits until the next step has written all that was handed on before this call."""
        last = self._begun
        await self._changed.until(lambda: min(self._unfinished, default=last + 1) > last)

    def _when_done(self, marks: Sequence[Mark]) -> Callable[[], None]:
        """What to do once the next step has written what these marks stand for."""
        return _nothing

    def _begin(self, when_done: Callable[[], None] | None = None) -> Completion:
        self._begun += 1
        number = self._begun
        self._unfinished.add(number)

        def finish() -> None:
            self._unfinished.remove(number)
            self._changed.notify()
            if when_done:
                when_done()

        return Completion(finish)


def _nothing() -> None:
    """Does nothing."""
