"""`plan`: what deploying the configured definitions would do. It writes nothing, and needs no owner."""

import functools
from collections.abc import Mapping, Sequence
from typing import Self

import attrs

from materializer.database import BRIEFLY, retry
from materializer.definitions.bindings import Rebinding
from materializer.definitions.inspection import Inspection
from materializer.definitions.setup_steps import check_mendable
from materializer.definitions.stored_checks import check_kept_rows, check_shared_handlers
from materializer.deployment import machine
from materializer.deployment.assembly import as_shared
from materializer.deployment.stored import FileScripts
from materializer.deployment.table import Observed, no_event, preview
from materializer.errors import ConfigError, Problem
from materializer.jobs.resources import Resources
from materializer.language.syntax import Definitions, View
from materializer.operations import plan_changes
from materializer.operations.deliveries import deliveries_by_place
from materializer.operations.plan_helpers import helper_sizes
from materializer.operations.plan_indexes import unused_indexes
from materializer.operations.plan_model import Action, Change, HelperSize, Plan
from materializer.operations.plan_rebuilds import NeededRebuild, RebuildFinder
from materializer.operations.plan_standing import Standing, read_standings, retired_definitions, retired_key
from materializer.operations.setup import control_steps
from materializer.planning.findings import Finding
from materializer.planning.schema_objects import Kind, SchemaObject
from materializer.rebuild.preparation import PreparedRebuild, Replacement, prepare_replacement
from materializer.rebuild.saved_feeds import consumers_of, feeds_at_stake
from materializer.store.drops import UnfinishedDrops
from materializer.store.made import read_made
from materializer.store.scripts import parse_if_known
from materializer.store.store import Store


async def make_plan(resources: Resources, *, allow_rollback: bool = False) -> Plan:
    file = await resources.source.read(needed=None, rebinding=Rebinding.ANY)
    situation = await Situation.read(resources, file, allow_rollback=allow_rollback)
    if situation.retired:
        return situation.retired_plan
    survey = await PlanSurvey.of(resources, situation)
    plan = await survey.plan()
    unused = await unused_indexes(resources, situation.observed.stored, survey.inspection)
    overruled = (each.problem for each in check_shared_handlers(file, situation.file))
    return attrs.evolve(plan, warnings=(*plan.warnings, *overruled, *unused))


@attrs.frozen
class Situation:
    """A file beside what is deployed, before any inspection: a retired file may no longer fit the database."""

    file: Definitions
    scripts: FileScripts
    observed: Observed
    standings: Mapping[str, Standing]
    retired: tuple[str, ...]

    @classmethod
    async def read(cls, resources: Resources, file: Definitions, *, allow_rollback: bool) -> Self:
        store = resources.store
        scripts = FileScripts.of(file, store.db.path)
        observed = await preview(store, no_event, scripts)
        if not allow_rollback and (retired := retired_definitions(observed, scripts)):
            return cls(file, scripts, observed, {}, tuple(retired))
        file = as_shared(file, observed.state, store.db.path)
        standings = await read_standings(store, file, observed, allow_rollback=allow_rollback)
        keys = [await retired_key(store, resources.config, each) for each in standings.values() if not allow_rollback]
        return cls(file, scripts, observed, standings, tuple(filter(None, keys)))

    async def left_over(self, store: Store) -> list[str]:
        """The places of the file's left-over views, with those whose drop was cut short."""
        half_dropped = [place for place, each in (await UnfinishedDrops(store).read()).items() if not each.keeps_table]
        return machine.left_over(self.observed.state, self.scripts.scripts.values(), half_dropped)

    @property
    def retired_plan(self) -> Plan:
        return Plan(tuple(plan_changes.unchanged(self.file.views, "this file is retired")), retired=self.retired)


