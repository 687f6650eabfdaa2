"""Scans and sweeps of one view: rate-limited, resumable, and stored before anything relies on them."""

import contextlib
import logging
import time
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

import anyio
import attrs

from materializer.database import Key, java_key_from_json, java_key_to_json, key_from_json, key_to_json
from materializer.database.paging import may_be_a_rows_fault, page, project
from materializer.errors import DatabaseError
from materializer.jobs.extension import Governor
from materializer.language import fingerprint
from materializer.planning.access import Pager
from materializer.planning.plan import ViewPlan
from materializer.planning.yql import Query
from materializer.store.context import Context
from materializer.store.fences import Fence
from materializer.store.java_positions import Positions
from materializer.store.views import Scan, Scans, Verified, ViewStore
from materializer.tasks import Pace, Signal
from materializer.view_kinds.joined.diff import ViewReader, estimate_main_rows
from materializer.views.extra_row_removal import Leftovers
from materializer.views.extra_row_search import ExtraRowSearch, SearchStep
from materializer.views.lanes import Cause, Lanes
from materializer.views.shared_writer import SharedLeftovers

_PAGE = 4000


def resumed_from_java(scans: Scans, plan: ViewPlan, position: str | None) -> Scans:
    """Goes on with a scan that the Java tool left. Its parts share one position, so only a lone part can trust it."""
    if position is None or scans.waiting:
        return scans
    cursor = None
    if len(plan.parts) == 1 and position.strip() != "{}":
        with contextlib.suppress(ValueError):
            cursor = key_to_json(java_key_from_json(plan.parts[0].main.table.key_columns, position))
    scan = Scan(scans.issued + 1, "a scan was interrupted", whole=cursor is None, cursor=cursor)
    return attrs.evolve(scans, running=scan, issued=scan.number)


