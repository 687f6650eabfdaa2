"""Starting, stopping and removing a cluster's jobs, from any process."""

import json
from collections.abc import Iterable, Mapping

import anyio

from materializer.cluster import settings as job_json
from materializer.cluster.state import CommandKind, CommandStatus
from materializer.cluster.status import Cluster, JobStatus, read_cluster, read_snapshot
from materializer.cluster.tables import ClusterTables, ensure_cluster_tables
from materializer.config import JobSettings
from materializer.database import BRIEFLY, retry
from materializer.definitions.choice import choose_for_command
from materializer.definitions.lookup import DICTIONARY_JOB, handler_named, is_dictionary_job, is_reserved
from materializer.errors import ConfigError, DefinitionError, MaterializerError, WaitTimeoutError
from materializer.operations.connection import Connection
from materializer.planning.findings import suggestion_or_choices
from materializer.store import channels
from materializer.store.rebuild_status import read_rebuild
from materializer.tasks import Polling, background

_NOTIFY_SECONDS = 2


class JobCommands:
    """The commands of one connection on the table of jobs."""

    def __init__(self, connection: Connection) -> None:
        self._resources = connection.resources
        self._snapshots = connection.snapshots
        self._store = connection.resources.store
        self._cluster = connection.resources.config.cluster
        self._tables = ClusterTables(self._store, self._cluster)

    async def wanted_handlers(self) -> list[str]:
        return [name for name in await retry(self._tables.jobs_to_run, BRIEFLY) if not is_dictionary_job(name)]

    async def start(
        self, name: str, settings: Mapping[str, object] | None, copies: int | None, *, wait: bool, timeout: float | None
    ) -> JobStatus:
        source = self._resources.source
        usual = self._resources.settings
        if not is_dictionary_job(name) and (source.is_configured or is_reserved(name)):
            handler_named(await source.read(needed=[name]), name)
        await ensure_cluster_tables(self._store, self._cluster)
        stored = await retry(self._tables.jobs, BRIEFLY)
        name = _spelling(name, stored)
        text = _edited_settings(name, stored.get(name), settings, copies)
        merged = job_json.job_settings(usual, name, text)
        if merged.shared and not is_dictionary_job(name):
            is_change = not usual.shared and job_json.copies_asked(name, stored.get(name)) == 1
            await self._check_shareable(name, merged, is_change)
        since = (await read_snapshot(self._store, self._cluster)).last_number
        await retry(lambda: self._tables.set_job(name, text, True), BRIEFLY)
        return await self._outcome(name, wait, timeout, since)

    async def stop(self, name: str, *, wait: bool, timeout: float | None) -> JobStatus:
        job = await self._existing_job(name)
        await retry(lambda: self._tables.set_job(job.name, job.settings, False), BRIEFLY)
        return await self._outcome(job.name, wait, timeout)

    async def remove(self, name: str, *, wait: bool, timeout: float | None) -> JobStatus:
        job = await self._existing_job(name)
        if is_dictionary_job(name) and (users := (await read_snapshot(self._store, self._cluster)).dictionary_users):
            raise ConfigError(f"{name} would run without its row: the BATCH inputs of {', '.join(users)} need it")
        await retry(lambda: self._tables.remove_job(job.name), BRIEFLY)
        return await self._outcome(job.name, wait, timeout)

    async def _check_shareable(self, name: str, settings: JobSettings, is_change: bool) -> None:
        """Raises if the handler cannot run in shared mode. `is_change` says that it has run alone so far.

        The runners would find it out only after they had stopped the copy that works.
        """
        try:
            definitions = await self._snapshots.definitions()
        except ConfigError:
            return  # Only the runners have them.
        if name in definitions.handlers:
            inspector = self._resources.with_settings(settings).inspector()
            findings = (await choose_for_command(self._store, inspector, definitions, name)).findings
            if problems := [each.problem for each in findings if each.problem.code == "shared-mode-impossible"]:
                raise DefinitionError(problems)
            if is_change:
                await self._check_no_rebuild(definitions.handlers[name].views)

    async def _check_no_rebuild(self, views: Iterable[str]) -> None:
        for view in views:
            if (rebuild := await read_rebuild(self._store.main, view)) and rebuild.is_active:
                raise ConfigError(
                    f"The rebuild of {view} was not planned for shared mode, and might fail: wait for it, or cancel it"
                )

    async def _existing_job(self, name: str) -> JobStatus:
        jobs = (await read_cluster(self._store, self._cluster)).jobs
        if job := jobs.get(_spelling(name, jobs)):
            return job
        raise ConfigError(f"There is no job {name}.{suggestion_or_choices(name, jobs, 'jobs')}")

    async def _has_failed(self, name: str, since: int) -> bool:
        """Whether a start after command `since` has failed. The cause of an earlier failure may have been mended."""
        later = (each for each in (await read_snapshot(self._store, self._cluster)).commands if each.number > since)
        return any(
            (each.kind, each.job, each.status) == (CommandKind.START, name, CommandStatus.ERROR) for each in later
        )

    async def _notify_for_ever(self) -> None:
        """Repeats the notification, since any one may be lost."""
        while True:
            await anyio.sleep(_NOTIFY_SECONDS)
            await self._store.notifier.notify_and_wait(channels.CLUSTER)

    async def _outcome(self, name: str, wait: bool, timeout: float | None, since: int = 0) -> JobStatus:
        """The job's status after a change, once the runners have followed it if `wait` is set."""
        await self._store.notifier.notify_and_wait(channels.CLUSTER)
        absent = JobStatus(name, False, "stopped", (), 1, None, 0, None)
        # Outside the time limit, so that a time-out tells the true state.
        cluster = await read_cluster(self._store, self._cluster)
        job = cluster.jobs.get(name, absent)
        pauses = Polling()
        async with background(self._notify_for_ever):
            with anyio.move_on_after(timeout if wait else None):
                while True:
                    if not wait or _is_wait_over(cluster, job):
                        return job
                    if job.state == "failing" and await self._has_failed(name, since):
                        raise MaterializerError(f"The job {name} does not start, and will be tried again: {job.detail}")
                    await anext(pauses)
                    cluster = await read_cluster(self._store, self._cluster)
                    job = cluster.jobs.get(name, absent)
        causes = "".join(f"; {text}" for text in (job.detail, *cluster.warnings) if text)
        raise WaitTimeoutError(f"The job {name} is still {job.state} after {timeout:g} s{causes}")


