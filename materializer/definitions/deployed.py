"""What is deployed: a process's configured definitions, corrected by what the owners really run."""

import collections
from collections.abc import Callable, Collection, Mapping

import attrs

from materializer.health import State
from materializer.language.syntax import Definitions, Handler, View
from materializer.store.handlers import HandlerTable
from materializer.store.scripts import parse_stored
from materializer.store.store import Store


@attrs.frozen
class RunningScript:
    """The stored script of a handler that has an owner. Until that `has_started` it, it may be the last run's."""

    definitions: Definitions
    has_started: bool


async def stored_definitions(store: Store) -> Definitions:
    """What each handler last ran. One that is stopped loses the views that another has run since, as after a rename."""
    table = HandlerTable(store)
    rows = {name: row for name, row in (await table.read()).items() if row.definitions}
    scripts = {name: await parse_stored(row.definitions or "") for name, row in rows.items()}
    claims = collections.Counter(view for script in scripts.values() for view in script.views)
    contending = [name for name, script in scripts.items() if any(claims[view] > 1 for view in script.views)]
    running = {name for name in contending if await table.is_running(name, rows[name])}
    latest_first = sorted(rows, key=lambda name: (name not in running, rows[name].report_age))
    return _merged({name: scripts[name] for name in latest_first}, running)


def _merged(scripts: Mapping[str, Definitions], running: Collection[str]) -> Definitions:
    """The scripts as one, where a view goes to the first handler that has it, and to any that is running."""
    views: dict[str, View] = {}
    handlers: dict[str, Handler] = {}
    for name, script in scripts.items():
        handler = script.handlers[name]
        if kept := tuple(view for view in handler.views if name in running or view not in views):
            handlers[name] = attrs.evolve(handler, views=kept)
            views = {**script.views, **views}
    handlers = dict(sorted(handlers.items()))
    return Definitions({view: views[view] for handler in handlers.values() for view in handler.views}, handlers)


async def read_scripts(
    store: Store, names: Collection[str], also_ownerless: Collection[str] = ()
) -> tuple[dict[str, RunningScript], dict[str, Definitions]]:
    """The stored scripts of the named handlers that have an owner, and of those in `also_ownerless` that lack one."""
    table = HandlerTable(store)
    running = {}
    ownerless = {}
    for name, row in (await table.read()).items():
        if not row.definitions or name not in names:
            continue
        if row.report and await table.is_running(name, row):
            running[name] = RunningScript(await parse_stored(row.definitions), row.report.state is State.RUNNING)
        elif name in also_ownerless:
            ownerless[name] = await parse_stored(row.definitions)
    return running, ownerless


def in_force(configured: Definitions, running: Mapping[str, RunningScript], exact: Collection[str]) -> Definitions:
    """The configured definitions, with each running handler as its owner runs it.

    The `exact` handlers owe nothing to the file. The others also have the views that only the file gives them.
    """
    views = dict(configured.views)
    handlers = dict(configured.handlers)
    as_run = {}
    for name, script in running.items():
        views |= script.definitions.views
        handler = script.definitions.handlers[name]
        if name in exact:
            as_run[name] = handler
        else:
            handlers[name] = _with_views_of(handler, handlers[name])
    return Definitions(views, _overlaid(handlers, as_run))


def to_wait_by(
    configured: Definitions,
    running: Mapping[str, RunningScript],
    ownerless: Mapping[str, Definitions],
    cluster_jobs: Collection[str],
) -> Definitions:
    """What `in_force` gives, with the views that a cluster's jobs may come to run. So one may be in two handlers.

    `ownerless` are the jobs that the file lacks, and that a runner with another file may start.
    """
    exact = [
        name
        for name, script in running.items()
        if name in cluster_jobs and (script.has_started or name not in configured.handlers)
    ]
    now = in_force(configured, running, exact)
    views = dict(now.views)
    for script in ownerless.values():
        views = {**script.views, **views}
    wanted = {name: now.handlers[name] for name in cluster_jobs if name in now.handlers}
    attended = {view for handler in wanted.values() for view in handler.views}
    others = {name: script.handlers[name] for name, script in ownerless.items()}
    return Definitions(views, _overlaid(now.handlers, wanted | _keeping(others, lambda view: view not in attended)))


def _overlaid(handlers: Mapping[str, Handler], others: Mapping[str, Handler]) -> dict[str, Handler]:
    """Both together, where the others take their views away from the first."""
    taken = {view for handler in others.values() for view in handler.views}
    return {**(_keeping(handlers, lambda view: view not in taken) if taken else handlers), **others}


def _keeping(handlers: Mapping[str, Handler], is_kept: Callable[[str], bool]) -> dict[str, Handler]:
    kept = {name: tuple(filter(is_kept, handler.views)) for name, handler in handlers.items()}
    return {name: attrs.evolve(handlers[name], views=views) for name, views in kept.items() if views}


def within_reach(definitions: Definitions, view: str) -> Definitions:
    """The definitions for reading about one view from a URL alone, which names no DESTINATION. Never run these."""
    places = (None, definitions.views[view].destination)
    views = {name: each for name, each in definitions.views.items() if each.destination in places}
    return Definitions(views, _keeping(definitions.handlers, views.__contains__))


def _with_views_of(running: Handler, configured: Handler) -> Handler:
    """The running handler, with the views that its owner does not know of. They are still to be shown and awaited."""
    if missing := [view for view in configured.views if view not in running.views]:
        tables = {item.table for item in running.inputs}
        inputs = (*running.inputs, *(item for item in configured.inputs if item.table not in tables))
        return attrs.evolve(running, views=(*running.views, *missing), inputs=inputs)
    return running
