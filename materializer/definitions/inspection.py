"""Checking definitions against a database: describe the tables, ask about expressions, plan, and explain."""

import functools
import posixpath
from collections.abc import Awaitable, Callable, Collection, Iterable, Sequence
from typing import TypeVar, cast

import attrs

from materializer.config import feed_settings
from materializer.database import BRIEFLY, Database, Rows, Topic, TransientError, retry
from materializer.errors import DatabaseError, Position, Problem
from materializer.language.syntax import Definitions, Handler, Input, Opaque, View
from materializer.planning import ddl, feeds, handler_checks, opaque, probes, query_plans, view_checks
from materializer.planning.binding import Answers, BoundPart
from materializer.planning.findings import NOT_CHECKED, Finding, finding, of_view, suggestion
from materializer.planning.plan import ViewPlan
from materializer.planning.schema import Table
from materializer.planning.table_design import propose_columns, propose_table, table_options
from materializer.planning.yql import Query, quote
from materializer.store.context import Context


@attrs.frozen
class Inspection:
    """What the database makes of some definitions. Their inputs name the feeds that are really read.

    A view has a plan unless it has an error that `setup` cannot mend. Tables are by absolute path.
    """

    definitions: Definitions
    findings: tuple[Finding, ...]
    plans: dict[str, ViewPlan]
    tables: dict[str, Table]
    topics: dict[Input, Topic]

    @property
    def errors(self) -> list[Problem]:
        return [each.problem for each in self.findings if each.is_error]


T = TypeVar("T")

Design = Callable[[Sequence[BoundPart]], Table]


async def inspect(
    context: Context, definitions: Definitions, handlers: Collection[str] | None = None, design: Design | None = None
) -> Inspection:
    """Inspects these handlers and their views, or everything. `design` proposes the table of a view that has none."""
    inspector = _Inspector(context, design)
    path, consumer = context.db.path, context.settings.dict_consumer
    chosen = [h for h in definitions.handlers.values() if handlers is None or h.name in handlers]
    views = set(definitions.views) if handlers is None else {name for handler in chosen for name in handler.views}
    inspector.views = {path(view.name): view for view in definitions.views.values() if not view.destination}
    for concerned, found in handler_checks.check_script(definitions, path, consumer):
        if handlers is None or not concerned.isdisjoint(handlers):
            inspector.findings.append(found)
    for level in handler_checks.view_levels(definitions, path):
        for name in filter(views.__contains__, level):
            inspector.findings += of_view(name, await inspector.view(definitions.views[name]))
    inspected = {handler.name: await inspector.handler(handler, definitions, chosen) for handler in chosen}
    return inspector.result(attrs.evolve(definitions, handlers={**definitions.handlers, **inspected}))


async def inspect_view(context: Context, view: View, assumed: Table | None = None) -> list[Finding]:
    """One view alone, as it would be if a table that it reads were like `assumed`."""
    inspector = _Inspector(context)
    if assumed:
        inspector.tables[assumed.path] = attrs.evolve(assumed, proposed=True)
    return await inspector.view(view)


async def inspect_dictionaries(context: Context, definitions: Definitions, inputs: Iterable[Input]) -> Inspection:
    inspector = _Inspector(context)
    for item in inputs:
        await inspector.input(item, context.settings.dict_consumer, lambda _: True)
    return inspector.result(definitions)


class NotChecked(Exception):
    """A stand-in for the database cannot know the answer. The text says why. A real database never raises it."""


class _Refused(Exception):
    """The server will not compile a query."""


def _stops(findings: Iterable[Finding]) -> bool:
    return any((each.is_error and not each.ddl) or each.problem.code == NOT_CHECKED for each in findings)


def _not_checked(position: Position, what: str, why: NotChecked) -> Finding:
    return finding(NOT_CHECKED, position, f"not checked: {what}, because {why}")


