"""Starting jobs in this process, once they are known to be valid."""

import contextlib
from collections.abc import AsyncIterator, Mapping, Sequence
from typing import Any

from materializer.definitions.lookup import DICTIONARY_JOB, handler_named, has_batch_inputs, is_dictionary_job
from materializer.definitions.scan_reasons import note_doubts
from materializer.definitions.stored_checks import check_kept_rows, check_other_readers
from materializer.deployment import machine
from materializer.deployment.stored import FileScripts
from materializer.deployment.table import no_event, note_file, preview
from materializer.errors import ConfigError, DatabaseError, MaterializerError, as_one_error
from materializer.jobs.handler_kind import HandlerKind
from materializer.jobs.job import Job
from materializer.jobs.local_jobs import LocalJobs, new_job
from materializer.jobs.resources import Resources
from materializer.language.syntax import Definitions
from materializer.logs import log
from materializer.operations.plan_changes import dependents_of
from materializer.planning.handler_checks import check_script_can_run
from materializer.store.store import Store
from materializer.tasks import background, gather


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


async def _awaiting_swaps(store: Store, definitions: Definitions) -> set[str]:
    """The views that a rebuild to the file's definition may mend: its own view, and those that read it."""
    file = FileScripts.of(definitions, store.db.path)
    state = (await preview(store, no_event, file)).state
    views: set[str] = set()
    for place, wanted in file.fingerprints.items():
        view = state.view(place)
        if view.proposed_by(machine.Proposer.REBUILD) == wanted != view.built:
            views |= {file.addresses[place].name, *dependents_of(place, definitions.views, store.db.path)}
    return views


async def _error(
    resources: Resources, definitions: Definitions, name: str, kind: HandlerKind
) -> MaterializerError | None:
    """What would keep the views that the file gives a handler from running. Its warnings are logged."""
    store = resources.store
    choice = await kind.preview_start()
    with contextlib.suppress(DatabaseError):
        await note_doubts(store, choice.tried, choice.findings)
    views = definitions.handlers[name].views
    if error := choice.error(views):
        error = choice.error(set(views) - await _awaiting_swaps(resources.store, definitions))
    if error is None:
        warnings = [*choice.findings, *await check_other_readers(store, definitions, [choice.plan.handler])]
        for view, each in choice.views.items():
            warnings += await check_kept_rows(choice.plan.definitions.views[view], each.row)
        resources.warnings.write(f"handler {name}", warnings)
    return error


async def _check_views_can_run(resources: Resources, definitions: Definitions, jobs: Sequence[Job[Any]]) -> None:
    async def errors_of(kinds: Mapping[str, HandlerKind]) -> dict[str, MaterializerError]:
        errors = await gather(_error(resources, definitions, *each) for each in kinds.items())  # Their reads merge.
        return {name: error for name, error in zip(kinds, errors, strict=True) if error}

    kinds = {job.name: job.kind for job in jobs if isinstance(job.kind, HandlerKind)}
    failing = await errors_of(kinds)
    # In the midst of a swap the tables fit no definition. If it has ended meanwhile, a second look passes.
    if not failing or any([await job.kind.is_changing_tables() for job in jobs]):
        return
    if error := as_one_error(list((await errors_of({name: kinds[name] for name in failing})).values())):
        raise error


@contextlib.asynccontextmanager
async def running_jobs(
    resources: Resources, local: LocalJobs, names: Sequence[str], *, allow_blocked: bool
) -> AsyncIterator[None]:
    store = resources.store
    definitions = await resources.source.read(needed=names or None)
    jobs = [new_job(resources, name, definitions) for name in job_names(definitions, names)]
    handlers = [job.name for job in jobs if job.name in definitions.handlers]
    check_script_can_run(definitions, handlers, store.db.path, resources.settings.dict_consumer)
    if not allow_blocked:
        await _check_views_can_run(resources, definitions, jobs)
    await store.ensure_tables()
    await note_file(store, definitions, handlers)
    with contextlib.ExitStack() as stack:
        for job in jobs:
            stack.enter_context(local.listing(job))
        async with background(*(job.run for job in jobs)) as group:
            for job in jobs:
                group.start_soon(local.log_dictionaries_for, job)
            yield
