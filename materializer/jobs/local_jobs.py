"""The jobs of this process, and the way to any job's owner."""

import contextlib
import enum
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Iterator
from typing import TypeVar

import anyio
import anyio.lowlevel
import attrs

from materializer.database import retry
from materializer.dictionaries.logger import DICTIONARY_JOB
from materializer.errors import ConfigError, DefinitionError, MaterializerError
from materializer.health import State
from materializer.jobs.handler import RunningHandler
from materializer.jobs.job import Job, NotOwner
from materializer.language.syntax import Definitions, Handler
from materializer.planning.findings import suggestion
from materializer.store.context import Context
from materializer.store.handlers import Registry, definitions_in_force, is_running, lock_owner
from materializer.store.requests import Mailbox, Request
from materializer.store.scripts import parse_stored
from materializer.tasks import background, polling

T = TypeVar("T")

_FIRST_LOCK_SECONDS = 0.3
_SILENT_OWNER_SECONDS = 10


class Owner(enum.Enum):
    NOBODY = enum.auto()
    STRANGER = enum.auto()
    """It holds the lock and has not reported: the Java tool, or an owner that is just starting."""
    STUCK = enum.auto()
    WORKING = enum.auto()


def handler_of(definitions: Definitions, view: str) -> Handler:
    if view not in definitions.views:
        known = f" The views are: {', '.join(definitions.views) or 'none'}."
        raise ConfigError(f"There is no view {view}.{suggestion(view, definitions.views) or known}")
    for handler in definitions.handlers.values():
        if view in handler.views:
            return handler
    raise ConfigError(f"The view {view} is in no handler: add it to a PROCESS clause")