class _Inspector:
    def __init__(self, context: Context, design: Design | None = None) -> None:
        self._design = design
        self._context = context
        self._db = context.db
        self._unchecked_views: dict[str, View] = {}
        self.findings: list[Finding] = []
        self.views: dict[str, View] = {}
        self.plans: dict[str, ViewPlan] = {}
        self.tables: dict[str, Table | None] = {}
        self.topics: dict[Input, Topic] = {}

    def result(self, definitions: Definitions) -> Inspection:
        tables = {path: table for path, table in self.tables.items() if table}
        return Inspection(definitions, tuple(dict.fromkeys(self.findings)), self.plans, tables, self.topics)

    async def _table(self, name: str) -> Table | None:
        path = self._db.path(name)
        if path not in self.tables:
            self.tables[path] = await retry(lambda: self._db.describe_table(path, stats=True), BRIEFLY)
        table = self.tables[path]
        if view := self._unchecked_views.get(path):
            outputs = (output.name for part in view.parts for output in part.outputs)
            if table is None or not all(map(table.column, outputs)):
                raise NotChecked(f"the columns that `setup` would give {view.name} are unknown")
        return table

    async def _unknown_table(self, name: str, position: Position) -> Finding:
        folder = posixpath.dirname(name)
        siblings = await retry(lambda: self._db.list_tables(folder), BRIEFLY)
        similar = suggestion(name, (posixpath.join(folder, each) for each in siblings))
        message = f"there is no table {name} in {self._db.name}.{similar}"
        return finding("unknown-table", position, message, "create the table, or correct its name")

    async def _ask(self, query: Query) -> list[Rows]:
        """Runs a query on empty lists."""
        values: dict[str, object] = {name: [] for name in query.parameters}
        return await self._remembered(query, None, lambda: self._db.read(query, values))

    async def _compile(self, query: Query, db: Database) -> str:
        """The server's plan for a query, which is not run."""
        return await self._remembered(query, db, lambda: db.explain(query))

    async def _remembered(self, query: Query, compiled_in: Database | None, call: Callable[[], Awaitable[T]]) -> T:
        answers = self._context.answers if self._context.answers is not None else {}
        read = [(table.columns, table.indexes) for path, table in self.tables.items() if table and path in query.text]
        question = (query.text, compiled_in, *read)
        doubts = 2
        while question not in answers:
            try:
                answers[question] = await retry(call, BRIEFLY)
            except DatabaseError as error:
                if isinstance(error, TransientError) or error.status in ("UNAUTHORIZED", "UNAUTHENTICATED"):
                    raise
                # A refusal can change the plan, so one that may be the server's passing trouble must be repeated.
                if not doubts or error.status not in ("INTERNAL_ERROR", "PRECONDITION_FAILED"):
                    raise _Refused(str(error)) from error
                doubts -= 1
        return cast(T, answers[question])

    async def view(self, view: View) -> list[Finding]:
        found: list[Finding] = []
        try:
            await self._plan(view, found)
        except NotChecked as why:
            found.append(_not_checked(view.position, f"the table and the plan of {view.name}", why))
        if view.destination is None and any(each.problem.code == NOT_CHECKED for each in found):
            self._unchecked_views[self._db.path(view.name)] = view
        return found

    async def _sources(self, view: View, found: list[Finding]) -> dict[str, Table]:
        tables = {}
        for source in (source for part in view.parts for source in part.sources):
            try:
                if table := await self._table(source.table):
                    tables[source.table] = table
                else:
                    found.append(await self._unknown_table(source.table, source.position))
            except NotChecked as why:
                found.append(
                    _not_checked(source.position, f"the use of {source.table} and the plan of {view.name}", why)
                )
        if not any(each.is_error for each in found):
            found += [each for part in view.parts for each in view_checks.check_sources(part, tables)]
        return tables

    async def _plan(self, view: View, found: list[Finding]) -> None:
        tables = await self._sources(view, found)
        if _stops(found):
            return
        parts = [await self._answered(BoundPart.of(part, tables), found) for part in view.parts]
        if _stops(found):
            return
        found += [each for part in parts for each in view_checks.check_upstream(part, self.views)]
        db = await self._context.database(view.destination)
        target = await self._target(view, parts, db, found)
        if not _stops(found):
            found += view_checks.check_target(parts, target)
        if not _stops(found):
            parts = [await self._with_constants(part, target, found) for part in parts]
        if _stops(found):
            return
        plan = ViewPlan(view, parts, target)
        if not target.identity:
            plan = self._completed(plan, found)
        if view.destination is None:
            self.tables[target.path] = plan.target
        found += view_checks.check_plan(plan)
        if not any(table.proposed for table in (plan.target, *tables.values())):
            await self._explain(plan, db, found)
        if not _stops(found):
            self.plans[view.name] = plan

    async def _answered(self, part: BoundPart, found: list[Finding]) -> BoundPart:
        expressions = {name: each for name, each in part.outputs.items() if isinstance(each, Opaque)}
        if not expressions and not part.part.where:
            return part
        try:
            [result] = await self._ask(probes.types_query(part, expressions, filtered=True))
        except _Refused as refusal:
            message = f"the server refuses this SELECT: {refusal}"
            found += await self._culprits(part, expressions) or [finding("query-refused", part.part.position, message)]
            return part
        except NotChecked as why:
            found += await self._culprits(part, expressions) or [_not_checked(part.part.position, "this SELECT", why)]
            return part
        functions = set()
        for name in expressions:
            if query := probes.key_function_query(part, name):
                try:
                    await self._compile(query, self._db)
                except _Refused:
                    continue
                functions.add(name)
        types = {column.name: column.type for column in result.columns}
        return attrs.evolve(part, answers=Answers(types, frozenset(functions)))

    async def _culprits(self, part: BoundPart, expressions: dict[str, Opaque]) -> list[Finding]:
        trials = [(each, probes.types_query(part, [name], filtered=False)) for name, each in expressions.items()]
        if part.part.where:
            trials.append((part.part.where, probes.types_query(part, [], filtered=True)))
        found = []
        for expression, query in trials:
            try:
                await self._ask(query)
            except _Refused as refusal:
                hint = probes.misspelt_column(part, expression)
                message = f"the server refuses this expression: {refusal}{hint}"
                found.append(finding("bad-expression", expression.position, message))
            except NotChecked as why:
                found.append(_not_checked(expression.position, "this expression and the plan of its view", why))
                # Whatever the expression means, it cannot read a column that is not there.
                if not opaque.has_subquery(expression) and (hint := probes.misspelt_column(part, expression)):
                    found.append(finding("unknown-column", expression.position, hint.removeprefix(". ")))
        return found

    async def _target(self, view: View, parts: Sequence[BoundPart], db: Database, found: list[Finding]) -> Table:
        """The view's table as it will be once `setup` has run."""
        settings = self._context.config.view(view.name)
        target = await retry(lambda: db.describe_table(db.path(view.name)), BRIEFLY)
        if target is None:
            target = self._design(parts) if self._design else propose_table(db.path(view.name), parts, settings)
            found += view_checks.check_proposal(view, target, settings)
            return target
        found += await self._required_columns(view, target, db)
        found += view_checks.check_missing_columns(view, parts, target)
        added = [c for c in propose_columns(parts) if not target.column(c.name)]
        columns = (*target.columns, *(attrs.evolve(c, type=c.type.nullable()) for c in added))
        target = attrs.evolve(target, columns=columns, proposed=bool(added))
        found += view_checks.check_settings(view, target, settings)
        return target

    async def _required_columns(self, view: View, target: Table, db: Database) -> list[Finding]:
        """Only the server knows whether a NOT NULL column that has no output has a default."""
        named = {output.name for part in view.parts for output in part.outputs}
        unnamed = [column.name for column in target.columns if column.name not in named and not column.type.optional]
        if unnamed and named.issuperset(target.key):
            rows = tuple(column for column in target.columns if column.name in named)
            write = Query(f"UPSERT INTO {quote(target.path)} SELECT * FROM AS_TABLE($rows);", {"rows": rows})
            try:
                await self._compile(write, db)
            except _Refused as refusal:
                message = f"{', '.join(unnamed)} of {target.path} is NOT NULL, and has no output: {refusal}"
                fix = "add the output, or apply this definition with `materializer rebuild start`"
                return [finding("query-refused", view.position, message, fix)]
        return []

    async def _with_constants(self, part: BoundPart, target: Table, found: list[Finding]) -> BoundPart:
        columns = [column for column in target.key_columns if part.is_constant(column.name)]
        if not columns:
            return part
        try:
            [result] = await self._ask(probes.over_main_key(part, part.values_yql(columns), ()))
        except _Refused as refusal:
            found.append(finding("type-mismatch", part.part.position, f"a constant does not fit the key: {refusal}"))
            return part
        constants = dict(zip((column.name for column in columns), result.tuples()[0], strict=True))
        return attrs.evolve(part, answers=attrs.evolve(part.answers, constants=constants))

    def _completed(self, plan: ViewPlan, found: list[Finding]) -> ViewPlan:
        """The plan on a proposed table that has the indexes the plan needs."""
        view, target = plan.view, plan.target
        for columns in dict.fromkeys(m.claim.index_wanted for route in plan.routes for m in route.members):
            if columns:
                target = attrs.evolve(target, indexes=(*target.indexes, ddl.new_index(target, columns)))
        statement = ddl.create_table(target, table_options(self._context.config.view(view.name)))
        message = f"view {view.name} has no table"
        found.append(
            finding("missing-view-table", view.position, message, ddl=[statement], destination=view.destination)
        )
        return ViewPlan(view, plan.parts, target)

    async def _explain(self, plan: ViewPlan, db: Database, found: list[Finding]) -> None:
        server_plans = []
        for statement in plan.statements():
            if statement.hot:
                try:
                    server_plans.append(
                        (statement, await self._compile(statement.query, db if statement.on_view else self._db))
                    )
                except _Refused as refusal:
                    message = f"the server refuses the query that will {statement.purpose}: {refusal}"
                    found.append(finding("query-refused", plan.view.position, message))
                    return
        found += query_plans.check_scans(plan, server_plans)

    async def handler(self, handler: Handler, definitions: Definitions, among: Sequence[Handler]) -> Handler:
        """Returns the handler with its inputs on the feeds that it is to read."""
        views = [definitions.views[name] for name in handler.views]
        self.findings += handler_checks.check_coverage(handler, views, self._db.path)
        inputs = []
        for item in handler.inputs:
            consumer = self._context.settings.dict_consumer if item.batch else handler.consumer
            needs_images = functools.partial(self._needs_images, item, definitions, among)
            inputs.append(await self.input(item, consumer, needs_images))
        by_path = {self._db.path(item.table): item for item in inputs}
        settings = functools.partial(feed_settings, self._context.config)
        for plan in filter(None, map(self.plans.get, handler.views)):
            self.findings += handler_checks.check_walks(handler, plan, by_path, settings)
        return attrs.evolve(handler, inputs=tuple(inputs))

    def _needs_images(self, item: Input, definitions: Definitions, handlers: Sequence[Handler], table: Table) -> bool:
        """For any handler that names this feed. A view that has no plan may need them."""
        path = self._db.path
        for handler in handlers:
            views = [v for v in handler.views if table.path in handler_checks.tables_read(definitions.views[v], path)]
            for other in (each for each in handler.inputs if (path(each.table), each.feed) == (table.path, item.feed)):
                if not self.plans.keys() >= set(views):
                    return True
                if handler_checks.needs_images(other, table, [self.plans[view] for view in views]):
                    return True
        return False

    async def input(self, item: Input, consumer: str, needs_images: Callable[[Table], bool]) -> Input:
        """Returns the input on the feed that is to be read."""
        try:
            if table := await self._table(item.table):
                return await self._input(item, table, consumer, needs_images(table))
            found = await self._unknown_table(item.table, item.position)
            if all(each.problem.message != found.problem.message for each in self.findings):
                self.findings.append(found)
        except NotChecked as why:
            self.findings.append(_not_checked(item.position, f"the feed {item.table}/{item.feed}", why))
        return item

    async def _input(self, item: Input, table: Table, consumer: str, images: bool) -> Input:
        await self._describe_feed(item, table)
        if stand_in := await retry(functools.partial(image_feed_in_use, self._db, item, table, consumer), BRIEFLY):
            item = stand_in
            await self._describe_feed(item, table)
        topic = self.topics.get(item)
        needs = feeds.FeedNeeds(feed_settings(self._context.config, item.table), images)
        self.findings += feeds.check_feed(item, table, consumer, topic.consumers if topic else (), needs)
        return item

    async def _describe_feed(self, item: Input, table: Table) -> None:
        if table.feed(item.feed) and (
            topic := await retry(lambda: self._db.describe_topic(table.path, item.feed), BRIEFLY)
        ):
            self.topics[item] = topic


async def image_feed_in_use(db: Database, item: Input, table: Table, consumer: str) -> Input | None:
    """One attempt. The input on the feed with images that `setup` has added for this consumer, if it has."""
    stand_in = feeds.image_feed(item, table)
    if stand_in and (feed := table.feed(stand_in.feed)) and feed.mode.has_old_image:
        topic = await db.describe_topic(item.table, feed.name)
        return stand_in if topic and consumer in topic.consumers else None
    return None
