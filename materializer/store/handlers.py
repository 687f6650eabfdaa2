"""The table `handlers`: what each one last ran, whether it is paused, and its owner's latest report."""

import collections
from collections.abc import Callable, Collection, Mapping

import attrs

from materializer.database import BRIEFLY, lock_name, retry
from materializer.errors import ConfigError, DatabaseError
from materializer.health import SlowQuery, State
from materializer.language.syntax import Definitions, Handler, View
from materializer.planning.yql import Query
from materializer.store.context import Context
from materializer.store.schema import BOOL, TEXT, read_if_present
from materializer.store.scripts import parse_stored
from materializer.store.views import from_json, to_json


@attrs.frozen
class Report:
    """What only the owner knows. `lag_change` is the seconds of lag gained per second, of late."""

    owner: str
    state: State
    retrying: bool = False
    last_error: str | None = None
    last_error_at: float | None = None
    queued: int = 0
    fan_outs: tuple[str, ...] = ()
    slowest_query: SlowQuery | None = None
    pending: dict[str, str] = attrs.field(factory=dict)
    lag_change: float | None = None


@attrs.frozen
class HandlerRow:
    definitions: str | None = None
    paused: bool = False
    report: Report | None = None
    report_age: float = float("inf")


class Registry:
    def __init__(self, context: Context) -> None:
        self._db = context.db
        self._table = table = context.control_table(context.db, "handlers")
        self.store_definitions = self._setter(definitions="$value")
        self._report = self._setter(report="$value", reported_at="CurrentUtcTimestamp()")
        self._pause = Query(
            f"UPSERT INTO {table} (handler, paused) VALUES ($handler, $paused);", {"handler": TEXT, "paused": BOOL}
        )

    def _setter(self, **values: str) -> Query:
        body = (
            f"UPSERT INTO {self._table} (handler, {', '.join(values)}) VALUES ($handler, {', '.join(values.values())});"
        )
        return Query(body, {"handler": TEXT, "value": TEXT})

    async def read(self, handler: str | None = None) -> dict[str, HandlerRow]:
        where, values = ("", {}) if handler is None else (" WHERE handler = $handler", {"handler": handler})
        columns = "handler, definitions, paused, report, reported_at, CurrentUtcTimestamp() AS moment"
        query = Query(f"SELECT {columns} FROM {self._table}{where};", dict.fromkeys(values, TEXT))
        return {
            name: HandlerRow(text, bool(paused), report and from_json(report, Report), (now - (at or 0)) / 1e6)
            for name, text, paused, report, at, now in sorted(await read_if_present(self._db, query, values))
        }

    async def row(self, handler: str) -> HandlerRow:
        return (await self.read(handler)).get(handler, HandlerRow())

    async def report(self, handler: str, report: Report) -> None:
        await self._db.write(self._report, {"handler": handler, "value": to_json(report)})

    async def set_paused(self, handler: str, paused: bool) -> None:
        await self._db.write(self._pause, {"handler": handler, "paused": paused})


async def lock_owner(context: Context, job: str) -> str | None:
    try:
        return await retry(lambda: context.db.lock_owner(context.settings.coordination_path, lock_name(job)), BRIEFLY)
    except DatabaseError as error:
        # Until something has run there is no coordination node, which YDB before 25.3 calls an internal error.
        if error.status in ("SCHEME_ERROR", "NOT_FOUND", "INTERNAL_ERROR"):
            return None
        raise


async def stored_definitions(context: Context) -> Definitions:
    """What each handler last ran. One that is stopped loses the views that another has run since, as after a rename."""
    rows = {name: row for name, row in (await Registry(context).read()).items() if row.definitions}
    scripts = {name: await parse_stored(row.definitions or "") for name, row in rows.items()}
    claims = collections.Counter(view for script in scripts.values() for view in script.views)
    rivals = [name for name, script in scripts.items() if any(claims[view] > 1 for view in script.views)]
    running = {name for name in rivals if await is_running(context, name, rows[name])}
    views, handlers = dict[str, View](), dict[str, Handler]()
    for name in sorted(rows, key=lambda name: (name not in running, rows[name].report_age)):
        handler = scripts[name].handlers[name]
        if kept := tuple(view for view in handler.views if name in running or view not in views):
            handlers[name] = attrs.evolve(handler, views=kept)
            views = {**scripts[name].views, **views}
    handlers = dict(sorted(handlers.items()))
    return Definitions({view: views[view] for handler in handlers.values() for view in handler.views}, handlers)