class Scanner:
    """`positions`, if given, gets a copy of each position, for the Java tool and its users' queries."""

    def __init__(
        self,
        context: Context,
        view: ViewReader,
        lanes: Lanes,
        leftovers: Leftovers | SharedLeftovers,
        store: ViewStore,
        fence: Fence,
        state: Scans,
        positions: Positions | None,
    ) -> None:
        self.state = state
        self.changed = Signal()
        self.governor: Governor | None = None
        self.forward: Callable[[str, bool], Awaitable[None]] | None = None  # In a process that is not the owner.
        self._context = context
        self._view = view
        self._name = view.plan.name
        self._lanes = lanes
        self._health = lanes.health
        self._leftovers = leftovers
        self._store = store
        self._fence = fence
        self._positions = positions
        self._saving = anyio.Lock()
        self._hurried = 0
        self._futile_until_mended: int | None = None  # `times_mended`, while a sweep is owed only for a failed search.
        self._stages = [(r, m, Pager.of(m.part.main.table)) for r in view.plan.routes for m in r.members]

    async def sweep(self, reason: str, *, lazy: bool = False) -> None:
        """Returns once a pass that has read nothing yet is stored."""
        if self.forward:
            return await self.forward(reason, lazy)
        await self._update(lambda state: state.asking(reason, lazy=lazy))
        self._futile_until_mended = None
        return None

    async def take_requests(self) -> None:
        """Stores the sweeps that other processes have asked for."""
        row = await self._health.retry(self._store.read, self._name)
        for name, asked in row.asked.items():
            await self.sweep(asked.reason, lazy=name == "sweep_later")
            await self.write(*self._store.clearing(name, row))

    async def start(self, rate: int | None, *, join: bool) -> int:
        """An operator's scan. With `join`, a whole one that is under way will do."""

        def started(state: Scans) -> Scans:
            state = attrs.evolve(state, stopped=False)
            if (join or self.state.stopped) and state.running and state.running.whole and not state.pending:
                return attrs.evolve(state, running=attrs.evolve(state.running, rate=rate or state.running.rate))
            return state.asking("it was asked for", needed=False, rate=rate)

        await self._update(started)
        return self.state.issued

    async def stop(self) -> bool:
        """Drops the scans that were only asked for. A needed one keeps its place until it is started again."""

        def stopped(state: Scans) -> Scans:
            running, pending = (scan if scan and scan.needed else None for scan in (state.running, state.pending))
            return attrs.evolve(state, running=running, pending=pending, stopped=bool(running or pending))

        had_any = bool(self.state.waiting)
        await self._update(stopped)
        if had_any:
            self._health.log(logging.INFO, "the scan was stopped", self._name)
        return had_any

    async def set_rate(self, rate: int | None) -> bool:
        def rated(state: Scans) -> Scans:
            running, pending = (scan and attrs.evolve(scan, rate=rate) for scan in (state.running, state.pending))
            return attrs.evolve(state, running=running, pending=pending)

        await self._update(rated)
        return bool(self.state.waiting)

    async def finish_waiting(self) -> None:
        """Makes the stored scans due, and waits for them. A search that would only fail again is left to its period."""
        is_futile = self._futile_until_mended == self._lanes.parking.times_mended and not self._context.settings.shared
        if is_futile and not self.state.running and self.state.pending and self.state.pending.lazy:
            return
        number = self._hurried = self.state.issued
        self.changed.notify()
        await self.changed.until(lambda: all(scan.number > number for scan in self.state.waiting))

    async def write(self, query: Query, values: Mapping[str, object]) -> None:
        """Lends the fence of the view's records."""
        async with self._saving:
            await self._health.retry(lambda: self._fence.write([query], values), self._name)

    async def _update(self, change: Callable[[Scans], Scans], **more: object) -> None:
        async with self._saving:
            if (state := change(self.state)) != self.state:
                query, values = self._store.setting(scans=state, **more)
                await self._health.retry(lambda: self._fence.write([query], values), self._name)
                self.state = state
                self.changed.notify()

    async def run(self) -> None:
        labels = (self._health.name, self._name)
        active, progress = self._context.metrics.scan_active.labels(*labels), self._context.metrics.scan_progress
        try:
            while True:
                active.set(0)
                await self._mirror(self.state.running)
                while (delay := self._delay()) > 0:
                    with anyio.move_on_after(delay):
                        await self.changed.wait()
                active.set(1)
                await self._begin()
                if scan := self.state.running:
                    await self._pass(scan.number, progress.labels(*labels).set)
        finally:
            active.set(0)
            progress.labels(*labels).set(0)

    def _delay(self) -> float:
        state = self.state
        if state.stopped or not state.waiting:
            return float("inf")
        if (scan := state.waiting[0]) is state.running or not scan.lazy or scan.number <= self._hurried:
            return 0
        period = self._context.settings.dict_scan_seconds
        return min(period, state.last_started_at + period - time.time())

    async def _begin(self) -> None:
        plan = self._view.plan
        total = await self._health.retry(lambda: estimate_main_rows(self._context.db, plan), self._name)
        if any(scan.leftovers for scan in self.state.waiting[:1]) and not (plan.needs_search or plan.keeps_rows):
            total += await self._health.retry(lambda: self._view.db.estimate_rows(plan.target.path), self._name)

        def begun(state: Scans) -> Scans:
            if state.running is None and state.pending and not state.stopped:
                state = attrs.evolve(state, running=state.pending, pending=None, last_started_at=time.time())
            return attrs.evolve(state, running=state.running and attrs.evolve(state.running, total=total))

        await self._update(begun)

    def _current(self, number: int) -> Scan | None:
        scan = self.state.running
        return scan if scan and scan.number == number and not self.state.stopped else None

    async def _pass(self, number: int, show_progress: Callable[[float], None]) -> None:
        pace, started, rows_read, announced = Pace(None), time.monotonic(), 0, False
        search: ExtraRowSearch | None = None
        while scan := self._current(number):
            if not announced:
                announced = True
                self._health.log(logging.INFO, f"scanning, because {scan.reason}", self._name)
            if scan.stage >= len(self._stages) + (scan.leftovers and not self._view.plan.keeps_rows):
                show_progress(1)
                return await self._finish(scan)
            pace.rate = await self.governor() if self.governor else scan.rate or self._context.settings.scan_rate
            cursor = None if scan.cursor is None else key_from_json(scan.cursor)
            if scan.stage < len(self._stages):
                rows, cursor = await self._main_keys(scan, cursor, pace)
                stage_is_over = cursor is None
            else:
                search = search or ExtraRowSearch(self._view)
                step = await self._view_keys(scan, search, cursor, pace)
                if not step.finished and step.cursor == cursor:
                    continue  # There is no new place to store.
                rows, cursor, stage_is_over = step.keys_read, step.cursor, step.finished
            rows_read += rows
            place = {
                "stage": scan.stage + stage_is_over,
                "cursor": None if cursor is None else key_to_json(cursor),
                "done": scan.done + rows,
                "speed": rows_read / (time.monotonic() - started),
            }
            await self._change_running(number, **place)
            await self._mirror(self.state.running)
            show_progress(min(0.99, scan.done / max(scan.total, 1)))
        return None

    async def _change_running(self, number: int, **fields: Any) -> None:
        def changed(state: Scans) -> Scans:
            mine = state.running is not None and state.running.number == number
            return (
                attrs.evolve(state, running=attrs.evolve(state.running, **fields)) if state.running and mine else state
            )

        await self._update(changed)

    async def _main_keys(self, scan: Scan, cursor: Key | None, pace: Pace) -> tuple[int, Key | None]:
        route, member, pager = self._stages[scan.stage]
        size, metrics = pace.page_size(_PAGE), self._context.metrics
        keys, cursor = await self._health.retry(lambda: page(self._view.sources, pager, cursor, size), self._name)
        await self._lanes.reconcile(route, project(keys, pager.columns, member.claim.unit), Cause.CHECK)
        labels = (self._health.name, self._name, member.part.part.alias)
        metrics.scanned.labels(*labels).inc(len(keys))
        metrics.scan_delay.labels(*labels).inc(await pace.spend(len(keys)) * 1000)
        return len(keys), cursor

    async def _view_keys(self, scan: Scan, search: ExtraRowSearch, cursor: Key | None, pace: Pace) -> SearchStep:
        step: SearchStep | None = None
        times_mended = self._lanes.parking.times_mended
        with self._health.trouble(self._name) as trouble:
            while True:
                try:
                    step = step or await self._health.retry(lambda: search.step(cursor, pace), self._name)
                    await self._leftovers.remove(step.suspects)
                    return step
                except DatabaseError as error:
                    if not may_be_a_rows_fault(error):
                        raise
                    if await self._health.retry(lambda: self._lanes.parking.table.page("", 1), self._name):
                        return await self._skip_leftovers(scan, error, times_mended)
                    await trouble.pause(error)

    async def _skip_leftovers(self, scan: Scan, error: DatabaseError, times_mended: int) -> SearchStep:
        """One bad source row fails any pass over the query. It is parked and reported, and the rest must flow on."""
        self._health.log(logging.WARNING, f"cannot look for leftover rows: {error}", self._name, repeats="leftovers")

        def asking(state: Scans) -> Scans:
            self._futile_until_mended = None if state.pending else times_mended
            return state.asking("the last scan could not look for leftover rows", lazy=True)

        await self._update(asking)
        await self._change_running(scan.number, whole=False)
        return SearchStep(0, (), None, finished=True)

    async def _finish(self, scan: Scan) -> None:
        plan = self._view.plan
        await self._mirror(None)

        def finished(state: Scans) -> Scans:
            return attrs.evolve(state, running=None, filled=True, finished=scan.number)

        verified = {"verified": Verified(time.time(), fingerprint(plan.view), plan.target.identity)}
        await self._update(finished, **(verified if scan.whole else {}))
        if not self.state.waiting:
            self._lanes.writer.redefined = frozenset()
        self._health.log(logging.INFO, f"the scan has finished, after {scan.done} rows", self._name)

    async def _mirror(self, scan: Scan | None) -> None:
        if (positions := self._positions) is None:
            return
        position = "{}" if scan else None
        if scan and scan.cursor and scan.stage == 0 and len(self._stages) == 1:
            with contextlib.suppress(ValueError):
                position = java_key_to_json(self._stages[0][2].cursor, key_from_json(scan.cursor))
        await self._health.retry(lambda: positions.set(self._name, position), self._name)
