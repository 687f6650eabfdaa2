"""Trying a view's parked units again, at a cost that does not grow with their number unless they succeed.

A unit that another row *blocks* costs little to retry, and many go in one batch. One whose own data *fails* spoils
its batch and costs several queries, so those are tried in batches that start at one unit and grow with each success.
"""

import contextlib
from collections.abc import AsyncGenerator, Callable, Sequence

import anyio

from materializer.database import Key
from materializer.database.paging import Pages
from materializer.health import Health
from materializer.store.parked import ParkedRow
from materializer.tasks import task_group
from materializer.view_kinds.protocol import Route
from materializer.views.blocking import waits_for_another_row
from materializer.views.lane import Trigger
from materializer.views.scan_queue import ScanQueue
from materializer.views.steps import RunningStep

_LARGEST_BATCH = 1000
_FEW = 10
"""So many parked units are all tried again by every wait."""
_FIRST_PAUSE_SECONDS = 5
_LONGEST_PAUSE_SECONDS = 300
_AFTER_A_FAILURE_SECONDS = 1


class ParkedRetries:
    """The owner's retries of one view's parked units. If the view is `shared`, other processes free rows too."""

    def __init__(self, steps: Sequence[RunningStep], scans: ScanQueue, health: Health, *, shared: bool) -> None:
        lanes = steps[-1].lanes  # Only the view's own rows can block each other.
        self._lanes = {route: step.lanes for step in steps for route in step.reader.routes}
        self._writer = lanes.writer
        self._parking = lanes.writer.parking
        self._rows_can_block = lanes.writer.view.plan.rows_can_block_each_other
        self._scans = scans
        self._health = health
        self._shared = shared
        self._freed_at_last_pass: int | None = None
        self._unblocking = anyio.Lock()

    async def run(self) -> None:
        async with task_group() as group:
            if self._rows_can_block:
                group.start_soon(self._unblock_when_rows_are_freed)
            pause = _FIRST_PAUSE_SECONDS
            while True:
                if self._parking.is_empty:
                    await self._parking.changed.until(lambda: not self._parking.is_empty)
                    pause = _FIRST_PAUSE_SECONDS
                elif await self._are_few():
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
        """Retries as much as a wait should: all of a few units, and of many only as many as succeed."""
        if self._parking.has_foreign or await self._are_few():
            await self.retry_all()
        else:
            await self._retry_failing(stop_at_a_failure=True)

    async def unblock(self) -> None:
        """Retries the blocked units if anything was freed since their last try, and again while that helps."""
        if not self._rows_can_block:
            return
        async with self._unblocking:
            counts: list[int] = []
            while self._writer.times_freed != self._freed_at_last_pass or (self._shared and not counts):
                self._freed_at_last_pass = self._writer.times_freed
                counts.append(await self._retry(waits_for_another_row))
                # A pass in which rows only vacate their values leaves them as many for the next.
                if not counts[-1] or (len(counts) > 2 and counts[-1] >= counts[-3]):
                    return

    async def _unblock_when_rows_are_freed(self) -> None:
        while True:
            await self._writer.freed.until(lambda: self._writer.times_freed != self._freed_at_last_pass)
            await self.unblock()
            await anyio.sleep(1)

    async def _are_few(self) -> bool:
        if self._parking.is_empty:
            return True
        return not await self._health.retry(lambda: self._parking.table.has_more_than(_FEW))

    async def _retry(self, is_chosen: Callable[[str], bool]) -> int:
        """Tries the units that were parked with a chosen error, and returns their number."""
        count = 0
        async for route, units in self._parked(is_chosen):
            await self._lanes[route].reconcile(route, units, Trigger.BULK)
            count += len(units)
        return count

    async def _retry_failing(self, *, stop_at_a_failure: bool) -> None:
        size = 1
        async with contextlib.aclosing(self._parked(lambda error: not waits_for_another_row(error))) as parked:
            async for route, units in parked:
                while units:
                    some = units[:size]
                    units = units[size:]
                    times_parked = self._parking.times_parked
                    await self._lanes[route].reconcile(route, some, Trigger.BULK)
                    if self._parking.times_parked == times_parked:
                        size = min(size * 2, _LARGEST_BATCH)
                    elif stop_at_a_failure:
                        return
                    else:
                        size = 1
                        await anyio.sleep(_AFTER_A_FAILURE_SECONDS)

    async def _parked(self, is_chosen: Callable[[str], bool]) -> AsyncGenerator[tuple[Route, list[Key]]]:
        """The units parked with a chosen error. Those that mean nothing under this plan give way to a scan."""
        parking = self._parking

        async def next_page(after: str | None) -> tuple[dict[str, ParkedRow], str | None]:
            return await self._health.retry(lambda: parking.table.page(after))

        if parking.is_empty:
            return
        async for rows in Pages(next_page):
            units, foreign = parking.sort({name: row for name, row in rows.items() if is_chosen(row.error or "")})
            if foreign:
                await self._scans.request("keys were parked under another plan")
                await self._scans.write(parking.table.unparking(foreign))
            for route, some in units.items():
                parking.remember(route, some)
                yield route, some
            if parking.is_empty:
                return
