"""`caught_up` and `sync_rows`: waiting until views reflect what has been committed."""

import contextlib
import functools
import math
from collections.abc import AsyncIterator, Collection, Iterable, Mapping, Sequence

import anyio
import attrs

from materializer.database import Key, from_python, retry
from materializer.errors import ConfigError, MaterializerError, WaitTimeoutError
from materializer.feeds.barriers import consumers_pass_now
from materializer.jobs.job import NotOwner
from materializer.jobs.local_jobs import Crew
from materializer.jobs.reporter import consumed_inputs
from materializer.language.syntax import Definitions, Handler, View
from materializer.operations.status import read_status
from materializer.planning.findings import suggestion
from materializer.planning.handler_checks import tables_read, upstream_views, view_levels
from materializer.planning.schema import Table
from materializer.store.parked import ParkedKey, ParkedTable
from materializer.store.requests import Action, Request
from materializer.store.schema import ensure_control_tables
from materializer.tasks import background, gather

_LISTED_PARKED_KEYS = 1000
_INPUTS_SECONDS = 3


@attrs.frozen
class CaughtUp:
    """`parked` has the keys whose rows could not be written, up to 1000 of each view."""

    parked: tuple[ParkedKey, ...] = ()

    @property
    def ok(self) -> bool:
        return not self.parked


@contextlib.asynccontextmanager
async def time_limit(crew: Crew, seconds: float | None, goal: str) -> AsyncIterator[None]:
    """On running out, the error says what holds the handlers back."""
    overdue: dict[str, float] = {}
    intervals: dict[str, float] = {}

    async def run_out() -> None:
        await anyio.sleep(math.inf if seconds is None else seconds)
        overdue.update(crew.context.awaited_feeds.overdue())  # Now, before the waits unwind.
        intervals.update(crew.context.awaited_feeds.between_barriers())
        scope.cancel()

    with anyio.CancelScope() as scope:
        async with background(run_out):
            yield
    if scope.cancelled_caught:
        causes = [f" The feed {feed} has delivered nothing new for {waited:.0f} s." for feed, waited in overdue.items()]
        with anyio.move_on_after(1), contextlib.suppress(MaterializerError):
            handlers = (await read_status(crew, lag=False)).handlers
            causes += [f" Handler {each.name}: {each.detail}." for each in handlers.values() if each.cause]
            causes += [
                f" Job {name} has no owner, and is not in these definitions: if it is retired, stop the job."
                for name in await crew.wanted_jobs()
                if name not in handlers
            ]
        causes = causes or [f" Handler {job.name} is {job.health.state}." for job in crew.jobs]
        causes += [
            f" The wait is for a barrier of the feed {feed}, which gets one every {interval:g} s."
            for feed, interval in intervals.items()
        ]
        raise WaitTimeoutError(f"{goal} within {seconds:g} s.{''.join(causes)}")


async def feeds_pass_now(crew: Crew, handlers: Mapping[str, Definitions], views: Collection[str]) -> None:
    context = crew.context
    inputs = {
        (item, consumer): None
        for name, definitions in handlers.items()
        for item, consumer in consumed_inputs(context, definitions, name).items()
        for view in definitions.handlers[name].views
        if view in views and context.db.path(item.table) in tables_read(definitions.views[view], context.db.path)
    }
    await retry(lambda: ensure_control_tables(context))
    await consumers_pass_now(context, inputs)


async def settle(crew: Crew, definitions: Definitions, views: Collection[str]) -> None:
    """Brings these views level with their own sources."""
    running, due = dict[str, Definitions](), dict[str, tuple[str, ...]]()
    for name, handler in definitions.handlers.items():
        if some := [view for view in handler.views if view in views]:
            running[name], due[name] = await crew.as_running(name, some)
            if len(due[name]) < len(some):
                await crew.starts_end()  # Only then can a view that has moved be told from one that is gone.
    if not await _feeds_pass_unless_replaced(crew, running, views):
        return await settle(crew, definitions, views)
    await gather(crew.ask(name, Request(Action.SETTLE, some)) for name, some in due.items() if some)
    return None


async def _feeds_pass_unless_replaced(crew: Crew, handlers: Mapping[str, Definitions], views: Collection[str]) -> bool:
    """False as soon as a handler has started again on other feeds, since nobody then commits in the old ones."""

    async def watch() -> None:
        while True:
            await anyio.sleep(_INPUTS_SECONDS)
            for name, before in handlers.items():
                now, _ = await crew.as_running(name, ())
                read_before, read_now = (consumed_inputs(crew.context, each, name) for each in (before, now))
                if not read_before.items() <= read_now.items():
                    scope.cancel()

    with anyio.CancelScope() as scope:
        async with background(watch):
            await feeds_pass_now(crew, handlers, views)
    return not scope.cancelled_caught


async def _as_sources(crew: Crew, definitions: Definitions) -> Definitions:
    """For the order of views. A DESTINATION may be the main database under other credentials, and so feed views."""
    db, views = crew.context.db, dict(definitions.views)
    read = {table for view in views.values() for table in tables_read(view, db.path)}
    for view in [view for view in views.values() if view.destination and db.path(view.name) in read]:
        places = (db, await crew.context.database(view.destination))
        near, far = [await retry(functools.partial(place.describe_table, view.name)) for place in places]
        if near and far and (db.name, near.identity) == (places[1].name, far.identity):
            views[view.name] = attrs.evolve(view, destination=None)
    return attrs.evolve(definitions, views=views)


