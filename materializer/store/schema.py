"""The control tables: ours, under `job.control.dir`, and the two that the Java tool shares with us."""

import posixpath
import re
from collections.abc import Awaitable, Callable, Iterable, Mapping

from materializer.database import BRIEFLY, Database, Key, TransientError, retry
from materializer.errors import DatabaseError
from materializer.planning import ddl
from materializer.planning.schema import Type
from materializer.planning.yql import Query, quote
from materializer.store.context import Context

FORMAT = 1
TEXT, BOOL, COUNT, MOMENT = Type("Utf8"), Type("Bool"), Type("Uint64"), Type("Timestamp")
MARKER_FEED = "feed"

# These live in the database of the view, so that one transaction can cover them and the view's rows.
_BESIDE_VIEWS = {
    "meta": "name Text NOT NULL, value Text, PRIMARY KEY (name)",
    "fences": "subject Text NOT NULL, lane Int32 NOT NULL, token Text, epoch Uint64, PRIMARY KEY (subject, lane)",
    "views": "view_path Text NOT NULL, record Text, scans Text, wanted Text, doubt Text, verified Text,"
    " sweep_now Text, sweep_later Text, PRIMARY KEY (view_path)",
    "parked": "view_path Text NOT NULL, id Text NOT NULL, route Text, main_key Text, key_types Text, error Text,"
    " parked_at Timestamp, PRIMARY KEY (view_path, id)",
    "rebuilds": "view_path Text NOT NULL, handler Text, phase Text, priority Int64, working Bool, waiting Text,"
    " rows_done Uint64, rows_total Uint64, rate Double, eta_seconds Double, error Text, old_tables Text,"
    " updated_at Timestamp, state Text, control Text, PRIMARY KEY (view_path)",
    "verifications": "view_path Text NOT NULL, scope Text NOT NULL, progress Text, PRIMARY KEY (view_path, scope)",
}
_IN_MAIN_DATABASE = {
    "handlers": "handler Text NOT NULL, definitions Text, report Text, reported_at Timestamp, paused Bool,"
    " manifest Text, PRIMARY KEY (handler)",
    "readers": "source Text NOT NULL, served Text, PRIMARY KEY (source)",
    "requests": "handler Text NOT NULL, id Text NOT NULL, body Text, reply Text, expires_at Timestamp,"
    " PRIMARY KEY (handler, id)",
    "markers": "id Text NOT NULL, PRIMARY KEY (id)",
}
CONTROL_TABLES_BESIDE_VIEWS = tuple(_BESIDE_VIEWS)
CONTROL_TABLES = (*_BESIDE_VIEWS, *_IN_MAIN_DATABASE)
_SCANS_STATE = (
    "job_name Text NOT NULL, table_name Text NOT NULL, updated_at Timestamp, key_position JsonDocument,"
    " PRIMARY KEY (job_name, table_name)"
)
_DICT_HIST = (
    "src Text NOT NULL, tv Timestamp NOT NULL, seqno Uint64 NOT NULL, key_text Text NOT NULL, key_val JsonDocument,"
    " diff_val JsonDocument, PRIMARY KEY (src, tv, seqno, key_text)"
)


async def missing_tables(db: Database, tables: Mapping[str, str]) -> list[str]:
    """The DDL for those of `tables`, given as path and columns, that do not exist."""
    present = set()
    for folder in {posixpath.dirname(path) for path in tables}:
        present |= {f"{folder}/{name}" for name in await _listing(db, folder)}
    return [
        f"CREATE TABLE {quote(path)} ({body});"
        for path, body in tables.items()
        # A folder that we may not list can still hold tables that we may use.
        if path not in present and not await _exists(db, path)
    ]


async def _listing(db: Database, folder: str) -> list[str]:
    return await retry(lambda: db.list_tables(folder), BRIEFLY)


async def _exists(db: Database, path: str) -> bool:
    return await retry(lambda: db.describe_table(path), BRIEFLY) is not None


async def missing_control_tables(context: Context, db: Database) -> list[str]:
    own = _BESIDE_VIEWS | (_IN_MAIN_DATABASE if db is context.db else {})
    tables = {context.control_path(db, name): body for name, body in own.items()}
    if db is not context.db:
        return await missing_tables(db, tables)
    tables[db.path(context.settings.scan_table)] = _SCANS_STATE
    tables[db.path(context.settings.dict_hist_table)] = _DICT_HIST
    statements, path = await missing_tables(db, tables), context.control_path(db, "markers")
    markers = await retry(lambda: db.describe_table(path), BRIEFLY)
    if not markers or not markers.feed(MARKER_FEED):
        statements.append(ddl.add_feed(path, MARKER_FEED, ddl.FeedOptions(barrier_seconds=0)))
    return statements


async def create_missing(db: Database, missing: Callable[[], Awaitable[list[str]]]) -> list[str]:
    """Runs the DDL that `missing` gives, and returns it. Others may be doing the same."""
    done = []
    statements = await missing()
    while statements:
        statement, *statements = statements
        try:
            await retry(lambda: db.ddl(statement), BRIEFLY)  # noqa: B023
            done.append(statement)
        except DatabaseError as error:
            statements = await missing()
            if statement in statements:
                if isinstance(error, TransientError):
                    raise
                advice = "Have someone with the right to do so run:\n" + "\n".join(statements)
                raise DatabaseError(f"Cannot create the control tables: {error}\n{advice}", error.status) from None
    return done


async def ensure_control_tables(context: Context, destinations: Iterable[str | None] = ()) -> list[str]:
    done = []
    for db in {await context.database(name): None for name in (None, *destinations)}:
        if db not in context.prepared:
            await check_format(context, db)
            done += await create_missing(db, lambda: missing_control_tables(context, db))  # noqa: B023
            await _stamp_format(context, db)
            if db is context.db:
                await retry(lambda: context.db.ensure_coordination_node(context.settings.coordination_path), BRIEFLY)
            context.prepared.add(db)
    return done


async def check_format(context: Context, db: Database) -> str | None:
    query = Query(f"SELECT value FROM {context.control_table(db, 'meta')} WHERE name = 'format'u;")
    stored = next((str(value) for (value,) in await read_if_present(db, query)), None)
    if stored not in (None, str(FORMAT)):
        folder = context.control_path(db, "")
        message = f"The control tables in {folder} have format {stored}, and this release knows {FORMAT}: upgrade it"
        raise DatabaseError(message, "UNSUPPORTED")
    return stored


async def _stamp_format(context: Context, db: Database) -> None:
    if await check_format(context, db) is None:
        query = Query(f"UPSERT INTO {context.control_table(db, 'meta')} (name, value) VALUES ('format'u, '{FORMAT}'u);")
        await retry(lambda: db.write(query), BRIEFLY)


async def read_if_present(db: Database, query: Query, values: Mapping[str, object] | None = None) -> list[Key]:
    """The rows of a query on a control table, which is as good as empty until something has run."""
    try:
        [rows] = await retry(lambda: db.read(query, values or {}), BRIEFLY)
    except DatabaseError as error:
        if error.status != "SCHEME_ERROR":
            raise
        # YDB says the same of a table that we may not describe, and only a description tells the two apart.
        if table := re.search(r"\bFROM `([^`\\]+)`", query.body):
            await _exists(db, table[1])
        return []
    return rows.tuples()
