"""Checks of a file's definitions against what is stored and what runs."""

from collections.abc import Collection, Iterator, Sequence

from materializer.definitions.readers import position_of
from materializer.deployment import machine
from materializer.deployment.machine import Deployment, Script
from materializer.deployment.stored import FileScripts, place_of
from materializer.deployment.table import read_deployment
from materializer.language import fingerprint
from materializer.language.checks import consumer_of
from materializer.language.syntax import Definitions, Handler, View
from materializer.planning.dependencies import Resolve, tables_read, without_views
from materializer.planning.findings import Finding, finding, of_view
from materializer.store.handlers import HandlerTable
from materializer.store.scripts import parse_if_known
from materializer.store.store import Store
from materializer.store.views import ViewRow


async def check_kept_rows(view: View, row: ViewRow) -> list[Finding]:
    """A warning if the view's table was built with SKIP_DELETES, and this definition is without."""
    if view.skip_deletes or row.record is None or not row.is_built_otherwise(fingerprint(view)):
        return []
    built_from = await parse_if_known(row.record.definition.text)
    if not built_from or not any(each.skip_deletes for each in built_from.views.values()):
        return []
    message = f"{view.name} was built with SKIP_DELETES and this definition lacks it, so its scan deletes the kept rows"
    fix = "put OPTIONS SKIP_DELETES 'true' back, or copy the rows first"
    return list(of_view(view.name, [finding("skip-deletes-removed", view.position, message, fix)]))


async def check_other_readers(store: Store, definitions: Definitions, handlers: Sequence[Handler]) -> list[Finding]:
    """Warnings of the handlers that run now, from other definitions, on a consumer of one of these."""
    table = HandlerTable(store)
    path = store.db.path
    stored = await store.merger.result("handlers", table.read)
    rows = {name: row for name, row in stored.items() if name not in definitions.handlers}
    if not rows:
        return []
    deploy = machine.Deploy(scripts=list(FileScripts.of(definitions, path).scripts.values()), is_apply=True)
    after = machine.deployed((await read_deployment(store)).state, deploy)
    found: list[Finding] = []
    for name, row in rows.items():
        script = await parse_if_known(row.definitions)
        if script and (other := _once_handed_over(script, name, after, definitions.handlers, path)):
            clashes = [each for handler in handlers for each in _shared_consumers(handler, other, path)]
            if clashes and await table.is_running(name, row):
                found += clashes
    return found


def _once_handed_over(
    running: Definitions, name: str, after: Deployment, takers: Collection[str], path: Resolve
) -> Handler | None:
    """What is left of a running handler, once the `takers` have the views that a deploy gives them, as in a rename."""
    if name in after.scripts and after.scripts[name].heir in takers:
        return None
    leaving = [view.name for view in running.views.values() if after.lister(place_of(view, path)) in takers]
    return without_views(running, leaving, path).handlers.get(name)


def check_shared_handlers(file: Definitions, shared: Definitions) -> Iterator[Finding]:
    """Warnings of the consumers and inputs that a file has chosen, and that give way to other files'.

    `shared` is the file as it runs.
    """
    fix = "give all the files the same statement for the handler, or give these views a handler of their own"
    for name, handler in file.handlers.items():
        runs = shared.handlers[name]
        lead = f"the handler {name} has views from other files, so it goes on reading"
        if handler.consumer not in (runs.consumer, consumer_of(name)):
            message = f"{lead} as consumer {runs.consumer}, and not as {handler.consumer}"
            yield finding("definition-pending", handler.position, message, fix)
        for item, read in zip(handler.inputs, runs.inputs, strict=True):
            if item.batch != read.batch or (item.feed != read.feed and not item.is_inferred):
                message = f"{lead} {item.table} through the feed {read.feed}, as {'BATCH' if read.batch else 'STREAM'}"
                yield finding("definition-pending", item.position, message, fix)


def _shared_consumers(handler: Handler, other: Handler, path: Resolve) -> Iterator[Finding]:
    taken = {position_of(other, item, path) for item in other.inputs}
    for item in handler.inputs:
        if position_of(handler, item, path) in taken:
            message = (
                f"the handler {other.name}, which runs from other definitions, also reads {item.table}/{item.feed}"
                f" as consumer {handler.consumer}, so each sees only some of the changes"
            )
            fix = "give each its own CONSUMER, and scan the views of both"
            yield finding("shared-consumer", item.position, message, fix)


async def check_inputs_are_read(store: Store, definitions: Definitions) -> list[Finding]:
    """Warnings of the inputs that a running owner lacks, and has not been given by a deploy."""
    table = HandlerTable(store)
    rows = await table.read()
    in_force = (await read_deployment(store, rows)).state.scripts
    found: list[Finding] = []
    for name, row in rows.items():
        if name in definitions.handlers and row.report and (running := await parse_if_known(row.definitions)):
            deployed = in_force.get(name) if row.report.follows_deployment else None
            unread = list(_unread_inputs(definitions.handlers[name], running, deployed, store.db.path))
            if unread and await table.is_running(name, row):
                found += unread
    return found


def _unread_inputs(handler: Handler, running: Definitions, deployed: Script | None, path: Resolve) -> Iterator[Finding]:
    unwatched = {table for view in running.views.values() for table in tables_read(view, path)}
    unwatched -= {path(item.table) for item in running.handlers[handler.name].inputs}
    if deployed:
        unwatched -= {path(item.table) for item in deployed.inputs}
    fix = "deploy it with `materializer apply`" if deployed else "restart it with these definitions"
    for item in handler.inputs:
        if path(item.table) in unwatched:
            message = f"the handler {handler.name} runs without this INPUT, so changes to {item.table} reach no view"
            yield finding("definition-pending", item.position, message, fix)