async def catch_up(crew: Crew, definitions: Definitions, views: Iterable[str]) -> CaughtUp:
    """Upstream views go first, since what they write is a change that the others must then catch up with."""
    path, wanted, sources = crew.context.db.path, set(views), await _as_sources(crew, definitions)
    upstream, levels = upstream_views(sources, path), view_levels(sources, path)
    handled = {view for handler in definitions.handlers.values() for view in handler.views}
    for view in (view for level in reversed(levels) for view in level if view in wanted):
        wanted |= upstream[view] & handled
    for level in levels:
        if some := wanted.intersection(level):
            await settle(crew, definitions, some)
    if now := await _rewired(crew, definitions):
        return await catch_up(crew, now, wanted.intersection(now.views) | _gained(definitions, now, wanted))
    return await _parked(crew, [view for name, view in definitions.views.items() if name in wanted])


async def _rewired(crew: Crew, before: Definitions) -> Definitions | None:
    """The definitions, if a start or a swap has brought views, sources or handlers other than those waited for."""
    now, path = await crew.patient_definitions(), crew.context.db.path
    both = now.views.keys() & before.views.keys()
    has_new_sources = any(tables_read(now.views[v], path) != tables_read(before.views[v], path) for v in both)
    has_moved = any(view in before.views for _, view in _placements(now) - _placements(before))
    return now if has_new_sources or has_moved or _gained(before, now, before.views) else None


def _placements(definitions: Definitions) -> set[tuple[str, str]]:
    return {(name, view) for name, handler in definitions.handlers.items() for view in handler.views}


def _gained(before: Definitions, now: Definitions, views: Collection[str]) -> set[str]:
    """The views that are new in the handlers of these."""
    pairs = ((old, now.handlers[name]) for name, old in before.handlers.items() if name in now.handlers)
    return {v for old, new in pairs if any(v in views for v in old.views) for v in set(new.views) - set(old.views)}


async def _parked(crew: Crew, views: Iterable[View]) -> CaughtUp:
    parked: list[ParkedKey] = []
    for view in views:
        table = ParkedTable(crew.context, await crew.context.database(view.destination), view.name)
        parked += await retry(functools.partial(table.listed, _LISTED_PARKED_KEYS))
    return CaughtUp(tuple(parked))


def wire_keys(table: Table, keys: Iterable[object]) -> list[Key]:
    converted = []
    for key in keys:
        values = tuple(key) if isinstance(key, tuple | list) else (key,)
        if len(values) != len(table.key):
            raise ConfigError(f"{key!r} is not a key of {table.path}, whose key is ({', '.join(table.key)})")
        try:
            converted.append(tuple(from_python(c.type, v) for c, v in zip(table.key_columns, values, strict=True)))
        except ValueError as error:
            raise ConfigError(f"{key!r} is not a key of {table.path}: {error}") from None
    return converted


def _check_input(crew: Crew, handler: Handler, table: str, views: Iterable[str]) -> None:
    path = crew.context.db.path
    if all(path(item.table) != path(table) for item in handler.inputs):
        raise ConfigError(
            f"The handler {handler.name} has no INPUT for {table}, so no change to it can be waited for: "
            f"add one, or scan {', '.join(sorted(views))}"
        )


async def sync_rows(crew: Crew, definitions: Definitions, table: str, keys: Sequence[object]) -> CaughtUp:
    db = crew.context.db
    path, handled = db.path(table), {view for handler in definitions.handlers.values() for view in handler.views}
    direct = {name for name in handled if path in tables_read(definitions.views[name], db.path)}
    if not direct:
        known = {source.table for view in definitions.views.values() for part in view.parts for source in part.sources}
        raise ConfigError(f"No view reads the table {table}.{suggestion(table, known)}")
    sources = await _as_sources(crew, definitions)
    upstream, levels, affected = upstream_views(sources, db.path), view_levels(sources, db.path), set(direct)
    for view in (view for level in levels for view in level if view in handled):
        affected |= {view} if upstream[view] & affected else set()
    waiting = {view for view in affected if upstream[view] & affected}
    running = [job.handler.choice.inspection.tables.get(path) for job in crew.jobs if job.handler]
    described = next(filter(None, running), None) or await retry(lambda: db.describe_table(path))
    if described is None:
        raise ConfigError(f"There is no table {table}")
    converted, doubtful = wire_keys(described, keys), []
    if not converted:
        return CaughtUp()
    for name, handler in definitions.handlers.items():
        for view in waiting.intersection(handler.views):
            for source in upstream[view] & affected:
                _check_input(crew, handler, source, [view])
        if views := direct.intersection(handler.views):
            done = False
            if job := await crew.owning(name):
                with contextlib.suppress(NotOwner):
                    done = await job.with_handler(lambda running: running.sync_rows(path, converted))
            if not done:
                _check_input(crew, handler, table, views)
                waiting |= views
            clean = job and job.handler and all(view.parking.is_empty for view in job.handler.views.values())
            doubtful += [] if clean else sorted(views)
    for level in levels:
        if some := waiting.intersection(level):
            await settle(crew, definitions, some)
    if waiting and (now := await _rewired(crew, definitions)):
        return await sync_rows(crew, now, table, keys)
    return await _parked(crew, [definitions.views[name] for name in dict.fromkeys([*doubtful, *sorted(waiting)])])
