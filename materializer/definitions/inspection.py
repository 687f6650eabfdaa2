"""Checking definitions against a database: the planner plans the views, and the inputs' feeds are looked at here."""

import functools
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

import attrs

from materializer.config import Config, FeedSettings, JobSettings, feed_settings
from materializer.database import BRIEFLY, Database, Topic, retry
from materializer.definitions.database_catalog import DatabaseCatalog
from materializer.definitions.lookup import consumed_inputs
from materializer.errors import Problem
from materializer.language.syntax import Definitions, Handler, Input, View
from materializer.planning import feeds, handler_checks
from materializer.planning.catalog import NotChecked
from materializer.planning.dependencies import tables_read, view_levels
from materializer.planning.findings import Finding, of_view
from materializer.planning.groups.checks import with_wanted_indexes
from materializer.planning.plan import ViewPlan, check_shared
from materializer.planning.planner import Planner, TableDesign
from materializer.planning.schema import Table
from materializer.planning.server_questions import ServerAnswers, not_checked
from materializer.store.databases import Databases
from materializer.tuning import PlanLimits

Designs = TableDesign | Mapping[str, TableDesign] | None
"""One design for every view that has no table, or designs for some views by their names."""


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


class Inspector:
    """The maker of inspections. It writes nothing.

    One that `remembers` keeps the server's answers about queries, so that a planned start, as at a swap, is short.
    """

    def __init__(
        self,
        databases: Databases,
        config: Config,
        settings: JobSettings,
        limits: PlanLimits,
        *,
        remembers: bool = False,
    ) -> None:
        self._databases = databases
        self._config = config
        self._settings = settings
        self._limits = limits
        self._answers: ServerAnswers | None = {} if remembers else None

    def forget_answers(self) -> None:
        if self._answers is not None:
            self._answers = {}

    async def inspect(
        self, definitions: Definitions, handlers: Collection[str] | None = None, design: Designs = None
    ) -> Inspection:
        """Inspects these handlers and their views, or everything."""
        path = self._databases.main.path
        chosen = [each for each in definitions.handlers.values() if handlers is None or each.name in handlers]
        views = set(definitions.views) if handlers is None else {name for each in chosen for name in each.views}
        run = self._new_run(definitions)
        for concerned, found in handler_checks.check_script(definitions, path, self._settings.dict_consumer):
            if handlers is None or not concerned.isdisjoint(handlers):
                run.findings.append(found)
        own_views = {name: view for name, view in definitions.views.items() if name in views}
        for level in view_levels(Definitions(own_views, {}), path):
            for name in level:
                own = design.get(name) if isinstance(design, Mapping) else design
                run.findings += of_view(name, await run.planner.plan(definitions.views[name], own))
        inspected = {handler.name: await run.inspect_handler(handler, chosen) for handler in chosen}
        return run.result(attrs.evolve(definitions, handlers={**definitions.handlers, **inspected}))

    async def inspect_for_mode(
        self, definitions: Definitions, handlers: Collection[str] | None = None, design: Designs = None
    ) -> Inspection:
        """An inspection that also refuses what shared mode, if it is on, cannot keep right."""
        inspection = await self.inspect(definitions, handlers, design)
        if not self._settings.shared:
            return inspection
        refusals = [each for plan in inspection.plans.values() for each in check_shared(plan)]
        return attrs.evolve(inspection, findings=(*inspection.findings, *refusals))

    async def inspect_view(self, view: View, assumed: Table | None = None) -> list[Finding]:
        """The problems of one view alone, as they would be if a table that it reads were like `assumed`."""
        planner = self._new_planner(())
        if assumed:
            planner.tables[assumed.path] = attrs.evolve(assumed, awaits_setup=True)
        return await planner.plan(view)

    async def inspect_dictionary(self, item: Input) -> Inspection:
        """Inspects one BATCH input, as the dictionary logger reads it."""
        nothing = Definitions({}, {})
        run = self._new_run(nothing)
        await run.inspect_input(item, self._settings.dict_consumer, lambda _: True)
        return run.result(nothing)

    def _new_planner(self, views: Iterable[View]) -> Planner:
        answers = {} if self._answers is None else self._answers
        return Planner(
            DatabaseCatalog(self._databases, self._settings), views, self._config.view, self._limits, answers
        )

    def _new_run(self, definitions: Definitions) -> "_InspectionRun":
        planner = self._new_planner(definitions.views.values())
        settings = functools.partial(feed_settings, self._config)
        return _InspectionRun(self._databases.main, definitions, planner, settings, self._settings.dict_consumer)


