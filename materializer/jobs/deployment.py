"""`Deployment`: which handlers and views a command or a wait goes by, as one process can tell."""

import contextlib
import functools
from collections.abc import Awaitable, Callable, Collection, Iterator

from materializer.database import retry
from materializer.definitions import deployed
from materializer.definitions.lookup import DICTIONARY_JOB
from materializer.definitions.source import DefinitionSource
from materializer.errors import ConfigError, DefinitionError
from materializer.health import State
from materializer.jobs.handler import RunningHandler
from materializer.jobs.kinds import Mode
from materializer.jobs.local_jobs import LocalJobs
from materializer.jobs.supervisor import NotOwner
from materializer.language.syntax import Definitions, Handler
from materializer.store.handlers import HandlerTable
from materializer.store.scripts import parse_stored
from materializer.store.store import Store
from materializer.tasks import Polling

ClusterJobs = Callable[[], Awaitable[list[str]]]
"""Gives the handlers that a cluster is to run."""


class Deployment:
    """The reader of what is deployed: by this process's jobs, by its file, and by what other owners have stored."""

    def __init__(self, store: Store, source: DefinitionSource, local: LocalJobs) -> None:
        self._store = store
        self._handlers = HandlerTable(store)
        self._source = source
        self._local = local
        self._cluster_jobs: ClusterJobs | None = None

    @contextlib.contextmanager
    def as_runner(self, cluster_jobs: ClusterJobs) -> Iterator[None]:
        """While the block runs, this process answers for all of a cluster's jobs, and not only for its own."""
        self._cluster_jobs = cluster_jobs
        try:
            yield
        finally:
            self._cluster_jobs = None

    async def cluster_jobs(self) -> list[str]:
        return await self._cluster_jobs() if self._cluster_jobs else []

    async def own_handlers(self, known: Collection[str]) -> list[str] | None:
        """The handlers that this process answers for, or None if it does not run any by itself.

        A runner answers for all of its cluster's, since its share may change. So it may answer for none.
        """
        if self._cluster_jobs is None:
            return [job.name for job in self._local if job.mode is Mode.SERVICE and job.name != DICTIONARY_JOB] or None
        if not (wanted := await retry(self._cluster_jobs)):
            return []
        return [name for name in wanted if name in known] or None

    async def definitions(self) -> Definitions:
        """The definitions in force: the configured ones, with each running handler as its owner runs it."""
        jobs = await self.cluster_jobs()
        if (configured := await self._configured()) is None:
            return await self._stored()
        running, _ = await deployed.read_scripts(self._store, {*configured.handlers, *jobs})
        return deployed.in_force(configured, running, jobs)

    async def definitions_to_wait_by(self) -> Definitions:
        """The same through any outage, with what jobs may come to run. Nothing is read if all of them run here."""
        jobs = await retry(self.cluster_jobs)
        plans = {name: handler.plan for name, handler in self._local.running_handlers.items()}
        own = self._local.latest_definitions
        if own and plans and plans.keys() >= {*own.handlers, *jobs}:
            views = {name: plan.definitions.views[name] for plan in plans.values() for name in plan.handler.views}
            return Definitions(views, {name: plan.handler for name, plan in plans.items()})
        return await retry(lambda: self._read_to_wait_by(jobs))

    async def _read_to_wait_by(self, jobs: Collection[str]) -> Definitions:
        if (configured := await self._configured()) is None:
            return await self._stored()
        not_in_file = set(jobs).difference(configured.handlers)
        running, ownerless = await deployed.read_scripts(self._store, {*configured.handlers, *jobs}, not_in_file)
        return deployed.to_wait_by(configured, running, ownerless, jobs)

    async def _configured(self) -> Definitions | None:
        """This process's definitions. Its jobs keep those that they were started with, whatever becomes of the file.

        In a cluster each job reads the file as it starts, so those of other runners may be newer than any here.
        """
        if self._cluster_jobs:
            with contextlib.suppress(ConfigError, DefinitionError):
                return await self._source.read()
        if own := self._local.latest_definitions:
            return own
        return await self._source.read() if self._source.is_configured else None

    async def _stored(self) -> Definitions:
        stored = await deployed.stored_definitions(self._store)
        if not stored.handlers:
            advice = "pass --definitions, or -c with a configuration"
            raise ConfigError(f"No handler has run in {self._store.db.name} yet: {advice}")
        return stored

    async def as_running(self, name: str, views: Collection[str]) -> tuple[Definitions, tuple[str, ...]]:
        """Waits until the handler runs somewhere. It returns what it runs, and those of the views that are due."""

        async def definitions_of(handler: RunningHandler) -> Definitions:
            return handler.plan.definitions

        pauses = Polling()
        while True:
            await anext(pauses)
            if job := await self._local.owning(name):
                with contextlib.suppress(NotOwner):
                    own = await job.supervisor.with_work(definitions_of)
                    return own, await self._due(own.handlers[name], views)
            row = await retry(lambda: self._handlers.row(name))
            has_started = row.report is not None and row.report.state is State.RUNNING
            if row.definitions and has_started and await retry(functools.partial(self._handlers.is_running, name, row)):
                stored = await parse_stored(row.definitions)
                due = await self._due(stored.handlers[name], views)
                if stored.views.keys() >= set(due):
                    return stored, due

    async def _due(self, running: Handler, views: Collection[str]) -> tuple[str, ...]:
        """Those of the views that the handler runs, or that the file says it should. The rest were an earlier run's."""
        due = set(running.views)
        if (
            not due.issuperset(views)
            and self._source.is_configured
            and running.name not in await retry(self.cluster_jobs)
        ):
            configured = self._local.latest_definitions or await retry(self._source.read)
            due.update(configured.handlers.get(running.name, running).views)
        return tuple(view for view in views if view in due)

    async def until_starts_end(self) -> None:
        """Waits until the handlers that are starting, and a cluster's new jobs, have stored what they run."""
        async for _ in Polling():
            if not await retry(self._is_any_starting):
                return

    async def _is_any_starting(self) -> bool:
        rows = await self._handlers.read()
        for name, row in rows.items():
            if row.report and row.report.state is State.STARTING and await self._handlers.is_running(name, row):
                return True
        return any(name not in rows or not rows[name].definitions for name in await self.cluster_jobs())
