"""`explain --key`: following one key of a running view, and finding out what it waits for."""

import functools
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from materializer.database import BRIEFLY, key_to_json, retry
from materializer.database.paging import fetch
from materializer.database.times import format_moment
from materializer.definitions.choice import Choice, choose_for_command
from materializer.errors import ConfigError
from materializer.jobs.resources import Resources
from materializer.operations.connection import Connection
from materializer.operations.status import read_status
from materializer.operations.status_model import Cause, HandlerStatus
from materializer.planning.access import lookup
from materializer.planning.clock.plan import clock_of
from materializer.planning.groups.plan import GroupPlan
from materializer.planning.plan import ViewPlan
from materializer.planning.traced.steps import traced_view
from materializer.planning.windows.plan import WindowPlan
from materializer.store.parked import ParkedTable, parked_id
from materializer.trace.keys import Sought, sought_key
from materializer.trace.model import Trace
from materializer.trace.report import Delay, Standing, is_up_to_date, report, wrong_rows
from materializer.trace.tracer import trace_key
from materializer.view_kinds.clock import look
from materializer.view_kinds.opening import routes_of
from materializer.view_kinds.protocol import ViewReader
from materializer.views.host import open_reader

_AGAIN = "ask again in a moment, or run `materializer verify` with this key, which waits"
_SEE_STATUS = "see `materializer status`"
_STOPPED = (Cause.NO_OWNER, Cause.PAUSED, Cause.BLOCKED, Cause.RETRYING, Cause.STALLED_FEED)


class Followed(NamedTuple):
    """A key as it was understood, and what was found for it."""

    sought: Sought
    trace: Trace


def check_key_arguments(key: object, of: str | None) -> None:
    if key is None and of is not None:
        raise ConfigError(f"Give the key of a row of {of}")


async def follow(
    resources: Resources, reader: ViewReader, key: object, of: str | None, *, by_stored_clock: bool = False
) -> Followed:
    most = resources.tuning.commands.traced_rows
    view = traced_view(reader.plan, most)
    sought = sought_key(reader.plan, view, key, of, resources.store.db.path)

    async def attempt() -> Trace:
        now = 0
        if clock := clock_of(reader.plan):
            reading = await look(reader.sources, clock)
            now = reading.now if by_stored_clock and reading.now is not None else reading.present
        return await trace_key(reader, view, sought, now, most)

    return Followed(sought, await retry(attempt, BRIEFLY))


async def explain_key(connection: Connection, view: str, key: object, of: str | None) -> str:
    resources = connection.resources
    snapshot, handler = await connection.snapshots.with_keeper(view)
    choice = await choose_for_command(resources.store, resources.inspector(), snapshot.file, handler)
    plan = choice.plan.plans.get(view)
    if plan is None or plan.target.awaits_setup or plan.awaits_helpers or not plan.target.identity:
        choice.check_can_run(view)
        raise ConfigError(f"The tables of {view} have not been made yet: run `materializer apply`")
    reader = await open_reader(resources.store, plan)
    sought, trace = await follow(resources, reader, key, of)
    delays: list[Delay] = []
    if not is_up_to_date(plan, trace):
        status = (await read_status(connection)).handlers.get(handler)
        delays += _delays(status, choice, plan) if status else ()
        delays += await _unfolded(reader, trace)
        delays += await _clock_delay(resources, reader, trace, key, of)
    standing = Standing(
        await _parked(resources, plan, trace), delays, list(_notes(choice, plan, snapshot.definitions.views))
    )
    return report(plan, sought, trace, standing)


