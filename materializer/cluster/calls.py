"""The methods of `Materializer` for JOB mode."""

import contextlib
import json
from collections.abc import AsyncIterator, Collection, Iterable, Mapping
from typing import NoReturn, Self

import anyio

from materializer.cluster import settings as job_json
from materializer.cluster.runner import Runner, switchboard
from materializer.cluster.state import Kind, Stage, is_dictionary
from materializer.cluster.status import Cluster, JobStatus, read_cluster, read_snapshot
from materializer.cluster.tables import Tables, prepare
from materializer.config import JobSettings
from materializer.database import BRIEFLY, retry
from materializer.definitions.choice import choose, handler_named
from materializer.dictionaries.logger import DICTIONARY_JOB
from materializer.errors import ConfigError, DefinitionError, MaterializerError, WaitTimeoutError
from materializer.jobs.local_jobs import Crew
from materializer.operations.connection import Calls
from materializer.planning.findings import suggestion
from materializer.store.context import Context
from materializer.store.rebuild_status import read_rebuild
from materializer.tasks import background, hosted, polling

_RING_SECONDS = 2


class ClusterCalls(Calls):
    _runner: Runner | None = None

    @property
    def runner_id(self) -> str | None:
        """This object's name in the cluster, or None while it is not a member: a readiness check."""
        return self._runner.id if self._runner and self._runner.is_member else None

    async def run_cluster(self) -> NoReturn:
        """Runs its share of the cluster's jobs until it is cancelled, and then hands them over."""
        async with self.running_cluster():
            while True:
                await anyio.sleep_forever()

    @contextlib.asynccontextmanager
    async def running_cluster(self) -> AsyncIterator[Self]:
        """The same in the background. No fault after it has entered cancels the block."""
        async with self._connected() as crew:
            if self._runner:
                raise ConfigError("This object is in the cluster already: make another Materializer for another runner")
            self._runner, crew.cluster_jobs = Runner(crew), lambda: _wanted_handlers(crew.context)
            try:
                async with hosted(self._runner.running()):
                    yield self
            finally:
                self._runner = crew.cluster_jobs = None

    async def jobs(self) -> Cluster:
        """The jobs, the runners, and which runs where."""
        async with self._connected() as crew:
            return await read_cluster(crew.context)

    async def start_job(
        self,
        name: str,
        *,
        settings: Mapping[str, object] | None = None,
        copies: int | None = None,
        wait: bool = True,
        timeout: float | None = 60,
    ) -> JobStatus:
        """Has the cluster run a handler, or `ydbmv$dictionary`. It is safe to repeat.

        Args:
            name: The job.
            settings: Its `job_settings`, in place of those that it has. They apply at its next start.
            copies: On how many runners it is to run.
            wait: Return only once it runs, unless no runner is alive. A failure to start is raised.
            timeout: For that wait.
        """
        async with self._connected() as crew:
            context = crew.context
            if not is_dictionary(name) and (self.config.has_definitions or name.lower().startswith("ydbmv$")):
                handler_named(await context.definitions(needed=[name]), name)
            await prepare(context)
            stored = await retry(Tables(context).jobs, BRIEFLY)
            name = _spelling(name, stored)
            text = _edited(name, stored.get(name), settings, copies)
            if (merged := job_json.job_settings(context.settings, name, text)).shared and not is_dictionary(name):
                is_change = not context.settings.shared and job_json.copies_asked(name, stored.get(name)) == 1
                await _check_shareable(crew, name, merged, is_change)
            since = (await read_snapshot(context)).last_number
            await retry(lambda: Tables(context).set_job(name, text, True), BRIEFLY)
            return await _outcome(context, name, wait, timeout, since)

    async def stop_job(self, name: str, *, wait: bool = True, timeout: float | None = 60) -> JobStatus:
        """Sets `should_run` to false, and waits until the job has stopped. Its settings stay."""
        async with self._connected() as crew:
            job = await _known(crew.context, name)
            await retry(lambda: Tables(crew.context).set_job(job.name, job.settings, False), BRIEFLY)
            return await _outcome(crew.context, job.name, wait, timeout)

    async def remove_job(self, name: str, *, wait: bool = True, timeout: float | None = 60) -> JobStatus:
        """Deletes a job's row and its requests for scans, which stops it. Its views and consumers stay."""
        async with self._connected() as crew:
            job = await _known(crew.context, name)
            if is_dictionary(name) and (users := (await read_snapshot(crew.context)).dictionary_users):
                raise ConfigError(f"{name} would run without its row: the BATCH inputs of {_listed(users)} need it")
            await retry(lambda: Tables(crew.context).remove_job(job.name), BRIEFLY)
            return await _outcome(crew.context, job.name, wait, timeout)

    async def _own_handlers(self, crew: Crew, known: Collection[str]) -> list[str] | None:
        """Those that this object runs, if any. A runner answers for all the cluster's, since its share may change."""
        if crew.cluster_jobs is None:
            return [job.name for job in crew.jobs if not job.visiting and not is_dictionary(job.name)] or None
        wanted = await retry(crew.cluster_jobs)
        return wanted and ([name for name in wanted if name in known] or None)


