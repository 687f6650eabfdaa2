"""`Planner`: from a view's definition to its plan and its problems. All I/O goes through a `Catalog`."""

import posixpath
from collections.abc import Callable, Iterable, Mapping, Sequence

import attrs

from materializer.config import ViewSettings
from materializer.errors import Position
from materializer.language.sql.branches import Branch
from materializer.language.syntax import View
from materializer.planning import ddl
from materializer.planning.catalog import Catalog, NotChecked, QueryRefused
from materializer.planning.clock.plan import clock_of
from materializer.planning.findings import NOT_CHECKED, Finding, finding, stops_planning, suggestion
from materializer.planning.groups import checks as group_checks
from materializer.planning.groups.levels import with_levels
from materializer.planning.groups.recomputed_plan import RecomputedPlan
from materializer.planning.groups.recomputing import RecomputedPart, recomputed_part
from materializer.planning.helper_tables import rebuild_tag
from materializer.planning.joins import plan_checks, source_checks, table_checks
from materializer.planning.joins.binding import BoundPart
from materializer.planning.joins.plan import JoinPlan
from materializer.planning.joins.table_design import design_columns, design_table
from materializer.planning.level_planner import LevelPlanner
from materializer.planning.lowering.expressions import CannotLower
from materializer.planning.lowering.view import bound_parts, checked_branches, typed_parts
from materializer.planning.nested_forms import NestedForm, check_options, nested_forms
from materializer.planning.outputs import output_names, settings_of
from materializer.planning.plan import ViewPlan
from materializer.planning.schema import Table
from materializer.planning.server_questions import ServerAnswers, ServerQuestions, not_checked
from materializer.planning.windows.plan import WindowPlan
from materializer.planning.yql import Query, quote
from materializer.tuning import PlanLimits


@attrs.frozen
class TableDesign:
    """The way to design the table of a view that has none: by these settings, and then with `adapt`'s changes.

    One that `replaces` is used even if the view has a table, which shows how things will be after a rebuild.
    """

    settings: ViewSettings
    adapt: Callable[[Table], Table] = lambda table: table
    replaces: bool = False