async def definitions_in_force(
    context: Context, configured: Definitions | None = None, jobs: Collection[str] = (), *, for_waiting: bool = False
) -> Definitions:
    """The configured definitions, with each running handler as its owner runs it. Without any, the stored ones.

    A cluster's `jobs` that run owe nothing to the file, which may have been edited since they started.
    `for_waiting` adds the views that the others may come to run, so one view may be in two handlers.
    """
    if configured is None and not context.config.has_definitions:
        if not (stored := await stored_definitions(context)).handlers:
            advice = "pass --definitions, or -c with a configuration"
            raise ConfigError(f"No handler has run in {context.db.name} yet: {advice}")
        return stored
    configured = configured or await context.definitions()
    views, handlers = dict(configured.views), dict(configured.handlers)
    exact, ownerless = dict[str, Handler](), dict[str, Handler]()
    for name, row in (await Registry(context).read()).items():
        if not row.definitions or (name not in handlers and name not in jobs):
            continue
        if row.report and await is_running(context, name, row):
            stored = await parse_stored(row.definitions)
            views |= stored.views
            # Until its owner has started it, what is stored may be from the run before.
            may_gain = for_waiting and name in handlers and row.report.state is not State.RUNNING
            if name in jobs and not may_gain:
                exact[name] = stored.handlers[name]
            else:
                handlers[name] = _with_views_of(stored.handlers[name], handlers[name])
        elif for_waiting and name not in handlers:  # A runner with another file may start it.
            stored = await parse_stored(row.definitions)
            views, ownerless[name] = {**stored.views, **views}, stored.handlers[name]
    handlers = _overlaid(handlers, exact)
    if for_waiting:
        wanted = {name: handlers[name] for name in jobs if name in handlers}
        attended = {view for handler in wanted.values() for view in handler.views}
        handlers = _overlaid(handlers, wanted | _keeping(ownerless, lambda view: view not in attended))
    return Definitions(views, handlers)


def _overlaid(handlers: Mapping[str, Handler], others: Mapping[str, Handler]) -> dict[str, Handler]:
    """Both together, where the others take their views away from the first."""
    taken = {view for handler in others.values() for view in handler.views}
    return {**(_keeping(handlers, lambda view: view not in taken) if taken else handlers), **others}


def _keeping(handlers: Mapping[str, Handler], is_kept: Callable[[str], bool]) -> dict[str, Handler]:
    kept = {name: tuple(filter(is_kept, handler.views)) for name, handler in handlers.items()}
    return {name: attrs.evolve(handlers[name], views=views) for name, views in kept.items() if views}


def within_reach(context: Context, definitions: Definitions, view: str) -> Definitions:
    """For reading about one view from a URL alone, which names no DESTINATION. Never run a handler from these."""
    if context.config.has_definitions:
        return definitions
    places = (None, definitions.views[view].destination)
    views = {name: each for name, each in definitions.views.items() if each.destination in places}
    return Definitions(views, _keeping(definitions.handlers, views.__contains__))


def _with_views_of(running: Handler, configured: Handler) -> Handler:
    """A view that the owner does not know of is still one to show and to wait for."""
    if missing := [view for view in configured.views if view not in running.views]:
        tables = {item.table for item in running.inputs}
        inputs = (*running.inputs, *(item for item in configured.inputs if item.table not in tables))
        return attrs.evolve(running, views=(*running.views, *missing), inputs=inputs)
    return running


async def is_running(context: Context, name: str, row: HandlerRow) -> bool:
    return row.report is not None and row.report.owner == await lock_owner(context, name)