async def _wanted_handlers(context: Context) -> list[str]:
    return [name for name in await retry(Tables(context).wanted, BRIEFLY) if not is_dictionary(name)]


def _spelling(name: str, known: Iterable[str]) -> str:
    """The dictionary job's name may be in any case."""
    return next(filter(is_dictionary, known), DICTIONARY_JOB) if is_dictionary(name) else name


def _edited(name: str, text: str | None, settings: Mapping[str, object] | None, copies: int | None) -> str | None:
    if settings is None and copies is None:
        return text
    if not isinstance(settings, Mapping | None):
        raise ConfigError("settings= takes a mapping, such as {'applyThreads': 8}")
    fields = job_json.as_object(text) if settings is None else dict(settings)
    fields |= {} if copies is None else {job_json.COPIES: copies}
    try:
        text = json.dumps(fields, sort_keys=True, allow_nan=False) if fields else None
    except (TypeError, ValueError) as error:
        raise ConfigError(f"The settings of {name} are not JSON: {error}") from None
    if settings is not None and (unknown := job_json.unknown_fields(name, text)):
        raise ConfigError(unknown[0])
    return text


async def _check_shareable(crew: Crew, name: str, settings: JobSettings, is_change: bool) -> None:
    """The runners would find it out only after they had stopped the copy that works."""
    try:
        definitions = await crew.definitions()
    except ConfigError:
        return  # Only the runners have them.
    if name in definitions.handlers:
        errors = (await choose(crew.context.with_settings(settings), definitions, name)).errors
        if refusals := [each for each in errors if each.code == "shared-mode-impossible"]:
            raise DefinitionError(refusals)
        for view in definitions.handlers[name].views if is_change else ():
            if (rebuild := await read_rebuild(crew.context, crew.context.db, view)) and rebuild.is_active:
                raise ConfigError(
                    f"The rebuild of {view} was not planned for shared mode, and might fail: wait for it, or cancel it"
                )


async def _known(context: Context, name: str) -> JobStatus:
    jobs = (await read_cluster(context)).jobs
    if job := jobs.get(_spelling(name, jobs)):
        return job
    raise ConfigError(f"There is no job {name}.{suggestion(name, jobs) or f' The jobs are: {_listed(jobs)}.'}")


def _listed(names: Iterable[str]) -> str:
    return ", ".join(names) or "none"


async def _has_failed(context: Context, name: str, since: int) -> bool:
    """An earlier failure does not count: its cause may have been mended."""
    later = (each for each in (await read_snapshot(context)).commands if each.number > since)
    return any((each.kind, each.job, each.stage) == (Kind.START, name, Stage.ERROR) for each in later)


async def _ring_for_ever(context: Context) -> None:
    """A ring may be lost."""
    while True:
        await anyio.sleep(_RING_SECONDS)
        await switchboard(context).ring_once()


async def _outcome(context: Context, name: str, wait: bool, timeout: float | None, since: int = 0) -> JobStatus:
    await switchboard(context).ring_once()
    absent = JobStatus(name, False, "stopped", (), 1, None, 0, None)
    cluster = await read_cluster(context)  # Outside the time limit, so that a time-out tells the true state.
    job, pauses = cluster.jobs.get(name, absent), polling()
    async with background(lambda: _ring_for_ever(context)):
        with anyio.move_on_after(timeout if wait else None):
            while True:
                alive = sum(runner.alive for runner in cluster.runners.values())
                if not wait or not alive or job.state == "stopped":
                    return job
                if job.state == "running" and len(job.runners) == min(job.copies, alive):
                    return job
                if job.state == "failing" and await _has_failed(context, name, since):
                    raise MaterializerError(f"The job {name} does not start, and will be tried again: {job.detail}")
                await anext(pauses)
                cluster = await read_cluster(context)
                job = cluster.jobs.get(name, absent)
    causes = "".join(f"; {text}" for text in (job.detail, *cluster.warnings) if text)
    raise WaitTimeoutError(f"The job {name} is still {job.state} after {timeout:g} s{causes}")