class Planner:
    """One planning of some views. A view that others read must be planned before them.

    `views` are all that are defined, and `settings` gives each one's. `plans` collects the plan of each view that has
    no error which `setup` cannot mend. `tables` are those seen so far, by path, and as `setup` would leave them.
    """

    def __init__(
        self,
        catalog: Catalog,
        views: Iterable[View],
        settings: Callable[[str], ViewSettings],
        limits: PlanLimits,
        answers: ServerAnswers,
    ) -> None:
        self.plans: dict[str, ViewPlan] = {}
        self.tables: dict[str, Table | None] = {}
        self._catalog = catalog
        self._views = {catalog.path(view.name): view for view in views if not view.destination}
        self._settings = settings
        self._limits = limits
        self._server = ServerQuestions(catalog, self.tables, answers)
        self._unchecked_views: dict[str, View] = {}

    async def plan(self, view: View, design: TableDesign | None = None) -> list[Finding]:
        """Plans a view as far as its problems allow, and returns those."""
        found: list[Finding] = []
        try:
            await self._plan(view, design or TableDesign(settings_of(view, self._settings)), found)
        except NotChecked as why:
            found.append(not_checked(view.position, f"the table and the plan of {view.name}", why))
        except CannotLower as refusal:
            found.append(refusal.finding)
        if view.destination is None and any(each.problem.code == NOT_CHECKED for each in found):
            self._unchecked_views[self._catalog.path(view.name)] = view
        return found

    async def table(self, name: str) -> Table | None:
        """A table of the main database, as `setup` would leave it. It may raise NotChecked."""
        path = self._catalog.path(name)
        if path not in self.tables:
            self.tables[path] = await self._catalog.source_table(path)
        table = self.tables[path]
        view = self._unchecked_views.get(path)
        if view and (table is None or not output_names(view) or not all(map(table.column, output_names(view)))):
            raise NotChecked(f"the columns that `setup` would give {view.name} are unknown")
        return table

    async def unknown_table(self, name: str, position: Position) -> Finding:
        folder = posixpath.dirname(name)
        siblings = await self._catalog.list_tables(folder)
        similar = suggestion(name, (posixpath.join(folder, each) for each in siblings))
        message = f"there is no table {name} in {self._catalog.name}.{similar}"
        return finding("unknown-table", position, message, "create the table, or correct its name")

    async def _plan(self, view: View, design: TableDesign, found: list[Finding]) -> None:
        """Adds problems to `found` as it goes, so that they outlive a NotChecked."""
        sources = await self._sources(view, found)
        if any(each.is_error for each in found):
            return
        branches = checked_branches(view.sql, sources, found) if view.sql else ()
        forms = list(nested_forms(view, branches))
        found += check_options(view, forms)
        if view.sql and stops_planning(found):
            return
        parts, levels = await self._parts(view, branches, sources, found)
        if stops_planning(found):
            return
        for part in _parts_over_sources(parts, levels):
            found += source_checks.check_upstream(part, self._views)
        target = await self._target(view, parts, design, found)
        if not stops_planning(found):
            found += table_checks.check_target(parts, target)
        if not stops_planning(found):
            parts = [await self._server.with_constants(part, target, found) for part in parts]
        if stops_planning(found):
            return
        # With levels the option is their members'. A group that empties or leaves HAVING must leave the view.
        keeps_rows = view.skip_deletes and not levels
        kind = RecomputedPlan if view.sql and view.sql.recomputes else JoinPlan
        plan = kind(view, parts, target, self._limits, keeps_rows)
        if not target.identity:
            plan = kind(view, parts, _with_needed_indexes(plan), self._limits, keeps_rows)
            found.append(_missing_table(plan, settings_of(view, self._settings)))
        if view.destination is None:
            self.tables[target.path] = plan.target
        found += plan_checks.check_plan(plan)
        if forms:
            plan.traits = attrs.evolve(plan.traits, writes_only_differences=True)
        if levels:
            plan.add_helpers(levels.steps, levels.helpers)
        if clock := clock_of(plan):
            found += clock.check()
        found += await self._check_groups(plan, sources, forms)
        awaits_index = any(each.problem.code == "missing-group-index" for each in found)
        if not awaits_index and not any(table.awaits_setup for table in (plan.target, *plan.dependencies.tables)):
            found += [each for step in plan.steps for each in await self._check_server_plans(step)]
        if not stops_planning(found):
            self.plans[view.name] = plan

    async def _check_groups(
        self, plan: ViewPlan, sources: Mapping[str, Table], forms: Sequence[NestedForm]
    ) -> list[Finding]:
        view = plan.view
        if isinstance(plan, RecomputedPlan):
            return [*plan.check(), *group_checks.check_expiry(view, sources, [plan])]
        found = list(group_checks.check_steps(plan))
        found += [each for step in plan.helpers if isinstance(step, WindowPlan) for each in step.check()]
        if not any(form.needs_the_present for form in forms):
            found += group_checks.check_expiry(view, sources, plan.helpers)
        if plan.helpers and view.skip_deletes:
            recorded = await self._catalog.recorded_tables(view)
            found += group_checks.check_history_is_kept(view, plan.helper_tables, recorded)
        return found

    async def _sources(self, view: View, found: list[Finding]) -> dict[str, Table]:
        """The tables that the view reads, by their names in it."""
        tables = {}
        for source in view.tables:
            try:
                if table := await self.table(source.name):
                    tables[source.name] = table
                else:
                    found.append(await self.unknown_table(source.name, source.position))
            except NotChecked as why:
                what = f"the use of {source.name} and the plan of {view.name}"
                found.append(not_checked(source.position, what, why))
        return tables

    async def _parts(
        self, view: View, branches: Sequence[Branch], sources: Mapping[str, Table], found: list[Finding]
    ) -> tuple[list[BoundPart], LevelPlanner | None]:
        """The parts of the view's last step, and its helpers if it has any. A problem may stop the planning."""
        with_types = self._server.with_types
        if view.sql is None:
            return await bound_parts(view.parts, sources, with_types, found), None
        if view.sql.recomputes:
            return await recomputed_part(view, branches, sources, self._server, found), None
        levels, branches, has_clock = with_levels(view, branches, sources)
        if not levels and not has_clock:
            return await typed_parts(view, branches, sources, with_types, found), None
        found += group_checks.check_all_parts_group(view, branches)
        _, stored = await self._catalog.view_table(view)
        history = await self._catalog.recorded_tables(view) if view.skip_deletes else {}
        tag = rebuild_tag(stored.rebuild_id if stored else "", history)
        planner = LevelPlanner(view, dict(sources), self.tables, tag, self._catalog, self._server, self._limits)
        if has_clock:
            await planner.add_clock()
        for level in levels:
            await planner.plan(level, found)
            if stops_planning(found):
                return [], None
        # First, since another statement may add an index to one of them.
        found[:0] = group_checks.missing_helpers(view, planner.helpers)
        return await typed_parts(view, branches, planner.tables, with_types, found), planner

    async def _target(self, view: View, parts: Sequence[BoundPart], design: TableDesign, found: list[Finding]) -> Table:
        """The view's table as it will be once `setup` has run."""
        settings = settings_of(view, self._settings)
        path, stored = await self._catalog.view_table(view)
        found += table_checks.check_new_names(parts, stored)
        if stored is None or design.replaces:
            designed = design.adapt(design_table(path, parts, design.settings))
            found += table_checks.check_table_design(view, designed, settings)
            return designed
        if view.sql and view.is_plain and not view.sql.adopts and await self._catalog.holds_foreign_rows(view, stored):
            found.append(table_checks.foreign_table(view, stored))
            return stored
        found += await self._check_required_columns(view, parts, stored)
        found += table_checks.check_missing_columns(view, parts, stored)
        target = _with_missing_columns(stored, parts)
        found += table_checks.check_settings(view, target, settings)
        return target

    async def _check_required_columns(self, view: View, parts: Sequence[BoundPart], target: Table) -> list[Finding]:
        """The problem of a NOT NULL column that has no output and no default. A `Table` has no defaults, so it asks."""
        named = {name for part in parts for name in part.outputs}
        unnamed = [column.name for column in target.columns if column.name not in named and not column.type.optional]
        if not unnamed or not named.issuperset(target.key):
            return []
        rows = tuple(column for column in target.columns if column.name in named)
        write = Query(f"UPSERT INTO {quote(target.path)} SELECT * FROM AS_TABLE($rows);", {"rows": rows})
        try:
            await self._server.compile(write, view.destination)
        except QueryRefused as refusal:
            message = f"{', '.join(unnamed)} of {target.path} is NOT NULL, and has no output: {refusal}"
            fix = "add the output, or apply this definition with `materializer rebuild start`"
            return [finding("query-refused", view.position, message, fix)]
        return []

    async def _check_server_plans(self, plan: ViewPlan) -> list[Finding]:
        server_plans = []
        statements = [each for each in plan.statements() if each.hot]
        if await self._accepts_writes(plan):
            statements = [each for each in statements if each.query not in (plan.upsert, plan.delete)]
        for statement in statements:
            destination = plan.view.destination if statement.on_view else None
            try:
                server_plans.append((statement, await self._server.compile(statement.query, destination)))
            except QueryRefused as refusal:
                message = f"the server refuses the query that will {statement.purpose}: {refusal}"
                return [finding("query-refused", plan.view.position, message)]
        return list(plan_checks.check_scans(plan, server_plans))

    async def _accepts_writes(self, plan: ViewPlan) -> bool:
        """One question for both, which run in one transaction too. Neither reads anything."""
        both = Query(f"{plan.delete.body}\n{plan.upsert.body}", {**plan.delete.parameters, **plan.upsert.parameters})
        try:
            await self._server.compile(both, plan.view.destination)
        except QueryRefused:
            return False
        return True