def _is_wait_over(cluster: Cluster, job: JobStatus) -> bool:
    """Whether the job is stopped or runs on all the runners that it can, or no runner is alive to change it."""
    alive = len([runner for runner in cluster.runners.values() if runner.alive])
    if not alive or job.state == "stopped":
        return True
    return job.state == "running" and len(job.runners) == min(job.copies, alive)


def _spelling(name: str, known: Iterable[str]) -> str:
    """The name as the table has it: the dictionary job's may be in any case."""
    return next(filter(is_dictionary_job, known), DICTIONARY_JOB) if is_dictionary_job(name) else name


def _edited_settings(
    name: str, text: str | None, settings: Mapping[str, object] | None, copies: int | None
) -> str | None:
    """The JSON to store: `settings` in place of the stored `text`, and `copies` laid over either."""
    if settings is None and copies is None:
        return text
    if not isinstance(settings, Mapping | None):
        raise ConfigError("settings= takes a mapping, such as {'applyThreads': 8}")
    fields = job_json.as_object(text) if settings is None else dict(settings)
    if copies is not None:
        fields[job_json.COPIES] = copies
    try:
        text = json.dumps(fields, sort_keys=True, allow_nan=False) if fields else None
    except (TypeError, ValueError) as error:
        raise ConfigError(f"The settings of {name} are not JSON: {error}") from None
    if settings is not None and (unknown := job_json.unknown_fields(name, text)):
        raise ConfigError(unknown[0])
    return text
