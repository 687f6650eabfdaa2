"""`check --migration`: what we would do that the Java tool does not, and what it could not take over from us."""

import functools
from collections.abc import Collection, Iterator, Mapping, Sequence

import attrs

from materializer.database import BRIEFLY, retry
from materializer.definitions.inspection import Inspection
from materializer.definitions.lookup import DICTIONARY_JOB, is_dictionary_job, is_reserved
from materializer.definitions.scan_reasons import is_empty
from materializer.errors import Problem, counted
from materializer.jobs.resources import Resources
from materializer.language import fingerprint
from materializer.language.syntax import Definitions, View
from materializer.logs import log
from materializer.planning.findings import Finding
from materializer.planning.yql import Query, quote
from materializer.store.control_tables import ControlTables, read_if_present, table_exists
from materializer.store.deliveries import job_name
from materializer.store.handlers import HandlerRow, HandlerTable
from materializer.store.history import History
from materializer.store.java_positions import read_positions
from materializer.store.parked import ParkedTable
from materializer.store.rebuild_status import read_rebuild
from materializer.store.scripts import may_have_batch_inputs
from materializer.store.store import Store
from materializer.store.views import ViewStore
from materializer.view_kinds.protocol import ViewReader
from materializer.views.host import open_reader

_INDEX_CODES = ("missing-index", "missing-view-index", "async-index")
_SCAN_CODES = ("join-on-constants", "feed-without-old-images", "batch-sweep")

JavaPositions = Mapping[tuple[str, str], str]


@attrs.frozen
class ViewMigration:
    """What one view costs after a move from the Java tool.

    Attributes:
        name: The view's name.
        estimated_rows: An estimate of its rows.
        sweep_seconds: The least time that a scan of it takes.
        sweeps: The causes for which it will be scanned.
        missing_indexes: The DDL of the indexes that it lacks.
        feed_steps: How to replace, with no gap, the changefeeds that lack old images.
    """

    name: str
    estimated_rows: int
    sweep_seconds: float
    sweeps: tuple[str, ...]
    missing_indexes: tuple[str, ...]
    feed_steps: tuple[str, ...]


@attrs.frozen
class Migration:
    """What a move from the Java tool, or back to it, involves.

    Attributes:
        views: What each view costs after the move.
        jobs_to_stop: The jobs whose `should_run` is false, which this engine will not run.
        errors: The problems that keep this engine from running the definitions.
        outstanding: What the Java tool would not see or read after a move back, each with its cure.
    """

    views: tuple[ViewMigration, ...]
    jobs_to_stop: tuple[str, ...]
    errors: tuple[Problem, ...]
    outstanding: tuple[str, ...]

    @property
    def ok(self) -> bool:
        """Whether there are no errors, and nothing is outstanding."""
        return not self.errors and not self.outstanding


async def check_migration(resources: Resources) -> Migration:
    store = resources.store
    definitions = await resources.source.read(needed=None)
    for name in resources.config.handlers:
        if name not in definitions.handlers and not is_reserved(name):
            # No error, since JOB mode does not read the key.
            log.warning("job.handlers lists %s, which is not defined: remove it, or LOCAL will refuse to start", name)
    inspection = await resources.inspector().inspect(definitions)
    positions = await read_positions(store)
    views = []
    outstanding = []
    for view in definitions.views.values():
        outstanding += await _outstanding_for_view(await store.beside(view), view)
        if plan := inspection.plans.get(view.name):
            findings = [each for each in inspection.findings if each.view == view.name]
            interrupted = _has_unfinished_scan(definitions, view.name, positions)
            views.append(
                await _view_migration(
                    await open_reader(store, plan), findings, interrupted, resources.settings.scan_rate
                )
            )
    outstanding += _unknown_to_the_java_tool(definitions, inspection)
    outstanding += await _scans_in_history(store, inspection, positions)
    handlers = await HandlerTable(store).read()
    jobs_table = quote(store.db.path(resources.config.cluster.jobs_table))
    rows = await read_if_present(store.db, Query(f"SELECT job_name, should_run FROM {jobs_table};"))
    jobs = {row[0]: row[1] for row in sorted(rows)}
    outstanding += _outstanding_for_jobs(handlers, jobs.keys())
    stopped = tuple(name for name, should_run in jobs.items() if should_run is False)
    return Migration(tuple(views), stopped, tuple(inspection.errors), tuple(outstanding))


