"""Running DDL so that any number of processes may run the same at once."""

import functools
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager

from materializer.database import BRIEFLY, DDL_SECONDS, Database, TransientError, retry
from materializer.definitions.inspection import Inspection
from materializer.definitions.setup_steps import SetupStep
from materializer.errors import DatabaseError
from materializer.logs import log
from materializer.planning.yql import quote
from materializer.store.databases import Databases
from materializer.store.store import Store
from materializer.tasks import Polling

_SETUP_LOCK = "ydbmv$setup"


def setup_lock(store: Store, holder: str) -> AbstractAsyncContextManager[None]:
    """The lock under which the users' tables are changed."""
    return store.lock(_SETUP_LOCK, holder)


async def run_steps(databases: Databases, missing: Callable[[], Awaitable[list[SetupStep]]]) -> list[SetupStep]:
    """Runs the steps that `missing` gives until it gives no new one, and returns them.

    It asks again after each round: a table that now exists can be checked further, and a failure may be a race.
    """
    done: list[SetupStep] = []
    failed: dict[SetupStep, DatabaseError] = {}
    timed_out: list[SetupStep] = []
    while steps := [step for step in await missing() if step not in done]:
        timed_out = [step for step in timed_out if step not in steps]
        for step in steps:
            if error := failed.get(step):
                raise DatabaseError(f"{error}\nThe statement was:\n{step.statement}", error.status)
            db = await databases.of(step.destination)
            try:
                await retry(functools.partial(_run_ddl, db, step.statement), BRIEFLY)
            except DatabaseError as error:
                failed[step] = error
                if error.status == "TIMEOUT":
                    timed_out.append(step)
                break
            log.debug("setup ran: %s", step.statement)
            done.append(step)
    return done + timed_out  # What is no longer missing has been finished by the server.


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
