"""Starting jobs in this process, once they are known to be valid."""

import contextlib
import time
from collections.abc import AsyncIterator, Sequence
from typing import Any

from materializer.definitions.choice import choose
from materializer.definitions.lookup import DICTIONARY_JOB, handler_named, has_batch_inputs, is_dictionary_job
from materializer.definitions.scan_reasons import note_doubts
from materializer.definitions.stored_checks import check_kept_rows, check_other_readers
from materializer.errors import ConfigError, DatabaseError, DefinitionError, Problem
from materializer.jobs.job import Job
from materializer.jobs.local_jobs import LocalJobs, new_job
from materializer.jobs.resources import Resources
from materializer.language.syntax import Definitions
from materializer.logs import log
from materializer.tasks import background


def job_names(definitions: Definitions, names: Sequence[str]) -> list[str]:
    """The jobs to run for these names. No names stand for every handler."""
    chosen = []
    for name in names or definitions.handlers:
        if name.lower() == "ydbmv$coordinator":
            log.warning("%s is not a handler, and is ignored", name)
        else:
            chosen.append(DICTIONARY_JOB if is_dictionary_job(name) else name)
    if not chosen:
        raise ConfigError("There is no handler to run: add a CREATE ASYNC HANDLER statement, or set job.handlers")
    handlers = [handler_named(definitions, name) for name in chosen if name != DICTIONARY_JOB]
    if any(map(has_batch_inputs, handlers)):
        chosen.append(DICTIONARY_JOB)  # Without it the views would go stale in silence.
    return list(dict.fromkeys(chosen))


async def _errors(resources: Resources, definitions: Definitions, name: str) -> Sequence[Problem]:
    """What keeps a handler from starting. If nothing does, its warnings are logged."""
    store = resources.store
    choice = await choose(store, resources.inspector(), definitions, name, file_time=time.time())
    with contextlib.suppress(DatabaseError):
        await note_doubts(store, choice.plan.definitions, choice.findings)
    if not choice.errors:
        warnings = [*choice.findings, *await check_other_readers(store, definitions, [choice.plan.handler])]
        for view, each in choice.views.items():
            warnings += await check_kept_rows(choice.plan.definitions.views[view], each.row)
        resources.warnings.write(f"handler {name}", warnings)
    return choice.errors


async def _check_can_start(resources: Resources, definitions: Definitions, jobs: Sequence[Job[Any]]) -> None:
    handlers = [job.name for job in jobs if job.name in definitions.handlers]
    failing = [name for name in handlers if await _errors(resources, definitions, name)]
    # In the midst of a swap the tables fit no definition. If it has ended meanwhile, a second look passes.
    if not failing or any([await job.kind.is_changing_tables() for job in jobs]):
        return
    if errors := [each for name in failing for each in await _errors(resources, definitions, name)]:
        raise DefinitionError(dict.fromkeys(errors))


@contextlib.asynccontextmanager
async def running_jobs(resources: Resources, local: LocalJobs, names: Sequence[str]) -> AsyncIterator[None]:
    definitions = await resources.source.read(needed=names or None)
    jobs = [new_job(resources, name, definitions) for name in job_names(definitions, names)]
    await _check_can_start(resources, definitions, jobs)
    handlers = [definitions.handlers[job.name] for job in jobs if job.name in definitions.handlers]
    await resources.store.ensure_tables(definitions.views[view].destination for each in handlers for view in each.views)
    with contextlib.ExitStack() as stack:
        for job in jobs:
            stack.enter_context(local.listing(job))
        async with background(*(job.run for job in jobs)) as group:
            for job in jobs:
                group.start_soon(local.log_dictionaries_for, job)
            yield
