"""Small tools for tasks that wait on each other."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterable, Sequence
from typing import Any, TypeVar

import anyio
from anyio.abc import TaskGroup

T = TypeVar("T")


@contextlib.asynccontextmanager
async def task_group() -> AsyncIterator[TaskGroup]:
    """A task group that raises its first error as it is. The later ones are that error's echoes."""
    try:
        async with anyio.create_task_group() as group:
            yield group
    except BaseExceptionGroup as errors:
        first = errors.exceptions[0]
        raise first from first.__cause__


@contextlib.asynccontextmanager
async def background(*loops: Callable[[], Coroutine[Any, Any, object]]) -> AsyncIterator[TaskGroup]:
    """Runs `loops`, and whatever else is started in the group, until the block ends."""
    async with task_group() as group:
        for loop in loops:
            group.start_soon(loop)
        yield group
        group.cancel_scope.cancel()


async def gather(calls: Iterable[Awaitable[T]]) -> list[T]:
    """The results of the calls, which run side by side. The first error cancels the rest."""
    pending = list(calls)
    results: dict[int, T] = {}

    async def collect(number: int) -> None:
        results[number] = await pending[number]

    async with task_group() as group:
        for number in range(len(pending)):
            group.start_soon(collect, number)
    return [results[number] for number in range(len(pending))]


async def in_groups(call: Callable[[T], Coroutine[Any, Any, object]], items: Sequence[T], size: int) -> None:
    """Makes the call for each item, `size` of them side by side. The first of each group costs no task."""
    for start in range(0, len(items), size):
        first, *others = items[start : start + size]
        if not others:
            await call(first)
            continue
        async with task_group() as group:
            for item in others:
                group.start_soon(call, item)
            await call(first)


@contextlib.asynccontextmanager
async def hosted(resource: contextlib.AbstractAsyncContextManager[T]) -> AsyncIterator[T]:
    """Holds `resource` in a task of its own, which ends before this block does.

    The host's code then runs inside none of our cancel scopes: we can never cancel it, it may leave
    the block from another task (as test fixtures do), and a native `Task.cancel()`, which no shield
    stops, cannot cut our clean-up short.
    """
    scope = anyio.CancelScope()
    entered = asyncio.get_running_loop().create_future()

    async def hold() -> None:
        with scope:
            async with resource as value:
                entered.set_result(value)
                await anyio.sleep_forever()

    task = asyncio.create_task(hold(), name="materializer")
    try:
        await asyncio.wait([task, entered], return_when=asyncio.FIRST_COMPLETED)
        if not entered.done():
            task.result()
        yield entered.result()
    finally:
        scope.cancel()
        with anyio.CancelScope(shield=True):
            await _await_despite_cancellation(task)
    task.result()


async def _await_despite_cancellation(task: "asyncio.Task[None]") -> None:
    cancelled = None
    while not task.done():
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError as error:
            cancelled = error
    if cancelled:
        raise cancelled


async def unless(watch: Callable[[], Awaitable[object]], call: Callable[[], Awaitable[object]]) -> bool:
    """Makes the call, and gives it up if `watch` returns first. The result says whether the call ended."""

    async def cancel_after_watch() -> None:
        await watch()
        scope.cancel()

    with anyio.CancelScope() as scope:
        async with background(cancel_after_watch):
            await call()
    return not scope.cancelled_caught


class Signal:
    """A notice that some state has changed, for any number of tasks that wait on it."""

    def __init__(self) -> None:
        self._event: anyio.Event | None = None

    def notify(self) -> None:
        if self._event:
            self._event.set()
            self._event = None

    async def wait(self) -> None:
        self._event = self._event or anyio.Event()
        await self._event.wait()

    async def until(self, condition: Callable[[], object]) -> None:
        while not condition():
            await self.wait()


class Completion:
    """A count of the unfinished work that one feed batch, page or request stands for.

    It starts with one hold, its maker's, so that it cannot finish while work is still being added.
    """

    def __init__(self, on_done: Callable[[], None] | None = None) -> None:
        self._holds = 1
        self._done = Signal()
        self._on_done = on_done or self._done.notify

    def hold(self) -> None:
        self._holds += 1

    def release(self) -> None:
        self._holds -= 1
        if not self._holds:
            self._on_done()

    async def finish(self) -> None:
        """Gives up the maker's hold and waits for all the others."""
        self.release()
        await self._done.until(lambda: not self._holds)


class RateLimit:
    """A limit of `rate` rows a second on a loop. With a rate of None there is no limit."""

    def __init__(self, rate: float | None) -> None:
        self.rate = rate
        self._due = anyio.current_time()

    def page_size(self, most: int) -> int:
        """A size small enough that a slow loop still moves, and saves its place, several times a second."""
        return max(1, min(most, int(self.rate / 5))) if self.rate else most

    async def spend(self, rows: int) -> float:
        """Waits until these rows are paid for, and returns the wait."""
        now = anyio.current_time()
        self._due = max(now, self._due + rows / self.rate) if self.rate else now
        await anyio.sleep(self._due - now)
        return self._due - now


class Polling:
    """An endless loop whose pauses grow, for waiting on another process."""

    def __init__(self, longest: float = 0.25) -> None:
        self._pause = 0.0
        self._longest = longest

    def __aiter__(self) -> "Polling":
        return self

    async def __anext__(self) -> None:
        await anyio.sleep(self._pause)
        self._pause = min(self._longest, self._pause * 1.5 + 0.01)
