"""A rollback while its handler is blocked, which may be the very thing that the rollback is to mend.

No feed is read, so the old table is filled by its scan alone. The changes made meanwhile wait in the feeds.
"""

import anyio
import attrs

from materializer.database import TransientError
from materializer.definitions.choice import choose, note_doubts
from materializer.errors import DatabaseError, DefinitionError
from materializer.health import State
from materializer.jobs.job import Job
from materializer.language.syntax import Definitions
from materializer.rebuild.phases import Builder
from materializer.rebuild.progress import Progress
from materializer.rebuild.run import Journal
from materializer.rebuild.state import SHADOWED
from materializer.store.fences import Restart
from materializer.tasks import task_group
from materializer.views.running import RunningView

_LOOK_SECONDS = 1


async def roll_back_if_blocked(job: Job, journals: dict[str, Journal]) -> None:
    """Returns if the handler can start or there is no rollback. Otherwise it works until it raises Restart."""

    async def is_blocked() -> bool:
        choice = await choose(job.context, job.definitions, job.name, journals.keys(), job.file_time)
        if choice.errors:
            await note_doubts(job.context, choice.inspection)
            job.health.enter(State.BLOCKED, DefinitionError(choice.errors))
        return bool(choice.errors)

    rollbacks = [journal for journal in journals.values() if journal.rebuild.order.is_rollback]
    if not rollbacks or not await is_blocked():
        return
    async with task_group() as group:
        for journal in rollbacks:
            journal.beside = [each.path for each in rollbacks]
            group.start_soon(_roll_back, job, journal)
        while await job.health.retry(is_blocked):
            await anyio.sleep(_LOOK_SECONDS)
        raise Restart("it is no longer blocked")


async def _open(job: Job, journal: Journal) -> RunningView:
    context, shadow = job.context, await journal.shadow()
    name = shadow.view.name
    handler = attrs.evolve(job.definitions.handlers[job.name], views=(name,), inputs=shadow.inputs)
    choice = await choose(context, Definitions({name: shadow.view}, {job.name: handler}), job.name, [name])
    if choice.errors:
        raise DefinitionError(choice.errors)
    plan = choice.inspection.plans[name]
    view = await RunningView.take_over(context, job.health, choice, plan, None, None, was_left_out=False)
    view.scanner.governor = shadow.governor
    # An earlier owner may still commit past a change, since no reader of ours has taken its partitions.
    await view.store.set(doubt="it was rolled back while its handler was blocked")
    return view


async def _roll_back(job: Job, journal: Journal) -> None:
    name, meter = journal.view.name, None
    try:
        shadow = await _open(job, journal) if journal.rebuild.phase in SHADOWED else None
        builder = Builder(journal, job.definitions, shadow, None)
        meter = Progress(job, journal, builder)
        async with task_group() as group:
            for loop in (builder.run, *([shadow.run, shadow.look_after] if shadow else [])):
                group.start_soon(loop)
            while not journal.control.cancel:
                await job.health.retry(journal.take_turn, name)
                await meter.publish(lag=0)
                await anyio.sleep(_LOOK_SECONDS)
            raise Restart(f"the rebuild of {name} is cancelled")
    except (DefinitionError, DatabaseError) as error:
        if isinstance(error, TransientError):
            raise
        if journal.rebuild.phase in SHADOWED:
            await journal.give_up(str(error))
        raise Restart(f"the rollback of {name} has failed") from error
    finally:
        if meter:
            meter.withdraw()
