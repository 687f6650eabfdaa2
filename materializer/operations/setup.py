"""`setup`: creating whatever is missing. It drops nothing, and any number of processes may run it at once."""

import functools
import logging
import time
from collections.abc import Awaitable, Callable, Iterable
from contextlib import AbstractAsyncContextManager

from materializer.database import BRIEFLY, DDL_SECONDS, Database, TransientError, lock_name, retry
from materializer.definitions.adoption import is_empty
from materializer.definitions.choice import check_kept_rows, log_warnings, note_doubts, stored_form
from materializer.definitions.inspection import Inspection, inspect
from materializer.definitions.readers import inputs_not_read
from materializer.errors import DatabaseError, DefinitionError
from materializer.language import fingerprint
from materializer.language.syntax import Definitions
from materializer.operations.validate import unused_feed_settings
from materializer.planning.plan import ViewPlan
from materializer.planning.yql import quote
from materializer.store.context import Context
from materializer.store.schema import create_missing, ensure_control_tables, missing_control_tables, missing_tables
from materializer.store.views import Wanted, view_store
from materializer.tasks import polling

log = logging.getLogger("materializer")

_FEED_CODES = ("missing-feed", "missing-consumer")
_UNFIT_FEED_CODES = (
    "batch-without-images",
    "feed-few-partitions",
    "feed-rare-barriers",
    "feed-without-old-images",
    "unused-feed-setting",
)
_MAY_LOSE_ROWS = ("parts-overlap",)

_Step = tuple[str | None, str]
"""A destination, and a statement to run there."""


def planned_steps(inspection: Inspection, *, feeds_only: bool = False) -> list[_Step]:
    """Raises DefinitionError if something is wrong that no DDL mends."""
    findings = [each for each in inspection.findings if not feeds_only or each.view is None]
    if hopeless := [each.problem for each in findings if each.is_error and not each.ddl]:
        raise DefinitionError(hopeless)
    chosen = [each for each in findings if not feeds_only or each.problem.code in _FEED_CODES]
    return list(dict.fromkeys((each.destination, statement) for each in chosen for statement in each.ddl))


def shown(steps: Iterable[_Step]) -> list[str]:
    return [f"-- in the destination {place}\n{statement}" if place else statement for place, statement in steps]


async def _missing_job_tables(context: Context) -> list[str]:
    """Those of JOB mode, as the Java tool has them. Its queries and its users' name the indexes."""
    names = context.config.cluster
    tables = {
        names.jobs_table: "job_name Text NOT NULL, job_settings JsonDocument, should_run Bool, PRIMARY KEY (job_name)",
        names.scans_table: "job_name Text NOT NULL, target_name Text NOT NULL, scan_settings JsonDocument,"
        " requested_at Timestamp, accepted_at Timestamp, runner_id Text, command_no Uint64,"
        " PRIMARY KEY (job_name, target_name)",
        names.runners_table: "runner_id Text NOT NULL, runner_identity Text, updated_at Timestamp,"
        " PRIMARY KEY (runner_id)",
        names.runner_jobs_table: "runner_id Text NOT NULL, job_name Text NOT NULL, job_settings JsonDocument,"
        " started_at Timestamp, INDEX ix_job_name GLOBAL SYNC ON (job_name), PRIMARY KEY (runner_id, job_name)",
        names.commands_table: "runner_id Text NOT NULL, command_no Uint64 NOT NULL, created_at Timestamp,"
        " command_type Text, job_name Text, target_name Text, job_settings JsonDocument, command_status Text,"
        " command_diag Text, INDEX ix_command_no GLOBAL SYNC ON (command_no),"
        " INDEX ix_command_status GLOBAL SYNC ON (command_status, runner_id), PRIMARY KEY (runner_id, command_no)",
    }
    return await missing_tables(context.db, {context.db.path(name): body for name, body in tables.items()})


async def ensure_job_tables(context: Context) -> list[str]:
    return await create_missing(context.db, lambda: _missing_job_tables(context))


async def control_steps(context: Context, definitions: Definitions) -> list[_Step]:
    places = {await context.database(view.destination): view.destination for view in definitions.views.values()}
    places = {context.db: None, **places}
    steps = [(place, each) for db, place in places.items() for each in await missing_control_tables(context, db)]
    return steps + [(None, each) for each in await _missing_job_tables(context)]


async def setup(context: Context, *, dry_run: bool, feeds_only: bool) -> list[str]:
    """The statements that were run, or with `dry_run` those that would be."""
    definitions = await context.definitions(needed=None)

    async def missing(*, applying: bool = False) -> list[_Step]:
        inspection = await inspect(context, definitions)
        while not dry_run and await _await_index_builds(context, inspection):
            inspection = await inspect(context, definitions)
        if not dry_run and not feeds_only:
            await note_doubts(context, inspection)
        steps = planned_steps(inspection, feeds_only=feeds_only)
        _warn_of_new_feeds(context, inspection)
        if applying:
            await _before_changing_views(context, inspection)
        return steps

    steps = await missing()
    if not feeds_only:
        await _warn_of_kept_rows(context, definitions)
    if dry_run:
        return shown(steps if feeds_only else await control_steps(context, definitions) + steps)
    if feeds_only:
        return shown(await _apply(context, missing))
    done = await ensure_control_tables(context, [view.destination for view in definitions.views.values()])
    async with _setup_lock(context):
        done += await ensure_job_tables(context)
        done += shown(await _apply(context, lambda: missing(applying=True)))
        await _ask_for_adoption(context, definitions)
    log_warnings(context, "setup", await inputs_not_read(context, definitions))
    return done


