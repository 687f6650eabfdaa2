"""One reader's stream of a replica's changes."""

from collections.abc import Callable, Iterator
from typing import Any, Generic, Self, TypeVar

import anyio.lowlevel
import attrs

from materializer.replica.follower import Follower
from materializer.replica.shapes import Stored, as_dict
from materializer.replica.storage import ABSENT, HISTORY
from materializer.replica.updates import FellBehindError, same

Row = TypeVar("Row")

_STEPS_PER_CHECKPOINT = 1000


@attrs.frozen
class Change(Generic[Row]):
    """The change of one row of a replica.

    Attributes:
        key: The row's primary key, as a tuple.
        old: The row as it was, or `None` if it is new.
        new: The row as it is, or `None` if it was removed.
    """

    key: tuple[Any, ...]
    old: Row | None
    new: Row | None


class ChangeStream(Generic[Row]):
    """The iterator that `Replica.changes` gives.

    It is not a generator: a time-out around one step would end that, as if the replica had closed.
    """

    def __init__(self, follower: Follower, make_row: Callable[[Stored], Row]) -> None:
        self._follower = follower
        self._make_row = make_row
        self._clock = follower.storage.clock
        self._unread: Iterator[tuple[Any, Any, Any]] = iter(())  # Keys up to `_clock`, with old and new rows.
        self._steps = 0

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Change[Row]:
        while True:
            self._steps += 1
            if self._steps % _STEPS_PER_CHECKPOINT == 0:
                await anyio.lowlevel.checkpoint()
            if (touched := next(self._unread, None)) is None:
                await self._read_on()
                continue
            key, old, new = touched
            if old is ABSENT and new is ABSENT:
                continue
            if old is ABSENT or new is ABSENT or not same(as_dict(old), as_dict(new)):
                return Change(key, self._row(old), self._row(new))

    def _row(self, stored: Stored) -> Row | None:
        return None if stored is ABSENT else self._make_row(stored)

    async def _read_on(self) -> None:
        follower = self._follower
        storage = follower.storage
        clock = self._clock
        await follower.changed.until(lambda: storage.clock != clock or follower.closed)
        if storage.clock == clock:
            raise StopAsyncIteration
        if self._clock != clock:
            return  # Another task that shares this stream has read on.
        if (old_rows := storage.earlier(clock)) is None:
            raise FellBehindError(
                f"More than {HISTORY:,} changes of {follower.name} went unread: "
                "call changes() anew, and start again from the replica's rows"
            )
        new_rows = [storage.items.get(key, ABSENT) for key in old_rows]
        self._clock = storage.clock
        self._unread = zip(old_rows, old_rows.values(), new_rows, strict=True)
