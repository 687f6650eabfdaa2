"""`Planner`: from a view's definition to its plan and its problems. All I/O goes through a `Catalog`."""

import posixpath
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import TypeVar, cast

import attrs

from materializer.config import ViewSettings
from materializer.errors import Position
from materializer.language.syntax import Opaque, View
from materializer.planning import ddl, opaque
from materializer.planning.catalog import Catalog, Evaluation, NotChecked, QueryRefused
from materializer.planning.findings import NOT_CHECKED, Finding, finding, suggestion
from materializer.planning.joins import plan_checks, questions, source_checks, table_checks
from materializer.planning.joins.binding import Answers, BoundPart
from materializer.planning.joins.plan import JoinPlan
from materializer.planning.joins.table_design import design_columns, design_table
from materializer.planning.plan import ViewPlan
from materializer.planning.schema import Table
from materializer.planning.yql import Query, quote
from materializer.tuning import PlanLimits

T = TypeVar("T")

ServerAnswers = dict[object, object]
"""What a server has said about queries, by question. Kept between plannings, it makes a restart short."""


@attrs.frozen
class TableDesign:
    """The way to design the table of a view that has none: by these settings, and then with `adapt`'s changes.

    One that `replaces` is used even if the view has a table, which shows how things will be after a rebuild.
    """

    settings: ViewSettings
    adapt: Callable[[Table], Table] = lambda table: table
    replaces: bool = False


def _stops_planning(findings: Iterable[Finding]) -> bool:
    return any((each.is_error and not each.ddl) or each.problem.code == NOT_CHECKED for each in findings)


