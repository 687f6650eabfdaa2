"""`Clock`: the source of hints for a view that compares a column with the present time."""

import functools
import logging
from collections.abc import Awaitable, Callable, Sequence

import anyio

from materializer.database import Key
from materializer.database.paging import Pages
from materializer.planning.clock.plan import ClockPlan, WatchedColumn
from materializer.store.fences import Fence
from materializer.tasks import Completion, task_group
from materializer.view_kinds.clock import crossed_between, crossing_keys, look
from materializer.views.host import ViewHost
from materializer.views.lane import Trigger
from materializer.views.queues import LongTasks
from materializer.views.steps import RunningStep
from materializer.views.walker import Walker

_PAGE = 4000
_TICKS_IN_A_LAG = 2
"""The rest of the lag is for writing the rows."""


class Clock:
    """The mover of a view's stored time, which only grows.

    It raises that time before it reads the rows that have crossed, so that each is reconciled by the new one. Its
    position follows the writes, so a new owner reads again whatever may not have been written.
    """

    def __init__(
        self,
        host: ViewHost,
        plan: ClockPlan,
        steps: Sequence[RunningStep],
        fence: Fence,
        request_fill: Callable[[str], Awaitable[None]],
    ) -> None:
        self._plan = plan
        self._fence = fence
        self._request_fill = request_fill
        self._health = host.health
        self._period = host.settings.clock_lag / _TICKS_IN_A_LAG
        self._most_skew = host.store.db.tuning.most_clock_skew
        self._name = steps[-1].name
        self._read = steps[-1].reader.sources
        self._ticks = LongTasks()
        self._position: int | None = None
        self._may_go_back = False
        self._walkers = {
            each: Walker(host, step, each.walk, each.walk.source.table, LongTasks(), lambda _view, _error: None)
            for each in plan.watched
            for step in steps
            if each.walk in step.plan.walks
        }

    async def wind(self) -> tuple[int, int]:
        """One attempt to raise the stored time. It returns the position, and that time. No lane may run before this."""
        reading = await look(self._read, self._plan)
        is_far_ahead = reading.is_far_ahead(self._most_skew)
        if reading.position is None or (is_far_ahead and self._may_go_back):
            return await self._start_anew(reading.present)
        if is_far_ahead:
            message = f"its clock is far ahead of the database's: run `materializer verify --repair {self._name}`"
            self._health.log(logging.WARNING, message, self._name, repeats="clock ahead")
        now = max(reading.present, reading.now or 0)
        position = self._position or reading.position
        await self._fence.write([self._plan.set], {"clock": [(0, now, position)]})
        return position, now

    async def _start_anew(self, now: int) -> tuple[int, int]:
        """The first request outlasts a crash, and the second covers what a scan may have read before the write."""
        reason = "its clock starts anew"
        await self._request_fill(reason)
        self._position = None
        await self._fence.write([self._plan.set], {"clock": [(0, now, now)]})
        await self._request_fill(reason)
        return now, now

    async def mend(self) -> None:
        """Catches up, and goes back to the database's time if it is far ahead of that."""
        self._may_go_back = True
        try:
            await self.catch_up()
        finally:
            self._may_go_back = False

    async def run(self) -> None:
        async with task_group() as group:
            group.start_soon(self._ticks.work)
            while True:
                due = anyio.current_time() + self._period
                await self.catch_up()
                await anyio.sleep_until(due)

    async def catch_up(self) -> None:
        """Waits until the rows that had crossed before this call are reconciled, or are left to a scan."""
        completion = Completion()
        self._ticks.add("tick", self._name, self._tick, [completion])
        await completion.finish()

    async def _tick(self) -> None:
        position, now = await self._health.retry(self.wind, self._name)
        completion = Completion()
        ranges = functools.partial(crossed_between, self._read, self._plan, position, now)
        for watched, values in await self._health.retry(ranges, self._name):
            if values is None:
                await self._walkers[watched].view.request_scan(
                    "a time that it compares with has passed the range of its type"
                )
            else:
                await self._follow(watched, values, completion)
        await completion.finish()
        self._position = now

    async def _follow(self, watched: WatchedColumn, values: range, completion: Completion) -> None:
        walker = self._walkers[watched]

        async def next_page(cursor: Key | None) -> tuple[list[Key], Key | None]:
            attempt = functools.partial(crossing_keys, self._read, watched, values, _PAGE, cursor)
            return await self._health.retry(attempt, self._name)

        async for crossing in Pages(next_page):
            if not (keys := await walker.keys_to_follow(crossing)):
                continue
            if watched.walk.columns is None:
                await walker.view.request_scan(f"the time has come for a row of {watched.walk.source.table}")
                return
            await walker.follow_keys(keys, completion, Trigger.BULK)
