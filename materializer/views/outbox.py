"""`Outbox`: what one step has stored for the next, in the transactions that changed its helper table."""

import abc
from collections.abc import Sequence
from typing import Generic, NamedTuple, TypeVar

from materializer.database import Key
from materializer.store.control_tables import Write
from materializer.tasks import Completion, Signal

Mark = TypeVar("Mark")

_MOST_UNFINISHED = 32
"""So many writes may wait for the next step. It bounds the deltas that one fold reads."""
_INHERITED = 0
"""The number that stands for all that earlier owners have left. Each later call of `hand_on` has its own."""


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
        self._unfinished = {_INHERITED}
        self._begun = _INHERITED
        self._changed = Signal()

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
        await self._finished(range(_INHERITED + 1, self._begun + 1))
        self._finish(_INHERITED)

    async def hand_on(self, marks: Sequence[Mark]) -> None:
        """Queues the next step's work, waiting for room. No write with these marks may still be able to land."""
        if not marks:
            return
        # At once, so that a drain counts it while it waits.
        number = self._begun = self._begun + 1
        self._unfinished.add(number)
        await self._changed.until(lambda: sum(each < number for each in self._unfinished) < _MOST_UNFINISHED)

        def finish() -> None:
            self._finish(number)
            self._note_done(marks)

        completion = Completion(finish)
        await self._pass(marks, completion)
        completion.release()

    async def drain(self) -> None:
        """Waits until the next step has written all that earlier owners left, and all that was handed on until now."""
        await self._finished(range(_INHERITED, self._begun + 1))

    def _note_done(self, marks: Sequence[Mark]) -> None:
        """Is told once the next step has written what these marks stand for."""

    def _finish(self, number: int) -> None:
        self._unfinished.remove(number)
        self._changed.notify()

    async def _finished(self, numbers: range) -> None:
        await self._changed.until(lambda: not any(each in numbers for each in self._unfinished))
