"""`Merger`: one call in place of the many that a process's tasks would each make."""

import collections
import math
from collections.abc import Awaitable, Callable, Hashable, Sequence
from typing import Any, TypeVar, cast

import anyio.lowlevel
import attrs

Item = TypeVar("Item")
T = TypeVar("T")


@attrs.define(eq=False)
class _Waiter:
    """One task's item, and its result once it `is_served`."""

    item: Any
    is_served: bool = False
    result: Any = None


@attrs.define
class _Calls:
    """The calls under one key: when the latest that succeeded began, its result, and who waits for the next."""

    begun_at: float = -math.inf
    result: Any = None
    waiting: dict[_Waiter, None] = attrs.field(factory=dict)
    ended: anyio.Event | None = None
    """It is there while a call is under way."""

    async def make(self, call: Callable[[Sequence[Any]], Awaitable[object]]) -> None:
        served = list(self.waiting)
        begun_at = anyio.current_time()
        self.ended = ended = anyio.Event()
        try:
            self.result = await call([waiter.item for waiter in served])
            self.begun_at = begun_at
            for waiter in served:
                waiter.is_served, waiter.result = True, self.result
                self.waiting.pop(waiter, None)
        finally:
            self.ended = None
            ended.set()


class Merger:
    """The merged calls of one connection. Those with equal keys must be able to stand for each other.

    One of the tasks that wait makes the call. If that fails or is cancelled, the next makes it again, so each task
    sees only errors of a call that it made. A bad item would fail the others' too, so check it first.
    Results are shared, and must not be changed.
    """

    def __init__(self) -> None:
        self._calls: dict[Hashable, _Calls] = collections.defaultdict(_Calls)
        self._first_tick: float | None = None

    async def result(self, key: Hashable, call: Callable[[], Awaitable[T]], *, since: float = math.inf) -> T:
        """The result of a call that begins after this one, or has begun after `since`."""
        return await self._served(key, _Waiter(None), lambda _: call(), since)

    async def batch(self, key: Hashable, item: Item, call: Callable[[Sequence[Item]], Awaitable[T]]) -> T:
        """The result of a call with the items of all who wait, this one among them."""
        return await self._served(key, _Waiter(item), call, math.inf)

    async def _served(
        self, key: Hashable, waiter: _Waiter, call: Callable[[Sequence[Any]], Awaitable[T]], since: float
    ) -> T:
        calls = self._calls[key]
        calls.waiting[waiter] = None
        try:
            await anyio.lowlevel.checkpoint()  # Tasks that have woken together all arrive.
            while not waiter.is_served and calls.begun_at <= since:
                await (calls.ended.wait() if calls.ended else calls.make(call))
        finally:
            calls.waiting.pop(waiter, None)
        return cast("T", waiter.result if waiter.is_served else calls.result)

    def next_tick(self, interval: float) -> float:
        """When loops of this period are next due. They all wake together, and so their calls merge."""
        now = anyio.current_time()
        if self._first_tick is None:
            self._first_tick = now
        return self._first_tick + ((now - self._first_tick) // interval + 1) * interval

    async def tick(self, interval: float) -> None:
        with anyio.CancelScope(deadline=self.next_tick(interval)):
            await anyio.sleep_forever()
