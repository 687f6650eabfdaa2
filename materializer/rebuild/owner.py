"""The rebuilds of one handler's views, as its owner carries them out."""

import collections

import anyio

from materializer.jobs.extension import Additions, Shadow
from materializer.jobs.handler import RunningHandler
from materializer.jobs.job import Job
from materializer.language.syntax import View
from materializer.rebuild import swap
from materializer.rebuild.blocked_rollback import roll_back_if_blocked
from materializer.rebuild.phases import Builder
from materializer.rebuild.progress import Progress
from materializer.rebuild.run import Journal
from materializer.rebuild.state import SHADOWED, Phase, Rebuild
from materializer.rebuild.store import Store
from materializer.store.fences import Restart
from materializer.store.rebuild_status import CHANGING_TABLES
from materializer.store.views import ViewStore
from materializer.tasks import Signal, task_group

_IDLE_SECONDS, _ACTIVE_SECONDS = 30, 1


async def _share_doubt(journal: Journal) -> None:
    """Doubts are noted only for views, but a source column that has lost its values leaves the shadow as stale."""
    live, shadow = (
        ViewStore(journal.context, journal.db, n) for n in (journal.view.name, journal.rebuild.order.shadow)
    )
    if doubt := (await live.read()).doubt:
        await shadow.set(doubt=doubt)


async def _change_tables(journal: Journal) -> None:
    if journal.rebuild.phase is Phase.SWAPPING:
        await swap.swap(journal)
    if journal.rebuild.phase is Phase.CLEANING:
        await swap.clear_up(journal)


class Rebuilder:
    """The `Extension` of every job."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._context = job.context
        self._journals: dict[str, Journal] = {}
        self._asked = self._answered = 0
        self._changed = Signal()

    async def _active(self) -> list[tuple[View, Store, Rebuild]]:
        active = []
        definitions, by_destination = self._job.definitions, collections.defaultdict(list)
        for name in handler.views if (handler := definitions.handlers.get(self._job.name)) else ():
            by_destination[definitions.views[name].destination].append(definitions.views[name])
        for destination, views in by_destination.items():
            store = Store(self._context, await self._context.database(destination))
            rows = await store.rows()
            for view in views:
                if (row := rows.get(store.db.path(view.name))) and row.rebuild.is_active:
                    active.append((view, store, row.rebuild))
        return active

    async def is_changing_tables(self) -> bool:
        return any(rebuild.phase in CHANGING_TABLES for _, _, rebuild in await self._active())

    async def finish_changing_tables(self) -> None:
        for view, store, rebuild in await self._active():
            if rebuild.phase in CHANGING_TABLES:
                await _change_tables(await Journal.take(self._context, self._job.health, view, store))

    async def prepare(self) -> Additions:
        self._journals, shadows = {}, []
        for view, store, _ in await self._active():
            journal = await Journal.take(self._context, self._job.health, view, store)
            if journal.control.cancel and journal.rebuild.phase in (Phase.QUEUED, *SHADOWED):
                await journal.give_up(None)
            await _change_tables(journal)
            if journal.rebuild.is_active:
                self._journals[view.name] = journal
            if journal.rebuild.phase in SHADOWED:
                await _share_doubt(journal)
                shadows.append(await journal.shadow())
        await roll_back_if_blocked(self._job, self._journals)
        return Additions(tuple(shadows), frozenset(self._journals))

    async def reject(self, shadow: Shadow, reason: str) -> None:
        await self._journals[shadow.of].give_up(reason)

    async def refresh(self) -> None:
        self._asked = number = self._asked + 1
        self._changed.notify()
        await self._changed.until(lambda: self._answered >= number)

    async def run(self, handler: RunningHandler) -> None:
        health, meters = self._job.health, dict[str, Progress]()
        try:
            async with task_group() as group:
                while True:
                    number = self._asked
                    for view, store, _ in await health.retry(self._active):
                        if view.name not in self._journals:
                            await self._adopt(view, store)
                    for name, journal in self._journals.items():
                        journal.beside = [each.path for each in self._journals.values()]
                        await health.retry(journal.take_turn, name)
                        if journal.control.cancel:
                            raise Restart(f"the rebuild of {name} is cancelled")
                        if name not in meters:
                            shadow = handler.views.get(journal.rebuild.order.shadow)
                            builder = Builder(journal, handler.choice.inspection.definitions, shadow, handler)
                            meters[name] = Progress(self._job, journal, builder)
                            group.start_soon(builder.run)
                        await meters[name].publish(self._job.reporter.lag)
                    self._answered = number
                    self._changed.notify()
                    with anyio.move_on_after(_ACTIVE_SECONDS if self._journals else _IDLE_SECONDS):
                        await self._changed.until(lambda: self._asked > self._answered)
        finally:
            for meter in meters.values():
                meter.withdraw()

    async def _adopt(self, view: View, store: Store) -> None:
        health = self._job.health
        journal = await health.retry(lambda: Journal.take(self._context, health, view, store), view.name)
        if journal.rebuild.phase is not Phase.QUEUED:
            raise Restart(f"the rebuild of {view.name} is {journal.rebuild.phase}")
        self._journals[view.name] = journal
