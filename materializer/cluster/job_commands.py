"""Starting, stopping and removing a cluster's jobs, from any process."""

import json
from collections.abc import Iterable, Mapping

import anyio

from materializer.cluster import settings as job_json
from materializer.cluster.runner import switchboard
from materializer.cluster.state import Kind, Stage, is_dictionary
from materializer.cluster.status import JobStatus, read_cluster, read_snapshot
from materializer.cluster.tables import Tables, prepare
from materializer.config import JobSettings
from materializer.database import BRIEFLY, retry
from materializer.definitions.choice import choose
from materializer.definitions.lookup import DICTIONARY_JOB, handler_named, is_reserved
from materializer.errors import ConfigError, DefinitionError, MaterializerError, WaitTimeoutError
from materializer.operations.connection import Connection
from materializer.planning.findings import suggestion_or_choices
from materializer.store.rebuild_status import read_rebuild
from materializer.tasks import Polling, background

_RING_SECONDS = 2


class JobCommands:
    """The commands of one connection on the table of jobs."""

    def __init__(self, connection: Connection) -> None:
        self._resources = connection.resources
        self._deployment = connection.deployment
        self._store = connection.resources.store
        self._cluster = connection.resources.config.cluster
        self._tables = Tables(self._store, self._cluster)

    async def wanted_handlers(self) -> list[str]:
        return [name for name in await retry(self._tables.wanted, BRIEFLY) if not is_dictionary(name)]

    async def start(
        self, name: str, settings: Mapping[str, object] | None, copies: int | None, *, wait: bool, timeout: float | None
    ) -> JobStatus:
        source = self._resources.source
        usual = self._resources.settings
        if not is_dictionary(name) and (source.is_configured or is_reserved(name)):
            handler_named(await source.read(needed=[name]), name)
        await prepare(self._store, self._cluster)
        stored = await retry(self._tables.jobs, BRIEFLY)
        name = _spelling(name, stored)
        text = _edited(name, stored.get(name), settings, copies)
        if (merged := job_json.job_settings(usual, name, text)).shared and not is_dictionary(name):
            is_change = not usual.shared and job_json.copies_asked(name, stored.get(name)) == 1
            await self._check_shareable(name, merged, is_change)
        since = (await read_snapshot(self._store, self._cluster)).last_number
        await retry(lambda: self._tables.set_job(name, text, True), BRIEFLY)
        return await self._outcome(name, wait, timeout, since)

    async def stop(self, name: str, *, wait: bool, timeout: float | None) -> JobStatus:
        job = await self._known(name)
        await retry(lambda: self._tables.set_job(job.name, job.settings, False), BRIEFLY)
        return await self._outcome(job.name, wait, timeout)

    async def remove(self, name: str, *, wait: bool, timeout: float | None) -> JobStatus:
        job = await self._known(name)
        if is_dictionary(name) and (users := (await read_snapshot(self._store, self._cluster)).dictionary_users):
            raise ConfigError(f"{name} would run without its row: the BATCH inputs of {', '.join(users)} need it")
        await retry(lambda: self._tables.remove_job(job.name), BRIEFLY)
        return await self._outcome(job.name, wait, timeout)

    async def _check_shareable(self, name: str, settings: JobSettings, is_change: bool) -> None:
        """The runners would find it out only after they had stopped the copy that works."""
        try:
            definitions = await self._deployment.definitions()
        except ConfigError:
            return  # Only the runners have them.
        if name in definitions.handlers:
            inspector = self._resources.with_settings(settings).inspector()
            errors = (await choose(self._store, inspector, definitions, name)).errors
            if refusals := [each for each in errors if each.code == "shared-mode-impossible"]:
                raise DefinitionError(refusals)
            for view in definitions.handlers[name].views if is_change else ():
                if (rebuild := await read_rebuild(self._store.main, view)) and rebuild.is_active:
                    raise ConfigError(
                        f"The rebuild of {view} was not planned for shared mode, and might fail:"
                        " wait for it, or cancel it"
                    )

    async def _known(self, name: str) -> JobStatus:
        jobs = (await read_cluster(self._store, self._cluster)).jobs
        if job := jobs.get(_spelling(name, jobs)):
            return job
        raise ConfigError(f"There is no job {name}.{suggestion_or_choices(name, jobs, 'jobs')}")

    async def _has_failed(self, name: str, since: int) -> bool:
        """An earlier failure does not count: its cause may have been mended."""
        later = (each for each in (await read_snapshot(self._store, self._cluster)).commands if each.number > since)
        return any((each.kind, each.job, each.stage) == (Kind.START, name, Stage.ERROR) for each in later)

    async def _ring_for_ever(self) -> None:
        """A ring may be lost."""
        while True:
            await anyio.sleep(_RING_SECONDS)
            await switchboard(self._store).ring_once()

    async def _outcome(self, name: str, wait: bool, timeout: float | None, since: int = 0) -> JobStatus:
        await switchboard(self._store).ring_once()
        absent = JobStatus(name, False, "stopped", (), 1, None, 0, None)
        cluster = await read_cluster(
            self._store, self._cluster
        )  # Outside the time limit, so that a time-out tells the true state.
        job, pauses = cluster.jobs.get(name, absent), Polling()
        async with background(self._ring_for_ever):
            with anyio.move_on_after(timeout if wait else None):
                while True:
                    alive = sum(runner.alive for runner in cluster.runners.values())
                    if not wait or not alive or job.state == "stopped":
                        return job
                    if job.state == "running" and len(job.runners) == min(job.copies, alive):
                        return job
                    if job.state == "failing" and await self._has_failed(name, since):
                        raise MaterializerError(f"The job {name} does not start, and will be tried again: {job.detail}")
                    await anext(pauses)
                    cluster = await read_cluster(self._store, self._cluster)
                    job = cluster.jobs.get(name, absent)
        causes = "".join(f"; {text}" for text in (job.detail, *cluster.warnings) if text)
        raise WaitTimeoutError(f"The job {name} is still {job.state} after {timeout:g} s{causes}")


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
