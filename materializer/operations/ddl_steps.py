"""Running DDL so that any number of processes may run the same at once."""

import contextlib
import posixpath
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AbstractAsyncContextManager

import attrs

from materializer.database import BRIEFLY, DDL_SECONDS, Database, TransientError, retry
from materializer.definitions.inspection import Inspection
from materializer.definitions.setup_steps import SetupStep
from materializer.errors import DatabaseError
from materializer.logs import log
from materializer.planning.schema_objects import SchemaObject, created_by
from materializer.planning.yql import quote
from materializer.store.control_tables import table_exists
from materializer.store.databases import Databases
from materializer.store.made import Entry, Made, MadeRecord
from materializer.store.store import Store
from materializer.tasks import Polling

_SETUP_LOCK = "ydbmv$setup"


def setup_lock(store: Store, holder: str) -> AbstractAsyncContextManager[None]:
    """The lock under which the users' tables are changed."""
    return store.lock(_SETUP_LOCK, holder)


async def run_steps(store: Store, missing: Callable[[], Awaitable[list[SetupStep]]]) -> list[SetupStep]:
    """Runs the steps that `missing` gives until it gives no new one, and returns them.

    It asks again after each round: a table that now exists can be checked further, and a failure may be a race.
    What the steps create is recorded as the engine's, if there are control tables.
    """
    record = MadeRecord(store)
    done: list[SetupStep] = []
    failed: dict[SetupStep, DatabaseError] = {}
    timed_out: list[SetupStep] = []
    while steps := [step for step in await missing() if step not in done]:
        timed_out = [step for step in timed_out if step not in steps]
        for step in steps:
            if error := failed.get(step):
                raise DatabaseError(f"{error}\nThe statement was:\n{step.statement}", error.status)
            try:
                await _run_step(store, record, step, for_replicas=False)
            except DatabaseError as error:
                failed[step] = error
                if error.status == "TIMEOUT":
                    timed_out.append(step)
                break
            log.debug("setup ran: %s", step.statement)
            done.append(step)
    with _unless_record_is_closed():  # A statement that timed out, or whose sender was killed, may have landed since.
        await record.note_identities({None})
    return done + timed_out  # What is no longer missing has been finished by the server.


async def run_step(store: Store, step: SetupStep, *, for_replicas: bool = False) -> None:
    """Runs one step. Its object is recorded first, so that a kill loses nothing, and taken out if it is refused."""
    await _run_step(store, MadeRecord(store), step, for_replicas=for_replicas)


async def _run_step(store: Store, record: MadeRecord, step: SetupStep, *, for_replicas: bool) -> None:
    db = await store.databases.of(step.destination)
    created = created_by(step.statement, step.destination)
    if created and posixpath.dirname(created.table) == store.helper_folder:
        created = None  # A helper is known by its name, since owners make them too.
    before = None
    with _unless_record_is_closed():
        if created and await table_exists(store.db, store.main.path("meta")):
            before = await record.change(lambda old: old.with_entry(Entry(created, for_replicas=for_replicas)))
    may_have_landed = False

    async def attempt() -> None:
        nonlocal may_have_landed
        try:
            await _run_ddl(db, step.statement)
        except DatabaseError as error:
            may_have_landed |= error.status == "TIMEOUT" or (
                isinstance(error, TransientError) and error.outcome_unknown
            )
            raise

    try:
        await retry(attempt, BRIEFLY)
    except DatabaseError:
        if created and before is not None and not may_have_landed:
            earlier = before.entry(created)  # Another process of ours may have won a race to create it.
            await record.change(lambda old: old.with_entry(earlier) if earlier else old.without([created]))
        raise
    if created and before is not None:
        await record.note_identities({created.destination})


async def reserve_for_replicas(store: Store, feed: SchemaObject) -> None:
    """Notes that replicas follow a feed, if it is one that the engine has made, so that `drop` leaves it."""

    def reserved(old: Made) -> Made:
        entry = old.entry(feed)
        return old.with_entry(attrs.evolve(entry, for_replicas=True)) if entry and not entry.for_replicas else old

    with _unless_record_is_closed():
        await MadeRecord(store).change(reserved)


@contextlib.contextmanager
def _unless_record_is_closed() -> Iterator[None]:
    """Lets a user who may only alter tables go on. What is not recorded is never dropped."""
    try:
        yield
    except DatabaseError as error:
        if error.status != "UNAUTHORIZED":
            raise
        log.debug("setup cannot record what it makes: %s", error)


async def _run_ddl(db: Database, statement: str) -> None:
    try:
        await db.ddl(statement, timeout=DDL_SECONDS)
    except TransientError as error:
        if error.status == "TIMEOUT" and " ADD INDEX " in statement:
            raise DatabaseError(str(error), error.status) from None  # The build goes on, so it is not sent again.
        raise


async def await_index_builds(databases: Databases, inspection: Inspection) -> bool:
    """Waits for an index build that is in the way, and says whether there was one.

    A build goes on after its statement has timed out, and locks its table until it ends.
    """
    sources = [(databases.main, table) for table in inspection.tables.values()]
    views = [(await databases.of(plan.view.destination), plan.target) for plan in inspection.plans.values()]
    # On a source, someone else's build is waited for only if it is in our way, or is one that a view wants.
    fixes = "\n".join(found.problem.fix or "" for found in inspection.findings)
    for db, table in (*views, *sources):
        for index in (index for index in table.indexes if not index.ready):
            if (db, table) in views or quote(table.path) in fixes or f"the index {index.name} is built" in fixes:
                log.info("setup: waiting until the index %s of %s is built", index.name, table.path)
                await _until_indexes_are_built(db, table.path)
                return True
    return False


async def _until_indexes_are_built(db: Database, path: str) -> None:
    async for _ in Polling(longest=2):
        table = await retry(lambda: db.describe_table(path))
        if table is None or all(index.ready for index in table.indexes):
            return
