"""The rebuilds of one handler's views, as its owner carries them out."""

import collections

import anyio

from materializer.language.syntax import View
from materializer.rebuild import swap
from materializer.rebuild.blocked_rollback import roll_back_if_blocked
from materializer.rebuild.host import ActiveRebuilds, HandlerHost, LiveHandler, Shadow
from materializer.rebuild.phases import ShadowBuilder
from materializer.rebuild.progress import ProgressReporter
from materializer.rebuild.run import RebuildRun
from materializer.rebuild.state import SHADOWED, Phase, Rebuild
from materializer.rebuild.table import RebuildTable
from materializer.restarts import Restart
from materializer.store.rebuild_status import CHANGING_TABLES
from materializer.store.views import ViewStore
from materializer.tasks import Signal, task_group

_IDLE_POLL_SECONDS = 30
_ACTIVE_POLL_SECONDS = 1


async def _copy_scan_reason(run: RebuildRun) -> None:
    """Gives the shadow its view's reason to scan.

    Such reasons are noted only for views, but a source column that has lost its values leaves the shadow as stale.
    """
    live = ViewStore(run.tables, run.view.name)
    shadow = ViewStore(run.tables, run.rebuild.spec.shadow)
    if doubt := (await live.read()).doubt:
        await shadow.set(doubt=doubt)


async def _change_tables(run: RebuildRun) -> None:
    """Does the swap or the clearing up that is due. A swap that fails leads on to the clearing up."""
    if run.rebuild.phase is Phase.SWAPPING:
        await swap.swap(run)
    if run.rebuild.phase is Phase.CLEANING:
        await swap.clear_up(run)


class Rebuilder:
    """The rebuilds of one handler's job. All but `is_changing_tables` is called under the handler's lock."""

    def __init__(self, host: HandlerHost) -> None:
        self._host = host
        self._health = host.views.health
        self._runs: dict[str, RebuildRun] = {}
        self._refreshes_asked = 0
        self._refreshes_done = 0
        self._changed = Signal()

    async def _active(self) -> list[tuple[View, RebuildTable, Rebuild]]:
        """The handler's views that have an active rebuild, each with the table that holds it."""
        active = []
        for views in self._views_by_destination():
            table = RebuildTable(await self._host.views.store.beside(views[0]))
            rows = await table.rows()
            for view in views:
                row = rows.get(table.db.path(view.name))
                if row and row.rebuild.is_active:
                    active.append((view, table, row.rebuild))
        return active

    def _views_by_destination(self) -> list[list[View]]:
        definitions = self._host.definitions
        handler = definitions.handlers.get(self._health.name)
        if handler is None:
            return []
        by_destination = collections.defaultdict(list)
        for name in handler.views:
            view = definitions.views[name]
            by_destination[view.destination].append(view)
        return list(by_destination.values())

    async def is_changing_tables(self) -> bool:
        """Whether a swap or a clearing up must be finished before the handler's tables can be judged."""
        return any(rebuild.phase in CHANGING_TABLES for _, _, rebuild in await self._active())

    async def finish_changing_tables(self) -> None:
        """One attempt to finish the swaps and clearings up, and nothing else."""
        for view, table, rebuild in await self._active():
            if rebuild.phase in CHANGING_TABLES:
                await _change_tables(await RebuildRun.take(self._host.views, view, table))

    async def prepare(self) -> ActiveRebuilds:
        """One attempt to take the rebuilds over, made at each start before anything else is read or written."""
        self._runs = {}
        shadows = []
        for view, table, _ in await self._active():
            run = await RebuildRun.take(self._host.views, view, table)
            if run.options.cancel and run.rebuild.phase in (Phase.QUEUED, *SHADOWED):
                await run.give_up(None)
            await _change_tables(run)
            if run.rebuild.is_active:
                self._runs[view.name] = run
            if run.rebuild.phase in SHADOWED:
                await _copy_scan_reason(run)
                shadows.append(await run.shadow())
        await roll_back_if_blocked(self._host, self._runs)
        return ActiveRebuilds(tuple(shadows), frozenset(self._runs))

    async def reject(self, shadow: Shadow, reason: str) -> None:
        """Gives up the rebuild of a shadow that cannot be run."""
        await self._runs[shadow.of].give_up(reason)

    async def refresh(self) -> None:
        """Returns once what is stored about the rebuilds has taken effect."""
        self._refreshes_asked += 1
        number = self._refreshes_asked
        self._changed.notify()
        await self._changed.until(lambda: self._refreshes_done >= number)

    async def run(self, handler: LiveHandler) -> None:
        """Carries the rebuilds out beside the handler, until it is cancelled."""
        reporters: dict[str, ProgressReporter] = {}
        try:
            async with task_group() as group:
                while True:
                    number = self._refreshes_asked
                    await self._take_new_rebuilds()
                    for name, run in self._runs.items():
                        await self._take_turn(run)
                        if name not in reporters:
                            shadow = handler.views.get(run.rebuild.spec.shadow)
                            builder = ShadowBuilder(self._host, run, shadow, handler)
                            reporters[name] = ProgressReporter(self._host.views, run, builder)
                            group.start_soon(builder.run)
                        await reporters[name].publish(self._host.lag())
                    self._refreshes_done = number
                    self._changed.notify()
                    with anyio.move_on_after(_ACTIVE_POLL_SECONDS if self._runs else _IDLE_POLL_SECONDS):
                        await self._changed.until(lambda: self._refreshes_asked > self._refreshes_done)
        finally:
            for reporter in reporters.values():
                reporter.clear_gauges()

    async def _take_new_rebuilds(self) -> None:
        for view, table, _ in await self._health.retry(self._active):
            if view.name not in self._runs:
                await self._take_queued(view, table)

    async def _take_queued(self, view: View, table: RebuildTable) -> None:
        """Takes over a rebuild that was asked for after the start. One that has got further needs a new start."""
        run = await self._health.retry(lambda: RebuildRun.take(self._host.views, view, table), view.name)
        if run.rebuild.phase is not Phase.QUEUED:
            raise Restart(f"the rebuild of {view.name} is {run.rebuild.phase}")
        self._runs[view.name] = run

    async def _take_turn(self, run: RebuildRun) -> None:
        run.own_paths = [each.path for each in self._runs.values()]
        await self._health.retry(run.take_turn, run.view.name)
        if run.options.cancel:
            raise Restart(f"the rebuild of {run.view.name} is cancelled")