@attrs.frozen
class PlanSurvey:
    """All that a deploy is decided by. Its `inspection` has the tables as they will be after the `needed` rebuilds.

    `blocked` has the errors of the views that are deployed as the file has them, and no longer fit the database.
    """

    _resources: Resources
    situation: Situation
    inspection: Inspection
    needed: Mapping[str, NeededRebuild]
    blocked: Mapping[str, Sequence[Problem]]
    _remarks: Mapping[str, str]

    @classmethod
    async def of(cls, resources: Resources, situation: Situation) -> Self:
        """It raises an error if no deploy could make the file run."""
        finder = RebuildFinder(resources, situation.file, situation.standings)
        inspection = await finder.search()
        blocked = plan_changes.blocked_views(inspection, situation.standings, resources.store.db.path)
        excused = {problem for problems in blocked.values() for problem in problems}
        remaining = [found for found in inspection.findings if found.problem not in excused]
        check_mendable(remaining)
        # An index on a table that is to be replaced may be on a column that it lacks, so it waits for the swap.
        replaced = [each.live.table.path for each in finder.needed.values()]
        findings = [
            found
            for found in remaining
            if not any(plan_changes.adds_index(statement, path) for statement in found.ddl for path in replaced)
        ]
        findings += plan_changes.consumers_until_moves(
            situation.standings, situation.observed.state, inspection, resources.store.db.path
        )
        inspection = attrs.evolve(inspection, findings=tuple(findings))
        return cls(resources, situation, inspection, finder.needed, blocked, finder.remarks)

    def verdicts(self) -> dict[str, plan_changes.Verdict]:
        path = self._resources.store.db.path
        findings = self._findings_by_view()
        return {
            name: plan_changes.verdict_on(standing, self.needed.get(name), findings.get(name, ()), path)
            for name, standing in self.situation.standings.items()
        }

    def _findings_by_view(self) -> dict[str | None, list[Finding]]:
        path = self._resources.store.db.path
        return plan_changes.findings_by_view(self.inspection.findings, self.situation.standings, path)

    async def plan(self) -> Plan:
        """It raises ConfigError for a rebuild that would be refused."""
        resources = self._resources
        path = resources.store.db.path
        situation = self.situation
        state = situation.observed.state
        left_over = await situation.left_over(resources.store)
        views = await self._kept_elsewhere() | {name: each.view for name, each in situation.standings.items()}
        findings = self._findings_by_view()
        warnings = [each.problem for each in self.inspection.findings if _remains(each)]
        warnings += dict.fromkeys(problem for problems in self.blocked.values() for problem in problems)
        changes = {}
        delivered = await deliveries_by_place(resources.store)
        verdicts = self.verdicts()
        known = await self._known_rows(verdicts)
        for name, verdict in verdicts.items():
            standing = situation.standings[name]
            statements = plan_changes.statements_of(findings.get(name, ()))
            rows = plan_changes.rows_to_index(statements, self.inspection, known)
            rows += plan_changes.rows_to_scan(name, self.inspection, known) if verdict.scans else 0
            if verdict.action is Action.REBUILD and name in self.inspection.plans:
                rebuild = (await self.prepare(name, pre_split=False)).plan
                statements += rebuild.statements
                warnings += [
                    Problem("rebuild", "warning", None, f"{name}: {each}", view=name) for each in rebuild.warnings
                ]
            warnings += [each.problem for each in await check_kept_rows(standing.view, standing.row)]
            remark = self._remarks.get(name) if verdict.action is not Action.NOTHING else None
            remark = "it is blocked" if name in self.blocked else remark
            reason = f"{verdict.reason}; {remark}" if remark else verdict.reason
            dependents = plan_changes.dependents_of(standing.place, views, path)
            helpers = await self._helpers(name, known)
            deliveries = delivered.get(standing.place, ())
            changes[name] = Change(
                name, verdict.action, reason, statements, rows, dependents, verdict.under_way, helpers, deliveries
            )

        left = []
        for place in left_over:
            name = situation.observed.stored.addresses[place].name
            reason = f"no handler of the file lists it: remove it with `apply --prune` or `materializer drop {name}`"
            dependents = plan_changes.dependents_of(place, views, path)
            left.append(
                Change(name, Action.LEFT_OVER, reason, dependents=dependents, deliveries=delivered.get(place, ()))
            )
        unlisted = situation.file.views.keys() - changes.keys() - {each.view for each in left}
        changes |= {each.view: each for each in plan_changes.unchanged(unlisted, "it is in no handler")}
        control = await control_steps(resources.store, resources.config.cluster, situation.file)
        scripts = situation.scripts.scripts
        return Plan(
            changes=(*(changes[name] for name in situation.file.views if name in changes), *left),
            statements=(*map(str, control), *plan_changes.statements_of(findings.get(None, ()))),
            handlers=tuple(name for name in scripts if plan_changes.differs(state, scripts[name])),
            warnings=tuple(warnings),
            for_control=len(control),
        )

    async def _known_rows(self, verdicts: Mapping[str, plan_changes.Verdict]) -> plan_changes.KnownRows:
        """Only a view that groups is asked about, since it may have far fewer rows than its scan reads."""
        db = self._resources.store.db
        known = {}
        for name, plan in self.inspection.plans.items():
            is_settled = name in verdicts and verdicts[name].action is Action.NOTHING and not verdicts[name].under_way
            if is_settled and plan.helpers and not plan.view.destination:
                table = await retry(functools.partial(db.describe_table, name, stats=True), BRIEFLY)
                known[name] = (table and table.estimated_rows) or 0
        return known

    async def _helpers(self, name: str, known: plan_changes.KnownRows) -> tuple[HelperSize, ...]:
        if (plan := self.inspection.plans.get(name)) is None:
            return ()
        db = self._resources.store.db
        return await helper_sizes(db, plan, self.inspection, known, is_rebuilt=name in self.needed)

    async def _kept_elsewhere(self) -> dict[str, View]:
        """The definitions of the deployed views that the file does not list, by name."""
        stored = self.situation.observed.stored
        views: dict[str, View] = {}
        for place, state in stored.state.views.items():
            if state.keeper and state.intended and place not in self.situation.scripts.addresses:
                script = await parse_if_known(stored.texts[state.intended])
                views |= script.views if script else {}
        return views

    async def prepare(self, name: str, *, pre_split: bool = True) -> PreparedRebuild:
        """Checks a needed rebuild, and makes it ready to be queued."""
        resources = self._resources
        standings = self.situation.standings
        needed = self.needed[name]
        if feed := await self.foreign_feed(name):
            raise ConfigError(
                f"{name} needs a rebuild, since {needed.reason}. Its swap would drop the changefeed {feed}, and lose "
                f"its unread records. To accept that, run `materializer rebuild start {name} --recreate-feeds`"
            )
        views = {other: each.view for other, each in standings.items()}
        readers = plan_changes.dependents_of(standings[name].place, views, resources.store.db.path)
        fitted = tuple(each for each in readers if each in self.needed or not standings[each].is_built)
        new = self.inspection.plans[name]
        replacement = Replacement(views[name], needed.settings, needed.old, new, needed.live, fitted=fitted)
        return await prepare_replacement(
            resources.store, resources.inspector(), self.situation.file, replacement, pre_split=pre_split
        )

    async def foreign_feed(self, name: str) -> str | None:
        """A feed of the view's table that someone else may read, in words: its name, and why it is taken for theirs."""
        store = self._resources.store
        standing = self.situation.standings[name]
        destination = standing.view.destination
        db = await store.databases.of(destination)
        if standing.table is None or not (feeds := await feeds_at_stake(db, standing.table)):
            return None
        made = await read_made(store, [destination])
        path = db.path(name)
        for feed in feeds:
            named = self._input_consumers(standing, feed)
            for consumer in await consumers_of(db, standing.table, feed):
                if consumer not in named and not made.has(
                    SchemaObject(Kind.CONSUMER, path, feed, consumer, destination)
                ):
                    return f"{feed}, whose consumer {consumer} is not the engine's"
            if not named and not made.has_feed(path, feed, destination):
                return f"{feed}, which is not the engine's"
        return None

    def _input_consumers(self, standing: Standing, feed: str) -> set[str]:
        """The consumers by which the file or the deployment reads this feed of the view."""
        db = self._resources.store.db
        scripts = [*self.situation.scripts.scripts.values(), *self.situation.observed.state.scripts.values()]
        return {
            self._resources.settings.dict_consumer if item.batch else script.consumer
            for script in scripts
            for item in script.inputs
            if db.path(item.table) == standing.place and feed in (item.feed, f"{item.feed}_images")
        }


def _remains(found: Finding) -> bool:
    return found.problem.severity == "warning" and not found.ddl
