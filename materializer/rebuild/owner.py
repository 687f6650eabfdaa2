"""The rebuilds of one handler's views, as its owner carries them out."""

import collections

import anyio

from materializer.language.syntax import View
from materializer.rebuild import swap
from materializer.rebuild.blocked_rollback import roll_back_if_blocked
from materializer.rebuild.host import ActiveRebuilds, HandlerHost, LiveHandler, Shadow
from materializer.rebuild.phases import ShadowBuilder
from materializer.rebuild.progress import Progress
from materializer.rebuild.run import RebuildRun
from materializer.rebuild.state import SHADOWED, Phase, Rebuild
from materializer.rebuild.table import RebuildTable
from materializer.restarts import Restart
from materializer.store.rebuild_status import CHANGING_TABLES
from materializer.store.views import ViewStore
from materializer.tasks import Signal, task_group

_IDLE_SECONDS, _ACTIVE_SECONDS = 30, 1


async def _share_doubt(run: RebuildRun) -> None:
    """Doubts are noted only for views, but a source column that has lost its values leaves the shadow as stale."""
    live = ViewStore(run.tables, run.view.name)
    shadow = ViewStore(run.tables, run.rebuild.order.shadow)
    if doubt := (await live.read()).doubt:
        await shadow.set(doubt=doubt)


async def _change_tables(run: RebuildRun) -> None:
    if run.rebuild.phase is Phase.SWAPPING:
        await swap.swap(run)
    if run.rebuild.phase is Phase.CLEANING:
        await swap.clear_up(run)


class Rebuilder:
    """The rebuilds of one handler's job. Its methods are called under the handler's lock, except the first."""

    def __init__(self, host: HandlerHost) -> None:
        self._host = host
        self._health = host.views.health
        self._runs: dict[str, RebuildRun] = {}
        self._asked = self._answered = 0
        self._changed = Signal()

    async def _active(self) -> list[tuple[View, RebuildTable, Rebuild]]:
        active = []
        definitions, by_destination = self._host.definitions, collections.defaultdict(list)
        for name in handler.views if (handler := definitions.handlers.get(self._health.name)) else ():
            by_destination[definitions.views[name].destination].append(definitions.views[name])
        for views in by_destination.values():
            store = RebuildTable(await self._host.views.store.beside(views[0]))
            rows = await store.rows()
            for view in views:
                if (row := rows.get(store.db.path(view.name))) and row.rebuild.is_active:
                    active.append((view, store, row.rebuild))
        return active

    async def is_changing_tables(self) -> bool:
        """Whether a swap or a clearing up must be finished before the handler's tables can be judged."""
        return any(rebuild.phase in CHANGING_TABLES for _, _, rebuild in await self._active())

    async def finish_changing_tables(self) -> None:
        """One attempt at that work alone."""
        for view, store, rebuild in await self._active():
            if rebuild.phase in CHANGING_TABLES:
                await _change_tables(await RebuildRun.take(self._host.views, view, store))

    async def prepare(self) -> ActiveRebuilds:
        """One attempt to take the rebuilds over, made at each start before anything else is read or written."""
        self._runs, shadows = {}, []
        for view, store, _ in await self._active():
            run = await RebuildRun.take(self._host.views, view, store)
            if run.control.cancel and run.rebuild.phase in (Phase.QUEUED, *SHADOWED):
                await run.give_up(None)
            await _change_tables(run)
            if run.rebuild.is_active:
                self._runs[view.name] = run
            if run.rebuild.phase in SHADOWED:
                await _share_doubt(run)
                shadows.append(await run.shadow())
        await roll_back_if_blocked(self._host, self._runs)
        return ActiveRebuilds(tuple(shadows), frozenset(self._runs))

    async def reject(self, shadow: Shadow, reason: str) -> None:
        """Gives up the rebuild of a shadow that cannot be run."""
        await self._runs[shadow.of].give_up(reason)

    async def refresh(self) -> None:
        """Returns once what is stored about the rebuilds has taken effect."""
        self._asked = number = self._asked + 1
        self._changed.notify()
        await self._changed.until(lambda: self._answered >= number)

    async def run(self, handler: LiveHandler) -> None:
        """Carries the rebuilds out beside the handler, until it is cancelled."""
        health, meters = self._health, dict[str, Progress]()
        try:
            async with task_group() as group:
                while True:
                    number = self._asked
                    for view, store, _ in await health.retry(self._active):
                        if view.name not in self._runs:
                            await self._adopt(view, store)
                    for name, run in self._runs.items():
                        run.beside = [each.path for each in self._runs.values()]
                        await health.retry(run.take_turn, name)
                        if run.control.cancel:
                            raise Restart(f"the rebuild of {name} is cancelled")
                        if name not in meters:
                            shadow = handler.views.get(run.rebuild.order.shadow)
                            builder = ShadowBuilder(self._host, run, shadow, handler)
                            meters[name] = Progress(self._host.views, run, builder)
                            group.start_soon(builder.run)
                        await meters[name].publish(self._host.lag())
                    self._answered = number
                    self._changed.notify()
                    with anyio.move_on_after(_ACTIVE_SECONDS if self._runs else _IDLE_SECONDS):
                        await self._changed.until(lambda: self._asked > self._answered)
        finally:
            for meter in meters.values():
                meter.withdraw()

    async def _adopt(self, view: View, store: RebuildTable) -> None:
        health = self._health
        run = await health.retry(lambda: RebuildRun.take(self._host.views, view, store), view.name)
        if run.rebuild.phase is not Phase.QUEUED:
            raise Restart(f"the rebuild of {view.name} is {run.rebuild.phase}")
        self._runs[view.name] = run
