"""`HandlerStarter`: all that an owner does between taking a handler's lock and reading its feeds.

The order matters. Earlier owners are fenced out before anything is read, and each view's record and scans are stored
before the table `readers` says that the view is served, which is before any position moves.
"""

import logging
from collections.abc import Collection, Mapping

import attrs

from materializer.database import TransientError
from materializer.definitions.choice import Choice, ViewChoice, inspect_beside
from materializer.definitions.handler_plan import HandlerPlan
from materializer.definitions.readers import may_have_lost_history, served_views, views_left_out
from materializer.definitions.warning_log import WarningLog
from materializer.deployment.table import Observed
from materializer.dictionaries.logger import check_history_is_logged
from materializer.errors import DatabaseError, DefinitionError
from materializer.health import State
from materializer.jobs.assignment import Assigner, Assignment
from materializer.jobs.handler import RunningHandler
from materializer.jobs.kinds import Mode
from materializer.jobs.lookout import Lookout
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
from materializer.tasks import RateLimit, gather
from materializer.tuning import JobIntervals
from materializer.views.helpers.tables import all_helpers, drop_helper, unused_helpers
from materializer.views.hint_flow import HintFlow
from materializer.views.host import open_reader
from materializer.views.running import OwnedView
from materializer.views.takeover import Takeover


class HandlerStarter:
    """The starts of one handler's job."""

    def __init__(
        self,
        host: HandlerHost,
        rebuilder: Rebuilder,
        mode: Mode,
        warnings: WarningLog,
        intervals: JobIntervals,
        looks: RateLimit,
    ) -> None:
        self.host = host
        self.rebuilder = rebuilder
        self.mode = mode
        self.warnings = warnings
        self.intervals = intervals
        self._looks = looks
        self.assigner = Assigner(host, mode, intervals.check_blocked)

    async def start(self) -> RunningHandler:
        """One attempt, to be made under the handler's lock."""
        host = self.host.views
        store = host.store
        name = host.health.name
        await store.ensure_tables()
        fence = await take_over_handler(store.main, name)
        observed = await self.assigner.take_views()
        rebuilds = await self.rebuilder.prepare(observed.reachable_views(name))
        if rebuilds.were_any:
            observed = await self.assigner.take_views()
        assignment = await self._assignment(observed, rebuilds.pinned)
        generation = await Generation.begin(store.main, name, fence) if host.settings.shared else None
        positions = Positions(store, name, fence, await read_positions(store, handler=name))

        plan = assignment.choice.plan
        # Before the fenced writes, so that none is a later owner's.
        helpers = await store.merger.result("helper tables", lambda: all_helpers(store))
        views = await self._take_over_views(Takeover(host, plan, generation, positions), assignment)
        for shadow in rebuilds.shadows:
            plan, view = await self._take_over_shadow(plan, shadow, generation)
            views[view.name] = view
        await assignment.check_is_current()  # A view that was moved or dropped meanwhile is not ours to write.
        await self._store_what_runs(plan, views, fence, generation)
        await self._drop_unused_helpers(helpers, views.values())
        host.health.block_views(assignment.choice.blocked)

        flow = HintFlow(host, plan, views.values(), generation or fence, assignment.note_failure)
        reads_feeds = self.mode is not Mode.WRITES_ONLY
        lookout = Lookout(host, plan, views, self.intervals.check_schema, self._looks, reads_feeds=reads_feeds)
        return RunningHandler(self.host, plan, views, assignment, flow, positions, self.rebuilder, self.mode, lookout)

    async def _drop_unused_helpers(self, among: Collection[str], views: Collection[OwnedView]) -> None:
        """Drops the helpers of earlier definitions, and of rebuilds that have ended. A failure only leaves them."""
        host = self.host.views
        for path in unused_helpers(host.store, [view.plan for view in views], among):
            try:
                await drop_helper(host.store, path)
            except DatabaseError as error:
                host.health.log(logging.WARNING, f"cannot drop the unused helper table {path}: {error}", repeats=path)

    async def _assignment(self, observed: Observed, pinned: Collection[str]) -> Assignment:
        """What is to run. If nothing can, it raises the error, unless a rebuild or a rollback may mend that."""
        health = self.host.views.health
        assignment = await self.assigner.assign(observed, pinned)
        if (error := assignment.stoppage) and not await self._can_rebuild_alone(assignment.choice):

            async def is_blocked() -> bool:
                if error := (await assignment.made_again()).stoppage:
                    health.enter(State.BLOCKED, error)
                return error is not None

            health.block_views({})
            await self.rebuilder.roll_back_while(assignment.choice.plan.handler, is_blocked)
            raise error
        if self.mode is Mode.SERVICE:  # A command has other things to say.
            self.warnings.write(f"handler {health.name}", assignment.choice.findings)
        for view, problem in assignment.choice.unadopted.items():
            health.log(logging.WARNING, f"{problem.message}: {problem.fix}", view, repeats=problem.message)
        return assignment

    async def _can_rebuild_alone(self, choice: Choice) -> bool:
        """Whether a blocked view is being rebuilt to a definition that can run, as after a source's type changed."""
        if choice.handler_errors:
            return False
        for shadow in await self.rebuilder.new_shadows():
            inspection = await inspect_beside(self.host.inspector, choice.plan, shadow.view, shadow.inputs)
            if all(problem.code == "missing-view-table" for problem in inspection.errors):
                return True
        return False

    async def _take_over_views(self, takeover: Takeover, assignment: Assignment) -> dict[str, OwnedView]:
        store = self.host.views.store
        plan = takeover.handler
        left_out = await views_left_out(store, plan)
        if await may_have_lost_history(store, plan.handler):
            left_out.update(plan.handler.views)
        views: dict[str, OwnedView] = {}
        failures: dict[str, DatabaseError] = {}

        async def take(name: str) -> None:
            try:
                reader = await open_reader(store, plan.plans[name])
                views[name] = await takeover.of(reader, assignment.choice.views[name], was_left_out=name in left_out)
            except DatabaseError as error:
                if isinstance(error, TransientError):
                    raise
                failures[name] = error

        await gather(map(take, plan.handler.views))
        if failures:
            assignment.go_without(failures)
        return {name: views[name] for name in plan.handler.views}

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
            choice = ViewChoice(await read_view_row(store, shadow.view))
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
        text = handler_script(plan.definitions, handler) if handler.views else None
        script = HandlerTable(store).setting_definitions(handler.name, text)
        await fence.write_together([script, ReaderTable(store.main).setting(served)])
        if not reads_feeds:
            return
        # Only now, since a logger learns from the stored definitions what it is to log.
        await check_history_is_logged(store, handler, self.host.views.settings.dict_consumer)
        if generation and views:
            with_shadows = attrs.evolve(handler, views=tuple(views))
            await generation.publish(stored_script([view.plan.view for view in views.values()], with_shadows))
