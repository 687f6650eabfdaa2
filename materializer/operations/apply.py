"""`apply`: carrying a plan out. Each step follows from what is stored, so a repeat finishes one that was killed."""

from collections.abc import Collection, Mapping

import attrs

from materializer.definitions.bindings import Rebinding
from materializer.definitions.setup_steps import SetupStep
from materializer.deployment.table import change, no_event
from materializer.errors import MaterializerError
from materializer.jobs.kinds import Mode
from materializer.language.syntax import Definitions
from materializer.logs import log
from materializer.operations.apply_wait import ApplyProgressCallback, DeployWait
from materializer.operations.connection import Connection
from materializer.operations.ddl_steps import await_index_builds, run_steps, setup_lock
from materializer.operations.deploying import deploy
from materializer.operations.drop import drop_views
from materializer.operations.plan import PlanSurvey, Situation
from materializer.operations.plan_model import Action, Plan
from materializer.operations.plan_standing import Standing
from materializer.operations.rebuild import RebuildCommands, goes_on
from materializer.operations.setup import SetupRun
from materializer.rebuild.saved_feeds import feeds_at_stake
from materializer.rebuild.state import Phase
from materializer.rebuild.table import RebuildTable
from materializer.store.schema import ensure_job_tables
from materializer.store.views import view_store


async def apply(
    connection: Connection, *, wait: bool, prune: bool, allow_rollback: bool, progress: ApplyProgressCallback
) -> Plan:
    file = await connection.resources.source.read(needed=None, rebinding=Rebinding.ANY)
    deployer = _Deployer(connection, file, allow_rollback)
    plan = await deployer.first_round()
    if plan.retired:
        log.warning("apply: this file is retired, so nothing changes: %s", "; ".join(plan.retired))
        return plan
    if wait:
        waits = DeployWait(connection, file, progress)
        while deployer.rebuilding:
            await waits.for_rebuilds(deployer.rebuilding)
            later = await deployer.round()
            if later.retired:
                raise MaterializerError(f"A later deploy has overtaken this one: {'; '.join(later.retired)}")
            plan = _followed_by(plan, later)
        await waits.for_fills(deployer.filling)
    else:
        for name, after in deployer.postponed.items():
            log.warning("view %s: it needs a rebuild after the swap of %s: run `apply` again then", name, after)
    if prune and plan.left_over:
        await deployer.prune(plan.left_over)
    return plan


def _followed_by(first: Plan, later: Plan) -> Plan:
    """The first plan, with what could only be planned after a swap."""
    added = {each.view: each for each in later.changes if each.action not in (Action.NOTHING, Action.LEFT_OVER)}
    changes = []
    for each in first.changes:
        if (more := added.get(each.view)) is None:
            changes.append(each)
        elif each.action is Action.NOTHING or more.action is Action.REBUILD:
            changes.append(more)
        else:
            changes.append(attrs.evolve(each, statements=(*each.statements, *more.statements)))
    return attrs.evolve(first, changes=tuple(changes))


def _is_unsettled(standing: Standing) -> bool:
    """Whether a swap or a clearing up is due, in which the view's table is not fit to be planned from."""
    row = standing.rebuild
    return row is not None and row.rebuild.is_active and (row.rebuild.phase is Phase.SWAPPING or not goes_on(row))


def _landmarks(standings: Mapping[str, Standing]) -> object:
    """What differs between two readings if a swap has begun or ended in between."""
    return {name: (_is_unsettled(each), each.table and each.table.identity) for name, each in standings.items()}