def not_checked(position: Position, what: str, why: NotChecked) -> Finding:
    return finding(NOT_CHECKED, position, f"not checked: {what}, because {why}")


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
        self._answers = answers
        self._unchecked_views: dict[str, View] = {}

    async def plan(self, view: View, design: TableDesign | None = None) -> list[Finding]:
        """Plans a view as far as its problems allow, and returns those."""
        found: list[Finding] = []
        try:
            await self._plan(view, design or TableDesign(self._settings(view.name)), found)
        except NotChecked as why:
            found.append(not_checked(view.position, f"the table and the plan of {view.name}", why))
        if view.destination is None and any(each.problem.code == NOT_CHECKED for each in found):
            self._unchecked_views[self._catalog.path(view.name)] = view
        return found

    async def table(self, name: str) -> Table | None:
        """A table of the main database, as `setup` would leave it. It may raise NotChecked."""
        path = self._catalog.path(name)
        if path not in self.tables:
            self.tables[path] = await self._catalog.source_table(path)
        table = self.tables[path]
        if view := self._unchecked_views.get(path):
            outputs = (output.name for part in view.parts for output in part.outputs)
            if table is None or not all(map(table.column, outputs)):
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
        if _stops_planning(found):
            return
        parts = [await self._with_types(BoundPart.of(part, sources), found) for part in view.parts]
        if _stops_planning(found):
            return
        found += [each for part in parts for each in source_checks.check_upstream(part, self._views)]
        target = await self._target(view, parts, design, found)
        if not _stops_planning(found):
            found += table_checks.check_target(parts, target)
        if not _stops_planning(found):
            parts = [await self._with_constants(part, target, found) for part in parts]
        if _stops_planning(found):
            return
        plan = JoinPlan(view, parts, target, self._limits)
        if not target.identity:
            plan = JoinPlan(view, parts, _with_needed_indexes(plan), self._limits)
            found.append(_missing_table(plan, self._settings(view.name)))
        if view.destination is None:
            self.tables[target.path] = plan.target
        found += plan_checks.check_plan(plan)
        if not any(table.awaits_setup for table in (plan.target, *sources.values())):
            found += await self._check_server_plans(plan)
        if not _stops_planning(found):
            self.plans[view.name] = plan

    async def _sources(self, view: View, found: list[Finding]) -> dict[str, Table]:
        tables = {}
        for source in (source for part in view.parts for source in part.sources):
            try:
                if table := await self.table(source.table):
                    tables[source.table] = table
                else:
                    found.append(await self.unknown_table(source.table, source.position))
            except NotChecked as why:
                what = f"the use of {source.table} and the plan of {view.name}"
                found.append(not_checked(source.position, what, why))
        if not any(each.is_error for each in found):
            found += [each for part in view.parts for each in source_checks.check_sources(part, tables)]
        return tables

    async def _with_types(self, part: BoundPart, found: list[Finding]) -> BoundPart:
        """The part with what only the server knows of its opaque expressions."""
        expressions = {name: each for name, each in part.outputs.items() if isinstance(each, Opaque)}
        if not expressions and not part.part.where:
            return part
        position = part.part.position
        try:
            result = await self._evaluate(questions.types_query(part, expressions, filtered=True))
        except QueryRefused as refusal:
            whole = finding("query-refused", position, f"the server refuses this SELECT: {refusal}")
            found += await self._bad_expressions(part, expressions) or [whole]
            return part
        except NotChecked as why:
            found += await self._bad_expressions(part, expressions) or [not_checked(position, "this SELECT", why)]
            return part
        key_functions = frozenset([name for name in expressions if await self._is_key_function(part, name)])
        types = {column.name: column.type for column in result.columns}
        return attrs.evolve(part, answers=Answers(types, key_functions))

    async def _is_key_function(self, part: BoundPart, output: str) -> bool:
        if (query := questions.key_function_query(part, output)) is None:
            return False
        try:
            await self._compile(query, None)
        except QueryRefused:
            return False
        return True

    async def _bad_expressions(self, part: BoundPart, expressions: dict[str, Opaque]) -> list[Finding]:
        """Tries each expression alone, so that a problem points at the one at fault."""
        trials = [(each, questions.types_query(part, [name], filtered=False)) for name, each in expressions.items()]
        if part.part.where:
            trials.append((part.part.where, questions.types_query(part, [], filtered=True)))
        found = []
        for expression, query in trials:
            try:
                await self._evaluate(query)
            except QueryRefused as refusal:
                advice = questions.misspelt_column(part, expression)
                message = f"the server refuses this expression: {refusal}{advice}"
                found.append(finding("bad-expression", expression.position, message))
            except NotChecked as why:
                found.append(not_checked(expression.position, "this expression and the plan of its view", why))
                # Whatever the expression means, it cannot read a column that is not there.
                if not opaque.has_subquery(expression) and (advice := questions.misspelt_column(part, expression)):
                    found.append(finding("unknown-column", expression.position, advice.removeprefix(". ")))
        return found

    async def _target(self, view: View, parts: Sequence[BoundPart], design: TableDesign, found: list[Finding]) -> Table:
        """The view's table as it will be once `setup` has run."""
        settings = self._settings(view.name)
        path, stored = await self._catalog.view_table(view)
        if stored is None or design.replaces:
            designed = design.adapt(design_table(path, parts, design.settings))
            found += table_checks.check_table_design(view, designed, settings)
            return designed
        found += await self._check_required_columns(view, stored)
        found += table_checks.check_missing_columns(view, parts, stored)
        target = _with_missing_columns(stored, parts)
        found += table_checks.check_settings(view, target, settings)
        return target

    async def _check_required_columns(self, view: View, target: Table) -> list[Finding]:
        """The problem of a NOT NULL column that has no output and no default. A `Table` has no defaults, so it asks."""
        named = {output.name for part in view.parts for output in part.outputs}
        unnamed = [column.name for column in target.columns if column.name not in named and not column.type.optional]
        if not unnamed or not named.issuperset(target.key):
            return []
        rows = tuple(column for column in target.columns if column.name in named)
        write = Query(f"UPSERT INTO {quote(target.path)} SELECT * FROM AS_TABLE($rows);", {"rows": rows})
        try:
            await self._compile(write, view.destination)
        except QueryRefused as refusal:
            message = f"{', '.join(unnamed)} of {target.path} is NOT NULL, and has no output: {refusal}"
            fix = "add the output, or apply this definition with `materializer rebuild start`"
            return [finding("query-refused", view.position, message, fix)]
        return []

    async def _with_constants(self, part: BoundPart, target: Table, found: list[Finding]) -> BoundPart:
        """The part with the values of its constants in the view's key."""
        columns = [column for column in target.key_columns if part.is_constant(column.name)]
        if not columns:
            return part
        try:
            result = await self._evaluate(questions.over_main_key(part, part.values_yql(columns), ()))
        except QueryRefused as refusal:
            found.append(finding("type-mismatch", part.part.position, f"a constant does not fit the key: {refusal}"))
            return part
        constants = dict(zip((column.name for column in columns), result.rows[0], strict=True))
        return attrs.evolve(part, answers=attrs.evolve(part.answers, constants=constants))

    async def _check_server_plans(self, plan: JoinPlan) -> list[Finding]:
        server_plans = []
        for statement in (each for each in plan.statements() if each.hot):
            destination = plan.view.destination if statement.on_view else None
            try:
                server_plans.append((statement, await self._compile(statement.query, destination)))
            except QueryRefused as refusal:
                message = f"the server refuses the query that will {statement.purpose}: {refusal}"
                return [finding("query-refused", plan.view.position, message)]
        return list(plan_checks.check_scans(plan, server_plans))

    async def _evaluate(self, query: Query) -> Evaluation:
        return await self._remembered(query, "evaluate", lambda: self._catalog.evaluate(query))

    async def _compile(self, query: Query, destination: str | None) -> str:
        return await self._remembered(
            query, ("compile", destination), lambda: self._catalog.compile(query, destination)
        )

    async def _remembered(self, query: Query, manner: object, ask: Callable[[], Awaitable[T]]) -> T:
        """The server's answer, which is kept while the tables in its query keep their columns and indexes."""
        shapes = [(table.columns, table.indexes) for path, table in self.tables.items() if table and path in query.text]
        question = (query.text, manner, *shapes)
        if question not in self._answers:
            self._answers[question] = await ask()
        return cast(T, self._answers[question])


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