def _has_unfinished_scan(definitions: Definitions, view: str, positions: JavaPositions) -> bool:
    return any((name, view) in positions and view in handler.views for name, handler in definitions.handlers.items())


def _outstanding_for_jobs(handlers: Mapping[str, HandlerRow], jobs: Collection[str]) -> Iterator[str]:
    for name, row in handlers.items():
        if row.paused and not name.startswith(job_name("")):
            yield f"handler {name} is paused, which the Java tool would ignore: `materializer resume {name}`"
    readers = [name for name in jobs if name in handlers and may_have_batch_inputs(handlers[name].definitions)]
    if readers and not any(is_dictionary_job(name) for name in jobs):
        yield (
            f"the BATCH inputs of {', '.join(readers)} need a job that the Java tool runs only if it has a row:"
            f" `materializer jobs start '{DICTIONARY_JOB}'`"
        )


async def _outstanding_for_view(tables: ControlTables, view: View) -> list[str]:
    name = view.name
    row = await ViewStore(tables, name).read()
    found = []
    if count := await ParkedTable(tables, name).count():
        advice = f"mend the rows, then `materializer parked --retry {name}`"
        found.append(f"view {name} has {counted(count, 'parked key')}: {advice}")
    if reason := next((scan.reason for scan in row.scans.waiting), row.doubt):
        found.append(f"view {name} awaits a scan, because {reason}: `materializer scan {name}`")
    if (rebuild := await read_rebuild(tables, name)) and rebuild.is_active:
        advice = f"let it end, or `materializer rebuild cancel {name}`"
        found.append(f"view {name} has a rebuild that is {rebuild.phase}: {advice}")
    stored = (row.wanted, row.record.definition if row.record else None)
    if any(each and each.fingerprint != fingerprint(view) for each in stored):
        advice = f"`materializer setup`, then `materializer scan {name}`"
        found.append(f"view {name} was not built from this definition: {advice}")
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
        if view.sql or view.beyond_java:
            what = "is in plain SQL" if view.sql else f"has {' and '.join(view.beyond_java)}"
            yield f"view {view.name} {what}, which the Java tool cannot read: write it in that tool's form"
        if view.skip_deletes:
            yield (
                f"view {view.name} has SKIP_DELETES, which the Java tool 1.15 cannot read: go back to a later release,"
                " or take the option off, which deletes the kept rows"
            )


async def _scans_in_history(store: Store, inspection: Inspection, positions: JavaPositions) -> list[str]:
    found: list[str] = []
    if not await table_exists(store.db, store.history_table):
        return found
    for name, handler in inspection.definitions.handlers.items():
        for item in handler.inputs:
            if item.batch and (table := inspection.tables.get(store.db.path(item.table))):
                history = History(store, item.table, table)
                cursor = history.cursor(positions.get((name, item.table)))
                if await retry(functools.partial(history.calls_for_scan, cursor), BRIEFLY):
                    found.append(
                        f"handler {name} awaits a scan, because some changes of {item.table} were not logged by key:"
                        " restart it, which checks its dictionaries"
                    )
    return found


async def _view_migration(
    view: ViewReader, findings: Sequence[Finding], interrupted: bool, scan_rate: int
) -> ViewMigration:
    target = view.plan.target
    source_rows = await retry(view.estimate_source_rows, BRIEFLY)
    view_rows = await retry(view.estimate_table_rows, BRIEFLY)
    scans = []
    if target.awaits_setup or await retry(lambda: is_empty(view.table_db, target), BRIEFLY):
        scans.append("the view is empty, so it is filled at the start")
    elif interrupted:
        scans.append("a scan was left unfinished, and goes on at the start")
    problems = [each.problem for each in findings]
    scans += [problem.message for problem in problems if problem.code in _SCAN_CODES]
    indexes = [statement for each in findings if each.problem.code in _INDEX_CODES for statement in each.ddl]
    feed_steps = [problem.fix for problem in problems if problem.code == "feed-without-old-images" and problem.fix]
    return ViewMigration(
        name=view.plan.name,
        estimated_rows=view_rows,
        sweep_seconds=(source_rows + view_rows) / scan_rate,
        sweeps=tuple(dict.fromkeys(scans)),
        missing_indexes=tuple(dict.fromkeys(indexes)),
        feed_steps=tuple(dict.fromkeys(feed_steps)),
    )