class Crew:
    def __init__(self, context: Context) -> None:
        self.context = context
        self.jobs: list[Job] = []
        self.cluster_jobs: Callable[[], Awaitable[list[str]]] | None = None  # A runner's way to the wanted jobs.

    @contextlib.contextmanager
    def employing(self, job: Job) -> Iterator[Job]:
        job.started_at = anyio.current_time()
        self.jobs.append(job)
        try:
            yield job
        finally:
            self.jobs.remove(job)

    async def run(self, job: Job) -> None:
        with self.employing(job):
            await job.run()

    async def log_dictionaries_for(self, job: Job) -> None:
        """Stands by as the logger once the job has a BATCH input, which it may get from a stored definition."""

        def is_needed() -> bool:
            inputs = job.handler.choice.handler.inputs if job.handler and not job.lanes_only else ()
            return any(item.batch for item in inputs) and not self.local(DICTIONARY_JOB)

        await job.health.changed.until(is_needed)
        await self.run(Job(self.context, DICTIONARY_JOB, job.definitions))

    def local(self, name: str) -> Job | None:
        """This process's job of that name: the one that owns it, if any does."""
        return max((job for job in self.jobs if job.name == name), key=lambda job: job.owns, default=None)

    async def wanted_jobs(self) -> list[str]:
        return await self.cluster_jobs() if self.cluster_jobs else []

    async def definitions(self) -> Definitions:
        return await self._in_force(await self.wanted_jobs())

    async def _in_force(self, jobs: Collection[str], *, for_waiting: bool = False) -> Definitions:
        """Jobs of this process keep the definitions that they were started with, whatever has become of the file.

        In a cluster each job reads the file as it starts, so those of other runners may be newer than any here.
        """
        configured = self.jobs[-1].definitions if self.jobs else None
        if self.cluster_jobs:
            with contextlib.suppress(ConfigError, DefinitionError):
                configured = await self.context.definitions()
        return await definitions_in_force(self.context, configured, jobs, for_waiting=for_waiting)

    async def patient_definitions(self) -> Definitions:
        """The definitions to wait by, through any outage. None are read if this process runs every handler."""
        jobs = await retry(self.wanted_jobs)
        running = {job.name: job.handler.choice for job in self.jobs if job.handler}
        if not running or not running.keys() >= {*self.jobs[-1].definitions.handlers, *jobs}:
            return await retry(lambda: self._in_force(jobs, for_waiting=True))
        views = {
            name: each.inspection.definitions.views[name] for each in running.values() for name in each.handler.views
        }
        return Definitions(views, {name: each.handler for name, each in running.items()})

    async def owning(self, name: str) -> Job | None:
        """The local job, if it holds the lock. One that has just been started is given a moment to take it."""
        if (job := self.local(name)) and not job.owns:
            with anyio.CancelScope(deadline=job.started_at + _FIRST_LOCK_SECONDS):
                await job.health.changed.until(lambda: job.owns)
        return job if job and job.owns else None

    async def as_running(self, name: str, views: Collection[str]) -> tuple[Definitions, tuple[str, ...]]:
        """Waits until the handler runs somewhere. It returns what it runs, and those of the views that are due."""

        async def chosen(handler: RunningHandler) -> Definitions:
            return handler.choice.inspection.definitions

        pauses = polling()
        while True:
            await anext(pauses)
            if job := await self.owning(name):
                with contextlib.suppress(NotOwner):
                    own = await job.with_handler(chosen)
                    return own, await self._due(own.handlers[name], views)
            row = await retry(lambda: Registry(self.context).row(name))
            runner = row.report.owner if row.report and row.report.state is State.RUNNING else None
            if row.definitions and runner and runner == await retry(lambda: lock_owner(self.context, name)):
                stored = await parse_stored(row.definitions)
                due = await self._due(stored.handlers[name], views)
                if stored.views.keys() >= set(due):
                    return stored, due

    async def _due(self, running: Handler, views: Collection[str]) -> tuple[str, ...]:
        """Those of the views that the handler runs, or that the file says it should. The rest were an earlier run's."""
        due, name = set(running.views), running.name
        is_bound = self.context.config.has_definitions
        if not due.issuperset(views) and is_bound and name not in await retry(self.wanted_jobs):
            configured = self.jobs[-1].definitions if self.jobs else await retry(self.context.definitions)
            due.update(configured.handlers.get(name, running).views)
        return tuple(view for view in views if view in due)

    async def starts_end(self) -> None:
        """Waits until the handlers that are starting, and a cluster's new jobs, have stored what they run."""

        async def is_any_unknown() -> bool:
            rows = await Registry(self.context).read()
            starting = [name for name, row in rows.items() if row.report and row.report.state is State.STARTING]
            if any([await is_running(self.context, name, rows[name]) for name in starting]):
                return True
            return any(name not in rows or not rows[name].definitions for name in await self.wanted_jobs())

        async for _ in polling():
            if not await retry(is_any_unknown):
                return

    async def ask(self, name: str, request: Request) -> int:
        """Waits for an owner to serve the request."""
        if job := await self.owning(name):
            with contextlib.suppress(NotOwner):
                return await job.serve(request)
        reply = await Mailbox(self.context, name).ask(request)
        if reply.error:
            raise MaterializerError(reply.error)
        return reply.value

    async def owner(self, name: str) -> Owner:
        if job := await self.owning(name):
            state = job.health.state
        elif (holder := await lock_owner(self.context, name)) is None:
            return Owner.WORKING if self.local(name) else Owner.NOBODY
        elif (report := (await Registry(self.context).row(name)).report) and report.owner == holder:
            state = report.state
        else:
            return Owner.STRANGER
        return Owner.STUCK if state in (State.PAUSED, State.BLOCKED) else Owner.WORKING

    async def while_owned(self, name: str, owners: tuple[Owner, ...], call: Callable[[], Awaitable[object]]) -> bool:
        """Makes the call, and gives up as soon as the job has none of these kinds of owner."""
        if await self.owner(name) not in owners:
            return False
        with anyio.CancelScope() as scope:

            async def watch() -> None:
                while True:
                    await anyio.sleep(1)
                    if await retry(lambda: self.owner(name)) not in owners:
                        scope.cancel()

            async with background(watch):
                await call()
        return not scope.cancelled_caught

    @contextlib.asynccontextmanager
    async def covering(
        self, definitions: Definitions, name: str, *, lanes_only: bool = False, scan_rate: int | None = None
    ) -> AsyncIterator[bool]:
        """Sees to it that the handler has an owner while the block runs, by running it here whenever nobody does.

        It yields whether nobody did at the start.
        """

        async def cover(owner: Owner) -> None:
            heard_at = anyio.current_time()
            while owner is not Owner.NOBODY:
                await anyio.sleep(1)
                owner = await retry(lambda: self.owner(name))
                heard_at = heard_at if owner is Owner.STRANGER else anyio.current_time()
                if anyio.current_time() - heard_at > _SILENT_OWNER_SECONDS:
                    holder = await lock_owner(self.context, name)
                    raise MaterializerError(
                        f"The handler {name} is held by {holder or 'a process'}, which takes no requests. "
                        "If that is the Java tool, stop it first"
                    )
            settings = attrs.evolve(self.context.settings, scan_rate=scan_rate or self.context.settings.scan_rate)
            job = Job(self.context.with_settings(settings), name, definitions, visiting=True, lanes_only=lanes_only)
            with self.employing(job):
                async with background(lambda: self.log_dictionaries_for(job)):
                    await job.run()

        owner = await self.owner(name)
        async with background(lambda: cover(owner)):
            await anyio.lowlevel.checkpoint()
            yield owner is Owner.NOBODY
