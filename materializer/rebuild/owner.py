"""The rebuilds of one handler's views, as its owner carries them out."""

from collections.abc import Awaitable, Callable, Sequence

import anyio

from materializer.deployment.stored import ViewAddress
from materializer.deployment.table import no_event, preview
from materializer.language.syntax import Handler
from materializer.rebuild import swap
from materializer.rebuild.blocked_rollback import roll_back_while_blocked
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
        self._views: Sequence[ViewAddress] = ()
        self._runs: dict[str, RebuildRun] = {}
        self._refreshes_asked = 0
        self._refreshes_done = 0
        self._changed = Signal()

    async def _active(self, views: Sequence[ViewAddress]) -> list[tuple[ViewAddress, RebuildTable, Rebuild]]:
        """Those of the views that have an active rebuild, each with the table that holds it."""
        store = self._host.views.store
        active = []
        for destination in dict.fromkeys(view.destination for view in views):
            table = RebuildTable(store.tables_in(await store.databases.of(destination)))
            rows = await store.merger.result(("rebuilds", table.db), table.rows)
            for view in (each for each in views if each.destination == destination):
                row = rows.get(table.db.path(view.name))
                if row and row.rebuild.is_active:
                    active.append((view, table, row.rebuild))
        return active

    async def _changing_tables(self) -> list[tuple[ViewAddress, RebuildTable]]:
        observed = await preview(self._host.views.store, no_event, handlers=[self._health.name])
        active = await self._active([observed.stored.addresses[place] for place in observed.observations])
        return [(view, table) for view, table, rebuild in active if rebuild.phase in CHANGING_TABLES]

    async def is_changing_tables(self) -> bool:
        """Whether a swap or a clearing up must be finished before the handler's tables can be judged."""
        return bool(await self._changing_tables())

    async def finish_changing_tables(self) -> None:
        """One attempt to finish the swaps and clearings up, and nothing else."""
        for view, table in await self._changing_tables():
            await _change_tables(await RebuildRun.take(self._host.views, view, table))

    async def prepare(self, views: Sequence[ViewAddress]) -> ActiveRebuilds:
        """One attempt to take these views' rebuilds over, made at each start before their tables are looked at."""
        self._views = views
        self._runs = {}
        shadows = []
        active = await self._active(views)
        for view, table, _ in active:
            run = await RebuildRun.take(self._host.views, view, table)
            if run.options.cancel and run.rebuild.phase in (Phase.QUEUED, *SHADOWED):
                await run.give_up(None)
            await _change_tables(run)
            if run.rebuild.is_active:
                self._runs[view.name] = run
            if run.rebuild.phase in SHADOWED:
                await _copy_scan_reason(run)
                shadows.append(await run.shadow())
        return ActiveRebuilds(tuple(shadows), frozenset(self._runs), were_any=bool(active))

    async def new_shadows(self) -> list[Shadow]:
        """The shadows of the rebuilds that are no rollbacks, whether or not their tables are made yet."""
        return [await run.shadow() for run in self._runs.values() if not run.rebuild.spec.is_rollback]

    async def roll_back_while(self, handler: Handler, is_blocked: Callable[[], Awaitable[bool]]) -> None:
        """For a handler that cannot start: carries out its rollbacks and raises Restart, or returns if it has none."""
        if rollbacks := [run for run in self._runs.values() if run.rebuild.spec.is_rollback]:
            await roll_back_while_blocked(self._host, handler, rollbacks, is_blocked)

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
                    merger = self._host.views.store.merger
                    pause = _ACTIVE_POLL_SECONDS if self._runs else _IDLE_POLL_SECONDS
                    with anyio.CancelScope(deadline=merger.next_tick(pause)):
                        await self._changed.until(lambda: self._refreshes_asked > self._refreshes_done)
        finally:
            for reporter in reporters.values():
                reporter.clear_gauges()

    async def _take_new_rebuilds(self) -> None:
        for view, table, _ in await self._health.retry(lambda: self._active(self._views)):
            if view.name not in self._runs:
                await self._take_queued(view, table)

    async def _take_queued(self, view: ViewAddress, table: RebuildTable) -> None:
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