@attrs.define
class _InspectionRun:
    """One inspection while it is under way. Its views are planned before its handlers are looked at."""

    db: Database
    definitions: Definitions
    planner: Planner
    feed_settings: Callable[[str], FeedSettings]
    dictionary_consumer: str
    findings: list[Finding] = attrs.field(factory=list)
    topics: dict[Input, Topic] = attrs.field(factory=dict)

    def result(self, definitions: Definitions) -> Inspection:
        tables = {path: table for path, table in self.planner.tables.items() if table}
        findings = self.findings
        for plan in self.planner.plans.values():
            plan.helper_tables, findings = with_wanted_indexes(plan.helper_tables, findings)
        return Inspection(definitions, tuple(dict.fromkeys(findings)), self.planner.plans, tables, self.topics)

    async def inspect_handler(self, handler: Handler, among: Sequence[Handler]) -> Handler:
        """Returns the handler with its inputs on the feeds that it is to read."""
        views = [self.definitions.views[name] for name in handler.views]
        self.findings += handler_checks.check_coverage(handler, views, self.db.path)
        inputs = []
        consumers = consumed_inputs(handler, self.dictionary_consumer)
        for item in handler.inputs:
            needs_images = functools.partial(self._needs_images, item, among)
            inputs.append(await self.inspect_input(item, consumers[item], needs_images))
        by_path = {self.db.path(item.table): item for item in inputs}
        for plan in filter(None, map(self.planner.plans.get, handler.views)):
            self.findings += handler_checks.check_walks(handler, plan, by_path, self.feed_settings)
        return attrs.evolve(handler, inputs=tuple(inputs))

    def _needs_images(self, item: Input, handlers: Sequence[Handler], table: Table) -> bool:
        """Whether any handler that names this feed needs its images. A view that has no plan may."""
        path = self.db.path
        plans = self.planner.plans
        for handler in handlers:
            views = [name for name in handler.views if table.path in tables_read(self.definitions.views[name], path)]
            for other in (each for each in handler.inputs if (path(each.table), each.feed) == (table.path, item.feed)):
                if not plans.keys() >= set(views):
                    return True
                if handler_checks.needs_images(other, table, [plans[view] for view in views]):
                    return True
        return False

    async def inspect_input(self, item: Input, consumer: str, needs_images: Callable[[Table], bool]) -> Input:
        """Returns the input on the feed that is to be read."""
        try:
            if table := await self.planner.table(item.table):
                return await self._inspect_feed(item, table, consumer, needs_images(table))
            found = await self.planner.unknown_table(item.table, item.position)
            if all(each.problem.message != found.problem.message for each in self.findings):
                self.findings.append(found)
        except NotChecked as why:
            self.findings.append(not_checked(item.position, f"the feed {item.table}/{item.feed}", why))
        return item

    async def _inspect_feed(self, item: Input, table: Table, consumer: str, needs_images: bool) -> Input:
        await self._describe_feed(item, table)
        if with_images := await retry(functools.partial(image_feed_in_use, self.db, item, table, consumer), BRIEFLY):
            item = with_images
            await self._describe_feed(item, table)
        topic = self.topics.get(item)
        needs = feeds.FeedNeeds(self.feed_settings(item.table), needs_images)
        self.findings += feeds.check_feed(item, table, consumer, topic.consumers if topic else (), needs)
        return item

    async def _describe_feed(self, item: Input, table: Table) -> None:
        if table.feed(item.feed) is None:
            return
        if topic := await retry(lambda: self.db.describe_topic(table.path, item.feed), BRIEFLY):
            self.topics[item] = topic


async def image_feed_in_use(db: Database, item: Input, table: Table, consumer: str) -> Input | None:
    """One attempt to find the input on the feed with images that `setup` has added for this consumer, if it has."""
    with_images = feeds.image_feed(item, table)
    if with_images and (feed := table.feed(with_images.feed)) and feed.mode.has_old_image:
        topic = await db.describe_topic(item.table, feed.name)
        return with_images if topic and consumer in topic.consumers else None
    return None