def _warn_of_new_feeds(context: Context, inspection: Inspection) -> None:
    """A feed cannot be altered, so settings that are ignored or unfit are named before it is made."""
    findings = inspection.findings
    inputs = {found.problem.position for found in findings if any(" ADD CHANGEFEED " in each for each in found.ddl)}
    unfit = [
        found
        for found in findings
        if found.problem.position in inputs and found.problem.code in _UNFIT_FEED_CODES and not found.ddl
    ]
    unused = unused_feed_settings(context, inspection.definitions)
    log_warnings(context, "setup", (*unused, *unfit), also=_UNFIT_FEED_CODES)


async def _warn_of_kept_rows(context: Context, definitions: Definitions) -> None:
    for view in definitions.views.values():
        row = await (await view_store(context, view.name, view.destination)).read()
        log_warnings(context, "setup", await check_kept_rows(view, row))


async def _await_index_builds(context: Context, inspection: Inspection) -> bool:
    """Whether it had to wait. A build goes on after its statement has timed out, and locks its table until it ends."""
    sources = [(context.db, table) for table in inspection.tables.values()]
    views = [(await context.database(plan.view.destination), plan.target) for plan in inspection.plans.values()]
    # On a source, someone else's build is waited for only if it is in our way, or is one that a view wants.
    fixes = "\n".join(found.problem.fix or "" for found in inspection.findings)
    for db, table in (*views, *sources):
        for index in (index for index in table.indexes if not index.ready):
            if (db, table) in views or quote(table.path) in fixes or f"the index {index.name} is built" in fixes:
                log.info("setup: waiting until the index %s of %s is built", index.name, table.path)
                async for _ in polling(longest=2):
                    now = await retry(functools.partial(db.describe_table, table.path))
                    if now is None or all(each.ready for each in now.indexes):
                        return True
    return False


async def _before_changing_views(context: Context, inspection: Inspection) -> None:
    for name, view in inspection.definitions.views.items():
        findings = [found for found in inspection.findings if found.view == name]
        codes, store = {found.problem.code for found in findings}, await view_store(context, name, view.destination)
        record = (await store.read()).record if findings else None
        if record is None and "missing-view-column" in codes:  # It would be adopted with the new column empty.
            await store.set(doubt="a column was added to it")
        if "missing-view-index" in codes and await _may_have_lost_rows(store.db, inspection.plans.get(name)):
            await store.set(doubt="two main keys may share its computed key, which may have cost it rows")
        is_edited = record and record.definition.fingerprint != fingerprint(view)
        if is_edited or not codes.isdisjoint(("missing-view-table", "unwritten-column")):
            log_warnings(context, "setup", (found for found in findings if not found.ddl), also=_MAY_LOSE_ROWS)


async def _may_have_lost_rows(db: Database, plan: ViewPlan | None) -> bool:
    """A view with a computed key and no index on the main key was kept as if that key were one-to-one."""
    claims = [member.claim for route in plan.routes for member in route.members] if plan else []
    if plan is None or plan.keeps_rows or not any(claim.shares_computed_key and claim.index_wanted for claim in claims):
        return False
    return not await retry(lambda: is_empty(db, plan), BRIEFLY)


def _setup_lock(context: Context) -> AbstractAsyncContextManager[None]:
    node, seconds = context.settings.coordination_path, context.settings.coordination_timeout
    return context.db.lock(node, lock_name("ydbmv$setup"), data=context.lock_data, timeout=seconds)


async def run_under_setup_lock(context: Context, missing: Callable[[], Awaitable[list[str]]]) -> None:
    async def steps() -> list[_Step]:
        return [(None, statement) for statement in await missing()]

    async with _setup_lock(context):
        await _apply(context, steps)


async def _apply(context: Context, missing: Callable[[], Awaitable[list[_Step]]]) -> list[_Step]:
    """Looks again after each round: a table that now exists can be checked further, and a failure may be a race."""
    done: list[_Step] = []
    failed: dict[_Step, DatabaseError] = {}
    timed_out: list[_Step] = []
    while steps := [step for step in await missing() if step not in done]:
        timed_out = [step for step in timed_out if step not in steps]
        for step in steps:
            if error := failed.get(step):
                raise DatabaseError(f"{error}\nThe statement was:\n{step[1]}", error.status)
            db = await context.database(step[0])
            try:
                await retry(functools.partial(_run_ddl, db, step[1]), BRIEFLY)
            except DatabaseError as error:
                failed[step] = error
                if error.status == "TIMEOUT":
                    timed_out.append(step)
                break
            log.debug("setup ran: %s", step[1])
            done.append(step)
    return done + timed_out  # What is no longer missing has been finished by the server.


async def _run_ddl(db: Database, statement: str) -> None:
    try:
        await db.ddl(statement, timeout=DDL_SECONDS)
    except TransientError as error:
        if error.status == "TIMEOUT" and " ADD INDEX " in statement:
            raise DatabaseError(str(error), error.status) from None  # The build goes on, so it is not sent again.
        raise


async def _ask_for_adoption(context: Context, definitions: Definitions) -> None:
    """The owner of a view that was built from another definition takes this one up, with a scan."""
    for handler in definitions.handlers.values():
        for view in map(definitions.views.__getitem__, handler.views):
            store = await view_store(context, view.name, view.destination)
            row = await store.read()
            is_new = row.record is not None and row.record.definition.fingerprint != fingerprint(view)
            # Going back to the stored one is a request too, since a process may still bring the withdrawn one.
            if is_new or row.wanted:
                stored = stored_form(context, view, handler)
                earlier = row.wanted.with_displaced if row.wanted else ()
                displaced = tuple(each for each in earlier if each.fingerprint != stored.fingerprint)
                await store.set(wanted=Wanted(stored.text, stored.fingerprint, time.time(), displaced))
            if is_new:
                log.info("view %s: its new definition will be adopted, with a scan", view.name)
