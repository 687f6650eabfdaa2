"""Starting jobs in this process, once they are known to be valid."""

import contextlib
import logging
import time
from collections.abc import AsyncIterator, Sequence

from materializer.definitions.choice import check_kept_rows, choose, handler_named, log_warnings, note_doubts
from materializer.definitions.readers import rival_readers
from materializer.dictionaries.logger import DICTIONARY_JOB
from materializer.errors import ConfigError, DatabaseError, DefinitionError, Problem
from materializer.jobs.job import Job
from materializer.jobs.local_jobs import Crew
from materializer.language.syntax import Definitions
from materializer.store.context import Context
from materializer.store.schema import ensure_control_tables
from materializer.tasks import background

log = logging.getLogger("materializer")


def job_names(definitions: Definitions, names: Sequence[str]) -> list[str]:
    """No names stand for every handler."""
    chosen = []
    for name in names or definitions.handlers:
        if name.lower() == "ydbmv$coordinator":
            log.warning("%s is not a handler, and is ignored", name)
        else:
            chosen.append(DICTIONARY_JOB if name.lower() == DICTIONARY_JOB else name)
    if not chosen:
        raise ConfigError("There is no handler to run: add a CREATE ASYNC HANDLER statement, or set job.handlers")
    return list(dict.fromkeys(chosen))


async def _errors(context: Context, definitions: Definitions, name: str) -> Sequence[Problem]:
    choice = await choose(context, definitions, name, file_time=time.time())
    with contextlib.suppress(DatabaseError):
        await note_doubts(context, choice.inspection)
    if not choice.errors:
        rivals = await rival_readers(context, definitions, [choice.handler])
        log_warnings(context, f"handler {name}", (*choice.inspection.findings, *rivals))
        for view, row in choice.rows.items():
            chosen = choice.inspection.definitions.views[view]
            log_warnings(context, f"handler {name}", await check_kept_rows(chosen, row))
    return choice.errors


@contextlib.asynccontextmanager
async def running_jobs(crew: Crew, names: Sequence[str]) -> AsyncIterator[None]:
    context, definitions = crew.context, await crew.context.definitions(needed=names or None)
    chosen = job_names(definitions, names)
    handlers = [handler_named(definitions, name) for name in chosen if name != DICTIONARY_JOB]
    if DICTIONARY_JOB not in chosen and any(item.batch for handler in handlers for item in handler.inputs):
        chosen.append(DICTIONARY_JOB)  # Without it the views would go stale in silence.
    jobs = [Job(context, name, definitions) for name in chosen]
    failing = [handler.name for handler in handlers if await _errors(context, definitions, handler.name)]
    # In the midst of a swap the tables fit no definition. If it has ended meanwhile, a second look passes.
    swapping = failing and any([await job.is_changing_tables() for job in jobs])
    if not swapping and (errors := [each for name in failing for each in await _errors(context, definitions, name)]):
        raise DefinitionError(dict.fromkeys(errors))
    await ensure_control_tables(context, [definitions.views[v].destination for each in handlers for v in each.views])
    with contextlib.ExitStack() as stack:
        for job in jobs:
            stack.enter_context(crew.employing(job))
        async with background(*(job.run for job in jobs)) as group:
            for job in jobs:
                group.start_soon(crew.log_dictionaries_for, job)
            yield
