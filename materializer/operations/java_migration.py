"""`check --migration`: what we would do that the Java tool does not, and what it could not take over from us."""

import functools
import logging
from collections.abc import Iterator

import attrs

from materializer.database import BRIEFLY, retry
from materializer.definitions.adoption import is_empty
from materializer.definitions.inspection import Inspection, inspect
from materializer.dictionaries.logger import DICTIONARY_JOB
from materializer.errors import Problem, counted
from materializer.language import fingerprint
from materializer.language.syntax import Definitions
from materializer.planning.plan import ViewPlan
from materializer.planning.yql import Query, quote
from materializer.store.context import Context
from materializer.store.handlers import Registry
from materializer.store.history import History
from materializer.store.java_positions import read_positions
from materializer.store.parked import ParkedTable
from materializer.store.rebuild_status import read_rebuild
from materializer.store.schema import read_if_present
from materializer.store.views import ViewStore
from materializer.view_kinds.joined.diff import estimate_main_rows

log = logging.getLogger("materializer")

_INDEX_CODES = ("missing-index", "missing-view-index", "async-index")
_SWEEP_CODES = ("join-on-constants", "feed-without-old-images", "batch-sweep")


@attrs.frozen
class ViewMigration:
    """Each of the `sweeps` takes at least `sweep_seconds`, at `job.scan.rate`. `feed_steps` leave no gap."""

    name: str
    estimated_rows: int
    sweep_seconds: float
    sweeps: tuple[str, ...]
    missing_indexes: tuple[str, ...]
    feed_steps: tuple[str, ...]


@attrs.frozen
class Migration:
    """`errors` stop us from running. `outstanding` is work that the Java tool would not see, and its cure."""

    views: tuple[ViewMigration, ...]
    jobs_to_stop: tuple[str, ...]
    errors: tuple[Problem, ...]
    outstanding: tuple[str, ...]

    @property
    def ok(self) -> bool:
        return not self.errors and not self.outstanding


async def check_migration(context: Context) -> Migration:
    definitions = await context.definitions(needed=None)
    for name in context.config.handlers:
        if name not in definitions.handlers and not name.lower().startswith("ydbmv$"):
            # No error, since JOB mode does not read the key.
            log.warning("job.handlers lists %s, which is not defined: remove it, or LOCAL will refuse to start", name)
    inspection, positions = await inspect(context, definitions), await read_positions(context)
    views, outstanding = [], []
    for view in definitions.views.values():
        store = ViewStore(context, await context.database(view.destination), view.name)
        outstanding += await _outstanding(context, store, view.name, fingerprint(view))
        if plan := inspection.plans.get(view.name):
            interrupted = any(
                (name, view.name) in positions and view.name in each.views
                for name, each in definitions.handlers.items()
            )
            views.append(await _view(context, inspection, plan, store, interrupted))
    outstanding += _unknown_to_the_java_tool(definitions, inspection)
    outstanding += await _sweeps_in_history(context, inspection, positions)
    handlers = await Registry(context).read()
    for name, row in handlers.items():
        if row.paused:
            outstanding.append(
                f"handler {name} is paused, which the Java tool would ignore: `materializer resume {name}`"
            )
    jobs = quote(context.db.path(context.config.cluster.jobs_table))
    rows = await read_if_present(context.db, Query(f"SELECT job_name, should_run FROM {jobs};"))
    readers = [
        name for name, _ in sorted(rows) if name in handlers and " AS BATCH" in (handlers[name].definitions or "")
    ]
    if readers and not any(name.lower() == DICTIONARY_JOB for name, _ in rows):
        outstanding.append(
            f"the BATCH inputs of {', '.join(readers)} need a job that the Java tool runs only if it has a row:"
            f" `materializer jobs start '{DICTIONARY_JOB}'`"
        )
    stopped = sorted(name for name, should_run in rows if should_run is False)
    return Migration(tuple(views), tuple(stopped), tuple(inspection.errors), tuple(outstanding))


async def _outstanding(context: Context, store: ViewStore, view: str, configured: str) -> list[str]:
    row, found = await store.read(), []
    if count := await ParkedTable(context, store.db, view).count():
        advice = f"mend the rows, then `materializer parked --retry {view}`"
        found.append(f"view {view} has {counted(count, 'parked key')}: {advice}")
    if reason := next((scan.reason for scan in row.scans.waiting), row.doubt):
        found.append(f"view {view} awaits a scan, because {reason}: `materializer scan {view}`")
    if (rebuild := await read_rebuild(context, store.db, view)) and rebuild.is_active:
        found.append(
            f"view {view} has a rebuild that is {rebuild.phase}: let it end, or `materializer rebuild cancel {view}`"
        )
    if any(each and each.fingerprint != configured for each in (row.wanted, row.record and row.record.definition)):
        found.append(
            f"view {view} was not built from this definition: `materializer setup`, then `materializer scan {view}`"
        )
    return found


def _unknown_to_the_java_tool(definitions: Definitions, inspection: Inspection) -> Iterator[str]:
    for name, handler in definitions.handlers.items():
        for named, read in zip(handler.inputs, inspection.definitions.handlers[name].inputs, strict=True):
            if read.feed != named.feed:
                yield (
                    f"handler {name} reads {read.table}/{read.feed} in place of {named.feed}, which the Java tool"
                    f" would not: name {read.feed} in its INPUT"
                )
    for view in definitions.views.values():
        if view.skip_deletes:
            yield (
                f"view {view.name} has SKIP_DELETES, which the Java tool 1.15 cannot read: go back to a later release,"
                " or take the option off, which deletes the kept rows"
            )


async def _sweeps_in_history(
    context: Context, inspection: Inspection, positions: dict[tuple[str, str], str]
) -> list[str]:
    found: list[str] = []
    if not await retry(lambda: context.db.describe_table(context.settings.dict_hist_table), BRIEFLY):
        return found
    for name, handler in inspection.definitions.handlers.items():
        for item in handler.inputs:
            if item.batch and (table := inspection.tables.get(context.db.path(item.table))):
                history = History(context, item.table, table)
                if await retry(
                    functools.partial(history.awaits_sweep, history.cursor(positions.get((name, item.table)))), BRIEFLY
                ):
                    found.append(
                        f"handler {name} awaits a sweep, because some changes of {item.table} were not logged by key:"
                        " restart it, which checks its dictionaries"
                    )
    return found


async def _view(
    context: Context, inspection: Inspection, plan: ViewPlan, store: ViewStore, interrupted: bool
) -> ViewMigration:
    main_rows = await retry(lambda: estimate_main_rows(context.db, plan), BRIEFLY)
    view_rows = await retry(lambda: store.db.estimate_rows(plan.target.path), BRIEFLY)
    problems = [each.problem for each in inspection.findings if each.view == plan.name]
    sweeps = [problem.message for problem in problems if problem.code in _SWEEP_CODES]
    if plan.target.proposed or await retry(lambda: is_empty(store.db, plan), BRIEFLY):
        sweeps.insert(0, "the view is empty, so it is filled at the start")
    elif interrupted:
        sweeps.insert(0, "a scan was left unfinished, and goes on at the start")
    indexes = [
        ddl
        for each in inspection.findings
        if each.view == plan.name and each.problem.code in _INDEX_CODES
        for ddl in each.ddl
    ]
    steps = [problem.fix for problem in problems if problem.code == "feed-without-old-images" and problem.fix]
    seconds = (main_rows + view_rows) / context.settings.scan_rate
    return ViewMigration(
        plan.name, view_rows, seconds, *(tuple(dict.fromkeys(each)) for each in (sweeps, indexes, steps))
    )