def _parts_over_sources(parts: Sequence[BoundPart], levels: LevelPlanner | None) -> list[BoundPart]:
    members = [part for step in (levels.steps if levels else ()) if isinstance(step, JoinPlan) for part in step.parts]
    return [*members, *(part.members if isinstance(part, RecomputedPart) else part for part in parts)]


def _with_missing_columns(table: Table, parts: Sequence[BoundPart]) -> Table:
    missing = [column for column in design_columns(parts) if not table.column(column.name)]
    added = [attrs.evolve(column, type=column.type.nullable()) for column in missing]
    return attrs.evolve(table, columns=(*table.columns, *added), awaits_setup=bool(added))


def _with_needed_indexes(plan: JoinPlan) -> Table:
    table = plan.target
    for columns in dict.fromkeys(member.claim.index_wanted for route in plan.routes for member in route.members):
        if columns:
            table = attrs.evolve(table, indexes=(*table.indexes, ddl.new_index(table, columns)))
    return table


def _missing_table(plan: ViewPlan, settings: ViewSettings) -> Finding:
    view = plan.view
    statement = ddl.create_table(plan.target, ddl.table_options(settings))
    message = f"view {view.name} has no table"
    return finding("missing-view-table", view.position, message, ddl=[statement], destination=view.destination)
