"""The layout of the control tables, and their creation. Those that the Java tool has too keep its layout."""

import functools
import posixpath
from collections.abc import Awaitable, Callable, Mapping

from materializer.config import ClusterSettings, Config
from materializer.database import BRIEFLY, Database, TransientError, retry
from materializer.errors import DatabaseError
from materializer.planning import ddl
from materializer.planning.yql import Query, quote
from materializer.store.control_tables import ControlTables, read_if_present, table_exists

FORMAT = 1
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
# These are made when a delivery is first used, so that an upgrade needs no right to create tables.
_FOR_DELIVERIES = {
    "deliveries": "name Text NOT NULL, id Text, view_name Text, destination Text, feed Text, consumer Text,"
    " progress Text, gap Text, version Uint64, PRIMARY KEY (name)",
    "delivered_keys": "delivery Text NOT NULL, id Text NOT NULL, key_types Text, view_key Text,"
    " PRIMARY KEY (delivery, id)",
}
CONTROL_TABLES_BESIDE_VIEWS = tuple(_BESIDE_VIEWS)
CONTROL_TABLES = (*_BESIDE_VIEWS, *_IN_MAIN_DATABASE)
ALL_CONTROL_TABLES = (*CONTROL_TABLES, *_FOR_DELIVERIES)
_SCANS_STATE = (
    "job_name Text NOT NULL, table_name Text NOT NULL, updated_at Timestamp, key_position JsonDocument,"
    " PRIMARY KEY (job_name, table_name)"
)
_DICT_HIST = (
    "src Text NOT NULL, tv Timestamp NOT NULL, seqno Uint64 NOT NULL, key_text Text NOT NULL, key_val JsonDocument,"
    " diff_val JsonDocument, PRIMARY KEY (src, tv, seqno, key_text)"
)


def _job_tables(names: ClusterSettings) -> dict[str, str]:
    """The tables of JOB mode. The Java tool's queries, and its users', name the indexes."""
    return {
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


def named_tables(config: Config) -> list[str]:
    """The tables that have settings of their own for their names, and so need not be with the other control tables."""
    return [config.job.scan_table, config.job.dict_hist_table, *_job_tables(config.cluster)]


async def _missing_tables(db: Database, tables: Mapping[str, str]) -> list[str]:
    """The DDL for those of `tables`, given as path and columns, that do not exist."""
    present = set()
    for folder in {posixpath.dirname(path) for path in tables}:
        names = await retry(functools.partial(db.list_tables, folder), BRIEFLY)
        present |= {f"{folder}/{name}" for name in names}
    return [
        f"CREATE TABLE {quote(path)} ({body});"
        for path, body in tables.items()
        # A folder that we may not list can still hold tables that we may use.
        if path not in present and not await table_exists(db, path)
    ]


async def missing_in_destination(tables: ControlTables) -> list[str]:
    """The DDL for the control tables that a destination lacks."""
    return await _missing_tables(tables.db, {tables.path(name): body for name, body in _BESIDE_VIEWS.items()})


async def missing_in_main_database(tables: ControlTables, scan_table: str, history_table: str) -> list[str]:
    """The DDL for the control tables that the main database lacks, and for the markers' feed."""
    db = tables.db
    wanted = {tables.path(name): body for name, body in (_BESIDE_VIEWS | _IN_MAIN_DATABASE).items()}
    wanted[db.path(scan_table)] = _SCANS_STATE
    wanted[db.path(history_table)] = _DICT_HIST
    return await _missing_with_marker_feed(tables, wanted)


async def _missing_with_marker_feed(tables: ControlTables, wanted: Mapping[str, str]) -> list[str]:
    statements = await _missing_tables(tables.db, wanted)
    markers = await retry(lambda: tables.db.describe_table(tables.path("markers")), BRIEFLY)
    if not markers or not markers.feed(MARKER_FEED):
        statements.append(ddl.add_feed(tables.path("markers"), MARKER_FEED, ddl.FeedOptions(barrier_seconds=0)))
    return statements


async def ensure_markers(tables: ControlTables) -> list[str]:
    """A destination gets the table only when a delivery of one of its views is first waited for."""
    wanted = {tables.path("markers"): _IN_MAIN_DATABASE["markers"]}
    return await create_missing(tables.db, lambda: _missing_with_marker_feed(tables, wanted))


async def missing_job_tables(db: Database, names: ClusterSettings) -> list[str]:
    return await _missing_tables(db, {db.path(name): body for name, body in _job_tables(names).items()})


async def ensure_job_tables(db: Database, names: ClusterSettings) -> list[str]:
    return await create_missing(db, lambda: missing_job_tables(db, names))


async def ensure_delivery_tables(tables: ControlTables) -> list[str]:
    wanted = {tables.path(name): body for name, body in _FOR_DELIVERIES.items()}
    return await create_missing(tables.db, lambda: _missing_tables(tables.db, wanted))


async def create_missing(db: Database, missing: Callable[[], Awaitable[list[str]]]) -> list[str]:
    """Runs the DDL that `missing` gives, and returns it. Others may be doing the same."""
    done = []
    statements = await missing()
    while statements:
        statement, *statements = statements
        try:
            await retry(functools.partial(db.ddl, statement), BRIEFLY)
            done.append(statement)
        except DatabaseError as error:
            statements = await missing()
            if statement in statements:
                if isinstance(error, TransientError):
                    raise
                advice = "Have someone with the right to do so run:\n" + "\n".join(statements)
                raise DatabaseError(f"Cannot create the control tables: {error}\n{advice}", error.status) from None
    return done


async def check_format(tables: ControlTables) -> str | None:
    """The stored format, if there is one. It raises an error for one that this release does not know."""
    query = Query(f"SELECT value FROM {tables.quoted('meta')} WHERE name = 'format'u;")
    stored = next((str(value) for (value,) in await read_if_present(tables.db, query)), None)
    if stored not in (None, str(FORMAT)):
        folder = tables.path("")
        message = f"The control tables in {folder} have format {stored}, and this release knows {FORMAT}: upgrade it"
        raise DatabaseError(message, "UNSUPPORTED")
    return stored


async def stamp_format(tables: ControlTables) -> None:
    if await check_format(tables) is None:
        query = Query(f"UPSERT INTO {tables.quoted('meta')} (name, value) VALUES ('format'u, '{FORMAT}'u);")
        await retry(lambda: tables.db.write(query), BRIEFLY)