def _delays(handler: HandlerStatus, choice: Choice, plan: ViewPlan) -> Iterator[Delay]:
    name = handler.name
    view = handler.views.get(plan.name)
    if handler.cause is Cause.PAUSED:
        yield Delay(f"the handler {name} is paused", f"run `materializer resume {name}`")
    elif handler.cause is Cause.NO_OWNER and handler.owner is None:
        yield Delay(f"no process runs the handler {name}", "start `materializer run`, or your service")
    elif view and view.unkept:
        yield Delay(f"nobody keeps the view, since {view.unkept}", _SEE_STATUS)
    elif handler.cause in _STOPPED and (handler.cause is not Cause.BLOCKED or handler.state == "blocked"):
        yield Delay(f"the handler {name} is held up ({handler.detail})", _SEE_STATUS)
    if view and view.scan and view.scan.state == "stopped":
        yield Delay("a scan of the view was stopped", f"run `materializer scan {plan.name}`")
    elif view and view.filled is False:
        yield Delay("the view's first fill has not finished", "wait for it; `materializer status` shows its progress")
    elif view and view.scan:
        yield Delay(f"a scan of the view is due, because {view.scan.reason}", f"wait for it; {_SEE_STATUS}")
    inputs = choice.plan.inputs_of(plan.view)
    for feed in (each for each in handler.inputs if each.table in {item.table for item in inputs}):
        if feed.error:
            yield Delay(f"the feed of {feed.table} cannot be measured ({feed.error})", _SEE_STATUS)
        elif feed.records:
            yield Delay(f"changes of {feed.table} have waited for up to {feed.lag_seconds or 0:.0f} s", _AGAIN)


def _notes(choice: Choice, plan: ViewPlan, views: Mapping[str, object]) -> Iterator[str]:
    if unadopted := choice.views[plan.name].unadopted:
        yield f"this goes by the definition that runs: {unadopted.message}"
    inputs = {choice.plan.path(item.table): item for item in choice.plan.inputs_of(plan.view)}
    for table in dict.fromkeys(each.name for each in plan.view.tables):
        if (item := inputs.get(choice.plan.path(table))) is None:
            yield f"{table} is no INPUT of the handler, so its changes are never seen"
        elif item.batch:
            yield f"{table} is a BATCH input, so its changes wait for the next dictionary check"
        if table in views:
            yield f"{table} is a view too, and was read as it is: follow its own key if its row is in doubt"


async def _parked(resources: Resources, plan: ViewPlan, trace: Trace) -> list[str]:
    units = dict(trace.units)
    for step, keys in trace.keys.items():
        if isinstance(step, GroupPlan):
            routes = [each.name for each in routes_of(step)]
            units |= {(route, key): "one of its groups" for key in keys for route in routes}
        elif isinstance(step, WindowPlan):
            units |= {(step.route_name, key[: len(step.design.partition)]): "one of its partitions" for key in keys}
    words = {parked_id(*unit): each for unit, each in units.items()}
    table = ParkedTable(await resources.store.beside(plan.view), plan.name)
    rows = await retry(lambda: table.among(list(words)), BRIEFLY)
    return sorted(f"{words[identifier]}: {row.error}" for identifier, row in rows.items())


async def _unfolded(reader: ViewReader, trace: Trace) -> list[Delay]:
    for step, groups in trace.keys.items():
        if isinstance(step, GroupPlan) and groups:
            query = lookup(step.tables.deltas, ("group_key",), ["id"], tail="LIMIT 1")
            keys = [(key_to_json(group),) for group in groups]
            if await retry(functools.partial(fetch, reader.sources, query, keys), BRIEFLY):
                return [Delay("changes of its group have yet to be added to the totals", _AGAIN)]
    return []


async def _clock_delay(
    resources: Resources, reader: ViewReader, trace: Trace, key: object, of: str | None
) -> list[Delay]:
    """The clock is to blame only if the view is right by the time at which that stands."""
    plan = reader.plan
    clock = clock_of(plan)
    if not clock or trace.given is None or not wrong_rows(plan, trace.given, trace.stored or ()):
        return []
    now = (await retry(lambda: look(reader.sources, clock), BRIEFLY)).now
    _, then = await follow(resources, reader, key, of, by_stored_clock=True)
    if now is None or then.given is None or wrong_rows(plan, then.given, then.stored or ()):
        return []
    return [Delay(f"the view's clock stands at {format_moment(now, 'seconds')}Z", _AGAIN)]