class _Deployer:
    """The rounds of one call. A round does all that can be done before the next swap, under the setup lock.

    Attributes:
        rebuilding: The views whose rebuilds the last round has queued, or found under way.
        postponed: By view, the views whose swaps its own rebuild waits for.
        filling: The views that any round has given a scan, or found not yet filled.
    """

    def __init__(self, connection: Connection, file: Definitions, allow_rollback: bool) -> None:
        self.rebuilding: list[str] = []
        self.postponed: dict[str, str] = {}
        self.filling: set[str] = set()
        self._connection = connection
        self._resources = connection.resources
        self._store = connection.resources.store
        self._file = file
        self._allow_rollback = allow_rollback
        self._queued: set[tuple[str, str]] = set()

    async def first_round(self) -> Plan:
        """The lock needs the control tables. They are made only for a file that can be deployed."""
        if not await self._store.missing_tables(self._store.db):
            return await self.round()
        situation = await self._situation()
        if situation.retired:
            return situation.retired_plan
        before = await (await PlanSurvey.of(self._resources, situation)).plan()
        plan = await self.round()
        if plan.retired:
            return plan
        return attrs.evolve(before, changes=plan.changes, handlers=plan.handlers, warnings=plan.warnings)

    async def round(self) -> Plan:
        store = self._store
        await store.ensure_tables()
        async with setup_lock(store, self._resources.lock_holder):
            survey = await self._survey()
            if isinstance(survey, Situation):
                return survey.retired_plan
            plan = await survey.plan()
            self._take_note(survey, plan)
            await store.ensure_tables(view.destination for view in self._file.views.values())
            await ensure_job_tables(store.db, self._resources.config.cluster)
            survey = await self._run_ddl(await self._cancel_outdated(survey))
            await self._queue_rebuilds(survey)
            standings = survey.situation.standings
            rebuilt = {*survey.needed, *(name for name, each in standings.items() if each.keeps_its_rebuild)}
            await deploy(store, self._file, is_apply=True, revives=self._allow_rollback, rebuilt=rebuilt)
        return plan

    async def prune(self, views: Collection[str]) -> None:
        """Drops the left-over views of these names, unless another deploy has come since the last round."""
        places = await self._left_over_places(views)

        async def confirm() -> None:
            await self._left_over_places(views)

        await drop_views(self._connection, places, keep_table=False, dry_run=False, confirm=confirm)

    async def _left_over_places(self, views: Collection[str]) -> list[str]:
        situation = await Situation.read(self._resources, self._file, allow_rollback=False)
        stored = situation.observed.stored
        names = {place: stored.addresses[place].name for place in await situation.left_over(self._store)}
        # One that another pod has dropped meanwhile is no obstacle.
        dropped = [each.name for place, each in stored.addresses.items() if stored.state.view(place).is_dropped]
        if situation.retired or not {*names.values(), *dropped}.issuperset(views):
            raise MaterializerError(f"A later deploy has overtaken this one, so it does not drop {', '.join(views)}")
        return [place for place, name in names.items() if name in views]

    def _take_note(self, survey: PlanSurvey, plan: Plan) -> None:
        for each in plan.changes:
            if each.action is not Action.NOTHING:
                log.info("view %s: %s: %s", each.view, each.action, each.reason)
        for name, problems in survey.blocked.items():
            log.warning("view %s: it is deployed, and blocked: %s", name, problems[0].message)
        for name, verdict in survey.verdicts().items():
            standing = survey.situation.standings[name]
            if name in survey.blocked or (standing.keeps_its_rebuild and not standing.is_being_rebuilt):
                continue
            is_filled = standing.is_built and standing.row.scans.filled
            if not is_filled or (verdict.scans and verdict.action is not Action.MOVE):
                self.filling.add(name)

    async def _situation(self) -> Situation:
        return await Situation.read(self._resources, self._file, allow_rollback=self._allow_rollback)

    async def _survey(self) -> PlanSurvey | Situation:
        """A survey that no swap and no index build has disturbed, or else the situation of a retired file."""
        while not (situation := await self._situation()).retired:
            if unsettled := [name for name, each in situation.standings.items() if _is_unsettled(each)]:
                await self._let_end(unsettled[0])
                continue
            try:
                survey = await PlanSurvey.of(self._resources, situation)
            except MaterializerError:
                if await self._still_holds(situation):
                    raise
                continue
            if await self._still_holds(situation) and not await await_index_builds(
                self._store.databases, survey.inspection
            ):
                return survey
        return situation

    async def _still_holds(self, situation: Situation) -> bool:
        if not any(each.rebuilding for each in situation.standings.values()):
            return True
        return _landmarks((await self._situation()).standings) == _landmarks(situation.standings)

    async def _survey_again(self) -> PlanSurvey:
        survey = await self._survey()
        if isinstance(survey, Situation):
            raise MaterializerError(f"This file was retired while it was applied: {'; '.join(survey.retired)}")
        return survey

    async def _let_end(self, name: str) -> None:
        """Waits for a swap or a clearing up, and does it here if the view's handler has no owner."""
        commands = await RebuildCommands.of(self._connection, name)
        try:
            status = await commands.wait(mode=Mode.WRITES_ONLY)
        except MaterializerError:
            if (status := await commands.status()).is_active:
                raise
        if status.is_active:
            raise MaterializerError(f"The last rebuild of {name} is in the way. It is {status.waiting}")

    async def _cancel_outdated(self, survey: PlanSurvey) -> PlanSurvey:
        """Cancels the rebuilds that the file supersedes. One that has begun its swap ends that instead."""
        outdated = [each for each in survey.situation.standings.values() if each.cancels_its_rebuild]
        for standing in outdated:
            await self._steer(standing, cancel=True)
        return await self._survey_again() if outdated else survey

    async def _steer(self, standing: Standing, **options: bool) -> None:
        commands = await self._commands(standing)
        try:
            await commands.steer(**options)
        except MaterializerError:
            if (await commands.status()).is_active:  # Or else it has just ended by itself.
                raise

    async def _commands(self, standing: Standing) -> RebuildCommands:
        table = RebuildTable(await self._store.beside(standing.view))
        keeper = standing.state.keeper or standing.handler.name
        return RebuildCommands(self._connection, self._file, standing.view.name, keeper, table)

    async def _run_ddl(self, survey: PlanSurvey) -> PlanSurvey:
        """Returns the survey of the tables as it leaves them."""
        setup = SetupRun(self._resources, self._file, dry_run=False, feeds_only=False)
        is_fresh = True

        async def missing() -> list[SetupStep]:
            nonlocal survey, is_fresh
            survey = survey if is_fresh else await self._survey_again()
            is_fresh = False
            return await setup.steps_for(survey.inspection, about_to_run=True)

        for standing in survey.situation.standings.values():
            if standing.state.is_dropped and standing.table:  # With no record, it would be taken as it is.
                await (await view_store(self._store, standing.view)).set(doubt="it was dropped, and has missed changes")
        await run_steps(self._store, missing)
        return survey

    async def _queue_rebuilds(self, survey: PlanSurvey) -> None:
        self.rebuilding = []
        self.postponed = {}
        for name, needed in survey.needed.items():
            standing = survey.situation.standings[name]
            db = await self._store.databases.of(standing.view.destination)
            has_feeds = bool(await feeds_at_stake(db, needed.live.table))
            if standing.rebuild and standing.keeps_its_rebuild:
                # The file may have given the table its first feed since the rebuild was queued.
                if has_feeds and not standing.rebuild.options.recreate_feeds and not await survey.foreign_feed(name):
                    await self._steer(standing, recreate_feeds=True)
                if standing.is_being_rebuilt:
                    self.rebuilding.append(name)
            elif needed.after:
                self.postponed[name] = ", ".join(needed.after)
            elif (name, needed.reason) in self._queued:
                raise MaterializerError(f"{name} has been rebuilt, and needs a rebuild again, since {needed.reason}")
            else:
                prepared = await survey.prepare(name)
                # The row is about to forget how the last rebuild has ended.
                await change(self._store, no_event, survey.situation.scripts)
                await (await self._commands(standing)).queue(prepared, {"recreate_feeds": has_feeds})
                self._queued.add((name, needed.reason))
                self.rebuilding.append(name)
