"""A process that takes its share of a handler's feeds while another is the owner."""

import contextlib
import functools
import secrets
from collections.abc import Callable

import anyio

from materializer.definitions.choice import inspect_for_mode
from materializer.errors import DefinitionError
from materializer.health import Health
from materializer.store.context import Context
from materializer.store.fences import LEFTOVERS, RECORDS, Fence, Fenced
from materializer.store.generations import Generation, read_manifest
from materializer.store.scripts import parse_stored
from materializer.store.views import Asked, Scans
from materializer.tasks import polling, task_group
from materializer.view_kinds.joined.diff import ViewReader
from materializer.views.queues import Errands
from materializer.views.resolver import Resolver
from materializer.views.running import RunningView, lane_room
from materializer.views.stream_inputs import FAN_OUTS_AT_ONCE, stream_reader

_WATCH_SECONDS = 2


async def _await_generation(context: Context, health: Health) -> tuple[Generation, str]:
    pauses = polling(longest=1)
    while True:
        await anext(pauses)
        if manifest := await health.retry(lambda: read_manifest(context, health.name)):
            generation = Generation(context, health.name, manifest.token)
            with contextlib.suppress(Fenced):
                await health.retry(generation.confirm)
                return generation, manifest.script


async def follow(context: Context, health: Health, started: Callable[[], None]) -> None:
    """Runs by the owner's plan, whatever this process's own file says, until that plan's generation ends."""
    generation, script = await _await_generation(context, health)
    definitions = await parse_stored(script)
    inspection, handler = await inspect_for_mode(context, definitions), definitions.handlers[health.name]
    if inspection.errors:
        await generation.confirm()  # The tables may have been swapped meanwhile.
        raise DefinitionError(inspection.errors)
    fences: dict[int, Fence] = dict.fromkeys([RECORDS, LEFTOVERS, *range(context.settings.lanes)], generation)
    room, views, fan_outs = lane_room(context, handler), [], Errands()
    for plan in inspection.plans.values():
        views.append(
            view := RunningView(context, health, await ViewReader.open(context, plan), fences, Scans(), None, room)
        )
        view.scanner.forward = functools.partial(_ask_for_sweep, health, view, generation)

    async with task_group() as group:
        for view in views:
            group.start_soon(view.run)
        for _ in range(FAN_OUTS_AT_ONCE):
            group.start_soon(fan_outs.work)
        for item in [item for item in handler.inputs if not item.batch]:
            table = inspection.tables[context.db.path(item.table)]
            resolver, topic = Resolver(context, health, table, item.table, views, fan_outs), inspection.topics[item]
            reader = stream_reader(context, health, item, handler.consumer, topic, resolver, generation, is_owner=False)
            await group.start(reader.run)
        started()
        while True:
            await anyio.sleep(_WATCH_SECONDS)
            await health.retry(generation.confirm)


async def _ask_for_sweep(health: Health, view: RunningView, generation: Generation, reason: str, lazy: bool) -> None:
    """The request is stored for the owner. Its number keeps it from being cleared along with an earlier one."""
    query, values = view.store.setting(**{"sweep_later" if lazy else "sweep_now": Asked(reason, secrets.token_hex(6))})
    await health.retry(lambda: generation.write([query], values), view.name)
