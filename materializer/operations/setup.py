"""`setup`: creating whatever is missing. It drops nothing, and any number of processes may run it at once."""

from collections.abc import Sequence

from materializer.config import ClusterSettings
from materializer.database import BRIEFLY, Database, retry
from materializer.definitions.bindings import Rebinding
from materializer.definitions.inspection import Inspection
from materializer.definitions.scan_reasons import is_empty, note_doubts
from materializer.definitions.setup_steps import SetupStep, setup_steps
from materializer.definitions.stored_checks import check_inputs_are_read, check_kept_rows
from materializer.jobs.resources import Resources
from materializer.language import fingerprint
from materializer.language.syntax import Definitions, View
from materializer.operations.ddl_steps import await_index_builds, run_steps, setup_lock
from materializer.operations.deploying import as_deployable, deploy
from materializer.operations.validate import unused_feed_settings
from materializer.planning.findings import Finding
from materializer.planning.plan import ViewPlan
from materializer.store.schema import ensure_job_tables, missing_job_tables
from materializer.store.store import Store
from materializer.store.views import read_view_row, view_store

_UNFIT_FEED_CODES = (
    "batch-without-images",
    "feed-few-partitions",
    "feed-rare-barriers",
    "feed-without-old-images",
    "unused-feed-setting",
)
_MAY_LOSE_ROWS = ("parts-overlap",)


async def control_steps(store: Store, cluster: ClusterSettings, definitions: Definitions) -> list[SetupStep]:
    """The steps that create the missing control tables, those of JOB mode too."""
    places: dict[Database, str | None] = {store.db: None}
    for view in definitions.views.values():
        places[await store.databases.of(view.destination)] = view.destination
    steps = [SetupStep(place, each) for db, place in places.items() for each in await store.missing_tables(db)]
    return steps + [SetupStep(None, each) for each in await missing_job_tables(store.db, cluster)]


async def setup(resources: Resources, *, dry_run: bool, feeds_only: bool) -> list[str]:
    """The statements that were run, or with `dry_run` those that would be."""
    store = resources.store
    file = await resources.source.read(needed=None, rebinding=Rebinding.IN_PLACE)
    definitions = await as_deployable(store, file)
    run = SetupRun(resources, definitions, dry_run=dry_run, feeds_only=feeds_only)
    cluster = resources.config.cluster
    steps = await run.missing()
    if feeds_only:
        return list(map(str, steps if dry_run else await run_steps(store, run.missing)))
    for view in definitions.views.values():
        resources.warnings.write("setup", await check_kept_rows(view, await read_view_row(store, view)))
    if dry_run:
        return list(map(str, await control_steps(store, cluster, definitions) + steps))
    done = await store.ensure_tables(view.destination for view in definitions.views.values())
    async with setup_lock(store, resources.lock_holder):
        done += await ensure_job_tables(store.db, cluster)
        done += map(str, await run_steps(store, lambda: run.missing(about_to_run=True)))
        await deploy(store, file)
    resources.warnings.write("setup", await check_inputs_are_read(store, definitions))
    return done


class SetupRun:
    """One call's looks at what is missing, with the warnings and doubts that must precede its DDL."""

    def __init__(self, resources: Resources, definitions: Definitions, *, dry_run: bool, feeds_only: bool) -> None:
        self._config = resources.config
        self._store = resources.store
        self._inspector = resources.inspector()
        self._warnings = resources.warnings
        self._definitions = definitions
        self._dry_run = dry_run
        self._feeds_only = feeds_only

    async def missing(self, *, about_to_run: bool = False) -> list[SetupStep]:
        inspection = await self._inspector.inspect(self._definitions)
        while not self._dry_run and await await_index_builds(self._store.databases, inspection):
            inspection = await self._inspector.inspect(self._definitions)
        return await self.steps_for(inspection, about_to_run=about_to_run)

    async def steps_for(self, inspection: Inspection, *, about_to_run: bool) -> list[SetupStep]:
        if not self._dry_run and not self._feeds_only:
            await note_doubts(self._store, inspection.definitions, inspection.findings)
        steps = setup_steps(inspection.findings, feeds_only=self._feeds_only)
        # A feed cannot be altered, so settings that are ignored or unfit are named before it is made.
        unused = unused_feed_settings(self._config, inspection.definitions)
        self._warnings.write("setup", (*unused, *_unfit_new_feeds(inspection.findings)), also=_UNFIT_FEED_CODES)
        if about_to_run:
            for view in inspection.definitions.views.values():
                findings = [found for found in inspection.findings if found.view == view.name]
                if findings:
                    await self._before_changing(view, inspection.plans.get(view.name), findings)
        return steps

    async def _before_changing(self, view: View, plan: ViewPlan | None, findings: Sequence[Finding]) -> None:
        codes = {found.problem.code for found in findings}
        stored = await view_store(self._store, view)
        row = await stored.read()
        if row.record is None and "missing-view-column" in codes:  # It would be adopted with the new column empty.
            await stored.set(doubt="a column was added to it")
        if "missing-view-index" in codes and plan and await _may_have_lost_rows(stored.db, plan):
            await stored.set(doubt="two main keys may share its computed key, which may have cost it rows")
        if row.is_built_otherwise(fingerprint(view)) or not codes.isdisjoint(
            ("missing-view-table", "unwritten-column")
        ):
            self._warnings.write("setup", (found for found in findings if not found.ddl), also=_MAY_LOSE_ROWS)


def _unfit_new_feeds(findings: Sequence[Finding]) -> list[Finding]:
    """Those of the findings that say what would be wrong with a feed that is about to be made."""
    inputs = {found.problem.position for found in findings if any(" ADD CHANGEFEED " in each for each in found.ddl)}
    return [
        found
        for found in findings
        if found.problem.position in inputs and found.problem.code in _UNFIT_FEED_CODES and not found.ddl
    ]


async def _may_have_lost_rows(db: Database, plan: ViewPlan) -> bool:
    if plan.keeps_rows or not plan.traits.may_lose_rows_until_indexed:
        return False
    return not await retry(lambda: is_empty(db, plan.target), BRIEFLY)
