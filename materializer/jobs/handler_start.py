"""`HandlerStarter`: all that an owner does between taking a handler's lock and reading its feeds.

The order matters. Earlier owners are fenced out before anything is read, and each view's record and scans are stored
before the table `readers` says that the view is served, which is before any position moves.
"""

import logging
from collections.abc import Collection, Mapping

import attrs

from materializer.database import TransientError
from materializer.definitions.choice import Choice, ViewChoice, choose, inspect_beside
from materializer.definitions.handler_plan import HandlerPlan
from materializer.definitions.readers import may_have_lost_history, served_views, views_left_out
from materializer.definitions.scan_reasons import note_doubts
from materializer.definitions.warning_log import WarningLog
from materializer.dictionaries.logger import check_history_is_logged
from materializer.errors import DatabaseError, DefinitionError
from materializer.jobs.handler import RunningHandler
from materializer.jobs.kinds import Mode
from materializer.rebuild.host import HandlerHost, Shadow
from materializer.rebuild.owner import Rebuilder
from materializer.restarts import Restart
from materializer.store.fences import Fence
from materializer.store.generations import Generation, take_over_handler
from materializer.store.handlers import HandlerTable
from materializer.store.java_positions import Positions, read_positions
from materializer.store.readers import ReaderTable
from materializer.store.scripts import handler_script, stored_script
from materializer.store.views import read_view_row
from materializer.tasks import gather
from materializer.tuning import JobIntervals
from materializer.views.hint_flow import HintFlow
from materializer.views.host import open_reader
from materializer.views.running import OwnedView
from materializer.views.takeover import Takeover


@attrs.frozen
class HandlerStarter:
    """The starts of one handler's job."""

    host: HandlerHost
    rebuilder: Rebuilder
    mode: Mode
    warnings: WarningLog
    intervals: JobIntervals

    async def start(self) -> RunningHandler:
        """One attempt, to be made under the handler's lock."""
        host = self.host.views
        store = host.store
        name = host.health.name
        fence = await take_over_handler(store.main, name)
        rebuilds = await self.rebuilder.prepare()
        choice = await self._choose(rebuilds.pinned)
        generation = await Generation.begin(store.main, name, fence) if host.settings.shared else None
        positions = Positions(store, name, fence, await read_positions(store, handler=name))

        plan = choice.plan
        views = await self._take_over_views(Takeover(host, plan, generation, positions), choice.views)
        for shadow in rebuilds.shadows:
            plan, view = await self._take_over_shadow(plan, shadow, generation)
            views[view.name] = view
        await self._store_what_runs(plan, views, fence, generation)

        unadopted = {view: problem.message for view, problem in choice.unadopted.items()}
        flow = HintFlow(host, plan, views.values(), generation or fence)
        return RunningHandler(
            self.host, plan, views, unadopted, flow, positions, self.rebuilder, self.mode, self.intervals
        )

    async def _choose(self, pinned: Collection[str]) -> Choice:
        host = self.host
        store = host.views.store
        health = host.views.health
        choice = await choose(store, host.inspector, host.definitions, health.name, pinned, host.file_time)
        if choice.errors:
            await note_doubts(store, choice.plan.definitions, choice.findings)
            raise DefinitionError(choice.errors)
        if self.mode is Mode.SERVICE:  # A command has other things to say.
            self.warnings.write(f"handler {health.name}", choice.findings)
        for view, problem in choice.unadopted.items():
            health.log(logging.WARNING, f"{problem.message}: {problem.fix}", view, repeats=problem.message)
        return choice

    async def _take_over_views(self, takeover: Takeover, choices: Mapping[str, ViewChoice]) -> dict[str, OwnedView]:
        store = self.host.views.store
        plan = takeover.handler
        left_out = await views_left_out(store, plan)
        if await may_have_lost_history(store, plan.handler):
            left_out.update(plan.handler.views)

        async def take(name: str) -> OwnedView:
            reader = await open_reader(store, plan.plans[name])
            return await takeover.of(reader, choices[name], was_left_out=name in left_out)

        return {view.name: view for view in await gather(map(take, plan.handler.views))}

    async def _take_over_shadow(
        self, plan: HandlerPlan, shadow: Shadow, generation: Generation | None
    ) -> tuple[HandlerPlan, OwnedView]:
        """The handler's plan with the shadow in it, and the shadow. One that cannot run ends its rebuild."""
        store = self.host.views.store
        name = shadow.view.name
        try:
            inspection = await inspect_beside(self.host.inspector, plan, shadow.view, shadow.inputs)
            if inspection.errors:
                raise DefinitionError(inspection.errors)
            plan = plan.with_shadow(inspection)
            choice = ViewChoice(await read_view_row(store, shadow.view), self.host.file_time)
            was_left_out = name in await views_left_out(store, plan)
            reader = await open_reader(store, plan.plans[name])
            takeover = Takeover(self.host.views, plan, generation)
            return plan, await takeover.of(reader, choice, was_left_out=was_left_out, rate_source=shadow.rate_source)
        except (DefinitionError, DatabaseError) as error:
            if isinstance(error, TransientError):
                raise
            await self.rebuilder.reject(shadow, str(error))
            raise Restart(f"{name} cannot be kept current") from error

    async def _store_what_runs(
        self, plan: HandlerPlan, views: Mapping[str, OwnedView], fence: Fence, generation: Generation | None
    ) -> None:
        store = self.host.views.store
        handler = plan.handler
        reads_feeds = self.mode is not Mode.WRITES_ONLY
        served = await served_views(store, plan) if reads_feeds else {}
        script = HandlerTable(store).setting_definitions(handler.name, handler_script(plan.definitions, handler))
        await fence.write_together([script, ReaderTable(store.main).setting(served)])
        if not reads_feeds:
            return
        # Only now, since a logger learns from the stored definitions what it is to log.
        await check_history_is_logged(store, handler, self.host.views.settings.dict_consumer)
        if generation:
            with_shadows = attrs.evolve(handler, views=tuple(views))
            await generation.publish(stored_script([view.plan.view for view in views.values()], with_shadows))
