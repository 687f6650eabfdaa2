"""`Scanner`: running one view's scans, at a limited rate, with their place stored after each page."""

import functools
import logging
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple

import anyio

from materializer.database import Key, key_from_json, key_to_json
from materializer.database.row_faults import may_be_a_rows_fault
from materializer.errors import DatabaseError
from materializer.language import fingerprint
from materializer.store.java_positions import Positions
from materializer.store.scans import Scan, Scans
from materializer.store.views import Verified
from materializer.tasks import RateLimit, task_group
from materializer.view_kinds.protocol import Route, UnitSource
from materializer.views.extra_row_search import ExtraRowSearch, PassStep
from materializer.views.host import ViewHost
from materializer.views.java_scans import java_position
from materializer.views.owned_steps import OwnedStep, drain
from materializer.views.scan_queue import ScanQueue
from materializer.views.unit_pass import UnitPass

RateSource = Callable[[], Awaitable[float]]
"""Waits until a pass may read its next page, and gives its rate in rows a second."""


class _Stage(NamedTuple):
    """One stage of a scan: a step's source of units, or with none the search for that step's extra rows."""

    step: OwnedStep
    units: tuple[Route, UnitSource] | None


class _Pace(NamedTuple):
    """A scan's limit, and the time and the count of rows at which this owner took it up."""

    limit: RateLimit
    started_at: float
    done_before: int

    def speed(self, done: int) -> float:
        return (done - self.done_before) / (time.monotonic() - self.started_at)


