"""`plan` with no database: the last deploy is replayed on a throwaway server, in the midst of the migrations."""

from pathlib import Path

import attrs

from materializer.config import Config
from materializer.definitions.bindings import Rebinding, with_bindings
from materializer.definitions.choice import ViewChoice
from materializer.definitions.handler_plan import HandlerPlan
from materializer.definitions.inspection import Inspection
from materializer.definitions.source import parse_file
from materializer.definitions.view_records import new_record
from materializer.errors import ConfigError, DefinitionError, Problem
from materializer.jobs.resources import Resources
from materializer.language import fingerprint
from materializer.language.syntax import Definitions
from materializer.operations.deploying import deploy
from materializer.operations.plan import PlanSurvey, Situation
from materializer.operations.plan_model import Action, Change, HelperSize, Plan
from materializer.planning.catalog import NotChecked
from materializer.planning.dependencies import without_views
from materializer.planning.findings import NOT_CHECKED, finding
from materializer.planning.yql import quote
from materializer.store.schema import ensure_job_tables
from materializer.store.views import ViewRow, view_store
from materializer.testing.files import MigrationFiles, Paths
from materializer.testing.migrations import Migrator
from materializer.testing.offline_server import (
    OfflineServer,
    migrations_of,
    offline_config,
    offline_server,
    without_local_paths,
)
from materializer.testing.uses import meet_unknowns, tables_used


async def plan_offline(
    config: Config, schema: Paths, previous: Config | None, since: str | None = None, *, strict: bool = False
) -> Plan:
    """What `apply` would do after these migrations, to a database where `previous` is deployed.

    `since` is the first migration that is newer than that deploy. Without it, the deploy is taken to have come as early
    as it could, so that no clash is missed. A migration that the server refuses is a DefinitionError. With
    `strict`, so is one that blocks a view of that deploy.
    """
    config = offline_config(config)
    file = await parse_file(config)
    earlier = await parse_file(offline_config(previous)) if previous else Definitions({}, {})
    migrations = migrations_of(config, schema, previous)
    async with offline_server(config) as server:
        replay = _Replay(server, server.resources(previous or config), _in_main_database(earlier))
        migrator = server.migrator(replay.resources, replay.definitions, tables_used(file, server.db.path))
        problems = await replay.run(migrator, migrations, since)
        uses = await meet_unknowns(server.db, _in_main_database(file))
        plan = Plan(())
        try:
            plan = await _plan(server.resources(config), _in_main_database(file))
        except DefinitionError as error:
            problems += error.problems
        except (NotChecked, ConfigError) as error:
            if all(each.severity != "error" for each in problems):  # Or else a refused migration is the cause.
                lead = "This cannot be planned without the database, because " if isinstance(error, NotChecked) else ""
                raise ConfigError(lead + without_local_paths(str(error))) from None
        reported = server.reported([], uses, [*problems, *await replay.stoppages(strict=strict), *plan.warnings])
    if errors := [each for each in reported if each.severity == "error"]:
        raise DefinitionError(errors)
    return _as_shown(plan, file, earlier, reported)


async def _plan(resources: Resources, file: Definitions) -> Plan:
    file = await with_bindings(resources.store, file, Rebinding.ANY)
    situation = await Situation.read(resources, file, allow_rollback=False)
    return await (await PlanSurvey.of(resources, situation)).plan()


def _in_main_database(file: Definitions) -> Definitions:
    """No migration describes a DESTINATION."""
    return without_views(file, [name for name, view in file.views.items() if view.destination], str)


