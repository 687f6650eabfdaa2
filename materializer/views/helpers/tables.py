"""Making the helper tables that a view lacks, and dropping those that it no longer uses."""

import functools
from collections.abc import Collection, Iterable

from materializer.database import BRIEFLY, DDL_SECONDS, Database, TransientError, retry
from materializer.errors import DatabaseError
from materializer.language.syntax import View
from materializer.planning.helper_tables import FOLDER, helper_prefix, predates_rebuild
from materializer.planning.plan import ViewPlan
from materializer.planning.schema_objects import created_by
from materializer.planning.yql import quote
from materializer.store.fences import forgetting_fences
from materializer.store.made import look_up
from materializer.store.store import Store


async def make_missing(store: Store, plan: ViewPlan) -> None:
    """One attempt. `setup` may be making the same tables just now."""
    steps = [(helper.table.path, statement) for helper in plan.helper_tables for statement in helper.ddl]
    for done, (path, statement) in enumerate(steps):
        try:
            await store.db.ddl(statement, timeout=DDL_SECONDS)
        except DatabaseError as error:
            if isinstance(error, TransientError):
                raise
            if not await _has_been_run(store.db, path, statement):
                rest = "\n".join(each for _, each in steps[done:])
                advice = f"{plan.name} needs helper tables. Have a user who may create tables run `setup`, or this"
                raise DatabaseError(f"{error}\n{advice}:\n{rest}", error.status) from None


async def _has_been_run(db: Database, path: str, statement: str) -> bool:
    if created := created_by(statement):
        return await look_up(db, created) is not None
    return await db.describe_table(path) is None


async def all_helpers(store: Store) -> list[str]:
    """The paths of all the helper tables in the main database."""
    folder = store.main.path(FOLDER)
    return [f"{folder}/{name}" for name in await retry(lambda: store.db.list_tables(folder), BRIEFLY)]


def helpers_of(store: Store, view: View, among: Iterable[str]) -> list[str]:
    """Those of these paths that are the view's, by whichever of its definitions and rebuilds."""
    prefix = helper_prefix(store.db.path(view.shadow_of or view.name), view.destination)
    return [path for path in among if path.startswith(f"{store.main.path(FOLDER)}/{prefix}")]


def unused_helpers(store: Store, plans: Collection[ViewPlan], among: Collection[str]) -> list[str]:
    """The helpers of these views that none of the plans uses.

    Those of a view with SKIP_DELETES may hold history, unless they predate a rebuild: that refuses such a view.
    """
    used = {helper.table.path for plan in plans for helper in plan.helper_tables}
    return [
        path
        for plan in plans
        if not plan.view.shadow_of
        for path in helpers_of(store, plan.view, among)
        if path not in used and (not plan.view.skip_deletes or predates_rebuild(path, plan.target.rebuild_id))
    ]


async def drop_helper(store: Store, path: str) -> None:
    await retry(functools.partial(store.db.write, *forgetting_fences(store.main, path)), BRIEFLY)
    try:
        await retry(lambda: store.db.ddl(f"DROP TABLE {quote(path)};"), BRIEFLY)
    except DatabaseError:
        if await retry(lambda: store.db.describe_table(path), BRIEFLY):
            raise
