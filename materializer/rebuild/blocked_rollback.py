"""A rollback while its handler is blocked, which may be the very thing that the rollback is to mend.

No feed is read, so the old table is filled by its scan alone. The changes made meanwhile wait in the feeds.
"""

from collections.abc import Awaitable, Callable, Sequence

import anyio
import attrs

from materializer.database import TransientError
from materializer.definitions.choice import ViewChoice
from materializer.definitions.handler_plan import HandlerPlan
from materializer.errors import DatabaseError, DefinitionError
from materializer.language.syntax import Definitions, Handler
from materializer.rebuild.host import HandlerHost
from materializer.rebuild.phases import ShadowBuilder
from materializer.rebuild.progress import ProgressReporter
from materializer.rebuild.run import RebuildRun
from materializer.rebuild.state import SHADOWED
from materializer.restarts import Restart
from materializer.store.views import read_view_row
from materializer.tasks import task_group
from materializer.views.host import open_reader
from materializer.views.running import OwnedView
from materializer.views.takeover import Takeover

_POLL_SECONDS = 1


async def roll_back_while_blocked(
    host: HandlerHost, handler: Handler, rollbacks: Sequence[RebuildRun], is_blocked: Callable[[], Awaitable[bool]]
) -> None:
    """Carries out the rollbacks, and then raises Restart. So it does once the handler is no longer blocked."""
    async with task_group() as group:
        for run in rollbacks:
            run.own_paths = [each.path for each in rollbacks]
            group.start_soon(_roll_back, host, handler, run)
        while await host.views.health.retry(is_blocked):
            await anyio.sleep(_POLL_SECONDS)
        raise Restart("it is no longer blocked")


async def _open_shadow(host: HandlerHost, handler: Handler, run: RebuildRun) -> OwnedView:
    """The shadow, taken over as if it were the only view of its handler."""
    store = host.views.store
    shadow = await run.shadow()
    name = shadow.view.name
    alone = attrs.evolve(handler, views=(name,), inputs=shadow.inputs)
    inspection = await host.inspector.inspect_for_mode(Definitions({name: shadow.view}, {handler.name: alone}))
    if inspection.errors:
        raise DefinitionError(inspection.errors)
    reader = await open_reader(store, inspection.plans[name])
    takeover = Takeover(host.views, HandlerPlan.of(inspection, handler.name, store.db.path))
    choice = ViewChoice(await read_view_row(store, shadow.view))
    view = await takeover.of(reader, choice, was_left_out=False, rate_source=shadow.rate_source)
    # An earlier owner may still commit past a change, since no reader of ours has taken its partitions.
    await view.stored.set(doubt="it was rolled back while its handler was blocked")
    return view


async def _roll_back(host: HandlerHost, handler: Handler, run: RebuildRun) -> None:
    """Carries one rollback out. It ends by raising Restart."""
    name = run.view.name
    reporter: ProgressReporter | None = None
    try:
        shadow = await _open_shadow(host, handler, run) if run.rebuild.phase in SHADOWED else None
        builder = ShadowBuilder(host, run, shadow, None)
        reporter = ProgressReporter(host.views, run, builder)
        async with task_group() as group:
            group.start_soon(builder.run)
            if shadow:
                group.start_soon(shadow.run)
                group.start_soon(shadow.run_scans_and_retries)
            while not run.options.cancel:
                await run.health.retry(run.take_turn, name)
                await reporter.publish(lag=0)
                await anyio.sleep(_POLL_SECONDS)
            raise Restart(f"the rebuild of {name} is cancelled")
    except (DefinitionError, DatabaseError) as error:
        if isinstance(error, TransientError):
            raise
        if run.rebuild.phase in SHADOWED:
            await run.give_up(str(error))
        raise Restart(f"the rollback of {name} has failed") from error
    finally:
        if reporter:
            reporter.clear_gauges()
