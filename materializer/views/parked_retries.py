"""Trying a view's parked keys again, at a cost that does not grow with their number unless they succeed.

A key that another row *blocks* costs little to retry, and many go in one batch. A key whose own data *fails* spoils
its batch and costs several queries, so those are tried in batches that start at one key and grow with each success.
"""

import contextlib
import functools
from collections.abc import AsyncGenerator, Callable

import anyio

from materializer.database import Key
from materializer.planning.routes import Route
from materializer.tasks import task_group
from materializer.views.blocking import waits_for_another_row
from materializer.views.lanes import Cause, Lanes
from materializer.views.scanner import Scanner

_PAGE = 1000
_FEW = 10
"""So many parked keys are all tried again by every wait."""
_FIRST_PAUSE_SECONDS = 5
_LONGEST_PAUSE_SECONDS = 300
_AFTER_A_FAILURE_SECONDS = 1


class Retries:
    """The owner's retries of one view's parked keys. If the view is `shared`, other processes free rows too."""

    def __init__(self, lanes: Lanes, scanner: Scanner, *, shared: bool) -> None:
        self._lanes = lanes
        self._parking = lanes.parking
        self._writer = lanes.writer
        self._scanner = scanner
        self._shared = shared
        self._freed_at_last_pass: int | None = None
        self._unblocking = anyio.Lock()

    async def run(self) -> None:
        async with task_group() as group:
            group.start_soon(self._unblock_when_rows_are_freed)
            pause = _FIRST_PAUSE_SECONDS
            while True:
                if await self._are_few():
                    await self.retry_all()
                else:
                    await self._retry(waits_for_another_row)
                    await self._retry_failing(stop_at_a_failure=False)
                await anyio.sleep(pause)
                pause = _FIRST_PAUSE_SECONDS if self._parking.is_empty else min(pause * 2, _LONGEST_PAUSE_SECONDS)

    async def retry_all(self) -> None:
        await self._retry(lambda _: True)
        self._parking.has_foreign = False
        await self.unblock()

    async def retry_for_a_wait(self) -> None:
        """It may store a sweep. Of many keys, it tries only as many as succeed."""
        if self._parking.has_foreign or await self._are_few():
            await self.retry_all()
        else:
            await self._retry_failing(stop_at_a_failure=True)

    async def unblock(self) -> None:
        """Retries the blocked keys if anything was freed since their last try, and again while that helps."""
        if not self._lanes.plan.rows_can_block_each_other:
            return
        async with self._unblocking:
            counts: list[int] = []
            while self._writer.keys_freed != self._freed_at_last_pass or (self._shared and not counts):
                self._freed_at_last_pass = self._writer.keys_freed
                counts.append(await self._retry(waits_for_another_row))
                # A pass in which rows only vacate their values leaves them as many for the next.
                if not counts[-1] or (len(counts) > 2 and counts[-1] >= counts[-3]):
                    return

    async def _unblock_when_rows_are_freed(self) -> None:
        while self._lanes.plan.rows_can_block_each_other:
            await self._writer.freed.until(lambda: self._writer.keys_freed != self._freed_at_last_pass)
            await self.unblock()
            await anyio.sleep(1)

    async def _are_few(self) -> bool:
        if self._parking.is_empty:
            return True
        return len(await self._lanes.health.retry(lambda: self._parking.table.page("", _FEW + 1))) <= _FEW

    async def _retry(self, is_chosen: Callable[[str], bool]) -> int:
        """Tries the keys that were parked with a chosen error, and returns their number."""
        count = 0
        async for route, units in self._parked(is_chosen):
            await self._lanes.reconcile(route, units, Cause.BULK)
            count += len(units)
        return count

    async def _retry_failing(self, *, stop_at_a_failure: bool) -> None:
        size = 1
        async with contextlib.aclosing(self._parked(lambda error: not waits_for_another_row(error))) as parked:
            async for route, units in parked:
                while units:
                    some, units = units[:size], units[size:]
                    times_parked = self._parking.times_parked
                    await self._lanes.reconcile(route, some, Cause.BULK)
                    if self._parking.times_parked == times_parked:
                        size = min(size * 2, _PAGE)
                    elif stop_at_a_failure:
                        return
                    else:
                        size = 1
                        await anyio.sleep(_AFTER_A_FAILURE_SECONDS)

    async def _parked(self, is_chosen: Callable[[str], bool]) -> AsyncGenerator[tuple[Route, list[Key]]]:
        """Keys that mean nothing under the present plan give way to a sweep."""
        parking, after = self._parking, ""
        while not parking.is_empty:
            page = await self._lanes.health.retry(functools.partial(parking.table.page, after, _PAGE))
            units, foreign = parking.sort({name: row for name, row in page.items() if is_chosen(row.error or "")})
            if foreign:
                await self._scanner.sweep("keys were parked under another plan")
                values = {"view_path": parking.table.path, "unpark": [(name,) for name in foreign]}
                await self._scanner.write(parking.table.unpark, values)
            for route, some in units.items():
                parking.remember(route, some)
                yield route, some
            if len(page) < _PAGE:
                return
            after = max(page)
