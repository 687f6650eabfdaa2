"""`Scanner`: running one view's scans, at a limited rate, with their place stored after each page."""

import functools
import logging
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple

from materializer.database import Key, key_from_json, key_to_json
from materializer.database.row_faults import may_be_a_rows_fault
from materializer.errors import DatabaseError
from materializer.language import fingerprint
from materializer.store.java_positions import Positions
from materializer.store.scans import Scan, Scans
from materializer.store.views import Verified
from materializer.tasks import RateLimit
from materializer.view_kinds.protocol import Route, UnitSource
from materializer.views.extra_row_search import ExtraRowSearch, PassStep
from materializer.views.host import ViewHost
from materializer.views.java_scans import java_position
from materializer.views.lane import Trigger
from materializer.views.owned_steps import OwnedStep, drain
from materializer.views.scan_queue import ScanQueue

_PAGE = 4000

RateSource = Callable[[], Awaitable[float]]
"""Waits until a pass may read its next page, and gives its rate in rows a second."""


class _Stage(NamedTuple):
    """One stage of a scan: a step's source of units, or with none the search for that step's extra rows."""

    step: OwnedStep
    units: tuple[Route, UnitSource] | None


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

    async def _scan(self, number: int) -> None:
        """Runs the scan of this number until it ends or is stopped."""
        rate_limit = RateLimit(None)
        started_at = time.monotonic()
        rows_read = 0
        searches = functools.cache(lambda step: ExtraRowSearch(step.reader))
        while (scan := self._current()) and scan.number == number:
            ahead = (at for at in range(scan.stage, len(self._stages)) if self._has(scan, self._stages[at]))
            if (at := next(ahead, None)) != scan.stage:
                await drain(self._steps)  # The next step is to read totals that are whole.
                if at is None:
                    await self._finish(scan)
                    return
                await self._queue.update(functools.partial(Scans.changing, number=number, stage=at, cursor=None))
                continue
            stage = self._stages[scan.stage]
            rate_limit.rate = await self._rate_source() if self._rate_source else scan.rate or self._default_rate
            cursor = None if scan.cursor is None else key_from_json(scan.cursor)
            if stage.units:
                step = await self._reconcile_page(stage.step, *stage.units, cursor, rate_limit)
            else:
                step = await self._remove_extra_rows(scan, stage.step, searches(stage.step), cursor, rate_limit)
                if not step.finished and step.cursor == cursor:
                    continue  # There is no new place to store.
            rows_read += step.keys_read
            await self._store_place(scan, step, speed=rows_read / (time.monotonic() - started_at))

    async def _store_place(self, scan: Scan, step: PassStep, speed: float) -> None:
        place = {
            "stage": scan.stage + 1 if step.finished else scan.stage,
            "cursor": None if step.cursor is None else key_to_json(step.cursor),
            "done": scan.done + step.keys_read,
            "speed": speed,
        }
        await self._queue.update(lambda state: state.changing(scan.number, **place))
        await self._copy_position(self._queue.state.running)
        self._show_progress(min(0.99, scan.done / max(scan.total, 1)))

    async def _reconcile_page(
        self, of: OwnedStep, route: Route, source: UnitSource, cursor: Key | None, rate_limit: RateLimit
    ) -> PassStep:
        size = rate_limit.page_size(_PAGE)
        found = await self._health.retry(lambda: source.units(of.reader, cursor, size), self._name)
        await of.lanes.reconcile(route, found.units, Trigger.CHECK)
        metrics = self._health.metrics
        labels = (self._health.name, self._name, source.name)
        metrics.scanned.labels(*labels).inc(found.rows_read)
        metrics.scan_delay.labels(*labels).inc(await rate_limit.spend(found.rows_read) * 1000)
        return PassStep(found.rows_read, (), found.following, finished=found.following is None)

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