class Scanner:
    """The worker that runs the scans in a view's queue.

    `positions`, if given, gets a copy of each place. `rate_source`, if given, outranks the scans' own rates.
    """

    def __init__(
        self,
        host: ViewHost,
        queue: ScanQueue,
        steps: Sequence[OwnedStep],
        positions: Positions | None,
        rate_source: RateSource | None,
    ) -> None:
        self._health = host.health
        self._default_rate = host.settings.scan_rate
        self._queue = queue
        self._steps = steps
        self._view = steps[-1].reader
        self._parking = steps[-1].lanes.writer.parking
        self._name = self._view.plan.name
        self._positions = positions
        self._rate_source = rate_source
        self._stages = [_Stage(step, units) for step in steps for units in (*step.reader.unit_sources, None)]

    async def run(self) -> None:
        active = self._health.metrics.scan_active.labels(self._health.name, self._name)
        try:
            while True:
                active.set(0)
                await self._copy_position(self._queue.state.running)
                await self._queue.until_due()
                active.set(1)
                await self._begin()
                if scan := self._current():
                    self._health.log(logging.INFO, f"scanning, because {scan.reason}", self._name)
                    await self._scan(scan.number)
        finally:
            active.set(0)
            self._show_progress(0)

    async def _begin(self) -> None:
        total = 0
        for scan in self._queue.state.waiting[:1]:
            for stage in self._stages[0 if scan.whole else scan.stage :]:
                if self._has(scan, stage):
                    total += await self._health.retry(functools.partial(_estimate, stage), self._name)
        await self._queue.update(lambda state: state.beginning(total, time.time()))

    def _current(self) -> Scan | None:
        state = self._queue.state
        return None if state.stopped else state.running

    def _has(self, scan: Scan, stage: _Stage) -> bool:
        """Whether the scan goes through this stage."""
        plan = stage.step.plan
        if stage.units:  # Totals that began empty have come from deltas alone, and need no recount.
            return scan.leftovers or bool(plan.walks)
        # While a view is filled, the steps that read totals are not told which groups are gone.
        totals = {step.plan.target.path for step in self._steps[:-1]}
        may_have_extra_rows = scan.leftovers or any(walk.table.path in totals for walk in plan.walks)
        return may_have_extra_rows and stage.step.remover is not None and not plan.keeps_rows

    def _still(self, number: int) -> Scan | None:
        """The scan of this number, unless it has ended or is stopped."""
        return scan if (scan := self._current()) and scan.number == number else None

    async def _scan(self, number: int) -> None:
        """Runs the scan of this number until it ends or is stopped."""
        if not (first := self._still(number)):
            return
        pace = _Pace(RateLimit(None), time.monotonic(), first.done)
        while scan := self._still(number):
            ahead = (at for at in range(scan.stage, len(self._stages)) if self._has(scan, self._stages[at]))
            if (at := next(ahead, None)) == scan.stage:
                await self._go_through_stage(scan, pace)
                continue
            await drain(self._steps)  # The next step is to read totals that are whole.
            if at is None:
                await self._finish(scan)
                return
            await self._queue.update(functools.partial(Scans.changing, number=number, stage=at, cursor=None))

    async def _go_through_stage(self, scan: Scan, pace: _Pace) -> None:
        """Goes on from the scan's place. Each new place is stored beside the work on the next page, in their order."""
        stage = self._stages[scan.stage]
        cursor = None if scan.cursor is None else key_from_json(scan.cursor)
        done = scan.done
        next_step = self._steps_of(scan, stage, pace.limit)
        storing = anyio.Semaphore(1)

        async def store(step: PassStep, done: int) -> None:
            await self._store_place(scan, step, done, pace.speed(done))
            storing.release()

        async with task_group() as group:
            while now := self._still(scan.number):
                pace.limit.rate = await self._rate_source() if self._rate_source else now.rate or self._default_rate
                step = await next_step(cursor)
                if not (stage.units or step.finished) and step.cursor == cursor:
                    continue  # There is no new place to store.
                cursor = step.cursor
                done += step.keys_read
                await storing.acquire()
                group.start_soon(store, step, done)
                if step.finished:
                    break

    def _steps_of(self, scan: Scan, stage: _Stage, limit: RateLimit) -> Callable[[Key | None], Awaitable[PassStep]]:
        if stage.units:
            return UnitPass(self._health, self._name, stage.step, *stage.units, limit).step
        search = ExtraRowSearch(stage.step.reader)
        return lambda cursor: self._remove_extra_rows(scan, stage.step, search, cursor, limit)

    async def _store_place(self, scan: Scan, step: PassStep, done: int, speed: float) -> None:
        place = {
            "stage": scan.stage + 1 if step.finished else scan.stage,
            "cursor": None if step.cursor is None else key_to_json(step.cursor),
            "done": done,
            "speed": speed,
        }
        await self._queue.update(lambda state: state.changing(scan.number, **place))
        await self._copy_position(self._queue.state.running)
        self._show_progress(min(0.99, done / max(scan.total, 1)))

    async def _remove_extra_rows(
        self, scan: Scan, of: OwnedStep, search: ExtraRowSearch, cursor: Key | None, rate_limit: RateLimit
    ) -> PassStep:
        assert of.remover
        step: PassStep | None = None
        times_mended = self._parking.times_mended
        with self._health.failures(self._name) as failures:
            while True:
                try:
                    step = step or await self._health.retry(lambda: search.step(cursor, rate_limit), self._name)
                    await of.remover.remove(step.suspects)
                    return step
                except DatabaseError as error:
                    if not may_be_a_rows_fault(error):
                        raise
                    if await self._health.retry(lambda: self._parking.table.has_more_than(0), self._name):
                        return await self._give_up_search(scan, error, times_mended)
                    await failures.pause_after(error)

    async def _give_up_search(self, scan: Scan, error: DatabaseError, times_mended: int) -> PassStep:
        """One bad source row fails any pass over the query. It is parked and reported, and the rest must flow on."""
        self._health.log(logging.WARNING, f"cannot look for extra rows: {error}", self._name, repeats="extra rows")
        await self._queue.request_after_failed_search(times_mended)
        await self._queue.update(lambda state: state.changing(scan.number, whole=False))
        return PassStep(0, (), None, finished=True)

    async def _finish(self, scan: Scan) -> None:
        plan = self._view.plan
        self._show_progress(1)
        await self._copy_position(None)
        columns = (
            {"verified": Verified(time.time(), fingerprint(plan.view), plan.target.identity)} if scan.whole else {}
        )
        await self._queue.update(lambda state: state.finishing(scan.number), **columns)
        if not self._queue.state.waiting:
            self._steps[-1].lanes.writer.note_scans_ended()
        self._health.log(logging.INFO, f"the scan has finished, after {scan.done} rows", self._name)

    def _show_progress(self, share: float) -> None:
        self._health.metrics.scan_progress.labels(self._health.name, self._name).set(share)

    async def _copy_position(self, scan: Scan | None) -> None:
        if (positions := self._positions) is not None:
            position = java_position(scan, self._view)
            await self._health.retry(lambda: positions.set(self._name, position), self._name)


async def _estimate(stage: _Stage) -> int:
    """About how many rows a stage counts as done."""
    reader = stage.step.reader
    if stage.units:
        return await stage.units[1].estimate(reader)
    return 0 if reader.plan.traits.needs_search else await reader.estimate_table_rows()