@attrs.define
class _Replay:
    """The previous deploy, of these `definitions`."""

    server: OfflineServer
    resources: Resources
    definitions: Definitions

    async def run(self, migrator: Migrator, migrations: MigrationFiles, since: str | None) -> list[Problem]:
        """Applies all migrations, with the deploy in its place among them, and returns the problems of both."""
        migrator.note_left_out(migrations)
        newer = list(migrations.files)
        older = _position_of(since, newer) if since else 0
        last = None
        while len(migrations.files) - len(newer) < older or (not since and newer and await self._errors()):
            last = newer.pop(0)
            await migrator.apply_file(last)
        if errors := await self._errors():
            where = f"before {since}" if since else "after any of the migrations"
            advice = f"the previous definitions do not fit the tables {where}: check --previous and --schema"
            raise DefinitionError(
                self.server.reported(migrator.problems, (), [_with_fix(each, advice) for each in errors])
            )
        problems = [*migrator.problems, *await self._deploy()]
        migrator.problems.clear()
        for file in newer:
            await migrator.apply_file(file)
        if since or last is None:
            return problems + migrator.problems
        advice = (
            f"the previous deploy, with its indexes and feeds, is taken to follow {last.name}."
            " If it came later, name the first new migration with --since"
        )
        return problems + [_with_fix(each, advice) if each.severity == "error" else each for each in migrator.problems]

    async def _inspect(self) -> Inspection:
        return await self.resources.inspector().inspect(self.definitions)

    async def _errors(self) -> list[Problem]:
        """Those that no DDL mends."""
        return [found.problem for found in (await self._inspect()).findings if found.is_error and not found.ddl]

    async def _deploy(self) -> list[Problem]:
        """Leaves the database as `apply` and the owners' starts would."""
        store = self.resources.store
        self.definitions = await with_bindings(store, self.definitions, Rebinding.ANY)
        problems = await self.server.set_up(self.resources, self.definitions)
        if not self.definitions.handlers:
            return problems
        await store.ensure_tables()
        await ensure_job_tables(store.db, self.resources.config.cluster)
        await deploy(store, self.definitions, is_apply=True)
        inspection = await self._inspect()
        for name in inspection.definitions.handlers:
            handler = HandlerPlan.of(inspection, name, store.db.path)
            for plan in filter(None, map(handler.plans.get, handler.handler.views)):
                if all(item in handler.topics for item in handler.inputs_of(plan.view)):
                    record = new_record(plan, handler, ViewChoice(ViewRow()), {}, self.resources.settings)
                    await (await view_store(store, plan.view)).set(record=record)
        return problems

    async def stoppages(self, *, strict: bool) -> list[Problem]:
        """What the newer migrations do to the deployed views before the next deploy."""
        return [
            attrs.evolve(
                found.problem,
                severity="error" if strict else "warning",
                message=f"until this deploy, the migrations block the previous definition: {found.problem.message}",
                fix="deploy first, and migrate afterwards",
            )
            for found in (await self._inspect()).findings
            if found.is_error
        ]


def _position_of(since: str, files: list[Path]) -> int:
    for position, file in enumerate(files):
        if file.resolve() == Path(since).resolve() or file.name == since:
            return position
    raise ConfigError(f"--since names {since}, which is not among the migrations: {', '.join(f.name for f in files)}")


def _with_fix(problem: Problem, advice: str) -> Problem:
    return attrs.evolve(problem, fix=f"{problem.fix}\n{advice}" if problem.fix else advice)


def _as_shown(plan: Plan, file: Definitions, earlier: Definitions, warnings: tuple[Problem, ...]) -> Plan:
    """The plan without the local server's paths, and with what the texts alone tell of the views in a DESTINATION."""
    changes = [
        attrs.evolve(
            each,
            reason=without_local_paths(each.reason),
            statements=tuple(without_local_paths(text) for text in each.statements if not _is_of_helper(text, each)),
            helpers=tuple(map(_without_size, each.helpers)),
        )
        for each in plan.changes
    ]
    for name, view in {**earlier.views, **file.views}.items():
        if view.destination:
            changes.append(_judged_by_text(name, file, earlier))
            message = f"not checked: the table of {name}, because the migrations do not describe its DESTINATION"
            warnings += (finding(NOT_CHECKED, view.position, message).problem,)
    statements = tuple(map(without_local_paths, plan.statements))
    return attrs.evolve(plan, changes=tuple(changes), statements=statements, warnings=warnings)


def _is_of_helper(statement: str, change: Change) -> bool:
    """Such a statement would make a table of the wrong name in the real database."""
    return any(helper.path and quote(helper.path) in statement for helper in change.helpers)


def _without_size(helper: HelperSize) -> HelperSize:
    """The migrations tell nothing of rows, nor of the path: that depends on the database and on past rebuilds."""
    return attrs.evolve(helper, path=None, rows=0, bytes=0)


def _judged_by_text(name: str, file: Definitions, earlier: Definitions) -> Change:
    if name not in file.views:
        return Change(name, Action.LEFT_OVER, "the file no longer has it")
    if name not in earlier.views or earlier.views[name].destination != file.views[name].destination:
        return Change(name, Action.CREATE, "it is new")
    if fingerprint(earlier.views[name]) == fingerprint(file.views[name]):
        return Change(name, Action.NOTHING, "its definition is the same")
    return Change(
        name, Action.CHANGE_IN_PLACE, "its definition changes, and only its table can tell if that is a rebuild"
    )
