"""`Witnesses`: keys with which to find out whether a receiver that has failed takes anything at all."""

import itertools
from collections.abc import Sequence

from materializer.database import Key
from materializer.delivery.queue import ChangeQueue
from materializer.delivery.rows import ViewRows
from materializer.health import Health
from materializer.store.deliveries import TypedKey

_REMEMBERED = 4
_GOLDEN_STEP = (5**0.5 - 1) / 2
"""Steps of this share of a list spread evenly over it, however few they are. Refused rows often lie together."""


class Witnesses:
    """The choice of such keys. Handing any key over once more does no harm.

    The best is one whose row was just taken. That row may be refused by now, so other sources take turns with it.
    """

    def __init__(self, rows: ViewRows, queue: ChangeQueue, health: Health, stride: int) -> None:
        self._rows = rows
        self._queue = queue
        self._health = health
        self._stride = stride
        self._taken: list[TypedKey] = []  # The latest comes first.
        self._turns = itertools.count()
        self._cursor: Key | None = None
        self._pages_read = 0

    def note_taken(self, key: TypedKey) -> None:
        self._taken = [key, *(each for each in self._taken if each != key)][:_REMEMBERED]
        self._turns = itertools.count()

    def forget(self, key: TypedKey) -> None:
        self._taken = [each for each in self._taken if each != key]

    async def next_for(self, failed: Sequence[TypedKey], batch: Sequence[TypedKey]) -> TypedKey | None:
        """A key to try after some of a batch have failed, if there is any."""
        suspect = failed[0] if len(failed) == 1 else None
        for _ in range(4):
            round_, source = divmod(next(self._turns), 4)
            if source == 0:
                keys = [each for each in self._taken if each not in failed]
            elif source == 1:
                keys = self._queue.waiting()[::-1]
            elif source == 2:
                keys = list(reversed(batch))
            else:
                round_ = self._pages_read
                keys = await self._next_page()
            if keys := [each for each in keys if each != suspect]:
                return keys[int(round_ * _GOLDEN_STEP % 1 * len(keys))]
        return None

    async def _next_page(self) -> list[TypedKey]:
        """Goes round the view by pages."""
        keys, self._cursor = await self._health.retry(lambda: self._rows.keys_after(self._cursor, self._stride))
        self._pages_read += 1
        return keys
