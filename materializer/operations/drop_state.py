"""Taking dropped views out of the control tables, which also fences out whoever still writes them."""

import contextlib
import functools
from collections.abc import Collection, Sequence

import anyio
import attrs

from materializer.database import BRIEFLY, retry
from materializer.deployment.stored import place_of
from materializer.errors import DatabaseError, MaterializerError
from materializer.jobs.owners import OwnerState
from materializer.language.syntax import Definitions
from materializer.operations.connection import Connection
from materializer.operations.drop_decision import Needs
from materializer.planning.dependencies import Resolve, tables_read
from materializer.planning.helper_tables import helper_prefix
from materializer.planning.yql import Query, quote
from materializer.restarts import Fenced
from materializer.store.control_tables import TEXT, table_exists, together
from materializer.store.drops import Drop
from materializer.store.generations import read_manifest, take_over_handler
from materializer.store.handlers import HandlerTable
from materializer.store.requests import Action, Request
from materializer.store.scripts import handler_script, parse_if_known
from materializer.store.store import Store
from materializer.store.views import ViewStore, forgetting_view

_LET_GO_SECONDS = 30
_DOUBT = "it has been dropped, and nobody has kept its table since"


async def have_handler_let_go(connection: Connection, handler: str, places: Collection[str]) -> None:
    """Returns once no process of the handler works by a plan that has these views, which the deployment has lost."""
    owners = connection.owners
    store = connection.resources.store
    try:
        with anyio.move_on_after(_LET_GO_SECONDS):  # An owner serves a request only by the latest deployment.
            await owners.while_in(
                handler, [OwnerState.WORKING], lambda: owners.ask(handler, Request(Action.LOOK_AT_REBUILDS))
            )
    except MaterializerError as error:  # An owner that has become blocked or paused says so, and is fenced out below.
        if isinstance(error, DatabaseError):
            raise
    while await _last_ran_any(store, handler, places):
        with contextlib.suppress(Fenced):  # An owner has just started.
            await retry(lambda: _take_out_of_script(store, handler, places), BRIEFLY)


async def _last_ran_any(store: Store, handler: str, places: Collection[str]) -> bool:
    manifest = await read_manifest(store.main, handler)
    texts = [(await HandlerTable(store).row(handler)).definitions, manifest.script if manifest else None]
    scripts = filter(None, [await parse_if_known(text) for text in texts])
    return any(place_of(view, store.db.path) in places for script in scripts for view in script.views.values())


async def _take_out_of_script(store: Store, handler: str, places: Collection[str]) -> None:
    """One attempt to end the handler's generation, and to do for its stored script what its next start would."""
    fence = await take_over_handler(store.main, handler)
    table = HandlerTable(store)
    text = (await table.row(handler)).definitions
    if script := await parse_if_known(text):
        text = _script_without(script, handler, places, store.db.path)
    query = Query(
        f"UPSERT INTO {store.main.quoted('handlers')} (handler, definitions, manifest) VALUES ($handler, $text, NULL);",
        {"handler": TEXT, "text": TEXT.nullable()},
    )
    await fence.write([query], {"handler": handler, "text": text})


def _script_without(script: Definitions, name: str, places: Collection[str], path: Resolve) -> str | None:
    handler = script.handlers[name]
    views = tuple(view for view in handler.views if place_of(script.views[view], path) not in places)
    unread = {table for view in handler.views for table in tables_read(script.views[view], path)}
    unread -= {table for view in views for table in tables_read(script.views[view], path)}
    # A script must have an input.
    inputs = tuple(item for item in handler.inputs if path(item.table) not in unread) or handler.inputs
    return handler_script(script, attrs.evolve(handler, views=views, inputs=inputs)) if views else None


async def forget_view(store: Store, drop: Drop, *, table_stays: bool) -> None:
    """Deletes the rows beside a view's table, its fences among them. A table that stays is left with a doubt."""
    tables = store.tables_in(await store.databases.of(drop.destination))
    path = tables.db.path(drop.name)
    deletes = (f"DELETE FROM {tables.quoted(name)} WHERE view_path = $path;" for name in ("rebuilds", "verifications"))
    writes = [forgetting_view(tables, path), (Query("\n".join(deletes), {"path": TEXT}), {"path": path})]
    if table_stays:
        writes.append(ViewStore(tables, drop.name).setting(doubt=_DOUBT))
    queries, values = together(writes)
    parameters = {name: kind for query in queries for name, kind in query.parameters.items()}
    query = Query("\n".join(each.body for each in queries), parameters)
    await retry(lambda: tables.db.write(query, values), BRIEFLY)


def start_of_helpers(store: Store, drop: Drop) -> str:
    """What the paths of the view's helper tables start with, by whichever of its definitions and rebuilds."""
    return f"{store.helper_folder}/{helper_prefix(store.db.path(drop.name), drop.destination)}"


async def forget_helpers(store: Store, drop: Drop) -> None:
    """Deletes the fences of the view's helper tables, also of those that someone has dropped by hand."""
    start = start_of_helpers(store, drop)
    body = f"DELETE FROM {store.main.quoted('fences')} WHERE subject >= $start AND subject < $end;"
    query = Query(body, {"start": TEXT, "end": TEXT})
    await retry(lambda: store.db.write(query, {"start": start, "end": f"{start}~"}), BRIEFLY)


async def forget_positions(store: Store, drops: Sequence[Drop], needs: Needs, job_scans: str) -> None:
    """Deletes the views' scans from the Java tool's tables, and the positions that would hold a history back."""
    scans = {(handler, drop.name) for drop in drops for handler in drop.handlers}
    histories = {(use.handler, use.spelling) for drop in drops for use in drop.inputs if use.batch}
    positions = [each for each in scans | histories if not needs.reads_history(*each)]
    for table, column, keys in ((store.scan_table, "table_name", positions), (job_scans, "target_name", scans)):
        path = store.db.path(table)
        if await table_exists(store.db, path):
            body = f"DELETE FROM {quote(path)} WHERE job_name = $job AND {column} = $name;"
            query = Query(body, {"job": TEXT, "name": TEXT})
            for job, name in sorted(keys):
                await retry(functools.partial(store.db.write, query, {"job": job, "name": name}), BRIEFLY)


async def forget_handler(store: Store, handler: str) -> None:
    """Deletes the row of a handler that has no view left. An owner's report stays, since others find it by that."""
    table = store.main.quoted("handlers")
    has_owner = await store.lock_holder(handler) is not None
    change = f"UPDATE {table} SET paused = NULL" if has_owner else f"DELETE FROM {table}"
    query = Query(f"{change} WHERE handler = $handler;", {"handler": TEXT})
    await retry(lambda: store.db.write(query, {"handler": handler}), BRIEFLY)
