"""Shared mode in a process that is not the owner: it reads its share of the feeds, by the owner's plan."""

import contextlib
from collections.abc import Callable

import anyio

from materializer.definitions.handler_plan import HandlerPlan
from materializer.definitions.inspection import Inspector
from materializer.errors import DefinitionError
from materializer.health import Health
from materializer.restarts import Fenced
from materializer.store.control_tables import ControlTables
from materializer.store.generations import Generation, read_manifest
from materializer.store.scripts import parse_stored
from materializer.tasks import Polling, task_group
from materializer.views.hint_flow import HintFlow
from materializer.views.host import ViewHost, open_reader
from materializer.views.lanes import queue_room
from materializer.views.running import SharedView

_CHECK_SECONDS = 2


async def _await_generation(tables: ControlTables, health: Health) -> tuple[Generation, str]:
    """Waits until an owner has published a generation, and gives that with its script."""
    pauses = Polling(longest=1)
    while True:
        await anext(pauses)
        if manifest := await health.retry(lambda: read_manifest(tables, health.name)):
            generation = Generation(tables, health.name, manifest.token)
            with contextlib.suppress(Fenced):
                await health.retry(generation.confirm)
                return generation, manifest.script


async def share_owners_work(host: ViewHost, inspector: Inspector, started: Callable[[], None]) -> None:
    """Runs by the owner's plan, whatever this process's own file says, until that plan's generation ends."""
    store = host.store
    generation, script = await _await_generation(store.main, host.health)
    inspection = await inspector.inspect_for_mode(await parse_stored(script))
    if inspection.errors:
        await generation.confirm()  # The tables may have been swapped meanwhile.
        raise DefinitionError(inspection.errors)
    plan = HandlerPlan.of(inspection, host.health.name, store.db.path)
    room = queue_room(host.settings, len(plan.handler.views))
    views = [SharedView(host, await open_reader(store, each), generation, room) for each in plan.plans.values()]
    flow = HintFlow(host, plan, views, generation)
    async with task_group() as group:
        flow.start_writing(group)
        for item in flow.stream_inputs:
            await group.start(flow.feed_reader(item, is_owner=False).run)
        started()
        while True:
            await anyio.sleep(_CHECK_SECONDS)
            await host.health.retry(generation.confirm)
